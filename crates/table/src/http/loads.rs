//! This server's parts of loads that are still arriving. They are in memory only, so a load that
//! is interrupted leaves nothing.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use parking_lot::Mutex;

use super::Refusal;
use crate::Size;
use crate::folder::Holder;
use crate::format::Id;

const LIFETIME: Duration = Duration::from_secs(600);
const MAX_LOADS: usize = 64;

#[derive(Default)]
pub(crate) struct Loads(Mutex<HashMap<(Arc<str>, Id), Staged>>);

struct Staged {
    words: Vec<u64>,
    touched: Instant,
}

impl Loads {
    /// Adds the rows from number `first` on, unless they are there already.
    pub fn stage(
        &self,
        holder: &Holder,
        name: Id,
        first: u64,
        words: &[u64],
        size: Size,
    ) -> Result<(), Refusal> {
        let (stride, key) = (size.shape().stride(), (holder.name.clone(), name));
        if first.saturating_add((words.len() / stride) as u64) > size.capacity {
            let message = format!(
                "the load has more rows than the table's capacity of {}; nothing changed",
                size.capacity
            );
            return Err(Refusal::new(StatusCode::INSUFFICIENT_STORAGE, message));
        }
        let mut loads = self.0.lock();
        let (first, staged) =
            (first as usize * stride, loads.get(&key).map_or(0, |load| load.words.len()));
        if first > staged {
            return Err(Refusal::load_is_gone());
        }
        let load =
            loads.entry(key).or_insert(Staged { words: Vec::new(), touched: Instant::now() });
        load.touched = Instant::now();
        load.words.extend_from_slice(words.get(staged - first..).unwrap_or_default());

        // Those whose clients have gone must not stand in the way, so an idle one makes room. It
        // is of the client that has the most, so that nobody pushes out another's only load.
        let most = 2 * size.shape().capacity * stride;
        loop {
            let weigh: fn(&Staged) -> usize = match loads.len() > MAX_LOADS {
                true => |_| 1,
                false if loads.values().map(|load| load.words.len()).sum::<usize>() > most => {
                    |load| load.words.len()
                }
                false => break,
            };
            let mut held = HashMap::new();
            loads
                .iter()
                .for_each(|((client, _), load)| *held.entry(client).or_insert(0) += weigh(load));
            let first = loads
                .iter()
                .min_by_key(|((client, _), load)| (Reverse(held[client]), load.touched));
            first.map(|(key, _)| key.clone()).and_then(|key| loads.remove(&key));
        }
        Ok(())
    }

    pub fn take(&self, holder: &Holder, name: Id) -> Vec<u64> {
        self.0.lock().remove(&(holder.name.clone(), name)).map_or(Vec::new(), |load| load.words)
    }

    pub fn drop_idle(&self) {
        self.0.lock().retain(|_, load| load.touched.elapsed() < LIFETIME);
    }
}
