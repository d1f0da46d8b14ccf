//! The routes of `docs/table-api.md`.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use serde_json::json;
use tokio::time::timeout;
use veilram_error::{Error, Result};
use veilram_http::{BINARY, JSON, LastUse};

use super::limits::{Limits, Permit};
use crate::folder::Caller;
use crate::format::{
    Attempt, BODY_LIMIT, Description, ErrorBody, LoadCommit, LoadId, Position, SINCE_HEADER,
    TableSize,
};
use crate::options::ServeOptions;
use crate::service::{Event, Metrics, Refusal, Service, Work};

const BODY_TIME: Duration = Duration::from_secs(60);
/// How long the rest of a refused body is read and discarded. A client that is still sending would
/// otherwise see a broken connection, and not the reason.
const DISCARD_TIME: Duration = Duration::from_secs(5);
/// The position is rounded down to a multiple of this, so that clients cannot watch each other's
/// activity closely.
const POSITION_STEP: u64 = 1 << 16;

/// A route's answer is a content type and a body, or else a refusal.
type Outcome = Result<(&'static str, Vec<u8>), Refusal>;

pub(super) struct Routes {
    service: Arc<Service>,
    limits: Limits,
    origins: Vec<String>,
}

impl veilram_http::Routes for Routes {
    type Body = Full<Bytes>;

    async fn respond(
        &self,
        request: Request<Incoming>,
        last_use: &LastUse,
    ) -> Response<Full<Bytes>> {
        let (head, mut body) = request.into_parts();
        let (status, (content_type, content)) = match self.route(&head, &mut body, last_use).await {
            Ok(answer) => (StatusCode::OK, answer),
            Err(Refusal { status, message }) => {
                let discard = async { while let Some(Ok(_)) = body.frame().await {} };
                let _ = timeout(DISCARD_TIME, discard).await;
                (status, (JSON, json!(ErrorBody { error: message }).to_string().into()))
            }
        };
        self.service.metrics.count_response(status);
        let mut response = Response::new(Full::from(content));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        self.admit_origin(&head, headers);
        response
    }

    fn warn(&self, warning: String) {
        (self.service.report)(Event::Note(warning));
    }
}

impl Routes {
    pub fn new(service: Arc<Service>, options: &ServeOptions) -> Result<Self> {
        let origins =
            options.origins.iter().map(|origin| parse_origin(origin)).collect::<Result<_>>()?;
        Ok(Self { service, limits: Limits::new(options.rate_limit), origins })
    }

    /// Adds the CORS headers, if the request comes from a page of an allowed origin.
    fn admit_origin(&self, head: &Parts, headers: &mut HeaderMap) {
        let is_allowed = |origin: &&HeaderValue| {
            self.origins.iter().any(|allowed| allowed == "*" || allowed == *origin)
        };
        let Some(origin) = head.headers.get(header::ORIGIN).filter(is_allowed) else { return };
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
        let preflight = [
            (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, PUT, DELETE"),
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, content-type, veilram-since"),
            (header::ACCESS_CONTROL_MAX_AGE, "7200"),
        ];
        let wanted = preflight.into_iter().filter(|_| head.method == Method::OPTIONS);
        headers.extend(wanted.map(|(name, value)| (name, HeaderValue::from_static(value))));
    }

    async fn route(&self, head: &Parts, body: &mut Incoming, last_use: &LastUse) -> Outcome {
        let inbox = &self.service.inbox;
        let method = head.method.as_str();
        let path: Vec<_> = head.uri.path().split('/').skip(1).take(5).collect();
        match (method, &path[..]) {
            ("OPTIONS", _) => Ok((BINARY, Vec::new())),
            ("GET" | "HEAD", ["healthz"]) => match inbox.size() {
                Ok(_) => Ok((JSON, json!({"status": "serving"}).to_string().into())),
                Err(_) => Err(Refusal::unavailable("the three servers are not together")),
            },
            ("GET" | "HEAD", ["metrics"]) => {
                self.authenticate(head)?;
                Ok((Metrics::CONTENT_TYPE, self.service.metrics.render(inbox.size().ok()).into()))
            }
            (_, ["v1", path @ ..]) => {
                let caller = self.authenticate(head)?;
                last_use.renew();
                let permit = self.limits.enter(&caller.name)?;
                let size = inbox.size()?;
                ApiRequest {
                    service: &self.service,
                    caller,
                    permit,
                    size,
                    since: since(head)?,
                    body,
                }
                .route(method, path)
                .await
            }
            (_, ["healthz" | "metrics"]) => Err(wrong_method()),
            _ => Err(no_route()),
        }
    }

    fn authenticate(&self, head: &Parts) -> Result<Caller, Refusal> {
        let given = head
            .headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = given
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map_or("", |(_, token)| token);
        let caller = self.service.authenticator.authenticate(token.trim()).map_err(|error| {
            // The cause names a path on the server, which a stranger must not learn.
            tracing::warn!(%error, "the list of clients cannot be read");
            Refusal::unavailable("the server cannot read its list of clients")
        })?;
        caller.ok_or_else(|| match self.service.inbox.size() {
            Ok(_) => Refusal::no_token(),
            // The token may be good: a server that is being restored has yet to get its list back.
            Err(_) => Refusal::unavailable("the three servers are not together"),
        })
    }
}

/// A request to a route under `/v1`, whose token is valid.
struct ApiRequest<'a> {
    service: &'a Service,
    caller: Caller,
    permit: Permit<'a>,
    size: TableSize,
    since: Position,
    body: &'a mut Incoming,
}

impl ApiRequest<'_> {
    async fn route(mut self, method: &str, path: &[&str]) -> Outcome {
        let size = self.size;
        let service = self.service;
        if path.first() == Some(&"loads") && self.caller.read_only {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "the token is read-only"));
        }
        match (method, path) {
            ("GET", ["table"]) => {
                let description = Description {
                    size,
                    max_operations: size.max_operations(),
                    read_only: self.caller.read_only,
                    position: Position(service.position().0 / POSITION_STEP * POSITION_STEP),
                };
                Ok((JSON, json!(description).to_string().into()))
            }
            ("POST", ["requests"]) => {
                let body = self
                    .read(Attempt::BYTES + size.max_operations() * size.operation_bytes())
                    .await?;
                let (attempt, operations) =
                    Attempt::decode(&body).ok_or_else(|| self.no_operations())?;
                let words = self.operations(operations)?;
                self.permit.spend(words.len() / size.shape().stride())?;
                self.submit(attempt, Work::Operations(words)).await
            }
            ("PUT", ["loads", id, first]) => {
                let first =
                    first.parse().map_err(|_| Refusal::malformed("the row is no number"))?;
                let id = load_id(id)?;
                let body = self.read(BODY_LIMIT).await?;
                service.loads.stage(&self.caller, id, first, &self.operations(&body)?, size)?;
                Ok((BINARY, Vec::new()))
            }
            ("POST", ["loads", id]) => {
                let id = load_id(id)?;
                let body = self.read(LoadCommit::BYTES).await?;
                let Some(LoadCommit { attempt, rows, replaces }) = LoadCommit::decode(&body) else {
                    return Err(Refusal::malformed(
                        "the body is an id, an attempt, 8 bytes of rows and a 0 or a 1",
                    ));
                };
                self.submit(attempt, Work::Load { id, rows, replaces }).await
            }
            ("DELETE", ["loads", id]) => {
                service.loads.take(&self.caller, load_id(id)?);
                Ok((BINARY, Vec::new()))
            }
            (_, ["table" | "requests"] | ["loads", _] | ["loads", _, _]) => Err(wrong_method()),
            _ => Err(no_route()),
        }
    }

    /// Reads the whole body, which may have `limit` bytes, and charges it to the client.
    async fn read(&mut self, limit: usize) -> Result<Vec<u8>, Refusal> {
        match self.body.size_hint().exact() {
            None => {
                return Err(Refusal::new(
                    StatusCode::LENGTH_REQUIRED,
                    "the body needs a Content-Length",
                ));
            }
            Some(length) if length > limit as u64 => {
                let message = format!("this body may have {limit} bytes, not {length}");
                return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message));
            }
            Some(_) => {}
        }
        let read = async {
            let mut bytes = Vec::new();
            while let Some(frame) = self.body.frame().await {
                let frame = frame
                    .map_err(|cause| Refusal::malformed(format!("the body breaks off: {cause}")))?;
                let data = frame.into_data().unwrap_or_default();
                self.permit.charge_bytes(data.len())?;
                bytes.extend_from_slice(&data);
            }
            Ok(bytes)
        };
        let late = |_| Refusal::new(StatusCode::GATEWAY_TIMEOUT, "the body did not arrive in time");
        timeout(BODY_TIME, read).await.map_err(late)?
    }

    /// Checks that the bytes are one or more whole operations, and returns them as words.
    fn operations(&self, bytes: &[u8]) -> Result<Vec<u64>, Refusal> {
        match !bytes.is_empty() && bytes.len().is_multiple_of(self.size.operation_bytes()) {
            true => Ok(bytemuck::pod_collect_to_vec(bytes)),
            false => Err(self.no_operations()),
        }
    }

    fn no_operations(&self) -> Refusal {
        let each = self.size.operation_bytes();
        Refusal::malformed(format!("the body has no whole operations of {each} bytes"))
    }

    async fn submit(self, attempt: Attempt, work: Work) -> Outcome {
        Ok((BINARY, self.service.inbox.submit(attempt, self.since, self.caller, work).await?))
    }
}

