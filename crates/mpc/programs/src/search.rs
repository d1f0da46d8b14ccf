//! Binary search. Party 0 has a sorted list, and party 1 learns where its queries are in it.
//! The lengths of both lists are public.

use veilram_circuit::{Audience, Bit, Party, Step, Uint, UserProgram};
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
    // A state's low bits count the entries that are known to be smaller than its query, and a step settles
    // one of them. Its top bit says that an equal entry was met, as the one at the final place always is.
    let mut states = vec![party.constant(0, bits + 1); queries.len()];
    for bit in (0..bits).rev() {
        let circuit = |x: &[&Uint]| {
            let flag = |is_set: Bit, at| is_set.to_uint().resize(bits + 1) << at;
            let is_first_met = x[0].equals(x[1]) & !x[2].bit(bits);
            x[2] ^ flag(x[0].less_than(x[1]), bit) ^ flag(is_first_met, bits)
        };
        let step = |((entry, query), state): ((Uint, &Uint), &Uint)| {
            let [entry, query, state] =
                [!entry, query.clone(), state.clone()].map(|uint| program.value(uint));
            entry.step(Step::gates("compare"), &[&query, &state], circuit)
        };
        let middles: Vec<_> =
            states.iter().map(|state| state.resize(bits) ^ ((1 << bit) - 1)).collect();
        let deferred: Vec<_> =
            list.read_many(&middles)?.into_iter().zip(queries).zip(&states).map(step).collect();
        states = deferred.iter().map(|state| state.uint().clone()).collect();
    }
    let answer = |x: &[&Uint]| {
        let place = x[0].resize(bits);
        (x[0].bit(bits) & place.below(length.into()))
            .select(&(&place + 1), &place.party().constant(0, bits))
    };
    let finish = |state| program.value(state).step(Step::gates("answer"), &[], answer);
    let deferred: Vec<_> = states.into_iter().map(finish).collect();
    Ok(deferred.iter().map(|answer| answer.uint().clone()).collect())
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
        let reads = self.query_count * bits_for(self.shape.entries as usize);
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
        let steps = (self.query_count.div_ceil(QUERIES_AT_ONCE) * bits) as f64;
        let each = (self.query_count * bits) as f64 / steps.max(1.0);
        let gates = each * (width * if setting.parties == 2 { 2 } else { 4 }) as f64;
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
