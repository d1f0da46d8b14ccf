//! Choosing the levels, the amplification and the cache by a model of their cost. It affects speed
//! alone. All parties get the same plan, since it uses only arithmetic that IEEE 754 fixes.

use std::ops::RangeInclusive;

use veilram_channels::LinkProfile;
use veilram_error::{Error, Result};
use veilram_rep3::{Matcher, Prf};

use super::key_planes::DIGIT_BITS;
use super::row::{MAX_LEVELS, RowLayout};
use crate::{Demand, Estimate, Setting, Shape};

/// These are the seconds that one of each takes, as measured with all three parties on two cores.
const BYTE: f64 = 1.3e-9;
const ROW_IN_BUILD: f64 = 0.3e-6;
const CACHED_WORD: f64 = 1.5e-9;
const GARBLED_QUERY: f64 = 5e-6;
/// These are the bytes that all three parties send for one of each.
const GARBLED_BYTES: f64 = 8700.0;
const LOOKUP_BYTES: f64 = 320.0;
const SLOT_BYTES: f64 = 110.0;
/// Matching by lookups takes this many more rounds than the garbled circuit.
const MATCH_ROUNDS: f64 = 3.0;
/// A round between the holders alone takes this part of the time of one among all three, apart from the link.
const DEALT_TRIP: f64 = 0.4;

const MAX_PERIOD: u64 = 1 << 29;
const ANY_LIFETIME: RangeInclusive<u64> = 1..=MAX_PERIOD;
const MAX_BATCH: usize = 4096;
/// The most that a pass's comparisons, or the cache, may take in memory.
const MAX_PASS_BYTES: usize = 256 << 20;

/// Whether the builder deals the rounds of so many queries. The time of more goes into their bytes, which the
/// ring spreads evenly.
pub(super) fn is_dealt(queries: usize) -> bool {
    queries <= 32
}

/// How a memory will be used.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The usual number of accesses in a batch.
    pub batch: usize,
    /// The cipher.
    pub prf: Prf,
}

impl Default for Usage {
    fn default() -> Self {
        Self { batch: 1, prf: Prf::default() }
    }
}

/// The public parameters of a memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GigaPlan {
    /// The cipher.
    pub prf: Prf,
    /// The queries between two rebuilds. The cache also has room for a stash.
    pub cache: usize,
    /// The number of tables, counting the bottom one.
    pub levels: usize,
    /// How many times longer each level lives than the one above.
    pub amplification: usize,
    /// The most queries in one pass. A larger batch is split.
    pub batch: usize,
    /// The most queries in a pass that matches with the garbled circuit.
    pub garbled_batch: usize,
}

struct Model {
    entries: f64,
    layout: RowLayout,
    setting: Setting,
}

impl GigaPlan {
    /// Returns the plan with the least time an access, over whole cycles of rebuilds.
    pub fn choose(
        entries: u64,
        key_bits: usize,
        value_bits: usize,
        usage: Usage,
        link: LinkProfile,
    ) -> Self {
        let model = Model::new(entries, RowLayout { key_bits, value_bits }, link);
        let plan = model.best(usage, ANY_LIFETIME);
        // Single accesses lose nothing if the occasional batch may fill the cache.
        let widest = (1..=plan.cache.min(MAX_BATCH)).rfind(|&batch| model.fits(batch, plan.cache));
        Self { batch: widest.filter(|_| usage.batch == 1).unwrap_or(plan.batch), ..plan }
    }

    /// Does what `choose` does, among the plans whose bottom level answers a number of queries in
    /// `lifetime`. That range has to span a factor of two, and start at 32 or more.
    pub(super) fn with_lifetime(
        entries: u64,
        layout: RowLayout,
        usage: Usage,
        link: LinkProfile,
        lifetime: RangeInclusive<u64>,
    ) -> Self {
        Model::new(entries, layout, link).best(usage, lifetime)
    }

    pub(super) fn check(self) -> Result<()> {
        let periods = (1..self.levels)
            .try_fold(self.cache as u64, |period, _| period.checked_mul(self.amplification as u64));
        let is_sound = (1..=MAX_LEVELS).contains(&self.levels)
            && self.amplification >= 2
            && (1..=MAX_BATCH).contains(&self.batch)
            && periods.is_some_and(|period| (1..=MAX_PERIOD).contains(&period));
        if is_sound { Ok(()) } else { Err(Error::invalid(format!("{self:?} is out of range"))) }
    }

    /// Returns how many queries a table of this level answers before it is rebuilt.
    pub fn period(self, level: usize) -> u64 {
        self.cache as u64 * (self.amplification as u64).pow(level as u32)
    }

    pub(super) fn matcher(self, queries: usize) -> Matcher {
        if queries <= self.garbled_batch { Matcher::Garbled } else { Matcher::Lookup }
    }
}

/// Estimates the cost of an array that is used one access at a time.
pub(crate) fn estimate(shape: Shape, demand: Demand, setting: Setting) -> Estimate {
    let model = Model::new(
        shape.entries,
        RowLayout { key_bits: shape.index_bits(), value_bits: shape.width },
        setting.link,
    );
    let plan = model.best(Usage::of(demand), ANY_LIFETIME);
    let accesses = demand.accesses() as f64;
    let first = if demand.is_filled { model.entries } else { 0.0 };
    let dummies = if demand.is_filled { plan.period(plan.levels - 1) as f64 } else { 0.0 };
    let rows = first + dummies + accesses.min(2.0 * model.entries);
    model.row(plan) * first
        + model.shuffled_row() * dummies
        + model.access(plan, accesses) * accesses
        + Estimate::memory(rows * (24.0 * model.layout.stride() as f64 + 60.0))
}

