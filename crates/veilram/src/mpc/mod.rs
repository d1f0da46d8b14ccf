//! Computing on the joint data of two or three parties.
//!
//! Every party runs the same program, and is trusted to follow it. Of three, no two may collude.
//! Sizes, and the order of the operations, are public. Before anything is revealed, the parties
//! check that they have taken the same steps with the same plain numbers.
//!
//! ```
//! use veilram::mpc::{self, Party};
//!
//! fn histogram(party: &Party) -> veilram::Result<u128> {
//!     let mine: &[u128] = [&[3, 7, 3][..], &[3], &[]][party.me()];
//!     let mut counts = party.array(1000, 32)?;
//!     for value in party.input_list(0, mine, 10)? {
//!         counts.update(&value, |count| count + 1)?;
//!     }
//!     let bin = &party.input_list(1, mine, 10)?[0];
//!     party.reveal(&counts.read(bin)?)
//! }
//!
//! assert_eq!(mpc::run_local(2, histogram)?, [2, 2]);
//! assert_eq!(mpc::run_local(3, histogram)?, [2, 2, 2]);
//! # Ok::<(), veilram::Error>(())
//! ```

mod array;
mod bit;
mod collections;
pub mod frame;
mod uint;
mod vector;

use std::path::Path;
use std::time::Duration;

use veilram_circuit::{Audience, UserProgram};
use veilram_columns::Bulk;
use veilram_memory::giga::MapShape;
use veilram_runtime::{Language, RunOptions, Runtime, UserDictionary, UserHeap, run_program};

pub use self::array::Array;
pub use self::bit::Bit;
pub use self::collections::{Dictionary, Heap};
use self::frame::{Cell, Frame, Kind, Table};
pub use self::uint::Uint;
pub use self::vector::Vector;
use crate::{Error, Result};

const MAX_LIST: u64 = 1 << 26;

/// Plays two or three parties in this process, which hides nothing. Returns each one's result.
pub fn run_local<T: Send>(
    parties: usize,
    program: impl Fn(&Party) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    Runtime::local(parties, RunOptions::default())?.run(|channels| {
        run_program(channels, Language::Rust, |started| program(&Party(Bulk::new(started)?)))
    })
}

/// Plays the party of a `peers.toml` whose key is in `identity`. The others may be missing or
/// silent for `timeout`. If the program fails, they are told so, and not why.
pub fn run<T>(
    peers: impl AsRef<Path>,
    identity: impl AsRef<Path>,
    timeout: Duration,
    program: impl FnOnce(&Party) -> Result<T>,
) -> Result<T> {
    let options = RunOptions { timeout, ..RunOptions::default() };
    let runtime = Runtime::remote(peers.as_ref(), identity.as_ref(), options)?;
    let channels = runtime.connect(None)?.remove(0);
    run_program(channels, Language::Rust, |started| program(&Party(Bulk::new(started)?)))
}

/// One party of a running computation.
///
/// Operators cannot return an error. After one, such as a lost peer, they give meaningless values,
/// and the next call that can fail does.
pub struct Party(Bulk);

impl Party {
    /// Returns this party's number, from 0.
    pub fn me(&self) -> usize {
        self.0.program().party().me()
    }

    /// Returns the number of parties, which is two or three.
    pub fn parties(&self) -> usize {
        self.0.program().party().parties()
    }

    /// Turns a number that all parties know into a secret one, cut to `bits`.
    pub fn constant(&self, value: u128, bits: usize) -> Uint {
        Uint::new(self.0.program().constant(&value.to_le_bytes(), bits))
    }

    /// Turns a truth value that all parties know into a secret one.
    pub fn bit(&self, value: bool) -> Bit {
        self.constant(value.into(), 1).bit(0)
    }

    /// Takes in a private number of party `owner`. The others' `value` is ignored.
    pub fn input(&self, owner: usize, value: u128, bits: usize) -> Result<Uint> {
        Ok(self.inputs(owner, &[value], 1, bits)?.remove(0))
    }

    /// Takes in up to 2^26 private numbers of party `owner`. Their count becomes public.
    pub fn input_list(&self, owner: usize, values: &[u128], bits: usize) -> Result<Vec<Uint>> {
        let count =
            self.0.program().party().publish(owner, &(values.len() as u64).to_le_bytes(), 8)?;
        let count =
            count.try_into().map(u64::from_le_bytes).ok().filter(|&count| count <= MAX_LIST);
        let count = count.ok_or_else(|| Error::invalid("a list has at most 2^26 numbers"))?;
        self.inputs(owner, values, count as usize, bits)
    }

    fn inputs(
        &self,
        owner: usize,
        values: &[u128],
        count: usize,
        bits: usize,
    ) -> Result<Vec<Uint>> {
        UserProgram::check_room(count.saturating_mul(bits))?;
        let mut bytes = Vec::new();
        for value in values.iter().filter(|_| self.me() == owner) {
            if bits < 128 && value >> bits > 0 {
                return Err(Error::invalid(format!("an input does not fit in {bits} bits")));
            }
            let extended = value.to_le_bytes().into_iter().chain(std::iter::repeat(0));
            bytes.extend(extended.take(bits.div_ceil(8)));
        }
        Ok(self.0.program().input(owner, &bytes, count, bits)?.into_iter().map(Uint::new).collect())
    }

