//! Keeping merges and queries in step (section 6), by public numbers alone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use veilram_error::Result;

use super::state::State;
use super::{Guard, Shared};
use crate::job::lead;
use crate::lanes::Sink;
use crate::run::Run;
use crate::server::Object;

/// Queries go on while merges are behind by no more than this many logs' worth of bytes.
const TOLERATED_PERIODS: f64 = 4.0;
/// Up to this far behind, a batch waits only so long. A merge that the disk stalls for a second
/// then slows many batches a little, and not one by a second.
const TRICKLE_PERIODS: f64 = 32.0;
const TRICKLE_WAIT: Duration = Duration::from_millis(50);
/// The queries that one such wait lets through.
const TRICKLE_QUERIES: u64 = 64;

impl State {
    /// The runs whose next step is wanted.
    fn wanted(&self) -> impl Iterator<Item = &Arc<Run>> {
        let lead = lead(self.queries_made, self.epoch.geometry.period);
        self.runs.iter().filter(move |run| {
            !self.is_paused
                && run.spec.life.build_from <= self.timeline.clock
                && run.job.wants(run.steps_done(), self.next_query, lead)
        })
    }

    /// Whether a step is wanted that on a shared vault is the builder's.
    pub fn owes_data(&self) -> bool {
        self.wanted().any(|run| !run.has_data())
    }

    /// The run whose next step is ours to make and due first. Whoever needs a filter builds it.
    pub fn next_step(&self) -> Option<&Arc<Run>> {
        let builds = !self.is_shared() || !self.ledger.may_checkpoint || self.is_builder();
        let due = |run: &Arc<Run>| run.job.due_at(run.steps_done() + 1);
        let ours = self.wanted().filter(|run| builds || run.has_data());
        ours.min_by(|a, b| due(a).total_cmp(&due(b)))
    }

    /// Whether a caller waits for the next tick, and that can start.
    pub fn should_advance(&self) -> bool {
        !self.outbox.requests.is_empty()
            && self.is_tick_complete()
            && self.is_ready_for(self.timeline.tick_end())
            && !self.ledger.is_overdue()
    }

    /// The work that merges owe, in logs' worth of bytes. Counting the step under way byte by
    /// byte lets queries through evenly.
    fn debt(&self) -> f64 {
        if !self.is_stepping && self.wanted().next().is_none() {
            return 0.0;
        }
        let owed =
            |run: &Arc<Run>| run.job.work_due(self.next_query) - run.job.work(run.steps_done());
        let debt: f64 = self.runs.iter().map(|run| owed(run).max(0.0)).sum();
        (debt - self.step_progress) / self.epoch.geometry.period_bytes() as f64
    }
}

impl Shared {
    /// Waits until the merges can bear `count` more queries.
    pub(super) fn admit(&self, state: &mut Guard<'_>, count: u64) -> Result<()> {
        let patience = Instant::now() + TRICKLE_WAIT * count.div_ceil(TRICKLE_QUERIES) as u32;
        loop {
            state.check()?;
            if !state.has_threads {
                self.work_in_line(state)?;
            }
            let debt = state.debt();
            let may_trickle = state.has_threads && debt <= TRICKLE_PERIODS;
            // The holder's rebuild ends all debts.
            if debt <= TOLERATED_PERIODS
                || (may_trickle && Instant::now() >= patience)
                || state.is_held()
            {
                return Ok(());
            }
            self.drive(state, may_trickle.then_some(patience))?;
        }
    }

    pub(super) fn merge_step(&self, state: &mut Guard<'_>) -> Result<bool> {
        let Some(run) = state.next_step().filter(|_| !state.is_stepping).cloned() else {
            return Ok(false);
        };
        let (step, inputs) = (run.steps_done(), state.inputs_of(&run));
        state.is_stepping = true;
        let outcome = MutexGuard::unlocked(state, || {
            self.workspace.lock().step(&run, step, &{ inputs }, self)
        });
        let is_made = outcome.is_ok();
        if state.ledger.may_checkpoint {
            let is_done = |state: &State| run.steps_done() > step || !state.has_run(&run);
            self.excuse(state, outcome, is_done)?;
        } else {
            outcome?;
        }
        run.finish_steps(if is_made { step + 1 } else { 0 });
        (state.is_stepping, state.step_progress, state.is_dirty) = (false, 0.0, true);
        state.team.active_at = Instant::now();
        if state.is_shared() && (step + 1 == run.job.data_steps || run.is_ready()) {
            // The others wait to hear of it.
            let clock = state.timeline.clock;
            state.ledger.ask_for_checkpoint(clock);
            self.syncer.notify_one();
        }
        self.progress.notify_all();
        self.sweeper.notify_all();
        Ok(true)
    }
}

impl Sink for Shared {
    fn write(&self, object: Object, bytes: &[u8], long_lived: bool) -> Result<()> {
        self.context.server.write(object, bytes)?;
        let mut state = self.state.lock();
        state.ledger.note_write(object, bytes.len() as u64, long_lived);
        state.step_progress += bytes.len() as f64;
        self.progress.notify_all();
        if long_lived {
            self.syncer.notify_one();
            while state.has_threads && state.ledger.is_backed_up() && !state.is_stopping {
                self.wait(&mut state)?;
            }
        }
        state.check()
    }

    fn note_read(&self, bytes: u64) {
        self.state.lock().step_progress += bytes as f64;
        self.progress.notify_all();
    }
}
