//! Taking and releasing locks that hold across mounts.
//!
//! The locks of programs on one mount are checked against its lock table. Other mounts see only the
//! claims that cover this table, which the mount keeps in its record. A request that changes no
//! claim needs no access. [`super::holders`] deals with holders that have died.

use std::sync::atomic::Ordering::Relaxed;

use crate::attempt::{Fault, Outcome, Refusal, Retry};
use crate::format::{Claim, InodeNumber, LockCall};
use crate::mounted::interface::{Locking, Outdated};
use crate::mounted::known::{CachedPages, KnownNode};
use crate::mounted::lease::Lease;
use crate::mounted::lock_table::{Conflict, END_OF_FILE, FileLock, Lock, LockTable, Locks};
use crate::mounted::record::max_locks;
use crate::mounted::state::MountedFiles;

/// What SQLite adds to a database's name for the shared memory of its WAL mode.
const SHARED_MEMORY_SUFFIX: &[u8] = b"-shm";

impl MountedFiles {
    /// Takes a lock, or changes the kind of one. It never waits for a holder.
    pub fn lock(&self, id: InodeNumber, lock: Lock) -> Outcome<Locking> {
        let known = self.known_nodes.get(id)?;
        let wanted = self.file_lock(&known, lock)?;
        let locking = self.try_lock(&known, wanted, &mut self.locks.lock())?;
        if lock.call == LockCall::Flock && matches!(locking, Locking::Blocked(_)) {
            // Linux also drops the old lock first. Otherwise two programs that both want to make a
            // shared lock exclusive would wait for ever.
            self.unlock(id, lock)?;
        }
        Ok(locking)
    }

    fn try_lock(&self, known: &KnownNode, wanted: FileLock, locks: &mut Locks) -> Outcome<Locking> {
        let FileLock { file, lock, .. } = wanted;
        if self.lease.is_lost() {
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
        if table.0.len().max(claims.len()) > max_locks(self.limits) {
            return Err(Refusal::TooManyLocks.into());
        }
        // A downgrade takes two steps: the shared claim is added, and then the exclusive one goes.
        // A single step with an unknown outcome could let another mount in while the program still
        // counts on its exclusive lock.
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
            locking = self.acquire(wanted, &claims, locks).map_err(|fault| {
                if fault.is_store_full() { Refusal::TooManyLocks.into() } else { fault }
            })?;
        }
        if matches!(locking, Locking::Granted(_)) {
            locks.table = table;
            known.was_locked.store(true, Relaxed);
            if is_downgrade {
                let released = self.give_up_claims(locks);
                released.or_else(|fault| if fault.is_transient() { Ok(()) } else { Err(fault) })?;
            }
        }
        Ok(locking)
    }

    /// Stores `claims`, unless a living mount has a claim that blocks `wanted`.
    fn acquire(&self, wanted: FileLock, claims: &[Claim], locks: &mut Locks) -> Outcome<Locking> {
        let attempt = || {
            let prefix = self.private_folder()?.prefix;
            let stored = self.change(&[], |transaction, _| {
                let Some(mut record) = transaction.record(prefix)? else { return Ok(None) };
                if self.blocker(transaction, &wanted.claim())?.is_some() {
                    return Ok(None);
                }
                let is_alone = self.other_mounts(&transaction.superblock).is_empty();
                let changes = transaction.superblock.changes;
                record.heartbeats += 1;
                record.timeout = self.settings.lock_timeout;
                transaction.store_claims(&mut record, claims)?;
                Ok(Some((Lease::of(&record), is_alone.then_some(changes))))
            });
            let stored = stored.inspect_err(|_| locks.is_behind = true)?;
            if let Some((lease, alone_at)) = stored {
                self.lease.begin(lease);
                let was_alone = alone_at.is_some() && alone_at == locks.alone_at;
                locks.note_stored(claims, alone_at);
                let outdated =
                    if was_alone { Outdated::File(wanted.file) } else { Outdated::AllOpenFiles };
                return Ok(Locking::Granted(outdated));
            }
            match self.living_blocker(&wanted.claim(), &mut locks.holders)? {
                Some(claim) => Ok(Locking::Blocked(claim.conflict())),
                None => Err(Fault::Changed),
            }
        };
        // If others are quicker each time that the range is free, the request counts as blocked.
        Retry::WRITE.run_or(attempt, || Ok(Locking::Blocked(wanted.claim().conflict())))
    }

    /// Returns the lock that would keep this one from being granted, if any.
    pub fn test_lock(&self, id: InodeNumber, lock: Lock) -> Outcome<Option<Conflict>> {
        let wanted = self.file_lock(&*self.known_nodes.get(id)?, lock)?;
        let mut locks = self.locks.lock();
        if let Some(conflict) = locks.table.conflict(id, &lock) {
            return Ok(Some(conflict));
        }
        Ok(self.living_blocker(&wanted.claim(), &mut locks.holders)?.map(|claim| claim.conflict()))
    }

    /// Returns whether the owner of `range` has an exclusive lock there, so that pages which it
    /// changed through a mapping have to be written before it gives that up.
    pub fn holds_exclusively(&self, id: InodeNumber, range: Lock) -> bool {
        self.locks.lock().table.has_exclusive(id, &range)
    }

