//! Secret bits and integers over any engine. Internal: depend on `veilram` instead.
//!
//! A program holds a [`Party`], and computes on [`Bit`] and [`Uint`] with ordinary operators.

mod arithmetic;
mod bit;
pub mod bristol;
mod clear;
mod deferred;
mod engine;
mod gates;
mod io;
mod party;
mod program;
mod queue;
mod record;
mod trace;
mod uint;

pub use bit::Bit;
pub use clear::Clear;
pub use engine::{Audience, Cost, Engine, Wire};
pub use party::Party;
pub use program::{Step, UserProgram, Value};
pub use queue::Queue;
pub use record::{Gate, Record};
pub use trace::Trace;
pub use uint::Uint;
