//! The light client: it splits each request into three random parts, and joins the answers.

pub(crate) mod config;
mod failure;
mod load;
mod once;
mod pin;
mod transport;

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use hyper::Method;
use parking_lot::Mutex;
use veilram_crypto::{Entropy, Key, Stream};
use veilram_error::{Error, ErrorKind, Result};

use crate::format::{
    Answer, Attempt, AttemptId, Description, EXISTED, FULL, KeyHash, Operation, Position,
    READ_ONLY, RequestId, TableSize,
};
use failure::CallError;
pub use load::{Load, OnDuplicate};
use once::send_at_most_once;
pub use transport::is_healthy;
use transport::{ConnectionSet, Endpoint, RequestHead};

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

/// A table's client. Threads may share it, and their requests are batched by the servers.
pub struct Client {
    servers: Vec<Endpoint>,
    /// The connections that no thread is using.
    idle: Mutex<Vec<ConnectionSet>>,
    timeout: Duration,
    size: TableSize,
    read_only: bool,
    /// The table's position, and when the servers reported it.
    position: Mutex<(Position, Instant)>,
}

/// Draws random bytes. They come from the system each time, so that a forked process never repeats
/// those of its parent.
fn fresh<const N: usize>() -> Result<[u8; N]> {
    Ok(Entropy::from_os()?.bytes())
}

/// Splits `secret` into three parts whose XOR it is, each behind a copy of `prefix`. Any two parts
/// are uniformly random.
fn split(prefix: &[u8], secret: &[u8]) -> Result<[Vec<u8>; 3]> {
    let mut random = Stream::new(&Key::from_bytes(fresh()?), 0);
    let mut parts = [(); 3].map(|()| [prefix, secret].concat());
    let [first, second, last] = parts.each_mut().map(|part| &mut part[prefix.len()..]);
    for part in [first, second] {
        random.fill(part);
        last.iter_mut().zip(&*part).for_each(|(byte, mask)| *byte ^= mask);
    }
    Ok(parts)
}

impl Client {
    /// Reads a `client.toml`, and asks the servers for the table's size. A request is tried again
    /// until `timeout` has passed.
    pub fn connect(config: &Path, timeout: Duration) -> Result<Self> {
        let servers = config::load(config)?;
        let size = TableSize { capacity: 0, value_size: 0 };
        let idle = Mutex::default();
        let position = Mutex::new((Position::default(), Instant::now()));
        let mut client = Self { servers, idle, timeout, size, read_only: false, position };
        Description { size: client.size, read_only: client.read_only, .. } = client.describe()?;
        Ok(client)
    }

    /// Asks the three servers about the table, and combines their answers.
    fn describe(&self) -> Result<Description> {
        let answers = self
            .call(&RequestHead::new(Method::GET, "/v1/table"), || Ok(Default::default()))
            .map_err(CallError::into_error)?;
        let mut all = Description {
            size: self.size,
            max_operations: 0,
            read_only: false,
            position: Position::MAX,
        };
        for (number, (server, answer)) in self.servers.iter().zip(answers).enumerate() {
            let told = serde_json::from_slice::<Description>(&answer).ok().filter(|told| {
                told.size.check().is_ok()
                    && (number == 0 || told.size.value_size == all.size.value_size)
            });
            let told = told.ok_or_else(|| {
                server.error(ErrorKind::Tampered, "serves another table than the others")
            })?;
            all.size = told.size;
            all.read_only |= told.read_only;
            all.position = all.position.min(told.position);
        }
        *self.position.lock() = (all.position, Instant::now());
        Ok(all)
    }

    /// Returns the size that the table had when this client connected.
    pub fn size(&self) -> TableSize {
        self.size
    }

    /// Returns the value of each key. The servers learn how many keys there are.
    pub fn get_many(&self, keys: &[impl AsRef<str>]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut values = Vec::with_capacity(keys.len());
        for keys in keys.chunks(self.size.max_operations()) {
            let answers = self
                .request(keys.iter().map(|key| (key.as_ref(), Operation::Get)))
                .map_err(CallError::into_error)?;
            values.extend(answers.into_iter().map(|answer| answer.value));
        }
        Ok(values)
    }

