//! Writing a tree of the vault to local disk.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::FileType;
use veilram_destination::{FileAttributes, TreeWriter};
use veilram_error::Result;

use crate::attempt::{Attempt, Fault};
use crate::format::{Blob, Kind, MOUNTER, StoredXattrs, decode};
use crate::nodes::{Chosen, FoundNode, NodeList, Piece, Walker, reading_place};
use crate::totals::{Progress, Totals};

/// The extended attributes of a tree, by their blobs.
type Xattrs = HashMap<Blob, StoredXattrs>;

/// Writes `tree`, whose folders come before what they hold, but for the files that the writer has
/// already. Returns what was written whole.
///
/// The content of a skipped file is fetched all the same, or the storage would learn its size.
pub(crate) fn extract(
    walker: &mut Walker<'_>,
    tree: &(impl NodeList + ?Sized),
    writer: &mut TreeWriter,
    progress: Progress<'_>,
) -> Attempt<Totals> {
    let (mut folders, mut present, mut missing) = (Vec::new(), Vec::new(), Vec::new());
    for (index, found) in tree.nodes().enumerate() {
        if found.attributes.is_folder() {
            writer.create_folder(&found.path, 0o700)?;
            folders.push(index);
        }
    }
    for (index, found) in tree.nodes().enumerate().filter(|(_, it)| !it.attributes.is_folder()) {
        let no_xattrs = Xattrs::new();
        let is_present =
            writer.has_already(&found.path, &to_local(&found, &no_xattrs), found.attributes.size);
        if is_present { &mut present } else { &mut missing }.push(index);
    }
    let (firsts, links) = find_links(tree, &present, missing);
    let (special, mut files): (Vec<_>, Vec<_>) =
        firsts.into_iter().partition(|&index| tree.at(index).attributes.kind.is_special());
    let all = folders.iter().chain(&files).chain(&special);
    let xattrs = read_xattrs(walker, all.filter_map(|&at| tree.at(at).attributes.extra.xattrs))?;
    files.sort_by_cached_key(|&index| reading_place(&tree.at(index)));
    let is_whole = write_files(walker, &Chosen(tree, &files), &xattrs, writer, progress)?;
    let mut written = folders.clone();
    for (index, is_whole) in files.into_iter().zip(is_whole) {
        if is_whole {
            written.push(index);
        } else {
            walker.lose(&tree.at(index).path)?;
        }
    }
    for found in Chosen(tree, &special).nodes() {
        let attributes = to_local(&found, &xattrs);
        writer.create_special(
            &found.path,
            attributes.kind,
            found.attributes.posix_or_default(0).device,
        )?;
        writer.set_attributes(&found.path, &attributes)?;
    }
    for (first, index) in links {
        let (first, link) = (tree.at(first), tree.at(index));
        if walker.losses.as_ref().is_some_and(|lost| lost.contains(&first.path)) {
            walker.lose(&link.path)?;
        } else {
            writer.create_hard_link(&link.path, &first.path, &to_local(&first, &xattrs))?;
            written.push(index);
        }
    }
    writer.publish_files()?;
    for folder in folders.iter().rev().map(|&index| tree.at(index)) {
        writer.set_attributes(&folder.path, &to_local(&folder, &xattrs))?;
    }
    written.retain(|&index| !writer.is_skipped(&tree.at(index).path));
    Ok(totals_of(&Chosen(tree, &written)))
}

fn totals_of(list: &impl NodeList) -> Totals {
    let mut totals = Totals::default();
    list.nodes().for_each(|found| totals += Totals::of([&found.attributes]));
    totals
}

/// Splits the `missing` files into those to write, and pairs of a file and another name for it.
fn find_links(
    tree: &(impl NodeList + ?Sized),
    present: &[usize],
    missing: Vec<usize>,
) -> (Vec<usize>, Vec<(usize, usize)>) {
    let key_of = |found: &FoundNode| match found.attributes.is_linked() {
        true => Some(found.node.unlinked_name()),
        false => found.attributes.link_key(),
    };
    let mut groups: HashMap<_, (usize, u32)> = HashMap::new();
    for &index in present.iter().chain(&missing) {
        if let Some(key) = key_of(&tree.at(index)) {
            groups.entry(key).or_insert((index, 0)).1 += 1;
        }
    }
    let (mut firsts, mut links) = (Vec::new(), Vec::new());
    for index in missing {
        let found = tree.at(index);
        // With more names than the file had, the tree holds two backups of it, which have to stay apart.
        let most = found.attributes.extra.link.map_or(u32::MAX, |link| link.names);
        match key_of(&found).map(|key| groups[&key]) {
            Some((first, names)) if names <= most && first != index => links.push((first, index)),
            _ => firsts.push(index),
        }
    }
    (firsts, links)
}

fn read_xattrs(walker: &mut Walker<'_>, blobs: impl Iterator<Item = Blob>) -> Attempt<Xattrs> {
    let mut blobs: Vec<_> = blobs.collect();
    blobs.sort_by_key(|blob| (blob.stream, blob.offset));
    blobs.dedup();
    let mut xattrs = Xattrs::new();
    for some in blobs.chunks(walker.limits.batch()) {
        for (&blob, bytes) in some.iter().zip(walker.blobs(some)?) {
            match bytes {
                Some(bytes) => drop(xattrs.insert(blob, decode(&bytes)?.0)),
                None if walker.losses.is_some() => {}
                None => return Err(Fault::Changed),
            }
        }
    }
    Ok(xattrs)
}

