//! The kernel's table of mounts. Reading it touches no mount, so one that hangs does no harm.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::paths::nearest_existing;

/// One line of `/proc/self/mountinfo`.
#[derive(Clone, Debug)]
pub struct Mount {
    /// Where it is mounted.
    pub point: PathBuf,
    /// The type of its file system, such as `ext4` or `fuse.veilram`.
    pub kind: OsString,
    /// What is mounted: a device, or the name that a FUSE file system gave itself.
    pub source: OsString,
    device: OsString,
    /// The folder of the file system that shows at `point`. For a bind mount, it is not the top.
    root: PathBuf,
}

/// The mounts that this process sees.
#[derive(Clone, Debug)]
pub struct Mounts(Vec<Mount>);

/// Undoes the kernel's escapes. It writes a space, a tab, a line end or a backslash as a backslash
/// and three octal digits.
fn unescape(mut field: &[u8]) -> OsString {
    let mut bytes = Vec::new();
    while let Some((&first, rest)) = field.split_first() {
        let octal = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok();
        let escaped = rest.get(..3).filter(|_| first == b'\\').and_then(octal);
        bytes.push(escaped.unwrap_or(first));
        field = &rest[if escaped.is_some() { 3 } else { 0 }..];
    }
    OsString::from_vec(bytes)
}

fn parse(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|&byte| byte == b' ').map(unescape).skip(2);
    let device = fields.next()?;
    let root = fields.next()?.into();
    let point = fields.next()?.into();
    let mut last_fields = fields.skip_while(|field| field != "-").skip(1);
    Some(Mount { point, kind: last_fields.next()?, source: last_fields.next()?, device, root })
}

impl Mounts {
    /// Reads the table as it is now. It is empty where `/proc` is missing.
    pub fn read() -> Self {
        let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
        Self(table.split(|&byte| byte == b'\n').filter_map(parse).collect())
    }

    /// Returns the mounts at and below a canonical path.
    pub fn below(&self, path: &Path) -> impl Iterator<Item = &Mount> {
        self.0.iter().filter(move |mount| mount.point.starts_with(path))
    }

    /// Returns the mount that `path` lies in, or would lie in if it existed.
    pub fn holding(&self, path: &Path) -> Option<&Mount> {
        let path = nearest_existing(path)?;
        let above = self.0.iter().filter(|mount| path.starts_with(&mount.point));
        // Of several on one point, this takes the last, which covers the others.
        above.max_by_key(|mount| mount.point.as_os_str().len())
    }

    /// Returns the paths that other mounts of the same file system give to a canonical path. They
    /// show the folders above it that a bind mount hides.
    pub(crate) fn other_paths(&self, path: &Path) -> Vec<PathBuf> {
        let Some(own) = self.holding(path) else { return Vec::new() };
        let from_top = own.root.join(path.strip_prefix(&own.point).unwrap_or(path));
        let others = self.0.iter().filter(|other| other.device == own.device);
        others
            .filter(|other| other.root != own.root && own.root.starts_with(&other.root))
            .filter_map(|other| Some(other.point.join(from_top.strip_prefix(&other.root).ok()?)))
            .collect()
    }
}
