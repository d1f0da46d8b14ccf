//! A server's socket, with a thread for each connection.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, getrlimit};
use veilram_error::{Error, ErrorKind, Result};

use crate::accepting::{ACCEPT_PAUSE, AcceptWarnings, widen_backlog};

const MAX_CLIENTS: usize = 1024;
/// The most strangers, which are connections that have not proved a key yet. There is room for all
/// clients to arrive at once. Beyond that a new stranger pushes the oldest out, so that idle ones
/// keep nobody away.
const MAX_STRANGERS: usize = MAX_CLIENTS;
/// While the server is short of descriptors or threads, a stranger keeps its own only this long.
const STRANGER_TIME_IN_SHORTAGE: Duration = Duration::from_secs(2);
/// Anybody can make a connection fail, so the log takes at most so many of them in a second.
const LOGGED_FAILURES: u64 = 100;

/// The open connections, by the order in which they came.
#[derive(Default)]
struct Sockets {
    strangers: BTreeMap<u64, Stranger>,
    clients: BTreeMap<u64, Arc<TcpStream>>,
    is_stopped: bool,
    counts: Arc<ConnectionCounts>,
    /// When the current second of the log began, and how many connections have failed in it.
    failures: Option<(Instant, u64)>,
}

/// What a listener has seen.
#[derive(Default)]
pub struct ConnectionCounts {
    accepted: AtomicU64,
    ended: AtomicU64,
    failed: AtomicU64,
}

impl ConnectionCounts {
    /// Returns how many connections are open, were accepted, and have failed.
    pub fn get(&self) -> [u64; 3] {
        let [ended, accepted, failed] =
            [&self.ended, &self.accepted, &self.failed].map(|count| count.load(Relaxed));
        [accepted.saturating_sub(ended), accepted, failed]
    }
}

struct Stranger {
    socket: Arc<TcpStream>,
    accepted: Instant,
}

/// A socket that is bound to its port, and the connections that it has accepted.
pub struct Listener(TcpListener, Arc<Mutex<Sockets>>);

/// Ends a server from another thread.
pub struct Stopper(Listener);

/// One connection's place among the strangers, or the clients. Dropping it frees the place.
pub struct ConnectionSlot(u64, Arc<Mutex<Sockets>>);

impl Listener {
    /// Starts to listen at `HOST:PORT`.
    pub fn bind(listen: &str) -> Result<Self> {
        let socket = TcpListener::bind(listen).and_then(widen_backlog);
        let socket = socket.map_err(|cause| match cause.kind() {
            io::ErrorKind::InvalidInput => Error::invalid(format!("{listen:?} is not HOST:PORT")),
            _ => Error::other(format!("cannot listen on {listen}: {cause}")),
        })?;
        Ok(Self(socket, Arc::default()))
    }

    /// Returns the address at which it listens.
    pub fn socket_address(&self) -> Result<SocketAddr> {
        self.0.local_addr().map_err(|cause| Error::io("cannot tell the port", cause))
    }

    /// Returns a handle with which another thread can stop the server.
    pub fn stopper(&self) -> Result<Stopper> {
        let socket = self.0.try_clone().map_err(|cause| Error::io("cannot listen", cause))?;
        Ok(Stopper(Self(socket, self.1.clone())))
    }

    /// Returns the counts of its connections, which it keeps up to date.
    pub fn counts(&self) -> Arc<ConnectionCounts> {
        self.1.lock().counts.clone()
    }

    /// Accepts connections until it is stopped, and calls `converse` for each on a new thread.
    /// While it cannot accept, it says why on standard error. The error of a connection goes to the log.
    pub fn run(
        self,
        converse: impl Fn(TcpStream, &ConnectionSlot) -> io::Result<()> + Send + Sync + 'static,
    ) {
        let converse = Arc::new(converse);
        let mut warnings = AcceptWarnings::default();
        let max_strangers = max_strangers();
        for number in 0.. {
            // Without a free descriptor, `accept` fails even if nobody is waiting.
            let _ = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], None);
            let Some((socket, peer)) = self.retry(&mut warnings, || self.0.accept()) else { break };
            let Some(copy) = self.retry(&mut warnings, || socket.try_clone()) else { break };

            let mut sockets = self.1.lock();
            if sockets.is_stopped {
                break;
            }
            let is_full = sockets.strangers.len() >= max_strangers;
            if is_full && let Some((_, oldest)) = sockets.strangers.pop_first() {
                hang_up(&oldest.socket);
            }
            let stranger = Stranger { socket: Arc::new(copy), accepted: Instant::now() };
            sockets.strangers.insert(number, stranger);
            sockets.counts.accepted.fetch_add(1, Relaxed);
            drop(sockets);
            if is_full && max_strangers < MAX_STRANGERS {
                warn(warnings.about_limit(max_strangers));
            }

