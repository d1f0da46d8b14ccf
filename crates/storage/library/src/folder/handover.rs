//! How `publish` and a running gateway coordinate, through files in the private folder.
//!
//! Each holds a lock, so that only one of its kind runs. The gateway notices a new edition by
//! itself, and then writes one line to the file `serving`: the format's version, the edition's
//! name, and the code and message of an error if it cannot serve the edition.

use std::fs::{File, TryLockError};
use std::time::Duration;

use veilram_error::{Error, Result};
use veilram_system::files::{cannot, open_lock, read_if_there, replace};

use super::PrivateFolder;
use crate::edition::Edition;
use crate::format::{ErrorCode, VERSION};

const SERVING: &str = "serving";
const SERVE_LOCK: &str = "serve.lock";
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How far the gateway is with an edition.
pub(crate) enum GatewayStatus {
    /// It serves the edition, or no gateway is running.
    Done,
    Pending,
    Failed(Error),
}

impl PrivateFolder {
    fn lock_file(&self, name: &str) -> Result<File> {
        open_lock(&self.0.join(name))
    }

    /// Takes a lock, which is held until the file is dropped.
    fn lock(&self, name: &str, holder: &str) -> Result<File> {
        let file = self.lock_file(name)?;
        // `gateway_status` takes the lock for a moment, to see whether anybody has it.
        for _ in 0..10 {
            if file.try_lock().is_ok() {
                return Ok(file);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Err(Error::other(format!("another {holder} is running on {}", self.0.display())))
    }

    pub(crate) fn lock_to_publish(&self) -> Result<File> {
        self.lock("publish.lock", "`publish`")
    }

    /// Waits until no other `publish` or upload is changing the edition.
    pub(crate) fn lock_to_change(
        &self,
        keep_waiting: &mut dyn FnMut() -> Result<()>,
    ) -> Result<File> {
        let file = self.lock_file("change.lock")?;
        while let Err(failure) = file.try_lock() {
            if let TryLockError::Error(cause) = failure {
                return Err(cannot("lock", &self.0)(cause));
            }
            keep_waiting()?;
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(file)
    }

    pub(crate) fn lock_to_serve(&self) -> Result<File> {
        let lock = self.lock(SERVE_LOCK, "gateway")?;
        // What an earlier gateway said must not be taken for this one's word.
        replace(self.0.join(SERVING), "").map(|()| lock)
    }

    /// Tells `publish` that the gateway serves this edition, or why not.
    pub(crate) fn acknowledge(&self, edition: &Edition, failure: Option<&Error>) -> Result<()> {
        let outcome = failure.map(|error| format!("{} {error}", ErrorCode::of(error.kind()).0));
        let said = format!("{VERSION} {} {}", edition.id(), outcome.unwrap_or_default());
        replace(self.0.join(SERVING), said)
    }

    /// Reads what [`Self::acknowledge`] wrote.
    pub(crate) fn gateway_status(&self, edition: &Edition) -> Result<GatewayStatus> {
        // If the lock is free, no gateway is running.
        if self.lock_file(SERVE_LOCK)?.try_lock_shared().is_ok() {
            return Ok(GatewayStatus::Done);
        }
        let said = read_if_there(&self.0.join(SERVING))?.unwrap_or_default();
        let said = String::from_utf8_lossy(&said);
        if !said.is_empty() && !said.starts_with(&format!("{VERSION} ")) {
            let why = "the running gateway is another version of Veilram; restart it first";
            return Ok(GatewayStatus::Failed(Error::other(why)));
        }
        let Some(outcome) = said.strip_prefix(&format!("{VERSION} {} ", edition.id())) else {
            return Ok(GatewayStatus::Pending);
        };
        Ok(outcome.split_once(' ').map_or(GatewayStatus::Done, |(code, why)| {
            let code = code.parse().map_or(ErrorCode::OTHER, ErrorCode);
            GatewayStatus::Failed(Error::new(code.kind(), why))
        }))
    }
}
