//! What a copy must never destroy: a vault, a state folder, a library's or a table's folder, a key
//! file, or anything behind a mount point.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use veilram_error::{Error, Result};
use veilram_system::files::cannot;
use walkdir::WalkDir;

use crate::mounts::Mounts;
use crate::paths::{cause_of_walk, folder_of, join, nearest_existing};
use crate::recognise::{self, is_key_file};

/// A guard knows Veilram's folders and key files by their content. It has to be told of what has no
/// telling content, such as a password file.
#[derive(Clone, Debug, Default)]
pub struct Guard {
    protected: Vec<(PathBuf, &'static str)>,
}

/// A key file that a copy would replace. That is allowed if the copy has the same bytes there.
#[derive(Clone, Debug)]
pub(crate) struct KeyFile {
    /// Its path below the destination.
    pub below: PathBuf,
    pub size: u64,
    pub what: &'static str,
}

/// The protected files and folders that exist now, by device and inode, which no link can disguise.
struct ProtectedInodes(Vec<((u64, u64), &'static str)>);

fn identity(found: &Metadata) -> (u64, u64) {
    (found.dev(), found.ino())
}

impl ProtectedInodes {
    fn find(&self, found: &Metadata) -> Option<&'static str> {
        self.0.iter().find(|protected| protected.0 == identity(found)).map(|protected| protected.1)
    }

    fn own_folder(&self, path: &Path) -> Option<&'static str> {
        let found = fs::metadata(path).ok().filter(Metadata::is_dir)?;
        self.find(&found).or_else(|| recognise::own_folder(path))
    }

    fn key_file(&self, path: &Path, found: &Metadata) -> io::Result<Option<&'static str>> {
        match self.find(found) {
            _ if !found.is_file() => Ok(None),
            None => Ok(holds_key(path, found)?.then_some("a key file")),
            protected => Ok(protected),
        }
    }
}

/// Whether a file holds a key. One whose mode keeps its own owner from reading it is made readable
/// for a moment.
fn holds_key(path: &Path, found: &Metadata) -> io::Result<bool> {
    match is_key_file(path) {
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
            let readable = Permissions::from_mode(found.mode() | 0o400);
            fs::set_permissions(path, readable).map_err(|_| cause)?;
            let verdict = is_key_file(path);
            fs::set_permissions(path, found.permissions()).and(verdict)
        }
        verdict => verdict,
    }
}

/// Returns the first folder at or above `path` that `what_is` knows, by any route that leads there.
fn find_above(
    path: &Path,
    what_is: impl Fn(&Path) -> Option<&'static str>,
) -> Option<(PathBuf, &'static str)> {
    let real = nearest_existing(path)?;
    let mut routes = Mounts::read().other_paths(&real);
    routes.insert(0, real);
    let mut folders = routes.iter().flat_map(|route| route.ancestors());
    folders.find_map(|folder| Some((folder.to_owned(), what_is(folder)?)))
}

/// Refuses a path in a vault's folder or a library's store, whose owner must not get keys or
/// plain text.
pub fn check_outside_storage(path: &Path) -> Result<()> {
    match find_above(path, recognise::storage) {
        Some((folder, what)) => Err(Error::invalid(format!(
            "{} lies in {what} ({}), where the storage would see it; keep it elsewhere",
            path.display(),
            folder.display()
        ))),
        None => Ok(()),
    }
}

/// Returns the refusal to replace `destination`, because of what lies at `below`.
pub(crate) fn would_destroy(destination: &Path, below: &Path, what: &str) -> Error {
    let shown = destination.display();
    let inner = join(destination, below);
    Error::invalid(match below.as_os_str().is_empty() {
        true => format!("{shown} is {what}, which is never replaced; name another destination"),
        false => format!(
            "{shown} holds {what} ({}), which is never replaced; move that away, or name another \
             destination",
            inner.display()
        ),
    })
}

impl Guard {
    /// Also protects a file or a folder that the command was given. `what` is for messages, such
    /// as "the password file".
    #[must_use]
    pub fn protect(mut self, path: impl Into<PathBuf>, what: &'static str) -> Self {
        self.protected.push((path.into(), what));
        self
    }

