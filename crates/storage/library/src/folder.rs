//! The gateway's private folder: its key, the current edition, and the readers.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use veilram_crypto::Entropy;
use veilram_error::{Error, ErrorKind, Result};
use veilram_system::files::{
    cannot, new_folder, open_lock, parse_toml, read_if_there, replace, sync_parent,
};
use veilram_tls::{Identity, PublicKey};
use zeroize::Zeroizing;

use crate::edition::{Edition, FORMAT};
use crate::layout::Layout;
use crate::owned::OwnedFolders;

const SETTINGS: &str = "library.toml";
const MAX_SETTINGS_BYTES: usize = 1 << 16;
const SERVING: &str = "serving";
const SERVE_LOCK: &str = "serve.lock";
const READERS: &str = "readers";
const MAX_READER_NAME: usize = 256;
pub(crate) const PAUSE: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
struct Settings {
    version: u32,
    /// Without one, it is `store` in this folder.
    store: Option<String>,
    edition: Option<Edition>,
}

/// How far the gateway is with an edition.
pub(crate) enum Uptake {
    /// It serves the edition, or no gateway is running.
    Done,
    Pending,
    Failed(Error),
}

/// The gateway's private folder. Whoever can read it can read the collection.
#[derive(Clone)]
pub struct Folder(PathBuf);

impl Folder {
    /// Whether `path` is one.
    pub fn is_at(path: &Path) -> bool {
        path.join(SETTINGS).exists()
    }

    /// A new one, with nothing published.
    pub fn create(path: &Path, store: Option<String>) -> Result<Self> {
        let folder = Self(path.to_owned());
        new_folder(path)?;
        folder.save(&Settings { version: FORMAT, store, edition: None })?;
        Ok(folder)
    }

