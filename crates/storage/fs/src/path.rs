//! Paths inside a vault.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use veilram_error::{Error, ErrorKind, Result};

use crate::attributes::Kind;

const MAX_NAME: usize = 255;
const MAX_PATH: usize = 4096;

/// Names from the root down. They are any bytes but `/` and NUL, and compare exactly.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VaultPath {
    names: Vec<Vec<u8>>,
    /// It ended in a slash.
    is_folder_name: bool,
}

pub(crate) fn is_name(name: &[u8]) -> bool {
    (1..=MAX_NAME).contains(&name.len())
        && !matches!(name, b"." | b"..")
        && !name.iter().any(|byte| matches!(byte, b'/' | 0))
}

impl VaultPath {
    /// The leading `/` is optional.
    pub fn parse(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path.as_os_str().len() > MAX_PATH {
            return Err(Error::invalid(format!("a path has at most {MAX_PATH} bytes")));
        }
        let mut parsed =
            Self { names: Vec::new(), is_folder_name: path.as_os_str().as_bytes().ends_with(b"/") };
        for component in path.components() {
            match component {
                Component::Normal(name) => parsed.names.push(checked(name)?),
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

    /// The last name. The root has none.
    pub fn name(&self) -> Option<&OsStr> {
        self.names.last().map(|name| OsStr::from_bytes(name))
    }

    pub(crate) fn names(&self) -> &[Vec<u8>] {
        &self.names
    }

    /// The names of the folders above, and the last name.
    pub(crate) fn split(&self) -> Result<(&[Vec<u8>], &[u8])> {
        let root = || Error::invalid("the vault's root cannot be replaced, moved or removed");
        self.names.split_last().map(|(name, above)| (above, &name[..])).ok_or_else(root)
    }

    pub(crate) fn join(&self, name: &[u8]) -> Self {
        Self::from_names(&[&self.names[..], &[name.to_vec()]].concat())
    }

    pub(crate) fn from_names(names: &[Vec<u8>]) -> Self {
        Self { names: names.to_vec(), is_folder_name: false }
    }

    /// Whoever writes `folder/` for a file means to copy into it, and not to replace it.
    pub(crate) fn check_fits(&self, kind: Kind) -> Result<()> {
        if self.is_folder_name && kind != Kind::Folder {
            Err(not_a_file_name(self))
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

    /// The same path, with its first names spelled as `stored`.
    pub(crate) fn respelled(&self, mut stored: Vec<Vec<u8>>) -> Self {
        stored.extend_from_slice(&self.names[stored.len()..]);
        Self { names: stored, is_folder_name: self.is_folder_name }
    }

    pub(crate) fn missing(&self) -> Error {
        Error::not_found(format!("there is no {self} in the vault"))
    }

    pub(crate) fn taken_by_folder(&self) -> Error {
        self.taken(" as a folder; name a place inside it, or replace it and all in it with --force")
    }

    pub(crate) fn taken(&self, advice: &str) -> Error {
        Error::new(ErrorKind::AlreadyExists, format!("{self} is in the vault already{advice}"))
    }
}

pub(crate) fn not_a_file_name(path: impl fmt::Display) -> Error {
    Error::invalid(format!("{path} names a folder; give the file's own name there"))
}

pub(crate) fn checked(name: &OsStr) -> Result<Vec<u8>> {
    if !is_name(name.as_bytes()) {
        return Err(Error::invalid(format!(
            "{name:?} is no name: it must be 1 to {MAX_NAME} bytes, without NUL"
        )));
    }
    Ok(name.as_bytes().to_vec())
}

impl fmt::Display for VaultPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}", String::from_utf8_lossy(&self.names.join(&b'/')))
    }
}
