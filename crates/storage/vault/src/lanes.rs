//! What a merge step works with: threads with their buffers, and somewhere to write.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use veilram_error::Result;
use veilram_shuffle::{Piece, Scratch};

use crate::context::Context;
use crate::server::{Name, Object, VaultServer};

/// Takes what a step writes, and hears of what it reads.
pub(crate) trait Sink: Sync {
    /// Stores an object. One that is `long_lived` should start for the disk at once.
    fn write(&self, object: Object, bytes: &[u8], long_lived: bool) -> Result<()>;
    fn note_read(&self, bytes: u64);
}

/// The sink of whoever only reads.
pub(crate) struct ReadOnly;

impl Sink for ReadOnly {
    fn write(&self, object: Object, _: &[u8], _: bool) -> Result<()> {
        Err(veilram_error::Error::other(format!("{object} may not be written here")))
    }

    fn note_read(&self, _: u64) {}
}

/// The room for one shuffle's cells.
pub(crate) struct Cells<'a> {
    pub server: &'a dyn VaultServer,
    pub name: Name,
    pub sink: &'a dyn Sink,
}

impl Scratch for Cells<'_> {
    fn put(&self, piece: Piece, bytes: &[u8]) -> Result<()> {
        self.sink.write(Object::cells(self.name, piece), bytes, false)
    }

    fn get(&self, piece: Piece, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.server.stream(Object::cells(self.name, piece), offset, buffer)?;
        self.sink.note_read(buffer.len() as u64);
        Ok(())
    }
}

/// One I/O buffer for each thread that a step may use.
pub(crate) struct Lanes(Vec<Vec<u8>>);

impl Lanes {
    pub fn new(context: &Context) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let count = match (context.settings.threads, context.is_shared()) {
            (false, _) => 1,
            (true, false) => cores.min(4),
            // These mostly wait for the network.
            (true, true) => 8,
        };
        Self(vec![Vec::new(); count])
    }

    /// Performs tasks `0..count`, and returns their results in no particular order.
    pub fn run<T: Send>(
        &mut self,
        count: u64,
        task: impl Fn(u64, &mut Vec<u8>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let next = AtomicU64::new(0);
        let lane = |buffer: &mut Vec<u8>| {
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
                .take_while(|&number| number < count)
                .map(|number| task(number, buffer))
                .collect::<Result<Vec<T>>>()
                .inspect_err(|_| next.store(count, Relaxed))
        };
        let (own, others) = self.0.split_at_mut(1);
        std::thread::scope(|scope| {
            let helpers: Vec<_> = (others.iter_mut().take(count.saturating_sub(1) as usize))
                .map(|buffer| scope.spawn(|| lane(buffer)))
                .collect();
            let mut results = lane(&mut own[0])?;
            for helper in helpers {
                results.extend(helper.join().unwrap_or_else(|p| std::panic::resume_unwind(p))?);
            }
            Ok(results)
        })
    }
}

/// `size` bytes of `buffer`, with any content, starting on a cache line.
pub(crate) fn sized(buffer: &mut Vec<u8>, size: usize) -> &mut [u8] {
    const LINE: usize = 64;
    if buffer.len() < size + LINE {
        // Fresh zeroed memory costs nothing until it is touched, unlike a resize.
        *buffer = Vec::new();
        *buffer = vec![0; size + LINE];
    }
    let skip = buffer.as_ptr().addr().wrapping_neg() % LINE;
    &mut buffer[skip..][..size]
}
