//! Building a run as a series of steps, and the pace at which they fall due (section 6).

use super::filter_plan::FilterPlan;
use super::spec::{ENTRY_SIZE, Life, RunSpec};
use crate::numbers::QueryNumber;

/// A merge aims to finish in this part of its window, so that its deadline finds it done.
const AIM: f64 = 0.75;

/// The steps are those of the data, and then, if the index is not held, those of the filter.
pub(crate) struct Job {
    life: Life,
    /// Whether this instance holds the run's index. Its size and the budget alone decide.
    pub holds_index: bool,
    pub data_steps: u64,
    pub filter: FilterPlan,
    /// The rough cost of a step of each kind, in bytes moved.
    data_work: f64,
    filter_work: f64,
}

impl Job {
    pub fn new(spec: &RunSpec, ram: u64) -> Self {
        // If this index is held, so are those of all smaller runs, live or being built. Together
        // they take this many times its size.
        let multiple = if spec.is_base { 3 } else { 9 };
        let holds_index = spec.payload <= spec.geometry.period_length
            || spec.payload * ENTRY_SIZE as u64 * multiple <= spec.geometry.index_budget(ram);
        let filter = FilterPlan::new(spec);
        Self {
            life: spec.life,
            holds_index,
            data_steps: 1 << spec.step_bits,
            data_work: 2.0 * spec.write_traffic().bytes() as f64,
            // Hashing makes a byte of filter dearer than a byte of data.
            filter_work: 16.0 * filter.stored_bytes() as f64 / filter.steps() as f64,
            filter,
        }
    }

    pub fn steps(&self) -> u64 {
        self.data_steps + if self.holds_index { 0 } else { self.filter.steps() }
    }

    /// The work of the first `steps` steps.
    pub fn work(&self, steps: u64) -> f64 {
        let data_steps = steps.min(self.data_steps);
        data_steps as f64 * self.data_work + (steps - data_steps) as f64 * self.filter_work
    }

    fn aimed_window(&self) -> f64 {
        AIM * (self.life.live_from - self.life.build_from) as f64
    }

    /// The work that should be done by query number `query`.
    pub fn work_due(&self, query: QueryNumber) -> f64 {
        let elapsed = query.0.saturating_sub(self.life.build_from.0) as f64;
        let share = if query >= self.life.live_from { 1.0 } else { elapsed / self.aimed_window() };
        share.min(1.0) * self.work(self.steps())
    }

    /// The query number by which the first `steps` steps should be done.
    pub fn due_at(&self, steps: u64) -> f64 {
        let share = self.work(steps) / self.work(self.steps());
        self.life.build_from.0 as f64 + self.aimed_window() * share
    }

    /// Whether `step` may start at `query`, when merges may run `lead` queries ahead.
    pub fn is_due(&self, step: u64, query: QueryNumber, lead: u64) -> bool {
        step < self.steps()
            && query >= self.life.build_from
            && self.work(step) < self.work_due(query + lead)
    }
}

/// How far merges may run ahead once an instance has made `queries`. A short command does just
/// its share, and a long one keeps the disk busy.
pub(crate) fn lead(queries: u64, period_length: u64) -> u64 {
    (queries / 8).min(period_length)
}
