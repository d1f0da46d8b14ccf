//! What one client may ask of a server, so that it cannot hold up the others.

use std::collections::HashMap;
use std::time::Instant;

use parking_lot::Mutex;
use veilram_http::Refusal;

use crate::folder::ClientName;
use crate::service::refusal;

const MAX_REQUESTS: usize = 1024;
const MAX_BYTES: usize = 64 << 20;

pub(super) struct Limits {
    /// How many operations one client may make in a second.
    rate: f64,
    clients: Mutex<HashMap<ClientName, Usage>>,
}

struct Usage {
    requests: usize,
    bytes: usize,
    /// How many operations the client may still make. This is a token bucket: it fills at the rate,
    /// and holds one second's worth.
    credit: f64,
    credited: Instant,
}

/// One request's claim on its client's allowance, until it is dropped.
pub(super) struct Permit<'a> {
    limits: &'a Limits,
    client: ClientName,
    bytes: usize,
}

impl Limits {
    pub fn new(rate: u32) -> Self {
        Self { rate: rate.into(), clients: Mutex::default() }
    }

    fn with<T>(&self, client: &ClientName, change: impl FnOnce(&mut Usage) -> T) -> T {
        let fresh = || Usage { requests: 0, bytes: 0, credit: self.rate, credited: Instant::now() };
        change(self.clients.lock().entry(client.clone()).or_insert_with(fresh))
    }

    /// Admits a request, unless its client has too many open.
    pub fn enter(&self, client: &ClientName) -> Result<Permit<'_>, Refusal> {
        // The permit is made first, so that dropping it undoes the count of a refused request too.
        let permit = Permit { limits: self, client: client.clone(), bytes: 0 };
        let count = |used: &mut Usage| {
            used.requests += 1;
            used.requests
        };
        match self.with(client, count) {
            ..=MAX_REQUESTS => Ok(permit),
            _ => Err(refusal::too_many(format!("a client may have {MAX_REQUESTS} requests open"))),
        }
    }
}

impl Permit<'_> {
    /// Counts bytes as they arrive, so that a body that never comes costs nothing.
    pub fn charge_bytes(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.bytes += bytes;
        let count = |used: &mut Usage| {
            used.bytes += bytes;
            used.bytes
        };
        match self.limits.with(&self.client, count) {
            ..=MAX_BYTES => Ok(()),
            _ => Err(refusal::too_many(format!(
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
                return Err(refusal::too_many(format!(
                    "a client may make {rate} operations a second"
                )));
            }
            used.credit -= operations as f64;
            Ok(())
        })
    }
}

impl Drop for Permit<'_> {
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
        let limits = Limits::new(1);
        let [greedy, other] = ["greedy", "other"].map(ClientName::new);
        let mut permits: Vec<_> =
            (0..MAX_REQUESTS).map(|_| limits.enter(&greedy).ok().unwrap()).collect();
        assert!(limits.enter(&greedy).is_err());
        assert!(permits[0].charge_bytes(MAX_BYTES).is_ok() && permits[1].charge_bytes(1).is_err());
        assert!(permits[0].spend(1_000_000).is_ok() && permits[1].spend(1).is_err());

        let mut permit = limits.enter(&other).ok().unwrap();
        assert!(permit.charge_bytes(1).is_ok() && permit.spend(1).is_ok());
        permits.clear();
        assert!(
            limits.enter(&greedy).is_ok_and(|mut permit| permit.charge_bytes(MAX_BYTES).is_ok())
        );
    }
}
