//! Which entries of a local tree are left out on purpose.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use veilram_destination::Patterns;
use veilram_error::{Error, Result};

/// Says why an entry is left out on purpose, if it is. It is given the entry's canonical path, and
/// its metadata if that can be read.
pub type Exclude<'a> = &'a dyn Fn(&Path, Option<&Metadata>) -> Result<Option<&'static str>>;

/// A local file or folder, and what of it to take.
#[derive(Clone)]
pub struct Selection<'a> {
    pub(crate) top: PathBuf,
    real_top: PathBuf,
    patterns: Patterns,
    /// Leaves out what belongs to the vault itself.
    pub exclude: Option<Exclude<'a>>,
    /// Whether folders on other file systems are taken without their content.
    pub stays_on_file_system: bool,
}

/// What becomes of one entry.
pub(crate) enum Selected {
    Taken(io::Result<Metadata>),
    /// A pattern excludes it.
    Excluded,
    /// It is left out for a reason that the user should hear.
    LeftOut(&'static str),
}

impl<'a> Selection<'a> {
    /// Takes all of `top` but what the patterns exclude.
    pub fn new(top: &Path, patterns: &[String]) -> Result<Self> {
        let real_top = top.canonicalize().unwrap_or_else(|_| top.to_owned());
        let patterns = Patterns::new(top, patterns)?;
        Ok(Self {
            top: top.to_owned(),
            real_top,
            patterns,
            exclude: None,
            stays_on_file_system: false,
        })
    }

    /// Returns the path of an entry, by its path below the top.
    pub(crate) fn local(&self, below: &Path) -> PathBuf {
        if below.as_os_str().is_empty() { self.top.clone() } else { self.top.join(below) }
    }

    /// Returns a path of the entry whose last name is no link, unless the entry is one.
    pub(crate) fn unfollowed(&self, below: &Path) -> PathBuf {
        if below.as_os_str().is_empty() { self.real_top.clone() } else { self.top.join(below) }
    }

    /// Looks at an entry. Only the top is followed if it is a link.
    pub(crate) fn select(&self, below: &Path) -> Result<Selected> {
        let is_top = below.as_os_str().is_empty();
        let found = fs::symlink_metadata(self.unfollowed(below));
        let is_folder = found.as_ref().is_ok_and(Metadata::is_dir);
        if !is_top && self.patterns.exclude(below, is_folder) {
            return Ok(Selected::Excluded);
        }
        let Some(exclude) = self.exclude else { return Ok(Selected::Taken(found)) };
        Ok(match exclude(&self.real_top.join(below), found.as_ref().ok())? {
            Some(why) if is_top => return Err(self.cannot_store(why)),
            Some(why) => Selected::LeftOut(why),
            None => Selected::Taken(found),
        })
    }

    pub(crate) fn cannot_store(&self, why: &str) -> Error {
        Error::invalid(format!("cannot store {}: {why}", self.top.display()))
    }

    /// Returns whether the patterns exclude an entry or a folder above it.
    pub(crate) fn is_excluded(&self, below: &Path, is_folder: bool) -> bool {
        let mut above = below.ancestors().skip(1).filter(|up| !up.as_os_str().is_empty());
        self.patterns.exclude(below, is_folder) || above.any(|up| self.patterns.exclude(up, true))
    }
}

/// Lists a folder. This is no `walkdir`, which lists a folder before its caller can exclude it. Listing
/// a mount of the vault itself would wait for this very command.
pub(crate) fn sorted_names(folder: &Path) -> io::Result<Vec<OsString>> {
    let mut names: Vec<_> =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
    names.sort();
    Ok(names)
}

pub(crate) fn cannot_read(path: &Path) -> impl Fn(io::Error) -> Error + use<> {
    veilram_system::files::cannot("read", path)
}

/// Words why an entry was left out.
pub(crate) fn cause_of(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::NotFound => "it vanished".into(),
        _ => error.to_string(),
    }
}
