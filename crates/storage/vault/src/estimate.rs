//! Predicting the traffic and the room that work will take, without moving any data.

use std::sync::Arc;

use veilram_error::{Error, ErrorKind, Result};
use veilram_store::Traffic;

use crate::context::{Context, Mode};
use crate::geometry::Geometry;
use crate::layout::{Conditions, CostModel, Work};
use crate::layouts;
use crate::log::{LogPosition, Source};
use crate::server::TAIL_BYTES;
use crate::shape::Shape;
use crate::survey::Survey;
use crate::vault::Vault;

/// The size of a new vault's root, near enough.
const NEW_ROOT_SIZE: u64 = 600;

/// With this many blocks free for each access, and so many bytes more, no forecast is needed.
const AMPLE_BLOCKS: u64 = 64;
const AMPLE_BYTES: u64 = 1 << 30;

/// A vault's public state, from which the cost of any work follows.
#[derive(Clone)]
pub struct Forecast {
    model: Arc<dyn CostModel>,
    /// What opening the vault and closing it again moves.
    overhead: Traffic,
    /// What reading all of it moves.
    scan: Traffic,
}

/// A write leaves room on the disk for so many accesses, so that the vault can still be read.
const SPARE_ACCESSES: u64 = 512;

impl Vault {
    /// Fails if `work` would fill the disk under the vault. Every access takes room that only later
    /// merges give back, so work that failed half way would leave the disk full.
    pub fn check_disk_room(&self, work: Work) -> Result<()> {
        let Some(free) = self.context().server.free_bytes() else { return Ok(()) };
        let work = Work { accesses: work.accesses + SPARE_ACCESSES, ..work };
        let ample = work.accesses.saturating_mul(AMPLE_BLOCKS * self.block_size() as u64);
        if work.bulk_blocks == 0 && free >= ample.saturating_add(AMPLE_BYTES) {
            return Ok(());
        }
        match self.forecast_while_open()?.model.cost(work).peak_growth {
            needed if needed <= free => Ok(()),
            needed => Err(Error::new(
                ErrorKind::Full,
                format!(
                    "the disk is too full: the vault's folder would grow by about {} MiB, and {} MiB \
                     are free; free some space and try again",
                    needed.div_ceil(1 << 20),
                    free >> 20
                ),
            )),
        }
    }

    /// Returns the state that the next command will find. It makes no access.
    pub fn forecast(&self) -> Result<Forecast> {
        self.at_rest(|context| {
            let Survey { manifest, layout, walk, root_size, position, .. } =
                Survey::take(context, Source::Copies)?;
            let keeps_copies = context.disk_cache.keeps_copies();
            let logs = walk
                .logs
                .iter()
                .filter(|_| !keeps_copies)
                .map(|log| Traffic::reads(log.size.div_ceil(TAIL_BYTES), log.size));
            let conditions = conditions(context, manifest.geometry, position, walk.end.live_blocks);
            let model = layouts::cost_model(&manifest.layout, conditions);
            let overhead = root_traffic(root_size) + logs.sum();
            let scan = overhead + layout.scan_traffic(manifest.tick_start);
            Ok(Forecast { model, overhead, scan })
        })
    }

    /// The same for more work by this instance, which goes on running. It reads nothing.
    pub fn forecast_while_open(&self) -> Result<Forecast> {
        self.running(|engine| {
            let (geometry, layout, position, live_blocks) = engine.snapshot();
            let conditions = conditions(self.context(), geometry, position, live_blocks);
            let (overhead, scan) = Default::default();
            Ok(Forecast { model: layouts::cost_model(&layout, conditions), overhead, scan })
        })
    }
}

fn conditions(
    context: &Context,
    geometry: Geometry,
    position: LogPosition,
    live_blocks: u64,
) -> Conditions {
    Conditions {
        geometry,
        position,
        live_blocks,
        ram: context.settings.ram,
        has_sums: context.server.prefers_sums(),
        prefers_whole_objects: context.server.prefers_whole_objects(),
        is_shared: context.mode != Mode::Exclusive,
        keeps_copies: context.disk_cache.keeps_copies(),
        scratch_room: context.disk_cache.scratch_room(),
    }
}

fn root_traffic(size: u64) -> Traffic {
    Traffic::reads(2, 2 * size) + Traffic::writes(1, size)
}

impl Forecast {
    /// Makes one for a vault that is yet to be created.
    pub fn of_new_vault(shape: Shape, ram: u64) -> Result<Self> {
        let (geometry, layout) = layouts::create(shape, ram)?;
        let position = LogPosition {
            capacity: shape.capacity,
            grows: shape.layout.grows(),
            ..LogPosition::default()
        };
        let conditions = Conditions {
            geometry,
            position,
            live_blocks: 0,
            ram,
            has_sums: false,
            prefers_whole_objects: false,
            is_shared: false,
            keeps_copies: false,
            scratch_room: u64::MAX,
        };
        let model = layouts::cost_model(&layout, conditions);
        Ok(Self { model, overhead: root_traffic(NEW_ROOT_SIZE), scan: Traffic::default() })
    }

    /// What a process moves that opens the vault, does `work` and closes it.
    pub fn traffic(&self, work: Work) -> Traffic {
        self.overhead + self.model.cost(work).traffic + self.scan.times(work.scans)
    }
}
