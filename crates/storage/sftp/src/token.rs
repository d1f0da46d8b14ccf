//! The holder's token, which is named `OWNER.MILLISECONDS.NUMBER`.
//!
//! The milliseconds are how long the holder may be silent. The number grows with each new
//! connection, so that what is still on its way over an earlier one finds no token.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::failure::{Attempt, Failure, if_present};
use crate::protocol::Connection;

/// The folder that holds the token, and is empty while the lock is free.
pub(crate) const TOKENS: &str = "lock/sftp";
/// The renaming that an earlier connection asked for can get in the way, but only once.
const RENAMING_TRIES: usize = 3;

pub(crate) struct Token {
    /// The name without its number.
    stem: String,
    route: Mutex<Route>,
    is_lost: AtomicBool,
    /// Whether some other connection may still write to a log. It is locked while a log changes.
    pub are_logs_exposed: Mutex<bool>,
    /// The last try at a copy of a log, which the next try removes.
    pub log_copy: Mutex<Option<String>>,
}

struct Route {
    number: u64,
    /// The connection that the token with this number belongs to.
    connection: Weak<Connection>,
}

/// Returns how long the holder of the token `name` may be silent.
pub(crate) fn patience(name: &str) -> Duration {
    Duration::from_millis(name.split('.').nth(1).and_then(|text| text.parse().ok()).unwrap_or(0))
}

impl Token {
    pub fn new(owner: &str, patience: Duration) -> Self {
        Self {
            stem: format!("{owner}.{}.", u64::try_from(patience.as_millis()).unwrap_or(u64::MAX)),
            route: Mutex::new(Route { number: 0, connection: Weak::new() }),
            is_lost: AtomicBool::new(false),
            are_logs_exposed: Mutex::new(false),
            log_copy: Mutex::default(),
        }
    }

    pub fn first_name(&self) -> String {
        format!("{}0", self.stem)
    }

    pub fn is_named(&self, name: &str) -> bool {
        name.starts_with(&self.stem)
    }

    /// Notes that the token has been put in place, under its first name.
    pub fn bind(&self, connection: &Arc<Connection>) {
        self.route.lock().connection = Arc::downgrade(connection);
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(SeqCst)
    }

    fn lose(&self) -> Failure {
        self.is_lost.store(true, SeqCst);
        Failure::LockLost
    }

    /// Returns the token's path for use on this connection. On a new one, it is renamed first.
    pub fn path_on(&self, connection: &Arc<Connection>, root: &str) -> Attempt<String> {
        let mut route = self.route.lock();
        if self.is_lost() {
            return Err(Failure::LockLost);
        }
        let tokens = format!("{root}/{TOKENS}");
        let path = |number| format!("{tokens}/{}{number}", self.stem);
        if route.connection.as_ptr() == Arc::as_ptr(connection) {
            return Ok(path(route.number));
        }
        for _ in 0..RENAMING_TRIES {
            let names = if_present(connection.list(&tokens))?.unwrap_or_default();
            let Some(old) = names.iter().find(|name| self.is_named(name)) else { continue };
            *route = Route { number: route.number + 1, connection: Weak::new() };
            let renaming = connection.rename(&format!("{tokens}/{old}"), &path(route.number));
            if if_present(renaming.wait())?.is_some() {
                route.connection = Arc::downgrade(connection);
                return Ok(path(route.number));
            }
        }
        Err(self.lose())
    }

    /// Fails unless the token is still at `path`.
    pub fn check(&self, connection: &Arc<Connection>, path: &str) -> Attempt<()> {
        if_present(connection.lstat(path).wait())?.map(drop).ok_or_else(|| self.lose())
    }
}
