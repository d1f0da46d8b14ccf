//! Reading from the vault: listings, one file as a stream, and copies to local disk.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use veilram_base::{Error, Result};
use veilram_vault::Work;

use crate::attributes::{Attributes, Kind};
use crate::blocks::Reader;
use crate::contents::{Piece, pieces};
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
    /// A link's target, if targets were asked for.
    pub target: Option<PathBuf>,
}

impl FileSystem {
    /// Padding also follows a failure, or it would tell that there is no such file.
    pub(crate) fn read<T>(
        &self,
        pad: bool,
        mut act: impl FnMut(&mut Walker<'_>) -> Attempt<T>,
    ) -> Result<T> {
        let (layout, mut reader) = (self.layout()?, Reader::new(&self.vault, pad));
        let outcome = retry(READ_ATTEMPTS, || act(&mut Walker::new(&mut reader, layout)));
        let padded = reader.finish();
        outcome.and_then(|value| padded.map(|()| value))
    }

    /// The attributes of what is at `path`.
    pub fn stat(&self, path: &VaultPath) -> Result<Attributes> {
        self.read(false, |walker| Ok(walker.find(path)?.attributes))
    }

    /// What a folder holds, sorted by path, or the one file at `path`.
    pub fn list(&self, path: &VaultPath, recursive: bool, targets: bool) -> Result<Vec<Listed>> {
        self.read(false, |walker| {
            let top = walker.find(path)?;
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
                Listed { path: found.path, attributes: found.attributes, target }
            });
            Ok(listed.collect())
        })
    }

    /// Writes a file's content to `output`.
    pub fn get_stream(
        &self,
        path: &VaultPath,
        output: &mut dyn Write,
        pad: bool,
        progress: Progress<'_>,
    ) -> Result<Totals> {
        let failed = |cause| Error::io("cannot write the output", cause);
        self.read(pad, |walker| {
            let (file, mut written) = (walker.find(path)?, 0);
            if file.attributes.kind != Kind::File {
                return Err(Error::invalid(format!("{path} is not a regular file")).into());
            }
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

    /// The work that a get would be. Reads the folders, and no content.
    pub fn get_work(&self, path: &VaultPath, pad: bool) -> Result<Work> {
        let (layout, mut reader) = (self.layout()?, Reader::new(&self.vault, pad));
        let mut walker = Walker::new(&mut reader, layout);
        let tree =
            retry(READ_ATTEMPTS, || walker.find(path).and_then(|top| walker.whole_tree(top)));
        let mut tally = reader.tally;
        reader.finish()?;
        let mut left: usize =
            tree?.iter().map(|found| pieces(&found.attributes, layout) as usize).sum();
        while left > 0 {
            tally.charge(left.min(layout.batch()));
            left = left.saturating_sub(layout.batch());
        }
        tally.charge(tally.shortfall());
        Ok(tally.work)
    }
}
