//! Copying into the vault. A file or a whole new folder appears at once, or not at all.

use std::io::Read;

use veilram_base::{Error, ErrorKind, Result};
use veilram_vault::{Forecast, Load, Work};

use crate::attributes::{Attributes, Kind};
use crate::blocks::Reader;
use crate::format::{Inode, Layout};
use crate::get::READ_ATTEMPTS;
use crate::plan::{Plan, Producer, node_of};
use crate::stage::Stage;
use crate::walk::Walker;
use crate::{FileSystem, Progress, Source, Totals, VaultPath, retry};

/// Up to this many blocks go into the linking transaction itself.
const SMALL_PUT: u64 = 24;

/// What to do about a target that exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Existing {
    /// Fail.
    #[default]
    Refuse,
    /// Replace it, with all below it.
    Replace,
    /// Replace it unless it is a folder.
    ReplaceFile,
    /// Copy only the files that are new or differ in size, mode or time. Delete nothing.
    Update,
}

/// How to put.
#[derive(Clone, Copy, Debug, Default)]
pub struct PutOptions {
    /// What to do about a target that exists.
    pub existing: Existing,
    /// Rebuild the vault with the new blocks, if that is cheaper. The storage sees the load.
    pub bulk: bool,
}

/// What a put did.
#[derive(Clone, Copy, Debug)]
pub struct PutReport {
    /// What it copied.
    pub copied: Totals,
    /// Whether it was a bulk load.
    pub bulk: bool,
}

impl Source<'_> {
    /// The work of putting this under a new name.
    pub fn work(&self, path: &VaultPath, block_size: u64, bulk: Option<&Forecast>) -> Result<Work> {
        let (plan, layout) = (Plan::whole(path), Layout::new(block_size)?);
        Ok(work_of(&plan, plan.blocks(self, layout), layout, bulk))
    }

    /// The blocks that it takes.
    pub fn blocks(&self, block_size: u64) -> Result<u64> {
        Ok(Plan::whole(&VaultPath::default()).blocks(self, Layout::new(block_size)?))
    }
}

/// Counts one page a directory. With a forecast, it picks a bulk load where that moves less.
fn work_of(plan: &Plan, blocks: u64, layout: Layout, bulk: Option<&Forecast>) -> Work {
    let Some(first) = plan.units.first() else { return Work::default() };
    let depth = first.path.names().len() as u64;
    // Reading the superblock and the folders above, and then writing it and the nearest two.
    let (lookup, commit) = (1 + depth, 1 + depth.min(2));
    if plan.units.len() == 1 && blocks <= SMALL_PUT {
        return Work { accesses: lookup + commit + blocks, batches: depth + 1, bulk_blocks: 0 };
    }
    let transactions = 1 + (plan.units.len() + plan.retouched.len()).div_ceil(16) as u64;
    let accesses = transactions * (lookup + commit) + plan.units.len() as u64 - commit;
    let batches = transactions * (depth + 1);
    let staging = blocks.div_ceil(layout.batch() as u64 - 1);
    let ordinary =
        Work { accesses: accesses + blocks + staging, batches: batches + staging, bulk_blocks: 0 };
    let in_bulk = Work { accesses, batches, bulk_blocks: blocks };
    let is_cheaper = |forecast: &Forecast| {
        forecast.traffic(in_bulk).bytes() < forecast.traffic(ordinary).bytes()
    };
    if bulk.is_some_and(is_cheaper) { in_bulk } else { ordinary }
}

impl FileSystem {
    fn plan(
        &self,
        reader: &mut Reader<'_>,
        source: &Source<'_>,
        path: &VaultPath,
        existing: Existing,
    ) -> Result<Plan> {
        path.check_fits(source.items[0].attributes.kind)?;
        if existing == Existing::Update {
            let mut walker = Walker::new(reader, self.layout()?);
            return retry(READ_ATTEMPTS, || Plan::differences(&mut walker, source, path));
        }
        match path.name() {
            Some(_) => Ok(Plan::whole(path)),
            None => Err(path.taken("; --update copies a folder's content into it")),
        }
    }

