//! The leaks that the audit can plant in a vault, to show that it would catch them.

use std::sync::Arc;

use veilram_audit::Leak;

use crate::record::BlockKey;
use crate::sampler::{Choice, Sampler, Sound};

pub(super) fn sampler_for(leak: Option<Leak>) -> Arc<dyn Sampler> {
    match leak {
        Some(Leak::RepeatedDummy) => Arc::new(DummyOfKey),
        Some(Leak::RepeatedNonce) => Arc::new(OneNonce),
        Some(Leak::WaitingElsewhere) => Arc::new(FreshWhileWaiting),
        Some(Leak::LabelProbedTwice) => Arc::new(OwnLabelIfAbsent),
        Some(Leak::SkippedStale) => Arc::new(SkipsStale),
        _ => Arc::new(Sound),
    }
}

/// The dummy follows from the key, so two accesses to one block probe the same slots.
struct DummyOfKey;

impl Sampler for DummyOfKey {
    fn dummy_slot(&self, _: u32, key: BlockKey, slots: u64) -> u32 {
        (key % u128::from(slots)) as u32
    }
}

/// All slots of a run share a nonce, so its dummies all look alike.
struct OneNonce;

impl Sampler for OneNonce {
    fn nonce_number(&self, _: u64) -> u64 {
        0
    }
}

/// A record that still waits takes a fresh partition, so hot blocks go where evictions were lately.
struct FreshWhileWaiting;

impl Sampler for FreshWhileWaiting {
    fn probed_label(&self, choice: Choice) -> u64 {
        choice.last.filter(|_| !choice.is_waiting).unwrap_or(choice.fresh)
    }
}

/// An absent key takes the partition of its new label, which its next query probes again.
struct OwnLabelIfAbsent;

impl Sampler for OwnLabelIfAbsent {
    fn probed_label(&self, choice: Choice) -> u64 {
        choice.last.unwrap_or(choice.own)
    }
}

/// An eviction skips the records that are dead in secret.
struct SkipsStale;

impl Sampler for SkipsStale {
    fn reads_stale_records(&self) -> bool {
        false
    }
}
