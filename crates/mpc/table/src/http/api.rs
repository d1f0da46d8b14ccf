//! The routes that a client with a token calls. `docs/table-api.md` specifies them.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use serde_json::json;
use tokio::time::timeout;
use veilram_http::{BINARY, JSON, Refusal};

use super::limits::Permit;
use crate::folder::Caller;
use crate::format::{
    ApiVersion, Attempt, AttemptId, BODY_LIMIT, Description, LoadCommit, LoadId, Position,
    TableSize,
};
use crate::service::{Service, Work, refusal};

const BODY_TIME: Duration = Duration::from_secs(60);
/// The position is rounded down to a multiple of this, so that clients cannot watch each other's
/// activity closely.
const POSITION_STEP: u64 = 1 << 16;

/// A route's answer is a content type and a body, or else a refusal.
pub(super) type Outcome = Result<(&'static str, Vec<u8>), Refusal>;

/// A request to a route under `/v1` or `/v2`, whose token is valid.
pub(super) struct ApiRequest<'a> {
    pub service: &'a Service,
    pub caller: Caller,
    pub permit: Permit<'a>,
    pub version: ApiVersion,
    pub size: TableSize,
    pub since: Position,
    pub body: &'a mut Incoming,
}

impl ApiRequest<'_> {
    pub async fn route(mut self, method: &str, path: &[&str]) -> Outcome {
        let (size, version) = (self.size, self.version);
        let service = self.service;
        if path.first() == Some(&"loads") && self.caller.read_only {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "read_only", "the token is read-only"));
        }
        if path.first() == Some(&"exports") && !self.caller.may_export {
            return Err(refusal::no_export_right());
        }
        let export = |digits| name(digits).map(|id| (self.caller.name.clone(), AttemptId(id)));
        match (method, path) {
            ("GET", ["table"]) => {
                let description = Description {
                    size,
                    max_operations: version.max_operations(size),
                    may_export: self.caller.may_export,
                    read_only: self.caller.read_only,
                    position: Position(service.position().0 / POSITION_STEP * POSITION_STEP),
                };
                Ok((JSON, json!(description).to_string().into()))
            }
            ("POST", ["requests"]) => {
                let each = size.shape().operation_words();
                let body = self
                    .read(Attempt::BYTES + version.max_operations(size) * version.bytes(size, each))
                    .await?;
                let (attempt, operations) =
                    Attempt::decode(&body).ok_or_else(|| self.no_operations(each))?;
                let words = self.widen(operations, each)?;
                self.permit.spend(words.len() / each)?;
                let (_, answers) = self.submit(attempt, Work::Operations(words)).await?;
                Ok((BINARY, version.narrow(size, answers)))
            }
            ("PUT", ["loads", id, first]) => {
                let first = row(first)? as u64;
                let id = LoadId(name(id)?);
                let body = self.read(BODY_LIMIT).await?;
                service.loads.stage(
                    &self.caller,
                    id,
                    first,
                    &self.widen(&body, size.shape().stride())?,
                    size,
                )?;
                Ok((BINARY, Vec::new()))
            }
            ("POST", ["loads", id]) => {
                let id = LoadId(name(id)?);
                let body = self.read(LoadCommit::BYTES).await?;
                let Some(LoadCommit { attempt, rows, replaces }) = LoadCommit::decode(&body) else {
                    return Err(refusal::malformed(
                        "the body is an id, an attempt, 8 bytes of rows and a 0 or a 1",
                    ));
                };
                self.submit(attempt, Work::Load { id, rows, replaces }).await
            }
            ("DELETE", ["loads", id]) => {
                service.loads.take(&self.caller, LoadId(name(id)?));
                Ok((BINARY, Vec::new()))
            }
            ("POST", [route @ ("count" | "exports")]) => {
                let body = self.read(Attempt::BYTES).await?;
                let (attempt, _) = Attempt::decode(&body)
                    .ok_or_else(|| refusal::malformed("the body is an id and an attempt"))?;
                self.permit.spend(1)?;
                self.submit(
                    attempt,
                    if *route == "count" { Work::Count } else { Work::Export(attempt.id) },
                )
                .await
            }
            ("GET", ["exports", id, first]) => {
                Ok((BINARY, service.exports.page(&export(id)?, row(first)?, size)?))
            }
            ("DELETE", ["exports", id]) => {
                service.exports.remove(&export(id)?);
                Ok((BINARY, Vec::new()))
            }
            (
                _,
                ["table" | "requests" | "count" | "exports"]
                | ["loads" | "exports", _]
                | ["loads" | "exports", _, _],
            ) => Err(wrong_method()),
            _ => Err(Refusal::no_route()),
        }
    }

    /// Reads the whole body, which may have `limit` bytes, and charges it to the client.
    async fn read(&mut self, limit: usize) -> Result<Vec<u8>, Refusal> {
        match self.body.size_hint().exact() {
            None => {
                return Err(Refusal::new(
                    StatusCode::LENGTH_REQUIRED,
                    "length_required",
                    "the body needs a Content-Length",
                ));
            }
            Some(length) if length > limit as u64 => {
                let message = format!("this body may have {limit} bytes, not {length}");
                return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message));
            }
            Some(_) => {}
        }
        let read = async {
            let mut bytes = Vec::new();
            while let Some(frame) = self.body.frame().await {
                let frame = frame
                    .map_err(|cause| refusal::malformed(format!("the body breaks off: {cause}")))?;
                let data = frame.into_data().unwrap_or_default();
                self.permit.charge_bytes(data.len())?;
                bytes.extend_from_slice(&data);
            }
            Ok(bytes)
        };
        let late = |_| {
            Refusal::new(StatusCode::GATEWAY_TIMEOUT, "timeout", "the body did not arrive in time")
        };
        timeout(BODY_TIME, read).await.map_err(late)?
    }

    /// Checks that the bytes are one or more whole operations or rows, and returns each as so many words.
    fn widen(&self, bytes: &[u8], words: usize) -> Result<Vec<u64>, Refusal> {
        match !bytes.is_empty() && bytes.len().is_multiple_of(self.version.bytes(self.size, words))
        {
            true => Ok(self.version.widen(self.size, words, bytes)),
            false => Err(self.no_operations(words)),
        }
    }

    fn no_operations(&self, words: usize) -> Refusal {
        let each = self.version.bytes(self.size, words);
        refusal::malformed(format!("the body has no whole operations of {each} bytes"))
    }

    async fn submit(self, attempt: Attempt, work: Work) -> Outcome {
        Ok((BINARY, self.service.inbox.submit(attempt, self.since, self.caller, work).await?))
    }
}

fn name(digits: &str) -> Result<[u8; 16], Refusal> {
    let mut id = [0; 16];
    hex::decode_to_slice(digits, &mut id)
        .map_err(|_| refusal::malformed("the name of a load or an export is 32 hex digits"))?;
    Ok(id)
}

fn row(digits: &str) -> Result<usize, Refusal> {
    digits.parse().map_err(|_| refusal::malformed("the row is no number"))
}

pub(super) fn wrong_method() -> Refusal {
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", "this route takes another method")
}
