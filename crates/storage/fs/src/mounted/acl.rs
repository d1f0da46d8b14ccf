//! POSIX access control lists, in the form that Linux gives them as extended attributes.
//!
//! The kernel checks permissions against them. Keeping them in step with the mode, and passing them on to
//! new files, is left to the file system.

use crate::format::StoredXattrs;

pub(super) const ACCESS: &[u8] = b"system.posix_acl_access";
pub(super) const DEFAULT: &[u8] = b"system.posix_acl_default";

/// A list is a version, and then for each entry a tag, its permissions and an id.
const VERSION: [u8; 4] = 2u32.to_le_bytes();
const ENTRY_SIZE: usize = 8;
const OWNER: u8 = 0x01;
const GROUP: u8 = 0x04;
const MASK: u8 = 0x10;
const OTHERS: u8 = 0x20;

#[derive(Clone)]
pub(super) struct Acl(Vec<[u8; ENTRY_SIZE]>);

impl Acl {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (entries, []) = bytes.strip_prefix(&VERSION)?.as_chunks() else { return None };
        let acl = Self(entries.to_vec());
        (acl.mode_entries().count() == 3).then_some(acl)
    }

    pub fn encode(&self) -> Vec<u8> {
        [&VERSION[..], self.0.as_flattened()].concat()
    }

    /// A list without a mask says no more than a mode does.
    pub fn is_just_a_mode(&self) -> bool {
        self.0.iter().all(|entry| entry[0] != MASK)
    }

    /// Yields the index of each entry that a mode stands for, with the shift of its bits there.
    fn mode_entries(&self) -> impl Iterator<Item = (usize, u32)> {
        let middle = if self.is_just_a_mode() { GROUP } else { MASK };
        let index = |tag| self.0.iter().position(|entry| entry[0] == tag);
        [(OWNER, 6), (middle, 3), (OTHERS, 0)]
            .into_iter()
            .filter_map(move |(tag, shift)| Some((index(tag)?, shift)))
    }

    /// Returns the nine bits of permission.
    pub fn mode(&self) -> u32 {
        self.mode_entries().map(|(index, shift)| u32::from(self.0[index][2] & 7) << shift).sum()
    }

    /// Returns the list as it is after a `chmod`. So that need not touch the stored list.
    pub fn with_mode(&self, mode: u32) -> Self {
        let mut changed = self.clone();
        self.mode_entries()
            .for_each(|(index, shift)| changed.0[index][2] = (mode >> shift & 7) as u8);
        changed
    }

    /// Returns the extended attributes of a new node in a folder with this default list.
    pub fn inherited(&self, is_folder: bool) -> StoredXattrs {
        let names = [(!self.is_just_a_mode()).then_some(ACCESS), is_folder.then_some(DEFAULT)];
        names.into_iter().flatten().map(|name| (name.to_vec(), self.encode())).collect()
    }
}
