//! `vault serve`: a thread for each connection, in front of a [`Hub`].

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use veilram_base::{Error, ErrorKind, Result};
use veilram_net::{Identity, PublicKey, Secure};
use veilram_store::Store;
use veilram_vault::server::{Fetch, Hub, News, Object, Seat, VaultServer};

use crate::Address;
use crate::wire::{self, Hello, MAX_BODY, MAX_READS, Reply, Request};

const MAX_CLIENTS: usize = 1024;
/// Connections that have not proved the token yet. A new one pushes the oldest out, so that
/// strangers who say nothing keep nobody away.
const MAX_STRANGERS: usize = 128;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const IDLE_TIME: Duration = Duration::from_secs(600);
const MAX_ROOT_SIZE: usize = 1 << 20;
const MAX_SLOT_SIZE: u32 = 2 << 20;

/// A vault's server, bound to its port.
pub struct Server {
    listener: TcpListener,
    shared: Arc<Shared>,
}

/// Ends a server from another thread.
pub struct Stopper(TcpListener, Arc<Shared>);

struct Shared {
    hub: Arc<Hub>,
    identity: Identity,
    client: PublicKey,
    timeout: Duration,
    sockets: Mutex<Sockets>,
}

/// By the order in which they came.
#[derive(Default)]
struct Sockets {
    strangers: BTreeMap<u64, TcpStream>,
    clients: BTreeMap<u64, TcpStream>,
    is_stopped: bool,
}

impl Server {
    /// A client may be silent within a message for `timeout`.
    pub fn bind(
        store: Arc<dyn Store>,
        identity: Identity,
        listen: &str,
        timeout: Duration,
    ) -> Result<Self> {
        let listener = TcpListener::bind(listen).map_err(|cause| match cause.kind() {
            io::ErrorKind::InvalidInput => Error::invalid(format!("{listen:?} is not HOST:PORT")),
            _ => Error::other(format!("cannot listen on {listen}: {cause}")),
        })?;
        let client = Identity::from_seed(Address::of(&identity, String::new()).token)?.public_key();
        let (hub, sockets) = (Hub::new(store, timeout)?, Mutex::default());
        Ok(Self { listener, shared: Arc::new(Shared { hub, identity, client, timeout, sockets }) })
    }

    /// Where it listens.
    pub fn socket_address(&self) -> Result<SocketAddr> {
        self.listener.local_addr().map_err(|cause| Error::io("cannot tell the port", cause))
    }

    /// See [`Stopper::stop`].
    pub fn stopper(&self) -> Result<Stopper> {
        let listener =
            self.listener.try_clone().map_err(|cause| Error::io("cannot listen", cause))?;
        Ok(Stopper(listener, self.shared.clone()))
    }

    /// Serves until it is stopped, and the requests under way are done with the store.
    pub fn run(self) {
        for (number, socket) in (0..).zip(self.listener.incoming()) {
            let mut sockets = self.shared.sockets.lock();
            if sockets.is_stopped {
                break;
            }
            let Ok((copy, socket)) = socket.and_then(|socket| Ok((socket.try_clone()?, socket)))
            else {
                // Out of file descriptors, most likely.
                drop(sockets);
                std::thread::sleep(Duration::from_millis(50));
                continue;
            };
            if sockets.strangers.len() >= MAX_STRANGERS {
                sockets.strangers.pop_first().iter().for_each(|(_, oldest)| hang_up(oldest));
            }
            let shared = self.shared.clone();
            let serve = move || {
                let _ = shared.converse(number, socket);
                shared.forget(number);
            };
            if std::thread::Builder::new().name("veilram-client".into()).spawn(serve).is_ok() {
                sockets.strangers.insert(number, copy);
            }
        }
        self.shared.hub.halt();
    }
}

fn hang_up(socket: &TcpStream) {
    let _ = socket.shutdown(Shutdown::Both);
}

impl Stopper {
    /// Hangs up on everybody. They repeat their requests when a server is back.
    pub fn stop(&self) {
        let mut sockets = self.1.sockets.lock();
        sockets.is_stopped = true;
        sockets.strangers.values().chain(sockets.clients.values()).for_each(hang_up);
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
    }
}

fn failure(error: &Error) -> Reply {
    Reply::Failed { code: error.kind().exit_code(), message: error.to_string() }
}

impl Shared {
    fn converse(&self, number: u64, socket: TcpStream) -> io::Result<()> {
        let mut stream = Secure::accept(socket, &self.identity, self.client)?;
        stream.silence = HANDSHAKE_TIME;
        let (hello, ..) = wire::receive::<Hello>(&mut stream, HANDSHAKE_TIME)?;
        if let Err(error) = self.admit(number, &hello) {
            return wire::send(&mut stream, &failure(&error), &[]).map(drop);
        }
        let seat = self.hub.seat(hello.session);
        stream.silence = self.timeout;
        wire::send(&mut stream, &Reply::Done, &[])?;
        loop {
            let (request, body, _) = wire::receive(&mut stream, IDLE_TIME)?;
            let (reply, body) =
                answer(&seat, request, &body).unwrap_or_else(|error| (failure(&error), Vec::new()));
            wire::send(&mut stream, &reply, &body)?;
        }
    }

