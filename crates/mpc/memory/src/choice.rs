//! Choosing the engine by the number of parties, and the memory by its cost.

use veilram_channels::Channels;
use veilram_circuit::Party;
use veilram_crypto::Entropy;
use veilram_error::{Error, Result};
use veilram_rep3::Rep3;
use veilram_yao::Yao;

use crate::giga::{self, Giga, Usage};
use crate::{
    CircuitOram, Estimate, Init, Memory, Scan, Setting, Shape, SlicedScan, Sqrt, TransferScan,
    circuit, sqrt,
};

/// Starts the engine for as many parties as the channels have.
pub fn start_party(channels: Channels, entropy: &Entropy) -> Result<Party> {
    match channels.parties() {
        2 => Yao::new(channels, entropy).map(Party::new),
        _ => Rep3::new(channels, entropy).map(Party::new),
    }
}

/// How an array will be used.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    /// The calls of `read`.
    pub reads: u64,
    /// All other accesses.
    pub changes: u64,
    /// Whether it starts with anything but zeros.
    pub is_filled: bool,
}

impl Demand {
    /// So many reads of given content.
    pub fn reads(reads: u64) -> Self {
        Self { reads, changes: 0, is_filled: true }
    }

    /// So many changes to an array of zeros.
    pub fn changes(changes: u64) -> Self {
        Self { reads: 0, changes, is_filled: false }
    }

    /// For want of knowing better: a read and a change for each entry.
    pub fn usual(shape: Shape, is_filled: bool) -> Self {
        let each = shape.entries.max(500);
        Self { reads: each, changes: each, is_filled }
    }

    pub(crate) fn accesses(self) -> u64 {
        self.reads + self.changes
    }
}

/// A kind of memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    /// Whichever of the others is expected to be fastest.
    Auto,
    /// Linear scan.
    Scan,
    /// Square-root ORAM, for two parties.
    Sqrt,
    /// Circuit ORAM.
    Circuit,
    /// GigaDORAM, for three parties.
    Giga,
}

impl Scheme {
    /// What the command calls it.
    pub fn name(self) -> &'static str {
        ["auto", "scan", "sqrt", "circuit", "giga"][self as usize]
    }

    /// The scheme of that name.
    pub fn from_name(name: &str) -> Result<Self> {
        let all = [Self::Auto, Self::Scan, Self::Sqrt, Self::Circuit, Self::Giga];
        let found = all.into_iter().find(|scheme| scheme.name() == name);
        found.ok_or_else(|| Error::invalid("the schemes are auto, scan, sqrt, circuit and giga"))
    }

    /// Refuses a scheme that is for another number of parties.
    pub fn check(self, parties: usize) -> Result<()> {
        match (self, parties) {
            (Self::Sqrt, 3) => {
                Err(Error::invalid("the scheme sqrt is for two parties; three use giga"))
            }
            (Self::Giga, ..3) => {
                Err(Error::invalid("the scheme giga is for three parties; two use sqrt"))
            }
            _ => Ok(()),
        }
    }

    /// What `Auto` stands for.
    pub fn resolve(self, shape: Shape, demand: Demand, setting: Setting) -> Self {
        let seconds = |scheme: &Self| setting.seconds(scheme.estimate(shape, demand, setting));
        let all =
            [Self::Scan, if setting.parties == 2 { Self::Sqrt } else { Self::Giga }, Self::Circuit];
        let candidates = all.into_iter().filter(|_| self == Self::Auto);
        candidates.min_by(|a, b| seconds(a).total_cmp(&seconds(b))).unwrap_or(self)
    }

    /// The cost of setting an array up and of using it.
    pub fn estimate(self, shape: Shape, demand: Demand, setting: Setting) -> Estimate {
        match self {
            Self::Auto => self.resolve(shape, demand, setting).estimate(shape, demand, setting),
            Self::Scan if setting.parties == 3 => sliced_scan(shape, demand, setting),
            Self::Scan => scan_of_two(shape, demand, setting).1,
            Self::Sqrt => sqrt::estimate(shape, demand, setting),
            Self::Circuit => circuit::estimate(shape, demand, setting),
            Self::Giga => giga::estimate(shape, demand, setting),
        }
    }

    /// An array with this content. The demand affects only its speed.
    pub fn array(
        self,
        party: &Party,
        shape: Shape,
        init: Init<'_>,
        demand: Demand,
    ) -> Result<Box<dyn Memory>> {
        shape.check().and(self.check(party.parties()))?;
        let setting = Setting::of(party)?;
        let is_clear = party.parties() == 1;
        Ok(
            match if is_clear && self == Self::Auto {
                Self::Scan
            } else {
                self.resolve(shape, demand, setting)
            } {
                Self::Sqrt => Box::new(Sqrt::new(party, shape, init)?),
                Self::Circuit => Box::new(CircuitOram::new(party, shape, init)?),
                Self::Giga => Box::new(Giga::new(party, shape, init, Usage::default())?),
                _ if setting.parties == 3 => Box::new(SlicedScan::new(party, shape, init)?),
                _ if is_clear || scan_of_two(shape, demand, setting).0 => {
                    Box::new(Scan::new(party, shape, init)?)
                }
                _ => Box::new(TransferScan::new(party, shape, init)?),
            },
        )
    }
}

/// Whether gates alone beat transfers, which cost round trips, and the lesser cost.
fn scan_of_two(shape: Shape, demand: Demand, setting: Setting) -> (bool, Estimate) {
    let (entries, width, stride) =
        (shape.entries as f64, shape.width as f64, shape.width.div_ceil(64));
    let (accesses, passes) =
        (demand.accesses() as f64, (demand.accesses() + demand.changes) as f64);
    let decoding = setting.gates(entries + 2.0 * entries.sqrt(), 0.0) * accesses;
    let by_gates =
        setting.gates(entries * width, 0.0) * passes + Estimate::memory(32.0 * entries * width);
    let by_transfers = (Estimate::maskings(entries, stride) + Estimate::trips(2.0)) * passes
        + Estimate::transfers(width) * accesses
        + Estimate::memory(entries * (8.0 * stride as f64 + 48.0));
    let uses_gates = setting.seconds(by_gates) < setting.seconds(by_transfers);
    (uses_gates, decoding + if uses_gates { by_gates } else { by_transfers })
}

fn sliced_scan(shape: Shape, demand: Demand, setting: Setting) -> Estimate {
    let plane = shape.entries.div_ceil(64) as f64 * 8.0;
    let size = plane * shape.width as f64;
    let decoding =
        setting.gates(90.0 + plane / 6.0, 7.0 + shape.index_bits().saturating_sub(7) as f64);
    let read = decoding
        + Estimate::traffic(3.0 * (plane + shape.width as f64 / 8.0), 2e-9 * plane + 0.2e-9 * size);
    let change = Estimate::traffic(3.0 * size, 4.5e-9 * size) + Estimate::trips(1.0);
    read * demand.accesses() as f64
        + change * demand.changes as f64
        + Estimate::memory(8.0 * size.max(8.0 * shape.entries as f64))
}
