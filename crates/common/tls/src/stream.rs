//! A blocking TLS stream between a client and a server that pin each other's key.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::pins::Pins;
use crate::pipe::Pipe;
use crate::{Identity, PublicKey};

/// A blocking TLS stream, whose handshake takes place as it is read and written. No byte is read
/// from, or sent to, a peer that has not proved its key. A key that either side refuses is a
/// `PermissionDenied`.
pub struct TlsStream {
    pipe: Pipe,
    /// How long the peer may be silent.
    pub silence: Duration,
    /// When to give up, even on a peer that is not silent.
    pub deadline: Option<Instant>,
}

impl TlsStream {
    /// Starts the client's end, which accepts only the key `server`.
    pub fn connect(socket: TcpStream, own: &Identity, server: PublicKey) -> io::Result<Self> {
        Self::new(socket, Pins::new(vec![server]).client(own))
    }

    /// Starts the server's end. Without a `client` any key gets through, and [`Self::peer_key`]
    /// tells which it was.
    pub fn accept(
        socket: TcpStream,
        own: &Identity,
        client: Option<PublicKey>,
    ) -> io::Result<Self> {
        Self::new(socket, Pins::new(client.map(|key| vec![key])).server(own))
    }

    /// Returns the key that the peer has proved, once something was read.
    pub fn peer_key(&self) -> Option<PublicKey> {
        self.pipe.peer_key()
    }

    fn new(socket: TcpStream, tls: Result<rustls::Connection, rustls::Error>) -> io::Result<Self> {
        let pipe = Pipe::tls(socket, tls.map_err(io::Error::other)?)?;
        Ok(Self { pipe, silence: Duration::MAX, deadline: None })
    }

    fn wait(&self, mut events: PollFlags) -> io::Result<()> {
        events.set(PollFlags::OUT, self.pipe.holds_output());
        let left = self.deadline.map(|end| end.saturating_duration_since(Instant::now()));
        let limit = Timespec::try_from(left.map_or(self.silence, |left| left.min(self.silence)));
        match poll(&mut [PollFd::new(&self.pipe, events)], limit.ok().as_ref()) {
            Ok(0) => Err(ErrorKind::TimedOut.into()),
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(cause) => Err(cause.into()),
        }
    }

    fn in_time(&self) -> io::Result<()> {
        let is_late = self.deadline.is_some_and(|end| end < Instant::now());
        if is_late { Err(ErrorKind::TimedOut.into()) } else { Ok(()) }
    }
}

/// Connects to a server at `HOST:PORT`, which may then be silent for `timeout`. Without a `server` any key
/// gets through, and [`TlsStream::peer_key`] tells which it was.
pub fn dial(
    host: &str,
    own: &Identity,
    server: impl Into<Option<PublicKey>>,
    timeout: Duration,
) -> io::Result<TlsStream> {
    // A process's first hello seeds the random generator, which takes tens of milliseconds. It is
    // made first, or many clients on one machine would use up the server's time for a handshake.
    let tls = Pins::new(server.into().map(|key| vec![key])).client(own);
    let mut socket = Err(io::Error::other("its name has no address"));
    for candidate in host.to_socket_addrs().map_err(io::Error::other)? {
        socket = socket.or_else(|_| TcpStream::connect_timeout(&candidate, timeout));
    }
    TlsStream::new(socket?, tls).map(|stream| TlsStream { silence: timeout, ..stream })
}

/// Whether an error says only that the peer has closed the connection.
pub fn is_hang_up(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset)
}

/// Turns TLS's errors about keys into a `PermissionDenied` that says which side refused.
fn name_refusal(cause: io::Error) -> io::Error {
    use rustls::AlertDescription::{AccessDenied, BadCertificate, CertificateUnknown};
    match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            io::Error::new(ErrorKind::PermissionDenied, "it has another key than the address names")
        }
        Some(rustls::Error::AlertReceived(AccessDenied | BadCertificate | CertificateUnknown)) => {
            io::Error::new(ErrorKind::PermissionDenied, "it refuses the address's token")
        }
        _ => cause,
    }
}

impl Read for TlsStream {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        loop {
            self.in_time()?;
            match self.pipe.read(bytes) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome.map_err(name_refusal),
            }
            // If this fails, the next read says why.
            let _ = self.pipe.flush();
            self.wait(PollFlags::IN)?;
        }
    }
}

impl Write for TlsStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        self.pipe.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        loop {
            self.in_time()?;
            match self.pipe.flush() {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => self.wait(PollFlags::OUT)?,
                outcome => return outcome,
            }
        }
    }
}
