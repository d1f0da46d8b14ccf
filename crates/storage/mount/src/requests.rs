//! The kernel's requests, each handed to the file layer.
//!
//! The kernel checks permissions by itself. It may cache pages from one open to the next, but no
//! name and no attribute, since another machine may change those.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use fuser::*;
use parking_lot::Mutex;
use rustix::fs::OFlags;
use veilram_fs::Kind;
use veilram_fs::live::{
    self, Change, END_OF_FILE, Listed, Live, Lock, LockCall, New, Outcome, Position, Refusal,
    Renaming, Stat,
};

use crate::Shared;
use crate::appends::{self, MAX_WRITE, Written};
use crate::convert::{NO_LOCK, READ_LOCK, WRITE_LOCK, attributes, file_type, kind_of, time};
use crate::listings::Listings;
use crate::locking::{Closed, Closing, LockRequest, Message};

const NO_CACHING: &Duration = &Duration::ZERO;
const SEEK_DATA: i32 = 3;
/// The memory for the listings of open folders.
const LISTINGS_BUDGET: usize = 4 << 20;
/// Set in the handle of a file that is read and written past the page cache.
const DIRECT: u64 = 1 << 62;

pub(crate) struct Requests {
    shared: Arc<Shared>,
    last_handle: AtomicU64,
    listings: Listings,
    /// Handles that were closed and live on, as through a mapping.
    closed: Mutex<HashSet<FileHandle>>,
}

fn has(flags: i32, flag: OFlags) -> bool {
    OFlags::from_bits_retain(flags as _).contains(flag)
}

fn new(kind: Kind, mode: u32, owner: Owner) -> New<'static> {
    New {
        kind,
        mode,
        owner: live::Owner { user: owner.uid, group: owner.gid },
        device: 0,
        content: &[],
    }
}

fn range_lock(
    handle: FileHandle,
    owner: LockOwner,
    range: (u64, u64),
    kind: i32,
    pid: u32,
) -> Lock {
    let (start, end) = range;
    let is_exclusive = kind == WRITE_LOCK;
    Lock { call: LockCall::Fcntl, owner: owner.0, handle: handle.0, pid, start, end, is_exclusive }
}

impl Requests {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            last_handle: AtomicU64::default(),
            listings: Listings::new(LISTINGS_BUDGET),
            closed: Mutex::default(),
        }
    }

    fn handle(&self) -> FileHandle {
        FileHandle(self.last_handle.fetch_add(1, Relaxed) + 1)
    }

    /// A handle for a file that is opened with `flags`, and how the kernel is to use it.
    fn file_handle(&self, file: INodeNo, flags: i32) -> (FileHandle, FopenFlags) {
        let is_writable = has(flags, OFlags::WRONLY) || has(flags, OFlags::RDWR);
        let (handle, usage) = match is_writable && has(flags, OFlags::APPEND) {
            true => (FileHandle(self.handle().0 | DIRECT), FopenFlags::FOPEN_DIRECT_IO),
            false => (self.handle(), FopenFlags::empty()),
        };
        if has(flags, OFlags::RDWR) {
            self.shared.mappable.lock().insert(handle, file.0);
        }
        (handle, usage)
    }

    /// Answers a `close`. If it ends an exclusive lock, mapped pages have to be written first,
    /// which only the thread for locks may ask for.
    fn close(&self, closing: Closing, reply: ReplyEmpty) {
        match self.shared.live.holds_exclusively_where(closing.file, |lock| closing.ends(lock)) {
            true => self.send(Message::Close(closing, reply)),
            false => self.done(reply, |live| closing.run(live)),
        }
    }

    fn run<T>(&self, act: impl FnOnce(&Live) -> Outcome<T>) -> Result<T, Errno> {
        self.shared.run(act)
    }

    /// If the thread for locks has ended, dropping the message answers its request with `EIO`.
    fn send(&self, message: Message) {
        let _ = self.shared.lock_messages.send(message);
    }

    fn change_lock(
        &self,
        request: &Request,
        node: INodeNo,
        (lock, kind): (Lock, i32),
        may_wait: bool,
        reply: ReplyEmpty,
    ) {
        let (id, file, made_at) = (request.request_id(), node.0, Instant::now());
        self.send(match kind {
            NO_LOCK => Message::Unlock(file, lock, reply),
            _ => Message::Lock(LockRequest { id, file, lock, may_wait, made_at, reply }),
        });
    }

    fn done(&self, reply: ReplyEmpty, act: impl FnOnce(&Live) -> Outcome<()>) {
        match self.run(act) {
            Ok(()) => reply.ok(),
            Err(errno) => reply.error(errno),
        }
    }

    fn entry(&self, reply: ReplyEntry, act: impl FnOnce(&Live) -> Outcome<Stat>) {
        match self.run(act) {
            Ok(stat) => reply.entry(NO_CACHING, &attributes(&stat), Generation(0)),
            Err(errno) => reply.error(errno),
        }
    }

    fn attr(&self, reply: ReplyAttr, act: impl FnOnce(&Live) -> Outcome<Stat>) {
        match self.run(act) {
            Ok(stat) => reply.attr(NO_CACHING, &attributes(&stat)),
            Err(errno) => reply.error(errno),
        }
    }

    fn data(&self, reply: ReplyData, node: INodeNo, offset: u64, length: u32) {
        match self.run(|live| live.read(node.0, offset, length.into())) {
            Ok(bytes) => reply.data(&bytes),
            Err(errno) => reply.error(errno),
        }
    }
}

