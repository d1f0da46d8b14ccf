//! A secret unsigned integer, or a vector of them. Operands of one operation are equally wide, but for a
//! product's. Beside a vector, one number stands for its copies.

use pyo3::prelude::*;
use veilram::{Error, Result};
use veilram_circuit::{Step, Uint, UserProgram, Value};
use veilram_columns::{Operand, Vector};

use crate::calls::{exception, in_run};

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub struct Bits(pub Operand);

impl From<Value> for Bits {
    fn from(value: Value) -> Self {
        Self(Operand::One(value))
    }
}

impl From<Vector> for Bits {
    fn from(vector: Vector) -> Self {
        Self(Operand::Many(vector))
    }
}

impl Bits {
    fn program(&self) -> &UserProgram {
        self.0.token().program()
    }

    pub fn one(&self) -> Result<&Value> {
        match &self.0 {
            Operand::One(value) => Ok(value),
            Operand::Many(_) => Err(Error::invalid(
                "one number is needed here, and not a vector; read_many, write_many and add_many take vectors",
            )),
        }
    }

    pub fn many(&self) -> Result<&Vector> {
        self.as_vector().ok_or_else(|| Error::invalid("a vector is needed here"))
    }

    fn as_vector(&self) -> Option<&Vector> {
        if let Operand::Many(vector) = &self.0 { Some(vector) } else { None }
    }

    /// Takes a step. It releases the interpreter's lock unless it surely needs no other party.
    fn step(
        &self,
        py: Python,
        step: Step,
        others: &[&Self],
        circuit: impl Fn(&[&Uint]) -> Uint + Send,
    ) -> PyResult<Self> {
        let all = || std::iter::once(self).chain(others.iter().copied());
        if let Some(vector) = all().find_map(Self::as_vector) {
            let operands: Vec<_> = all().map(|bits| &bits.0).collect();
            return in_run(py, self.program(), || {
                vector.map(step, &operands, circuit).map(Self::from)
            });
        }
        let (own, others): (_, Vec<_>) =
            (self.0.token(), others.iter().map(|bits| bits.0.token()).collect());
        if step.is_free && all().all(|bits| bits.0.token().is_ready()) {
            return Ok(own.step(step, &others, circuit).into());
        }
        in_run(py, self.program(), || {
            let result = own.step(step, &others, circuit);
            own.program().party().check().map(|()| result.into())
        })
    }

    fn on_vector<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&Vector) -> Result<T> + Send,
    ) -> PyResult<T> {
        in_run(py, self.program(), || work(self.many()?))
    }
}

pub fn values_of(all: &[Bits]) -> Result<Vec<&Value>> {
    all.iter().map(Bits::one).collect()
}

pub fn unwrapped(all: &[&Value]) -> Vec<Uint> {
    all.iter().map(|value| value.uint().clone()).collect()
}

/// Wraps the results of the step that was noted last.
pub fn wrapped(program: &UserProgram, results: Vec<Uint>) -> Vec<Bits> {
    results.into_iter().map(|uint| program.value(uint).into()).collect()
}

#[pymethods]
impl Bits {
    #[getter]
    pub fn width(&self) -> usize {
        self.0.width()
    }

    /// The count of a vector's numbers, and `None` for one number.
    #[getter]
    fn length(&self) -> Option<usize> {
        self.as_vector().map(|vector| vector.column().rows())
    }

    /// Returns `width` bits from `first` on. Those beyond the number's width are zeros, or with
    /// `signed` copies of its top bit.
    fn cut(&self, py: Python, first: usize, width: usize, signed: bool) -> PyResult<Self> {
        self.step(
            py,
            Step::free("cut").with(&[first as u64, width as u64, signed.into()]),
            &[],
            |x| {
                let wires = x[0].wires();
                let fill = wires.last().filter(|_| signed).copied().unwrap_or(0);
                let wire = |at: usize| wires.get(first.saturating_add(at)).copied().unwrap_or(fill);
                Uint::from_wires(x[0].party(), (0..width).map(wire).collect())
            },
        )
    }

