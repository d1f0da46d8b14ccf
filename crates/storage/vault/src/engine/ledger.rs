//! The books on durability: what is written but not synced, and what may be deleted.
//!
//! The log alone makes an access durable. Runs can be built again from it, so they are synced
//! only for a *checkpoint*, which commits a manifest and lets older logs and runs go. Most small
//! runs are merged away before any checkpoint names them, and never reach the disk at all.
//!
//! On a shared vault every write is durable, and another instance's next manifest may name any run
//! that the stored one has not passed. So there, only a commit of our own releases garbage.

use std::collections::VecDeque;

use crate::geometry::Geometry;
use crate::manifest::{Manifest, Needs};
use crate::root::KeySlot;
use crate::server::{Group, Object};

/// At most this many periods are replayed after a crash, give or take the checkpoint under way.
pub(crate) const CHECKPOINT_PERIODS: u64 = 32;
/// Queries wait for a checkpoint that is this many periods late, or garbage would pile up.
const OVERDUE_PERIODS: u64 = 8;
/// Merges wait while this much of long-lived runs is not on disk, so no checkpoint is huge.
const BACKLOG_BYTES: u64 = 32 << 20;
/// The objects in one sync. Few, so that a sync of the log never queues for long.
const OBJECTS_PER_SYNC: usize = 4;

pub(super) struct Ledger {
    is_shared: bool,
    /// What our last manifest needs, and, if shared, what it let go.
    durable: Needs,
    released: Vec<Group>,
    /// Groups that may be deleted once nothing needs them, oldest first.
    known: Vec<Group>,
    /// Groups that a rebuild is writing.
    pub building: Vec<Group>,
    /// The groups that a sync is touching right now. `None` if no sync runs.
    pub syncing: Option<Vec<Group>>,
    /// The deletions under way.
    pub sweeps: usize,
    short_lived: Vec<Object>,
    backlog: VecDeque<(Object, u64)>,
    backlog_had_last_turn: bool,
    checkpoint: Option<Checkpoint>,
    /// Unset until the logs are verified.
    pub may_checkpoint: bool,
    is_checkpoint_wanted: bool,
    /// The clock when a checkpoint was last asked for.
    asked_at: u64,
    /// The periods that have ended while one was open.
    late_periods: u64,
}

#[derive(Clone)]
pub(super) struct Checkpoint {
    pub manifest: Manifest,
    pub key_slot: KeySlot,
    needs: Needs,
    unneeded: Vec<Group>,
    unsynced: Vec<Object>,
}

pub(super) enum Chore {
    Sync(Vec<Object>),
    Commit(Box<Checkpoint>),
}

impl Ledger {
    pub fn new(durable: Needs, clock: u64, is_shared: bool) -> Self {
        Self {
            is_shared,
            durable,
            released: Vec::new(),
            known: Vec::new(),
            building: Vec::new(),
            syncing: None,
            sweeps: 0,
            short_lived: Vec::new(),
            backlog: VecDeque::new(),
            backlog_had_last_turn: false,
            checkpoint: None,
            may_checkpoint: false,
            is_checkpoint_wanted: false,
            asked_at: clock,
            late_periods: 0,
        }
    }

    pub fn note_groups(&mut self, groups: impl IntoIterator<Item = Group>) {
        for group in groups {
            if !self.known.contains(&group) {
                self.known.push(group);
            }
        }
    }

    pub fn note_write(&mut self, object: Object, size: u64, long_lived: bool) {
        self.note_groups(object.group());
        match (self.is_shared, long_lived) {
            (true, _) => {}
            (false, true) => self.backlog.push_back((object, size)),
            (false, false) => self.short_lived.push(object),
        }
    }

    pub fn is_backed_up(&self) -> bool {
        self.backlog.iter().map(|(_, size)| size).sum::<u64>() > BACKLOG_BYTES
    }

    pub fn tick(&mut self, clock: u64, geometry: Geometry, frees_much: bool) {
        if self.is_checkpoint_open() && clock.is_multiple_of(geometry.period) {
            self.late_periods += 1;
        }
        if frees_much || clock >= self.asked_at + CHECKPOINT_PERIODS * geometry.period {
            self.ask_for_checkpoint(clock);
        }
    }

