//! The source of a put: a local tree, which is scanned first so that its size is known.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::process::{getegid, geteuid};
use veilram_error::{Error, Result};

use crate::format::Kind;
use crate::model::Attributes;
use crate::path::checked_name;
use crate::totals::Totals;

/// A file, a folder with all below it, or bytes.
pub struct Source<'a> {
    origin: Origin<'a>,
    /// The items in depth-first order, with those of each folder sorted by name.
    pub(crate) items: Vec<SourceItem>,
    /// What was left out, and why.
    pub skipped: Vec<(PathBuf, &'static str)>,
}

/// Says why an entry is left out on purpose, if it is. It is given the entry's canonical path, and
/// its metadata if that can be read.
pub type Exclude<'a> = &'a dyn Fn(&Path, Option<&Metadata>) -> Result<Option<&'static str>>;

enum Origin<'a> {
    Local(PathBuf),
    /// Holds the local path of each item. Links are followed.
    Listed(Vec<PathBuf>),
    Bytes(&'a [u8]),
}

pub(crate) struct SourceItem {
    pub name: Vec<u8>,
    pub attributes: Attributes,
    parent: usize,
    /// The index after the last item below this one.
    pub end: usize,
}

pub(crate) fn cannot_read(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::io(format_args!("cannot read {}", path.display()), cause)
}

fn attributes(found: &Metadata) -> Option<Attributes> {
    let kinds = [
        (found.is_file(), Kind::File),
        (found.is_dir(), Kind::Folder),
        (found.is_symlink(), Kind::Symlink),
    ];
    let kind = kinds.into_iter().find(|kind| kind.0)?.1;
    // Owners are not stored, so another user's set-id program must lose those bits, or it would
    // come back as this user's.
    let is_ours = found.uid() == geteuid().as_raw() && found.gid() == getegid().as_raw();
    Some(Attributes {
        kind,
        mode: found.mode() & if is_ours || kind != Kind::File { 0o7777 } else { 0o1777 },
        size: if kind == Kind::Folder { 0 } else { found.len() },
        seconds: found.mtime(),
        nanoseconds: found.mtime_nsec() as u32,
        posix: None,
    })
}

impl<'a> Source<'a> {
    /// Makes a source of one file with this content.
    pub fn bytes(bytes: &'a [u8]) -> Self {
        let attributes = Attributes::new(Kind::File, bytes.len() as u64);
        let item = SourceItem { name: Vec::new(), attributes, parent: 0, end: 1 };
        Self { origin: Origin::Bytes(bytes), items: vec![item], skipped: Vec::new() }
    }

    /// Scans `top`. Links below it are kept as links.
    pub fn scan(top: &Path, exclude: Option<Exclude<'_>>) -> Result<Self> {
        let real_top = top.canonicalize().unwrap_or_else(|_| top.to_owned());
        let mut items = Vec::<SourceItem>::new();
        let mut skipped = Vec::new();
        // This is no `walkdir`, which lists a folder before its caller can exclude it. Listing a
        // mount of the vault itself would wait for this very command.
        let mut stack = vec![(top.to_owned(), None)];
        while let Some((local, parent)) = stack.pop() {
            let followed = if parent.is_none() { fs::metadata(&local).ok() } else { None };
            let found = followed.map_or_else(|| fs::symlink_metadata(&local), Ok);
            let real = real_top.join(local.strip_prefix(top).unwrap_or(&local));
            let excluded =
                exclude.map_or(Ok(None), |exclude| exclude(&real, found.as_ref().ok()))?;
            let attributes = match excluded {
                Some(why) => Err(why),
                None => attributes(&found.map_err(cannot_read(&local))?)
                    .ok_or("it is not a file, a folder or a link"),
            };
            let attributes = match (attributes, parent) {
                (Ok(attributes), _) => attributes,
                (Err(why), None) => {
                    return Err(Error::invalid(format!("cannot store {}: {why}", top.display())));
                }
                (Err(why), Some(_)) => {
                    skipped.push((local, why));
                    continue;
                }
            };
            if attributes.kind == Kind::Folder {
                let names = sorted_names(&local).map_err(cannot_read(&local))?;
                stack.extend(names.iter().rev().map(|name| (local.join(name), Some(items.len()))));
            }
            let name =
                local.file_name().filter(|_| parent.is_some()).map(checked_name).transpose()?;
            let name = name.unwrap_or_default();
            let parent = parent.unwrap_or(0);
            items.push(SourceItem { name, attributes, parent, end: items.len() + 1 });
        }
        Self::new(Origin::Local(top.to_owned()), items, skipped)
    }

