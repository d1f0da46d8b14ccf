//! The thread that answers requests for locks, and keeps those that wait.
//!
//! A request that waits holds no thread. This thread also makes the kernel drop cached pages, which
//! can wait for reads and writes of those pages, and so must not be done by a thread that serves
//! them.

use std::collections::{HashSet, VecDeque};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use fuser::{Errno, INodeNo, Notifier, ReplyEmpty, RequestId};
use veilram_fs::mounted::{Conflict, InodeNumber, Lock, LockCall, Locking};

use crate::lock_messages::{LockRequest, Message};
use crate::state::MountState;

/// How often a waiting request looks whether another mount has released its lock.
const POLL: Duration = Duration::from_millis(20);
/// The kernel lets `close` return before it tells us to release a `flock`. So a request that must
/// not wait still gives a holder on this mount, or on another, so long to finish closing.
const CLOSING_HERE: Duration = Duration::from_millis(20);
const CLOSING_ELSEWHERE: Duration = Duration::from_millis(250);
/// So many interrupts are remembered, since one can overtake its request on the way to this thread.
const EARLY_INTERRUPTS: usize = 256;

pub(crate) struct LockServer<'a> {
    state: &'a MountState,
    notifier: Notifier,
    /// The requests that wait, oldest first, each with the lock that was last in its way.
    waiting: Vec<(LockRequest, Conflict)>,
    interrupted: VecDeque<RequestId>,
}

impl<'a> LockServer<'a> {
    pub fn new(state: &'a MountState, notifier: Notifier) -> Self {
        Self { state, notifier, waiting: Vec::new(), interrupted: VecDeque::new() }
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
                    self.state.answer(reply, |mounted| closing.run(mounted));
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
        if !lock.is_exclusive && self.state.mounted.holds_exclusively(file, lock) {
            self.write_mapped_pages();
        }
        match self.state.run(|mounted| mounted.lock(file, lock)) {
            Ok(Locking::Granted(outdated)) => {
                self.state
                    .mounted
                    .operate(|mounted| mounted.revalidate(outdated, |id| self.drop_pages(id)));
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

    /// Returns whether the holder waits, through others on this mount, for the owner of `wanted`.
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
        // Each look at another mount's locks takes a round trip, so equal requests share one.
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

    fn unlock(&self, file: InodeNumber, range: Lock, reply: ReplyEmpty) {
        if self.state.mounted.holds_exclusively(file, range) {
            self.write_mapped_pages();
        }
        self.state.answer(reply, |mounted| mounted.unlock(file, range));
    }

    fn interrupt(&mut self, id: RequestId) {
        for (request, _) in self.waiting.extract_if(.., |(request, _)| request.id == id) {
            request.reply.error(Errno::EINTR);
        }
        self.interrupted.push_front(id);
        self.interrupted.truncate(EARLY_INTERRUPTS);
    }

    /// Makes the kernel write the pages that were changed through a mapping, which it does before
    /// it drops them. It covers all files, since a lock on one may guard any others.
    fn write_mapped_pages(&self) {
        self.state.handles.mappable_files().into_iter().for_each(|file| self.drop_pages(file));
    }

    fn drop_pages(&self, file: InodeNumber) {
        // This fails only if the kernel has no such file any more, and so no pages of it.
        let _ = self.notifier.inval_inode(INodeNo(file.0), 0, 0);
    }
}
