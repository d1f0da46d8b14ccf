//! The HTTPS side of a server: accepting connections, and keeping their number bounded.

mod certificates;
mod limits;
mod loads;
mod metrics;
mod refusal;
mod routes;

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use veilram_error::{Error, Result};
use veilram_tls::{ACCEPT_PAUSE, AcceptWarnings, widen_backlog};

use crate::server::Service;
use crate::{Event, ServeOptions};
use certificates::Certificates;
pub(crate) use loads::Loads;
pub(crate) use metrics::Metrics;
pub(crate) use refusal::Refusal;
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
            // The protocol needs a core of its own.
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

/// Beyond the limit, the connection goes that has least recently shown a valid token. Those that
/// have shown none keep a quarter of the room, and beyond that only push each other out.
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
    let (mut tasks, mut open) = (JoinSet::new(), HashMap::new());
    for number in 0u64.. {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(cause) if cause.kind() == std::io::ErrorKind::ConnectionAborted => continue,
            Err(cause) => {
                warn(warnings.about_failure(&cause));
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        while let Some(ended) = tasks.try_join_next_with_id() {
            open.remove(&ended.map_or_else(|failure| failure.id(), |(id, ())| id));
        }
        if open.len() as u64 >= room {
            if room < MAX_CONNECTIONS {
                warn(warnings.about_limit(room as usize));
            }
            let is_stranger = |used: &AtomicU64| used.load(Ordering::Relaxed) == 0;
            let strangers =
                open.values().filter(|(_, used, _): &&(_, Arc<AtomicU64>, _)| is_stranger(used));
            let spares_strangers = strangers.count() < open.len() / 4;
            let rank = |(_, (number, used, _)): &(_, &(u64, Arc<AtomicU64>, _))| {
                (spares_strangers && is_stranger(used), used.load(Ordering::Relaxed), *number)
            };
            let idlest = open.iter().min_by_key(rank).map(|(id, _)| *id);
            idlest
                .and_then(|id| open.remove(&id))
                .inspect(|(.., task): &(_, _, tokio::task::AbortHandle)| task.abort());
        }
        let used = Arc::new(AtomicU64::new(0));
        let task = tasks.spawn(converse(socket, acceptor.clone(), routes.clone(), used.clone()));
        open.insert(task.id(), (number, used, task));
    }
}

/// Whatever goes wrong here concerns this client alone.
async fn converse(
    socket: TcpStream,
    acceptor: TlsAcceptor,
    routes: Arc<Routes>,
    used: Arc<AtomicU64>,
) {
    let _ = socket.set_nodelay(true);
    let Ok(Ok(stream)) = timeout(HANDSHAKE_TIME, acceptor.accept(socket)).await else { return };
    let respond = |request| async { Ok::<_, Infallible>(routes.respond(request, &used).await) };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).max_buf_size(BUFFER_BYTES);
    let _ = http.serve_connection(TokioIo::new(stream), service_fn(respond)).await;
}
