//! Connections to `vault serve`, one for each request under way, made again when they break.

use std::io::{self, ErrorKind as Io};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::Traffic;
use veilram_tls::{Identity, TlsStream, dial};
use veilram_vault::server::SessionId;

use crate::wire::{self, Hello, Reply, Request};
use crate::{Address, Reach};

const MAX_CONNECTIONS: usize = 64;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// TCP, TLS and the hello.
const TRIPS_TO_CONNECT: u32 = 3;

pub(crate) struct Pool {
    pub session: SessionId,
    address: Mutex<Address>,
    /// Read again for each new connection, since a server may come back on another port.
    address_file: Option<PathBuf>,
    reach: Reach,
    connections: Mutex<Connections>,
    freed: Condvar,
    /// When the simulated line is next free, up and down.
    lines: [Mutex<Instant>; 2],
}

#[derive(Default)]
struct Connections {
    idle: Vec<TlsStream>,
    in_use: usize,
}

/// What a server says, fit for a terminal.
pub(crate) fn tidy(message: &str) -> String {
    message.chars().filter(|letter| !letter.is_control()).take(600).collect()
}

impl Pool {
    pub fn new(
        session: SessionId,
        address: Address,
        address_file: Option<PathBuf>,
        reach: Reach,
    ) -> Self {
        let (connections, freed) = Default::default();
        let lines = [(); 2].map(|()| Mutex::new(Instant::now()));
        Self {
            session,
            address: Mutex::new(address),
            address_file,
            reach,
            connections,
            freed,
            lines,
        }
    }

    pub fn host(&self) -> String {
        self.address.lock().host.clone()
    }

    /// Repeats the request until it is answered, or the server has been away for the timeout. That
    /// goes for the first request too, since the server may be restarting.
    pub fn call(&self, request: &Request, body: &[u8]) -> Result<(Reply, Vec<u8>)> {
        if body.len() > wire::MAX_BODY {
            return Err(Error::invalid("a message to `vault serve` has at most 128 MiB"));
        }
        let (mut failing_since, mut pause) = (None, Duration::ZERO);
        loop {
            let start = Instant::now();
            let cause = match self.attempt(request, body) {
                Ok(reply) => return Ok(reply),
                Err(cause) => cause,
            };
            // A long transfer that breaks was no silence.
            let since = if cause.kind() == Io::TimedOut { start } else { Instant::now() };
            let away = failing_since.get_or_insert(since).elapsed() + pause;
            let (kind, what) = match cause.kind() {
                Io::PermissionDenied => (ErrorKind::Unauthorized, "cannot be used"),
                Io::InvalidInput => (ErrorKind::Other, "breaks the protocol"),
                Io::Unsupported => (ErrorKind::Other, "cannot be used"),
                _ if away >= self.reach.timeout => (ErrorKind::Unreachable, "does not answer"),
                _ => {
                    std::thread::sleep(pause);
                    pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                    continue;
                }
            };
            return Err(Error::new(kind, format!("the server at {} {what}: {cause}", self.host())));
        }
    }

    fn attempt(&self, request: &Request, body: &[u8]) -> io::Result<(Reply, Vec<u8>)> {
        let mut connections = self.connections.lock();
        while connections.in_use >= MAX_CONNECTIONS {
            self.freed.wait(&mut connections);
        }
        connections.in_use += 1;
        let idle = connections.idle.pop();
        drop(connections);
        let outcome = idle.map_or_else(|| self.connect(), Ok).and_then(|mut stream| {
            let sent = wire::send(&mut stream, request, body)?;
            let (reply, body, received) = wire::receive(&mut stream, self.reach.timeout)?;
            self.reach.meter.add(Traffic {
                read_bytes: received,
                written_bytes: sent,
                requests: 1,
            });
            self.simulate_link([sent, received]);
            Ok((stream, (reply, body)))
        });
        let mut connections = self.connections.lock();
        connections.in_use -= 1;
        self.freed.notify_one();
        // What broke one has most likely broken all.
        let (stream, reply) = outcome.inspect_err(|_| connections.idle.clear())?;
        connections.idle.push(stream);
        Ok(reply)
    }

    fn connect(&self) -> io::Result<TlsStream> {
        if let Some(Ok(latest)) = self.address_file.as_deref().map(Address::read) {
            *self.address.lock() = latest;
        }
        let (address, timeout) = (self.address.lock().clone(), self.reach.timeout);
        let own = Identity::from_seed(address.token).map_err(io::Error::other)?;
        let mut stream = dial(&address.host, &own, address.server, timeout)?;
        let hello = Hello { magic: wire::MAGIC, version: wire::VERSION, session: self.session };
        wire::send(&mut stream, &hello, &[])?;
        if let (Reply::Failed { code, message }, ..) = wire::receive(&mut stream, timeout)? {
            let is_busy = code == ErrorKind::Unreachable.exit_code();
            return Err(io::Error::new(
                if is_busy { Io::ResourceBusy } else { Io::Unsupported },
                tidy(&message),
            ));
        }
        std::thread::sleep(self.reach.link.rtt * TRIPS_TO_CONNECT);
        Ok(stream)
    }

    /// Holds a reply back for as long as the link would have taken, both ways.
    fn simulate_link(&self, sizes: [u64; 2]) {
        let link = self.reach.link;
        for (line, bytes) in self.lines.iter().zip(sizes) {
            let Some(rate) = link.bandwidth else { break };
            let mut free = line.lock();
            *free = Instant::now().max(*free)
                + Duration::from_secs_f64(bytes as f64 * 8.0 / rate as f64);
            let left = free.saturating_duration_since(Instant::now());
            drop(free);
            std::thread::sleep(left);
        }
        std::thread::sleep(link.rtt);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for stream in &mut self.connections.get_mut().idle {
            // Without it, the server only waits a little for this client to come back.
            let _ = wire::send(stream, &Request::Goodbye, &[]);
        }
    }
}
