//! Gates that wait until a value is needed, so that independent operations share their rounds.
//!
//! All that waits is then evaluated, whether or not anything still holds its result. So the messages follow
//! from the steps alone, and not from when a party's memory was freed.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::{Gate, Party, Record, Uint, Wire};

/// So many gates wait at the most. Each takes 21 bytes.
const MOST_GATES: usize = 1 << 23;

/// A number whose gates were deferred.
pub(crate) struct Promise {
    /// Its wires in the record, which mean nothing once it has its value.
    recorded: Vec<u32>,
    pub value: OnceLock<Uint>,
}

impl Promise {
    pub fn width(&self) -> usize {
        self.recorded.len()
    }
}

/// A number, or the promise of one.
#[derive(Clone)]
pub(crate) enum Number {
    Ready(Uint),
    Promised(Arc<Promise>),
}

impl Number {
    pub fn ready(&self) -> Option<&Uint> {
        match self {
            Self::Ready(uint) => Some(uint),
            Self::Promised(promise) => promise.value.get(),
        }
    }
}

/// The gates that wait, for an engine whose wires fit in a byte, as the interactive ones' do.
pub(crate) struct Deferred {
    record: Arc<Mutex<Record>>,
    recorder: Party,
    /// The engine's wire for each input of the record.
    given: Vec<u8>,
    promises: Vec<Weak<Promise>>,
}

impl Deferred {
    pub fn new() -> Self {
        let record = Arc::<Mutex<Record>>::default();
        let recorder = Party::recording(record.clone(), true);
        Self { record, recorder, given: Vec::new(), promises: Vec::new() }
    }

    /// Records a circuit, and evaluates the record if that has grown large.
    pub fn add(
        &mut self,
        party: &Party,
        operands: &[&Number],
        circuit: impl FnOnce(&[&Uint]) -> Uint,
    ) -> Number {
        let operands: Vec<_> = operands.iter().map(|operand| self.recorded(operand)).collect();
        let result = circuit(&operands.iter().collect::<Vec<_>>());
        let recorded = result.wires().iter().map(|&wire| wire as u32).collect();
        let promise = Arc::new(Promise { recorded, value: OnceLock::new() });
        self.promises.push(Arc::downgrade(&promise));
        if self.record.lock().gates.len() + self.promises.len() >= MOST_GATES {
            self.evaluate(party);
        }
        Number::Promised(promise)
    }

    fn recorded(&mut self, number: &Number) -> Uint {
        let wires = match (number, number.ready()) {
            (Number::Ready(uint), _) | (_, Some(uint)) => {
                self.given.extend(uint.wires().iter().map(|&wire| wire as u8));
                self.record.lock().inputs(uint.width())
            }
            (Number::Promised(promise), None) => {
                promise.recorded.iter().map(|&gate| gate.into()).collect()
            }
        };
        Uint::from_wires(&self.recorder, wires)
    }

    /// Evaluates all gates, with one round for each layer of ANDs, and keeps the promises.
    pub fn evaluate(&mut self, party: &Party) {
        let record = std::mem::take(&mut *self.record.lock());
        let mut given = [0, party.one() as u8].into_iter().chain(self.given.drain(..));
        let initial = |gate: &Gate| if *gate == Gate::Given { given.next() } else { None };
        let mut values: Vec<u8> =
            record.gates.iter().map(initial).map(Option::unwrap_or_default).collect();
        let (order, ends) = in_stages(&record);
        for (start, end) in std::iter::once(0).chain(ends.iter().copied()).zip(ends.iter().copied())
        {
            let (mut left, mut right) = (Vec::new(), Vec::new());
            for &at in &order[start..end] {
                match record.gates[at as usize] {
                    Gate::Given => {}
                    Gate::Xor(a, b) => {
                        values[at as usize] = values[a as usize] ^ values[b as usize]
                    }
                    Gate::And(a, b) => {
                        left.push(Wire::from(values[a as usize]));
                        right.push(Wire::from(values[b as usize]));
                    }
                }
            }
            for (&at, product) in order[start..end].iter().zip(party.and(left, &right)) {
                values[at as usize] = product as u8;
            }
        }
        for promise in self.promises.drain(..).filter_map(|promise| promise.upgrade()) {
            let wires = promise.recorded.iter().map(|&gate| values[gate as usize].into());
            promise.value.get_or_init(|| Uint::from_wires(party, wires.collect()));
        }
    }
}

/// Sorts the gates into stages, and returns where each ends. A layer of ANDs is one stage, and the XORs up
/// to the next layer are another.
fn in_stages(record: &Record) -> (Vec<u32>, Vec<usize>) {
    let stages = || {
        let gates = record.gates.iter().zip(&record.depths);
        gates.map(|(gate, &depth)| 2 * depth as usize - usize::from(matches!(gate, Gate::And(..))))
    };
    let mut places = vec![0; stages().max().unwrap_or(0) + 1];
    stages().for_each(|stage| places[stage] += 1);
    let mut start = 0;
    places.iter_mut().for_each(|place| start += std::mem::replace(place, start));
    let mut order = vec![0; record.gates.len()];
    for (gate, stage) in (0..).zip(stages()) {
        order[places[stage]] = gate;
        places[stage] += 1;
    }
    (order, places)
}
