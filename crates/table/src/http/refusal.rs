//! An answer that is an error.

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

    pub fn load_is_gone() -> Self {
        let message = "the load's rows are gone, after a restart or a long pause; nothing changed, so load again";
        Self::new(StatusCode::GONE, message)
    }
}
