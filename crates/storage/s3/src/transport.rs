//! HTTP for `object_store`, with a limit on silence and on the size of an answer.
//!
//! A request that has been silent for a third of the timeout is sent again on another connection,
//! and the first answer counts. The earlier try stays open, so a server that is merely slow still
//! has the whole timeout. A transfer that moves is not silent, however long it takes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::{self, FuturesUnordered, StreamExt};
use http_body_util::BodyExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService,
};
use parking_lot::Mutex;
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Certificate, Method};
use url::Url;
use veilram_error::{Error, Result};

use crate::answer;
use crate::failure::Failure;
use crate::message::{Request, Response};

/// How many tries of one request may be open at once.
const MAX_TRIES: u32 = 3;
/// An upload shows progress whenever this much has gone to the socket.
const UPLOAD_STEP: usize = 32 << 10;
/// A download shows progress whenever this much has come, so a trickle counts as silence.
const DOWNLOAD_STEP: usize = 4 << 10;
/// The limit for every answer that is not an object. A page of a listing has about 1 MiB at most.
const MAX_DOCUMENT_SIZE: usize = 16 << 20;

/// Says, in a request's extensions, how many bytes of the object are wanted at most.
#[derive(Clone, Copy)]
pub(crate) struct Wanted(pub u64);

#[derive(Clone, Debug)]
pub(crate) struct Transport {
    client: reqwest::Client,
    timeout: Duration,
}

/// When one try last sent or received something.
#[derive(Clone)]
struct Progress(Arc<Mutex<Instant>>);

impl Progress {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    fn note(&self) {
        *self.0.lock() = Instant::now();
    }

    fn silence(&self) -> Duration {
        self.0.lock().elapsed()
    }
}

/// A part of an upload. The connection drops it once the socket has taken it.
struct UploadPart(Bytes, Progress);

impl AsRef<[u8]> for UploadPart {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for UploadPart {
    fn drop(&mut self) {
        self.1.note();
    }
}

impl Transport {
    /// Trusts `authorities` if they are given, and else the system's.
    pub fn new(authorities: Option<Vec<Certificate>>, timeout: Duration) -> Result<Self> {
        Self::build(reqwest::Client::builder(), authorities, timeout)
    }

    /// Returns a transport that uses no proxy, for the credentials of a container or an instance.
    pub fn direct(authorities: Option<Vec<Certificate>>, timeout: Duration) -> Result<Self> {
        Self::build(reqwest::Client::builder().no_proxy(), authorities, timeout)
    }

    fn build(
        builder: reqwest::ClientBuilder,
        authorities: Option<Vec<Certificate>>,
        timeout: Duration,
    ) -> Result<Self> {
        // The server is not trusted, so it may not send requests and their tokens elsewhere.
        let builder = builder.redirect(reqwest::redirect::Policy::none());
        let mut builder = builder.http1_only().user_agent("veilram");
        if let Some(authorities) = authorities {
            builder = builder.tls_certs_only(authorities);
        }
        let client = (builder.build())
            .map_err(|cause| Failure::of_connection("cannot set up TLS", cause))
            .map_err(|failure| Error::other(failure.to_string()).with_source(failure))?;
        Ok(Self { client, timeout })
    }

    /// Returns the whole answer, unless it is an error.
    pub async fn send(&self, request: &Request) -> Result<Response, Failure> {
        let interval = self.timeout / MAX_TRIES;
        let mut tries = FuturesUnordered::new();
        let mut clocks = Vec::<Progress>::new();
        loop {
            let silence = clocks.iter().map(Progress::silence).min().unwrap_or(interval);
            let mut wait = interval.saturating_sub(silence);
            // No more tries may start, so the request fails once the first has been silent for the
            // whole timeout and none of the others is moving.
            if clocks.len() == MAX_TRIES as usize {
                wait = wait.max(self.timeout.saturating_sub(clocks[0].silence()));
                if wait.is_zero() {
                    let server = server_name(&request.url);
                    let timeout = self.timeout;
                    return Err(Failure::Silent(format!("{server} was silent for {timeout:?}")));
                }
            } else if wait.is_zero() {
                let progress = Progress::new();
                clocks.push(progress.clone());
                tries.push(self.exchange(request, progress));
                wait = interval;
            }
            if let Ok(Some(outcome)) = tokio::time::timeout(wait, tries.next()).await {
                return answer::check(request, outcome?);
            }
        }
    }

    async fn exchange(&self, request: &Request, progress: Progress) -> Result<Response, Failure> {
        let broken = |cause| Failure::of_connection(&server_name(&request.url), cause);
        let mut outgoing = reqwest::Request::new(request.method.clone(), request.url.clone());
        *outgoing.headers_mut() = request.headers.clone();
        if request.method == Method::PUT || request.method == Method::POST {
            outgoing.headers_mut().insert(CONTENT_LENGTH, request.body.len().into());
        }
        if !request.body.is_empty() {
            *outgoing.body_mut() = Some(upload(request.body.clone(), progress.clone()));
        }
        let mut incoming = self.client.execute(outgoing).await.map_err(broken)?;
        progress.note();
        let status = incoming.status();
        let headers = std::mem::take(incoming.headers_mut());
        let wanted = request.wanted.filter(|_| status.is_success());
        let limit = wanted.unwrap_or(MAX_DOCUMENT_SIZE as u64);
        let mut body = Vec::new();
        // The body is read to its end if it can be, so that the connection can be used again.
        while body.len() as u64 <= limit
            && let Some(part) = incoming.chunk().await.map_err(broken)?
        {
            if body.len() % DOWNLOAD_STEP + part.len() >= DOWNLOAD_STEP {
                progress.note();
            }
            body.extend_from_slice(&part);
        }
        if wanted.is_none() && body.len() > MAX_DOCUMENT_SIZE {
            return Err(Failure::Lasting("an answer has more than 16 MiB".into()));
        }
        Ok(Response { status, headers, body })
    }
}

/// Names the server, without the parts of the URL that may hold a secret.
fn server_name(url: &Url) -> String {
    url.origin().ascii_serialization()
}

fn upload(body: Bytes, progress: Progress) -> reqwest::Body {
    let parts = (0..body.len()).step_by(UPLOAD_STEP).map(move |start| {
        let part = body.slice(start..body.len().min(start + UPLOAD_STEP));
        Ok::<_, Infallible>(Bytes::from_owner(UploadPart(part, progress.clone())))
    });
    reqwest::Body::wrap_stream(stream::iter(parts))
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = request.into_parts();
        let url = Url::parse(&head.uri.to_string())
            .map_err(|cause| Failure::Lasting(format!("its address is no URL: {cause}")))?;
        let request = Request {
            method: head.method,
            url,
            headers: head.headers,
            body: body.collect().await?.to_bytes(),
            wanted: head.extensions.get().map(|&Wanted(bytes)| bytes),
        };
        let Response { status, headers, body } = self.send(&request).await?;
        let mut response = HttpResponse::new(body.into());
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Ok(response)
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}
