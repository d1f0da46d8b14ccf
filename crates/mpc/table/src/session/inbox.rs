//! Where this server's parts of requests wait for the other two.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use crate::Size;
use crate::folder::Holder;
use crate::format::Id;
use crate::http::Refusal;

/// How long a part waits for the other two.
const LIFETIME: Duration = Duration::from_secs(10);
/// How long a server that has none of the proposed parts waits for one.
const GRACE: Duration = Duration::from_millis(1);
/// After a load, the next waits as long as it took, up to this. So other requests get their turn.
const LONGEST_REST: Duration = Duration::from_secs(5);
pub(super) const MAX_PROPOSAL: usize = 1024;

pub(crate) enum Work {
    Operations(Vec<u64>),
    Load { name: Id, rows: u64, replaces: bool },
}

pub(crate) type Reply = Result<Vec<u8>, Refusal>;

pub(super) struct Part {
    pub id: Id,
    /// The table's position at some time before the first attempt.
    pub since: u64,
    pub holder: Holder,
    pub work: Work,
    reply: oneshot::Sender<Reply>,
    arrived: Instant,
    /// When the first server proposes it next.
    due: Instant,
}

impl Part {
    /// A client that has gone needs no answer.
    pub fn answer(self, reply: Reply) {
        let _ = self.reply.send(reply);
    }
}

pub(crate) struct Inbox {
    waiting: Mutex<Waiting>,
    arrival: Condvar,
}

struct Waiting {
    /// The table's size while the three serve, and else why they do not.
    service: Result<Size, String>,
    /// By attempt.
    parts: HashMap<Id, Part>,
    next_load: Instant,
}

/// Takes a part out again when its client hangs up.
struct Watch<'a> {
    inbox: &'a Inbox,
    attempt: Id,
    answer: oneshot::Receiver<Reply>,
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.answer.close();
        let parts = &mut self.inbox.waiting.lock().parts;
        if parts.get(&self.attempt).is_some_and(|part| part.reply.is_closed()) {
            parts.remove(&self.attempt);
        }
    }
}

impl Waiting {
    fn size(&self) -> Result<Size, Refusal> {
        self.service.clone().map_err(Refusal::unavailable)
    }
}

impl Inbox {
    pub fn new() -> Self {
        let service = Err("the three servers have not met yet".into());
        Self {
            waiting: Mutex::new(Waiting {
                service,
                parts: HashMap::new(),
                next_load: Instant::now(),
            }),
            arrival: Condvar::new(),
        }
    }

    pub fn size(&self) -> Result<Size, Refusal> {
        self.waiting.lock().size()
    }

    pub fn open(&self, size: Size) {
        self.waiting.lock().service = Ok(size);
    }

    pub fn close(&self, why: &str) {
        let mut waiting = self.waiting.lock();
        waiting.service = Err(why.into());
        waiting.parts.drain().for_each(|(_, part)| part.answer(Err(Refusal::unavailable(why))));
    }

    pub async fn submit(
        &self,
        [id, attempt]: [Id; 2],
        since: u64,
        holder: Holder,
        work: Work,
    ) -> Reply {
        let ((reply, answer), now) = (oneshot::channel(), Instant::now());
        {
            let mut waiting = self.waiting.lock();
            waiting.size()?;
            let due = if matches!(work, Work::Load { .. }) { waiting.next_load } else { now };
            waiting
                .parts
                .insert(attempt, Part { id, since, holder, work, reply, arrived: now, due });
        }
        self.arrival.notify_one();
        let mut watch = Watch { inbox: self, attempt, answer };
        (&mut watch.answer)
            .await
            .unwrap_or_else(|_| Err(Refusal::unavailable("the servers have lost each other")))
    }

    pub(super) fn rest_from_loads(&self, pause: Duration) {
        let (until, mut waiting) = (Instant::now() + pause.min(LONGEST_REST), self.waiting.lock());
        waiting.next_load = until;
        let loads =
            waiting.parts.values_mut().filter(|part| matches!(part.work, Work::Load { .. }));
        loads.for_each(|part| part.due = until);
    }

    /// For the first server: the attempts to try next, or none after `patience`. Clients take turns.
    pub(super) fn propose(&self, patience: Duration) -> Vec<Id> {
        let (deadline, mut waiting) = (Instant::now() + patience, self.waiting.lock());
        loop {
            let until = waiting.parts.values().map(|part| part.due).fold(deadline, Instant::min);
            if until <= Instant::now() {
                break;
            }
            self.arrival.wait_until(&mut waiting, until);
        }
        let (now, mut turns) = (Instant::now(), HashMap::new());
        let mut due: Vec<_> = waiting.parts.iter().filter(|(_, part)| part.due <= now).collect();
        due.sort_unstable_by_key(|(_, part)| part.arrived);
        let mut due: Vec<_> = (due.into_iter())
            .map(|(attempt, part)| {
                (
                    *turns.entry(&*part.holder.name).and_modify(|turn| *turn += 1).or_insert(0),
                    *attempt,
                )
            })
            .collect();
        due.sort_by_key(|(turn, _)| *turn);
        due.into_iter().map(|(_, attempt)| attempt).take(MAX_PROPOSAL).collect()
    }

    /// Takes out those of the proposed parts that are here, and drops others that are stale.
    pub(super) fn take(&self, attempts: &[Id]) -> Vec<Option<Part>> {
        let mut waiting = self.waiting.lock();
        if !attempts.is_empty()
            && !attempts.iter().any(|attempt| waiting.parts.contains_key(attempt))
        {
            self.arrival.wait_for(&mut waiting, GRACE);
        }
        let (taken, now) = (
            attempts.iter().map(|attempt| waiting.parts.remove(attempt)).collect(),
            Instant::now(),
        );
        let is_stale =
            |_: &Id, part: &mut Part| part.reply.is_closed() || now - part.arrived > LIFETIME;
        waiting.parts.extract_if(is_stale).for_each(|(_, part)| part.answer(Err(incomplete())));
        taken
    }

    /// Returns a part for which the batch had no room.
    pub(super) fn put_back(&self, attempt: Id, part: Part) {
        if !part.reply.is_closed() {
            self.waiting.lock().parts.insert(attempt, part);
        }
    }

    /// Returns a part that another server lacks. The older it is, the more rarely it is tried.
    pub(super) fn postpone(&self, attempt: Id, mut part: Part) {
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
        "the request's other parts did not reach their servers in time",
    )
}
