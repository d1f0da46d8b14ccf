//! How much a put writes, and how that is padded.

use veilram_vault::{Forecast, Work};

use super::placement::Placement;
use super::plan::PutPlan;
use crate::format::Kind;
use crate::model::BlockLimits;
use crate::padding::{BatchSeries, NAME_COMMIT, file_blocks, file_class, tree_class};
use crate::path::VaultPath;

/// A put of up to this many blocks writes them in the transaction that links them.
const SMALL_PUT: u64 = 18;

/// The blocks that such a transaction may rewrite besides: the superblock, two folders and two
/// pages.
const SMALL_PUT_METADATA: u64 = 5;

/// The padding of the transactions that link the files of an update.
pub(crate) const UPDATE_TRANSACTIONS: BatchSeries =
    BatchSeries::Transactions { reads: 16, commit: 32, count: 2 };

/// How much a put writes, and what the storage gets to see of that.
#[derive(Clone, Copy)]
pub(super) struct PutSize {
    pub blocks: u64,
    /// The blocks together with their fillers.
    pub padded: u64,
    pub is_merge: bool,
    pub depth: usize,
}

impl PutSize {
    pub fn of(placement: &Placement<'_>, path: &VaultPath, pad: bool) -> Self {
        let Placement { plan, source, limits, .. } = *placement;
        let blocks = placement.blocks();
        let padded = match source.items[0].attributes.kind {
            _ if !pad || blocks == 0 => blocks,
            Kind::Folder => tree_class(blocks),
            _ => file_blocks(file_class(blocks - 1), limits),
        };
        Self { blocks, padded, is_merge: plan.is_merge, depth: path.names().len() }
    }

    pub fn is_small(self) -> bool {
        self.padded <= SMALL_PUT && !self.is_merge
    }

    /// Returns the padding of each transaction that follows the put's path.
    pub fn transaction(self, limits: BlockLimits) -> BatchSeries {
        let commit = if self.is_small() { SMALL_PUT_METADATA + self.padded } else { NAME_COMMIT };
        BatchSeries::transaction(self.depth, self.padded, commit, limits)
    }

    /// Returns the work of writing and linking. With a forecast, it picks a bulk load if that moves
    /// fewer bytes.
    pub fn work(
        self,
        plan: &PutPlan,
        limits: BlockLimits,
        pad: bool,
        bulk: Option<&Forecast>,
    ) -> Work {
        if plan.units.is_empty() && plan.retouched.is_empty() {
            return Work::default();
        }
        // Without padding, a transaction reads the superblock and the folders above, and then
        // writes the superblock, the nearest two folders and so many blocks more.
        let depth = self.depth as u64;
        let exact = |more| Work::batches(2 + depth + more, depth + 1);
        let by_path =
            |more| if pad { self.transaction(limits).work(1, limits) } else { exact(more) };
        if self.is_small() {
            return by_path(depth.min(2) + self.blocks);
        }
        // A transaction of an update takes about six folders, with all their units.
        let transactions =
            plan.retouched.len().div_ceil(6).max(plan.units.len().div_ceil(200)) as u64;
        let linking = match (self.is_merge, pad) {
            (false, _) => by_path(depth.min(2)),
            (true, true) => UPDATE_TRANSACTIONS.work(48 * transactions, limits),
            (true, false) => exact(2) + Work::batch(4 * plan.retouched.len() as u64),
        };
        let around = Work { new_blocks: self.padded, ..by_path(0) + linking };
        let batches = self.padded.div_ceil(limits.batch() as u64 - 1);
        let ordinary = around + Work::batches(self.padded + batches, batches);
        let in_bulk = Work { bulk_blocks: self.padded, ..around };
        let is_cheaper = |forecast: &Forecast| {
            forecast.traffic(in_bulk).bytes() < forecast.traffic(ordinary).bytes()
        };
        if bulk.is_some_and(is_cheaper) { in_bulk } else { ordinary }
    }
}
