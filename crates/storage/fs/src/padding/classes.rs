//! The classes to which operations are padded, and the series of batches in which they go.
//!
//! The storage sees the size of every batch, so hiding a total is not enough. An operation passes
//! through a few phases, and each phase follows a [`BatchSeries`] that is fixed by its class alone.
//! `docs/security.md` says how many files of real trees share their class.

use veilram_vault::Work;

use crate::model::BlockLimits;

/// A path may pass through so many pages of large folders without that showing.
const SPARE_READS: u64 = 2;
/// Large files are few, so their depth would single them out. Their paths all take this many reads.
const READS_OF_LARGE_FILES: u64 = 12;
const SMALLEST_TREE: u64 = 8;
/// The blocks of a commit that adds or removes one name: the superblock, the two folders above with
/// their pages, and some to spare.
pub(crate) const NAME_COMMIT: u64 = 8;

/// Rounds a file's blocks of content up to its class.
pub(crate) fn file_class(blocks: u64) -> u64 {
    blocks.next_power_of_two()
}

/// Returns the accesses that read such a file. A blob may reach into one block more than it fills.
pub(crate) fn read_class(blocks: u64) -> u64 {
    file_class(blocks) + 1
}

/// Rounds a folder's accesses up to its class. The eighth beyond a power of two is for the inodes,
/// so that a folder of a round size does not cost double.
pub(crate) fn tree_class(accesses: u64) -> u64 {
    let power = (accesses * 8).div_ceil(9).next_power_of_two().max(SMALLEST_TREE);
    power + power / 8
}

/// Returns the accesses that a mount fills a burst up to.
pub(crate) fn padded_count(accesses: u64) -> u64 {
    file_class(accesses.max(16))
}

/// Rounds reads up to 4, 6, 8, 10, 12, 16, 24, 32, 48 and so on.
fn path_class(reads: u64) -> u64 {
    let power = reads.next_power_of_two();
    match reads {
        ..=READS_OF_LARGE_FILES => reads.next_multiple_of(2).max(4),
        _ if reads <= power / 4 * 3 => power / 4 * 3,
        _ => power,
    }
}

/// Returns the reads that lead to an entry `depth` names below the root, whose content has `class`
/// blocks.
pub(crate) fn path_reads(depth: usize, class: u64, limits: BlockLimits) -> u64 {
    let for_size = (class.min(limits.batch() as u64) / 16).min(READS_OF_LARGE_FILES);
    path_class(for_size.max(depth as u64 + SPARE_READS))
}

/// Returns the blocks that writing a file of this class takes. A stream also writes its inode with
/// every batch.
pub(crate) fn file_blocks(class: u64, limits: BlockLimits) -> u64 {
    class + class.div_ceil(limits.batch() as u64)
}

/// The sizes of the batches in one phase of an operation.
#[derive(Clone, Copy)]
pub(crate) enum BatchSeries {
    /// Following a path, one block at a time, with at least so many reads.
    Path { reads: u64 },
    /// One file's blocks, whose number is known beforehand, in batches as large as can be.
    File { blocks: u64 },
    /// A folder's blocks, whose number shows only as it is walked. The batches grow slowly, since
    /// each step of the walk may leave most of one unused.
    Tree,
    /// At least `count` transactions, each of so many single reads and one batch for its commit.
    Transactions { reads: u64, commit: u64, count: u64 },
}

impl BatchSeries {
    /// Returns the series of one transaction that follows paths of `depth` names in all, for
    /// content of `class` blocks.
    pub fn transaction(depth: usize, class: u64, commit: u64, limits: BlockLimits) -> Self {
        // The superblock is read first.
        Self::Transactions { reads: 1 + path_reads(depth, class, limits), commit, count: 1 }
    }

    /// Returns the size of the batch that follows `made` accesses.
    pub fn batch_after(self, made: u64, limits: BlockLimits) -> u64 {
        let most = limits.batch() as u64;
        match self {
            Self::Path { .. } => 1,
            Self::File { blocks } => most.min(blocks - made % blocks),
            Self::Tree => {
                // A batch is at most an eighth of the accesses so far, and about twice their square
                // root.
                let bits = made.max(1).ilog2();
                most.min(1 << bits.saturating_sub(3).min(bits / 2 + 1))
            }
            Self::Transactions { reads, commit, .. } if made % (reads + commit) == reads => commit,
            Self::Transactions { .. } => 1,
        }
    }

    /// Returns the accesses, with fillers, of a phase that needs so many.
    pub fn total(self, needed: u64) -> u64 {
        match self {
            Self::Path { reads } => path_class(reads.max(needed)),
            Self::File { blocks } => blocks * needed.div_ceil(blocks).next_power_of_two(),
            Self::Tree => tree_class(needed),
            Self::Transactions { reads, commit, count } => {
                let each = reads + commit;
                each * needed.div_ceil(each).next_power_of_two().max(count)
            }
        }
    }

    /// Returns the work of a whole phase that needs so many accesses.
    pub fn work(self, needed: u64, limits: BlockLimits) -> Work {
        let mut work = Work::default();
        let total = self.total(needed);
        while work.accesses < total {
            work.accesses += self.batch_after(work.accesses, limits);
            work.batches += 1;
        }
        work
    }
}
