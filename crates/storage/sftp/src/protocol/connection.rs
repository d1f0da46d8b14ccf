//! One connection, on which any number of threads have requests under way.

use std::collections::BTreeMap;
use std::io::{BufReader, Read, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use veilram_error::ErrorKind;

use super::packet::{Kind, PROTOCOL_VERSION, Reply, Request};
use crate::failure::{Attempt, Failure};
use crate::ssh::{Channel, Process, cannot_start};

pub(super) const FSYNC: &str = "fsync@openssh.com";
pub(super) const POSIX_RENAME: &str = "posix-rename@openssh.com";

pub(crate) struct Connection {
    state: Mutex<State>,
    process: Mutex<Option<Process>>,
    /// A thread of its own writes the packets, so that a full pipe holds nobody past the timeout.
    outbox: Sender<Vec<u8>>,
    extensions: OnceLock<Vec<String>>,
    timeout: Duration,
}

struct State {
    next_number: u32,
    waiting: BTreeMap<u32, Sender<Reply>>,
    heard_at: Instant,
    ended: Option<Failure>,
}

/// A request that was sent.
#[must_use]
pub(crate) struct Pending<T> {
    connection: Arc<Connection>,
    reply: Receiver<Reply>,
    decode: Box<dyn FnOnce(Reply) -> Attempt<T>>,
}

impl Connection {
    /// Greets the server. The connection ends once an answer is due and none comes for `timeout`.
    pub fn start(channel: Channel, timeout: Duration) -> Attempt<Arc<Self>> {
        let Channel { mut requests, replies, process } = channel;
        let (outbox, packets) = mpsc::channel::<Vec<u8>>();
        // The greeting and its answer have the version where other packets have their number.
        let state = State {
            next_number: PROTOCOL_VERSION,
            waiting: BTreeMap::new(),
            heard_at: Instant::now(),
            ended: None,
        };
        let connection = Arc::new(Self {
            state: Mutex::new(state),
            process: Mutex::new(Some(process)),
            outbox,
            extensions: OnceLock::new(),
            timeout,
        });
        let greeting = connection.send(Request::new(Kind::Init), Reply::extensions);
        let weak = Arc::downgrade(&connection);
        let write = move || packets.iter().try_for_each(|packet| requests.write_all(&packet));
        std::thread::Builder::new().spawn(write).map_err(cannot_start)?;
        std::thread::Builder::new().spawn(move || listen(&weak, replies)).map_err(cannot_start)?;
        let _ = connection.extensions.set(greeting.wait()?);
        match [FSYNC, POSIX_RENAME].into_iter().find(|name| !connection.offers(name)) {
            Some(name) => Err(Failure::Fatal(
                ErrorKind::Other,
                format!("the server lacks the extension {name}, without which a crash loses data"),
            )),
            None => Ok(connection),
        }
    }

    pub(super) fn offers(&self, extension: &str) -> bool {
        self.extensions.get().is_some_and(|names| names.iter().any(|name| name == extension))
    }

    pub fn has_ended(&self) -> bool {
        self.state.lock().ended.is_some()
    }

    pub(super) fn send<T>(
        self: &Arc<Self>,
        request: Request,
        decode: impl FnOnce(Reply) -> Attempt<T> + 'static,
    ) -> Pending<T> {
        let (sender, reply) = mpsc::channel();
        let mut state = self.state.lock();
        if state.ended.is_none() {
            let number = state.next_number;
            state.next_number = number.wrapping_add(1);
            state.waiting.insert(number, sender);
            // If the writer has stopped, the listener is about to find the connection closed.
            let _ = self.outbox.send(request.numbered(number));
        }
        Pending { connection: self.clone(), reply, decode: Box::new(decode) }
    }

    /// Fails all requests, and returns the first cause that was given for that.
    fn end(&self, cause: Failure) -> Failure {
        let mut state = self.state.lock();
        let cause = state.ended.get_or_insert(cause).clone();
        state.waiting.clear();
        drop(state);
        *self.process.lock() = None;
        cause
    }

    fn deliver(&self, reply: Reply) -> Attempt<()> {
        let mut state = self.state.lock();
        // Answers to later requests must not keep one that is never answered waiting for ever.
        if state.waiting.keys().next() == Some(&reply.number) {
            state.heard_at = Instant::now();
        }
        let waiter = state.waiting.remove(&reply.number).ok_or_else(Failure::garbled)?;
        // Not every answer is waited for.
        let _ = waiter.send(reply);
        Ok(())
    }
}

fn listen(connection: &Weak<Connection>, replies: impl Read) {
    let mut replies = BufReader::with_capacity(64 << 10, replies);
    loop {
        let received = Reply::receive(&mut replies);
        let Some(connection) = connection.upgrade() else { return };
        let delivered = received.and_then(|reply| match reply {
            Some(reply) => connection.deliver(reply),
            None => {
                let process = connection.process.lock().take();
                Err(process.map_or_else(Failure::garbled, |process| process.cause_of_end()))
            }
        });
        if let Err(cause) = delivered {
            connection.end(cause);
            return;
        }
    }
}

impl<T> Pending<T> {
    pub fn wait(self) -> Attempt<T> {
        let timeout = self.connection.timeout;
        let mut left = timeout;
        loop {
            match self.reply.recv_timeout(left) {
                Ok(reply) => return (self.decode)(reply),
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {
                    left = timeout.saturating_sub(self.connection.state.lock().heard_at.elapsed());
                    if left.is_zero() {
                        break;
                    }
                }
            }
        }
        Err(self.connection.end(Failure::Cut(format!("the server was silent for {timeout:?}"))))
    }
}
