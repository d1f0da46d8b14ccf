//! Binary search. Party 0 has a sorted list, and party 1 learns where its queries are in it.
//! The lengths of both lists are public.

use veilram_circuit::{Audience, Party, Uint};
use veilram_error::Result;
use veilram_memory::{Demand, Estimate, Init, Memory, Scheme, Setting, Shape};

use crate::program::{Program, bits_for};
use crate::{limits, public};

/// Returns one more than the first position of `query`, or zero if it is absent.
fn binary_search(party: &Party, list: &mut dyn Memory, query: &Uint) -> Result<Uint> {
    let length = list.shape().entries;
    let bits = bits_for(length as usize);
    // `smaller` counts the entries that are known to be smaller than the query. Each step settles
    // one bit of it.
    let mut smaller = party.constant(0, bits);
    let mut found = party.bit(false);
    for step in (0..bits).rev().map(|bit| 1 << bit) {
        let middle = &smaller ^ (step - 1);
        let exists = middle.below(length.into());
        let entry = list.read(&middle)?;
        party.when(&exists, || {
            party.when(&entry.less_than(query), || smaller.assign(&(&smaller ^ step)));
            found.assign(&(&found | entry.equals(query)));
        });
    }
    Ok(found.select(&(smaller + 1), &party.constant(0, bits)))
}

/// The search, with this party's input.
pub struct Search<'a> {
    shape: Shape,
    query_count: usize,
    sorted: &'a [u128],
    queries: &'a [u128],
}

impl<'a> Search<'a> {
    /// Exchanges the lengths, for numbers of `bits` bits. Each party passes its own list, and an
    /// empty one for the other.
    pub fn prepare(
        party: &Party,
        bits: usize,
        sorted: &'a [u128],
        queries: &'a [u128],
    ) -> Result<Self> {
        let shape = Shape {
            entries: public::count(party, 0, sorted.len(), limits::LIST_LENGTH)? as u64,
            width: bits,
        };
        let query_count = public::count(party, 1, queries.len(), limits::LIST_LENGTH)?;
        shape.check().map(|()| Self { shape, query_count, sorted, queries })
    }

    fn demand(&self) -> Demand {
        Demand::reads((self.query_count * bits_for(self.shape.entries as usize)) as u64)
    }
}

impl Program for Search<'_> {
    /// Each query's position, from 0.
    type Output = Vec<Option<u64>>;

    fn arrays(&self) -> Vec<(Shape, Demand)> {
        vec![(self.shape, self.demand())]
    }

    fn other_work(&self, setting: Setting) -> Estimate {
        let steps = self.demand().reads as f64;
        let bits = self.shape.index_bits();
        setting.additions(1.5 * steps, self.shape.width)
            + setting.additions(steps, bits)
            + setting.gates(steps * (bits + self.shape.width / 2) as f64, 5.0 * steps)
            + Estimate::memory((self.query_count * 32 * (self.shape.width + bits)) as f64)
    }

    fn run(&self, party: &Party, scheme: Scheme) -> Result<Option<Self::Output>> {
        let bytes = self.shape.to_bytes(self.sorted);
        let mut list = scheme.array(
            party,
            self.shape,
            Init::Private { owner: 0, bytes: &bytes },
            self.demand(),
        )?;
        let queries = public::input(party, 1, self.queries, self.query_count, self.shape.width)?;
        let places: Vec<_> = queries
            .iter()
            .map(|query| binary_search(party, &mut *list, query))
            .collect::<Result<_>>()?;
        let places = party.reveal_to(&places, Audience::Only(1))?;
        Ok(places
            .map(|places| places.into_iter().map(|place| (place as u64).checked_sub(1)).collect()))
    }
}
