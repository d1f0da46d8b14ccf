//! The cost model. Its times were measured with all parties on one machine of two cores, and only
//! arithmetic that IEEE 754 fixes is used, so that all parties choose alike.

use std::iter::Sum;
use std::ops::{Add, Mul};

use veilram_channels::LinkProfile;
use veilram_circuit::Party;
use veilram_error::Result;
use veilram_yao::Row;

use crate::Shape;

/// These are the seconds that one of each takes.
const GARBLED_GATE: f64 = 65e-9;
const SHARED_GATE: f64 = 12e-9;
const TRANSFER: f64 = 55e-9;
const SWITCH: f64 = 65e-9;
const WORD: f64 = 16e-9;
const TRIP_OF_TWO: f64 = 20e-6;
const TRIP_OF_THREE: f64 = 24e-6;

/// How an array will be used.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    /// The number of calls of `read`.
    pub reads: u64,
    /// The number of all other accesses.
    pub changes: u64,
    /// Whether it starts with anything but zeros.
    pub is_filled: bool,
    /// How many of the accesses come at once.
    pub batch: usize,
}

impl Demand {
    /// Describes so many reads of an array that starts with content.
    pub fn reads(reads: u64) -> Self {
        Self { reads, changes: 0, is_filled: true, batch: 1 }
    }

    /// Describes so many changes to an array of zeros.
    pub fn changes(changes: u64) -> Self {
        Self { reads: 0, changes, is_filled: false, batch: 1 }
    }

    /// Guesses a demand that the user has not stated: a read and a change for each entry, and at
    /// least 500 of each.
    pub fn usual(shape: Shape, is_filled: bool) -> Self {
        let each = shape.entries.max(500);
        Self { reads: each, changes: each, is_filled, batch: 1 }
    }

    pub(crate) fn accesses(self) -> u64 {
        self.reads + self.changes
    }
}

/// The number of parties and their link, which together decide what some work costs.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// The number of parties, which is two or three.
    pub parties: usize,
    /// The link between them.
    pub link: LinkProfile,
}

/// What some work is expected to take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    /// The bytes that all parties send together.
    pub bytes: f64,
    /// The one-way trips that follow one another.
    pub rounds: f64,
    /// The number of AND gates.
    pub and_gates: f64,
    /// The bytes that each party has to keep.
    pub memory: f64,
    /// The time that is not spent waiting for the link.
    pub(crate) busy_seconds: f64,
}

impl Setting {
    /// Returns the setting of a running computation. The clear engine counts as two parties on
    /// loopback.
    pub fn of(party: &Party) -> Result<Self> {
        let link =
            party.with_engine(|engine| Ok(engine.channels().map(|channels| channels.link())))?;
        Ok(Self { parties: party.parties().max(2), link: link.unwrap_or_default() })
    }

    /// Returns the time that the work takes in this setting.
    pub fn seconds(self, work: Estimate) -> f64 {
        // Of two parties, mostly one sends at a time.
        let (trip, senders) =
            if self.parties == 2 { (TRIP_OF_TWO, 1.2) } else { (TRIP_OF_THREE, 3.0) };
        let on_the_line =
            self.link.bandwidth.map_or(0.0, |bits| 8.0 * work.bytes / senders / bits as f64);
        work.busy_seconds.max(on_the_line)
            + work.rounds * (trip + self.link.rtt.as_secs_f64() / 2.0)
    }

    /// Estimates so many AND gates, in so many layers.
    pub fn gates(self, and_gates: f64, layers: f64) -> Estimate {
        let (bytes, rounds, each) = match self.parties {
            2 => (32.0 * and_gates, 0.0, GARBLED_GATE),
            _ => (3.0 * (and_gates / 8.0 + 13.0 * layers), layers, SHARED_GATE),
        };
        Estimate { bytes, rounds, and_gates, memory: 0.0, busy_seconds: each * and_gates }
    }

    /// Estimates so many additions or comparisons of this width, one after another.
    pub fn additions(self, count: f64, width: usize) -> Estimate {
        self.side_by_side(count, 1, width)
    }

    /// Estimates `count` steps that each add so many pairs at once.
    pub fn side_by_side(self, count: f64, pairs: usize, width: usize) -> Estimate {
        let depth = f64::from(width.next_power_of_two().ilog2());
        let gates = if self.parties == 2 { 1.0 } else { 1.0 + depth };
        self.gates(count * (pairs * width) as f64 * gates, count * (depth + 1.0))
    }
}

impl Estimate {
    /// Estimates work that only takes memory.
    pub fn memory(bytes: f64) -> Self {
        Self { memory: bytes, ..Self::default() }
    }

    /// Estimates work that only waits for the link.
    pub fn trips(rounds: f64) -> Self {
        Self { rounds, ..Self::default() }
    }

    /// Estimates sending so many bytes, which keeps the parties busy for so long.
    pub fn traffic(bytes: f64, busy_seconds: f64) -> Self {
        Self { bytes, busy_seconds, ..Self::default() }
    }

    /// Estimates so many oblivious transfers between two parties.
    pub fn transfers(count: f64) -> Self {
        Self::traffic(16.125 * count, TRANSFER * count)
    }

    /// Estimates multiplying rows of `stride` words by a secret bit each.
    pub(crate) fn maskings(rows: f64, stride: usize) -> Self {
        Self::transfers(rows)
            + Self::traffic(16.0 * stride as f64, 2.0 * WORD * stride as f64) * rows
    }

    pub(crate) fn switches(count: f64, row: Row) -> Self {
        Self::traffic(16.125 + row.bytes() as f64, SWITCH + WORD * row.stride() as f64) * count
    }
}

impl Add for Estimate {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            rounds: self.rounds + other.rounds,
            and_gates: self.and_gates + other.and_gates,
            memory: self.memory + other.memory,
            busy_seconds: self.busy_seconds + other.busy_seconds,
        }
    }
}

/// Repeats the work, in the same memory.
impl Mul<f64> for Estimate {
    type Output = Self;
    fn mul(self, times: f64) -> Self {
        Self {
            bytes: self.bytes * times,
            rounds: self.rounds * times,
            and_gates: self.and_gates * times,
            memory: self.memory,
            busy_seconds: self.busy_seconds * times,
        }
    }
}

impl Sum for Estimate {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}
