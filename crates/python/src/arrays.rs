//! Flat arrays of unsigned numbers.

use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;
use veilram::{Error, Result};
use veilram_crypto::Entropy;
use veilram_memory::socs::{Pick, Plan};
use veilram_memory::{Access, Demand, Init, Scheme, Setting, Shape};

use crate::bits::{Bits, unwrapped, wrapped};
use crate::calls::{exception, unlocked};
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

/// The scheme, and its seconds, bytes, rounds, gates and memory.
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
    veilram_base::machine::check_memory(bytes).map_err(exception)
}

fn alone<T>(array: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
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
    #[pyo3(get)]
    scheme: &'static str,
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
        let (Shape { entries, width }, party, values) = (shape, &party.inner, &mut Vec::new());
        let init = match &content {
            None => Init::Zeros,
            Some(Content::Private(owner, bytes)) => {
                Init::Private { owner: *owner, bytes: bytes.as_bytes() }
            }
            Some(Content::Values(given)) => {
                values.extend(given.iter().map(|value| value.0.clone()));
                Init::Values(values)
            }
        };
        let demand = demand(shape, accesses, content.is_some());
        unlocked(py, || {
            let (scheme, setting) = (Scheme::from_name(scheme)?, Setting::of(party)?);
            shape.check().and(scheme.check(party.parties()))?;
            let scheme = scheme.resolve(shape, demand, setting);
            veilram_base::machine::check_memory(scheme.estimate(shape, demand, setting).memory)?;
            party.agree(&format!(
                "{entries} entries of {width} bits, {}, {demand:?}",
                scheme.name()
            ))?;
            Ok(Self {
                inner: Mutex::new(scheme.array(party, shape, init, demand)?),
                scheme: scheme.name(),
            })
        })
    }

    fn read(&self, py: Python, index: &Bits) -> PyResult<Bits> {
        unlocked(py, || alone(&self.inner)?.read(&index.0).map(Bits))
    }

    fn write(&self, py: Python, index: &Bits, value: &Bits) -> PyResult<()> {
        unlocked(py, || alone(&self.inner)?.write(&index.0, &value.0))
    }

    /// If `change` raises, the run is off: the others may be anywhere in theirs.
    fn update(&self, py: Python, index: &Bits, change: Py<PyAny>) -> PyResult<Bits> {
        let mut raised = None;
        let old = unlocked(py, || {
            alone(&self.inner)?.apply(&index.0, &mut |old| {
                let new = Python::attach(|py| {
                    Ok(change.call1(py, (Bits(old.clone()),))?.extract::<Bits>(py)?)
                });
                new.inspect_err(|_| old.party().call_off())
                    .map_err(|error: PyErr| raised = Some(error))
                    .map_or_else(|()| old.clone(), |new| new.0)
            })
        });
        raised.map_or(old.map(Bits), Err)
    }

    fn read_many(&self, py: Python, indexes: Vec<Bits>) -> PyResult<Vec<Bits>> {
        unlocked(py, || alone(&self.inner)?.read_many(&unwrapped(indexes)).map(wrapped))
    }

    /// Each step has an index, a bit that says whether to write, and a value.
    fn batch(&self, py: Python, steps: Vec<(Bits, Bits, Bits)>) -> PyResult<Vec<Bits>> {
        let access = |(index, write, value): (Bits, Bits, Bits)| Access {
            index: index.0,
            write: write.0.bit(0),
            value: value.0,
        };
        unlocked(py, || {
            alone(&self.inner)?
                .batch(&steps.into_iter().map(access).collect::<Vec<_>>())
                .map(wrapped)
        })
    }

    /// These entries, in order.
    fn contents(&self, py: Python, party: &Party, first: u64, end: u64) -> PyResult<Vec<Bits>> {
        unlocked(py, || alone(&self.inner)?.contents(&party.inner, first..end).map(wrapped))
    }
}

/// Among three parties, of which the last helps.
#[pyclass(frozen)]
pub struct Socs(Mutex<veilram_memory::socs::Socs>, Entropy);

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
        let plan = Plan { shape, accesses, owner };
        unlocked(py, || {
            plan.check().and_then(|()| veilram_base::machine::check_memory(plan.memory()))?;
            let entropy = Entropy::from_os()?;
            let mut content = |first: usize, to: &mut [u8]| {
                let from = bytes.get(first * shape.width.div_ceil(8)..).unwrap_or_default();
                to.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
            };
            let array = party.inner.with_engine(|engine| {
                let net =
                    engine.channels().ok_or_else(|| Error::invalid("SOCS-ORAM needs parties"))?;
                veilram_memory::socs::Socs::new(net, &entropy, plan, &mut content)
            })?;
            Ok(Self(Mutex::new(array), entropy))
        })
    }

    fn access(
        &self,
        py: Python,
        party: &Party,
        picks: Vec<(u32, bool)>,
        values: Vec<Bits>,
    ) -> PyResult<Vec<Bits>> {
        let picks: Vec<_> = picks.into_iter().map(|(index, write)| Pick { index, write }).collect();
        unlocked(py, || {
            alone(&self.0)?
                .access_numbers(&party.inner, &self.1, &picks, &unwrapped(values))
                .map(wrapped)
        })
    }
}
