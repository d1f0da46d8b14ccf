//! Writing a tree of the vault to local disk.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use veilram_destination::TreeWriter;
use veilram_error::Result;

use crate::attempt::{Attempt, Fault};
use crate::format::{Kind, MOUNTER};
use crate::nodes::{FoundNode, Piece, Walker};
use crate::totals::{Progress, Totals};

/// Writes `tree`, whose folders come before what they hold. Returns what was written whole.
///
/// The content of a skipped file is fetched all the same, or the storage would learn its size.
pub(crate) fn extract(
    walker: &mut Walker<'_>,
    tree: &[FoundNode],
    writer: &mut TreeWriter,
    progress: Progress<'_>,
) -> Attempt<Totals> {
    let mut folders = Vec::new();
    let mut files = Vec::new();
    for found in tree {
        match found.attributes.kind {
            Kind::Folder => folders.push(found),
            Kind::File | Kind::Symlink => files.push(found),
            _ => writer.skip(&found.path, "only a mount can show a pipe, a socket or a device"),
        }
    }
    for folder in &folders {
        writer.create_folder(&folder.path, 0o700)?;
    }
    let is_whole = write_files(walker, &files, writer, progress)?;
    for folder in folders.iter().rev() {
        set_attributes(writer, folder)?;
    }
    let mut written = folders;
    for (file, is_whole) in files.into_iter().zip(is_whole) {
        if is_whole {
            written.push(file);
        } else {
            walker.lose(&file.path)?;
        }
    }
    written.retain(|found| !writer.is_skipped(&found.path));
    Ok(Totals::of(written.iter().map(|found| &found.attributes)))
}

/// Returns for each file whether the vault had all of it. Only a salvage goes on if it had not.
fn write_files(
    walker: &mut Walker<'_>,
    files: &[&FoundNode],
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
            previous.finish(writer)?;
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
        let finished = last.finish(writer);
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

    fn finish(self, writer: &mut TreeWriter) -> Result<()> {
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
        set_attributes(writer, self.found)
    }
}

fn set_attributes(writer: &mut TreeWriter, found: &FoundNode) -> Result<()> {
    let attributes = &found.attributes;
    // The copy belongs to this user, so another user's set-id program must lose those bits.
    let is_ours = attributes.posix.is_none_or(|posix| [posix.user, posix.group] == [MOUNTER; 2]);
    let mode = match attributes.kind {
        Kind::Symlink => None,
        Kind::File if !is_ours => Some(attributes.mode & 0o1777),
        _ => Some(attributes.mode),
    };
    writer.set_attributes(&found.path, (attributes.seconds, attributes.nanoseconds), mode)
}
