//! One HTTPS request to each server, all at once.

use std::fmt::Display;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use veilram_channels::Peer;
use veilram_error::{Error, ErrorKind, Result};
use veilram_tls::PublicKey;

use crate::format::{BODY_LIMIT, PINNED_NAME, SINCE_HEADER};

/// How long a server has to say that it is only busy.
const PROBE_TIME: Duration = Duration::from_secs(2);

type Connection = SendRequest<Full<Bytes>>;

/// What a request says, but for its body.
#[derive(Clone)]
pub(super) struct Head<'a> {
    pub method: Method,
    pub path: &'a str,
    pub since: Option<u64>,
}

impl<'a> Head<'a> {
    pub fn new(method: Method, path: &'a str) -> Self {
        Self { method, path, since: None }
    }
}

/// A server. What is worth another attempt fails as `Unreachable`.
pub(crate) struct Endpoint {
    address: String,
    pub key: PublicKey,
    host: HeaderValue,
    token: Option<HeaderValue>,
    tls: Arc<ClientConfig>,
}

impl Endpoint {
    pub fn new(address: &str, key: PublicKey, token: Option<HeaderValue>) -> Result<Self> {
        let host =
            HeaderValue::from_str(address).ok().filter(|_| veilram_tls::is_host_and_port(address));
        let host = host
            .ok_or_else(|| Error::invalid(format!("the address {address:?} is not HOST:PORT")))?;
        let tls = super::pin::config(key).map_err(|cause| Error::other(cause.to_string()))?;
        Ok(Self { address: address.into(), key, host, token, tls })
    }

    pub fn error(&self, kind: ErrorKind, what: impl Display) -> Error {
        Error::new(kind, format!("the server at {} {what}", self.address))
    }

    fn lost(&self, cause: impl Display) -> Error {
        self.error(
            ErrorKind::Unreachable,
            format!("cannot be reached ({cause}); check that it runs"),
        )
    }

    async fn connect(&self) -> Result<Connection> {
        let socket = TcpStream::connect(&self.address).await.map_err(|cause| self.lost(cause))?;
        socket.set_nodelay(true).map_err(|cause| self.lost(cause))?;
        let name = PINNED_NAME.try_into().expect("it is a name");
        let stream =
            TlsConnector::from(self.tls.clone()).connect(name, socket).await.map_err(|cause| {
                match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
                    Some(rustls::Error::InvalidCertificate(_)) => self.error(
                        ErrorKind::Unauthorized,
                        "has another key than the listed one, so nothing was sent to it",
                    ),
                    _ => self.lost(cause),
                }
            })?;
        let (connection, traffic) =
            http1::handshake(TokioIo::new(stream)).await.map_err(|cause| self.lost(cause))?;
        tokio::spawn(traffic);
        Ok(connection)
    }

    async fn call(
        &self,
        kept: &mut Option<Connection>,
        head: &Head<'_>,
        body: Vec<u8>,
    ) -> Result<Bytes> {
        let connection = match kept {
            Some(connection) => connection,
            None => kept.insert(self.connect().await?),
        };
        let mut request =
            Request::builder().method(&head.method).uri(head.path).header(header::HOST, &self.host);
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, token);
        }
        if let Some(since) = head.since {
            request = request.header(SINCE_HEADER, since);
        }
        let request = request.body(body.into()).expect("the path and the headers are valid");
        connection.ready().await.map_err(|cause| self.lost(cause))?;
        let response = connection.send_request(request).await.map_err(|cause| self.lost(cause))?;
        let status = response.status().as_u16();
        let body = Limited::new(response.into_body(), BODY_LIMIT).collect().await;
        let body = body.map_err(|cause| self.lost(cause))?.to_bytes();
        let kind = match status {
            200 => return Ok(body),
            400 | 413 => ErrorKind::InvalidInput,
            401 | 403 => ErrorKind::Unauthorized,
            409 => ErrorKind::AlreadyExists,
            410 => ErrorKind::NotFound,
            429 | 502..=504 => ErrorKind::Unreachable,
            507 => ErrorKind::Full,
            _ => ErrorKind::Other,
        };
        let said = serde_json::from_slice::<serde_json::Value>(&body).unwrap_or_default();
        let said: String = said["error"].as_str().unwrap_or_default().chars().take(500).collect();
        Err(self.error(kind, format!("says: {said} ({status})")))
    }

    async fn probe(&self, within: Duration) -> Result<()> {
        let answer =
            timeout(within, self.call(&mut None, &Head::new(Method::GET, "/healthz"), Vec::new()))
                .await;
        answer
            .unwrap_or_else(|_| {
                Err(self.error(
                    ErrorKind::Unreachable,
                    "is silent; check that it runs, or raise --timeout",
                ))
            })
            .map(drop)
    }
}

/// Connections for one thread at a time. After an error it is of no further use.
pub(super) struct Link {
    runtime: Option<Runtime>,
    connections: [Option<Connection>; 3],
}

impl Link {
    pub fn new() -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime =
            runtime.map_err(|cause| Error::io("cannot prepare for the network", cause))?;
        Ok(Self { runtime: Some(runtime), connections: Default::default() })
    }

    /// Waits beyond `patience` as long as all three say that they serve, since a large table
    /// pauses for its snapshots. But a connection that has lain idle may have been dropped on the
    /// way without a word, so that gives `None`.
    pub fn call(
        &mut self,
        servers: &[Endpoint],
        head: &Head<'_>,
        bodies: [Vec<u8>; 3],
        patience: Duration,
    ) -> Result<Option<Vec<Bytes>>> {
        let has_lain_idle = self.connections.iter().any(Option::is_some);
        let calls = servers.iter().zip(&mut self.connections).zip(bodies);
        let calls = try_join_all(calls.map(|((server, kept), body)| server.call(kept, head, body)));
        self.runtime.as_ref().expect("it is there until the drop").block_on(async {
            let mut calls = pin!(calls);
            for _ in 0..MAX_EXTENSIONS {
                if let Ok(answers) = timeout(patience, &mut calls).await {
                    return answers.map(Some);
                }
                try_join_all(servers.iter().map(|server| server.probe(PROBE_TIME))).await?;
                if has_lain_idle {
                    return Ok(None);
                }
            }
            Err(Error::new(
                ErrorKind::Unreachable,
                "the servers run, but have not answered; raise --timeout",
            ))
        })
    }
}

/// How often a request is given its patience again.
const MAX_EXTENSIONS: usize = 20;

impl Drop for Link {
    /// A name that is still being looked up must not hold up the caller.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Whether a server answers, and serves together with the other two.
pub fn is_healthy(server: &Peer) -> Result<bool> {
    let endpoint = Endpoint::new(
        server.client_address.as_deref().unwrap_or_default(),
        server.public_key,
        None,
    )?;
    Ok(Link::new()?
        .runtime
        .as_ref()
        .is_some_and(|runtime| runtime.block_on(endpoint.probe(PROBE_TIME)).is_ok()))
}