    /// Returns the value of a key.
    pub fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.get_many(&[key])?.pop().flatten())
    }

    /// Stores a value durably. It fails with `Full` if the key is new and there is no room.
    pub fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.put_many(&[(key, value)])
    }

    /// Stores values in requests that look like those of [`Self::get_many`]. It is not atomic.
    pub fn put_many(&self, entries: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Result<()> {
        let puts =
            entries.iter().map(|(key, value)| (key.as_ref(), Operation::Put(value.as_ref())));
        let puts: Vec<_> = puts.collect();
        // All entries are checked before any is sent, so that a bad one changes nothing.
        for &(key, put) in &puts {
            check_key(key)
                .and_then(|()| self.size.encode(KeyHash::default(), put, &mut Vec::new()))?;
        }
        let mut refused =
            puts.iter().zip(self.write(&puts)?).filter(|(_, flags)| flags & FULL != 0);
        let Some(((first, _), _)) = refused.next() else { return Ok(()) };
        let which = match (puts.len(), refused.count()) {
            (1, _) => String::new(),
            (_, more) => format!(", so the new key {first:?} and {more} more were not stored"),
        };
        let advice = "delete a key, or ask the operators to grow it";
        Err(Error::new(ErrorKind::Full, format!("the table is full{which}; {advice}")))
    }

    /// Removes a key. Returns whether it was there.
    pub fn delete(&self, key: &str) -> Result<bool> {
        Ok(self.delete_many(&[key])?[0])
    }

    /// Removes keys in requests that look like those of [`Self::get_many`]. It is not atomic.
    pub fn delete_many(&self, keys: &[impl AsRef<str>]) -> Result<Vec<bool>> {
        let deletes: Vec<_> = keys.iter().map(|key| (key.as_ref(), Operation::Delete)).collect();
        Ok(self.write(&deletes)?.into_iter().map(|flags| flags & EXISTED != 0).collect())
    }

    /// Sends puts or deletes in as many requests as they need, and returns each answer's flags.
    fn write(&self, operations: &[(&str, Operation<'_>)]) -> Result<Vec<u8>> {
        let mut flags = Vec::with_capacity(operations.len());
        for some in operations.chunks(self.size.max_operations()) {
            let answers = self.request(some.iter().copied()).map_err(CallError::of_write)?;
            flags.extend(answers.iter().map(|answer| answer.flags));
        }
        if flags.iter().all(|flags| flags & READ_ONLY == 0) { Ok(flags) } else { Err(read_only()) }
    }

    /// Sends one request, which must not have more operations than the table allows.
    fn request<'a>(
        &self,
        operations: impl ExactSizeIterator<Item = (&'a str, Operation<'a>)>,
    ) -> Result<Vec<Answer>, CallError> {
        let size = self.size;
        let count = operations.len();
        let mut secret = Vec::new();
        for (key, operation) in operations {
            size.encode(KeyHash::of(key), operation, &mut secret)?;
        }
        let answers = self.post("/v1/requests", |attempt| split(&attempt.encode(), &secret))?;
        let records = self.join(&answers, count * size.record_bytes())?;
        Ok(records.chunks(size.record_bytes()).map(|record| size.decode(record)).collect())
    }

    /// Returns the XOR of the three parts of an answer, each of which must have `length` bytes.
    fn join(&self, parts: &[Bytes], length: usize) -> Result<Vec<u8>> {
        let mut whole = vec![0; length];
        for (server, part) in self.servers.iter().zip(parts) {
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
    fn post(
        &self,
        path: &str,
        bodies: impl Fn(Attempt) -> Result<[Vec<u8>; 3]>,
    ) -> Result<Vec<Bytes>, CallError> {
        let request = RequestId(fresh()?);
        let (position, told_at) = *self.position.lock();
        let remembered = Some(position).filter(|_| told_at.elapsed() < POSITION_AGE);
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
    fn call(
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
                        std::thread::sleep(pause);
                    }
                    _ => return Err(failure),
                },
            }
        }
    }

    /// Makes one attempt, on idle connections if there are any. `None` means that those were dead.
    fn attempt(
        &self,
        head: &RequestHead<'_>,
        bodies: [Vec<u8>; 3],
        time_limit: Duration,
    ) -> Result<Option<Vec<Bytes>>, CallError> {
        let idle = self.idle.lock().pop();
        let mut connections = idle.map_or_else(ConnectionSet::new, Ok)?;
        let answers = connections.call(&self.servers, head, bodies, time_limit);
        match answers {
            Ok(Some(_)) => self.idle.lock().push(connections),
            // The other idle connections lead to the same servers, and are as likely to be broken.
            _ => self.idle.lock().clear(),
        }
        answers
    }
}

/// Refuses an empty key, which is nearly always a variable that was not set.
fn check_key(key: &str) -> Result<()> {
    if key.trim().is_empty() { Err(Error::invalid("the key is empty")) } else { Ok(()) }
}

fn read_only() -> Error {
    Error::new(ErrorKind::Unauthorized, "this client's token is read-only; nothing changed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_are_fresh_and_join_to_the_secret() {
        let secret = [7; 40];
        let [parts, again] = [(); 2].map(|()| split(b"id", &secret).unwrap());
        let joined: Vec<_> = (2..42).map(|at| parts[0][at] ^ parts[1][at] ^ parts[2][at]).collect();
        assert_eq!(joined, secret);
        let mut all: Vec<_> =
            parts.iter().chain(&again).map(|part| part.strip_prefix(b"id").unwrap()).collect();
        all.push(&secret);
        assert_eq!(all.iter().collect::<std::collections::HashSet<_>>().len(), 7);
    }
}
