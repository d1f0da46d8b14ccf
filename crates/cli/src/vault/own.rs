//! What this machine holds of the vault that a command uses: its folder, its mounts, the state
//! folder and the key files. A command must not destroy these, store them, or wait for them.

use std::cell::{LazyCell, OnceCell};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use veilram_destination::{Guard, Mount, Mounts};
use veilram_error::{Error, Result};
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
    if let Some(file) = &session.common.identity {
        guard = guard.protect(file, "the key file");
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

/// What a copy into the vault leaves out: the vault's own folder, its mounts and the state folder.
pub(super) struct OwnPlaces<'a> {
    session: &'a Session,
    at: &'a Location,
    is_served: bool,
    is_bulk: bool,
    own_folder: Option<PathBuf>,
    state: PathBuf,
    mounts: Vec<Mount>,
    /// The id is fetched only when it is needed, since most sources hold no vault and no mount.
    own_id: OnceCell<Result<Option<VaultId>>>,
}

const BULK: &str = "a put with --bulk";

fn identity_of(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().as_ref().map(identity)
}

impl<'a> OwnPlaces<'a> {
    pub fn find(session: &'a Session, at: &'a Location, top: &Path, is_bulk: bool) -> Result<Self> {
        if is_bulk {
            check_outside_mounts(session, at, top, BULK)?;
        }
        let location = at.parse()?;
        let table = Mounts::read();
        Ok(Self {
            session,
            at,
            is_served: matches!(location, Server(..)),
            is_bulk,
            own_folder: location.folder().map(Path::to_owned),
            state: state_dir()?,
            mounts: table
                .below("/".as_ref())
                .filter(|it| shows(it) != Shows::NoVault)
                .cloned()
                .collect(),
            own_id: OnceCell::new(),
        })
    }

    fn own_id(&self) -> Result<Option<VaultId>> {
        self.own_id.get_or_init(|| vault_id(self.session, self.at)).clone()
    }

    /// Returns what says why an entry is left out, if it is.
    pub fn exclusion(&self) -> impl Fn(&Path, Option<&Metadata>) -> Result<Option<&'static str>> {
        // The two folders may be made only when the vault is opened, so they are looked at later.
        let folders = LazyCell::new(|| {
            (identity_of(&self.state), self.own_folder.as_deref().and_then(identity_of))
        });
        move |path, found| {
            if let Some(mount) = self.mounts.iter().rfind(|mount| mount.point == path) {
                if is_of(mount, self.own_id()?) {
                    return Ok(Some("it is a mount of the vault itself"));
                }
                if self.is_bulk && shows(mount) == Shows::AnyVault {
                    return Err(would_wait(path, mount, BULK));
                }
            }
            let Some(folder) = found.filter(|found| found.is_dir()).map(identity) else {
                return Ok(None);
            };
            let (state, own_folder) = *folders;
            if Some(folder) == state {
                return Ok(Some("it is the state folder, which changes while the vault is used"));
            }
            // A server does not say where its folder is, so that is known by its content.
            let is_own = match self.is_served.then(|| id_in(path)).flatten() {
                Some(id) => Some(id) == self.own_id()?,
                None => Some(folder) == own_folder,
            };
            Ok(is_own.then_some("it is the vault itself"))
        }
    }
}
