//! Bringing the parties together. Each dials those before it, and listens for those after it.
//!
//! Servers meet again and again, and any of them may be lost at any moment. If one took a
//! connection from a failed meeting into the next, it would fail that one too, and so on for ever.
//! Two rules prevent this:
//!
//! 1. Only party 0 begins a meeting, by its first message, once all the others have dialled it.
//!    Until then they connect to nobody else. So all connections of a party are of one meeting.
//! 2. From then on a party watches all its connections, whatever it waits for, and closes all of
//!    them when one is lost. So a meeting ends for everybody at once.

use std::collections::VecDeque;
use std::io;
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use veilram_error::{Error, ErrorKind, Remedy, Result};
use veilram_tls::{Identity, Pins};

use crate::connection::{Connection, must_wait};
use crate::handshake::{Handshake, reach};
use crate::{Channels, Peers};

const MAX_THREADS: usize = 16;
/// Strangers can hold this many handshakes open. The next pushes the oldest out.
const MAX_PENDING: usize = 64;
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const DIAL_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) struct Meeting<'a> {
    pub peers: &'a Peers,
    pub identity: &'a Identity,
    pub me: usize,
    pub listener: Option<&'a TcpListener>,
    pub timeout: Duration,
    /// Ends the meeting early once it is set. A party that has this flag also gives up as soon as
    /// another hangs up, and does not wait for the timeout.
    pub stop: Option<&'a AtomicBool>,
    /// Whether the parties try again when this meeting fails.
    pub is_repeated: bool,
}

/// One connection to each other party, while these are being made.
struct PendingChannels<'a> {
    /// The connections so far, by party.
    connections: Vec<Option<Connection>>,
    /// The meeting's main channels, if these connections are for a worker.
    first: Option<&'a Channels>,
    start: Instant,
}

