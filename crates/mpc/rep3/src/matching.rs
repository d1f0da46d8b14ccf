//! Choosing among candidates by a secret comparison, as a cuckoo table's query needs
//! (GigaDORAM, Figure 2, steps 3 and 4, and Remark 4.1).
//!
//! The result is *split*: the builder has one XOR share, and both holders have the other. No party
//! learns which candidate has matched.

use veilram_error::Result;
use veilram_kernel::half_gates::colour;

use crate::{BUILDER, HOLDERS, Rep3, Replicated};

/// A holder's halves of one candidate.
#[derive(Clone, Copy, Default)]
pub struct Candidate {
    /// This is zero in all the compared bits if the candidate matches.
    pub difference: u128,
    /// What is XORed into the result if it matches.
    pub on_match: u64,
    /// What is XORed into the result in any case.
    pub always: u64,
}

/// How the comparison is computed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Matcher {
    /// By the three-party garbled circuit of ABY3, which takes one round and 64 bytes a compared
    /// bit.
    Garbled,
    /// By tables that the builder deals, which take four rounds between the holders and 160 bytes.
    Lookup,
}

impl Rep3 {
    /// Turns replicated shares into split ones, without a message.
    pub fn split(&self, value: Replicated) -> Vec<u64> {
        match self.me() {
            BUILDER => value.own.iter().zip(value.next).map(|(own, next)| own ^ next).collect(),
            1 => value.next,
            _ => value.own,
        }
    }

    /// Returns additive shares of a block for each split bit, which is given as a mask. The block
    /// is zero where the bit is clear, and elsewhere uniform to either holder. It takes no message.
    ///
    /// The builder draws a block with each holder, and each party keeps its draws only where its
    /// share of the bit is set. So the draws cancel exactly where the two shares are equal.
    pub fn noise_where(&mut self, masks: impl Iterator<Item = u128>, count: usize) -> Vec<u128> {
        let mut noise = vec![0; count];
        let partners = if self.is_builder() { &HOLDERS[..] } else { &[BUILDER] };
        let sampler = self.sampler;
        for &peer in partners {
            sampler.add_noise(self.me(), self.pair(peer), bytemuck::cast_slice_mut(&mut noise));
        }
        noise.into_iter().zip(masks).map(|(noise, mask)| noise & mask).collect()
    }

    /// Returns the split value of each candidate, which matches if its `bits` lowest bits of
    /// difference are zero. The builder passes as many candidates as the holders, with any content.
    pub fn choose(
        &mut self,
        matcher: Matcher,
        candidates: &[Candidate],
        bits: usize,
    ) -> Result<Vec<u64>> {
        match matcher {
            Matcher::Lookup => self.choose_by_lookup(candidates, bits),
            Matcher::Garbled if self.is_builder() => self.evaluate_choice(candidates.len(), bits),
            Matcher::Garbled => Ok(self.garble_choice(candidates, bits)),
        }
    }

    /// Both holders garble the same circuit from their common generator. Each sends a share of
    /// every input label, half of the gates, and its half of the value under the output labels.
    fn garble_choice(&mut self, candidates: &[Candidate], bits: usize) -> Vec<u64> {
        let count = candidates.len();
        let side = self.me() - HOLDERS[0];
        let generator = self.pair(self.partner());
        let delta = generator.block() | 1;
        let mut parts = [(); 2].map(|()| generator.blocks(bits * count));
        let result_masks = generator.blocks(count);

        // The wires say that a bit does not differ, so their zero is the difference's one.
        let mut labels: Vec<_> =
            parts[0].iter().zip(&parts[1]).map(|(a, b)| a ^ b ^ delta).collect();
        let mut message = std::mem::take(&mut parts[side]);
        for (bit, row) in message.chunks_exact_mut(count).enumerate() {
            row.iter_mut()
                .zip(candidates)
                .for_each(|(label, c)| *label ^= delta & colour(c.difference >> bit));
        }
        let mut tables = Vec::with_capacity(2 * labels.len());
        and_tree(&mut labels, count, |left, right| {
            self.hash.garble(delta, left, right, &mut tables)
        });
        message.extend_from_slice(&tables[side * tables.len() / 2..][..tables.len() / 2]);

        let mut pads: Vec<_> = labels.iter().flat_map(|&zero| [zero, zero ^ delta]).collect();
        self.hash.hash::<2>(&mut pads);
        let mine = |block: u128| (block >> (64 * side)) as u64;
        for (at, candidate) in candidates.iter().enumerate() {
            let no_match = mine(pads[2 * at] ^ result_masks[at]) ^ candidate.always;
            let on_match =
                mine(pads[2 * at + 1] ^ result_masks[at]) ^ candidate.always ^ candidate.on_match;
            let rows = u128::from(no_match) | u128::from(on_match) << 64;
            message.push(rows.rotate_left(64 * (labels[at] & 1) as u32));
        }
        self.and_gates += ((bits - 1) * count) as u64;
        self.channels.send(BUILDER, &message);
        result_masks.into_iter().map(fold_halves).collect()
    }

    /// The builder sees one label a wire and one row a table, which are uniform.
    fn evaluate_choice(&mut self, count: usize, bits: usize) -> Result<Vec<u64>> {
        let inputs = bits * count;
        let gates = (bits - 1) * count;
        let mut labels = vec![0; inputs];
        let mut tables = Vec::new();
        let mut rows = vec![0; count];
        for holder in HOLDERS {
            let message: Vec<u128> = self.channels.receive_vec(holder, inputs + gates + count)?;
            labels.iter_mut().zip(&message).for_each(|(label, part)| *label ^= part);
            tables.extend_from_slice(&message[inputs..][..gates]);
            rows.iter_mut().zip(&message[inputs + gates..]).for_each(|(sum, part)| *sum ^= part);
        }
        let mut unused = &tables[..];
        and_tree(&mut labels, count, |left, right| {
            self.hash.evaluate(left, right, unused);
            unused = &unused[2 * left.len()..];
        });
        let mut pads = labels.clone();
        self.hash.hash::<1>(&mut pads);
        self.and_gates += gates as u64;
        let open = |at: usize| (rows[at] >> (64 * (labels[at] & 1))) as u64 ^ fold_halves(pads[at]);
        Ok((0..count).map(open).collect())
    }
}

fn fold_halves(block: u128) -> u64 {
    block as u64 ^ (block >> 64) as u64
}

/// Reduces rows of `stride` labels to one.
fn and_tree(labels: &mut Vec<u128>, stride: usize, mut and: impl FnMut(&mut [u128], &[u128])) {
    while labels.len() > stride {
        let half = labels.len() / stride / 2 * stride;
        let kept = labels.len() - half;
        let (left, right) = labels.split_at_mut(kept);
        and(&mut left[..half], right);
        labels.truncate(kept);
    }
}