fn sent(bytes: f64, more_seconds: f64) -> Estimate {
    Estimate::traffic(bytes, bytes * BYTE + more_seconds)
}

impl Usage {
    /// Plans for the demand's batches, of which larger ones would gain little.
    pub(crate) fn of(demand: Demand) -> Self {
        Self { batch: demand.batch.clamp(1, 256), ..Self::default() }
    }
}

impl Model {
    fn new(entries: u64, layout: RowLayout, link: LinkProfile) -> Self {
        Self { entries: entries as f64, layout, setting: Setting { parties: 3, link } }
    }

    /// Tries batches, caches, levels and amplifications on a grid, and returns the fastest plan.
    fn best(&self, usage: Usage, lifetime: RangeInclusive<u64>) -> GigaPlan {
        // Only the link's delay counts, since waiting for the builder costs what the rounds save.
        let saved = MATCH_ROUNDS * self.setting.link.rtt.as_secs_f64() / 2.0;
        let garbled_batch =
            (saved / self.setting.seconds(sent(GARBLED_BYTES, GARBLED_QUERY))) as usize;
        let mut best = GigaPlan {
            prf: usage.prf,
            cache: 16,
            levels: 1,
            amplification: 2,
            batch: 1,
            garbled_batch,
        };
        let mut least = f64::INFINITY;
        let wanted = usage.batch.max(1);
        for batch in
            (0..).map(|halvings| wanted.div_ceil(1 << halvings)).take(wanted.ilog2() as usize + 1)
        {
            let caches =
                (0..17).flat_map(|doublings| [2, 3].map(|base| (base << doublings) / 2 * batch));
            for cache in caches.filter(|&cache| cache >= 16 && self.fits(batch, cache)) {
                for (levels, amplification) in (1..=10).flat_map(|levels| {
                    (2..=7).flat_map(move |power| [2, 3].map(|base| (levels, base << power >> 2)))
                }) {
                    let plan = GigaPlan { cache, levels, amplification, batch, ..best };
                    if plan.check().is_ok()
                        && lifetime.contains(&plan.period(levels - 1))
                        && self.seconds(plan) < least
                    {
                        best = plan;
                        least = self.seconds(plan);
                    }
                }
            }
        }
        best
    }

    fn fits(&self, batch: usize, cache: usize) -> bool {
        let digits = self.layout.key_bits.div_ceil(DIGIT_BITS);
        let comparisons = batch.saturating_mul(cache + batch).saturating_mul(digits + 2) / 2;
        let rows = cache.saturating_mul(16 * self.layout.stride() + 32 * digits);
        comparisons.max(rows) <= MAX_PASS_BYTES
    }

    fn seconds(&self, plan: GigaPlan) -> f64 {
        let access = self.access(plan, f64::INFINITY);
        let local = Setting { link: LinkProfile::default(), ..self.setting };
        let saved = (1.0 - DEALT_TRIP) * local.seconds(Estimate::trips(access.rounds));
        self.setting.seconds(access) - if is_dealt(plan.batch) { saved } else { 0.0 }
    }

    fn shuffled_row(&self) -> Estimate {
        sent(3.0 * 8.0 * self.layout.stride() as f64, ROW_IN_BUILD / 3.0)
    }

    fn row(&self, plan: GigaPlan) -> Estimate {
        sent(3.0 * plan.prf.bytes_per_block() as f64 + SLOT_BYTES, ROW_IN_BUILD)
            + self.shuffled_row()
    }

    /// Estimates one of so many accesses, with its share of the rebuilds that fall due.
    fn access(&self, plan: GigaPlan, accesses: f64) -> Estimate {
        let batch = plan.batch as f64;
        let cache = plan.cache as f64;
        let levels = plan.levels as f64;
        let digits = self.layout.key_bits.div_ceil(DIGIT_BITS);
        let stride = self.layout.stride() as f64;
        let depth = |count: usize| f64::from(count.next_power_of_two().ilog2());
        let prf_rounds = plan.prf.rounds() as f64;

        let (level_rounds, matching) = match plan.matcher(plan.batch) {
            Matcher::Garbled => (2.0, sent(GARBLED_BYTES, GARBLED_QUERY)),
            Matcher::Lookup => (2.0 + MATCH_ROUNDS, sent(LOOKUP_BYTES, 0.0)),
        };
        let before_tables = (prf_rounds - 1.0).max(depth(digits + 2) + depth(plan.batch) + 3.0);
        let rounds = before_tables + levels * level_rounds + 3.0 + depth(plan.batch);
        // The queries of a batch share the work on the cached rows.
        let scanned = (stride + digits as f64 / 2.0) * CACHED_WORD / batch.min(4.0);
        let comparison = sent(3.0 * (2.0 * digits as f64 + 1.0) / 8.0, scanned);
        let query = Estimate::trips(rounds / batch)
            + comparison * (cache.min(accesses) / 2.0 + 2.0 * batch)
            + (matching + sent(3.0 * plan.prf.bytes_per_block() as f64, 0.0)) * levels
            + sent(8.0 * 8.0 * stride + 64.0 * digits as f64, 0.0);

        let rebuilds =
            (0..plan.levels).filter(|&level| plan.period(level) as f64 <= accesses).map(|level| {
                let is_bottom = level + 1 == plan.levels;
                let rows = if is_bottom {
                    self.entries / plan.period(level) as f64
                } else {
                    (plan.amplification as f64 - 1.0) / 2.0
                };
                self.row(plan) * rows
                    + self.shuffled_row() * if is_bottom { rows + 2.0 } else { 1.0 }
            });
        query + rebuilds.sum() + Estimate::trips((prf_rounds + 8.0) / cache)
    }
}
