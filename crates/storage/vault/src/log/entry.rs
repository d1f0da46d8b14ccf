//! A log entry on storage: its length, that length inverted, a nonce, the sealed body and a tag.

use veilram_crypto::{Nonce, TAG_SIZE, checksum};
use veilram_error::Error;

use crate::context::Epoch;
use crate::format::{ChainEnd, Checksum, altered};
use crate::names::{EntryTag, SessionId, WriterName};
use crate::numbers::{EntryNumber, Generation, Period, QueryNumber};
use crate::record::{BlockKey, word};

const PREFIX_SIZE: usize = 8;
const BODY_START: usize = PREFIX_SIZE + size_of::<Nonce>();
/// Before the payload come the generation with the flags, the entry's number, the kind's own number, the last entry's tag
/// and the writer.
const PAYLOAD_START: usize = BODY_START + 56;
pub(crate) const ENTRY_OVERHEAD: usize = PAYLOAD_START + TAG_SIZE;

const SECTOR: u64 = 512;
/// Ends a log for good, since it passes neither for an entry nor for a torn one.
pub(crate) const NO_ENTRY: [u8; PREFIX_SIZE] = [0xFF; PREFIX_SIZE];

/// These flags share a word with the generation.
const RESULT: u64 = 1;
const SHARED: u64 = 1 << 62;
const NOTICE: u64 = 1 << 63;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// The keys of a batch, whose queries are numbered from `first`.
    Registration { first: QueryNumber },
    /// A marker and a record for each query of the oldest batch that has no result yet.
    Result { live_blocks: u64 },
    /// A [`Notice`](crate::format::Notice), which stands before query number `at`.
    Notice { at: QueryNumber },
}

impl Kind {
    /// The query number whose tick this entry belongs to. A result belongs to its batch's.
    pub fn query(self) -> Option<QueryNumber> {
        match self {
            Self::Registration { first: query } | Self::Notice { at: query } => Some(query),
            Self::Result { .. } => None,
        }
    }
}

/// Who writes an entry, and what it knows.
#[derive(Clone, Copy, Default)]
pub(crate) struct Author {
    pub writer: WriterName,
    /// The root had reached this when the entry was written, so no older root goes with it.
    pub generation: Generation,
    /// The writer shares the vault, and so has made sure that every live run is durable.
    pub is_sharing: bool,
}

impl Author {
    pub fn session(self) -> Option<SessionId> {
        self.is_sharing.then(|| SessionId::of_name(self.writer.0))
    }
}

pub(crate) struct Entry<'a> {
    pub kind: Kind,
    pub number: EntryNumber,
    pub author: Author,
    pub previous_tag: EntryTag,
    pub tag: EntryTag,
    pub payload: &'a [u8],
}

impl Entry<'_> {
    /// The keys of a registration.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = BlockKey> {
        self.payload.as_chunks().0.iter().copied().map(BlockKey::from_le_bytes)
    }
}

impl ChainEnd {
    pub fn is_followed_by(&self, entry: &Entry<'_>) -> bool {
        entry.number == self.last_entry + 1 && entry.previous_tag == self.tag
    }

    pub fn follow(&mut self, kind: Kind, tag: EntryTag) {
        self.last_entry += 1;
        self.tag = tag;
        if let Kind::Result { live_blocks } = kind {
            self.live_blocks = live_blocks;
        }
    }
}

/// Appends to `bytes` the entry that follows `end`, and returns its tag.
pub(super) fn seal(
    epoch: &Epoch,
    period: Period,
    end: ChainEnd,
    author: Author,
    (kind, payload): (Kind, &[u8]),
    bytes: &mut Vec<u8>,
) -> EntryTag {
    let start = bytes.len();
    let length = (ENTRY_OVERHEAD + payload.len()) as u32;
    let nonce: Nonce = epoch.context.settings.entropy.bytes();
    let (code, number) = match kind {
        Kind::Registration { first } => (0, first.0),
        Kind::Result { live_blocks } => (RESULT, live_blocks),
        Kind::Notice { at } => (NOTICE, at.0),
    };
    let flags = author.generation.0 << 1 | code | if author.is_sharing { SHARED } else { 0 };
    let prefix = [length, !length].map(u32::to_le_bytes);
    let words = [flags, end.last_entry.0 + 1, number].map(u64::to_le_bytes);
    bytes.reserve(length as usize);
    for part in [prefix.as_flattened(), &nonce, words.as_flattened(), &end.tag.0, &author.writer.0]
    {
        bytes.extend_from_slice(part);
    }
    bytes.extend_from_slice(payload);
    bytes.extend([0; TAG_SIZE]);
    epoch.log_key.seal(&nonce, &period.0.to_le_bytes(), &mut bytes[start + BODY_START..]);
    EntryTag(name_at(bytes, bytes.len() - TAG_SIZE))
}

