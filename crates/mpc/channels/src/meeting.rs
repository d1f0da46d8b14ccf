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

use veilram_error::{Error, ErrorKind, Result};
use veilram_tls::{Identity, Pins};

use crate::handshake::{Handshake, reach};
use crate::wire::{Wire, must_wait};
use crate::{Channels, Peers};

const MAX_LANES: usize = 16;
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
    /// Given by a party that does not wait out a meeting that is lost.
    pub stop: Option<&'a AtomicBool>,
    /// Whether the parties try again when this meeting fails.
    pub is_repeated: bool,
}

/// One connection to each other party, while they are being made.
struct NewLane<'a> {
    /// By party.
    wires: Vec<Option<Wire>>,
    /// The meeting's first lane, unless this is the first.
    first: Option<&'a Channels>,
    start: Instant,
}

impl Meeting<'_> {
    /// Connects to all the others, checks that they have the same list of keys, and then opens a
    /// further set of connections for each further thread that all of them offer.
    pub fn run(&self, offered_lanes: usize) -> Result<Channels> {
        let mut channels = self.open_lane(None)?;
        channels.watches_all = self.is_repeated;
        let keys: String = self.peers.all().iter().map(|p| p.public_key.to_string()).collect();
        let list = hex::encode(&veilram_crypto::checksum(keys.as_bytes())[..8]);
        channels.agree(&format!("{} parties, with the list of keys {list}", channels.parties()))?;
        let offers = channels.gather(&[offered_lanes.min(MAX_LANES) as u8])?;
        channels.flush()?;
        for _ in 1..offers.concat().into_iter().min().unwrap_or(1) {
            let lane = self.open_lane(Some(&channels))?;
            channels.lanes.push(lane);
            // Nobody dials the next lane before all have this one.
            channels.gather(&[0u8]).and_then(|_| channels.flush())?;
        }
        Ok(channels)
    }

    fn new_lane<'a>(&self, first: Option<&'a Channels>) -> NewLane<'a> {
        let wires = self.peers.all().iter().map(|_| None).collect();
        NewLane { wires, first, start: Instant::now() }
    }

    fn open_lane(&self, first: Option<&Channels>) -> Result<Channels> {
        let mut lane = self.new_lane(first);
        for party in 0..self.me {
            if party == 0 && first.is_none() && self.is_repeated {
                lane.wires[0] = Some(self.await_beginning()?);
                lane.start = Instant::now();
            } else {
                lane.wires[party] = Some(self.dial(party, &lane)?);
            }
        }
        if let Some(listener) = self.listener {
            self.accept(listener, &mut lane)?;
        }
        Ok(Channels::new(self.me, lane.wires, self.timeout))
    }

    /// Dials party 0, and waits for its first message, which stays unread.
    fn await_beginning(&self) -> Result<Wire> {
        let start = Instant::now();
        let mut wire = self.dial(0, &self.new_lane(None))?;
        loop {
            self.check_stop()?;
            match wire.peek_header() {
                Ok(Some(_)) => return Ok(wire),
                Ok(None) => std::thread::sleep(POLL_INTERVAL),
                // Party 0 was lost or has tired of waiting. Dialling it again tells which.
                Err(_) => wire = self.dial(0, &self.new_lane(None))?,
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
    fn watch(&self, lane: &NewLane, awaited: usize, detail: &str) -> Result<()> {
        if self.stop.is_none() {
            return Ok(());
        }
        self.check_stop()?;
        let lost = lane.wires.iter().position(|wire| wire.as_ref().is_some_and(has_hung_up));
        let Some(lost) = lost.or_else(|| lane.first?.hung_up().next()) else { return Ok(()) };
        let message = format!("{} has hung up", self.peers.name(lost));
        Err(match lost == awaited {
            true => Error::new(ErrorKind::Unreachable, message),
            false => self.missing(awaited, &format!("{detail}, and {message}")),
        })
    }

    fn dial(&self, party: usize, lane: &NewLane) -> Result<Wire> {
        let peer = &self.peers.all()[party];
        let name = self.peers.name(party);
        let pins = Pins::new(vec![peer.public_key]);
        let attempt = || {
            let socket = reach(&peer.address, self.timeout.saturating_sub(lane.start.elapsed()))?;
            let mut handshake = Handshake::start(socket, pins.client(self.identity))?;
            while !handshake.advance()? {
                if lane.start.elapsed() >= self.timeout || self.watch(lane, party, "").is_err() {
                    return Err(io::Error::new(io::ErrorKind::TimedOut, "no answer"));
                }
                std::thread::sleep(POLL_INTERVAL);
            }
            Ok(handshake)
        };
        loop {
            let cause = match attempt() {
                Ok(handshake) => return handshake.finish(&name).map(|pipe| Wire::new(name, pipe)),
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
            if lane.start.elapsed() + DIAL_INTERVAL >= self.timeout {
                return Err(self.missing(party, &detail));
            }
            self.watch(lane, party, &detail)?;
            std::thread::sleep(DIAL_INTERVAL);
        }
    }

    /// Whoever fails the handshake is dropped, so a stranger cannot end the meeting.
    fn accept(&self, listener: &TcpListener, lane: &mut NewLane) -> Result<()> {
        listener.set_nonblocking(true).map_err(|cause| Error::io("cannot listen", cause))?;
        let later = self.me + 1..self.peers.all().len();
        let keys: Vec<_> = self.peers.all()[later.clone()].iter().map(|p| p.public_key).collect();
        let pins = Pins::new(keys);
        let mut pending = VecDeque::new();
        let mut detail = String::new();
        while let Some(absent) = later.clone().find(|&party| lane.wires[party].is_none()) {
            if let Some(key) = pins.refused.lock().take() {
                detail = format!(", and the unlisted key {key} was refused");
            }
            if lane.start.elapsed() >= self.timeout {
                return Err(self.missing(absent, &detail));
            }
            self.watch(lane, absent, &detail)?;
            match listener.accept() {
                Ok((socket, _)) => {
                    pending.extend(Handshake::start(socket, pins.server(self.identity)))
                }
                Err(cause) => {
                    if !must_wait(&cause) {
                        detail = format!(" (cannot accept connections: {cause})");
                    }
                    std::thread::sleep(POLL_INTERVAL);
                }
            }
            pending.drain(..pending.len().saturating_sub(MAX_PENDING));
            for mut handshake in std::mem::take(&mut pending) {
                match (
                    handshake.advance(),
                    handshake.pipe.peer_key().and_then(|key| self.peers.number_of(key)),
                ) {
                    (Ok(true), Some(party)) => {
                        let name = self.peers.name(party);
                        let pipe = handshake.finish(&name)?;
                        lane.wires[party] = Some(Wire::new(name, pipe));
                    }
                    (Ok(false), _) => pending.push_back(handshake),
                    _ => {}
                }
            }
            if self.stop.is_some() && self.me == 0 && lane.first.is_none() {
                // The meeting has not begun, so a party that has hung up can simply dial again.
                lane.wires.iter_mut().for_each(|wire| drop(wire.take_if(|wire| has_hung_up(wire))));
            }
        }
        Ok(())
    }

    fn missing(&self, party: usize, detail: &str) -> Error {
        let name = self.peers.name(party);
        let seconds = self.timeout.as_secs_f64();
        let message = match self.stop {
            Some(_) => format!("{name} has not joined{detail}"),
            None => format!(
                "{name} did not join within {seconds} s{detail}; start it, or raise --timeout"
            ),
        };
        Error::new(ErrorKind::Unreachable, message)
    }
}

fn has_hung_up(wire: &Wire) -> bool {
    wire.pipe.has_hung_up()
}
