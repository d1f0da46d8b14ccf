//! Connections to `vault serve`, one for each request under way, made again when they break.

use std::io::{self, ErrorKind as Io};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::{Condvar, Mutex};
use veilram_crypto::{Key, PublicBytes};
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::Traffic;
use veilram_tls::{Identity, TlsStream, dial};
use veilram_vault::server::{Access, SessionId};

use crate::format::{
    DEMANDS_PROOF, ErrorCode, Hello, MAGIC, MAX_BODY, Reply, Request, VERSION, proof_message,
};
use crate::simulation::Throttle;
use crate::{Address, ConnectOptions, wire};

const MAX_CONNECTIONS: usize = 64;
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_millis(500))
    .without_max_times();

pub(crate) struct Pool {
    pub session: SessionId,
    /// What the server said of itself when it was last connected to.
    pub demands_proof: AtomicBool,
    address: Mutex<Address>,
    /// The file is read again for each new connection, since a server may come back on another
    /// port.
    address_file: Option<PathBuf>,
    options: ConnectOptions,
    connections: Mutex<Connections>,
    freed: Condvar,
    throttle: Throttle,
    access: Mutex<Option<Access>>,
    /// The seed that connections prove, with its public key.
    proof: Mutex<Option<(Key, PublicBytes)>>,
}

#[derive(Default)]
struct Connections {
    idle: Vec<Connection>,
    in_use: usize,
}

struct Connection {
    stream: TlsStream,
    proved: Option<PublicBytes>,
}

/// Cuts what a server says down to one short line that is safe in a terminal.
pub(crate) fn printable(message: &str) -> String {
    message.chars().filter(|letter| !letter.is_control()).take(600).collect()
}

impl Pool {
    pub fn new(
        session: SessionId,
        address: Address,
        address_file: Option<PathBuf>,
        options: ConnectOptions,
    ) -> Self {
        Self {
            session,
            demands_proof: AtomicBool::default(),
            address: Mutex::new(address),
            address_file,
            throttle: Throttle::new(options.network),
            options,
            connections: Mutex::default(),
            freed: Condvar::new(),
            access: Mutex::default(),
            proof: Mutex::default(),
        }
    }

    pub fn host(&self) -> String {
        self.address.lock().host.clone()
    }

    pub fn access(&self) -> Option<Access> {
        self.access.lock().clone()
    }

    pub fn set_access(&self, access: Access) {
        *self.access.lock() = Some(access);
    }

    /// Has every connection prove this key before its next request.
    pub fn prove_with(&self, seed: Key) {
        let access_key = seed.public();
        *self.proof.lock() = Some((seed, access_key));
    }

    /// Repeats the request until it is answered, or the server has been away for the timeout. That
    /// goes for the first request too, since the server may be restarting.
    pub fn call(&self, request: &Request, body: &[u8]) -> Result<(Reply, Vec<u8>)> {
        if body.len() > MAX_BODY {
            return Err(Error::invalid("a message to `vault serve` has at most 128 MiB"));
        }
        let mut failing_since = None;
        // The first repeat comes at once, since most often an idle connection had only gone stale.
        let mut pause = Duration::ZERO;
        let mut later_pauses = BACKOFF.build();
        loop {
            let start = Instant::now();
            let cause = match self.attempt(request, body) {
                Ok(reply) => return Ok(reply),
                Err(cause) => cause,
            };
            // After a time-out the server has been away since the attempt began. A transfer that
            // broke may have been moving until just now.
            let since = if cause.kind() == Io::TimedOut { start } else { Instant::now() };
            let away = failing_since.get_or_insert(since).elapsed() + pause;
            let (kind, what) = match cause.kind() {
                Io::PermissionDenied => (ErrorKind::Unauthorized, "cannot be used"),
                Io::InvalidInput => (ErrorKind::Other, "breaks the protocol"),
                Io::Unsupported => (ErrorKind::Other, "cannot be used"),
                _ if away >= self.options.timeout => (ErrorKind::Unreachable, "does not answer"),
                _ => {
                    std::thread::sleep(pause);
                    pause = later_pauses.next().unwrap_or(pause);
                    continue;
                }
            };
            let message = format!("the server at {} {what}: {cause}", self.host());
            return Err(Error::new(kind, message).with_source(cause));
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
        let outcome = idle.map_or_else(|| self.connect(), Ok).and_then(
            |Connection { mut stream, mut proved }| {
                // The proof goes out together with the request, so it costs no round trip.
                let proof =
                    self.proof.lock().clone().filter(|(_, key)| proved.replace(*key) != Some(*key));
                if let Some((seed, access_key)) = &proof {
                    let signature =
                        seed.sign(&proof_message(self.address.lock().server, self.session));
                    wire::send(
                        &mut stream,
                        &Request::Prove { access_key: *access_key, signature },
                        &[],
                    )?;
                }
                let sent = wire::send(&mut stream, request, body)?;
                proof
                    .map(|_| wire::receive::<Reply>(&mut stream, self.options.timeout))
                    .transpose()?;
                let (reply, body, received) = wire::receive(&mut stream, self.options.timeout)?;
                self.options.meter.add(Traffic {
                    read_bytes: received,
                    written_bytes: sent,
                    requests: 1,
                });
                self.throttle.delay_exchange(sent, received);
                Ok((Connection { stream, proved }, (reply, body)))
            },
        );
        let mut connections = self.connections.lock();
        connections.in_use -= 1;
        self.freed.notify_one();
        // Whatever broke this connection has most likely broken the idle ones too.
        let (connection, reply) = outcome.inspect_err(|_| connections.idle.clear())?;
        connections.idle.push(connection);
        Ok(reply)
    }

    fn connect(&self) -> io::Result<Connection> {
        if let Some(Ok(latest)) = self.address_file.as_deref().map(Address::read) {
            *self.address.lock() = latest;
        }
        let address = self.address.lock().clone();
        let timeout = self.options.timeout;
        let own = Identity::from_seed(address.token).map_err(io::Error::other)?;
        let mut stream = dial(&address.host, &own, address.server, timeout)?;
        let hello = Hello { magic: MAGIC, version: VERSION, session: self.session };
        wire::send(&mut stream, &hello, &[])?;
        let (reply, features, _) = wire::receive(&mut stream, timeout)?;
        if let Reply::Failed { code, message } = reply {
            let is_busy = code == ErrorCode::UNAVAILABLE;
            return Err(io::Error::new(
                if is_busy { Io::ResourceBusy } else { Io::Unsupported },
                printable(&message),
            ));
        }
        self.demands_proof.store(features.contains(&DEMANDS_PROOF), Relaxed);
        self.throttle.delay_connection();
        Ok(Connection { stream, proved: None })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for Connection { stream, .. } in &mut self.connections.get_mut().idle {
            // If the goodbye is lost, the server only waits a little for this client to come back.
            let _ = wire::send(stream, &Request::Goodbye, &[]);
        }
    }
}