            let converse = converse.clone();
            let slot = ConnectionSlot(number, self.1.clone());
            let serve = move || {
                tracing::debug!(%peer, "a connection has begun");
                let failure = converse(socket, &slot).err().filter(|_| slot.count_failure());
                slot.let_stranger_read();
                // A log that nobody reads must not keep the connection's place.
                drop(slot);
                match failure {
                    Some(cause) => tracing::warn!(%peer, "a connection has failed: {cause}"),
                    None => tracing::debug!(%peer, "a connection has ended"),
                }
            };
            if let Err(cause) =
                std::thread::Builder::new().name("veilram-client".into()).spawn(serve)
            {
                self.bear_shortage(&mut warnings, &cause);
            }
        }
    }

    /// Repeats a step that needs a descriptor until it succeeds, or the server is stopped.
    fn retry<T>(
        &self,
        warnings: &mut AcceptWarnings,
        step: impl Fn() -> io::Result<T>,
    ) -> Option<T> {
        loop {
            match step() {
                Ok(value) => return Some(value),
                Err(_) if self.1.lock().is_stopped => return None,
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(cause) => self.bear_shortage(warnings, &cause),
            }
        }
    }

    /// Handles a shortage of descriptors or threads: it warns, hangs up on idle strangers, and
    /// waits a moment.
    fn bear_shortage(&self, warnings: &mut AcceptWarnings, cause: &io::Error) {
        warn(warnings.about_failure(cause));
        self.1.lock().strangers.retain(|_, stranger| {
            let is_recent = stranger.accepted.elapsed() < STRANGER_TIME_IN_SHORTAGE;
            if !is_recent {
                hang_up(&stranger.socket);
            }
            is_recent
        });
        std::thread::sleep(ACCEPT_PAUSE);
    }
}

/// A connection takes two descriptors, and strangers get at most half of all.
fn max_strangers() -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (descriptors / 4).clamp(1, MAX_STRANGERS as u64) as usize
}

fn warn(warning: Option<String>) {
    if let Some(warning) = warning {
        let _ = io::stderr().write_all(format!("veilram: {warning}\n").as_bytes());
    }
}

fn hang_up(socket: &TcpStream) {
    let _ = socket.shutdown(Shutdown::Both);
}

impl Stopper {
    /// Stops the server from accepting, and closes all its connections.
    pub fn stop(&self) {
        let Listener(socket, sockets) = &self.0;
        let mut sockets = sockets.lock();
        sockets.is_stopped = true;
        sockets.strangers.values().for_each(|stranger| hang_up(&stranger.socket));
        sockets.clients.values().for_each(|client| hang_up(client));
        let _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Both);
    }
}

impl ConnectionSlot {
    /// Makes a client of the stranger, if there is room.
    pub fn admit(&self) -> Result<()> {
        let mut sockets = self.1.lock();
        if sockets.clients.len() >= MAX_CLIENTS {
            let message = format!("the server has {MAX_CLIENTS} connections, and takes no more");
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        let stranger = sockets.strangers.remove(&self.0);
        sockets.clients.extend(stranger.map(|stranger| (self.0, stranger.socket)));
        Ok(())
    }

    /// Counts a failure, and returns whether it is to be logged. What the server's own stop cuts off is none.
    fn count_failure(&self) -> bool {
        let mut sockets = self.1.lock();
        if sockets.is_stopped {
            return false;
        }
        sockets.counts.failed.fetch_add(1, Relaxed);
        sockets.failures.take_if(|(since, _)| since.elapsed() >= Duration::from_secs(1));
        let (_, failures) = sockets.failures.get_or_insert((Instant::now(), 0));
        *failures += 1;
        *failures <= LOGGED_FAILURES
    }

    /// Gives a refused stranger a moment to read why. Closing a socket with unread bytes would
    /// destroy the TLS alert that says so.
    fn let_stranger_read(&self) {
        let socket = self.1.lock().strangers.get(&self.0).map(|stranger| stranger.socket.clone());
        if let Some(mut socket) = socket.as_deref() {
            let _ = (socket.shutdown(Shutdown::Write).and_then(|()| socket.set_nonblocking(false)))
                .and_then(|()| socket.set_read_timeout(Some(Duration::from_secs(1))))
                .and_then(|()| socket.read(&mut [0; 4096]));
        }
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        let mut sockets = self.1.lock();
        sockets.strangers.remove(&self.0);
        sockets.clients.remove(&self.0);
        sockets.counts.ended.fetch_add(1, Relaxed);
    }
}
