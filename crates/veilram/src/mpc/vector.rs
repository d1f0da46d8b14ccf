//! Many secret numbers at once.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Range, Rem, Sub};

use veilram_circuit::{Step, Uint as Wires};
use veilram_columns::{Bulk, Operand};

use super::Uint;
use super::bit::operator;
use crate::Result;

/// Secret unsigned numbers of one width, whose count is public. This is far faster than a list of [`Uint`].
///
/// The operators are those of `Uint`, row by row on equally long vectors. A comparison gives a vector of
/// ones and zeros. [`Party::repeat`](super::Party::repeat) makes a vector of one number.
///
/// ```
/// let results = veilram::mpc::run_local(3, |party| {
///     let x = party.input_vector(0, &[5, 1, 4], 8)?;
///     let y = party.input_vector(1, &[6, 0, 9], 8)?;
///     let z = &x * &y * x.less_than(&y);
///     Ok((party.reveal_vector(&z.sort()?)?, party.reveal(&z.sum()?)?))
/// })?;
/// assert_eq!(results[0], (vec![0, 30, 36], 66));
/// # Ok::<(), veilram::Error>(())
/// ```
#[derive(Clone)]
pub struct Vector(pub(super) veilram_columns::Vector);

impl Vector {
    pub(super) fn operand(&self) -> Operand {
        Operand::Many(self.0.clone())
    }

    /// Keeps an error for the next call that can return it.
    fn or_fail(&self, outcome: Result<veilram_columns::Vector>) -> Self {
        Self(outcome.unwrap_or_else(|error| {
            self.0.bulk().program().party().fail(error);
            self.0.clone()
        }))
    }

    fn map(&self, step: Step<'_>, others: &[&Self], circuit: impl Fn(&[&Wires]) -> Wires) -> Self {
        let operands: Vec<_> = [self].iter().chain(others).map(|vector| vector.operand()).collect();
        self.or_fail(self.0.map(step, &Vec::from_iter(&operands), circuit))
    }

    fn exact_product(&self, other: &Self) -> Self {
        self.or_fail(
            self.0.product([&self.operand(), &other.operand()], self.width() + other.width()),
        )
    }

    pub(super) fn repeated(bulk: &Bulk, value: &Uint, count: usize) -> Self {
        bulk.program().note("repeat", [&value.value], &[count as u64]);
        Self(veilram_columns::Vector::new(bulk, bulk.broadcast(value.value.uint(), count)))
    }

    /// Returns the count of numbers.
    pub fn len(&self) -> usize {
        self.0.column().rows()
    }

    /// Whether there is no number.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the bits in each number.
    pub fn width(&self) -> usize {
        self.0.column().width()
    }

    /// Cuts each number to `width` bits, or extends it with zeros.
    pub fn resize(&self, width: usize) -> Self {
        self.map(Step::free("resize").with(&[width as u64]), &[], |x| x[0].resize(width))
    }

    /// `self == other`.
    pub fn equals(&self, other: &Self) -> Self {
        self.map(Step::gates("equals"), &[other], |x| x[0].equals(x[1]).to_uint())
    }

    /// `self < other`.
    pub fn less_than(&self, other: &Self) -> Self {
        self.map(Step::gates("less"), &[other], |x| x[0].less_than(x[1]).to_uint())
    }

    /// Takes the number of `then` where this one's is not zero, and elsewhere that of `otherwise`.
    pub fn select(&self, then: &Self, otherwise: &Self) -> Self {
        self.map(Step::gates("select"), &[then, otherwise], |x| x[0].is_zero().select(x[2], x[1]))
    }

    /// Returns some of the numbers.
    pub fn slice(&self, rows: Range<usize>) -> Result<Self> {
        self.0.slice(rows.start, rows.end).map(Self)
    }

    /// Returns the numbers one by one.
    pub fn to_list(&self) -> Result<Vec<Uint>> {
        Ok(self.0.values()?.into_iter().map(Uint::new).collect())
    }

    /// Returns the number at each secret index, or zero for one that is out of range.
    pub fn take(&self, indexes: &Self) -> Result<Self> {
        self.0.take(&indexes.0).map(Self)
    }

    /// Returns the exact sum.
    pub fn sum(&self) -> Result<Uint> {
        self.0.sum().map(Uint::new)
    }

    /// Returns the least number, and the first position that has it.
    pub fn min(&self) -> Result<[Uint; 2]> {
        Ok(self.0.extreme(false)?.map(Uint::new))
    }

    /// Returns the greatest number, and the first position that has it.
    pub fn max(&self) -> Result<[Uint; 2]> {
        Ok(self.0.extreme(true)?.map(Uint::new))
    }

    /// Returns the numbers from the least.
    pub fn sort(&self) -> Result<Self> {
        self.0.sort().map(Self)
    }

    /// Returns the numbers in an order that nobody knows.
    pub fn shuffle(&self) -> Result<Self> {
        self.0.shuffle().map(Self)
    }
}

operator!(Vector, Add, add, |a, b| a
    .map(Step::gates("add"), &[b], |x| { x[0].resize(x[0].width().max(x[1].width()) + 1) + x[1] }));
operator!(Vector, Mul, mul, |a, b| a.exact_product(b));
operator!(Vector, Sub, sub, |a, b| a.map(Step::gates("subtract"), &[b], |x| x[0] - x[1]));
operator!(Vector, Div, div, |a, b| a.map(Step::gates("quotient"), &[b], |x| x[0] / x[1]));
operator!(Vector, Rem, rem, |a, b| a.map(Step::gates("remainder"), &[b], |x| x[0] % x[1]));
operator!(Vector, BitXor, bitxor, |a, b| a.map(Step::free("xor"), &[b], |x| x[0] ^ x[1]));
operator!(Vector, BitAnd, bitand, |a, b| a.map(Step::gates("and"), &[b], |x| x[0] & x[1]));
operator!(Vector, BitOr, bitor, |a, b| a.map(Step::gates("or"), &[b], |x| x[0] | x[1]));
