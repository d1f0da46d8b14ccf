//! The HTTPS side of a server, which accepts the clients' connections and answers their requests.

mod certificates;
mod connections;
mod limits;
mod routes;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use veilram_error::{Error, Result};
use veilram_tls::{ACCEPT_PAUSE, AcceptWarnings, widen_backlog};

use crate::options::ServeOptions;
use crate::service::{Event, Service};
use certificates::Certificates;
use connections::{LastUse, OpenConnections};
use routes::Routes;

const MAX_CONNECTIONS: u64 = 4096;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const IDLE_TIME: Duration = Duration::from_secs(120);
const BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct Listener {
    pub address: SocketAddr,
    pub certificates: Arc<Certificates>,
    _runtime: Runtime,
}

impl Listener {
    pub fn start(service: Arc<Service>, options: &ServeOptions) -> Result<Self> {
        let certificates = Arc::new(Certificates::new(&service.folder, options)?);
        let acceptor = TlsAcceptor::from(certificates.clone().config()?);
        let wanted =
            options.listen.as_deref().unwrap_or(service.folder.client_address()).to_owned();
        let routes = Arc::new(Routes::new(service.clone(), options)?);
        let start = || {
            // Half of the cores are left to the session, which runs the protocol.
            let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get() / 2);
            let runtime = Builder::new_multi_thread()
                .worker_threads(threads.clamp(1, 4))
                .enable_all()
                .build()?;
            let listener = widen_backlog(runtime.block_on(TcpListener::bind(&wanted))?)?;
            let address = listener.local_addr()?;
            runtime.spawn(accept(listener, acceptor, routes, service));
            Ok(Self { address, certificates, _runtime: runtime })
        };
        start().map_err(|cause| Error::io(format!("cannot listen at {wanted}"), cause))
    }
}

/// Accepts connections for ever. At the limit, each new one closes an old one.
async fn accept(
    listener: TcpListener,
    acceptor: TlsAcceptor,
    routes: Arc<Routes>,
    service: Arc<Service>,
) {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let room = MAX_CONNECTIONS.min(files / 4);
    let mut warnings = AcceptWarnings::default();
    let warn = |warning: Option<String>| {
        if let Some(warning) = warning {
            (service.report)(Event::Note(warning));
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
    acceptor: TlsAcceptor,
    routes: Arc<Routes>,
    last_use: Arc<LastUse>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    // The connection works without this too, if more slowly.
    let _ = socket.set_nodelay(true);
    let stream = timeout(HANDSHAKE_TIME, acceptor.accept(socket)).await??;
    let respond = |request| async { Ok::<_, Infallible>(routes.respond(request, &last_use).await) };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).max_buf_size(BUFFER_BYTES);
    Ok(http.serve_connection(TokioIo::new(stream), service_fn(respond)).await?)
}
