//! Taking and releasing locks that hold across mounts.
//!
//! Owners on one mount meet in its table. Mounts meet in the vault, where each keeps the claims
//! that cover its table in its record. A request that changes no claim needs no access.
//! [`super::lease`] deals with holders that have died.

use std::sync::atomic::Ordering::Relaxed;

use veilram_error::ErrorKind;

use super::lease::{Lease, Rivals};
use super::lock_table::{Claim, Conflict, FileLock, Lock, LockCall, LockTable};
use super::record::max_locks;
use super::table::{Id, Known, id_of};
use super::{ATTEMPTS, Fault, Live, Outcome, Refusal};

/// What SQLite adds to a database's name for the shared memory of its WAL mode.
const SHARED_MEMORY_SUFFIX: &[u8] = b"-shm";

#[derive(Default)]
pub(super) struct Locks {
    table: LockTable,
    /// The claims in the vault, unless `is_behind`.
    claims: Vec<Claim>,
    /// A change of the claims has failed, so the vault may have more than the table needs.
    is_behind: bool,
    rivals: Rivals,
    /// The superblock's count of changes after our last claim, if no other mount was there.
    alone_at: Option<u64>,
}

/// What came of a request for a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locking {
    /// It is held. Call [`Live::revalidate`] before the program goes on.
    Granted(Outdated),
    /// It is not, and asking again later may succeed.
    Blocked(Conflict),
}

/// The files that another mount may have changed before a lock was granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outdated {
    /// This mount had claimed the range already.
    Nothing,
    /// No other mount was there.
    File(Id),
    /// A lock on one file may guard any others.
    AllOpenFiles,
}

impl Live {
    /// Takes a lock, or changes the kind of one. It never waits for a holder.
    pub fn lock(&self, id: Id, lock: Lock) -> Outcome<Locking> {
        let known = self.table.get(id)?;
        let wanted = self.file_lock(&known, lock)?;
        let locking = self.try_lock(&known, wanted, &mut self.locks.lock())?;
        if lock.call == LockCall::Flock && matches!(locking, Locking::Blocked(_)) {
            // As on Linux, or two that both want to make a shared lock exclusive would wait for ever.
            self.unlock(id, lock)?;
        }
        Ok(locking)
    }

    fn try_lock(&self, known: &Known, wanted: FileLock, locks: &mut Locks) -> Outcome<Locking> {
        let FileLock { file, lock, .. } = wanted;
        if self.has_lost_locks() {
            // The other programs of this mount wait until the lost locks are released.
            let is_holder = locks.table.0.iter().any(|held| held.lock.owner == lock.owner);
            return match is_holder {
                true => Err(Refusal::LockLost.into()),
                false => Ok(Locking::Blocked(wanted.claim().conflict())),
            };
        }
        if let Some(conflict) = locks.table.conflict(file, &lock) {
            return Ok(Locking::Blocked(conflict));
        }
        let mut table = locks.table.clone();
        table.insert(wanted);
        let claims = table.claims();
        if table.0.len().max(claims.len()) > max_locks(self.layout) {
            return Err(Refusal::TooManyLocks.into());
        }
        // A downgrade is a lock and then a release. In one step with an unknown outcome, it could
        // let another mount in while the program still counts on its exclusive lock.
        let is_downgrade = !lock.is_exclusive && locks.table.has_exclusive(file, &lock);
        let needed = match is_downgrade {
            true if locks.table.covers(file, &lock) => None,
            true => Some(locks.table.claims_with(wanted)),
            false => Some(claims).filter(|claims| locks.is_behind || *claims != locks.claims),
        };
        let mut locking = Locking::Granted(Outdated::Nothing);
        if let Some(claims) = needed {
            if locks.is_behind {
                self.store_before_release()?;
            }
            locking = self.acquire(wanted, &claims, locks).map_err(|fault| match fault {
                Fault::Failed(error) if error.kind() == ErrorKind::Full => {
                    Refusal::TooManyLocks.into()
                }
                fault => fault,
            })?;
        }
        if matches!(locking, Locking::Granted(_)) {
            locks.table = table;
            known.was_locked.store(true, Relaxed);
            if is_downgrade {
                let released = self.give_up_claims(locks);
                released.or_else(|fault| if fault.may_pass() { Ok(()) } else { Err(fault) })?;
            }
        }
        Ok(locking)
    }