/// Returns for each file whether the vault had all of it. Only a salvage goes on if it had not.
fn write_files(
    walker: &mut Walker<'_>,
    files: &impl NodeList,
    xattrs: &Xattrs,
    writer: &mut TreeWriter,
    progress: Progress<'_>,
) -> Attempt<Vec<bool>> {
    let total = totals_of(files).bytes;
    let is_salvage = walker.losses.is_some();
    let mut is_whole = vec![true; files.count()];
    let mut done = 0;
    let mut current: Option<(usize, Output<'_>)> = None;
    let fetched = walker.contents_within(files, 0..u64::MAX, |at, piece| {
        if let Some((_, previous)) = current.take_if(|(open, _)| *open != at) {
            previous.finish(writer, xattrs)?;
        }
        let (_, output) = match &mut current {
            Some(open) => open,
            None => current.insert((at, Output::create(files.at(at), writer)?)),
        };
        if let Piece::Gone = piece {
            is_whole[at] = false;
            output.is_lost = true;
            return if is_salvage { Ok(()) } else { Err(Fault::Changed) };
        }
        done += output.write(&piece, writer)?;
        progress(done, total);
        Ok(())
    });
    if let Some((_, mut last)) = current {
        // A salvage keeps what it wrote before a failure, so a file that was cut short has to go.
        last.is_lost |= fetched.is_err() && last.length < last.found.attributes.size;
        let finished = last.finish(writer, xattrs);
        return fetched.and(finished.map(|()| is_whole).map_err(Fault::Failed));
    }
    fetched.map(|()| is_whole)
}

/// Where the content of one file or link goes.
enum Sink {
    File(BufWriter<File>),
    LinkTarget(Vec<u8>),
    /// The entry is skipped.
    Nowhere,
}

struct Output<'a> {
    found: Cow<'a, FoundNode>,
    sink: Sink,
    /// The bytes that were written so far.
    length: u64,
    /// A part of the content is missing.
    is_lost: bool,
}

fn append(file: &mut BufWriter<File>, piece: &Piece<'_>, end: u64) -> io::Result<()> {
    if !matches!(piece, Piece::Zeros(_)) {
        return piece.write_to(file).map(drop);
    }
    file.flush()?;
    file.get_ref().set_len(end)?;
    file.seek(SeekFrom::Start(end)).map(drop)
}

impl<'a> Output<'a> {
    fn create(found: Cow<'a, FoundNode>, writer: &mut TreeWriter) -> Result<Self> {
        let buffer_size = found.attributes.size.min(1 << 20) as usize;
        let sink = match found.attributes.kind {
            Kind::Symlink => Sink::LinkTarget(Vec::new()),
            _ => (writer.create_file(&found.path, 0o600)?).map_or(Sink::Nowhere, |file| {
                Sink::File(BufWriter::with_capacity(buffer_size, file))
            }),
        };
        Ok(Self { found, sink, length: 0, is_lost: false })
    }

    /// Writes one piece, and returns its length.
    fn write(&mut self, piece: &Piece<'_>, writer: &mut TreeWriter) -> Result<u64> {
        let length = match *piece {
            Piece::Bytes(bytes) => bytes.len() as u64,
            Piece::Zeros(length) => length,
            Piece::Gone => 0,
        };
        self.length += length;
        let written = match &mut self.sink {
            Sink::File(file) if !self.is_lost => append(file, piece, self.length),
            Sink::LinkTarget(target) => piece.write_to(target).map(drop),
            _ => Ok(()),
        };
        if written.is_err()
            && let Sink::File(file) = std::mem::replace(&mut self.sink, Sink::Nowhere)
        {
            writer.finish_file(&self.found.path, file.into_parts().0, written)?;
        }
        Ok(length)
    }

    fn finish(self, writer: &mut TreeWriter, xattrs: &Xattrs) -> Result<()> {
        let path = &self.found.path;
        match self.sink {
            Sink::File(file) if self.is_lost => {
                drop(file.into_parts());
                return writer.remove_file(path);
            }
            Sink::File(mut file) => {
                let written = file.flush();
                writer.finish_file(path, file.into_parts().0, written)?;
            }
            Sink::LinkTarget(target) if !self.is_lost => {
                writer.create_link(path, Path::new(OsStr::from_bytes(&target)))?;
            }
            _ => return Ok(()),
        }
        writer.set_attributes(path, &to_local(&self.found, xattrs))
    }
}

fn to_local<'a>(found: &FoundNode, xattrs: &'a Xattrs) -> FileAttributes<'a> {
    let attributes = &found.attributes;
    let shown = attributes.posix_or_default(0);
    let (user, group) = attributes.known_owner();
    FileAttributes {
        kind: attributes.kind.file_type(),
        mode: attributes.mode,
        modified: (attributes.seconds, attributes.nanoseconds),
        user,
        group,
        is_foreign: [shown.user, shown.group] != [MOUNTER; 2],
        xattrs: attributes
            .extra
            .xattrs
            .map_or(Some(&[]), |blob| xattrs.get(&blob).map(|all| &all[..])),
    }
}

impl Kind {
    fn file_type(self) -> FileType {
        match self {
            Self::File => FileType::RegularFile,
            Self::Folder => FileType::Directory,
            Self::Symlink => FileType::Symlink,
            Self::Pipe => FileType::Fifo,
            Self::Socket => FileType::Socket,
            Self::CharDevice => FileType::CharacterDevice,
            Self::BlockDevice => FileType::BlockDevice,
        }
    }
}
