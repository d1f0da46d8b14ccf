//! One exchange with the log: offer entries, and learn whether they went in or what came first.
//!
//! An append counts only if the log ends where its writer thinks. So there is no lock: whoever
//! loses takes in the winner's entries, which may be its own from a try whose answer was lost, and
//! offers again. One exchange carries all that the instance's callers have ready.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use veilram_error::{Error, ErrorKind, Result};

use super::outbox::{Answer, Offered, Ticket};
use super::probe::Query;
use super::state::State;
use super::{Guard, Shared};
use crate::context::{Epoch, after_result};
use crate::history::Head;
use crate::log::{self, Author, ENTRY_OVERHEAD, Frame, Frames, Kind, Link, NO_ENTRY};
use crate::run::altered;
use crate::server::{Cursor, Name, News};

/// An honest server refuses an append with nothing to show only for a torn entry, which is then cut.
const FRUITLESS_APPENDS: u32 = 8;

/// Entries as they are offered.
pub(super) struct Sealed {
    author: Author,
    /// Each with its tag.
    entries: VecDeque<(Offered, Name)>,
    bytes: Vec<u8>,
}

/// What was so when an exchange began.
struct Before {
    link: Link,
    period: u64,
    at: Cursor,
    /// How far the root says that the log goes.
    vouched: u64,
    /// What this machine's other processes have seen of it.
    remembered: Option<Head>,
}

type Answers = Vec<(Ticket, Answer)>;

fn misbehaves(how: &str) -> Error {
    Error::tampered(format!("the vault was rolled back or forked: its storage {how}"))
}

impl Sealed {
    fn new(epoch: &Epoch, before: &Before, author: Author, offer: Vec<Offered>) -> Self {
        let (mut bytes, mut link) = (Vec::new(), before.link);
        let seal = |offered: Offered| {
            let entry = (offered.kind, &offered.payload[..]);
            link.follow(
                offered.kind,
                log::seal(epoch, before.period, link, author, entry, &mut bytes),
            );
            (offered, link.tag)
        };
        Self { author, entries: offer.into_iter().map(seal).collect(), bytes }
    }

    /// Takes in the first entry as one that is in the log.
    fn confirm(&mut self, state: &mut State, answers: &mut Answers) -> Result<()> {
        let Some((offered, tag)) = self.entries.pop_front() else { return Ok(()) };
        state.take_own(&offered, tag, self.author, answers)
    }
}

impl Shared {
    /// Makes an exchange if there is a reason to and none is under way. With `wait`, that is
    /// reason enough, and the server may take so long to find news.
    pub(super) fn exchange(&self, state: &mut Guard<'_>, wait: Option<Duration>) -> Result<bool> {
        state.check()?;
        if state.outbox.is_exchanging {
            return Ok(false);
        }
        let (offer, outbox) = (state.offer(), &mut state.outbox);
        let wait = if outbox.news_wanted > outbox.caught_up { Some(Duration::ZERO) } else { wait };
        if offer.is_empty() && wait.is_none() && outbox.undecided.is_none() {
            return Ok(false);
        }
        if let Some(end) = (!offer.is_empty()).then(|| outbox.gather_until()).flatten() {
            self.progress.wait_until(state, end);
            return Ok(true);
        }
        (outbox.is_exchanging, outbox.gathering_since) = (true, None);
        outbox.begun += 1;
        let outcome = self.trade(state, offer, wait.unwrap_or_default());
        state.outbox.is_exchanging = false;
        if let Err(error) = &outcome {
            state.failure.get_or_insert_with(|| error.clone());
            self.wake_all();
        }
        self.wake_who_has_work(state);
        outcome.map(|()| true)
    }

    /// Takes in all that was in the log when this was called.
    pub(super) fn catch_up(&self, state: &mut Guard<'_>) -> Result<()> {
        let wanted = state.outbox.begun + 1;
        state.outbox.news_wanted = wanted;
        while state.is_shared() && state.outbox.caught_up < wanted {
            if !self.exchange(state, None)? {
                self.progress.wait(state);
            }
        }
        state.outbox.caught_up = state.outbox.caught_up.max(wanted);
        state.check()
    }

