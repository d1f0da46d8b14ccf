//! What a caller needs whose requests must all fall at times of its own choosing.
//!
//! Any other call starts an engine if none is running, so the storage could fail a request and then
//! see when the next call is made. None of these ever makes a request.

use std::sync::atomic::Ordering::Relaxed;

use crate::cache::Value;
use crate::engine::Engine;
use crate::record::BlockId;
use crate::vault::Vault;

impl Vault {
    /// From now on, this instance's accesses fail as full where they would raise the capacity.
    pub fn freeze_capacity(&self) {
        self.context().is_capacity_frozen.store(true, Relaxed);
    }

    /// [`Vault::usage`], if that is known without a request.
    pub fn usage_quietly(&self) -> Option<(u64, u64)> {
        self.if_running(Engine::usage)
    }

    /// [`Vault::keep`], for which no block counts as kept unless that is known without a request.
    pub fn keep_quietly(&self, ids: &[BlockId]) -> Vec<Option<Value>> {
        self.if_running(|_| self.want(ids)).unwrap_or_else(|| {
            self.want(ids);
            vec![None; ids.len()]
        })
    }

    /// Whether this instance holds the store's lock and knows all, so that a refresh would add nothing.
    pub fn is_up_to_date(&self) -> bool {
        !self.is_shared() && self.if_running(|_| ()).is_some()
    }
}
