//! One exchange with the log: offer entries, and learn whether they went in or what came first.
//!
//! An append counts only if the log ends where its writer thinks. So there is no lock: whoever
//! loses takes in the winner's entries, which may be its own from a try whose answer was lost, and
//! offers again. One exchange carries all that the instance's callers have ready.

use std::time::Duration;

use parking_lot::MutexGuard;
use veilram_error::{Error, ErrorKind, Result};

use super::callers::Outcomes;
use super::core::{Core, Guard};
use super::state::State;
use crate::format::{ChainEnd, Cursor, altered};
use crate::history::{DurableHead, Head, after_result};
use crate::log::{Author, Frame, Frames, Offer, Outgoing, read_on};
use crate::names::WriterName;
use crate::numbers::{EntryNumber, Period};
use crate::server::LogReply;

/// An honest server refuses an append with nothing to show only for a torn entry, which is then cut.
pub(super) const FRUITLESS_APPENDS: u32 = 8;

/// What was so when an exchange began.
struct Before {
    end: ChainEnd,
    period: Period,
    cursor: Cursor,
    /// How far the root says that the log goes.
    vouched: EntryNumber,
    /// How far this machine's other processes have seen it.
    remembered: Option<Head>,
}

fn misbehaves(how: &str) -> Error {
    Error::tampered(format!("the vault was rolled back or forked: its storage {how}"))
}

impl Core {
    /// Makes an exchange if there is a reason to and none is under way. With `wait`, that is
    /// reason enough, and the server may take so long to find new entries. Returns whether the
    /// caller has anything new to look at.
    pub(super) fn exchange(&self, state: &mut Guard<'_>, wait: Option<Duration>) -> Result<bool> {
        state.check()?;
        if state.exchange.is_running() {
            return Ok(false);
        }
        let may_register = !state.sharing.is_other_rebuilding() && state.is_ready();
        let outgoing = state.outbox.outgoing(&state.log, may_register);
        let wait = if state.exchange.is_catch_up_wanted() { Some(Duration::ZERO) } else { wait };
        if outgoing.is_empty() && wait.is_none() && state.exchange.undecided.is_none() {
            return Ok(false);
        }
        let clock = self.context.clock();
        let ready = state.outbox.request_count() + state.outbox.result_count();
        if !outgoing.is_empty()
            && let Some(deadline) = state.exchange.gather_until(ready, clock.now())
        {
            clock.wait(&self.progress, state, Some(deadline));
            return Ok(true);
        }
        state.exchange.begin();
        let outcome = self.send_and_receive(state, outgoing, wait.unwrap_or_default());
        state.exchange.end();
        if let Err(error) = &outcome {
            state.lifecycle.failure.get_or_insert_with(|| error.clone());
            self.wake_all();
        }
        self.wake_those_with_work(state);
        outcome.map(|()| true)
    }

    /// Takes in all that was in the log when this was called.
    pub(super) fn catch_up(&self, state: &mut Guard<'_>) -> Result<()> {
        if state.sharing.has_peers() {
            let wanted = state.exchange.want_catch_up();
            while !state.exchange.has_caught_up(wanted) {
                if !self.exchange(state, None)? {
                    self.context.clock().wait(&self.progress, state, None);
                }
            }
        }
        state.check()
    }

    fn send_and_receive(
        &self,
        state: &mut Guard<'_>,
        outgoing: Vec<Outgoing>,
        wait: Duration,
    ) -> Result<()> {
        let context = &self.context;
        let epoch = state.epoch.clone();
        let author = state.author();
        let (period, cursor) = state.cursor();
        let vouched = state.checkpoints.root().manifest.last_entry;
        let mut before = Before { end: state.log.end(), period, cursor, vouched, remembered: None };
        let undecided = state.exchange.undecided.take();
        let (mut offer, mut reply, time) = MutexGuard::unlocked(state, || {
            if author.is_sharing {
                before.remembered = context.heads.of_machine()?;
            }
            let offer = undecided
                .unwrap_or_else(|| Offer::seal(&epoch, period, before.end, author, outgoing));
            let start = context.clock().now();
            let mut reply = match offer.bytes() {
                [] => LogReply { is_appended: false, ..context.server.follow(cursor, wait)? },
                bytes => context.server.append(cursor, bytes)?,
            };
            let trips = 1 + read_on(&epoch, cursor, &mut reply)?;
            let new = reply.entries.as_deref().unwrap_or_default();
            let new = if reply.is_appended { offer.bytes() } else { new };
            context.disk_cache.extend_log(cursor.log, cursor.offset, new);
            context.count_round_trips(trips * offer.entry_count().max(1) as u64);
            Result::Ok((offer, reply, context.clock().since(start)))
        })?;
        if let Some(root) = reply.root.take() {
            state.take_root(root, author.generation)?;
        }
        let is_appended = reply.is_appended;
        if offer.entry_count() > 0 {
            let expected_callers = if is_appended { state.callers.count } else { 0 };
            state.exchange.note_append(time, expected_callers);
        }

        let mut outcomes = Outcomes::default();
        let can_go_on = if state.is_retired(period) {
            self.find_results_in_history(state, &offer, &mut outcomes)?;
            false
        } else {
            let _applying = context.stretch(offer.bytes().len());
            self.take_reply(state, &before, &mut offer, reply, &mut outcomes)?
        };
        if can_go_on {
            keep_undecided(state, offer, &before)?;
            self.check_log_end(state, &before, is_appended)?;
        }
        let head_has_moved = state.log.end().last_entry > before.end.last_entry;
        let head = self.remember_head(state, &before, &outcomes)?;
        state.callers.deliver(outcomes, head);
        if cursor.offset == 0 && head_has_moved {
            self.prune_copies(state);
        }
        if !can_go_on {
            state.lifecycle.is_left_behind = state.lifecycle.failure.is_none();
            return Err(Error::new(
                ErrorKind::Unreachable,
                "the other instances are too far ahead",
            ));
        }
        Ok(())
    }

