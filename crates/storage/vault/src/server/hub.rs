//! What `vault serve` does, without the network: one store, shared by many sessions.
//!
//! It puts appends in order, and lets a session that lost a race go next, so that a distant one is
//! not starved. It holds a folder's lock only until a local command asks for it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard, RwLock, RwLockWriteGuard};
use veilram_crypto::PublicBytes;
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::{Store, StoreLock};

use super::interface::{Fetch, LogReply, VaultServer};
use super::local::LocalServer;
use crate::clock::Clock;
use crate::format::access_key_of;
use crate::format::{Checksum, Cursor, Group, Object};
use crate::names::SessionId;

/// How long the others wait for a session that lost a race, and may go next.
const RESERVATION: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// After a restart or a broken connection, sessions get this long to come back before any counts as
/// alone.
const RECONNECT_TIME: Duration = Duration::from_secs(20);
const REMEMBERED_SESSIONS: usize = 1024;
/// Others may change the root of a bucket directly, so its access key is read again after this long.
const ACCESS_KEY_AGE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(20);
const TIME_SLICE: Duration = Duration::from_millis(200);

/// A vault's store, for any number of sessions at once.
pub struct Hub {
    server: LocalServer,
    timeout: Duration,
    /// The store's lock, and since when it is held. Requests share it.
    store_lock: RwLock<Option<(Box<dyn StoreLock>, Instant)>>,
    /// This is held while a log or the root changes, so that nobody sees what is not durable yet.
    order: Mutex<Order>,
    changed: Condvar,
    sessions: Mutex<Sessions>,
    /// The access key in the root, and when that was read.
    access_key: Mutex<Option<(Option<PublicBytes>, Instant)>>,
    started: Instant,
    clock: Clock,
}

#[derive(Default)]
struct Order {
    /// The sessions that want to append, in the order of their arrival.
    queue: VecDeque<SessionId>,
    /// Until when the first of them is waited for, once it has been told to catch up.
    reserved_until: Option<Instant>,
    /// A log whose every byte is durable. Another may end in a dead writer's unsynced entry.
    synced: Option<Object>,
}

#[derive(Default)]
struct Sessions {
    connections: HashMap<SessionId, usize>,
    ended: VecDeque<SessionId>,
    /// When each session's connection broke, unless it has come back.
    cut_off: HashMap<SessionId, Instant>,
}

impl Sessions {
    fn has_only_one(&mut self, now: Instant) -> bool {
        self.cut_off.retain(|_, since| now.duration_since(*since) < RECONNECT_TIME);
        self.connections.len() == 1
            && self.cut_off.keys().all(|other| self.connections.contains_key(other))
    }
}

impl Order {
    fn leave(&mut self, session: SessionId) {
        if self.queue.front() == Some(&session) {
            self.reserved_until = None;
        }
        self.queue.retain(|&other| other != session);
    }
}

impl Hub {
    /// Serves `store`. A local command that holds its lock may be silent for `timeout`.
    pub fn new(store: Arc<dyn Store>, timeout: Duration) -> Result<Arc<Self>> {
        Self::with_clock(store, timeout, Clock::System)
    }

    /// [`Hub::new`], for sessions that live on this clock.
    pub fn with_clock(store: Arc<dyn Store>, timeout: Duration, clock: Clock) -> Result<Arc<Self>> {
        let hub = Arc::new(Self {
            server: LocalServer::new(store, clock.clone())?,
            timeout,
            store_lock: RwLock::default(),
            order: Mutex::default(),
            changed: Condvar::new(),
            sessions: Mutex::default(),
            access_key: Mutex::default(),
            started: clock.now(),
            clock,
        });
        // The store's lock is shared with other processes, so it always goes by the system's clock.
        let watched = Arc::downgrade(&hub);
        let watch = move || {
            while watched.upgrade().map(|hub| hub.yield_if_wanted()).is_some() {
                std::thread::sleep(POLL);
            }
        };
        (std::thread::Builder::new().name("veilram-lock".into()).spawn(watch))
            .map_err(|cause| Error::io("cannot start a thread", cause))?;
        Ok(hub)
    }

    /// Lets `session` in. The session lasts until its last connection is dropped.
    pub fn connect(self: &Arc<Self>, session: SessionId) -> HubConnection {
        let mut sessions = self.sessions.lock();
        *sessions.connections.entry(session).or_default() += 1;
        sessions.ended.retain(|&other| other != session);
        sessions.cut_off.remove(&session);
        HubConnection { hub: self.clone(), session }
    }

