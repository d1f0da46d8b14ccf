//! The kernel's requests, each handed to the file layer.
//!
//! The kernel checks permissions by itself. It may cache pages from one open to the next, but no
//! name and no attribute, since another machine may change those.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use fuser::*;
use rustix::fs::OFlags;
use veilram_fs::Kind;
use veilram_fs::mounted::{
    AttributeChange, END_OF_FILE, FolderEntry, Lock, LockCall, NewNode, Refusal, Renaming,
};
use veilram_fs::store::Usage;

use crate::appends::MAX_WRITE;
use crate::convert::{
    NO_LOCK, READ_LOCK, WRITE_LOCK, attributes, file_type, kind_of, new_node, number_of,
    range_lock, time,
};
use crate::handles::has_flag;
use crate::listings::Listings;
use crate::lock_messages::{Closed, Closing, Message};
use crate::state::{MountState, NO_CACHING};
use crate::writes::WriteRequest;
use crate::xattrs;

const SEEK_DATA: i32 = 3;
const LONGEST_NAME: u32 = 255;
const LONGEST_LINK_TARGET: u32 = 4095;
/// The memory for the listings of open folders.
const LISTINGS_BUDGET: usize = 4 << 20;

pub(crate) struct Requests {
    state: Arc<MountState>,
    listings: Listings,
}

impl Requests {
    pub fn new(state: Arc<MountState>) -> Self {
        Self { state, listings: Listings::new(LISTINGS_BUDGET) }
    }
}

