//! What this machine holds of the vault that a command uses: its folder, its mounts, the state
//! folder and the key files. A command must not destroy these, store them, or wait for them.

use std::cell::LazyCell;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use veilram_destination::{Guard, Mount, Mounts};
use veilram_error::{Error, Result};
use veilram_fs::Source;
use veilram_remote::Location::{Bucket, Folder, Server};
use veilram_vault::server::VaultServer;
use veilram_vault::{VaultId, state_dir};

use super::flags::{Location, is_dash};
use super::session::Session;

/// A mount's name in the system's table is this and its vault's id, unless `-o fsname=` is given.
const MOUNT_PREFIX: &str = "veilram:";
const MAX_ROOT_SIZE: u64 = 64 << 20;

/// Protects what this command was given, beside all that the guard knows by its content.
pub(super) fn guard(session: &Session, at: &Location) -> Result<Guard> {
    let mut guard = Guard::default().protect(state_dir()?, "the state folder");
    if let Some(file) = session.common.password.password_file.as_ref().filter(|f| !is_dash(f)) {
        guard = guard.protect(file, "the password file");
    }
    Ok(match at.parse()? {
        Folder(folder) => guard.protect(folder, "the vault's own folder"),
        Server(_, Some(file)) => guard.protect(file, "the address file"),
        Server(_, None) | Bucket(_) => guard,
    })
}

/// Returns the option that lets other commands see which vault a mount shows.
pub(super) fn mount_name_option(server: &dyn VaultServer) -> Result<String> {
    let id = VaultId::of_root(&server.root()?).map(|id| id.to_string());
    Ok(format!("fsname={MOUNT_PREFIX}{}", id.unwrap_or_default()))
}

/// Returns the vault's id, or `None` if there is no vault yet.
fn vault_id(session: &Session, at: &Location) -> Result<Option<VaultId>> {
    let root = session.find(at)?.map(|server| server.root()).transpose()?;
    Ok(root.and_then(|root| VaultId::of_root(&root)))
}

/// Which vault a mount shows.
#[derive(PartialEq)]
enum Shows {
    NoVault,
    /// The mount is Veilram's, but its name does not say of which vault.
    AnyVault,
    Vault(String),
}

fn shows(mount: &Mount) -> Shows {
    let id = mount.source.to_str().and_then(|name| name.strip_prefix(MOUNT_PREFIX));
    match id {
        // A mount that root makes has no subtype.
        _ if mount.kind != "fuse.veilram" && mount.kind != "fuse" => Shows::NoVault,
        Some(id) => Shows::Vault(id.to_owned()),
        None if mount.kind == "fuse" && mount.source != "veilram" => Shows::NoVault,
        None => Shows::AnyVault,
    }
}

fn is_of(mount: &Mount, id: Option<VaultId>) -> bool {
    id.is_some_and(|id| shows(mount) == Shows::Vault(id.to_string()))
}

fn would_wait(path: &Path, mount: &Mount, work: &str) -> Error {
    let whose = match shows(mount) {
        Shows::AnyVault => "a mount whose fsname hides whether it shows this vault",
        _ => "a mount of this vault",
    };
    Error::invalid(format!(
        "{} lies in {whose} ({}), which would have to wait until {work} ends; use another place",
        path.display(),
        mount.point.display()
    ))
}

/// Fails if `path` lies in a mount of this vault. The work keeps the vault to itself while it uses
/// `path`, and so would wait for itself.
pub(super) fn check_outside_mounts(
    session: &Session,
    at: &Location,
    path: &Path,
    work: &str,
) -> Result<()> {
    let mounts = Mounts::read();
    let Some(mount) = mounts.holding(path).filter(|mount| shows(mount) != Shows::NoVault) else {
        return Ok(());
    };
    if shows(mount) == Shows::AnyVault || is_of(mount, vault_id(session, at)?) {
        return Err(would_wait(path, mount, work));
    }
    Ok(())
}

fn identity(found: &Metadata) -> (u64, u64) {
    (found.dev(), found.ino())
}

/// Returns the id of the vault in a local folder, if there is one.
fn id_in(folder: &Path) -> Option<VaultId> {
    let root = folder.join("root");
    root.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_ROOT_SIZE)?;
    VaultId::of_root(&fs::read(root).ok()?)
}

/// Scans the source of a put, without the vault's own folder, its mounts and the state folder.
pub(super) fn scan(
    session: &Session,
    at: &Location,
    top: &Path,
    is_bulk: bool,
) -> Result<Source<'static>> {
    const BULK: &str = "a put with --bulk";
    if is_bulk {
        check_outside_mounts(session, at, top, BULK)?;
    }
    let location = at.parse()?;
    let table = Mounts::read();
    let identity_of = |path: &Path| path.metadata().ok().as_ref().map(identity);
    let own_folder = location.folder().and_then(identity_of);
    let state = identity_of(&state_dir()?);
    let mounts: Vec<_> =
        table.below("/".as_ref()).filter(|mount| shows(mount) != Shows::NoVault).collect();
    // The id is fetched only when it is needed, since most sources hold no vault and no mount.
    let own_id = LazyCell::new(|| vault_id(session, at));
    let exclude = |path: &Path, found: Option<&Metadata>| {
        if let Some(mount) = mounts.iter().rfind(|mount| mount.point == path) {
            if is_of(mount, (*own_id).clone()?) {
                return Ok(Some("it is a mount of the vault itself"));
            }
            if is_bulk && shows(mount) == Shows::AnyVault {
                return Err(would_wait(path, mount, BULK));
            }
        }
        let Some(folder) = found.filter(|found| found.is_dir()).map(identity) else {
            return Ok(None);
        };
        if Some(folder) == state {
            return Ok(Some("it is the state folder, which changes while the vault is used"));
        }
        // A server does not say where its folder is, so that is known by its content.
        let is_own = match &location {
            Server(..) if let Some(id) = id_in(path) => Some(id) == (*own_id).clone()?,
            _ => Some(folder) == own_folder,
        };
        Ok(is_own.then_some("it is the vault itself"))
    };
    Source::scan(top, Some(&exclude))
}
