//! The leaks that the audit can plant in a vault, to show that it would catch them.

use std::sync::Arc;

use veilram_audit::Leak;

use crate::record::BlockKey;
use crate::sampler::{Sampler, Sound};

pub(super) fn sampler_for(leak: Option<Leak>) -> Arc<dyn Sampler> {
    match leak {
        Some(Leak::RepeatedDummy) => Arc::new(DummyOfKey),
        Some(Leak::RepeatedNonce) => Arc::new(OneNonce),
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
