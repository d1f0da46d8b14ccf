//! The choices on which the vault's secrecy rests, behind a trait so that the audit can spoil them.

use crate::record::BlockKey;

/// The product uses these methods as they are. The audit overrides one to plant a leak.
pub(crate) trait Sampler: Send + Sync {
    /// Picks the dummy that a query for `key` probes in a run of so many slots. `unused` is the
    /// next one that was never probed.
    fn dummy_slot(&self, unused: u32, _key: BlockKey, _slots: u64) -> u32 {
        unused
    }

    /// Picks the number that makes a slot's nonce unique within its run.
    fn nonce_number(&self, slot: u64) -> u64 {
        slot
    }
}

/// The sampler of every vault outside the audit.
pub(crate) struct Sound;

impl Sampler for Sound {}
