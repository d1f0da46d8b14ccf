//! Starting an engine, which is also how a crash is recovered from.
//!
//! The logs are replayed over the manifest. Merges that the manifest lacks are done again, with
//! the same bytes as before, and batches without a result are finished as reads.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use veilram_error::{Error, ErrorKind, Result};

use super::state::State;
use super::team::Rebuild;
use super::{Engine, Guard, Shared};
use crate::context::Context;
use crate::history::KnownHeads;
use crate::inspect::{Survey, from_the_root};
use crate::log::{Entry, Kind, Walk};
use crate::manifest::Needs;
use crate::merge::Workspace;
use crate::root::{Root, Stored};
use crate::server::{Cursor, Object};

impl Engine {
    pub fn open(context: &Arc<Context>) -> Result<Self> {
        from_the_root(context, |known, stored| {
            let joined = match Self::joined(context, known, stored) {
                Err(error) if error.kind() == ErrorKind::Full && !context.is_shared() => {
                    make_room(context)
                        .and_then(|()| Self::joined(context, known, Arc::new(Root::read(context)?)))
                }
                joined => joined,
            };
            let started = joined.and_then(|mut engine| {
                let started = engine.start();
                engine.unless_behind(started)
            });
            // The cache may have taken in entries of a history that then failed its check.
            started.inspect_err(|_| context.cache.lock().clear())
        })
    }

    fn joined(context: &Arc<Context>, known: &KnownHeads, stored: Arc<Stored>) -> Result<Self> {
        let (engine, walk) = Self::replay(context, stored, Some(known))?;
        let joined = engine.shared.repair(&walk).and_then(|()| engine.shared.join(&walk));
        engine.unless_behind(joined)
    }

    fn unless_behind(self, outcome: Result<()>) -> Result<Self> {
        match outcome {
            // The root has moved, so this gets another try.
            Err(error) if self.is_behind() => Err(Error::tampered(error.to_string())),
            outcome => outcome.map(|()| self),
        }
    }

    /// Takes the vault as it is, though it was rolled back. The storage may have seen probes
    /// that this history does not know of, so every block gets a new label before any other.
    pub fn open_rolled_back(context: &Arc<Context>) -> Result<Self> {
        let (mut engine, _) = Self::replay(context, Arc::new(Root::read(context)?), None)?;
        let shared = engine.shared.clone();
        let mut state = shared.state.lock();
        let (epoch, end, link) = (state.epoch.clone(), state.cursor(), state.link);
        state.pending.clear();
        state.team.rebuild = Rebuild::Building;
        state.ledger.note_groups(context.server.groups()?);
        drop(state);
        // Holding the others would mean finishing the pending queries, which is not safe here.
        let close_log = || shared.close_log(&epoch, end, link);
        shared.rebuild(None, None, || if context.is_shared() { close_log() } else { Ok(()) })?;
        let head = shared.state.lock().head();
        *context.last_head.lock() = Some(head);
        context.settings.memo.reset(&context.id, head)?;
        context.confirmed.store(head.sequence, std::sync::atomic::Ordering::SeqCst);
        crate::place::accept(context)?;
        engine.start()?;
        Ok(engine)
    }

    fn replay(
        context: &Arc<Context>,
        stored: Arc<Stored>,
        known: Option<&KnownHeads>,
    ) -> Result<(Self, Walk)> {
        let manifest = &stored.manifest;
        manifest.timeline.geometry.check_ram(context.settings.ram)?;
        let shared = Arc::new(Shared {
            context: context.clone(),
            state: Mutex::new(State::new(context, stored.clone())),
            workspace: Mutex::new(Workspace::new(context)),
            progress: Condvar::new(),
            merger: Condvar::new(),
            syncer: Condvar::new(),
            sweeper: Condvar::new(),
        });
        context.cache.lock().resume(manifest.epoch, manifest.first_log.1.sequence);
        let mut state = shared.state.lock();
        let epoch = state.epoch.clone();
        let walk = Walk::through(&epoch, manifest, known, |entry| {
            shared.replay_entry(&mut state, entry, known.is_some())
        })?;
        let clock = state.timeline.clock;
        shared.reach(&mut state, clock, false)?;
        let current = walk.logs.iter().find(|log| log.period == state.current.period);
        state.log_size = current.map_or(0, |log| log.size);
        state.history = walk.history.clone();
        state.is_dirty |= walk.link.sequence > manifest.sequence && !context.is_shared();
        drop(state);
        Ok((Self { shared, threads: Vec::new() }, walk))
    }

