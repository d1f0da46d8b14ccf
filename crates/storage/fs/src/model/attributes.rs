//! What is known of a file beside its content.

use std::time::{Duration, SystemTime};

use crate::format::{Blob, Extra, Kind, MOUNTER, Posix, StoredAttributes, Time};

impl Kind {
    /// Returns whether only a mount can show such a node.
    pub fn is_special(self) -> bool {
        !matches!(self, Self::File | Self::Folder | Self::Symlink)
    }
}

impl Time {
    pub fn now() -> Self {
        SystemTime::now().into()
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let signed = |span: Duration| span.as_nanos() as i128;
        let since = time.duration_since(SystemTime::UNIX_EPOCH);
        let nanoseconds = since.map_or_else(|before| -signed(before.duration()), signed);
        Self(
            nanoseconds.div_euclid(1_000_000_000) as i64,
            nanoseconds.rem_euclid(1_000_000_000) as u32,
        )
    }
}

impl From<Time> for SystemTime {
    fn from(Time(seconds, nanoseconds): Time) -> Self {
        let epoch = Self::UNIX_EPOCH;
        let whole = Duration::from_secs(seconds.unsigned_abs());
        let second = if seconds < 0 { epoch.checked_sub(whole) } else { epoch.checked_add(whole) };
        second
            .and_then(|at| at.checked_add(Duration::from_nanos(nanoseconds.into())))
            .unwrap_or(epoch)
    }
}

/// What is known of a node beside its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attributes {
    /// File, folder, link or other.
    pub kind: Kind,
    /// The permission bits.
    pub mode: u32,
    /// The length of the content, which is zero for a folder.
    pub size: u64,
    /// When it was last modified, in seconds since 1970.
    pub seconds: i64,
    /// The nanoseconds after that second.
    pub nanoseconds: u32,
    /// Only a node that a mount has made or changed has these.
    pub(crate) posix: Option<Posix>,
    pub(crate) extra: Extra,
}

impl Attributes {
    pub(crate) fn new(kind: Kind, size: u64) -> Self {
        // Content that came without a mode may be a secret.
        let mode = if kind == Kind::Folder { 0o755 } else { 0o600 };
        let extra = Extra::default();
        Self { kind, mode, size, seconds: 0, nanoseconds: 0, posix: None, extra }.touched()
    }

    pub(crate) fn from_stored(
        stored: StoredAttributes,
        posix: Option<Posix>,
        extra: Extra,
    ) -> Self {
        let StoredAttributes { kind, mode, size, modified: Time(seconds, nanoseconds) } = stored;
        Self { kind, mode, size, seconds, nanoseconds, posix, extra }
    }

    /// Returns the stored form of all but `posix` and `extra`.
    pub(crate) fn to_stored(self) -> StoredAttributes {
        let Self { kind, mode, size, seconds, nanoseconds, .. } = self;
        StoredAttributes { kind, mode, size, modified: Time(seconds, nanoseconds) }
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    /// Returns the attributes with the time of modification set to now.
    pub(crate) fn touched(self) -> Self {
        self.modified_at(Time::now()).changed()
    }

    pub(crate) fn modified_at(self, Time(seconds, nanoseconds): Time) -> Self {
        Self { seconds, nanoseconds, ..self }
    }

    /// Returns the attributes with the time of the last change of status set to now.
    pub(crate) fn changed(self) -> Self {
        Self { posix: self.posix.map(|posix| Posix { changed: Time::now(), ..posix }), ..self }
    }

    /// Returns the attributes by which an update tells whether a file has changed.
    pub(crate) fn plain(self) -> Self {
        Self { posix: None, extra: Extra::default(), ..self }
    }

    pub(crate) fn has_extra(&self) -> bool {
        self.extra != Extra::default()
    }

    /// Returns the top page of a folder that has no inode.
    pub(crate) fn top_page(&self) -> Option<Blob> {
        self.extra.content.filter(|_| self.is_folder())
    }

    /// Returns whether the node, with all below it, is as a backup wrote it.
    pub(crate) fn is_backed_up(&self) -> bool {
        self.extra.has_no_inode && self.extra.content.is_some_and(|blob| blob.is_shared)
    }

    /// Returns the user and the group that a copy by root is to get, as far as they are known.
    pub(crate) fn known_owner(&self) -> (Option<u32>, Option<u32>) {
        let Posix { user, group, .. } = self.posix_or_default(0);
        let source = self.extra.owner;
        let known = |shown: u32, at_source| if shown == MOUNTER { at_source } else { Some(shown) };
        (
            known(user, source.filter(|owner| owner.is_own_user).map(|owner| owner.user)),
            known(group, source.filter(|owner| owner.is_own_group).map(|owner| owner.group)),
        )
    }

    pub(crate) fn is_linked(&self) -> bool {
        self.posix.is_some_and(|posix| posix.is_linked)
    }

    /// Returns the POSIX attributes, or makes them up for a node that no mount has changed and that
    /// has `stored` blocks.
    pub(crate) fn posix_or_default(&self, stored: u64) -> Posix {
        let time = Time(self.seconds, self.nanoseconds);
        let links = (self.kind != Kind::Folder).into();
        let owner = self.extra.owner;
        self.posix.unwrap_or(Posix {
            user: owner.filter(|owner| !owner.is_own_user).map_or(MOUNTER, |owner| owner.user),
            group: owner.filter(|owner| !owner.is_own_group).map_or(MOUNTER, |owner| owner.group),
            links,
            stored: stored as u32,
            device: self.extra.device,
            accessed: time,
            changed: time,
            is_linked: false,
        })
    }

    /// Returns when it was last modified.
    pub fn modified(&self) -> SystemTime {
        Time(self.seconds, self.nanoseconds).into()
    }
}
