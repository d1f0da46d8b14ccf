//! The locks that programs hold on this mount, and the claims that other mounts see of them.

use super::lease::HolderWatch;
use crate::format::{Claim, ClaimPurpose, InodeNumber, LockCall};

/// The last byte that a lock can cover.
pub const END_OF_FILE: u64 = i64::MAX as u64;

/// A lock, or a request for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lock {
    /// The call that asks for it.
    pub call: LockCall,
    /// The kernel's number for the process or the open file that owns it.
    pub owner: u64,
    /// The open file that it is taken through. It ends with that file at the latest.
    pub handle: u64,
    /// The process that `F_GETLK` reports as the holder.
    pub pid: u32,
    /// The first byte.
    pub start: u64,
    /// The last byte.
    pub end: u64,
    /// Whether it also keeps shared locks out.
    pub is_exclusive: bool,
}

/// A lock that is in the way of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// Its owner and process, or `None` if it is held on another mount.
    pub holder: Option<(u64, u32)>,
    /// Its first byte.
    pub start: u64,
    /// Its last byte.
    pub end: u64,
    /// Whether it also keeps shared locks out.
    pub is_exclusive: bool,
}

impl Claim {
    fn whole(file: InodeNumber, purpose: ClaimPurpose) -> Self {
        Self { file, purpose, is_exclusive: true, start: 0, end: END_OF_FILE }
    }

    /// Returns whether this claim of another mount keeps `wanted` from being granted.
    pub fn blocks(&self, wanted: &Self) -> bool {
        let is_same_call = match self.purpose {
            ClaimPurpose::SharedMemory => wanted.purpose == ClaimPurpose::Lock(LockCall::Fcntl),
            purpose => wanted.purpose == purpose,
        };
        let overlaps = self.start <= wanted.end && wanted.start <= self.end;
        self.file == wanted.file
            && is_same_call
            && overlaps
            && (self.is_exclusive || wanted.is_exclusive)
    }

    pub fn conflict(&self) -> Conflict {
        Conflict { holder: None, start: self.start, end: self.end, is_exclusive: self.is_exclusive }
    }
}

/// A lock with its file.
#[derive(Clone, Copy)]
pub(super) struct FileLock {
    pub file: InodeNumber,
    pub lock: Lock,
    /// If the file is the shared memory of an SQLite database, this is that database.
    pub database: Option<InodeNumber>,
}

impl FileLock {
    /// Returns what other mounts see of the lock. Memory cannot be shared between machines, so any
    /// lock on it claims all of it.
    pub fn claim(&self) -> Claim {
        let Lock { call, start, end, is_exclusive, .. } = self.lock;
        match self.database {
            Some(_) => Claim::whole(self.file, ClaimPurpose::Lock(call)),
            None => Claim {
                file: self.file,
                purpose: ClaimPurpose::Lock(call),
                is_exclusive,
                start,
                end,
            },
        }
    }

    /// Returns whether its holder may have written what other mounts will read after its release.
    pub fn guards_writes(&self) -> bool {
        self.lock.is_exclusive && self.database.is_none()
    }

    fn overlaps(&self, file: InodeNumber, other: &Lock) -> bool {
        self.file == file
            && self.lock.call == other.call
            && self.lock.start <= other.end
            && other.start <= self.lock.end
    }
}

#[derive(Clone, Default)]
pub(super) struct LockTable(pub Vec<FileLock>);

impl LockTable {
    /// Returns a lock of another owner that keeps `wanted` from being granted.
    pub fn conflict(&self, file: InodeNumber, wanted: &Lock) -> Option<Conflict> {
        let overlapping = self.0.iter().filter(|held| held.overlaps(file, wanted));
        let mut others =
            overlapping.map(|held| held.lock).filter(|held| held.owner != wanted.owner);
        let Lock { owner, pid, start, end, is_exclusive, .. } =
            others.find(|held| held.is_exclusive || wanted.is_exclusive)?;
        Some(Conflict { holder: Some((owner, pid)), start, end, is_exclusive })
    }

