//! Rebuilding the whole vault as a new epoch, in which every block has a new label.
//!
//! This is how a bulk load adds its blocks, and how a rolled-back vault becomes safe to probe.
//! No query runs meanwhile. The storage learns that it happened, and the size of the load.

use veilram_error::{Error, Result};

use super::core::Core;
use super::handle::Engine;
use super::state::{RebuildPhase, broken_off};
use crate::batch::full;
use crate::context::Epoch;
use crate::format::Notice;
use crate::geometry::Geometry;
use crate::keys::Keys;
use crate::layout::KeyedLoad;
use crate::log::Request;
use crate::names::EpochName;
use crate::numbers::EntryNumber;
use crate::shape::Shape;

/// What a rebuild changes beside the labels.
#[derive(Default)]
pub(super) struct Changes<'a, 'l> {
    pub load: Option<&'a mut KeyedLoad<'l>>,
    /// The storage sees a load of so many blocks, if that is more than it has.
    pub padded_count: u64,
    pub geometry: Option<Geometry>,
    /// These have a new master key.
    pub keys: Option<Keys>,
}

impl Engine {
    pub fn load(&mut self, load: &mut KeyedLoad<'_>, padded_count: u64) -> Result<()> {
        self.rebuild(Changes { load: Some(load), padded_count, ..Changes::default() })
    }

    pub fn grow(&mut self, capacity: u64) -> Result<()> {
        self.catch_up()?;
        let old = self.core.state.lock().epoch.geometry;
        let old_capacity = self.core.state.lock().log.position().capacity;
        if capacity < old_capacity {
            let bytes = old_capacity * old.block_size;
            return Err(Error::invalid(format!(
                "a vault cannot shrink, and this one holds {bytes} bytes"
            )));
        }
        Shape::of_levels(capacity, old.block_size).check()?;
        let geometry = self.core.state.lock().layout.geometry_for(old_capacity, capacity)?;
        self.announce(Notice::Grow(capacity))?;
        if geometry.is_some() {
            self.rebuild(Changes { geometry, ..Changes::default() })?;
        }
        Ok(())
    }

    /// The next access makes the rebuild that this may call for.
    pub fn raise_capacity(&self, capacity: u64) -> Result<()> {
        self.announce(Notice::Grow(capacity))
    }

    /// Returns the step that a capacity which grows has to reach for `added` more blocks, if that is a
    /// higher one.
    pub fn capacity_for(&self, added: u64) -> Option<u64> {
        let state = self.core.state.lock();
        let before = state.log.position();
        let mut position = before;
        position.make_room(state.log.end().live_blocks + added);
        (position.capacity > before.capacity).then_some(position.capacity)
    }

    /// Returns the capacity, if the vault has grown so far by itself that it should be rebuilt.
    pub fn outgrown_at(&self) -> Option<u64> {
        let state = self.core.state.lock();
        let capacity = state.log.position().capacity;
        let is_due = state.layout.is_outgrown(capacity) && !state.sharing.is_other_rebuilding();
        is_due.then_some(capacity)
    }

    pub fn rebuild_if_outgrown(&mut self) -> Result<()> {
        self.catch_up()?;
        self.outgrown_at().map_or(Ok(()), |_| self.rebuild(Changes::default()))
    }

    /// `change` gets the keys as they are once nobody else can change them.
    pub fn rekey(&mut self, change: &dyn Fn(&Keys) -> Result<Keys>) -> Result<()> {
        let core = &self.core;
        core.stop_on_failure(core.stop_other_instances())?;
        let old = core.state.lock().log.keys().clone();
        let keys = change(&old).inspect_err(|_| core.state.lock().rebuild = RebuildPhase::None)?;
        self.rebuild_stopped(Changes { keys: Some(keys), ..Changes::default() })
    }

    fn rebuild(&mut self, changes: Changes<'_, '_>) -> Result<()> {
        self.core.stop_on_failure(self.core.stop_other_instances())?;
        self.rebuild_stopped(changes)
    }

