//! What a machine must remember: the last head that it saw of each vault, and where it saw which.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use veilram_error::{Error, Result};
use veilram_system::files::{cannot, read_if_there, sync_folder};
use veilram_system::owner::{self, OFlags};

use super::head::Head;
use crate::keys::RosterMark;
use crate::names::VaultId;

const MAGIC: &str = "veilram head 1";
/// Each write covers the last, and stays inside one sector so that it cannot tear.
const LINE_SIZE: usize = 128;

const ROSTER_MAGIC: &str = "veilram members 1 ";
const PLACE_MAGIC: &str = "veilram place 1\n";

/// The hash of where a vault is kept.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place([u8; 16]);

impl Place {
    /// Makes one from any bytes that tell this place from all others.
    pub fn new(description: &[u8]) -> Self {
        Self(veilram_crypto::checksum(description).as_chunks().0[0])
    }
}

/// Where this machine keeps what it has seen. The storage cannot reach it.
pub trait HeadStore: Send + Sync {
    /// The last head of this vault.
    fn recall(&self, vault: &VaultId) -> Result<Option<Head>>;

    /// Keeps a head that is durable in the vault already, unless it knows a later one. Unless
    /// `durably`, a power cut may bring back an earlier one.
    fn remember(&self, vault: &VaultId, head: Head, durably: bool) -> Result<()>;

    /// Keeps this head durably, whatever it knew.
    fn reset(&self, vault: &VaultId, head: Head) -> Result<()>;

    /// The vaults that belong in this place.
    fn vaults_at(&self, place: &Place) -> Result<Vec<VaultId>>;

    /// Keeps them durably.
    fn set_vaults_at(&self, place: &Place, vaults: &[VaultId]) -> Result<()>;

    /// How far the changes to this vault's members were seen.
    fn roster(&self, vault: &VaultId) -> Result<Option<RosterMark>>;

    /// Keeps that durably, or forgets it.
    fn set_roster(&self, vault: &VaultId, mark: Option<RosterMark>) -> Result<()>;
}

/// `$VEILRAM_STATE_DIR`, or else a folder in the user's state folder.
pub fn state_dir() -> Result<PathBuf> {
    let var = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    var("VEILRAM_STATE_DIR")
        .or_else(|| var("XDG_STATE_HOME").map(|state| state.join("veilram")))
        .or_else(|| std::env::home_dir().map(|home| home.join(".local/state/veilram")))
        .ok_or_else(|| Error::invalid("there is no home folder; set VEILRAM_STATE_DIR"))
}

fn parse(bytes: &[u8]) -> Option<Head> {
    str::from_utf8(bytes).ok()?.strip_prefix(MAGIC)?.strip_prefix(' ')?.parse().ok()
}

/// Heads in files, one for each vault.
pub struct FolderHeadStore {
    folder: PathBuf,
    open: Mutex<Option<(VaultId, File)>>,
}

impl FolderHeadStore {
    /// Keeps its files under the given state folder.
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        // The program may change its working folder later.
        let folder = state_dir.into().join("heads");
        Self { folder: std::path::absolute(&folder).unwrap_or(folder), open: Mutex::default() }
    }

    fn path(&self, vault: &VaultId) -> PathBuf {
        self.folder.join(vault.to_string())
    }

    fn place_path(&self, place: &Place) -> PathBuf {
        self.folder.with_file_name("places").join(hex::encode(place.0))
    }

    fn roster_path(&self, vault: &VaultId) -> PathBuf {
        self.folder.with_file_name("members").join(vault.to_string())
    }

    /// Writes the head that `choose` makes of the stored one. Other processes may do so too.
    fn write(
        &self,
        vault: &VaultId,
        choose: impl FnOnce(Option<Head>) -> Head,
        durably: bool,
    ) -> Result<()> {
        let mut open = self.open.lock();
        let write = || {
            let file = match open.take().filter(|(name, _)| name == vault) {
                Some((_, file)) => file,
                None => {
                    owner::create_folders(&self.folder, 0o700)?;
                    owner::create_file(&self.path(vault), OFlags::RDWR, 0o600)?
                }
            };
            let is_locked = lock_briefly(&file);
            let mut stored = [0; LINE_SIZE + 1];
            let size = file.read_at(&mut stored, 0)?;
            let head = choose(parse(&stored[..size]));
            file.write_all_at(
                format!("{:<1$}\n", format!("{MAGIC} {head}"), LINE_SIZE - 1).as_bytes(),
                0,
            )?;
            if is_locked {
                file.unlock()?;
            }
            if size != LINE_SIZE {
                file.set_len(LINE_SIZE as u64)?;
                self.folder.ancestors().take(2).try_for_each(sync_folder)?;
                // These may be new too, or not ours to read.
                self.folder.ancestors().skip(2).for_each(|folder| drop(sync_folder(folder)));
            }
            if durably {
                file.sync_data()?;
            }
            *open = Some((*vault, file));
            io::Result::Ok(())
        };
        write().map_err(|cause| {
            let path = self.path(vault);
            Error::io(format!("cannot write {} (see VEILRAM_STATE_DIR)", path.display()), cause)
        })
    }
}

/// The lock is held for microseconds. A holder that was stopped must not stop the others, and the
/// worst that it can then do is to write back its own, older head.
fn lock_briefly(file: &File) -> bool {
    (0..1000).any(|_| match file.try_lock() {
        Ok(()) => true,
        Err(_) => {
            std::thread::sleep(std::time::Duration::from_micros(100));
            false
        }
    })
}

