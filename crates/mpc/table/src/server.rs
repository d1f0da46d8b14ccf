//! A running server: the HTTPS side, and a thread that meets the other two again and again.

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use veilram_channels::{Options, PeerConnector};
use veilram_error::{Error, ErrorKind, Result};

use crate::Folder;
use crate::folder::Gate;
use crate::http::{Listener, Loads, Metrics};
use crate::session::{self, Inbox};

/// How long one try to meet waits for a server that is missing or silent, before the log names it.
const MEETING_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a fault that meeting again is unlikely to mend is left alone.
const REST: Duration = Duration::from_secs(2);
/// How long a stopping server waits for its work. A snapshot that is cut off is only a draft.
const FAREWELL: Duration = Duration::from_secs(5);

/// How to serve.
#[derive(Clone)]
pub struct ServeOptions {
    /// Where to listen for clients, if not at the `client_address`.
    pub listen: Option<String>,
    /// How to reach the other servers.
    pub peers: Options,
    /// A certificate chain and its key, in PEM, for browsers.
    pub certificate: Option<[PathBuf; 2]>,
    /// The origins of pages that may call this server, or `*`.
    pub origins: Vec<String>,
    /// The operations a second that one client may make.
    pub rate_limit: u32,
}

impl Default for ServeOptions {
    fn default() -> Self {
        let (listen, peers, certificate, origins) = Default::default();
        Self { listen, peers, certificate, origins, rate_limit: 100_000 }
    }
}

/// What a server has to tell its operator. It never holds a key or a value.
pub enum Event {
    /// The three have met, for the first time or again, and take requests.
    Serving,
    /// Anything else.
    Note(String),
}

/// What the two sides of a server share.
pub(crate) struct Service {
    pub folder: Folder,
    pub gate: Gate,
    pub inbox: Inbox,
    pub loads: Loads,
    pub metrics: Metrics,
    /// How many operations the table has ever made.
    pub position: AtomicU64,
    pub stop: AtomicBool,
    pub report: Box<dyn Fn(Event) + Send + Sync>,
    _lock: File,
}

/// One of a table's three servers. It stops when it is dropped.
pub struct Server {
    service: Arc<Service>,
    listener: Listener,
    meetings: JoinHandle<()>,
}

impl Server {
    /// Starts to listen, and to look for the other two.
    pub fn start(
        folder: Folder,
        options: &ServeOptions,
        report: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self> {
        let lock = wait_for_lock(&folder)?;
        folder.tokens()?;
        let connector = PeerConnector::open(
            folder.peers.clone(),
            folder.identity.clone(),
            options.peers.clone(),
        )?;
        let service = Arc::new(Service {
            gate: Gate::new(&folder),
            folder,
            inbox: Inbox::new(),
            loads: Loads::default(),
            metrics: Metrics::new(),
            position: AtomicU64::default(),
            stop: AtomicBool::new(false),
            report: Box::new(report),
            _lock: lock,
        });
        let (listener, own) = (Listener::start(service.clone(), options)?, service.clone());
        let meetings = std::thread::Builder::new().spawn(move || keep_meeting(&own, &connector));
        let meetings = meetings.map_err(|cause| Error::io("cannot start a thread", cause))?;
        Ok(Self { service, listener, meetings })
    }

    /// Where it listens for clients.
    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// Reads the certificate for browsers again. If that fails, the old one stays.
    pub fn reload_certificate(&self) -> Result<()> {
        self.listener.certificates.reload()
    }

    /// Asks it to stop after the batch that it is at.
    pub fn stop(&self) {
        self.service.stop.store(true, Ordering::Relaxed);
    }

    /// Whether it has ended by itself, which only a bug makes it do.
    pub fn has_failed(&self) -> bool {
        self.meetings.is_finished()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
        let start = Instant::now();
        while !self.meetings.is_finished() && start.elapsed() < FAREWELL {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

/// A look by `status`, or a process that is just ending, holds the lock for a moment.
fn wait_for_lock(folder: &Folder) -> Result<File> {
    for _ in 0..20 {
        match folder.try_lock()? {
            Some(lock) => return Ok(lock),
            None => std::thread::sleep(Duration::from_millis(50)),
        }
    }
    Err(Error::invalid(format!("{} is being served already", folder.path.display())))
}

fn keep_meeting(service: &Service, connector: &PeerConnector) {
    let (mut last, is_stopped) = (String::new(), || service.stop.load(Ordering::Relaxed));
    while !is_stopped() {
        let meeting = connector.meet(MEETING_TIMEOUT, &service.stop);
        let error = meeting.map_or_else(|error| error, |net| session::run(service, net));
        let (why, was_serving) = (error.to_string(), service.inbox.size().is_ok());
        service.inbox.close(&why);
        if !is_stopped() && (was_serving || why != last) {
            (service.report)(Event::Note(format!("not serving: {why}")));
        }
        last = why;
        let start = Instant::now();
        while error.kind() != ErrorKind::Unreachable && start.elapsed() < REST && !is_stopped() {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}
