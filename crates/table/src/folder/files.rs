//! Private files that appear whole or not at all.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use veilram_base::{Error, ErrorKind, Result};

pub(crate) fn cannot(verb: &'static str, path: &Path) -> impl Fn(io::Error) -> Error + use<> {
    let path = path.to_owned();
    move |cause| Error::io(format!("cannot {verb} {}", path.display()), cause)
}

pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(std::path::absolute(path)?.parent().unwrap_or(path))?.sync_all()
}

/// A file that takes its name only when it is finished. One writer at a time may draft a name.
pub(crate) struct Draft {
    pub file: File,
    pub path: PathBuf,
}

impl Draft {
    pub const EXTENSION: &str = "draft";

    pub fn new(path: PathBuf) -> Result<Self> {
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(true).mode(0o600);
        let file = options.open(path.with_added_extension(Self::EXTENSION));
        Ok(Self { file: file.map_err(cannot("create", &path))?, path })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(cannot("write", &self.path))
    }

    pub fn finish(self) -> Result<()> {
        (self.file.sync_all())
            .and_then(|()| fs::rename(self.path.with_added_extension(Self::EXTENSION), &self.path))
            .and_then(|()| sync_parent(&self.path))
            .map_err(cannot("write", &self.path))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.path.with_added_extension(Self::EXTENSION));
    }
}

pub(crate) fn replace(path: PathBuf, bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut draft = Draft::new(path)?;
    draft.write(bytes.as_ref()).and_then(|()| draft.finish())
}

/// The file's bytes, or none if it is not there.
pub(crate) fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(cannot("read", path)),
    }
}

pub(crate) fn is_vacant(path: &Path) -> bool {
    let is_used =
        |entry: io::Result<fs::DirEntry>| !entry.is_ok_and(|e| e.file_name() == "lost+found");
    !fs::read_dir(path).is_ok_and(|mut entries| entries.any(is_used))
}

/// Makes a folder, or takes an empty one.
pub(crate) fn new_folder(path: &Path) -> Result<()> {
    if !is_vacant(path) {
        let message = format!("{} is not empty; name a new folder", path.display());
        return Err(Error::new(ErrorKind::AlreadyExists, message));
    }
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.and_then(|()| sync_parent(path)).map_err(cannot("create", path))
}

/// The message quotes nothing of the text, which may hold tokens.
pub(crate) fn parse_toml<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    toml::from_str(text).map_err(|cause| {
        let before = cause.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.split('\n').count();
        Error::invalid(format!("{}, line {line}: {}", path.display(), cause.message()))
    })
}

pub(crate) fn check_version(version: u32, path: &Path) -> Result<()> {
    match version {
        1 => Ok(()),
        _ => Err(Error::invalid(format!(
            "{} has format version {version}, which needs a newer Veilram",
            path.display()
        ))),
    }
}
