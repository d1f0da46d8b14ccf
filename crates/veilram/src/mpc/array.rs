//! Arrays with secret indexes.

use veilram_circuit::Value;
use veilram_columns::Bulk;
use veilram_memory::{Demand, Init, Scheme, Shape};
use veilram_runtime::{Language, UserArray};

use super::{Uint, Vector};
use crate::Result;

/// Secret numbers at secret indexes, in the memory that is expected to be fastest. An index out of
/// range reads zero and writes nothing. Values are cut or extended to the array's width.
pub struct Array(UserArray);

fn values_of(numbers: &[Uint]) -> Vec<&Value> {
    numbers.iter().map(|number| &number.value).collect()
}

impl Array {
    pub(super) fn zeros(bulk: &Bulk, entries: u64, width: usize) -> Result<Self> {
        Self::new(bulk, Shape { entries, width }, Init::Zeros)
    }

    pub(super) fn of(bulk: &Bulk, values: &[Uint]) -> Result<Self> {
        let width = values.iter().map(Uint::width).max().unwrap_or(0);
        bulk.program().note("content", values_of(values), &[]);
        let wires: Vec<_> = values.iter().map(|number| number.value.uint().clone()).collect();
        Self::new(bulk, Shape { entries: values.len() as u64, width }, Init::Values(&wires))
    }

    fn new(bulk: &Bulk, shape: Shape, init: Init) -> Result<Self> {
        let demand = Demand::usual(shape, !matches!(init, Init::Zeros));
        UserArray::new(bulk, Language::Rust, Scheme::Auto, shape, init, demand).map(Self)
    }

    /// Reads an entry.
    pub fn read(&mut self, index: &Uint) -> Result<Uint> {
        self.0.read(&index.value).map(Uint::new)
    }

    /// Sets an entry.
    pub fn write(&mut self, index: &Uint, value: &Uint) -> Result<()> {
        self.0
            .change("write", [&index.value, &value.value])?
            .write(index.value.uint(), value.value.uint())
    }

    /// Replaces an entry by a function of it, in one access. Returns the old value.
    pub fn update(&mut self, index: &Uint, mut change: impl FnMut(&Uint) -> Uint) -> Result<Uint> {
        let program = index.value.program();
        let old =
            self.0.change("update", [&index.value])?.apply(index.value.uint(), &mut |old| {
                let new = change(&Uint::new(program.value(old.clone())));
                program.note("store", [&new.value], &[]);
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
        Ok(self.0.read_many(&values_of(indexes))?.into_iter().map(Uint::new).collect())
    }

    /// Reads the entry at each index.
    pub fn read_vector(&mut self, indexes: &Vector) -> Result<Vector> {
        self.0.read_vector(&indexes.0).map(Vector)
    }

    /// Writes the values as if in order, where the lowest bit of `when` is set.
    pub fn write_many(&mut self, indexes: &Vector, values: &Vector, when: &Vector) -> Result<()> {
        self.0.write_vector(&indexes.0, &values.operand(), &when.operand())
    }

    /// Adds each value to the entry at its index. The sums wrap.
    ///
    /// ```
    /// let histogram = veilram::mpc::run_local(3, |party| {
    ///     let (mut counts, values) = (party.array(10, 32)?, party.input_vector(0, &[3, 7, 3], 4)?);
    ///     counts.add_many(&values, &party.repeat(&party.constant(1, 1), values.len()))?;
    ///     party.reveal_vector(&counts.read_vector(&values)?)
    /// })?;
    /// assert_eq!(histogram[0], [2, 1, 2]);
    /// # Ok::<(), veilram::Error>(())
    /// ```
    pub fn add_many(&mut self, indexes: &Vector, values: &Vector) -> Result<()> {
        self.0.add_vector(&indexes.0, &values.operand())
    }
}
