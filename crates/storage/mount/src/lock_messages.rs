//! What the threads that serve the kernel hand to the thread for locks.

use std::time::Instant;

use fuser::{ReplyEmpty, RequestId};
use veilram_fs::mounted::{InodeNumber, Lock, LockCall, MountedFiles, Outcome};

pub(crate) enum Message {
    Lock(LockRequest),
    Unlock(InodeNumber, Lock, ReplyEmpty),
    Close(Closing, ReplyEmpty),
    /// A signal has reached the process that made this request.
    Interrupt(RequestId),
    Stop,
}

pub(crate) struct LockRequest {
    pub id: RequestId,
    pub file: InodeNumber,
    pub lock: Lock,
    pub may_wait: bool,
    pub made_at: Instant,
    pub reply: ReplyEmpty,
}

/// A `close`, and the locks that end with it.
#[derive(Clone, Copy)]
pub(crate) struct Closing {
    pub file: InodeNumber,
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

    pub fn run(self, mounted: &MountedFiles) -> Outcome<()> {
        let unlock = || mounted.unlock_where(self.file, |lock| self.ends(lock));
        match self.what {
            Closed::Descriptor { .. } => mounted.finish(self.file).and(unlock()),
            Closed::OpenFile { .. } => {
                let unlocked = unlock();
                mounted.release(self.file).and(unlocked)
            }
        }
    }
}
