//! When a checkpoint is made, and what has to be synced, committed or deleted next.

use std::sync::Arc;

use super::garbage::{Garbage, Rule};
use super::manifest::{Manifest, Needs};
use super::root::StoredRoot;
use super::unsynced::Unsynced;
use crate::context::Mode;
use crate::format::{Group, Object};
use crate::geometry::Geometry;
use crate::numbers::QueryNumber;

/// At most this many periods are replayed after a crash, give or take the checkpoint under way.
pub(crate) const CHECKPOINT_PERIODS: u64 = 32;
/// Queries wait for a checkpoint that is this many periods late, or garbage would pile up.
const OVERDUE_PERIODS: u64 = 8;
/// A sync covers few objects, so that a sync of the log never queues behind it for long.
const OBJECTS_PER_SYNC: usize = 4;

/// A checkpoint is first *wanted*. It then *begins* with a copy of the state, syncs the objects that
/// this copy names, and *ends* with the commit of a root. Queries and merges go on meanwhile.
pub(crate) struct CheckpointState {
    /// The latest root, whoever committed it.
    root: Arc<StoredRoot>,
    /// Whether the engine has changed anything since `take_changes` was last called.
    has_changes: bool,
    /// No checkpoint begins before the logs are verified.
    is_enabled: bool,
    is_wanted: bool,
    /// The tick in which a checkpoint was last asked for.
    asked_at: QueryNumber,
    /// The periods that have ended while one was wanted or under way.
    late_periods: u64,
    under_way: Option<Checkpoint>,
    /// This is `None` on a shared vault, where every write is durable at once.
    unsynced: Option<Unsynced>,
    was_backlog_last: bool,
    /// The groups that the running task touches, or `None` if no task is running.
    running_task: Option<Vec<Group>>,
    garbage: Garbage,
    running_deletions: usize,
    /// The tick of the last root whose garbage is all deleted.
    clean_at: QueryNumber,
}

struct Checkpoint {
    manifest: Manifest,
    needs: Needs,
    unneeded: Vec<Group>,
    left_to_sync: Vec<Object>,
}

pub(crate) enum DurabilityTask {
    Sync(Vec<Object>),
    Commit(Box<Manifest>),
}

impl CheckpointState {
    /// Starts from a stored root with these needs.
    pub fn new(root: Arc<StoredRoot>, needs: Needs, mode: Mode) -> Self {
        let (rule, unsynced) = match mode {
            Mode::Exclusive => (Rule::Exclusive { committed: needs }, Some(Unsynced::default())),
            Mode::Shared(_) => (Rule::Shared { released: Vec::new() }, None),
        };
        Self {
            asked_at: root.manifest.tick_start,
            clean_at: root.manifest.tick_start,
            root,
            has_changes: false,
            is_enabled: false,
            is_wanted: false,
            late_periods: 0,
            under_way: None,
            unsynced,
            was_backlog_last: false,
            running_task: None,
            garbage: Garbage::new(rule),
            running_deletions: 0,
        }
    }

    pub fn root(&self) -> &Arc<StoredRoot> {
        &self.root
    }

    pub fn set_root(&mut self, root: StoredRoot) {
        self.root = Arc::new(root);
    }

    pub fn note_change(&mut self) {
        self.has_changes = true;
    }

    /// Returns whether anything has changed since the last call.
    pub fn take_changes(&mut self) -> bool {
        std::mem::take(&mut self.has_changes)
    }

    pub fn enable(&mut self) {
        self.is_enabled = true;
    }

    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    /// Notes a new tick, and asks for a checkpoint if that `is_worthwhile` or the last is long ago.
    pub fn note_tick(&mut self, tick_start: QueryNumber, geometry: Geometry, is_worthwhile: bool) {
        self.has_changes = true;
        if self.is_open() && tick_start.0.is_multiple_of(geometry.period_length) {
            self.late_periods += 1;
        }
        if is_worthwhile
            || tick_start >= self.asked_at + CHECKPOINT_PERIODS * geometry.period_length
        {
            self.ask(tick_start);
        }
    }

    pub fn ask(&mut self, tick_start: QueryNumber) {
        self.is_wanted = true;
        self.asked_at = tick_start;
    }

    /// Whether a checkpoint is wanted or under way.
    pub fn is_open(&self) -> bool {
        self.is_enabled && (self.is_wanted || self.under_way.is_some())
    }

    pub fn is_overdue(&self) -> bool {
        self.late_periods >= OVERDUE_PERIODS
    }

    pub fn should_begin(&self) -> bool {
        self.is_open() && self.under_way.is_none()
    }

