//! Waiting for a peer, and telling one that computes from one that is gone.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use veilram_error::{Error, ErrorKind, Result};

use super::Channels;
use crate::format::Header;

/// An answer usually comes sooner than a sleeping thread would wake, so poll for this long first.
const SPIN: Duration = Duration::from_micros(200);

/// On a busy machine a poll gives the core away for a whole time slice, while a sleeping thread is
/// woken at once. So after such a yield, only sleep for a while.
const LONG_YIELD: Duration = Duration::from_millis(1);
const REST: Duration = Duration::from_millis(20);

/// How often a party that watches all the others looks whether one has hung up.
const WATCH_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Input,
    Room,
    RoomOrNotice,
}

/// The time since a peer last showed life.
pub(super) struct Patience {
    since: Instant,
    /// The party that the peer said it waits for, and when it last did.
    behind: Option<(usize, Instant)>,
    /// How many messages the peer had taken when it said that it needs another.
    starved_after: Option<u32>,
}

impl Patience {
    pub fn new() -> Self {
        Self { since: Instant::now(), behind: None, starved_after: None }
    }
}

impl Channels {
    /// Runs a long computation, and meanwhile keeps the others from timing out.
    pub fn while_busy<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> T {
        let (done, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let worker = scope.spawn(|| (work(), drop(done)).0);
            self.nudge();
            while ended.recv_timeout(self.notice_interval()) == Err(mpsc::RecvTimeoutError::Timeout)
            {
                self.nudge();
                self.notify(Header::Busy, self.me);
            }
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn notice_interval(&self) -> Duration {
        (self.timeout / 8).min(Duration::from_secs(1))
    }

    /// Tells the others, on all lanes that are not lent, at most once an interval. A peer that has
    /// output waiting needs no notice, so they never pile up here.
    pub(super) fn notify(&mut self, notice: Header, except: usize) {
        let interval = self.notice_interval();
        let last = &mut self.last_notices[usize::from(matches!(notice, Header::WaitingFor(_)))];
        if last.elapsed() < interval {
            return;
        }
        *last = Instant::now();
        let lanes = self.lanes.iter_mut().map(|lane| &mut lane.wires);
        for wires in lanes.chain([&mut self.wires]) {
            for (party, wire) in wires.iter_mut().enumerate() {
                if let Some(wire) =
                    wire.as_mut().filter(|wire| party != except && !wire.has_output())
                {
                    wire.queue(notice, &[]);
                    wire.push();
                }
            }
        }
    }

    /// Returns the length, and the round in which the message was sent.
    pub(super) fn await_message(
        &mut self,
        from: usize,
        room: &mut [u8],
        unit: usize,
    ) -> Result<(usize, u32)> {
        let mut patience = Patience::new();
        let mut has_complained = false;
        self.nudge();
        let (length, round) = loop {
            if let Some(header) = self.skim(from, &mut patience)? {
                break header;
            }
            if self.runs_users_program {
                self.check_deadlock(from, &patience, &mut has_complained)?;
            }
            self.pause(from, Goal::Input, &mut patience)?;
        };
        let wire = self.wire(from);
        wire.taken = wire.taken.wrapping_add(1);
        if !(1..=room.len()).contains(&length) || !length.is_multiple_of(unit) {
            let what = format!("a message of {length} bytes where {} were due", room.len());
            return Err(self.rubbish(&[from], &what));
        }
        self.wire(from).pass_header();
        self.await_bytes(from, &mut room[..length])?;
        if let Some(arrival) = self.wire(from).delay.as_ref().and_then(|delay| delay.arrival()) {
            self.hold_until(arrival);
        }
        Ok((length, round))
    }

    /// Fails if `peer` has taken all that this party has sent, and waits for more, as this party
    /// waits for it. Only parties that take different steps get there.
    fn check_deadlock(
        &mut self,
        peer: usize,
        patience: &Patience,
        has_complained: &mut bool,
    ) -> Result<()> {
        let interval = self.notice_interval();
        let wire = self.wire(peer);
        if patience.starved_after == Some(wire.sent) {
            return Err(self.disagree());
        }
        if !*has_complained && patience.since.elapsed() >= interval {
            wire.queue(Header::Starved(wire.taken), &[]);
            *has_complained = true;
        }
        Ok(())
    }

    pub(super) fn await_bytes(&mut self, from: usize, mut bytes: &mut [u8]) -> Result<()> {
        while !bytes.is_empty() {
            let mut patience = None;
            let count = loop {
                match self.wire(from).pull(bytes).map_err(|cause| self.lost(from, cause))? {
                    0 => {
                        self.pause(from, Goal::Input, patience.get_or_insert_with(Patience::new))?
                    }
                    count => break count,
                }
            };
            bytes = &mut bytes[count..];
            self.notify(Header::Busy, self.me);
        }
        Ok(())
    }

    pub(super) fn await_room(&mut self, to: usize) -> Result<()> {
        let mut patience = Patience::new();
        self.nudge();
        self.notify(Header::Busy, self.me);
        while self.wire(to).has_output() {
            let message_waits = self.skim(to, &mut patience)?.is_some();
            self.pause(
                to,
                if message_waits { Goal::Room } else { Goal::RoomOrNotice },
                &mut patience,
            )?;
        }
        if self.wire(to).broken { Err(self.last_words(to)) } else { Ok(()) }
    }

    /// Takes the notices that have arrived. Returns the length and round of the message behind
    /// them, if there is one.
    pub(super) fn skim(
        &mut self,
        from: usize,
        patience: &mut Patience,
    ) -> Result<Option<(usize, u32)>> {
        // A bound, so that a flood of notices cannot keep the timeout from being checked.
        for _ in 0..1024 {
            match self.wire(from).peek_header().map_err(|cause| self.lost(from, cause))? {
                None => break,
                Some(Header::Message { length, round }) => {
                    return Ok(Some((length as usize, round)));
                }
                Some(Header::Abort(code)) => return Err(self.read_abort(from, code)),
                Some(Header::WaitingFor(party)) if party as usize == self.me => {}
                Some(Header::WaitingFor(party)) => {
                    patience.behind = Some((party as usize, Instant::now()))
                }
                Some(Header::Starved(taken)) => patience.starved_after = Some(taken),
                Some(Header::BusyElsewhere) => *patience = Patience::new(),
                Some(Header::Busy) => {
                    *patience = Patience::new();
                    self.notify(Header::BusyElsewhere, from);
                }
            }
            self.wire(from).pass_header();
        }
        Ok(None)
    }

    /// Waits a little for `peer`, or fails if it has been silent for too long.
    fn pause(&mut self, peer: usize, goal: Goal, patience: &mut Patience) -> Result<()> {
        if self.wire(peer).push() {
            *patience = Patience::new();
            self.notify(Header::Busy, peer);
        }
        self.nudge();
        self.check_stop()?;
        if self.watches_all {
            // The caller's next read finds out about `peer` itself.
            let lost = self.hung_up().find(|&party| party != peer);
            if let Some(party) = lost {
                self.watches_all = false;
                return Err(self.last_words(party));
            }
        }
        let waited = patience.since.elapsed();
        if waited >= self.timeout {
            let behind =
                patience.behind.filter(|(_, said)| said.elapsed() < 3 * self.notice_interval());
            return Err(self.silence(peer, behind.map(|(party, _)| party)));
        }
        if waited >= self.notice_interval() {
            // The peer is told too. If its machine has restarted, the connection looks open from
            // here until something is sent on it.
            self.notify(Header::WaitingFor(peer as u32), self.me);
        }
        let now = patience.since + waited;
        if waited < SPIN && now >= self.spin_from {
            std::thread::yield_now();
            if now.elapsed() > LONG_YIELD {
                self.spin_from = now + REST;
            }
        } else if goal == Goal::Input || self.wire(peer).has_output() {
            let interval = if self.watches_all { WATCH_INTERVAL } else { self.notice_interval() };
            self.sleep((goal != Goal::Room).then_some(peer), interval.min(self.timeout - waited));
        }
        Ok(())
    }

    fn silence(&mut self, peer: usize, behind: Option<usize>) -> Error {
        let seconds = self.timeout.as_secs_f64();
        let name = self.wire(peer).name.clone();
        let message = match behind.and_then(|party| self.wires.get(party)?.as_ref()) {
            Some(first) => format!("{} is silent, and has kept {name} waiting", first.name),
            None => format!("{name} is silent"),
        };
        let advice = "check that it runs, or raise --timeout";
        Error::new(ErrorKind::Unreachable, format!("{message} for {seconds} s; {advice}"))
    }

    /// Until there is something to read from `reading`, or room for queued output.
    pub(super) fn sleep(&self, reading: Option<usize>, at_most: Duration) {
        let mut watched = Vec::new();
        for (party, wire) in self.wires.iter().enumerate() {
            let Some(wire) = wire else { continue };
            let mut events = PollFlags::empty();
            events.set(PollFlags::IN, reading == Some(party));
            events.set(PollFlags::OUT, wire.has_output());
            if !events.is_empty() {
                watched.push(PollFd::new(&wire.pipe, events));
            }
        }
        // A failure, such as a signal, only ends the sleep early.
        let _ = poll(&mut watched, Timespec::try_from(at_most).ok().as_ref());
    }

    fn hold_until(&mut self, arrival: Instant) {
        while let Some(left) = arrival.checked_duration_since(Instant::now()) {
            self.nudge();
            self.notify(Header::Busy, self.me);
            match left.checked_sub(SPIN) {
                Some(coarse) => self.sleep(None, coarse.min(self.notice_interval())),
                None => std::thread::yield_now(),
            }
        }
    }
}