    /// Shows a number of up to 128 bits to all.
    pub fn reveal(&self, value: &Uint) -> Result<u128> {
        self.show(value, Audience::All).map(Option::unwrap_or_default)
    }

    /// Shows a number of up to 128 bits to one party, and gives the others `None`.
    pub fn reveal_to(&self, party: usize, value: &Uint) -> Result<Option<u128>> {
        self.show(value, Audience::Only(party))
    }

    fn show(&self, value: &Uint, to: Audience) -> Result<Option<u128>> {
        if value.width() > 128 {
            return Err(Error::invalid(format!(
                "a number of {} bits does not fit in a u128; reveal slices of it, or resize it",
                value.width()
            )));
        }
        let bits = self.0.program().reveal(&[&value.value], to)?;
        Ok(bits.map(|bits| bits.iter().rfold(0, |number, &bit| number << 1 | u128::from(bit))))
    }

    /// Sets up an array of zeros. It is refused if setting it up would not fit in memory.
    pub fn array(&self, entries: u64, bits: usize) -> Result<Array> {
        Array::zeros(&self.0, entries, bits)
    }

    /// Sets up an array of these values, as wide as the widest.
    pub fn array_of(&self, values: &[Uint]) -> Result<Array> {
        Array::of(&self.0, values)
    }

    /// Sets up an empty dictionary, with keys of up to 127 bits.
    pub fn dictionary(&self, capacity: u64, key_bits: usize, bits: usize) -> Result<Dictionary> {
        UserDictionary::new(self.0.program(), MapShape { capacity, key_bits, width: bits })
            .map(Dictionary)
    }

    /// Sets up an empty heap, with keys of up to 127 bits.
    pub fn heap(&self, capacity: u64, key_bits: usize, bits: usize) -> Result<Heap> {
        UserHeap::new(self.0.program(), MapShape { capacity, key_bits, width: bits }).map(Heap)
    }

    /// Takes in up to 2^26 private numbers of party `owner`, of 1 to 128 bits. Their count becomes public.
    pub fn input_vector(&self, owner: usize, values: &[u128], bits: usize) -> Result<Vector> {
        let own = if self.me() == owner { values } else { &[] };
        if !(1..=128).contains(&bits) {
            return Err(Error::invalid(format!(
                "a vector's inputs have 1 to 128 bits, not {bits}"
            )));
        } else if own.iter().any(|value| value.unbounded_shr(bits as u32) > 0) {
            return Err(Error::invalid(format!("an input does not fit in {bits} bits")));
        }
        let words = own.iter().flat_map(|&value| {
            [value as u64, (value >> 64) as u64].into_iter().take(bits.div_ceil(64))
        });
        veilram_columns::Vector::input(&self.0, owner, &words.collect::<Vec<_>>(), bits).map(Vector)
    }

    /// Makes a vector of these numbers, as wide as the widest.
    pub fn vector_of(&self, values: &[Uint]) -> Result<Vector> {
        let width = values.iter().map(Uint::width).max().unwrap_or(1);
        let values: Vec<_> = values.iter().map(|number| &number.value).collect();
        veilram_columns::Vector::of(&self.0, &values, width).map(Vector)
    }

    /// Makes a vector of so many copies of a number.
    pub fn repeat(&self, value: &Uint, count: usize) -> Vector {
        Vector::repeated(&self.0, value, count)
    }

    /// Shows a vector of numbers of up to 128 bits to all.
    pub fn reveal_vector(&self, vector: &Vector) -> Result<Vec<u128>> {
        Self::show_vector(vector, Audience::All).map(Option::unwrap_or_default)
    }

    /// Shows such a vector to one party, and gives the others `None`.
    pub fn reveal_vector_to(&self, party: usize, vector: &Vector) -> Result<Option<Vec<u128>>> {
        Self::show_vector(vector, Audience::Only(party))
    }

    fn show_vector(vector: &Vector, to: Audience) -> Result<Option<Vec<u128>>> {
        let bits @ 1..=128 = vector.width() else {
            return Err(Error::invalid(format!(
                "numbers of {} bits cannot be revealed; resize them",
                vector.width()
            )));
        };
        let number =
            |words: &[u64]| words.iter().rfold(0, |number, &word| number << 64 | u128::from(word));
        Ok(vector.0.reveal(to)?.map(|words| words.chunks(bits.div_ceil(64)).map(number).collect()))
    }

    /// Takes in a table of party `owner`, with the cells of each column of the schema. The others' `columns`
    /// are ignored. The schema and the number of rows become public.
    pub fn frame(
        &self,
        owner: usize,
        schema: &[(&str, Kind)],
        columns: Vec<Vec<Cell>>,
    ) -> Result<Frame> {
        let schema: Vec<_> =
            schema.iter().map(|(name, kind)| (name.to_string(), kind.clone())).collect();
        Frame::input(&self.0, owner, &schema, columns)
    }

    /// Shows a frame to all. After a merge or a grouping its rows are sorted by their columns.
    pub fn reveal_frame(&self, frame: &Frame) -> Result<Table> {
        frame.reveal(Audience::All).map(Option::unwrap_or_default)
    }

    /// Shows a frame to one party, and gives the others `None`.
    pub fn reveal_frame_to(&self, party: usize, frame: &Frame) -> Result<Option<Table>> {
        frame.reveal(Audience::Only(party))
    }
}
