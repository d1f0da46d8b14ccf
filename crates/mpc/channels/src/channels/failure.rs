//! Giving up: naming the party at fault, and telling the others who it was.

use std::io;
use std::time::{Duration, Instant};

use veilram_error::{Error, ErrorKind, Result};

use super::Channels;
use super::waiting::SilenceTimer;
use crate::format::{AbortCode, Header, REASON_BYTES, decode_abort, encode_reason};

/// How long a party that has failed stays to let the others read why.
const ABORT_LINGER: Duration = Duration::from_millis(200);

const DIFFERENT_STEPS: &str = "the parties have taken different steps, or used different plain \
    numbers, so nothing more is revealed or saved; all must run the same program, and a private \
    number has to go through party.input";

impl Channels {
    /// Runs `step`, unless these channels have failed. If it fails, the others are told why.
    pub(super) fn unless_failed<T>(
        &mut self,
        step: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        match &self.failure {
            Some(error) => Err(error.clone()),
            None => self.check_stop().and_then(|()| step(self)).map_err(|error| self.fail(error)),
        }
    }

    pub(super) fn check_stop(&self) -> Result<()> {
        match self.stop.load(std::sync::atomic::Ordering::Relaxed) {
            true => Err(Error::other(format!("party {} was interrupted", self.me()))),
            false => Ok(()),
        }
    }

    /// Tells the others that the run is off, and not why.
    pub fn call_off(&mut self) -> Error {
        self.fail(Error::other(format!("party {} has called the run off", self.me())))
    }

    /// Ends the job for all parties. They are told the message, so it must hold no secret. Only the
    /// first failure counts, and that one is returned.
    pub fn fail(&mut self, error: Error) -> Error {
        if self.failure.is_none() {
            let reason = encode_reason(&error);
            let header = Header::Abort(AbortCode::of(error.kind()));
            self.others().for_each(|to| self.connection(to).queue(header, &reason));
            for worker in &mut self.workers {
                worker.others().for_each(|to| worker.connection(to).queue(header, &reason));
                worker.try_flush();
            }
            self.linger(ABORT_LINGER);
        }
        self.failure.get_or_insert(error).clone()
    }

    /// Ends the job because the parties have not taken the same steps.
    pub fn disagree(&mut self) -> Error {
        self.fail(Error::invalid(DIFFERENT_STEPS))
    }

    /// Ends the job because something impossible came from one of the `suspects`. In a user's
    /// program the likely cause is no attack, but that the parties have taken different steps.
    pub fn protocol_violation(&mut self, suspects: &[usize], what: &str) -> Error {
        if self.runs_users_program {
            return self.fail(Error::invalid(format!("{DIFFERENT_STEPS} ({what})")));
        }
        let names: Vec<_> =
            suspects.iter().map(|&party| self.connection(party).name.clone()).collect();
        self.fail(Error::tampered(format!("{} broke the protocol: {what}", names.join(" or "))))
    }

    /// Returns the error for a connection to `peer` that has failed.
    pub(super) fn lost(&mut self, peer: usize, cause: io::Error) -> Error {
        let name = &self.connection(peer).name;
        let error = match cause.kind() {
            io::ErrorKind::InvalidData => {
                Error::tampered(format!("the connection to {name} carried rubbish: {cause}"))
            }
            _ => Error::new(
                ErrorKind::Unreachable,
                format!("{name} has stopped or lost the connection; see its own message"),
            ),
        };
        error.with_source(cause)
    }

    /// Reads the reason that follows an abort's header, and returns it as this party's error.
    pub(super) fn read_abort(&mut self, from: usize, code: AbortCode) -> Error {
        self.connection(from).consume_header();
        let mut reason = [0; REASON_BYTES];
        if let Err(error) = self.await_bytes(from, &mut reason) {
            return error;
        }
        decode_abort(from, code, &reason)
    }

    /// Finds out why `peer` has closed its connection. It may have sent an abort, which then lies
    /// behind the messages that are still unread.
    pub(super) fn read_failure(&mut self, peer: usize) -> Error {
        let mut discarded = [0; 4096];
        let mut search = || -> Result<()> {
            while let Some((length, _)) = self.read_notices(peer, &mut SilenceTimer::new())? {
                self.connection(peer).consume_header();
                for skipped in (0..length).step_by(discarded.len()) {
                    let count = discarded.len().min(length - skipped);
                    self.await_bytes(peer, &mut discarded[..count])?;
                }
            }
            Ok(())
        };
        search().err().unwrap_or_else(|| self.lost(peer, io::ErrorKind::BrokenPipe.into()))
    }

    /// Sends what is queued and discards what arrives, until the peers have closed too. Closing a
    /// socket with unread input would reset it, and lose the output that is still on its way.
    pub(super) fn linger(&mut self, at_most: Duration) {
        let start = Instant::now();
        let mut discarded = [0; 4096];
        let mut open: Vec<_> = self.others().collect();
        while !open.is_empty() && start.elapsed() < at_most {
            self.try_flush();
            let mut idle = true;
            open.retain(|&peer| {
                let connection = self.connection(peer);
                if !connection.has_output() {
                    connection.pipe.end_output();
                }
                connection.try_read(&mut discarded).map(|count| idle &= count == 0).is_ok()
                    || connection.has_output()
            });
            if let Some(&peer) = open.first().filter(|_| idle) {
                self.sleep(Some(peer), Duration::from_millis(10));
            }
        }
    }
}
