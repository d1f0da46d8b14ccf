//! A secret truth value, and the secret `if` that it steers.

use std::ops::{BitAnd, BitOr, BitXor, Not};

use crate::{Party, Wire};

/// A secret bit, with `&`, `|`, `^` and `!`.
#[derive(Clone)]
pub struct Bit {
    pub(crate) party: Party,
    wire: Wire,
}

impl Bit {
    /// Wraps a wire of the party's engine.
    #[doc(hidden)]
    pub fn from_wire(party: &Party, wire: Wire) -> Self {
        Self { party: party.clone(), wire }
    }

    /// Returns the bit's wire.
    #[doc(hidden)]
    pub fn wire(&self) -> Wire {
        self.wire
    }

    /// Takes the value, if the conditions of the enclosing `when`s hold.
    #[doc(hidden)]
    pub fn assign(&mut self, value: &Bit) {
        let change = &*self ^ value;
        *self = &*self ^ self.party.condition().map_or(change.clone(), |holds| holds & change);
    }
}

impl Party {
    /// Turns a public bit into a secret one.
    pub fn bit(&self, value: bool) -> Bit {
        Bit::from_wire(self, if value { self.one() } else { 0 })
    }

    /// Runs `body` under a secret `if`. It always runs, but its `assign`s and its writes to
    /// memories take effect only if the condition holds, and those of every `when` around it.
    pub fn when<T>(&self, condition: &Bit, body: impl FnOnce() -> T) -> T {
        let outer = self.condition();
        let both = outer.as_ref().map_or(condition.wire(), |outer| (outer & condition).wire());
        self.set_condition_wire(Some(both));
        let value = body();
        self.set_condition_wire(outer.map(|outer| outer.wire()));
        value
    }

    /// Returns the AND of the conditions of the enclosing `when`s, if there are any.
    pub fn condition(&self) -> Option<Bit> {
        self.condition_wire().map(|wire| Bit::from_wire(self, wire))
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

operator!(Bit, BitXor, bitxor, |a, b| Bit::from_wire(&a.party, a.party.xor(a.wire, b.wire)));
operator!(Bit, BitAnd, bitand, |a, b| Bit::from_wire(
    &a.party,
    a.party.and(vec![a.wire], &[b.wire])[0]
));
operator!(Bit, BitOr, bitor, |a, b| a ^ b ^ (a & b));

impl Not for &Bit {
    type Output = Bit;
    fn not(self) -> Bit {
        Bit::from_wire(&self.party, self.party.flip(self.wire))
    }
}

impl Not for Bit {
    type Output = Bit;
    fn not(self) -> Bit {
        !&self
    }
}
