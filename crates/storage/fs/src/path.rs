//! Paths inside a vault.

use std::ffi::OsStr;
use std::fmt;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use veilram_error::{Error, ErrorKind, Remedy, Result};
use veilram_system::text::is_same_name;

use crate::format::Kind;
use crate::model::{MAX_NAME_LENGTH, is_name};

const MAX_PATH: usize = 4096;

/// The names that lead from the root to a node. They are any bytes but `/` and NUL, and compare
/// exactly.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VaultPath {
    names: Vec<Vec<u8>>,
    /// Whether the path was written with a slash at its end.
    is_folder_name: bool,
}

impl VaultPath {
    /// Parses a path, in which the leading `/` is optional.
    pub fn parse(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path.as_os_str().len() > MAX_PATH {
            return Err(Error::invalid(format!("a path has at most {MAX_PATH} bytes")));
        }
        let mut parsed =
            Self { names: Vec::new(), is_folder_name: path.as_os_str().as_bytes().ends_with(b"/") };
        for component in path.components() {
            match component {
                Component::Normal(name) => parsed.names.push(checked_name(name)?),
                Component::ParentDir if parsed.names.pop().is_none() => {
                    return Err(Error::invalid(format!(
                        "{} leads out of the vault",
                        path.display()
                    )));
                }
                _ => {}
            }
        }
        Ok(parsed)
    }

    /// Returns the last name, which the root does not have.
    pub fn name(&self) -> Option<&OsStr> {
        self.names.last().map(|name| OsStr::from_bytes(name))
    }

    pub(crate) fn names(&self) -> &[Vec<u8>] {
        &self.names
    }

    /// Returns the names of the folders above, and the last name.
    pub(crate) fn split(&self) -> Result<(&[Vec<u8>], &[u8])> {
        let root = || Error::invalid("the vault's root cannot be replaced, moved or removed");
        self.names.split_last().map(|(name, above)| (above, &name[..])).ok_or_else(root)
    }

    /// Returns whether the two are the same, or one lies in the other.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.names.iter().zip(&other.names).all(|(own, other)| is_same_name(own, other))
    }

    pub(crate) fn join(&self, name: &[u8]) -> Self {
        Self::from_names(&[&self.names[..], &[name.to_vec()]].concat())
    }

    pub(crate) fn from_names(names: &[Vec<u8>]) -> Self {
        Self { names: names.to_vec(), is_folder_name: false }
    }

    /// Fails if a path that ends in a slash is to name something other than a folder. Whoever
    /// writes `folder/` for a file means to copy into that folder, and not to replace it.
    pub(crate) fn check_fits(&self, kind: Kind) -> Result<()> {
        if self.is_folder_name && kind != Kind::Folder {
            Err(Error::invalid(format!("{self} names a folder; give the file's own name there")))
        } else {
            Ok(())
        }
    }

    pub(crate) fn check_is_file(&self, kind: Kind) -> Result<()> {
        match kind {
            Kind::File => Ok(()),
            _ => Err(Error::invalid(format!("{self} is not a regular file"))),
        }
    }

    /// Returns the same path, with its first names spelled as `stored`.
    pub(crate) fn respelled(&self, mut stored: Vec<Vec<u8>>) -> Self {
        stored.extend_from_slice(&self.names[stored.len()..]);
        Self { names: stored, is_folder_name: self.is_folder_name }
    }

    pub(crate) fn missing(&self) -> Error {
        Error::not_found(format!("there is no {self} in the vault"))
    }

    pub(crate) fn not_a_folder(&self) -> Error {
        let source = io::Error::from(io::ErrorKind::NotADirectory);
        Error::invalid(format!("{self} is not a folder")).with_source(source)
    }

    pub(crate) fn not_empty(&self) -> Error {
        let source = io::Error::from(io::ErrorKind::DirectoryNotEmpty);
        Error::invalid(format!("{self} is not empty"))
            .with_source(source)
            .with_remedy(Remedy::RemoveRecursively)
    }

    /// Returns the error for a path that may not be replaced, and that names a node of this kind.
    pub(crate) fn taken_by(&self, kind: Kind) -> Error {
        match kind {
            Kind::Folder => self
                .taken(" as a folder; name a place inside it")
                .with_remedy(Remedy::ReplaceFolder),
            _ => self.taken("").with_remedy(Remedy::ReplaceFile),
        }
    }

    pub(crate) fn taken(&self, detail: &str) -> Error {
        Error::new(ErrorKind::AlreadyExists, format!("{self} is in the vault already{detail}"))
    }
}

pub(crate) fn checked_name(name: &OsStr) -> Result<Vec<u8>> {
    if !is_name(name.as_bytes()) {
        return Err(Error::invalid(format!(
            "{name:?} is no name: it must be 1 to {MAX_NAME_LENGTH} bytes, without NUL"
        )));
    }
    Ok(name.as_bytes().to_vec())
}

impl fmt::Display for VaultPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}", String::from_utf8_lossy(&self.names.join(&b'/')))
    }
}
