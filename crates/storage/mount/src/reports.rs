//! Telling the user the causes of failures, since programs get only an error number.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use veilram_error::{Error, ErrorKind, Result};
use veilram_fs::mounted::{Fault, Refusal};

/// The same message is reported again only after this long, so that one fault does not flood the
/// log.
const REPEAT_AFTER: Duration = Duration::from_secs(60);

pub(crate) struct Reporter {
    report: fn(&Error),
    last_message: Mutex<Option<(String, Instant)>>,
    first_tampering: Mutex<Option<Error>>,
}

impl Reporter {
    pub fn new(report: fn(&Error)) -> Self {
        Self { report, last_message: Mutex::default(), first_tampering: Mutex::default() }
    }

    pub fn note(&self, error: &Error) {
        if error.kind() == ErrorKind::Tampered {
            self.first_tampering.lock().get_or_insert_with(|| error.clone());
        }
        let message = error.to_string();
        let mut last_message = self.last_message.lock();
        let is_repeat =
            |(last, at): &(String, Instant)| *last == message && at.elapsed() <= REPEAT_AFTER;
        if !last_message.as_ref().is_some_and(is_repeat) {
            *last_message = Some((message, Instant::now()));
            (self.report)(error);
        }
    }

    /// Fails if tampering was detected at any time.
    pub fn check_untampered(&self) -> Result<()> {
        self.first_tampering.lock().take().map_or(Ok(()), Err)
    }
}

/// Words a fault that came up while bytes were being stored.
pub(crate) fn explain(fault: Fault) -> Error {
    match fault {
        Fault::Changed | Fault::Failed(_) => fault.into_error(),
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
