//! Comparing a local tree with one in the vault.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use veilram_error::{Result, Skipped};

use super::file_system::FileSystem;
use crate::attempt::{Attempt, Fault};
use crate::format::Kind;
use crate::local::{Content, Describer, Selected, Selection, cannot_read, cause_of, sorted_names};
use crate::model::Attributes;
use crate::nodes::{FoundNode, Piece, Walker, sort_for_reading};
use crate::path::VaultPath;
use crate::totals::Progress;

/// How a source differs from its copy in the vault. The paths are below the source, and sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Differences {
    /// Only the source has these.
    pub added: Vec<PathBuf>,
    /// Both have these, but not alike.
    pub changed: Vec<PathBuf>,
    /// Only the vault has these.
    pub removed: Vec<PathBuf>,
}

impl Differences {
    /// Whether the two are alike.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The top itself is shown as a dot.
    pub(crate) fn shown(below: &Path) -> PathBuf {
        if below.as_os_str().is_empty() { ".".into() } else { below.to_owned() }
    }
}

/// One comparison under way.
struct Comparison<'a> {
    source: &'a Selection<'a>,
    differences: Differences,
    unreadable: Vec<Skipped>,
}

impl FileSystem {
    /// Compares kinds, modes, sizes and the times of all but folders, and with `content` also the bytes.
    /// What the source's patterns exclude is ignored on both sides. It also returns what it could not read.
    pub fn compare(
        &self,
        source: &Selection<'_>,
        path: &VaultPath,
        content: bool,
        progress: Progress<'_>,
    ) -> Result<(Differences, Vec<Skipped>)> {
        self.read_content(progress, |walker, _| {
            walker.wants_all_content = false;
            let top = walker.find(path)?;
            let tree: Vec<_> = walker.whole_tree(top)?;
            let mut comparison =
                Comparison { source, differences: Differences::default(), unreadable: Vec::new() };
            let mut alike = comparison.compare_attributes(&tree)?;
            // A link's target counts as one of its attributes.
            alike.retain(|found| {
                found.attributes.kind == Kind::Symlink
                    || (content && found.attributes.kind == Kind::File)
            });
            sort_for_reading(&mut alike);
            comparison.compare_content(walker, &alike)?;
            let Comparison { mut differences, unreadable, .. } = comparison;
            let Differences { added, changed, removed } = &mut differences;
            [added, changed, removed].into_iter().for_each(|paths| paths.sort());
            Ok((differences, unreadable))
        })
    }
}

impl Comparison<'_> {
    /// Returns the entries of the tree whose attributes are those of the source.
    fn compare_attributes<'t>(&mut self, tree: &'t [FoundNode]) -> Result<Vec<&'t FoundNode>> {
        let mut stored: HashMap<_, _> =
            tree.iter().map(|found| (found.path.as_path(), found)).collect();
        let mut alike = Vec::new();
        let mut stack = vec![PathBuf::new()];
        while let Some(below) = stack.pop() {
            let Selected::Taken(found) = self.source.select(&below)? else { continue };
            let listed = found.and_then(|found| {
                let names = found.is_dir().then(|| sorted_names(&self.source.unfollowed(&below)));
                Ok((found, names.transpose()?.unwrap_or_default()))
            });
            let (found, names) = match listed {
                Err(cause) if !below.as_os_str().is_empty() => {
                    self.note_unreadable(&below, &cause);
                    stored.retain(|path, _| !path.starts_with(&below));
                    continue;
                }
                listed => listed.map_err(cannot_read(&self.source.top))?,
            };
            stack.extend(names.iter().map(|name| below.join(name)));
            let describer = Describer::new(&found);
            let is_like = |old: &FoundNode| {
                let is_like = |new: Attributes| match new.kind {
                    Kind::Folder => {
                        (new.kind, new.mode) == (old.attributes.kind, old.attributes.mode)
                    }
                    _ => new.plain() == old.attributes.plain(),
                };
                is_like(describer.attributes(&found))
                    || is_like(describer.attributes_to_put(&found))
            };
            match stored.remove(below.as_path()) {
                None => self.differences.added.push(below),
                Some(old) if is_like(old) => alike.push(old),
                Some(_) => self.differences.changed.push(Differences::shown(&below)),
            }
        }
        let left = stored
            .into_values()
            .filter(|old| !self.source.is_excluded(&old.path, old.attributes.is_folder()));
        self.differences.removed.extend(left.map(|old| old.path.clone()));
        Ok(alike)
    }

    fn note_unreadable(&mut self, below: &Path, cause: &io::Error) {
        self.unreadable.push(Skipped { path: self.source.local(below), cause: cause_of(cause) });
    }

    /// All content is fetched, even past a difference, or the storage would learn where that lies.
    fn compare_content(&mut self, walker: &mut Walker<'_>, files: &[&FoundNode]) -> Attempt<()> {
        let mut current = usize::MAX;
        // This is `None` once the present file has its verdict.
        let mut open: Option<(Content<'_>, u64)> = None;
        walker.contents(files, |at, piece| {
            let FoundNode { path, attributes, .. } = files[at];
            let mut compare = || {
                if std::mem::replace(&mut current, at) != at {
                    open = None;
                    open = Some((
                        Content::open(&self.source.unfollowed(path), *attributes, false)?,
                        0,
                    ));
                }
                open.as_mut()
                    .map_or(Ok(true), |(content, done)| continues_with(content, done, &piece))
            };
            match compare() {
                _ if matches!(piece, Piece::Gone) => return Err(Fault::Changed),
                Ok(true) => return Ok(()),
                Ok(false) => self.differences.changed.push(Differences::shown(path)),
                Err(cause) => self.note_unreadable(path, &cause),
            }
            open = None;
            Ok(())
        })
    }
}

/// Returns whether a file has the bytes of `piece` from the offset `done` on, and moves that past them.
fn continues_with(
    content: &mut Content<'_>,
    done: &mut u64,
    piece: &Piece<'_>,
) -> io::Result<bool> {
    let mut read = |length: u64| {
        let mut bytes = Vec::new();
        *done += length;
        content.read(*done - length..*done, &mut bytes).map(|()| bytes)
    };
    match *piece {
        Piece::Bytes(bytes) => Ok(read(bytes.len() as u64)? == bytes),
        Piece::Zeros(mut left) => {
            while left > 0 {
                let bytes = read(left.min(1 << 20))?;
                left -= bytes.len() as u64;
                if bytes.iter().any(|&byte| byte != 0) {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        Piece::Gone => Ok(false),
    }
}
