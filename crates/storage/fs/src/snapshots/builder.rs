//! Walking a source beside the tree that it replaces, and building the new tree from the bottom up.
//!
//! Only the folders on the way to the present entry are in memory, and of each only its names.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use veilram_error::{Error, Remedy, Result, Skipped};

use super::folder_writer::FolderWriter;
use super::known::{Digest, KnownContent, shorten};
use super::page_cache::PageCache;
use super::previous::{Listing, Previous};
use super::reader::{BlobReader, encode_map};
use super::streams::Streams;
use crate::attempt::Fault;
use crate::commands::{Differences, FileSystem};
use crate::format::{Blob, CONTENT_STREAM, Fingerprint, NodeId};
use crate::local::{
    Describer, Selected, Selection, cannot_read, cause_of, read_xattrs, sorted_names, stamp,
};
use crate::model::{Attributes, Entry};
use crate::nodes::{FoundNode, Piece};
use crate::path::checked_name;
use crate::totals::{Progress, Totals};

/// A file of up to this size that changes while it is read is tried again, so many times in all.
const RETRIED_SIZE: u64 = 4 << 20;
const TRIES: u32 = 3;

/// What a walk has found.
#[derive(Clone, Debug, Default)]
pub(super) struct Findings {
    pub copied: Totals,
    pub all: Totals,
    pub skipped: Vec<Skipped>,
    pub left_out: Vec<(PathBuf, &'static str)>,
    /// Only a dry run lists these.
    pub differences: Differences,
}

pub(super) struct Builder<'b, 'a, 'j> {
    pub files: &'a FileSystem,
    pub source: &'b Selection<'b>,
    pub describer: Describer,
    pub allows_empty: bool,
    pub streams: &'b mut Streams<'a, 'j>,
    pub cache: &'b mut PageCache<'a>,
    pub previous: Previous,
    pub known: KnownContent,
    /// The files of which some names are still to come, by their groups' ids.
    pub linked: HashMap<[u8; 8], LinkedFile>,
    pub findings: Findings,
    pub progress: Progress<'b>,
}

pub(super) struct LinkedFile {
    fingerprint: Fingerprint,
    content: Blob,
    map_length: u32,
    names_left: u32,
}

/// A folder that is being walked.
struct Folder {
    below: PathBuf,
    entry: Entry,
    /// This is `None` if the folder could not be read, and so keeps all its previous entries.
    names: Option<std::vec::IntoIter<OsString>>,
    old: Listing,
    writer: FolderWriter,
}

enum Visited {
    Absent,
    Done(Entry),
    Entered(Folder),
}

/// A failure of the source ends one entry, and one of the vault the whole backup.
enum Failure {
    Source(io::Error),
    Vault(Error),
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::Source(cause)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Vault(error)
    }
}

