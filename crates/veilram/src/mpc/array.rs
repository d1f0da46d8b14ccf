//! Arrays with secret indexes.

use veilram_circuit::{UserProgram, Value};
use veilram_memory::{Demand, Init, Memory, Scheme, Shape};
use veilram_runtime::{Language, new_array};

use super::Uint;
use crate::Result;

/// Secret numbers at secret indexes, in the memory that is expected to be fastest. An index out of
/// range reads zero and writes nothing. Values are cut or extended to the array's width.
pub struct Array {
    memory: Box<dyn Memory>,
    program: UserProgram,
    serial: u64,
}

fn values_of(numbers: &[Uint]) -> impl Iterator<Item = &Value> {
    numbers.iter().map(|number| &number.value)
}

fn wires_of(numbers: &[Uint]) -> Vec<veilram_circuit::Uint> {
    values_of(numbers).map(|value| value.uint().clone()).collect()
}

impl Array {
    pub(super) fn zeros(program: &UserProgram, entries: u64, width: usize) -> Result<Self> {
        Self::new(program, Shape { entries, width }, Init::Zeros)
    }

    pub(super) fn of(program: &UserProgram, values: &[Uint]) -> Result<Self> {
        let width = values.iter().map(Uint::width).max().unwrap_or(0);
        program.note("content", values_of(values), &[]);
        let shape = Shape { entries: values.len() as u64, width };
        Self::new(program, shape, Init::Values(&wires_of(values)))
    }

    fn new(program: &UserProgram, shape: Shape, init: Init) -> Result<Self> {
        let demand = Demand::usual(shape, !matches!(init, Init::Zeros));
        let (memory, _) =
            new_array(program.party(), Language::Rust, Scheme::Auto, shape, init, demand)?;
        Ok(Self { memory, program: program.clone(), serial: program.next_serial() })
    }

    /// Reads an entry.
    pub fn read(&mut self, index: &Uint) -> Result<Uint> {
        self.program.note("read", [&index.value], &[self.serial]);
        Ok(Uint::new(self.program.value(self.memory.read(index.value.uint())?)))
    }

    /// Sets an entry.
    pub fn write(&mut self, index: &Uint, value: &Uint) -> Result<()> {
        self.program.note("write", [&index.value, &value.value], &[self.serial]);
        self.memory.write(index.value.uint(), value.value.uint())
    }

    /// Replaces an entry by a function of it, in one access. Returns the old value.
    pub fn update(&mut self, index: &Uint, mut change: impl FnMut(&Uint) -> Uint) -> Result<Uint> {
        let Self { memory, program, serial } = self;
        program.note("update", [&index.value], &[*serial]);
        let old = memory.apply(index.value.uint(), &mut |old| {
            let new = change(&Uint::new(program.value(old.clone())));
            program.note("store", [&new.value], &[*serial]);
            new.value.uint().clone()
        })?;
        Ok(Uint::new(program.value(old)))
    }

    /// Reads several entries. Among three parties this is much faster than one at a time.
    ///
    /// ```
    /// let prices = veilram::mpc::run_local(3, |party| {
    ///     let mut prices = party.array_of(&party.input_list(0, &[120, 75, 300], 16)?)?;
    ///     let found = prices.read_many(&party.input_list(1, &[2, 0, 3], 2)?)?;
    ///     found.iter().map(|price| party.reveal(price)).collect::<Result<Vec<_>, _>>()
    /// })?;
    /// assert_eq!(prices[1], [300, 120, 0]);
    /// # Ok::<(), veilram::Error>(())
    /// ```
    pub fn read_many(&mut self, indexes: &[Uint]) -> Result<Vec<Uint>> {
        self.program.note("read many", values_of(indexes), &[self.serial]);
        let found = self.memory.read_many(&wires_of(indexes))?;
        Ok(found.into_iter().map(|entry| Uint::new(self.program.value(entry))).collect())
    }
}
