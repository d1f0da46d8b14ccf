//! What square-root ORAM costs, and the plan with which that is least.

use veilram_yao::{Row, switch_count};

use super::level::{Level, bits_for};
use super::position_map::{PACK, level_sizes};
use super::search::digits;
use crate::{Demand, Estimate, Setting, Shape};

/// The public parameters of a memory. They affect speed alone.
#[derive(Clone, Copy, Debug)]
pub struct SqrtPlan {
    /// The accesses between two shuffles.
    pub period: usize,
    /// The stashes are searched by digits of at most so many bits, or else by gates.
    pub digit_bits: Option<usize>,
}

/// Returns the number and the form of the data's blocks, and then those of each level of the
/// position map.
fn levels(shape: Shape, period: usize) -> Vec<(usize, Row)> {
    let count = shape.entries as usize;
    let mut levels = vec![(count, Level::row_for(count, shape.width))];
    for blocks in level_sizes(count, period) {
        levels.push((blocks, Level::row_for(blocks, PACK * bits_for(levels[levels.len() - 1].0))));
    }
    levels
}

fn shuffle(levels: &[(usize, Row)]) -> Estimate {
    let level = |&(count, row): &(usize, Row)| {
        let switches = 2.0 * switch_count(count) as f64;
        Estimate::switches(switches, row)
            + Estimate::switches(switches, Row { low: bits_for(count), high: 0 })
            + Estimate::trips(8.0)
    };
    levels.iter().map(level).sum()
}

fn search(levels: &[(usize, Row)], plan: SqrtPlan, stashed: f64, setting: Setting) -> Estimate {
    let bits = levels.iter().map(|&(count, _)| bits_for(count));
    let Some(most) = plan.digit_bits else {
        return setting.gates(stashed * bits.sum::<usize>() as f64, 0.0);
    };
    let digit = |bits: usize| {
        let planes = f64::from(1 << bits);
        setting.gates(2.8 * planes + stashed, 0.0)
            + Estimate::maskings(planes, stashed as usize / 64 + 1)
            + Estimate::transfers(stashed)
    };
    let all = bits.flat_map(|bits| digits(bits, most)).map(|range| digit(range.len()));
    all.sum::<Estimate>() + Estimate::trips(2.0)
}

/// Estimates one read while the stashes have `stashed` blocks.
fn read(
    shape: Shape,
    levels: &[(usize, Row)],
    plan: SqrtPlan,
    stashed: f64,
    setting: Setting,
) -> Estimate {
    let level = |&(count, row): &(usize, Row)| {
        Estimate::maskings(stashed, row.stride())
            + Estimate::transfers(bits_for(count) as f64)
            + Estimate::trips(2.0)
    };
    let entries = |&(count, _): &(usize, Row)| {
        let bits = (PACK * bits_for(count)) as f64;
        Estimate::transfers(2.0 * bits) + setting.gates(2.0 * bits, 0.0)
    };
    let above = &levels[..levels.len() - 1];
    let base = levels[levels.len() - 1].0 as f64;
    let scan = setting.gates(1.2 * base + stashed, 0.0) + Estimate::maskings(base, 1);
    levels.iter().map(level).chain(above.iter().map(entries)).sum::<Estimate>()
        + search(levels, plan, stashed, setting)
        + scan
        + Estimate::transfers(shape.width as f64)
        + Estimate::trips(3.0)
}

pub(super) fn best_plan(shape: Shape, setting: Setting) -> SqrtPlan {
    // The periods that are tried grow by 5%, and include the longest that each number of levels
    // allows.
    let steps = std::iter::successors(Some(1), |period| Some(period + 1 + period / 20));
    let count = shape.entries as usize;
    let periods =
        steps.take_while(|&period| period < count).chain([count]).chain(level_sizes(count, 1));
    let mut best = SqrtPlan { period: 1, digit_bits: None };
    let mut least = f64::INFINITY;
    for period in periods {
        let levels = levels(shape, period);
        let stashed = period as f64 / 2.0;
        let rest = Estimate::maskings(stashed / 2.0, levels[0].1.stride())
            + shuffle(&levels) * (1.0 / period as f64);
        for digit_bits in [None].into_iter().chain((3..=8).map(Some)) {
            let plan = SqrtPlan { period, digit_bits };
            let seconds = setting.seconds(read(shape, &levels, plan, stashed, setting) + rest);
            if seconds < least {
                best = plan;
                least = seconds;
            }
        }
    }
    best
}

pub(crate) fn estimate(shape: Shape, demand: Demand, setting: Setting) -> Estimate {
    let plan = best_plan(shape, setting);
    let accesses = demand.accesses();
    let levels = levels(shape, plan.period);
    let period = plan.period as u64;
    let stashed = accesses.min(period) as f64 / 2.0;
    let stride = levels[0].1.stride();
    let write_back = Estimate::maskings(stashed, stride) + Estimate::trips(2.0);
    let memory =
        shape.entries as f64 * (8.0 * stride as f64 + 60.0) + switch_count(levels[0].0) as f64;
    shuffle(&levels) * (1 + accesses / period) as f64
        + read(shape, &levels, plan, stashed, setting) * accesses as f64
        + write_back * demand.changes as f64
        + Estimate::memory(memory)
}
