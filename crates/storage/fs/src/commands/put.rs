//! Copying into the vault. A file or a whole new folder appears at once, or not at all.

use veilram_error::{Error, ErrorKind, Remedy, Result};
use veilram_vault::Load;

use super::file_system::FileSystem;
use super::options::{Existing, PutOptions, PutReport};
use super::placement::Placement;
use super::plan::{PutPlan, kept_as_newer, node_of};
use super::producer::BlockProducer;
use super::put_size::PutSize;
use super::stage::StagingWriter;
use super::update::trash_blocks;
use crate::attempt::{Fault, Retry};
use crate::format::NodeId;
use crate::local::Source;
use crate::model::{Attributes, NodeRange, Orphan};
use crate::nodes::{Disposal, Transaction, Walker};
use crate::padding::{BatchSeries, NAME_COMMIT, PaddedAccesses};
use crate::path::VaultPath;
use crate::totals::{Progress, Totals};

impl FileSystem {
    /// Decides what to write. Only an update or a merge has to read the vault for that.
    pub(super) fn plan(
        &self,
        accesses: &PaddedAccesses<'_>,
        source: &Source<'_>,
        path: &VaultPath,
        existing: Existing,
    ) -> Result<PutPlan> {
        path.check_fits(source.items[0].attributes.kind)?;
        if matches!(existing, Existing::Update | Existing::Merge) {
            let mut blocks = accesses;
            let mut walker = Walker::new(&mut blocks, self.volume.limits()?);
            let is_update = existing == Existing::Update;
            let plan =
                Retry::READ.run(|| PutPlan::differences(&mut walker, source, path, is_update));
            return accesses.finish_with(plan.map_err(Fault::into_error));
        }
        match path.name() {
            Some(_) => Ok(PutPlan::whole(path)),
            None => Err(path.taken("").with_remedy(Remedy::UpdateFolder)),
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
        self.check_writable()?;
        let limits = self.volume.limits()?;
        let options = self.first_in_bulk(options)?;
        let existing = options.existing;
        let plan = self.plan(&self.volume.accesses()?, source, path, existing)?;
        let placement = Placement::new(&plan, source, self.volume.new_prefix(), limits);
        let size = PutSize::of(&placement, path, self.volume.is_padded);
        let mut copied = plan.totals(source);
        self.reserve(size.blocks + trash_blocks(&plan, limits))?;
        let forecast = self.bulk_forecast(options, size)?;
        let work = size.work(&plan, limits, self.volume.is_padded, forecast.as_ref());
        if !size.is_small() {
            self.store().check_disk_room(work)?;
        }
        self.make_way(path)?;
        let bulk = work.bulk_blocks > 0;
        let make_room =
            || self.store().make_room(size.padded + trash_blocks(&plan, limits) + NAME_COMMIT);
        let mut write = |stage: &mut StagingWriter<'_>| {
            // This comes after the target is checked, so that a refused put leaves the capacity alone.
            if !bulk {
                make_room()?;
            }
            let mut producer = BlockProducer::new(&placement);
            let mut next = |value: &mut Vec<u8>| {
                progress(producer.bytes, copied.bytes);
                producer.next(value)
            };
            stage.write(Load { count: size.blocks, next: &mut next }, size.padded, bulk)?;
            producer.finish()
        };
        let unlinked = match &plan.units[..] {
            _ if plan.is_merge => self.merge(&placement, size.transaction(limits), write)?,
            [] => Vec::new(),
            _ if size.is_small() => {
                make_room().and_then(|()| self.put_small(&placement, size, existing))?
            }
            _ => {
                let attributes = placement.attributes(0);
                let write = |stage: &mut StagingWriter<'_>| write(stage).map(|()| attributes);
                let series = size.transaction(limits);
                let linked = self.put_staged(
                    NodeRange::new(placement.prefix, placement.nodes() as u32),
                    placement.stream(),
                    path,
                    existing,
                    series,
                    write,
                )?;
                Vec::from_iter(linked.is_none().then_some(0))
            }
        };
        progress(copied.bytes, copied.bytes);
        let mut skipped = plan.skipped.clone();
        for unit in unlinked.into_iter().map(|unit| &plan.units[unit]) {
            let items = &source.items[unit.item..source.items[unit.item].end];
            let left = Totals::of(items.iter().map(|item| &item.attributes));
            copied.files -= left.files;
            copied.folders -= left.folders;
            copied.bytes -= left.bytes;
            skipped.push(kept_as_newer(&unit.path));
        }
        skipped.sort();
        Ok(PutReport { copied, bulk, skipped })
    }

    /// Fails if the blocks cannot fit even after a sweep, so that a put does not fail half way.
    pub(crate) fn reserve(&self, blocks: u64) -> Result<()> {
        let free = || self.store().usage().map(|usage| usage.capacity - usage.used);
        if blocks > free()? {
            self.volume.sweep()?;
        }
        let free = free()?;
        let size = self.store().block_size();
        if blocks > free {
            let message = format!(
                "the vault is full: this needs {} bytes and {} are free",
                blocks.saturating_mul(size),
                free * size
            );
            return Err(Error::new(ErrorKind::Full, message).with_remedy(Remedy::GrowVault));
        }
        Ok(())
    }

    /// Writes and links the plan's only unit in one transaction. Returns that unit's index if it
    /// met a newer file and was not linked.
    fn put_small(
        &self,
        placement: &Placement<'_>,
        size: PutSize,
        existing: Existing,
    ) -> Result<Vec<usize>> {
        let unit = &placement.plan.units[0];
        let mut producer = BlockProducer::new(placement);
        let mut values = vec![Vec::new(); size.blocks as usize];
        let ids: Vec<_> =
            values.iter_mut().map(|value| producer.next(value)).collect::<Result<_>>()?;
        producer.finish()?;
        let stream = placement.stream().inode_id();
        let fillers: Vec<_> =
            (size.blocks..size.padded).map(|_| self.store().entropy().bytes()).collect();
        let is_linked = self.edit(size.transaction(self.volume.limits()?), |transaction| {
            for (id, value) in ids.iter().zip(&values) {
                transaction.write(*id, (*id != stream).then(|| value.clone()));
            }
            // The fillers keep their places, so that a commit with much metadata grows alike for
            // every size of the class.
            fillers.iter().for_each(|&id| transaction.write(id, None));
            transaction.link_copy(
                &unit.path,
                node_of(placement.prefix, 0),
                placement.attributes(0),
                existing,
                Disposal::Sweep,
            )
        })?;
        Ok(Vec::from_iter((!is_linked).then_some(0)))
    }

    /// Stages new nodes and links the first, whose attributes `write` returns. Returns those attributes
    /// if the node was linked. `stream` is the node that stands for their packs.
    pub(super) fn put_staged(
        &self,
        nodes: NodeRange,
        stream: NodeId,
        path: &VaultPath,
        existing: Existing,
        series: BatchSeries,
        write: impl FnOnce(&mut StagingWriter<'_>) -> Result<Attributes>,
    ) -> Result<Option<Attributes>> {
        let check = |transaction: &mut Transaction<'_>| transaction.check_target(path, existing);
        let committed = self.stage(Orphan::Staged(nodes), series, check, |stage| {
            let attributes = write(stage)?;
            self.volume.padded_change(series, |transaction| {
                stage.end_lease(transaction)?;
                transaction.write(stream.inode_id(), None);
                let node = node_of(stage.prefix, 0);
                let is_linked =
                    transaction.link_copy(path, node, attributes, existing, Disposal::Sweep)?;
                Ok(is_linked.then_some(attributes))
            })
        })?;
        self.sweep_after(committed)
    }
}
