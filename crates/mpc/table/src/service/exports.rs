//! This server's parts of exports that wait to be fetched. They are in memory only.

use std::time::{Duration, Instant};

use hyper::StatusCode;
use parking_lot::Mutex;
use veilram_http::Refusal;

use crate::folder::ClientName;
use crate::format::{AttemptId, BODY_LIMIT, TableSize};

/// An export of which nothing is fetched for this long is dropped.
const LIFETIME: Duration = Duration::from_secs(600);
/// At most so many snapshots are kept for exports. One serves all that were asked for before it.
const MAX_SNAPSHOTS: usize = 4;

#[derive(Default)]
pub(crate) struct Exports(Mutex<Vec<Snapshot>>);

struct Snapshot {
    exports: Vec<(ClientName, AttemptId)>,
    words: Vec<u64>,
    touched: Instant,
}

impl Exports {
    pub fn offer(&self, exports: Vec<(ClientName, AttemptId)>, words: Vec<u64>) {
        let mut all = self.0.lock();
        all.push(Snapshot { exports, words, touched: Instant::now() });
        all.sort_by_key(|snapshot| std::cmp::Reverse(snapshot.touched));
        all.truncate(MAX_SNAPSHOTS);
    }

    /// Returns the rows from number `first` on that fit in one answer.
    pub fn page(
        &self,
        export: &(ClientName, AttemptId),
        first: usize,
        size: TableSize,
    ) -> Result<Vec<u8>, Refusal> {
        let mut all = self.0.lock();
        let Some(snapshot) = all.iter_mut().find(|snapshot| snapshot.exports.contains(export))
        else {
            let message = "the export is gone, after a restart, a long pause or four newer ones; export again";
            return Err(Refusal::new(StatusCode::GONE, "gone", message));
        };
        snapshot.touched = Instant::now();
        let rest = bytemuck::cast_slice::<_, u8>(&snapshot.words)
            .get(first.saturating_mul(size.row_bytes())..);
        let mut pages =
            rest.unwrap_or_default().chunks(BODY_LIMIT / size.row_bytes() * size.row_bytes());
        Ok(pages.next().unwrap_or_default().to_vec())
    }

    pub fn remove(&self, export: &(ClientName, AttemptId)) {
        self.0
            .lock()
            .iter_mut()
            .for_each(|snapshot| snapshot.exports.retain(|other| other != export));
    }

    pub fn drop_idle(&self) {
        self.0.lock().retain(|snapshot| {
            !snapshot.exports.is_empty() && snapshot.touched.elapsed() < LIFETIME
        });
    }
}
