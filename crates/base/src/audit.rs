//! What the leak tests share: their findings, and statistical tests that return a p-value.

/// A statistic counts as a leak below this p-value. With all its checks together, the audit of an
/// honest scheme fails by chance less than once in a million runs.
const THRESHOLD: f64 = 1e-9;
const CELLS: u64 = 16;

/// One question that an audit asked.
#[derive(Clone, Debug)]
pub struct Check {
    /// The set-up and the workload.
    pub subject: String,
    /// What has to hold.
    pub claim: String,
    /// What was found.
    pub finding: String,
    /// Whether it holds.
    pub passed: bool,
}

impl Check {
    /// From whether the claim holds, and what was found.
    pub fn new(subject: &str, claim: impl Into<String>, (passed, finding): (bool, String)) -> Self {
        Self { subject: subject.into(), claim: claim.into(), finding, passed }
    }
}

/// What an audit found.
#[derive(Default)]
pub struct Findings {
    /// Its questions.
    pub checks: Vec<Check>,
    /// For a picture, by observer.
    pub sights: Vec<Sight>,
}

/// Where the requests of one workload went, in order, as fractions of the possible range.
pub struct Sight {
    /// Who sees what.
    pub observer: String,
    /// Its name.
    pub workload: &'static str,
    /// What it asked for.
    pub plain: Vec<f64>,
    /// What the observer saw.
    pub seen: Vec<f64>,
}

impl Sight {
    /// Keeps as many of each as can be told apart in a picture.
    pub fn new(observer: String, workload: &'static str, plain: Vec<f64>, seen: Vec<f64>) -> Self {
        let [plain, seen] = [plain, seen]
            .map(|all| all.iter().copied().step_by(all.len().div_ceil(900).max(1)).collect());
        Self { observer, workload, plain, seen }
    }
}

/// A value that a protocol showed to this party in the clear, as the audit records it.
#[derive(Clone, Debug)]
pub struct Opening {
    /// What it is.
    pub kind: &'static str,
    /// The structure that it belongs to.
    pub structure: u64,
    /// The value, which should be uniform below `range`.
    pub value: u128,
    /// See `value`.
    pub range: u128,
}

/// The verdict on two sequences that have to be equal.
pub fn same_shape<T: PartialEq>(first: &[T], other: &[T]) -> (bool, String) {
    let alike = first.iter().zip(other).take_while(|(a, b)| a == b).count();
    match first == other {
        true => (true, format!("all {alike} alike")),
        false => (false, format!("number {alike} differs")),
    }
}

/// The verdict on a p-value.
pub fn judge(p_value: f64) -> (bool, String) {
    (p_value > THRESHOLD, format!("p = {p_value:.2e}"))
}

/// A value that should be uniform below `range`.
#[derive(Clone, Copy)]
pub struct Draw {
    /// The value.
    pub value: u64,
    /// The number of values that it could have had.
    pub range: u64,
}

/// Pearson's test over sixteenths of each draw's range. Draws without replacement spread more
/// evenly than independent ones, so only the upper tail counts.
pub fn chi_square(draws: &[Draw]) -> f64 {
    let (mut seen, mut expected) = ([0.0; CELLS as usize], [0.0; CELLS as usize]);
    for draw in draws {
        seen[(draw.value * CELLS / draw.range) as usize] += 1.0;
        let first_of = |cell: u64| (cell * draw.range).div_ceil(CELLS);
        for (cell, share) in (0..).zip(&mut expected) {
            *share += (first_of(cell + 1) - first_of(cell)) as f64 / draw.range as f64;
        }
    }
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

/// Whether pairs of draws, with ranges that are powers of two, agree as often as chance has it.
pub fn collisions(pairs: &[(Draw, Draw)]) -> f64 {
    let (mut excess, mut variance) = (0.0, 0.0);
    for (a, b) in pairs {
        let range = a.range.min(b.range);
        let chance = 1.0 / range as f64;
        excess += f64::from(a.value * range / a.range == b.value * range / b.range) - chance;
        variance += chance * (1.0 - chance);
    }
    // Bernstein's inequality, on both sides.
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
