//! What an instance knows of one partition: which records lie where, and which slots are used up.

use std::sync::Arc;

use super::eviction::{Contents, Input};
use super::header::Fate;
use super::run::{Place, Run};
use super::waiting::{Cell, FreeCells};
use crate::format::{PartitionCycle, StoredPartitionRun};
use crate::numbers::QueryNumber;
use crate::record::BlockKey;

pub(super) struct Partition {
    pub cycle: PartitionCycle,
    /// The live runs, oldest first, and then the one that an eviction is writing, if any.
    pub runs: Vec<HeldRun>,
    /// The cut of the newest live run. All later versions wait.
    pub covered: QueryNumber,
    /// These come by rising version.
    waiting: Vec<Waiting>,
}

pub(super) struct HeldRun {
    pub run: Arc<Run>,
    /// The version and the fate of each record, by rank.
    pub versions: Arc<[QueryNumber]>,
    pub fates: Vec<Fate>,
    /// How many probes have taken a dummy: so far, before this tick, and before the cut of the
    /// eviction that replaces this run.
    dummies: u32,
    dummies_before_tick: u32,
    dummies_at_cut: u32,
}

struct Waiting {
    cell: Cell,
    is_alive: bool,
}

/// Where the record lies that a query replaces.
#[derive(Clone, Copy)]
pub(super) enum Found {
    /// It has this rank in the run with this place among the partition's.
    InRun {
        run: usize,
        rank: u32,
    },
    Waiting(Cell),
}

impl HeldRun {
    pub fn new(run: Arc<Run>) -> Self {
        Self::resume(run, 0, 0)
    }

    /// The records are added once the headers are read.
    pub fn resume(run: Arc<Run>, dummies: u32, dummies_at_cut: u32) -> Self {
        let (versions, fates) = Default::default();
        Self { run, versions, fates, dummies, dummies_before_tick: dummies, dummies_at_cut }
    }

    /// Sets the records, all of them alive.
    pub fn fill(&mut self, versions: Arc<[QueryNumber]>) {
        self.fates = vec![Fate::Alive; versions.len()];
        self.versions = versions;
    }

    pub fn to_stored(&self, is_built: bool) -> StoredPartitionRun {
        StoredPartitionRun {
            name: self.run.name,
            shape: self.run.shape,
            is_built,
            dummies: self.dummies_before_tick,
            dummies_at_cut: self.dummies_at_cut,
        }
    }

    fn spare_slots(&self) -> u32 {
        (self.run.size.slots as u32).saturating_sub(self.versions.len() as u32).max(1)
    }

    /// Uses up the next dummy. The numbers wrap only if they run out (see `PROBE_BITS`).
    pub fn take_dummy(&mut self, key: BlockKey) -> Place {
        let unused = self.dummies % self.spare_slots();
        self.dummies += 1;
        let sampler = &self.run.epoch.context.settings.sampler;
        Place::Dummy(sampler.dummy_slot(unused, key, self.spare_slots().into()))
    }

    pub fn is_alive(&self, version: QueryNumber) -> bool {
        self.versions.binary_search(&version).is_ok_and(|rank| self.fates[rank] == Fate::Alive)
    }

    fn alive_versions(&self) -> impl Iterator<Item = QueryNumber> {
        let records = self.versions.iter().zip(&self.fates);
        records.filter(|&(_, &fate)| fate == Fate::Alive).map(|(&version, _)| version)
    }
}

impl Partition {
    /// `now` is the start of the current tick, and `start` that of the epoch.
    pub fn new(
        cycle: PartitionCycle,
        runs: Vec<HeldRun>,
        now: QueryNumber,
        start: QueryNumber,
    ) -> Self {
        let newest = runs.iter().rfind(|held| held.run.is_live(now));
        let covered = newest.map_or(start, |held| held.run.shape.cut);
        Self { cycle, runs, covered, waiting: Vec::new() }
    }

    /// Makes room for the record of a query that has just been registered. While the logs are
    /// replayed, a run may hold it already.
    pub fn expect(&mut self, version: QueryNumber, is_alive: bool, cells: &mut FreeCells) {
        if version >= self.covered {
            self.waiting.push(Waiting { cell: Cell { number: cells.take(), version }, is_alive });
        }
    }