    /// Stores `claims`, unless a living mount has a claim that blocks `wanted`.
    fn acquire(&self, wanted: FileLock, claims: &[Claim], locks: &mut Locks) -> Outcome<Locking> {
        for _ in 0..ATTEMPTS {
            let stem = self.limbo()?.stem;
            let stored = self.change(&[], |transaction, _| {
                let Some(mut record) = transaction.record(stem)? else { return Ok(None) };
                if self.rival(transaction, &wanted.claim())?.is_some() {
                    return Ok(None);
                }
                let is_alone = self.other_mounts(&transaction.superblock).is_empty();
                let changes = transaction.superblock.changes;
                record.heartbeats += 1;
                record.timeout_millis = self.settings.lock_timeout.as_millis() as u64;
                transaction.store_claims(&mut record, claims)?;
                Ok(Some((Lease::of(&record), is_alone.then_some(changes))))
            });
            let stored = stored.inspect_err(|_| locks.is_behind = true)?;
            if let Some((lease, alone_at)) = stored {
                self.begin_lease(lease);
                let was_alone = alone_at.is_some() && alone_at == locks.alone_at;
                locks.note_stored(claims, alone_at);
                let outdated =
                    if was_alone { Outdated::File(wanted.file) } else { Outdated::AllOpenFiles };
                return Ok(Locking::Granted(outdated));
            }
            if let Some(claim) = self.living_rival(&wanted.claim(), &mut locks.rivals)? {
                return Ok(Locking::Blocked(claim.conflict()));
            }
        }
        // Others were quicker each time that the range was free.
        Ok(Locking::Blocked(wanted.claim().conflict()))
    }

    /// The lock that would keep this one from being granted, if any.
    pub fn test_lock(&self, id: Id, lock: Lock) -> Outcome<Option<Conflict>> {
        let wanted = self.file_lock(&*self.table.get(id)?, lock)?;
        let mut locks = self.locks.lock();
        if let Some(conflict) = locks.table.conflict(id, &lock) {
            return Ok(Some(conflict));
        }
        Ok(self.living_rival(&wanted.claim(), &mut locks.rivals)?.map(|claim| claim.conflict()))
    }

    /// Whether the owner of `range` has an exclusive lock there, so that pages which it changed
    /// through a mapping have to be written before it gives that up.
    pub fn holds_exclusively(&self, id: Id, range: Lock) -> bool {
        self.locks.lock().table.has_exclusive(id, &range)
    }

    /// Like [`Live::holds_exclusively`], for the locks that [`Live::unlock_where`] would release.
    pub fn holds_exclusively_where(&self, id: Id, ends: impl Fn(&Lock) -> bool) -> bool {
        self.table.get(id).is_ok_and(|known| known.was_locked.load(Relaxed))
            && (self.locks.lock().table.0.iter())
                .any(|held| held.file == id && held.guards_writes() && ends(&held.lock))
    }

    /// Releases what the owner of `range` has locked there, once all that was written is stored.
    /// If that fails, the lock is gone for the program, and [`Live::finish_releases`] does the rest.
    pub fn unlock(&self, id: Id, range: Lock) -> Outcome<()> {
        self.release_locks(id, |table| table.remove(id, &range))
    }

    /// Releases those of a file's locks that end with a `close`.
    pub fn unlock_where(&self, id: Id, ends: impl Fn(&Lock) -> bool) -> Outcome<()> {
        self.release_locks(id, |table| table.0.retain(|held| held.file != id || !ends(&held.lock)))
    }

    fn release_locks(&self, id: Id, remove: impl FnOnce(&mut LockTable)) -> Outcome<()> {
        if !self.table.get(id)?.was_locked.load(Relaxed) {
            return Ok(());
        }
        let mut locks = self.locks.lock();
        let mut table = locks.table.clone();
        remove(&mut table);
        if table.0.len() > max_locks(self.layout).max(locks.table.0.len()) {
            return Err(Refusal::TooManyLocks.into());
        }
        locks.table = table;
        if locks.table.claims() == locks.claims {
            return Ok(());
        }
        self.give_up_claims(&mut locks)
    }

