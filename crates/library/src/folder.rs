//! The gateway's private folder: its key, the current edition, and the readers.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use veilram_base::files::{
    cannot, check_version, new_folder, parse_toml, read_if_there, replace, sync_parent,
};
use veilram_base::{Error, Result, text};
use veilram_crypto::Entropy;
use veilram_net::{Identity, PublicKey};

use crate::master::{Edition, Layout};

const SETTINGS: &str = "library.toml";
const SERVING: &str = "serving";
const SERVE_LOCK: &str = "serve.lock";
const READERS: &str = "readers";
const MAX_READER_NAME: usize = 256;
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
struct Settings {
    version: u32,
    /// Without one, it is `store` in this folder.
    store: Option<String>,
    edition: Option<Edition>,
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
        folder.save(&Settings { version: 1, store, edition: None })?;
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
        let text = text::read(&path, 1 << 16)?;
        check_version(parse_toml::<Versioned>(&text, &path)?.version, &path)?;
        let settings: Settings = parse_toml(&text, &path)?;
        settings.edition.as_ref().map_or(Ok(()), Edition::check).map(|()| settings)
    }

    fn save(&self, settings: &Settings) -> Result<()> {
        let text = toml::to_string(settings).map_err(|cause| Error::other(cause.to_string()))?;
        replace(self.0.join(SETTINGS), text)
    }

    /// The folder or the bucket that the collection is in.
    pub fn store(&self) -> Result<PathBuf> {
        Ok(self.settings()?.store.map_or_else(|| self.0.join("store"), PathBuf::from))
    }

    /// That of the current edition, if there is one.
    pub fn layout(&self) -> Result<Option<Layout>> {
        Ok(self.settings()?.edition.map(|edition| edition.layout))
    }

    pub(crate) fn edition(&self) -> Result<Edition> {
        let why =
            || format!("nothing is published in {} yet; run `publish` again", self.0.display());
        self.settings()?.edition.ok_or_else(|| Error::not_found(why()))
    }

    pub(crate) fn commit(&self, edition: Edition) -> Result<()> {
        self.save(&Settings { edition: Some(edition), ..self.settings()? })
    }

    /// The gateway's key, which is made at the first call.
    pub fn identity(&self) -> Result<Identity> {
        let (path, draft) = (self.0.join("identity"), self.0.join("identity.draft"));
        if !path.exists() {
            let _ = fs::remove_file(&draft);
            Identity::generate(&Entropy::from_os()?)?.save(&draft)?;
            fs::rename(draft, &path)
                .and_then(|()| sync_parent(&path))
                .map_err(cannot("create", &path))?;
        }
        Identity::load(&path)
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        let path = self.0.join(name);
        File::options().create(true).append(true).open(&path).map_err(cannot("open", &path))
    }

    /// Held until the file is dropped.
    fn lock(&self, name: &str, holder: &str) -> Result<File> {
        let file = self.lock_file(name)?;
        // `await_gateway` takes the lock for a moment, to see whether anybody has it.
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
        self.lock(SERVE_LOCK, "gateway")
    }

    /// Tells `publish` that the gateway serves this edition, or why not.
    pub(crate) fn acknowledge(&self, edition: &Edition, failure: Option<&Error>) -> Result<()> {
        let failure = failure.map(Error::to_string).unwrap_or_default();
        replace(self.0.join(SERVING), edition.id() + &failure)
    }

    /// Waits until no gateway needs any other edition.
    pub(crate) fn await_gateway(&self, edition: &Edition) -> Result<()> {
        while self.lock_file(SERVE_LOCK)?.try_lock_shared().is_err() {
            let said = read_if_there(&self.0.join(SERVING))?.unwrap_or_default();
            match String::from_utf8_lossy(&said).strip_prefix(&edition.id()) {
                Some("") => break,
                Some(why) => {
                    return Err(Error::other(format!(
                        "it is published, but the gateway goes on with the edition before: {why}"
                    )));
                }
                None => std::thread::sleep(PAUSE),
            }
        }
        Ok(())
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
        fs::create_dir_all(&folder)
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
