//! Reading from the vault: listings, one file as a stream, and copies to local disk.

use std::ffi::OsString;
use std::io::Write;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use veilram_crypto::checksum;
use veilram_error::{Error, Result};

use crate::attributes::{Attributes, Kind};
use crate::contents::Piece;
use crate::format::{Node, encode};
use crate::walk::{Found, Walker};
use crate::{Attempt, FileSystem, Progress, Stop, Totals, VaultPath, retry};

/// How often a reader starts over because what it read was replaced meanwhile.
pub(crate) const READ_ATTEMPTS: usize = 8;

/// One line of a listing.
#[derive(Clone, Debug)]
pub struct Listed {
    /// Below the folder that was listed. For a file that was listed, its name.
    pub path: PathBuf,
    /// Its kind, size, mode and time.
    pub attributes: Attributes,
    /// See [`Status::version`].
    pub version: [u8; 32],
    /// A link's target, if targets were asked for.
    pub target: Option<PathBuf>,
}

/// What is known of one entry.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// Its kind, size, mode and time.
    pub attributes: Attributes,
    /// Differs whenever the entry was replaced or changed.
    pub version: [u8; 32],
}

impl Status {
    pub(crate) fn of(node: Node, attributes: Attributes) -> Self {
        Self { attributes, version: checksum(&encode(&(node, attributes, attributes.posix))) }
    }
}

impl FileSystem {
    /// Runs `act` until the tree holds still under it.
    pub(crate) fn read<T>(&self, mut act: impl FnMut(&mut Walker<'_>) -> Attempt<T>) -> Result<T> {
        let (layout, accesses) = (self.layout()?, self.accesses()?);
        let outcome = retry(READ_ATTEMPTS, || act(&mut Walker::new(&mut &accesses, layout)));
        accesses.finish_with(outcome)
    }

    /// What is at `path`.
    pub fn stat(&self, path: &VaultPath) -> Result<Status> {
        let found = self.read(|walker| walker.find(path))?;
        Ok(Status::of(found.node, found.attributes))
    }

    /// What a folder holds, sorted by path, or the one file at `path`.
    pub fn list(&self, path: &VaultPath, recursive: bool, targets: bool) -> Result<Vec<Listed>> {
        self.read(|walker| {
            let (path, top) = walker.resolve(path)?.ok_or_else(|| path.missing())?;
            let mut found = match top.attributes.kind {
                Kind::Folder if recursive => walker.whole_tree(top)?.split_off(1),
                Kind::Folder => walker.tree(top, 1)?.split_off(1),
                _ => vec![Found { path: path.name().unwrap_or_default().into(), ..top }],
            };
            found.sort_by(|a, b| a.path.cmp(&b.path));
            let is_shown = |found: &Found| targets && found.attributes.kind == Kind::Symlink;
            let links: Vec<&Found> = found.iter().filter(|found| is_shown(found)).collect();
            let mut texts = vec![Vec::new(); links.len()];
            walker.contents(&links, |at, piece| {
                piece.write_to(&mut texts[at]).map(drop).map_err(|_| Stop::Changed)
            })?;
            let mut texts = texts.into_iter().map(|text| PathBuf::from(OsString::from_vec(text)));
            let listed = found.into_iter().map(|found| {
                let target = if is_shown(&found) { texts.next() } else { None };
                let Status { attributes, version } = Status::of(found.node, found.attributes);
                Listed { path: found.path, attributes, version, target }
            });
            Ok(listed.collect())
        })
    }

    /// Writes a file's content to `output`.
    pub fn get_stream(
        &self,
        path: &VaultPath,
        output: &mut dyn Write,
        progress: Progress<'_>,
    ) -> Result<Totals> {
        let failed = |cause| Error::io("cannot write the output", cause);
        self.read(|walker| {
            let (file, mut written) = (walker.find(path)?, 0);
            path.check_is_file(file.attributes.kind)?;
            walker.contents(&[&file], |_, piece| {
                match (&piece, written) {
                    (Piece::Gone, 0) => return Err(Stop::Changed),
                    (Piece::Gone, _) => {
                        let message = format!("{path} was replaced while it was read; try again");
                        return Err(Error::other(message).into());
                    }
                    _ => written += piece.write_to(output).map_err(failed)?,
                }
                progress(written, file.attributes.size);
                Ok(())
            })?;
            output.flush().map_err(failed)?;
            Ok(Totals::of([&file.attributes]))
        })
    }

    /// The bytes of a file that lie in `range`, and the status of the version that they are from.
    pub fn get_range(&self, path: &VaultPath, range: Range<u64>) -> Result<(Vec<u8>, Status)> {
        self.read(|walker| {
            let file = walker.find(path)?;
            path.check_is_file(file.attributes.kind)?;
            Ok((walker.bytes_of(&file, range.clone())?, Status::of(file.node, file.attributes)))
        })
    }
}

impl Walker<'_> {
    pub fn bytes_of(&mut self, file: &Found, range: Range<u64>) -> Attempt<Vec<u8>> {
        let range = range.start..range.end.max(range.start);
        let length = range.end.min(file.attributes.size).saturating_sub(range.start);
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(length as usize).map_err(|_| {
            Error::other(format!("{length} bytes of this file do not fit in memory"))
        })?;
        self.contents_within(&[file], range, |_, piece| {
            piece.write_to(&mut bytes).map(drop).map_err(|_| Stop::Changed)
        })?;
        Ok(bytes)
    }
}
