//! Files that are open here and have no name left.
//!
//! They lie in a folder of this mount's own, which stands on the orphan list. If the mount dies,
//! a sweep frees the folder with all that is in it. That includes the mount's [`super::record`].

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use super::table::{Known, Place};
use super::{Live, Outcome};
use crate::attributes::{Attributes, Kind};
use crate::format::{Inode, Node, Numbers, Orphan, encode};
use crate::transaction::Transaction;
use crate::{Attempt, Stop};

const RENEWAL: Duration = Duration::from_secs(2 * 3600);

pub(super) fn place_in(limbo: Node, node: Node) -> Place {
    Place::new(limbo, hex::encode(encode(&node)).as_bytes())
}

impl Live {
    pub(super) fn is_limbo(&self, node: Node) -> bool {
        self.fs.staging.lock().contains(&node.stem)
    }

    /// Makes one if there is none, or if the others have taken this mount for dead.
    pub(super) fn limbo(&self) -> Outcome<Node> {
        let mut limbo = self.limbo.lock();
        let mut superblock = self.settle(|| self.superblock())?;
        if let Some(node) = limbo.filter(|node| superblock.lease(node.stem).is_some()) {
            return Ok(node);
        }
        let node = Node { stem: self.fs.vault.entropy().bytes(), number: 0 };
        self.fs.staging.lock().insert(node.stem);
        let made = self.change_unfenced(&[], |transaction, _| {
            let mut folder = Inode::empty_folder(node, Attributes::new(Kind::Folder, 0));
            transaction.create_record(&mut folder)?;
            Ok(transaction.add_orphan(Orphan::Limbo(Numbers::new(node.stem, 1)))?)
        });
        made.inspect_err(|_| _ = self.fs.staging.lock().remove(&node.stem))?;
        Ok(*limbo.insert(node))
    }

    /// Shows the server and the other machines that this mount lives. Call it every few seconds.
    pub fn keep_alive(&self) -> Outcome<()> {
        if self.fs.vault.is_shared() {
            // Any request will do: a server counts who is connected.
            self.fs.vault.is_alone()?;
        }
        let Some(node) = *self.limbo.lock() else { return Ok(()) };
        if self.renewed_at.lock().elapsed().is_ok_and(|age| age < RENEWAL) {
            return Ok(());
        }
        self.change_unfenced(&[], |transaction, _| {
            Ok(transaction.superblock.lease(node.stem).map(Numbers::renew))
        })?;
        *self.renewed_at.lock() = SystemTime::now();
        // Another's lease may have run out meanwhile.
        self.has_garbage.store(true, Relaxed);
        Ok(())
    }

    pub(super) fn end_limbo(&self) -> Outcome<()> {
        let Some(node) = self.limbo.lock().take() else { return Ok(()) };
        self.change_unfenced(&[], |transaction, _| {
            for orphan in &mut transaction.superblock.orphans {
                if orphan.lease().is_some_and(|lease| lease.stem == node.stem) {
                    *orphan = Orphan::Tree(node);
                }
            }
            Ok(())
        })?;
        self.has_garbage.store(false, Relaxed);
        Ok(self.fs.sweep()?)
    }

    /// Frees a file in limbo, once it is closed.
    pub(super) fn leave_limbo(&self, known: &Known) -> Outcome<()> {
        let place = known.place();
        self.change_unfenced(&[known.node], |transaction, _| {
            let (inode, mut limbo) =
                (transaction.living(known.node)?, transaction.living(place.parent)?);
            transaction.set_entry(&mut limbo, &place.name, None)?;
            transaction.free(&inode)
        })
    }
}

impl Transaction<'_> {
    pub(super) fn enter_limbo(&mut self, limbo: Node, inode: &mut Inode) -> Attempt<()> {
        self.superblock.lease(limbo.stem).ok_or(Stop::Changed)?;
        self.upgrade(inode, limbo)?;
        inode.attributes = inode.attributes.changed();
        inode.attributes.posix.iter_mut().for_each(|posix| posix.links = 0);
        inode.whereabouts.parent = limbo;
        self.store(inode);
        let (name, mut folder) = (place_in(limbo, inode.node).name, self.inode(limbo)?);
        self.set_entry(&mut folder, &name, Some(inode.entry(&name)))
    }
}
