//! The partitioned layout: many small hierarchies, so that every merge is small and takes effect soon.
//! It follows Partition ORAM (Stefanov, Shi and Song, NDSS 2012).
//!
//! The top bits of a record's label name its *partition*. A query probes one slot in every live run of
//! one partition: that of the block's last label. The new record *waits* on this machine until its own
//! partition is next *evicted*, which happens once in each *round* of queries.
//!
//! The life of an eviction is fixed in query numbers:
//!
//! 1. At its *cut*, which is the start of a tick, `schedule` gives its shape, and `partition` picks
//!    the records that are alive in the runs that are due and among those that wait.
//! 2. During the *lag*, `eviction` reads the slots of those runs that were not probed before the cut,
//!    and writes one run. The old runs still answer, so a record may go *stale* in the new one.
//! 3. When the lag is over, the new run replaces the old ones.
//!
//! Where each record lies follows from the log alone. So every instance keeps the whole index without
//! any I/O, and only the builder moves data. The runs' headers serve an instance that starts (`load`).

mod cost;
mod eviction;
mod header;
mod index;
mod inspect;
mod layout;
mod load;
mod partition;
mod plan;
mod probes;
mod queries;
mod rebuild;
mod run;
mod schedule;
mod spill;
mod state;
mod waiting;

pub(crate) use cost::PartitionsCost;
pub(crate) use run::RunSize;
pub(crate) use state::Partitions;
