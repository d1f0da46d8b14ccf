//! Flat arrays of unsigned numbers.

use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;
use veilram::{Error, Result};
use veilram_circuit::{Uint, UserProgram};
use veilram_crypto::Entropy;
use veilram_memory::socs::{Pick, SocsPlan};
use veilram_memory::{Access, Demand, Init, Scheme, Setting, Shape};
use veilram_runtime::{Language, UserArray};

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
        batch: 1,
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
    inner: Mutex<UserArray>,
    program: UserProgram,
    #[pyo3(get)]
    scheme: &'static str,
}

impl Memory {
    fn with<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut UserArray) -> Result<T> + Send,
    ) -> PyResult<T> {
        in_run(py, &self.program, || work(&mut *lock_array(&self.inner)?))
    }

    fn result(&self, uint: Uint) -> Bits {
        self.program.value(uint).into()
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
        let program = party.program();
        let given;
        let demand = demand(shape, accesses, content.is_some());
        program.note("array", [], &[shape.entries, shape.width as u64]);
        let init = match &content {
            None => Init::Zeros,
            Some(Content::Private(owner, bytes)) => {
                program.note("private content", [], &[*owner as u64]);
                Init::Private { owner: *owner, bytes: bytes.as_bytes() }
            }
            Some(Content::Values(values)) => {
                let values = values_of(values).map_err(exception)?;
                program.note("content", values.iter().copied(), &[]);
                given = in_run(py, program, || Ok(unwrapped(&values)))?;
                Init::Values(&given)
            }
        };
        in_run(py, program, || {
            let array = UserArray::new(
                &party.bulk,
                Language::Python,
                Scheme::from_name(scheme)?,
                shape,
                init,
                demand,
            )?;
            Ok(Self {
                scheme: array.scheme().name(),
                inner: Mutex::new(array),
                program: program.clone(),
            })
        })
    }

    fn read(&self, py: Python, index: &Bits) -> PyResult<Bits> {
        self.with(py, |array| array.read(index.one()?).map(Bits::from))
    }

    fn write(&self, py: Python, index: &Bits, value: &Bits) -> PyResult<()> {
        self.with(py, |array| {
            let [index, value] = [index.one()?, value.one()?];
            array.change("write", [index, value])?.write(index.uint(), value.uint())
        })
    }

    /// Replaces an entry by a function of it. If `change` raises, the run is called off, since the
    /// others may be anywhere in their own call of it.
    fn update(&self, py: Python, index: &Bits, change: Py<PyAny>) -> PyResult<Bits> {
        let index = index.one().map_err(exception)?;
        let mut raised = None;
        let mut changed = |old: &Uint| {
            let new = Python::attach(|py| {
                let new: Bits = change.call1(py, (self.result(old.clone()),))?.extract(py)?;
                new.one().cloned().map_err(exception)
            });
            match new {
                Ok(new) => {
                    self.program.note("store", [&new], &[]);
                    new.uint().clone()
                }
                Err(error) => {
                    old.party().call_off();
                    raised = Some(error);
                    old.clone()
                }
            }
        };
        let old = self
            .with(py, |array| array.change("update", [index])?.apply(index.uint(), &mut changed));
        raised.map_or(old.map(|old| self.result(old)), Err)
    }

    fn read_many(&self, py: Python, indexes: Vec<Bits>) -> PyResult<Vec<Bits>> {
        self.with(py, |array| {
            Ok(array.read_many(&values_of(&indexes)?)?.into_iter().map(Bits::from).collect())
        })
    }

    /// Each step has an index, a bit that says whether to write, and a value.
    fn batch(&self, py: Python, steps: Vec<[Bits; 3]>) -> PyResult<Vec<Bits>> {
        self.with(py, |array| {
            let operands = values_of(steps.as_flattened())?;
            let memory = array.change("batch", operands.iter().copied())?;
            let accesses = operands.as_chunks().0.iter().map(|[index, write, value]| Access {
                index: index.uint().clone(),
                write: write.uint().bit(0),
                value: value.uint().clone(),
            });
            Ok(wrapped(&self.program, memory.batch(&accesses.collect::<Vec<_>>())?))
        })
    }

    fn read_vector(&self, py: Python, indexes: &Bits) -> PyResult<Bits> {
        self.with(py, |array| array.read_vector(indexes.many()?).map(Bits::from))
    }

    fn write_vector(&self, py: Python, indexes: &Bits, values: &Bits, when: &Bits) -> PyResult<()> {
        self.with(py, |array| array.write_vector(indexes.many()?, &values.0, &when.0))
    }

    fn add_vector(&self, py: Python, indexes: &Bits, values: &Bits) -> PyResult<()> {
        self.with(py, |array| array.add_vector(indexes.many()?, &values.0))
    }

    /// Returns the entries from `first` up to `end`, in order.
    fn contents(&self, py: Python, first: u64, end: u64) -> PyResult<Vec<Bits>> {
        self.with(py, |array| Ok(array.contents(first..end)?.into_iter().map(Bits::from).collect()))
    }

    /// Returns all entries, if that takes no access.
    fn as_vector(&self, py: Python) -> PyResult<Option<Bits>> {
        self.with(py, |array| Ok(array.as_vector()?.map(Bits::from)))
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
        let program = party.program();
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
        let values = values_of(&values).map_err(exception)?;
        self.program.note("access", values.iter().copied(), &[self.serial]);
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
