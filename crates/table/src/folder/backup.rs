//! Backups. One is a server's folder too, but vouches for none of its states as the latest, so that
//! backups from different moments still have a state in common.

use std::path::Path;

use veilram_base::files::{new_folder, read_if_there, replace};
use veilram_base::{Error, Result};

use super::{Folder, Local, tokens};
use crate::journal;

/// Copies a server's folder, or a local one, to a new place. The server may be running.
pub fn back_up(from: &Path, to: &Path) -> Result<()> {
    let Some(local) = Local::at(from) else { return copy(&Folder::open(from)?, to) };
    let servers = local.servers()?;
    let copies = local.copy_frame(to)?;
    servers.iter().try_for_each(|server| copy(server, &copies.server_path(server.me)))?;
    let snapshot = |server: &Folder| Ok(server.stored()?.map(|stored| stored.snapshot));
    let numbers = copies.servers()?.iter().map(snapshot).collect::<Result<Vec<_>>>()?;
    match numbers.windows(2).all(|pair| pair[0] == pair[1]) {
        true => Ok(()),
        false => Err(Error::other(format!(
            "the table took a snapshot while it was copied; remove {} and try again",
            to.display()
        ))),
    }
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
    let lists = (0..3).map(|server| [from.kept_for(server), copy.kept_for(server)]);
    for [from, to] in lists.chain([[&from.path, to].map(|folder| folder.join(tokens::FILE))]) {
        read_if_there(&from)?.map_or(Ok(()), |bytes| replace(to, bytes))?;
    }
    // The settings come last, so that an unfinished copy is no server's folder.
    copy.save_keys().and_then(|()| copy.save_size(size))
}
