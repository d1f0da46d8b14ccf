//! What is known of a file beside its content.

use std::time::{Duration, SystemTime};

use postcard::fixint::le;
use serde::{Deserialize, Serialize};

/// As an owner or a group: whoever mounts the vault, since user numbers differ between machines.
pub(crate) const MOUNTER: u32 = u32::MAX;

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Kind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A symbolic link. Its content is its target, which the vault never follows.
    Symlink,
    /// A named pipe.
    Pipe,
    /// A socket's name.
    Socket,
    /// A character device.
    CharDevice,
    /// A block device.
    BlockDevice,
}

impl Kind {
    /// Whether it has a meaning on a mount alone.
    pub fn is_special(self) -> bool {
        !matches!(self, Self::File | Self::Folder | Self::Symlink)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Time(#[serde(with = "le")] i64, #[serde(with = "le")] u32);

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
        let (epoch, whole) = (Self::UNIX_EPOCH, Duration::from_secs(seconds.unsigned_abs()));
        let second = if seconds < 0 { epoch.checked_sub(whole) } else { epoch.checked_add(whole) };
        second
            .and_then(|at| at.checked_add(Duration::from_nanos(nanoseconds.into())))
            .unwrap_or(epoch)
    }
}

/// What a node gains when a mount makes or changes it. Its content then changes in place, and may
/// have holes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Posix {
    #[serde(with = "le")]
    pub user: u32,
    #[serde(with = "le")]
    pub group: u32,
    /// For a folder, two more than its subfolders, or zero if they were never counted.
    #[serde(with = "le")]
    pub links: u32,
    /// The blocks in a file's extents. With none, the inode holds the content.
    #[serde(with = "le")]
    pub stored: u32,
    #[serde(with = "le")]
    pub device: u32,
    pub accessed: Time,
    pub changed: Time,
    /// It has had several names, so only the inode's attributes count, and not an entry's.
    pub is_linked: bool,
}

/// Of a fixed size when stored, so that changing them never needs another block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    /// File, folder, link or other.
    pub kind: Kind,
    /// The permission bits.
    #[serde(with = "le")]
    pub mode: u32,
    /// The length of the content. Zero for a folder.
    #[serde(with = "le")]
    pub size: u64,
    /// When it was last modified, in seconds since 1970.
    #[serde(with = "le")]
    pub seconds: i64,
    /// And the nanoseconds after that second.
    #[serde(with = "le")]
    pub nanoseconds: u32,
    /// Stored behind the others, and only if it is there.
    #[serde(skip)]
    pub(crate) posix: Option<Posix>,
}

impl Attributes {
    pub(crate) fn new(kind: Kind, size: u64) -> Self {
        // Content that came without a mode may be a secret.
        let mode = if kind == Kind::Folder { 0o755 } else { 0o600 };
        Self { kind, mode, size, seconds: 0, nanoseconds: 0, posix: None }.touched()
    }

    /// Modified just now.
    pub(crate) fn touched(self) -> Self {
        self.modified_at(Time::now()).changed()
    }

    pub(crate) fn modified_at(self, Time(seconds, nanoseconds): Time) -> Self {
        Self { seconds, nanoseconds, ..self }
    }

    /// With its status changed just now.
    pub(crate) fn changed(self) -> Self {
        Self { posix: self.posix.map(|posix| Posix { changed: Time::now(), ..posix }), ..self }
    }

    /// What a copy keeps.
    pub(crate) fn plain(self) -> Self {
        Self { posix: None, ..self }
    }

    pub(crate) fn is_linked(&self) -> bool {
        self.posix.is_some_and(|posix| posix.is_linked)
    }

    /// What a mount shows, also of a node that it never changed.
    pub(crate) fn posix_or_default(&self, stored: u64) -> Posix {
        let (time, links) =
            (Time(self.seconds, self.nanoseconds), (self.kind != Kind::Folder).into());
        self.posix.unwrap_or(Posix {
            user: MOUNTER,
            group: MOUNTER,
            links,
            stored: stored as u32,
            device: 0,
            accessed: time,
            changed: time,
            is_linked: false,
        })
    }

    /// When it was last modified.
    pub fn modified(&self) -> SystemTime {
        Time(self.seconds, self.nanoseconds).into()
    }
}
