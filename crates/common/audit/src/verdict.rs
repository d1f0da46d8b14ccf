//! The answer to one question of an audit, with the figures behind it.

use super::statistics::{Draw, agreements, cells, chi_square, collisions};

/// A statistic counts as a leak below this p-value. With all its checks together, the audit of an
/// honest scheme fails by chance less than once in a million runs.
const THRESHOLD: f64 = 1e-9;

/// Whether a claim holds, and what was found.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// Whether it holds.
    pub passed: bool,
    /// What was found, in a few words.
    pub finding: String,
    /// The figures behind it.
    pub evidence: Evidence,
}

/// A quantity as it was found, beside what a scheme without a leak would give.
#[derive(Clone, Debug)]
pub struct Evidence {
    /// What the bars count.
    pub caption: String,
    /// There is one bar, or one for each part of a range.
    pub bars: Vec<Bar>,
}

/// One count.
#[derive(Clone, Copy, Debug)]
pub struct Bar {
    /// The count that was found.
    pub found: f64,
    /// The count that a scheme without a leak would give, up to chance.
    pub expected: f64,
}

impl Evidence {
    /// Makes evidence of a single count.
    pub fn of_count(caption: impl Into<String>, found: f64, expected: f64) -> Self {
        Self { caption: caption.into(), bars: vec![Bar { found, expected }] }
    }
}

impl Verdict {
    /// Judges a p-value.
    pub fn of_p_value(p_value: f64, evidence: Evidence) -> Self {
        Self { passed: p_value > THRESHOLD, finding: format!("p = {p_value:.2e}"), evidence }
    }

    /// Judges the claim that something never happens. It did in `count` of `total` cases, which
    /// `what` names.
    pub fn never(count: usize, total: usize, what: &str) -> Self {
        let evidence = Evidence::of_count(format!("The number of {what}"), count as f64, 0.0);
        Self { passed: count == 0, finding: format!("{count} {what}, of {total}"), evidence }
    }

    /// Judges the claim that two sequences are equal.
    pub fn same<T: PartialEq>(first: &[T], other: &[T]) -> Self {
        let longer = first.len().max(other.len());
        let differing: Vec<_> = (0..longer).filter(|&at| first.get(at) != other.get(at)).collect();
        let finding = match differing.first() {
            None => format!("all {longer} alike"),
            Some(at) => format!("number {at} differs"),
        };
        let caption = "The number that differ, in each sixteenth of the run from start to end";
        Self { finding, ..Self::nowhere(&differing, longer, caption) }
    }

    /// Judges the claim that something occurs nowhere in a sequence of this length. It did at
    /// `places`.
    pub fn nowhere(places: &[usize], length: usize, caption: &str) -> Self {
        let mut bars = vec![Bar { found: 0.0, expected: 0.0 }; 16];
        for place in places {
            bars[place * 16 / length].found += 1.0;
        }
        let finding = format!("{} of {length} do", places.len());
        let caption = caption.into();
        Self { passed: places.is_empty(), finding, evidence: Evidence { caption, bars } }
    }

    /// Judges the claim that the draws are uniform.
    pub fn uniform(draws: &[Draw]) -> Self {
        let [found, expected] = cells(draws);
        let bars = found.into_iter().zip(expected).map(|(found, expected)| Bar { found, expected });
        let caption = "The number that fell into each sixteenth of the possible range".into();
        Self::of_p_value(chi_square(draws), Evidence { caption, bars: bars.collect() })
    }

    /// Judges the claim that the draws of each pair agree no more and no less often than by chance.
    pub fn unrelated(pairs: &[(Draw, Draw)]) -> Self {
        let [found, expected, _] = agreements(pairs);
        let evidence = Evidence::of_count("The number of pairs that agree", found, expected);
        Self::of_p_value(collisions(pairs), evidence)
    }
}