    fn trade(&self, state: &mut Guard<'_>, offer: Vec<Offered>, wait: Duration) -> Result<()> {
        let (context, epoch, author) = (&self.context, state.epoch.clone(), state.author());
        let ((period, at), vouched) = (state.cursor(), state.stored.manifest.sequence);
        let mut before = Before { link: state.link, period, at, vouched, remembered: None };
        let undecided = state.outbox.undecided.take();
        let (mut sent, mut news, time) = MutexGuard::unlocked(state, || {
            if context.is_shared() {
                before.remembered = context.settings.memo.recall(&context.id)?;
            }
            let sent = undecided.unwrap_or_else(|| Sealed::new(&epoch, &before, author, offer));
            let start = Instant::now();
            let mut news = match &sent.bytes[..] {
                [] => {
                    context.server.follow(at, wait).map(|news| News { is_appended: false, ..news })
                }
                bytes => context.server.append(at, bytes),
            }?;
            let trips = 1 + log::read_on(&epoch, at, &mut news)?;
            context.round_trips.fetch_add(trips * sent.entries.len().max(1) as u64, Relaxed);
            Result::Ok((sent, news, start.elapsed()))
        })?;
        if let Some(root) = news.root.take() {
            state.take_root(root, author.generation)?;
        }
        let outbox = &mut state.outbox;
        if !sent.entries.is_empty() {
            outbox.round_trip = Some(outbox.round_trip.map_or(time, |quickest| quickest.min(time)));
            outbox.last_callers = if news.is_appended { outbox.callers } else { 0 };
        }

        let (mut answers, is_appended) = (Answers::new(), news.is_appended);
        let can_go_on = match state.is_left_behind(period) {
            true => self.look_back(state, &before, &sent, &mut answers).map(|()| false)?,
            false => self.take_news(state, &before, &mut sent, news, &mut answers)?,
        };
        if can_go_on {
            state.keep_undecided(sent, before.link)?;
            self.check_position(state, &before, is_appended)?;
        }
        if state.link.sequence > before.link.sequence {
            // Durably before any probe: were a registration lost, another query could get its
            // number, and the probes in which the two differ would be the real ones.
            let durably = answers.iter().any(|answer| matches!(answer.1, Answer::Registered(_)));
            let head = state.head();
            let has_result = answers.iter().any(|answer| matches!(answer.1, Answer::Logged));
            MutexGuard::unlocked(state, || context.remember(head, durably))
                .map_err(|error| if has_result { after_result(error) } else { error })?;
        }
        state.outbox.answers.extend(answers);
        if !can_go_on {
            state.is_behind = state.failure.is_none();
            return Err(Error::new(
                ErrorKind::Unreachable,
                "the other instances are too far ahead",
            ));
        }
        Ok(())
    }

    /// Leaves in `sent` what is neither in the log nor displaced. Says whether this engine can go
    /// on, or a new one has to start from the manifest.
    fn take_news(
        &self,
        state: &mut Guard<'_>,
        before: &Before,
        sent: &mut Sealed,
        news: News,
        answers: &mut Answers,
    ) -> Result<bool> {
        if news.is_appended {
            (0..sent.entries.len()).try_for_each(|_| sent.confirm(state, answers))?;
            state.log_size = before.at.offset + sent.bytes.len() as u64;
            return Ok(true);
        }
        let mut bytes = news.entries.ok_or_else(|| misbehaves("has lost entries of the log"))?;
        let (epoch, mut offset) = (state.epoch.clone(), before.at.offset);
        let mut frames = Frames::new(&epoch, before.period, offset, &mut bytes);
        while let Some(frame) = frames.next() {
            let entry = match frame {
                Frame::Entry(entry)
                    if state.link.is_followed_by(&entry)
                        && entry.author.generation <= state.generation() =>
                {
                    entry
                }
                Frame::Torn => break,
                _ => return Err(frames.damage()),
            };
            if sent.entries.front().is_some_and(|(_, tag)| *tag == entry.tag) {
                sent.confirm(state, answers)?;
            } else if !state.is_shared() {
                return Err(altered(before.at.log));
            } else if !entry.author.is_shared {
                // One that took a turn at the folder may have deleted what we remember.
                return Ok(false);
            } else {
                if !std::mem::take(&mut sent.entries).is_empty() {
                    // What was displaced may live on in a fork, under the same numbers.
                    state.writer = self.context.new_writer();
                }
                state.take_foreign(&entry, answers)?;
            }
            (state.log_size, offset) = (frames.offset, frames.offset);
        }
        if let Some(torn) = frames.torn {
            MutexGuard::unlocked(state, || {
                self.context.server.cut(Cursor { offset, ..before.at }, torn)
            })?;
        }
        Ok(true)
    }

    /// At what the server gives for the log's end, all that was known beforehand has to be in.
    fn check_position(
        &self,
        state: &mut Guard<'_>,
        before: &Before,
        is_appended: bool,
    ) -> Result<()> {
        if is_appended || state.cursor().0 == before.period {
            let end = if is_appended { before.link } else { state.link }.sequence;
            if end < before.vouched.max(before.remembered.map_or(0, |head| head.sequence)) {
                return Err(misbehaves("withholds entries of the log"));
            }
            (state.outbox.caught_up, state.team.heard_at) = (state.outbox.begun, Instant::now());
        }
        if let Some(head) = before.remembered.filter(|head| head.sequence <= state.link.sequence)
            && state.history.head(head.sequence, head.generation) != head
        {
            let history = state.history.clone();
            if MutexGuard::unlocked(state, || history.writer_of(&self.context, head.sequence))?
                != head.writer
            {
                return Err(misbehaves("shows another history to another process of this machine"));
            }
        }
        state.check_root()
    }

