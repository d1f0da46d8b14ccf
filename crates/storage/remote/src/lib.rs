//! A vault over a network: `vault serve`, its client, and finding a vault by what the user wrote.
//! Internal: depend on `veilram` instead.

mod address;
mod client;
mod format;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod location;
mod near_url;
mod options;
mod place;
mod pool;
mod serve;
mod simulation;
#[cfg(test)]
mod tests;
mod wire;

pub use address::Address;
pub use location::Location;
pub use options::ConnectOptions;
pub use serve::Server;
pub use simulation::SimulatedNetwork;
pub use veilram_tls::Stopper;
