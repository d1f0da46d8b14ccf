//! The gateway's private folder: its key, the current edition, and the readers.

mod handover;
mod invitations;
mod owned;
mod partitions;
mod readers;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use veilram_crypto::Entropy;
use veilram_error::{Error, Result};
use veilram_system::files::{
    cannot, new_folder, parse_toml, remove_if_there, replace, sync_parent,
};
use veilram_tls::Identity;
use zeroize::Zeroizing;

pub(crate) use self::handover::{GatewayStatus, POLL_INTERVAL};
pub(crate) use self::owned::OwnedFolders;
pub(crate) use self::partitions::PartitionsFolder;
use crate::edition::Edition;
use crate::format::{BlockLayout, Settings, VERSION};

const SETTINGS: &str = "library.toml";
const DAMAGED: &str = "damaged";
const PROVISIONED: &str = "provisioned";
const MAX_SETTINGS_BYTES: usize = 1 << 16;

/// The gateway's private folder. Whoever can read it can read the collection.
#[derive(Clone)]
pub struct PrivateFolder(PathBuf);

impl PrivateFolder {
    /// Whether `path` is a private folder.
    pub fn is_at(path: &Path) -> bool {
        path.join(SETTINGS).exists()
    }

    /// Makes a private folder, with nothing published.
    pub fn create(path: &Path, store: Option<String>) -> Result<Self> {
        let folder = Self(path.to_owned());
        new_folder(path)?;
        folder.save(&Settings { version: VERSION, store, edition: None })?;
        Ok(folder)
    }

    /// Opens an existing private folder.
    pub fn open(path: &Path) -> Result<Self> {
        let folder = Self(path.to_owned());
        match Self::is_at(path) {
            true => folder.settings().map(|_| folder),
            false => Err(Error::not_found(format!(
                "{} holds no library; make one with `veilram library publish`",
                path.display()
            ))),
        }
    }

    fn settings(&self) -> Result<Settings> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let path = self.0.join(SETTINGS);
        // The text holds the key. Its buffer has all its room at once, so it leaves no copies.
        let mut text = Zeroizing::new(String::with_capacity(MAX_SETTINGS_BYTES));
        File::open(&path)
            .and_then(|file| file.take(MAX_SETTINGS_BYTES as u64).read_to_string(&mut text))
            .map_err(cannot("read", &path))?;
        let version = parse_toml::<Versioned>(&text, &path)?.version;
        if !(1..=VERSION).contains(&version) {
            return Err(Error::invalid(format!(
                "{} has format version {version}, which needs a newer Veilram",
                path.display()
            )));
        }
        let settings: Settings = parse_toml(&text, &path)?;
        if let Some(stored) = settings.edition.clone() {
            Edition { version, stored }.check()?;
        }
        Ok(settings)
    }

    fn save(&self, settings: &Settings) -> Result<()> {
        let text = toml::to_string(settings)
            .map_err(|cause| Error::other(cause.to_string()).with_source(cause))?;
        replace(self.0.join(SETTINGS), Zeroizing::new(text))
    }

    /// Returns the folder or the bucket that the collection is in.
    pub fn store(&self) -> Result<PathBuf> {
        // With `./` in front, no name of this folder can be taken for a URL.
        let own = || Path::new(".").join(&self.0).join("store");
        Ok(self.settings()?.store.map_or_else(own, PathBuf::from))
    }

    /// Returns the layout of the current edition, if there is one.
    pub fn layout(&self) -> Result<Option<BlockLayout>> {
        Ok(self.edition_if_any()?.map(|edition| edition.layout()))
    }

    pub(crate) fn edition_if_any(&self) -> Result<Option<Edition>> {
        let Settings { version, edition, .. } = self.settings()?;
        Ok(edition.map(|stored| Edition { version, stored }))
    }

    pub(crate) fn edition(&self) -> Result<Edition> {
        let why =
            || format!("nothing is published in {} yet; run `publish` again", self.0.display());
        self.edition_if_any()?.ok_or_else(|| Error::not_found(why()))
    }

    /// Makes this edition the current one, atomically and durably.
    pub(crate) fn commit(&self, edition: Edition) -> Result<()> {
        self.save(&Settings {
            version: edition.version,
            edition: Some(edition.stored),
            ..self.settings()?
        })
    }

    /// Returns the folders that this library made below `parent` in its store.
    pub(crate) fn owned(&self, parent: &'static str) -> OwnedFolders {
        OwnedFolders::new(&self.0, parent)
    }

    /// Makes a file without a name. It may hold documents, since whoever can read this folder can read them.
    pub(crate) fn scratch_file(&self) -> Result<File> {
        tempfile::tempfile_in(&self.0).map_err(cannot("write in", &self.0))
    }

    pub(crate) fn free_bytes(&self) -> Option<u64> {
        veilram_system::files::free_bytes(&self.0)
    }

    /// Notes whether the master may be damaged, so that the next `publish` writes all of it anew.
    pub(crate) fn set_damaged(&self, is_damaged: bool) -> Result<()> {
        let path = self.0.join(DAMAGED);
        if is_damaged { replace(path, "") } else { remove_if_there(&path).map(drop) }
    }

    pub(crate) fn is_damaged(&self) -> bool {
        self.0.join(DAMAGED).exists()
    }

    pub(crate) fn note_provisioned(&self) -> Result<()> {
        replace(self.0.join(PROVISIONED), "")
    }

    /// Whether an attested gateway was ever given this library. Such a one learns of no change by itself.
    pub fn was_provisioned(&self) -> bool {
        self.0.join(PROVISIONED).exists()
    }

    /// Returns the gateway's key, which is made at the first call.
    pub fn identity(&self) -> Result<Identity> {
        let path = self.0.join("identity");
        if !path.exists() {
            // The key takes its name only once it is whole.
            let temporary = self.0.join("identity.draft");
            let _ = fs::remove_file(&temporary);
            Identity::generate(&Entropy::from_os()?)?.save_for_folders_owner(&temporary)?;
            fs::rename(temporary, &path)
                .and_then(|()| sync_parent(&path))
                .map_err(cannot("create", &path))?;
        }
        Identity::load(&path)
    }
}