    /// The log that was offered to is retired, and an append may have made it anew. So only the
    /// history can tell which results count.
    fn look_back(
        &self,
        state: &mut Guard<'_>,
        before: &Before,
        sent: &Sealed,
        answers: &mut Answers,
    ) -> Result<()> {
        let (stored, Author { writer, generation, .. }) = (state.stored.clone(), sent.author);
        let sequences = before.link.sequence + 1..=stored.manifest.sequence;
        MutexGuard::unlocked(state, || {
            for (sequence, (offered, _)) in sequences.zip(&sent.entries) {
                if let (Kind::Result { .. }, Some(ticket)) = (offered.kind, offered.ticket)
                    && stored.manifest.history.writer_of(&self.context, sequence)? == writer
                {
                    self.context.remember(Head { sequence, generation, writer }, false)?;
                    answers.push((ticket, Answer::Logged));
                }
            }
            Ok(())
        })
    }

    /// Puts an end to the log at `at`, where it ended with `link`, so that nobody who shares the
    /// vault has an entry acknowledged that a rebuild from before then lacks.
    pub(super) fn close_log(
        &self,
        epoch: &Epoch,
        (period, at): (u64, Cursor),
        link: Link,
    ) -> Result<()> {
        for _ in 0..FRUITLESS_APPENDS {
            if self.context.server.follow(at, Duration::ZERO)?.root.is_some() {
                break;
            }
            let mut news = self.context.server.append(at, &NO_ENTRY)?;
            log::read_on(epoch, at, &mut news)?;
            let mut bytes = news.entries.unwrap_or_default();
            let mut frames = Frames::new(epoch, period, at.offset, &mut bytes);
            match (frames.next(), frames.torn) {
                (Some(Frame::Entry(entry)), _)
                    if link.is_followed_by(&entry)
                        && entry.author.generation <= self.state.lock().generation() =>
                {
                    break;
                }
                (_, Some(torn)) => self.context.server.cut(at, torn)?,
                _ if news.root.is_some() => break,
                _ => return Ok(()),
            }
        }
        Err(Error::other("another machine is using the vault; stop it, and try again"))
    }
}

impl State {
    /// Entries that were refused, with no other in their place, may be in the log after all. Only
    /// as the very same bytes can they be offered again, and be known for ours later.
    fn keep_undecided(&mut self, mut sent: Sealed, before: Link) -> Result<()> {
        let (has_moved, outbox) = (self.link.sequence > before.sequence, &mut self.outbox);
        outbox.fruitless =
            if has_moved { 0 } else { outbox.fruitless + u32::from(!sent.entries.is_empty()) };
        if outbox.fruitless > FRUITLESS_APPENDS {
            return Err(misbehaves("refuses entries, and shows none that came first"));
        }
        if !sent.entries.is_empty() {
            let sizes =
                sent.entries.iter().map(|(offered, _)| ENTRY_OVERHEAD + offered.payload.len());
            sent.bytes.drain(..sent.bytes.len() - sizes.sum::<usize>());
            outbox.undecided = Some(sent);
        }
        Ok(())
    }

    fn take_own(
        &mut self,
        offered: &Offered,
        tag: Name,
        author: Author,
        answers: &mut Answers,
    ) -> Result<()> {
        self.apply(offered.kind, &offered.payload, tag, author)?;
        self.history.note(self.link.sequence, author.writer);
        (self.is_dirty, self.team.active_at) = (true, Instant::now());
        let Some(ticket) = offered.ticket else { return Ok(()) };
        match offered.kind {
            Kind::Result { .. } => drop(self.outbox.posted.pop_front()),
            _ => drop(self.outbox.requests.pop_front()),
        }
        let answer = match (offered.kind, self.pending.back_mut()) {
            (Kind::Registration { .. }, Some(batch)) => {
                batch.is_attended = true;
                let batch = batch.clone();
                self.queries_made += batch.keys.len() as u64;
                self.epoch.context.accesses.fetch_add(batch.keys.len() as u64, Relaxed);
                Answer::Registered(Query::plan(self, &batch))
            }
            _ => Answer::Logged,
        };
        answers.push((ticket, answer));
        Ok(())
    }

    fn take_foreign(&mut self, entry: &log::Entry<'_>, answers: &mut Answers) -> Result<()> {
        match entry.kind {
            Kind::Registration { first: at } | Kind::Notice { at } => self.reach_on_trust(at),
            // The first result wins, and ours were all worked out on top of the one that lost.
            Kind::Result { .. } if !self.outbox.posted.is_empty() => {
                for (posted, batch) in self.outbox.posted.drain(..).zip(&mut self.pending) {
                    answers.push((posted.ticket, Answer::Overtaken));
                    batch.is_attended = false;
                }
                self.outbox.voids += 1;
            }
            Kind::Result { .. } => {}
        }
        self.apply(entry.kind, entry.payload, entry.tag, entry.author)?;
        self.history.note(self.link.sequence, entry.author.writer);
        self.team.gone.retain(|&session| Some(session) != entry.author.session());
        Ok(())
    }
}
