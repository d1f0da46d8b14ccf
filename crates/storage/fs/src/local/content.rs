//! Reading a local file, and noticing if it is no longer as it was found.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::format::Kind;
use crate::model::Attributes;

/// A file's content, or a link's target.
pub(crate) struct Content<'a> {
    reader: Reader<'a>,
    position: u64,
    attributes: Attributes,
}

enum Reader<'a> {
    File(BufReader<File>),
    Bytes(Cursor<Cow<'a, [u8]>>),
}

fn changed() -> io::Error {
    io::Error::other("it changed while it was read")
}

impl<'a> Content<'a> {
    pub fn of_bytes(bytes: Cow<'a, [u8]>, attributes: Attributes) -> Self {
        Self { reader: Reader::Bytes(Cursor::new(bytes)), position: 0, attributes }
    }

    pub fn open(path: &Path, attributes: Attributes, follow: bool) -> io::Result<Self> {
        if attributes.kind == Kind::Symlink {
            let target = fs::read_link(path)?.into_os_string().into_vec();
            return Ok(Self::of_bytes(target.into(), attributes));
        }
        // The file may have become a link or a pipe since it was found, and must then be neither
        // followed nor waited for.
        let flags = OFlags::NONBLOCK | if follow { OFlags::empty() } else { OFlags::NOFOLLOW };
        let file = File::options().read(true).custom_flags(flags.bits() as i32).open(path)?;
        let reader = BufReader::with_capacity(attributes.size.clamp(1, 1 << 20) as usize, file);
        Ok(Self { reader: Reader::File(reader), position: 0, attributes })
    }

    /// Returns the ranges that are no holes, if the file has any holes.
    pub fn data_spans(&mut self) -> io::Result<Option<Vec<Range<u64>>>> {
        let size = self.attributes.size;
        let Reader::File(reader) = &mut self.reader else { return Ok(None) };
        let file = reader.get_ref();
        if file.metadata()?.blocks() * 512 >= size {
            return Ok(None);
        }
        let mut spans = Vec::new();
        let mut end = 0;
        while end < size {
            let start = match rustix::fs::seek(file, rustix::fs::SeekFrom::Data(end)) {
                Err(Errno::NXIO) => break,
                start => start?,
            };
            end = rustix::fs::seek(file, rustix::fs::SeekFrom::Hole(start))?.min(size);
            spans.extend((start < end).then_some(start..end));
        }
        reader.seek(SeekFrom::Start(self.position))?;
        let data: u64 = spans.iter().map(|span| span.end - span.start).sum();
        Ok((data < size).then_some(spans))
    }

    /// Appends the bytes of `range` to `buffer`.
    pub fn read(&mut self, range: Range<u64>, buffer: &mut Vec<u8>) -> io::Result<()> {
        let length = range.end - range.start;
        if self.read_some(range, buffer)? == length { Ok(()) } else { Err(changed()) }
    }

    fn read_some(&mut self, range: Range<u64>, buffer: &mut Vec<u8>) -> io::Result<u64> {
        fn read(
            from: &mut (impl Read + Seek),
            skip: i64,
            most: u64,
            to: &mut Vec<u8>,
        ) -> io::Result<usize> {
            from.seek_relative(skip)?;
            from.take(most).read_to_end(to)
        }
        let (skip, most) = (range.start as i64 - self.position as i64, range.end - range.start);
        buffer.reserve(most as usize);
        let length = match &mut self.reader {
            Reader::File(file) => read(file, skip, most, buffer)?,
            Reader::Bytes(bytes) => read(bytes, skip, most, buffer)?,
        };
        self.position = range.start + length as u64;
        Ok(length as u64)
    }

    /// Fails if the file has grown or was modified. Call it after the last read.
    pub fn check_unchanged(&mut self) -> io::Result<()> {
        let Attributes { size, seconds, nanoseconds, .. } = self.attributes;
        let mut is_same = self.read_some(size..size + 1, &mut Vec::new())? == 0;
        if let Reader::File(file) = &self.reader {
            let now = file.get_ref().metadata()?;
            is_same &= (now.mtime(), now.mtime_nsec()) == (seconds, nanoseconds.into());
        }
        if is_same { Ok(()) } else { Err(changed()) }
    }
}