    fn start(&mut self) -> Result<()> {
        let shared = self.shared.clone();
        let mut state = shared.state.lock();

        // Garbage goes before anything of the same name can be built again. And a live run has no
        // filter yet if its builder had the memory to hold its index.
        while shared.sweep(&mut state)? {}
        while !state.is_ready_for(state.timeline.clock) {
            shared.wait(&mut state)?;
        }
        while shared.take_over(&mut state)? {}
        if shared.context.settings.threads {
            state.has_threads = true;
            drop(state);
            self.spawn("veilram-merge", Shared::merge_step, |shared| &shared.merger)?;
            self.spawn("veilram-sync", Shared::sync_some, |shared| &shared.syncer)?;
            self.spawn("veilram-sweep", Shared::sweep, |shared| &shared.sweeper)?;
            self.spawn("veilram-evict", Shared::sweep_cached, |shared| &shared.sweeper)?;
        }
        Ok(())
    }
}

/// An opening may need the room that a failed merge or load still takes. Nothing is deleted before
/// the vault is verified, since a root that was rolled back would disown good runs.
pub(crate) fn make_room(context: &Arc<Context>) -> Result<()> {
    let survey = Survey::take(context)?;
    if survey.walk.has_shared_news || survey.manifest.builder.is_some() {
        // Instances that share the vault rely on runs that no manifest names yet.
        return Ok(());
    }
    context.server.persist(&[Object::Root])?;
    let needs = Needs::new(survey.manifest.epoch, &survey.runs, survey.manifest.first_log.0);
    let mut garbage = context.server.groups()?.into_iter().filter(|&group| !needs.includes(group));
    garbage.try_for_each(|group| context.server.remove(group))
}

impl Shared {
    fn replay_entry(&self, state: &mut Guard<'_>, entry: &Entry<'_>, trusts: bool) -> Result<()> {
        if let Kind::Registration { first: at } | Kind::Notice { at } = entry.kind {
            self.reach(state, at, trusts && entry.author.is_shared)?;
        }
        state.apply(entry.kind, entry.payload, entry.tag, entry.author)
    }

    /// Moves on to the tick of query number `query`, building the runs unless they are `durable`.
    fn reach(&self, state: &mut Guard<'_>, query: u64, durable: bool) -> Result<()> {
        while state.current.period < query.min(state.timeline.clock) / state.epoch.geometry.period {
            state.seal_log();
        }
        if durable {
            state.reach_on_trust(query);
        }
        while state.timeline.tick_end() <= query {
            state.next_query = state.timeline.tick_end();
            while !state.is_ready_for(state.next_query) {
                self.wait(state)?;
            }
            state.advance();
        }
        Ok(())
    }

    /// Cuts off what a crash left half written, before anything is written behind it.
    fn repair(&self, walk: &Walk) -> Result<()> {
        let epoch = self.state.lock().epoch.clone();
        for log in &walk.logs {
            let at = Cursor { log: epoch.log(log.period), offset: log.size, root: None };
            log.torn.map_or(Ok(()), |torn| self.context.server.cut(at, torn))?;
        }
        walk.settle(&epoch)
    }

    /// Finds out what is stored that nobody needs.
    fn join(&self, walk: &Walk) -> Result<()> {
        // Listed first, so that the log then accounts for all that is in use.
        let groups = self.context.server.groups()?;
        let mut state = self.state.lock();
        self.catch_up(&mut state)?;
        state.ledger.may_checkpoint = true;
        let manifest = &state.stored.manifest;
        let is_at_rest = walk.link.sequence == manifest.sequence && manifest.builder.is_none();
        if !state.is_shared() && (walk.was_shared || !is_at_rest) {
            // Whatever a server's clients were about to commit, that fails now.
            parking_lot::MutexGuard::unlocked(&mut state, || self.checkpoint())?;
        }
        state.ledger.note_groups(groups);
        Ok(())
    }
}
