//! What all threads of a mount share, and how they answer the kernel.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use fuser::{Errno, Generation, INodeNo, ReplyAttr, ReplyData, ReplyEmpty, ReplyEntry, Request};
use veilram_error::Result;
use veilram_fs::mounted::{Fault, Lock, MountedFiles, Outcome, Refusal, Stat};
use veilram_fs::store::SteadyStore;

use crate::appends::Written;
use crate::convert::{NO_LOCK, attributes, errno, number_of};
use crate::handles::Handles;
use crate::lock_messages::{Closing, LockRequest, Message};
use crate::reports::{Reporter, explain};

/// Another machine may change any name or attribute, so the kernel must not cache them.
pub(crate) const NO_CACHING: &Duration = &Duration::ZERO;

pub(crate) struct MountState {
    pub mounted: MountedFiles,
    /// The store under `mounted`, if the mount is steady.
    pub steady: Option<Arc<SteadyStore>>,
    pub handles: Handles,
    pub reporter: Reporter,
    pub lock_messages: Sender<Message>,
    /// Leads to the thread that drops outdated pages. `None` ends that thread.
    pub writes: Sender<Option<Written>>,
}

impl MountState {
    /// Runs a program's request, and reports a cause that its error number would hide.
    pub fn run<T>(&self, act: impl FnOnce(&MountedFiles) -> Outcome<T>) -> Result<T, Errno> {
        self.mounted.operate(act).map_err(|fault| {
            let errno = errno(&fault);
            if matches!(fault, Fault::Failed(_) | Fault::Refused(Refusal::LockLost)) {
                self.reporter.note(&explain(fault));
            }
            errno
        })
    }

    /// If the thread for locks has ended, dropping the message answers its request with `EIO`.
    pub fn send(&self, message: Message) {
        let _ = self.lock_messages.send(message);
    }

    pub fn answer(&self, reply: ReplyEmpty, act: impl FnOnce(&MountedFiles) -> Outcome<()>) {
        match self.run(act) {
            Ok(()) => reply.ok(),
            Err(errno) => reply.error(errno),
        }
    }

    pub fn answer_entry(
        &self,
        reply: ReplyEntry,
        act: impl FnOnce(&MountedFiles) -> Outcome<Stat>,
    ) {
        match self.run(act) {
            Ok(stat) => reply.entry(NO_CACHING, &attributes(&stat), Generation(0)),
            Err(errno) => reply.error(errno),
        }
    }

    pub fn answer_attributes(
        &self,
        reply: ReplyAttr,
        act: impl FnOnce(&MountedFiles) -> Outcome<Stat>,
    ) {
        match self.run(act) {
            Ok(stat) => reply.attr(NO_CACHING, &attributes(&stat)),
            Err(errno) => reply.error(errno),
        }
    }

    pub fn answer_read(&self, reply: ReplyData, node: INodeNo, offset: u64, length: u32) {
        match self.run(|mounted| mounted.read(number_of(node), offset, length.into())) {
            Ok(bytes) => reply.data(&bytes),
            Err(errno) => reply.error(errno),
        }
    }

    /// Answers a `close`. If it ends an exclusive lock, mapped pages have to be written first,
    /// which only the thread for locks may ask for.
    pub fn answer_close(&self, closing: Closing, reply: ReplyEmpty) {
        match self.mounted.holds_exclusively_where(closing.file, |lock| closing.ends(lock)) {
            true => self.send(Message::Close(closing, reply)),
            false => self.answer(reply, |mounted| closing.run(mounted)),
        }
    }

    /// Hands a request to take or release a lock to the thread for locks.
    pub fn change_lock(
        &self,
        request: &Request,
        node: INodeNo,
        (lock, kind): (Lock, i32),
        may_wait: bool,
        reply: ReplyEmpty,
    ) {
        let id = request.request_id();
        let file = number_of(node);
        let made_at = Instant::now();
        self.send(match kind {
            NO_LOCK => Message::Unlock(file, lock, reply),
            _ => Message::Lock(LockRequest { id, file, lock, may_wait, made_at, reply }),
        });
    }
}
