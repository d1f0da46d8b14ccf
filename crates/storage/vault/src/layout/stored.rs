//! What can be told from a manifest's layout without opening it.

use crate::format::{Group, StoredLayout};
use crate::shape::LayoutKind;

impl StoredLayout {
    /// Lists at least the groups that it needs.
    pub fn groups(&self) -> Vec<Group> {
        match self {
            Self::Levels(levels) => {
                levels.runs.iter().flat_map(|run| Group::of_run(run.name)).collect()
            }
            Self::Partitions(stored) => {
                let runs = stored.partitions.iter().flat_map(|partition| &partition.runs);
                runs.map(|run| Group::Run(run.name)).collect()
            }
        }
    }

    pub fn kind(&self) -> LayoutKind {
        match self {
            Self::Levels(_) => LayoutKind::Levels,
            Self::Partitions(stored) => {
                LayoutKind::Partitions { cache: stored.plan.cache, grows: stored.plan.grows }
            }
        }
    }
}
