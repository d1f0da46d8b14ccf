//! Getting the blocks out of a vault that is damaged, or whose disk is full.
//!
//! It writes nothing to the storage, and what it reads depends on the damage alone, so it reveals
//! nothing. The newest intact version of each block goes to a local file, where the caller can then
//! follow pointers unseen.
//!
//! That version need not be the block's latest, since a later one may lie in what was damaged. So
//! each block comes with a [`Validity`], which follows from what the runs and the logs still prove.

mod logs;

use std::collections::HashMap;
use std::fs::File;

use logs::LogGaps;
use veilram_error::{Error, Result};

use crate::checkpoint::open_manifest;
use crate::context::Epoch;
use crate::format::parse_either;
use crate::layout::{Evidence, Standing};
use crate::layouts;
use crate::numbers::QueryNumber;
use crate::record::{BlockId, BlockKey, Record};
use crate::scan::Scanned;
use crate::vault::Vault;

/// The intact blocks of a vault.
pub struct Salvaged {
    spool: Scanned,
    blocks: HashMap<BlockKey, Found>,
    /// This is empty if every run and every log is intact.
    runs: Vec<Box<dyn Evidence>>,
    log_gaps: LogGaps,
    /// The first access that no live run covers.
    log_start: QueryNumber,
}

struct Found {
    version: QueryNumber,
    /// The first access that could have replaced it: a run holds no record that was replaced within
    /// the run's own periods.
    replaceable_from: QueryNumber,
    is_replaced: bool,
}

/// When a block is proved to have been as it was salvaged, in the numbers of the vault's accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    /// The last intact access to it, which may have been a read. If there is none, the access
    /// from which on that is known.
    pub from: u64,
    /// The first access that may have changed it and is lost, or `u64::MAX` if none is.
    pub until: u64,
}

impl Validity {
    /// The validity of an empty set of blocks.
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

impl Vault {
    /// [`Vault::salvage`], into a scratch file of this machine's cache.
    pub fn salvage_through_cache(&self, progress: &mut dyn FnMut(u64, u64)) -> Result<Salvaged> {
        let missing = "a copy passes through `cache` in the state folder, which cannot be written";
        self.salvage(
            self.context().disk_cache.scratch_file().ok_or_else(|| Error::other(missing))?,
            progress,
        )
    }

    /// Copies all that is intact into `spool`. [`Vault::check`] names the damage, and
    /// [`Salvaged::validity`] says what it means for each block.
    pub fn salvage(&self, spool: File, progress: &mut dyn FnMut(u64, u64)) -> Result<Salvaged> {
        self.at_rest(|context| {
            let known = context.known_heads()?;
            let manifest = open_manifest(context, &parse_either(&context.server.root()?)?)?;
            known.check_roster(manifest.keys.verified_roster(context.id)?.as_ref())?;
            let epoch =
                Epoch::new(context, &manifest.keys.master, manifest.epoch, manifest.geometry);
            let mut found = Salvaged {
                spool: Scanned::new(context, epoch.geometry, spool),
                blocks: HashMap::new(),
                runs: Vec::new(),
                log_gaps: LogGaps::default(),
                log_start: epoch.geometry.first_query(manifest.first_period),
            };
            // The newest records come first, so that little is spooled in vain.
            let sink = &mut |record: Record<'_>, standing| found.take(record, standing);
            let log_gaps = logs::read(&epoch, &manifest, &known, sink)?;
            let layout = layouts::open(&epoch, &manifest);
            found.runs = layout.salvage(log_gaps.is_empty(), sink, progress)?;
            found.log_gaps = log_gaps;
            found.drop_deleted();
            Ok(found)
        })
    }
}

impl Salvaged {
    /// Keeps a record unless a newer one is known.
    fn take(&mut self, record: Record<'_>, standing: Standing) -> Result<()> {
        let version = record.version();
        let replaceable_from = standing.safe_until.max(version + 1);
        match self.blocks.get_mut(&record.key()) {
            Some(found) if found.version > version => return Ok(()),
            // A run that is half built holds second copies.
            Some(found) if found.version == version => {
                found.replaceable_from = found.replaceable_from.max(replaceable_from);
                return Ok(());
            }
            _ => {}
        }
        self.blocks.insert(
            record.key(),
            Found { version, replaceable_from, is_replaced: standing.is_replaced },
        );
        self.spool.add(&[record], 1, &mut Vec::new())
    }

    /// Drops each record that is known to be replaced, unless its successor may be among what is lost.
    /// Otherwise the successor was a tombstone that is no longer kept.
    fn drop_deleted(&mut self) {
        let replaced = self.blocks.iter().filter(|(_, found)| found.is_replaced);
        let keys = replaced.map(|(&key, _)| key);
        let deleted: Vec<_> = keys.filter(|&key| self.validity_of(key, None).is_latest()).collect();
        for key in deleted {
            self.blocks.remove(&key);
            self.spool.forget(key);
        }
    }

    /// Whether any record may have been lost. If not, every block is the latest.
    pub fn has_gaps(&self) -> bool {
        !self.runs.is_empty() || !self.log_gaps.is_empty()
    }

    /// When the block was as it was found. For one that is not there, when it was absent.
    pub fn validity(&self, id: &BlockId) -> Validity {
        let key = self.spool.context.key_of(id);
        self.validity_of(key, self.blocks.get(&key))
    }

    fn validity_of(&self, key: BlockKey, found: Option<&Found>) -> Validity {
        let version = found.map(|found| found.version);
        let forgotten = || self.runs.iter().map(|run| run.forgets_until()).max();
        let from = version.or_else(forgotten).unwrap_or_default();
        let until = |until: QueryNumber| Validity { from: from.0, until: until.0 };
        let mut next = found.map(|found| found.replaceable_from).unwrap_or_default();
        if self.runs.is_empty() {
            next = next.max(self.log_start);
        }
        // This goes forward in time for as long as a run or the log shows that the block was left alone.
        loop {
            let proofs = self.runs.iter().filter(|run| run.queries().contains(&next));
            let proofs = proofs.filter(|run| run.shows_untouched(key, version));
            if let Some(end) = proofs.map(|run| run.queries().end).max() {
                next = end;
                continue;
            }
            if next < self.log_start {
                return until(next);
            }
            match self.log_gaps.first_from(key, next) {
                Some(gap) if gap > next => next = gap,
                gap => return until(gap.unwrap_or(QueryNumber(u64::MAX))),
            }
        }
    }

    /// The newest intact version of each block.
    pub fn blocks(&self) -> &Scanned {
        &self.spool
    }
}
