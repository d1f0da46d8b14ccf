//! Waiting for a peer, and telling one that is computing from one that is gone.
//!
//! A wait fails after the timeout, unless the peer shows life. So a party that works for long sends
//! `Busy` notices, and one that waits for a busy party passes them on as `BusyElsewhere`.
//! `WaitingFor` shows no life, and only lets the error name the party that is really silent.
//! `Starved` exposes two parties that wait for each other.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use veilram_error::{Error, ErrorKind, Remedy, Result};

use super::Channels;
use crate::format::Header;

/// An answer usually comes sooner than a sleeping thread would wake, so poll for this long first.
const SPIN: Duration = Duration::from_micros(200);

/// On a busy machine a poll gives the core away for a whole time slice, while a sleeping thread is
/// woken at once. So after such a yield, only sleep for a while.
const LONG_YIELD: Duration = Duration::from_millis(1);
const SPIN_PAUSE: Duration = Duration::from_millis(20);

/// How often a party that watches all the others looks whether one has hung up.
const WATCH_INTERVAL: Duration = Duration::from_millis(10);

/// What a wait is for.
#[derive(Clone, Copy, PartialEq)]
enum Goal {
    /// The wait ends when something can be read.
    Input,
    /// The wait ends when queued output can be written.
    Room,
    /// As `Room`, but the peer's notices are read meanwhile. That is possible only while no message
    /// lies before them.
    RoomOrNotice,
}

/// Measures the time since a peer last showed life.
pub(super) struct SilenceTimer {
    since: Instant,
    /// The party that the peer said it waits for, and when it last did.
    blocked_on: Option<(usize, Instant)>,
    /// How many messages the peer had taken when it said that it needs another.
    starved_after: Option<u32>,
}

impl SilenceTimer {
    pub fn new() -> Self {
        Self { since: Instant::now(), blocked_on: None, starved_after: None }
    }
}

