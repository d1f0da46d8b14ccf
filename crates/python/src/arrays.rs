//! Flat arrays of unsigned numbers.

use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;
use veilram::{Error, Result};
use veilram_circuit::{Uint, UserProgram, Value};
use veilram_crypto::Entropy;
use veilram_memory::socs::{Pick, SocsPlan};
use veilram_memory::{Access, Demand, Init, Scheme, Setting, Shape};
use veilram_runtime::{Language, new_array};

use crate::bits::{Bits, unwrapped, values_of, wrapped};
use crate::calls::{exception, in_run};
use crate::party::{Party, link};

fn to_shape(pair: &Bound<PyAny>) -> PyResult<Shape> {
    pair.extract().map(|(entries, width)| Shape { entries, width })
}

fn demand(shape: Shape, accesses: Option<u64>, is_filled: bool) -> Demand {
    accesses.map_or(Demand::usual(shape, is_filled), |all| Demand {
        reads: all / 2,
        changes: all - all / 2,
        is_filled,
    })
}

/// Returns the scheme that would be chosen, and its seconds, bytes, rounds, gates and memory.
#[pyfunction]
pub fn estimate(
    #[pyo3(from_py_with = to_shape)] shape: Shape,
    accesses: u64,
    scheme: &str,
    parties: usize,
    rtt: f64,
    bandwidth: Option<u64>,
) -> PyResult<(&'static str, [f64; 5])> {
    let setting = Setting { parties, link: link(rtt, bandwidth)? };
    let scheme = Scheme::from_name(scheme).map_err(exception)?;
    shape.check().and(scheme.check(parties)).map_err(exception)?;
    let demand = demand(shape, Some(accesses), true);
    let cost = scheme.estimate(shape, demand, setting);
    let figures = [setting.seconds(cost), cost.bytes, cost.rounds, cost.and_gates, cost.memory];
    Ok((scheme.resolve(shape, demand, setting).name(), figures))
}

#[pyfunction]
pub fn check_memory(bytes: f64) -> PyResult<()> {
    veilram_system::machine::check_memory(bytes).map_err(exception)
}

/// Fails in place of waiting, since an `update` whose function uses the array would wait for ever.
fn lock_array<T>(array: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    array.try_lock().ok_or_else(|| Error::invalid("the array is in the middle of another access"))
}

#[derive(FromPyObject)]
enum Content<'py> {
    Private(usize, Bound<'py, pyo3::types::PyBytes>),
    Values(Vec<Bits>),
}

#[pyclass(frozen)]
pub struct Memory {
    inner: Mutex<Box<dyn veilram_memory::Memory>>,
    program: UserProgram,
    serial: u64,
    #[pyo3(get)]
    scheme: &'static str,
}

impl Memory {
    /// Adds a step on this array to the program's hash, and then carries it out.
    fn step<T: Send>(
        &self,
        py: Python,
        step: &str,
        operands: &[&Value],
        work: impl FnOnce(&mut dyn veilram_memory::Memory) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.program.note(step, operands.iter().copied(), &[self.serial]);
        in_run(py, &self.program, || work(&mut **lock_array(&self.inner)?))
    }

    fn result(&self, uint: Uint) -> Bits {
        Bits(self.program.value(uint))
    }
}

#[pymethods]
impl Memory {
    #[new]
    fn new(
        py: Python,
        party: &Party,
        #[pyo3(from_py_with = to_shape)] shape: Shape,
        content: Option<Content>,
        scheme: &str,
        accesses: Option<u64>,
    ) -> PyResult<Self> {
        let Shape { entries, width } = shape;
        let program = &party.program;
        let given = &mut Vec::new();
        let party = program.party();
        let demand = demand(shape, accesses, content.is_some());
        program.note("array", [], &[entries, width as u64]);
        let init = match &content {
            None => Init::Zeros,
            Some(Content::Private(owner, bytes)) => {
                program.note("private content", [], &[*owner as u64]);
                Init::Private { owner: *owner, bytes: bytes.as_bytes() }
            }
            Some(Content::Values(values)) => {
                program.note("content", values_of(values), &[]);
                *given = unwrapped(values);
                Init::Values(given)
            }
        };
        in_run(py, program, || {
            let scheme = Scheme::from_name(scheme)?;
            let (memory, scheme) = new_array(party, Language::Python, scheme, shape, init, demand)?;
            Ok(Self {
                inner: Mutex::new(memory),
                program: program.clone(),
                serial: program.next_serial(),
                scheme: scheme.name(),
            })
        })
    }

    fn read(&self, py: Python, index: &Bits) -> PyResult<Bits> {
        let found = self.step(py, "read", &[&index.0], |array| array.read(index.uint()))?;
        Ok(self.result(found))
    }

