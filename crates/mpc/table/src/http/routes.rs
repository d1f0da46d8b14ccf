//! The routes of `docs/table-api.md`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use serde_json::json;
use tokio::time::timeout;
use veilram_error::{Error, Result};

use super::limits::{Limits, Ticket};
use super::{Metrics, Refusal};
use crate::folder::Holder;
use crate::format::{BODY_LIMIT, Id, SINCE_HEADER};
use crate::server::Service;
use crate::session::Work;
use crate::{ServeOptions, Size};

const BODY_TIME: Duration = Duration::from_secs(60);
/// A client that is refused while it still sends would see a broken connection, not the reason.
const DISCARD_TIME: Duration = Duration::from_secs(5);
/// Clients learn the number of operations only to this.
const POSITION_STEP: u64 = 1 << 16;
const JSON: &str = "application/json";
const BINARY: &str = "application/octet-stream";

/// A content type and a body.
type Outcome = Result<(&'static str, Vec<u8>), Refusal>;

pub(super) struct Routes {
    service: Arc<Service>,
    limits: Limits,
    origins: Vec<String>,
    started: Instant,
}

impl Routes {
    pub fn new(service: Arc<Service>, options: &ServeOptions) -> Result<Self> {
        let origins =
            options.origins.iter().map(|origin| parse_origin(origin)).collect::<Result<_>>()?;
        Ok(Self {
            service,
            limits: Limits::new(options.rate_limit),
            origins,
            started: Instant::now(),
        })
    }

    /// `used` gets the time if the token is valid.
    pub async fn respond(
        &self,
        request: Request<Incoming>,
        used: &AtomicU64,
    ) -> Response<Full<Bytes>> {
        let (head, mut body) = request.into_parts();
        let (status, (content_type, content)) = match self.route(&head, &mut body, used).await {
            Ok(answer) => (StatusCode::OK, answer),
            Err(Refusal { status, message }) => {
                let discard = async { while let Some(Ok(_)) = body.frame().await {} };
                let _ = timeout(DISCARD_TIME, discard).await;
                (status, (JSON, json!({"error": message}).to_string().into()))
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

    async fn route(&self, head: &Parts, body: &mut Incoming, used: &AtomicU64) -> Outcome {
        let (inbox, method) = (&self.service.inbox, head.method.as_str());
        let path: Vec<_> = head.uri.path().split('/').skip(1).take(5).collect();
        match (method, &path[..]) {
            ("OPTIONS", _) => Ok((BINARY, Vec::new())),
            ("GET" | "HEAD", ["healthz"]) => match inbox.size() {
                Ok(_) => Ok((JSON, json!({"status": "serving"}).to_string().into())),
                Err(_) => Err(Refusal::unavailable("the three servers are not together")),
            },
            ("GET" | "HEAD", ["metrics"]) => {
                self.authorise(head)?;
                Ok((Metrics::CONTENT_TYPE, self.service.metrics.render(inbox.size().ok()).into()))
            }
            (_, ["v1", path @ ..]) => {
                let holder = self.authorise(head)?;
                used.store(self.started.elapsed().as_micros() as u64, Ordering::Relaxed);
                let (ticket, size) = (self.limits.enter(&holder.name)?, inbox.size()?);
                Call { service: &self.service, holder, ticket, size, since: since(head)?, body }
                    .route(method, path)
                    .await
            }
            (_, ["healthz" | "metrics"]) => Err(wrong_method()),
            _ => Err(no_route()),
        }
    }

    fn authorise(&self, head: &Parts) -> Result<Holder, Refusal> {
        let given = head
            .headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = given
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map_or("", |(_, token)| token);
        let holder = self.service.gate.holder(token.trim().as_bytes());
        holder
            .map_err(|_| Refusal::unavailable("the server cannot read its list of clients"))?
            .ok_or_else(|| {
                // A server that is being restored has yet to get its list back.
                match self.service.inbox.size() {
                    Ok(_) => Refusal::no_token(),
                    Err(_) => Refusal::unavailable("the three servers are not together"),
                }
            })
    }
}

/// A request with a valid token.
struct Call<'a> {
    service: &'a Service,
    holder: Holder,
    ticket: Ticket<'a>,
    size: Size,
    since: u64,
    body: &'a mut Incoming,
}

impl Call<'_> {
    async fn route(mut self, method: &str, path: &[&str]) -> Outcome {
        let (size, service) = (self.size, self.service);
        if path.first() == Some(&"loads") && self.holder.read_only {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "the token is read-only"));
        }
        match (method, path) {
            ("GET", ["table"]) => {
                let Size { capacity, value_size } = size;
                let (most, read_only) = (size.max_operations(), self.holder.read_only);
                let position =
                    service.position.load(Ordering::Relaxed) / POSITION_STEP * POSITION_STEP;
                let table = json!({
                    "capacity": capacity, "value_size": value_size, "max_operations": most,
                    "read_only": read_only, "position": position,
                });
                Ok((JSON, table.to_string().into()))
            }
            ("POST", ["requests"]) => {
                let body = self.read(32 + size.max_operations() * size.operation_bytes()).await?;
                let words = self.operations(body.get(32..).unwrap_or_default())?;
                self.ticket.spend(words.len() / size.shape().stride())?;
                self.submit(&body, Work::Operations(words)).await
            }
            ("PUT", ["loads", name, first]) => {
                let first =
                    first.parse().map_err(|_| Refusal::malformed("the row is no number"))?;
                let (name, body) = (load_name(name)?, self.read(BODY_LIMIT).await?);
                service.loads.stage(&self.holder, name, first, &self.operations(&body)?, size)?;
                Ok((BINARY, Vec::new()))
            }
            ("POST", ["loads", name]) => {
                let (name, body) = (load_name(name)?, self.read(41).await?);
                let Some((rows, &[replaces @ (0 | 1)])) =
                    body.get(32..).and_then(<[u8]>::split_first_chunk)
                else {
                    return Err(Refusal::malformed(
                        "the body is an id, an attempt, 8 bytes of rows and a 0 or a 1",
                    ));
                };
                let (rows, replaces) = (u64::from_le_bytes(*rows), replaces == 1);
                self.submit(&body, Work::Load { name, rows, replaces }).await
            }
            ("DELETE", ["loads", name]) => {
                service.loads.take(&self.holder, load_name(name)?);
                Ok((BINARY, Vec::new()))
            }
            (_, ["table" | "requests"] | ["loads", _] | ["loads", _, _]) => Err(wrong_method()),
            _ => Err(no_route()),
        }
    }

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
                let frame = frame.map_err(|_| Refusal::malformed("the body breaks off"))?;
                let data = frame.into_data().unwrap_or_default();
                self.ticket.hold(data.len())?;
                bytes.extend_from_slice(&data);
            }
            Ok(bytes)
        };
        let late = |_| Refusal::new(StatusCode::GATEWAY_TIMEOUT, "the body did not arrive in time");
        timeout(BODY_TIME, read).await.map_err(late)?
    }

    fn operations(&self, bytes: &[u8]) -> Result<Vec<u64>, Refusal> {
        let each = self.size.operation_bytes();
        match !bytes.is_empty() && bytes.len().is_multiple_of(each) {
            true => Ok(bytemuck::pod_collect_to_vec(bytes)),
            false => {
                Err(Refusal::malformed(format!("the body has no whole operations of {each} bytes")))
            }
        }
    }

    /// The body starts with an id and an attempt.
    async fn submit(self, body: &[u8], work: Work) -> Outcome {
        let ids = bytemuck::pod_read_unaligned::<[Id; 2]>(&body[..32]);
        Ok((BINARY, self.service.inbox.submit(ids, self.since, self.holder, work).await?))
    }
}

/// A request without the header is never too old.
fn since(head: &Parts) -> Result<u64, Refusal> {
    let Some(value) = head.headers.get(SINCE_HEADER) else { return Ok(u64::MAX) };
    let number = value.to_str().ok().and_then(|digits| digits.parse().ok());
    number.ok_or_else(|| Refusal::malformed("Veilram-Since is no number"))
}

fn load_name(digits: &str) -> Result<Id, Refusal> {
    let mut name = Id::default();
    hex::decode_to_slice(digits, &mut name)
        .map_err(|_| Refusal::malformed("a load's name is 32 hex digits"))?;
    Ok(name)
}

fn no_route() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "there is no such route")
}

fn wrong_method() -> Refusal {
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
}

/// As a browser sends it: in lower case, without a final slash or a default port.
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
