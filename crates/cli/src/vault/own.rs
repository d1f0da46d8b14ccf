//! What this machine holds of the vault that a command uses: its folder, its mounts, the state
//! folder and the key files. A command must not destroy these, store them, or wait for them.

use veilram_destination::Guard;
use veilram_error::Result;
use veilram_fs::OwnPlaces;
use veilram_remote::Location::{Bucket, Folder, Server, Sftp};
use veilram_vault::{VaultId, state_dir};

use super::flags::{Location, is_dash};
use super::session::Session;

/// Protects what this command was given, beside all that the guard knows by its content.
pub(super) fn guard(session: &Session, at: &Location) -> Result<Guard> {
    let mut guard = Guard::default().protect(state_dir()?, "the state folder");
    if let Some(file) = session.common.password.password_file.as_ref().filter(|f| !is_dash(f)) {
        guard = guard.protect(file, "the password file");
    }
    if let Some(file) = &session.common.identity {
        guard = guard.protect(file, "the key file");
    }
    Ok(match at.parse()? {
        Folder(folder) => guard.protect(folder, "the vault's own folder"),
        Server(_, Some(file)) => guard.protect(file, "the address file"),
        Server(_, None) | Bucket(_) | Sftp(_) => guard,
    })
}

pub(super) fn places<'a>(session: &'a Session, at: &'a Location) -> Result<OwnPlaces<'a>> {
    Ok(OwnPlaces::new(at.parse()?.folder().map(Into::into), state_dir()?, || {
        let root = session.find(at)?.map(|server| server.root()).transpose()?;
        Ok(root.and_then(|root| VaultId::of_root(&root)))
    }))
}
