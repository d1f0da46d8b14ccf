//! What `vault serve` does, without the network: one store, shared by many sessions.
//!
//! It puts appends in order, and lets a session that lost a race go next, so that a distant one is
//! not starved. It holds a folder's turn only until a local command asks for it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard, RwLock, RwLockWriteGuard};
use veilram_error::{Error, Result};
use veilram_store::{Store, Turn};

use super::{Checksum, Cursor, Fetch, Group, LocalServer, News, Object, Session, VaultServer};

/// How long the others wait for the session whose go it is.
const RESERVATION: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// After a restart or a broken connection, sessions get this long to come back before any counts as
/// alone.
const GATHERING: Duration = Duration::from_secs(20);
const REMEMBERED_SESSIONS: usize = 1024;
const POLL: Duration = Duration::from_millis(20);
const TIME_SLICE: Duration = Duration::from_millis(200);

/// A vault's store, for any number of sessions at once.
pub struct Hub {
    server: LocalServer,
    timeout: Duration,
    /// Requests share it.
    turn: RwLock<Option<(Box<dyn Turn>, Instant)>>,
    /// Held while a log or the root changes, so that nobody sees what is not durable yet.
    order: Mutex<Order>,
    changed: Condvar,
    sessions: Mutex<Sessions>,
    started: Instant,
}

#[derive(Default)]
struct Order {
    /// Those that want to append, first come first.
    queue: VecDeque<Session>,
    /// Until when the first of them is waited for, once it has been sent back for the news.
    reserved_until: Option<Instant>,
    /// A log whose every byte is durable. Another may end in a dead writer's unsynced entry.
    synced: Option<Object>,
}

#[derive(Default)]
struct Sessions {
    seats: HashMap<Session, usize>,
    ended: VecDeque<Session>,
    /// When each session's connection broke, unless it has come back.
    cut_off: HashMap<Session, Instant>,
}

impl Sessions {
    fn has_only_one(&mut self, now: Instant) -> bool {
        self.cut_off.retain(|_, since| now.duration_since(*since) < GATHERING);
        self.seats.len() == 1 && self.cut_off.keys().all(|other| self.seats.contains_key(other))
    }
}

impl Order {
    fn leave(&mut self, session: Session) {
        if self.queue.front() == Some(&session) {
            self.reserved_until = None;
        }
        self.queue.retain(|&other| other != session);
    }
}

impl Hub {
    /// Serves `store`. A local command that holds it may be silent for `timeout`.
    pub fn new(store: Arc<dyn Store>, timeout: Duration) -> Result<Arc<Self>> {
        let hub = Arc::new(Self {
            server: LocalServer::new(store)?,
            timeout,
            turn: RwLock::default(),
            order: Mutex::default(),
            changed: Condvar::new(),
            sessions: Mutex::default(),
            started: Instant::now(),
        });
        let watched = Arc::downgrade(&hub);
        let watch = move || {
            while watched.upgrade().map(|hub| hub.yield_if_wanted()).is_some() {
                std::thread::sleep(POLL);
            }
        };
        (std::thread::Builder::new().name("veilram-turn".into()).spawn(watch))
            .map_err(|cause| Error::io("cannot start a thread", cause))?;
        Ok(hub)
    }

    /// A way in for `session`, which lasts until its last seat is dropped.
    pub fn seat(self: &Arc<Self>, session: Session) -> Seat {
        let mut sessions = self.sessions.lock();
        *sessions.seats.entry(session).or_default() += 1;
        sessions.ended.retain(|&other| other != session);
        sessions.cut_off.remove(&session);
        Seat { hub: self.clone(), session }
    }

    /// Waits for the requests under way, and lets no other begin.
    pub fn halt(&self) {
        if let Some(mut turn) = self.turn.try_write_for(self.timeout) {
            *turn = None;
            std::mem::forget(turn);
        }
    }

    fn yield_if_wanted(&self) {
        let is_due = |(turn, since): &(Box<dyn Turn>, Instant)| {
            turn.is_wanted() && since.elapsed() > TIME_SLICE
        };
        if self.turn.try_read().is_some_and(|turn| turn.as_ref().is_some_and(is_due)) {
            *self.turn.write() = None;
        }
    }

