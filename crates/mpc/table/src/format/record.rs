//! The records of a file of shares. `docs/table-format.md` specifies them.

use bytemuck::{Pod, Zeroable};
use veilram_crypto::checksum;
use veilram_rep3::Replicated;

use super::ids::{ScopedRequestId, SessionId, Step, TableId};
use super::size::TableSize;

const MAGIC: &[u8; 14] = b"veilram-shares";
/// A record ends with this many bytes of its checksum.
pub(crate) const CHECK_BYTES: usize = 16;
/// A record's public part, and each of its shares, has at most this many words.
pub(crate) const MAX_WORDS: usize = 1 << 20;

/// The start of a file of shares.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct FileHeader {
    magic: [u8; 14],
    pub version: u8,
    /// The number of the server whose shares follow.
    pub server: u8,
}

impl FileHeader {
    /// The version that is written. It can hold every record of version 1.
    pub const VERSION: u8 = 2;

    pub fn new(server: usize) -> Self {
        Self { magic: *MAGIC, version: Self::VERSION, server: server as u8 }
    }

    pub fn has_magic(&self) -> bool {
        self.magic == *MAGIC
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RecordKind {
    /// Holds the [`TableHeader`].
    Begin = 1,
    /// Holds some of a snapshot's rows.
    Rows = 2,
    /// Holds the row that each operation of a batch left.
    Changes = 3,
    /// Version 1 wrote this for [`Self::Outcomes`]. It has no sums.
    Flags = 4,
    /// Holds a [`StateId`], and ends a snapshot or a batch.
    State = 5,
    /// Says that all three servers have synced the state before it.
    Confirmed = 6,
    /// Holds an [`OutcomesEntry`] for each request, and the shared sums and flags of their operations.
    Outcomes = 7,
}

/// The public part of a file's first record.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct TableHeader {
    pub id: TableId,
    pub capacity: u64,
    pub value_size: u64,
    /// Version 1 lacks this field and the next, which then count as zero.
    pub key_size: u64,
    /// A hash of the keys of the three servers among which the shares were drawn.
    pub operators: [u64; 2],
}

impl TableHeader {
    pub fn new(id: TableId, size: TableSize, operators: [u64; 2]) -> Self {
        let TableSize { capacity, value_size, key_size } = size;
        Self { id, capacity, value_size, key_size, operators }
    }

    pub fn read(record: &Record) -> Option<Self> {
        if record.kind != RecordKind::Begin {
            return None;
        }
        let lacking: &[u64] = if record.public.len() == 4 { &[0; 3] } else { &[] };
        let words: [u64; 7] = [&record.public, lacking].concat().try_into().ok()?;
        Some(bytemuck::cast(words))
    }

    pub fn size(self) -> TableSize {
        TableSize { capacity: self.capacity, value_size: self.value_size, key_size: self.key_size }
    }
}

/// Identifies the table's content after some step. A step that a crash cut off is made again with
/// other content, so the step alone would be ambiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct StateId {
    pub step: Step,
    pub session: SessionId,
}

/// One request in the public part of a record of outcomes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct OutcomesEntry {
    pub request: ScopedRequestId,
    pub operations: u64,
}

impl OutcomesEntry {
    /// The entry that starts a snapshot's outcomes. It has no operations, and in place of an id it
    /// holds the number of operations whose outcomes have been forgotten.
    pub fn origin(forgotten: u64) -> Self {
        Self { request: bytemuck::cast([forgotten, 0]), operations: 0 }
    }

    /// Returns the number of forgotten operations, if this entry is an origin.
    pub fn as_origin(self) -> Option<u64> {
        let [forgotten, _]: [u64; 2] = bytemuck::cast(self.request);
        (self.operations == 0).then_some(forgotten)
    }
}

pub(crate) struct Record {
    pub kind: RecordKind,
    /// This part is the same at all three servers.
    pub public: Vec<u64>,
    pub shares: Replicated,
}

impl Record {
    pub fn public(kind: RecordKind, content: impl Pod) -> Self {
        let public = bytemuck::cast_slice(&[content]).to_vec();
        Self { kind, public, shares: Replicated::default() }
    }

    pub fn secret(kind: RecordKind, shares: Replicated) -> Self {
        Self { kind, public: Vec::new(), shares }
    }

    pub fn confirmation() -> Self {
        Self::secret(RecordKind::Confirmed, Replicated::default())
    }

    /// Returns the public part as a `T`, if the record is of this kind and the length fits.
    pub fn read_as<T: Pod>(&self, kind: RecordKind) -> Option<T> {
        let content = bytemuck::try_pod_read_unaligned(bytemuck::cast_slice(&self.public));
        content.ok().filter(|_| self.kind == kind)
    }

    /// The header holds the kind, the number of public words, the number of words in each share,
    /// and a zero.
    pub fn header(&self) -> [u32; 4] {
        [self.kind as u32, self.public.len() as u32, self.shares.words() as u32, 0]
    }

    /// Undoes [`Self::header`], or returns `None` if no record can have this header.
    pub fn parse_header(
        [kind, public, words, zero]: [u32; 4],
    ) -> Option<(RecordKind, usize, usize)> {
        let kinds = [
            RecordKind::Begin,
            RecordKind::Rows,
            RecordKind::Changes,
            RecordKind::Flags,
            RecordKind::Outcomes,
            RecordKind::State,
            RecordKind::Confirmed,
        ];
        let is_sound = public.max(words) as usize <= MAX_WORDS && zero == 0;
        let kind = kinds.into_iter().find(|&known| known as u32 == kind).filter(|_| is_sound)?;
        Some((kind, public as usize, words as usize))
    }

    pub fn encode(&self, to: &mut Vec<u8>) {
        let start = to.len();
        to.extend_from_slice(bytemuck::bytes_of(&self.header()));
        for words in [&self.public, &self.shares.own, &self.shares.next] {
            to.extend_from_slice(bytemuck::cast_slice(words));
        }
        let check = checksum(&to[start..]);
        to.extend_from_slice(&check[..CHECK_BYTES]);
    }
}
