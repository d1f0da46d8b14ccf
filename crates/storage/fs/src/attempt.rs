//! How an operation on the tree fails, and the one loop that repeats it after a conflict.
//!
//! Nobody locks the tree. An operation that finds it changed under its feet stops with
//! [`Fault::Changed`], and [`Retry`] starts it over.

use std::time::Duration;

use veilram_crypto::Entropy;
use veilram_error::{Error, ErrorKind, Result};

/// Why the tree does not allow an operation. A mount gives each as an error number, and a command
/// words it for the path that the user named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the error number of that name")]
pub enum Refusal {
    NotFound,
    Exists,
    NotEmpty,
    IsFolder,
    NotFolder,
    NameTooLong,
    TooLarge,
    Invalid,
    /// Another machine has removed the node.
    Stale,
    /// Another mount took this one for dead, and its locks away.
    LockLost,
    TooManyLocks,
    /// The node has no extended attribute of this name.
    NoAttribute,
    AttributesTooLarge,
}

/// Why an operation on the tree stopped.
#[derive(Clone, Debug)]
pub enum Fault {
    /// Somebody else changed the tree meanwhile. The operation is then repeated, so no public
    /// function returns this.
    Changed,
    /// The tree does not allow the operation.
    Refused(Refusal),
    /// The block store or a local file failed.
    Failed(Error),
}

/// The result of an operation, after any repetitions.
pub type Outcome<T> = Result<T, Fault>;

/// The result of one attempt at an operation, which may be [`Fault::Changed`].
pub(crate) type Attempt<T> = Outcome<T>;

impl Fault {
    /// Converts the fault for a caller that has no error numbers. This is no `From`, since a second
    /// conversion into [`Error`] would break the inference of `?` in every crate that uses it.
    pub fn into_error(self) -> Error {
        match self {
            Self::Changed => Error::other("others kept changing these files; try again"),
            Self::Refused(refusal) => Error::other(format!("refused: {refusal:?}")),
            Self::Failed(error) => error,
        }
    }

    pub(crate) fn is_store_full(&self) -> bool {
        matches!(self, Self::Failed(error) if error.kind() == ErrorKind::Full)
    }

    pub(crate) fn is_lack_of_room(&self) -> bool {
        self.is_store_full() || matches!(self, Self::Refused(Refusal::TooLarge))
    }

    /// Returns whether the same operation may succeed later without anybody's help, as after an
    /// outage.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Failed(_)) && !self.is_lack_of_room()
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// How often an operation is attempted, and how long it pauses in between.
#[derive(Clone, Copy)]
pub(crate) struct Retry<'a> {
    attempts: u32,
    /// How often a node that seems gone is looked for again.
    stale_repeats: u32,
    backoff: Option<(Duration, &'a Entropy)>,
}

impl<'a> Retry<'a> {
    /// For blocks that nobody else changes.
    pub const ONCE: Self = Self::times(1);
    /// A reader gives up early, since each attempt may read a whole tree.
    pub const READ: Self = Self::times(8);
    pub const WRITE: Self = Self::times(100);

    const fn times(attempts: u32) -> Self {
        Self { attempts, stale_repeats: 0, backoff: None }
    }

    /// Pauses for a random time after a conflict, so that two writers do not collide for ever. The
    /// longest pause grows by 255 times `step` with each attempt.
    pub fn with_backoff(self, step: Duration, entropy: &'a Entropy) -> Self {
        Self { backoff: Some((step, entropy)), ..self }
    }

    /// Also repeats so many attempts that end in [`Refusal::Stale`].
    pub fn repeating_stale(self, stale_repeats: u32) -> Self {
        Self { stale_repeats, ..self }
    }

    /// Repeats `attempt` until nothing changes under it.
    pub fn run<T>(self, attempt: impl FnMut() -> Attempt<T>) -> Outcome<T> {
        self.run_or(attempt, || Err(Fault::Changed.into_error().into()))
    }

    /// Like [`Self::run`], but `give_up` says what comes of it if every attempt meets a conflict.
    pub fn run_or<T>(
        self,
        mut attempt: impl FnMut() -> Attempt<T>,
        give_up: impl FnOnce() -> Outcome<T>,
    ) -> Outcome<T> {
        let mut stale_repeats = self.stale_repeats;
        for number in 0..self.attempts {
            match attempt() {
                Err(Fault::Changed) => self.pause_after(number),
                Err(Fault::Refused(Refusal::Stale)) if stale_repeats > 0 => stale_repeats -= 1,
                outcome => return outcome,
            }
        }
        give_up()
    }

    fn pause_after(self, attempt: u32) {
        if let Some((step, entropy)) = self.backoff {
            let [chance] = entropy.bytes();
            std::thread::sleep(step * attempt * chance.into());
        }
    }
}