    fn with_turn<T>(&self, act: impl FnOnce(&LocalServer) -> Result<T>) -> Result<T> {
        let mut turn = self.turn.read();
        if turn.is_none() {
            drop(turn);
            let mut seat = self.turn.write();
            if seat.is_none() {
                *seat = Some((self.server.take_turn(self.timeout)?, Instant::now()));
                self.order.lock().synced = None;
            }
            turn = RwLockWriteGuard::downgrade(seat);
        }
        let outcome = act(&self.server);
        drop(turn);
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

    fn wait_in_queue(&self, order: &mut MutexGuard<'_, Order>, session: Session) {
        loop {
            if !order.queue.contains(&session) {
                order.queue.push_back(session);
            }
            match (order.queue[0], order.reserved_until) {
                (first, _) if first == session => return,
                (first, Some(end)) if end <= Instant::now() => {
                    order.leave(first);
                    self.changed.notify_all();
                }
                (_, end) => {
                    _ = self.changed.wait_until(order, end.unwrap_or(Instant::now() + POLL))
                }
            }
        }
    }
}

/// One connection's view of a [`Hub`].
pub struct Seat {
    hub: Arc<Hub>,
    session: Session,
}

impl Seat {
    /// Gives the seat up for a client that did not say goodbye, and so may be about to come back.
    pub fn cut_off(self) {
        let (mut sessions, now) = (self.hub.sessions.lock(), Instant::now());
        sessions.cut_off.retain(|_, since| now.duration_since(*since) < GATHERING);
        sessions.cut_off.insert(self.session, now);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut sessions = self.hub.sessions.lock();
        let seats = sessions.seats.entry(self.session).and_modify(|seats| *seats -= 1).or_default();
        if *seats == 0 {
            sessions.seats.remove(&self.session);
            sessions.ended.push_front(self.session);
            sessions.ended.truncate(REMEMBERED_SESSIONS);
            drop(sessions);
            self.hub.order.lock().leave(self.session);
            self.hub.changed.notify_all();
        }
    }
}

impl VaultServer for Seat {
    fn session(&self) -> Option<Session> {
        Some(self.session)
    }

    fn take_turn(&self, _: Duration) -> Result<Box<dyn Turn>> {
        Ok(Box::new(()))
    }

    fn is_alone(&self) -> bool {
        let hub = &self.hub;
        let is_only_session = hub.sessions.lock().has_only_one(Instant::now());
        is_only_session
            && hub.started.elapsed() > GATHERING
            && hub.with_turn(|server| Ok(server.is_alone())).unwrap_or(false)
    }

    fn has_ended(&self, session: Session) -> bool {
        self.hub.sessions.lock().ended.contains(&session)
    }

    fn root(&self) -> Result<Vec<u8>> {
        self.hub.with_turn(|server| {
            let _order = self.hub.order.lock();
            server.root()
        })
    }

    fn check_vacant(&self) -> Result<()> {
        self.hub.server.check_vacant()
    }

    fn commit(&self, expected: Option<&[u8]>, root: &[u8]) -> Result<bool> {
        self.hub.with_turn(|server| {
            let _order = self.hub.order.lock();
            self.hub.changed.notify_all();
            server.commit(expected, root)
        })
    }

    fn append(&self, at: Cursor, entries: &[u8]) -> Result<News> {
        let hub = &self.hub;
        hub.with_turn(|server| {
            let mut order = hub.order.lock();
            hub.wait_in_queue(&mut order, self.session);
            let news =
                hub.make_durable(&mut order, at.log).and_then(|()| server.append(at, entries));
            if news.as_ref().is_ok_and(|news| !news.is_appended) {
                order.reserved_until.get_or_insert(Instant::now() + RESERVATION);
            } else {
                order.leave(self.session);
            }
            order.synced = order.synced.filter(|_| news.is_ok());
            hub.changed.notify_all();
            news
        })
    }

    fn follow(&self, at: Cursor, wait: Duration) -> Result<News> {
        let hub = &self.hub;
        hub.with_turn(|server| {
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
            let news = look(&mut order)?;
            if news.root.is_some() || news.entries.as_ref().is_none_or(|bytes| !bytes.is_empty()) {
                return Ok(news);
            }
            hub.changed.wait_for(&mut order, wait.min(LONGEST_WAIT));
            look(&mut order)
        })
    }

    fn cut(&self, at: Cursor, torn: Checksum) -> Result<()> {
        self.hub.with_turn(|server| {
            let _order = self.hub.order.lock();
            server.cut(at, torn)
        })
    }

    fn probe(&self, fetches: &mut [Fetch<'_>]) -> Result<()> {
        self.hub.with_turn(|server| server.probe(fetches))
    }

    fn prefers_sums(&self) -> bool {
        true
    }

    fn write(&self, object: Object, bytes: &[u8]) -> Result<()> {
        self.hub.with_turn(|server| {
            server.write(object, bytes).and_then(|()| server.persist(&[object]))
        })
    }

    fn persist(&self, _: &[Object]) -> Result<()> {
        Ok(())
    }

    fn size(&self, object: Object) -> Result<u64> {
        self.hub.with_turn(|server| server.size(object))
    }

    fn groups(&self) -> Result<Vec<Group>> {
        self.hub.with_turn(LocalServer::groups)
    }

    fn remove(&self, group: Group) -> Result<()> {
        self.hub.with_turn(|server| server.remove(group))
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
        let _stays = hub.seat(1);
        drop(hub.seat(2));
        assert!(has_only_one(Duration::ZERO));
        hub.seat(3).cut_off();
        assert!(!has_only_one(Duration::ZERO) && has_only_one(GATHERING));
    }
}
