//! 256 bits that are operated on together. Under `Isa::run`, each operator is one instruction.

use std::ops::{BitAnd, BitXor, BitXorAssign, Shl, Shr};

use bytemuck::{Pod, Zeroable};

/// One bit of each of 256 values. Shifts stay within its four words.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bits256(pub [u64; 4]);

impl Bits256 {
    /// The value with all bits clear.
    pub const ZERO: Self = Self([0; 4]);

    /// Repeats a word four times.
    #[inline(always)]
    pub fn splat(word: u64) -> Self {
        Self([word; 4])
    }
}

macro_rules! wordwise {
    ($name:ident<$right:ty>, $method:ident, |$a:ident, $b:ident, $at:ident| $word:expr) => {
        impl $name<$right> for Bits256 {
            type Output = Self;
            #[inline(always)]
            fn $method(self, $b: $right) -> Self {
                let Self($a) = self;
                let mut words = [0; 4];
                for ($at, word) in words.iter_mut().enumerate() {
                    *word = $word;
                }
                Self(words)
            }
        }
    };
}

wordwise!(BitXor<Self>, bitxor, |a, b, at| a[at] ^ b.0[at]);
wordwise!(BitAnd<Self>, bitand, |a, b, at| a[at] & b.0[at]);
wordwise!(Shl<u32>, shl, |a, by, at| a[at] << by);
wordwise!(Shr<u32>, shr, |a, by, at| a[at] >> by);

impl BitXorAssign for Bits256 {
    #[inline(always)]
    fn bitxor_assign(&mut self, other: Self) {
        *self = *self ^ other;
    }
}
