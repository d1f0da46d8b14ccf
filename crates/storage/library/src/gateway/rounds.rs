//! Two arrays that alternate: one serves a round of reads while the other is refreshed.
//!
//! Every read fetches one slot, and is released only after all that came before it. So a store that
//! stalls or spoils a slot stalls or fails the same readers, whatever they asked for.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, FairMutex, Mutex, MutexGuard};
use veilram_crypto::{Entropy, Key, Stream};
use veilram_error::{Error, Result};
use veilram_system::pace::Stretch;

use super::array::{Array, copy_if};
use super::budget::MemoryBudget;
use super::refresh::{Refresh, Sampler};

/// How long a read waits before its reader is told that the gateway is alive.
const PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Rounds {
    pub budget: MemoryBudget,
    /// The store's folder that holds the arrays.
    folder: String,
    entropy: Entropy,
    /// Lets waiting reads in by their order of arrival.
    arrivals: FairMutex<()>,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    /// The arrays that can serve. The first one is serving.
    fresh: VecDeque<Array>,
    /// The arrays whose round is over, and that wait for their refresh.
    spent: VecDeque<Array>,
    /// While a refresh runs, the room of its stash and the fraction of its work that is done.
    refreshing: Option<(usize, f64)>,
    /// The most reads in a round. It is halved while a shuffle needs the memory.
    limit: usize,
    /// How many reads of this round have been released.
    released: usize,
    /// The error that has spoilt this round.
    failure: Option<Error>,
    /// The error that has cost an array.
    loss: Option<Error>,
    /// How many rounds have ended.
    ended: u64,
    is_closed: bool,
    random: Stream,
}

impl State {
    /// Ends the round if it is full or spoilt, and no read is under way.
    fn end_round_if_over(&mut self) {
        let Some(array) = self.fresh.front() else { return };
        let is_over = self.failure.is_some() || array.touched.count >= self.limit.min(array.room());
        if is_over && self.released == array.touched.count {
            let array = self.fresh.pop_front();
            match self.failure.take() {
                Some(error) => self.loss = Some(error),
                None => self.spent.extend(array),
            }
            self.released = 0;
            self.ended += 1;
        }
    }

    /// Whether another read may start. Half a round is always allowed. The rest keeps pace with the
    /// refresh, so that no long wait comes at the round's end.
    fn admits(&self) -> bool {
        let done = match self.refreshing {
            Some((_, done)) => done,
            None => f64::from(self.spent.is_empty()),
        };
        self.failure.is_none()
            && self.fresh.front().is_some_and(|array| {
                let count = array.touched.count;
                let limit = self.limit.min(array.room());
                count < limit && (2 * count) as f64 <= limit as f64 * (1.0 + done)
            })
    }

    fn is_refreshed(&self) -> bool {
        self.spent.is_empty() && self.refreshing.is_none()
    }

    fn is_reading(&self) -> bool {
        self.fresh.front().is_some_and(|array| self.released < array.touched.count)
    }
}

impl Rounds {
    /// Nothing is refreshed unless a thread calls [`Self::keep_fresh`].
    pub fn new(
        mut arrays: [Array; 2],
        folder: String,
        budget: MemoryBudget,
        entropy: Entropy,
    ) -> Self {
        arrays.iter_mut().for_each(|array| array.fit(budget.round_reads));
        let state = State {
            fresh: arrays.into(),
            spent: VecDeque::new(),
            refreshing: None,
            limit: budget.round_reads,
            released: 0,
            failure: None,
            loss: None,
            ended: 0,
            is_closed: false,
            random: Stream::new(&Key::from_bytes(entropy.bytes()), 0),
        };
        Self {
            budget,
            folder,
            entropy,
            arrivals: FairMutex::new(()),
            state: Mutex::new(state),
            changed: Condvar::new(),
        }
    }

