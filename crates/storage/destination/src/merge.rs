//! Moving a finished copy into a folder that exists, and whose other entries stay.

use std::fs;
use std::path::{Path, PathBuf};

use veilram_error::{Error, ErrorKind, Result};
use veilram_system::files::{cannot, sync_parent};

use crate::guard::{Guard, would_destroy};
use crate::recognise::have_same_start;
use crate::replace::move_entry;

/// Moves all that `copy` holds into `folder`. Whatever would be refused is found before the first move.
pub(crate) fn merge(copy: &Path, folder: &Path, guard: &Guard) -> Result<()> {
    for (below, must_replace) in plan(copy, folder, guard)? {
        let target = folder.join(&below);
        move_entry(&copy.join(below), &target, must_replace)
            .and_then(|()| sync_parent(&target))
            .map_err(cannot("write", &target))?;
    }
    Ok(())
}

/// The entries to move, and for each whether a file has its name.
fn plan(copy: &Path, folder: &Path, guard: &Guard) -> Result<Vec<(PathBuf, bool)>> {
    let (mut moves, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(above) = pending.pop() {
        guard.check_outside(&folder.join(&above))?;
        let source = copy.join(&above);
        for entry in fs::read_dir(&source).map_err(cannot("read", &source))? {
            let entry = entry.map_err(cannot("read", &source))?;
            let below = above.join(entry.file_name());
            let target = folder.join(&below);
            let Ok(old) = target.symlink_metadata() else {
                moves.push((below, false));
                continue;
            };
            match (entry.file_type().is_ok_and(|kind| kind.is_dir()), old.is_dir()) {
                (true, true) => pending.push(below),
                (false, false) => {
                    let key = guard.inspect(&target)?.pop();
                    if let Some(key) = key.filter(|_| !have_same_start(&entry.path(), &target)) {
                        return Err(would_destroy(&target, &key.below, key.what));
                    }
                    moves.push((below, true));
                }
                _ => {
                    let clash = "exists, and only one of it and its copy is a folder";
                    let message = format!("{} {clash}", target.display());
                    return Err(Error::new(ErrorKind::AlreadyExists, message));
                }
            }
        }
    }
    Ok(moves)
}