/// Reads the position that the request names. A request without one is never too old.
fn since(head: &Parts) -> Result<Position, Refusal> {
    let Some(value) = head.headers.get(SINCE_HEADER) else { return Ok(Position::MAX) };
    let number = value.to_str().ok().and_then(|digits| digits.parse().ok());
    number.map(Position).ok_or_else(|| Refusal::malformed("Veilram-Since is no number"))
}

fn load_id(digits: &str) -> Result<LoadId, Refusal> {
    let mut id = LoadId::default();
    hex::decode_to_slice(digits, &mut id.0)
        .map_err(|_| Refusal::malformed("a load's name is 32 hex digits"))?;
    Ok(id)
}

fn no_route() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "there is no such route")
}

fn wrong_method() -> Refusal {
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
}

/// Spells an origin as a browser sends it: in lower case, and without a final slash or a default
/// port.
fn parse_origin(given: &str) -> Result<String> {
    let origin = given.trim().trim_end_matches('/').to_ascii_lowercase();
    match origin.split_once("://") {
        Some((scheme, host)) if !host.is_empty() && !host.contains('/') => {
            let usual = if scheme == "https" { ":443" } else { ":80" };
            Ok(origin.strip_suffix(usual).unwrap_or(&origin).into())
        }
        None if origin == "*" => Ok(origin),
        _ => Err(Error::invalid(format!(
            "{given} is no origin; write one like https://app.example.org"
        ))),
    }
}
