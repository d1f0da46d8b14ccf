//! Sending one HTTPS request to each of the three servers, all at once.

use std::fmt::Display;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use veilram_channels::Peer;
use veilram_error::{Error, ErrorKind, Remedy, Result};
use veilram_tls::PublicKey;

use super::failure::CallError;
use crate::format::{BODY_LIMIT, ErrorBody, PINNED_NAME, Position, SINCE_HEADER};

/// How long a server has to answer a question about its health.
const PROBE_TIME: Duration = Duration::from_secs(2);
/// How often a call waits for its timeout again, because the servers are only busy.
const MAX_EXTENSIONS: usize = 20;

pub(super) type Connection = SendRequest<Full<Bytes>>;

/// An HTTP request without its body. It is the same for all three servers.
#[derive(Clone)]
pub(super) struct RequestHead<'a> {
    pub method: Method,
    pub path: &'a str,
    pub since: Option<Position>,
}

impl<'a> RequestHead<'a> {
    pub fn new(method: Method, path: &'a str) -> Self {
        Self { method, path, since: None }
    }
}

/// One server as the client knows it: its address, its key, and the token for it.
pub(crate) struct Endpoint {
    pub address: String,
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
        let tls = super::pin::config(key)
            .map_err(|cause| Error::other(cause.to_string()).with_source(cause))?;
        Ok(Self { address: address.into(), key, host, token, tls })
    }

    pub fn error(&self, kind: ErrorKind, what: impl Display) -> Error {
        Error::new(kind, format!("the server at {} {what}", self.address))
    }

    fn lost(&self, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
        self.error(
            ErrorKind::Unreachable,
            format!("cannot be reached ({cause}); check that it runs"),
        )
        .with_source(cause)
    }

    async fn connect(&self) -> Result<Connection, CallError> {
        let socket = TcpStream::connect(&self.address).await.map_err(|cause| self.lost(cause))?;
        socket.set_nodelay(true).map_err(|cause| self.lost(cause))?;
        let name = PINNED_NAME.try_into().expect("it is a name");
        let stream = TlsConnector::from(self.tls.clone()).connect(name, socket).await.map_err(|cause| {
            match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => {
                    let what = "has another key than the listed one, so nothing was sent to it; if its operator has \
                                announced a new key, put that in client.toml";
                    CallError::OtherKey(self.error(ErrorKind::Unauthorized, what).with_source(cause))
                }
                _ => self.lost(cause).into(),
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
        head: &RequestHead<'_>,
        body: Vec<u8>,
    ) -> Result<Bytes, CallError> {
        let (status, body) = self.send(kept, head, body).await?;
        if status == StatusCode::OK { Ok(body) } else { Err(self.refusal(status.as_u16(), &body)) }
    }

    /// Returns the server's answer, whatever its status.
    pub(super) async fn send(
        &self,
        kept: &mut Option<Connection>,
        head: &RequestHead<'_>,
        body: Vec<u8>,
    ) -> Result<(StatusCode, Bytes), CallError> {
        let connection = match kept {
            Some(connection) => connection,
            None => kept.insert(self.connect().await?),
        };
        let mut request =
            Request::builder().method(&head.method).uri(head.path).header(header::HOST, &self.host);
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, token);
        }
        if let Some(Position(since)) = head.since {
            request = request.header(SINCE_HEADER, since);
        }
        let request = request.body(body.into()).expect("the path and the headers are valid");
        connection.ready().await.map_err(|cause| self.lost(cause))?;
        let response = connection.send_request(request).await.map_err(|cause| self.lost(cause))?;
        let status = response.status();
        let body = Limited::new(response.into_body(), BODY_LIMIT).collect().await;
        let body = body.map_err(|cause| self.lost(std::io::Error::other(cause)))?.to_bytes();
        Ok((status, body))
    }

    fn refusal(&self, status: u16, body: &[u8]) -> CallError {
        let said: ErrorBody = serde_json::from_slice(body).unwrap_or_default();
        let error = |kind| self.error(kind, format!("says: {:.500} ({status})", said.error));
        match status {
            400 | 413 => error(ErrorKind::InvalidInput).into(),
            401 | 403 => error(ErrorKind::Unauthorized).into(),
            404 if said.error == "there is no such route" => self
                .error(ErrorKind::Other, "runs an older Veilram; its operator has to upgrade")
                .into(),
            409 => CallError::TooOld(error(ErrorKind::Unreachable)),
            410 => CallError::RowsGone(error(ErrorKind::Unreachable)),
            429 | 502..=504 => error(ErrorKind::Unreachable).into(),
            507 => error(ErrorKind::Full).into(),
            _ => error(ErrorKind::Other).into(),
        }
    }

    /// Says why the server gives no answer at all. One that only waits for another has no trouble of its own.
    pub(super) async fn trouble(&self) -> Option<String> {
        let head = RequestHead::new(Method::GET, "/healthz");
        match timeout(PROBE_TIME, self.send(&mut None, &head, Vec::new())).await {
            Ok(answer) => answer.err().map(|failure| failure.into_error().to_string()),
            Err(_) => Some(self.silent().to_string()),
        }
    }

    fn silent(&self) -> Error {
        self.error(ErrorKind::Unreachable, "is silent; check that it runs")
    }

    /// Asks on a new connection whether the server is serving.
    async fn probe(&self) -> Result<()> {
        let head = RequestHead::new(Method::GET, "/healthz");
        let Ok(answer) = timeout(PROBE_TIME, self.call(&mut None, &head, Vec::new())).await else {
            return Err(self.silent().with_remedy(Remedy::RaiseTimeout));
        };
        answer.map(drop).map_err(CallError::into_error)
    }
}