    fn admit(&self, number: u64, hello: &Hello) -> Result<()> {
        if (hello.magic, hello.version) != (wire::MAGIC, wire::VERSION) {
            return Err(Error::other(format!(
                "it speaks version {} of the protocol, and not {}; upgrade the older Veilram",
                wire::VERSION,
                hello.version
            )));
        }
        let mut sockets = self.sockets.lock();
        if sockets.clients.len() >= MAX_CLIENTS {
            let message = format!("it has {MAX_CLIENTS} connections, and takes no more");
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        let socket = sockets.strangers.remove(&number);
        sockets.clients.extend(socket.map(|socket| (number, socket)));
        Ok(())
    }

    fn forget(&self, number: u64) {
        // Closing a socket with unread bytes would destroy the alert that says why.
        let stranger = self.sockets.lock().strangers.get(&number).map(TcpStream::try_clone);
        if let Some(Ok(mut socket)) = stranger {
            let _ = (socket.shutdown(Shutdown::Write).and_then(|()| socket.set_nonblocking(false)))
                .and_then(|()| socket.set_read_timeout(Some(Duration::from_secs(1))))
                .and_then(|()| socket.read(&mut [0; 4096]));
        }
        let mut sockets = self.sockets.lock();
        sockets.strangers.remove(&number);
        sockets.clients.remove(&number);
    }
}

fn answer(seat: &Seat, request: Request, body: &[u8]) -> Result<(Reply, Vec<u8>)> {
    let require =
        |holds: bool| holds.then_some(()).ok_or(Error::other("the request is out of bounds"));
    let is_log = |object| matches!(object, Object::Log { .. });
    let (done, flag) = (|()| (Reply::Done, Vec::new()), |flag| (Reply::Flag(flag), Vec::new()));
    let news = |News { is_appended, entries, root }| {
        (
            Reply::News { is_appended, has_entries: entries.is_some(), root },
            entries.unwrap_or_default(),
        )
    };
    match request {
        Request::Root => Ok((Reply::Done, seat.root()?)),
        Request::CheckVacant => seat.check_vacant().map(done),
        Request::Commit { expected } => {
            require(body.len() <= MAX_ROOT_SIZE)?;
            seat.commit(expected.as_deref(), body).map(flag)
        }
        Request::Append(at) => {
            require(is_log(at.log)).and_then(|()| seat.append(at, body)).map(news)
        }
        Request::Follow { at, wait_ms } => {
            seat.follow(at, Duration::from_millis(wait_ms.into())).map(news)
        }
        Request::Cut { at, torn } => {
            require(is_log(at.log)).and_then(|()| seat.cut(at, torn)).map(done)
        }
        Request::Probe(ranges) => {
            let total: u64 = ranges.iter().map(|range| u64::from(range.2)).sum();
            require(ranges.len() <= MAX_READS && total <= MAX_BODY as u64)?;
            let (mut bytes, mut fetches) = (vec![0; total as usize], Vec::new());
            ranges.into_iter().fold(&mut bytes[..], |rest, (object, offset, length)| {
                let (buffer, rest) = rest.split_at_mut(length as usize);
                fetches.push(Fetch { object, offset, buffer });
                rest
            });
            seat.probe(&mut fetches).map(|()| (Reply::Done, bytes))
        }
        Request::Sums { slots, slot_size, queries } => {
            let total = u64::from(slot_size) * u64::from(queries);
            require((1..=MAX_BODY as u64).contains(&total) && slot_size <= MAX_SLOT_SIZE)?;
            require(
                (1..=MAX_READS).contains(&slots.len())
                    && slots.len().is_multiple_of(queries as usize),
            )?;
            let mut sums = vec![0; total as usize];
            seat.probe_sums(&slots, slot_size as usize, &mut sums).map(|()| (Reply::Done, sums))
        }
        Request::Write(object) => {
            require(object != Object::Root && !is_log(object))?;
            seat.write(object, body).map(done)
        }
        Request::Size(object) => Ok((Reply::Size(seat.size(object)?), Vec::new())),
        Request::Groups => Ok((Reply::Groups(seat.groups()?), Vec::new())),
        Request::Remove(group) => seat.remove(group).map(done),
        Request::IsAlone => Ok(flag(seat.is_alone())),
        Request::HasEnded(session) => Ok(flag(seat.has_ended(session))),
    }
}
