//! Private files that appear whole or not at all.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use tempfile::{NamedTempFile, TempPath};
use veilram_error::{Error, ErrorKind, Result};

use crate::owner::{self, OFlags};

/// Returns a function that turns an I/O error into "cannot `verb` `path`", for use with `map_err`.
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

/// A file that takes its name only when it is finished, and is removed if it is dropped before.
///
/// Until then its name ends in `.draft`. That name is fixed, so that what a crash leaves is
/// replaced by the next writer. In return, only one writer at a time may write to a path.
pub struct AtomicFile {
    file: NamedTempFile,
    path: PathBuf,
}

impl AtomicFile {
    /// Starts an empty file with mode 0600, which belongs to the owner of its folder.
    pub fn new(path: PathBuf) -> Result<Self> {
        let create = || {
            let temporary = TempPath::try_from_path(path.with_added_extension("draft"))?;
            // A file that a crash has left may have another owner.
            let _ = fs::remove_file(&temporary);
            let file = owner::create_file(&temporary, OFlags::WRONLY | OFlags::TRUNC, 0o600)?;
            Ok(NamedTempFile::from_parts(file, temporary))
        };
        Ok(Self { file: create().map_err(cannot("create", &path))?, path })
    }

    /// Returns the path that the file will have.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Appends the bytes.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.as_file().write_all(bytes).map_err(cannot("write", &self.path))
    }

    /// Waits until what has been written is on the disk.
    pub fn sync(&self) -> Result<()> {
        self.file.as_file().sync_data().map_err(cannot("write", &self.path))
    }

    /// Gives the file its name, and returns once the content and the name are durable.
    pub fn finish(self) -> Result<()> {
        let path = self.path.clone();
        self.finish_as(&path)
    }

    /// Does that with another name in the same folder.
    pub fn finish_as(self, path: &Path) -> Result<()> {
        let failed = cannot("write", path);
        self.file.as_file().sync_all().map_err(&failed)?;
        self.file.persist(path).map_err(|failure| failed(failure.error))?;
        sync_parent(path).map_err(failed)
    }
}

/// Writes a whole file, atomically and durably.
pub fn replace(path: PathBuf, bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut file = AtomicFile::new(path)?;
    file.write(bytes.as_ref())?;
    file.finish()
}

/// Opens an empty file that serves as a lock.
pub fn open_lock(path: &Path) -> Result<File> {
    owner::create_file(path, OFlags::WRONLY | OFlags::APPEND, 0o666).map_err(cannot("open", path))
}

/// Returns the file's bytes, or `None` if there is no such file.
pub fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(cannot("read", path)),
    }
}

/// Removes a file durably, and says whether it was there. Of two that try at once, only one is told so.
pub fn remove_if_there(path: &Path) -> Result<bool> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => {
            removed.and_then(|()| sync_parent(path)).map(|()| true).map_err(cannot("remove", path))
        }
    }
}

/// Returns the names in a folder, sorted. A folder that is missing has none.
pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(cannot("list", folder))?,
    };
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names: Vec<_> = names.collect::<io::Result<_>>().map_err(cannot("list", folder))?;
    names.sort();
    Ok(names)
}

/// Returns how many more bytes this process may write on the disk of `folder`, if that disk tells.
pub fn free_bytes(folder: &Path) -> Option<u64> {
    // A file system that does not count its blocks reports none.
    let disk = rustix::fs::statvfs(folder).ok().filter(|disk| disk.f_blocks > 0)?;
    let is_root = rustix::process::geteuid().is_root();
    Some(disk.f_frsize.saturating_mul(if is_root { disk.f_bfree } else { disk.f_bavail }))
}

/// Whether a folder is missing or empty. The `lost+found` of a fresh file system does not count.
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

/// Parses the text of the TOML file at `path`. An error neither quotes the text nor keeps the
/// parser's error as its source, because the text may hold tokens.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_appears_only_when_it_is_finished_and_leaves_nothing_beside_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let count_files = || folder.path().read_dir().unwrap().count();
        fs::write(folder.path().join("file.draft"), "left by a crash").unwrap();
        replace(path.clone(), "old").unwrap();
        assert_eq!(count_files(), 1);

        let mut unfinished = AtomicFile::new(path.clone()).unwrap();
        unfinished.write(b"new").unwrap();
        drop(unfinished);
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(count_files(), 1);
    }
}
