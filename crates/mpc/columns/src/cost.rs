//! What work on columns is expected to take. As in the memories' model, only arithmetic that IEEE 754 fixes
//! is used, so that all parties choose alike.

use veilram_memory::{Estimate, Setting};

use crate::column::bits_for;

/// The seconds that one gate on one row takes among three, with the moving of its bits.
const SLICED_GATE: f64 = 0.6e-9;
/// The seconds that moving one word through a shuffle takes among three.
const SHUFFLED_WORD: f64 = 40e-9;
/// Parties are seldom on one machine, so a trip is taken to last at least so many seconds.
const SHORTEST_TRIP: f64 = 150e-6;

/// Returns the time by which the two forms of a circuit are compared.
pub(crate) fn seconds_among_three(setting: Setting, gates: usize, layers: usize) -> f64 {
    setting.seconds(sliced(gates as f64, layers as f64)) + SHORTEST_TRIP * layers as f64
}

fn sliced(gates: f64, layers: f64) -> Estimate {
    let mut work =
        Estimate::traffic(3.0 * gates / 8.0, SLICED_GATE * gates) + Estimate::trips(layers);
    work.and_gates = gates;
    work
}

/// Returns how many comparisons take about as long as the rounds of one level of a sort.
pub(crate) fn pairs_worth_a_level(setting: Setting) -> usize {
    let millis = setting.link.rtt.as_millis().min(30) as usize;
    match (setting.parties, setting.link.bandwidth) {
        (2, _) => 64 + 32 * millis,
        (_, Some(..1_000_000_000)) => 1 << 14,
        _ => (1 << 14) + (millis << 13),
    }
}

/// Estimates one addition or comparison of this width on each row.
pub fn additions(setting: Setting, rows: usize, width: usize) -> Estimate {
    let gates = (rows * width) as f64;
    if setting.parties == 2 {
        return setting.gates(gates, 0.0) + Estimate::transfers(2.0 * gates) + Estimate::trips(2.0);
    }
    let forms = [(rows * width, width), (3 * rows * width, bits_for(width) + 1)];
    let seconds = |&(gates, layers): &(usize, usize)| seconds_among_three(setting, gates, layers);
    let (gates, layers) = forms[usize::from(seconds(&forms[1]) <= seconds(&forms[0]))];
    sliced(gates as f64, layers as f64)
}

/// Estimates moving a column in a secret order.
pub fn shuffle(setting: Setting, rows: usize, width: usize) -> Estimate {
    let words = (rows * width.div_ceil(64)) as f64;
    let work = match setting.parties {
        2 => {
            let switches = (2 * rows * bits_for(rows).saturating_sub(1)) as f64;
            Estimate::transfers(switches)
                + Estimate::traffic(width.div_ceil(8) as f64, 0.3e-9 * width as f64) * switches
        }
        _ => Estimate::traffic(40.0 * words, SHUFFLED_WORD * words),
    };
    work + Estimate::trips(4.0)
}

/// Estimates a sort of keys of this width.
pub fn sort(setting: Setting, rows: usize, width: usize) -> Estimate {
    let width = width + bits_for(rows);
    let pivots = (pairs_worth_a_level(setting) / rows.max(1)).max(1);
    let mut work = shuffle(setting, rows, width) + Estimate::memory((rows * (64 + width)) as f64);
    // A row's segment shrinks by this factor in a level, on the geometric mean.
    let (mut segment, factor) = (rows as f64, 1.0 + 0.65 * pivots as f64);
    while segment > (2 * pivots + 1) as f64 {
        work = work + additions(setting, rows * pivots, width) + Estimate::trips(1.0);
        segment /= factor;
    }
    work + additions(setting, (rows as f64 * segment / 2.0) as usize, width) + Estimate::trips(3.0)
}

/// Estimates a scan that adds numbers of this width.
pub fn scan(setting: Setting, rows: usize, width: usize) -> Estimate {
    let levels = (0..bits_for(rows)).map(|level| match setting.parties {
        3 if rows >> level <= 2048 => additions(setting, rows.min(2048), width),
        _ => additions(setting, rows >> (level + 1), width) * 2.0,
    });
    levels.sum()
}

/// Estimates sorting so many requests among the entries of a table.
pub fn requests(setting: Setting, entries: usize, count: usize) -> Estimate {
    sort(setting, entries + count, bits_for(entries))
        + additions(setting, entries + count, bits_for(entries))
}

/// Estimates one use of sorted requests, which have so many rows together with the entries.
pub fn exchange(setting: Setting, rows: usize, width: usize) -> Estimate {
    shuffle(setting, rows, width) * 2.0
        + scan(setting, rows, width + 1)
        + Estimate::memory((rows * (64 + width)) as f64)
}
