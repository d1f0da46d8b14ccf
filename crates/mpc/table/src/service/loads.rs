//! This server's parts of loads that are still arriving. They are in memory only, so a load that
//! is interrupted leaves nothing.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use parking_lot::Mutex;
use veilram_http::Refusal;

use super::refusal;
use crate::folder::{Caller, ClientName};
use crate::format::{LoadId, TableSize};

/// A load that gets no rows for this long is dropped.
const LIFETIME: Duration = Duration::from_secs(600);
const MAX_LOADS: usize = 64;
/// A load that gets no rows for this long is evicted before those that are still arriving.
const IDLE: Duration = Duration::from_secs(10);
/// This many evicted loads are remembered, so that their clients can be told why they are gone.
const REMEMBERED: usize = 4096;

/// A load's id counts only with its client's name, so that no client can touch another's load.
type LoadKey = (ClientName, LoadId);

#[derive(Default)]
pub(crate) struct StagedLoads {
    staged: Mutex<HashMap<LoadKey, Staged>>,
    evicted: Mutex<VecDeque<LoadKey>>,
}

struct Staged {
    words: Vec<u64>,
    touched: Instant,
}

impl StagedLoads {
    /// Adds the rows from number `first` on. Rows that are there already are passed over, so a
    /// client can safely repeat a request.
    pub fn stage(
        &self,
        caller: &Caller,
        id: LoadId,
        first: u64,
        words: &[u64],
        size: TableSize,
    ) -> Result<(), Refusal> {
        let stride = size.shape().stride();
        let key = (caller.name.clone(), id);
        if first.saturating_add((words.len() / stride) as u64) > size.capacity {
            let message = format!(
                "the load has more rows than the table's capacity of {}; nothing changed",
                size.capacity
            );
            return Err(Refusal::new(StatusCode::INSUFFICIENT_STORAGE, "full", message));
        }
        let mut loads = self.staged.lock();
        let first = first as usize * stride;
        let staged = loads.get(&key).map_or(0, |load| load.words.len());
        if first > staged {
            return Err(refusal::load_is_gone(self.was_evicted(caller, id)));
        }
        let load =
            loads.entry(key).or_insert(Staged { words: Vec::new(), touched: Instant::now() });
        load.touched = Instant::now();
        load.words.extend_from_slice(words.get(staged - first..).unwrap_or_default());
        self.evict(&mut loads, 2 * size.shape().capacity * stride);
        Ok(())
    }

    /// Evicts loads until neither their number nor their words exceed the limits.
    ///
    /// The victim belongs to the client that has the most, so that nobody can evict another
    /// client's only load. Of that client's loads an idle one goes first, since it has probably
    /// been abandoned. After that the id decides, so that all three servers keep the same loads.
    fn evict(&self, loads: &mut HashMap<LoadKey, Staged>, max_words: usize) {
        loop {
            let are_too_many = loads.len() > MAX_LOADS;
            if !are_too_many
                && loads.values().map(|load| load.words.len()).sum::<usize>() <= max_words
            {
                return;
            }
            let mut usage = HashMap::new();
            for ((client, _), load) in loads.iter() {
                *usage.entry(client).or_insert(0) +=
                    if are_too_many { 1 } else { load.words.len() };
            }
            let rank = |((client, id), load): &(&LoadKey, &Staged)| {
                (Reverse(usage[client]), load.touched.elapsed() < IDLE, *id)
            };
            let Some(victim) = loads.iter().min_by_key(rank).map(|(key, _)| key.clone()) else {
                return;
            };
            loads.remove(&victim);
            let mut evicted = self.evicted.lock();
            evicted.push_front(victim);
            evicted.truncate(REMEMBERED);
        }
    }

    pub fn was_evicted(&self, caller: &Caller, id: LoadId) -> bool {
        self.evicted.lock().contains(&(caller.name.clone(), id))
    }

    /// Removes a load and returns its rows. A load that is unknown has none.
    pub fn take(&self, caller: &Caller, id: LoadId) -> Vec<u64> {
        self.staged.lock().remove(&(caller.name.clone(), id)).map_or(Vec::new(), |load| load.words)
    }

    pub fn drop_idle(&self) {
        self.staged.lock().retain(|_, load| load.touched.elapsed() < LIFETIME);
    }
}
