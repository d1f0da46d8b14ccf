//! Converting between the file layer's terms and the kernel's.

use std::time::SystemTime;

use fuser::{Errno, FileAttr, FileHandle, FileType, INodeNo, LockOwner, TimeOrNow};
use veilram_error::ErrorKind;
use veilram_fs::Kind;
use veilram_fs::mounted::{Fault, InodeNumber, Lock, LockCall, NewNode, Owner, Refusal, Stat};

/// What programs are told to read and write at once.
const PREFERRED_SIZE: u32 = 128 << 10;

/// Linux's numbers for the types of lock.
pub(crate) const READ_LOCK: i32 = 0;
pub(crate) const WRITE_LOCK: i32 = 1;
pub(crate) const NO_LOCK: i32 = 2;

pub(crate) fn errno(fault: &Fault) -> Errno {
    match fault {
        Fault::Failed(error) if error.kind() == ErrorKind::Full => Errno::ENOSPC,
        Fault::Changed | Fault::Failed(_) | Fault::Refused(Refusal::LockLost) => Errno::EIO,
        Fault::Refused(Refusal::TooManyLocks) => Errno::ENOLCK,
        Fault::Refused(Refusal::NoAttribute) => Errno::ENODATA,
        Fault::Refused(Refusal::AttributesTooLarge) => Errno::ENOSPC,
        Fault::Refused(Refusal::NotFound) => Errno::ENOENT,
        Fault::Refused(Refusal::Exists) => Errno::EEXIST,
        Fault::Refused(Refusal::NotEmpty) => Errno::ENOTEMPTY,
        Fault::Refused(Refusal::IsFolder) => Errno::EISDIR,
        Fault::Refused(Refusal::NotFolder) => Errno::ENOTDIR,
        Fault::Refused(Refusal::NameTooLong) => Errno::ENAMETOOLONG,
        Fault::Refused(Refusal::TooLarge) => Errno::EFBIG,
        Fault::Refused(Refusal::Invalid) => Errno::EINVAL,
        Fault::Refused(Refusal::Stale) => Errno::ESTALE,
    }
}

pub(crate) fn file_type(kind: Kind) -> FileType {
    match kind {
        Kind::Folder => FileType::Directory,
        Kind::Symlink => FileType::Symlink,
        Kind::Pipe => FileType::NamedPipe,
        Kind::Socket => FileType::Socket,
        Kind::CharDevice => FileType::CharDevice,
        Kind::BlockDevice => FileType::BlockDevice,
        _ => FileType::RegularFile,
    }
}

/// Returns the kind that `mknod` asks for.
pub(crate) fn kind_of(mode: u32) -> Option<Kind> {
    use rustix::fs::FileType as Raw;
    match Raw::from_raw_mode(mode) {
        Raw::RegularFile => Some(Kind::File),
        Raw::Fifo => Some(Kind::Pipe),
        Raw::Socket => Some(Kind::Socket),
        Raw::CharacterDevice => Some(Kind::CharDevice),
        Raw::BlockDevice => Some(Kind::BlockDevice),
        _ => None,
    }
}

pub(crate) fn time(time: TimeOrNow) -> SystemTime {
    match time {
        TimeOrNow::SpecificTime(time) => time,
        TimeOrNow::Now => SystemTime::now(),
    }
}

pub(crate) fn attributes(stat: &Stat) -> FileAttr {
    FileAttr {
        ino: INodeNo(stat.id.0),
        size: stat.size,
        blocks: stat.stored_bytes.div_ceil(512),
        atime: stat.accessed,
        mtime: stat.modified,
        ctime: stat.changed,
        crtime: SystemTime::UNIX_EPOCH,
        kind: file_type(stat.kind),
        perm: stat.mode as u16,
        nlink: stat.links,
        uid: stat.owner.user,
        gid: stat.owner.group,
        rdev: stat.device,
        blksize: PREFERRED_SIZE,
        flags: 0,
    }
}

pub(crate) fn number_of(node: INodeNo) -> InodeNumber {
    InodeNumber(node.0)
}

pub(crate) fn new_node(
    kind: Kind,
    (mode, umask): (u32, u32),
    owner: fuser::Owner,
) -> NewNode<'static> {
    NewNode {
        kind,
        mode,
        umask,
        owner: Owner { user: owner.uid, group: owner.gid },
        device: 0,
        content: &[],
    }
}

pub(crate) fn range_lock(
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
