//! A mount under the audit, driven as the kernel would drive it.
//!
//! The kernel looks a path up one name at a time, so the files of a class lie equally deep.

use std::time::Duration;

use veilram_error::Result;

use super::KIB;
use crate::attempt::{Fault, Outcome};
use crate::format::{InodeNumber, Kind, ROOT};
use crate::mounted::{MountedFiles, NewNode, Owner, Position, Settings};
use crate::vault_files::VaultFiles;

const OWNER: Owner = Owner { user: 1000, group: 1000 };
pub(super) const SETTINGS: Settings = Settings {
    mounter: OWNER,
    ram: 0,
    is_read_only: false,
    is_padded: true,
    lock_timeout: Duration::from_secs(3600),
};
/// The most that the kernel reads or writes at once.
const REQUEST: usize = 128 * KIB;

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    /// Reads the file from start to end.
    Read(&'static str),
    /// Makes a file of so many bytes.
    Write(&'static str, usize),
    /// Changes one byte of a file that a put has packed, or that a backup has stored.
    Change(&'static str),
}

use Action::*;

pub(super) const CLASSES: [(&str, &[Action]); 6] = [
    ("small files, read", &[Read("few/five"), Read("many/eight"), Read("flat/17")]),
    ("large files, read", &[Read("few/large"), Read("single/file"), Read("many/middle")]),
    ("small files, written", &[Write("few/new", 2 * KIB), Write("many/new", 4 * KIB)]),
    ("large files, written", &[Write("few/new", 70 * KIB), Write("many/new", 85 * KIB)]),
    ("packed files, changed", &[Change("few/five"), Change("flat/17"), Change("many/eight")]),
    ("backed-up files, changed", &[Change("saved/shorter"), Change("saved/longer")]),
];

pub(super) fn perform(fs: VaultFiles, action: Action, is_padded: bool) -> Result<()> {
    let mounted = fs.mount(Settings { is_padded, ..SETTINGS })?;
    mounted.pad_now()?;
    act(&mounted, action).map_err(Fault::into_error)?;
    mounted.pad_now()
}

fn find(mounted: &MountedFiles, path: &str) -> Outcome<InodeNumber> {
    let mut names = path.split_terminator('/');
    names.try_fold(ROOT, |folder, name| Ok(mounted.lookup(folder, name.as_bytes())?.id))
}

pub(super) fn act(mounted: &MountedFiles, action: Action) -> Outcome<()> {
    match action {
        Read(path) => {
            let id = find(mounted, path)?;
            mounted.open(id)?;
            for offset in (0..mounted.stat(id)?.size).step_by(REQUEST) {
                mounted.read(id, offset, REQUEST as u64)?;
            }
            mounted.release(id)
        }
        Change(path) => {
            let id = find(mounted, path)?;
            mounted.open(id)?;
            mounted.write(id, Position::At(7), &[3])?;
            mounted.release(id)
        }
        Write(path, size) => {
            let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
            let new = NewNode {
                kind: Kind::File,
                mode: 0o644,
                umask: 0,
                owner: OWNER,
                device: 0,
                content: &[],
            };
            // The kernel looks a name up before it makes it.
            let _ = find(mounted, path);
            let id = mounted.make(find(mounted, folder)?, name.as_bytes(), new)?.id;
            mounted.open_new(id)?;
            for (offset, part) in (0..).step_by(REQUEST).zip(vec![2; size].chunks(REQUEST)) {
                mounted.write(id, Position::At(offset), part)?;
            }
            mounted.release(id)
        }
    }
}