impl Channels {
    /// Runs a long computation, and meanwhile keeps the others from timing out.
    pub fn while_busy<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> T {
        let (done, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let worker = scope.spawn(|| (work(), drop(done)).0);
            self.try_flush();
            while ended.recv_timeout(self.notice_interval()) == Err(mpsc::RecvTimeoutError::Timeout)
            {
                self.try_flush();
                self.notify(Header::Busy, self.me);
            }
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn notice_interval(&self) -> Duration {
        (self.timeout / 8).min(Duration::from_secs(1))
    }

    /// Sends `notice` to all parties but `except`, at most once an interval, also on the workers'
    /// channels that are not lent. A peer that has output waiting needs no notice, so notices never
    /// pile up in a queue.
    pub(super) fn notify(&mut self, notice: Header, except: usize) {
        let interval = self.notice_interval();
        let last = &mut self.last_notices[usize::from(matches!(notice, Header::WaitingFor(_)))];
        if last.elapsed() < interval {
            return;
        }
        *last = Instant::now();
        let workers = self.workers.iter_mut().map(|worker| &mut worker.connections);
        for connections in workers.chain([&mut self.connections]) {
            for (party, connection) in connections.iter_mut().enumerate() {
                if let Some(connection) = connection
                    .as_mut()
                    .filter(|connection| party != except && !connection.has_output())
                {
                    connection.queue(notice, &[]);
                    connection.try_write();
                }
            }
        }
    }

    /// Reads the next message into `room`. Returns its length, and the round in which it was sent.
    pub(super) fn await_message(
        &mut self,
        from: usize,
        room: &mut [u8],
        unit: usize,
    ) -> Result<(usize, u32)> {
        let mut timer = SilenceTimer::new();
        let mut has_sent_starved = false;
        self.try_flush();
        let (length, round) = loop {
            if let Some(header) = self.read_notices(from, &mut timer)? {
                break header;
            }
            if self.runs_users_program {
                self.check_deadlock(from, &timer, &mut has_sent_starved)?;
            }
            self.pause(from, Goal::Input, &mut timer)?;
        };
        let connection = self.connection(from);
        connection.taken = connection.taken.wrapping_add(1);
        if !(1..=room.len()).contains(&length) || !length.is_multiple_of(unit) {
            let what = format!("a message of {length} bytes where {} were due", room.len());
            return Err(self.protocol_violation(&[from], &what));
        }
        self.connection(from).consume_header();
        self.await_bytes(from, &mut room[..length])?;
        if let Some(arrival) =
            self.connection(from).delay.as_ref().and_then(|delay| delay.arrival())
        {
            self.wait_until(arrival);
        }
        Ok((length, round))
    }

    /// Fails if `peer` has taken all that this party has sent, and waits for more, as this party
    /// waits for it. Only parties that take different steps get there.
    fn check_deadlock(
        &mut self,
        peer: usize,
        timer: &SilenceTimer,
        has_sent_starved: &mut bool,
    ) -> Result<()> {
        let interval = self.notice_interval();
        let connection = self.connection(peer);
        if timer.starved_after == Some(connection.sent) {
            return Err(self.disagree());
        }
        if !*has_sent_starved && timer.since.elapsed() >= interval {
            connection.queue(Header::Starved(connection.taken), &[]);
            *has_sent_starved = true;
        }
        Ok(())
    }

    pub(super) fn await_bytes(&mut self, from: usize, mut bytes: &mut [u8]) -> Result<()> {
        while !bytes.is_empty() {
            let mut timer = None;
            let count = loop {
                match self
                    .connection(from)
                    .try_read(bytes)
                    .map_err(|cause| self.lost(from, cause))?
                {
                    0 => {
                        self.pause(from, Goal::Input, timer.get_or_insert_with(SilenceTimer::new))?
                    }
                    count => break count,
                }
            };
            bytes = &mut bytes[count..];
            self.notify(Header::Busy, self.me);
        }
        Ok(())
    }

    /// Waits until all that is queued for `to` has been written.
    pub(super) fn await_room(&mut self, to: usize) -> Result<()> {
        let mut timer = SilenceTimer::new();
        self.try_flush();
        self.notify(Header::Busy, self.me);
        while self.connection(to).has_output() {
            let message_waits = self.read_notices(to, &mut timer)?.is_some();
            self.pause(
                to,
                if message_waits { Goal::Room } else { Goal::RoomOrNotice },
                &mut timer,
            )?;
        }
        if self.connection(to).broken { Err(self.read_failure(to)) } else { Ok(()) }
    }

    /// Takes the notices that have arrived. Returns the length and round of the message behind
    /// them, if there is one.
    pub(super) fn read_notices(
        &mut self,
        from: usize,
        timer: &mut SilenceTimer,
    ) -> Result<Option<(usize, u32)>> {
        // The loop is bounded, so that a flood of notices cannot keep the timeout from being
        // checked.
        for _ in 0..1024 {
            match self.connection(from).peek_header().map_err(|cause| self.lost(from, cause))? {
                None => break,
                Some(Header::Message { length, round }) => {
                    return Ok(Some((length as usize, round)));
                }
                Some(Header::Abort(code)) => return Err(self.read_abort(from, code)),
                Some(Header::WaitingFor(party)) if party as usize == self.me => {}
                Some(Header::WaitingFor(party)) => {
                    timer.blocked_on = Some((party as usize, Instant::now()))
                }
                Some(Header::Starved(taken)) => timer.starved_after = Some(taken),
                Some(Header::BusyElsewhere) => *timer = SilenceTimer::new(),
                Some(Header::Busy) => {
                    *timer = SilenceTimer::new();
                    self.notify(Header::BusyElsewhere, from);
                }
            }
            self.connection(from).consume_header();
        }
        Ok(None)
    }

    /// Waits a little for `peer`, or fails if it has been silent for too long.
    fn pause(&mut self, peer: usize, goal: Goal, timer: &mut SilenceTimer) -> Result<()> {
        if self.connection(peer).try_write() {
            *timer = SilenceTimer::new();
            self.notify(Header::Busy, peer);
        }
        self.try_flush();
        self.check_stop()?;
        if self.watches_all {
            // The caller's next read finds out about `peer` itself.
            let lost = self.hung_up().find(|&party| party != peer);
            if let Some(party) = lost {
                self.watches_all = false;
                return Err(self.read_failure(party));
            }
        }
        let waited = timer.since.elapsed();
        if waited >= self.timeout {
            let blocked_on =
                timer.blocked_on.filter(|(_, said)| said.elapsed() < 3 * self.notice_interval());
            return Err(self.silence(peer, blocked_on.map(|(party, _)| party)));
        }
        if waited >= self.notice_interval() {
            // The peer is told too. If its machine has restarted, the connection looks open from
            // here until something is sent on it.
            self.notify(Header::WaitingFor(peer as u32), self.me);
        }
        let now = timer.since + waited;
        if waited < SPIN && now >= self.spin_from {
            std::thread::yield_now();
            if now.elapsed() > LONG_YIELD {
                self.spin_from = now + SPIN_PAUSE;
            }
        } else if goal == Goal::Input || self.connection(peer).has_output() {
            let interval = if self.watches_all { WATCH_INTERVAL } else { self.notice_interval() };
            self.sleep((goal != Goal::Room).then_some(peer), interval.min(self.timeout - waited));
        }
        Ok(())
    }

    /// Returns the error for a peer that has timed out. `blocked_on` is the party that the peer
    /// said it was waiting for.
    fn silence(&mut self, peer: usize, blocked_on: Option<usize>) -> Error {
        let seconds = self.timeout.as_secs_f64();
        let name = self.connection(peer).name.clone();
        let message = match blocked_on.and_then(|party| self.connections.get(party)?.as_ref()) {
            Some(first) => format!("{} is silent, and has kept {name} waiting", first.name),
            None => format!("{name} is silent"),
        };
        let message = format!("{message} for {seconds} s; check that it runs");
        Error::new(ErrorKind::Unreachable, message).with_remedy(Remedy::RaiseTimeout)
    }

    /// Sleeps until there is something to read from `reading`, or room for queued output.
    pub(super) fn sleep(&self, reading: Option<usize>, at_most: Duration) {
        let mut watched = Vec::new();
        for (party, connection) in self.connections.iter().enumerate() {
            let Some(connection) = connection else { continue };
            let mut events = PollFlags::empty();
            events.set(PollFlags::IN, reading == Some(party));
            events.set(PollFlags::OUT, connection.has_output());
            if !events.is_empty() {
                watched.push(PollFd::new(&connection.pipe, events));
            }
        }
        // A failure, such as a signal, only ends the sleep early.
        let _ = poll(&mut watched, Timespec::try_from(at_most).ok().as_ref());
    }

    /// Holds a message back until its simulated time of arrival.
    fn wait_until(&mut self, arrival: Instant) {
        while let Some(left) = arrival.checked_duration_since(Instant::now()) {
            self.try_flush();
            self.notify(Header::Busy, self.me);
            match left.checked_sub(SPIN) {
                Some(coarse) => self.sleep(None, coarse.min(self.notice_interval())),
                None => std::thread::yield_now(),
            }
        }
    }
}