    /// Returns the root, which anybody who reaches the server needs in order to unlock the vault.
    pub fn root(&self) -> Result<Vec<u8>> {
        self.with_store_lock(|server| {
            let _order = self.order.lock();
            server.root()
        })
    }

    /// Returns the key that a client has to prove, if the vault has members. A root that cannot be read
    /// gives the error, and lets nobody further.
    pub fn access_key(&self) -> Result<Option<PublicBytes>> {
        self.with_store_lock(|server| {
            let mut known = self.access_key.lock();
            match *known {
                Some((key, at)) if server.session().is_none() || at.elapsed() < ACCESS_KEY_AGE => {
                    Ok(key)
                }
                _ => {
                    let key = match server.root() {
                        Err(error) if error.kind() == ErrorKind::NotFound => None,
                        root => access_key_of(&root?)?,
                    };
                    Ok(known.insert((key, Instant::now())).0)
                }
            }
        })
    }

    /// [`Hub::access_key`] for a request that could do harm, which does not rely on an earlier look
    /// at a bucket that has members.
    pub fn latest_access_key(&self) -> Result<Option<PublicBytes>> {
        if self.server.session().is_some() {
            self.access_key.lock().take_if(|(key, _)| key.is_some());
        }
        self.access_key()
    }

    /// Waits for the requests under way, and lets no other begin.
    pub fn halt(&self) {
        if let Some(mut store_lock) = self.store_lock.try_write_for(self.timeout) {
            *store_lock = None;
            std::mem::forget(store_lock);
        }
    }

    fn yield_if_wanted(&self) {
        let is_due = |(store_lock, since): &(Box<dyn StoreLock>, Instant)| {
            store_lock.is_wanted() && since.elapsed() > TIME_SLICE
        };
        if self
            .store_lock
            .try_read()
            .is_some_and(|store_lock| store_lock.as_ref().is_some_and(is_due))
        {
            *self.store_lock.write() = None;
        }
    }

    fn with_store_lock<T>(&self, act: impl FnOnce(&LocalServer) -> Result<T>) -> Result<T> {
        let mut store_lock = self.store_lock.read();
        if store_lock.is_none() {
            drop(store_lock);
            let mut exclusive = self.store_lock.write();
            if exclusive.is_none() {
                *exclusive = Some((self.server.acquire_lock(self.timeout)?, Instant::now()));
                self.order.lock().synced = None;
                *self.access_key.lock() = None;
            }
            store_lock = RwLockWriteGuard::downgrade(exclusive);
        }
        let outcome = act(&self.server);
        drop(store_lock);
        outcome
    }

    fn make_durable(&self, order: &mut Order, log: Object) -> Result<()> {
        if order.synced != Some(log) && self.server.session().is_none() {
            let exists = self.server.size(log).is_ok();
            self.server.persist(&[Object::Root, log][..1 + usize::from(exists)])?;
            order.synced = Some(log);
        }
        Ok(())
    }

    fn wait_in_queue(&self, order: &mut MutexGuard<'_, Order>, session: SessionId) {
        loop {
            if !order.queue.contains(&session) {
                order.queue.push_back(session);
            }
            match (order.queue[0], order.reserved_until) {
                (first, _) if first == session => return,
                (first, Some(end)) if end <= self.clock.now() => {
                    order.leave(first);
                    self.changed.notify_all();
                }
                (_, end) => {
                    self.clock.wait(&self.changed, order, end.or(Some(self.clock.now() + POLL)))
                }
            }
        }
    }
}

/// One connection's view of a [`Hub`].
pub struct HubConnection {
    hub: Arc<Hub>,
    session: SessionId,
}

impl HubConnection {
    /// Ends the connection of a client that did not say goodbye, and so may be about to come back.
    pub fn cut_off(self) {
        let mut sessions = self.hub.sessions.lock();
        let now = self.hub.clock.now();
        sessions.cut_off.retain(|_, since| now.duration_since(*since) < RECONNECT_TIME);
        sessions.cut_off.insert(self.session, now);
    }
}

impl Drop for HubConnection {
    fn drop(&mut self) {
        let mut sessions = self.hub.sessions.lock();
        let connections = sessions
            .connections
            .entry(self.session)
            .and_modify(|connections| *connections -= 1)
            .or_default();
        if *connections == 0 {
            sessions.connections.remove(&self.session);
            sessions.ended.push_front(self.session);
            sessions.ended.truncate(REMEMBERED_SESSIONS);
            drop(sessions);
            self.hub.order.lock().leave(self.session);
            self.hub.changed.notify_all();
        }
    }
}

impl VaultServer for HubConnection {
    fn session(&self) -> Option<SessionId> {
        Some(self.session)
    }

