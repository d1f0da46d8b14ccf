//! The trait that every memory implements, and the types that its methods take.

use std::ops::Range;

use veilram_circuit::{Bit, Party, Uint};
use veilram_error::{Error, Result};

/// The public size of a memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    /// The number of entries.
    pub entries: u64,
    /// The bits in an entry.
    pub width: usize,
}

impl Shape {
    /// The most entries.
    pub const MAX_ENTRIES: u64 = 1 << 31;
    /// The most bits in an entry: 64 KiB.
    pub const MAX_WIDTH: usize = 1 << 19;

    /// Refuses a size beyond the limits.
    pub fn check(self) -> Result<()> {
        if !(1..=Self::MAX_ENTRIES).contains(&self.entries) {
            return Err(Error::invalid(format!(
                "a memory has 1 to 2^31 entries, not {}",
                self.entries
            )));
        }
        if !(1..=Self::MAX_WIDTH).contains(&self.width) {
            return Err(Error::invalid(format!(
                "an entry has 1 bit to 64 KiB, not {} bits",
                self.width
            )));
        }
        Ok(())
    }

    /// Returns the bits that an index needs.
    pub fn index_bits(self) -> usize {
        (self.entries.max(2) - 1).ilog2() as usize + 1
    }

    /// Turns numbers into the bytes of `Init::Private`. The width has to be at most 128.
    pub fn to_bytes(self, values: &[u128]) -> Vec<u8> {
        values
            .iter()
            .flat_map(|value| value.to_le_bytes().into_iter().take(self.entry_bytes()))
            .collect()
    }

    pub(crate) fn entry_bytes(self) -> usize {
        self.width.div_ceil(8)
    }
}

/// A memory's first content.
#[derive(Clone, Copy)]
pub enum Init<'a> {
    /// All zero.
    Zeros,
    /// A secret value for each entry.
    Values(&'a [Uint]),
    /// The input of one party. The others' bytes are ignored.
    Private {
        /// The party that has the content.
        owner: usize,
        /// The entries, each little-endian and in whole bytes.
        bytes: &'a [u8],
    },
}

impl Init<'_> {
    /// Refuses content that does not have the shape.
    pub fn check(self, party: &Party, shape: Shape) -> Result<()> {
        shape.check()?;
        let (found, expected) = match self {
            Self::Values(values) => (values.len() as u64, shape.entries),
            Self::Private { owner, .. } if owner >= party.parties() && !party.is(owner) => {
                return Err(Error::invalid(format!("there is no party {owner}")));
            }
            Self::Private { owner, bytes } if party.is(owner) => {
                (bytes.len() as u64, shape.entries * shape.entry_bytes() as u64)
            }
            _ => return Ok(()),
        };
        match found == expected {
            true => Ok(()),
            false => {
                Err(Error::invalid(format!("the first content has length {found}, not {expected}")))
            }
        }
    }

    /// Returns the content as one secret number for each entry.
    pub(crate) fn to_values(self, party: &Party, shape: Shape) -> Result<Vec<Uint>> {
        let entries = shape.entries as usize;
        let width = shape.width;
        match self {
            Self::Zeros => Ok(vec![party.constant(0, width); entries]),
            Self::Values(values) => Ok(values.iter().map(|value| value.resize(width)).collect()),
            Self::Private { owner, bytes } => {
                let bit = |at: usize| {
                    let entry = at / width;
                    let bit = at % width;
                    party.is(owner)
                        && bytes[entry * shape.entry_bytes() + bit / 8] >> (bit % 8) & 1 == 1
                };
                let all =
                    party.input_bits(owner, &(0..entries * width).map(bit).collect::<Vec<_>>())?;
                Ok((0..entries)
                    .map(|entry| all.slice(entry * width..(entry + 1) * width))
                    .collect())
            }
        }
    }
}

/// A read or a write. Nobody learns which.
#[derive(Clone)]
pub struct Access {
    /// The entry's index.
    pub index: Uint,
    /// Whether to write.
    pub write: Bit,
    /// What to write.
    pub value: Uint,
}

/// An array of secret numbers with secret indexes.
///
/// An index out of range reads zero and writes nothing. Values are cut or extended to the width.
/// Inside `Party::when`, writes take effect only if its condition holds.
pub trait Memory: Send {
    /// Returns the memory's size.
    fn shape(&self) -> Shape;

    /// Replaces an entry by a function of it, even inside a `when` whose condition does not hold.
    /// Returns the old value. `change` has to return a number of the memory's width.
    fn exchange(&mut self, index: &Uint, change: &mut dyn FnMut(&Uint) -> Uint) -> Result<Uint>;

    /// Replaces an entry by a function of it, and returns the old value.
    fn apply(&mut self, index: &Uint, change: &mut dyn FnMut(&Uint) -> Uint) -> Result<Uint> {
        self.exchange(index, &mut |old| {
            let mut new = old.clone();
            new.assign(&change(old));
            new
        })
    }

    /// Reads an entry.
    fn read(&mut self, index: &Uint) -> Result<Uint> {
        self.exchange(index, &mut Uint::clone)
    }

    /// Reads several entries.
    fn read_many(&mut self, indexes: &[Uint]) -> Result<Vec<Uint>> {
        indexes.iter().map(|index| self.read(index)).collect()
    }

    /// Reads the entries in a public range, which has to lie within the memory.
    fn contents(&mut self, party: &Party, range: Range<u64>) -> Result<Vec<Uint>> {
        let bits = self.shape().index_bits();
        self.read_many(&range.map(|index| party.constant(index.into(), bits)).collect::<Vec<_>>())
    }

    /// Sets an entry.
    fn write(&mut self, index: &Uint, value: &Uint) -> Result<()> {
        self.apply(index, &mut |_| value.clone()).map(drop)
    }

    /// Makes the accesses as if in order, and returns the value that each finds.
    fn batch(&mut self, accesses: &[Access]) -> Result<Vec<Uint>> {
        let each = |access: &Access| {
            self.apply(&access.index, &mut |old| access.write.select(&access.value, old))
        };
        accesses.iter().map(each).collect()
    }
}