    fn protected(&self) -> ProtectedInodes {
        let resolve = |(path, what): &(PathBuf, _)| Some((identity(&path.metadata().ok()?), *what));
        ProtectedInodes(self.protected.iter().filter_map(resolve).collect())
    }

    /// Refuses a path that is one of the protected folders or lies in one, whether or not it exists.
    pub fn check_outside(&self, path: &Path) -> Result<()> {
        if let Some(missing) = path.ancestors().find(|up| up.ends_with("..") && !up.exists()) {
            return Err(Error::invalid(format!("{} does not exist", missing.display())));
        }
        let protected = self.protected();
        // If `path` is a link, both the place of the link and that of its target count.
        let around = |path| find_above(path, |folder| protected.own_folder(folder));
        let holder = path.file_name().map(|_| folder_of(path));
        match around(path).or_else(|| around(holder?)) {
            Some((folder, what)) => Err(Error::invalid(format!(
                "{} is {what} or lies inside it ({}); name another destination",
                path.display(),
                folder.display()
            ))),
            None => Ok(()),
        }
    }

    /// Refuses to write into the regular file that `path` leads to, if that is protected.
    pub(crate) fn check_writable(&self, path: &Path, found: &Metadata) -> Result<()> {
        self.check_outside(path)?;
        match self.protected().key_file(path, found) {
            Ok(Some(what)) => Err(would_destroy(path, "".as_ref(), what)),
            _ => Ok(()),
        }
    }

    /// Looks at all that replacing `destination` would delete, and refuses it or returns the key
    /// files there.
    pub(crate) fn inspect(&self, destination: &Path) -> Result<Vec<KeyFile>> {
        self.check_outside(destination)?;
        let Ok(top) = destination.symlink_metadata() else { return Ok(Vec::new()) };
        if top.is_symlink() {
            // Only the link would go, but whoever names it may take it for the key file itself.
            let target = destination.metadata();
            return target
                .map_or(Ok(()), |found| self.check_writable(destination, &found))
                .map(|()| Vec::new());
        }
        let real = destination.canonicalize().map_err(cannot("read", destination))?;
        if let Some(mount) = Mounts::read().below(&real).next() {
            let below = mount.point.strip_prefix(&real).unwrap_or(&mount.point);
            return Err(would_destroy(destination, below, "a mount point"));
        }
        self.inspect_tree(destination, top.dev())
    }

    fn inspect_tree(&self, destination: &Path, device: u64) -> Result<Vec<KeyFile>> {
        let protected = self.protected();
        let working_folder = fs::metadata(".").ok().as_ref().map(identity);
        let mut keys = Vec::new();
        for entry in WalkDir::new(destination).follow_root_links(false) {
            let path = match &entry {
                Ok(entry) => entry.path().to_owned(),
                Err(cause) => cause.path().unwrap_or(destination).to_owned(),
            };
            let below = path.strip_prefix(destination).unwrap_or(&path);
            // Says what the entry is, if it must never be replaced.
            let look = || {
                let found = entry.and_then(|entry| entry.metadata()).map_err(cause_of_walk)?;
                if !found.is_dir() {
                    let key = protected.key_file(&path, &found)?;
                    let size = found.len();
                    keys.extend(key.map(|what| KeyFile { below: below.to_owned(), size, what }));
                    return Ok(None);
                }
                if found.dev() != device {
                    return Ok(Some("a mount point"));
                }
                if working_folder == Some(identity(&found)) {
                    return Ok(Some("the working folder"));
                }
                io::Result::Ok(protected.own_folder(&path))
            };
            match look() {
                Ok(Some(what)) => return Err(would_destroy(destination, below, what)),
                // An entry that has vanished meanwhile needs no protection.
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                    let what = format!("cannot tell whether {} is safe to replace", path.display());
                    return Err(Error::io(what, cause));
                }
                _ => {}
            }
        }
        Ok(keys)
    }
}
