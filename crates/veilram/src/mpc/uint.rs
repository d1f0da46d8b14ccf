//! A secret unsigned integer.

use std::ops::{
    Add, BitAnd, BitOr, BitXor, BitXorAssign, Div, Mul, Not, Range, Rem, Shl, Shr, Sub,
};

use veilram_circuit::{Step, Uint as Wires, Value};

use super::Bit;
use super::bit::operator;

/// A secret unsigned integer of a public width, with the arithmetic and bitwise operators.
///
/// `+` and `*` are exact: their result is as wide as its largest possible value needs. Any other
/// result is as wide as the wider operand, so `-` wraps below zero and `<<` drops the high bits.
/// Dividing by zero gives all ones, and leaves the dividend as the remainder. A plain operand is
/// public, and has to be the same at every party.
///
/// ```
/// let results = veilram::mpc::run_local(2, |party| {
///     let (a, b) = (party.input(0, 200, 8)?, party.input(1, 200, 8)?);
///     Ok([party.reveal(&(&a + &b))?, party.reveal(&a.wrapping_add(&b))?])
/// })?;
/// assert_eq!(results[0], [400, 144]);
/// # Ok::<(), veilram::Error>(())
/// ```
#[derive(Clone)]
pub struct Uint {
    pub(super) value: Value,
    /// The largest number that it can be, if that is known to fit in 128 bits.
    pub(super) bound: Option<u128>,
}

fn width_of(public: u128) -> usize {
    (u128::BITS - public.leading_zeros()) as usize
}

impl Uint {
    pub(super) fn new(value: Value) -> Self {
        Self::bounded(value, None)
    }

    /// Wraps a number that is at most `bound`, if one is given, and at most what its width holds.
    pub(super) fn bounded(value: Value, bound: Option<u128>) -> Self {
        let unused = 128usize.checked_sub(value.width());
        let all_ones = unused.map(|unused| u128::MAX.unbounded_shr(unused as u32));
        Self { value, bound: bound.into_iter().chain(all_ones).min() }
    }

    fn plain(&self, public: u128) -> Self {
        let value = self.value.program().constant(&public.to_le_bytes(), width_of(public));
        Self::bounded(value, Some(public))
    }

    fn with(
        &self,
        step: &str,
        other: &Self,
        circuit: impl FnOnce(&Wires, &Wires) -> Wires,
    ) -> Value {
        self.value.step(Step::gates(step), &[&other.value], |x| circuit(x[0], x[1]))
    }

    fn rewired(&self, step: &str, numbers: &[u64], circuit: impl FnOnce(&Wires) -> Wires) -> Value {
        self.value.step(Step::free(step).with(numbers), &[], |x| circuit(x[0]))
    }

    /// Returns the number of bits.
    pub fn width(&self) -> usize {
        self.value.width()
    }

    /// Returns the bit of weight 2^`at`.
    pub fn bit(&self, at: usize) -> Bit {
        Bit(self.rewired("bit", &[at as u64], |own| own.bit(at).to_uint()))
    }

    /// Returns these bits as a number. Those beyond the width are zero.
    pub fn slice(&self, bits: Range<usize>) -> Self {
        let ends = [bits.start as u64, bits.end as u64];
        Self::bounded(self.rewired("slice", &ends, |own| own.slice(bits)), self.bound)
    }

    /// Cuts the number to `width` bits, or extends it with zeros.
    pub fn resize(&self, width: usize) -> Self {
        self.slice(0..width)
    }

    /// Rotates the number towards its high bits.
    pub fn rotate_left(&self, by: usize) -> Self {
        Self::new(self.rewired("rotate", &[by as u64], |own| own.rotate_left(by)))
    }

    /// Returns the sum at the width of the wider operand, without what overflows.
    pub fn wrapping_add(&self, other: &Self) -> Self {
        Self::new(self.with("wrapping add", other, |a, b| a + b))
    }

    /// Returns the product at the width of the wider operand, without what overflows.
    pub fn wrapping_mul(&self, other: &Self) -> Self {
        Self::new(self.with("wrapping multiply", other, |a, b| a * b))
    }

