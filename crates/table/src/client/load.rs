//! A bulk load, streamed. Nothing changes before `finish`.

use std::collections::HashMap;
use std::time::Duration;

use hyper::Method;
use veilram_base::{Error, ErrorKind, Result};

use super::{Client, fresh, in_doubt, read_only, split};
use crate::format::{BODY_LIMIT, FULL, Id, Operation, hash_key};

/// Rows on their way to the servers, which learn how many there are.
pub struct Load<'a> {
    client: &'a Client,
    path: String,
    /// The line that each key came from.
    lines: HashMap<[u8; 16], u64>,
    unsent: Vec<u8>,
    sent: usize,
}

impl Client {
    /// Starts a load.
    pub fn load(&self) -> Result<Load<'_>> {
        let path = format!("/v1/loads/{}", hex::encode(fresh::<16>()?));
        let load = Load { client: self, path, lines: HashMap::new(), unsent: Vec::new(), sent: 0 };
        if self.read_only { Err(read_only()) } else { Ok(load) }
    }
}

impl Load<'_> {
    /// Adds a row. `line` names it in errors.
    pub fn add(&mut self, line: u64, key: &str, value: &[u8]) -> Result<()> {
        let (size, hash) = (self.client.size, hash_key(key));
        let bad = |why: String| Error::invalid(format!("line {line}: {why}; nothing changed"));
        if let Some(first) = self.lines.get(&hash) {
            return Err(bad(format!("the key {key:?} is on line {first} too")));
        }
        if self.unsent.len() + size.operation_bytes() > BODY_LIMIT {
            self.send()?;
        }
        size.encode(hash, Operation::Put(value), &mut self.unsent)
            .map_err(|cause| bad(cause.to_string()))?;
        self.lines.insert(hash, line);
        Ok(())
    }

    /// A repeat has the same parts, since a server may have kept the first.
    fn send(&mut self) -> Result<()> {
        if !self.unsent.is_empty() {
            let (parts, path) = (split(&[], &self.unsent)?, format!("{}/{}", self.path, self.sent));
            self.client.call(Method::PUT, &path, || Ok(parts.clone())).map_err(interrupted)?;
            self.sent = self.lines.len();
            self.unsent.clear();
        }
        Ok(())
    }

    /// Applies all rows at once: in place of the content, or on top of it. Returns their number.
    pub fn finish(mut self, replace: bool) -> Result<u64> {
        self.send()?;
        let (id, rows): (Id, _) = (fresh()?, self.sent as u64);
        let body =
            || Ok([&id[..], &fresh::<16>()?, &rows.to_le_bytes(), &[replace.into()]].concat());
        let answers = self.client.call(Method::POST, &self.path, || {
            body().map(|body| [body.clone(), body.clone(), body])
        });
        let flags = self.client.join(&answers.map_err(in_doubt).map_err(interrupted)?, 1)?[0];
        self.sent = 0;
        match flags & FULL {
            0 => Ok(rows),
            _ => Err(Error::new(
                ErrorKind::Full,
                "the rows do not fit beside the table's entries; nothing changed. Use --replace, or ask the operators to grow it",
            )),
        }
    }
}

/// Rows that are gone mean a server that was lost on the way.
fn interrupted(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::new(ErrorKind::Unreachable, error.to_string()),
        _ => error,
    }
}

impl Drop for Load<'_> {
    /// Frees the servers' memory sooner than they would by themselves.
    fn drop(&mut self) {
        if self.sent > 0 {
            let _ = self.client.attempt(
                &Method::DELETE,
                &self.path,
                Default::default(),
                Duration::from_millis(100),
            );
        }
    }
}
