//! The thread that answers requests for locks, and keeps those that wait.
//!
//! A request that waits holds no thread. This thread also makes the kernel drop cached pages, which
//! can wait for reads and writes of those pages, and so must not be done by a thread that serves
//! them.

use std::collections::{HashSet, VecDeque};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use fuser::{Errno, INodeNo, Notifier, ReplyEmpty, RequestId};
use veilram_fs::live::{Conflict, Id, Live, Lock, LockCall, Locking, Outcome};

use crate::Shared;

/// How often a waiting request looks whether another mount has released its lock.
const POLL: Duration = Duration::from_millis(20);
/// The kernel lets `close` return before it tells us to release a `flock`. So a request that must
/// not wait still gives a holder on this mount, or on another, so long to finish closing.
const CLOSING_HERE: Duration = Duration::from_millis(20);
const CLOSING_ELSEWHERE: Duration = Duration::from_millis(250);
/// So many interrupts are remembered, since one can overtake its request on the way to this thread.
const EARLY_INTERRUPTS: usize = 256;

pub(crate) enum Message {
    Lock(LockRequest),
    Unlock(Id, Lock, ReplyEmpty),
    Close(Closing, ReplyEmpty),
    /// A signal has reached the process that made this request.
    Interrupt(RequestId),
    Stop,
}

pub(crate) struct LockRequest {
    pub id: RequestId,
    pub file: Id,
    pub lock: Lock,
    pub may_wait: bool,
    pub made_at: Instant,
    pub reply: ReplyEmpty,
}

/// A `close`, and the locks that end with it.
#[derive(Clone, Copy)]
pub(crate) struct Closing {
    pub file: Id,
    pub what: Closed,
}

#[derive(Clone, Copy)]
pub(crate) enum Closed {
    /// One descriptor of this process.
    Descriptor { owner: u64 },
    /// The last descriptor or mapping of this open file.
    OpenFile { handle: u64 },
}

impl Closing {
    pub fn ends(self, lock: &Lock) -> bool {
        match self.what {
            Closed::Descriptor { owner } => lock.call == LockCall::Fcntl && lock.owner == owner,
            Closed::OpenFile { handle } => lock.handle == handle,
        }
    }

    pub fn run(self, live: &Live) -> Outcome<()> {
        let unlock = || live.unlock_where(self.file, |lock| self.ends(lock));
        match self.what {
            Closed::Descriptor { .. } => live.finish(self.file).and(unlock()),
            Closed::OpenFile { .. } => {
                let unlocked = unlock();
                live.release(self.file).and(unlocked)
            }
        }
    }
}

pub(crate) struct LockServer<'a> {
    shared: &'a Shared,
    notifier: Notifier,
    /// The oldest first, each with the lock that was last in its way.
    waiting: Vec<(LockRequest, Conflict)>,
    interrupted: VecDeque<RequestId>,
}

impl<'a> LockServer<'a> {
    pub fn new(shared: &'a Shared, notifier: Notifier) -> Self {
        Self { shared, notifier, waiting: Vec::new(), interrupted: VecDeque::new() }
    }

    pub fn serve(mut self, messages: Receiver<Message>) {
        let mut retried_at = Instant::now();
        loop {
            let message = match self.waiting.is_empty() {
                true => messages.recv().map_err(RecvTimeoutError::from),
                false => messages.recv_timeout(POLL.saturating_sub(retried_at.elapsed())),
            };
            let is_unlock = matches!(message, Ok(Message::Unlock(..) | Message::Close(..)));
            match message {
                Ok(Message::Lock(request)) => self.try_lock(request),
                Ok(Message::Unlock(file, range, reply)) => self.unlock(file, range, reply),
                Ok(Message::Close(closing, reply)) => {
                    self.write_mapped_pages();
                    self.answer(reply, |live| closing.run(live));
                }
                Ok(Message::Interrupt(id)) => self.interrupt(id),
                Err(RecvTimeoutError::Timeout) => {}
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            }
            if is_unlock || retried_at.elapsed() >= POLL {
                self.retry();
                retried_at = Instant::now();
            }
        }
    }

