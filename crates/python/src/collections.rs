//! A dictionary and a heap of unsigned numbers.

use parking_lot::Mutex;
use pyo3::prelude::*;
use veilram_circuit::UserProgram;
use veilram_memory::giga::MapShape;
use veilram_runtime::{UserDictionary, UserHeap};

use crate::bits::Bits;
use crate::calls::in_run;
use crate::party::Party;

#[pyclass(frozen)]
pub struct Dictionary(UserProgram, Mutex<UserDictionary>);

#[pymethods]
impl Dictionary {
    #[new]
    fn new(
        py: Python,
        party: &Party,
        capacity: u64,
        key_bits: usize,
        width: usize,
    ) -> PyResult<Self> {
        let program = party.program();
        let made = in_run(py, program, || {
            UserDictionary::new(program, MapShape { capacity, key_bits, width })
        })?;
        Ok(Self(program.clone(), made.into()))
    }

    /// Returns whether the key has an entry, and its value or zero.
    fn get(&self, py: Python, key: &Bits) -> PyResult<[Bits; 2]> {
        in_run(py, &self.0, || Ok(self.1.lock().get(key.one()?)?.map(Bits::from)))
    }

    /// Without a value it removes the entry. It returns what `get` would have before.
    fn set(
        &self,
        py: Python,
        key: &Bits,
        value: Option<&Bits>,
        when: &Bits,
    ) -> PyResult<[Bits; 2]> {
        in_run(py, &self.0, || {
            Ok(self
                .1
                .lock()
                .set(key.one()?, value.map(Bits::one).transpose()?, when.one()?)?
                .map(Bits::from))
        })
    }
}

#[pyclass(frozen)]
pub struct Heap(UserProgram, Mutex<UserHeap>);

#[pymethods]
impl Heap {
    #[new]
    fn new(
        py: Python,
        party: &Party,
        capacity: u64,
        key_bits: usize,
        width: usize,
    ) -> PyResult<Self> {
        let program = party.program();
        let made =
            in_run(py, program, || UserHeap::new(program, MapShape { capacity, key_bits, width }))?;
        Ok(Self(program.clone(), made.into()))
    }

    fn push(&self, py: Python, key: &Bits, value: &Bits, when: &Bits) -> PyResult<()> {
        in_run(py, &self.0, || self.1.lock().push(key.one()?, value.one()?, when.one()?))
    }

    fn pop(&self, py: Python, when: &Bits) -> PyResult<[Bits; 2]> {
        in_run(py, &self.0, || Ok(self.1.lock().pop(when.one()?)?.map(Bits::from)))
    }

    fn count(&self, py: Python) -> PyResult<Bits> {
        in_run(py, &self.0, || self.1.lock().count().map(Bits::from))
    }
}
