//! Comparing what a party received in two runs, for the audits.

use std::collections::HashMap;

use veilram_audit::{Evidence, Verdict};
use veilram_channels::Received;

/// Judges the claim that each bit is set as often in one run as in the other. Bits are pooled by
/// the sender, the message's length, and their place in a 16-byte block.
pub(super) fn same_bit_frequencies(first: &[Received], second: &[Received]) -> Verdict {
    // For each place in a block, a pool counts how much more often each byte stands there in the
    // first run.
    let mut pools: HashMap<_, (f64, Vec<[i64; 256]>)> = HashMap::new();
    for (a, b) in first.iter().zip(second) {
        let pool = pools.entry((a.from, a.bytes.len()));
        let (blocks, excess) = pool.or_insert_with(|| (0.0, vec![[0; 256]; 16]));
        *blocks += a.bytes.len().div_ceil(16) as f64;
        for (at, (&a, &b)) in a.bytes.iter().zip(&b.bytes).enumerate() {
            excess[at % 16][usize::from(a)] += 1;
            excess[at % 16][usize::from(b)] -= 1;
        }
    }
    let of_bits = |bytes: &[i64; 256]| -> [i64; 8] {
        std::array::from_fn(|bit| (0..).zip(bytes).map(|(byte, n)| (byte >> bit & 1) * n).sum())
    };
    // The p-value comes from Hoeffding's inequality, and a union bound over all bits.
    let squares = pools.values().flat_map(|(blocks, excess)| {
        excess.iter().flat_map(of_bits).map(move |excess| (excess * excess) as f64 / blocks)
    });
    let worst = squares.fold(0.0, f64::max);
    let bits = 128.0 * pools.len() as f64;
    let caption = "How far the two counts of the most uneven bit lie apart, in standard deviations";
    let evidence = Evidence::of_count(caption, (2.0 * worst).sqrt(), (2.0 * bits.ln()).sqrt());
    Verdict::of_p_value((2.0 * bits * (-worst).exp()).min(1.0), evidence)
}

#[cfg(test)]
mod tests {
    use veilram_crypto::Entropy;

    use super::*;

    #[test]
    fn one_unmasked_bit_shows() {
        let entropy = Entropy::seeded(1);
        let run = || {
            (0..1000)
                .map(|_| Received { from: 1, bytes: entropy.bytes::<24>().into() })
                .collect::<Vec<_>>()
        };
        let first = run();
        let mut second = run();
        assert!(same_bit_frequencies(&first, &second).passed);
        second.iter_mut().for_each(|message| message.bytes[20] |= 4);
        assert!(!same_bit_frequencies(&first, &second).passed);
    }
}
