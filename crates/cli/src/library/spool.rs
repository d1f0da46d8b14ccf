//! Where a fetch waits until it is whole.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use veilram_error::Result;
use veilram_system::files::cannot;

/// A segment is smaller than FAT32's limit for a file. This is also the most room that is taken
/// twice while the spool is copied out.
const SEGMENT_BYTES: u64 = 1 << 30;

/// Bytes in temporary files that have no names, so that nothing stays however the process ends.
pub struct Spool {
    folder: PathBuf,
    segment_bytes: u64,
    /// A segment is `None` once it has been copied out.
    segments: Vec<Option<File>>,
    position: u64,
}

impl Spool {
    /// Makes an empty spool, and fails at once if it cannot write in `folder`.
    pub fn new(folder: &Path) -> Result<Self> {
        let first = tempfile::tempfile_in(folder).map_err(cannot("write in", folder))?;
        let segments = vec![Some(first)];
        Ok(Self { folder: folder.to_owned(), segment_bytes: SEGMENT_BYTES, segments, position: 0 })
    }

    /// Copies a range to `target`, and frees the segments before it. Ranges have to come in order.
    pub fn copy_out(&mut self, offset: u64, size: u64, target: &mut impl Write) -> io::Result<()> {
        let end = offset + size;
        let mut position = offset;
        while position < end {
            let index = (position / self.segment_bytes) as usize;
            self.segments.iter_mut().take(index).for_each(|segment| *segment = None);
            let segment = self.segments.get(index).and_then(Option::as_ref);
            let mut segment = segment.ok_or(io::ErrorKind::UnexpectedEof)?;
            segment.seek(SeekFrom::Start(position % self.segment_bytes))?;
            match io::copy(&mut segment.take(end - position), target)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                copied => position += copied,
            }
        }
        Ok(())
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let index = (self.position / self.segment_bytes) as usize;
        let offset = self.position % self.segment_bytes;
        while self.segments.len() <= index {
            self.segments.push(Some(tempfile::tempfile_in(&self.folder)?));
        }
        let segment = self.segments[index].as_ref().ok_or(io::ErrorKind::InvalidInput)?;
        let length = bytes.len().min((self.segment_bytes - offset) as usize);
        let written = segment.write_at(&bytes[..length], offset)?;
        self.position += written as u64;
        Ok(written)
    }

    /// A network file system reports a failed write only here, since the segments are read back
    /// before they are closed.
    fn flush(&mut self) -> io::Result<()> {
        let close_copy = |segment: &File| veilram_system::files::close(segment.try_clone()?);
        self.segments.iter().flatten().try_for_each(close_copy)
    }
}

impl Seek for Spool {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Start(position) = to else { return Err(io::ErrorKind::Unsupported.into()) };
        self.position = position;
        Ok(position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_cross_segments_and_free_those_before_them() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool { segment_bytes: 7, ..Spool::new(folder.path()).unwrap() };
        let bytes: Vec<u8> = (0..100).collect();
        spool.write_all(&[255; 30]).unwrap();
        spool.rewind().unwrap();
        spool.write_all(&bytes).unwrap();
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        for range in [0..0, 0..7, 7..8, 10..43, 49..100] {
            let mut copy = Vec::new();
            spool.copy_out(range.start as u64, range.len() as u64, &mut copy).unwrap();
            assert_eq!(copy, bytes[range]);
        }
        assert_eq!(spool.segments.iter().flatten().count(), 1);
        assert!(spool.copy_out(99, 2, &mut Vec::new()).is_err());
    }
}
