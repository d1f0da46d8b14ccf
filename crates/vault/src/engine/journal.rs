//! One exchange with the log: offer entries, and learn whether they went in or what came first.
//!
//! An append counts only if the log ends where its writer thinks. So there is no lock: whoever
//! loses takes in the winner's entries, which may be its own from a try whose answer was lost, and
//! offers again. One exchange carries all that the instance's callers have ready.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use veilram_base::{Error, ErrorKind, Result};

use super::outbox::{Answer, Offered, Ticket};
use super::probe::Query;
use super::state::State;
use super::{Guard, Shared};
use crate::history::Head;
use crate::log::{self, Author, Frame, Frames, Kind, Link};
use crate::run::altered;
use crate::server::{Cursor, Name, News};

/// An honest server refuses an append with nothing to show only for a torn entry, which is then cut.
const FRUITLESS_APPENDS: u32 = 8;

/// An exchange whose answer is in.
struct Exchange {
    offer: Vec<Offered>,
    tags: Vec<Name>,
    size: u64,
    author: Author,
    /// Where it began.
    link: Link,
    period: u64,
    at: Cursor,
    /// How far the root that was known by then says that the log goes.
    vouched: u64,
}

type Answers = Vec<(Ticket, Answer)>;

fn misbehaves(how: &str) -> Error {
    Error::tampered(format!("the vault was rolled back or forked: its storage {how}"))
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
        if offer.is_empty() && wait.is_none() {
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
        let (epoch, (period, at), link) = (state.epoch.clone(), state.cursor(), state.link);
        let (author, vouched, server) =
            (state.author(), state.stored.manifest.sequence, &self.context.server);
        let mut sent =
            Exchange { offer, tags: Vec::new(), size: 0, author, link, period, at, vouched };
        let (mut news, time) = MutexGuard::unlocked(state, || {
            let (mut bytes, mut link) = (Vec::new(), link);
            for Offered { kind, payload, .. } in &sent.offer {
                link.follow(
                    *kind,
                    log::seal(&epoch, period, link, author, (*kind, payload), &mut bytes),
                );
                sent.tags.push(link.tag);
            }
            sent.size = bytes.len() as u64;
            let start = Instant::now();
            let mut news =
                if bytes.is_empty() { server.follow(at, wait) } else { server.append(at, &bytes) }?;
            let trips = 1 + log::read_on(&epoch, at, &mut news)?;
            self.context.round_trips.fetch_add(trips * sent.offer.len().max(1) as u64, Relaxed);
            Result::Ok((news, start.elapsed()))
        })?;
        if let Some(root) = news.root.take() {
            state.take_root(root, author.generation)?;
        }
        let outbox = &mut state.outbox;
        if !sent.offer.is_empty() {
            outbox.round_trip = Some(outbox.round_trip.map_or(time, |quickest| quickest.min(time)));
            outbox.last_callers = if news.is_appended { outbox.callers } else { 0 };
        }

        let mut answers = Answers::new();
        let can_go_on = match state.is_left_behind(period) {
            true => self.look_back(state, &sent, &mut answers).map(|()| false)?,
            false => self.take_news(state, &sent, news, &mut answers)?,
        };
        if state.link.sequence > link.sequence {
            // Durably before any probe: were a registration lost, another query could get its
            // number, and the probes in which the two differ would be the real ones.
            let durably = answers.iter().any(|answer| matches!(answer.1, Answer::Registered(_)));
            let head = state.head();
            MutexGuard::unlocked(state, || self.context.remember(head, durably))?;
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

    /// Says whether this engine can go on, or a new one has to start from the manifest.
    fn take_news(
        &self,
        state: &mut Guard<'_>,
        sent: &Exchange,
        news: News,
        answers: &mut Answers,
    ) -> Result<bool> {
        let mut own = sent.offer.iter().zip(&sent.tags).peekable();
        if news.is_appended && own.peek().is_some() {
            own.try_for_each(|(offered, &tag)| state.take_own(offered, tag, sent.author, answers))?;
            state.log_size = sent.at.offset + sent.size;
        } else {
            let mut bytes =
                news.entries.ok_or_else(|| misbehaves("has lost entries of the log"))?;
            let epoch = state.epoch.clone();
            let mut frames = Frames::new(&epoch, sent.period, sent.at.offset, &mut bytes);
            while let Some(frame) = frames.next() {
                let entry = match frame {
                    Frame::Entry(entry)
                        if state.link.is_followed_by(&entry)
                            && entry.author.generation <= state.generation() =>
                    {
                        entry
                    }
                    Frame::Torn => break,
                    _ => return Err(altered(sent.at.log)),
                };
                match own.next_if(|(_, tag)| **tag == entry.tag) {
                    Some((offered, &tag)) => state.take_own(offered, tag, sent.author, answers)?,
                    None if !state.is_shared() => return Err(altered(sent.at.log)),
                    // One that took a turn at the folder may have deleted what we remember.
                    None if !entry.author.is_shared => return Ok(false),
                    None => state.take_foreign(&entry, answers)?,
                }
                state.log_size = frames.offset;
            }
            if let Some(torn) = frames.torn {
                let offset = if state.link.sequence > sent.link.sequence {
                    state.log_size
                } else {
                    sent.at.offset
                };
                MutexGuard::unlocked(state, || {
                    self.context.server.cut(Cursor { offset, ..sent.at }, torn)
                })?;
            }
            if !sent.offer.is_empty() {
                // What was refused may live on in a fork, under the same numbers.
                state.writer = self.context.new_writer();
            }
        }

        let has_moved = state.link.sequence > sent.link.sequence;
        let outbox = &mut state.outbox;
        outbox.fruitless = if has_moved { 0 } else { outbox.fruitless + u32::from(sent.size > 0) };
        if outbox.fruitless > FRUITLESS_APPENDS {
            return Err(misbehaves("refuses entries, and shows none that came first"));
        }
        if news.is_appended || state.cursor().0 == sent.period {
            let end = if news.is_appended { sent.link } else { state.link };
            if end.sequence < sent.vouched {
                return Err(misbehaves("withholds entries of the log"));
            }
            state.outbox.caught_up = state.outbox.begun;
        }
        state.check_root().map(|()| true)
    }

    /// The log that was offered to is retired, and an append may have made it anew. So only the
    /// history can tell which results count.
    fn look_back(
        &self,
        state: &mut Guard<'_>,
        sent: &Exchange,
        answers: &mut Answers,
    ) -> Result<()> {
        let stored = state.stored.clone();
        MutexGuard::unlocked(state, || {
            for (sequence, offered) in
                (sent.link.sequence + 1..=stored.manifest.sequence).zip(&sent.offer)
            {
                let Author { writer, generation, .. } = sent.author;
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
}

impl State {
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
