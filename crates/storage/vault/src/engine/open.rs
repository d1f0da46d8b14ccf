//! Starting an engine, which is also how a crash is recovered from.
//!
//! The logs are replayed over the manifest. Merges that the manifest lacks are done again, with
//! the same bytes as before, and batches without a result are finished as reads.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::MutexGuard;
use veilram_error::{Error, ErrorKind, Result};

use super::core::{Core, Guard};
use super::exchange::FRUITLESS_APPENDS;
use super::handle::Engine;
use super::rebuild::Changes;
use super::state::{RebuildPhase, State};
use crate::checkpoint::{Needs, StoredRoot};
use crate::context::{Context, Epoch, Mode};
use crate::format::{ChainEnd, Cursor, Object};
use crate::history::{KnownHeads, check_roster};
use crate::keys::RosterMark;
use crate::log::{Frame, Frames, NO_ENTRY, Source, read_on};
use crate::numbers::{Period, QueryNumber};
use crate::survey::{Survey, from_the_root};
use crate::walk::Walk;

impl Engine {
    pub fn open(context: &Arc<Context>) -> Result<Self> {
        from_the_root(context, |known, root| {
            let joined = match Self::join(context, known, root) {
                Err(error)
                    if error.kind() == ErrorKind::Full && context.mode == Mode::Exclusive =>
                {
                    make_room(context).and_then(|()| {
                        Self::join(context, known, Arc::new(StoredRoot::read(context)?))
                    })
                }
                joined => joined,
            };
            let started = joined.and_then(|mut engine| {
                let started = engine.start();
                engine.unless_left_behind(started)
            });
            // The cache may have taken in entries of a history that then failed its check.
            started.inspect_err(|_| context.cache.lock().clear())
        })
    }

    fn join(context: &Arc<Context>, known: &KnownHeads<'_>, root: Arc<StoredRoot>) -> Result<Self> {
        let (engine, walk) = Self::replay(context, root, Some(known))?;
        let joined =
            engine.core.cut_torn_ends(&walk).and_then(|()| engine.core.find_garbage(&walk));
        engine.unless_left_behind(joined)
    }

    fn unless_left_behind(self, outcome: Result<()>) -> Result<Self> {
        match outcome {
            // `from_the_root` tries again after an error of this kind, since the root has moved.
            Err(error) if self.is_left_behind() => Err(Error::tampered(error.to_string())),
            outcome => outcome.map(|()| self),
        }
    }

    /// Takes the vault as it is, though it was rolled back. The storage may have seen probes
    /// that this history does not know of, so every block gets a new label before any other.
    /// Its roster still has to pass `seen`.
    pub fn open_rolled_back(context: &Arc<Context>, seen: Option<RosterMark>) -> Result<Self> {
        let (mut engine, _) = Self::replay(context, Arc::new(StoredRoot::read(context)?), None)?;
        let core = engine.core.clone();
        let mut state = core.state.lock();
        let epoch = state.epoch.clone();
        let (period, cursor) = state.cursor();
        let end = state.log.end();
        let roster = state.log.keys().verified_roster(context.id)?;
        check_roster(seen, roster.as_ref())?;
        state.log.abandon_pending();
        state.rebuild = RebuildPhase::Building;
        state.checkpoints.note_groups(context.server.groups()?);
        drop(state);
        // Stopping the others as usual would mean finishing the pending queries, which is not safe.
        core.rebuild(Changes::default(), || match context.mode {
            Mode::Exclusive => Ok(()),
            Mode::Shared(_) => core.close_log(&epoch, period, cursor, end),
        })?;
        let head = core.state.lock().head();
        context.heads.reset(head, roster.map(|roster| roster.mark()))?;
        context.place.accept()?;
        engine.start()?;
        Ok(engine)
    }

    /// Without `known` heads, the vault is taken as it is, and no writer's word is taken for its runs.
    fn replay(
        context: &Arc<Context>,
        root: Arc<StoredRoot>,
        known: Option<&KnownHeads<'_>>,
    ) -> Result<(Self, Walk)> {
        let manifest = &root.manifest;
        manifest.geometry.check_ram(context.settings.ram)?;
        let core = Core::new(context, State::new(context, root.clone()));
        context.cache.lock().resume(manifest.epoch, manifest.before_first_period.last_entry);
        let mut state = core.state.lock();
        let epoch = state.epoch.clone();
        state.layout.load(manifest.position(), manifest.first_period)?;
        let source = if known.is_some() { Source::Copies } else { Source::Storage };
        let walk = Walk::through(&epoch, manifest, known, source, |entry| {
            if let Some(query) = entry.kind.query() {
                core.replay_to(&mut state, query, known.is_some() && entry.author.is_sharing)?;
            }
            state.apply(entry)
        })?;
        let tick_start = state.log.position().tick_start;
        core.replay_to(&mut state, tick_start, false)?;
        let current = walk.logs.iter().find(|log| log.period == state.log.period());
        state.log.set_size(current.map_or(0, |log| log.size));
        state.history.continue_from(walk.history.clone());
        // On a shared vault, those who wrote the later entries commit them.
        if walk.end.last_entry > manifest.last_entry && context.mode == Mode::Exclusive {
            state.checkpoints.note_change();
        }
        drop(state);
        Ok((Self::new(core), walk))
    }