    /// Copies `source` to `path`, making any folders above it.
    pub fn put(
        &self,
        source: &Source<'_>,
        path: &VaultPath,
        options: PutOptions,
        progress: Progress<'_>,
    ) -> Result<PutReport> {
        let (layout, existing) = (self.layout()?, options.existing);
        let plan =
            self.plan(&mut Reader::new(&self.vault, false), source, path, options.existing)?;
        let (blocks, copied) = (plan.blocks(source, layout), plan.totals(source));
        let forecast = options.bulk.then(|| self.vault.forecast()).transpose()?;
        let bulk = work_of(&plan, blocks, layout, forecast.as_ref()).bulk_blocks > 0;
        self.reserve(blocks)?;
        self.make_way(path)?;
        let has_orphans = match &plan.units[..] {
            [] => false,
            [_] if blocks <= SMALL_PUT => {
                self.put_small(&plan, source, blocks, existing).map(|()| false)?
            }
            [first, ..] => self.stage(
                source.items.len(),
                |transaction| transaction.replaced(&first.path, existing).map(drop),
                |stage| {
                    let mut producer = Producer::new(&plan, source, stage.stem, layout);
                    let mut next = |value: &mut Vec<u8>| {
                        progress(producer.bytes, copied.bytes);
                        producer.next(value)
                    };
                    self.write(stage, Load { count: blocks, next: &mut next }, bulk)?;
                    self.link_units(stage, &plan, source, existing)
                },
            )?,
        };
        self.retouch(&plan, source)?;
        if has_orphans {
            self.sweep()?;
        }
        progress(copied.bytes, copied.bytes);
        Ok(PutReport { copied, bulk })
    }

    /// Fails at once if the blocks cannot fit.
    fn reserve(&self, blocks: u64) -> Result<()> {
        let free = || self.vault.usage().map(|(used, capacity)| capacity - used);
        if blocks > free()? {
            self.sweep()?;
        }
        let (free, size) = (free()?, self.vault.block_size() as u64);
        if blocks > free {
            let message = format!(
                "the vault is full: this needs {} bytes and {} are free; delete something, or run `vault grow`",
                blocks.saturating_mul(size),
                free * size
            );
            return Err(Error::new(ErrorKind::Full, message));
        }
        Ok(())
    }

    fn put_small(
        &self,
        plan: &Plan,
        source: &Source<'_>,
        blocks: u64,
        existing: Existing,
    ) -> Result<()> {
        let (stem, unit) = (self.vault.entropy().bytes(), &plan.units[0]);
        let mut producer = Producer::new(plan, source, stem, self.layout()?);
        let mut values = vec![Vec::new(); blocks as usize];
        let ids: Vec<_> =
            values.iter_mut().map(|value| producer.next(value)).collect::<Result<_>>()?;
        self.edit(|transaction| {
            ids.iter()
                .zip(&values)
                .for_each(|(id, value)| transaction.write(*id, Some(value.clone())));
            transaction.link(
                &unit.path,
                node_of(stem, unit.item),
                source.items[unit.item].attributes,
                existing,
            )
        })
    }

    fn write(&self, stage: &mut Stage<'_>, load: Load<'_>, bulk: bool) -> Result<()> {
        if bulk {
            return self.vault.load(load);
        }
        for _ in 0..load.count {
            let mut value = Vec::new();
            stage.push((load.next)(&mut value)?, value)?;
        }
        stage.flush()
    }

    /// Returns whether there are orphans to sweep.
    fn link_units(
        &self,
        stage: &Stage<'_>,
        plan: &Plan,
        source: &Source<'_>,
        existing: Existing,
    ) -> Result<bool> {
        let mut left = &plan.units[..];
        loop {
            let ((linked, needs_sweep), has_orphans) = self.change(|transaction| {
                let mut linked = 0;
                while linked == 0 || (linked < left.len() && transaction.has_room()) {
                    let (unit, item) = (&left[linked], &source.items[left[linked].item]);
                    linked += 1;
                    stage.hand_over(transaction, item.end, linked == left.len())?;
                    transaction.link(
                        &unit.path,
                        node_of(stage.stem, unit.item),
                        item.attributes,
                        existing,
                    )?;
                }
                Ok((
                    linked,
                    transaction.superblock.orphans.len() > transaction.layout.max_orphans() / 2,
                ))
            })?;
            left = &left[linked..];
            if left.is_empty() {
                return Ok(has_orphans);
            }
            if needs_sweep {
                self.sweep()?;
            }
        }
    }

