//! `vault serve`: a thread for each connection, in front of a [`Hub`].

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use veilram_error::{Error, Result};
use veilram_store::Store;
use veilram_tls::{ConnectionSlot, Identity, Listener, PublicKey, Stopper, TlsStream};
use veilram_vault::server::{Fetch, Hub, HubConnection, LogReply, Object, VaultServer};

use crate::Address;
use crate::wire::{self, Hello, MAX_BODY, MAX_READS, Reply, Request};

/// A burst of clients can be slow. The listener, and not this limit, keeps strangers few.
const HANDSHAKE_TIME: Duration = Duration::from_secs(60);
const IDLE_TIME: Duration = Duration::from_secs(600);
const MAX_ROOT_SIZE: usize = 1 << 20;
const MAX_SLOT_SIZE: u32 = 2 << 20;

/// A vault's server, bound to its port.
pub struct Server {
    listener: Listener,
    shared: Shared,
}

struct Shared {
    hub: Arc<Hub>,
    identity: Identity,
    client: PublicKey,
    timeout: Duration,
}

impl Server {
    /// A client may be silent within a message for `timeout`.
    pub fn bind(
        store: Arc<dyn Store>,
        identity: Identity,
        listen: &str,
        timeout: Duration,
    ) -> Result<Self> {
        let listener = Listener::bind(listen)?;
        let client = Identity::from_seed(Address::of(&identity, String::new()).token)?.public_key();
        let hub = Hub::new(store, timeout)?;
        Ok(Self { listener, shared: Shared { hub, identity, client, timeout } })
    }

    /// Where it listens.
    pub fn socket_address(&self) -> Result<SocketAddr> {
        self.listener.socket_address()
    }

    /// Clients that are hung up on repeat their requests when a server is back.
    pub fn stopper(&self) -> Result<Stopper> {
        self.listener.stopper()
    }

    /// Serves until it is stopped, and the requests under way are done with the store.
    pub fn run(self) {
        let (hub, shared) = (self.shared.hub.clone(), self.shared);
        self.listener.run(move |socket, slot| shared.converse(socket, slot));
        hub.halt();
    }
}

fn failure(error: &Error) -> Reply {
    Reply::Failed { code: error.kind().exit_code(), message: error.to_string() }
}

impl Shared {
    fn converse(&self, socket: TcpStream, slot: &ConnectionSlot) -> io::Result<()> {
        let mut stream = TlsStream::accept(socket, &self.identity, Some(self.client))?;
        stream.silence = HANDSHAKE_TIME;
        let (hello, ..) = wire::receive::<Hello>(&mut stream, HANDSHAKE_TIME)?;
        if let Err(error) = check_version(&hello).and_then(|()| slot.admit()) {
            return wire::send(&mut stream, &failure(&error), &[]).map(drop);
        }
        let seat = self.hub.connect(hello.session);
        stream.silence = self.timeout;
        wire::send(&mut stream, &Reply::Done, &[])?;
        answer_all(&seat, &mut stream).inspect_err(|_| seat.cut_off())
    }
}

fn answer_all(seat: &HubConnection, stream: &mut TlsStream) -> io::Result<()> {
    loop {
        let (request, body, _) = wire::receive(stream, IDLE_TIME)?;
        if matches!(request, Request::Goodbye) {
            return Ok(());
        }
        let (reply, body) =
            answer(seat, request, &body).unwrap_or_else(|error| (failure(&error), Vec::new()));
        wire::send(stream, &reply, &body)?;
    }
}

fn check_version(hello: &Hello) -> Result<()> {
    if (hello.magic, hello.version) != (wire::MAGIC, wire::VERSION) {
        return Err(Error::other(format!(
            "it speaks version {} of the protocol, and not {}; upgrade the older Veilram",
            wire::VERSION,
            hello.version
        )));
    }
    Ok(())
}

pub(crate) fn answer(
    seat: &HubConnection,
    request: Request,
    body: &[u8],
) -> Result<(Reply, Vec<u8>)> {
    let require =
        |holds: bool| holds.then_some(()).ok_or(Error::other("the request is out of bounds"));
    let is_log = |object| matches!(object, Object::Log { .. });
    let (done, flag) = (|()| (Reply::Done, Vec::new()), |flag| (Reply::Flag(flag), Vec::new()));
    let news = |LogReply { is_appended, entries, root }| {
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
        Request::Goodbye => Ok(done(())),
    }
}
