//! Keeping late writes out of the logs.
//!
//! Logs are the only files that are written under their own names, and a file that is open needs no
//! token. So if another connection may have one open, each log is replaced by a copy before any is
//! used. Late writes then go to files that have no name.

use crate::failure::{Attempt, Failure, if_present};
use crate::folder::Folder;
use crate::protocol::Access;
use crate::token::Token;

/// The folder that a vault keeps its logs in.
const LOGS: &str = "log";

impl Folder<'_> {
    /// Makes sure that no other connection can change a log.
    pub fn settle_logs(&self) -> Attempt<()> {
        let Some(token) = &self.token else { return Ok(()) };
        self.settle(token, &mut token.are_logs_exposed.lock())
    }

    /// Changes a log. If that is cut off, its requests may still arrive, which exposes the logs.
    pub fn changing_logs<T>(&self, change: impl FnOnce() -> Attempt<T>) -> Attempt<T> {
        let Some(token) = &self.token else { return change() };
        let mut are_exposed = token.are_logs_exposed.lock();
        self.settle(token, &mut are_exposed)?;
        let outcome = change();
        *are_exposed = matches!(outcome, Err(Failure::Cut(_) | Failure::Fatal(..)));
        outcome
    }

    fn settle(&self, token: &Token, are_exposed: &mut bool) -> Attempt<()> {
        if *are_exposed {
            for entry in self.list(LOGS)? {
                let name = format!("{LOGS}/{entry}");
                if let Some(log) = if_present(self.open(&name, Access::Read).wait())?
                    && log.attributes().wait()?.is_file()
                {
                    self.replace(&name, &mut token.log_copy.lock(), |copy| log.copy_to(copy))?;
                }
            }
            self.check_token()?;
            *are_exposed = false;
        }
        Ok(())
    }
}
