//! Reading a request's body, and making answers and refusals.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};
use veilram_error::{Error, ErrorKind};

/// The content type of JSON.
pub const JSON: &str = "application/json";
/// The content type of plain bytes.
pub const BINARY: &str = "application/octet-stream";
/// The content type of metrics for Prometheus.
pub const METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const BODY_TIME: Duration = Duration::from_secs(60);

/// An answer other than 200.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// Its status.
    pub status: StatusCode,
    /// A word for programs, which stays the same in every release.
    pub code: &'static str,
    /// The cause, for people.
    pub message: String,
}

impl Refusal {
    /// Makes one.
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into() }
    }

    /// The refusal of a path that means nothing.
    pub fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "no_route", "there is no such route")
    }

    /// Returns the answer that tells the client.
    pub fn into_response(self) -> Response<Full<Bytes>> {
        let body = serde_json::json!({"error": self.message, "code": self.code});
        let mut response = response(JSON, Full::from(body.to_string()));
        *response.status_mut() = self.status;
        response
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidInput => StatusCode::BAD_REQUEST,
            ErrorKind::AlreadyExists => StatusCode::CONFLICT,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Unauthorized => StatusCode::FORBIDDEN,
            ErrorKind::Unreachable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Full => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.kind().name(), error.to_string())
    }
}

/// Returns a 200 that no cache keeps.
pub fn response<Body>(content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// Adds the headers that keep other sites out of a page, and `policy` as its Content Security Policy.
pub fn protect_page(headers: &mut HeaderMap, policy: &'static str) {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

/// Reads a whole body, which may have `limit` bytes.
pub async fn read_body(body: Incoming, limit: usize) -> Result<Bytes, Refusal> {
    match tokio::time::timeout(BODY_TIME, Limited::new(body, limit).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        Ok(Err(cause)) => {
            let message = format!("the body may have {limit} bytes, and cannot be read: {cause}");
            Err(Refusal::new(StatusCode::BAD_REQUEST, "malformed", message))
        }
        Err(_) => {
            let message = "the body did not arrive in time";
            Err(Refusal::new(StatusCode::GATEWAY_TIMEOUT, "timeout", message))
        }
    }
}
