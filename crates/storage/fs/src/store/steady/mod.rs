//! A vault that is accessed at one rate, whether anybody uses it or not.
//!
//! Time is cut into *turns*, and each turn is one confirmed batch of the same size. The storage
//! learns the rate, and when the turns begin and end.

mod pace;
mod store;
mod turns;

pub(crate) use pace::Pace;
pub use pace::SteadyRate;
pub use store::SteadyStore;
