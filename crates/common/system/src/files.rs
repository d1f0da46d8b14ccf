//! Private files that appear whole or not at all.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::owner::{self, OFlags};
use veilram_error::{Error, ErrorKind, Result};

/// The error for a failure to do something with a file.
pub fn cannot(verb: &'static str, path: &Path) -> impl Fn(io::Error) -> Error + use<> {
    let path = path.to_owned();
    move |cause| Error::io(format!("cannot {verb} {}", path.display()), cause)
}

/// Makes the names in a folder durable. Some network file systems cannot sync a folder and say so
/// with an error, which is passed over because nothing more can be asked of them.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, Unsupported};
    match File::open(folder)?.sync_all() {
        Err(cause) if matches!(cause.kind(), InvalidInput | Unsupported) => Ok(()),
        synced => synced,
    }
}

/// Makes a file's name durable.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    sync_folder(std::path::absolute(path)?.parent().unwrap_or(path))
}

/// Closes a file that was written. On NFS and sshfs, this is where a failed write shows.
pub fn close(file: File) -> io::Result<()> {
    Ok(nix::unistd::close(file)?)
}

/// A file that takes its name only when it is finished. One writer at a time may draft a name.
pub struct Draft {
    /// Open for writing.
    pub file: File,
    /// The name that it will take.
    pub path: PathBuf,
}

impl Draft {
    /// What the name has added until then.
    pub const EXTENSION: &str = "draft";

    /// Starts empty, with mode 0600.
    pub fn new(path: PathBuf) -> Result<Self> {
        let draft = path.with_added_extension(Self::EXTENSION);
        // One that a crash has left may have another owner.
        let _ = fs::remove_file(&draft);
        let file = owner::create_file(&draft, OFlags::WRONLY | OFlags::TRUNC, 0o600);
        Ok(Self { file: file.map_err(cannot("create", &path))?, path })
    }

    /// Appends.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(cannot("write", &self.path))
    }

    /// Durably.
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

/// Writes a whole file, atomically and durably.
pub fn replace(path: PathBuf, bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut draft = Draft::new(path)?;
    draft.write(bytes.as_ref()).and_then(|()| draft.finish())
}

/// Opens an empty file that serves as a lock.
pub fn open_lock(path: &Path) -> Result<File> {
    owner::create_file(path, OFlags::WRONLY | OFlags::APPEND, 0o666).map_err(cannot("open", path))
}

/// The file's bytes, or none if it is not there.
pub fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(cannot("read", path)),
    }
}

/// Whether a folder is missing or empty.
pub fn is_vacant(path: &Path) -> bool {
    let is_used =
        |entry: io::Result<fs::DirEntry>| !entry.is_ok_and(|e| e.file_name() == "lost+found");
    !fs::read_dir(path).is_ok_and(|mut entries| entries.any(is_used))
}

/// Makes a folder, or takes an empty one.
pub fn new_folder(path: &Path) -> Result<()> {
    if !is_vacant(path) {
        let message = format!("{} is not empty; name a new folder", path.display());
        return Err(Error::new(ErrorKind::AlreadyExists, message));
    }
    let new: Vec<_> =
        path.ancestors().take_while(|above| !above.exists() && *above != "").collect();
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.and_then(|()| new.into_iter().try_for_each(sync_parent)).map_err(cannot("create", path))
}

/// The message quotes nothing of the text, which may hold tokens.
pub fn parse_toml<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    toml::from_str(text).map_err(|cause| {
        let before = cause.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.split('\n').count();
        Error::invalid(format!("{}, line {line}: {}", path.display(), cause.message()))
    })
}

/// Refuses any version of a format but the first.
pub fn check_version(version: u32, path: &Path) -> Result<()> {
    match version {
        1 => Ok(()),
        _ => Err(Error::invalid(format!(
            "{} has format version {version}, which needs a newer Veilram",
            path.display()
        ))),
    }
}

/// Whether `path`, which may not exist yet, is `folder` or would be inside it.
pub fn lies_in(path: &Path, folder: &Path) -> bool {
    let real = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        path.ancestors()
            .find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)))
    };
    real(path).zip(real(folder)).is_some_and(|(path, folder)| path.starts_with(folder))
}
