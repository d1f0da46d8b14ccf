//! The block store that makes every request within a turn.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use veilram_crypto::Entropy;
use veilram_error::{Error, ErrorKind, Remedy, Result};
use veilram_vault::{BlockId, Vault};

use super::pace::{Pace, TURN_ACCESSES};
use super::turns::{Turn, Turns};
use crate::store::interface::{Batch, BatchRoom, BlockCache, BlockStore, Confirmation, Usage};

/// A vault whose batches all have one size, and come at one rate as long as some thread calls
/// [`SteadyStore::fill`]. It offers no bulk load, scan or growth, since the storage would see those.
pub struct SteadyStore {
    vault: Arc<Vault>,
    pace: Pace,
    turns: Turns,
    /// The blocks in use and the capacity, as the vault last told them.
    usage: Mutex<(u64, u64)>,
}

type TurnIds = [BlockId; TURN_ACCESSES];

impl SteadyStore {
    /// Freezes the vault's capacity. The first turn is due at once.
    pub(crate) fn new(vault: Arc<Vault>, pace: Pace) -> Result<Self> {
        vault.freeze_capacity();
        let usage = Mutex::new(Vault::usage(&vault)?);
        Ok(Self { turns: Turns::new(vault.clock().clone(), pace.period), vault, pace, usage })
    }

    /// Makes a batch in each turn that nobody wants, until `end` or [`SteadyStore::stop_filling`].
    /// After a failure it can be called again at once, since a failed turn counts like any other.
    pub fn fill(&self, end: Option<Instant>) -> Result<()> {
        loop {
            let ids = self.filled_up(&[]);
            let Some(turn) = self.turns.take_unwanted(end) else { return Ok(()) };
            self.make_batch(turn, &ids, |_| Ok(()))?;
        }
    }

    /// Ends [`SteadyStore::fill`] for good. Callers still get their turns.
    pub fn stop_filling(&self) {
        self.turns.stop_filling();
    }

    fn filled_up(&self, ids: &[BlockId]) -> TurnIds {
        std::array::from_fn(|at| ids.get(at).copied().unwrap_or_else(|| self.entropy().bytes()))
    }

    /// Every batch is confirmed, or the missing sync would tell some from the others.
    fn make_batch<'v>(
        &self,
        _turn: Turn<'_>,
        ids: &TurnIds,
        mut act: impl FnMut(&mut dyn Batch<'v>) -> Result<()>,
    ) -> Result<()> {
        let clock = self.vault.clock();
        self.vault.update(ids, |batch| {
            let end = clock.now() + self.pace.work;
            let outcome = act(batch);
            clock.sleep(end.saturating_duration_since(clock.now()));
            outcome
        })
    }

    fn explain(&self, error: Error) -> Error {
        if !self.vault.grows() || !matches!(error.remedy(), Some(Remedy::GrowVault)) {
            return error;
        }
        let message = format!(
            "{error}, and does not grow under a steady mount, since the storage would see that; \
             delete something, or mount it again"
        );
        Error::new(ErrorKind::Full, message)
    }
}

impl BlockStore for SteadyStore {
    fn access<'v>(
        &self,
        ids: &[BlockId],
        at_least: usize,
        _: Confirmation,
        act: &mut dyn FnMut(&mut dyn Batch<'v>) -> Result<()>,
    ) -> Result<()> {
        let count = ids.len().min(TURN_ACCESSES);
        if !(1..=count).contains(&at_least) {
            return Err(Error::invalid(format!(
                "a steady mount changes from 1 to {TURN_ACCESSES} blocks at once, not {at_least}"
            )));
        }
        let ids = self.filled_up(ids);
        self.make_batch(self.turns.take(), &ids, |batch| act(&mut WithoutFillers { batch, count }))
            .map_err(|error| self.explain(error))
    }

    fn block_size(&self) -> u64 {
        BlockStore::block_size(&*self.vault)
    }

    fn batch_room(&self) -> Result<BatchRoom> {
        Ok(BatchRoom { most: TURN_ACCESSES as u64, cheap: TURN_ACCESSES as u64 })
    }

    fn usage(&self) -> Result<Usage> {
        let mut usage = self.usage.lock();
        *usage = self.vault.usage_quietly().unwrap_or(*usage);
        let (used, capacity) = *usage;
        Ok(Usage { used, capacity, nominal: capacity })
    }

    fn accesses(&self) -> u64 {
        self.vault.accesses()
    }

    /// Asking would be a request of its own, so others' leases always have to run out.
    fn is_alone(&self) -> Result<bool> {
        Ok(false)
    }

    fn entropy(&self) -> &Entropy {
        self.vault.entropy()
    }

    fn cache(&self) -> Option<&dyn BlockCache> {
        Some(self)
    }
}

impl BlockCache for SteadyStore {
    fn read(&self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>> {
        let kept = self.vault.keep_quietly(ids).into_iter();
        let kept: Option<_> = kept.map(|kept| Some(kept?.map(|value| value.to_vec()))).collect();
        kept.map_or_else(|| self.read_blocks(ids), Ok)
    }

    fn keep(&self, ids: &[BlockId]) -> Result<()> {
        self.vault.keep_quietly(ids);
        Ok(())
    }

    /// A batch is appended to the end of the log, so it takes in all that came before.
    fn refresh(&self) -> Result<()> {
        if self.vault.is_up_to_date() {
            return Ok(());
        }
        let ids = self.filled_up(&[]);
        self.make_batch(self.turns.take(), &ids, |_| Ok(()))
    }
}

/// A batch as its caller sees it.
struct WithoutFillers<'a, 'v> {
    batch: &'a mut dyn Batch<'v>,
    count: usize,
}

impl<'v> Batch<'v> for WithoutFillers<'_, 'v> {
    fn count(&self) -> usize {
        self.count
    }

    fn get(&self, position: usize) -> Option<&[u8]> {
        self.batch.get(position)
    }

    fn set(&mut self, position: usize, value: Option<Cow<'v, [u8]>>) {
        self.batch.set(position, value);
    }
}
