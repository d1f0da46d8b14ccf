//! Secret bits and integers over any engine. Internal: depend on `veilram` instead.
//!
//! A program holds a [`Party`], and computes on [`Bit`] and [`Uint`] with ordinary operators.

mod arithmetic;
mod bit;
pub mod bristol;
mod clear;
mod engine;
mod gates;
mod io;
mod party;
mod program;
mod queue;
mod uint;

pub use bit::Bit;
pub use clear::Clear;
pub use engine::{Audience, Cost, Engine, Wire};
pub use party::Party;
pub use program::{UserProgram, Value};
pub use queue::Queue;
pub use uint::Uint;
