//! A secret unsigned integer.

use std::borrow::Cow;
use std::ops::{
    Add, BitAnd, BitOr, BitXor, BitXorAssign, Div, Mul, Not, Range, Rem, Shl, Shr, Sub,
};

use crate::bit::operator;
use crate::{Bit, Party, Wire};

/// A secret unsigned integer of a public width, with the arithmetic and bitwise operators.
///
/// A result is as wide as the wider operand, and wraps. A public operand is widened to fit.
/// Dividing by zero gives all ones, and leaves the dividend as the remainder.
#[derive(Clone)]
pub struct Uint {
    party: Party,
    wires: Vec<Wire>,
}

impl Uint {
    /// Wraps wires of the party's engine, lowest bit first.
    #[doc(hidden)]
    pub fn from_wires(party: &Party, wires: Vec<Wire>) -> Self {
        Self { party: party.clone(), wires }
    }

    /// Puts the parts side by side, the first lowest.
    #[doc(hidden)]
    pub fn join<'a>(party: &Party, parts: impl IntoIterator<Item = &'a Uint>) -> Self {
        let mut wires = Vec::new();
        parts.into_iter().for_each(|part| wires.extend_from_slice(&part.wires));
        Self::from_wires(party, wires)
    }

    /// Returns the wires, lowest bit first.
    #[doc(hidden)]
    pub fn wires(&self) -> &[Wire] {
        &self.wires
    }

    /// Returns the party that holds this value.
    #[doc(hidden)]
    pub fn party(&self) -> &Party {
        &self.party
    }

    /// Returns the number of bits.
    pub fn width(&self) -> usize {
        self.wires.len()
    }

    /// Returns the bit of weight 2^`at`.
    pub fn bit(&self, at: usize) -> Bit {
        self.truth(self.wires.get(at).copied().unwrap_or(0))
    }

    /// Returns these bits as a number. Those beyond the width are zero.
    pub fn slice(&self, bits: Range<usize>) -> Self {
        let present = &self.wires[bits.start.min(self.width())..bits.end.min(self.width())];
        let mut wires = Vec::with_capacity(bits.len());
        wires.extend_from_slice(present);
        wires.resize(bits.len(), 0);
        self.with(wires)
    }

    /// Returns the fields of these widths, from the lowest. It undoes `join`.
    #[doc(hidden)]
    pub fn split<const N: usize>(&self, widths: [usize; N]) -> [Self; N] {
        let mut end = 0;
        widths.map(|width| {
            end += width;
            self.slice(end - width..end)
        })
    }

    /// Cuts the number into fields of one width, from the lowest.
    #[doc(hidden)]
    pub fn words(&self, width: usize) -> Vec<Self> {
        (0..self.width()).step_by(width).map(|first| self.slice(first..first + width)).collect()
    }

    /// Cuts the number to `width` bits, or extends it with zeros.
    pub fn resize(&self, width: usize) -> Self {
        self.slice(0..width)
    }

    /// Rotates the number towards its high bits.
    pub fn rotate_left(&self, by: usize) -> Self {
        let mut wires = self.wires.clone();
        wires.rotate_right(by % self.width().max(1));
        self.with(wires)
    }

    /// Takes the value at this one's width, if the conditions of the enclosing `when`s hold.
    #[doc(hidden)]
    pub fn assign(&mut self, value: &Uint) {
        let value = value.resize(self.width());
        *self = match self.party.condition() {
            Some(holds) => holds.select(&value, self),
            None => value,
        };
    }

    /// Adds each pair, side by side. That is faster than one after the other.
    #[doc(hidden)]
    pub fn sums<const N: usize>(pairs: [[&Uint; 2]; N]) -> [Uint; N] {
        let width = pairs.iter().flatten().map(|value| value.width()).max().unwrap_or(0);
        let [a, b] = [0, 1].map(|side| {
            let mut wires = vec![[0; N]; width];
            for (number, pair) in pairs.iter().enumerate() {
                wires
                    .iter_mut()
                    .zip(&pair[side].wires)
                    .for_each(|(position, &wire)| position[number] = wire);
            }
            wires.into_flattened()
        });
        let used = a.len().saturating_sub(N);
        let carries = pairs
            .first()
            .map_or(Vec::new(), |[first, _]| first.party.carries(&a[..used], &b[..used], 0, N));
        std::array::from_fn(|number| {
            let party = &pairs[number][0].party;
            let own_width = pairs[number][0].width().max(pairs[number][1].width());
            pairs[number][0].with(
                (0..own_width)
                    .map(|bit| bit * N + number)
                    .map(|at| party.xor(party.xor(a[at], b[at]), carries[at]))
                    .collect(),
            )
        })
    }

    /// Returns the lowest `width` bits of the product. A narrow operand saves gates.
    pub fn product(&self, other: &Uint, width: usize) -> Self {
        self.with(self.party.multiply(&self.wires, &other.wires, width))
    }

    /// Returns the quotient and the remainder, for the cost of one.
    pub fn div_rem(&self, divisor: &Uint) -> [Uint; 2] {
        let [a, b] = self.aligned(divisor);
        self.party.divide(&a, &b).map(|wires| self.with(wires))
    }

    /// Returns the quotient by a narrower divisor, which is not zero, in fewer gates than `/` takes.
    pub fn short_quotient(&self, divisor: &Uint) -> Uint {
        let [quotient, _] =
            self.party.divide(&self.wires, &divisor.resize(divisor.width() + 1).wires);
        self.with(quotient)
    }

    /// Extends a number in two's complement with copies of its top bit, or cuts it.
    pub fn sign_extend(&self, width: usize) -> Self {
        let mut wires = self.wires.clone();
        wires.resize(width, self.wires.last().copied().unwrap_or(0));
        self.with(wires)
    }

    /// `self == 0`.
    pub fn is_zero(&self) -> Bit {
        self.truth(self.party.none(&self.wires))
    }

    /// `self == other`.
    pub fn equals(&self, other: &Uint) -> Bit {
        (self ^ other).is_zero()
    }

    /// `self < other`.
    pub fn less_than(&self, other: &Uint) -> Bit {
        let [a, b] = self.aligned(other);
        self.truth(self.party.less(&a, &b))
    }

    /// `self <= other`.
    pub fn at_most(&self, other: &Uint) -> Bit {
        !other.less_than(self)
    }

    /// `self < bound`.
    pub fn below(&self, bound: u128) -> Bit {
        self.truth(self.party.below(&[&self.wires], bound)[0])
    }

    /// Returns whether each number is below `bound`, in the rounds that one comparison takes.
    #[doc(hidden)]
    pub fn all_below(party: &Party, numbers: &[&Uint], bound: u128) -> Vec<Bit> {
        let rows: Vec<_> = numbers.iter().map(|number| number.wires()).collect();
        party.below(&rows, bound).into_iter().map(|wire| Bit::from_wire(party, wire)).collect()
    }

    fn with(&self, wires: Vec<Wire>) -> Self {
        Self::from_wires(&self.party, wires)
    }

    fn truth(&self, wire: Wire) -> Bit {
        Bit::from_wire(&self.party, wire)
    }

    /// Returns the wires of both numbers, with the narrower one extended by zeros.
    fn aligned<'a>(&'a self, other: &'a Uint) -> [Cow<'a, [Wire]>; 2] {
        let width = self.width().max(other.width());
        [self, other].map(|value| match value.width() == width {
            true => Cow::from(&value.wires),
            false => Cow::from(value.resize(width).wires),
        })
    }
}

