//! An open file on the server, and moving its bytes with many requests under way.

use std::collections::VecDeque;
use std::sync::Arc;

use super::connection::{Connection, FSYNC, Pending};
use super::packet::{Attributes, HAS_SIZE, Kind, Reply, Request};
use crate::failure::{Attempt, Failure, if_present};

const COPY_DATA: &str = "copy-data";
/// Every server has to take requests for so many bytes.
const CHUNK_SIZE: usize = 32 << 10;
const MAX_READS_UNDER_WAY: usize = 256;
/// This fills the window of `ssh`. More would only keep other requests waiting.
const MAX_WRITES_UNDER_WAY: usize = 64;
/// Memory is set aside in such steps, and not at once for a size that the server claims.
const STEP_SIZE: u64 = 8 << 20;

/// How a file is opened, with the protocol's flags.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Read = 0x01,
    Write = 0x02,
    WriteOrCreate = 0x0a,
    CreateNew = 0x2a,
}

/// Dropping this closes the file, without waiting.
pub(crate) struct File {
    connection: Arc<Connection>,
    handle: Vec<u8>,
}

impl File {
    pub(super) fn new(connection: Arc<Connection>, handle: Vec<u8>) -> Self {
        Self { connection, handle }
    }

    fn request(&self, kind: Kind) -> Request {
        Request::new(kind).string(&self.handle)
    }

    pub fn attributes(&self) -> Pending<Attributes> {
        self.connection.send(self.request(Kind::Fstat), Reply::attributes)
    }

    pub fn truncate(&self, size: u64) -> Pending<()> {
        self.connection.send(self.request(Kind::Fsetstat).u32(HAS_SIZE).u64(size), Reply::done)
    }

    pub fn sync(&self) -> Pending<()> {
        self.connection.send(Request::extended(FSYNC).string(&self.handle), Reply::done)
    }

    pub(super) fn next_names(&self) -> Pending<Vec<String>> {
        self.connection.send(self.request(Kind::ReadDir), Reply::names)
    }

    fn read(&self, offset: u64, length: usize) -> Pending<Vec<u8>> {
        self.connection.send(self.request(Kind::Read).u64(offset).u32(length as u32), Reply::data)
    }

    /// Writes at most one request's worth of bytes.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Pending<()> {
        self.connection.send(self.request(Kind::Write).u64(offset).string(bytes), Reply::done)
    }

    /// Writes and syncs. The protocol keeps the requests for one file in order.
    pub fn write_durably(&self, offset: u64, bytes: &[u8]) -> Attempt<()> {
        let mut under_way = VecDeque::new();
        for (index, chunk) in bytes.chunks(CHUNK_SIZE).enumerate() {
            if under_way.len() == MAX_WRITES_UNDER_WAY {
                under_way.pop_front().map_or(Ok(()), Pending::wait)?;
            }
            under_way.push_back(self.write(offset + (index * CHUNK_SIZE) as u64, chunk));
        }
        under_way.push_back(self.sync());
        under_way.into_iter().try_for_each(Pending::wait)
    }

    /// Returns up to `most` bytes from `offset` on. It is absent if the file ends before that.
    pub fn read_from(&self, offset: u64, most: u64) -> Attempt<Vec<u8>> {
        // Most files that are read in this way come with the same round trip as their size.
        let (found, start) = (self.attributes(), self.read(offset, CHUNK_SIZE));
        let found = found.wait()?;
        let left = found.size.checked_sub(offset).filter(|_| found.is_file());
        let wanted = left.ok_or(Failure::Absent)?.min(most);
        let mut bytes = if_present(start.wait())?.unwrap_or_default();
        bytes.truncate(wanted.min(CHUNK_SIZE as u64) as usize);
        while (bytes.len() as u64) < wanted {
            let done = bytes.len();
            bytes.resize(done + (wanted - done as u64).min(STEP_SIZE) as usize, 0);
            read_ranges([(self, offset + done as u64, &mut bytes[done..])])?;
        }
        Ok(bytes)
    }

    /// Copies the file durably, within the server if that can do so.
    pub fn copy_to(&self, copy: &Self) -> Attempt<()> {
        if self.connection.offers(COPY_DATA) {
            // The server is silent while it copies, so no step may come near the timeout.
            let size = self.attributes().wait()?.size;
            for offset in (0..size).step_by(STEP_SIZE as usize) {
                let from = Request::extended(COPY_DATA).string(&self.handle).u64(offset);
                let step = from.u64(STEP_SIZE.min(size - offset)).string(&copy.handle).u64(offset);
                self.connection.send(step, Reply::done).wait()?;
                copy.sync().wait()?;
            }
            return copy.sync().wait();
        }
        let mut offset = 0;
        loop {
            let bytes = self.read_from(offset, STEP_SIZE)?;
            copy.write_durably(offset, &bytes)?;
            if (bytes.len() as u64) < STEP_SIZE {
                return Ok(());
            }
            offset += STEP_SIZE;
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // Whatever was written and counts was synced, which would have shown a failure.
        drop(self.connection.send(self.request(Kind::Close), Reply::done));
    }
}

/// Fills each buffer from its offset of its file.
pub(crate) fn read_ranges<'a>(
    ranges: impl IntoIterator<Item = (&'a File, u64, &'a mut [u8])>,
) -> Attempt<()> {
    let mut to_ask = VecDeque::new();
    for (file, offset, buffer) in ranges {
        let end = offset.checked_add(buffer.len() as u64).filter(|&end| end <= i64::MAX as u64);
        let offsets = (offset..end.ok_or(Failure::Absent)?).step_by(CHUNK_SIZE);
        to_ask.extend(offsets.zip(buffer.chunks_mut(CHUNK_SIZE)).map(|(at, to)| (file, at, to)));
    }
    let mut under_way = VecDeque::new();
    loop {
        while under_way.len() < MAX_READS_UNDER_WAY
            && let Some((file, offset, buffer)) = to_ask.pop_front()
        {
            under_way.push_back((file.read(offset, buffer.len()), file, offset, buffer));
        }
        let Some((pending, file, offset, buffer)) = under_way.pop_front() else { return Ok(()) };
        let bytes = pending.wait()?;
        let parts = buffer.split_at_mut_checked(bytes.len()).filter(|_| !bytes.is_empty());
        let (filled, rest) = parts.ok_or_else(Failure::garbled)?;
        filled.copy_from_slice(&bytes);
        if !rest.is_empty() {
            to_ask.push_back((file, offset + bytes.len() as u64, rest));
        }
    }
}
