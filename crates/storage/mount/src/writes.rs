//! Serving one write, which may come from a program's call or from a mapped page.

use fuser::{FileHandle, INodeNo, OpenFlags, ReplyWrite, WriteFlags};
use rustix::fs::OFlags;
use veilram_fs::mounted::Position;

use crate::appends::{Written, append_position};
use crate::convert::number_of;
use crate::handles::{has_flag, is_direct};
use crate::state::MountState;

pub(crate) struct WriteRequest<'a> {
    pub node: INodeNo,
    pub handle: FileHandle,
    pub offset: u64,
    pub bytes: &'a [u8],
    pub flags: WriteFlags,
    /// The flags that the file is open with now.
    pub opened: OpenFlags,
}

impl WriteRequest<'_> {
    pub fn serve(self, state: &MountState, reply: ReplyWrite) {
        let Self { node, handle, offset, bytes, flags, opened } = self;
        let file = number_of(node);
        let is_mapped = flags.contains(WriteFlags::FUSE_WRITE_CACHE);
        // No close follows the pages of a mapping that outlives its descriptor, and an unmount does
        // not wait for them, so they are stored at once.
        let is_late = is_mapped && state.handles.was_closed(handle);
        let is_direct = !is_mapped && is_direct(handle);
        let is_append = !is_mapped && has_flag(opened.0, OFlags::APPEND);
        let position = match is_append {
            true => append_position(offset, bytes.len(), is_direct),
            false => Position::At(offset),
        };
        // The kernel syncs a write with `O_SYNC` by itself only if it went through the page cache.
        let must_sync = is_direct && opened.0 as u32 & OFlags::SYNC.bits() != 0;
        let written = state.run(|mounted| {
            mounted.write(file, position, bytes)?;
            if must_sync {
                mounted.sync(file)?;
            }
            if is_late { mounted.finish(file) } else { Ok(()) }
        });
        if let Err(errno) = written {
            return reply.error(errno);
        }
        let length = bytes.len() as u32;
        let reply = if is_direct && state.mounted.is_open_twice(file) {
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
        let _ = state.writes.send(Some(Written { node, offset, reply }));
    }
}
