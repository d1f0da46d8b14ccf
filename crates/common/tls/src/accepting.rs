//! What every loop that accepts clients needs: room for a burst, and warnings that do not flood.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;

/// How long to wait after a connection could not be accepted.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
const BACKLOG: i32 = 4096;
const RAISE_LIMIT: &str = "raise the limit on open files (ulimit -n, or LimitNOFILE under systemd)";

/// Lets a burst of connections wait to be accepted. By default the system drops all but 128, and
/// their clients try again only seconds later.
pub fn widen_backlog<L: AsFd>(listener: L) -> io::Result<L> {
    rustix::net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

/// Words a server's warnings about connections that it cannot take. It gives one a minute at most.
#[derive(Default)]
pub struct AcceptWarnings {
    last: Option<Instant>,
}

impl AcceptWarnings {
    /// Returns the warning for a connection that could not be accepted, if one is due.
    pub fn about_failure(&mut self, cause: &io::Error) -> Option<String> {
        let advice = match Errno::from_io_error(cause) {
            Some(Errno::MFILE) => RAISE_LIMIT,
            _ => "the server keeps trying",
        };
        self.is_due().then(|| format!("cannot accept connections for now: {cause}; {advice}"))
    }

    /// Returns the warning for a connection that was closed because the limit on open files leaves
    /// `room` for fewer than the manual states, if one is due.
    pub fn about_limit(&mut self, room: usize) -> Option<String> {
        self.is_due().then(|| {
            format!("closing connections, since there is room for only {room}; {RAISE_LIMIT}")
        })
    }

    fn is_due(&mut self) -> bool {
        let is_due = self.last.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL);
        if is_due {
            self.last = Some(Instant::now());
        }
        is_due
    }
}
