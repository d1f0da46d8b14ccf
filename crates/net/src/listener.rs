//! A server's socket, with a thread for each connection.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use veilram_base::{Error, ErrorKind, Result};

const MAX_CLIENTS: usize = 1024;
/// Connections that have not proved a key yet. A new one pushes the oldest out, so that strangers
/// who say nothing keep nobody away.
const MAX_STRANGERS: usize = 128;

/// By the order in which they came.
#[derive(Default)]
struct Sockets {
    strangers: BTreeMap<u64, TcpStream>,
    clients: BTreeMap<u64, TcpStream>,
    is_stopped: bool,
}

/// Bound to its port.
pub struct Listener(TcpListener, Arc<Mutex<Sockets>>);

/// Ends a server from another thread.
pub struct Stopper(Listener);

/// One connection's place among the strangers, or the clients.
pub struct Visit(u64, Arc<Mutex<Sockets>>);

impl Listener {
    /// To `HOST:PORT`.
    pub fn bind(listen: &str) -> Result<Self> {
        let socket = TcpListener::bind(listen).map_err(|cause| match cause.kind() {
            io::ErrorKind::InvalidInput => Error::invalid(format!("{listen:?} is not HOST:PORT")),
            _ => Error::other(format!("cannot listen on {listen}: {cause}")),
        })?;
        Ok(Self(socket, Arc::default()))
    }

    /// Where it listens.
    pub fn socket_address(&self) -> Result<SocketAddr> {
        self.0.local_addr().map_err(|cause| Error::io("cannot tell the port", cause))
    }

    /// See [`Stopper::stop`].
    pub fn stopper(&self) -> Result<Stopper> {
        let socket = self.0.try_clone().map_err(|cause| Error::io("cannot listen", cause))?;
        Ok(Stopper(Self(socket, self.1.clone())))
    }

    /// Accepts until it is stopped.
    pub fn run(
        self,
        converse: impl Fn(TcpStream, &Visit) -> io::Result<()> + Send + Sync + 'static,
    ) {
        let converse = Arc::new(converse);
        for (number, socket) in (0..).zip(self.0.incoming()) {
            let mut sockets = self.1.lock();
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
            let (converse, visit) = (converse.clone(), Visit(number, self.1.clone()));
            let serve = move || {
                let _ = converse(socket, &visit);
                visit.end();
            };
            if std::thread::Builder::new().name("veilram-client".into()).spawn(serve).is_ok() {
                sockets.strangers.insert(number, copy);
            }
        }
    }
}

fn hang_up(socket: &TcpStream) {
    let _ = socket.shutdown(Shutdown::Both);
}

impl Stopper {
    /// Hangs up on everybody.
    pub fn stop(&self) {
        let Listener(socket, sockets) = &self.0;
        let mut sockets = sockets.lock();
        sockets.is_stopped = true;
        sockets.strangers.values().chain(sockets.clients.values()).for_each(hang_up);
        let _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Both);
    }
}

impl Visit {
    /// Makes a client of the stranger, if there is room.
    pub fn admit(&self) -> Result<()> {
        let mut sockets = self.1.lock();
        if sockets.clients.len() >= MAX_CLIENTS {
            let message = format!("the server has {MAX_CLIENTS} connections, and takes no more");
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        let socket = sockets.strangers.remove(&self.0);
        sockets.clients.extend(socket.map(|socket| (self.0, socket)));
        Ok(())
    }

    fn end(self) {
        // Closing a socket with unread bytes would destroy the alert that says why.
        let stranger = self.1.lock().strangers.get(&self.0).map(TcpStream::try_clone);
        if let Some(Ok(mut socket)) = stranger {
            let _ = (socket.shutdown(Shutdown::Write).and_then(|()| socket.set_nonblocking(false)))
                .and_then(|()| socket.set_read_timeout(Some(Duration::from_secs(1))))
                .and_then(|()| socket.read(&mut [0; 4096]));
        }
        let mut sockets = self.1.lock();
        sockets.strangers.remove(&self.0);
        sockets.clients.remove(&self.0);
    }
}
