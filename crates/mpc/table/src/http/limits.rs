//! What one client may ask of a server, so that it cannot hold up the others.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::Refusal;

const MAX_REQUESTS: usize = 1024;
const MAX_BYTES: usize = 64 << 20;

pub(super) struct Limits {
    /// Operations a second.
    rate: f64,
    clients: Mutex<HashMap<Arc<str>, Use>>,
}

struct Use {
    requests: usize,
    bytes: usize,
    /// The operations that it may make at once. It gains the rate, up to a second's worth.
    credit: f64,
    credited: Instant,
}

/// One request's claim on its client's allowance, until it is dropped.
pub(super) struct Ticket<'a> {
    limits: &'a Limits,
    client: Arc<str>,
    bytes: usize,
}

impl Limits {
    pub fn new(rate: u32) -> Self {
        Self { rate: rate.into(), clients: Mutex::default() }
    }

    fn with<T>(&self, client: &Arc<str>, change: impl FnOnce(&mut Use) -> T) -> T {
        let fresh = || Use { requests: 0, bytes: 0, credit: self.rate, credited: Instant::now() };
        change(self.clients.lock().entry(client.clone()).or_insert_with(fresh))
    }

    pub fn enter(&self, client: &Arc<str>) -> Result<Ticket<'_>, Refusal> {
        let ticket = Ticket { limits: self, client: client.clone(), bytes: 0 };
        let count = |used: &mut Use| {
            used.requests += 1;
            used.requests
        };
        match self.with(client, count) {
            ..=MAX_REQUESTS => Ok(ticket),
            _ => Err(Refusal::too_many(format!("a client may have {MAX_REQUESTS} requests open"))),
        }
    }
}

impl Ticket<'_> {
    /// Counts bytes as they arrive, so that a body that never comes costs nothing.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.bytes += bytes;
        let count = |used: &mut Use| {
            used.bytes += bytes;
            used.bytes
        };
        match self.limits.with(&self.client, count) {
            ..=MAX_BYTES => Ok(()),
            _ => Err(Refusal::too_many(format!(
                "a client's open requests may have {MAX_BYTES} bytes"
            ))),
        }
    }

    /// A request may overdraw the credit, so that one larger than the rate gets through too.
    pub fn spend(&self, operations: usize) -> Result<(), Refusal> {
        let rate = self.limits.rate;
        self.limits.with(&self.client, |used| {
            let since = std::mem::replace(&mut used.credited, Instant::now());
            used.credit = rate.min(used.credit + rate * (used.credited - since).as_secs_f64());
            if used.credit < 1.0 {
                return Err(Refusal::too_many(format!(
                    "a client may make {rate} operations a second"
                )));
            }
            used.credit -= operations as f64;
            Ok(())
        })
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.limits.with(&self.client, |used| {
            used.requests -= 1;
            used.bytes -= self.bytes;
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_exhausts_only_its_own_allowance_and_gets_it_back() {
        let (limits, [greedy, other]) = (Limits::new(1), ["greedy", "other"].map(Arc::from));
        let mut tickets: Vec<_> =
            (0..MAX_REQUESTS).map(|_| limits.enter(&greedy).ok().unwrap()).collect();
        assert!(limits.enter(&greedy).is_err());
        assert!(tickets[0].hold(MAX_BYTES).is_ok() && tickets[1].hold(1).is_err());
        assert!(tickets[0].spend(1_000_000).is_ok() && tickets[1].spend(1).is_err());

        let mut ticket = limits.enter(&other).ok().unwrap();
        assert!(ticket.hold(1).is_ok() && ticket.spend(1).is_ok());
        tickets.clear();
        assert!(limits.enter(&greedy).is_ok_and(|mut ticket| ticket.hold(MAX_BYTES).is_ok()));
    }
}