    /// Keeps the head if the log has moved, and durably if this instance is about to probe.
    fn remember_head(
        &self,
        state: &mut Guard<'_>,
        before: &Before,
        outcomes: &Outcomes,
    ) -> Result<Option<DurableHead>> {
        let head = state.head();
        if head.entry == before.end.last_entry {
            return Ok(None);
        }
        let heads = &self.context.heads;
        let is_probing = !outcomes.registered.is_empty();
        let remembered = MutexGuard::unlocked(state, || match is_probing {
            true => heads.remember_durably(head).map(Some),
            false => heads.remember(head).map(|()| None),
        });
        remembered
            .map_err(|error| if outcomes.logged.is_empty() { error } else { after_result(error) })
    }

    /// Leaves in `offer` what is neither in the log nor displaced. Returns whether this engine can
    /// go on. If not, a new one has to start from the manifest.
    fn take_reply(
        &self,
        state: &mut Guard<'_>,
        before: &Before,
        offer: &mut Offer,
        reply: LogReply,
        outcomes: &mut Outcomes,
    ) -> Result<bool> {
        if reply.is_appended {
            while let Some(own) = offer.pop() {
                state.apply_own(&own.entry(), own.ticket(), outcomes)?;
            }
            state.log.set_size(before.cursor.offset + offer.bytes().len() as u64);
            return Ok(true);
        }
        let mut bytes = reply.entries.ok_or_else(|| misbehaves("has lost entries of the log"))?;
        let epoch = state.epoch.clone();
        let mut offset = before.cursor.offset;
        let mut frames = Frames::new(&epoch, before.period, offset, &mut bytes);
        while let Some(frame) = frames.next() {
            let entry = match frame {
                Frame::Entry(entry)
                    if state.log.end().is_followed_by(&entry)
                        && entry.author.generation <= state.history.generation() =>
                {
                    entry
                }
                Frame::Torn => break,
                _ => return Err(frames.damage()),
            };
            if let Some(own) = offer.pop_if_tagged(entry.tag) {
                state.apply_own(&own.entry(), own.ticket(), outcomes)?;
            } else {
                state.sharing.allow_foreign_change(altered(before.cursor.log))?;
                if !entry.author.is_sharing {
                    // Its writer had the vault to itself, and may have deleted what this engine needs.
                    return Ok(false);
                }
                if offer.entry_count() > 0 {
                    offer.displace();
                    state.history.change_writer(WriterName(self.context.new_name()));
                }
                state.apply_foreign(&entry, outcomes)?;
            }
            offset = frames.offset;
            state.log.set_size(offset);
        }
        if let Some(torn) = frames.torn {
            MutexGuard::unlocked(state, || {
                self.context.server.cut(Cursor { offset, ..before.cursor }, torn)
            })?;
        }
        Ok(true)
    }

    /// Checks that what the server gives for the log's end includes all that was known beforehand.
    fn check_log_end(
        &self,
        state: &mut Guard<'_>,
        before: &Before,
        is_appended: bool,
    ) -> Result<()> {
        let last_entry = state.log.end().last_entry;
        // If the period has ended, the log may go on in the next one.
        if is_appended || state.log.next_place().0 == before.period {
            let shown = if is_appended { before.end.last_entry } else { last_entry };
            if shown < before.vouched.max(before.remembered.unwrap_or_default().entry) {
                return Err(misbehaves("withholds entries of the log"));
            }
            state.exchange.note_caught_up();
            state.sharing.note_log_end_seen();
        }
        if let Some(head) = before.remembered.filter(|head| head.entry <= last_entry)
            && state.history.writers().recent_writer(head.entry) != head.writer
        {
            // The entry may merely be so old that its writer has moved to a page.
            let history = state.history.writers().clone();
            let epoch = state.epoch.clone();
            let pages = epoch.history_pages();
            if MutexGuard::unlocked(state, || history.writer_of(pages, head.entry))? != head.writer
            {
                return Err(misbehaves("shows another history to another process of this machine"));
            }
        }
        state.check_root()
    }

    /// The log that was offered to is retired, and an append may have made it anew. So only the
    /// root's history can tell which of the offered results count.
    fn find_results_in_history(
        &self,
        state: &mut Guard<'_>,
        offer: &Offer,
        outcomes: &mut Outcomes,
    ) -> Result<()> {
        let root = state.checkpoints.root().clone();
        let Author { writer, generation, .. } = offer.author();
        MutexGuard::unlocked(state, || {
            for (entry, ticket) in offer.results() {
                if entry <= root.manifest.last_entry
                    && root
                        .manifest
                        .history
                        .writer_of(self.context.history_pages(&root.manifest.keys.master), entry)?
                        == writer
                {
                    self.context.heads.remember(Head {
                        entry,
                        generation,
                        writer,
                        roster: None,
                    })?;
                    outcomes.logged.push(ticket);
                }
            }
            Ok(())
        })
    }
}

/// Keeps what is left of an offer for the next exchange, unless the server refuses it without end.
fn keep_undecided(state: &mut State, offer: Offer, before: &Before) -> Result<()> {
    let exchange = &mut state.exchange;
    exchange.undecided = offer.remainder();
    if state.log.end().last_entry > before.end.last_entry {
        exchange.fruitless_appends = 0;
    } else if exchange.undecided.is_some() {
        exchange.fruitless_appends += 1;
    }
    if exchange.fruitless_appends > FRUITLESS_APPENDS {
        return Err(misbehaves("refuses entries, and shows none that came first"));
    }
    Ok(())
}
