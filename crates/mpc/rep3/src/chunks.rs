//! Running large steps in chunks that fit the processor's cache, and on all cores.

use std::ops::Range;

use veilram_error::Result;

use crate::Rep3;

/// A message this long stays in the cache on its way through masking, TLS and the kernel.
const CHUNK_BYTES: f64 = (128 << 10) as f64;
const MAX_CHUNK_BYTES: f64 = (16 << 20) as f64;
/// The bits a second that are assumed for a link whose bandwidth is not stated.
const USUAL_BANDWIDTH: u64 = 2_000_000_000;

impl Rep3 {
    /// Returns the words in a chunk's message. On a slow link they are enough to be worth a round
    /// trip.
    pub fn chunk_words(&self) -> usize {
        if let Some(words) = self.small_chunks {
            return words;
        }
        let link = self.channels.link();
        let in_flight =
            link.rtt.as_secs_f64() * link.bandwidth.unwrap_or(USUAL_BANDWIDTH) as f64 / 8.0;
        (in_flight.clamp(CHUNK_BYTES, MAX_CHUNK_BYTES) as usize / 8).next_power_of_two()
    }

    /// Calls `work` for each chunk of `rows` rows, whose messages have `row_words` words a row. It
    /// also gets the chunk's part of `output`, which has a fixed length a row that may be zero.
    ///
    /// Many rows are spread over threads that each have their own channels and generators. All
    /// parties cut the rows alike, so each thread talks to its counterparts about the same rows.
    pub fn in_chunks<T: Send>(
        &mut self,
        rows: usize,
        row_words: usize,
        output: &mut [T],
        work: impl Fn(&mut Rep3, Range<usize>, &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        let chunk = (self.chunk_words() / row_words).max(1);
        let stride = output.len() / rows.max(1);
        let run = |engine: &mut Rep3, share: Range<usize>, output: &mut [T]| {
            share.clone().step_by(chunk).try_for_each(|first| {
                let count = chunk.min(share.end - first);
                work(
                    engine,
                    first..first + count,
                    &mut output[(first - share.start) * stride..][..count * stride],
                )
            })
        };
        let threads = self.channels.thread_count().min(rows / chunk / 2);
        if threads < 2 {
            return run(self, 0..rows, output);
        }
        let each = rows.div_ceil(threads).next_multiple_of(chunk);
        let mut workers: Vec<_> = (self.channels.lend_workers().into_iter())
            .map(|worker| Rep3 {
                sampler: self.sampler,
                small_chunks: self.small_chunks,
                is_worker: true,
                is_dealing: self.is_dealing,
                ..Rep3::assemble(worker, self.isa, self.generators.fork())
            })
            .collect();
        let outcome = std::thread::scope(|scope| {
            let mut rest = output;
            let mut threads = Vec::new();
            for (engine, first) in
                std::iter::once(&mut *self).chain(&mut workers).zip((0..rows).step_by(each))
            {
                let share = first..rows.min(first + each);
                let part = std::mem::take(&mut rest);
                let output;
                (output, rest) = part.split_at_mut(share.len() * stride);
                threads.push(scope.spawn(move || {
                    run(engine, share, output).and_then(|()| engine.channels.flush())
                }));
            }
            let outcomes = threads.into_iter().map(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            outcomes.fold(Ok(()), Result::and)
        });
        for worker in workers {
            self.and_gates += worker.and_gates;
            self.channels.return_worker(worker.channels);
        }
        outcome.map_err(|error| self.channels.fail(error))
    }

    /// Makes a second engine on one worker's channels, which can run beside this one.
    pub fn detach(&mut self) -> Option<Rep3> {
        Some(Rep3::assemble(self.channels.detach_worker()?, self.isa, self.generators.fork()))
    }

    /// Whether this is an engine that `in_chunks` has made for a worker thread.
    pub fn is_worker(&self) -> bool {
        self.is_worker
    }

    /// Runs a computation on so many rows that needs no messages. During a long one the others are
    /// told that this party is busy, so that they do not time out.
    pub fn compute_locally<T: Send>(&mut self, rows: usize, work: impl FnOnce() -> T + Send) -> T {
        if rows < 1 << 18 {
            self.channels.try_flush();
            return work();
        }
        self.channels.while_busy(work)
    }
}
