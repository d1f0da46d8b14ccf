//! Why one try at some work failed, which decides whether it is tried again.

use veilram_error::{Error, ErrorKind};

const MAX_QUOTED_LETTERS: usize = 1200;

pub(crate) type Attempt<T> = Result<T, Failure>;

#[derive(Clone, Debug)]
pub(crate) enum Failure {
    /// The connection has ended, and what was asked on it may or may not be done, now or later.
    Cut(String),
    /// The file, the folder or the range is not there.
    Absent,
    /// The server has declined a request, in these words.
    Refused(String),
    /// Another process has taken the lock away.
    LockLost,
    /// Trying again would not help.
    Fatal(ErrorKind, String),
}

impl Failure {
    pub fn garbled() -> Self {
        let why = "the server's answer is not valid SFTP; does a login script print something?";
        Self::Fatal(ErrorKind::Other, why.into())
    }

    /// Words the failure of `what`, such as "cannot read sftp://host/root".
    pub fn into_error(self, what: &str) -> Error {
        let (kind, why) = match self {
            Self::Cut(why) => (ErrorKind::Unreachable, why),
            Self::Absent => (ErrorKind::NotFound, "it is missing or cut short".into()),
            Self::Refused(words) => (ErrorKind::Other, format!("the server says: {words}")),
            Self::LockLost => (
                ErrorKind::Unreachable,
                "another process took the lock while this one was silent; try again".into(),
            ),
            Self::Fatal(kind, why) => (kind, why),
        };
        Error::new(kind, format!("{what}: {why}"))
    }
}

/// Turns a missing file into `None`.
pub(crate) fn if_present<T>(attempt: Attempt<T>) -> Attempt<Option<T>> {
    match attempt {
        Err(Failure::Absent) => Ok(None),
        attempt => attempt.map(Some),
    }
}

/// Says whether the server did what was asked. It fails only if there is no telling.
pub(crate) fn was_done<T>(attempt: Attempt<T>) -> Attempt<bool> {
    match attempt {
        Err(Failure::Absent | Failure::Refused(_)) => Ok(false),
        attempt => attempt.map(|_| true),
    }
}

/// Returns words from the other side as one short line, with nothing that steers a terminal.
pub(crate) fn plain_text(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let words: Vec<_> = text.split_whitespace().filter(|word| !word.starts_with('@')).collect();
    let tame =
        |c: char| if c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric() { c } else { '?' };
    words.join(" ").chars().map(tame).take(MAX_QUOTED_LETTERS).collect()
}
