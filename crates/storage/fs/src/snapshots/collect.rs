//! Freeing the blocks of backups that neither a snapshot nor the tree needs any more.
//!
//! A collection marks all that is needed, and then counts itself in the superblock if nothing has moved
//! meanwhile. What was not marked can never be needed again, since a backup that began before that count
//! starts over. Each later step may be repeated, so a collection that is killed loses nothing, and two at
//! once do no harm.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use veilram_error::Result;
use veilram_vault::BlockId;

use super::catalogue::{Run, read_runs, read_snapshots};
use super::page_cache::PageCache;
use crate::attempt::{Attempt, Fault, Retry};
use crate::commands::{FileSystem, UPDATE_TRANSACTIONS};
use crate::format::{Blob, CATALOGUE, FREED_BITS, NodeId, NodePrefix};
use crate::model::{BlockLimits, Entry, Inode, Orphan, Page};
use crate::nodes::{FoundNode, Transaction, Walker};
use crate::padding::{BatchSeries, PaddedAccesses};

/// So many runs, or blocks of bits, are changed in one transaction.
const STEPS_AT_ONCE: usize = 6;

/// A bit for each block of a run: those of its pages, and then those of its content.
#[derive(Clone)]
pub(crate) struct FreedBits {
    streams: [Blob; 2],
    limits: BlockLimits,
    bits: Vec<u8>,
}

impl FreedBits {
    /// Returns bits that are all set.
    pub fn all(run: &Run, limits: BlockLimits) -> Self {
        let mut all = Self { streams: run.streams(), limits, bits: Vec::new() };
        let count = all.count();
        all.bits = (0..count.div_ceil(8))
            .map(|byte| !0 >> (8 * (byte + 1)).saturating_sub(count))
            .collect();
        all
    }

    fn count(&self) -> u64 {
        self.streams.iter().map(|stream| stream.block_count(self.limits)).sum()
    }

    /// Clears the bits of a blob of this run, and returns whether any was set.
    pub fn clear(&mut self, blob: Blob) -> bool {
        let [pages, content] = self.streams;
        let (first, stream) = if blob.stream == pages.stream {
            (0, pages)
        } else {
            (pages.block_count(self.limits), content)
        };
        let mut was_set = false;
        for bit in
            stream.slice(blob.offset..blob.end()).blocks(self.limits).map(|number| first + number)
        {
            was_set |= self.is_set(bit);
            self.bits[bit as usize / 8] &= !(1 << (bit % 8));
        }
        was_set
    }

    fn is_set(&self, bit: u64) -> bool {
        self.bits[bit as usize / 8] >> (bit % 8) & 1 == 1
    }

    /// Yields the part of a stream that each block holds, with its bit.
    pub fn blocks(&self) -> impl Iterator<Item = (Blob, bool)> {
        let size = self.limits.block_size;
        let blocks = self.streams.into_iter().flat_map(move |stream| {
            stream
                .blocks(self.limits)
                .map(move |number| stream.slice(number * size..(number + 1) * size))
        });
        blocks.zip(0..).map(|(blob, bit)| (blob, self.is_set(bit)))
    }

    /// Yields the blocks that store the bits.
    pub fn pages(&self) -> impl Iterator<Item = (BlockId, &[u8])> {
        let node = NodeId { prefix: self.streams[0].stream.prefix, number: FREED_BITS };
        (0..)
            .map(move |number| node.block_id(number))
            .zip(self.bits.chunks(self.limits.block_size as usize))
    }

    fn is_all_set(&self) -> bool {
        self.bits.iter().map(|byte| u64::from(byte.count_ones())).sum::<u64>() == self.count()
    }
}

/// What a walk through all trees has found.
struct Marks {
    renames: u64,
    /// Each run, with the bits of its blocks that nothing needs.
    runs: Vec<(Run, FreedBits)>,
    places: HashMap<NodePrefix, usize>,
    pages: HashSet<Blob>,
    has_loose_blobs: bool,
    /// The names in kept trees that still are hard links, each with its folder.
    links: Vec<(NodeId, Entry)>,
}

/// A change that follows the deletion of blocks.
enum Step<'a> {
    SetBits(&'a Run, BlockId, &'a [u8]),
    DeleteBits(BlockId),
    Remove(&'a Run),
}

