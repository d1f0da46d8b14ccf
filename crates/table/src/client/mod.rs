//! The light client: it splits each request into three random parts, and joins the answers.

pub(crate) mod config;
mod link;
mod load;
mod pin;

use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::Method;
use parking_lot::Mutex;
use serde::Deserialize;
use veilram_base::{Error, ErrorKind, Result};
use veilram_crypto::{Entropy, Key, Stream};

use crate::Size;
use crate::format::{Answer, EXISTED, FULL, Id, Operation, READ_ONLY, hash_key};
pub(crate) use config::server_entry;
pub use link::is_healthy;
use link::{Endpoint, Link};
pub use load::Load;

const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// A table's client. Threads may share it, and their requests are batched by the servers.
pub struct Client {
    servers: Vec<Endpoint>,
    idle: Mutex<Vec<Link>>,
    timeout: Duration,
    size: Size,
    read_only: bool,
}

#[derive(Deserialize)]
struct Description {
    #[serde(flatten)]
    size: Size,
    read_only: bool,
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
        let mut client = Self { servers, idle: Mutex::default(), timeout, size, read_only: false };
        let answers = client.call(Method::GET, "/v1/table", || Ok(Default::default()))?;
        for (number, (server, answer)) in client.servers.iter().zip(answers).enumerate() {
            let told = serde_json::from_slice::<Description>(&answer).ok().filter(|told| {
                told.size.check().is_ok()
                    && (number == 0 || told.size.value_size == client.size.value_size)
            });
            let told = told.ok_or_else(|| {
                server.error(ErrorKind::Tampered, "serves another table than the others")
            })?;
            (client.size, client.read_only) = (told.size, client.read_only | told.read_only);
        }
        Ok(client)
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
        match self.write(key, Operation::Put(value))? & FULL {
            0 => Ok(()),
            _ => Err(Error::new(
                ErrorKind::Full,
                "the table is full; delete a key, or ask the operators to grow it",
            )),
        }
    }

    /// Removes a key. Returns whether it was there.
    pub fn delete(&self, key: &str) -> Result<bool> {
        Ok(self.write(key, Operation::Delete)? & EXISTED != 0)
    }

    fn write(&self, key: &str, operation: Operation) -> Result<u8> {
        let flags = self.request([(key, operation)].into_iter()).map_err(in_doubt)?[0].flags;
        if flags & READ_ONLY == 0 { Ok(flags) } else { Err(read_only()) }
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
        let answers =
            self.call(Method::POST, "/v1/requests", || split(&[id, fresh()?].concat(), &secret))?;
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

    /// Sends what `bodies` gives, until all three have answered one attempt.
    fn call(
        &self,
        method: Method,
        path: &str,
        bodies: impl Fn() -> Result<[Vec<u8>; 3]>,
    ) -> Result<Vec<Bytes>> {
        let (start, mut pause) = (Instant::now(), Duration::ZERO);
        loop {
            match self.attempt(&method, path, bodies()?, self.timeout) {
                Err(error)
                    if error.kind() == ErrorKind::Unreachable
                        && start.elapsed() + pause < self.timeout =>
                {
                    // Clients that failed together must not all come back at once.
                    std::thread::sleep(pause.mul_f32(0.5 + f32::from(fresh::<1>()?[0]) / 512.0));
                    pause = (2 * pause).clamp(Duration::from_millis(10), LONGEST_PAUSE);
                }
                outcome => return outcome,
            }
        }
    }

    fn attempt(
        &self,
        method: &Method,
        path: &str,
        bodies: [Vec<u8>; 3],
        patience: Duration,
    ) -> Result<Vec<Bytes>> {
        let idle = self.idle.lock().pop();
        let mut link = idle.map_or_else(Link::new, Ok)?;
        let answers = link.call(&self.servers, (method, path), bodies, patience);
        match answers {
            Ok(_) => self.idle.lock().push(link),
            // The others were made to the same servers, and are as likely to be broken.
            Err(_) => self.idle.lock().clear(),
        }
        answers
    }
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
