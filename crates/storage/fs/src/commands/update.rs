//! Linking the files of an update into a folder that exists, a few in each transaction.
//!
//! What they replace is gathered in a trash folder and freed at the end. The storage thus sees one
//! padded run of transactions and one padded sweep, and not how the changes are spread.

use veilram_error::Result;

use super::file_system::FileSystem;
use super::options::Existing;
use super::placement::Placement;
use super::plan::{PutPlan, node_of};
use super::put_size::UPDATE_TRANSACTIONS;
use super::stage::StagingWriter;
use crate::attempt::Attempt;
use crate::format::NodeId;
use crate::model::{Attributes, BlockLimits, NodeRange, Orphan};
use crate::nodes::{Disposal, Transaction};
use crate::padding::BatchSeries;

/// With fewer writes than this, one more step is likely to fit into the batch of a commit.
const WRITES_PER_COMMIT: usize = 20;
/// The most room that an entry of the trash takes, in a page that is half full.
const TRASH_ENTRY_BYTES: u64 = 320;

/// Returns the most blocks that the trash folder of this plan may need.
pub(super) fn trash_blocks(plan: &PutPlan, limits: BlockLimits) -> u64 {
    match plan.replaced.len() as u64 {
        entries if plan.is_merge && entries > 0 => {
            1 + entries * TRASH_ENTRY_BYTES / limits.block_size
        }
        _ => 0,
    }
}

impl FileSystem {
    /// Lets `write` stage the plan's units, and links them. Returns the indexes of those that met a
    /// newer file.
    pub(super) fn merge(
        &self,
        placement: &Placement<'_>,
        announcement: BatchSeries,
        write: impl FnOnce(&mut StagingWriter<'_>) -> Result<()>,
    ) -> Result<Vec<usize>> {
        let plan = placement.plan;
        if plan.units.is_empty() && plan.retouched.is_empty() {
            return Ok(Vec::new());
        }
        let trash = NodeId::first_of(self.volume.new_prefix());
        self.volume.own_leases.lock().insert(trash.prefix);
        let link = |stage: &mut StagingWriter<'_>| {
            write(stage)?;
            self.link_units(stage, placement, trash).inspect_err(|_| {
                // The first error is the one to report. If this fails too, the lease runs out.
                let _ = self.volume.change(|transaction| {
                    transaction.superblock.abandon(trash.prefix);
                    Ok(())
                });
            })
        };
        let nodes = NodeRange::new(placement.prefix, placement.nodes() as u32);
        let unlinked = self.stage(Orphan::Staged(nodes), announcement, |_| Ok(()), link);
        self.volume.own_leases.lock().remove(&trash.prefix);
        unlinked.and_then(|unlinked| self.volume.sweep().map(|()| unlinked))
    }

    fn link_units(
        &self,
        stage: &StagingWriter<'_>,
        placement: &Placement<'_>,
        trash: NodeId,
    ) -> Result<Vec<usize>> {
        let plan = placement.plan;
        let accesses = self.volume.accesses()?;
        accesses.begin(UPDATE_TRANSACTIONS)?;
        let steps = plan.units.len() + plan.retouched.len();
        let mut done = 0;
        let mut unlinked = Vec::new();
        while done < steps {
            let changed = self.volume.change_within(&accesses, |transaction| {
                let mut step = done;
                let mut unlinked = Vec::new();
                // A transaction takes at least one step, and then as many as are likely to fit its
                // padded commit.
                while step == done
                    || (step < steps && transaction.written_blocks() < WRITES_PER_COMMIT)
                {
                    if !transaction.update_step(step, stage, placement, trash)? {
                        unlinked.push(step);
                    }
                    step += 1;
                }
                if step == steps {
                    stage.end_lease(transaction)?;
                    transaction.superblock.abandon(trash.prefix);
                }
                Ok((step, unlinked))
            });
            let (step, more) = changed.or_else(|error| accesses.finish_with(Err(error)))?.value;
            done = step;
            unlinked.extend(more);
        }
        accesses.finish_with(Ok(unlinked))
    }
}

impl Transaction<'_> {
    /// Links one unit or, once all are linked, gives one folder its mode and time. Returns false
    /// for a unit that met a newer file.
    fn update_step(
        &mut self,
        step: usize,
        stage: &StagingWriter<'_>,
        placement: &Placement<'_>,
        trash: NodeId,
    ) -> Attempt<bool> {
        let Placement { plan, source, .. } = *placement;
        let Some(unit) = plan.units.get(step) else {
            let folder = &plan.retouched[step - plan.units.len()];
            self.set_folder_attributes(folder.path.names(), source.items[folder.item].attributes)?;
            return Ok(true);
        };
        stage.hand_over(self, source.items[unit.item].end)?;
        let rest = placement.stream_inode(step + 1);
        self.write(placement.stream().inode_id(), rest.map(|inode| inode.encode()));
        self.link_copy(
            &unit.path,
            node_of(stage.prefix, unit.item),
            placement.attributes(unit.item),
            if plan.is_update { Existing::Update } else { Existing::Merge },
            Disposal::Trash(trash),
        )
    }

    /// Gives a folder the mode and the time of `attributes`.
    fn set_folder_attributes(&mut self, names: &[Vec<u8>], attributes: Attributes) -> Attempt<()> {
        let folder = self.existing_folder(names)?;
        let mut inode = self.inode(folder.node)?;
        let Attributes { posix, extra, .. } = inode.attributes;
        inode.attributes = Attributes { posix, extra, ..attributes }.changed();
        self.save(&folder, &inode)
    }
}
