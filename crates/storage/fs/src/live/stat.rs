//! Attributes as the kernel sees and sets them.

use std::time::SystemTime;

use super::table::{Id, Known, id_of};
use super::unwritten::Unwritten;
use super::{Live, Outcome};
use crate::attributes::{Attributes, Kind, MOUNTER, Posix};

/// A user and a group, by number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Owner {
    pub user: u32,
    pub group: u32,
}

/// All of a node's attributes.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "they are the fields of POSIX's `stat`")]
pub struct Stat {
    pub id: Id,
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
    pub stored_bytes: u64,
    pub links: u32,
    pub owner: Owner,
    pub device: u32,
    pub accessed: SystemTime,
    pub modified: SystemTime,
    pub changed: SystemTime,
}

/// The attributes to set.
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "they are fields of `Stat`")]
pub struct Change {
    pub mode: Option<u32>,
    pub user: Option<u32>,
    pub group: Option<u32>,
    pub size: Option<u64>,
    pub accessed: Option<SystemTime>,
    pub modified: Option<SystemTime>,
}

impl Change {
    /// With what `earlier` set and this does not.
    pub(super) fn after(self, earlier: Self) -> Self {
        Self {
            mode: self.mode.or(earlier.mode),
            user: self.user.or(earlier.user),
            group: self.group.or(earlier.group),
            size: self.size.or(earlier.size),
            accessed: self.accessed.or(earlier.accessed),
            modified: self.modified.or(earlier.modified),
        }
    }
}

fn swap(number: u32, from: u32, to: u32) -> u32 {
    if number == from { to } else { number }
}

impl Live {
    /// A node's attributes.
    pub fn stat(&self, id: Id) -> Outcome<Stat> {
        self.refresh_if_old()?;
        self.stat_of(&*self.table.get(id)?)
    }

    pub(super) fn stat_of(&self, known: &Known) -> Outcome<Stat> {
        let unwritten = known.unwritten.read();
        let attributes = self.settle(|| self.standing(known.node))?.attributes;
        Ok(self.show(known, attributes, &unwritten))
    }

    pub(super) fn show(&self, known: &Known, stored: Attributes, unwritten: &Unwritten) -> Stat {
        let posix = Some(stored.posix_or_default(self.layout.content_blocks(stored.size)));
        let stored = self.with_unwritten(Attributes { posix, ..stored }, unwritten);
        let posix = stored.posix_or_default(0);
        let blocks = (u64::from(posix.stored) + unwritten.blocks(self.layout)).max(1);
        let size = unwritten.size(stored.size, self.layout);

        Stat {
            id: id_of(known.node),
            kind: stored.kind,
            mode: stored.mode,
            size,
            stored_bytes: blocks.min(size.div_ceil(self.layout.block_size).max(1))
                * self.layout.block_size,
            // One link is how a folder says that its subfolders are not counted.
            links: posix.links.max((stored.kind == Kind::Folder).into()),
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

    /// The attributes but the size, as they will be once all is written.
    pub(super) fn with_unwritten(&self, old: Attributes, unwritten: &Unwritten) -> Attributes {
        let Some((_, written)) = unwritten.written else { return old };
        let (change, changed) = unwritten.deferred.unwrap_or((Change::default(), written));
        let new = self.apply(change, old.modified_at(written));
        Attributes { posix: new.posix.map(|posix| Posix { changed, ..posix }), ..new }
    }

    /// All but the size.
    pub(super) fn apply(&self, change: Change, old: Attributes) -> Attributes {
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
        let new =
            Attributes { mode: change.mode.map_or(old.mode, |mode| mode & 0o7777), posix, ..old };
        change.modified.map_or(new, |time| new.modified_at(time.into())).changed()
    }
}
