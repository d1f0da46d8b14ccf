//! The paper's layout: a log-structured merge tree whose reads and merges are oblivious.
//!
//! Each period's log becomes a run, four runs merge into one of the next level, and the largest merge
//! with the *base*, which is the oldest run. A query probes one slot of every live run: the block's
//! own in the newest run that has it, and an unused dummy in all others.
//!
//! The life of a run is fixed in query numbers:
//!
//! 1. When its last period ends, `schedule` plans it, and `state` names it after the log's tag.
//! 2. From `build_from` on, its steps fall due in proportion to the queries (`run::job`). Each step
//!    merges one slice of the labels from all its inputs (`merge`), which are still being probed.
//! 3. At `live_from` it takes the place of its inputs. That tick cannot start before it is built.
//!    The inputs are then garbage, and are deleted once no manifest needs them.
//! 4. At `live_until` it is itself replaced by the run that it was merged into.

mod check;
mod cost;
mod merge;
mod period;
mod probes;
mod rebuild;
mod run;
mod salvage;
mod schedule;
mod state;

pub(crate) use cost::LevelsCost;
pub(crate) use run::{FilterPlan, RunSpec};
pub(crate) use state::Levels;