    /// Makes a source of one folder from these local files and folders, each under its own path
    /// below the top. A folder comes without its content, and links are followed.
    pub fn list(entries: &BTreeMap<PathBuf, PathBuf>) -> Result<Self> {
        let top = SourceItem {
            name: Vec::new(),
            attributes: Attributes::new(Kind::Folder, 0),
            parent: 0,
            end: 1,
        };
        let mut items = vec![top];
        let mut locals = vec![PathBuf::new()];
        let mut known = HashMap::from([(Path::new(""), 0)]);
        for (below, local) in entries {
            let found = fs::metadata(local).map_err(cannot_read(local))?;
            let attributes = attributes(&found).ok_or_else(|| {
                Error::invalid(format!("{} is neither a file nor a folder", local.display()))
            })?;
            let missing: Vec<_> =
                below.ancestors().take_while(|up| !known.contains_key(up)).collect();
            for path in missing.into_iter().rev() {
                let parent = path.parent().and_then(|parent| known.get(parent).copied());
                let parent = parent.filter(|&at| items[at].attributes.kind == Kind::Folder);
                let Some((parent, name)) = parent.zip(path.file_name()) else {
                    return Err(Error::invalid(format!("{} is in no folder", below.display())));
                };
                let attributes =
                    if path == below { attributes } else { Attributes::new(Kind::Folder, 0) };
                known.insert(path, items.len());
                items.push(SourceItem {
                    name: checked_name(name)?,
                    attributes,
                    parent,
                    end: items.len() + 1,
                });
                locals.push(local.clone());
            }
        }
        Self::new(Origin::Listed(locals), items, Vec::new())
    }

    fn new(
        origin: Origin<'a>,
        mut items: Vec<SourceItem>,
        skipped: Vec<(PathBuf, &'static str)>,
    ) -> Result<Self> {
        if u32::try_from(items.len()).is_err() {
            return Err(Error::invalid("one put takes fewer than 2^32 files"));
        }
        // Children come after their parents, so one pass from the back gives each folder the end of
        // its last descendant.
        for at in (1..items.len()).rev() {
            let parent = items[at].parent;
            let end = items[at].end;
            items[parent].end = items[parent].end.max(end);
        }
        Ok(Self { origin, items, skipped })
    }

    /// Returns how many files, folders and bytes the source has.
    pub fn totals(&self) -> Totals {
        Totals::of(self.items.iter().map(|item| &item.attributes))
    }

    /// Returns the items directly in a folder.
    pub(crate) fn children(&self, folder: usize) -> impl Iterator<Item = usize> {
        let inside = move |at: usize| (at < self.items[folder].end).then_some(at);
        std::iter::successors(inside(folder + 1), move |&child| inside(self.items[child].end))
    }

    /// Opens a file's content, or a link's target.
    pub(crate) fn open(&self, item: usize) -> Result<Content<'a>> {
        let attributes = self.items[item].attributes;
        let (path, reader): (_, io::Result<Box<dyn Read>>) = match &self.origin {
            Origin::Bytes(bytes) => (PathBuf::new(), Ok(Box::new(*bytes))),
            Origin::Listed(paths) => {
                (paths[item].clone(), open_local(&paths[item], attributes, true))
            }
            Origin::Local(top) => {
                let above = std::iter::successors(Some(item), |&at| Some(self.items[at].parent));
                let names: Vec<_> =
                    above.take_while(|&at| at > 0).map(|at| &self.items[at].name).collect();
                let mut path = top.clone();
                path.extend(names.iter().rev().map(|name| std::ffi::OsStr::from_bytes(name)));
                let reader = open_local(&path, attributes, item == 0);
                (path, reader)
            }
        };
        Ok(Content {
            reader: reader.map_err(cannot_read(&path))?,
            left: attributes.size,
            path,
            attributes,
        })
    }
}

fn sorted_names(folder: &Path) -> io::Result<Vec<OsString>> {
    let mut names: Vec<_> =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
    names.sort();
    Ok(names)
}

fn open_local(path: &Path, attributes: Attributes, follow: bool) -> io::Result<Box<dyn Read>> {
    if attributes.kind == Kind::Symlink {
        return Ok(Box::new(io::Cursor::new(fs::read_link(path)?.into_os_string().into_vec())));
    }
    // The file may have become a link or a pipe since the scan, and must then be neither followed
    // nor waited for.
    let flags = OFlags::NONBLOCK | if follow { OFlags::empty() } else { OFlags::NOFOLLOW };
    let file = File::options().read(true).custom_flags(flags.bits() as i32).open(path)?;
    Ok(Box::new(io::BufReader::with_capacity(attributes.size.clamp(1, 1 << 20) as usize, file)))
}

/// Reads a file's content, and fails if that is no longer as the scan found it.
pub(crate) struct Content<'a> {
    reader: Box<dyn Read + 'a>,
    left: u64,
    path: PathBuf,
    attributes: Attributes,
}

impl Content<'_> {
    fn was_modified(&self) -> bool {
        let Attributes { kind, seconds, nanoseconds, .. } = self.attributes;
        let differs =
            |now: Metadata| (now.mtime(), now.mtime_nsec()) != (seconds, nanoseconds.into());
        kind == Kind::File && fs::metadata(&self.path).is_ok_and(differs)
    }

    /// Appends up to `most` bytes to `buffer`.
    pub fn read(&mut self, most: u64, buffer: &mut Vec<u8>) -> Result<()> {
        let wanted = most.min(self.left);
        self.left -= wanted;
        // At the end, asking for one more byte shows whether the file has grown.
        let mut limited = (&mut self.reader).take(wanted + u64::from(self.left == 0));
        let read = limited.read_to_end(buffer).map_err(cannot_read(&self.path))? as u64;
        if read != wanted || (self.left == 0 && self.was_modified()) {
            let path = self.path.display();
            return Err(Error::other(format!("{path} changed while it was read; try again")));
        }
        Ok(())
    }
}