    fn write(&self, py: Python, index: &Bits, value: &Bits) -> PyResult<()> {
        self.step(py, "write", &[&index.0, &value.0], |array| {
            array.write(index.uint(), value.uint())
        })
    }

    /// Replaces an entry by a function of it. If `change` raises, the run is called off, since the
    /// others may be anywhere in their own call of it.
    fn update(&self, py: Python, index: &Bits, change: Py<PyAny>) -> PyResult<Bits> {
        let mut raised = None;
        let mut changed = |old: &Uint| {
            let new: PyResult<Bits> = Python::attach(|py| {
                Ok(change.call1(py, (self.result(old.clone()),))?.extract(py)?)
            });
            match new {
                Ok(new) => {
                    self.program.note("store", [&new.0], &[self.serial]);
                    new.uint().clone()
                }
                Err(error) => {
                    old.party().call_off();
                    raised = Some(error);
                    old.clone()
                }
            }
        };
        let old =
            self.step(py, "update", &[&index.0], |array| array.apply(index.uint(), &mut changed));
        raised.map_or(old.map(|old| self.result(old)), Err)
    }

    fn read_many(&self, py: Python, indexes: Vec<Bits>) -> PyResult<Vec<Bits>> {
        let found = self.step(py, "read many", &values_of(&indexes), |array| {
            array.read_many(&unwrapped(&indexes))
        })?;
        Ok(wrapped(&self.program, found))
    }

    /// Each step has an index, a bit that says whether to write, and a value.
    fn batch(&self, py: Python, steps: Vec<(Bits, Bits, Bits)>) -> PyResult<Vec<Bits>> {
        let access = |(index, write, value): &(Bits, Bits, Bits)| Access {
            index: index.uint().clone(),
            write: write.uint().bit(0),
            value: value.uint().clone(),
        };
        let operands: Vec<_> =
            steps.iter().flat_map(|(index, write, value)| [&index.0, &write.0, &value.0]).collect();
        let found = self.step(py, "batch", &operands, |array| {
            array.batch(&steps.iter().map(access).collect::<Vec<_>>())
        })?;
        Ok(wrapped(&self.program, found))
    }

    /// Returns the entries from `first` up to `end`, in order.
    fn contents(&self, py: Python, first: u64, end: u64) -> PyResult<Vec<Bits>> {
        self.program.note("range", [], &[first, end]);
        let found = self
            .step(py, "contents", &[], |array| array.contents(self.program.party(), first..end))?;
        Ok(wrapped(&self.program, found))
    }
}

/// A SOCS-ORAM array among three parties, of which the last only helps.
#[pyclass(frozen)]
pub struct Socs {
    inner: Mutex<veilram_memory::socs::Socs>,
    entropy: Entropy,
    program: UserProgram,
    serial: u64,
}

#[pymethods]
impl Socs {
    #[new]
    fn new(
        py: Python,
        party: &Party,
        #[pyo3(from_py_with = to_shape)] shape: Shape,
        owner: usize,
        bytes: &[u8],
        accesses: u32,
    ) -> PyResult<Self> {
        let plan = SocsPlan { shape, accesses, owner };
        let program = &party.program;
        program.note("socs", [], &[shape.entries, shape.width as u64, owner as u64]);
        in_run(py, program, || {
            plan.check().and_then(|()| veilram_system::machine::check_memory(plan.memory()))?;
            let entropy = Entropy::from_os()?;
            let mut content = |first: usize, to: &mut [u8]| {
                let from = bytes.get(first * shape.width.div_ceil(8)..).unwrap_or_default();
                to.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
            };
            let array = program.party().with_engine(|engine| {
                let net =
                    engine.channels().ok_or_else(|| Error::invalid("SOCS-ORAM needs parties"))?;
                veilram_memory::socs::Socs::new(net, &entropy, plan, &mut content)
            })?;
            let serial = program.next_serial();
            let program = program.clone();
            Ok(Self { inner: Mutex::new(array), entropy, program, serial })
        })
    }

    fn access(
        &self,
        py: Python,
        picks: Vec<(u32, bool)>,
        values: Vec<Bits>,
    ) -> PyResult<Vec<Bits>> {
        let picks: Vec<_> = picks.into_iter().map(|(index, write)| Pick { index, write }).collect();
        self.program.note("access", values_of(&values), &[self.serial]);
        let found = in_run(py, &self.program, || {
            let party = self.program.party();
            lock_array(&self.inner)?.access_numbers(
                party,
                &self.entropy,
                &picks,
                &unwrapped(&values),
            )
        })?;
        Ok(wrapped(&self.program, found))
    }
}
