//! Choosing the engine by the number of parties, and the memory by its cost.

use veilram_channels::Channels;
use veilram_circuit::Party;
use veilram_crypto::Entropy;
use veilram_error::{Error, Result};
use veilram_rep3::Rep3;
use veilram_yao::Yao;

use crate::giga::{self, Giga, Usage};
use crate::{
    CircuitOram, Demand, Dpf, Estimate, Init, Memory, Setting, Shape, Sqrt, circuit, dpf, scan,
    sqrt,
};

/// Starts the engine for as many parties as the channels have.
pub fn start_party(channels: Channels, entropy: &Entropy) -> Result<Party> {
    match channels.parties() {
        2 => Yao::new(channels, entropy).map(Party::new),
        _ => Rep3::new(channels, entropy).map(Party::new),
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
    /// Distributed point functions, for three parties.
    Dpf,
}

impl Scheme {
    /// Returns the name that users give it.
    pub fn name(self) -> &'static str {
        ["auto", "scan", "sqrt", "circuit", "giga", "dpf"][self as usize]
    }

    /// Returns the scheme of that name.
    pub fn from_name(name: &str) -> Result<Self> {
        let all = [Self::Auto, Self::Scan, Self::Sqrt, Self::Circuit, Self::Giga, Self::Dpf];
        let found = all.into_iter().find(|scheme| scheme.name() == name);
        found.ok_or_else(|| {
            Error::invalid("the schemes are auto, scan, sqrt, circuit, giga and dpf")
        })
    }

    /// Refuses a scheme that is for another number of parties.
    pub fn check(self, parties: usize) -> Result<()> {
        match (self, parties) {
            (Self::Sqrt, 3) => {
                Err(Error::invalid("the scheme sqrt is for two parties; three use giga"))
            }
            (Self::Giga | Self::Dpf, ..3) => Err(Error::invalid(format!(
                "the scheme {} is for three parties; two use sqrt",
                self.name()
            ))),
            _ => Ok(()),
        }
    }

    /// Returns the scheme that `Auto` stands for here. Any other scheme is returned as it is.
    pub fn resolve(self, shape: Shape, demand: Demand, setting: Setting) -> Self {
        let seconds = |scheme: &Self| setting.seconds(scheme.estimate(shape, demand, setting));
        let all = [Self::Scan, Self::Sqrt, Self::Giga, Self::Dpf, Self::Circuit];
        let candidates =
            all.into_iter().filter(|one| self == Self::Auto && one.check(setting.parties).is_ok());
        candidates.min_by(|a, b| seconds(a).total_cmp(&seconds(b))).unwrap_or(self)
    }

    /// Returns the cost of setting an array up and of using it.
    pub fn estimate(self, shape: Shape, demand: Demand, setting: Setting) -> Estimate {
        match self {
            Self::Auto => self.resolve(shape, demand, setting).estimate(shape, demand, setting),
            Self::Scan => scan::estimate(shape, demand, setting),
            Self::Sqrt => sqrt::estimate(shape, demand, setting),
            Self::Circuit => circuit::estimate(shape, demand, setting),
            Self::Dpf => dpf::estimate(shape, demand),
            Self::Giga => giga::estimate(shape, demand, setting),
        }
    }

    /// Sets up an array with this content. The demand affects only its speed.
    pub fn array(
        self,
        party: &Party,
        shape: Shape,
        init: Init<'_>,
        demand: Demand,
    ) -> Result<Box<dyn Memory>> {
        shape.check().and(self.check(party.parties()))?;
        let setting = Setting::of(party)?;
        let scheme = match self {
            // The cost model does not describe the clear engine.
            Self::Auto if party.parties() == 1 => Self::Scan,
            _ => self.resolve(shape, demand, setting),
        };
        Ok(match scheme {
            Self::Sqrt => Box::new(Sqrt::new(party, shape, init)?),
            Self::Circuit => Box::new(CircuitOram::new(party, shape, init)?),
            Self::Dpf => Box::new(Dpf::new(party, shape, init)?),
            Self::Giga => Box::new(Giga::new(party, shape, init, Usage::of(demand))?),
            Self::Auto | Self::Scan => scan::array(party, shape, init, demand)?,
        })
    }
}
