//! Permuting shared rows by an order that one party knows (Mohassel and Sadeghian, 2013).
//!
//! Each switch of a Waksman network is one transfer, which the permuter chooses: it gives shares of
//! the choice times the XOR of the other party's two rows. Neither party learns anything.

use std::collections::VecDeque;

use veilram_error::Result;

use crate::extension::BATCH;
use crate::masking::both_pads;
use crate::waksman::{route, switch_count, walk};
use crate::{Row, Yao};

/// The rows of one message take about this many words.
const CHUNK_WORDS: usize = 16 << 10;

/// Calls `run` with the switches of a network, so many at a time.
fn in_batches(
    size: usize,
    batch: usize,
    mut run: impl FnMut(&[[usize; 2]]) -> Result<()>,
) -> Result<()> {
    let mut switches = Vec::with_capacity(batch);
    walk(size, 0, 1, &mut |switch| {
        switches.push(switch);
        if switches.len() < batch { Ok(()) } else { run(&switches).map(|()| switches.clear()) }
    })?;
    if switches.is_empty() { Ok(()) } else { run(&switches) }
}

fn batch_size(stride: usize) -> usize {
    (CHUNK_WORDS / stride).clamp(1, BATCH)
}

impl Yao {
    /// Makes row `i` what row `order[i]` was. The other party calls `be_permuted`. The bits that
    /// are not in use become rubbish that depends on the order, and must never be opened.
    pub fn permute(&mut self, rows: &mut [u64], row: Row, order: &[u32]) -> Result<()> {
        let stride = row.stride();
        let bytes = row.bytes();
        let mut message = Vec::new();
        // The other party may still be reading what this one sent as it was permuted.
        self.net().flush()?;
        let crossings = match order.len() < 1 << 16 {
            true => route(order),
            false => self.net().while_busy(|| route(order)),
        };
        debug_assert_eq!(crossings.len(), switch_count(order.len()));
        let peer = self.peer();
        let window = self.window();
        let padded = stride.next_multiple_of(2);
        let mut unchosen = crossings.chunks(batch_size(stride));
        let mut chosen = VecDeque::new();
        in_batches(order.len(), batch_size(stride), |switches| {
            for crossings in unchosen.by_ref().take(window - chosen.len()) {
                chosen.push_back((crossings, self.choose(crossings.iter().copied())));
                self.net().try_flush();
            }
            let (crossings, keys) = chosen.pop_front().expect("both go through the same batches");
            let pads = self.transfer_hashes[peer].expand::<1>(keys, padded / 2);
            message.resize(switches.len() * bytes + 8, 0u8);
            self.net().receive(peer, &mut message[..switches.len() * bytes])?;
            let parts = bytemuck::cast_slice::<_, u64>(&pads)
                .chunks_exact(padded)
                .zip((0..).step_by(bytes));
            for ((&[a, b], &crosses), (pad, first)) in switches.iter().zip(crossings).zip(parts) {
                let [a, b] = two_rows(rows, stride, a, b);
                let mask = u64::from(crosses).wrapping_neg();
                for (at, ((a, b), pad)) in a.iter_mut().zip(b).zip(pad).enumerate() {
                    let change = pad ^ (row.get(&message[first..], at) ^ *a ^ *b) & mask;
                    *a ^= change;
                    *b ^= change;
                }
            }
            Ok(())
        })
    }

    /// Does the other party's side of `permute`, without learning the order.
    pub fn be_permuted(&mut self, rows: &mut [u64], row: Row) -> Result<()> {
        let stride = row.stride();
        let bytes = row.bytes();
        let me = self.me();
        let padded = stride.next_multiple_of(2);
        let mut message = Vec::new();
        in_batches(rows.len() / stride, batch_size(stride), |switches| {
            let keys = self.offer(switches.len())?;
            let pads = both_pads(
                &mut self.transfer_hashes[me],
                keys.into_iter(),
                self.sender.delta,
                stride,
            );
            message.resize(switches.len() * bytes + 8, 0u8);
            let parts = bytemuck::cast_slice::<_, u64>(&pads)
                .chunks_exact(2 * padded)
                .zip((0..).step_by(bytes));
            for (&[a, b], (pads, first)) in switches.iter().zip(parts) {
                let [a, b] = two_rows(rows, stride, a, b);
                let (zero, one) = pads.split_at(padded);
                for (at, ((a, b), (zero, one))) in
                    a.iter_mut().zip(b).zip(zero.iter().zip(one)).enumerate()
                {
                    row.put(&mut message[first..], at, *a ^ *b ^ zero ^ one);
                    *a ^= zero;
                    *b ^= zero;
                }
            }
            self.net().send(1 - me, &message[..switches.len() * bytes]);
            self.net().try_flush();
            Ok(())
        })
    }
}

#[inline(always)]
fn two_rows(rows: &mut [u64], stride: usize, lower: usize, upper: usize) -> [&mut [u64]; 2] {
    let (below, above) = rows.split_at_mut(upper * stride);
    [&mut below[lower * stride..][..stride], &mut above[..stride]]
}
