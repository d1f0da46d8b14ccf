//! The light client: it splits each request into three random parts, and joins the answers.

mod caller;
pub(crate) mod config;
mod export;
mod failure;
mod gather;
mod load;
mod once;
mod page;
mod parts;
mod pin;
mod transport;

use std::path::Path;
use std::time::Duration;

use hyper::Method;
use veilram_error::{Error, ErrorKind, Result};

use crate::format::{
    Answer, CROWDED, Description, EXISTED, FAILED, FULL, OVERFLOWED, Operation, READ_ONLY,
    TableSize,
};
use caller::Caller;
pub use export::Export;
use failure::CallError;
use gather::Gatherer;
pub use load::{Load, OnDuplicate};
pub use page::Page;
use parts::{fresh, split};
use transport::RequestHead;
pub use transport::is_healthy;

/// A table's client. Threads may share it, and their small requests then travel together.
pub struct Client {
    caller: Caller,
    gatherer: Gatherer,
    size: TableSize,
    read_only: bool,
    may_export: bool,
}

impl Client {
    /// Reads a `client.toml`, and asks the servers for the table's size. A request is tried again
    /// until `timeout` has passed.
    pub fn connect(config: &Path, timeout: Duration) -> Result<Self> {
        let caller = Caller::new(config, timeout)?;
        let Description { size, read_only, may_export, .. } = caller.describe()?;
        let gatherer = Gatherer::new(size.max_operations() * size.operation_bytes());
        Ok(Self { caller, gatherer, size, read_only, may_export })
    }

    /// Returns the size that the table had when this client connected.
    pub fn size(&self) -> TableSize {
        self.size
    }

    /// Whether this client may export the table, and so gets an exact count.
    pub fn may_export(&self) -> bool {
        self.may_export
    }

    /// Returns the value of each key. The servers learn how many keys there are.
    pub fn get_many(&self, keys: &[impl AsRef<str>]) -> Result<Vec<Option<Vec<u8>>>> {
        let answers = self.perform(keys.iter().map(|key| (key.as_ref(), Operation::Get)));
        Ok(answers.map_err(CallError::into_error)?.into_iter().map(|answer| answer.value).collect())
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
            entries.iter().map(|(key, value)| (key.as_ref(), Operation::Set(Some(value.as_ref()))));
        let mut refused =
            entries.iter().zip(self.write(puts)?).filter(|(_, answer)| answer.flags & FULL != 0);
        let Some(((first, _), _)) = refused.next() else { return Ok(()) };
        Err(full(&match (entries.len(), refused.count()) {
            (1, _) => String::new(),
            (_, more) => {
                format!(", so the new key {:?} and {more} more were not stored", first.as_ref())
            }
        }))
    }

    /// Stores or removes a value if the key has the `expected` one, atomically. `None` stands for an absent key.
    /// Returns whether it did.
    pub fn compare_and_swap(
        &self,
        key: &str,
        expected: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<bool> {
        Ok(self.write_one(key, Operation::Swap { expected, value })?.flags & FAILED == 0)
    }

    /// Adds to a value that is a decimal integer, or absent, atomically. Returns the sum.
    pub fn add(&self, key: &str, amount: i64) -> Result<i64> {
        let Answer { sum, flags, .. } = self.write_one(key, Operation::Add(amount))?;
        let why = match self.size.value_size {
            _ if flags & FAILED == 0 => return Ok(sum),
            _ if flags & CROWDED != 0 => {
                "concurrent adds to this key overflowed, so this one was not tried".into()
            }
            _ if flags & OVERFLOWED == 0 => "the value is no decimal integer".into(),
            bytes @ ..20 => format!("the sum would overflow this table's values of {bytes} bytes"),
            _ => "the sum would overflow a signed integer of 64 bits".into(),
        };
        Err(Error::invalid(why + "; nothing changed"))
    }

    /// Removes a key. Returns whether it was there.
    pub fn delete(&self, key: &str) -> Result<bool> {
        Ok(self.delete_many(&[key])?[0])
    }

    /// Removes keys in requests that look like those of [`Self::get_many`]. It is not atomic.
    pub fn delete_many(&self, keys: &[impl AsRef<str>]) -> Result<Vec<bool>> {
        let answers = self.write(keys.iter().map(|key| (key.as_ref(), Operation::Set(None))))?;
        Ok(answers.into_iter().map(|answer| answer.flags & EXISTED != 0).collect())
    }

    /// Returns the number of entries. Unless this client may export, that is as of the last snapshot, and is
    /// rounded up to a twentieth of the capacity.
    pub fn count(&self) -> Result<u64> {
        let bodies = || Ok([fresh::<32>()?; 3].map(Vec::from));
        let parts = self.caller.call(&RequestHead::new(Method::POST, "/v2/count"), bodies);
        let count = self.caller.join(&parts.map_err(CallError::into_error)?, 8)?;
        Ok(u64::from_le_bytes(count.as_chunks().0[0]))
    }

    fn write_one(&self, key: &str, operation: Operation) -> Result<Answer> {
        let answer = self.write([(key, operation)].into_iter())?.remove(0);
        if answer.flags & FULL == 0 { Ok(answer) } else { Err(full("")) }
    }

    fn write<'a>(
        &self,
        operations: impl Iterator<Item = (&'a str, Operation<'a>)> + Clone,
    ) -> Result<Vec<Answer>> {
        let answers = self.perform(operations).map_err(CallError::of_write)?;
        if answers.iter().all(|answer| answer.flags & READ_ONLY == 0) {
            Ok(answers)
        } else {
            Err(read_only())
        }
    }

    /// Sends operations in as many requests as they need.
    fn perform<'a>(
        &self,
        operations: impl Iterator<Item = (&'a str, Operation<'a>)> + Clone,
    ) -> Result<Vec<Answer>, CallError> {
        let size = self.size;
        let mut secret = Vec::new();
        // All are checked before any is sent, so that a bad one changes nothing.
        for (key, operation) in operations.clone() {
            secret.clear();
            size.encode(&key.into(), operation, &mut secret)?;
        }
        let answer_bytes = |bytes: usize| bytes / size.operation_bytes() * size.answer_bytes();
        let send = |secret: &[u8]| {
            let parts =
                self.caller.post("/v2/requests", |attempt| split(&attempt.encode(), secret))?;
            Ok(self.caller.join(&parts, answer_bytes(secret.len()))?)
        };
        let (mut operations, mut answers) = (operations.peekable(), Vec::new());
        while operations.peek().is_some() {
            secret.clear();
            for (key, operation) in operations.by_ref().take(size.max_operations()) {
                size.encode(&key.into(), operation, &mut secret)?;
            }
            let joined = self.gatherer.request(&secret, answer_bytes, send)?;
            answers.extend(joined.chunks(size.answer_bytes()).map(|answer| size.decode(answer)));
        }
        Ok(answers)
    }
}

fn full(which: &str) -> Error {
    let advice = "delete a key, or ask the operators to grow it";
    Error::new(ErrorKind::Full, format!("the table is full{which}; {advice}"))
}

fn read_only() -> Error {
    Error::new(ErrorKind::Unauthorized, "this client's token is read-only; nothing changed")
}
