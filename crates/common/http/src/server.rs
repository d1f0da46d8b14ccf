//! Accepting connections, and handing their requests to the routes.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, getrlimit};
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use veilram_error::{Error, Result};
use veilram_tls::{ACCEPT_PAUSE, AcceptWarnings, widen_backlog};

use crate::connections::{LastUse, OpenConnections};

const MAX_CONNECTIONS: u64 = 4096;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const IDLE_TIME: Duration = Duration::from_secs(120);
const BUFFER_BYTES: usize = 64 << 10;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// What a server answers.
pub trait Routes: Send + Sync + 'static {
    /// The type of the answers' bodies.
    type Body: Body<Data = Bytes, Error: Into<Failure>> + Send + 'static;

    /// Answers a request, and renews `last_use` if the request comes from a known client.
    fn respond(
        &self,
        request: Request<Incoming>,
        last_use: &LastUse,
    ) -> impl Future<Output = Response<Self::Body>> + Send;

    /// Tells the operator that the server is short of something.
    fn warn(&self, warning: String) {
        tracing::warn!("{warning}");
    }
}

/// A server, which runs until it is dropped.
pub struct Server {
    /// Where it listens.
    pub address: SocketAddr,
    _runtime: Runtime,
}

impl Server {
    /// Starts to listen at `HOST:PORT`.
    pub fn start(
        listen: &str,
        tls: Option<Arc<ServerConfig>>,
        routes: impl Routes,
    ) -> Result<Self> {
        let start = || {
            // Half of the cores are left to the threads that run the protocol.
            let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get() / 2);
            let runtime = Builder::new_multi_thread()
                .worker_threads(threads.clamp(1, 4))
                .enable_all()
                .build()?;
            let listener = widen_backlog(runtime.block_on(TcpListener::bind(listen))?)?;
            let address = listener.local_addr()?;
            runtime.spawn(accept(listener, tls.map(TlsAcceptor::from), Arc::new(routes)));
            Ok(Self { address, _runtime: runtime })
        };
        start().map_err(|cause: std::io::Error| match cause.kind() {
            std::io::ErrorKind::InvalidInput => {
                Error::invalid(format!("{listen:?} is not HOST:PORT"))
            }
            _ => Error::io(format!("cannot listen at {listen}"), cause),
        })
    }
}

/// Accepts connections for ever. At the limit, each new one closes an old one.
async fn accept(listener: TcpListener, acceptor: Option<TlsAcceptor>, routes: Arc<impl Routes>) {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let room = MAX_CONNECTIONS.min(files / 4);
    let mut warnings = AcceptWarnings::default();
    let warn = |warning: Option<String>| {
        if let Some(warning) = warning {
            routes.warn(warning);
        }
    };
    let mut open = OpenConnections::default();
    loop {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(cause) if cause.kind() == std::io::ErrorKind::ConnectionAborted => continue,
            Err(cause) => {
                warn(warnings.about_failure(&cause));
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        if open.count() as u64 >= room {
            if room < MAX_CONNECTIONS {
                warn(warnings.about_limit(room as usize));
            }
            open.close_idlest();
        }
        let last_use = Arc::<LastUse>::default();
        let serving = serve(socket, acceptor.clone(), routes.clone(), last_use.clone());
        // A failure concerns this client alone, and anybody can cause one. So it is traced, but is
        // kept out of the operator's log.
        open.spawn(last_use, async {
            if let Err(error) = serving.await {
                tracing::debug!(%error, "a client's connection failed");
            }
        });
    }
}

/// Answers the requests of one connection until it ends.
async fn serve(
    socket: TcpStream,
    acceptor: Option<TlsAcceptor>,
    routes: Arc<impl Routes>,
    last_use: Arc<LastUse>,
) -> Result<(), Failure> {
    // The connection works without this too, if more slowly.
    let _ = socket.set_nodelay(true);
    let respond = |request| async { Ok::<_, Infallible>(routes.respond(request, &last_use).await) };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).max_buf_size(BUFFER_BYTES);
    let Some(acceptor) = acceptor else {
        return Ok(http.serve_connection(TokioIo::new(socket), service_fn(respond)).await?);
    };
    let stream = timeout(HANDSHAKE_TIME, acceptor.accept(socket)).await??;
    Ok(http.serve_connection(TokioIo::new(stream), service_fn(respond)).await?)
}
