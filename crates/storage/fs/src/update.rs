//! Linking the files of an update into a folder that exists, a few in each transaction.
//!
//! What they replace is gathered in a trash folder and freed at the end. The storage thus sees one
//! padded run of transactions and one padded sweep, and not how the changes are spread.

use veilram_error::Result;

use crate::attributes::{Attributes, Kind};
use crate::format::{Inode, Layout, Node, Numbers, Orphan};
use crate::padding::Series;
use crate::plan::{Plan, node_of};
use crate::stage::Stage;
use crate::transaction::Transaction;
use crate::{Attempt, Existing, FileSystem, Source};

pub(crate) const TRANSACTIONS: Series = Series::Transactions { reads: 16, commit: 32, count: 2 };

/// The most room that an entry of the trash takes, in a page that is half full.
const TRASH_ENTRY_BYTES: u64 = 256;

/// The blocks that the trash of this plan may need.
pub(crate) fn trash_blocks(plan: &Plan, layout: Layout) -> u64 {
    match plan.replaced.len() as u64 {
        entries if plan.is_merge && entries > 0 => {
            1 + entries * TRASH_ENTRY_BYTES / layout.block_size
        }
        _ => 0,
    }
}

impl FileSystem {
    /// Lets `write` stage the plan's units, and links them. Returns those that met a newer file.
    pub(crate) fn merge(
        &self,
        plan: &Plan,
        source: &Source<'_>,
        announcement: Series,
        write: impl FnOnce(&mut Stage<'_>) -> Result<()>,
    ) -> Result<Vec<usize>> {
        if plan.units.is_empty() && plan.retouched.is_empty() {
            return Ok(Vec::new());
        }
        let trash = Node { stem: self.vault.entropy().bytes(), number: 0 };
        self.staging.lock().insert(trash.stem);
        let link = |stage: &mut Stage<'_>| {
            write(stage)?;
            self.link_units(stage, plan, source, trash).inspect_err(|_| {
                // The first error is the one to report. If this fails too, the lease runs out.
                let _ = self.change(|transaction| {
                    transaction.release_trash(trash);
                    Ok(())
                });
            })
        };
        let unlinked = self.stage(source.items.len(), announcement, |_| Ok(()), link);
        self.staging.lock().remove(&trash.stem);
        unlinked.and_then(|unlinked| self.sweep().map(|()| unlinked))
    }

    fn link_units(
        &self,
        stage: &Stage<'_>,
        plan: &Plan,
        source: &Source<'_>,
        trash: Node,
    ) -> Result<Vec<usize>> {
        let accesses = self.accesses()?;
        accesses.begin(TRANSACTIONS)?;
        let steps = plan.units.len() + plan.retouched.len();
        let (mut done, mut unlinked) = (0, Vec::new());
        while done < steps {
            let changed = self.change_within(&accesses, |transaction| {
                transaction.trash = Some(trash);
                let (mut step, mut unlinked) = (done, Vec::new());
                while step == done || (step < steps && transaction.has_room()) {
                    if !transaction.update_step(step, stage, plan, source)? {
                        unlinked.push(step);
                    }
                    step += 1;
                }
                if step == steps {
                    stage.hand_over(transaction, source.items.len(), true)?;
                    transaction.release_trash(trash);
                }
                Ok((step, unlinked))
            });
            let ((step, more), _) = changed.or_else(|error| accesses.finish_with(Err(error)))?;
            done = step;
            unlinked.extend(more);
        }
        accesses.finish_with(Ok(unlinked))
    }
}

impl Transaction<'_> {
    /// Links one unit or, once all are linked, gives one folder its mode and time. Says no for a
    /// unit that met a newer file.
    fn update_step(
        &mut self,
        step: usize,
        stage: &Stage<'_>,
        plan: &Plan,
        source: &Source<'_>,
    ) -> Attempt<bool> {
        let Some(unit) = plan.units.get(step) else {
            let folder = &plan.retouched[step - plan.units.len()];
            self.set_folder_attributes(folder.path.names(), source.items[folder.item].attributes)?;
            return Ok(true);
        };
        let item = &source.items[unit.item];
        stage.hand_over(self, item.end, false)?;
        self.link_copy(
            &unit.path,
            node_of(stage.stem, unit.item),
            item.attributes,
            if plan.is_update { Existing::Update } else { Existing::Merge },
        )
    }

    /// The trash stands on the orphan list under a lease, as a mount's folder of unlinked files does.
    pub fn open_trash(&mut self, trash: Node) -> Attempt<Inode> {
        if let Some(inode) = self.try_inode(trash)? {
            self.superblock.staged(trash.stem)?.renew();
            return Ok(inode);
        }
        self.add_orphan(Orphan::Limbo(Numbers::new(trash.stem, 1)))?;
        Ok(Inode::empty_folder(trash, Attributes::new(Kind::Folder, 0)))
    }

    fn release_trash(&mut self, trash: Node) {
        for orphan in &mut self.superblock.orphans {
            if orphan.lease().is_some_and(|lease| lease.stem == trash.stem) {
                *orphan = Orphan::Tree(trash);
            }
        }
    }
}
