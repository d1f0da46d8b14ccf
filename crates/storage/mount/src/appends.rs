//! Keeping the kernel's page cache out of the way of appends.
//!
//! Through its cache the kernel would cut a write at the end of a page, and keep the bytes at the
//! offset where it believes the file to end. So a file that is opened to append is written
//! directly, and the pages that other opens have cached of its end are dropped.

use std::sync::mpsc::Receiver;

use fuser::{INodeNo, Notifier, ReplyWrite};
use veilram_fs::mounted::Position;

/// The most bytes in one request.
pub(crate) const MAX_WRITE: u32 = 1 << 20;
/// The smallest size of a page of memory. Every other size is a multiple of it.
const PAGE_SIZE: u64 = 4096;

/// A write that has outdated cached pages from `offset` on.
pub(crate) struct Written {
    pub node: INodeNo,
    pub offset: u64,
    /// The answer and its length, if it has to wait until the pages are dropped.
    pub reply: Option<(ReplyWrite, u32)>,
}

/// Tells from a request's size whether the kernel may have cut the program's call there.
pub(crate) fn append_position(offset: u64, length: usize, is_direct: bool) -> Position {
    let may_be_cut = match is_direct {
        true => length as u64 + PAGE_SIZE > MAX_WRITE.into(),
        false => (offset + length as u64).is_multiple_of(PAGE_SIZE),
    };
    if may_be_cut { Position::EndUnfinished } else { Position::End }
}

/// Drops outdated pages until it gets `None`. Dropping a page waits for any read of it, so no
/// thread that serves reads may do this.
pub(crate) fn drop_outdated_pages(writes: Receiver<Option<Written>>, notifier: Notifier) {
    while let Ok(Some(Written { node, offset, reply })) = writes.recv() {
        // This fails only if the kernel has no such file any more, and so no pages of it.
        let _ = notifier.inval_inode(node, offset as i64, 0);
        if let Some((reply, length)) = reply {
            reply.written(length);
        }
    }
}
