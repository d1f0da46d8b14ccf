//! The mount's private folder, which holds its record and the files that are open here without a
//! name.
//!
//! The folder stands on the orphan list under a lease. If the mount dies, a sweep frees the folder
//! with all that is in it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use crate::attempt::Outcome;
use crate::format::NodeId;
use crate::model::NodeRange;
use crate::mounted::known::KnownNode;
use crate::mounted::state::MountedFiles;

const RENEWAL: Duration = Duration::from_secs(2 * 3600);

impl MountedFiles {
    pub(super) fn is_private_folder(&self, node: NodeId) -> bool {
        self.volume.is_own_lease(node.prefix)
    }

    /// Returns the mount's private folder. It makes one if there is none, or if the others have
    /// taken this mount for dead.
    pub(super) fn private_folder(&self) -> Outcome<NodeId> {
        let mut private_folder = self.private_folder.lock();
        let mut superblock = self.retry(|| self.superblock())?;
        if let Some(node) = private_folder.filter(|node| superblock.lease(node.prefix).is_some()) {
            return Ok(node);
        }
        let node = NodeId::first_of(self.volume.new_prefix());
        self.volume.own_leases.lock().insert(node.prefix);
        let made = self.change_unfenced(&[], |transaction, _| {
            let mut folder = transaction.new_private_folder(node)?;
            transaction.create_record(&mut folder)
        });
        made.inspect_err(|_| _ = self.volume.own_leases.lock().remove(&node.prefix))?;
        Ok(*private_folder.insert(node))
    }

    /// Renews the lease on the private folder, if that is due. Call it every few seconds.
    pub fn keep_alive(&self) -> Outcome<()> {
        let Some(node) = *self.private_folder.lock() else { return Ok(()) };
        if self.renewed_at.lock().elapsed().is_ok_and(|age| age < RENEWAL) {
            return Ok(());
        }
        self.change_unfenced(&[], |transaction, _| {
            Ok(transaction.superblock.lease(node.prefix).map(NodeRange::renew))
        })?;
        *self.renewed_at.lock() = SystemTime::now();
        // Another process's lease may have run out meanwhile.
        self.has_garbage.store(true, Relaxed);
        Ok(())
    }

    pub(super) fn release_private_folder(&self) -> Outcome<()> {
        let Some(node) = self.private_folder.lock().take() else { return Ok(()) };
        self.change_unfenced(&[], |transaction, _| {
            transaction.superblock.abandon(node.prefix);
            Ok(())
        })?;
        self.has_garbage.store(false, Relaxed);
        Ok(self.volume.sweep()?)
    }

    /// Frees a file in the private folder, once it is closed.
    pub(super) fn free_unlinked(&self, known: &KnownNode) -> Outcome<()> {
        let place = known.place();
        self.change_unfenced(&[known.node], |transaction, _| {
            let inode = transaction.living(known.node)?;
            let mut private_folder = transaction.living(place.parent)?;
            transaction.set_entry(&mut private_folder, &place.name, None)?;
            transaction.free(&inode)
        })
    }
}
