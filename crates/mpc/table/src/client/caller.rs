//! Calling all three servers until they answer the same attempt.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use hyper::Method;
use parking_lot::Mutex;
use veilram_error::{Error, ErrorKind, Result};
use veilram_system::files::cannot;

use super::config;
use super::failure::CallError;
use super::once::send_at_most_once;
use super::parts::fresh;
use super::transport::{ConnectionSet, Endpoint, RequestHead};
use crate::format::{Attempt, AttemptId, Description, Position, RequestId};

/// The pauses between attempts. The jitter makes each up to twice as long, so that clients that
/// have failed together do not all come back at once.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(5))
    .with_max_delay(Duration::from_millis(125))
    .with_jitter()
    .without_max_times();
/// The table's position is asked for again after this time, which is long before the servers could
/// have forgotten the requests since.
const POSITION_AGE: Duration = Duration::from_secs(15);

pub(super) struct Caller {
    config: PathBuf,
    servers: Mutex<Arc<[Endpoint]>>,
    /// The connections that no thread is using.
    idle: Mutex<Vec<ConnectionSet>>,
    timeout: Duration,
    /// The table's position, and when the servers reported it. It is `None` until they have first answered.
    position: Mutex<Option<(Position, Instant)>>,
}

impl Caller {
    pub fn new(config: &Path, timeout: Duration) -> Result<Self> {
        let servers = Mutex::new(config::load(config)?.into());
        let config = std::path::absolute(config).map_err(cannot("read", config))?;
        Ok(Self { config, servers, idle: Mutex::default(), timeout, position: Mutex::default() })
    }

    pub fn servers(&self) -> Arc<[Endpoint]> {
        self.servers.lock().clone()
    }

    /// Reads `client.toml` again, since a server may have been replaced. A file that is being edited changes nothing.
    pub fn reload(&self) {
        if let Ok(servers) = config::load(&self.config) {
            *self.servers.lock() = servers.into();
        }
    }

    /// Asks the three servers about the table, and combines their answers.
    pub fn describe(&self) -> Result<Description> {
        let answers =
            self.call(&RequestHead::new(Method::GET, "/v2/table"), || Ok(Default::default()));
        let mut all: Vec<Description> = Vec::new();
        for (server, answer) in self.servers().iter().zip(answers.map_err(CallError::into_error)?) {
            let told = serde_json::from_slice::<Description>(&answer).ok().filter(|told| {
                told.size.check().is_ok()
                    && all.iter().all(|other| other.size.has_rows_of(told.size))
            });
            all.push(told.ok_or_else(|| {
                server.error(ErrorKind::Tampered, "serves another table than the others")
            })?);
        }
        let position = all.iter().fold(Position::MAX, |least, told| least.min(told.position));
        *self.position.lock() = Some((position, Instant::now()));
        let read_only = all.iter().any(|told| told.read_only);
        Ok(Description {
            position,
            read_only,
            may_export: all.iter().all(|told| told.may_export),
            ..all[0]
        })
    }

    /// Returns the XOR of the three parts of an answer, each of which must have `length` bytes.
    pub fn join(&self, parts: &[Bytes], length: usize) -> Result<Vec<u8>> {
        let mut whole = vec![0; length];
        for (server, part) in self.servers().iter().zip(parts) {
            if part.len() != length {
                return Err(server.error(
                    ErrorKind::Tampered,
                    format!("sent {} bytes where {length} were due", part.len()),
                ));
            }
            whole.iter_mut().zip(part).for_each(|(byte, part)| *byte ^= part);
        }
        Ok(whole)
    }

    /// Like [`Self::call`], for a request that has to take effect at most once. Each attempt has a
    /// new id of its own, and the same request id.
    pub fn post(
        &self,
        path: &str,
        bodies: impl Fn(Attempt) -> Result<[Vec<u8>; 3]>,
    ) -> Result<Vec<Bytes>, CallError> {
        let request = RequestId(fresh()?);
        let told = *self.position.lock();
        let remembered =
            told.filter(|(_, at)| at.elapsed() < POSITION_AGE).map(|(position, _)| position);
        let send = |position| {
            let head =
                RequestHead { since: Some(position), ..RequestHead::new(Method::POST, path) };
            let attempts = Cell::new(0);
            let counted = || {
                attempts.update(|count| count + 1);
                bodies(Attempt { request, id: AttemptId(fresh()?) })
            };
            (self.call(&head, counted), attempts.get())
        };
        send_at_most_once(remembered, || self.describe().map(|it| it.position), send)
    }

    /// Makes attempts until all three servers have answered the same one, or the timeout has
    /// passed. `bodies` is called anew for each attempt.
    pub fn call(
        &self,
        head: &RequestHead<'_>,
        bodies: impl Fn() -> Result<[Vec<u8>; 3]>,
    ) -> Result<Vec<Bytes>, CallError> {
        let mut start = Instant::now();
        // The first retry is immediate, since a server has usually just closed an idle connection.
        let mut pauses = std::iter::once(Duration::ZERO).chain(BACKOFF.build());
        loop {
            match self.attempt(head, bodies()?, self.timeout) {
                Ok(Some(answers)) => return Ok(answers),
                // The servers are well, so the time that a dead connection took does not count.
                Ok(None) => start = Instant::now(),
                Err(failure) => match pauses.next() {
                    Some(pause)
                        if failure.is_transient() && start.elapsed() + pause < self.timeout =>
                    {
                        tracing::info!(
                            ?pause,
                            "the servers have not all answered, so the request is sent again"
                        );
                        std::thread::sleep(pause);
                        self.reload();
                    }
                    _ => return Err(failure),
                },
            }
        }
    }

    /// Makes one attempt, on idle connections if there are any. `None` means that those were dead.
    pub fn attempt(
        &self,
        head: &RequestHead<'_>,
        bodies: [Vec<u8>; 3],
        time_limit: Duration,
    ) -> Result<Option<Vec<Bytes>>, CallError> {
        let idle = self.idle.lock().pop();
        let mut connections = idle.map_or_else(ConnectionSet::new, Ok)?;
        let answers = match connections.call(&self.servers(), head, bodies, time_limit) {
            // The listed key has been right before, so `client.toml` may be about to follow a replacement.
            Err(CallError::OtherKey(error)) if self.position.lock().is_some() => {
                Err(Error::new(ErrorKind::Unreachable, error.to_string()).into())
            }
            answers => answers,
        };
        match answers {
            Ok(Some(_)) => self.idle.lock().push(connections),
            // The other idle connections lead to the same servers, and are as likely to be broken.
            _ => self.idle.lock().clear(),
        }
        answers
    }
}
