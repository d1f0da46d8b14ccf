//! Reading the records of one file of shares.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytemuck::Zeroable;
use veilram_crypto::checksum;
use veilram_error::{Error, Result};
use veilram_rep3::Replicated;
use veilram_system::files::{cannot, check_version};

use crate::format::{CHECK_BYTES, FileHeader, Record};

/// Reads a file's records up to its end, or to the first that is torn or damaged.
pub(crate) struct RecordReader {
    file: BufReader<File>,
    pub path: PathBuf,
    /// Where the last good record ends.
    pub offset: u64,
    is_done: bool,
    /// This buffer holds the record that is being read, aligned to words.
    words: Vec<u64>,
}

impl RecordReader {
    pub fn open(path: &Path, me: usize) -> Result<Self> {
        let file = BufReader::new(File::open(path).map_err(cannot("read", path))?);
        let offset = size_of::<FileHeader>() as u64;
        let mut reader =
            Self { file, path: path.into(), offset, is_done: false, words: Vec::new() };
        let mut header = FileHeader::zeroed();
        let is_whole = fill(&mut reader.file, bytemuck::bytes_of_mut(&mut header), path)?;
        // A damaged header is no error: the file has no records, and the other servers restore it.
        reader.is_done = !is_whole || !header.has_magic();
        if !reader.is_done {
            if header.version != FileHeader::VERSION {
                check_version(header.version.into(), path)?;
            }
            if usize::from(header.server) != me {
                return Err(Error::invalid(format!(
                    "{} belongs to server {}, and this is server {me}; was peers.toml reordered?",
                    path.display(),
                    header.server
                )));
            }
        }
        Ok(reader)
    }

    pub fn next(&mut self) -> Result<Option<Record>> {
        let record = if self.is_done { None } else { self.read()? };
        self.is_done = record.is_none();
        Ok(record)
    }

    fn read(&mut self) -> Result<Option<Record>> {
        let mut header = [0u32; 4];
        let is_whole = fill(&mut self.file, bytemuck::bytes_of_mut(&mut header), &self.path)?;
        let Some((kind, public, shares)) = Record::parse_header(header).filter(|_| is_whole) else {
            return Ok(None);
        };
        self.words.resize(2 + public + 2 * shares + CHECK_BYTES / 8, 0);
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.words);
        bytes[..16].copy_from_slice(bytemuck::bytes_of(&header));
        let is_whole = fill(&mut self.file, &mut bytes[16..], &self.path)?;
        let (content, check) = bytes.split_at(bytes.len() - CHECK_BYTES);
        if !is_whole || checksum(content)[..CHECK_BYTES] != *check {
            return Ok(None);
        }
        self.offset += bytes.len() as u64;
        let part = |first: usize, count: usize| self.words[2 + first..][..count].to_vec();
        let shares = Replicated { own: part(public, shares), next: part(public + shares, shares) };
        Ok(Some(Record { kind, public: part(0, public), shares }))
    }

    /// Returns the file's present length. A running server may still be appending to it.
    pub fn length(&self) -> Result<u64> {
        self.file.get_ref().metadata().map(|file| file.len()).map_err(cannot("read", &self.path))
    }

    /// Whether a confirmation lies between the last good record and `length`. A confirmation is
    /// written only after a sync, so the reading has then ended at damage, and not at a torn write.
    pub fn is_confirmed_beyond(&self, length: u64) -> Result<bool> {
        let mut mark = Vec::new();
        let mut window = vec![0; 1 << 20];
        Record::confirmation().encode(&mut mark);
        // The windows overlap, so that a confirmation on the border of two is found.
        for start in (self.offset..length).step_by(window.len() - mark.len()) {
            let wanted = window.len().min((length - start) as usize);
            let read = self.file.get_ref().read_at(&mut window[..wanted], start);
            let read = &window[..read.map_err(cannot("read", &self.path))?];
            if read.windows(mark.len()).step_by(8).any(|bytes| bytes == mark) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn damaged(&self) -> Error {
        Error::tampered(format!("{} is damaged at byte {}", self.path.display(), self.offset))
    }
}

/// Fills `bytes` from the file, and returns false if the file ends first.
fn fill(file: &mut impl Read, bytes: &mut [u8], path: &Path) -> Result<bool> {
    match file.read_exact(bytes) {
        Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        read => read.map(|()| true).map_err(cannot("read", path)),
    }
}