impl Marks {
    fn take(walker: &mut Walker<'_>, cache: &mut PageCache<'_>) -> Attempt<Self> {
        let renames = walker.superblock()?.renames;
        let runs = read_runs(walker)?;
        let snapshots = read_snapshots(walker, &runs)?;
        let mut marks = Self {
            renames,
            places: runs.iter().map(|run| run.prefix).zip(0..).collect(),
            runs: runs
                .iter()
                .map(|run| (run.clone(), FreedBits::all(run, walker.limits)))
                .collect(),
            pages: HashSet::new(),
            has_loose_blobs: false,
            links: Vec::new(),
        };
        for run in runs.iter().filter(|run| run.is_listed || run.kept.is_some()) {
            marks.mark(run.description);
        }
        let tops = snapshots.iter().map(|snapshot| &snapshot.top);
        let (kept, shared): (Vec<_>, Vec<_>) = tops.partition(|top| !top.attributes.is_backed_up());
        marks.mark_entries(
            walker,
            cache,
            shared.iter().map(|top| FoundNode::of(PathBuf::new(), top)).collect(),
        )?;
        for top in kept {
            let tree = marks.own_tree(walker, cache, top)?;
            marks.note_links(top, &tree);
            marks.mark_entries(walker, cache, tree)?;
        }
        let needed = |marks: &Self| {
            marks
                .runs
                .iter()
                .flat_map(|(_, it)| &it.bits)
                .map(|byte| u64::from(byte.count_zeros()))
                .sum::<u64>()
        };
        let needed_by_snapshots = needed(&marks);
        let root = Inode::empty_root().entry(&[]);
        let tree = marks.own_tree(walker, cache, &root)?;
        marks.mark_entries(walker, cache, tree)?;
        // A file that a mount has open moves from the tree to a private folder, so those come last.
        for orphan in walker.superblock()?.orphans {
            let Orphan::PrivateFolder(lease) = orphan else { continue };
            let folder = Entry { node: NodeId::first_of(lease.prefix), ..root.clone() };
            let tree = marks.own_tree(walker, cache, &folder)?;
            marks.mark_entries(walker, cache, tree)?;
        }
        marks.has_loose_blobs = needed(&marks) > needed_by_snapshots;
        Ok(marks)
    }

    fn mark(&mut self, blob: Blob) {
        if let Some(&place) = self.places.get(&blob.stream.prefix).filter(|_| blob.is_shared) {
            self.runs[place].1.clear(blob);
        }
    }

    /// Returns the entries in the own pages of a tree, and marks all below its shared pages.
    fn own_tree(
        &mut self,
        walker: &mut Walker<'_>,
        cache: &mut PageCache<'_>,
        top: &Entry,
    ) -> Attempt<Vec<FoundNode>> {
        walker.passed_over = Some(Vec::new());
        walker.wants_all_content = false;
        let mut top = FoundNode::of(PathBuf::new(), top);
        if top.node == NodeId::ROOT {
            top.attributes = walker.inode(NodeId::ROOT)?.attributes;
        }
        let tree = walker.tree(top, usize::MAX);
        let pages = walker.passed_over.take().unwrap_or_default();
        let tree = tree?;
        self.mark_pages(walker, cache, pages).map(|()| tree)
    }

    fn mark_entries(
        &mut self,
        walker: &mut Walker<'_>,
        cache: &mut PageCache<'_>,
        all: Vec<FoundNode>,
    ) -> Attempt<()> {
        all.iter().flat_map(|found| found.attributes.blobs()).for_each(|blob| self.mark(blob));
        self.mark_pages(
            walker,
            cache,
            all.iter().filter_map(|found| found.attributes.top_page()).collect(),
        )
    }

    fn mark_pages(
        &mut self,
        walker: &mut Walker<'_>,
        cache: &mut PageCache<'_>,
        tops: Vec<Blob>,
    ) -> Attempt<()> {
        let mut seen = std::mem::take(&mut self.pages);
        cache.walk(walker, tops, &mut seen, |blob, _, page| {
            self.mark(blob);
            if let Page::Leaf(entries) = page {
                entries
                    .iter()
                    .flat_map(|entry| entry.attributes.blobs())
                    .for_each(|blob| self.mark(blob));
            }
        })?;
        self.pages = seen;
        Ok(())
    }

    fn note_links(&mut self, top: &Entry, tree: &[FoundNode]) {
        let folders = tree.iter().filter(|found| found.attributes.is_folder());
        let folders: HashMap<_, _> =
            folders.map(|found| (found.path.as_path(), found.node)).collect();
        for found in tree.iter().filter(|found| found.attributes.is_linked()) {
            let folder = found.path.parent().map_or(CATALOGUE, |parent| folders[parent]);
            let name = found.path.file_name().map_or(&top.name[..], |name| name.as_encoded_bytes());
            self.links.push((folder, Entry::new(name, found.node, found.attributes)));
        }
    }
}

impl FileSystem {
    pub(super) fn collect(&self, cache: &mut PageCache<'_>) -> Result<()> {
        Retry::READ.run(|| self.try_collect(cache)).map_err(Fault::into_error)
    }

