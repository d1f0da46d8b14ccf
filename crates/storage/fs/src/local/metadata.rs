//! What a local file has beside its content.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use rustix::io::Errno;
use rustix::process::{getegid, geteuid};
use veilram_crypto::checksum;

use crate::format::{Extra, Kind, LinkGroup, SourceOwner, StoredXattrs, encode};
use crate::model::Attributes;

/// Linux allows no longer value of an extended attribute, and no longer list of their names.
pub(crate) const MAX_XATTR_SIZE: usize = 64 << 10;

pub(super) fn kind_of(found: &Metadata) -> Kind {
    match found.file_type() {
        kind if kind.is_dir() => Kind::Folder,
        kind if kind.is_symlink() => Kind::Symlink,
        kind if kind.is_fifo() => Kind::Pipe,
        kind if kind.is_socket() => Kind::Socket,
        kind if kind.is_char_device() => Kind::CharDevice,
        kind if kind.is_block_device() => Kind::BlockDevice,
        _ => Kind::File,
    }
}

/// Turns what the system says of files into attributes.
#[derive(Clone, Copy)]
pub(crate) struct Describer {
    user: u32,
    group: u32,
    /// The device of the tree's top. Its number may change at a restart, so nothing depends on it.
    top_device: u64,
}

impl Describer {
    pub fn new(top: &Metadata) -> Self {
        Self { user: geteuid().as_raw(), group: getegid().as_raw(), top_device: top.dev() }
    }

    pub fn is_on_top_device(self, found: &Metadata) -> bool {
        found.dev() == self.top_device
    }

    /// Returns all attributes but the extended ones.
    pub fn attributes(self, found: &Metadata) -> Attributes {
        let kind = kind_of(found);
        let (user, group) = (found.uid(), found.gid());
        let owner = SourceOwner {
            user,
            group,
            is_own_user: user == self.user,
            is_own_group: group == self.group,
        };
        let device = (!self.is_on_top_device(found)).then(|| found.dev());
        let link = (kind != Kind::Folder && found.nlink() > 1).then(|| LinkGroup {
            id: checksum(&encode(&(device, found.ino()))).as_chunks().0[0],
            names: found.nlink() as u32,
        });
        Attributes {
            kind,
            mode: found.mode() & 0o7777,
            size: if matches!(kind, Kind::File | Kind::Symlink) { found.len() } else { 0 },
            seconds: found.mtime(),
            nanoseconds: found.mtime_nsec() as u32,
            posix: None,
            extra: Extra {
                owner: Some(owner),
                link,
                device: found.rdev() as u32,
                ..Extra::default()
            },
        }
    }

    /// Returns the attributes as a put stores them. It keeps owners only for root: others', and those of set-id programs.
    pub fn attributes_to_put(self, found: &Metadata) -> Attributes {
        let mut attributes = self.attributes(found);
        let is_ours = (found.uid(), found.gid()) == (self.user, self.group);
        let is_set_id = attributes.kind == Kind::File && attributes.mode & 0o6000 != 0;
        if (is_ours && !is_set_id) || self.user != 0 {
            attributes.extra.owner = None;
            // Another user's set-id program would come back as this user's.
            attributes.mode &=
                if is_ours || attributes.kind != Kind::File { 0o7777 } else { 0o1777 };
        }
        attributes
    }
}

/// Returns a number that changes whenever the file or its attributes do.
pub(crate) fn stamp(found: &Metadata) -> u64 {
    let times = [found.ctime(), found.ctime_nsec(), found.mtime(), found.mtime_nsec()];
    u64::from_le_bytes(checksum(&encode(&(found.ino(), found.len(), times))).as_chunks().0[0])
}

/// Returns the stored form of a file's extended attributes, or nothing if it has none. A link is not
/// followed.
pub(crate) fn read_xattrs(path: &Path) -> io::Result<Vec<u8>> {
    let buffer = || vec![0; MAX_XATTR_SIZE];
    let mut names = match rustix::fs::llistxattr_query(path) {
        Ok(0) | Err(Errno::NOTSUP | Errno::NOSYS) => return Ok(Vec::new()),
        length => length.map(|_| buffer())?,
    };
    let length = rustix::fs::llistxattr(path, &mut names[..])?;
    let mut value = buffer();
    let mut all = StoredXattrs::new();
    for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        match rustix::fs::lgetxattr(path, name, &mut value[..]) {
            Err(Errno::NODATA) => {}
            length => all.push((name.to_vec(), value[..length?].to_vec())),
        }
    }
    all.sort();
    Ok(if all.is_empty() { Vec::new() } else { encode(&all) })
}
