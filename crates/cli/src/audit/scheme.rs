//! The schemes that can be audited.

use veilram_audit::{Findings, Leak};
use veilram_error::{Error, Result};
use veilram_memory::audit as memory;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Scheme {
    Vault,
    Library,
    Giga,
    Dpf,
    Sqrt,
    Circuit,
    Socs,
    Frames,
}

pub struct Audit {
    pub name: &'static str,
    /// Who is watching, and what must stay hidden from them, for a newcomer.
    pub watcher: &'static str,
    pub run: fn(u64, Option<Leak>) -> Result<Findings>,
    leaks: &'static [Leak],
}

const VAULT: &str = "The watcher is whoever runs the storage. It sees every request and every \
    stored byte, and must not learn which file or block is used, or whether it is read or written.";
const LIBRARY: &str = "The watcher is whoever runs the storage behind the gateway. It sees every \
    request, may have the help of a reader, and must not learn which file another reader fetches.";
const PARTIES: &str = "The watcher is one of the parties to a joint computation, each in turn. It \
    sees all its own messages, and must not learn which entry is used, or whether it is written.";
const SOCS: &str = "The watcher is one of three parties, each in turn. The chooser, party 1, knows \
    which entry is used and whether it is written. The owner and the helper must not learn that.";
const FRAMES: &str = "The watcher is one of the parties to a join, each in turn. It sees all its own \
    messages and the result, and must not learn which rows have matched, or how many.";

impl Scheme {
    pub fn audit(self) -> Audit {
        let audit = |name, watcher, run, leaks| Audit { name, watcher, run, leaks };
        match self {
            Self::Vault => audit("vault", VAULT, veilram_fs::audit::run, veilram_fs::audit::LEAKS),
            Self::Library => audit(
                "library",
                LIBRARY,
                veilram_library::audit::run,
                veilram_library::audit::LEAKS,
            ),
            Self::Giga => audit("giga", PARTIES, memory::giga, memory::GIGA_LEAKS),
            Self::Dpf => audit("dpf", PARTIES, memory::dpf, memory::DPF_LEAKS),
            Self::Sqrt => audit("sqrt", PARTIES, memory::sqrt, memory::SQRT_LEAKS),
            Self::Circuit => audit("circuit", PARTIES, memory::circuit, memory::CIRCUIT_LEAKS),
            Self::Socs => audit("socs", SOCS, memory::socs, memory::SOCS_LEAKS),
            Self::Frames => {
                audit("frames", FRAMES, veilram_columns::audit::run, veilram_columns::audit::LEAKS)
            }
        }
    }
}

impl Audit {
    /// Returns the leak of this name, or without a name the scheme's first.
    pub fn leak(&self, name: Option<&str>) -> Result<Leak> {
        let found = self.leaks.iter().find(|leak| name.is_none_or(|name| name == leak.name()));
        found.copied().ok_or_else(|| {
            let names: Vec<_> = self.leaks.iter().map(|leak| leak.name()).collect();
            Error::invalid(format!("the leaks of {} are {}", self.name, names.join(", ")))
        })
    }
}