impl Meeting<'_> {
    /// Connects to all the others, checks that they have the same list of keys, and then opens a
    /// further set of connections for each further thread that all of them offer.
    pub fn run(&self, offered_threads: usize) -> Result<Channels> {
        let mut channels = self.open_channels(None)?;
        channels.watches_all = self.is_repeated;
        let keys: String = self.peers.all().iter().map(|p| p.public_key.to_string()).collect();
        let list = hex::encode(&veilram_crypto::checksum(keys.as_bytes())[..8]);
        channels.agree(&format!("{} parties, with the list of keys {list}", channels.parties()))?;
        tracing::info!(party = self.me, "the parties have met");
        let offers = channels.gather(&[offered_threads.min(MAX_THREADS) as u8])?;
        channels.flush()?;
        for _ in 1..offers.concat().into_iter().min().unwrap_or(1) {
            let worker = self.open_channels(Some(&channels))?;
            channels.workers.push(worker);
            // Nobody dials for the next worker before all have this one's connections, or the two
            // sets could be mixed up.
            channels.gather(&[0u8]).and_then(|_| channels.flush())?;
        }
        Ok(channels)
    }

    fn new_pending<'a>(&self, first: Option<&'a Channels>) -> PendingChannels<'a> {
        let connections = self.peers.all().iter().map(|_| None).collect();
        PendingChannels { connections, first, start: Instant::now() }
    }

    fn open_channels(&self, first: Option<&Channels>) -> Result<Channels> {
        let mut pending = self.new_pending(first);
        for party in 0..self.me {
            if party == 0 && first.is_none() && self.is_repeated {
                pending.connections[0] = Some(self.await_beginning()?);
                pending.start = Instant::now();
            } else {
                pending.connections[party] = Some(self.dial(party, &pending)?);
            }
        }
        if let Some(listener) = self.listener {
            self.accept(listener, &mut pending)?;
        }
        Ok(Channels::new(self.me, pending.connections, self.timeout))
    }

    /// Dials party 0, and waits for its first message, which stays unread.
    fn await_beginning(&self) -> Result<Connection> {
        let start = Instant::now();
        let mut connection = self.dial(0, &self.new_pending(None))?;
        loop {
            self.check_stop()?;
            match connection.peek_header() {
                Ok(Some(_)) => return Ok(connection),
                Ok(None) => std::thread::sleep(POLL_INTERVAL),
                // Party 0 was lost or has tired of waiting. Dialling it again tells which.
                Err(_) => connection = self.dial(0, &self.new_pending(None))?,
            }
            if start.elapsed() >= self.timeout {
                let third = (1..self.peers.all().len()).find(|&party| party != self.me);
                return Err(self.missing(third.unwrap_or(0), ""));
            }
        }
    }

    fn check_stop(&self) -> Result<()> {
        match self.stop.is_some_and(|stop| stop.load(Ordering::Relaxed)) {
            true => Err(Error::other("stopped")),
            false => Ok(()),
        }
    }

    /// Fails if this party is stopped, or if another has hung up while this one waits for
    /// `awaited`. The `detail` says what is known of why that one has not joined.
    fn watch(&self, pending: &PendingChannels, awaited: usize, detail: &str) -> Result<()> {
        if self.stop.is_none() {
            return Ok(());
        }
        self.check_stop()?;
        let lost = pending
            .connections
            .iter()
            .position(|connection| connection.as_ref().is_some_and(has_hung_up));
        let Some(lost) = lost.or_else(|| pending.first?.hung_up().next()) else { return Ok(()) };
        let message = format!("{} has hung up", self.peers.name(lost));
        Err(match lost == awaited {
            true => Error::new(ErrorKind::Unreachable, message),
            false => self.missing(awaited, &format!("{detail}, and {message}")),
        })
    }

    /// Connects to `party`, and tries again until the timeout. A wrong key fails at once.
    fn dial(&self, party: usize, pending: &PendingChannels) -> Result<Connection> {
        let peer = &self.peers.all()[party];
        let name = self.peers.name(party);
        let pins = Pins::new(vec![peer.public_key]);
        let attempt = || {
            let socket =
                reach(&peer.address, self.timeout.saturating_sub(pending.start.elapsed()))?;
            let mut handshake = Handshake::start(socket, pins.client(self.identity))?;
            while !handshake.advance()? {
                if pending.start.elapsed() >= self.timeout
                    || self.watch(pending, party, "").is_err()
                {
                    return Err(io::Error::new(io::ErrorKind::TimedOut, "no answer"));
                }
                std::thread::sleep(POLL_INTERVAL);
            }
            Ok(handshake)
        };
        loop {
            let cause = match attempt() {
                Ok(handshake) => {
                    return handshake.finish(&name).map(|pipe| Connection::new(name, pipe));
                }
                Err(cause) => cause,
            };
            let refusal = |message| Err(Error::new(ErrorKind::Unauthorized, message));
            if let Some(key) = *pins.refused.lock() {
                return refusal(format!(
                    "{name} has the key {key}, not the listed one; compare the lists of peers"
                ));
            }
            let denied = rustls::Error::AlertReceived(rustls::AlertDescription::AccessDenied);
            if cause.get_ref().and_then(|inner| inner.downcast_ref()) == Some(&denied) {
                return refusal(format!(
                    "{name} refuses this party's key; compare the lists of peers"
                ));
            }
            let detail = format!(" ({cause})");
            if pending.start.elapsed() + DIAL_INTERVAL >= self.timeout {
                return Err(self.missing(party, &detail));
            }
            self.watch(pending, party, &detail)?;
            std::thread::sleep(DIAL_INTERVAL);
        }
    }

    /// Accepts connections until all later parties have one. Whoever fails the handshake is
    /// dropped, so a stranger cannot end the meeting.
    fn accept(&self, listener: &TcpListener, pending: &mut PendingChannels) -> Result<()> {
        listener.set_nonblocking(true).map_err(|cause| Error::io("cannot listen", cause))?;
        let later = self.me + 1..self.peers.all().len();
        let keys: Vec<_> = self.peers.all()[later.clone()].iter().map(|p| p.public_key).collect();
        let pins = Pins::new(keys);
        let mut handshakes = VecDeque::new();
        let mut detail = String::new();
        while let Some(absent) = later.clone().find(|&party| pending.connections[party].is_none()) {
            if let Some(key) = pins.refused.lock().take() {
                detail = format!(", and the unlisted key {key} was refused");
            }
            if pending.start.elapsed() >= self.timeout {
                return Err(self.missing(absent, &detail));
            }
            self.watch(pending, absent, &detail)?;
            match listener.accept() {
                Ok((socket, _)) => {
                    handshakes.extend(Handshake::start(socket, pins.server(self.identity)))
                }
                Err(cause) => {
                    if !must_wait(&cause) {
                        detail = format!(" (cannot accept connections: {cause})");
                    }
                    std::thread::sleep(POLL_INTERVAL);
                }
            }
            handshakes.drain(..handshakes.len().saturating_sub(MAX_PENDING));
            for mut handshake in std::mem::take(&mut handshakes) {
                match (
                    handshake.advance(),
                    handshake.pipe.peer_key().and_then(|key| self.peers.number_of(key)),
                ) {
                    (Ok(true), Some(party)) => {
                        let name = self.peers.name(party);
                        let pipe = handshake.finish(&name)?;
                        pending.connections[party] = Some(Connection::new(name, pipe));
                    }
                    (Ok(false), _) => handshakes.push_back(handshake),
                    _ => {}
                }
            }
            if self.stop.is_some() && self.me == 0 && pending.first.is_none() {
                // The meeting has not begun, so a party that has hung up can simply dial again.
                pending.connections.iter_mut().for_each(|connection| {
                    drop(connection.take_if(|connection| has_hung_up(connection)))
                });
            }
        }
        Ok(())
    }

    /// Returns the error for a party that has not joined.
    fn missing(&self, party: usize, detail: &str) -> Error {
        let name = self.peers.name(party);
        let seconds = self.timeout.as_secs_f64();
        let unreachable = |message: String| Error::new(ErrorKind::Unreachable, message);
        match self.stop {
            Some(_) => unreachable(format!("{name} has not joined{detail}")),
            None => {
                unreachable(format!("{name} did not join within {seconds} s{detail}; start it"))
                    .with_remedy(Remedy::RaiseTimeout)
            }
        }
    }
}

fn has_hung_up(connection: &Connection) -> bool {
    connection.pipe.has_hung_up()
}
