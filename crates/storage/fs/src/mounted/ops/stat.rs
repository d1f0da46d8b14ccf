//! Attributes as the kernel sees and sets them.

use crate::attempt::Outcome;
use crate::format::{InodeNumber, Kind, MOUNTER, Posix};
use crate::model::Attributes;
use crate::mounted::interface::{AttributeChange, Owner, Stat};
use crate::mounted::known::KnownNode;
use crate::mounted::state::MountedFiles;
use crate::mounted::unwritten::Unwritten;

fn swap(number: u32, from: u32, to: u32) -> u32 {
    if number == from { to } else { number }
}

impl MountedFiles {
    /// Returns a node's attributes.
    pub fn stat(&self, id: InodeNumber) -> Outcome<Stat> {
        self.refresh_if_old()?;
        self.stat_of(&*self.known_nodes.get(id)?)
    }

    pub(super) fn stat_of(&self, known: &KnownNode) -> Outcome<Stat> {
        let unwritten = known.unwritten.read();
        let attributes = self.retry(|| self.current_entry(known.node))?.attributes;
        Ok(self.to_stat(known, attributes, &unwritten))
    }

    pub(super) fn to_stat(
        &self,
        known: &KnownNode,
        stored: Attributes,
        unwritten: &Unwritten,
    ) -> Stat {
        let posix = Some(stored.posix_or_default(self.limits.content_blocks(stored.size)));
        let stored = self.with_unwritten(Attributes { posix, ..stored }, unwritten);
        let posix = stored.posix_or_default(0);
        let in_blob =
            stored.extra.content.map_or(0, |blob| blob.length.div_ceil(self.limits.block_size));
        let group = stored.extra.link.filter(|_| self.volume.view.is_some());
        let blocks = (in_blob.max(posix.stored.into()) + unwritten.blocks(self.limits)).max(1);
        let size = unwritten.size(stored.size, self.limits);

        Stat {
            id: known.node.inode_number(),
            kind: stored.kind,
            mode: stored.mode,
            size,
            stored_bytes: blocks.min(size.div_ceil(self.limits.block_size).max(1))
                * self.limits.block_size,
            // One link is how a folder says that its subfolders are not counted.
            links: group
                .map_or(posix.links, |group| group.names)
                .max((stored.kind == Kind::Folder).into()),
            owner: Owner {
                user: swap(posix.user, MOUNTER, self.settings.mounter.user),
                group: swap(posix.group, MOUNTER, self.settings.mounter.group),
            },
            device: posix.device,
            accessed: posix.accessed.into(),
            modified: stored.modified(),
            changed: posix.changed.into(),
        }
    }

    /// Returns the attributes as they will be once all is written, except for the size.
    pub(super) fn with_unwritten(&self, old: Attributes, unwritten: &Unwritten) -> Attributes {
        let Some((_, written)) = unwritten.written else { return old };
        let (change, changed) = unwritten.deferred.unwrap_or((AttributeChange::default(), written));
        let new = self.apply(change, old.modified_at(written));
        Attributes { posix: new.posix.map(|posix| Posix { changed, ..posix }), ..new }
    }

    /// Applies all of a change but its size.
    pub(super) fn apply(&self, change: AttributeChange, old: Attributes) -> Attributes {
        let posix = old.posix.map(|old| Posix {
            user: change
                .user
                .map_or(old.user, |user| swap(user, self.settings.mounter.user, MOUNTER)),
            group: change
                .group
                .map_or(old.group, |group| swap(group, self.settings.mounter.group, MOUNTER)),
            accessed: change.accessed.map_or(old.accessed, Into::into),
            ..old
        });
        let mut new =
            Attributes { mode: change.mode.map_or(old.mode, |mode| mode & 0o7777), posix, ..old };
        if let (Some(source), Some(old), Some(posix)) = (&mut new.extra.owner, old.posix, posix) {
            // The owner that the file had at its source does not outlast a change of owner.
            source.is_own_user &= old.user == posix.user;
            source.is_own_group &= old.group == posix.group;
        }
        change.modified.map_or(new, |time| new.modified_at(time.into())).changed()
    }
}