/// Returns the length of the entries at the start of `bytes` that are not cut short.
pub(super) fn whole_entries(bytes: &[u8]) -> usize {
    let mut end = 0;
    while let Some(prefix) = bytes.get(end..end + PREFIX_SIZE) {
        let length = word(prefix, 0) as u32 as usize;
        if !(ENTRY_OVERHEAD..=bytes.len() - end).contains(&length) {
            break;
        }
        end += length;
    }
    end
}

fn name_at(bytes: &[u8], offset: usize) -> [u8; 16] {
    bytes[offset..].as_chunks().0[0]
}

/// What comes next in a stored log.
pub(crate) enum Frame<'a> {
    Entry(Entry<'a>),
    /// It looks as a crash would leave it: cut short, or with a sector of zeros.
    Torn,
    /// No crash leaves it like this.
    Damaged,
}

/// Opens the entries in a period's log, from some entry's start to the end.
pub(crate) struct Frames<'a> {
    epoch: &'a Epoch,
    period: Period,
    rest: &'a mut [u8],
    /// Where in the log the next frame starts.
    pub offset: u64,
    /// The checksum of all from the first torn frame on.
    pub torn: Option<Checksum>,
    is_closed: bool,
}

impl<'a> Frames<'a> {
    pub fn new(epoch: &'a Epoch, period: Period, offset: u64, bytes: &'a mut [u8]) -> Self {
        Self { epoch, period, rest: bytes, offset, torn: None, is_closed: false }
    }

    /// The error for a frame that is damaged or out of place.
    pub fn damage(&self) -> Error {
        match self.is_closed {
            true => Error::tampered("a `vault accept-rollback` was broken off; run it again"),
            false => altered(self.epoch.log(self.period)),
        }
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Frame<'a>;

    /// After a bad frame this goes on with the next, if it can tell where that starts.
    fn next(&mut self) -> Option<Frame<'a>> {
        let start = self.offset;
        let geometry = self.epoch.geometry;
        let all = std::mem::take(&mut self.rest);
        if all.is_empty() {
            return None;
        }
        self.is_closed = *all == NO_ENTRY;
        let mut bad_frame = |all: &[u8], is_torn: bool| {
            self.torn = self.torn.or_else(|| is_torn.then(|| checksum(all)));
            Some(if is_torn { Frame::Torn } else { Frame::Damaged })
        };
        let Some(prefix) = all.get(..PREFIX_SIZE) else { return bad_frame(all, true) };
        let length = word(prefix, 0) as u32;
        let inverse = (word(prefix, 0) >> 32) as u32;
        let longest = geometry.tick() as usize * geometry.result_size();
        if length != !inverse
            || !(ENTRY_OVERHEAD..=ENTRY_OVERHEAD + longest).contains(&(length as usize))
        {
            return bad_frame(all, has_zero_sector(prefix, start));
        }
        let Some(bytes) = all.get(..length as usize) else { return bad_frame(all, true) };
        // Opening overwrites the bytes, and a repair has to name them as they are stored.
        let stored = has_zero_sector(bytes, start).then(|| checksum(all));
        let tag = EntryTag(name_at(bytes, bytes.len() - TAG_SIZE));
        let (bytes, rest) = all.split_at_mut(length as usize);
        self.rest = rest;
        self.offset = start + u64::from(length);
        let context = self.period.0.to_le_bytes();
        let Ok(body) = self.epoch.log_key.open_box(&context, &mut bytes[PREFIX_SIZE..]) else {
            self.torn = self.torn.or(stored);
            return Some(if stored.is_some() { Frame::Torn } else { Frame::Damaged });
        };
        let flags = word(body, 0);
        let number = word(body, 2);
        let kind = match flags & (RESULT | NOTICE) {
            0 => Kind::Registration { first: QueryNumber(number) },
            RESULT => Kind::Result { live_blocks: number },
            _ => Kind::Notice { at: QueryNumber(number) },
        };
        let author = Author {
            writer: WriterName(name_at(body, 40)),
            generation: Generation((flags & !(SHARED | NOTICE)) >> 1),
            is_sharing: flags & SHARED != 0,
        };
        Some(Frame::Entry(Entry {
            kind,
            number: EntryNumber(word(body, 1)),
            author,
            previous_tag: EntryTag(name_at(body, 24)),
            tag,
            payload: &body[PAYLOAD_START - BODY_START..],
        }))
    }
}

/// Whether the part of any sector that `bytes`, stored at `offset`, covers is all zeros.
fn has_zero_sector(bytes: &[u8], offset: u64) -> bool {
    let (first, rest) = bytes.split_at(bytes.len().min((SECTOR - offset % SECTOR) as usize));
    let mut parts = std::iter::once(first).chain(rest.chunks(SECTOR as usize));
    parts.any(|part| part.iter().all(|&byte| byte == 0))
}
