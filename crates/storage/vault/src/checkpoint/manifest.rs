//! The manifest: all that a new instance needs, beside the logs, to carry on.
//!
//! It names durable objects only. Its size depends on public numbers alone.

use std::collections::BTreeSet;

use crate::format::{self, Builder, ChainEnd, Group};
use crate::geometry::Geometry;
use crate::history::{Head, History};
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
    /// The first period whose log is still needed.
    pub first_period: Period,
    pub before_first_period: ChainEnd,
    /// The logs reach at least this entry.
    pub last_entry: EntryNumber,
    pub history: History,
    pub builder: Option<Builder>,
}

impl Manifest {
    pub fn empty(
        epoch: EpochName,
        geometry: Geometry,
        capacity: u64,
        layout: StoredLayout,
    ) -> Self {
        Self {
            generation: Generation(0),
            epoch,
            geometry,
            capacity,
            tick_start: QueryNumber(0),
            layout,
            first_period: Period(0),
            before_first_period: ChainEnd::default(),
            last_entry: EntryNumber(0),
            history: History::default(),
            builder: None,
        }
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
        }
    }

    /// Returns at least what this manifest needs.
    pub fn needs(&self) -> Needs {
        Needs::new(self.epoch, self.first_period, self.layout.groups())
    }
}

impl From<format::Manifest> for Manifest {
    fn from(stored: format::Manifest) -> Self {
        Self {
            generation: stored.generation,
            epoch: stored.epoch,
            geometry: Geometry {
                block_size: stored.block_size,
                period_length: stored.period_length,
            },
            capacity: stored.capacity,
            tick_start: stored.tick_start,
            layout: StoredLayout::Levels(stored.levels),
            first_period: stored.first_period,
            before_first_period: stored.before_first_period,
            last_entry: stored.last_entry,
            history: History(stored.history),
            builder: stored.builder,
        }
    }
}

impl From<Manifest> for format::Manifest {
    fn from(manifest: Manifest) -> Self {
        let StoredLayout::Levels(levels) = manifest.layout;
        Self {
            generation: manifest.generation,
            epoch: manifest.epoch,
            block_size: manifest.geometry.block_size,
            period_length: manifest.geometry.period_length,
            capacity: manifest.capacity,
            tick_start: manifest.tick_start,
            levels,
            first_period: manifest.first_period,
            before_first_period: manifest.before_first_period,
            last_entry: manifest.last_entry,
            history: manifest.history.0,
            builder: manifest.builder,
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
