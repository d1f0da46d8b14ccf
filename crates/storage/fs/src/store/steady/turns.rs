//! Who makes the next batch, and when.
//!
//! Callers get turns in the order of their asking. A turn is always given out before it is due, and
//! its holder sleeps for the rest. So its start does not depend on who holds it, or on when they asked.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use veilram_vault::Clock;

/// The least time between two turns. It hides the handing over from one thread to another where the
/// store cannot keep the rate.
const PAUSE: Duration = Duration::from_millis(1);
/// A turn that nobody has asked for by this long before it is due counts as unwanted.
const NOTICE: Duration = Duration::from_micros(500);

pub(super) struct Turns {
    clock: Clock,
    period: Duration,
    queue: Mutex<Queue>,
    changed: Condvar,
}

struct Queue {
    /// How many turns were asked for, and how many are over.
    asked: u64,
    ended: u64,
    /// When the first turn that is not over starts.
    due: Instant,
    is_filling_stopped: bool,
}

/// The right to make one batch now. The turn ends when this is dropped.
pub(super) struct Turn<'a>(&'a Turns);

impl Turns {
    pub fn new(clock: Clock, period: Duration) -> Self {
        let due = clock.now() + PAUSE;
        let queue = Mutex::new(Queue { asked: 0, ended: 0, due, is_filling_stopped: false });
        Self { clock, period, queue, changed: Condvar::new() }
    }

    /// Waits for the first turn that nobody has asked for yet.
    pub fn take(&self) -> Turn<'_> {
        self.line_up(self.queue.lock())
    }

    /// Waits for a turn that nobody wants. There is none if `end` comes first, or once filling is stopped.
    pub fn take_unwanted(&self, end: Option<Instant>) -> Option<Turn<'_>> {
        let mut queue = self.queue.lock();
        while !queue.is_filling_stopped {
            let now = self.clock.now();
            let unwanted_at = (queue.asked == queue.ended).then(|| queue.due - NOTICE);
            if unwanted_at.is_some_and(|at| at <= now) {
                return Some(self.line_up(queue));
            }
            if end.is_some_and(|end| end <= now) {
                break;
            }
            self.clock.wait(&self.changed, &mut queue, unwanted_at.into_iter().chain(end).min());
        }
        None
    }

    pub fn stop_filling(&self) {
        self.queue.lock().is_filling_stopped = true;
        self.changed.notify_all();
    }

    fn line_up(&self, mut queue: MutexGuard<'_, Queue>) -> Turn<'_> {
        let place = queue.asked;
        queue.asked += 1;
        while queue.ended < place {
            self.clock.wait(&self.changed, &mut queue, None);
        }
        let due = queue.due;
        drop(queue);
        self.clock.sleep(due.saturating_duration_since(self.clock.now()));
        Turn(self)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let Turns { clock, period, queue, changed } = self.0;
        let earliest = clock.now() + PAUSE;
        let mut queue = queue.lock();
        // Time that was lost is not made up for, so the rate is never exceeded.
        queue.due = earliest.max(queue.due + *period);
        queue.ended += 1;
        changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_millis(100);

    #[test]
    fn turns_keep_their_period_and_a_late_one_is_not_made_up_for() {
        let clock = Clock::manual();
        let start = clock.now();
        let turns = Turns::new(clock.clone(), PERIOD);
        let starts = [(true, 5), (false, 70), (true, 350), (false, 0), (true, 0)].map(
            |(is_wanted, millis)| {
                let _turn = if is_wanted { Some(turns.take()) } else { turns.take_unwanted(None) };
                let started = clock.now() - start;
                clock.sleep(Duration::from_millis(millis));
                started.as_millis()
            },
        );
        assert_eq!(starts, [1, 101, 201, 552, 652]);
        turns.stop_filling();
        assert!(turns.take_unwanted(None).is_none());
    }

    #[test]
    fn callers_are_served_in_order_and_before_the_filler() {
        let turns = Turns::new(Clock::manual(), PERIOD);
        let served = Mutex::new(Vec::new());
        let note = |_turn: Option<Turn<'_>>, who| served.lock().push(who);
        std::thread::scope(|scope| {
            let _first = turns.take();
            let turns = &turns;
            scope.spawn(move || note(turns.take_unwanted(None), 0));
            for caller in 1..=4 {
                scope.spawn(move || note(Some(turns.take()), caller));
                while turns.queue.lock().asked <= caller {
                    std::thread::yield_now();
                }
            }
        });
        assert_eq!(served.into_inner(), [1, 2, 3, 4, 0]);
    }
}
