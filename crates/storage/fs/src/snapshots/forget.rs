//! Removing snapshots and files, and freeing what only they needed.

use jiff::tz::TimeZone;
use veilram_error::{ErrorKind, Result};

use super::catalogue::{Snapshot, by_id, choose};
use super::page_cache::PageCache;
use super::policy::KeepPolicy;
use crate::commands::{FileSystem, UPDATE_TRANSACTIONS};
use crate::path::VaultPath;

const SNAPSHOTS_AT_ONCE: usize = 8;

/// What `forget` did.
#[derive(Clone, Debug)]
pub struct ForgetReport {
    /// The snapshots that are gone, oldest first.
    pub forgotten: Vec<Snapshot>,
    /// Those that stay.
    pub remaining: Vec<Snapshot>,
    /// The room that came free, unless others have used the vault meanwhile.
    pub freed_bytes: u64,
}

impl FileSystem {
    /// Removes the snapshots with these ids, and those that `policy` does not keep unless it has no rule.
    /// Then it frees all that neither the others nor the tree need.
    pub fn forget(
        &self,
        ids: &[String],
        policy: KeepPolicy,
        is_dry_run: bool,
    ) -> Result<ForgetReport> {
        self.check_writable()?;
        let used = self.store().usage()?.used;
        let all = self.snapshots(&VaultPath::default())?;
        let find = |id: &String| {
            if id == "latest" { choose(&all, id, &VaultPath::default()) } else { by_id(&all, id) }
        };
        let named =
            ids.iter().map(|id| find(id).map(|it| it.id.clone())).collect::<Result<Vec<_>>>();
        if !is_dry_run && named.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            // This may be the second try of a command that was killed while it freed that snapshot.
            if self.read(|walker| walker.superblock())?.collections.is_due {
                self.collect(&mut PageCache::open(self.store()))?;
            }
        }
        let named = named?;
        let keeps = policy.keeps(&all, &TimeZone::system());
        let mut report =
            ForgetReport { forgotten: Vec::new(), remaining: Vec::new(), freed_bytes: 0 };
        for (snapshot, is_kept) in all.into_iter().zip(keeps) {
            let stays =
                (is_kept || policy == KeepPolicy::default()) && !named.contains(&snapshot.id);
            if stays { &mut report.remaining } else { &mut report.forgotten }.push(snapshot);
        }
        if !is_dry_run {
            self.unlist(&report.forgotten)?;
            self.volume.sweep()?;
            self.collect(&mut PageCache::open(self.store()))?;
            report.freed_bytes =
                used.saturating_sub(self.store().usage()?.used) * self.store().block_size();
        }
        Ok(report)
    }

    fn unlist(&self, snapshots: &[Snapshot]) -> Result<()> {
        let (kept, own): (Vec<_>, Vec<_>) = snapshots.iter().partition(|snapshot| snapshot.is_kept);
        let accesses = self.volume.accesses()?;
        accesses.begin(UPDATE_TRANSACTIONS)?;
        for some in own.chunks(SNAPSHOTS_AT_ONCE) {
            self.volume.change_within(&accesses, |transaction| {
                transaction.superblock.collections.is_due = true;
                for Snapshot { top, .. } in some {
                    let Some(mut entry) = transaction.catalogue_entry(&top.name)? else { continue };
                    entry.attributes.mode = 0;
                    transaction.set_catalogue_entry(&top.name, Some(entry))?;
                }
                Ok(())
            })?;
        }
        accesses.finish()?;
        kept.into_iter().try_for_each(|snapshot| self.remove_kept(&snapshot.top.name))
    }

    /// Removes a file, a link or an empty folder, or with `recursive` any folder. What a snapshot has of
    /// it stays there.
    pub fn remove(&self, path: &VaultPath, recursive: bool) -> Result<()> {
        if self.unlink(path, recursive)? {
            self.collect(&mut PageCache::open(self.store()))?;
        }
        Ok(())
    }
}