    /// Returns whether the owner of `range` has an exclusive lock there that counts for other
    /// mounts.
    pub fn has_exclusive(&self, file: InodeNumber, range: &Lock) -> bool {
        self.owned_in(file, range).any(FileLock::guards_writes)
    }

    /// Returns whether the owner of `range` has locked every byte of it.
    pub fn covers(&self, file: InodeNumber, range: &Lock) -> bool {
        let bytes =
            |held: &FileLock| held.lock.end.min(range.end) - held.lock.start.max(range.start) + 1;
        self.owned_in(file, range).map(bytes).sum::<u64>() == range.end - range.start + 1
    }

    fn owned_in(&self, file: InodeNumber, range: &Lock) -> impl Iterator<Item = &FileLock> {
        self.0
            .iter()
            .filter(move |held| held.overlaps(file, range) && held.lock.owner == range.owner)
    }

    /// Returns the claims that cover both the table and `added`.
    pub fn claims_with(&self, added: FileLock) -> Vec<Claim> {
        Self(self.0.iter().copied().chain([added]).collect()).claims()
    }

    /// Takes a range out of its owner's locks, which may split one in two.
    pub fn remove(&mut self, file: InodeNumber, range: &Lock) {
        let is_cut =
            |held: &mut FileLock| held.overlaps(file, range) && held.lock.owner == range.owner;
        let cut: Vec<_> = self.0.extract_if(.., is_cut).collect();
        for held in cut {
            if held.lock.start < range.start {
                self.0.push(FileLock { lock: Lock { end: range.start - 1, ..held.lock }, ..held });
            }
            if held.lock.end > range.end {
                self.0.push(FileLock { lock: Lock { start: range.end + 1, ..held.lock }, ..held });
            }
        }
    }

    /// Replaces what the owner had in that range, and joins the lock with equal ones on either
    /// side.
    pub fn insert(&mut self, mut new: FileLock) {
        self.remove(new.file, &new.lock);
        self.0.retain(|held| {
            let Lock { start, end, .. } = held.lock;
            let is_alike = held.file == new.file && held.lock == Lock { start, end, ..new.lock };
            let joins = is_alike && (end + 1 == new.lock.start || new.lock.end + 1 == start);
            if joins {
                new.lock.start = new.lock.start.min(start);
                new.lock.end = new.lock.end.max(end);
            }
            !joins
        });
        self.0.push(new);
    }

    /// Returns all locks without their owners, sorted, and joined where they touch.
    pub fn claims(&self) -> Vec<Claim> {
        let databases = self.0.iter().filter_map(|held| held.database);
        let mut claims: Vec<_> = (self.0.iter().map(FileLock::claim))
            .chain(databases.map(|database| Claim::whole(database, ClaimPurpose::SharedMemory)))
            .collect();
        claims.sort_unstable();
        claims.dedup_by(|next, kept| {
            let is_alike = *kept == Claim { start: kept.start, end: kept.end, ..*next };
            let joins = is_alike && next.start <= kept.end + 1;
            if joins {
                kept.end = kept.end.max(next.end);
            }
            joins
        });
        claims
    }
}

/// All that a mount knows of locks.
#[derive(Default)]
pub(super) struct Locks {
    pub table: LockTable,
    /// The claims that the mount's record holds, unless `is_behind` is set.
    pub claims: Vec<Claim>,
    /// A change of the claims has failed, so the record may hold more than the table needs.
    pub is_behind: bool,
    pub holders: HolderWatch,
    /// The superblock's count of changes after this mount's last claim, if no other mount was
    /// there. If the count still stands at the next claim, no other mount has come in between.
    pub alone_at: Option<u64>,
}

impl Locks {
    /// Notes that `claims` are in the record. `found_at` is the superblock's count of changes that
    /// the transaction started from, if no other mount was there.
    pub fn note_stored(&mut self, claims: &[Claim], found_at: Option<u64>) {
        self.claims = claims.to_vec();
        self.is_behind = false;
        // Storing claims counts one change, and committing counts another.
        self.alone_at = found_at.map(|changes| changes + 2);
    }
}
