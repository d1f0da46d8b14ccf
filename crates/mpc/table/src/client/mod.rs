//! The light client: it splits each request into three random parts, and joins the answers.

pub(crate) mod config;
mod link;
mod load;
mod once;
mod pin;

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::Method;
use parking_lot::Mutex;
use serde::Deserialize;
use veilram_crypto::{Entropy, Key, Stream};
use veilram_error::{Error, ErrorKind, Result};

use crate::Size;
use crate::format::{Answer, EXISTED, FULL, Id, Operation, READ_ONLY, hash_key};
pub(crate) use config::server_entry;
pub use link::is_healthy;
use link::{Endpoint, Head, Link};
pub use load::{Load, OnDuplicate};
use once::send_at_most_once;

const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// The table's position is asked for again after this, long before the servers could forget it.
const POSITION_AGE: Duration = Duration::from_secs(15);

/// A table's client. Threads may share it, and their requests are batched by the servers.
pub struct Client {
    servers: Vec<Endpoint>,
    idle: Mutex<Vec<Link>>,
    timeout: Duration,
    size: Size,
    read_only: bool,
    /// The number of operations that the table had made, and when it said so.
    position: Mutex<(u64, Instant)>,
}

#[derive(Deserialize)]
struct Description {
    #[serde(flatten)]
    size: Size,
    read_only: bool,
    #[serde(default)]
    position: u64,
}

/// Drawn from the system each time, so that a forked process never repeats its parent.
fn fresh<const N: usize>() -> Result<[u8; N]> {
    Ok(Entropy::from_os()?.bytes())
}

/// Three parts whose XOR is `secret`, each behind `prefix`. Any two are uniform.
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
        let (servers, size) = (config::load(config)?, Size { capacity: 0, value_size: 0 });
        let (idle, position) = (Mutex::default(), Mutex::new((0, Instant::now())));
        let mut client = Self { servers, idle, timeout, size, read_only: false, position };
        Description { size: client.size, read_only: client.read_only, .. } = client.describe()?;
        Ok(client)
    }

    /// What the three servers say of the table.
    fn describe(&self) -> Result<Description> {
        let answers = self.call(&Head::new(Method::GET, "/v1/table"), || Ok(Default::default()))?;
        let mut all = Description { size: self.size, read_only: false, position: u64::MAX };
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

    /// The table's size when this client connected.
    pub fn size(&self) -> Size {
        self.size
    }

    /// The value of each key. The servers learn how many there are.
    pub fn get_many(&self, keys: &[impl AsRef<str>]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut values = Vec::with_capacity(keys.len());
        for keys in keys.chunks(self.size.max_operations()) {
            let answers = self.request(keys.iter().map(|key| (key.as_ref(), Operation::Get)))?;
            values.extend(answers.into_iter().map(|answer| answer.value));
        }
        Ok(values)
    }

    /// The value of a key.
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
        for &(key, put) in &puts {
            check_key(key).and_then(|()| self.size.encode([0; 16], put, &mut Vec::new()))?;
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

    /// Returns each answer's flags.
    fn write(&self, operations: &[(&str, Operation<'_>)]) -> Result<Vec<u8>> {
        let mut flags = Vec::with_capacity(operations.len());
        for some in operations.chunks(self.size.max_operations()) {
            let answers = self.request(some.iter().copied()).map_err(in_doubt)?;
            flags.extend(answers.iter().map(|answer| answer.flags));
        }
        if flags.iter().all(|flags| flags & READ_ONLY == 0) { Ok(flags) } else { Err(read_only()) }
    }

    fn request<'a>(
        &self,
        operations: impl ExactSizeIterator<Item = (&'a str, Operation<'a>)>,
    ) -> Result<Vec<Answer>> {
        let (size, count, mut secret) = (self.size, operations.len(), Vec::new());
        for (key, operation) in operations {
            size.encode(hash_key(key), operation, &mut secret)?;
        }
        let id: Id = fresh()?;
        let answers = self.post("/v1/requests", || split(&[id, fresh()?].concat(), &secret))?;
        let records = self.join(&answers, count * size.record_bytes())?;
        Ok(records.chunks(size.record_bytes()).map(|record| size.decode(record)).collect())
    }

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

    /// [`Self::call`] for a request that has to take effect at most once.
    fn post(&self, path: &str, bodies: impl Fn() -> Result<[Vec<u8>; 3]>) -> Result<Vec<Bytes>> {
        let (position, told_at) = *self.position.lock();
        let remembered = Some(position).filter(|_| told_at.elapsed() < POSITION_AGE);
        let send = |position| {
            let head = Head { since: Some(position), ..Head::new(Method::POST, path) };
            let attempts = Cell::new(0);
            let counted = || bodies().inspect(|_| attempts.update(|count| count + 1));
            (self.call(&head, counted), attempts.get())
        };
        send_at_most_once(remembered, || self.describe().map(|it| it.position), send)
    }

    /// Sends what `bodies` gives, until all three have answered one attempt.
    fn call(
        &self,
        head: &Head<'_>,
        bodies: impl Fn() -> Result<[Vec<u8>; 3]>,
    ) -> Result<Vec<Bytes>> {
        let (mut start, mut pause) = (Instant::now(), Duration::ZERO);
        loop {
            match self.attempt(head, bodies()?, self.timeout) {
                Ok(Some(answers)) => return Ok(answers),
                Ok(None) => start = Instant::now(),
                Err(error)
                    if error.kind() == ErrorKind::Unreachable
                        && start.elapsed() + pause < self.timeout =>
                {
                    // Clients that failed together must not all come back at once.
                    std::thread::sleep(pause.mul_f32(0.5 + f32::from(fresh::<1>()?[0]) / 512.0));
                    pause = (2 * pause).clamp(Duration::from_millis(10), LONGEST_PAUSE);
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn attempt(
        &self,
        head: &Head<'_>,
        bodies: [Vec<u8>; 3],
        patience: Duration,
    ) -> Result<Option<Vec<Bytes>>> {
        let idle = self.idle.lock().pop();
        let mut link = idle.map_or_else(Link::new, Ok)?;
        let answers = link.call(&self.servers, head, bodies, patience);
        match answers {
            Ok(Some(_)) => self.idle.lock().push(link),
            // The others were made to the same servers, and are as likely to be broken.
            _ => self.idle.lock().clear(),
        }
        answers
    }
}

/// An empty key is nearly always a variable that was not set.
fn check_key(key: &str) -> Result<()> {
    if key.trim().is_empty() { Err(Error::invalid("the key is empty")) } else { Ok(()) }
}

fn read_only() -> Error {
    Error::new(ErrorKind::Unauthorized, "this client's token is read-only; nothing changed")
}

fn in_doubt(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unreachable => {
            Error::new(error.kind(), format!("{error}. The write may or may not have taken effect"))
        }
        _ => error,
    }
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
