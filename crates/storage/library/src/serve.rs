//! The gateway's side of a reader's connection. TLS ends here, inside the trusted part, so a reply
//! is sealed to the one reader that proved its key.

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use veilram_error::{Error, ErrorKind, Result};
use veilram_tls::{ConnectionSlot, Identity, Listener, PublicKey, TlsStream};

use crate::format::{ErrorCode, Reply, Request};
use crate::gateway::FetchPart;
use crate::{Gateway, PrivateFolder};

const MAX_CONNECTIONS_EACH: usize = 256;
/// This is generous, because a burst of clients can be slow. The listener limits how many strangers
/// are connected.
const HANDSHAKE_TIME: Duration = Duration::from_secs(60);
const IDLE_TIME: Duration = Duration::from_secs(600);

/// What the threads of all connections share.
struct ReaderService {
    gateway: Arc<Gateway>,
    folder: PrivateFolder,
    identity: Identity,
    timeout: Duration,
    /// How many connections each reader has.
    connections: Mutex<HashMap<PublicKey, usize>>,
}

/// Answers readers until the listener is stopped. One may stop reading for `timeout`.
pub fn serve(
    listener: Listener,
    gateway: Arc<Gateway>,
    folder: PrivateFolder,
    timeout: Duration,
) -> Result<()> {
    let identity = folder.identity()?;
    let service =
        ReaderService { gateway, folder, identity, timeout, connections: Mutex::default() };
    listener.run(move |socket, slot| service.serve_reader(socket, slot));
    Ok(())
}

fn refuse(stream: &mut TlsStream, error: &Error) -> io::Result<()> {
    Reply::Failed { code: ErrorCode::of(error.kind()), message: error.to_string() }.send(stream)
}

impl ReaderService {
    fn serve_reader(&self, socket: TcpStream, slot: &ConnectionSlot) -> io::Result<()> {
        let mut stream = TlsStream::accept(socket, &self.identity, None)?;
        stream.deadline = Some(Instant::now() + HANDSHAKE_TIME);
        let request = Request::receive(&mut stream)?;
        let reader = stream.peer_key().ok_or(io::ErrorKind::PermissionDenied)?;
        if let Err(error) = self
            .check_allowed(reader)
            .and_then(|()| slot.admit())
            .and_then(|()| self.count_connection(reader))
        {
            return refuse(&mut stream, &error);
        }
        stream.deadline = None;
        let outcome = self.answer_all(&mut stream, reader, request);
        self.connections.lock().entry(reader).and_modify(|count| *count -= 1);
        outcome
    }

    fn count_connection(&self, reader: PublicKey) -> Result<()> {
        let mut connections = self.connections.lock();
        let count = connections.entry(reader).or_default();
        if *count == MAX_CONNECTIONS_EACH {
            let why = format!("a reader may have {MAX_CONNECTIONS_EACH} connections at once");
            return Err(Error::new(ErrorKind::Unreachable, why));
        }
        *count += 1;
        Ok(())
    }

    fn check_allowed(&self, reader: PublicKey) -> Result<()> {
        match self.folder.is_allowed(reader) {
            true => Ok(()),
            false => Err(Error::new(
                ErrorKind::Unauthorized,
                format!(
                    "{reader} is not a reader of this library; ask its owner to allow that key"
                ),
            )),
        }
    }

    fn answer_all(
        &self,
        stream: &mut TlsStream,
        reader: PublicKey,
        mut request: Result<Request>,
    ) -> io::Result<()> {
        let mut block = Vec::new();
        loop {
            stream.silence = self.timeout;
            let mut is_cut_off = false;
            let mut send = |parts: &[&[u8]]| {
                // This is checked before every message, so that a revocation ends a fetch at once.
                self.check_allowed(reader)?;
                let sent = parts
                    .iter()
                    .try_for_each(|part| stream.write_all(part))
                    .and_then(|()| stream.flush());
                sent.inspect_err(|_| is_cut_off = true)
                    .map_err(|cause| Error::io("cannot reach the reader", cause))
            };
            let answered =
                self.check_allowed(reader).and(request).and_then(|request| match request {
                    Request::Hello => send(&[&Reply::Welcome.encode()]),
                    Request::List => send(&[&self.gateway.listing()]),
                    Request::Get { name, with_folders } => self.gateway.fetch(
                        &name,
                        with_folders,
                        &mut block,
                        &mut |part| match part {
                            FetchPart::Wait => send(&[&Reply::Wait.encode()]),
                            FetchPart::Listing(encoded) => send(&[encoded]),
                            FetchPart::Start(start) => send(&[&Reply::Start(start).encode()]),
                            FetchPart::Block(bytes) => send(&[&Reply::Block.encode(), bytes]),
                        },
                    ),
                });
            match answered {
                // Half a message may have been sent, so no other can follow it.
                Err(error) if is_cut_off => return Err(io::Error::other(error)),
                Err(error) if error.kind() == ErrorKind::Unauthorized => {
                    return refuse(stream, &error);
                }
                Err(error) => refuse(stream, &error)?,
                Ok(()) => {}
            }
            stream.silence = IDLE_TIME;
            request = Request::receive(stream)?;
        }
    }
}
