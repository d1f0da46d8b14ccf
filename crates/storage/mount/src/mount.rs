//! Mounting, serving and unmounting.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use fuser::{Session, SessionUnmounter};
use veilram_error::{Error, Result};
use veilram_fs::VaultFiles;

use crate::appends::{Written, drop_outdated_pages};
use crate::background::BackgroundTasks;
use crate::handles::Handles;
use crate::lock_messages::Message;
use crate::lock_server::LockServer;
use crate::options::{Options, Tuning};
use crate::reports::{Reporter, explain};
use crate::requests::Requests;
use crate::state::MountState;
use crate::steady::while_filling;

/// A mounted vault that is not served yet.
pub struct Mount {
    session: Session<Requests>,
    fs: VaultFiles,
    state: Arc<MountState>,
    lock_messages: Receiver<Message>,
    writes: Receiver<Option<Written>>,
}

/// Ends a mount from another thread.
pub struct Unmounter {
    session: SessionUnmounter,
    state: Arc<MountState>,
}

impl Mount {
    /// Verifies the vault and mounts it on `folder`. Programs get only an error number, so
    /// `report` hears each cause.
    pub fn new(
        fs: VaultFiles,
        folder: &Path,
        options: &Options,
        tuning: Tuning,
        report: fn(&Error),
    ) -> Result<Self> {
        let (lock_sender, lock_messages) = channel();
        let (write_sender, writes) = channel();
        let settings = options.settings(tuning);
        let (mounted, steady) = match tuning.steady_rate {
            Some(rate) => fs.mount_steadily(settings, rate).map(|(it, store)| (it, Some(store)))?,
            None => (fs.mount(settings)?, None),
        };
        let state = Arc::new(MountState {
            mounted,
            steady,
            handles: Handles::default(),
            reporter: Reporter::new(report),
            lock_messages: lock_sender,
            writes: write_sender,
        });
        match Session::new(Requests::new(state.clone()), folder, &options.config) {
            Ok(session) => Ok(Self { session, fs, state, lock_messages, writes }),
            Err(cause) => {
                let _ = state.mounted.close().map(|()| fs.vault().rest());
                let message = format!(
                    "cannot mount on {}: {}; a mount needs /dev/fuse, and root or the fuse3 package",
                    folder.display(),
                    cause.to_string().trim_end()
                );
                Err(Error::other(message).with_source(cause))
            }
        }
    }

    /// See [`Unmounter::unmount`].
    pub fn unmounter(&mut self) -> Unmounter {
        Unmounter { session: self.session.unmount_callable(), state: self.state.clone() }
    }

    /// Serves until it is unmounted. Fails if written bytes could not be stored, or if tampering
    /// was detected at any time.
    pub fn run(self) -> Result<()> {
        let Self { session, fs, state, lock_messages, writes } = self;
        let tasks = BackgroundTasks::new(&state, &fs);
        let serve = || {
            std::thread::scope(|scope| {
                tasks.start(scope);
                let lock_server = LockServer::new(&state, session.notifier());
                scope.spawn(move || lock_server.serve(lock_messages));
                let notifier = session.notifier();
                scope.spawn(move || drop_outdated_pages(writes, notifier));
                let served = session.run();
                state.send(Message::Stop);
                // Sending fails only if that thread has ended already.
                let _ = state.writes.send(None);
                tasks.stop();
                served
            })
        };
        let (served, closed) = while_filling(&state, || (serve(), state.mounted.close()));
        let closed = closed.map_err(explain).and_then(|()| fs.vault().rest());
        state.reporter.check_untampered()?;
        closed?;
        served.map_err(|cause| Error::other(format!("the mount broke: {cause}")).with_source(cause))
    }
}

impl Unmounter {
    /// Stores what was written, and detaches the mount. It is served until its last file is closed.
    pub fn unmount(mut self) {
        let flushed = self.state.mounted.flush_older_than(Duration::ZERO).map_err(explain);
        let unmounted = self.session.unmount().map_err(|cause| Error::io("cannot unmount", cause));
        for error in [flushed, unmounted].into_iter().filter_map(Result::err) {
            self.state.reporter.note(&error);
        }
    }
}
