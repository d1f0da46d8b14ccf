//! A vault over a network: `vault serve`, its client, and finding a vault by what the user wrote.
//! Internal: depend on `veilram` instead.

mod address;
mod client;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod location;
mod near_url;
mod place;
mod pool;
mod serve;
#[cfg(test)]
mod tests;
mod wire;

pub use address::Address;
pub use location::{Location, Reach};
pub use serve::Server;
pub use veilram_tls::Stopper;
