//! The sum of the owner's column over the rows that the chooser picks, on SOCS-ORAM.
//!
//! The number of rows and of picks is public. All values have one width and one scale, so nothing
//! shows how large or how precise they are. The owner cannot see the picks, so it is the chooser's
//! own program that refuses a row which is picked twice.

use veilram_channels::Channels;
use veilram_circuit::{Audience, Party, Uint};
use veilram_crypto::Entropy;
use veilram_error::{Error, Result};
use veilram_memory::socs::{Pick, Socs, SocsPlan};
use veilram_memory::{Estimate, Setting, Shape};

use crate::limits;
use crate::public::impossible;

const OWNER: usize = 0;
const CHOOSER: usize = 1;
/// A value is a little-endian integer of this size, in two's complement.
const VALUE_BYTES: usize = 24;
const WIDTH: usize = 8 * VALUE_BYTES;
const BATCH: usize = 2048;
/// So many partial sums are kept, so that their gates are garbled side by side.
const PARTIAL_SUMS: usize = 8;

/// The job, once its sizes are known.
pub struct Sum<'a> {
    plan: SocsPlan,
    column: &'a [[u8; VALUE_BYTES]],
    picks: &'a [u128],
}

fn first_repeat(picks: &[u128], rows: u64) -> Option<u128> {
    let mut is_picked = vec![false; if picks.is_empty() { 0 } else { rows as usize }];
    picks.iter().copied().find(|&row| std::mem::replace(&mut is_picked[row as usize], true))
}

impl<'a> Sum<'a> {
    /// The fewest picks, unless both parties agree to another number.
    pub const MIN_PICKS: u64 = 5;

    /// Tells all three the sizes. Only party 0's `column` counts, and only party 1's `picks`.
    /// There have to be as many picks as the higher of those two parties' `min_picks`.
    pub fn prepare(
        net: &mut Channels,
        column: &'a [[u8; VALUE_BYTES]],
        picks: &'a [u128],
        min_picks: u64,
    ) -> Result<Self> {
        let own = [column.len(), picks.len(), 0][net.me()];
        let told = net.gather(&[own as u64, min_picks])?;
        let sizes: Vec<_> = told.iter().map(|told| told[0]).collect();
        for party in [OWNER, CHOOSER] {
            if !(1..=limits::LIST_LENGTH as u64).contains(&sizes[party]) {
                return Err(net.fail(impossible(party)));
            }
        }
        let rows = sizes[OWNER];
        let picks = if net.me() == CHOOSER { picks } else { &[] };
        if let Some(pick) = picks.iter().find(|&&pick| pick >= rows.into()) {
            net.call_off();
            return Err(Error::invalid(format!(
                "row {pick} was picked, but the table's rows are numbered from 0 to {}",
                rows - 1
            )));
        }
        if let Some(row) = first_repeat(picks, rows) {
            net.call_off();
            return Err(Error::invalid(format!(
                "row {row} is picked twice, which could reveal its value; pick each row once"
            )));
        }
        let least = told[OWNER][1].max(told[CHOOSER][1]);
        if sizes[CHOOSER] < least {
            return Err(Error::invalid(format!(
                "a sum of fewer than {least} rows says too much about each; pick {least} or more, or \
                 have both parties give --min-picks {0}",
                sizes[CHOOSER]
            )));
        }
        let shape = Shape { entries: rows, width: WIDTH };
        Ok(Self {
            plan: SocsPlan { shape, accesses: sizes[CHOOSER] as u32, owner: OWNER },
            column,
            picks,
        })
    }

    /// Estimates what the set-up and the run take.
    pub fn estimate(&self, setting: Setting) -> Estimate {
        let rows = self.plan.shape.entries as f64;
        let picks = f64::from(self.plan.accesses);
        let bytes = (2.0 * rows + 3.0 * picks) * VALUE_BYTES as f64;
        Estimate::traffic(bytes, 1e-9 * bytes)
            + Estimate::transfers(picks * WIDTH as f64)
            + setting.gates((picks + PARTIAL_SUMS as f64) * WIDTH as f64, 0.0)
            + Estimate::trips(6.0 + 4.0 * (picks / BATCH as f64).ceil())
            + Estimate::memory(self.plan.memory())
    }

    /// Sets the array up, which takes all three parties.
    pub fn set_up(&self, net: &mut Channels, entropy: &Entropy) -> Result<Socs> {
        Socs::new(net, entropy, self.plan, &mut |first, entries| {
            entries.copy_from_slice(&self.column[first..].as_flattened()[..entries.len()])
        })
    }

    /// Adds up the picked rows, between the owner and the chooser alone. Returns the sum to the
    /// chooser, in the form of a value.
    pub fn run(
        &self,
        party: &Party,
        entropy: &Entropy,
        mut array: Socs,
    ) -> Result<Option<Vec<u8>>> {
        let zero = party.constant(0, WIDTH);
        let count = self.plan.accesses as usize;
        let mut sums: [Uint; PARTIAL_SUMS] = std::array::from_fn(|_| zero.clone());
        let unwritten = vec![party.constant(0, 0); BATCH];
        for first in (0..count).step_by(BATCH) {
            let picks = self.picks.iter().skip(first).take(BATCH);
            let picks: Vec<_> =
                picks.map(|&row| Pick { index: row as u32, write: false }).collect();
            let found = array.access_numbers(
                party,
                entropy,
                &picks,
                &unwritten[..BATCH.min(count - first)],
            )?;
            for values in found.chunks(PARTIAL_SUMS) {
                sums = Uint::sums(std::array::from_fn(|at| {
                    [&sums[at], values.get(at).unwrap_or(&zero)]
                }));
            }
        }
        let total = sums.iter().fold(zero, |total, sum| total + sum);
        Ok(party.reveal_bits(&total, Audience::Only(CHOOSER))?.map(|bits| {
            let byte =
                |bits: &[bool]| bits.iter().rev().fold(0, |byte, &bit| byte << 1 | u8::from(bit));
            bits.chunks(8).map(byte).collect()
        }))
    }
}
