//! Statistical tests, which return a p-value.

const CELLS: u64 = 16;

/// A value that should be uniform below `range`.
#[derive(Clone, Copy)]
pub struct Draw {
    /// The value.
    pub value: u64,
    /// The number of values that it could have had.
    pub range: u64,
}

/// Returns how many draws fell into each sixteenth of their range, and how many were expected to.
pub(super) fn cells(draws: &[Draw]) -> [[f64; CELLS as usize]; 2] {
    let mut seen = [0.0; CELLS as usize];
    let mut expected = [0.0; CELLS as usize];
    for draw in draws {
        seen[(draw.value * CELLS / draw.range) as usize] += 1.0;
        let first_of = |cell: u64| (cell * draw.range).div_ceil(CELLS);
        for (cell, share) in (0..).zip(&mut expected) {
            *share += (first_of(cell + 1) - first_of(cell)) as f64 / draw.range as f64;
        }
    }
    [seen, expected]
}

/// Applies Pearson's test over sixteenths of each draw's range. Draws without replacement spread
/// more evenly than independent ones, so only the upper tail counts.
pub fn chi_square(draws: &[Draw]) -> f64 {
    let [seen, expected] = cells(draws);
    let cells = seen.iter().zip(expected).filter(|(_, expected)| *expected > 0.0);
    let statistic: f64 = cells.map(|(seen, expected)| (seen - expected).powi(2) / expected).sum();
    // The tail at 16 degrees of freedom has a closed form, and bounds that at 15.
    let half = statistic / 2.0;
    let terms = (1..CELLS / 2).scan(1.0, |term, k| {
        *term *= half / k as f64;
        Some(*term)
    });
    (-half).exp() * (1.0 + terms.sum::<f64>())
}

/// Returns how many pairs agree, how many are expected to, and the variance of that number.
pub(super) fn agreements(pairs: &[(Draw, Draw)]) -> [f64; 3] {
    let mut seen = 0.0;
    let mut expected = 0.0;
    let mut variance = 0.0;
    for (a, b) in pairs {
        let range = a.range.min(b.range);
        let chance = 1.0 / range as f64;
        seen += f64::from(a.value * range / a.range == b.value * range / b.range);
        expected += chance;
        variance += chance * (1.0 - chance);
    }
    [seen, expected, variance]
}

/// Tests whether pairs of draws, with ranges that are powers of two, agree as often as they would
/// by chance.
pub fn collisions(pairs: &[(Draw, Draw)]) -> f64 {
    let [seen, expected, variance] = agreements(pairs);
    let excess = seen - expected;
    // This is Bernstein's inequality, applied to both sides.
    let exponent = excess * excess / (2.0 * (variance + excess.abs() / 3.0));
    if excess == 0.0 { 1.0 } else { (2.0 * (-exponent).exp()).min(1.0) }
}

#[cfg(test)]
mod tests {
    use veilram_crypto::Stream;

    use super::*;

    #[test]
    fn chance_passes_and_a_small_bias_does_not() {
        let mut random = Stream::seeded(1);
        let mut draw = |range: u32| Draw { value: random.below(range).into(), range: range.into() };
        let mut draws: Vec<_> = (0..20_000).map(|at| draw([4, 100, 37][at % 3])).collect();
        assert!(chi_square(&draws) > 1e-3);
        draws.iter_mut().step_by(30).for_each(|draw| draw.value = 0);
        assert!(chi_square(&draws) < 1e-9);

        let mut pairs: Vec<_> = (0..20_000).map(|_| (draw(8), draw(64))).collect();
        assert!(collisions(&pairs) > 1e-3);
        pairs.iter_mut().step_by(30).for_each(|(a, b)| a.value = b.value / 8);
        assert!(collisions(&pairs) < 1e-9);
    }
}
