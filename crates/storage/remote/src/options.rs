//! The options that a connection to a server or a bucket takes.

use std::sync::Arc;
use std::time::Duration;

use veilram_store::Meter;

use crate::simulation::SimulatedNetwork;

/// How a location is reached.
#[derive(Clone)]
pub struct ConnectOptions {
    /// How long a server or a bucket may fail to answer.
    pub timeout: Duration,
    /// Counts the traffic to and from the location.
    pub meter: Arc<Meter>,
    /// What a benchmark adds to the real network on the way to a server.
    pub network: SimulatedNetwork,
}

impl ConnectOptions {
    /// Returns the options for the real network.
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, meter: Arc::default(), network: SimulatedNetwork::default() }
    }
}
