//! What a client does when the servers say that its request is too old to be recognised.

use veilram_error::{Error, ErrorKind, Result};

/// Sends a request that names the table's position from before its first attempt.
///
/// `send` returns the outcome and the number of attempts that it made. The servers refuse a position
/// that is older than their record of recent requests. The request is then sent under a fresh
/// position only if no earlier attempt can have taken effect.
pub(super) fn send_at_most_once<T>(
    remembered: Option<u64>,
    fresh_position: impl FnOnce() -> Result<u64>,
    send: impl Fn(u64) -> (Result<T>, u32),
) -> Result<T> {
    let is_too_old = |error: &Error| error.kind() == ErrorKind::AlreadyExists;
    let outcome = match remembered.map(&send) {
        Some((Err(error), 1)) if is_too_old(&error) => send(fresh_position()?).0,
        Some((outcome, _)) => outcome,
        None => send(fresh_position()?).0,
    };
    outcome.map_err(|error| match is_too_old(&error) {
        true => Error::new(ErrorKind::Unreachable, error.to_string()),
        false => error,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The servers know the requests from position 5 on.
    fn outcome(remembered: Option<u64>, fresh: u64, attempts: u32) -> Result<u64, ErrorKind> {
        let send = |position| match position {
            5.. => (Ok(position), attempts),
            _ => (Err(Error::new(ErrorKind::AlreadyExists, "too old")), attempts),
        };
        send_at_most_once(remembered, || Ok(fresh), send).map_err(|error| error.kind())
    }

    #[test]
    fn a_request_is_sent_anew_only_if_no_attempt_can_have_taken_effect() {
        assert_eq!(outcome(Some(6), 9, 2), Ok(6));
        assert_eq!(outcome(Some(4), 9, 1), Ok(9));
        assert_eq!(outcome(Some(4), 9, 2), Err(ErrorKind::Unreachable));
        assert_eq!(outcome(None, 4, 1), Err(ErrorKind::Unreachable));
    }
}
