//! The error that a server answers a client's request with: an HTTP status and a message.

use hyper::StatusCode;

pub(crate) struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn malformed(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn no_token() -> Self {
        let message = "the token is missing, wrong or revoked; ask the operator for a new one";
        Self::new(StatusCode::UNAUTHORIZED, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn too_many(message: impl Into<String>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, message)
    }

    pub fn too_old() -> Self {
        let message = "so many operations came between that the servers cannot tell whether an \
                       earlier attempt of this request took effect";
        Self::new(StatusCode::CONFLICT, message)
    }

    pub fn load_is_gone(was_evicted: bool) -> Self {
        let cause = match was_evicted {
            true => "there were too many loads at once: at most 64, of twice the capacity together",
            false => "the load's rows are gone, after a restart or a long pause",
        };
        Self::new(StatusCode::GONE, format!("{cause}; nothing changed, so load again"))
    }
}
