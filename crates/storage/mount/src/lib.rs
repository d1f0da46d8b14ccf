//! A vault as a FUSE file system. Internal: depend on `veilram` instead.

mod appends;
mod convert;
mod listings;
mod locking;
mod options;
mod requests;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use appends::Written;
use fuser::{Errno, FileHandle, Session, SessionUnmounter};
use locking::{LockServer, Message};
pub use options::{Options, Tuning};
use parking_lot::{Condvar, Mutex};
use requests::Requests;
use veilram_error::{Error, ErrorKind, Result};
use veilram_fs::FileSystem;
use veilram_fs::live::{Fault, Id, Live, Outcome, Refusal};

/// Written bytes go to the vault after this, even if their file stays open.
const FLUSH_AGE: Duration = Duration::from_secs(4);
const REPEAT_AFTER: Duration = Duration::from_secs(60);

/// A mounted vault that is not served yet.
pub struct Mount {
    session: Session<Requests>,
    shared: Arc<Shared>,
    lock_messages: Receiver<Message>,
    writes: Receiver<Option<Written>>,
}

/// Ends a mount from another thread.
pub struct Unmounter(SessionUnmounter, Arc<Shared>);

struct Shared {
    live: Live,
    lock_messages: Sender<Message>,
    writes: Sender<Option<Written>>,
    /// The files that are open to read and write, and so may be changed through a mapping.
    mappable: Mutex<HashMap<FileHandle, Id>>,
    report: fn(&Error),
    /// The last message and its time, so that one fault does not flood the log.
    reported: Mutex<Option<(String, Instant)>>,
    tampering: Mutex<Option<Error>>,
    is_over: Mutex<bool>,
    ended: Condvar,
}

impl Shared {
    /// Runs a program's request, and reports a cause that its error number would hide.
    fn run<T>(&self, act: impl FnOnce(&Live) -> Outcome<T>) -> Result<T, Errno> {
        self.live.operate(act).map_err(|fault| {
            let errno = convert::errno(&fault);
            if matches!(fault, Fault::Failed(_) | Fault::Refused(Refusal::LockLost)) {
                self.note(&explain(fault));
            }
            errno
        })
    }

    /// Fills bursts up until the mount ends.
    fn pad(&self) {
        while !*self.is_over.lock() {
            if let Err(error) = self.live.pad_in_pause(Duration::from_millis(100)) {
                self.note(&error);
                std::thread::sleep(Duration::from_secs(1));
            }
        }
    }

    fn note(&self, error: &Error) {
        if error.kind() == ErrorKind::Tampered {
            self.tampering.lock().get_or_insert_with(|| error.clone());
        }
        let (message, mut reported) = (error.to_string(), self.reported.lock());
        if reported
            .as_ref()
            .is_none_or(|(last, at)| *last != message || at.elapsed() > REPEAT_AFTER)
        {
            *reported = Some((message, Instant::now()));
            (self.report)(error);
        }
    }

    fn repeat(&self, pause: Duration, chore: impl Fn(&Live) -> Outcome<()>) {
        let mut is_over = self.is_over.lock();
        while !*is_over {
            if self.ended.wait_for(&mut is_over, pause).timed_out() {
                drop(is_over);
                if let Err(fault) = self.live.operate(&chore) {
                    self.note(&explain(fault));
                    std::thread::sleep(pause.min(Duration::from_secs(1)));
                }
                is_over = self.is_over.lock();
            }
        }
    }
}

fn explain(fault: Fault) -> Error {
    match fault {
        Fault::Failed(error) => error,
        Fault::Refused(Refusal::TooLarge) => {
            Error::other("a file's blocks are scattered too widely")
        }
        Fault::Refused(Refusal::LockLost) => Error::other(
            "this mount was silent for so long that it lost its locks; it refuses all changes \
             until the programs that held them have released them",
        ),
        Fault::Refused(_) => Error::other("a file was removed elsewhere while it was written here"),
    }
}

impl Mount {
    /// Verifies the vault and mounts it on `folder`. Programs get only an error number, so
    /// `report` hears each cause.
    pub fn new(
        fs: FileSystem,
        folder: &Path,
        options: &Options,
        tuning: Tuning,
        report: fn(&Error),
    ) -> Result<Self> {
        let (lock_sender, lock_messages) = channel();
        let (write_sender, writes) = channel();
        let shared = Arc::new(Shared {
            live: Live::new(fs, options.settings(tuning))?,
            lock_messages: lock_sender,
            writes: write_sender,
            mappable: Mutex::default(),
            report,
            reported: Mutex::default(),
            tampering: Mutex::default(),
            is_over: Mutex::default(),
            ended: Condvar::new(),
        });
        match Session::new(Requests::new(shared.clone()), folder, &options.config) {
            Ok(session) => Ok(Self { session, shared, lock_messages, writes }),
            Err(cause) => {
                let _ = shared.live.close();
                Err(Error::other(format!(
                    "cannot mount on {}: {}; a mount needs /dev/fuse, and root or the fuse3 package",
                    folder.display(),
                    cause.to_string().trim_end()
                )))
            }
        }
    }

    /// See [`Unmounter::unmount`].
    pub fn unmounter(&mut self) -> Unmounter {
        Unmounter(self.session.unmount_callable(), self.shared.clone())
    }

    /// Serves until it is unmounted. Fails if written bytes could not be stored, or if tampering
    /// was detected at any time.
    pub fn run(self) -> Result<()> {
        let (shared, second) = (&*self.shared, Duration::from_secs(1));
        let served = std::thread::scope(|scope| {
            scope.spawn(move || shared.repeat(second, |live| live.flush_older_than(FLUSH_AGE)));
            scope.spawn(move || shared.repeat(second / 10, |live| Ok(live.collect_garbage()?)));
            scope.spawn(move || shared.repeat(second * 15, Live::keep_alive));
            scope.spawn(move || shared.repeat(second / 10, Live::renew_lease));
            scope.spawn(move || shared.repeat(second / 10, Live::finish_releases));
            scope.spawn(move || shared.pad());
            let lock_server = LockServer::new(shared, self.session.notifier());
            scope.spawn(move || lock_server.serve(self.lock_messages));
            let notifier = self.session.notifier();
            scope.spawn(move || appends::drop_outdated_pages(self.writes, notifier));
            let served = self.session.run();
            // Sending fails only if that thread has ended already.
            let _ = shared.lock_messages.send(Message::Stop);
            let _ = shared.writes.send(None);
            *shared.is_over.lock() = true;
            shared.ended.notify_all();
            served
        });
        let closed = shared.live.close().map_err(explain);
        shared.tampering.lock().take().map_or(closed, Err)?;
        served.map_err(|cause| Error::other(format!("the mount broke: {cause}")))
    }
}

impl Unmounter {
    /// Stores what was written, and detaches the mount. It is served until its last file is closed.
    pub fn unmount(mut self) {
        let flushed = self.1.live.flush_older_than(Duration::ZERO).map_err(explain);
        let unmounted = self.0.unmount().map_err(|cause| Error::io("cannot unmount", cause));
        [flushed, unmounted]
            .iter()
            .filter_map(|done| done.as_ref().err())
            .for_each(|e| self.1.note(e));
    }
}
