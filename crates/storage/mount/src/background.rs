//! The tasks that a mount repeats while it is served.

use std::thread::Scope;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use veilram_fs::VaultFiles;
use veilram_fs::mounted::{MountedFiles, Outcome};

use crate::reports::explain;
use crate::state::MountState;

/// Written bytes go to the vault after this, even if their file stays open.
const FLUSH_AGE: Duration = Duration::from_secs(4);
const SECOND: Duration = Duration::from_secs(1);

pub(crate) struct BackgroundTasks<'a> {
    state: &'a MountState,
    fs: &'a VaultFiles,
    is_over: Mutex<bool>,
    ended: Condvar,
}

impl<'a> BackgroundTasks<'a> {
    pub fn new(state: &'a MountState, fs: &'a VaultFiles) -> Self {
        Self { state, fs, is_over: Mutex::new(false), ended: Condvar::new() }
    }

    /// Gives each task its own thread, so that a long one cannot delay a heartbeat.
    pub fn start<'s>(&'s self, scope: &'s Scope<'s, '_>) {
        scope.spawn(|| self.repeat(SECOND, |mounted| mounted.flush_older_than(FLUSH_AGE)));
        scope.spawn(|| self.repeat(SECOND / 10, |mounted| Ok(mounted.collect_garbage()?)));
        scope.spawn(|| self.repeat(SECOND * 15, |mounted| self.keep_alive(mounted)));
        scope.spawn(|| self.repeat(SECOND / 10, MountedFiles::renew_lease));
        scope.spawn(|| self.repeat(SECOND / 10, MountedFiles::finish_releases));
        scope.spawn(|| self.pad_bursts());
    }

    pub fn stop(&self) {
        *self.is_over.lock() = true;
        self.ended.notify_all();
    }

    /// Shows the server and the other machines that this mount lives.
    fn keep_alive(&self, mounted: &MountedFiles) -> Outcome<()> {
        // A steady mount's turns show that already, and it must make no request between them.
        if self.fs.vault().is_shared() && self.state.steady.is_none() {
            // Any request will do, since a server counts who is connected.
            self.fs.vault().is_alone()?;
        }
        mounted.keep_alive()
    }

    /// Fills bursts up until the mount ends.
    fn pad_bursts(&self) {
        while !*self.is_over.lock() {
            if let Err(error) = self.state.mounted.pad_in_pause(Duration::from_millis(100)) {
                self.state.reporter.note(&error);
                std::thread::sleep(SECOND);
            }
        }
    }

    fn repeat(&self, pause: Duration, task: impl Fn(&MountedFiles) -> Outcome<()>) {
        let mut is_over = self.is_over.lock();
        while !*is_over {
            if self.ended.wait_for(&mut is_over, pause).timed_out() {
                drop(is_over);
                if let Err(fault) = self.state.mounted.operate(&task) {
                    self.state.reporter.note(&explain(fault));
                    std::thread::sleep(pause.min(SECOND));
                }
                is_over = self.is_over.lock();
            }
        }
    }
}
