//! A running server: its HTTPS side, and a thread that runs one session with the other two servers
//! after another.

use std::fs::File;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use veilram_channels::{Options, PeerConnector};
use veilram_error::{Error, ErrorKind, Result};

use crate::folder::ServerFolder;
use crate::http::Listener;
use crate::options::ServeOptions;
use crate::service::{Event, Service};
use crate::session;

/// How long one try to connect waits for a missing or silent server, before the log names it.
const MEETING_TIMEOUT: Duration = Duration::from_secs(3);
/// How long to wait after a failure that connecting again is unlikely to mend, such as a full disk.
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(2);
/// How long a stopping server waits for its session. It is safe to cut a snapshot off, because an
/// unfinished file never counts.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// One of a table's three servers. It stops when it is dropped.
pub struct Server {
    service: Arc<Service>,
    listener: Listener,
    sessions: JoinHandle<()>,
}

impl Server {
    /// Starts to listen for clients, and to look for the other two servers.
    pub fn start(
        folder: ServerFolder,
        options: &ServeOptions,
        report: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self> {
        let lock = wait_for_lock(&folder)?;
        // A damaged list of clients has to stop the server now, while the operator is looking.
        folder.tokens()?;
        let connector = PeerConnector::open(
            folder.peers.clone(),
            folder.identity.clone(),
            // One more connection serves the snapshots.
            Options { threads: options.peers.threads.max(1) + 1, ..options.peers.clone() },
        )?;
        let service = Arc::new(Service::new(folder, lock, Box::new(report)));
        let listener = Listener::start(service.clone(), options)?;
        let own = service.clone();
        let sessions = std::thread::Builder::new().spawn(move || run_sessions(&own, &connector));
        let sessions = sessions.map_err(|cause| Error::io("cannot start a thread", cause))?;
        Ok(Self { service, listener, sessions })
    }

    /// Returns the address at which the server listens for clients.
    pub fn address(&self) -> SocketAddr {
        self.listener.server.address
    }

    /// Reads the certificate for browsers again. If that fails, the old one stays.
    pub fn reload_certificate(&self) -> Result<()> {
        self.listener.certificates.reload()
    }

    /// Asks the server to stop after its current batch.
    pub fn stop(&self) {
        self.service.stop.store(true, Ordering::Relaxed);
    }

    /// Whether the folder has got other peers or another key, with which a new server has to be started.
    pub fn is_replaced(&self) -> bool {
        let folder = &self.service.folder;
        ServerFolder::open(&folder.path)
            .is_ok_and(|now| now.peers.to_toml() != folder.peers.to_toml())
    }

    /// Whether the server has ended by itself, which only a bug makes it do.
    pub fn has_failed(&self) -> bool {
        self.sessions.is_finished()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
        let start = Instant::now();
        while !self.sessions.is_finished() && start.elapsed() < STOP_TIMEOUT {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

/// Takes the folder's lock. It tries for a second, because `status` or a process that is just
/// ending may hold the lock for a moment.
fn wait_for_lock(folder: &ServerFolder) -> Result<File> {
    for _ in 0..20 {
        match folder.try_lock()? {
            Some(lock) => return Ok(lock),
            None => std::thread::sleep(Duration::from_millis(50)),
        }
    }
    Err(Error::invalid(format!("{} is being served already", folder.path.display())))
}

fn run_sessions(service: &Arc<Service>, connector: &PeerConnector) {
    let mut last_cause = String::new();
    let is_stopped = || service.stop.load(Ordering::Relaxed);
    while !is_stopped() {
        let meeting = connector.meet(MEETING_TIMEOUT, &service.stop);
        let error = meeting.map_or_else(|error| error, |net| session::run(service, net));
        let why = error.to_string();
        let was_serving = service.inbox.size().is_ok();
        service.inbox.close(&why);
        // A cause that persists is reported once, and not at every try.
        if !is_stopped() && (was_serving || why != last_cause) {
            (service.report)(Event::Note(format!("not serving: {why}")));
        }
        last_cause = why;
        let start = Instant::now();
        while error.kind() != ErrorKind::Unreachable
            && start.elapsed() < PAUSE_AFTER_FAULT
            && !is_stopped()
        {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}
