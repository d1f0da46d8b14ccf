//! The open connections of clients, and the choice of the one that has to make room.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::task::{self, AbortHandle, JoinSet};

/// Counts the valid requests of all connections, which puts them in order.
static USES: AtomicU64 = AtomicU64::new(1);

/// The number of the last request in which a connection showed a valid token. It is zero while the
/// connection is anonymous.
#[derive(Default)]
pub struct LastUse(AtomicU64);

impl LastUse {
    /// Notes that the connection has just shown a valid token.
    pub fn renew(&self) {
        self.0.store(USES.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
    }

    fn number(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    fn is_anonymous(&self) -> bool {
        self.number() == 0
    }
}

struct Connection {
    /// How many connections were accepted before this one.
    number: u64,
    last_use: Arc<LastUse>,
    task: AbortHandle,
}

#[derive(Default)]
pub(super) struct OpenConnections {
    tasks: JoinSet<()>,
    by_task: HashMap<task::Id, Connection>,
    accepted: u64,
}

impl OpenConnections {
    pub fn spawn(
        &mut self,
        last_use: Arc<LastUse>,
        serving: impl Future<Output = ()> + Send + 'static,
    ) {
        let task = self.tasks.spawn(serving);
        self.by_task.insert(task.id(), Connection { number: self.accepted, last_use, task });
        self.accepted += 1;
    }

    /// Forgets the connections that have ended, and counts the rest.
    pub fn count(&mut self) -> usize {
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            self.by_task.remove(&ended.map_or_else(|failure| failure.id(), |(id, ())| id));
        }
        self.by_task.len()
    }

    /// Closes the connection that has least recently shown a valid token.
    ///
    /// Anonymous connections are spared while they are fewer than a quarter, so that a new client
    /// has time to show its token. Beyond that they go first, so that a flood only displaces
    /// itself.
    pub fn close_idlest(&mut self) {
        let anonymous = self.by_task.values().filter(|open| open.last_use.is_anonymous()).count();
        let spares_anonymous = anonymous < self.by_task.len() / 4;
        let rank = |open: &&Connection| {
            (spares_anonymous && open.last_use.is_anonymous(), open.last_use.number(), open.number)
        };
        let idlest = self.by_task.values().min_by_key(rank).map(|open| open.task.id());
        if let Some(connection) = idlest.and_then(|id| self.by_task.remove(&id)) {
            connection.task.abort();
        }
    }
}