    fn try_collect(&self, cache: &mut PageCache<'_>) -> Attempt<()> {
        let limits = self.volume.limits()?;
        let marks = self.read(|walker| Marks::take(walker, cache))?;
        let is_over =
            |run: &Run, bits: &FreedBits| !run.is_listed && run.kept.is_none() && bits.is_all_set();
        let accesses = self.volume.accesses()?;
        accesses.begin(BatchSeries::Tree)?;
        let touched: Vec<_> = marks
            .runs
            .iter()
            .filter(|(run, it)| it.bits.iter().any(|&byte| byte != 0) || is_over(run, it))
            .collect();
        let ids: Vec<_> =
            touched.iter().flat_map(|(_, bits)| bits.pages().map(|(id, _)| id)).collect();
        let mut stored = accesses.read(&ids)?.into_iter();
        accesses.finish()?;
        let (mut garbage, mut steps) = (Vec::new(), Vec::new());
        for (run, unneeded) in touched {
            let mut fresh = FreedBits { bits: Vec::new(), ..unneeded.clone() };
            for ((id, page), old) in unneeded.pages().zip(&mut stored) {
                let start = fresh.bits.len();
                let freed = old.iter().flatten().chain(std::iter::repeat(&0));
                fresh
                    .bits
                    .extend(page.iter().zip(freed).map(|(unneeded, freed)| unneeded & !freed));
                if is_over(run, unneeded) {
                    steps.extend(old.map(|_| Step::DeleteBits(id)));
                } else if fresh.bits[start..].iter().any(|&byte| byte != 0) {
                    steps.push(Step::SetBits(run, id, page));
                }
            }
            steps.extend(is_over(run, unneeded).then_some(Step::Remove(run)));
            garbage.push(fresh);
        }
        let series = BatchSeries::transaction(0, 1, 2, limits);
        let count = self.volume.padded_change(series, |transaction| {
            let superblock = &mut transaction.superblock;
            if superblock.renames != marks.renames {
                return Ok(None);
            }
            // With nothing to free, no backup has to start over.
            superblock.collections.count =
                superblock.collections.count.wrapping_add((!steps.is_empty()).into());
            superblock.collections.is_due = !steps.is_empty() || !marks.links.is_empty();
            superblock.collections.has_loose_blobs = marks.has_loose_blobs;
            Ok(Some(superblock.collections.count))
        })?;
        let count = count.value.ok_or(Fault::Changed)?;
        delete(&accesses, &garbage)?;
        accesses.begin(UPDATE_TRANSACTIONS)?;
        for (index, some) in steps.chunks(STEPS_AT_ONCE).enumerate() {
            self.volume.change_within(&accesses, |transaction| {
                let collections = &mut transaction.superblock.collections;
                collections.is_due &= collections.count != count
                    || !marks.links.is_empty()
                    || (index + 1) * STEPS_AT_ONCE < steps.len();
                some.iter().try_for_each(|step| transaction.finish_collection(step))
            })?;
        }
        accesses.finish()?;
        cache.prune(&marks.pages, 1)?;
        // This takes room, so it comes after the freeing. The next round then finds no links.
        marks.links.iter().try_for_each(|(folder, entry)| self.part_from_links(*folder, entry))?;
        if marks.links.is_empty() { Ok(()) } else { Err(Fault::Changed) }
    }
}

fn delete(accesses: &PaddedAccesses<'_>, garbage: &[FreedBits]) -> Result<()> {
    let ids = || {
        garbage.iter().flat_map(|bits| {
            let unneeded = bits.blocks().filter(|&(_, is_set)| is_set);
            unneeded.flat_map(|(blob, _)| blob.parts(bits.limits)).map(|part| part.id)
        })
    };
    let count = ids().count() as u64;
    accesses.begin(BatchSeries::Tree)?;
    accesses.expect(count);
    let mut ids = ids().peekable();
    while ids.peek().is_some() {
        let some: Vec<_> = ids.by_ref().take(accesses.room()).collect();
        accesses.visit(&some, |_, batch, position| {
            batch.set(position, None);
            Ok(())
        })?;
    }
    accesses.finish()
}

impl Transaction<'_> {
    fn finish_collection(&mut self, step: &Step<'_>) -> Attempt<()> {
        match *step {
            // Bits must not outlive their run, which another collection may have removed.
            Step::SetBits(run, id, bits) if self.catalogue_entry(&run.name())?.is_some() => {
                let old = self.try_read(id)?.unwrap_or_default();
                let old = old.iter().chain(std::iter::repeat(&0));
                self.write(id, Some(bits.iter().zip(old).map(|(new, old)| new | old).collect()));
            }
            Step::SetBits(..) => {}
            Step::DeleteBits(id) => self.write(id, None),
            Step::Remove(run) => {
                // Another collection may have made this block since it was looked for.
                self.write(NodeId { prefix: run.prefix, number: FREED_BITS }.block_id(0), None);
                self.set_catalogue_entry(&run.name(), None)?;
            }
        }
        Ok(())
    }
}
