//! What a manifest holds of its layout.

use crate::format::{self, Group};

/// There is one variant for each layout.
#[derive(Clone)]
pub(crate) enum StoredLayout {
    Levels(format::Levels),
}

impl StoredLayout {
    /// Lists at least the groups that it needs.
    pub fn groups(&self) -> Vec<Group> {
        match self {
            Self::Levels(levels) => {
                levels.runs.iter().flat_map(|run| Group::of_run(run.name)).collect()
            }
        }
    }
}
