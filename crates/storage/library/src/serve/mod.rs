//! The gateway's side of a reader's connection. TLS ends here, inside the trusted part, so a reply
//! is sealed to the one reader that proved its key.

mod attested;
mod page;
mod requests;
mod session;

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use veilram_error::Result;
use veilram_tls::{ConnectionSlot, Identity, Listener, TlsStream};

pub use self::attested::AttestedGateway;
pub use self::page::serve_page;
use self::requests::{Conversation, not_attested, refuse};
use self::session::Sessions;
use crate::format::{Reply, Request};
use crate::gateway::Gateway;

const MAX_CONNECTIONS_EACH: usize = 256;
/// This is generous, because a burst of clients can be slow. The listener limits how many strangers
/// are connected.
const HANDSHAKE_TIME: Duration = Duration::from_secs(60);

enum Backing {
    Plain(Arc<Gateway>),
    Attested(Arc<AttestedGateway>),
}

/// What the threads of all connections share.
struct ReaderService {
    backing: Backing,
    identity: Identity,
    timeout: Duration,
    sessions: Arc<Sessions>,
}

/// Answers readers until the listener is stopped. One may stop reading for `timeout`.
pub fn serve(listener: Listener, gateway: Arc<Gateway>, timeout: Duration) -> Result<()> {
    let identity = gateway.folder()?.identity()?;
    run(listener, Backing::Plain(gateway), identity, timeout);
    Ok(())
}

/// The same for an attested gateway, which also answers its owner.
pub fn serve_attested(listener: Listener, gateway: Arc<AttestedGateway>, timeout: Duration) {
    let identity = gateway.identity.clone();
    run(listener, Backing::Attested(gateway), identity, timeout);
}

fn run(listener: Listener, backing: Backing, identity: Identity, timeout: Duration) {
    let sessions = Sessions::new(MAX_CONNECTIONS_EACH);
    let service = ReaderService { backing, identity, timeout, sessions };
    listener.run(move |socket, slot| service.converse(socket, slot));
}

impl ReaderService {
    fn converse(&self, socket: TcpStream, slot: &ConnectionSlot) -> io::Result<()> {
        let mut stream = TlsStream::accept(socket, &self.identity, None)?;
        stream.deadline = Some(Instant::now() + HANDSHAKE_TIME);
        let request = Request::receive(&mut stream)?;
        let peer = stream.peer_key().ok_or(io::ErrorKind::PermissionDenied)?;
        let gateway = match (&self.backing, &request) {
            (Backing::Attested(attested), Ok(Request::Credentials { nonce })) => {
                return match attested.credentials(*nonce) {
                    Ok(credentials) => Reply::Credentials(credentials.into()).send(&mut stream),
                    Err(error) => refuse(&mut stream, error),
                };
            }
            (Backing::Attested(attested), Ok(Request::Provision)) => {
                stream.silence = self.timeout;
                return match slot.admit().and_then(|()| attested.take_provision(peer, &mut stream))
                {
                    Ok(files) => Reply::Done { files }.send(&mut stream),
                    Err(error) => refuse(&mut stream, error),
                };
            }
            (Backing::Attested(attested), _) => attested.gateway(),
            (_, Ok(Request::Credentials { .. } | Request::Provision)) => Err(not_attested()),
            (Backing::Plain(gateway), _) => Ok(gateway.clone()),
        };
        let session = gateway.and_then(|gateway| self.sessions.open(&gateway, peer));
        match session.and_then(|session| slot.admit().map(|()| session)) {
            Ok(mut session) => {
                stream.deadline = None;
                Conversation::run(&mut session, &mut stream, request, self.timeout)
            }
            Err(error) => refuse(&mut stream, error),
        }
    }
}