impl Builder<'_, '_, '_> {
    /// Returns the top of the new tree.
    pub fn build(&mut self, old: Option<Entry>) -> Result<Entry> {
        let mut stack: Vec<Folder> = Vec::new();
        let mut visited = self.visit(PathBuf::new(), old)?;
        loop {
            match visited {
                Visited::Absent => {}
                Visited::Entered(folder) => stack.push(folder),
                Visited::Done(entry) => {
                    self.findings.all += Totals::of([&entry.attributes]);
                    let Some(folder) = stack.last_mut() else { return Ok(entry) };
                    folder.writer.push(entry, &mut |page| self.store_page(page))?;
                }
            }
            let mut folder = stack.pop().expect("a top that cannot be read is an error");
            visited = match self.visit_next(&mut folder)? {
                Some(visited) => {
                    stack.push(folder);
                    visited
                }
                None => {
                    let top = folder.writer.finish(&mut |page| self.store_page(page))?;
                    folder.entry.attributes.extra.content = Some(top);
                    Visited::Done(folder.entry)
                }
            };
        }
    }

    fn visit_next(&mut self, folder: &mut Folder) -> Result<Option<Visited>> {
        let below = |name: &[u8]| folder.below.join(OsStr::from_bytes(name));
        let Some(names) = &mut folder.names else {
            let old = folder.old.next_if(self.cache, |_| true)?;
            return old.map(|old| self.keep_previous(below(&old.name), old)).transpose();
        };
        let next = names.next();
        let next = next.as_ref().map(|name| name.as_bytes());
        while let Some(gone) =
            folder.old.next_if(self.cache, |name| next.is_none_or(|next| name < next))?
        {
            self.note(|differences| &mut differences.removed, &below(&gone.name));
        }
        let Some(name) = next else { return Ok(None) };
        let old = folder.old.next_if(self.cache, |other| other == name)?;
        self.visit(below(name), old).map(Some)
    }

    fn note(&mut self, list: fn(&mut Differences) -> &mut Vec<PathBuf>, below: &Path) {
        if self.streams.is_dry_run() {
            list(&mut self.findings.differences).push(Differences::shown(below));
        }
    }

    fn visit(&mut self, below: PathBuf, old: Option<Entry>) -> Result<Visited> {
        let local = self.source.local(&below);
        let mut tries = 1..TRIES;
        let cause = loop {
            let found = match self.source.select(&below)? {
                Selected::Taken(Ok(found)) => found,
                Selected::Taken(Err(cause)) => break cause,
                other => {
                    if let Selected::LeftOut(why) = other {
                        self.findings.left_out.push((local, why));
                    }
                    old.iter()
                        .for_each(|_| self.note(|differences| &mut differences.removed, &below));
                    return Ok(Visited::Absent);
                }
            };
            match self.take(&below, &found, old.as_ref()) {
                Ok(visited) => return Ok(visited),
                Err(Failure::Vault(error)) => return Err(error),
                Err(Failure::Source(_))
                    if found.len() <= RETRIED_SIZE && tries.next().is_some() => {}
                Err(Failure::Source(cause)) => break cause,
            }
        };
        if below.as_os_str().is_empty() {
            return Err(cannot_read(&local)(cause));
        }
        let old = old.filter(|_| cause.kind() != io::ErrorKind::NotFound);
        let fate = if old.is_some() { "; it keeps its previous version" } else { "" };
        self.findings
            .skipped
            .push(Skipped { path: local, cause: format!("{}{fate}", cause_of(&cause)) });
        old.map_or(Ok(Visited::Absent), |old| self.keep_previous(below, old))
    }

    fn take(
        &mut self,
        below: &Path,
        found: &Metadata,
        old: Option<&Entry>,
    ) -> Result<Visited, Failure> {
        let path = self.source.unfollowed(below);
        let name = below.file_name().map(checked_name).transpose();
        let name = name.map_err(|error| io::Error::other(error.to_string()))?.unwrap_or_default();
        let mut entry = Entry::new(&name, NodeId::default(), self.describer.attributes(found));
        let stamp = stamp(found);
        entry.attributes.extra.has_no_inode = true;
        entry.fingerprint = Some(Fingerprint { stamp, ..Fingerprint::default() });
        // Files of two file systems can have one stamp, so that counts only under the same name.
        let same = old.filter(|old| {
            old.fingerprint_at(entry.attributes.size).is_some_and(|it| it.stamp == stamp)
        });
        entry.attributes.extra.xattrs = match same {
            Some(same) => same.attributes.extra.xattrs,
            None => self.store_xattrs(&read_xattrs(&path)?)?,
        };
        if found.is_dir() {
            return self.enter(below, found, entry, old);
        }
        let is_copied = match same {
            Some(same) => {
                entry.take_content_of(same);
                false
            }
            None => self.find_or_store(&path, found, &mut entry)?,
        };
        let digest = |entry: &Entry| entry.fingerprint.map(|it| it.digest);
        let is_alike = old.is_some_and(|old| {
            old.attributes.plain() == entry.attributes.plain()
                && digest(old).is_none_or(|it| Some(it) == digest(&entry))
        });
        self.note_change(below, old, is_alike);
        if is_copied && !(is_alike && entry.attributes.size == 0) {
            self.findings.copied += Totals::of([&entry.attributes]);
        }
        Ok(Visited::Done(entry))
    }

    fn note_change(&mut self, below: &Path, old: Option<&Entry>, is_alike: bool) {
        match old {
            None => self.note(|differences| &mut differences.added, below),
            Some(_) if !is_alike => self.note(|differences| &mut differences.changed, below),
            Some(_) => {}
        }
    }

    fn enter(
        &mut self,
        below: &Path,
        found: &Metadata,
        entry: Entry,
        old: Option<&Entry>,
    ) -> Result<Visited, Failure> {
        let is_entered =
            !self.source.stays_on_file_system || self.describer.is_on_top_device(found);
        let names =
            if is_entered { sorted_names(&self.source.unfollowed(below))? } else { Vec::new() };
        if below.as_os_str().is_empty()
            && names.is_empty()
            && !self.allows_empty
            && self.previous.list(old).next_if(self.cache, |_| true)?.is_some()
        {
            let top = self.source.top.display();
            let message = format!("{top} is empty, and its backup is not; is its disk mounted?");
            return Err(Error::invalid(message).with_remedy(Remedy::AllowEmpty).into());
        }
        let was_folder = old.is_some_and(|old| old.attributes.is_folder());
        self.note_change(
            below,
            old,
            was_folder && old.is_some_and(|old| old.attributes.mode == entry.attributes.mode),
        );
        self.findings.copied.folders += u64::from(!was_folder);
        Ok(self.entered(below.to_owned(), entry, Some(names), old))
    }

    fn entered(
        &self,
        below: PathBuf,
        entry: Entry,
        names: Option<Vec<OsString>>,
        old: Option<&Entry>,
    ) -> Visited {
        let (names, writer) = (names.map(Vec::into_iter), FolderWriter::new(self.streams.limits));
        Visited::Entered(Folder { below, entry, names, old: self.previous.list(old), writer })
    }

    fn store_page(&mut self, bytes: &[u8]) -> Result<Blob> {
        let digest = shorten(blake3::hash(bytes));
        if let Some(&blob) = self.known.pages.get(&digest) {
            return Ok(blob);
        }
        let blob = self.streams.write_page(bytes)?;
        self.known.pages.insert(digest, blob);
        if !self.streams.is_dry_run() {
            self.cache.insert(blob, bytes);
        }
        Ok(blob)
    }

    /// Many files have the same extended attributes, so these are stored once, like pages.
    fn store_xattrs(&mut self, bytes: &[u8]) -> Result<Option<Blob>> {
        (!bytes.is_empty()).then(|| self.store_page(bytes)).transpose()
    }

    /// Gives the entry its content, and returns whether this run has stored that.
    fn find_or_store(
        &mut self,
        path: &Path,
        found: &Metadata,
        entry: &mut Entry,
    ) -> Result<bool, Failure> {
        let (attributes, stamp) = (entry.attributes, stamp(found));
        if attributes.kind.is_special() {
            entry.attributes.extra.content = Some(Blob { is_shared: true, ..Blob::default() });
            return Ok(true);
        }
        if self.take_from_other_name(entry) {
            return Ok(true);
        }
        let open = || BlobReader::open(path, found, attributes);
        if self.known.may_have_size(attributes.size) {
            let digest = read_all(&mut open()?, |_| Ok(()))?;
            let journal = &*self.streams.journal;
            if let Some(known) = self.known.find(digest, attributes.size, self.cache, journal)? {
                entry.take_content_of(&known);
                return Ok(false);
            }
        }
        let mut reader = open()?;
        let start = self.streams.end_of(CONTENT_STREAM);
        let digest = match self.streams.is_dry_run() && attributes.size > 0 {
            true => Digest::default(),
            false => read_all(&mut reader, |chunk| {
                (self.progress)(self.streams.end_of(CONTENT_STREAM).offset, 0);
                self.streams.write_content(chunk)
            })?,
        };
        let (content, map_length) = (self.content_since(start), reader.map_length);
        let fingerprint = Fingerprint { stamp, digest };
        entry.set_content(Some(content), map_length, digest);
        if let Some(link) = attributes.extra.link {
            let names_left = link.names - 1;
            self.linked
                .insert(link.id, LinkedFile { fingerprint, content, map_length, names_left });
        }
        if !self.streams.is_dry_run() {
            self.streams.journal.note(entry.clone());
        }
        Ok(true)
    }

    /// Gives a hard link the content that this run has stored under another name, if it has.
    fn take_from_other_name(&mut self, entry: &mut Entry) -> bool {
        let Some(link) = entry.attributes.extra.link else { return false };
        let stamp = entry.fingerprint.map(|it| it.stamp);
        let file = self.linked.remove(&link.id).filter(|it| Some(it.fingerprint.stamp) == stamp);
        let Some(file) = file else { return false };
        entry.set_content(Some(file.content), file.map_length, file.fingerprint.digest);
        if file.names_left > 1 {
            self.linked.insert(link.id, LinkedFile { names_left: file.names_left - 1, ..file });
        }
        true
    }

    /// An empty blob is the same every night, so that its page can be.
    fn content_since(&self, start: Blob) -> Blob {
        match self.streams.end_of(CONTENT_STREAM).offset - start.offset {
            0 => Blob { is_shared: true, ..Blob::default() },
            length => Blob { length, ..start },
        }
    }

    /// Takes an entry of the previous tree into the new one. What no backup wrote is copied.
    fn keep_previous(&mut self, below: PathBuf, old: Entry) -> Result<Visited> {
        let mut entry = old.clone();
        if !old.attributes.is_backed_up() {
            entry = Entry::new(&old.name, old.node, old.attributes.without_inode());
            let xattrs =
                old.attributes.extra.xattrs.map(|blob| self.files.read(|walker| walker.blob(blob)));
            entry.attributes.extra.xattrs =
                self.store_xattrs(&xattrs.transpose()?.unwrap_or_default())?;
        }
        if old.attributes.is_folder() {
            return Ok(self.entered(below, entry, None, Some(&old)));
        }
        if !old.attributes.is_backed_up() && !self.streams.is_dry_run() {
            self.copy_content(&old, &mut entry.attributes)?;
        }
        Ok(Visited::Done(entry))
    }

    fn copy_content(&mut self, old: &Entry, new: &mut Attributes) -> Result<()> {
        let start = self.streams.end_of(CONTENT_STREAM);
        let mut spans: Vec<std::ops::Range<u64>> = Vec::new();
        let mut done = 0;
        let files = self.files;
        let mut copy = |piece: Piece<'_>| match piece {
            Piece::Gone => {
                Err(Error::other("others changed a file that the backup had to keep; try again"))
            }
            Piece::Zeros(length) => {
                done += length;
                Ok(())
            }
            Piece::Bytes(bytes) => {
                let start = spans.pop_if(|last| last.end == done).map_or(done, |last| last.start);
                done += bytes.len() as u64;
                spans.extend((start < done).then_some(start..done));
                self.streams.write_content(bytes)
            }
        };
        if !old.attributes.kind.is_special() {
            let file = FoundNode::of(PathBuf::new(), old);
            files.read(|walker| {
                walker.contents(&[&file], |_, piece| copy(piece).map_err(Fault::Failed))
            })?;
        }
        if self.content_since(start).length < old.attributes.size {
            let map = encode_map(&spans);
            new.extra.map_length = map.len() as u32;
            self.streams.write_content(&map)?;
        }
        new.extra.content = Some(self.content_since(start));
        Ok(())
    }
}

impl Entry {
    fn take_content_of(&mut self, other: &Self) {
        let extra = other.attributes.extra;
        self.set_content(
            extra.content,
            extra.map_length,
            other.fingerprint.unwrap_or_default().digest,
        );
    }

    fn set_content(&mut self, content: Option<Blob>, map_length: u32, digest: Digest) {
        self.attributes.extra.content = content;
        self.attributes.extra.map_length = map_length;
        self.fingerprint.iter_mut().for_each(|own| own.digest = digest);
    }
}

fn read_all(
    reader: &mut BlobReader,
    mut take: impl FnMut(&[u8]) -> Result<()>,
) -> Result<Digest, Failure> {
    let (mut hasher, mut chunk) = (blake3::Hasher::new(), Vec::new());
    loop {
        let is_last = reader.next(&mut chunk)?;
        hasher.update(&chunk);
        take(&chunk)?;
        if is_last {
            // Else a file with holes could pass for one whose last bytes are its map.
            return Ok(shorten(hasher.update(&reader.map_length.to_le_bytes()).finalize()));
        }
    }
}
