//! Fetching all entries of one state, page by page.

use std::cell::Cell;
use std::time::Duration;

use hyper::Method;
use veilram_error::{Error, Result};

use super::Client;
use super::failure::CallError;
use super::parts::fresh;
use super::transport::RequestHead;
use crate::format::{Attempt, AttemptId, BODY_LIMIT, Key, RequestId};

/// The entries of one state of the table, in no order.
pub struct Export<'a> {
    client: &'a Client,
    path: String,
    /// The rows that have been fetched, and all that the servers have. Some of them hold no entry.
    progress: (u64, u64),
    page: std::vec::IntoIter<(Key, Vec<u8>)>,
}

impl Client {
    /// Has the servers take a snapshot, which has every write that was acknowledged before this call.
    pub fn export(&self) -> Result<Export<'_>> {
        let id = Cell::new(AttemptId::default());
        let bodies = || {
            id.set(AttemptId(fresh()?));
            Ok([Attempt { request: RequestId(id.get().0), id: id.get() }; 3].map(Attempt::encode))
        };
        let answers = self
            .caller
            .call(&RequestHead::new(Method::POST, "/v2/exports"), bodies)
            .map_err(CallError::into_error)?;
        let rows = answers[0][..]
            .try_into()
            .ok()
            .filter(|_| answers.iter().all(|answer| *answer == answers[0]));
        let rows =
            rows.ok_or_else(|| Error::tampered("the servers disagree on the export's size"))?;
        let path = format!("/v2/exports/{}", hex::encode(id.get().0));
        Ok(Export {
            client: self,
            path,
            progress: (0, u64::from_le_bytes(rows)),
            page: Default::default(),
        })
    }
}

impl Export<'_> {
    /// Returns how many rows have been fetched, and how many there are.
    pub fn progress(&self) -> (u64, u64) {
        self.progress
    }

    fn fetch(&mut self) -> Result<()> {
        let Client { caller, size, .. } = self.client;
        let (done, total) = self.progress;
        let rows = (total - done).min((BODY_LIMIT / size.row_bytes()) as u64);
        let path = format!("{}/{done}", self.path);
        let parts = caller.call(&RequestHead::new(Method::GET, &path), || Ok(Default::default()));
        let page = caller
            .join(&parts.map_err(CallError::into_error)?, rows as usize * size.row_bytes())?;
        self.page =
            Vec::from_iter(page.chunks(size.row_bytes()).filter_map(|row| size.decode_row(row)))
                .into_iter();
        self.progress.0 += rows;
        Ok(())
    }
}

impl Iterator for Export<'_> {
    type Item = Result<(Key, Vec<u8>)>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.page.len() == 0 && self.progress.0 < self.progress.1 {
            if let Err(error) = self.fetch() {
                self.progress.0 = self.progress.1;
                return Some(Err(error));
            }
        }
        self.page.next().map(Ok)
    }
}

impl Drop for Export<'_> {
    /// Frees the servers' memory sooner than they would by themselves.
    fn drop(&mut self) {
        let head = RequestHead::new(Method::DELETE, &self.path);
        let _ = self.client.caller.attempt(&head, Default::default(), Duration::from_millis(100));
    }
}
