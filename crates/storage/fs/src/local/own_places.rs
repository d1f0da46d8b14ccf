//! What this machine holds of a vault: its folder, its mounts and the state folder. A copy into the
//! vault must neither store these nor wait for them.

use std::cell::{LazyCell, OnceCell};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use veilram_destination::{Mount, Mounts};
use veilram_error::{Error, Result};
use veilram_vault::VaultId;

/// A mount's name in the system's table is this and its vault's id, unless `-o fsname=` is given.
pub const MOUNT_PREFIX: &str = "veilram:";
const MAX_ROOT_SIZE: u64 = 64 << 20;
const BULK: &str = "a put with --bulk";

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

fn identity(found: &Metadata) -> (u64, u64) {
    (found.dev(), found.ino())
}

/// Returns the id of the vault in a local folder, if there is one.
fn id_in(folder: &Path) -> Option<VaultId> {
    let root = folder.join("root");
    root.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_ROOT_SIZE)?;
    VaultId::of_root(&fs::read(root).ok()?)
}

fn identity_of(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().as_ref().map(identity)
}

/// The places of one vault.
pub struct OwnPlaces<'a> {
    own_folder: Option<PathBuf>,
    state: PathBuf,
    table: Mounts,
    mounts: Vec<Mount>,
    is_bulk: bool,
    fetch_id: Box<dyn Fn() -> Result<Option<VaultId>> + 'a>,
    /// The id is fetched only when it is needed, since most sources hold no vault and no mount.
    own_id: OnceCell<Result<Option<VaultId>>>,
}

impl<'a> OwnPlaces<'a> {
    /// `own_folder` is the vault's, if it was named by that. `fetch_id` gives `None` if there is no vault yet.
    pub fn new(
        own_folder: Option<PathBuf>,
        state: PathBuf,
        fetch_id: impl Fn() -> Result<Option<VaultId>> + 'a,
    ) -> Self {
        let table = Mounts::read();
        let mounts =
            table.below("/".as_ref()).filter(|it| shows(it) != Shows::NoVault).cloned().collect();
        let (fetch_id, own_id) = (Box::new(fetch_id), OnceCell::new());
        Self { own_folder, state, table, mounts, is_bulk: false, fetch_id, own_id }
    }

    /// Announces a bulk load of `top`, which keeps the vault to itself while it reads.
    pub fn expect_bulk_load(&mut self, top: &Path) -> Result<()> {
        self.is_bulk = true;
        self.check_outside_mounts(top, BULK)
    }

    /// Fails if `path` lies in a mount of this vault. The work keeps the vault to itself while it uses
    /// `path`, and so would wait for itself.
    pub fn check_outside_mounts(&self, path: &Path, work: &str) -> Result<()> {
        let mount = self.table.holding(path).filter(|mount| shows(mount) != Shows::NoVault);
        match mount {
            Some(mount) if shows(mount) == Shows::AnyVault || is_of(mount, self.own_id()?) => {
                Err(would_wait(path, mount, work))
            }
            _ => Ok(()),
        }
    }

    fn own_id(&self) -> Result<Option<VaultId>> {
        self.own_id.get_or_init(&self.fetch_id).clone()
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
            let is_own = match self.own_folder.is_none().then(|| id_in(path)).flatten() {
                Some(id) => Some(id) == self.own_id()?,
                None => Some(folder) == own_folder,
            };
            Ok(is_own.then_some("it is the vault itself"))
        }
    }
}
