//! Byte streams that never block: TLS over TCP, or a socket pair within the process.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::Connection;

use crate::PublicKey;

const BUFFER_BYTES: usize = 256 << 10;

/// A stream whose `read`, `write` and `flush` fail with `WouldBlock` in place of waiting.
pub enum Pipe {
    /// One end of a socket pair.
    Plain(BufReader<UnixStream>),
    /// TLS over TCP.
    Tls(Box<Tls>),
}

/// A TLS session with its socket.
pub struct Tls {
    /// rustls reads 4 KiB at a time, which without a buffer is a system call each.
    socket: BufReader<TcpStream>,
    session: Connection,
}

impl Pipe {
    /// Makes two connected ends within this process.
    pub fn pair() -> io::Result<[Self; 2]> {
        let (a, b) = UnixStream::pair()?;
        a.set_nonblocking(true).and(b.set_nonblocking(true))?;
        Ok([a, b].map(|end| Self::Plain(BufReader::new(end))))
    }

    /// Wraps a socket in TLS. The handshake takes place as the pipe is read and written.
    pub fn tls(socket: TcpStream, mut session: Connection) -> io::Result<Self> {
        socket.set_nonblocking(true).and(socket.set_nodelay(true))?;
        session.set_buffer_limit(Some(BUFFER_BYTES));
        let socket = BufReader::with_capacity(BUFFER_BYTES, socket);
        Ok(Self::Tls(Box::new(Tls { socket, session })))
    }

    /// Returns the key that the other end has proved, once the handshake is over.
    pub fn peer_key(&self) -> Option<PublicKey> {
        match self {
            Self::Tls(tls) if !tls.session.is_handshaking() => {
                PublicKey::from_spki(tls.session.peer_certificates()?.first()?)
            }
            _ => None,
        }
    }

    /// Whether the other end has closed, even behind unread input. Not all systems can tell.
    pub fn has_hung_up(&self) -> bool {
        #[cfg(target_os = "linux")]
        let events = PollFlags::RDHUP;
        #[cfg(not(target_os = "linux"))]
        let events = PollFlags::empty();
        poll(&mut [PollFd::new(self, events)], Some(&Timespec::default())) == Ok(1)
    }

    /// Whether bytes that were written still wait for the socket.
    pub fn holds_output(&self) -> bool {
        matches!(self, Self::Tls(tls) if tls.session.wants_write())
    }

    /// Tells the other end that nothing more will be written.
    pub fn end_output(&self) {
        let _ = match self {
            Self::Plain(socket) => socket.get_ref().shutdown(Shutdown::Write),
            Self::Tls(tls) => tls.socket.get_ref().shutdown(Shutdown::Write),
        };
    }
}

impl AsFd for Pipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Plain(socket) => socket.get_ref().as_fd(),
            Self::Tls(tls) => tls.socket.get_ref().as_fd(),
        }
    }
}

impl Read for Pipe {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let Tls { socket, session } = match self {
            Self::Plain(socket) => return socket.read(bytes),
            Self::Tls(tls) => &mut **tls,
        };
        loop {
            match session.reader().read(bytes) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
                other => return other,
            }
            // The buffer stays untouched until a key is proved, so a stranger costs little memory.
            match session.is_handshaking() {
                true => session.read_tls(socket.get_mut())?,
                false => session.read_tls(socket)?,
            };
            if let Err(cause) = session.process_new_packets() {
                // The alert tells the other end why.
                let _ = session.write_tls(socket.get_mut());
                return Err(io::Error::new(ErrorKind::InvalidData, cause));
            }
        }
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        match self {
            Self::Plain(socket) => socket.get_mut().write(bytes),
            Self::Tls(tls) => tls.session.writer().write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Self::Tls(tls) = self {
            while tls.session.wants_write() {
                tls.session.write_tls(tls.socket.get_mut())?;
            }
        }
        Ok(())
    }
}
