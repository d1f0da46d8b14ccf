//! The source of a put: a local tree, which is scanned first so that its size is known.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use veilram_error::{Error, Result, Skipped};

use super::content::Content;
use super::metadata::{Describer, kind_of, read_xattrs};
use super::selection::{Exclude, Selected, Selection, cannot_read, cause_of, sorted_names};
use crate::format::Kind;
use crate::model::Attributes;
use crate::path::checked_name;
use crate::totals::Totals;

/// A file, a folder with all below it, or bytes.
pub struct Source<'a> {
    origin: Origin<'a>,
    /// The items in depth-first order, with those of each folder sorted by name.
    pub(crate) items: Vec<SourceItem>,
    /// What was left out on purpose, and why.
    pub skipped: Vec<(PathBuf, &'static str)>,
    /// What could not be read.
    pub unreadable: Vec<Skipped>,
    /// The entry at which a put has just failed, if that was the cause.
    failure: RefCell<Option<Skipped>>,
}

enum Origin<'a> {
    Local(PathBuf),
    /// Holds the local path of each item. Links are followed.
    Listed(Vec<PathBuf>),
    Bytes(&'a [u8]),
}

pub(crate) struct SourceItem {
    pub name: Vec<u8>,
    pub attributes: Attributes,
    /// This is `None` for the many that have neither.
    details: Option<Box<Details>>,
    parent: usize,
    /// The index after the last item below this one.
    pub end: usize,
}

struct Details {
    xattrs: Vec<u8>,
    data_spans: Option<Vec<Range<u64>>>,
}

impl SourceItem {
    fn new(name: Vec<u8>, attributes: Attributes, parent: usize, index: usize) -> Self {
        Self { name, attributes, details: None, parent, end: index + 1 }
    }

    /// Returns the stored form of its extended attributes, which is empty if it has none.
    pub fn xattrs(&self) -> &[u8] {
        self.details.as_ref().map_or(&[], |details| &details.xattrs)
    }

    /// Returns the ranges that are no holes, if it has any holes.
    pub fn data_spans(&self) -> Option<&[Range<u64>]> {
        self.details.as_ref()?.data_spans.as_deref()
    }
}

/// With `must_open`, a file that cannot be read fails here and not in the middle of the put.
fn read_details(
    path: &Path,
    found: &Metadata,
    attributes: Attributes,
    must_open: bool,
) -> io::Result<Option<Box<Details>>> {
    let xattrs = read_xattrs(path)?;
    let may_have_holes = found.blocks() * 512 < found.len();
    let data_spans = match found.is_file() && (must_open || may_have_holes) {
        true => Content::open(path, attributes, false)?.data_spans()?,
        false => None,
    };
    Ok((!xattrs.is_empty() || data_spans.is_some())
        .then(|| Box::new(Details { xattrs, data_spans })))
}

impl<'a> Source<'a> {
    /// Makes a source of one file with this content.
    pub fn bytes(bytes: &'a [u8]) -> Self {
        let attributes = Attributes::new(Kind::File, bytes.len() as u64);
        Self::new(Origin::Bytes(bytes), vec![SourceItem::new(Vec::new(), attributes, 0, 0)])
    }

    /// Scans `top`. Links below it are kept as links.
    pub fn scan(top: &Path, exclude: Option<Exclude<'_>>) -> Result<Self> {
        let mut selection = Selection::new(top, &[])?;
        selection.exclude = exclude;
        Self::select(&selection, None)
    }

    /// Scans what is selected. If `unreadable` is given, those entries are left out, and so is any other
    /// that cannot be read.
    pub fn select(selection: &Selection<'_>, unreadable: Option<&[Skipped]>) -> Result<Self> {
        let mut source = Self::new(Origin::Local(selection.top.clone()), Vec::new());
        let mut describer = None;
        let mut stack = vec![(PathBuf::new(), None)];
        while let Some((below, parent)) = stack.pop() {
            let local = selection.local(&below);
            if let Some(known) = unreadable.into_iter().flatten().find(|known| known.path == local)
            {
                source.unreadable.push(known.clone());
                continue;
            }
            let special = "it is not a file, a folder or a link";
            let found = match selection.select(&below)? {
                Selected::Excluded => continue,
                Selected::Taken(Ok(found)) if kind_of(&found).is_special() => Err(special),
                Selected::Taken(found) => Ok(found),
                Selected::LeftOut(why) => Err(why),
            };
            let found = match (found, parent) {
                (Ok(found), _) => found,
                (Err(why), None) => return Err(selection.cannot_store(why)),
                (Err(why), Some(_)) => {
                    source.skipped.push((local, why));
                    continue;
                }
            };
            let read = found.and_then(|found| {
                let describer = *describer.get_or_insert_with(|| Describer::new(&found));
                let attributes = describer.attributes_to_put(&found);
                let path = selection.unfollowed(&below);
                let details = read_details(&path, &found, attributes, unreadable.is_some())?;
                let is_entered = found.is_dir()
                    && (!selection.stays_on_file_system || describer.is_on_top_device(&found));
                Ok((
                    attributes,
                    details,
                    if is_entered { sorted_names(&path)? } else { Vec::new() },
                ))
            });
            let (attributes, details, names) = match read {
                Err(cause) if unreadable.is_some() && parent.is_some() => {
                    source.unreadable.push(Skipped { path: local, cause: cause_of(&cause) });
                    continue;
                }
                read => read.map_err(cannot_read(&local))?,
            };
            let index = source.items.len();
            stack.extend(names.iter().rev().map(|name| (below.join(name), Some(index))));
            let name = below.file_name().map(checked_name).transpose()?.unwrap_or_default();
            let item = SourceItem::new(name, attributes, parent.unwrap_or(0), index);
            source.items.push(SourceItem { details, ..item });
        }
        source.close_folders()
    }

