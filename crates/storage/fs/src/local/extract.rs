//! Writing a tree of the vault to local disk.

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
use crate::nodes::{FoundNode, Piece, Walker, sort_for_reading};
use crate::totals::{Progress, Totals};

/// The extended attributes of a tree, by their blobs.
type Xattrs = HashMap<Blob, StoredXattrs>;

/// Writes `tree`, whose folders come before what they hold, but for the files that the writer has
/// already. Returns what was written whole.
///
/// The content of a skipped file is fetched all the same, or the storage would learn its size.
pub(crate) fn extract(
    walker: &mut Walker<'_>,
    tree: &[FoundNode],
    writer: &mut TreeWriter,
    progress: Progress<'_>,
) -> Attempt<Totals> {
    let (folders, others): (Vec<_>, Vec<_>) = tree.iter().partition(|it| it.attributes.is_folder());
    for folder in &folders {
        writer.create_folder(&folder.path, 0o700)?;
    }
    let mut present = Vec::new();
    let mut missing = Vec::new();
    for found in others {
        let is_present = writer.has_already(
            &found.path,
            &to_local(found, &Xattrs::new()),
            found.attributes.size,
        );
        if is_present { &mut present } else { &mut missing }.push(found);
    }
    let (firsts, links) = find_links(&present, missing);
    let (special, mut files): (Vec<_>, Vec<_>) =
        firsts.into_iter().partition(|it| it.attributes.kind.is_special());
    let xattrs = read_xattrs(walker, folders.iter().chain(&files).chain(&special).copied())?;
    sort_for_reading(&mut files);
    let is_whole = write_files(walker, &files, &xattrs, writer, progress)?;
    let mut written = folders.clone();
    for (file, is_whole) in files.into_iter().zip(is_whole) {
        if is_whole {
            written.push(file);
        } else {
            walker.lose(&file.path)?;
        }
    }
    for found in special {
        let attributes = to_local(found, &xattrs);
        writer.create_special(
            &found.path,
            attributes.kind,
            found.attributes.posix_or_default(0).device,
        )?;
        writer.set_attributes(&found.path, &attributes)?;
    }
    for (first, link) in links {
        if walker.losses.as_ref().is_some_and(|lost| lost.contains(&first.path)) {
            walker.lose(&link.path)?;
        } else {
            writer.create_hard_link(&link.path, &first.path, &to_local(first, &xattrs))?;
            written.push(link);
        }
    }
    writer.publish_files()?;
    for folder in folders.iter().rev() {
        writer.set_attributes(&folder.path, &to_local(folder, &xattrs))?;
    }
    written.retain(|found| !writer.is_skipped(&found.path));
    Ok(Totals::of(written.iter().map(|found| &found.attributes)))
}

/// Splits the `missing` files into those to write, and pairs of a file and another name for it.
fn find_links<'a>(
    present: &[&'a FoundNode],
    missing: Vec<&'a FoundNode>,
) -> (Vec<&'a FoundNode>, Vec<(&'a FoundNode, &'a FoundNode)>) {
    let key_of = |found: &FoundNode| match found.attributes.is_linked() {
        true => Some(found.node.unlinked_name()),
        false => found.attributes.link_key(),
    };
    let mut groups: HashMap<_, (&FoundNode, u32)> = HashMap::new();
    for &found in present.iter().chain(&missing) {
        if let Some(key) = key_of(found) {
            groups.entry(key).or_insert((found, 0)).1 += 1;
        }
    }
    let (mut firsts, mut links) = (Vec::new(), Vec::new());
    for found in missing {
        // With more names than the file had, the tree holds two backups of it, which have to stay apart.
        let most = found.attributes.extra.link.map_or(u32::MAX, |link| link.names);
        match key_of(found).map(|key| groups[&key]) {
            Some((first, names)) if names <= most && !std::ptr::eq(first, found) => {
                links.push((first, found))
            }
            _ => firsts.push(found),
        }
    }
    (firsts, links)
}

fn read_xattrs<'a>(
    walker: &mut Walker<'_>,
    all: impl Iterator<Item = &'a FoundNode>,
) -> Attempt<Xattrs> {
    let mut blobs: Vec<_> = all.filter_map(|found| found.attributes.extra.xattrs).collect();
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
    files: &[&FoundNode],
    xattrs: &Xattrs,
    writer: &mut TreeWriter,
    progress: Progress<'_>,
) -> Attempt<Vec<bool>> {
    let total = Totals::of(files.iter().map(|file| &file.attributes)).bytes;
    let is_salvage = walker.losses.is_some();
    let mut is_whole = vec![true; files.len()];
    let mut done = 0;
    let mut current: Option<(usize, Output<'_>)> = None;
    let fetched = walker.contents(files, |at, piece| {
        if let Some((_, previous)) = current.take_if(|(open, _)| *open != at) {
            previous.finish(writer, xattrs)?;
        }
        let (_, output) = match &mut current {
            Some(open) => open,
            None => current.insert((at, Output::create(files[at], writer)?)),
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
    found: &'a FoundNode,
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
    fn create(found: &'a FoundNode, writer: &mut TreeWriter) -> Result<Self> {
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
        writer.set_attributes(path, &to_local(self.found, xattrs))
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
