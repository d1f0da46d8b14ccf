//! Why a call to the servers has failed, as far as the client has to tell the causes apart.

use veilram_error::{Error, ErrorKind};

/// Each variant holds the error that the user sees if the client gives up.
#[derive(Clone, Debug)]
pub(super) enum CallError {
    /// The servers cannot tell whether an earlier attempt took effect, and have done nothing with
    /// this one (HTTP 409).
    TooOld(Error),
    /// A server no longer has the rows of a load or an export, so nothing has changed (HTTP 410).
    RowsGone(Error),
    /// A server does not have the listed key.
    OtherKey(Error),
    Other(Error),
}

impl CallError {
    /// Whether the same call may succeed if it is made again.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Other(error) if error.kind() == ErrorKind::Unreachable)
    }

    pub fn into_error(self) -> Error {
        let (Self::TooOld(error)
        | Self::RowsGone(error)
        | Self::OtherKey(error)
        | Self::Other(error)) = self;
        error
    }

    /// Returns the error for a failed write, which warns the user if the outcome is unknown.
    pub fn of_write(self) -> Error {
        match self {
            Self::TooOld(cause) | Self::Other(cause) if cause.kind() == ErrorKind::Unreachable => {
                let message = format!("the write may or may not have taken effect: {cause}");
                let error = Error::new(cause.kind(), message);
                cause.remedy().into_iter().fold(error, Error::with_remedy).with_source(cause)
            }
            certain => certain.into_error(),
        }
    }
}

impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

#[cfg(test)]
mod tests {
    use veilram_error::Remedy;

    use super::*;

    #[test]
    fn a_write_in_doubt_says_so_and_keeps_its_remedy() {
        let silent = Error::new(ErrorKind::Unreachable, "silent").with_remedy(Remedy::RaiseTimeout);
        let error = CallError::Other(silent.clone()).of_write();
        assert_eq!(error.to_string(), "the write may or may not have taken effect: silent");
        assert_eq!(error.remedy(), Some(Remedy::RaiseTimeout));
        assert_eq!(CallError::RowsGone(silent).of_write().to_string(), "silent");
    }
}