    fn retouch(&self, plan: &Plan, source: &Source<'_>) -> Result<()> {
        plan.retouched.chunks(8).try_for_each(|folders| {
            let outcome = self.change(|transaction| {
                folders.iter().try_for_each(|folder| {
                    transaction.set_folder_attributes(
                        folder.path.names(),
                        source.items[folder.item].attributes,
                    )
                })
            });
            outcome.map(drop)
        })
    }

    /// Stores all that `input` gives as the file `path`.
    pub fn put_stream(
        &self,
        input: &mut dyn Read,
        path: &VaultPath,
        existing: Existing,
        progress: Progress<'_>,
    ) -> Result<PutReport> {
        let layout = self.layout()?;
        let chunk_size = layout.batch() as u64 * layout.block_size;
        let mut read_chunk = || {
            let mut chunk = Vec::with_capacity(chunk_size as usize);
            let read = (&mut *input).take(chunk_size).read_to_end(&mut chunk);
            read.map(|_| chunk).map_err(|cause| Error::io("cannot read the input", cause))
        };
        let mut chunk = read_chunk()?;
        if (chunk.len() as u64) < chunk_size {
            return self.put(
                &Source::bytes(&chunk),
                path,
                PutOptions { existing, bulk: false },
                progress,
            );
        }
        path.check_fits(Kind::File)?;
        self.make_way(path)?;
        let write = |stage: &mut Stage<'_>| {
            let mut inode =
                Inode::new(node_of(stage.stem, 0), Attributes::new(Kind::File, 0), 0, Vec::new());
            while !chunk.is_empty() {
                // The inode goes first, so that a sweep knows of every block.
                let first = inode.blocks;
                inode.attributes.size += chunk.len() as u64;
                inode.blocks = layout.content_blocks(inode.attributes.size);
                stage.push(inode.node.inode_id(), inode.encode())?;
                for (block, value) in (first..).zip(chunk.chunks(layout.block_size as usize)) {
                    stage.push(inode.node.block_id(block), value.to_vec())?;
                }
                progress(inode.attributes.size, 0);
                // A terminal may give more after its end.
                chunk = if chunk.len() as u64 == chunk_size { read_chunk()? } else { Vec::new() };
            }
            stage.flush()?;
            self.change(|transaction| {
                stage.hand_over(transaction, 1, true)?;
                transaction.link(path, inode.node, inode.attributes, existing)?;
                Ok(Totals::of([&inode.attributes]))
            })
        };
        let (copied, has_orphans) =
            self.stage(1, |transaction| transaction.replaced(path, existing).map(drop), write)?;
        if has_orphans {
            self.sweep()?;
        }
        Ok(PutReport { copied, bulk: false })
    }

    /// The work that [`FileSystem::put`] would be. Looks into the vault only if it may replace.
    pub fn put_work(
        &self,
        source: &Source<'_>,
        path: &VaultPath,
        options: PutOptions,
    ) -> Result<Work> {
        let (layout, mut reader) = (self.layout()?, Reader::new(&self.vault, false));
        let mut plan = self.plan(&mut reader, source, path, options.existing)?;
        let compared = reader.tally.work;
        let mut walker = Walker::new(&mut reader, layout);
        if matches!(options.existing, Existing::Replace | Existing::ReplaceFile) {
            plan.replaced.extend(retry(READ_ATTEMPTS, || walker.lookup(path))?);
        }
        // Two transactions around the sweep, and in it a read of each top and a delete of each block.
        let mut freeing = if plan.replaced.is_empty() { 0 } else { 5 + plan.replaced.len() as u64 };
        for old in &plan.replaced {
            let tree = retry(READ_ATTEMPTS, || walker.tree(old.clone(), usize::MAX))?;
            freeing += tree
                .iter()
                .map(|found| 1 + layout.content_blocks(found.attributes.size))
                .sum::<u64>();
        }
        let forecast = options.bulk.then(|| self.vault.forecast()).transpose()?;
        let work = work_of(&plan, plan.blocks(source, layout), layout, forecast.as_ref());
        Ok(Work {
            accesses: work.accesses + compared.accesses + freeing,
            batches: work.batches + compared.batches + freeing.min(5),
            ..work
        })
    }
}
