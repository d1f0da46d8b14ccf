//! One run of a memory, with chosen randomness, and all that each party saw of it.

use veilram_audit::{Leak, Opening};
use veilram_channels::{Channels, Options, Seen, Transport, run_local};
use veilram_circuit::{Bit, Party, Uint};
use veilram_crypto::Entropy;
use veilram_error::Result;
use veilram_kernel::Isa;
use veilram_rep3::Rep3;
use veilram_yao::Yao;

use super::leaks;
use super::workload::{SHAPE, Step};
use crate::hooks::{Hooks, Instruments};

/// With chunks of so few words, even the audit's small tables are spread over two threads.
const SMALL_CHUNK: usize = 64;

/// What a memory says that it has opened, unless its engine keeps that list.
pub(super) type Opened = Result<Option<Vec<Opening>>>;

pub(super) struct Setup {
    pub name: &'static str,
    pub parties: usize,
    pub accesses: u32,
    pub exercise: fn(&Run) -> Opened,
}

/// The random choices of all parties. Runs that differ only in `variation` differ only in the
/// choices that the observer is not told.
#[derive(Clone, Copy)]
pub(super) struct Coins {
    pub seed: u64,
    pub observer: usize,
    pub variation: u64,
}

/// One party's part in a run.
pub(super) struct Run<'a> {
    pub party: Party,
    pub steps: &'a [Step],
    /// The party whose inputs the steps are. It comes before the observer.
    pub owner: usize,
    pub hooks: &'static dyn Hooks,
}

/// All that one party saw.
pub(super) struct PartyRecord {
    pub transcript: Vec<Seen>,
    /// What the protocol says that it has opened.
    pub opened: Vec<Opening>,
}

impl Coins {
    fn start(self, channels: Channels, leak: Option<Leak>) -> Result<Party> {
        let me = channels.me();
        let parties = channels.parties();
        let threads = channels.thread_count();
        let variation = if (me + 1) % parties == self.observer { self.variation } else { 0 };
        let entropy =
            |variation: u64| Entropy::seeded((self.seed << 8 | variation) << 2 | me as u64);
        if parties == 2 {
            return Yao::new(channels, &entropy(variation)).map(Party::new);
        }
        let seeds = |variation| bytemuck::cast::<_, [u128; 2]>(entropy(variation).bytes::<32>());
        let mut engine =
            Rep3::with_seeds(channels, [seeds(variation)[0], seeds(0)[1]], Isa::best())?;
        engine.openings = Some(Vec::new());
        if let Some(sampler) = leaks::sampler(leak) {
            engine.sampler = sampler;
        }
        engine.small_chunks = (threads > 1).then_some(SMALL_CHUNK);
        Ok(Party::new(engine))
    }

    /// Returns the party whose inputs the workload is. It comes before the observer.
    pub fn owner(self, parties: usize) -> usize {
        (self.observer + parties - 1) % parties
    }

    /// Runs `exercise` as each party, and returns all that they saw.
    pub fn record(
        self,
        parties: usize,
        threads: usize,
        leak: Option<Leak>,
        exercise: impl Fn(&Party) -> Opened + Sync,
    ) -> Result<Vec<PartyRecord>> {
        let options = Options { threads, ..Options::default() };
        run_local(parties, Transport::InProcess, &options, |mut channels| {
            channels.transcript();
            let party = self.start(channels, leak)?;
            let opened = match exercise(&party)? {
                Some(opened) => opened,
                None => {
                    party.with(|engine: &mut Rep3| Ok(engine.openings.take()))?.unwrap_or_default()
                }
            };
            party.close()?;
            let transcript =
                party.with_engine(|engine| Ok(engine.channels().map(Channels::transcript)))?;
            Ok(PartyRecord { transcript: transcript.unwrap_or_default(), opened })
        })
    }
}

impl Setup {
    pub fn record(
        &self,
        steps: &[Step],
        coins: Coins,
        threads: usize,
        leak: Option<Leak>,
    ) -> Result<Vec<PartyRecord>> {
        let (owner, hooks) = (coins.owner(self.parties), leaks::hooks(leak));
        coins.record(self.parties, threads, leak, |party| {
            (self.exercise)(&Run { party: party.clone(), steps, owner, hooks })
        })
    }
}

impl Run<'_> {
    pub fn instruments(&self) -> Instruments {
        Instruments { hooks: self.hooks, openings: Some(Vec::new()) }
    }

    /// Shares a number of the workload. Among three parties, the share that the observer lacks is
    /// the number itself, and the other two are zero. So the shares hide nothing, and any message
    /// that lacks a mask shows.
    fn input(&self, value: u32, width: usize) -> Result<Uint> {
        if self.party.parties() == 2 {
            return Ok(self.party.input(self.owner, &[value.into()], width)?.remove(0));
        }
        let one = [1, 0, 2][(self.party.me() + 3 - self.owner) % 3];
        let wires = (0..width).map(|bit| one * u128::from(value >> bit & 1));
        Ok(Uint::from_wires(&self.party, wires.collect()))
    }

    pub fn number(&self, value: u32) -> Result<Uint> {
        self.input(value & 0xffff, SHAPE.width)
    }

    pub fn bit(&self, value: bool) -> Result<Bit> {
        Ok(self.input(value.into(), 1)?.bit(0))
    }
}