    fn waiting_mut(&mut self, version: QueryNumber) -> Option<&mut Waiting> {
        let at =
            self.waiting.binary_search_by_key(&version, |waiting| waiting.cell.version).ok()?;
        Some(&mut self.waiting[at])
    }

    /// Notes a query's result, and returns the cell for it. A tombstone never goes into a run.
    pub fn receive(&mut self, version: QueryNumber, has_value: bool) -> Option<Cell> {
        let waiting = self.waiting_mut(version)?;
        waiting.is_alive &= has_value;
        Some(waiting.cell)
    }

    /// Notes that `query` replaces the record of this version, and returns where that query finds it.
    /// During a lag the record is in the new run as well, where it goes stale.
    pub fn replace(&mut self, version: QueryNumber, query: QueryNumber) -> Option<Found> {
        let mut found = self.waiting_mut(version).map(|waiting| {
            waiting.is_alive = false;
            Found::Waiting(waiting.cell)
        });
        for (run, held) in self.runs.iter_mut().enumerate() {
            let Ok(rank) = held.versions.binary_search(&version) else { continue };
            match held.fates[rank] {
                Fate::Alive if held.run.is_live(query) => {
                    held.fates[rank] = Fate::Probed;
                    found = Some(Found::InRun { run, rank: rank as u32 });
                }
                Fate::Alive => held.fates[rank] = Fate::Stale,
                // A header has told of this query already.
                Fate::Stale | Fate::Probed => {}
            }
        }
        found
    }

    /// Starts the tick at `now`: the run whose lag ends there replaces its inputs.
    pub fn start_tick(&mut self, now: QueryNumber, cells: &mut FreeCells) {
        self.runs.retain(|held| held.run.shape.live_until > now);
        for held in &mut self.runs {
            held.dummies_before_tick = held.dummies;
        }
        if let Some(new) = self.runs.last().filter(|held| held.run.shape.live_from == now) {
            self.covered = new.run.shape.cut;
            let count = self.waiting.partition_point(|waiting| waiting.cell.version < self.covered);
            self.waiting.drain(..count).for_each(|waiting| cells.give_back(waiting.cell));
        }
    }

    /// Adds the run of an eviction whose cut is now.
    pub fn start_eviction(&mut self, run: Arc<Run>) {
        for held in &mut self.runs {
            held.dummies_at_cut = held.dummies;
        }
        self.runs.push(HeldRun::new(run));
    }

    /// Decides what the newest run holds. The log has been followed exactly up to that run's cut.
    pub fn fill_newest_run(&mut self) -> Option<Contents> {
        let (new, old) = self.runs.split_last_mut()?;
        let live_from = new.run.shape.live_from;
        let (kept, merged) =
            old.split_at(old.partition_point(|held| held.run.shape.live_until > live_from));
        let alive = self.waiting.iter().filter(|waiting| waiting.is_alive);
        let waiting: Vec<_> = alive.map(|waiting| waiting.cell).collect();
        let from_runs = merged.iter().flat_map(HeldRun::alive_versions);
        new.fill(from_runs.chain(waiting.iter().map(|cell| cell.version)).collect());

        let mut older_fates = Vec::with_capacity(new.run.shape.older_room as usize);
        for held in kept {
            older_fates.extend(&held.fates);
            older_fates
                .resize((held.run.shape.older_room + held.run.size.room) as usize, Fate::Alive);
        }
        let input = |held: &HeldRun| Input {
            run: held.run.clone(),
            fates: held.fates.clone(),
            dummies: held.dummies_at_cut.min(held.spare_slots()),
        };
        Some(Contents {
            run: new.run.clone(),
            versions: new.versions.clone(),
            inputs: merged.iter().map(input).collect(),
            waiting,
            waited_from: self.covered,
            older_fates,
        })
    }

    /// The cells of all waiting records, alive or not.
    pub fn waiting_cells(&self) -> impl Iterator<Item = Cell> {
        self.waiting.iter().map(|waiting| waiting.cell)
    }
}