    /// Reads one block, as in the paper's algorithm 1. Returns `None` if the read could not start
    /// within [`PATIENCE`], or these arrays are closed.
    pub fn read<'a>(&self, block: u32, buffer: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>> {
        let deadline = Instant::now() + PATIENCE;
        let Some(arrivals) = self.arrivals.try_lock_until(deadline) else { return Ok(None) };
        let mut guard = self.state.lock();
        while guard.is_closed || !guard.admits() {
            let has_no_array = !guard.is_closed && guard.fresh.is_empty() && guard.is_refreshed();
            if let Some(error) = guard.loss.as_ref().filter(|_| has_no_array) {
                return Err(error.clone());
            }
            if guard.is_closed || self.changed.wait_until(&mut guard, deadline).timed_out() {
                return Ok(None);
            }
        }
        let choosing = Stretch::start(0);
        let state = &mut *guard;
        let array = &mut state.fresh[0];
        let rank = array.touched.count;
        let stashed = array.touched.rank(block);
        let any_cell = state.random.below(rank as u32 + 1) as usize;
        let slot =
            u64::from(array.positions[array.touched.touch(block, &mut state.random) as usize]);
        let slots = array.slots.clone();
        drop((guard, choosing, arrivals));

        // Safe to reveal: the slot is uniform among the unread, whichever block is wanted.
        buffer.resize(slots.sealed_size(), 0);
        let fetched = slots.read(std::slice::from_ref(&(slot..slot + 1)), buffer);

        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.released != rank);
        // The fetched block goes into the stash. A cell of the stash is read whether or not the
        // wanted block is there, so that the time does not tell.
        let copying = Stretch::start(slots.size);
        let outcome = state.failure.clone().map_or(fetched, Err);
        let stash = &mut state.fresh[0].stash;
        let size = slots.size;
        stash[rank * size..][..size].copy_from_slice(&buffer[..size]);
        let cell = &stash[stashed.unwrap_or(any_cell) * size..][..size];
        copy_if(stashed.is_some(), cell, buffer);
        // The next read waits too, or its time would tell of this one's.
        MutexGuard::unlocked(&mut state, || drop(copying));
        state.failure = outcome.clone().err();
        state.released = rank + 1;
        state.end_round_if_over();
        self.changed.notify_all();
        outcome.map(|()| Some(&buffer[..size]))
    }

    /// Refreshes spent arrays until these are closed. The two arrays rotate through three folders,
    /// so that a refresh never overwrites the array that it reads.
    pub fn keep_fresh(&self, sampler: &dyn Sampler) {
        let mut spare = format!("{}/2", self.folder);
        let progress = |done: f64| {
            let mut state = self.state.lock();
            state.refreshing = state.refreshing.map(|(room, before)| (room, done.max(before)));
            self.changed.notify_all();
            if state.is_closed { Err(Error::other("the gateway has stopped")) } else { Ok(()) }
        };
        let mut state = self.state.lock();
        loop {
            self.changed.wait_while(&mut state, |state| state.spent.is_empty() && !state.is_closed);
            let Some(old) = state.spent.pop_front().filter(|_| !state.is_closed) else { return };
            state.refreshing = Some((old.room(), 0.0));
            let folder = std::mem::replace(&mut spare, old.slots.folder.clone());
            let refresh = Refresh {
                folder,
                threads: self.budget.threads,
                entropy: &self.entropy,
                progress: &progress,
                sampler,
            };
            match MutexGuard::unlocked(&mut state, || refresh.run(old)) {
                Ok(mut array) => {
                    array.fit(state.limit);
                    state.fresh.push_back(array);
                }
                Err(_) if state.is_closed => {}
                Err(error) => state.loss = Some(error),
            }
            state.refreshing = None;
            self.changed.notify_all();
        }
    }

    /// Changes the length of the rounds, and waits until the stashes are no larger.
    pub fn limit_to(&self, reads: usize) {
        let mut state = self.state.lock();
        state.limit = reads;
        self.changed.wait_while(&mut state, |state| {
            state.end_round_if_over();
            state.fresh.iter_mut().for_each(|array| array.fit(reads));
            self.changed.notify_all();
            let rooms = state.fresh.iter().chain(&state.spent).map(Array::room);
            !state.is_closed
                && rooms.chain(state.refreshing.map(|(room, _)| room)).any(|room| room > reads)
        });
    }

    /// Returns why an array is gone, if one is.
    pub fn loss(&self) -> Option<Error> {
        self.state.lock().loss.clone()
    }

    /// Waits until no refresh is due. Returns the number of rounds that have ended.
    pub fn rest(&self) -> u64 {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| !state.is_refreshed() && !state.is_closed);
        state.ended
    }

    /// Lets no further read in, waits for those under way, and frees the stashes.
    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        self.changed.notify_all();
        self.changed
            .wait_while(&mut state, |state| state.is_reading() || state.refreshing.is_some());
        state.fresh.clear();
        state.spent.clear();
    }
}