    fn try_lock(&mut self, request: LockRequest) {
        let LockRequest { file, lock, .. } = request;
        if !lock.is_exclusive && self.shared.live.holds_exclusively(file, lock) {
            self.write_mapped_pages();
        }
        match self.shared.run(|live| live.lock(file, lock)) {
            Ok(Locking::Granted(outdated)) => {
                self.shared
                    .live
                    .operate(|live| live.revalidate(outdated, |id| self.drop_pages(id)));
                request.reply.ok();
            }
            Ok(Locking::Blocked(conflict)) => self.wait(request, conflict),
            Err(errno) => request.reply.error(errno),
        }
    }

    fn wait(&mut self, request: LockRequest, conflict: Conflict) {
        let grace = match (request.lock.call, conflict.holder) {
            (LockCall::Fcntl, _) => Duration::ZERO,
            (LockCall::Flock, Some(_)) => CLOSING_HERE,
            (LockCall::Flock, None) => CLOSING_ELSEWHERE,
        };
        if !request.may_wait && request.made_at.elapsed() >= grace {
            request.reply.error(Errno::EAGAIN);
        } else if self.interrupted.contains(&request.id) {
            request.reply.error(Errno::EINTR);
        } else if self.would_deadlock(request.lock, conflict) {
            request.reply.error(Errno::EDEADLK);
        } else {
            self.waiting.push((request, conflict));
        }
    }

    /// Whether the holder waits, through others on this mount, for the owner of `wanted`.
    fn would_deadlock(&self, wanted: Lock, mut conflict: Conflict) -> bool {
        for _ in 0..=self.waiting.len() {
            let holder = conflict.holder.filter(|_| wanted.call == LockCall::Fcntl);
            let Some((holder, _)) = holder else { break };
            if holder == wanted.owner {
                return true;
            }
            let is_holder = |request: &LockRequest| {
                request.lock.owner == holder && request.lock.call == LockCall::Fcntl
            };
            let Some((_, next)) = self.waiting.iter().find(|(request, _)| is_holder(request))
            else {
                break;
            };
            conflict = *next;
        }
        false
    }

    fn retry(&mut self) {
        // Each look at another mount's locks takes a round trip, so like requests share one.
        let mut held_elsewhere = HashSet::new();
        let range_of = |LockRequest { file, lock, .. }: &LockRequest| {
            (*file, lock.call == LockCall::Flock, lock.start, lock.end, lock.is_exclusive)
        };
        for (request, conflict) in std::mem::take(&mut self.waiting) {
            if conflict.holder.is_none() && held_elsewhere.contains(&range_of(&request)) {
                self.wait(request, conflict);
                continue;
            }
            self.try_lock(request);
            let blocked = self.waiting.last().filter(|(_, conflict)| conflict.holder.is_none());
            held_elsewhere.extend(blocked.map(|(request, _)| range_of(request)));
        }
    }

    fn unlock(&self, file: Id, range: Lock, reply: ReplyEmpty) {
        if self.shared.live.holds_exclusively(file, range) {
            self.write_mapped_pages();
        }
        self.answer(reply, |live| live.unlock(file, range));
    }

    fn answer(&self, reply: ReplyEmpty, act: impl FnOnce(&Live) -> Outcome<()>) {
        match self.shared.run(act) {
            Ok(()) => reply.ok(),
            Err(errno) => reply.error(errno),
        }
    }

    fn interrupt(&mut self, id: RequestId) {
        for (request, _) in self.waiting.extract_if(.., |(request, _)| request.id == id) {
            request.reply.error(Errno::EINTR);
        }
        self.interrupted.push_front(id);
        self.interrupted.truncate(EARLY_INTERRUPTS);
    }

    /// The kernel writes pages that were changed through a mapping before it drops them. A lock on
    /// one file may guard any others.
    fn write_mapped_pages(&self) {
        let files: HashSet<Id> = self.shared.mappable.lock().values().copied().collect();
        files.into_iter().for_each(|file| self.drop_pages(file));
    }

    fn drop_pages(&self, file: Id) {
        // It fails only if the kernel has no such file any more, and so no pages of it.
        let _ = self.notifier.inval_inode(INodeNo(file), 0, 0);
    }
}
