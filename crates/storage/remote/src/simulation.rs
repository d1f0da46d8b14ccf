//! Delays that make a benchmark's connections behave like those of a slower network.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// TCP, TLS and the hello take one round trip each.
const TRIPS_TO_CONNECT: u32 = 3;

/// A network's latency and bandwidth. The default adds no delay.
#[derive(Clone, Copy, Debug, Default)]
pub struct SimulatedNetwork {
    /// The time of a round trip.
    pub rtt: Duration,
    /// Bits a second in each direction, if they are limited.
    pub bandwidth: Option<u64>,
}

/// Delays the connections of one client, which share the bandwidth.
pub(crate) struct Throttle {
    network: SimulatedNetwork,
    /// When all earlier transfers will have passed, to the server and from it.
    free_at: [Mutex<Instant>; 2],
}

impl Throttle {
    pub fn new(network: SimulatedNetwork) -> Self {
        Self { network, free_at: [(); 2].map(|()| Mutex::new(Instant::now())) }
    }

    pub fn delay_connection(&self) {
        std::thread::sleep(self.network.rtt * TRIPS_TO_CONNECT);
    }

    /// Sleeps for as long as a request and its reply of these sizes would have taken.
    pub fn delay_exchange(&self, sent: u64, received: u64) {
        if let Some(rate) = self.network.bandwidth {
            for (free_at, bytes) in self.free_at.iter().zip([sent, received]) {
                let mut free_at = free_at.lock();
                let transfer = Duration::from_secs_f64(bytes as f64 * 8.0 / rate as f64);
                *free_at = Instant::now().max(*free_at) + transfer;
                let left = free_at.saturating_duration_since(Instant::now());
                drop(free_at);
                std::thread::sleep(left);
            }
        }
        std::thread::sleep(self.network.rtt);
    }
}
