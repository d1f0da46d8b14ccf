//! This server's parts of loads that are still arriving. They are in memory only, so a load that
//! is interrupted leaves nothing.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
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
/// A load that has been idle for so long is the first to make room for another.
const IDLE: Duration = Duration::from_secs(10);
/// So many of the loads that had to make room are remembered, to tell their clients why.
const REMEMBERED: usize = 4096;

/// A client's name and its load's.
type Name = (Arc<str>, Id);

#[derive(Default)]
pub(crate) struct Loads {
    staged: Mutex<HashMap<Name, Staged>>,
    pushed_out: Mutex<VecDeque<Name>>,
}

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
        let mut loads = self.staged.lock();
        let (first, staged) =
            (first as usize * stride, loads.get(&key).map_or(0, |load| load.words.len()));
        if first > staged {
            return Err(Refusal::load_is_gone(self.was_pushed_out(holder, name)));
        }
        let load =
            loads.entry(key).or_insert(Staged { words: Vec::new(), touched: Instant::now() });
        load.touched = Instant::now();
        load.words.extend_from_slice(words.get(staged - first..).unwrap_or_default());

        // Those whose clients have gone must not stand in the way, so an idle one makes room. It
        // is of the client that has the most, so that nobody pushes out another's only load.
        // Among busy ones the name decides, so that all three servers keep the same.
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
            let rank = |((client, name), load): &(&Name, &Staged)| {
                (Reverse(held[client]), load.touched.elapsed() < IDLE, *name)
            };
            let Some(first) = loads.iter().min_by_key(rank).map(|(key, _)| key.clone()) else {
                break;
            };
            loads.remove(&first);
            let mut pushed_out = self.pushed_out.lock();
            pushed_out.push_front(first);
            pushed_out.truncate(REMEMBERED);
        }
        Ok(())
    }

    pub fn was_pushed_out(&self, holder: &Holder, name: Id) -> bool {
        self.pushed_out.lock().contains(&(holder.name.clone(), name))
    }

    pub fn take(&self, holder: &Holder, name: Id) -> Vec<u64> {
        self.staged
            .lock()
            .remove(&(holder.name.clone(), name))
            .map_or(Vec::new(), |load| load.words)
    }

    pub fn drop_idle(&self) {
        self.staged.lock().retain(|_, load| load.touched.elapsed() < LIFETIME);
    }
}
