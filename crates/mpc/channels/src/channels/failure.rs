//! Giving up: naming the party at fault, and telling the others who it was.

use std::io;
use std::time::{Duration, Instant};

use veilram_error::{Error, ErrorKind, Result};

use super::Channels;
use super::waiting::Patience;
use crate::format::{AbortCode, Header, REASON_BYTES, decode_text, encode_reason};

/// How long a party that has failed stays to let the others read why.
const FAREWELL: Duration = Duration::from_millis(200);

const DIFFERENT_STEPS: &str = "the parties have taken different steps, or used different plain \
    numbers, so nothing more is revealed or saved; all must run the same program, and a private \
    number has to go through party.input";

impl Channels {
    pub(super) fn guarded<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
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

    /// Ends the job for all parties. They are told the message, so it must hold no secret.
    pub fn fail(&mut self, error: Error) -> Error {
        if self.failure.is_none() {
            let reason = encode_reason(error.to_string());
            let header = Header::Abort(AbortCode::of(error.kind()));
            self.others().for_each(|to| self.wire(to).queue(header, &reason));
            for lane in &mut self.lanes {
                lane.others().for_each(|to| lane.wire(to).queue(header, &reason));
                lane.nudge();
            }
            self.linger(FAREWELL);
        }
        self.failure.get_or_insert(error).clone()
    }

    /// Ends the job because the parties have not taken the same steps.
    pub fn disagree(&mut self) -> Error {
        self.fail(Error::invalid(DIFFERENT_STEPS))
    }

    /// The error for something impossible that came from one of the `suspects`.
    pub fn rubbish(&mut self, suspects: &[usize], what: &str) -> Error {
        if self.runs_users_program {
            return self.fail(Error::invalid(format!("{DIFFERENT_STEPS} ({what})")));
        }
        let names: Vec<_> = suspects.iter().map(|&party| self.wire(party).name.clone()).collect();
        self.fail(Error::tampered(format!("{} broke the protocol: {what}", names.join(" or "))))
    }

    /// Returns the error for a connection to `peer` that has failed.
    pub(super) fn lost(&mut self, peer: usize, cause: io::Error) -> Error {
        let name = &self.wire(peer).name;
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

    pub(super) fn read_abort(&mut self, from: usize, code: AbortCode) -> Error {
        self.wire(from).pass_header();
        let mut reason = [0; REASON_BYTES];
        if let Err(error) = self.await_bytes(from, &mut reason) {
            return error;
        }
        let message = format!("{} (reported by party {from})", decode_text(&reason));
        Error::new(code.kind_at_receiver(), message)
    }

    /// Why a peer takes no more: it may have said so, behind the messages that are still unread.
    pub(super) fn last_words(&mut self, peer: usize) -> Error {
        let mut scrap = [0; 4096];
        let mut search = || -> Result<()> {
            while let Some((length, _)) = self.skim(peer, &mut Patience::new())? {
                self.wire(peer).pass_header();
                for skipped in (0..length).step_by(scrap.len()) {
                    let count = scrap.len().min(length - skipped);
                    self.await_bytes(peer, &mut scrap[..count])?;
                }
            }
            Ok(())
        };
        search().err().unwrap_or_else(|| self.lost(peer, io::ErrorKind::BrokenPipe.into()))
    }

    /// Closing a socket with unread input would discard the output that is still on its way.
    pub(super) fn linger(&mut self, at_most: Duration) {
        let start = Instant::now();
        let mut scrap = [0; 4096];
        let mut open: Vec<_> = self.others().collect();
        while !open.is_empty() && start.elapsed() < at_most {
            self.nudge();
            let mut idle = true;
            open.retain(|&peer| {
                let wire = self.wire(peer);
                if !wire.has_output() {
                    wire.pipe.end_output();
                }
                wire.pull(&mut scrap).map(|count| idle &= count == 0).is_ok() || wire.has_output()
            });
            if let Some(&peer) = open.first().filter(|_| idle) {
                self.sleep(Some(peer), Duration::from_millis(10));
            }
        }
    }
}
