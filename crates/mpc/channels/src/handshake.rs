//! Opening one connection between two parties.

use std::io::{self, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use rustix::net::sockopt::set_socket_linger;
use veilram_error::{Error, Result};
use veilram_tls::Pipe;

use crate::connection::{must_wait, try_read};
use crate::format::Hello;

/// Connects to the first address of `HOST:PORT` that answers.
pub(crate) fn reach(address: &str, within: Duration) -> io::Result<TcpStream> {
    let candidates: Vec<_> = address.to_socket_addrs()?.collect();
    let each = (within / candidates.len().max(1) as u32).max(Duration::from_millis(1));
    let none = Err(io::ErrorKind::AddrNotAvailable.into());
    let attempt =
        |last: io::Result<_>, next| last.or_else(|_| TcpStream::connect_timeout(next, each));
    candidates.iter().fold(none, attempt).and_then(refuse_own_socket)
}

/// Dialling a free port of one's own machine can connect a socket to itself.
fn refuse_own_socket(socket: TcpStream) -> io::Result<TcpStream> {
    if socket.local_addr()? != socket.peer_addr()? {
        return Ok(socket);
    }
    // An orderly close would hold the port for a minute, and its party could not listen again.
    set_socket_linger(&socket, Some(Duration::ZERO))?;
    Err(io::ErrorKind::ConnectionRefused.into())
}

/// A connection whose ends have not yet both proved their keys and said hello.
pub(crate) struct Handshake {
    pub pipe: Pipe,
    hello: [u8; Hello::BYTES],
    read: usize,
}

impl Handshake {
    pub fn start(
        socket: TcpStream,
        session: Result<rustls::Connection, rustls::Error>,
    ) -> io::Result<Self> {
        let mut pipe = Pipe::tls(socket, session.map_err(io::Error::other)?)?;
        // rustls keeps this back until the other end has proved its key.
        pipe.write_all(&Hello::CURRENT.encode())?;
        Ok(Self { pipe, hello: Default::default(), read: 0 })
    }

    /// Reads and writes what it can without waiting. Returns whether both hellos have passed.
    pub fn advance(&mut self) -> io::Result<bool> {
        if self.read < Hello::BYTES {
            self.read += try_read(&mut self.pipe, &mut self.hello[self.read..])?;
        }
        match self.pipe.flush() {
            Err(cause) if must_wait(&cause) => Ok(false),
            flushed => flushed.map(|()| self.read == Hello::BYTES),
        }
    }

    /// Checks the hello of the peer called `name`.
    pub fn finish(self, name: &str) -> Result<Pipe> {
        let ours = Hello::CURRENT.version;
        match Hello::decode(self.hello) {
            Some(Hello { version }) if version == ours => Ok(self.pipe),
            Some(Hello { version: theirs }) => Err(Error::invalid(format!(
                "{name} speaks version {theirs} of the protocol, and this party version {ours}; \
                 run the same release everywhere"
            ))),
            None => Err(Error::tampered(format!("{name} does not speak Veilram's protocol"))),
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::{SocketAddr, TcpListener};

    use rustix::net::{AddressFamily, SocketType, bind, connect, socket};

    use super::*;

    #[test]
    fn a_socket_that_reached_itself_leaves_the_port_free() {
        let socket = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        bind(&socket, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
        let socket = TcpStream::from(socket);
        let address = socket.local_addr().unwrap();
        connect(&socket, &address).unwrap();
        assert!(refuse_own_socket(socket).is_err());
        TcpListener::bind(address).unwrap();
    }
}
