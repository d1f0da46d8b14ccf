//! The one error type. Internal: depend on `veilram` instead.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

/// The result of a Veilram operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in the classes that the command's exit codes use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Any other failure, such as an I/O error (exit 1).
    Other,
    /// Bad usage or bad input (exit 2).
    InvalidInput,
    /// The target is there already (exit 2).
    AlreadyExists,
    /// No such vault, file or key (exit 3).
    NotFound,
    /// Wrong password, or not authorised (exit 4).
    Unauthorized,
    /// Tampering, a rollback, a fork or a leak was detected (exit 5).
    Tampered,
    /// A server or a peer does not answer (exit 6).
    Unreachable,
    /// The vault or the disk under it is full (exit 7).
    Full,
    /// Done, but for entries that were left out (exit 8).
    Incomplete,
}

impl ErrorKind {
    /// The exit code that the command gives for this kind.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Other => 1,
            Self::InvalidInput | Self::AlreadyExists => 2,
            Self::NotFound => 3,
            Self::Unauthorized => 4,
            Self::Tampered => 5,
            Self::Unreachable => 6,
            Self::Full => 7,
            Self::Incomplete => 8,
        }
    }

    /// The word that stands for this kind in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Other => "other",
            Self::InvalidInput => "invalid_input",
            Self::AlreadyExists => "already_exists",
            Self::NotFound => "not_found",
            Self::Unauthorized => "unauthorized",
            Self::Tampered => "tampered",
            Self::Unreachable => "unreachable",
            Self::Full => "full",
            Self::Incomplete => "incomplete",
        }
    }
}

/// What the user can change to get past a failure. The command and Python each word it for their
/// own options.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// Delete something, or raise the vault's capacity.
    GrowVault,
    /// Allow the file that is there to be replaced.
    ReplaceFile,
    /// Allow the folder that is there to be replaced, with all in it.
    ReplaceFolder,
    /// Allow a folder on this machine to be replaced, which deletes all in it.
    ReplaceLocalFolder,
    /// Copy into the folder that is there.
    UpdateFolder,
    /// Remove the folder with all in it.
    RemoveRecursively,
    /// Allow at least so much memory.
    RaiseRam { mebibytes: u64 },
    /// Take a source that has become empty as it is.
    AllowEmpty,
    /// Name the file for the new recovery key.
    NameRecoveryFile,
    /// Give a new password.
    NameNewPassword,
    /// Keep those whom a revoked member has let in.
    KeepAllowed,
    /// Wait longer for the other side.
    RaiseTimeout,
}

/// A failure: its kind, a message that names the cause, and the error beneath it if there is one.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    remedy: Option<Remedy>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), remedy: None, source: None }
    }

    /// Keeps the error that caused this one. The message has to name the cause all the same.
    #[doc(hidden)]
    #[must_use]
    pub fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_remedy(self, remedy: Remedy) -> Self {
        Self { remedy: Some(remedy), ..self }
    }

    #[doc(hidden)]
    pub fn remedy(&self) -> Option<Remedy> {
        self.remedy
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    #[doc(hidden)]
    pub fn other(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Other, message)
    }

    #[doc(hidden)]
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    #[doc(hidden)]
    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    #[doc(hidden)]
    pub fn tampered(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Tampered, message)
    }

    /// An I/O failure while doing `what`, such as "cannot read notes.txt".
    #[doc(hidden)]
    pub fn io(what: impl fmt::Display, cause: io::Error) -> Self {
        let (kind, advice) = match cause.kind() {
            io::ErrorKind::NotFound => (ErrorKind::NotFound, ""),
            io::ErrorKind::AlreadyExists => (ErrorKind::AlreadyExists, ""),
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                (ErrorKind::Full, "; the disk is full, so free some space and try again")
            }
            _ => (ErrorKind::Other, ""),
        };
        Self::new(kind, format!("{what}: {cause}{advice}")).with_source(cause)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

/// An entry that a command left out while it did the rest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Skipped {
    /// Its path, as the user knows it.
    pub path: PathBuf,
    /// Why it was left out.
    pub cause: String,
}