impl Filesystem for Requests {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        config
            .add_capabilities(InitFlags::FUSE_POSIX_LOCKS | InitFlags::FUSE_FLOCK_LOCKS)
            .map_err(|_| std::io::Error::other("this kernel does not pass locks on"))?;
        // With ACLs, whether the umask applies depends on the folder, which the kernel leaves to us.
        config
            .add_capabilities(InitFlags::FUSE_POSIX_ACL | InitFlags::FUSE_DONT_MASK)
            .map_err(|_| std::io::Error::other("this kernel cannot check ACLs on a mount"))?;
        // Without this, a file that is open to append cannot be mapped shared.
        let _ = config.add_capabilities(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP);
        // Each of these only makes the mount quicker, so a kernel without them will do.
        let _ = config.add_capabilities(InitFlags::FUSE_PARALLEL_DIROPS);
        let _ = config.set_max_write(MAX_WRITE);
        let _ = config.set_max_background(24);
        Ok(())
    }

    /// Only a wait for a lock ends early.
    fn interrupt(&self, _: &Request, id: RequestId) -> Result<(), Errno> {
        self.state.send(Message::Interrupt(id));
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.state
            .answer_entry(reply, |mounted| mounted.lookup(number_of(parent), name.as_bytes()));
    }

    fn forget(&self, _: &Request, node: INodeNo, lookups: u64) {
        self.state.mounted.forget(number_of(node), lookups);
    }

    fn getattr(&self, _: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.state.answer_attributes(reply, |mounted| mounted.stat(number_of(node)));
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
        let accessed = accessed.map(time);
        let modified = modified.map(time);
        self.state.answer_attributes(reply, |mounted| {
            mounted.set(
                number_of(node),
                AttributeChange { mode, user, group, size, accessed, modified },
            )
        });
    }

    fn getxattr(&self, _: &Request, node: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        xattrs::get(&self.state, node, name, room, reply);
    }

    fn listxattr(&self, request: &Request, node: INodeNo, room: u32, reply: ReplyXattr) {
        xattrs::list(&self.state, request, node, room, reply);
    }

    fn setxattr(
        &self,
        request: &Request,
        node: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        self.state.answer(reply, |mounted| xattrs::set(mounted, request, node, name, value, flags));
    }

    fn removexattr(&self, _: &Request, node: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.state.answer(reply, |mounted| xattrs::remove(mounted, node, name));
    }

    fn readlink(&self, _: &Request, node: INodeNo, reply: ReplyData) {
        self.state.answer_read(reply, node, 0, LONGEST_LINK_TARGET);
    }

    fn mknod(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        device: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.state.answer_entry(reply, |mounted| {
            let kind = kind_of(mode).ok_or(Refusal::Invalid)?;
            mounted.make(
                number_of(parent),
                name.as_bytes(),
                NewNode { device, ..new_node(kind, (mode, umask), owner) },
            )
        });
    }

    fn mkdir(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.state.answer_entry(reply, |mounted| {
            mounted.make(
                number_of(parent),
                name.as_bytes(),
                new_node(Kind::Folder, (mode, umask), owner),
            )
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
        let link = NewNode {
            content: target.as_os_str().as_bytes(),
            ..new_node(Kind::Symlink, (0o777, 0), owner)
        };
        self.state
            .answer_entry(reply, |mounted| mounted.make(number_of(parent), name.as_bytes(), link));
    }

    fn link(&self, _: &Request, node: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.state.answer_entry(reply, |mounted| {
            mounted.link(number_of(node), number_of(parent), name.as_bytes())
        });
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.state
            .answer(reply, |mounted| mounted.remove(number_of(parent), name.as_bytes(), false));
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.state
            .answer(reply, |mounted| mounted.remove(number_of(parent), name.as_bytes(), true));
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
        let from = (number_of(parent), name.as_bytes());
        let to = (number_of(new_parent), new_name.as_bytes());
        self.state.answer(reply, |mounted| mounted.rename(from, to, how));
    }

    fn create(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        let made = self.state.run(|mounted| {
            let stat = mounted.make(
                number_of(parent),
                name.as_bytes(),
                new_node(Kind::File, (mode, umask), owner),
            )?;
            mounted.open_new(stat.id).map(|()| attributes(&stat))
        });
        match made {
            Ok(stat) => {
                let (handle, usage) = self.state.handles.open_file(number_of(stat.ino), flags);
                reply.created(NO_CACHING, &stat, Generation(0), handle, usage);
            }
            // Another machine was quicker. This makes the kernel look again, and open that file.
            Err(Errno::EEXIST) if !has_flag(flags, OFlags::EXCL) => reply.error(Errno::ESTALE),
            Err(errno) => reply.error(errno),
        }
    }

    fn open(&self, _: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        match self.state.run(|mounted| mounted.open(number_of(node))) {
            Ok(are_pages_good) => {
                let (handle, mut usage) = self.state.handles.open_file(number_of(node), flags.0);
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
        self.state.answer_read(reply, node, offset, length);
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
        let write = WriteRequest { node, handle, offset, bytes, flags, opened };
        write.serve(&self.state, reply);
    }

    fn flush(
        &self,
        _: &Request,
        node: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        reply: ReplyEmpty,
    ) {
        self.state.handles.note_closed(handle);
        self.state.answer_close(
            Closing { file: number_of(node), what: Closed::Descriptor { owner: owner.0 } },
            reply,
        );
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
        match self.state.run(|mounted| mounted.test_lock(number_of(node), lock)) {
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
        self.state.change_lock(request, node, (lock, kind), may_wait, reply);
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
        self.state.change_lock(request, node, (lock, kind), may_wait, reply);
    }

    fn fsync(&self, _: &Request, node: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.state.answer(reply, |mounted| mounted.sync(number_of(node)));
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
        self.state.handles.release(handle);
        self.state.answer_close(
            Closing { file: number_of(node), what: Closed::OpenFile { handle: handle.0 } },
            reply,
        );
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
        match self
            .state
            .run(|mounted| mounted.seek(number_of(node), offset as u64, whence == SEEK_DATA))
        {
            Ok(Some(found)) => reply.offset(found as i64),
            Ok(None) => reply.error(Errno::ENXIO),
            Err(errno) => reply.error(errno),
        }
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.opened(self.state.handles.issue(), FopenFlags::empty());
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
        let read = || {
            self.state
                .run(|mounted| mounted.list(number_of(node)))
                .map(|names| self.listings.arrange(names))
        };
        let listing = match kept.map_or_else(read, Ok) {
            Ok(listing) => listing,
            Err(errno) => return reply.error(errno),
        };
        for (position, FolderEntry { name, id, kind }) in listing.after(offset) {
            if reply.add(INodeNo(id.0), *position, file_type(*kind), OsStr::from_bytes(name)) {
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
        match self.state.run(|mounted| Ok(mounted.usage()?)) {
            Ok(Usage { used, nominal: capacity, .. }) => {
                // Every node takes a block, so the blocks also count as the inodes.
                let free = capacity - used;
                let size = self.state.mounted.block_size() as u32;
                reply.statfs(capacity, free, free, capacity, free, size, LONGEST_NAME, size);
            }
            Err(errno) => reply.error(errno),
        }
    }
}
