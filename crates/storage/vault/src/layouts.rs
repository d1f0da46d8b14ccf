//! Creating and opening a layout by its kind.

use std::sync::Arc;

use veilram_error::Result;

use crate::checkpoint::Manifest;
use crate::context::Epoch;
use crate::geometry::Geometry;
use crate::layout::{Conditions, CostModel, Layout, StoredLayout};
use crate::levels::{Levels, LevelsCost};
use crate::partitions::{Partitions, PartitionsCost};
use crate::shape::{LayoutKind, Shape};

/// Returns the sizes and the layout of a new vault.
pub(crate) fn create(shape: Shape, ram: u64) -> Result<(Geometry, StoredLayout)> {
    shape.check()?;
    match shape.layout {
        LayoutKind::Levels => {
            let geometry = Geometry::choose(shape.block_size, shape.capacity, ram)?;
            Ok((geometry, StoredLayout::Levels(Levels::empty(geometry, shape.capacity))))
        }
        LayoutKind::Partitions { cache, grows } => Partitions::empty(shape, ram, cache, grows),
    }
}

/// Opens a manifest's layout, which will next be given the entries of the manifest's first log.
pub(crate) fn open(epoch: &Arc<Epoch>, manifest: &Manifest) -> Box<dyn Layout> {
    match &manifest.layout {
        StoredLayout::Levels(levels) => {
            Box::new(Levels::open(epoch, levels, manifest.first_period))
        }
        StoredLayout::Partitions(stored) => {
            Box::new(Partitions::open(epoch, stored, manifest.tick_start))
        }
    }
}

pub(crate) fn cost_model(stored: &StoredLayout, conditions: Conditions) -> Arc<dyn CostModel> {
    match stored {
        StoredLayout::Levels(levels) => Arc::new(LevelsCost::new(levels, conditions)),
        StoredLayout::Partitions(stored) => Arc::new(PartitionsCost::new(stored, conditions)),
    }
}
