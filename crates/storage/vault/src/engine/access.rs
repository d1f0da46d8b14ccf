//! An access, for a batch of blocks (section 5.2 of the paper): register, probe, wait, post.
//!
//! The storage sees the batch's size, the layout's probes, and one result whose size follows from
//! the batch's. Several threads may be at different steps at once.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use parking_lot::MutexGuard;
use veilram_error::{Error, ErrorKind, Result};

use super::callers::Answer;
use super::core::{Core, Guard};
use super::handle::Engine;
use super::lingering::{LINGER, Posting};
use super::query::Query;
use super::state::State;
use crate::batch::Batch;
use crate::history::DurableHead;
use crate::log::{ReadyResult, Request, Ticket};
use crate::record::{self, BlockId, BlockKey};

/// How often an access starts over because others took this instance for dead.
const ATTEMPTS: usize = 8;

impl Engine {
    /// See `Vault::access`.
    pub fn access<'v, T>(
        &self,
        ids: &[BlockId],
        at_least: usize,
        posting: Posting,
        mut act: impl FnMut(&mut Batch<'_, 'v>) -> Result<T>,
    ) -> Result<T> {
        let core = &self.core;
        let geometry = core.state.lock().epoch.geometry;
        let longest = core.context.longest_update(geometry) as usize;
        if at_least > longest {
            return Err(Error::invalid(format!(
                "an atomic update of this vault covers at most {longest} blocks, not {at_least}"
            )));
        }
        let mut most = geometry.longest_batch() as usize;
        for _ in 0..ATTEMPTS {
            let keys = ids.iter().take(most.max(at_least)).map(|id| core.context.key_of(id));
            let outcome = core.try_access(keys.collect(), at_least as u64, posting, &mut act);
            if let Some(outcome) = core.stop_on_failure(outcome)? {
                return outcome.unwrap_or_else(|panic| resume_unwind(panic));
            }
            // A smaller batch is more likely to finish before the others lose patience.
            most /= 4;
        }
        Err(Error::new(
            ErrorKind::Unreachable,
            "the link to the vault is so slow that the other instances take this one for dead",
        ))
    }
}

/// What came of the caller's own code, or `None` if another instance finished the batch as reads.
type Finished<T> = Option<std::thread::Result<Result<T>>>;

impl Core {
    fn try_access<'v, T>(
        &self,
        keys: Vec<BlockKey>,
        at_least: u64,
        posting: Posting,
        act: impl FnOnce(&mut Batch<'_, 'v>) -> Result<T>,
    ) -> Result<Finished<T>> {
        let mut state = self.state.lock();
        if state.log.keys().roster.is_some() && state.sharing.is_view_stale() {
            // The master key may have changed meanwhile, and a revoked member could read this registration.
            self.catch_up(&mut state)?;
        }
        self.wait_for_merges(&mut state, keys.len() as u64)?;
        state.callers.count += 1;
        let outcome = match self.request(&mut state, Request::Queries { keys, at_least })? {
            Answer::Registered(query, head) => {
                MutexGuard::unlocked(&mut state, || self.finish_batch(&query, head, posting, act))
            }
            Answer::Logged | Answer::Overtaken => Ok(None),
        };
        state.callers.count -= 1;
        outcome
    }

    /// Puts a registration or a notice into the log.
    pub(super) fn request(&self, state: &mut Guard<'_>, request: Request) -> Result<Answer> {
        let ticket = state.outbox.add_request(request);
        self.wait_for_answer(state, ticket)
    }

    fn wait_for_answer(&self, state: &mut Guard<'_>, ticket: Ticket) -> Result<Answer> {
        loop {
            // What is in the log counts, even if the engine failed right after.
            let progress = self.make_progress(state, None);
            if let Some(answer) = state.callers.take_answer(ticket) {
                return Ok(answer);
            }
            progress?;
        }
    }

    /// Probes for a registered batch, and posts its result. Whatever `act` does, even if it fails or
    /// panics, that result has the same size.
    pub(super) fn finish_batch<'v, T>(
        &self,
        query: &Query,
        head: DurableHead,
        posting: Posting,
        act: impl FnOnce(&mut Batch<'_, 'v>) -> Result<T>,
    ) -> Result<Finished<T>> {
        let place_in_queue = |state: &State| {
            state.log.pending().iter().position(|batch| batch.first == query.batch.first)
        };
        let mut results = query.empty_results();
        let probed = query.probe(head, &mut results);
        let mut state = self.state.lock();
        self.excuse_if_done_by_others(&mut state, probed, |state| place_in_queue(state).is_none())?;

        // It waits for all earlier results, needed or not (the paper's Theorem 1).
        loop {
            match place_in_queue(&state) {
                None => return Ok(None),
                Some(place)
                    if place == state.outbox.result_count() && state.outbox.can_be_built_on() =>
                {
                    break;
                }
                Some(_) => self.make_progress(&mut state, None)?,
            }
        }
        let working = self.context.stretch(results.len());
        for (position, key) in query.distinct_keys() {
            if let Some(record) =
                state.outbox.record(key).or_else(|| state.layout.recent_record(key))
            {
                results[query.record_at(position)].copy_from_slice(record.bytes());
            }
        }
        let live = state.outbox.live_blocks().unwrap_or(state.log.end().live_blocks);
        let capacity = state.block_limit();
        let discards = state.outbox.discards();
        let (outcome, live_blocks) = MutexGuard::unlocked(&mut state, || {
            let _working = working;
            work_out(query, &mut results, live, capacity, act)
        });

        if place_in_queue(&state).is_none() {
            return Ok(None);
        }
        if state.outbox.discards() != discards {
            // The results that this one was built on have lost, so the batch is left to be taken over.
            state.callers.leave(&query.batch);
            self.progress.notify_all();
            return Ok(None);
        }
        let records = query.distinct_keys().map(|(at, key)| (key, query.record_at(at))).collect();
        let lingers = posting == Posting::Lingering && state.may_linger();
        if lingers {
            let records = record::in_results(&results, query.geometry.result_size());
            self.context.cache.lock().take_in(records);
        }
        let ticket = state.outbox.add_result(ReadyResult {
            bytes: Arc::new(results),
            records,
            live_blocks,
            is_taken_over: posting == Posting::TakenOver,
            lingers_until: lingers.then(|| self.context.clock().now() + LINGER),
        });
        self.progress.notify_all();
        if lingers {
            state.callers.give_up_answer(ticket);
            self.poster.notify_one();
            return Ok(Some(outcome));
        }
        Ok(matches!(self.wait_for_answer(&mut state, ticket)?, Answer::Logged).then_some(outcome))
    }
}

/// Runs the caller's code, and turns the records that were found into results. Also returns how many
/// blocks are then live.
fn work_out<'v, T>(
    query: &Query,
    results: &mut [u8],
    live: u64,
    capacity: u64,
    act: impl FnOnce(&mut Batch<'_, 'v>) -> Result<T>,
) -> (std::thread::Result<Result<T>>, u64) {
    let mut accepted = (Vec::new(), live);
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let mut batch = query.view(results);
        let value = act(&mut batch)?;
        accepted = batch.accept(live, capacity, query.geometry)?;
        Ok(value)
    }));
    let (changes, live_blocks) = accepted;
    query.renew(results, &changes);
    (outcome, live_blocks)
}
