//! The paper's layout: a log-structured merge tree whose reads and merges are oblivious.
//!
//! Each period's log becomes a run, four runs merge into one of the next level, and the largest merge
//! with the *base*, which is the oldest run. A query probes one slot of every live run: the block's
//! own in the newest run that has it, and an unused dummy in all others.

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