impl HeadStore for FolderHeadStore {
    fn recall(&self, vault: &VaultId) -> Result<Option<Head>> {
        let path = self.path(vault);
        let read = |mut file: File| {
            lock_briefly(&file);
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).map(|_| bytes)
        };
        let bytes = match File::open(&path).and_then(read) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => {
                read.map_err(|cause| Error::io(format!("cannot read {}", path.display()), cause))?
            }
        };
        // A power cut before the first sync leaves nothing, or zeros.
        if bytes.iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        parse(&bytes).map(Some).ok_or_else(|| {
            Error::other(format!(
                "{} is damaged, or is not version 1 of a head file; without it this machine \
                 cannot detect a rollback, so delete it only if you trust the vault as it is",
                path.display()
            ))
        })
    }

    fn remember(&self, vault: &VaultId, head: Head, durably: bool) -> Result<()> {
        self.write(vault, |stored| head.latest(stored), durably)
    }

    fn reset(&self, vault: &VaultId, head: Head) -> Result<()> {
        self.write(vault, |_| head, true)
    }

    fn vaults_at(&self, place: &Place) -> Result<Vec<VaultId>> {
        let path = self.place_path(place);
        let Some(bytes) = read_if_there(&path)? else { return Ok(Vec::new()) };
        let lines = str::from_utf8(&bytes).ok().and_then(|text| text.strip_prefix(PLACE_MAGIC));
        let id = |line| hex::decode(line).ok()?.try_into().ok().map(VaultId);
        lines.and_then(|lines| lines.lines().map(id).collect()).ok_or_else(|| {
            Error::other(format!(
                "{} is damaged, or is not version 1 of a place file; without it this machine \
                 cannot detect a swapped vault, so delete it only if you trust the vault as it is",
                path.display()
            ))
        })
    }

    fn set_vaults_at(&self, place: &Place, vaults: &[VaultId]) -> Result<()> {
        let lines: String = vaults.iter().map(|id| format!("{id}\n")).collect();
        replace_durably(&self.place_path(place), &format!("{PLACE_MAGIC}{lines}"))
    }

    fn roster(&self, vault: &VaultId) -> Result<Option<RosterMark>> {
        let path = self.roster_path(vault);
        let Some(bytes) = read_if_there(&path)? else { return Ok(None) };
        let mark = str::from_utf8(&bytes)
            .ok()
            .and_then(|text| text.strip_prefix(ROSTER_MAGIC)?.parse().ok());
        mark.map(Some).ok_or_else(|| {
            Error::other(format!(
                "{} is damaged, or is not version 1 of a members file; without it this machine cannot \
                 detect the return of a revoked member, so delete it only if you trust the vault as it is",
                path.display()
            ))
        })
    }

    fn set_roster(&self, vault: &VaultId, mark: Option<RosterMark>) -> Result<()> {
        let path = self.roster_path(vault);
        match mark {
            Some(mark) => replace_durably(&path, &format!("{ROSTER_MAGIC}{mark}\n")),
            None if path.exists() => std::fs::remove_file(&path).map_err(cannot("remove", &path)),
            None => Ok(()),
        }
    }
}

fn replace_durably(path: &Path, text: &str) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    let write = || {
        owner::create_folders(folder, 0o700)?;
        let create = |path: &_| owner::create_file(path, OFlags::WRONLY | OFlags::EXCL, 0o600);
        let mut file = tempfile::Builder::new().make_in(folder, |path| create(path))?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        folder.ancestors().take(2).try_for_each(sync_folder)
    };
    write().map_err(cannot("write", path))
}

/// Heads that last as long as this value, for tests, benchmarks and the audit.
#[derive(Default)]
pub struct MemoryHeadStore {
    heads: Mutex<HashMap<VaultId, Head>>,
    places: Mutex<HashMap<Place, Vec<VaultId>>>,
    rosters: Mutex<HashMap<VaultId, Option<RosterMark>>>,
}

impl HeadStore for MemoryHeadStore {
    fn recall(&self, vault: &VaultId) -> Result<Option<Head>> {
        Ok(self.heads.lock().get(vault).copied())
    }

    fn remember(&self, vault: &VaultId, head: Head, _: bool) -> Result<()> {
        let mut heads = self.heads.lock();
        let latest = head.latest(heads.get(vault).copied());
        heads.insert(*vault, latest);
        Ok(())
    }

    fn reset(&self, vault: &VaultId, head: Head) -> Result<()> {
        self.heads.lock().insert(*vault, head);
        Ok(())
    }

    fn vaults_at(&self, place: &Place) -> Result<Vec<VaultId>> {
        Ok(self.places.lock().get(place).cloned().unwrap_or_default())
    }

    fn set_vaults_at(&self, place: &Place, vaults: &[VaultId]) -> Result<()> {
        self.places.lock().insert(*place, vaults.to_vec());
        Ok(())
    }

    fn roster(&self, vault: &VaultId) -> Result<Option<RosterMark>> {
        Ok(self.rosters.lock().get(vault).copied().flatten())
    }

    fn set_roster(&self, vault: &VaultId, mark: Option<RosterMark>) -> Result<()> {
        self.rosters.lock().insert(*vault, mark);
        Ok(())
    }
}
