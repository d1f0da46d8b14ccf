//! Two arrays that take turns: one serves a round of reads while the other is refreshed.
//!
//! Every read fetches one slot, and is released only after all that came before it. So a store that
//! stalls or spoils a slot stalls or fails the same readers, whatever they asked for.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, FairMutex, Mutex, MutexGuard};
use veilram_crypto::{Entropy, Key, Stream};
use veilram_error::{Error, Result};

use super::array::{Array, copy_if};
use super::budget::Budget;
use super::refresh::Refresh;

/// How long a read waits before its reader is told that the gateway is alive.
const PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Rounds {
    pub budget: Budget,
    /// Holds the arrays.
    folder: String,
    entropy: Entropy,
    /// Lets waiting reads in by their order of arrival.
    door: FairMutex<()>,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    /// The first serves.
    fresh: VecDeque<Array>,
    spent: VecDeque<Array>,
    /// The room of the stash that a refresh holds, and the part of its work that is done.
    refreshing: Option<(usize, f64)>,
    /// The most reads in a round. It is halved while a shuffle needs the memory.
    limit: usize,
    /// The reads of this round that are over.
    released: usize,
    /// What has spoilt this round.
    failure: Option<Error>,
    /// What has cost an array.
    loss: Option<Error>,
    ended: u64,
    is_closed: bool,
    random: Stream,
}

impl State {
    /// Ends the round if it is full or spoilt, and no read is under way.
    fn turn_over(&mut self) {
        let Some(array) = self.fresh.front() else { return };
        let is_over = self.failure.is_some() || array.touched.count >= self.limit.min(array.room());
        if is_over && self.released == array.touched.count {
            let array = self.fresh.pop_front();
            match self.failure.take() {
                Some(error) => self.loss = Some(error),
                None => self.spent.extend(array),
            }
            (self.released, self.ended) = (0, self.ended + 1);
        }
    }

    /// Half a round is free. The rest keeps pace with the refresh, so that no long wait comes at
    /// the round's end.
    fn admits(&self) -> bool {
        let done = match self.refreshing {
            Some((_, done)) => done,
            None => f64::from(self.spent.is_empty()),
        };
        self.failure.is_none()
            && self.fresh.front().is_some_and(|array| {
                let (count, limit) = (array.touched.count, self.limit.min(array.room()));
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
    pub fn new(mut arrays: [Array; 2], folder: String, budget: Budget, entropy: Entropy) -> Self {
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
            door: FairMutex::new(()),
            state: Mutex::new(state),
            changed: Condvar::new(),
        }
    }

    /// Algorithm 1. Gives `None` if its turn has not come yet, or these arrays are closed.
    pub fn read<'a>(&self, block: u32, buffer: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>> {
        let deadline = Instant::now() + PATIENCE;
        let Some(door) = self.door.try_lock_until(deadline) else { return Ok(None) };
        let mut guard = self.state.lock();
        while guard.is_closed || !guard.admits() {
            let is_bare = !guard.is_closed && guard.fresh.is_empty() && guard.is_refreshed();
            if let Some(error) = guard.loss.as_ref().filter(|_| is_bare) {
                return Err(error.clone());
            }
            if guard.is_closed || self.changed.wait_until(&mut guard, deadline).timed_out() {
                return Ok(None);
            }
        }
        let state = &mut *guard;
        let array = &mut state.fresh[0];
        let (rank, stashed) = (array.touched.count, array.touched.rank(block));
        let any_cell = state.random.below(rank as u32 + 1) as usize;
        let slot =
            u64::from(array.positions[array.touched.touch(block, &mut state.random) as usize]);
        let slots = array.slots.clone();
        drop((guard, door));

        // Safe to reveal: the slot is uniform among the unread, whichever block is wanted.
        buffer.resize(slots.sealed_size(), 0);
        let fetched = slots.read(std::slice::from_ref(&(slot..slot + 1)), buffer);

        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.released != rank);
        let outcome = state.failure.clone().map_or(fetched, Err);
        let (stash, size) = (&mut state.fresh[0].stash, slots.size);
        stash[rank * size..][..size].copy_from_slice(&buffer[..size]);
        let cell = &stash[stashed.unwrap_or(any_cell) * size..][..size];
        copy_if(stashed.is_some(), cell, buffer);
        (state.failure, state.released) = (outcome.clone().err(), rank + 1);
        state.turn_over();
        self.changed.notify_all();
        outcome.map(|()| Some(&buffer[..size]))
    }

    /// Refreshes spent arrays until these are closed. Three folders take turns at holding them.
    pub fn keep_fresh(&self, leaky: bool) {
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
                leaky,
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
            state.turn_over();
            state.fresh.iter_mut().for_each(|array| array.fit(reads));
            self.changed.notify_all();
            let rooms = state.fresh.iter().chain(&state.spent).map(Array::room);
            !state.is_closed
                && rooms.chain(state.refreshing.map(|(room, _)| room)).any(|room| room > reads)
        });
    }

    /// Why an array is gone, if one is.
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
