//! The manifest: all that a new instance needs, beside the logs, to carry on.
//!
//! It names durable objects only. Its size depends on public numbers alone.

use std::collections::BTreeSet;

use veilram_crypto::Key;
use veilram_error::{Error, Result};

use crate::format::{
    self, Arrangement, Builder, ChainEnd, Group, KeyFacts, Root, VERSION_2, VERSION_3, VERSION_4,
    decode, decode_front, encode,
};
use crate::geometry::Geometry;
use crate::history::{Head, History};
use crate::keys::Keys;
use crate::layout::StoredLayout;
use crate::log::LogPosition;
use crate::names::EpochName;
use crate::numbers::{EntryNumber, Generation, Period, QueryNumber};

#[derive(Clone)]
pub(crate) struct Manifest {
    pub generation: Generation,
    pub epoch: EpochName,
    pub geometry: Geometry,
    /// The most blocks that may be live.
    pub capacity: u64,
    /// The first query number of the tick that the layout has reached.
    pub tick_start: QueryNumber,
    pub layout: StoredLayout,
    /// The key that hashes ids, if it was carried over from another vault.
    pub block_key: Option<Key>,
    /// The first period whose log is still needed.
    pub first_period: Period,
    pub before_first_period: ChainEnd,
    /// The logs reach at least this entry.
    pub last_entry: EntryNumber,
    pub history: History,
    pub builder: Option<Builder>,
    /// A part of these is stored beside the manifest, in the root.
    pub keys: Keys,
}

impl Manifest {
    pub fn empty(
        epoch: EpochName,
        geometry: Geometry,
        capacity: u64,
        layout: StoredLayout,
        keys: Keys,
    ) -> Self {
        Self {
            generation: Generation(0),
            epoch,
            geometry,
            capacity,
            tick_start: QueryNumber(0),
            layout,
            block_key: None,
            first_period: Period(0),
            before_first_period: ChainEnd::default(),
            last_entry: EntryNumber(0),
            history: History::default(),
            builder: None,
            keys,
        }
    }

    /// Returns the key that hashes ids.
    pub fn effective_block_key(&self) -> Key {
        self.block_key.clone().unwrap_or_else(|| self.keys.master.derive("block keys", &[]))
    }

    pub fn head(&self) -> Head {
        self.history.head(self.last_entry, self.generation)
    }

    /// The position from which the logs are replayed.
    pub fn position(&self) -> LogPosition {
        LogPosition {
            tick_start: self.tick_start,
            next_query: self.tick_start,
            capacity: self.capacity,
            grows: self.layout.kind().grows(),
        }
    }

    /// Returns at least what this manifest needs.
    pub fn needs(&self) -> Needs {
        Needs::new(self.epoch, self.first_period, self.layout.groups())
    }
}

/// The stored form.
impl Manifest {
    pub fn decode(root: &Root, master: Key, bytes: &[u8]) -> Result<Self> {
        let keys = Keys::new(master, root.key_slot.clone());
        if root.version == VERSION_2 {
            let arrange =
                |levels| Arrangement { layout: StoredLayout::Levels(levels), block_key: None };
            return Ok(Self::from_stored(decode(bytes)?, keys, arrange));
        }
        let (stored, rest) = decode_front(bytes)?;
        let KeyFacts { has_recovery_file, roster } =
            if root.version == VERSION_3 { KeyFacts::default() } else { decode(rest)? };
        if roster.is_some() != root.lock.is_some() {
            return Err(Error::tampered("the vault's root has only a part of its members' keys"));
        }
        let keys = Keys { has_recovery_file, roster: roster.zip(root.lock.clone()), ..keys };
        Ok(Self::from_stored(stored, keys, |arrangement| arrangement))
    }

    /// Also returns the format's version, which is the oldest that can hold it.
    pub fn encode(&self) -> (u16, Vec<u8>) {
        let Keys { has_recovery_file, ref roster, .. } = self.keys;
        let block_key = self.block_key.as_ref().map(|key| *key.expose());
        let arranged = || self.to_stored(Arrangement { layout: self.layout.clone(), block_key });
        match (&self.layout, block_key) {
            _ if has_recovery_file || roster.is_some() => {
                let roster = roster.as_ref().map(|(stored, _)| stored.clone());
                (VERSION_4, encode(&(arranged(), KeyFacts { has_recovery_file, roster })))
            }
            (StoredLayout::Levels(levels), None) => (VERSION_2, encode(&self.to_stored(levels))),
            _ => (VERSION_3, encode(&arranged())),
        }
    }

    fn from_stored<L>(
        stored: format::Manifest<L>,
        keys: Keys,
        arrange: fn(L) -> Arrangement,
    ) -> Self {
        let Arrangement { layout, block_key } = arrange(stored.layout);
        let geometry = match layout {
            StoredLayout::Levels(_) => Geometry::of_levels,
            StoredLayout::Partitions(_) => Geometry::of_partitions,
        };
        Self {
            generation: stored.generation,
            epoch: stored.epoch,
            geometry: geometry(stored.block_size, stored.period_length),
            capacity: stored.capacity,
            tick_start: stored.tick_start,
            layout,
            block_key: block_key.map(Key::from_bytes),
            first_period: stored.first_period,
            before_first_period: stored.before_first_period,
            last_entry: stored.last_entry,
            history: History(stored.history),
            builder: stored.builder,
            keys,
        }
    }

    fn to_stored<L>(&self, layout: L) -> format::Manifest<L> {
        format::Manifest {
            generation: self.generation,
            epoch: self.epoch,
            block_size: self.geometry.block_size,
            period_length: self.geometry.period_length,
            capacity: self.capacity,
            tick_start: self.tick_start,
            layout,
            first_period: self.first_period,
            before_first_period: self.before_first_period,
            last_entry: self.last_entry,
            history: self.history.0.clone(),
            builder: self.builder,
        }
    }
}

/// What one state of the vault needs of the storage.
#[derive(Clone)]
pub(crate) struct Needs {
    epoch: EpochName,
    first_period: Period,
    layout: BTreeSet<Group>,
}

impl Needs {
    pub fn new(epoch: EpochName, first_period: Period, layout: Vec<Group>) -> Self {
        Self { epoch, first_period, layout: layout.into_iter().collect() }
    }

    pub fn includes(&self, group: Group) -> bool {
        match group {
            Group::Log(epoch, period) => epoch == self.epoch && period >= self.first_period,
            _ => self.layout.contains(&group),
        }
    }
}
