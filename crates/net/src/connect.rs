//! Bringing the parties together. Each dials those before it, and listens for those after it.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use veilram_base::{Error, ErrorKind, Result};

use crate::pipe::Pipe;
use crate::tls::Pins;
use crate::wire::{Wire, must_wait, pull};
use crate::{Channels, Identity, Link, Peers};

/// What each end says first. The last byte is the protocol's version.
const HELLO: [u8; 8] = *b"veilram\x01";
const MAX_LANES: usize = 16;
/// Strangers can hold this many handshakes open. The next pushes the oldest out.
const MAX_PENDING: usize = 64;
const RETRY: Duration = Duration::from_millis(1);

/// How a party connects.
#[derive(Clone, Debug)]
pub struct Options {
    /// How long a peer may be missing or silent.
    pub timeout: Duration,
    /// The threads that this party offers for large steps. The least offer holds for all.
    pub lanes: usize,
    /// The link to plan for, and between parties in one process to simulate. Between processes
    /// the round-trip time is measured if it is left at zero.
    pub link: Link,
    /// Where to listen, if not at this party's address in the list.
    pub listen: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        let lanes = std::thread::available_parallelism().map_or(1, usize::from);
        Self { timeout: Duration::from_secs(30), lanes, link: Link::default(), listen: None }
    }
}

/// Joins the other parties in the list, as the one whose key `identity` holds.
pub fn connect(peers: &Peers, identity: &Identity, options: &Options) -> Result<Channels> {
    connect_unless(peers, identity, options, None)
}

/// `connect`, which gives up once `stop` is set.
pub fn connect_unless(
    peers: &Peers,
    identity: &Identity,
    options: &Options,
    stop: Option<&AtomicBool>,
) -> Result<Channels> {
    let me = peers.seat_of(identity)?;
    let listener = listen(peers, me, options)?;
    let (listener, timeout) = (listener.as_ref(), options.timeout);
    let mut channels =
        Meeting { peers, identity, me, listener, timeout, stop }.hold(options.lanes)?;
    channels.link = agree_on_link(&mut channels, options.link)?;
    Ok(channels)
}

/// The last party only dials.
pub(crate) fn listen(peers: &Peers, me: usize, options: &Options) -> Result<Option<TcpListener>> {
    let address = options.listen.as_ref().unwrap_or(&peers.all()[me].address);
    let listener = (me + 1 < peers.all().len()).then(|| TcpListener::bind(address)).transpose();
    listener.map_err(|cause| Error::io(format!("cannot listen at {address}"), cause))
}

/// The slowest link that any party states or measures.
pub(crate) fn agree_on_link(channels: &mut Channels, stated: Link) -> Result<Link> {
    let mut measured = Duration::MAX;
    for _ in 0..3 {
        let start = Instant::now();
        channels.gather(&[0u8]).and_then(|_| channels.gather(&[0u8]))?;
        measured = measured.min(start.elapsed());
    }
    let rtt = if stated.rtt.is_zero() { measured } else { stated.rtt };
    let all = channels.gather(&[rtt.as_micros() as u64, stated.bandwidth.unwrap_or(0)])?;
    Ok(Link {
        rtt: Duration::from_micros(all.iter().map(|theirs| theirs[0]).fold(0, u64::max)),
        bandwidth: all.iter().map(|theirs| theirs[1]).filter(|&rate| rate > 0).min(),
    })
}

pub(crate) struct Meeting<'a> {
    pub peers: &'a Peers,
    pub identity: &'a Identity,
    pub me: usize,
    pub listener: Option<&'a TcpListener>,
    pub timeout: Duration,
    /// Given by a party that will try again, and so need not wait out a meeting that is lost.
    pub stop: Option<&'a AtomicBool>,
}

