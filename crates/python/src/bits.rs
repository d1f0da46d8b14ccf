//! A secret unsigned integer. Operands of one operation are equally wide, but for a product's.

use pyo3::prelude::*;
use veilram_circuit::{Uint, UserProgram, Value};

use crate::calls::{exception, in_run};

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Bits(pub Value);

impl Bits {
    /// Takes a step that needs the other parties, and so releases the interpreter's lock.
    fn gates(
        &self,
        py: Python,
        step: &str,
        others: &[&Value],
        circuit: impl FnOnce(&Uint) -> Uint + Send,
    ) -> PyResult<Self> {
        in_run(py, self.0.program(), || {
            let result = self.0.step(step, others, &[], circuit);
            self.0.program().party().check().map(|()| Self(result))
        })
    }

    pub fn uint(&self) -> &Uint {
        self.0.uint()
    }
}

pub fn values_of(all: &[Bits]) -> Vec<&Value> {
    all.iter().map(|bits| &bits.0).collect()
}

pub fn unwrapped(all: &[Bits]) -> Vec<Uint> {
    all.iter().map(|bits| bits.uint().clone()).collect()
}

/// Wraps the results of the step that was noted last.
pub fn wrapped(program: &UserProgram, results: Vec<Uint>) -> Vec<Bits> {
    results.into_iter().map(|uint| Bits(program.value(uint))).collect()
}

#[pymethods]
impl Bits {
    #[getter]
    fn width(&self) -> usize {
        self.uint().width()
    }

    /// Returns `width` bits from `first` on. Those beyond the number's width are zeros, or with
    /// `signed` copies of its top bit.
    fn cut(&self, first: usize, width: usize, signed: bool) -> Self {
        Self(self.0.step("cut", &[], &[first as u64, width as u64, signed.into()], |own| {
            let wires = own.wires();
            let fill = wires.last().filter(|_| signed).copied().unwrap_or(0);
            let wire = |at: usize| wires.get(first.saturating_add(at)).copied().unwrap_or(fill);
            Uint::from_wires(own.party(), (0..width).map(wire).collect())
        }))
    }

    /// Returns this number with the bits of `higher` above it.
    fn join(&self, higher: Vec<Bits>) -> Self {
        Self(self.0.step("join", &values_of(&higher), &[], |own| {
            Uint::join(own.party(), std::iter::once(own).chain(higher.iter().map(Bits::uint)))
        }))
    }

    fn invert(&self) -> Self {
        Self(self.0.step("not", &[], &[], |own| !own))
    }

    fn xor(&self, other: &Self) -> Self {
        Self(self.0.step("xor", &[&other.0], &[], |own| own ^ other.uint()))
    }

    fn both(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.gates(py, "and", &[&other.0], |own| own & other.uint())
    }

    fn add(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.gates(py, "add", &[&other.0], |own| own + other.uint())
    }

    fn subtract(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.gates(py, "subtract", &[&other.0], |own| own - other.uint())
    }

    /// Returns the lowest `width` bits of the product.
    fn multiply(&self, py: Python, other: &Self, width: usize) -> PyResult<Self> {
        UserProgram::check_room(2 * self.width() * other.width()).map_err(exception)?;
        self.0.program().note("width", [], &[width as u64]);
        self.gates(py, "multiply", &[&other.0], |own| own.product(other.uint(), width))
    }

    /// Returns one number that has the quotient, and above it the remainder.
    fn divide(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.gates(py, "divide", &[&other.0], |own| {
            Uint::join(own.party(), &own.div_rem(other.uint()))
        })
    }

    fn less(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.gates(py, "less", &[&other.0], |own| own.less_than(other.uint()).to_uint())
    }

    fn is_zero(&self, py: Python) -> PyResult<Self> {
        self.gates(py, "is zero", &[], |own| own.is_zero().to_uint())
    }

    /// Returns `then` if this number's lowest bit is set, and else `otherwise`.
    fn select(&self, py: Python, then: &Self, otherwise: &Self) -> PyResult<Self> {
        self.gates(py, "select", &[&then.0, &otherwise.0], |own| {
            own.bit(0).select(then.uint(), otherwise.uint())
        })
    }
}
