//! A secret unsigned integer. Operands of one operation are equally wide.

use pyo3::prelude::*;
use veilram_circuit::Uint;

use crate::calls::unlocked;

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Bits(pub Uint);

impl Bits {
    fn gates(&self, py: Python, circuit: impl FnOnce(&Uint) -> Uint + Send) -> PyResult<Self> {
        unlocked(py, || {
            let result = circuit(&self.0);
            self.0.party().check().map(|()| Self(result))
        })
    }
}

pub fn unwrapped(values: Vec<Bits>) -> Vec<Uint> {
    values.into_iter().map(|value| value.0).collect()
}

pub fn wrapped(values: Vec<Uint>) -> Vec<Bits> {
    values.into_iter().map(Bits).collect()
}

#[pymethods]
impl Bits {
    #[getter]
    fn width(&self) -> usize {
        self.0.width()
    }

    /// Bits beyond the width are zeros, or with `signed` copies of the top one.
    fn cut(&self, first: usize, width: usize, signed: bool) -> Self {
        let wires = self.0.wires();
        let fill = wires.last().filter(|_| signed).copied().unwrap_or(0);
        let wire = |at: usize| wires.get(first.saturating_add(at)).copied().unwrap_or(fill);
        Self(Uint::from_wires(self.0.party(), (0..width).map(wire).collect()))
    }

    /// With `higher` above it.
    fn join(&self, higher: Vec<Bits>) -> Self {
        Self(Uint::join(
            self.0.party(),
            std::iter::once(&self.0).chain(higher.iter().map(|part| &part.0)),
        ))
    }

    fn invert(&self) -> Self {
        Self(!&self.0)
    }

    fn xor(&self, other: &Self) -> Self {
        Self(&self.0 ^ &other.0)
    }

    fn both(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.gates(py, |own| own & &other.0)
    }

    fn add(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.gates(py, |own| own + &other.0)
    }

    fn subtract(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.gates(py, |own| own - &other.0)
    }

    fn multiply(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.gates(py, |own| own * &other.0)
    }

    /// The quotient, and above it the remainder.
    fn divide(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.gates(py, |own| Uint::join(own.party(), &own.div_rem(&other.0)))
    }

    fn less(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.gates(py, |own| own.less_than(&other.0).to_uint())
    }

    fn is_zero(&self, py: Python) -> PyResult<Self> {
        self.gates(py, |own| own.is_zero().to_uint())
    }

    /// By the lowest bit.
    fn select(&self, py: Python, then: &Self, otherwise: &Self) -> PyResult<Self> {
        self.gates(py, |own| own.bit(0).select(&then.0, &otherwise.0))
    }
}
