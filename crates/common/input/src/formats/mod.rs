//! Files that are not plain text. Compressed ones are unpacked, and the others are turned into CSV as they are read.
//! So all limits and rules apply to their content. A format is known by its first bytes, and not by its name.

mod number;
mod ods;
mod parquet;
mod sheet;
mod workbook;
mod xlsx;

use std::io::{self, Cursor, PipeReader, PipeWriter, Read};
use std::path::Path;
use std::thread::JoinHandle;

use bytes::Bytes;
use veilram_error::{Error, Result};
use veilram_system::files::cannot;

use crate::{Dialect, make_room};

pub(crate) type Text = Box<dyn Read + Send>;
pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The most bytes of a workbook, packed or unpacked, and of a Parquet file that comes through a pipe or is compressed.
const MOST_BYTES: u64 = 2 << 30;

/// Returns the first bytes, and the whole stream.
fn peek(mut bytes: Text) -> io::Result<(Vec<u8>, Text)> {
    let mut start = Vec::new();
    (&mut bytes).take(5).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(bytes))))
}

/// Returns the text of a file, and whether that is CSV which was made here.
pub(crate) fn open(
    name: &Path,
    bytes: Text,
    is_file: bool,
    dialect: &Dialect,
) -> Result<(Text, bool)> {
    let unpack = |bytes| {
        let (start, bytes) = peek(bytes)?;
        let (unpacked, is_file): (Text, _) = match start[..] {
            [0x1f, 0x8b, ..] => (Box::new(flate2::read::MultiGzDecoder::new(bytes)), false),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                (Box::new(zstd::Decoder::new(bytes)?), false)
            }
            _ => (bytes, is_file),
        };
        peek(unpacked).map(|(start, bytes)| (start, bytes, is_file))
    };
    let (start, bytes, is_file) = unpack(bytes).map_err(|cause| unreadable(name, cause))?;
    let refuse = |why: &str| Err(Error::invalid(format!("{} {why}", name.display())));
    let (wanted, has_header) = (dialect.sheet.clone(), !dialect.has_no_header);
    let csv = match &start[..] {
        [b'P', b'K', 3, 4, ..] => {
            let bytes = whole(name, bytes)?;
            convert(move |to| sheet::write(bytes, wanted.as_deref(), to))
        }
        [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            return refuse(
                "is a workbook of old Excel, or has a password; save it as .xlsx without one",
            );
        }
        b"PAR1\x15" if is_file => {
            let file = std::fs::File::open(name).map_err(cannot("read", name))?;
            convert(move |to| parquet::write(file, has_header, to))
        }
        b"PAR1\x15" => {
            let bytes = whole(name, bytes)?;
            convert(move |to| parquet::write(bytes, has_header, to))
        }
        _ => return Ok((bytes, false)),
    };
    Ok((csv?, true))
}

/// Returns the error for a failed read. Whatever the system has not caused is a fault of the file.
pub(crate) fn unreadable(name: &Path, cause: io::Error) -> Error {
    match cause.raw_os_error() {
        Some(_) => cannot("read", name)(cause),
        None => Error::invalid(format!("{} cannot be read: {cause}", name.display())),
    }
}

fn whole(name: &Path, mut bytes: Text) -> Result<Bytes> {
    const STEP: u64 = 1 << 20;
    let mut all = Vec::new();
    while all.len() as u64 <= MOST_BYTES {
        make_room(&mut all, STEP as usize)?;
        if (&mut bytes).take(STEP).read_to_end(&mut all).map_err(|cause| unreadable(name, cause))?
            == 0
        {
            return Ok(all.into());
        }
    }
    Err(Error::invalid(format!("{} has more than 2 GiB; save it as CSV", name.display())))
}

/// What a thread writes. Its failure takes the place of the end, so a part never passes for the whole.
struct Converted {
    pipe: PipeReader,
    thread: Option<JoinHandle<Result<(), Failure>>>,
}

pub(crate) fn convert(
    write: impl FnOnce(PipeWriter) -> Result<(), Failure> + Send + 'static,
) -> Result<Text> {
    let start = || {
        let (pipe, to) = io::pipe()?;
        Ok(Converted { pipe, thread: Some(std::thread::Builder::new().spawn(|| write(to))?) })
    };
    Ok(Box::new(start().map_err(|cause| Error::io("cannot start a thread", cause))?))
}

impl Read for Converted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.pipe.read(buffer)?;
        match self.thread.take_if(|_| count == 0 && !buffer.is_empty()).map(JoinHandle::join) {
            Some(Ok(Err(failure))) => Err(io::Error::other(failure.to_string())),
            Some(Err(_)) => Err(io::Error::other("it is damaged")),
            _ => Ok(count),
        }
    }
}
