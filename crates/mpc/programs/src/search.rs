//! Binary search. Party 0 has a sorted list, and party 1 learns where its queries are in it.
//! The lengths of both lists are public.

use veilram_circuit::{Audience, Party, Step, Uint, UserProgram};
use veilram_columns::bits_for;
use veilram_error::Result;
use veilram_memory::{Demand, Estimate, Init, Memory, Scheme, Setting, Shape};

use crate::program::Program;
use crate::{limits, public};

/// So many queries go down the list side by side, and share their rounds.
const QUERIES_AT_ONCE: usize = 1024;

/// Returns for each query one more than its first position, or zero if it is absent. The list holds the
/// complements of the numbers, so that an index past its end reads as the greatest number.
fn binary_search(
    program: &UserProgram,
    list: &mut dyn Memory,
    queries: &[Uint],
) -> Result<Vec<Uint>> {
    let (party, length) = (program.party(), list.shape().entries);
    let bits = bits_for(length as usize);
    let mut step_all = |places: &[Uint], indexes: Vec<Uint>, circuit: &dyn Fn(&[&Uint]) -> Uint| {
        let step = |((entry, query), place): ((Uint, &Uint), &Uint)| {
            let [entry, query, place] =
                [!entry, query.clone(), place.clone()].map(|uint| program.value(uint));
            entry.step(Step::gates("compare"), &[&query, &place], circuit)
        };
        let deferred: Vec<_> =
            list.read_many(&indexes)?.into_iter().zip(queries).zip(places).map(step).collect();
        Ok(deferred.iter().map(|result| result.uint().clone()).collect::<Vec<_>>())
    };
    // Each place counts the entries that are known to be smaller than its query. A step settles one bit.
    let mut places = vec![party.constant(0, bits); queries.len()];
    for bit in (0..bits).rev() {
        let middles = places.iter().map(|place| place ^ ((1 << bit) - 1)).collect();
        places = step_all(&places, middles, &|x| {
            x[2] ^ (x[0].less_than(x[1]).to_uint().resize(bits) << bit)
        })?;
    }
    step_all(&places, places.clone(), &|x| {
        (x[0].equals(x[1]) & x[2].below(length.into()))
            .select(&(x[2] + 1), &x[2].party().constant(0, bits))
    })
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
        let reads = self.query_count * (bits_for(self.shape.entries as usize) + 1);
        Demand { batch: self.query_count.min(QUERIES_AT_ONCE), ..Demand::reads(reads as u64) }
    }
}

impl Program for Search<'_> {
    /// Each query's position, from 0.
    type Output = Vec<Option<u64>>;

    fn arrays(&self) -> Vec<(Shape, Demand)> {
        vec![(self.shape, self.demand())]
    }

    fn other_work(&self, setting: Setting) -> Estimate {
        let (width, bits) = (self.shape.width, bits_for(self.shape.entries as usize));
        let steps = (self.query_count.div_ceil(QUERIES_AT_ONCE) * (bits + 1)) as f64;
        let each = (self.query_count * (bits + 1)) as f64 / steps.max(1.0);
        let gates = each * (width * if setting.parties == 2 { 1 } else { 3 }) as f64;
        setting.gates(gates, bits_for(width) as f64) * steps
            + Estimate::memory((self.query_count * 32 * (width + bits)) as f64)
    }

    fn run(&self, party: &Party, scheme: Scheme) -> Result<Option<Self::Output>> {
        let mut bytes = self.shape.to_bytes(self.sorted);
        bytes.iter_mut().for_each(|byte| *byte = !*byte);
        let mut list = scheme.array(
            party,
            self.shape,
            Init::Private { owner: 0, bytes: &bytes },
            self.demand(),
        )?;
        let queries = public::input(party, 1, self.queries, self.query_count, self.shape.width)?;
        let (program, mut places) = (UserProgram::built_in(party.clone()), Vec::new());
        for queries in queries.chunks(QUERIES_AT_ONCE) {
            places.extend(binary_search(&program, &mut *list, queries)?);
        }
        let places = party.reveal_to(&places, Audience::Only(1))?;
        Ok(places
            .map(|places| places.into_iter().map(|place| (place as u64).checked_sub(1)).collect()))
    }
}
