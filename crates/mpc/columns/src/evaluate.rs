//! Running one circuit on every row. A gate works on a chunk of a plane at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use veilram_circuit::{Engine, Trace, Uint, Wire};
use veilram_error::Result;
use veilram_rep3::Rep3;
use veilram_yao::{EVALUATOR, Yao};

use crate::bits::{self, words_for};
use crate::bulk::Bulk;
use crate::column::{Column, Plane};
use crate::cost;
use crate::schedule::{Operation, Place, Schedule};

/// Up to so many rows, the rounds always cost more than the gates.
const FEW_ROWS: usize = 8192;
/// The words of one share that the slots of a chunk may take together.
const SCRATCH_WORDS: usize = 1 << 23;
/// The wires of a chunk between two parties, on a fast link and on the slowest.
const CHUNK_WIRES: [usize; 2] = [1 << 17, 1 << 22];

/// The shares of each output that is no input, for one chunk.
type Results = Vec<[Vec<u64>; 2]>;

impl Bulk {
    /// Applies a circuit to each row of equally long columns. Constants in it shape the messages.
    pub fn map(&self, operands: &[&Column], circuit: impl Fn(&[Uint]) -> Uint) -> Result<Column> {
        let inputs = Column::join(operands.iter().copied());
        let widths: Vec<_> = operands.iter().map(|operand| operand.width()).collect();
        self.run(&self.schedule(inputs.rows, &widths, circuit), &inputs)
    }

    /// Picks the faster of a circuit's two forms for so many rows.
    pub(crate) fn schedule(
        &self,
        rows: usize,
        widths: &[usize],
        circuit: impl Fn(&[Uint]) -> Uint,
    ) -> Schedule {
        let form = |is_shallow| Schedule::of(Trace::of(widths, is_shallow, &circuit));
        if self.setting.parties == 2 || rows <= FEW_ROWS {
            return form(self.setting.parties == 3);
        }
        let seconds = |form: &Schedule| {
            cost::seconds_among_three(self.setting, rows * form.and_gates, form.depth())
        };
        let [small, shallow] = [false, true].map(form);
        if seconds(&small) < seconds(&shallow) { small } else { shallow }
    }

    pub(crate) fn run(&self, schedule: &Schedule, inputs: &Column) -> Result<Column> {
        let rows = inputs.rows;
        self.check_room(rows, schedule.outputs.len(), 2)?;
        let words = words_for(rows);
        let lanes = Lanes { bulk: self, schedule, inputs: &inputs.planes };
        let chunks = match (schedule.and_gates, self.setting.parties) {
            (0, _) => {
                let chunks = chunks_of(words, (SCRATCH_WORDS / schedule.slots).max(1));
                chunks.map(|chunk| lanes.run(chunk, None)).collect::<Result<_>>()?
            }
            (_, 2) => self.party().with(|engine: &mut Yao| garble(engine, schedule, inputs))?,
            _ => self.party().with(|engine: &mut Rep3| {
                let message = engine.chunk_words();
                let step = (message / 4 * schedule.depth() / schedule.and_gates).max(FEW_ROWS / 32);
                // Chunks follow one another, so a short last one would waste its rounds.
                let count =
                    (words / step).max(words.div_ceil((SCRATCH_WORDS / schedule.slots).max(1)));
                let chunks: Vec<_> =
                    chunks_of(words, words.div_ceil(count.max(1)).max(1)).collect();
                let mut results = vec![Results::new(); chunks.len()];
                engine.in_chunks(chunks.len(), message, &mut results, |engine, at, result| {
                    result[0] = lanes.run(chunks[at.start].clone(), Some(engine))?;
                    Ok(())
                })?;
                Ok(results)
            })?,
        };
        let constants = self.constant(0b10, rows, 2).planes;
        let mut chunks: Vec<_> = chunks.into_iter().map(Vec::into_iter).collect();
        let plane = |&place: &Place| match place {
            Place::Input(at) => inputs.planes[at].clone(),
            Place::Slot(at @ ..2) => constants[at].clone(),
            Place::Slot(_) => {
                let mut parts = chunks.iter_mut().filter_map(Iterator::next);
                let mut plane = parts.next().unwrap_or_default();
                for part in parts {
                    plane.iter_mut().zip(part).for_each(|(share, part)| share.extend(part));
                }
                Arc::new(plane)
            }
        };
        Ok(Column { rows, planes: schedule.outputs.iter().map(plane).collect() })
    }
}

fn chunks_of(length: usize, step: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..length).step_by(step).map(move |first| first..length.min(first + step))
}

/// Returns the slot of each output that is neither an input nor a constant.
fn computed(schedule: &Schedule) -> impl Iterator<Item = usize> {
    schedule.outputs.iter().filter_map(|place| match *place {
        Place::Slot(slot @ 2..) => Some(slot),
        _ => None,
    })
}