impl Filesystem for Requests {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        config
            .add_capabilities(InitFlags::FUSE_POSIX_LOCKS | InitFlags::FUSE_FLOCK_LOCKS)
            .map_err(|_| std::io::Error::other("this kernel does not pass locks on"))?;
        // Without it, a file that is open to append cannot be mapped shared.
        let _ = config.add_capabilities(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP);
        // Each only makes it quicker, so a kernel without it will do.
        let _ = config.add_capabilities(InitFlags::FUSE_PARALLEL_DIROPS);
        let _ = config.set_max_write(MAX_WRITE);
        let _ = config.set_max_background(24);
        Ok(())
    }

    /// Only a wait for a lock ends early.
    fn interrupt(&self, _: &Request, id: RequestId) -> Result<(), Errno> {
        self.send(Message::Interrupt(id));
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.entry(reply, |live| live.lookup(parent.0, name.as_bytes()));
    }

    fn forget(&self, _: &Request, node: INodeNo, lookups: u64) {
        self.shared.live.forget(node.0, lookups);
    }

    fn getattr(&self, _: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.attr(reply, |live| live.stat(node.0));
    }

    fn setattr(
        &self,
        _: &Request,
        node: INodeNo,
        mode: Option<u32>,
        user: Option<u32>,
        group: Option<u32>,
        size: Option<u64>,
        accessed: Option<TimeOrNow>,
        modified: Option<TimeOrNow>,
        _: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let (accessed, modified) = (accessed.map(time), modified.map(time));
        self.attr(reply, |live| {
            live.set(node.0, Change { mode, user, group, size, accessed, modified })
        });
    }

    fn readlink(&self, _: &Request, node: INodeNo, reply: ReplyData) {
        self.data(reply, node, 0, 4095);
    }

    fn mknod(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        device: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.entry(reply, |live| {
            let kind = kind_of(mode).ok_or(Refusal::Invalid)?;
            live.make(parent.0, name.as_bytes(), New { device, ..new(kind, mode, owner) })
        });
    }

    fn mkdir(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.entry(reply, |live| {
            live.make(parent.0, name.as_bytes(), new(Kind::Folder, mode, owner))
        });
    }

    fn symlink(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        let link =
            New { content: target.as_os_str().as_bytes(), ..new(Kind::Symlink, 0o777, owner) };
        self.entry(reply, |live| live.make(parent.0, name.as_bytes(), link));
    }

    fn link(&self, _: &Request, node: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.entry(reply, |live| live.link(node.0, parent.0, name.as_bytes()));
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.done(reply, |live| live.remove(parent.0, name.as_bytes(), false));
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.done(reply, |live| live.remove(parent.0, name.as_bytes(), true));
    }

    fn rename(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let how = match flags {
            RenameFlags::RENAME_NOREPLACE => Renaming::Refuse,
            RenameFlags::RENAME_EXCHANGE => Renaming::Exchange,
            _ if flags.is_empty() => Renaming::Replace,
            _ => return reply.error(Errno::EINVAL),
        };
        let (from, to) = ((parent.0, name.as_bytes()), (new_parent.0, new_name.as_bytes()));
        self.done(reply, |live| live.rename(from, to, how));
    }

    fn create(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        let made = self.run(|live| {
            let stat = live.make(parent.0, name.as_bytes(), new(Kind::File, mode, owner))?;
            live.open_new(stat.id).map(|()| attributes(&stat))
        });
        match made {
            Ok(stat) => {
                let (handle, usage) = self.file_handle(stat.ino, flags);
                reply.created(NO_CACHING, &stat, Generation(0), handle, usage);
            }
            // Another machine was quicker. This makes the kernel look again, and open that file.
            Err(Errno::EEXIST) if !has(flags, OFlags::EXCL) => reply.error(Errno::ESTALE),
            Err(errno) => reply.error(errno),
        }
    }

    fn open(&self, _: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        match self.run(|live| live.open(node.0)) {
            Ok(are_pages_good) => {
                let (handle, mut usage) = self.file_handle(node, flags.0);
                usage.set(FopenFlags::FOPEN_KEEP_CACHE, are_pages_good);
                reply.opened(handle, usage);
            }
            Err(errno) => reply.error(errno),
        }
    }

    fn read(
        &self,
        _: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: u64,
        length: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        self.data(reply, node, offset, length);
    }

    fn write(
        &self,
        _: &Request,
        node: INodeNo,
        handle: FileHandle,
        offset: u64,
        bytes: &[u8],
        flags: WriteFlags,
        opened: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let is_mapped = flags.contains(WriteFlags::FUSE_WRITE_CACHE);
        // No close will follow such pages, and an unmount does not wait for us.
        let is_late = is_mapped && self.closed.lock().contains(&handle);
        let is_direct = !is_mapped && handle.0 & DIRECT != 0;
        let is_append = !is_mapped && has(opened.0, OFlags::APPEND);
        let position = match is_append {
            true => appends::position(offset, bytes.len(), is_direct),
            false => Position::At(offset),
        };
        // The kernel follows only a write through its cache with a sync of its own.
        let must_sync = is_direct && opened.0 as u32 & OFlags::SYNC.bits() != 0;
        let written = self.run(|live| {
            live.write(node.0, position, bytes)?;
            if must_sync {
                live.sync(node.0)?;
            }
            if is_late { live.finish(node.0) } else { Ok(()) }
        });
        if let Err(errno) = written {
            return reply.error(errno);
        }
        let length = bytes.len() as u32;
        let reply = if is_direct && self.shared.live.is_open_twice(node.0) {
            Some((reply, length))
        } else {
            // A write through the cache, as after `fcntl` has set `O_APPEND`, keeps a page locked
            // until it is answered.
            reply.written(length);
            if is_direct || !is_append {
                return;
            }
            None
        };
        let _ = self.shared.writes.send(Some(Written { node, offset, reply }));
    }

    fn flush(
        &self,
        _: &Request,
        node: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        reply: ReplyEmpty,
    ) {
        self.closed.lock().insert(handle);
        self.close(Closing { file: node.0, what: Closed::Descriptor { owner: owner.0 } }, reply);
    }

    fn getlk(
        &self,
        _: &Request,
        node: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        kind: i32,
        pid: u32,
        reply: ReplyLock,
    ) {
        let lock = range_lock(handle, owner, (start, end), kind, pid);
        match self.run(|live| live.test_lock(node.0, lock)) {
            Ok(Some(held)) => {
                let kind = if held.is_exclusive { WRITE_LOCK } else { READ_LOCK };
                reply.locked(held.start, held.end, kind, held.holder.map_or(0, |(_, pid)| pid));
            }
            Ok(None) => reply.locked(start, end, NO_LOCK, 0),
            Err(errno) => reply.error(errno),
        }
    }

    fn setlk(
        &self,
        request: &Request,
        node: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        kind: i32,
        pid: u32,
        may_wait: bool,
        reply: ReplyEmpty,
    ) {
        let lock = range_lock(handle, owner, (start, end), kind, pid);
        self.change_lock(request, node, (lock, kind), may_wait, reply);
    }

    fn flock(
        &self,
        request: &Request,
        node: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        kind: i32,
        pid: u32,
        may_wait: bool,
        reply: ReplyEmpty,
    ) {
        let lock = range_lock(handle, owner, (0, END_OF_FILE), kind, pid);
        let lock = Lock { call: LockCall::Flock, ..lock };
        self.change_lock(request, node, (lock, kind), may_wait, reply);
    }

    fn fsync(&self, _: &Request, node: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.done(reply, |live| live.sync(node.0));
    }

    fn release(
        &self,
        _: &Request,
        node: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.closed.lock().remove(&handle);
        self.shared.mappable.lock().remove(&handle);
        self.close(Closing { file: node.0, what: Closed::OpenFile { handle: handle.0 } }, reply);
    }

    fn lseek(
        &self,
        _: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        match self.run(|live| live.seek(node.0, offset as u64, whence == SEEK_DATA)) {
            Ok(Some(found)) => reply.offset(found as i64),
            Ok(None) => reply.error(Errno::ENXIO),
            Err(errno) => reply.error(errno),
        }
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.opened(self.handle(), FopenFlags::empty());
    }

    fn readdir(
        &self,
        _: &Request,
        node: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let kept = self.listings.take(handle).filter(|_| offset > 0);
        let read = || self.run(|live| live.list(node.0)).map(|names| self.listings.arrange(names));
        let listing = match kept.map_or_else(read, Ok) {
            Ok(listing) => listing,
            Err(errno) => return reply.error(errno),
        };
        for (position, Listed { name, id, kind }) in listing.after(offset) {
            if reply.add(INodeNo(*id), *position, file_type(*kind), OsStr::from_bytes(name)) {
                break;
            }
        }
        self.listings.keep(handle, listing);
        reply.ok();
    }

    fn releasedir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        reply: ReplyEmpty,
    ) {
        self.listings.take(handle);
        reply.ok();
    }

    /// Every change of a name is durable already.
    fn fsyncdir(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        reply.ok();
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        match self.run(|live| Ok(live.usage()?)) {
            Ok((size, used, all)) => reply.statfs(
                all,
                all - used,
                all - used,
                all,
                all - used,
                size as u32,
                255,
                size as u32,
            ),
            Err(errno) => reply.error(errno),
        }
    }
}
