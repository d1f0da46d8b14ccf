//! Reading from the vault: attributes, listings, and the bytes of one file.

use std::ffi::OsString;
use std::io::Write;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use veilram_error::{Error, Result};

use super::file_system::FileSystem;
use super::status::{Listed, Status};
use crate::attempt::Fault;
use crate::format::Kind;
use crate::nodes::{FoundNode, Piece};
use crate::path::VaultPath;
use crate::totals::{Progress, Totals};

impl FileSystem {
    /// Returns what is at `path`.
    pub fn stat(&self, path: &VaultPath) -> Result<Status> {
        let found = self.read(|walker| walker.find(path))?;
        Ok(Status::of(found.node, found.attributes))
    }

    /// Returns what a folder holds, sorted by path, or the one file at `path`.
    pub fn list(&self, path: &VaultPath, recursive: bool, targets: bool) -> Result<Vec<Listed>> {
        self.read(|walker| {
            let (path, top) = walker.resolve(path)?.ok_or_else(|| walker.missing(path))?;
            let mut found = match top.attributes.kind {
                Kind::Folder if recursive => walker.whole_tree::<Vec<_>>(top)?.split_off(1),
                Kind::Folder => walker.tree(top, 1)?.split_off(1),
                _ => vec![FoundNode { path: path.name().unwrap_or_default().into(), ..top }],
            };
            found.sort_by(|a, b| a.path.cmp(&b.path));
            let is_shown = |found: &FoundNode| targets && found.attributes.kind == Kind::Symlink;
            let links: Vec<&FoundNode> = found.iter().filter(|found| is_shown(found)).collect();
            let mut texts = vec![Vec::new(); links.len()];
            walker.contents(&links, |at, piece| {
                piece.write_to(&mut texts[at]).map(drop).map_err(|_| Fault::Changed)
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
        self.read_content(progress, |walker, progress| {
            let file = walker.find(path)?;
            let mut written = 0;
            path.check_is_file(file.attributes.kind)?;
            walker.contents(&[&file], |_, piece| {
                match (&piece, written) {
                    (Piece::Gone, 0) => return Err(Fault::Changed),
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

    /// Returns the bytes of a file that lie in `range`, and the status of the version that they are
    /// from.
    pub fn get_range(&self, path: &VaultPath, range: Range<u64>) -> Result<(Vec<u8>, Status)> {
        self.read(|walker| {
            let file = walker.find(path)?;
            path.check_is_file(file.attributes.kind)?;
            Ok((walker.bytes_of(&file, range.clone())?, Status::of(file.node, file.attributes)))
        })
    }
}
