//! The inner loops of secure computation. Internal: depend on `veilram` instead.
//!
//! All `unsafe` code of the protocols is in `x86`, and has a portable twin that it is tested
//! against. The exceptions are the advice to the system in `pages` and `heap`.

mod bits256;
mod cipher;
pub mod half_gates;
mod heap;
mod isa;
mod pages;
pub mod point;
mod prg;
mod transpose;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use bits256::Bits256;
pub use cipher::Aes;
pub use heap::use_one_heap;
pub use isa::Isa;
pub use pages::scattered_zeros;
pub use prg::Prg;
pub use transpose::{transpose, transpose_square};