impl Bit {
    /// Returns `then` if this bit is set, and else `otherwise`.
    pub fn select(&self, then: &Uint, otherwise: &Uint) -> Uint {
        let [then, otherwise] = then.aligned(otherwise);
        let change =
            self.party.and(self.party.xor_rows(&then, &otherwise), &vec![self.wire(); then.len()]);
        Uint::from_wires(&self.party, self.party.xor_rows(&otherwise, &change))
    }

    /// Returns the bit as a number of width one.
    pub fn to_uint(&self) -> Uint {
        Uint::from_wires(&self.party, vec![self.wire()])
    }
}

fn width_of(public: u128) -> usize {
    (u128::BITS - public.leading_zeros()) as usize
}

/// Implements an operator from its circuit, also with a public right operand.
macro_rules! from_circuit {
    ($name:ident, $method:ident, |$party:ident, $a:ident, $b:ident| $circuit:expr) => {
        operator!(Uint, $name, $method, |left, right| {
            let $party = &left.party;
            let [$a, $b] = left.aligned(right);
            Uint::from_wires($party, $circuit)
        });
        impl $name<u128> for &Uint {
            type Output = Uint;
            fn $method(self, public: u128) -> Uint {
                $name::$method(self, self.party.constant(public, width_of(public)))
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

from_circuit!(BitXor, bitxor, |party, a, b| party.xor_rows(&a, &b));
from_circuit!(BitAnd, bitand, |party, a, b| party.and(a.into_owned(), &b));
from_circuit!(BitOr, bitor, |party, a, b| party.not(&party.and(party.not(&a), &party.not(&b))));
from_circuit!(Add, add, |party, a, b| party.add(&a, &b, 0, false));
from_circuit!(Sub, sub, |party, a, b| party.add(&a, &party.not(&b), party.one(), false));
from_circuit!(Mul, mul, |party, a, b| party.multiply(&a, &b, a.len()));
from_circuit!(Div, div, |party, a, b| std::mem::take(&mut party.divide(&a, &b)[0]));
from_circuit!(Rem, rem, |party, a, b| std::mem::take(&mut party.divide(&a, &b)[1]));

/// Implements the operators that need no gates.
macro_rules! rewiring {
    ($type:ty) => {
        impl Not for $type {
            type Output = Uint;
            fn not(self) -> Uint {
                self.with(self.party.not(&self.wires))
            }
        }
        impl Shl<usize> for $type {
            type Output = Uint;
            fn shl(self, by: usize) -> Uint {
                self.resize(self.width().saturating_sub(by)).resize(self.width()).rotate_left(by)
            }
        }
        impl Shr<usize> for $type {
            type Output = Uint;
            fn shr(self, by: usize) -> Uint {
                self.slice(by.min(self.width())..self.width()).resize(self.width())
            }
        }
    };
}

// Unlike `assign`, this ignores the enclosing `when`s.
impl BitXorAssign<&Uint> for Uint {
    fn bitxor_assign(&mut self, other: &Uint) {
        self.wires.resize(self.width().max(other.width()), 0);
        self.wires
            .iter_mut()
            .zip(&other.wires)
            .for_each(|(wire, &other)| *wire = self.party.xor(*wire, other));
    }
}

rewiring!(Uint);
rewiring!(&Uint);
