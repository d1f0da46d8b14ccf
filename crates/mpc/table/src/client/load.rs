//! A bulk load, streamed. Nothing changes before `finish`.

use std::collections::HashMap;
use std::time::Duration;

use hyper::Method;
use veilram_error::{Error, ErrorKind, Result};

use super::failure::CallError;
use super::parts::{fresh, split};
use super::transport::RequestHead;
use super::{Client, read_only};
use crate::format::{BODY_LIMIT, FULL, Key, KeyHash, LoadCommit};

/// What a load does with a key that comes again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OnDuplicate {
    /// The load fails.
    #[default]
    Error,
    /// The first row counts.
    First,
    /// The last row counts. All rows then wait in memory until the end.
    Last,
}

/// Rows on their way to the servers, which learn how many there are.
pub struct Load<'a> {
    client: &'a Client,
    on_duplicate: OnDuplicate,
    path: String,
    /// For each key, the line that it came from and its row's number.
    rows: HashMap<KeyHash, (u64, usize)>,
    /// The rows that wait to be sent.
    unsent: Vec<u8>,
    /// How many rows the servers have.
    sent: usize,
}

impl Client {
    /// Starts a load.
    pub fn load(&self, on_duplicate: OnDuplicate) -> Result<Load<'_>> {
        let path = format!("/v2/loads/{}", hex::encode(fresh::<16>()?));
        if self.read_only {
            return Err(read_only());
        }
        Ok(Load {
            client: self,
            on_duplicate,
            path,
            rows: HashMap::new(),
            unsent: Vec::new(),
            sent: 0,
        })
    }
}

impl Load<'_> {
    /// Adds a row. `line` names it in errors.
    pub fn add(&mut self, line: u64, key: impl Into<Key>, value: &[u8]) -> Result<()> {
        let key = key.into();
        let size = self.client.size;
        let hash = key.hash();
        let bad = |why: String| Error::invalid(format!("line {line}: {why}; nothing changed"));
        let earlier = self.rows.get(&hash).copied();
        match (earlier, self.on_duplicate) {
            (Some((first, _)), OnDuplicate::Error) => {
                let advice = "--on-duplicate first or last takes one of them";
                return Err(bad(format!(
                    "the key {:?} is on line {first} too ({advice})",
                    key.text()
                )));
            }
            (Some(_), OnDuplicate::First) => return Ok(()),
            (None, OnDuplicate::Last) if self.rows.len() as u64 >= size.capacity => {
                let why = format!(
                    "the load has more rows than the table's capacity of {}",
                    size.capacity
                );
                return Err(Error::new(ErrorKind::Full, why + "; nothing changed"));
            }
            (_, OnDuplicate::Last) => {}
            _ if self.unsent.len() + size.row_bytes() > BODY_LIMIT => self.send()?,
            _ => {}
        }
        let end = self.unsent.len();
        let each = size.row_bytes();
        let reserve = |unsent: &mut Vec<u8>| {
            unsent.try_reserve(each).map_err(|_| Error::invalid("the rows do not fit in memory"))
        };
        (size.check_entry(&key, value).and_then(|()| reserve(&mut self.unsent)))
            .map_err(|cause| bad(cause.to_string()).with_source(cause))?;
        size.push_row(&key, Some(value), 0, &mut self.unsent);
        // A later row for a key takes the place of the earlier one.
        if let Some((_, row)) = earlier {
            self.unsent.copy_within(end.., row * each);
            self.unsent.truncate(end);
        } else {
            self.rows.insert(hash, (line, self.rows.len()));
        }
        Ok(())
    }

    /// Sends the unsent rows. Unlike a request, a chunk is retried with the same three parts,
    /// because a server may have kept its part of the first attempt.
    fn send(&mut self) -> Result<()> {
        let each = self.client.size.row_bytes();
        for rows in self.unsent.chunks(BODY_LIMIT / each * each) {
            let parts = split(&[], rows)?;
            let path = format!("{}/{}", self.path, self.sent);
            self.client
                .caller
                .call(&RequestHead::new(Method::PUT, &path), || Ok(parts.clone()))
                .map_err(CallError::into_error)?;
            self.sent += rows.len() / each;
        }
        self.unsent.clear();
        Ok(())
    }

    /// Applies all rows at once, either in place of the content or on top of it. Returns the number
    /// of rows.
    pub fn finish(mut self, replace: bool) -> Result<u64> {
        self.send()?;
        let rows = self.sent as u64;
        let answers = self.client.caller.post(&self.path, |attempt| {
            Ok([LoadCommit { attempt, rows, replaces: replace }; 3].map(LoadCommit::encode))
        });
        let flags = self.client.caller.join(&answers.map_err(CallError::of_write)?, 1)?[0];
        // The servers have taken the rows, so the drop has nothing to delete.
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

impl Drop for Load<'_> {
    /// Frees the servers' memory sooner than they would by themselves.
    fn drop(&mut self) {
        if self.sent > 0 {
            let _ = self.client.caller.attempt(
                &RequestHead::new(Method::DELETE, &self.path),
                Default::default(),
                Duration::from_millis(100),
            );
        }
    }
}
