//! An access, for a batch of blocks (section 5.2): register, probe, wait, post.
//!
//! The storage sees the batch's size, one probe for each query in each live run, and one result
//! whose size follows from the batch's. Several threads may be at different steps at once.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use parking_lot::MutexGuard;
use veilram_error::{Error, ErrorKind, Result};

use super::outbox::{Answer, Posted, Request, Ticket};
use super::probe::Query;
use super::state::State;
use super::{Engine, Guard, Shared};
use crate::batch::{Batch, renew};
use crate::record::{BlockId, BlockKey};

/// How often an access starts over because others took this instance for dead.
const ATTEMPTS: usize = 8;

impl Engine {
    /// See `Vault::access`.
    pub fn access<'v, T>(
        &self,
        ids: &[BlockId],
        at_least: usize,
        mut act: impl FnMut(&mut Batch<'_, 'v>) -> Result<T>,
    ) -> Result<T> {
        let shared = &self.shared;
        let geometry = shared.state.lock().epoch.geometry;
        let tick = geometry.longest_update(shared.context.is_shared()) as usize;
        if at_least > tick {
            return Err(Error::invalid(format!(
                "an atomic update of this vault covers at most {tick} blocks, not {at_least}"
            )));
        }
        let mut most = geometry.longest_batch() as usize;
        for _ in 0..ATTEMPTS {
            let keys = ids.iter().take(most.max(at_least)).map(|id| shared.context.key_of(id));
            let outcome = shared.attempt(keys.collect(), at_least as u64, &mut act);
            if let Some(outcome) = shared.guard(outcome)? {
                return outcome.unwrap_or_else(|panic| resume_unwind(panic));
            }
            most /= 4;
        }
        Err(Error::new(
            ErrorKind::Unreachable,
            "the link to the vault is so slow that the other instances take this one for dead",
        ))
    }
}

/// What came of the caller's own code. `None` if another instance finished the batch as reads.
type Finished<T> = Option<std::thread::Result<Result<T>>>;

impl Shared {
    fn attempt<'v, T>(
        &self,
        keys: Vec<BlockKey>,
        at_least: u64,
        act: impl FnOnce(&mut Batch<'_, 'v>) -> Result<T>,
    ) -> Result<Finished<T>> {
        let mut state = self.state.lock();
        self.admit(&mut state, keys.len() as u64)?;
        state.outbox.callers += 1;
        let outcome = match self.request(&mut state, Request::Queries { keys, at_least })? {
            Answer::Registered(query) => {
                MutexGuard::unlocked(&mut state, || self.finish(&query, false, act))
            }
            _ => Ok(None),
        };
        state.outbox.callers -= 1;
        outcome
    }

    pub(super) fn request(&self, state: &mut Guard<'_>, request: Request) -> Result<Answer> {
        let ticket = state.outbox.ticket();
        state.outbox.requests.push_back((ticket, request));
        self.answer(state, ticket)
    }

    fn answer(&self, state: &mut Guard<'_>, ticket: Ticket) -> Result<Answer> {
        loop {
            // What is in the log counts, even if the engine failed right after.
            let driven = self.drive(state, None);
            if let Some(answer) = state.outbox.answers.remove(&ticket) {
                return Ok(answer);
            }
            driven?;
        }
    }

    /// Whatever `act` does, even if it fails or panics, a result of the same size is posted.
    pub(super) fn finish<'v, T>(
        &self,
        query: &Query,
        is_adopted: bool,
        act: impl FnOnce(&mut Batch<'_, 'v>) -> Result<T>,
    ) -> Result<Finished<T>> {
        let place = |state: &State| state.pending.iter().position(|b| b.first == query.batch.first);
        let mut results = vec![0; query.origins.len() * query.result_size()];
        let probed = query.probe(&self.context, &mut results);
        let mut state = self.state.lock();
        self.excuse(&mut state, probed, |state| place(state).is_none())?;

        // Wait for all earlier results, needed or not (the paper's Theorem 1).
        loop {
            match place(&state) {
                None => return Ok(None),
                Some(at) if at == state.outbox.posted.len() && !state.outbox.has_adopted() => break,
                Some(_) => self.drive(&mut state, None)?,
            }
        }
        for (position, key) in query.firsts() {
            if let Some(record) = state.outbox.posted(key).or_else(|| state.logged(key)) {
                results[query.record_at(position)].copy_from_slice(record.bytes());
            }
        }
        let live = state.outbox.posted.back().map_or(state.link.live_blocks, |p| p.live_blocks);
        let (capacity, voids) = (state.timeline.capacity, state.outbox.voids);
        let (outcome, live_blocks) =
            MutexGuard::unlocked(&mut state, || work_out(query, &mut results, live, capacity, act));

        let Some(at) = place(&state) else { return Ok(None) };
        if state.outbox.voids != voids {
            state.pending[at].is_attended = false;
            self.progress.notify_all();
            return Ok(None);
        }
        let ticket = state.outbox.ticket();
        let records = query.firsts().map(|(at, key)| (key, query.record_at(at))).collect();
        let results = Arc::new(results);
        state.outbox.posted.push_back(Posted { ticket, results, records, live_blocks, is_adopted });
        self.progress.notify_all();
        Ok(matches!(self.answer(&mut state, ticket)?, Answer::Logged).then_some(outcome))
    }
}

/// Turns the records that were found into results, and counts the blocks that are then live.
fn work_out<'v, T>(
    query: &Query,
    results: &mut [u8],
    live: u64,
    capacity: u64,
    act: impl FnOnce(&mut Batch<'_, 'v>) -> Result<T>,
) -> (std::thread::Result<Result<T>>, u64) {
    let mut accepted = (Vec::new(), live);
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let mut batch = Batch::new(query.geometry, results, &query.origins);
        let value = act(&mut batch)?;
        accepted = batch.accept(live, capacity, query.geometry)?;
        Ok(value)
    }));
    let (changes, live_blocks) = accepted;
    for (position, key) in query.firsts() {
        let change = changes.get(position).and_then(Option::as_ref).map(Option::as_deref);
        let result = &mut results[position * query.result_size()..][..query.result_size()];
        renew(result, key, query.batch.first + position as u64, change);
    }
    (outcome, live_blocks)
}