    /// Makes a source of one folder from these local files and folders, each under its own path
    /// below the top. A folder comes without its content, and links are followed.
    pub fn list(entries: &BTreeMap<PathBuf, PathBuf>) -> Result<Self> {
        let new_folder = Attributes::new(Kind::Folder, 0);
        let mut items = vec![SourceItem::new(Vec::new(), new_folder, 0, 0)];
        let mut locals = vec![PathBuf::new()];
        let mut known = HashMap::from([(Path::new(""), 0)]);
        for (below, local) in entries {
            let found = fs::metadata(local).map_err(cannot_read(local))?;
            let mut attributes = Describer::new(&found).attributes_to_put(&found);
            // A link that is followed stands for a copy.
            attributes.extra.link = None;
            if attributes.kind.is_special() {
                let message = format!("{} is neither a file nor a folder", local.display());
                return Err(Error::invalid(message));
            }
            let missing: Vec<_> =
                below.ancestors().take_while(|up| !known.contains_key(up)).collect();
            for path in missing.into_iter().rev() {
                let parent = path.parent().and_then(|parent| known.get(parent).copied());
                let parent = parent.filter(|&at| items[at].attributes.kind == Kind::Folder);
                let Some((parent, name)) = parent.zip(path.file_name()) else {
                    return Err(Error::invalid(format!("{} is in no folder", below.display())));
                };
                let attributes = if path == below { attributes } else { new_folder };
                known.insert(path, items.len());
                items.push(SourceItem::new(checked_name(name)?, attributes, parent, items.len()));
                locals.push(local.clone());
            }
        }
        Self::new(Origin::Listed(locals), items).close_folders()
    }

    fn new(origin: Origin<'a>, items: Vec<SourceItem>) -> Self {
        let (skipped, unreadable, failure) = Default::default();
        Self { origin, items, skipped, unreadable, failure }
    }

    fn close_folders(mut self) -> Result<Self> {
        if self.items.len() >= u32::MAX as usize {
            return Err(Error::invalid("one put takes fewer than 2^32 files"));
        }
        // Children come after their parents, so one pass from the back gives each folder the end of
        // its last descendant.
        for at in (1..self.items.len()).rev() {
            let SourceItem { parent, end, .. } = self.items[at];
            self.items[parent].end = self.items[parent].end.max(end);
        }
        Ok(self)
    }

    /// Returns how many files, folders and bytes the source has.
    pub fn totals(&self) -> Totals {
        Totals::of(self.items.iter().map(|item| &item.attributes))
    }

    /// Returns the file below the top that could not be read, if that is why the last put failed.
    pub fn take_failure(&self) -> Option<Skipped> {
        self.failure.take()
    }

    pub(crate) fn parent(&self, item: usize) -> usize {
        self.items[item].parent
    }

    /// Returns the items directly in a folder.
    pub(crate) fn children(&self, folder: usize) -> impl Iterator<Item = usize> {
        let inside = move |at: usize| (at < self.items[folder].end).then_some(at);
        std::iter::successors(inside(folder + 1), move |&child| inside(self.items[child].end))
    }

    fn local_path(&self, item: usize) -> PathBuf {
        match &self.origin {
            Origin::Bytes(_) => PathBuf::new(),
            Origin::Listed(paths) => paths[item].clone(),
            Origin::Local(top) => {
                let above = std::iter::successors(Some(item), |&at| Some(self.items[at].parent));
                let names: Vec<_> =
                    above.take_while(|&at| at > 0).map(|at| &self.items[at].name).collect();
                let mut path = top.clone();
                path.extend(names.iter().rev().map(|name| OsStr::from_bytes(name)));
                path
            }
        }
    }

    /// Opens a file's content, or a link's target.
    pub(crate) fn open(&self, item: usize) -> io::Result<Content<'a>> {
        let attributes = self.items[item].attributes;
        match self.origin {
            Origin::Bytes(bytes) => Ok(Content::of_bytes(bytes.into(), attributes)),
            Origin::Listed(_) => Content::open(&self.local_path(item), attributes, true),
            Origin::Local(_) => Content::open(&self.local_path(item), attributes, item == 0),
        }
    }

    /// Returns the error for an item that could not be read, and remembers it.
    pub(crate) fn failed(&self, item: usize, cause: io::Error) -> Error {
        let path = self.local_path(item);
        self.failure
            .replace((item > 0).then(|| Skipped { path: path.clone(), cause: cause_of(&cause) }));
        cannot_read(&path)(cause)
    }
}
