//! Getting the blocks out of a vault that is damaged, or whose disk is full.
//!
//! It writes nothing to the storage, and what it reads depends on the damage alone, so it reveals
//! nothing. The newest intact version of each block goes to a local file, where the caller can then
//! follow pointers unseen.
//!
//! That version need not be the block's latest, since a later one may lie in what was damaged. So
//! each block comes with a [`Validity`], which follows from what the runs and the logs still prove.

mod logs;
mod runs;

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use logs::LogGaps;
use runs::RunEvidence;
use veilram_error::{Error, ErrorKind, Result};

use crate::context::Context;
use crate::history::KnownHeads;
use crate::record::{BlockId, BlockKey, Record};
use crate::root::Root;
use crate::vault::Vault;

/// The intact blocks of a vault.
pub struct Salvaged {
    context: Arc<Context>,
    spool: File,
    spool_size: u64,
    blocks: HashMap<BlockKey, Found>,
    /// Empty if every run is intact.
    runs: Vec<RunEvidence>,
    log_gaps: LogGaps,
    /// The first access that no live run covers.
    log_start: u64,
}

struct Found {
    version: u64,
    /// The first access that could have replaced it: a run holds no record that was replaced within
    /// the run's own periods.
    replaceable_from: u64,
    /// The offset and the length in the spool. `None` for a tombstone.
    value: Option<(u64, u32)>,
}

/// When a block is proved to have been as it was salvaged, in the numbers of the vault's accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    /// The last intact access to it, which may have been a read. Zero if there is none.
    pub from: u64,
    /// The first access that may have changed it and is lost, or `u64::MAX` if none is.
    pub until: u64,
}

impl Validity {
    /// That of no block at all.
    pub const ALWAYS: Self = Self { from: 0, until: u64::MAX };

    /// Whether no later change can have been lost.
    pub fn is_latest(self) -> bool {
        self.until == u64::MAX
    }

    /// The time in which both hold.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self { from: self.from.max(other.from), until: self.until.min(other.until) }
    }
}

/// `None` for what is damaged or unreadable. Storage that does not answer or refuses us is no damage.
fn unless_damaged<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(error) if matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Unauthorized) => {
            Err(error)
        }
        read => Ok(read.ok()),
    }
}

impl Vault {
    /// Copies all that is intact, decrypted, into `spool`. [`Vault::check`] names the damage, and
    /// [`Salvaged::validity`] says what it means for each block.
    pub fn salvage(&self, spool: File, progress: &mut dyn FnMut(u64, u64)) -> Result<Salvaged> {
        self.at_rest(|context| {
            let known = KnownHeads::recall(context)?;
            let manifest = Root::parse_either(&context.server.root()?)?.manifest(context)?;
            let (epoch, runs) = manifest.open_runs(context);
            let mut found = Salvaged {
                context: context.clone(),
                spool,
                spool_size: 0,
                blocks: HashMap::new(),
                runs: Vec::new(),
                log_gaps: LogGaps::default(),
                log_start: manifest.first_log.0 * epoch.geometry.period,
            };
            // The newest come first, so that little is spooled in vain.
            found.log_gaps = logs::read(&epoch, &manifest, &known, &mut found)?;
            found.runs = runs::read(runs, &mut found, progress)?;
            Ok(found)
        })
    }
}

impl Salvaged {
    /// Keeps a record unless a newer one is known. No access before `run_end` has replaced it.
    fn take(&mut self, record: Record<'_>, run_end: u64) -> Result<()> {
        let version = record.version();
        let replaceable_from = run_end.max(version + 1);
        match self.blocks.get_mut(&record.key()) {
            Some(found) if found.version > version => return Ok(()),
            // A run that is half built holds second copies.
            Some(found) if found.version == version => {
                found.replaceable_from = found.replaceable_from.max(replaceable_from);
                return Ok(());
            }
            _ => {}
        }
        let bytes = record.value().unwrap_or_default();
        (self.spool.write_all_at(bytes, self.spool_size))
            .map_err(|cause| Error::io("cannot write the salvaged blocks", cause))?;
        let value = record.value().map(|_| (self.spool_size, bytes.len() as u32));
        self.blocks.insert(record.key(), Found { version, replaceable_from, value });
        self.spool_size += bytes.len() as u64;
        Ok(())
    }

    /// Whether any record may have been lost. If not, every block is the latest.
    pub fn has_gaps(&self) -> bool {
        !self.runs.is_empty() || !self.log_gaps.is_empty()
    }

    /// When the block was as [`Self::get`] gives it. For one that is not there, when it was absent.
    pub fn validity(&self, id: &BlockId) -> Validity {
        let key = self.context.key_of(id);
        let found = self.blocks.get(&key);
        let version = found.map(|found| found.version);
        let until = |until| Validity { from: version.unwrap_or(0), until };
        let mut next = found.map_or(0, |found| found.replaceable_from);
        if self.runs.is_empty() {
            next = next.max(self.log_start);
        }
        // Goes forward in time for as long as some run or the log shows that the block was left alone.
        loop {
            let proofs = self.runs.iter().filter(|run| run.accesses.contains(&next));
            let proofs = proofs.filter(|run| run.shows_untouched(key, version));
            if let Some(end) = proofs.map(|run| run.accesses.end).max() {
                next = end;
                continue;
            }
            if next < self.log_start {
                return until(next);
            }
            match self.log_gaps.first_from(key, next) {
                Some(gap) if gap > next => next = gap,
                gap => return until(gap.unwrap_or(u64::MAX)),
            }
        }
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
