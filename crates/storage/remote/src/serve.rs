//! `vault serve`: a thread for each connection, in front of a [`Hub`].

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use veilram_crypto::{PublicBytes, verify};
use veilram_error::{Error, Result};
use veilram_store::Store;
use veilram_tls::{
    ConnectionCounts, ConnectionSlot, Identity, Listener, PublicKey, Stopper, TlsStream,
};
use veilram_vault::server::{Fetch, Hub, HubConnection, LogReply, Object, SessionId, VaultServer};

use crate::format::{
    DEMANDS_PROOF, ErrorCode, Hello, MAGIC, MAX_BODY, MAX_READS, ObjectRange, Reply, Request,
    VERSION, proof_message,
};
use crate::{Address, wire};

/// This is generous, because a burst of clients can be slow. The listener limits how many strangers
/// are connected.
const HANDSHAKE_TIME: Duration = Duration::from_secs(60);
const IDLE_TIME: Duration = Duration::from_secs(600);
const MAX_ROOT_SIZE: usize = 1 << 20;
const MAX_SLOT_SIZE: u32 = 2 << 20;

/// A vault's server, bound to its port.
pub struct Server {
    listener: Listener,
    service: VaultService,
}

/// What the threads of all connections share.
struct VaultService {
    hub: Arc<Hub>,
    identity: Identity,
    /// The key that follows from the token, which every client has to prove.
    client: PublicKey,
    timeout: Duration,
}

impl Server {
    /// Starts to listen. A client may be silent within a message for `timeout`.
    pub fn bind(
        store: Arc<dyn Store>,
        identity: Identity,
        listen: &str,
        timeout: Duration,
    ) -> Result<Self> {
        let listener = Listener::bind(listen)?;
        let client = Identity::from_seed(Address::of(&identity, String::new()).token)?.public_key();
        let hub = Hub::new(store, timeout)?;
        Ok(Self { listener, service: VaultService { hub, identity, client, timeout } })
    }

    /// Returns the address on which the server listens.
    pub fn socket_address(&self) -> Result<SocketAddr> {
        self.listener.socket_address()
    }

    /// Returns the counts of its connections.
    pub fn counts(&self) -> Arc<ConnectionCounts> {
        self.listener.counts()
    }

    /// Returns what stops the server. Clients that are cut off repeat their requests when a server
    /// is back.
    pub fn stopper(&self) -> Result<Stopper> {
        self.listener.stopper()
    }

    /// Serves until it is stopped, and the requests under way are done with the store.
    pub fn run(self) {
        let service = self.service;
        let hub = service.hub.clone();
        self.listener.run(move |socket, slot| service.serve_client(socket, slot));
        hub.halt();
    }
}

impl VaultService {
    fn serve_client(&self, socket: TcpStream, slot: &ConnectionSlot) -> io::Result<()> {
        let mut stream = TlsStream::accept(socket, &self.identity, Some(self.client))?;
        stream.silence = HANDSHAKE_TIME;
        let (hello, ..) = wire::receive_if::<Hello>(&mut stream, HANDSHAKE_TIME, |_| false)?;
        let mut client =
            Client { service: self, slot, session: hello.session, proved: None, connection: None };
        // A store that cannot be read is reported at the first request.
        let is_open = self.hub.access_key().is_ok_and(|key| key.is_none());
        let admitted = check_version(&hello)
            .and_then(|()| if is_open { client.admit().map(drop) } else { Ok(()) });
        if let Err(error) = admitted {
            wire::send(&mut stream, &Reply::failed(&error), &[])?;
            return Err(io::Error::other(error));
        }
        stream.silence = self.timeout;
        wire::send(&mut stream, &Reply::Done, &[DEMANDS_PROOF])?;
        let outcome = client.answer_all(&mut stream);
        if let (Err(_), Some(connection)) = (&outcome, client.connection) {
            connection.cut_off();
        }
        outcome
    }
}

/// The other end of one connection. Without the vault's access key it stays a stranger, who gets the root
/// and nothing else.
struct Client<'a> {
    service: &'a VaultService,
    slot: &'a ConnectionSlot,
    session: SessionId,
    proved: Option<PublicBytes>,
    connection: Option<HubConnection>,
}