    /// Like [`MountedFiles::holds_exclusively`], for the locks that [`MountedFiles::unlock_where`]
    /// would release.
    pub fn holds_exclusively_where(&self, id: InodeNumber, ends: impl Fn(&Lock) -> bool) -> bool {
        self.known_nodes.get(id).is_ok_and(|known| known.was_locked.load(Relaxed))
            && (self.locks.lock().table.0.iter())
                .any(|held| held.file == id && held.guards_writes() && ends(&held.lock))
    }

    /// Releases what the owner of `range` has locked there, once all that was written is stored. If
    /// that fails, the lock is gone for the program, and [`MountedFiles::finish_releases`] does the
    /// rest.
    pub fn unlock(&self, id: InodeNumber, range: Lock) -> Outcome<()> {
        self.release_locks(id, |table| table.remove(id, &range))
    }

    /// Releases those of a file's locks that end with a `close`.
    pub fn unlock_where(&self, id: InodeNumber, ends: impl Fn(&Lock) -> bool) -> Outcome<()> {
        self.release_locks(id, |table| table.0.retain(|held| held.file != id || !ends(&held.lock)))
    }

    fn release_locks(&self, id: InodeNumber, remove: impl FnOnce(&mut LockTable)) -> Outcome<()> {
        if !self.known_nodes.get(id)?.was_locked.load(Relaxed) {
            return Ok(());
        }
        let mut locks = self.locks.lock();
        let mut table = locks.table.clone();
        remove(&mut table);
        if table.0.len() > max_locks(self.limits).max(locks.table.0.len()) {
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
            let Some(prefix) =
                self.private_folder.lock().map(|private_folder| private_folder.prefix)
            else {
                return Ok(None);
            };
            self.change(&[], |transaction, _| {
                let Some(mut record) = transaction.record(prefix)? else { return Ok(None) };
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
            Err(_) if self.lease.is_lost() && claims.is_empty() => {
                self.drop_all_unwritten();
                locks.note_stored(&claims, None);
            }
            Err(_) => return outcome.map(drop),
        }
        if claims.is_empty() {
            self.lease.end();
        }
        outcome.map(drop)
    }

    /// Stores the bytes that wait for any file. A lock on one file may guard any others, so the
    /// next holder has to see them all.
    fn store_before_release(&self) -> Outcome<()> {
        let mut files = self.known_nodes.dirty_files();
        files.retain(|known| !self.is_private_folder(known.place().parent));
        for known in files {
            let mut unwritten = known.unwritten.write();
            let Err(fault) = self.flush(&known, &mut unwritten, None) else { continue };
            if fault.is_transient() {
                return Err(fault);
            }
            // Stored later, these bytes would land in the middle of the next holder's work.
            self.drop_unwritten(&known, &mut unwritten, fault);
        }
        Ok(())
    }

    /// Finishes releases that failed. Call it several times a second, and not on the thread that
    /// calls [`MountedFiles::renew_lease`], since it may have much to store.
    pub fn finish_releases(&self) -> Outcome<()> {
        match self.locks.try_lock() {
            Some(mut locks) if locks.is_behind => self.give_up_claims(&mut locks),
            _ => Ok(()),
        }
    }

    /// Calls `drop_pages` for each of these files whose pages in the kernel may be out of date.
    pub fn revalidate(&self, outdated: Outdated, drop_pages: impl Fn(InodeNumber)) {
        let files = match outdated {
            Outdated::Nothing => Vec::new(),
            Outdated::File(id) => Vec::from_iter(self.known_nodes.get(id).ok()),
            Outdated::AllOpenFiles => self.known_nodes.open.lock().values().cloned().collect(),
        };
        for known in files {
            // If the inode cannot be read, the next read of the file reports why.
            let changes = self.retry(|| self.inode(known.node)).ok().map(|inode| inode.changes);
            let mut cached_pages = known.cached_pages.lock();
            if changes.is_some_and(|changes| *cached_pages == CachedPages::exactly(changes)) {
                continue;
            }
            *cached_pages = changes.map(|changes| CachedPages { changes, is_sure: false });
            drop(cached_pages);
            drop_pages(known.node.inode_number());
            known.cached_pages.lock().iter_mut().for_each(|cached| cached.is_sure = true);
        }
    }

    /// Checks a lock and ties it to its file. The kernel does not tell of mappings, so SQLite's
    /// shared memory is recognised by its name.
    fn file_lock(&self, known: &KnownNode, lock: Lock) -> Outcome<FileLock> {
        if lock.start > lock.end || lock.end > END_OF_FILE {
            return Err(Refusal::Invalid.into());
        }
        let place = known.place();
        let name = place.name.strip_suffix(SHARED_MEMORY_SUFFIX);
        let name = name.filter(|_| lock.call == LockCall::Fcntl);
        let database = match name.map(|name| self.find(place.parent, name)) {
            Some(Ok(entry)) => entry.map(|entry| entry.node.inode_number()),
            Some(Err(Fault::Refused(_))) | None => None,
            Some(Err(fault)) => return Err(fault),
        };
        Ok(FileLock { file: known.node.inode_number(), lock, database })
    }
}
