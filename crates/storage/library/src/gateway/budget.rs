//! How the gateway's memory is divided.

use veilram_error::{Error, Result};

use crate::master::Master;

/// A smaller collection is filled up to this, so that its rounds have some length.
const MIN_BYTES: u64 = 4 << 20;
/// The bytes for each slot in the positions and touched sets of two arrays and of their successors,
/// and in a refresh's steps.
const INDEX_BYTES: u64 = 80;
const OBJECT_BYTES: u64 = 1 << 20;
/// A store that is far away gets at least so many requests at once.
const REMOTE_THREADS: usize = 8;

/// What a gateway may use of its machine.
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    /// The memory, in bytes.
    pub ram: u64,
    /// The bytes on its disk for the cache of the partitions. With 0, that lies in memory.
    pub cache: u64,
}

#[derive(Clone, Copy)]
pub(super) struct MemoryBudget {
    pub slots: u64,
    pub block_size: usize,
    /// The slots in an array's object.
    pub per_object: u64,
    /// The threads of a refresh. Half of them may be waiting for the disk.
    pub threads: usize,
    /// The reads in a round, which is the paper's T. Each array has a stash of so many blocks.
    pub round_reads: usize,
    /// The bytes that are left for the stashes, or for a shuffle.
    pub free: u64,
}

impl MemoryBudget {
    pub fn new(ram: u64, master: &Master, catalogue_bytes: u64) -> Result<Self> {
        let block_size = master.size as u64;
        let is_remote = master.store.is_shared();
        let slots = master.count.max((MIN_BYTES / block_size).clamp(4, 256));
        // This counts twice, since two editions are held during an update.
        let fixed = 2 * (catalogue_bytes + slots * INDEX_BYTES);
        let least = fixed + (16 * block_size).max(1 << 20);
        if ram < least {
            return Err(Error::invalid(format!(
                "this collection needs --ram {}MiB or more",
                least.div_ceil(1 << 20)
            )));
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // A sixteenth of the rest goes to the threads' buffers, each of which holds one object.
        let buffers = (ram - fixed) / 16;
        let threads = ((2 * cores).max(if is_remote { REMOTE_THREADS } else { 0 }))
            .min((buffers / block_size) as usize);
        let per_object = ((buffers / threads as u64).min(OBJECT_BYTES << u8::from(is_remote))
            / block_size)
            .max(1);
        let free = ram - fixed - threads as u64 * per_object * block_size;
        let round_reads = (free / 2 / block_size).min(slots / 2) as usize;
        Ok(Self { slots, block_size: block_size as usize, per_object, threads, round_reads, free })
    }

    /// Returns the blocks that move for each read: a refresh reads and writes the array once in a round.
    pub fn blocks_per_read(self) -> u64 {
        2 * self.slots / self.round_reads.max(1) as u64
    }
}

/// Returns zeros whose memory goes back to the system when they are dropped. The allocator would
/// keep a smaller buffer for its thread, and the next phase's memory would come on top.
pub(super) fn returnable(size: usize) -> Vec<u8> {
    const ALWAYS_MAPPED: usize = 33 << 20;
    let mut zeros = vec![0; size.max(ALWAYS_MAPPED)];
    zeros.truncate(size);
    zeros
}
