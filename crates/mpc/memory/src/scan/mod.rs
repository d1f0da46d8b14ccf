//! Linear scan, in which every access touches every entry. There are three kinds, and this module
//! picks the one that suits the engine and the link.

mod gates;
mod sliced;
mod transfer;

pub use gates::Scan;
pub use sliced::SlicedScan;
pub use transfer::TransferScan;
use veilram_circuit::Party;
use veilram_error::Result;

use crate::{Demand, Estimate, Init, Memory, Setting, Shape};

/// Sets up the kind of scanned array that is expected to be fastest.
pub(crate) fn array(
    party: &Party,
    shape: Shape,
    init: Init<'_>,
    demand: Demand,
) -> Result<Box<dyn Memory>> {
    let setting = Setting::of(party)?;
    Ok(match party.parties() {
        3 => Box::new(SlicedScan::new(party, shape, init)?),
        2 if !scan_of_two(shape, demand, setting).0 => {
            Box::new(TransferScan::new(party, shape, init)?)
        }
        _ => Box::new(Scan::new(party, shape, init)?),
    })
}

pub(crate) fn estimate(shape: Shape, demand: Demand, setting: Setting) -> Estimate {
    match setting.parties {
        3 => sliced_scan(shape, demand, setting),
        _ => scan_of_two(shape, demand, setting).1,
    }
}

/// Returns whether gates alone beat transfers, which cost round trips, and the lesser of the two
/// costs.
fn scan_of_two(shape: Shape, demand: Demand, setting: Setting) -> (bool, Estimate) {
    let entries = shape.entries as f64;
    let width = shape.width as f64;
    let stride = shape.width.div_ceil(64);
    let accesses = demand.accesses() as f64;
    let passes = (demand.accesses() + demand.changes) as f64;
    let decoding = setting.gates(entries + 2.0 * entries.sqrt(), 0.0) * accesses;
    let by_gates =
        setting.gates(entries * width, 0.0) * passes + Estimate::memory(32.0 * entries * width);
    let by_transfers = (Estimate::maskings(entries, stride) + Estimate::trips(2.0)) * passes
        + Estimate::transfers(width) * accesses
        + Estimate::memory(entries * (8.0 * stride as f64 + 48.0));
    let uses_gates = setting.seconds(by_gates) < setting.seconds(by_transfers);
    (uses_gates, decoding + if uses_gates { by_gates } else { by_transfers })
}

fn sliced_scan(shape: Shape, demand: Demand, setting: Setting) -> Estimate {
    let plane = shape.entries.div_ceil(64) as f64 * 8.0;
    let size = plane * shape.width as f64;
    let decoding =
        setting.gates(90.0 + plane / 6.0, 7.0 + shape.index_bits().saturating_sub(7) as f64);
    let read = decoding
        + Estimate::traffic(3.0 * (plane + shape.width as f64 / 8.0), 2e-9 * plane + 0.2e-9 * size);
    let change = Estimate::traffic(3.0 * size, 4.5e-9 * size) + Estimate::trips(1.0);
    read * demand.accesses() as f64
        + change * demand.changes as f64
        + Estimate::memory(8.0 * size.max(8.0 * shape.entries as f64))
}
