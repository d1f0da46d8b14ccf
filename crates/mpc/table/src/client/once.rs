//! What a client does when the servers say that its request is too old to be recognised.

use veilram_error::Result;

use super::failure::CallError;
use crate::format::Position;

/// Sends a request that names the table's position from before its first attempt.
///
/// `send` returns the outcome and the number of attempts that it made. The servers refuse a
/// position that is older than their record of recent requests. The request is then sent under a
/// fresh position only if no earlier attempt can have taken effect.
pub(super) fn send_at_most_once<T>(
    remembered: Option<Position>,
    fresh_position: impl FnOnce() -> Result<Position>,
    send: impl Fn(Position) -> (Result<T, CallError>, u32),
) -> Result<T, CallError> {
    match remembered.map(&send) {
        None | Some((Err(CallError::TooOld(_)), 1)) => send(fresh_position()?).0,
        Some((outcome, _)) => outcome,
    }
}

#[cfg(test)]
mod tests {
    use veilram_error::{Error, ErrorKind};

    use super::*;

    /// The servers know the requests from position 5 on.
    fn outcome(remembered: Option<u64>, fresh: u64, attempts: u32) -> Result<u64, ErrorKind> {
        let send = |Position(position)| match position {
            5.. => (Ok(position), attempts),
            _ => (Err(CallError::TooOld(Error::new(ErrorKind::Unreachable, "too old"))), attempts),
        };
        let outcome = send_at_most_once(remembered.map(Position), || Ok(Position(fresh)), send);
        outcome.map_err(|failure| failure.into_error().kind())
    }

    #[test]
    fn a_request_is_sent_anew_only_if_no_attempt_can_have_taken_effect() {
        assert_eq!(outcome(Some(6), 9, 2), Ok(6));
        assert_eq!(outcome(Some(4), 9, 1), Ok(9));
        assert_eq!(outcome(Some(4), 9, 2), Err(ErrorKind::Unreachable));
        assert_eq!(outcome(None, 4, 1), Err(ErrorKind::Unreachable));
    }
}
