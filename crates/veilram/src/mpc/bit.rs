//! A secret truth value.

use std::ops::{BitAnd, BitOr, BitXor, Not};

use veilram_circuit::{Step, Value};

use super::Uint;

/// A secret bit, with `&`, `|`, `^` and `!`.
#[derive(Clone)]
pub struct Bit(pub(super) Value);

impl Bit {
    /// Returns `then` if this bit is set, and else `otherwise`.
    pub fn select(&self, then: &Uint, otherwise: &Uint) -> Uint {
        let chosen = self.0.step(Step::gates("select"), &[&then.value, &otherwise.value], |x| {
            x[0].bit(0).select(x[1], x[2])
        });
        Uint::bounded(chosen, then.bound.zip(otherwise.bound).map(|(a, b)| a.max(b)))
    }

    /// Returns the bit as a number of width one.
    pub fn to_uint(&self) -> Uint {
        Uint::new(self.0.clone())
    }
}

/// Implements an operator for values and references alike, from its form for two references.
macro_rules! operator {
    ($type:ty, $name:ident, $method:ident, |$a:ident, $b:ident| $body:expr) => {
        impl $name<&$type> for &$type {
            type Output = $type;
            fn $method(self, $b: &$type) -> $type {
                let $a = self;
                $body
            }
        }
        $crate::mpc::bit::operator!(@borrow $type, $name, $method, $type, $type);
        $crate::mpc::bit::operator!(@borrow $type, $name, $method, &$type, $type);
        $crate::mpc::bit::operator!(@borrow $type, $name, $method, $type, &$type);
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
pub(super) use operator;

operator!(Bit, BitXor, bitxor, |a, b| Bit(a.0.step(Step::free("xor"), &[&b.0], |x| x[0] ^ x[1])));
operator!(Bit, BitAnd, bitand, |a, b| Bit(a.0.step(Step::gates("and"), &[&b.0], |x| x[0] & x[1])));
operator!(Bit, BitOr, bitor, |a, b| Bit(a.0.step(Step::gates("or"), &[&b.0], |x| x[0] | x[1])));

impl Not for &Bit {
    type Output = Bit;
    fn not(self) -> Bit {
        Bit(self.0.step(Step::free("not"), &[], |x| !x[0]))
    }
}

impl Not for Bit {
    type Output = Bit;
    fn not(self) -> Bit {
        !&self
    }
}
