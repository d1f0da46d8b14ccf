//! Why a request failed, whether to repeat it, and what the user is told.
//!
//! Every decision follows from the HTTP status and S3's error code, and never from a message.

use std::error::Error as StdError;
use std::time::Duration;
use std::{fmt, io};

use object_store::client::{HttpError, HttpErrorKind};
use reqwest::StatusCode;
use veilram_error::{Error, ErrorKind};

const MAX_QUOTED_LETTERS: usize = 400;

#[derive(Clone, Debug)]
pub(crate) enum Failure {
    /// The server answered with an error.
    Refused(Refusal),
    /// The connection could not be made, or broke.
    Broken(String),
    /// Nothing was sent or received for the whole timeout.
    Silent(String),
    /// Repeating the request would not help.
    Lasting(String),
    /// The named source gave no credentials, so the request was not sent.
    NoCredentials(String, Box<Failure>),
}

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub status: StatusCode,
    /// S3's name for the error. Empty if the answer has none, as that to a HEAD never does.
    pub code: String,
    pub message: String,
    pub has_body: bool,
    /// Where the server says that the bucket is.
    pub region: Option<String>,
    pub retry_after: Option<Duration>,
}

/// Cuts what a server says down to one short line that is safe in a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().filter(|letter| !letter.is_control()).take(MAX_QUOTED_LETTERS).collect()
}

/// Returns the error and all that lie behind it. `io::Error::source` skips the error that it wraps,
/// so that one is fetched in another way.
fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&cause| {
        match cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped as _),
            None => cause.source(),
        }
    })
}

impl Failure {
    /// Names every cause of a failure to talk to `server`.
    pub fn of_connection(server: &str, error: reqwest::Error) -> Self {
        // The URL of a request for credentials holds a token.
        let error = error.without_url();
        let mut parts: Vec<_> = causes(&error).skip(1).map(ToString::to_string).collect();
        parts.dedup();
        let cause = if parts.is_empty() { error.to_string() } else { parts.join(": ") };
        let text = printable(&format!("{server}: {cause}"));
        match causes(&error).find_map(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => Self::Lasting(format!(
                "{text}; AWS_CA_BUNDLE names a file of the certificate authorities to trust"
            )),
            Some(rustls::Error::InvalidMessage(_)) => {
                Self::Lasting(format!("{text}; is the endpoint really https://?"))
            }
            _ if error.is_builder() => Self::Lasting(text),
            _ => Self::Broken(text),
        }
    }

    fn answer(&self) -> Option<(u16, &str)> {
        let Self::Refused(refusal) = self else { return None };
        Some((refusal.status.as_u16(), &refusal.code))
    }