    /// An existing one.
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
        if !(1..=FORMAT).contains(&version) {
            return Err(Error::invalid(format!(
                "{} has format version {version}, which needs a newer Veilram",
                path.display()
            )));
        }
        let mut settings: Settings = parse_toml(&text, &path)?;
        if let Some(edition) = &mut settings.edition {
            edition.format = version;
            edition.check()?;
        }
        Ok(settings)
    }

    fn save(&self, settings: &Settings) -> Result<()> {
        let text = toml::to_string(settings).map_err(|cause| Error::other(cause.to_string()))?;
        replace(self.0.join(SETTINGS), Zeroizing::new(text))
    }

    /// The folder or the bucket that the collection is in.
    pub fn store(&self) -> Result<PathBuf> {
        // With `./` in front, no name of this folder can be taken for a URL.
        let own = || Path::new(".").join(&self.0).join("store");
        Ok(self.settings()?.store.map_or_else(own, PathBuf::from))
    }

    /// That of the current edition, if there is one.
    pub fn layout(&self) -> Result<Option<Layout>> {
        Ok(self.settings()?.edition.map(|edition| edition.layout()))
    }

    pub(crate) fn edition_if_any(&self) -> Result<Option<Edition>> {
        Ok(self.settings()?.edition)
    }

    pub(crate) fn edition(&self) -> Result<Edition> {
        let why =
            || format!("nothing is published in {} yet; run `publish` again", self.0.display());
        self.edition_if_any()?.ok_or_else(|| Error::not_found(why()))
    }

    pub(crate) fn commit(&self, edition: Edition) -> Result<()> {
        self.save(&Settings { version: edition.format, edition: Some(edition), ..self.settings()? })
    }

    /// The folders that this library made below `parent` in its store.
    pub(crate) fn owned(&self, parent: &'static str) -> OwnedFolders {
        OwnedFolders { records: self.0.join("owned"), parent }
    }

    /// The gateway's key, which is made at the first call.
    pub fn identity(&self) -> Result<Identity> {
        let (path, draft) = (self.0.join("identity"), self.0.join("identity.draft"));
        if !path.exists() {
            let _ = fs::remove_file(&draft);
            Identity::generate(&Entropy::from_os()?)?.save_for_folders_owner(&draft)?;
            fs::rename(draft, &path)
                .and_then(|()| sync_parent(&path))
                .map_err(cannot("create", &path))?;
        }
        Identity::load(&path)
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        open_lock(&self.0.join(name))
    }

    /// Held until the file is dropped.
    fn lock(&self, name: &str, holder: &str) -> Result<File> {
        let file = self.lock_file(name)?;
        // `uptake` takes the lock for a moment, to see whether anybody has it.
        for _ in 0..10 {
            if file.try_lock().is_ok() {
                return Ok(file);
            }
            std::thread::sleep(PAUSE);
        }
        Err(Error::other(format!("another {holder} is running on {}", self.0.display())))
    }

    pub(crate) fn lock_to_publish(&self) -> Result<File> {
        self.lock("publish.lock", "`publish`")
    }

    pub(crate) fn lock_to_serve(&self) -> Result<File> {
        let lock = self.lock(SERVE_LOCK, "gateway")?;
        // What an earlier gateway said must not be taken for this one's word.
        replace(self.0.join(SERVING), "").map(|()| lock)
    }

    /// Tells `publish` that the gateway serves this edition, or why not.
    pub(crate) fn acknowledge(&self, edition: &Edition, failure: Option<&Error>) -> Result<()> {
        let outcome = failure.map(|error| format!("{} {error}", error.kind().exit_code()));
        let said = format!("{FORMAT} {} {}", edition.id(), outcome.unwrap_or_default());
        replace(self.0.join(SERVING), said)
    }

    /// Reads what [`Self::acknowledge`] wrote.
    pub(crate) fn uptake(&self, edition: &Edition) -> Result<Uptake> {
        if self.lock_file(SERVE_LOCK)?.try_lock_shared().is_ok() {
            return Ok(Uptake::Done);
        }
        let said = read_if_there(&self.0.join(SERVING))?.unwrap_or_default();
        let said = String::from_utf8_lossy(&said);
        if !said.is_empty() && !said.starts_with(&format!("{FORMAT} ")) {
            let why = "the running gateway is another version of Veilram; restart it first";
            return Ok(Uptake::Failed(Error::other(why)));
        }
        let Some(outcome) = said.strip_prefix(&format!("{FORMAT} {} ", edition.id())) else {
            return Ok(Uptake::Pending);
        };
        Ok(outcome.split_once(' ').map_or(Uptake::Done, |(code, why)| {
            Uptake::Failed(Error::new(ErrorKind::from_exit_code(code.parse().unwrap_or(1)), why))
        }))
    }

    fn reader_path(&self, key: PublicKey) -> PathBuf {
        self.0.join(READERS).join(key.to_string())
    }

    /// Registers a reader, or renames one.
    pub fn allow(&self, key: PublicKey, name: &str) -> Result<()> {
        if name.len() > MAX_READER_NAME || name.contains(char::is_control) {
            return Err(Error::invalid("a reader's name is one line of up to 256 bytes"));
        }
        let folder = self.0.join(READERS);
        veilram_system::owner::create_folders(&folder, 0o777)
            .and_then(|()| sync_parent(&folder))
            .map_err(cannot("create", &folder))?;
        replace(self.reader_path(key), name)
    }

    /// Takes effect at the reader's next block.
    pub fn revoke(&self, key: PublicKey) -> Result<()> {
        let path = self.reader_path(key);
        fs::remove_file(&path).and_then(|()| sync_parent(&path)).map_err(cannot("remove", &path))
    }

    pub(crate) fn is_allowed(&self, key: PublicKey) -> bool {
        self.reader_path(key).is_file()
    }

    /// The keys and the names, by name.
    pub fn readers(&self) -> Result<Vec<(PublicKey, String)>> {
        let (folder, mut readers) = (self.0.join(READERS), Vec::new());
        if !folder.exists() {
            return Ok(readers);
        }
        for entry in fs::read_dir(&folder).map_err(cannot("list", &folder))? {
            let entry = entry.map_err(cannot("list", &folder))?;
            if let Ok(key) = entry.file_name().to_string_lossy().parse::<PublicKey>() {
                let name = read_if_there(&entry.path())?;
                readers.extend(name.map(|name| (key, String::from_utf8_lossy(&name).into_owned())));
            }
        }
        readers.sort_by_cached_key(|(key, name)| (name.clone(), key.to_string()));
        Ok(readers)
    }
}
