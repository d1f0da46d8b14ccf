//! What the manifest holds of the levels. The working types in `crate::levels` explain the fields.

use serde::{Deserialize, Serialize};

use crate::names::RunName;
use crate::numbers::{Period, QueryNumber};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Levels {
    pub cycle: Cycle,
    /// The runs that are live, and those being built.
    pub runs: Vec<StoredRun>,
}

/// The time from one merge of the base to the next.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Cycle {
    pub start: Period,
    pub end: Period,
    /// The level of the runs that go into the next base.
    pub depth: u32,
    /// The bound on the records of the base that serves this cycle.
    pub payload: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredRun {
    pub name: RunName,
    pub shape: RunShape,
    pub steps_done: u64,
}

/// A run's name is derived from this encoding too.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct RunShape {
    pub block_size: u64,
    pub period_length: u64,
    pub first_period: Period,
    pub end_period: Period,
    pub is_base: bool,
    pub payload: u64,
    pub build_from: QueryNumber,
    pub live_from: QueryNumber,
    pub live_until: QueryNumber,
    pub bucket_bits: u32,
    pub step_bits: u32,
    pub bucket_records: u64,
    pub bucket_segments: u64,
    pub segment_slots: u64,
}
