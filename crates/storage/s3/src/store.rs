//! The store's traits, as blocking calls over a bucket's asynchronous requests.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use futures_util::{TryStreamExt, stream};
use lru::LruCache;
use object_store::PutMode;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::{BlobStore, Lockable, LogStore, Read, StoreLock};

use crate::bucket::{Bucket, PARALLEL_REQUESTS};
use crate::conditions::{SCRATCH, TagSpelling};
use crate::log;

const PIECE_ENDS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// A [`Store`](veilram_store::Store) under a prefix of a bucket.
pub struct BucketStore {
    bucket: Bucket,
    /// This is `None` only while the store is dropped.
    runtime: Option<Runtime>,
    /// The spelling is known once the server has passed the test of its conditional writes.
    tag_spelling: Mutex<Option<TagSpelling>>,
    /// Where pieces of logs were lately seen to end. Reading on from any other offset takes a listing.
    piece_ends: Mutex<LruCache<(String, u64), ()>>,
}

impl BucketStore {
    /// Returns the store at `s3://bucket/prefix`, reached as the `AWS_*` among `variables` and the
    /// profile in their `HOME` say. A request that keeps failing is given up after `timeout`.
    /// Nothing is sent yet.
    pub fn new(
        location: &str,
        variables: HashMap<String, String>,
        timeout: Duration,
    ) -> Result<Self> {
        let bucket = Bucket::open(location, variables, timeout)?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("veilram-s3")
            .enable_all()
            .build()
            .map_err(|cause| Error::io("cannot start a thread", cause))?;
        let piece_ends = Mutex::new(LruCache::new(PIECE_ENDS));
        Ok(Self { bucket, runtime: Some(runtime), tag_spelling: Mutex::default(), piece_ends })
    }

    fn note_piece_end(&self, log: &str, offset: u64) {
        self.piece_ends.lock().put((log.into(), offset), ());
    }

    fn run<T: Send>(&self, work: impl Future<Output = T> + Send) -> T {
        let runtime = self.runtime.as_ref().expect("it is not being dropped");
        if tokio::runtime::Handle::try_current().is_err() {
            return runtime.block_on(work);
        }
        // The caller is inside a runtime of its own, where blocking on another would panic.
        let outcome = std::thread::scope(|scope| scope.spawn(|| runtime.block_on(work)).join());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Tests the server's conditional writes, the first time that it is called.
    fn check_conditions(&self) -> Result<TagSpelling> {
        let mut known = self.tag_spelling.lock();
        match *known {
            Some(spelling) => Ok(spelling),
            None => Ok(*known.insert(self.run(self.bucket.test_conditions())?)),
        }
    }
}

impl Drop for BucketStore {
    fn drop(&mut self) {
        // A plain drop would panic inside the runtime of a program that uses this one.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl BlobStore for BucketStore {
    fn is_shared(&self) -> bool {
        true
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.run(self.bucket.put(name, bytes, PutMode::Overwrite)).map(drop)
    }

    fn sync(&self, _: &[String]) -> Result<()> {
        Ok(())
    }

    fn swap(&self, name: &str, expected: Option<&[u8]>, bytes: &[u8]) -> Result<bool> {
        let spelling = self.check_conditions()?;
        match expected {
            None => self.run(self.bucket.put(name, bytes, PutMode::Create)),
            Some(expected) => self.run(self.bucket.replace(name, expected, bytes, spelling)),
        }
    }

    fn get(&self, name: &str, most: u64) -> Result<Option<Vec<u8>>> {
        Ok(self.run(self.bucket.get(name, None, most))?.map(|found| found.bytes))
    }

    /// Makes one request for each range. Joining neighbours would show the storage no more, but
    /// would move more bytes.
    fn read(&self, reads: &mut [Read<'_>]) -> Result<()> {
        let bucket = &self.bucket;
        let wanted: Vec<_> =
            reads.iter_mut().filter(|read| !read.buffer.is_empty()).map(Ok).collect();
        let wanted = stream::iter(wanted);
        self.run(wanted.try_for_each_concurrent(PARALLEL_REQUESTS, |read| async move {
            let Read { name, offset, buffer } = read;
            let found = bucket.get(name, Some(*offset), buffer.len() as u64).await;
            // Here `NotFound` stands for a missing object, which callers report as tampering.
            let found = found.map_err(|error| match error.kind() {
                ErrorKind::NotFound => Error::other(error.to_string()).with_source(error),
                _ => error,
            })?;
            let found =
                found.filter(|found| found.bytes.len() == buffer.len()).ok_or_else(|| {
                    Error::not_found(format!("{}/{name} is missing or cut short", bucket.location))
                })?;
            buffer.copy_from_slice(&found.bytes);
            Ok(())
        }))
    }

    fn size(&self, name: &str) -> Result<Option<u64>> {
        self.run(self.bucket.size(name))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let bucket = &self.bucket;
        let pieces = log::folder(folder);
        // A writer that was left behind may have added a piece to a log that was deleted.
        let both = futures_util::future::try_join(bucket.entries(folder), bucket.entries(&pieces));
        let (mut names, logs) = self.run(both)?;
        names.extend(logs);
        names.retain(|name| !(folder.is_empty() && [SCRATCH, log::PIECES].contains(&&name[..])));
        names.sort();
        names.dedup();
        Ok(names)
    }

    fn delete(&self, name: &str) -> Result<()> {
        let bucket = &self.bucket;
        let pieces = log::folder(name);
        self.run(async {
            let below = |folder| bucket.below(folder, None, u64::MAX);
            let (inside, parts) =
                futures_util::future::try_join(below(name), below(&pieces)).await?;
            let paths = inside.into_iter().chain(parts).map(|(path, _)| path);
            // Some servers keep a folder that is empty until it is deleted by name.
            bucket
                .delete(&paths.chain([bucket.path(name), bucket.path(&pieces)]).collect::<Vec<_>>())
                .await
        })
    }
}

impl LogStore for BucketStore {
    fn append(&self, name: &str, offset: u64, bytes: &[u8]) -> Result<bool> {
        self.check_conditions()?;
        let is_new =
            self.run(self.bucket.put(&log::piece(name, offset), bytes, PutMode::Create))?;
        if is_new {
            self.note_piece_end(name, offset + bytes.len() as u64);
        }
        Ok(is_new)
    }

    fn tail(&self, name: &str, offset: u64, enough: u64) -> Result<Option<Vec<u8>>> {
        let is_between_pieces =
            offset == 0 || self.piece_ends.lock().contains(&(name.into(), offset));
        let bytes = match is_between_pieces {
            true => self.run(self.bucket.tail(name, offset, enough)).map(Some),
            false => self.run(self.bucket.tail_within(name, offset, enough)),
        }?;
        Ok(bytes.inspect(|bytes| self.note_piece_end(name, offset + bytes.len() as u64)))
    }

    /// A bucket's appends are atomic, so a torn one did not happen here.
    fn cut(&self, name: &str, _: u64) -> Result<()> {
        Err(Error::tampered(format!(
            "the vault's storage was altered: {}/{name} ends in half an entry; if it was copied \
             from a folder, run `vault ls` on that folder and copy it again",
            self.bucket.location
        )))
    }
}

impl Lockable for BucketStore {
    fn acquire_lock(&self, _: Duration) -> Result<Box<dyn StoreLock>> {
        Ok(Box::new(()))
    }

    fn is_alone(&self) -> bool {
        false
    }
}
