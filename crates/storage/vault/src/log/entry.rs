//! A log entry on storage: its length, that length inverted, a nonce, the sealed body and a tag.

use serde::{Deserialize, Serialize};
use veilram_crypto::{Nonce, TAG_SIZE, checksum};
use veilram_error::Error;

use crate::context::Epoch;
use crate::record::word;
use crate::root::KeySlot;
use crate::server::{Checksum, Name, Session};

const PREFIX_SIZE: usize = 8;
const BODY_START: usize = PREFIX_SIZE + size_of::<Nonce>();
/// The generation and the flags, the sequence number, the kind's own number, the last entry's tag
/// and the writer.
const PAYLOAD_START: usize = BODY_START + 56;
pub(crate) const ENTRY_OVERHEAD: usize = PAYLOAD_START + TAG_SIZE;

const SECTOR: u64 = 512;
/// Ends a log for good, since it passes neither for an entry nor for a torn one.
pub(crate) const NO_ENTRY: [u8; PREFIX_SIZE] = [0xFF; PREFIX_SIZE];

/// The flags, around the generation.
const RESULT: u64 = 1;
const SHARED: u64 = 1 << 62;
const NOTICE: u64 = 1 << 63;

/// The end of the chain.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Link {
    /// The number of entries so far.
    pub sequence: u64,
    pub tag: Name,
    /// Secret, so it has a fixed width.
    #[serde(with = "postcard::fixint::le")]
    pub live_blocks: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// The keys of a batch, whose queries are numbered from `first`.
    Registration { first: u64 },
    /// A marker and a record for each query of the oldest batch that has no result yet.
    Result { live_blocks: u64 },
    /// A [`Notice`], which stands before query number `at`.
    Notice { at: u64 },
}

/// What all instances have to learn at the same point of the log.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Notice {
    /// The rest of this tick's query numbers go unused.
    Skip,
    /// The capacity is now so many blocks.
    Grow(u64),
    Password(KeySlot),
    /// The writer rebuilds the vault. Nobody registers while the root names it as the builder.
    Hold,
}

/// Who writes an entry, and what it knows.
#[derive(Clone, Copy)]
pub(crate) struct Author {
    pub writer: Name,
    /// The root had reached this when the entry was written, so no older root goes with it.
    pub generation: u64,
    /// The writer shares the vault, and so has made sure that every live run is durable.
    pub is_shared: bool,
}

impl Author {
    /// A sharing writer's name starts with its session.
    pub fn session(self) -> Option<Session> {
        self.is_shared.then(|| word(&self.writer, 0))
    }
}

pub(crate) struct Entry<'a> {
    pub kind: Kind,
    pub sequence: u64,
    pub author: Author,
    pub previous_tag: Name,
    pub tag: Name,
    pub payload: &'a [u8],
}

impl Link {
    pub fn is_followed_by(&self, entry: &Entry<'_>) -> bool {
        entry.sequence == self.sequence + 1 && entry.previous_tag == self.tag
    }

    pub fn follow(&mut self, kind: Kind, tag: Name) {
        self.sequence += 1;
        self.tag = tag;
        if let Kind::Result { live_blocks } = kind {
            self.live_blocks = live_blocks;
        }
    }
}

/// Appends to `bytes` the entry that follows `link`, and returns its tag.
pub(crate) fn seal(
    epoch: &Epoch,
    period: u64,
    link: Link,
    author: Author,
    (kind, payload): (Kind, &[u8]),
    bytes: &mut Vec<u8>,
) -> Name {
    let (start, length) = (bytes.len(), (ENTRY_OVERHEAD + payload.len()) as u32);
    let nonce: Nonce = epoch.context.settings.entropy.bytes();
    let (code, number) = match kind {
        Kind::Registration { first } => (0, first),
        Kind::Result { live_blocks } => (RESULT, live_blocks),
        Kind::Notice { at } => (NOTICE, at),
    };
    let flags = author.generation << 1 | code | if author.is_shared { SHARED } else { 0 };
    let prefix = [length, !length].map(u32::to_le_bytes);
    let words = [flags, link.sequence + 1, number].map(u64::to_le_bytes);
    bytes.reserve(length as usize);
    for part in [prefix.as_flattened(), &nonce, words.as_flattened(), &link.tag, &author.writer] {
        bytes.extend_from_slice(part);
    }
    bytes.extend_from_slice(payload);
    bytes.extend([0; TAG_SIZE]);
    epoch.log_key.seal(&nonce, &period.to_le_bytes(), &mut bytes[start + BODY_START..]);
    name_at(bytes, bytes.len() - TAG_SIZE)
}