    fn rebuild_stopped(&mut self, changes: Changes<'_, '_>) -> Result<()> {
        let core = &self.core;
        let (live, capacity) = self.usage();
        if changes.load.as_ref().is_some_and(|load| live.saturating_add(load.count) > capacity) {
            core.state.lock().rebuild = RebuildPhase::None;
            return Err(full(capacity));
        }
        let outcome = core.stop_on_failure(core.rebuild(changes, || Ok(())));
        let mut state = core.state.lock();
        if !state.lifecycle.is_left_behind {
            return outcome;
        }
        // A load can be read only once, so this call is not made again on a new engine.
        state.lifecycle.is_final = true;
        if state.is_rebuild_committed() { Ok(()) } else { Err(broken_off()) }
    }
}

impl Core {
    /// Becomes the builder, announces the rebuild, and waits for the batches that are pending.
    ///
    /// The others go on if the root stops naming this instance, and then its commit fails. So an
    /// instance that dies or stalls in a rebuild blocks nobody for long.
    fn stop_other_instances(&self) -> Result<()> {
        let mut state = self.state.lock();
        if !state.sharing.has_peers() {
            state.rebuild = RebuildPhase::Building;
            return Ok(());
        }
        self.catch_up(&mut state)?;
        // An open checkpoint may be one by which this instance resigns.
        let has_role = state.sharing.is_builder() && !state.checkpoints.is_open();
        state.rebuild = if has_role { RebuildPhase::Building } else { RebuildPhase::Claiming };
        while state.rebuild == RebuildPhase::Claiming {
            self.make_progress(&mut state, None)?;
        }
        self.request(&mut state, Request::Notice(Notice::Rebuild))?;
        while !state.log.pending().is_empty() {
            self.make_progress(&mut state, None)?;
        }
        Ok(())
    }

    /// Writes and commits the new epoch. A failure has to end the engine, since the old layout takes
    /// no more results once the rebuild is planned.
    pub(super) fn rebuild(
        &self,
        changes: Changes<'_, '_>,
        before_commit: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut state = self.state.lock();
        state.merging.is_paused = true;
        while state.merging.is_in_step || state.checkpoints.is_open() {
            self.wait_for_background(&mut state)?;
        }
        let mut position = state.log.position();
        state.rebuilt_from = Some(state.log.end().last_entry);
        let is_following_log = state.checkpoints.is_enabled();
        let added = changes.load.as_ref().map_or(0, |load| load.count);
        let padded = changes.padded_count.min(position.limit()).max(added);
        // The padding counts, or the new capacity could tell two loads of one class apart.
        position.make_room(state.log.end().live_blocks + padded);
        let name = EpochName(self.context.settings.entropy.bytes());
        let old_epoch = state.epoch.clone();
        let is_rekeyed = changes.keys.is_some();
        let keys = changes.keys.unwrap_or_else(|| state.log.keys().clone());
        let epoch = Epoch::new(
            &self.context,
            &keys.master,
            name,
            changes.geometry.unwrap_or(old_epoch.geometry),
        );
        let plan = state.layout.plan_rebuild(position, epoch.clone(), padded);
        state.checkpoints.set_rebuilding(plan.groups());
        drop(state);

        let outcome = plan.perform(changes.load, &mut self.workspace.lock(), self);
        if is_following_log && let Err(error) = &outcome {
            // Whoever breaks a rebuild off deletes its objects. The latest root then gives the cause.
            self.excuse_if_done_by_others(&mut self.state.lock(), Err(error.clone()), |_| false)?;
        }
        let rebuilt = outcome?;
        before_commit()?;

        let mut state = self.state.lock();
        while state.checkpoints.is_open() {
            self.wait_for_background(&mut state)?;
        }
        state.check()?;
        if is_rekeyed {
            // The pages of the history are named under the master key, so the commit writes them anew.
            let history =
                state.history.writers().since(old_epoch.history_pages(), EntryNumber(0))?;
            state.history.continue_from(history);
        }
        state.start_epoch(epoch, rebuilt, added, position.capacity, keys);
        drop(state);
        self.checkpoint()?;
        let mut state = self.state.lock();
        state.rebuild = RebuildPhase::None;
        state.rebuilt_from = None;
        Ok(())
    }
}