    fn exact_sum(&self, other: &Self) -> Self {
        let bound = self.bound.zip(other.bound).and_then(|(a, b)| a.checked_add(b));
        let wider = self.width().max(other.width());
        let width = bound.map_or(wider + 1, |bound| width_of(bound).max(wider));
        Self::bounded(self.with("add", other, |a, b| a.resize(width) + b), bound)
    }

    fn exact_product(&self, other: &Self) -> Self {
        let bound = self.bound.zip(other.bound).and_then(|(a, b)| a.checked_mul(b));
        let wider = self.width().max(other.width());
        let width = bound.map_or(self.width() + other.width(), |bound| width_of(bound).max(wider));
        Self::bounded(self.with("multiply", other, |a, b| a.product(b, width)), bound)
    }

    /// Returns the quotient and the remainder, for the cost of one.
    pub fn div_rem(&self, divisor: &Uint) -> [Uint; 2] {
        let both =
            Self::new(self.with("divide", divisor, |a, b| Wires::join(a.party(), &a.div_rem(b))));
        let width = both.width() / 2;
        [0, width].map(|first| both.slice(first..first + width))
    }

    /// `self == 0`.
    pub fn is_zero(&self) -> Bit {
        Bit(self.value.step(Step::gates("is zero"), &[], |x| x[0].is_zero().to_uint()))
    }

    /// `self == other`.
    pub fn equals(&self, other: &Uint) -> Bit {
        (self ^ other).is_zero()
    }

    /// `self < other`.
    pub fn less_than(&self, other: &Uint) -> Bit {
        Bit(self.with("less", other, |a, b| a.less_than(b).to_uint()))
    }

    /// `self <= other`.
    pub fn at_most(&self, other: &Uint) -> Bit {
        !other.less_than(self)
    }

    /// `self < bound`.
    pub fn below(&self, bound: u128) -> Bit {
        self.less_than(&self.plain(bound))
    }
}

/// Implements an operator, also with a public right operand.
macro_rules! arithmetic {
    ($name:ident, $method:ident, |$a:ident, $b:ident| $body:expr) => {
        operator!(Uint, $name, $method, |$a, $b| $body);
        impl $name<u128> for &Uint {
            type Output = Uint;
            fn $method(self, public: u128) -> Uint {
                $name::$method(self, self.plain(public))
            }
        }
        impl $name<u128> for Uint {
            type Output = Uint;
            fn $method(self, public: u128) -> Uint {
                $name::$method(&self, public)
            }
        }
    };
}

arithmetic!(Add, add, |a, b| a.exact_sum(b));
arithmetic!(Mul, mul, |a, b| a.exact_product(b));
arithmetic!(Sub, sub, |a, b| Uint::new(a.with("subtract", b, |a, b| a - b)));
arithmetic!(Div, div, |a, b| Uint::new(a.with("quotient", b, |a, b| a / b)));
arithmetic!(Rem, rem, |a, b| Uint::new(a.with("remainder", b, |a, b| a % b)));
arithmetic!(BitXor, bitxor, |a, b| Uint::new(a.with("xor", b, |a, b| a ^ b)));
arithmetic!(BitAnd, bitand, |a, b| Uint::new(a.with("and", b, |a, b| a & b)));
arithmetic!(BitOr, bitor, |a, b| Uint::new(a.with("or", b, |a, b| a | b)));

/// Implements the operators that need no gates.
macro_rules! rewiring {
    ($type:ty) => {
        impl Not for $type {
            type Output = Uint;
            fn not(self) -> Uint {
                Uint::new(self.rewired("not", &[], |own| !own))
            }
        }
        impl Shl<usize> for $type {
            type Output = Uint;
            fn shl(self, by: usize) -> Uint {
                Uint::new(self.rewired("shift left", &[by as u64], |own| own << by))
            }
        }
        impl Shr<usize> for $type {
            type Output = Uint;
            fn shr(self, by: usize) -> Uint {
                Uint::new(self.rewired("shift right", &[by as u64], |own| own >> by))
            }
        }
    };
}

rewiring!(Uint);
rewiring!(&Uint);

impl BitXorAssign<&Uint> for Uint {
    fn bitxor_assign(&mut self, other: &Uint) {
        *self = &*self ^ other;
    }
}