impl Meeting<'_> {
    pub fn hold(&self, offered_lanes: usize) -> Result<Channels> {
        let mut channels = self.open_lane()?;
        let keys: String = self.peers.all().iter().map(|p| p.public_key.to_string()).collect();
        let list = hex::encode(&veilram_crypto::checksum(keys.as_bytes())[..8]);
        channels.agree(&format!("{} parties, with the list of keys {list}", channels.parties()))?;
        let offers = channels.gather(&[offered_lanes.min(MAX_LANES) as u8])?;
        channels.flush()?;
        for _ in 1..offers.concat().into_iter().min().unwrap_or(1) {
            channels.lanes.push(self.open_lane()?);
            // Nobody dials the next lane before all have this one.
            channels.gather(&[0u8]).and_then(|_| channels.flush())?;
        }
        Ok(channels)
    }

    fn open_lane(&self) -> Result<Channels> {
        let start = Instant::now();
        let mut pipes = Vec::new();
        for party in 0..self.me {
            let pipe = self.dial(party, start, &mut pipes)?;
            pipes.push(Some(pipe));
        }
        pipes.resize_with(self.peers.all().len(), || None);
        if let Some(listener) = self.listener {
            self.accept(listener, &mut pipes, start)?;
        }
        let wire =
            |(party, pipe): (usize, Option<Pipe>)| Some(Wire::new(self.peers.name(party), pipe?));
        Ok(Channels::new(self.me, pipes.into_iter().enumerate().map(wire).collect(), self.timeout))
    }

    /// A party that has hung up must dial again, or be dialled again by a new meeting. Going on
    /// without it would fail the others in turn, while it is back already.
    fn watch(&self, pipes: &mut [Option<Pipe>]) -> Result<()> {
        let Some(stop) = self.stop else { return Ok(()) };
        for (party, pipe) in pipes.iter_mut().enumerate() {
            if pipe.take_if(|pipe| pipe.has_hung_up()).is_some() && party < self.me {
                return Err(self.missing(&self.peers.name(party), ""));
            }
        }
        if stop.load(Ordering::Relaxed) { Err(Error::other("stopped")) } else { Ok(()) }
    }

    fn dial(&self, party: usize, start: Instant, earlier: &mut [Option<Pipe>]) -> Result<Pipe> {
        let (peer, name) = (&self.peers.all()[party], self.peers.name(party));
        let pins = Pins::new(vec![peer.public_key]);
        let attempt = || {
            let socket = reach(&peer.address, self.timeout.saturating_sub(start.elapsed()))?;
            let mut handshake = Handshake::start(socket, pins.client(self.identity))?;
            while !handshake.advance()? {
                if start.elapsed() >= self.timeout || self.watch(&mut []).is_err() {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                std::thread::sleep(RETRY);
            }
            Ok(handshake)
        };
        loop {
            let cause: io::Error = match attempt() {
                Ok(handshake) => return handshake.finish(&name),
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
            if start.elapsed() + 20 * RETRY >= self.timeout {
                return Err(self.missing(&name, &format!(" ({cause})")));
            }
            self.watch(earlier)?;
            std::thread::sleep(20 * RETRY);
        }
    }

    /// Whoever fails the handshake is dropped, so a stranger cannot end the meeting.
    fn accept(
        &self,
        listener: &TcpListener,
        pipes: &mut [Option<Pipe>],
        start: Instant,
    ) -> Result<()> {
        listener.set_nonblocking(true).map_err(|cause| Error::io("cannot listen", cause))?;
        let pins = Pins::new(
            self.peers.all()[self.me + 1..].iter().map(|p| p.public_key).collect::<Vec<_>>(),
        );
        let mut pending = VecDeque::new();
        while let Some(absent) = (self.me + 1..pipes.len()).find(|&party| pipes[party].is_none()) {
            if start.elapsed() >= self.timeout {
                let stranger = pins
                    .refused
                    .lock()
                    .map(|key| format!(", and the unlisted key {key} was refused"));
                return Err(self.missing(&self.peers.name(absent), &stranger.unwrap_or_default()));
            }
            match listener.accept() {
                Ok((socket, _)) => {
                    pending.extend(Handshake::start(socket, pins.server(self.identity)))
                }
                Err(_) => std::thread::sleep(RETRY),
            }
            pending.drain(..pending.len().saturating_sub(MAX_PENDING));
            for mut handshake in std::mem::take(&mut pending) {
                match (
                    handshake.advance(),
                    handshake.pipe.peer_key().and_then(|key| self.peers.number_of(key)),
                ) {
                    (Ok(true), Some(party)) => {
                        pipes[party] = Some(handshake.finish(&self.peers.name(party))?)
                    }
                    (Ok(false), _) => pending.push_back(handshake),
                    _ => {}
                }
            }
            self.watch(pipes)?;
        }
        Ok(())
    }

    fn missing(&self, name: &str, detail: &str) -> Error {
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

fn reach(address: &str, within: Duration) -> io::Result<TcpStream> {
    let candidates: Vec<_> = address.to_socket_addrs()?.collect();
    let each = (within / candidates.len().max(1) as u32).max(RETRY);
    let none = Err(io::ErrorKind::AddrNotAvailable.into());
    let attempt =
        |last: io::Result<_>, next| last.or_else(|_| TcpStream::connect_timeout(next, each));
    let socket = candidates.iter().fold(none, attempt)?;
    // Dialling a free port of one's own machine can connect a socket to itself.
    match socket.local_addr()? == socket.peer_addr()? {
        true => Err(io::ErrorKind::ConnectionRefused.into()),
        false => Ok(socket),
    }
}

struct Handshake {
    pipe: Pipe,
    hello: [u8; HELLO.len()],
    read: usize,
}

impl Handshake {
    fn start(
        socket: TcpStream,
        session: Result<rustls::Connection, rustls::Error>,
    ) -> io::Result<Self> {
        let mut pipe = Pipe::tls(socket, session.map_err(io::Error::other)?)?;
        // rustls keeps this back until the other end has proved its key.
        pipe.write_all(&HELLO)?;
        Ok(Self { pipe, hello: Default::default(), read: 0 })
    }

    /// Whether the hellos have crossed.
    fn advance(&mut self) -> io::Result<bool> {
        if self.read < HELLO.len() {
            self.read += pull(&mut self.pipe, &mut self.hello[self.read..])?;
        }
        match self.pipe.flush() {
            Err(cause) if must_wait(&cause) => Ok(false),
            flushed => flushed.map(|()| self.read == HELLO.len()),
        }
    }

    fn finish(self, name: &str) -> Result<Pipe> {
        let ([magic @ .., theirs], [expected @ .., ours]) = (self.hello, HELLO);
        match (magic == expected, theirs == ours) {
            (true, true) => Ok(self.pipe),
            (true, false) => Err(Error::invalid(format!(
                "{name} speaks version {theirs} of the protocol, and this party version {ours}; \
                 run the same release everywhere"
            ))),
            _ => Err(Error::tampered(format!("{name} does not speak Veilram's protocol"))),
        }
    }
}