    fn start(&mut self) -> Result<()> {
        let core = self.core.clone();
        let mut state = core.state.lock();
        // Garbage goes before anything of the same name can be built again.
        while core.delete_garbage(&mut state)? {}
        core.prune_copies(&mut state);
        // A live run has no filter yet if its builder had the memory to hold its index.
        while !state.is_ready() {
            core.wait_for_background(&mut state)?;
        }
        while core.take_over(&mut state)? {}
        drop(state);
        if core.context.settings.threads { self.start_threads() } else { Ok(()) }
    }
}

/// Deletes what a failed merge or load has left, since an opening may need that room. Nothing is
/// deleted before the vault is verified, since a root that was rolled back would disown good runs.
pub(crate) fn make_room(context: &Arc<Context>) -> Result<()> {
    let Survey { manifest, layout, walk, .. } = Survey::take(context, Source::Storage)?;
    if walk.was_shared_since_manifest || manifest.builder.is_some() {
        // Instances that share the vault rely on runs that no manifest names yet.
        return Ok(());
    }
    context.server.persist(&[Object::Root])?;
    let needs = Needs::new(manifest.epoch, manifest.first_period, layout.groups());
    let mut garbage = context.server.groups()?.into_iter().filter(|&group| !needs.includes(group));
    garbage.try_for_each(|group| context.server.remove(group))
}

impl Core {
    /// Moves on to the tick of `query`, and builds the runs on the way unless they `are_durable`.
    fn replay_to(
        &self,
        state: &mut Guard<'_>,
        query: QueryNumber,
        are_durable: bool,
    ) -> Result<()> {
        state.layout.note_replayed_to(query);
        // The manifest's tick lies ahead of its first log, so the periods catch up with it first.
        let period = state.epoch.geometry.period_of(query.min(state.log.position().tick_start));
        while state.log.period() < period {
            state.start_next_period();
        }
        if are_durable {
            state.reach_on_trust(query);
        }
        while state.log.tick_end() <= query {
            let tick_end = state.log.tick_end();
            state.log.skip_to(tick_end);
            while !state.layout.is_ready_for(tick_end) {
                self.wait_for_background(state)?;
            }
            state.start_next_tick();
        }
        Ok(())
    }

    /// Cuts off what a crash left half written, before anything is written behind it.
    fn cut_torn_ends(&self, walk: &Walk) -> Result<()> {
        let epoch = self.state.lock().epoch.clone();
        for log in &walk.logs {
            let at = Cursor { log: epoch.log(log.period), offset: log.size, root: None };
            log.torn.map_or(Ok(()), |torn| self.context.server.cut(at, torn))?;
        }
        walk.make_durable(&epoch)
    }

    /// Finds out what is stored that nobody needs.
    fn find_garbage(&self, walk: &Walk) -> Result<()> {
        // The listing comes first, so that the log then accounts for all in it that is in use.
        let groups = self.context.server.groups()?;
        let mut state = self.state.lock();
        self.catch_up(&mut state)?;
        state.checkpoints.enable();
        let manifest = &state.checkpoints.root().manifest;
        let was_closed = walk.end.last_entry == manifest.last_entry && manifest.builder.is_none();
        if self.context.mode == Mode::Exclusive && (walk.was_last_shared || !was_closed) {
            // A new root makes any commit fail that the clients of a server were about to make.
            MutexGuard::unlocked(&mut state, || self.checkpoint())?;
        }
        state.checkpoints.note_groups(groups);
        Ok(())
    }

    /// Puts an end to the log at `cursor`, where its chain had this `end`. Then no instance that
    /// shares the vault can have an entry acknowledged that a rebuild from before then lacks.
    fn close_log(
        &self,
        epoch: &Epoch,
        period: Period,
        cursor: Cursor,
        end: ChainEnd,
    ) -> Result<()> {
        let server = &self.context.server;
        for _ in 0..FRUITLESS_APPENDS {
            if server.follow(cursor, Duration::ZERO)?.root.is_some() {
                break;
            }
            let mut reply = server.append(cursor, &NO_ENTRY)?;
            read_on(epoch, cursor, &mut reply)?;
            let mut bytes = reply.entries.unwrap_or_default();
            let mut frames = Frames::new(epoch, period, cursor.offset, &mut bytes);
            match (frames.next(), frames.torn) {
                (Some(Frame::Entry(entry)), _)
                    if end.is_followed_by(&entry)
                        && entry.author.generation <= self.state.lock().history.generation() =>
                {
                    break;
                }
                (_, Some(torn)) => server.cut(cursor, torn)?,
                _ if reply.root.is_some() => break,
                _ => return Ok(()),
            }
        }
        Err(Error::other("another machine is using the vault; stop it, and try again"))
    }
}