    /// Whether the same request may succeed a little later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Broken(_) => true,
            Self::NoCredentials(_, cause) => cause.is_transient(),
            _ => matches!(
                self.answer(),
                // 409 is a race that is not decided yet, and 520 to 524 are Cloudflare's.
                Some((408 | 409 | 429 | 500 | 502..=504 | 520..=524, _))
                    // These also come with status 400, or with 200 for one key of a deletion.
                    | Some((_, "RequestTimeout" | "IncompleteBody" | "SlowDown" | "InternalError"))
            ),
        }
    }

    /// How long the server asks to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Refused(refusal) = self { refusal.retry_after } else { None }
    }

    /// Whether the object or the range is not there. A bare 404, as from a proxy, does not say so.
    pub fn is_missing_object(&self) -> bool {
        matches!(self.answer(), Some((416, _) | (_, "NoSuchKey") | (404, "NotFound")))
    }

    pub fn is_missing_bucket(&self) -> bool {
        matches!(self.answer(), Some((_, "NoSuchBucket")))
    }

    pub fn is_failed_condition(&self) -> bool {
        matches!(self.answer(), Some((304 | 412, _)))
    }

    /// Whether the server sent only a status, without a body that explains it.
    pub fn is_unexplained(&self) -> bool {
        matches!(self, Self::Refused(refusal) if !refusal.has_body)
    }

    pub fn is_unauthorized(&self) -> bool {
        match self.answer() {
            Some((_, "RequestTimeTooSkewed" | "InvalidObjectState")) => false,
            Some((_, "ExpiredToken" | "InvalidToken" | "TokenRefreshRequired")) => true,
            Some((401 | 403, _)) => !self.is_full() && !self.is_transient(),
            _ => false,
        }
    }

    fn is_full(&self) -> bool {
        matches!(
            self.answer(),
            Some((507, _) | (_, "QuotaExceeded" | "XMinioAdminBucketQuotaExceeded"))
        )
    }

    fn is_unreachable(&self) -> bool {
        self.is_transient() || matches!(self, Self::Silent(_))
    }

    /// Returns the region to use, if the request failed for being meant for another.
    fn right_region(&self) -> Option<&str> {
        let Self::Refused(refusal) = self else { return None };
        let is_misdirected =
            refusal.status.is_redirection() || refusal.code == "AuthorizationHeaderMalformed";
        refusal.region.as_deref().filter(|_| is_misdirected)
    }

    /// Returns the error for the user of the store at `location`. It is never `NotFound`, which
    /// callers would take for a missing object.
    pub fn explain(&self, location: &str) -> Error {
        if let Some(region) = self.right_region() {
            return Error::invalid(format!(
                "{location} is in the region {region}; set AWS_REGION={region} ({self})"
            ));
        }
        let (kind, what) = match (self, self.answer()) {
            (Self::NoCredentials(_, cause), _) if cause.is_unreachable() => {
                (ErrorKind::Unreachable, "has no credentials")
            }
            (Self::NoCredentials(..), _) => (ErrorKind::Unauthorized, "has no credentials"),
            (_, Some((_, "ExpiredToken" | "TokenRefreshRequired"))) => {
                (ErrorKind::Unauthorized, "refuses these credentials, which have expired")
            }
            (_, Some((301 | 302 | 307 | 308, _) | (_, "AuthorizationHeaderMalformed"))) => (
                ErrorKind::InvalidInput,
                "is in another region or at another endpoint; check AWS_REGION and AWS_ENDPOINT_URL",
            ),
            (_, Some((_, "InvalidObjectState"))) => {
                (ErrorKind::Other, "has objects in an archive class; restore them first")
            }
            (_, Some((_, "RequestTimeTooSkewed"))) => {
                (ErrorKind::Other, "says that this machine's clock is wrong")
            }
            (_, Some((501, _))) => {
                (ErrorKind::Other, "lacks a feature that is needed, such as conditional writes")
            }
            (_, Some((404, ""))) => {
                (ErrorKind::Other, "does not answer as S3 does; check AWS_ENDPOINT_URL")
            }
            _ if self.is_full() => (ErrorKind::Full, "is full"),
            _ if self.is_unauthorized() => (ErrorKind::Unauthorized, "refuses these credentials"),
            _ if self.is_unreachable() => (ErrorKind::Unreachable, "does not answer"),
            _ => (ErrorKind::Other, "failed a request"),
        };
        Error::new(kind, format!("{location} {what}: {self}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(Refusal { status, code, message, .. }) => {
                write!(f, "status {}", status.as_u16())?;
                let mut parts = [code, message].into_iter().filter(|part| !part.is_empty());
                parts.try_for_each(|part| write!(f, ", {part}"))
            }
            Self::Broken(text) | Self::Silent(text) | Self::Lasting(text) => f.write_str(text),
            Self::NoCredentials(source, cause) => write!(f, "{source}: {cause}"),
        }
    }
}

impl StdError for Failure {}

/// A failure passes through `object_store` inside its error, and is taken out again.
impl From<Failure> for HttpError {
    fn from(failure: Failure) -> Self {
        Self::new(HttpErrorKind::Unknown, failure)
    }
}

impl From<HttpError> for Failure {
    fn from(error: HttpError) -> Self {
        find_failure(&error)
    }
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        find_failure(&error)
    }
}

fn find_failure(error: &(dyn StdError + 'static)) -> Failure {
    let failure = causes(error).find_map(|cause| cause.downcast_ref::<Failure>());
    failure.cloned().unwrap_or_else(|| Failure::Lasting(printable(&error.to_string())))
}
