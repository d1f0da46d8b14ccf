//! Working beside other instances: who merges, and taking over from one that is silent.
//!
//! Accesses and merges are safe whatever is decided here. A batch that two instances finish gets the same probes from both,
//! and the first result wins. A step that two make gets the same bytes. Time only decides when that
//! waste is better than waiting. A rebuild is committed only if the log has stood still meanwhile.

mod election;
mod liveness;
mod policy;

pub(crate) use election::Workload;
pub(crate) use policy::{Sharing, choose};
