//! Where this server's parts of requests wait until all three servers have theirs.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;
use veilram_http::Refusal;

use super::refusal;
use crate::folder::Caller;
use crate::format::{Attempt, AttemptId, LoadId, Position, RequestId, TableSize};

/// How long a part waits for the other two parts to reach their servers.
const LIFETIME: Duration = Duration::from_secs(10);
/// How long a server that has none of the proposed parts waits for one.
const GRACE: Duration = Duration::from_millis(1);
/// After a load, the next load waits as long as that one took, but no longer than this. Other
/// requests are served in between.
const LONGEST_LOAD_DELAY: Duration = Duration::from_secs(5);
const LONGEST_LINGER: Duration = Duration::from_millis(20);
/// The leader proposes at most this many attempts in a round.
pub(crate) const MAX_PROPOSAL: usize = 1024;

/// What a part asks for.
pub(crate) enum Work {
    /// Carry out operations, of which these words are this server's part.
    Operations(Vec<u64>),
    /// Apply a load whose rows have been staged.
    Load { id: LoadId, rows: u64, replaces: bool },
    /// Tell the number of entries.
    Count,
    /// Take a snapshot, and keep it to be fetched under this attempt.
    Export(AttemptId),
}

pub(crate) type Reply = Result<Vec<u8>, Refusal>;

/// This server's part of one attempt at a request.
pub(crate) struct Part {
    pub request: RequestId,
    /// The table's position at some time before the first attempt.
    pub since: Position,
    pub caller: Caller,
    pub work: Work,
    reply: oneshot::Sender<Reply>,
    arrived: Instant,
    /// When the leader will propose this part next.
    due: Instant,
}

impl Part {
    /// Sends the reply. If that fails, the client has hung up and needs none.
    pub fn answer(self, reply: Reply) {
        let _ = self.reply.send(reply);
    }
}

pub(crate) struct Inbox {
    waiting: Mutex<Waiting>,
    arrival: Condvar,
}

struct Waiting {
    /// This holds the table's size while the three servers serve, and otherwise the reason why they
    /// do not.
    serving: Result<TableSize, String>,
    parts: HashMap<AttemptId, Part>,
    /// No load is proposed before this time.
    next_load: Instant,
    /// Until this time, the leader waits for so many parts.
    expected: (Instant, usize),
}

/// Waits for the reply to a part, and takes the part out of the inbox if its client hangs up first.
struct PendingReply<'a> {
    inbox: &'a Inbox,
    attempt: AttemptId,
    answer: oneshot::Receiver<Reply>,
}

impl Drop for PendingReply<'_> {
    fn drop(&mut self) {
        self.answer.close();
        let parts = &mut self.inbox.waiting.lock().parts;
        // A repeat of the attempt may have taken this part's place, and has to stay.
        if parts.get(&self.attempt).is_some_and(|part| part.reply.is_closed()) {
            parts.remove(&self.attempt);
        }
    }
}

impl Waiting {
    fn size(&self) -> Result<TableSize, Refusal> {
        self.serving.clone().map_err(refusal::unavailable)
    }
}

impl Inbox {
    pub fn new() -> Self {
        let serving = Err("the three servers have not met yet".into());
        Self {
            waiting: Mutex::new(Waiting {
                serving,
                parts: HashMap::new(),
                next_load: Instant::now(),
                expected: (Instant::now(), 0),
            }),
            arrival: Condvar::new(),
        }
    }

    pub fn size(&self) -> Result<TableSize, Refusal> {
        self.waiting.lock().size()
    }

    /// Starts to accept parts.
    pub fn open(&self, size: TableSize) {
        self.waiting.lock().serving = Ok(size);
    }

    /// Refuses the waiting parts and all further ones, for this reason.
    pub fn close(&self, why: &str) {
        let mut waiting = self.waiting.lock();
        waiting.serving = Err(why.into());
        waiting.parts.drain().for_each(|(_, part)| part.answer(Err(refusal::unavailable(why))));
    }

