//! What the manifest holds of the partitions. `crate::partitions` explains the terms.

use serde::{Deserialize, Serialize};

use crate::names::RunName;
use crate::numbers::QueryNumber;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Partitions {
    pub plan: PartitionPlan,
    /// The first query number of the epoch.
    pub start: QueryNumber,
    /// A public bound on the blocks that were live then.
    pub loaded: u64,
    pub partitions: Vec<StoredPartition>,
}

/// What is fixed for an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PartitionPlan {
    /// There are 2^`bits` partitions.
    pub bits: u32,
    /// The most queries from one eviction of a partition to its next.
    pub longest_round: u64,
    /// The capacity, and the bytes of cache, for which the other two were chosen.
    pub capacity: u64,
    pub cache: u64,
    /// Whether the capacity rises by itself.
    pub grows: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredPartition {
    pub cycle: PartitionCycle,
    /// The live runs, oldest first, and then the one that an eviction is writing, if any.
    pub runs: Vec<StoredPartitionRun>,
}

/// A partition's evictions from one merge of its base to the next.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct PartitionCycle {
    /// The cut of the base that serves this cycle.
    pub start: QueryNumber,
    /// The bound on the records in the bases of all partitions at that cut.
    pub payload: u64,
    /// There are `count` evictions, which come `round` queries apart. The last merges the base.
    pub first_cut: QueryNumber,
    pub round: u64,
    pub count: u64,
    /// The queries from an eviction's cut until its run is live.
    pub lag: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredPartitionRun {
    pub name: RunName,
    pub shape: PartitionRunShape,
    pub is_built: bool,
    /// The dummies that were used up when the manifest's tick began. This count is secret, so its
    /// encoding has a fixed width.
    #[serde(with = "postcard::fixint::le")]
    pub dummies: u32,
    /// The same count at the cut of the eviction that replaces the run, once that has passed.
    #[serde(with = "postcard::fixint::le")]
    pub dummies_at_cut: u32,
}

/// A run's name is derived from this encoding too.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct PartitionRunShape {
    pub partition: u32,
    /// It holds the partition's records with versions from `first_version` up to `cut`.
    pub first_version: QueryNumber,
    pub cut: QueryNumber,
    pub live_from: QueryNumber,
    pub live_until: QueryNumber,
    /// The bound on those records in all partitions together.
    pub payload: u64,
    /// The room for records in the older runs of its partition, whose fates its header lists.
    pub older_room: u64,
}
