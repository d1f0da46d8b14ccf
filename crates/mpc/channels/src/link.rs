//! The properties of a link, and their simulation between parties in one process.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The speed of the network between any two parties. The default is loopback.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LinkProfile {
    /// The round-trip time.
    pub rtt: Duration,
    /// The bits a second in each direction, if the link is known to limit them.
    pub bandwidth: Option<u64>,
}

type Arrivals = Arc<Mutex<VecDeque<Instant>>>;

/// One end of a simulated connection. Messages take the real path at once, and the receiver holds
/// each back until the time that its sender has noted.
pub(crate) struct SimulatedLink {
    link: LinkProfile,
    /// When the link will have sent all that is queued. All connections from this party to that one
    /// share it, so that they share the bandwidth.
    line_free: Arc<Mutex<Instant>>,
    outgoing: Arrivals,
    incoming: Arrivals,
}

impl SimulatedLink {
    /// Returns the two ends of each of `count` connections over one link.
    pub fn connections(link: LinkProfile, count: usize) -> Vec<[Self; 2]> {
        let lines = [(); 2].map(|()| Arc::new(Mutex::new(Instant::now())));
        let connection = |_| {
            let queues = [Arrivals::default(), Arrivals::default()];
            [0, 1].map(|end| Self {
                link,
                line_free: lines[end].clone(),
                outgoing: queues[end].clone(),
                incoming: queues[1 - end].clone(),
            })
        };
        (0..count).map(connection).collect()
    }

    /// Notes when a message of so many bytes that is sent now will arrive.
    pub fn depart(&self, bytes: usize) {
        let seconds = self.link.bandwidth.map_or(0.0, |rate| bytes as f64 * 8.0 / rate as f64);
        let mut line_free = self.line_free.lock();
        *line_free = Instant::now().max(*line_free) + Duration::from_secs_f64(seconds);
        self.outgoing.lock().push_back(*line_free + self.link.rtt / 2);
    }

    /// Returns when the next incoming message is due.
    pub fn arrival(&self) -> Option<Instant> {
        self.incoming.lock().pop_front()
    }
}