    /// Brings the claims in the vault down to what the table needs.
    fn give_up_claims(&self, locks: &mut Locks) -> Outcome<()> {
        let claims = locks.table.claims();
        locks.is_behind = true;
        let outcome = self.store_before_release().and_then(|()| {
            let Some(stem) = self.limbo.lock().map(|limbo| limbo.stem) else { return Ok(None) };
            self.change(&[], |transaction, _| {
                let Some(mut record) = transaction.record(stem)? else { return Ok(None) };
                let changes = transaction.superblock.changes;
                transaction.store_claims(&mut record, &claims)?;
                Ok(Some(changes))
            })
        });
        match &outcome {
            Ok(changes) => {
                let alone_at = changes.filter(|&changes| Some(changes) == locks.alone_at);
                locks.note_stored(&claims, alone_at);
            }
            Err(_) if self.has_lost_locks() && claims.is_empty() => {
                self.drop_all_unwritten();
                locks.note_stored(&claims, None);
            }
            Err(_) => return outcome.map(drop),
        }
        if claims.is_empty() {
            self.end_lease();
        }
        outcome.map(drop)
    }

    /// A lock on one file may guard any others, so the next holder has to see all files.
    fn store_before_release(&self) -> Outcome<()> {
        let mut files = self.table.dirty_files();
        files.retain(|known| !self.is_limbo(known.place().parent));
        for known in files {
            let mut unwritten = known.unwritten.write();
            let Err(fault) = self.flush(&known, &mut unwritten, None) else { continue };
            if fault.may_pass() {
                return Err(fault);
            }
            // Stored later, these bytes would land in the middle of the next holder's work.
            self.drop_unwritten(&known, &mut unwritten, fault);
        }
        Ok(())
    }

    /// Finishes releases that failed. Call it several times a second, and not on the thread that
    /// calls [`Live::renew_lease`], since it may have much to store.
    pub fn finish_releases(&self) -> Outcome<()> {
        match self.locks.try_lock() {
            Some(mut locks) if locks.is_behind => self.give_up_claims(&mut locks),
            _ => Ok(()),
        }
    }

    /// Calls `drop_pages` for each of these files whose pages in the kernel may be out of date.
    pub fn revalidate(&self, outdated: Outdated, drop_pages: impl Fn(Id)) {
        let files = match outdated {
            Outdated::Nothing => Vec::new(),
            Outdated::File(id) => Vec::from_iter(self.table.get(id).ok()),
            Outdated::AllOpenFiles => self.table.open.lock().values().cloned().collect(),
        };
        for known in files {
            // If the inode cannot be read, the next read of the file reports why.
            let changes = self.settle(|| self.inode(known.node)).ok().map(|inode| inode.changes);
            let mut cached_at = known.cached_at.lock();
            if changes.is_some_and(|changes| *cached_at == Some((changes, true))) {
                continue;
            }
            *cached_at = changes.map(|changes| (changes, false));
            drop(cached_at);
            drop_pages(id_of(known.node));
            known.cached_at.lock().iter_mut().for_each(|(_, is_sure)| *is_sure = true);
        }
    }

    /// The kernel does not tell of mappings, so SQLite's shared memory is known by its name.
    fn file_lock(&self, known: &Known, lock: Lock) -> Outcome<FileLock> {
        if lock.start > lock.end || lock.end > super::END_OF_FILE {
            return Err(Refusal::Invalid.into());
        }
        let place = known.place();
        let name = place.name.strip_suffix(SHARED_MEMORY_SUFFIX);
        let name = name.filter(|_| lock.call == LockCall::Fcntl);
        let database = match name.map(|name| self.find(place.parent, name)) {
            Some(Ok(entry)) => entry.map(|entry| id_of(entry.node)),
            Some(Err(Fault::Failed(error))) => return Err(error.into()),
            Some(Err(Fault::Refused(_))) | None => None,
        };
        Ok(FileLock { file: id_of(known.node), lock, database })
    }
}

impl Locks {
    /// `found_at` is the superblock's count of changes that the transaction started from.
    fn note_stored(&mut self, claims: &[Claim], found_at: Option<u64>) {
        self.claims = claims.to_vec();
        self.is_behind = false;
        // Storing claims counts one change, and committing counts another.
        self.alone_at = found_at.map(|changes| changes + 2);
    }
}