    pub fn begin(&mut self, manifest: Manifest, needs: Needs) {
        let left_to_sync = self.unsynced.iter_mut().flat_map(|all| all.take_for(&needs)).collect();
        let unneeded = self.garbage.unneeded_by(&needs);
        self.is_wanted = false;
        self.under_way = Some(Checkpoint { manifest, needs, unneeded, left_to_sync });
    }

    /// Drops the checkpoint of a shared vault, and leaves one wanted only if `again`.
    pub fn call_off(&mut self, again: bool) {
        assert!(self.unsynced.is_none(), "the objects that it was to sync would be forgotten");
        self.under_way = None;
        self.is_wanted = again;
        if !again {
            self.late_periods = 0;
        }
    }

    /// Notes that the checkpoint's root was committed.
    pub fn end(&mut self) {
        if let Some(Checkpoint { needs, unneeded, .. }) = self.under_way.take() {
            self.garbage.note_commit(needs, unneeded);
            self.late_periods = 0;
        }
    }

    pub fn is_task_running(&self) -> bool {
        self.running_task.is_some()
    }

    /// Hands out the next task. The checkpoint and the backlog alternate, so neither stalls the other.
    pub fn start_task(&mut self) -> Option<DurabilityTask> {
        let has_backlog = self.unsynced.as_ref().is_some_and(Unsynced::has_backlog);
        self.was_backlog_last = !self.was_backlog_last && has_backlog;
        let objects = match &mut self.under_way {
            Some(checkpoint) if checkpoint.left_to_sync.is_empty() => {
                self.running_task = Some(Vec::new());
                let manifest = Box::new(checkpoint.manifest.clone());
                return Some(DurabilityTask::Commit(manifest));
            }
            Some(Checkpoint { left_to_sync, .. }) if !self.was_backlog_last => {
                left_to_sync.split_off(left_to_sync.len().saturating_sub(OBJECTS_PER_SYNC))
            }
            _ => {
                self.unsynced.as_mut().filter(|_| has_backlog)?.take_from_backlog(OBJECTS_PER_SYNC)
            }
        };
        self.running_task = Some(objects.iter().filter_map(|object| object.group()).collect());
        Some(DurabilityTask::Sync(objects))
    }

    pub fn end_task(&mut self) {
        self.running_task = None;
    }

    pub fn note_write(&mut self, object: Object, size: u64, is_long_lived: bool) {
        self.garbage.note_groups(object.group());
        if let Some(unsynced) = &mut self.unsynced {
            unsynced.add(object, size, is_long_lived);
        }
    }

    /// Whether merges have to wait for the disk.
    pub fn is_backlog_full(&self) -> bool {
        self.unsynced.as_ref().is_some_and(Unsynced::is_backlog_full)
    }

    /// Notes groups that may be stored, so that they are deleted once nothing needs them.
    pub fn note_groups(&mut self, groups: impl IntoIterator<Item = Group>) {
        self.garbage.note_groups(groups);
    }

    /// Protects the groups that a rebuild is writing.
    pub fn set_rebuilding(&mut self, groups: Vec<Group>) {
        self.garbage.set_rebuilding(groups);
    }

    /// Forgets the groups that another instance's root has let go, unless `present` needs them.
    pub fn leave_to_others(&mut self, present: Needs) {
        self.garbage.leave_to_others(&[present, self.root.manifest.needs()]);
    }

    /// Lists the groups that neither the present state, the stored manifest nor the next one needs.
    /// On a shared vault, those are the ones that the commits of this instance have released.
    pub fn deletable(&self, present: impl FnOnce() -> Needs) -> Vec<Group> {
        let is_pinned = |group: Group| {
            self.running_task.iter().flatten().any(|&other| other == group)
                || self.under_way.as_ref().is_some_and(|next| {
                    next.needs.includes(group)
                        || next.left_to_sync.iter().any(|object| object.group() == Some(group))
                })
        };
        self.garbage.deletable(present, is_pinned)
    }

    /// Whether some of a group lies only in the page cache, which makes it quick to delete.
    pub fn is_in_page_cache(&self, group: Group) -> bool {
        self.unsynced.as_ref().is_some_and(|unsynced| unsynced.has_short_lived(group))
    }

    pub fn start_deletion(&mut self, group: Group) {
        self.garbage.forget(group);
        self.unsynced.iter_mut().for_each(|unsynced| unsynced.forget(group));
        self.running_deletions += 1;
    }

    pub fn end_deletion(&mut self) {
        self.running_deletions -= 1;
    }

    /// Notes that nothing is left to delete, beside what is being deleted.
    pub fn note_no_garbage(&mut self) {
        if !self.is_deleting() {
            self.clean_at = self.root.manifest.tick_start;
        }
    }

    pub fn clean_at(&self) -> QueryNumber {
        self.clean_at
    }

    pub fn is_deleting(&self) -> bool {
        self.running_deletions > 0
    }
}