impl Client<'_> {
    fn admit(&mut self) -> Result<&HubConnection> {
        match self.connection.take() {
            Some(connection) => Ok(self.connection.insert(connection)),
            None => self
                .slot
                .admit()
                .map(|()| &*self.connection.insert(self.service.hub.connect(self.session))),
        }
    }

    fn has_proved(&self, access_key: Option<PublicBytes>) -> bool {
        access_key.is_none() || access_key == self.proved
    }

    fn may_stay(&self) -> bool {
        self.service.hub.access_key().is_ok_and(|key| self.has_proved(key))
    }

    fn answer_all(&mut self, stream: &mut TlsStream) -> io::Result<()> {
        loop {
            // A stranger's body takes no memory.
            let mut may_ask = Ok(false);
            let (request, body, _) = wire::receive_if(stream, IDLE_TIME, |_| {
                may_ask = self.service.hub.access_key().map(|key| self.has_proved(key));
                matches!(may_ask, Ok(true))
            })?;
            if matches!(request, Request::Goodbye) {
                return Ok(());
            }
            let is_stranger = matches!(may_ask, Ok(false));
            let (reply, body) = self
                .answer(request, &body, may_ask)
                .unwrap_or_else(|error| (Reply::failed(&error), Vec::new()));
            wire::send(stream, &reply, &body)?;
            // A revoked member must not keep the places of those who are admitted.
            if is_stranger && self.connection.is_some() && !self.may_stay() {
                return Err(io::Error::other("it is no longer a member"));
            }
        }
    }

    fn answer(
        &mut self,
        request: Request,
        body: &[u8],
        may_ask: Result<bool>,
    ) -> Result<(Reply, Vec<u8>)> {
        use Request::{Append, Commit, Cut, Remove, Write};
        let VaultService { hub, identity, .. } = self.service;
        let is_change =
            matches!(request, Append(_) | Commit { .. } | Cut { .. } | Remove(_) | Write(_));
        match request {
            Request::Root => Ok((Reply::Done, hub.root()?)),
            Request::Prove { access_key, signature } => {
                let message = proof_message(identity.public_key(), self.session);
                self.proved = verify(&access_key, &message, &signature).ok().map(|()| access_key);
                Ok((Reply::Done, Vec::new()))
            }
            // The key may have changed while the body came.
            request if may_ask? && (!is_change || self.has_proved(hub.latest_access_key()?)) => {
                answer(self.admit()?, request, body)
            }
            _ => {
                let message =
                    "only a member of this vault may use it; an older Veilram has to be upgraded"
                        .into();
                Ok((Reply::Failed { code: ErrorCode::UNPROVED, message }, Vec::new()))
            }
        }
    }
}

fn check_version(hello: &Hello) -> Result<()> {
    if (hello.magic, hello.version) != (MAGIC, VERSION) {
        return Err(Error::other(format!(
            "it speaks version {} of the protocol, and not {}; upgrade the older Veilram",
            VERSION, hello.version
        )));
    }
    Ok(())
}

/// Carries out one request, and returns the reply with its body. A client has the token, but may
/// still send anything, so every size is checked first.
pub(crate) fn answer(
    connection: &HubConnection,
    request: Request,
    body: &[u8],
) -> Result<(Reply, Vec<u8>)> {
    let is_log = |object| matches!(object, Object::Log { .. });
    let done = |()| (Reply::Done, Vec::new());
    let flag = |flag| (Reply::Flag(flag), Vec::new());
    let log_reply = |LogReply { is_appended, entries, root }| {
        (
            Reply::Log { is_appended, has_entries: entries.is_some(), root },
            entries.unwrap_or_default(),
        )
    };
    match request {
        Request::Root => Ok((Reply::Done, connection.root()?)),
        Request::CheckVacant => connection.check_vacant().map(done),
        Request::Commit { expected } => {
            require(body.len() <= MAX_ROOT_SIZE)?;
            connection.commit(expected.as_deref(), body).map(flag)
        }
        Request::Append(at) => {
            require(is_log(at.log)).and_then(|()| connection.append(at, body)).map(log_reply)
        }
        Request::Follow { at, wait_ms } => {
            connection.follow(at, Duration::from_millis(wait_ms.into())).map(log_reply)
        }
        Request::Cut { at, torn } => {
            require(is_log(at.log)).and_then(|()| connection.cut(at, torn)).map(done)
        }
        Request::Probe(ranges) => {
            let total: u64 = ranges.iter().map(|range| u64::from(range.length)).sum();
            require(ranges.len() <= MAX_READS && total <= MAX_BODY as u64)?;
            let mut bytes = vec![0; total as usize];
            let mut fetches = Vec::new();
            ranges.into_iter().fold(
                &mut bytes[..],
                |rest, ObjectRange { object, offset, length }| {
                    let (buffer, rest) = rest.split_at_mut(length as usize);
                    fetches.push(Fetch { object, offset, buffer });
                    rest
                },
            );
            connection.probe(&mut fetches).map(|()| (Reply::Done, bytes))
        }
        Request::Sums { slots, slot_size, queries } => {
            require((1..=slots.len()).contains(&(queries as usize)))?;
            let count = (slots.len() / queries as usize).min(u8::MAX.into()) as u8;
            sums(connection, &slots, slot_size, &vec![count; queries as usize])
        }
        Request::UnevenSums { slots, slot_size, counts } => {
            sums(connection, &slots, slot_size, &counts)
        }
        Request::Write(object) => {
            require(object != Object::Root && !is_log(object))?;
            connection.write(object, body).map(done)
        }
        Request::Size(object) => Ok((Reply::Size(connection.size(object)?), Vec::new())),
        Request::Groups => Ok((Reply::Groups(connection.groups()?), Vec::new())),
        Request::Remove(group) => connection.remove(group).map(done),
        Request::IsAlone => Ok(flag(connection.is_alone())),
        Request::HasEnded(session) => Ok(flag(connection.has_ended(session))),
        Request::Goodbye | Request::Prove { .. } => Ok(done(())),
    }
}

fn require(holds: bool) -> Result<()> {
    holds.then_some(()).ok_or(Error::other("the request is out of bounds"))
}

fn sums(
    connection: &dyn VaultServer,
    slots: &[(Object, u64)],
    slot_size: u32,
    counts: &[u8],
) -> Result<(Reply, Vec<u8>)> {
    let total = u64::from(slot_size) * counts.len() as u64;
    require((1..=MAX_BODY as u64).contains(&total) && slot_size <= MAX_SLOT_SIZE)?;
    let counted: usize = counts.iter().map(|&count| usize::from(count)).sum();
    require((1..=MAX_READS).contains(&slots.len()) && counted == slots.len())?;
    let mut sums = vec![0; total as usize];
    connection.probe_sums(slots, counts, &mut sums).map(|()| (Reply::Done, sums))
}
