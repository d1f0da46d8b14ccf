//! The choices on which the vault's secrecy rests, behind a trait so that the audit can spoil them.

use crate::record::BlockKey;

/// The labels by which a query could pick its partition.
pub(crate) struct Choice {
    /// That of the block's last record, unless the block is absent or comes twice in its batch.
    pub last: Option<u64>,
    /// Whether that record still waits for its eviction.
    pub is_waiting: bool,
    /// That of the record which this query writes.
    pub own: u64,
    /// A number that has nothing to do with any label.
    pub fresh: u64,
}

/// The product uses these methods as they are. The audit overrides one to plant a leak.
pub(crate) trait Sampler: Send + Sync {
    /// Picks the dummy that a query for `key` probes in a run of so many slots. `unused` is the
    /// next one that was never probed.
    fn dummy_slot(&self, unused: u32, _key: BlockKey, _slots: u64) -> u32 {
        unused
    }

    /// Picks the label whose partition a query probes.
    fn probed_label(&self, choice: Choice) -> u64 {
        choice.last.unwrap_or(choice.fresh)
    }

    /// Whether an eviction reads the slots whose records are dead although they were never probed.
    fn reads_stale_records(&self) -> bool {
        true
    }

    /// Picks the number that makes a slot's nonce unique within its run.
    fn nonce_number(&self, slot: u64) -> u64 {
        slot
    }
}

/// The sampler of every vault outside the audit.
pub(crate) struct Sound;

impl Sampler for Sound {}