fn name_at(bytes: &[u8], offset: usize) -> Name {
    bytes[offset..].as_chunks().0[0]
}

/// What comes next in a stored log.
pub(crate) enum Frame<'a> {
    Entry(Entry<'a>),
    /// It looks as a crash would leave it: cut short, or with a sector of zeros.
    Torn,
    /// No crash does this.
    Damaged,
}

/// Opens the entries in a period's log, from some entry's start to the end.
pub(crate) struct Frames<'a> {
    epoch: &'a Epoch,
    period: u64,
    rest: &'a mut [u8],
    /// Where in the log the next frame starts.
    pub offset: u64,
    /// The checksum of all from the first torn frame on.
    pub torn: Option<Checksum>,
    is_closed: bool,
}

impl<'a> Frames<'a> {
    pub fn new(epoch: &'a Epoch, period: u64, offset: u64, bytes: &'a mut [u8]) -> Self {
        Self { epoch, period, rest: bytes, offset, torn: None, is_closed: false }
    }

    /// The error for a frame that is damaged or out of place.
    pub fn damage(&self) -> Error {
        match self.is_closed {
            true => Error::tampered("a `vault accept-rollback` was broken off; run it again"),
            false => crate::run::altered(self.epoch.log(self.period)),
        }
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Frame<'a>;

    /// After a bad frame this goes on with the next, if it can tell where that starts.
    fn next(&mut self) -> Option<Frame<'a>> {
        let (start, geometry, all) =
            (self.offset, self.epoch.geometry, std::mem::take(&mut self.rest));
        if all.is_empty() {
            return None;
        }
        self.is_closed = *all == NO_ENTRY;
        let mut bad_frame = |all: &[u8], is_torn: bool| {
            self.torn = self.torn.or_else(|| is_torn.then(|| checksum(all)));
            Some(if is_torn { Frame::Torn } else { Frame::Damaged })
        };
        let Some(prefix) = all.get(..PREFIX_SIZE) else { return bad_frame(all, true) };
        let (length, inverse) = (word(prefix, 0) as u32, (word(prefix, 0) >> 32) as u32);
        let longest = geometry.tick() as usize * super::period::result_size(geometry);
        if length != !inverse
            || !(ENTRY_OVERHEAD..=ENTRY_OVERHEAD + longest).contains(&(length as usize))
        {
            return bad_frame(all, has_zero_sector(prefix, start));
        }
        let Some(bytes) = all.get(..length as usize) else { return bad_frame(all, true) };
        // Opening overwrites the bytes, and a repair has to name them as they are stored.
        let stored = has_zero_sector(bytes, start).then(|| checksum(all));
        let tag = name_at(bytes, bytes.len() - TAG_SIZE);
        let (bytes, rest) = all.split_at_mut(length as usize);
        (self.rest, self.offset) = (rest, start + u64::from(length));
        let context = self.period.to_le_bytes();
        let Ok(body) = self.epoch.log_key.open_box(&context, &mut bytes[PREFIX_SIZE..]) else {
            self.torn = self.torn.or(stored);
            return Some(if stored.is_some() { Frame::Torn } else { Frame::Damaged });
        };
        let (flags, number) = (word(body, 0), word(body, 2));
        let kind = match flags & (RESULT | NOTICE) {
            0 => Kind::Registration { first: number },
            RESULT => Kind::Result { live_blocks: number },
            _ => Kind::Notice { at: number },
        };
        let author = Author {
            writer: name_at(body, 40),
            generation: (flags & !(SHARED | NOTICE)) >> 1,
            is_shared: flags & SHARED != 0,
        };
        Some(Frame::Entry(Entry {
            kind,
            sequence: word(body, 1),
            author,
            previous_tag: name_at(body, 24),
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
