//! The parameters, and what they are expected to cost.

use crate::{Demand, Estimate, Shape};

/// These are the seconds that all three parties take for one byte of the array.
const READ_IN_CACHE: f64 = 0.045e-9;
const READ_FROM_MEMORY: f64 = 0.25e-9;
const SCATTER: f64 = 0.045e-9;
const RESHARE: f64 = 3e-9;
/// An array of up to so many bytes stays in the cache, with the shares of all three.
const CACHED_BYTES: f64 = 2e6;
/// The seconds that all three take to expand an index's keys, for each entry, and to select in a short plane.
const EXPAND: f64 = 0.2e-9;
const PLANE: f64 = 8e-9;
/// The bits that the stash may always have, however small the array.
const SMALL_STASH: u64 = 1 << 23;

/// The parameters of a memory on point functions. They follow from its shape.
#[derive(Clone, Copy, Debug)]
pub struct DpfPlan {
    /// The writes from one folding to the next.
    pub period: usize,
    /// The bits of an index's low digit.
    pub low_bits: usize,
    /// The most accesses that share a pass over the array.
    pub pass: usize,
}

impl DpfPlan {
    /// Balances the stash's two tables, and the traffic for its rows against that for folding.
    pub fn choose(shape: Shape) -> Self {
        let (bits, width) = (shape.index_bits(), shape.width as u64);
        let low_bits = (bits.saturating_sub(width.ilog2() as usize) / 2).max(6).min(bits);
        let room = (shape.entries * width).max(SMALL_STASH) / (width << low_bits.max(6));
        let period = shape.entries.isqrt().max(16).min(room).max(1) as usize;
        // Each access of a pass keeps two bits for each entry.
        let pass = ((1 << 28) / shape.entries).max(width / 2).clamp(1, 256) as usize;
        Self { period, low_bits, pass }
    }
}

pub(crate) fn estimate(shape: Shape, demand: Demand) -> Estimate {
    let DpfPlan { period, low_bits, pass } = DpfPlan::choose(shape);
    let (entries, width) = (shape.entries.next_multiple_of(64) as f64, shape.width as f64);
    let (size, changes) = (entries * width / 8.0, demand.changes as f64);
    let together = demand.batch.clamp(1, pass) as f64;
    let resharing = |bytes: f64| Estimate::traffic(3.0 * (bytes + 13.0), RESHARE * bytes);
    let computing = |seconds: f64| Estimate::traffic(0.0, seconds);
    let keys =
        |bits: usize| Estimate::traffic(6.0 * (45.0 + 32.0 * bits.saturating_sub(7) as f64), 4e-6);
    let each_byte =
        if size <= CACHED_BYTES || together > 2.0 { READ_IN_CACHE } else { READ_FROM_MEMORY };
    let read = keys(shape.index_bits())
        + computing(each_byte * size + EXPAND * entries)
        + resharing(width / 8.0 + 8.0)
        + Estimate::trips(2.0 / together);

    let stashed = changes.min(period as f64) / 2.0;
    let column = ((1 << low_bits).max(64) as f64 * width
        + (entries / (1 << low_bits) as f64).max(64.0))
        / 8.0;
    let lookup = keys(shape.index_bits())
        + computing(stashed * (READ_IN_CACHE * column + PLANE * width))
        + resharing(stashed * (width + 1.0) / 8.0)
        + resharing(width / 8.0)
        + Estimate::trips(1.0 / together);
    let change = resharing(column + width / 8.0) + computing(SCATTER * size);
    let folding = resharing(size) + Estimate::trips(2.0 + size / 8e6);
    let filling = Estimate::traffic(size, 2.0 * RESHARE * size) * f64::from(demand.is_filled);
    (read + lookup * f64::from(demand.changes > 0)) * demand.accesses() as f64
        + change * changes
        + folding * (demand.changes / period as u64) as f64
        + filling
        + Estimate::memory(
            3.0 * size
                + 2.0
                    * (size.max(if demand.is_filled { 8.0 * entries } else { entries })
                        + stashed * 2.0 * column),
        )
}
