//! Moving a finished copy into a folder that exists, and whose other entries stay.

use std::path::{Path, PathBuf};

use veilram_error::{Error, ErrorKind, Result};
use veilram_system::files::{cannot, sync_parent};
use walkdir::WalkDir;

use crate::guard::{Guard, would_destroy};
use crate::paths::cause_of_walk;
use crate::recognise::have_same_start;
use crate::replace::move_entry;

/// Moves all that `copy` holds into `folder`. Whatever would be refused is found before the first
/// move.
pub(crate) fn merge(copy: &Path, folder: &Path, guard: &Guard) -> Result<()> {
    for (below, must_replace) in list_moves(copy, folder, guard)? {
        let target = folder.join(&below);
        move_entry(&copy.join(below), &target, must_replace)
            .and_then(|()| sync_parent(&target))
            .map_err(cannot("write", &target))?;
    }
    Ok(())
}

/// Returns the entries to move, and for each whether a file has its name.
fn list_moves(copy: &Path, folder: &Path, guard: &Guard) -> Result<Vec<(PathBuf, bool)>> {
    guard.check_outside(folder)?;
    let mut moves = Vec::new();
    // With a slash at its end, a copy that is no folder is an error and not an empty walk.
    let mut walk = WalkDir::new(copy.join("")).min_depth(1).into_iter();
    while let Some(entry) = walk.next() {
        let entry = entry
            .map_err(|error| cannot("read", error.path().unwrap_or(copy))(cause_of_walk(error)))?;
        let below = entry.path().strip_prefix(copy).unwrap_or(entry.path()).to_owned();
        let target = folder.join(&below);
        let is_folder = entry.file_type().is_dir();
        match target.symlink_metadata() {
            // Nothing has this name, so the entry moves with all that is in it.
            Err(_) => {
                if is_folder {
                    walk.skip_current_dir();
                }
                moves.push((below, false));
            }
            Ok(old) if old.is_dir() != is_folder => {
                let clash = "exists, and only one of it and its copy is a folder";
                let message = format!("{} {clash}", target.display());
                return Err(Error::new(ErrorKind::AlreadyExists, message));
            }
            Ok(_) if is_folder => guard.check_outside(&target)?,
            Ok(_) => {
                let key = guard.inspect(&target)?.pop();
                if let Some(key) = key.filter(|_| !have_same_start(entry.path(), &target)) {
                    return Err(would_destroy(&target, &key.below, key.what));
                }
                moves.push((below, true));
            }
        }
    }
    Ok(moves)
}