    /// Adds a part, and waits for its reply.
    pub async fn submit(
        &self,
        Attempt { request, id: attempt }: Attempt,
        since: Position,
        caller: Caller,
        work: Work,
    ) -> Reply {
        let (reply, answer) = oneshot::channel();
        let now = Instant::now();
        let is_awaited = {
            let mut waiting = self.waiting.lock();
            waiting.size()?;
            let due = if matches!(work, Work::Load { .. }) { waiting.next_load } else { now };
            waiting
                .parts
                .insert(attempt, Part { request, since, caller, work, reply, arrived: now, due });
            waiting.parts.len() >= waiting.expected.1 || now >= waiting.expected.0
        };
        if is_awaited {
            self.arrival.notify_one();
        }
        let mut pending = PendingReply { inbox: self, attempt, answer };
        (&mut pending.answer)
            .await
            .unwrap_or_else(|_| Err(refusal::unavailable("the servers have lost each other")))
    }

    /// Keeps the next load from being proposed until `pause` has passed.
    pub(crate) fn delay_loads(&self, pause: Duration) {
        let until = Instant::now() + pause.min(LONGEST_LOAD_DELAY);
        let mut waiting = self.waiting.lock();
        waiting.next_load = until;
        let loads =
            waiting.parts.values_mut().filter(|part| matches!(part.work, Work::Load { .. }));
        loads.for_each(|part| part.due = until);
    }

    /// Has the next proposal wait briefly for the clients of a batch that took `time`, which tend to come back at
    /// once. A batch's rounds and its sync cost the same, however many requests it has.
    pub(crate) fn expect(&self, requests: usize, time: Duration) {
        let mut waiting = self.waiting.lock();
        waiting.expected =
            (Instant::now() + time.min(LONGEST_LINGER), waiting.parts.len() + requests);
    }

    /// Chooses the attempts for the next round, which only the leader does. Returns none if no part
    /// falls due within `timeout`.
    pub(crate) fn propose(&self, timeout: Duration) -> Vec<AttemptId> {
        let deadline = Instant::now() + timeout;
        let mut waiting = self.waiting.lock();
        let (until, expected) = waiting.expected;
        self.arrival.wait_while_until(
            &mut waiting,
            |waiting| waiting.parts.len() < expected,
            until,
        );
        loop {
            let until = waiting.parts.values().map(|part| part.due).fold(deadline, Instant::min);
            if until <= Instant::now() {
                break;
            }
            self.arrival.wait_until(&mut waiting, until);
        }
        let now = Instant::now();
        let mut due: Vec<_> = waiting.parts.iter().filter(|(_, part)| part.due <= now).collect();
        due.sort_unstable_by_key(|(_, part)| part.arrived);
        // Every client's first part comes before any client's second, so that none is starved.
        let mut counts = HashMap::new();
        let mut ranked = Vec::with_capacity(due.len());
        for (attempt, part) in due {
            let count = counts.entry(&part.caller.name).or_insert(0);
            *count += 1;
            ranked.push((*count, *attempt));
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, attempt)| attempt).take(MAX_PROPOSAL).collect()
    }

    /// Takes out the part for each proposed attempt, where there is one. Other parts that have
    /// waited too long are refused.
    pub(crate) fn take(&self, attempts: &[AttemptId]) -> Vec<Option<Part>> {
        let mut waiting = self.waiting.lock();
        if !attempts.is_empty()
            && !attempts.iter().any(|attempt| waiting.parts.contains_key(attempt))
        {
            self.arrival.wait_for(&mut waiting, GRACE);
        }
        let taken = attempts.iter().map(|attempt| waiting.parts.remove(attempt)).collect();
        let now = Instant::now();
        let is_stale = |_: &AttemptId, part: &mut Part| {
            part.reply.is_closed() || now - part.arrived > LIFETIME
        };
        waiting.parts.extract_if(is_stale).for_each(|(_, part)| part.answer(Err(incomplete())));
        taken
    }

    /// Puts back a part for which the batch had no room.
    pub(crate) fn put_back(&self, attempt: AttemptId, part: Part) {
        if !part.reply.is_closed() {
            self.waiting.lock().parts.insert(attempt, part);
        }
    }

    /// Puts back a part that another server lacks. The older the part is, the more rarely it is
    /// proposed, so that parts which never complete cost little.
    pub(crate) fn postpone(&self, attempt: AttemptId, mut part: Part) {
        let age = part.arrived.elapsed();
        if age > LIFETIME {
            return part.answer(Err(incomplete()));
        }
        part.due = Instant::now() + age / 4;
        self.put_back(attempt, part);
    }
}

fn incomplete() -> Refusal {
    Refusal::new(
        StatusCode::GATEWAY_TIMEOUT,
        "timeout",
        "the request's other parts did not reach their servers in time",
    )
}
