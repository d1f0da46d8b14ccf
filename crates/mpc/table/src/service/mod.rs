//! The state that the two sides of a server share. `http` puts the clients' requests in, and
//! `session` takes them out and answers them.

mod exports;
mod inbox;
mod loads;
mod metrics;
pub(crate) mod refusal;

use std::fs::File;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::folder::{Authenticator, ServerFolder};
use crate::format::Position;
use exports::Exports;
use inbox::Inbox;
pub(crate) use inbox::{MAX_PROPOSAL, Part, Work};
use loads::StagedLoads;
pub(crate) use metrics::Metrics;

/// What a server has to tell its operator. It never holds a key or a value.
pub enum Event {
    /// The three servers have connected, for the first time or again, and take requests.
    Serving,
    /// A line for the log.
    Note(String),
}

type Reporter = Box<dyn Fn(Event) + Send + Sync>;

pub(crate) struct Service {
    pub folder: ServerFolder,
    pub authenticator: Authenticator,
    pub inbox: Inbox,
    pub loads: StagedLoads,
    pub exports: Exports,
    pub metrics: Metrics,
    pub stop: AtomicBool,
    pub report: Reporter,
    position: AtomicU64,
    /// The folder stays locked for as long as either side can still write to it.
    _lock: File,
}

impl Service {
    pub fn new(folder: ServerFolder, lock: File, report: Reporter) -> Self {
        Self {
            authenticator: Authenticator::new(&folder),
            folder,
            inbox: Inbox::new(),
            loads: StagedLoads::default(),
            exports: Exports::default(),
            metrics: Metrics::new(),
            stop: AtomicBool::new(false),
            report,
            position: AtomicU64::default(),
            _lock: lock,
        }
    }

    /// Returns the table's position as of the latest round.
    pub fn position(&self) -> Position {
        Position(self.position.load(Ordering::Relaxed))
    }

    pub fn set_position(&self, position: Position) {
        self.position.store(position.0, Ordering::Relaxed);
    }
}
