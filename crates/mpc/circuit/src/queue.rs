//! A queue whose pushes and pops take effect or not in secret (after Zahur and Evans, 2013).
//!
//! It is a short head, a queue of pairs, and a short tail. The inner queue is rebalanced half as
//! often and has items twice as wide, so each level costs the same. An operation's cost therefore
//! grows with the logarithm of the capacity.

use crate::{Bit, Party, Uint};

const SLOTS: usize = 3;

/// A first-in, first-out queue of secret numbers. Its length is secret too.
pub struct Queue {
    party: Party,
    head: Buffer,
    /// The middle of the queue. If it has any items, the head has enough for the steps until the
    /// next rebalancing.
    pairs: Option<Box<Queue>>,
    tail: Buffer,
    steps: u64,
}

/// Three slots that are filled from the first. A full one is an item with a set bit above it, and
/// an empty one is zeros.
struct Buffer {
    slots: Uint,
    width: usize,
}

impl Buffer {
    fn has(&self, count: usize) -> Bit {
        self.slots.bit(count * (self.width + 1) - 1)
    }

    fn item(&self, at: usize) -> Uint {
        self.slots.slice(at * (self.width + 1)..at * (self.width + 1) + self.width)
    }

    /// Adds one item or two, which fit, if `condition` holds.
    fn append(&mut self, condition: &Bit, items: &[Uint]) {
        let party = self.slots.party().clone();
        let marked: Vec<_> =
            items.iter().flat_map(|item| [item.clone(), party.constant(1, 1)]).collect();
        let marked = Uint::join(&party, &marked);
        let places = SLOTS + 1 - items.len();
        let has = |count: usize| if count == 0 { party.one() } else { self.has(count).wire() };
        let is_end = party.and(
            (0..places).map(|at| party.xor(has(at), has(at + 1))).collect(),
            &vec![condition.wire(); places],
        );

        let mut slots = self.slots.wires().to_vec();
        for (at, masked) in
            party.mask(&is_end, &marked.wires().repeat(places)).chunks(marked.width()).enumerate()
        {
            slots[at * (self.width + 1)..]
                .iter_mut()
                .zip(masked)
                .for_each(|(wire, masked)| *wire = party.xor(*wire, *masked));
        }
        self.slots = Uint::from_wires(&party, slots);
    }

    fn drop_first(&mut self, condition: &Bit, count: usize) {
        self.slots = condition.select(&(&self.slots >> (count * (self.width + 1))), &self.slots);
    }
}

impl Queue {
    /// Makes an empty queue for numbers of this width. The program has to keep within the capacity.
    pub fn new(party: &Party, capacity: usize, width: usize) -> Self {
        let buffer = || Buffer { slots: party.constant(0, SLOTS * (width + 1)), width };
        let pairs = (capacity > SLOTS).then(|| Box::new(Self::new(party, capacity / 2, 2 * width)));
        Self { party: party.clone(), head: buffer(), pairs, tail: buffer(), steps: 0 }
    }

    fn condition(&self) -> Bit {
        self.party.condition().unwrap_or_else(|| self.party.bit(true))
    }

    /// Adds an item, if the conditions of the enclosing `when`s hold.
    pub fn push(&mut self, item: &Uint) {
        self.tail.append(&self.condition(), &[item.resize(self.tail.width)]);
        self.rebalance();
    }

    /// Returns whether there is a first item, and that item or zero. It is removed if the
    /// conditions of the enclosing `when`s hold.
    pub fn pop(&mut self) -> (Bit, Uint) {
        let first = self.take(&self.condition());
        self.rebalance();
        first
    }

    fn take(&mut self, condition: &Bit) -> (Bit, Uint) {
        let width = self.head.width;
        let in_head = self.head.has(1);
        let first =
            in_head.select(&self.head.slots.resize(width + 1), &self.tail.slots.resize(width + 1));
        self.head.drop_first(condition, 1);
        self.tail.drop_first(&(condition & !in_head), 1);
        (first.bit(width), first.resize(width))
    }

    /// On every second step, moves a pair from the tail into the inner queue, and one from there to
    /// the head. That leaves at most one item in the tail, and at least two in the head if there
    /// are so many.
    fn rebalance(&mut self) {
        self.steps += 1;
        let Some(pairs) = self.pairs.as_mut().filter(|_| self.steps.is_multiple_of(2)) else {
            return;
        };
        let has_pair = self.tail.has(2);
        let has_room = !self.head.has(2);
        let width = self.head.width;
        pairs
            .tail
            .append(&has_pair, &[Uint::join(&self.party, &[self.tail.item(0), self.tail.item(1)])]);
        self.tail.drop_first(&has_pair, 2);
        let (exists, pair) = pairs.take(&has_room);
        self.head.append(&(has_room & exists), &[pair.resize(width), pair.slice(width..2 * width)]);
        pairs.rebalance();
    }
}
