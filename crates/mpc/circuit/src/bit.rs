//! A secret truth value.

use std::ops::{BitAnd, BitOr, BitXor, Not};

use crate::gates::xor;
use crate::{Party, Uint, Wire};

/// A secret bit, with `&`, `|`, `^` and `!`.
#[derive(Clone)]
pub struct Bit {
    party: Party,
    wire: Wire,
}

impl Bit {
    /// Wraps a wire of the party's engine.
    #[doc(hidden)]
    pub fn from_wire(party: &Party, wire: Wire) -> Self {
        Self { party: party.clone(), wire }
    }

    /// The wire.
    #[doc(hidden)]
    pub fn wire(&self) -> Wire {
        self.wire
    }

    /// `then` if this bit is set, and else `otherwise`.
    pub fn select(&self, then: &Uint, otherwise: &Uint) -> Uint {
        let [then, otherwise] = then.aligned(otherwise);
        let change = self.party.and(xor(&then, &otherwise), &vec![self.wire; then.len()]);
        Uint::from_wires(&self.party, xor(&otherwise, &change))
    }

    /// Takes the value, if the conditions of the enclosing `when`s hold.
    #[doc(hidden)]
    pub fn assign(&mut self, value: &Bit) {
        let change = &*self ^ value;
        *self = &*self ^ self.party.condition().map_or(change.clone(), |holds| holds & change);
    }

    /// The bit as a number of width one.
    pub fn to_uint(&self) -> Uint {
        Uint::from_wires(&self.party, vec![self.wire])
    }
}

/// Implements an operator for values and references alike.
macro_rules! operator {
    ($type:ty, $name:ident, $method:ident, |$a:ident, $b:ident| $body:expr) => {
        impl $name<&$type> for &$type {
            type Output = $type;
            fn $method(self, $b: &$type) -> $type {
                let $a = self;
                $body
            }
        }
        $crate::bit::operator!(@borrow $type, $name, $method, $type, $type);
        $crate::bit::operator!(@borrow $type, $name, $method, &$type, $type);
        $crate::bit::operator!(@borrow $type, $name, $method, $type, &$type);
    };
    (@borrow $type:ty, $name:ident, $method:ident, $left:ty, $right:ty) => {
        impl $name<$right> for $left {
            type Output = $type;
            fn $method(self, other: $right) -> $type {
                <&$type as $name<&$type>>::$method(&self, &other)
            }
        }
    };
}
pub(crate) use operator;

operator!(Bit, BitXor, bitxor, |a, b| Bit::from_wire(&a.party, a.wire ^ b.wire));
operator!(Bit, BitAnd, bitand, |a, b| Bit::from_wire(
    &a.party,
    a.party.and(vec![a.wire], &[b.wire])[0]
));
operator!(Bit, BitOr, bitor, |a, b| a ^ b ^ (a & b));

impl Not for &Bit {
    type Output = Bit;
    fn not(self) -> Bit {
        Bit::from_wire(&self.party, self.wire ^ self.party.one())
    }
}

impl Not for Bit {
    type Output = Bit;
    fn not(self) -> Bit {
        !&self
    }
}