    pub fn ask_for_checkpoint(&mut self, clock: u64) {
        (self.is_checkpoint_wanted, self.asked_at) = (true, clock);
    }

    pub fn is_checkpoint_open(&self) -> bool {
        self.may_checkpoint && (self.is_checkpoint_wanted || self.checkpoint.is_some())
    }

    pub fn is_overdue(&self) -> bool {
        self.late_periods >= OVERDUE_PERIODS
    }

    pub fn should_begin_checkpoint(&self) -> bool {
        self.is_checkpoint_open() && self.checkpoint.is_none()
    }

    pub fn begin_checkpoint(&mut self, manifest: Manifest, key_slot: KeySlot, needs: Needs) {
        let is_needed = |object: &mut Object| object.group().is_some_and(|g| needs.includes(g));
        let mut unsynced: Vec<_> = self.short_lived.extract_if(.., is_needed).collect();
        unsynced.extend(self.backlog.drain(..).map(|(object, _)| object));
        self.is_checkpoint_wanted = false;
        let is_kept = |group: &Group| needs.includes(*group) || self.building.contains(group);
        let unneeded = self.known.iter().copied().filter(|group| !is_kept(group)).collect();
        self.checkpoint = Some(Checkpoint { manifest, key_slot, needs, unneeded, unsynced });
    }

    /// Drops the checkpoint of a shared vault, and leaves one wanted only if `again`.
    pub fn call_off_checkpoint(&mut self, again: bool) {
        (self.checkpoint, self.is_checkpoint_wanted) = (None, again);
        self.late_periods *= u64::from(again);
    }

    /// The checkpoint and the backlog take turns, so that neither stalls the other.
    pub fn next_chore(&mut self) -> Option<Chore> {
        self.backlog_had_last_turn = !self.backlog_had_last_turn && !self.backlog.is_empty();
        match &mut self.checkpoint {
            Some(checkpoint) if checkpoint.unsynced.is_empty() => {
                Some(Chore::Commit(checkpoint.clone().into()))
            }
            Some(Checkpoint { unsynced, .. }) if !self.backlog_had_last_turn => Some(Chore::Sync(
                unsynced.split_off(unsynced.len().saturating_sub(OBJECTS_PER_SYNC)),
            )),
            _ => {
                let next = self.backlog.drain(..self.backlog.len().min(OBJECTS_PER_SYNC));
                let objects: Vec<_> = next.map(|(object, _)| object).collect();
                (!objects.is_empty()).then_some(Chore::Sync(objects))
            }
        }
    }

    pub fn end_checkpoint(&mut self) {
        if let Some(checkpoint) = self.checkpoint.take() {
            (self.durable, self.late_periods) = (checkpoint.needs, 0);
            if self.is_shared {
                self.known.retain(|group| !checkpoint.unneeded.contains(group));
                self.released.extend(checkpoint.unneeded);
            }
        }
    }

    /// Whoever committed the manifest that let these groups go deletes them.
    pub fn leave_to_others(&mut self, is_let_go: impl Fn(Group) -> bool) {
        self.known.retain(|&group| !is_let_go(group));
    }

    /// Whether some of a group was never sent to the disk, which makes it quick to delete.
    pub fn is_cached(&self, group: Group) -> bool {
        self.short_lived.iter().any(|object| object.group() == Some(group))
    }

    /// The groups that neither the present state, the stored manifest nor the next one needs.
    pub fn garbage(&self, present: impl FnOnce() -> Needs) -> Vec<Group> {
        if self.is_shared {
            return self.released.clone();
        }
        let present = present();
        let is_being_synced = |group: Group| {
            self.syncing.iter().flatten().any(|&other| other == group)
                || self.checkpoint.as_ref().is_some_and(|next| {
                    next.needs.includes(group)
                        || next.unsynced.iter().any(|o| o.group() == Some(group))
                })
        };
        let garbage = self.known.iter().copied().filter(|&group| {
            !(present.includes(group)
                || self.durable.includes(group)
                || self.building.contains(&group)
                || is_being_synced(group))
        });
        garbage.collect()
    }

    pub fn forget(&mut self, group: Group) {
        self.known.retain(|&other| other != group);
        self.released.retain(|&other| other != group);
        self.short_lived.retain(|object| object.group() != Some(group));
        self.backlog.retain(|(object, _)| object.group() != Some(group));
    }
}
