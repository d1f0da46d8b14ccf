//! Running a mount's transactions.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::flush::fill_up;
use crate::attempt::{Attempt, Fault, Outcome, Retry};
use crate::format::NodeId;
use crate::mounted::state::MountedFiles;
use crate::mounted::write_room::METADATA_BLOCKS;
use crate::nodes::Transaction;

/// A node that seems gone is looked for again, since a rename may have passed between two reads.
const STALE_REPEATS: u32 = 2;

impl MountedFiles {
    /// Runs `act` until it commits, and gives it the lineage of each of `nodes`. It is refused if
    /// this mount has lost its locks.
    pub(super) fn change<T>(
        &self,
        nodes: &[NodeId],
        mut act: impl FnMut(&mut Transaction<'_>, &[Vec<NodeId>]) -> Attempt<T>,
    ) -> Outcome<T> {
        self.lease.guard(|lease| {
            self.change_unfenced(nodes, |transaction, lineages| {
                lease.map(|lease| lease.check(transaction)).transpose()?;
                act(transaction, lineages)
            })
        })
    }

    /// Like [`MountedFiles::change`], but for the mount's private folder and for revocations, which
    /// have to work after its locks are lost.
    pub(super) fn change_unfenced<T>(
        &self,
        nodes: &[NodeId],
        mut act: impl FnMut(&mut Transaction<'_>, &[Vec<NodeId>]) -> Attempt<T>,
    ) -> Outcome<T> {
        let mut attempt = || {
            let superblock = self.superblock()?;
            let lineages = nodes.iter().map(|&node| self.lineage(node, &superblock));
            let lineages: Vec<_> = lineages.collect::<Attempt<_>>()?;
            for lineage in &lineages {
                self.add_inodes(lineage, superblock.detachments)?;
            }
            let (value, has_garbage) = self.volume.attempt_mounted(|transaction| {
                // The lineages were found outside the transaction, and hold only if no folder has
                // moved since.
                if transaction.superblock.detachments != superblock.detachments {
                    return Err(Fault::Changed);
                }
                let orphans = transaction.superblock.orphans.len();
                Ok((act(transaction, &lineages)?, transaction.superblock.orphans.len() > orphans))
            })?;
            self.has_garbage.fetch_or(has_garbage, Relaxed);
            Ok(value)
        };
        self.volume.sweeping_if_full(|| self.retry(&mut attempt))
    }

    /// Gives the nodes of a lineage their inodes, from the top down, as far as they lack one.
    fn add_inodes(&self, lineage: &[NodeId], detachments: u64) -> Attempt<()> {
        let known = lineage.iter().rev().filter_map(|&node| self.known_nodes.find(node));
        for known in known.filter(|known| known.lacks_inode.load(Relaxed)) {
            let place = known.place();
            self.volume.attempt_mounted(|transaction| {
                let folder = transaction.living(place.parent)?;
                match transaction.find_entry(&folder, &place.name)? {
                    Some(entry)
                        if entry.node == known.node
                            && transaction.superblock.detachments == detachments =>
                    {
                        transaction.add_inode(folder.node, &entry)?;
                        // Its size would show how many levels of pages the folder has.
                        fill_up(transaction, METADATA_BLOCKS * u64::from(self.settings.is_padded));
                        Ok(())
                    }
                    _ => Err(Fault::Changed),
                }
            })?;
            known.lacks_inode.store(false, Relaxed);
        }
        Ok(())
    }

    /// Repeats `attempt` until nothing changes under it.
    pub(super) fn retry<T>(&self, attempt: impl FnMut() -> Attempt<T>) -> Outcome<T> {
        let retry =
            Retry::WRITE.with_backoff(Duration::from_micros(1), self.volume.store.entropy());
        retry.repeating_stale(STALE_REPEATS).run(attempt)
    }
}