/// Evaluates on the shares themselves, 64 rows to a word.
struct Lanes<'a> {
    bulk: &'a Bulk,
    schedule: &'a Schedule,
    inputs: &'a [Plane],
}

impl Lanes<'_> {
    /// Only ANDs need the engine.
    fn run(&self, words: Range<usize>, mut engine: Option<&mut Rep3>) -> Result<Results> {
        let (isa, length) = (self.bulk.isa, words.len());
        let mut slots = vec![<[Vec<u64>; 2]>::default(); self.schedule.slots];
        for (slot, wire) in slots.iter_mut().zip([0, self.bulk.party().one()]) {
            *slot = Arc::unwrap_or_clone(self.bulk.plane_of(wire, 64 * length));
        }
        for layer in &self.schedule.layers {
            for &([a, b], slot) in &layer.xors {
                let mut result = std::mem::take(&mut slots[slot]);
                for (share, result) in result.iter_mut().enumerate().take(self.bulk.share_count()) {
                    let [a, b] = [a, b].map(|place| self.share(&slots, place, share, &words));
                    result.clear();
                    isa.run(
                        #[inline(always)]
                        || result.extend(a.iter().zip(b).map(|(a, b)| a ^ b)),
                    );
                }
                slots[slot] = result;
            }
            let Some(engine) = engine.as_mut().filter(|_| !layer.ands.is_empty()) else { continue };
            let products = engine.reshare(self.additive_products(&slots, &layer.ands, &words))?;
            for (at, &(_, slot)) in layer.ands.iter().enumerate() {
                for (share, all) in slots[slot].iter_mut().zip([&products.own, &products.next]) {
                    share.clear();
                    share.extend_from_slice(&all[at * length..][..length]);
                }
            }
        }
        Ok(computed(self.schedule).map(|slot| slots[slot].clone()).collect())
    }

    fn share<'a>(
        &'a self,
        slots: &'a [[Vec<u64>; 2]],
        place: Place,
        share: usize,
        words: &Range<usize>,
    ) -> &'a [u64] {
        match place {
            Place::Input(at) => &self.inputs[at][share][words.clone()],
            Place::Slot(at) => &slots[at][share],
        }
    }

    fn additive_products(
        &self,
        slots: &[[Vec<u64>; 2]],
        ands: &[Operation],
        words: &Range<usize>,
    ) -> Vec<u64> {
        let mut products = vec![0; ands.len() * words.len()];
        for ((operands, _), product) in ands.iter().zip(products.chunks_exact_mut(words.len())) {
            let shares =
                operands.map(|place| [0, 1].map(|share| self.share(slots, place, share, words)));
            Rep3::additive_and(self.bulk.isa, shares, product);
        }
        products
    }
}

/// Evaluates with garbled gates, a label for each row.
fn garble(engine: &mut Yao, schedule: &Schedule, inputs: &Column) -> Result<Vec<Results>> {
    let [fewest, most] = CHUNK_WIRES;
    let wires = (fewest * (1 + engine.net().link().rtt.as_millis() as usize)).min(most);
    let step = (wires / (inputs.width() + schedule.slots)).max(1).next_multiple_of(64);
    let chunks = chunks_of(inputs.rows, step);
    // The evaluator asks for its labels early, so that the garbler never waits for it.
    let ahead = if engine.me() == EVALUATOR { 3 } else { 1 };
    let (mut unasked, mut asked, mut results) = (chunks.clone(), VecDeque::new(), Vec::new());
    let mut slots = vec![Vec::<Wire>::new(); schedule.slots];
    for length in chunks.map(|rows| rows.len()) {
        for rows in unasked.by_ref().take(ahead - asked.len()) {
            let mut share = Vec::new();
            for (at, plane) in inputs.planes.iter().enumerate() {
                bits::append(&mut share, at * rows.len(), &plane[0][rows.start / 64..], rows.len());
            }
            asked.push_back(engine.to_wires(&share, 0..inputs.width() * rows.len())?);
        }
        let labels = asked.pop_front().expect("each chunk is asked for before its turn");
        (slots[0], slots[1]) = (vec![0; length], vec![engine.one(); length]);
        for layer in &schedule.layers {
            for (at, &(operands, slot)) in layer.xors.iter().chain(&layer.ands).enumerate() {
                let mut result = std::mem::take(&mut slots[slot]);
                let [a, b] = operands.map(|place| match place {
                    Place::Input(at) => &labels[at * length..][..length],
                    Place::Slot(at) => &slots[at][..],
                });
                result.clear();
                if at < layer.xors.len() {
                    result.extend(a.iter().zip(b).map(|(a, b)| a ^ b));
                } else {
                    result.extend_from_slice(a);
                    engine.and(&mut result, b)?;
                }
                slots[slot] = result;
            }
        }
        let shares = computed(schedule)
            .map(|slot| [Yao::to_share(&slots[slot], words_for(length)), Vec::new()]);
        results.push(shares.collect());
    }
    engine.net().try_flush();
    Ok(results)
}
