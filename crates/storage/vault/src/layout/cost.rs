//! Predicting what work will cost, from public numbers alone.

use std::ops::Add;

use veilram_store::Traffic;

use crate::geometry::Geometry;
use crate::log::LogPosition;

/// What one command asks of the vault.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// Ordinary accesses.
    pub accesses: u64,
    /// The batches that they come in, were no batch ever cut in two.
    pub batches: u64,
    /// Blocks that are loaded in bulk.
    pub bulk_blocks: u64,
    /// Blocks that are added, in bulk or not, for which a capacity that grows takes its step.
    pub new_blocks: u64,
    /// How often the whole vault is read.
    pub scans: u64,
}

impl Work {
    /// One batch of so many accesses.
    pub fn batch(accesses: u64) -> Self {
        Self::batches(accesses, 1)
    }

    /// So many accesses in so many batches.
    pub const fn batches(accesses: u64, batches: u64) -> Self {
        Self { accesses, batches, bulk_blocks: 0, new_blocks: 0, scans: 0 }
    }
}

impl Add for Work {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            accesses: self.accesses + other.accesses,
            batches: self.batches + other.batches,
            bulk_blocks: self.bulk_blocks + other.bulk_blocks,
            new_blocks: self.new_blocks + other.new_blocks,
            scans: self.scans + other.scans,
        }
    }
}

/// What a prediction starts from, beside the stored layout.
#[derive(Clone, Copy)]
pub(crate) struct Conditions {
    pub geometry: Geometry,
    /// The tick is the manifest's, and the next query is the log's.
    pub position: LogPosition,
    pub live_blocks: u64,
    pub ram: u64,
    /// Whether the server answers a query with the XOR of its slots.
    pub has_sums: bool,
    /// Whether merges read objects whole, with the slots that they could skip.
    pub prefers_whole_objects: bool,
    pub is_shared: bool,
    /// Whether this machine has copies of the logs and the headers.
    pub keeps_copies: bool,
    /// The most bytes of a shuffle that stay on this machine.
    pub scratch_room: u64,
}

pub(crate) struct Cost {
    pub traffic: Traffic,
    /// The most bytes by which the vault is larger at any moment than it was at the start.
    pub peak_growth: u64,
}

pub(crate) trait CostModel: Send + Sync {
    /// Plays the schedule forward without moving any data.
    fn cost(&self, work: Work) -> Cost;
}
