//! What comes before and after a route: the token, the limits, CORS, health and metrics.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use serde_json::json;
use tokio::time::timeout;
use veilram_error::{Error, Result};
use veilram_http::{BINARY, JSON, LastUse, METRICS, Refusal, response};

use super::api::{ApiRequest, Outcome, wrong_method};
use super::limits::Limits;
use crate::folder::Caller;
use crate::format::{ApiVersion, Position, SINCE_HEADER};
use crate::options::ServeOptions;
use crate::service::{Event, Service, refusal};

/// How long the rest of a refused body is read and discarded. A client that is still sending would
/// otherwise see a broken connection, and not the reason.
const DISCARD_TIME: Duration = Duration::from_secs(5);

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
        let mut response = match self.route(&head, &mut body, last_use).await {
            Ok((content_type, content)) => response(content_type, Full::from(content)),
            Err(refusal) => {
                let discard = async { while let Some(Ok(_)) = body.frame().await {} };
                let _ = timeout(DISCARD_TIME, discard).await;
                refusal.into_response()
            }
        };
        let status = response.status();
        self.service.metrics.count_response(status);
        let headers = response.headers_mut();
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
                Err(_) => Err(refusal::unavailable("the three servers are not together")),
            },
            ("GET" | "HEAD", ["metrics"]) => {
                self.authenticate(head)?;
                Ok((METRICS, self.service.metrics.render(inbox.size().ok()).into()))
            }
            (_, [version @ ("v1" | "v2"), path @ ..]) => {
                let caller = self.authenticate(head)?;
                last_use.renew();
                let permit = self.limits.enter(&caller.name)?;
                let size = inbox.size()?;
                ApiRequest {
                    service: &self.service,
                    caller,
                    permit,
                    version: if *version == "v1" { ApiVersion::V1 } else { ApiVersion::V2 },
                    size,
                    since: since(head)?,
                    body,
                }
                .route(method, path)
                .await
            }
            (_, ["healthz" | "metrics"]) => Err(wrong_method()),
            _ => Err(Refusal::no_route()),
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
            refusal::unavailable("the server cannot read its list of clients")
        })?;
        caller.ok_or_else(|| match self.service.inbox.size() {
            Ok(_) => refusal::no_token(),
            // The token may be good: a server that is being restored has yet to get its list back.
            Err(_) => refusal::unavailable("the three servers are not together"),
        })
    }
}

/// Reads the position that the request names. A request without one is never too old.
fn since(head: &Parts) -> Result<Position, Refusal> {
    let Some(value) = head.headers.get(SINCE_HEADER) else { return Ok(Position::MAX) };
    let number = value.to_str().ok().and_then(|digits| digits.parse().ok());
    number.map(Position).ok_or_else(|| refusal::malformed("Veilram-Since is no number"))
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
