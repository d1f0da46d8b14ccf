//! Square-root ORAM for two parties (Zahur, Wang, Raykova, Gascón, Doerner, Evans and Katz, 2016,
//! Figure 5), with blocks kept as XOR shares and moved by oblivious transfer.
//!
//! The blocks lie in an order that neither party knows. An access scans the stash, and moves one
//! more block there: its own, or any other if its own is there already. After a period all are
//! shuffled again. The parties learn the places that are fetched, which are uniform and distinct.

mod format;
mod level;
mod plan;
mod position_map;
mod search;

use level::Level;
pub use plan::SqrtPlan;
pub(crate) use plan::estimate;
use position_map::PositionMap;
use search::Search;
use veilram_circuit::{Bit, Party, Uint, Wire};
use veilram_error::{Error, Result};
use veilram_yao::Yao;

use crate::hooks::Instruments;
use crate::packed::share_init;
use crate::{Init, Memory, Setting, Shape};

/// An array for the two-party engine.
pub struct Sqrt {
    party: Party,
    shape: Shape,
    period: usize,
    data: Level,
    map: PositionMap,
    search: Search,
    shuffles: u64,
    pub(crate) instruments: Instruments,
}

impl Sqrt {
    /// Sets up a memory with this content, and with the plan that suits its size and the parties'
    /// link.
    pub fn new(party: &Party, shape: Shape, init: Init<'_>) -> Result<Self> {
        shape.check()?;
        Self::with_plan(party, shape, init, plan::best_plan(shape, Setting::of(party)?))
    }

    /// Does what `new` does, with the given parameters.
    pub fn with_plan(party: &Party, shape: Shape, init: Init<'_>, plan: SqrtPlan) -> Result<Self> {
        Self::instrumented(party, shape, init, plan, Instruments::default())
    }

    /// Does what `with_plan` does, with the audit's instruments in place from the first shuffle on.
    pub(crate) fn instrumented(
        party: &Party,
        shape: Shape,
        init: Init<'_>,
        plan: SqrtPlan,
        mut instruments: Instruments,
    ) -> Result<Self> {
        let period = plan.period;
        let search = Search::new(plan.digit_bits);
        init.check(party, shape)?;
        if !(1..=shape.entries as usize).contains(&period) {
            return Err(Error::invalid("a period has from one access to one for each entry"));
        }
        if plan.digit_bits.is_some_and(|bits| !(1..=16).contains(&bits)) {
            return Err(Error::invalid("a digit has from 1 to 16 bits"));
        }
        party.agree(&format::job(shape, plan))?;
        let row = Level::row_for(shape.entries as usize, shape.width);
        let blocks = share_init(party, shape, init, row.stride());
        let mut shuffles = 0;
        party.with(|engine: &mut Yao| {
            let mut data = Level::new(engine, blocks, row);
            let map = shuffle(engine, &mut data, period, &mut shuffles, &mut instruments)?;
            Ok(Self {
                party: party.clone(),
                shape,
                period,
                data,
                map,
                search,
                shuffles,
                instruments,
            })
        })
    }

    /// Returns the number of accesses between two shuffles.
    pub fn period(&self) -> usize {
        self.period
    }

    /// Brings the entry into the stash. Returns its value, and a wire for each stashed block that
    /// is set if it is the entry.
    fn fetch(&mut self, index: &Uint) -> Result<(Vec<Wire>, Uint)> {
        let party = &self.party;
        let width = self.shape.width;
        let valid = index.below(self.shape.entries.into());
        let index = index.resize(self.shape.index_bits());
        let levels: Vec<_> = std::iter::once(&self.data).chain(&self.map.levels).collect();
        let mut found = self.search.run(party, &levels, &index)?;
        let mut hits = party.mask(&[valid.wire()], &found.remove(0));
        // A real block is fetched only if the index is in range and not in the stash. Otherwise a
        // fake lookup fetches any unused block.
        let is_real = valid ^ Bit::from_wire(party, hits.iter().fold(0, |any, hit| any ^ hit));
        let place = self.map.lookup(party, &index, &!&is_real, found, &mut self.instruments)?;
        hits.push(is_real.wire());
        let value = party.with(|engine: &mut Yao| {
            self.data.fetch(engine, place, &mut self.instruments)?;
            let block = engine.select(&hits, &self.data.stash, self.data.stride)?;
            engine.to_wires(&block, 0..width)
        })?;
        Ok((hits, Uint::from_wires(party, value)))
    }

    /// Shuffles everything again if this access has ended the period.
    fn end_access(&mut self) -> Result<()> {
        if self.data.stashed() == self.period {
            let Self { data, period, shuffles, instruments, .. } = self;
            self.map = self
                .party
                .with(|engine: &mut Yao| shuffle(engine, data, *period, shuffles, instruments))?;
        }
        Ok(())
    }
}

fn shuffle(
    engine: &mut Yao,
    data: &mut Level,
    period: usize,
    shuffles: &mut u64,
    instruments: &mut Instruments,
) -> Result<PositionMap> {
    *shuffles += 1;
    data.number = *shuffles;
    let places = data.shuffle(engine, instruments)?;
    PositionMap::new(engine, places, period, shuffles, instruments)
}

impl Memory for Sqrt {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn read(&mut self, index: &Uint) -> Result<Uint> {
        let (_, value) = self.fetch(index)?;
        self.end_access().map(|()| value)
    }

    fn exchange(&mut self, index: &Uint, change: &mut dyn FnMut(&Uint) -> Uint) -> Result<Uint> {
        let (hits, old) = self.fetch(index)?;
        let difference = Yao::to_share((change(&old) ^ &old).wires(), self.data.stride);
        self.party
            .with(|engine: &mut Yao| engine.scatter(&hits, &difference, &mut self.data.stash))?;
        self.end_access().map(|()| old)
    }
}