/// A connection to each server, for one thread at a time. After an error the set must be dropped,
/// because a request may be left half sent.
pub(super) struct ConnectionSet {
    /// This is `None` only during the drop.
    runtime: Option<Runtime>,
    connections: [Option<Connection>; 3],
}

impl ConnectionSet {
    pub fn new() -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime =
            runtime.map_err(|cause| Error::io("cannot prepare for the network", cause))?;
        Ok(Self { runtime: Some(runtime), connections: Default::default() })
    }

    /// Sends each server its body, and returns the three answers.
    ///
    /// A large table pauses for a load, so this waits beyond `time_limit` as long as all
    /// three servers say that they serve. But a reused connection may have been dropped on the way
    /// without notice. In that case the result is `None`, and the caller tries again on new ones.
    pub fn call(
        &mut self,
        servers: &[Endpoint],
        head: &RequestHead<'_>,
        bodies: [Vec<u8>; 3],
        time_limit: Duration,
    ) -> Result<Option<Vec<Bytes>>, CallError> {
        let is_reused = self.connections.iter().any(Option::is_some);
        let calls = servers.iter().zip(&mut self.connections).zip(bodies);
        let calls = try_join_all(calls.map(|((server, kept), body)| server.call(kept, head, body)));
        self.runtime.as_ref().expect("it is there until the drop").block_on(async {
            let mut calls = pin!(calls);
            for _ in 0..MAX_EXTENSIONS {
                if let Ok(answers) = timeout(time_limit, &mut calls).await {
                    return answers.map(Some);
                }
                try_join_all(servers.iter().map(|server| server.probe())).await?;
                if is_reused {
                    return Ok(None);
                }
            }
            let error = Error::new(
                ErrorKind::Unreachable,
                "the servers run, but have not answered; try again",
            );
            Err(error.with_remedy(Remedy::RaiseTimeout).into())
        })
    }
}

impl Drop for ConnectionSet {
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
    Ok(ConnectionSet::new()?
        .runtime
        .as_ref()
        .is_some_and(|runtime| runtime.block_on(endpoint.probe()).is_ok()))
}
