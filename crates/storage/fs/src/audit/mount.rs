//! A mount under the audit, driven as the kernel would drive it.
//!
//! The kernel looks a path up one name at a time, so the files of a class lie equally deep.

use std::time::Duration;

use veilram_error::{Error, Result};

use super::KIB;
use crate::live::{Fault, Id, Live, New, Outcome, Owner, Position, ROOT, Settings};
use crate::{FileSystem, Kind};

const OWNER: Owner = Owner { user: 1000, group: 1000 };
/// The most that the kernel reads or writes at once.
const REQUEST: usize = 128 * KIB;

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    /// Reads the file from start to end.
    Read(&'static str),
    /// Makes a file of so many bytes.
    Write(&'static str, usize),
}

use Action::*;

pub(super) const CLASSES: [(&str, &[Action]); 4] = [
    ("small files, read", &[Read("few/five"), Read("many/eight"), Read("flat/17")]),
    ("large files, read", &[Read("few/large"), Read("single/file"), Read("many/middle")]),
    ("small files, written", &[Write("few/new", 2 * KIB), Write("many/new", 4 * KIB)]),
    ("large files, written", &[Write("few/new", 70 * KIB), Write("many/new", 85 * KIB)]),
];

pub(super) fn perform(fs: FileSystem, action: Action, is_padded: bool) -> Result<()> {
    let lock_timeout = Duration::from_secs(3600);
    let settings =
        Settings { mounter: OWNER, ram: 0, is_read_only: false, is_padded, lock_timeout };
    let live = Live::new(fs, settings)?;
    live.pad_now()?;
    act(&live, action).map_err(|fault| match fault {
        Fault::Failed(error) => error,
        Fault::Refused(refusal) => Error::other(format!("{action:?} was refused: {refusal:?}")),
    })?;
    live.pad_now()
}

fn find(live: &Live, path: &str) -> Outcome<Id> {
    path.split('/').try_fold(ROOT, |folder, name| Ok(live.lookup(folder, name.as_bytes())?.id))
}

fn act(live: &Live, action: Action) -> Outcome<()> {
    match action {
        Read(path) => {
            let id = find(live, path)?;
            live.open(id)?;
            for offset in (0..live.stat(id)?.size).step_by(REQUEST) {
                live.read(id, offset, REQUEST as u64)?;
            }
            live.release(id)
        }
        Write(path, size) => {
            let (folder, name) = path.rsplit_once('/').unwrap_or_default();
            let new = New { kind: Kind::File, mode: 0o644, owner: OWNER, device: 0, content: &[] };
            // The kernel looks a name up before it makes it.
            let _ = find(live, path);
            let id = live.make(find(live, folder)?, name.as_bytes(), new)?.id;
            live.open_new(id)?;
            for (offset, part) in (0..).step_by(REQUEST).zip(vec![2; size].chunks(REQUEST)) {
                live.write(id, Position::At(offset), part)?;
            }
            live.release(id)
        }
    }
}
