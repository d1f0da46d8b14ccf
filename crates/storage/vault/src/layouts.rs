//! Creating and opening a layout by its kind.

use std::sync::Arc;

use crate::context::Epoch;
use crate::geometry::Geometry;
use crate::layout::{Conditions, CostModel, Layout, StoredLayout};
use crate::levels::{Levels, LevelsCost};
use crate::numbers::Period;

/// Returns the layout of a new vault.
pub(crate) fn create(geometry: Geometry, capacity: u64) -> StoredLayout {
    StoredLayout::Levels(Levels::empty(geometry, capacity))
}

/// Opens a stored layout, which will next be given the results of `first_period`.
pub(crate) fn open(
    epoch: &Arc<Epoch>,
    stored: &StoredLayout,
    first_period: Period,
) -> Box<dyn Layout> {
    match stored {
        StoredLayout::Levels(levels) => Box::new(Levels::open(epoch, levels, first_period)),
    }
}

pub(crate) fn cost_model(stored: &StoredLayout, conditions: Conditions) -> Arc<dyn CostModel> {
    match stored {
        StoredLayout::Levels(levels) => Arc::new(LevelsCost::new(levels, conditions)),
    }
}
