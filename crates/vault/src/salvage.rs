//! Getting the blocks out of a vault that is damaged, or whose disk is full.
//!
//! It writes nothing to the storage, and reads it front to back, so it reveals nothing. The
//! newest intact version of each block goes to a local file, where the caller can then follow
//! pointers unseen.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use veilram_base::{Error, Result};

use crate::context::{Context, Epoch};
use crate::log::{Frame, Frames, Kind, periods_from, read_log, records};
use crate::record::{BlockId, BlockKey, Record};
use crate::root::Root;
use crate::run::Run;
use crate::vault::Vault;

/// The intact blocks of a vault.
pub struct Salvaged {
    context: Arc<Context>,
    spool: File,
    spool_size: u64,
    blocks: HashMap<BlockKey, Found>,
}

struct Found {
    version: u64,
    /// The offset and the length in the spool. `None` for a tombstone.
    value: Option<(u64, u32)>,
}

impl Vault {
    /// Copies all that is intact, decrypted, into `spool`. Damage is passed over in silence:
    /// [`Vault::check`] names it.
    pub fn salvage(&self, spool: File, progress: &mut dyn FnMut(u64, u64)) -> Result<Salvaged> {
        self.at_rest(|context| {
            let manifest = Root::parse_either(&context.server.root()?)?.manifest(context)?;
            let (epoch, mut runs) = manifest.open_runs(context);
            let mut found =
                Salvaged { context: context.clone(), spool, spool_size: 0, blocks: HashMap::new() };
            // Newest first, so that little is spooled in vain. A run that is half built holds
            // second copies.
            for period in periods_from(&epoch, manifest.first_log.0)?.into_iter().rev() {
                found.take_log(&epoch, period)?;
            }
            runs.sort_by_key(|run| std::cmp::Reverse(run.spec.periods.end));
            let total = runs.iter().map(|run| run.buckets_done() * run.spec.bucket_size()).sum();
            let (mut done, mut buffer) = (0, Vec::new());
            for run in &runs {
                for bucket in 0..run.buckets_done() {
                    found.take_bucket(run, bucket, &mut buffer)?;
                    done += run.spec.bucket_size();
                    progress(done, total);
                }
            }
            Ok(found)
        })
    }
}

impl Salvaged {
    fn take_log(&mut self, epoch: &Epoch, period: u64) -> Result<()> {
        let mut bytes = read_log(epoch, period).unwrap_or_default();
        for frame in Frames::new(epoch, period, 0, &mut bytes) {
            if let Frame::Entry(entry) = frame
                && let Kind::Result { .. } = entry.kind
            {
                records(epoch.geometry, entry.payload).try_for_each(|record| self.take(record))?;
            }
        }
        Ok(())
    }

    fn take_bucket(&mut self, run: &Run, bucket: u64, buffer: &mut Vec<u8>) -> Result<()> {
        for segment in 0..run.spec.bucket_segments {
            if let Ok(records) = run.read_segment(bucket, segment, buffer) {
                records.flatten().try_for_each(|record| self.take(record))?;
            }
        }
        Ok(())
    }

    fn take(&mut self, record: Record<'_>) -> Result<()> {
        if self.blocks.get(&record.key()).is_some_and(|found| found.version >= record.version()) {
            return Ok(());
        }
        let bytes = record.value().unwrap_or_default();
        (self.spool.write_all_at(bytes, self.spool_size))
            .map_err(|cause| Error::io("cannot write the salvaged blocks", cause))?;
        let value = record.value().map(|_| (self.spool_size, bytes.len() as u32));
        self.blocks.insert(record.key(), Found { version: record.version(), value });
        self.spool_size += bytes.len() as u64;
        Ok(())
    }

    /// The block, unless it is absent or lost.
    pub fn get(&self, id: &BlockId) -> Result<Option<Vec<u8>>> {
        let found = self.blocks.get(&self.context.key_of(id));
        found.and_then(|found| found.value).map(|place| self.read(place)).transpose()
    }

    /// The blocks that name themselves: those for which `id_of` gives their own id.
    pub fn find(&self, id_of: impl Fn(&[u8]) -> Option<BlockId>) -> Result<Vec<Vec<u8>>> {
        let mut places: Vec<_> =
            self.blocks.iter().filter_map(|(key, found)| Some((found.value?, *key))).collect();
        places.sort_unstable();
        let mut matches = Vec::new();
        for (place, key) in places {
            let value = self.read(place)?;
            if id_of(&value).is_some_and(|id| self.context.key_of(&id) == key) {
                matches.push(value);
            }
        }
        Ok(matches)
    }

    fn read(&self, (offset, length): (u64, u32)) -> Result<Vec<u8>> {
        let mut value = vec![0; length as usize];
        (self.spool.read_exact_at(&mut value, offset))
            .map_err(|cause| Error::io("cannot read the salvaged blocks", cause))?;
        Ok(value)
    }
}