    /// Returns this number with the bits of `higher` above it.
    fn join(&self, py: Python, higher: Vec<Bits>) -> PyResult<Self> {
        self.step(py, Step::free("join"), &Vec::from_iter(&higher), |x| {
            Uint::join(x[0].party(), x.iter().copied())
        })
    }

    fn invert(&self, py: Python) -> PyResult<Self> {
        self.step(py, Step::free("not"), &[], |x| !x[0])
    }

    fn xor(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.step(py, Step::free("xor"), &[other], |x| x[0] ^ x[1])
    }

    fn both(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.step(py, Step::gates("and"), &[other], |x| x[0] & x[1])
    }

    fn add(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.step(py, Step::gates("add"), &[other], |x| x[0] + x[1])
    }

    fn subtract(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.step(py, Step::gates("subtract"), &[other], |x| x[0] - x[1])
    }

    /// Returns the lowest `width` bits of the product.
    fn multiply(&self, py: Python, other: &Self, width: usize) -> PyResult<Self> {
        UserProgram::check_room(2 * self.width() * other.width()).map_err(exception)?;
        match self.as_vector().or(other.as_vector()) {
            Some(vector) => in_run(py, self.program(), || {
                vector.product([&self.0, &other.0], width).map(Self::from)
            }),
            None => self.step(py, Step::gates("multiply").with(&[width as u64]), &[other], |x| {
                x[0].product(x[1], width)
            }),
        }
    }

    /// Returns one number that has the quotient, and above it the remainder.
    fn divide(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.step(py, Step::gates("divide"), &[other], |x| {
            Uint::join(x[0].party(), &x[0].div_rem(x[1]))
        })
    }

    fn less(&self, py: Python, other: &Self) -> PyResult<Self> {
        self.step(py, Step::gates("less"), &[other], |x| x[0].less_than(x[1]).to_uint())
    }

    fn is_zero(&self, py: Python) -> PyResult<Self> {
        self.step(py, Step::gates("is zero"), &[], |x| x[0].is_zero().to_uint())
    }

    /// Returns `then` if this number's lowest bit is set, and else `otherwise`.
    fn select(&self, py: Python, then: &Self, otherwise: &Self) -> PyResult<Self> {
        self.step(py, Step::gates("select"), &[then, otherwise], |x| x[0].bit(0).select(x[1], x[2]))
    }

    fn rows(&self, py: Python, start: usize, end: usize) -> PyResult<Self> {
        self.on_vector(py, |vector| vector.slice(start, end).map(Self::from))
    }

    fn reverse(&self, py: Python) -> PyResult<Self> {
        self.on_vector(py, |vector| vector.reverse().map(Self::from))
    }

    fn numbers(&self, py: Python) -> PyResult<Vec<Self>> {
        self.on_vector(py, |vector| Ok(vector.values()?.into_iter().map(Self::from).collect()))
    }

    fn take(&self, py: Python, indexes: &Self) -> PyResult<Self> {
        self.on_vector(py, |vector| vector.take(indexes.many()?).map(Self::from))
    }

    fn sum(&self, py: Python) -> PyResult<Self> {
        self.on_vector(py, |vector| vector.sum().map(Self::from))
    }

    /// Returns the least number or the greatest, and the first position that has it.
    fn extreme(&self, py: Python, is_greatest: bool) -> PyResult<[Self; 2]> {
        self.on_vector(py, |vector| Ok(vector.extreme(is_greatest)?.map(Self::from)))
    }

    fn sort(&self, py: Python) -> PyResult<Self> {
        self.on_vector(py, |vector| vector.sort().map(Self::from))
    }

    fn shuffle(&self, py: Python) -> PyResult<Self> {
        self.on_vector(py, |vector| vector.shuffle().map(Self::from))
    }
}
