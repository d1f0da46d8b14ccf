//! The seam between the engine and the arrangement of the blocks on the storage.
//!
//! The engine owns the order of the queries, and asks a [`Layout`] three things: what to probe for a
//! batch, what work is due, and what the next manifest has to hold.

mod cost;
mod interface;
mod stored;
mod workspace;

pub(crate) use crate::format::StoredLayout;
pub use cost::Work;
pub(crate) use cost::{Conditions, Cost, CostModel};
pub use interface::Load;
pub(crate) use interface::{
    Evidence, Inspect, KeyedLoad, Layout, Lookup, Pace, Preload, Probes, Rebuild, Rebuilt,
    SCAN_TASKS, SalvageSink, ScanSink, Standing, Step, StepId, Steps, WentLive,
};
pub(crate) use workspace::{Cells, ReadOnly, Sink, WorkerPool, Workspace, large_vec, sized};
