//! What the leak tests share: their findings, their statistics, and the leaks that can be planted.
//! Internal: depend on `veilram` instead.

mod leak;
mod statistics;
mod verdict;

pub use leak::Leak;
pub use statistics::{Draw, chi_square, collisions};
pub use verdict::{Bar, Evidence, Verdict};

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
    /// The quantity that was tested, for a picture.
    pub evidence: Evidence,
}

impl Check {
    /// Makes a check of a claim and the verdict on it.
    pub fn new(subject: &str, claim: impl Into<String>, verdict: Verdict) -> Self {
        let Verdict { passed, finding, evidence } = verdict;
        Self { subject: subject.into(), claim: claim.into(), finding, passed, evidence }
    }
}

/// What an audit found.
#[derive(Default)]
pub struct Findings {
    /// The questions that it asked, with their answers.
    pub checks: Vec<Check>,
    /// What the observers saw, for the pictures. Those of one observer stand together.
    pub sights: Vec<Sight>,
}

impl Findings {
    /// Whether any check has failed. An audit ends with the first set-up in which one does.
    pub fn shows_a_leak(&self) -> bool {
        self.checks.iter().any(|check| !check.passed)
    }
}

/// Where the requests of one workload went, in order, as fractions of the possible range.
pub struct Sight {
    /// Names the observer and the kind of thing that it sees.
    pub observer: String,
    /// The workload's name.
    pub workload: &'static str,
    /// The places that the workload asked for.
    pub plain: Vec<f64>,
    /// What the observer saw.
    pub seen: Vec<f64>,
}

impl Sight {
    /// Thins both lists out to as many points as can be told apart in a picture.
    pub fn new(observer: String, workload: &'static str, plain: Vec<f64>, seen: Vec<f64>) -> Self {
        let [plain, seen] = [plain, seen]
            .map(|all| all.iter().copied().step_by(all.len().div_ceil(900).max(1)).collect());
        Self { observer, workload, plain, seen }
    }
}

/// A value that a protocol showed to this party in the clear, as the audit records it.
#[derive(Clone, Debug)]
pub struct Opening {
    /// What kind of value it is, such as a tag or a leaf.
    pub kind: &'static str,
    /// The number of the table, shuffle or set-up that it belongs to.
    pub structure: u64,
    /// The value, which should be uniform below `range`.
    pub value: u128,
    /// The number of values that it could have had.
    pub range: u128,
}
