//! The records of a file of shares. `docs/table-format.md` specifies them.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};
use veilram_crypto::checksum;
use veilram_error::{Error, Result};
use veilram_rep3::Replicated;
use veilram_system::files::{cannot, check_version};

use crate::Size;

const MAGIC: &[u8; 14] = b"veilram-shares";
const CHECK_BYTES: usize = 16;
/// The most words in a record's public part, and in each of its shares.
pub(crate) const MAX_WORDS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Begin = 1,
    Rows,
    Changes,
    Outcomes,
    State,
    Confirmed,
}

/// The first record of a file.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Begin {
    /// Drawn when the table is made.
    pub table: [u64; 2],
    pub capacity: u64,
    pub value_size: u64,
}

impl Begin {
    pub fn size(self) -> Size {
        Size { capacity: self.capacity, value_size: self.value_size }
    }
}

/// Names the content after some step. A step that was cut off is made again under another meeting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct State {
    pub step: u64,
    pub meeting: [u64; 2],
}

pub(crate) struct Record {
    pub kind: Kind,
    /// The same at all three servers.
    pub public: Vec<u64>,
    pub shares: Replicated,
}

pub(super) fn file_header(me: usize) -> Vec<u8> {
    [&MAGIC[..], &[1, me as u8]].concat()
}

impl Record {
    pub fn public(kind: Kind, content: impl Pod) -> Self {
        let public = bytemuck::cast_slice(&[content]).to_vec();
        Self { kind, public, shares: Replicated::default() }
    }

    pub fn secret(kind: Kind, shares: Replicated) -> Self {
        Self { kind, public: Vec::new(), shares }
    }

    pub fn confirmation() -> Self {
        Self::secret(Kind::Confirmed, Replicated::default())
    }

    /// The public part, if the record is of this kind.
    pub fn read_as<T: Pod>(&self, kind: Kind) -> Option<T> {
        let content = bytemuck::try_pod_read_unaligned(bytemuck::cast_slice(&self.public));
        content.ok().filter(|_| self.kind == kind)
    }

    /// The kind, and the words of the public part and of each share.
    pub fn header(&self) -> [u32; 4] {
        [self.kind as u32, self.public.len() as u32, self.shares.words() as u32, 0]
    }

    pub fn parse_header([kind, public, words, zero]: [u32; 4]) -> Option<(Kind, usize, usize)> {
        use Kind::*;
        let mut kinds = [Begin, Rows, Changes, Outcomes, State, Confirmed].into_iter();
        let is_sound = public.max(words) as usize <= MAX_WORDS && zero == 0;
        let kind = kinds.find(|&known| known as u32 == kind).filter(|_| is_sound)?;
        Some((kind, public as usize, words as usize))
    }

    pub(super) fn encode(&self, to: &mut Vec<u8>) {
        let start = to.len();
        to.extend_from_slice(bytemuck::bytes_of(&self.header()));
        for words in [&self.public, &self.shares.own, &self.shares.next] {
            to.extend_from_slice(bytemuck::cast_slice(words));
        }
        let check = checksum(&to[start..]);
        to.extend_from_slice(&check[..CHECK_BYTES]);
    }
}

/// Reads a file's records up to its end, or to the first that is torn or damaged.
pub(crate) struct Reader {
    file: BufReader<File>,
    pub path: PathBuf,
    /// Where the last good record ends.
    pub offset: u64,
    is_done: bool,
    words: Vec<u64>,
}

impl Reader {
    pub fn open(path: &Path, me: usize) -> Result<Self> {
        let file = BufReader::new(File::open(path).map_err(cannot("read", path))?);
        let mut reader =
            Self { file, path: path.into(), offset: 16, is_done: false, words: Vec::new() };
        let mut header = [0; 16];
        reader.is_done = !fill(&mut reader.file, &mut header, path)? || !header.starts_with(MAGIC);
        if !reader.is_done {
            check_version(header[14].into(), path)?;
            if usize::from(header[15]) != me {
                return Err(Error::invalid(format!(
                    "{} belongs to server {}, and this is server {me}; was peers.toml reordered?",
                    path.display(),
                    header[15]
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

    /// The file's length now.
    pub fn length(&self) -> Result<u64> {
        self.file.get_ref().metadata().map(|file| file.len()).map_err(cannot("read", &self.path))
    }

    /// Whether a confirmation lies between the last good record and `length`. Then the reading
    /// has ended at damage, and not at a write that was torn.
    pub fn is_confirmed_beyond(&self, length: u64) -> Result<bool> {
        let (mut mark, mut window) = (Vec::new(), vec![0; 1 << 20]);
        Record::confirmation().encode(&mut mark);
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

/// Whether the file had enough bytes.
fn fill(file: &mut impl Read, bytes: &mut [u8], path: &Path) -> Result<bool> {
    match file.read_exact(bytes) {
        Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        read => read.map(|()| true).map_err(cannot("read", path)),
    }
}
