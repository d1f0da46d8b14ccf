//! What a reader's rights mean.

use unicode_normalization::UnicodeNormalization;
use veilram_error::{Error, ErrorKind, Result};

use crate::format::Rights;
use crate::limits::check_name;

const MAX_READER_NAME: usize = 256;

/// Returns a path in a library as it is stored, without empty parts and dots. The top is the empty name.
pub fn plain_name(typed: &str) -> Result<String> {
    let parts: Vec<_> = typed.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if parts.contains(&"..") {
        return Err(Error::invalid("a name in a library has no `..` in it"));
    }
    let name = parts.join("/");
    if name.is_empty() { Ok(name) } else { check_name(&name).map(|()| name) }
}

/// Whether `name` is `folder` or lies below it, however the accents of either are encoded.
pub fn lies_below(name: &str, folder: &str) -> bool {
    let mut parts = name.split('/');
    let is_next = |wanted: &str| parts.next().is_some_and(|part| part.nfc().eq(wanted.nfc()));
    folder.split_terminator('/').all(is_next)
}

impl Rights {
    /// Checks a reader's name and folders, as the owner typed them. The top among the folders opens all.
    pub fn new(name: &str, folders: &[String], write: bool) -> Result<Self> {
        if name.len() > MAX_READER_NAME || name.contains(char::is_control) {
            return Err(Error::invalid("a reader's name is one line of up to 256 bytes"));
        }
        // A script's variable that is not set must not open the whole library.
        if folders.iter().any(|folder| folder.trim().is_empty()) {
            return Err(Error::invalid(
                "a folder's name is empty; `.` stands for the whole library",
            ));
        }
        let composed = |folder: &String| Ok(plain_name(folder)?.nfc().collect());
        let mut folders: Vec<String> = folders.iter().map(composed).collect::<Result<_>>()?;
        if folders.iter().any(String::is_empty) {
            folders.clear();
        }
        folders.sort();
        folders.dedup();
        Ok(Self { name: name.to_owned(), folders, write })
    }

    pub(crate) fn covers(&self, name: &str) -> bool {
        self.folders.is_empty() || self.folders.iter().any(|folder| lies_below(name, folder))
    }

    pub(crate) fn check_write(&self, name: &str) -> Result<()> {
        let why = match (self.write, self.covers(name)) {
            (true, true) => return Ok(()),
            (false, _) => "this reader may not write; ask the owner for `allow --write`".into(),
            (true, false) => format!("this reader may write only in {}", self.folders.join(", ")),
        };
        Err(Error::new(ErrorKind::Unauthorized, why))
    }
}