    fn acquire_lock(&self, _: Duration) -> Result<Box<dyn StoreLock>> {
        Ok(Box::new(()))
    }

    fn is_alone(&self) -> bool {
        let hub = &self.hub;
        let is_only_session = hub.sessions.lock().has_only_one(hub.clock.now());
        is_only_session
            && hub.clock.since(hub.started) > RECONNECT_TIME
            && hub.with_store_lock(|server| Ok(server.is_alone())).unwrap_or(false)
    }

    fn has_ended(&self, session: SessionId) -> bool {
        self.hub.sessions.lock().ended.contains(&session)
    }

    fn root(&self) -> Result<Vec<u8>> {
        self.hub.root()
    }

    fn check_vacant(&self) -> Result<()> {
        self.hub.server.check_vacant()
    }

    fn commit(&self, expected: Option<&[u8]>, root: &[u8]) -> Result<bool> {
        self.hub.with_store_lock(|server| {
            let _order = self.hub.order.lock();
            self.hub.changed.notify_all();
            let mut access_key = self.hub.access_key.lock();
            *access_key = None;
            server.commit(expected, root)
        })
    }

    fn append(&self, at: Cursor, entries: &[u8]) -> Result<LogReply> {
        let hub = &self.hub;
        hub.with_store_lock(|server| {
            let mut order = hub.order.lock();
            hub.wait_in_queue(&mut order, self.session);
            let reply =
                hub.make_durable(&mut order, at.log).and_then(|()| server.append(at, entries));
            if reply.as_ref().is_ok_and(|reply| !reply.is_appended) {
                order.reserved_until.get_or_insert(hub.clock.now() + RESERVATION);
            } else {
                order.leave(self.session);
            }
            order.synced = order.synced.filter(|_| reply.is_ok());
            hub.changed.notify_all();
            reply
        })
    }

    fn follow(&self, at: Cursor, wait: Duration) -> Result<LogReply> {
        let hub = &self.hub;
        hub.with_store_lock(|server| {
            let mut order = hub.order.lock();
            let look = |order: &mut Order| {
                hub.make_durable(order, at.log).and_then(|()| server.follow(at, Duration::ZERO))
            };
            if wait.is_zero() {
                return look(&mut order);
            }
            // Whoever waits has nothing to append.
            if order.queue.contains(&self.session) {
                order.leave(self.session);
                hub.changed.notify_all();
            }
            let reply = look(&mut order)?;
            if reply.root.is_some() || reply.entries.as_ref().is_none_or(|bytes| !bytes.is_empty())
            {
                return Ok(reply);
            }
            hub.clock.wait(
                &hub.changed,
                &mut order,
                Some(hub.clock.now() + wait.min(LONGEST_WAIT)),
            );
            look(&mut order)
        })
    }

    fn cut(&self, at: Cursor, torn: Checksum) -> Result<()> {
        self.hub.with_store_lock(|server| {
            let _order = self.hub.order.lock();
            server.cut(at, torn)
        })
    }

    fn probe(&self, fetches: &mut [Fetch<'_>]) -> Result<()> {
        self.hub.with_store_lock(|server| server.probe(fetches))
    }

    fn prefers_sums(&self) -> bool {
        true
    }

    fn write(&self, object: Object, bytes: &[u8]) -> Result<()> {
        self.hub.with_store_lock(|server| {
            server.write(object, bytes).and_then(|()| server.persist(&[object]))
        })
    }

    fn persist(&self, _: &[Object]) -> Result<()> {
        Ok(())
    }

    fn size(&self, object: Object) -> Result<u64> {
        self.hub.with_store_lock(|server| server.size(object))
    }

    fn groups(&self) -> Result<Vec<Group>> {
        self.hub.with_store_lock(LocalServer::groups)
    }

    fn remove(&self, group: Group) -> Result<()> {
        self.hub.with_store_lock(|server| server.remove(group))
    }
}

#[cfg(test)]
mod tests {
    use veilram_store::MemoryStore;

    use super::*;

    #[test]
    fn a_session_whose_connection_broke_counts_as_present_for_a_while() {
        let hub = Hub::new(Arc::new(MemoryStore::default()), Duration::MAX).unwrap();
        let has_only_one = |later| hub.sessions.lock().has_only_one(Instant::now() + later);
        let _stays = hub.connect(SessionId(1));
        drop(hub.connect(SessionId(2)));
        assert!(has_only_one(Duration::ZERO));
        hub.connect(SessionId(3)).cut_off();
        assert!(!has_only_one(Duration::ZERO) && has_only_one(RECONNECT_TIME));
    }
}
