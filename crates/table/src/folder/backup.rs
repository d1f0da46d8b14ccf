//! Backups. One is a server's folder too, but vouches for none of its states as the latest, so that
//! backups from different moments still have a state in common.

use std::path::Path;

use veilram_base::{Error, Result};

use super::files::{new_folder, read_if_there, replace};
use super::{Folder, Local, tokens};
use crate::journal;

/// Copies a server's folder, or a local one, to a new place. The server may be running.
pub fn back_up(from: &Path, to: &Path) -> Result<()> {
    let Some(local) = Local::at(from) else { return copy(&Folder::open(from)?, to) };
    let servers = local.servers()?;
    let copies = local.copy_frame(to)?;
    servers.iter().try_for_each(|server| copy(server, &copies.server_path(server.me)))
}

/// Makes a folder from a backup, whose checksums are verified on the way.
pub fn restore_backup(backup: &Path, to: &Path) -> Result<()> {
    if Local::at(backup).is_none()
        && Folder::open(backup)
            .is_err_and(|error| error.kind() == veilram_base::ErrorKind::NotFound)
    {
        return Err(Error::not_found(format!(
            "{} is no finished backup of a table",
            backup.display()
        )));
    }
    back_up(backup, to)
}

fn copy(from: &Folder, to: &Path) -> Result<()> {
    let size = from.size()?;
    new_folder(to)?;
    journal::copy_unconfirmed(&from.path, from.me, to)?;
    let copy = Folder { path: to.into(), ..from.clone() };
    if let Some(bytes) = read_if_there(&from.path.join(tokens::FILE))? {
        replace(to.join(tokens::FILE), bytes)?;
    }
    // The settings come last, so that an unfinished copy is no server's folder.
    copy.save_keys().and_then(|()| copy.save_size(size))
}
