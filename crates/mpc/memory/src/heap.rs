//! A priority queue whose pushes and pops take effect or not in secret: a P-heap (Bhagwan and Lin, 2000).
//!
//! Each level is an array of its own, whose entries are pairs of siblings. A node counts the items in its
//! subtree, so that a push finds room from the top down. Each operation makes one access to every level.

use veilram_circuit::{Bit, Party, Uint};
use veilram_error::Result;

use crate::giga::MapShape;
use crate::{Demand, Estimate, Init, Memory, Scheme, Setting, Shape};

/// Items with a key and a value, of which the one with the least key comes first.
pub struct Heap {
    party: Party,
    shape: MapShape,
    levels: Vec<Box<dyn Memory>>,
}

/// An item is a value, its key, and whether there is one. A node has an item, and above it its count.
#[derive(Clone, Copy)]
struct Layout {
    value_bits: usize,
    item_bits: usize,
}

impl Layout {
    fn exists(self, item: &Uint) -> Bit {
        item.bit(self.item_bits - 1)
    }

    /// Whether `a` comes before `b`. What does not exist comes last.
    fn precedes(self, a: &Uint, b: &Uint) -> Bit {
        let rank = |item: &Uint| {
            Uint::join(
                item.party(),
                &[item.slice(self.value_bits..self.item_bits - 1), (!self.exists(item)).to_uint()],
            )
        };
        rank(a).less_than(&rank(b))
    }

    fn count(self, node: &Uint) -> Uint {
        node.slice(self.item_bits..node.width())
    }
}

fn siblings(pair: &Uint) -> [Uint; 2] {
    pair.split([pair.width() / 2; 2])
}

/// Returns the pair with one of its nodes changed from `old` to `new`.
fn replaced(pair: &Uint, is_right: &Bit, old: &Uint, new: &Uint) -> Uint {
    let change = old ^ new;
    let right = is_right.select(&change, &pair.party().constant(0, 0));
    pair ^ Uint::join(pair.party(), &[change ^ &right, right])
}

fn child(index: &Uint, is_right: &Bit) -> Uint {
    Uint::join(index.party(), [&is_right.to_uint(), index])
}

impl Heap {
    fn arrays(shape: MapShape) -> impl Iterator<Item = (Shape, Demand)> {
        // The top is a pair too, so n levels hold 2^(n+1) - 2 items.
        let levels = (shape.capacity + 1).ilog2() as usize;
        (0..levels).map(move |level| {
            let width = 2 * (shape.width + shape.key_bits + 1 + levels - level);
            (Shape { entries: 1 << level, width }, Demand::changes(2 * shape.capacity.max(250)))
        })
    }

    /// Estimates filling the heap and emptying it.
    pub fn estimate(shape: MapShape, setting: Setting) -> Estimate {
        Self::arrays(shape)
            .map(|(shape, demand)| Scheme::Auto.estimate(shape, demand, setting))
            .sum()
    }

    /// Makes an empty heap.
    pub fn new(party: &Party, shape: MapShape) -> Result<Self> {
        shape.check()?;
        let level = |(shape, demand)| Scheme::Auto.array(party, shape, Init::Zeros, demand);
        Ok(Self {
            party: party.clone(),
            shape,
            levels: Self::arrays(shape).map(level).collect::<Result<_>>()?,
        })
    }

    fn layout(&self) -> Layout {
        Layout {
            value_bits: self.shape.width,
            item_bits: self.shape.width + self.shape.key_bits + 1,
        }
    }

    /// Returns the number of items.
    pub fn count(&mut self) -> Result<Uint> {
        let [left, right] = siblings(&self.levels[0].read(&self.party.constant(0, 1))?)
            .map(|node| self.layout().count(&node));
        Ok(left.resize(left.width() + 1) + right)
    }

    /// Adds an item if `when` is set. Returns whether that has overfilled the heap, which is then of no use.
    pub fn push(&mut self, key: &Uint, value: &Uint, when: &Bit) -> Result<Bit> {
        let (layout, party) = (self.layout(), self.party.clone());
        let is_overfull = !self.count()?.below(self.shape.capacity.into()) & when;
        let parts =
            [value.resize(self.shape.width), key.resize(self.shape.key_bits), when.to_uint()];
        let (mut carried, mut index) = (Uint::join(&party, &parts), party.constant(0, 1));
        for level in &mut self.levels {
            level.exchange(&index.clone(), &mut |pair| {
                let [left, right] = siblings(pair);
                let is_left_full = (!layout.count(&left)).is_zero();
                let node = is_left_full.select(&right, &left);
                let item = node.resize(layout.item_bits);
                let kept = layout.precedes(&carried, &item).select(&carried, &item);
                let count = layout.count(&node) + layout.exists(&carried).to_uint();
                carried ^= &(item ^ &kept);
                index = child(&index, &is_left_full);
                replaced(pair, &is_left_full, &node, &Uint::join(&party, &[kept, count]))
            })?;
        }
        Ok(is_overfull)
    }

    /// Removes the first item if `when` is set, and returns its key and value. Both are zero if there is
    /// none, or without `when`.
    pub fn pop(&mut self, when: &Bit) -> Result<[Uint; 2]> {
        let layout = self.layout();
        let item = take_first(&mut self.levels, layout, &self.party.constant(0, 1), when)?;
        let item = (layout.exists(&item) & when).select(&item, &self.party.constant(0, 0));
        let [value, key] = item.split([self.shape.width, self.shape.key_bits]);
        Ok([key, value])
    }
}

/// Returns the first item of a pair, and puts the first of that node's children in its place.
fn take_first(
    levels: &mut [Box<dyn Memory>],
    layout: Layout,
    index: &Uint,
    when: &Bit,
) -> Result<Uint> {
    let mut first = index.party().constant(0, layout.item_bits);
    let Some((level, below)) = levels.split_first_mut() else { return Ok(first) };
    let mut outcome = Ok(());
    level.exchange(index, &mut |pair| {
        let [left, right] = siblings(pair);
        let is_right = layout.precedes(&right, &left);
        let node = is_right.select(&right, &left);
        first = node.resize(layout.item_bits);
        let next =
            take_first(below, layout, &child(index, &is_right), when).unwrap_or_else(|error| {
                outcome = Err(error);
                first.clone()
            });
        let count = layout.count(&node) - layout.exists(&first).to_uint();
        replaced(
            pair,
            &is_right,
            &node,
            &when.select(&Uint::join(index.party(), &[next, count]), &node),
        )
    })?;
    outcome.map(|()| first)
}
