//! One instance's handle on the tree, which its commands and its mount share.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use veilram_error::Result;

use super::transaction::{Backend, Transaction, TransactionMode};
use super::view::View;
use super::walk::Walker;
use crate::attempt::{Attempt, Fault, Retry};
use crate::format::{NodeId, NodePrefix};
use crate::model::BlockLimits;
use crate::padding::{BatchSeries, BlockSource, PaddedAccesses};
use crate::store::BlockStore;

/// The most folders that get an inode in one transaction.
const INODES_AT_ONCE: usize = 4;

/// The block store, with what this instance's threads have to know of each other.
#[derive(Clone)]
pub(crate) struct Volume {
    pub store: Arc<dyn BlockStore>,
    pub is_padded: bool,
    /// If this is set, readers see a snapshot in place of the tree.
    pub view: Option<Arc<View>>,
    /// The prefixes of the orphans that this instance has leased. Its own sweeps leave them alone.
    pub own_leases: Arc<Mutex<HashSet<NodePrefix>>>,
    /// Keeps the transactions of this instance's commands from conflicting with each other.
    changing: Arc<Mutex<()>>,
    /// Keeps two sweeps from doing the same work at once.
    pub(super) sweeping: Arc<Mutex<()>>,
}

/// What a command's transaction returned.
pub(crate) struct Committed<T> {
    pub value: T,
    /// Whether the orphan list holds more than this instance's leases, so that a sweep may find
    /// work.
    pub needs_sweep: bool,
}

impl Volume {
    pub fn new(store: Arc<dyn BlockStore>) -> Self {
        Self {
            store,
            is_padded: true,
            view: None,
            own_leases: Arc::default(),
            changing: Arc::default(),
            sweeping: Arc::default(),
        }
    }

    pub fn with_pad(&self, is_padded: bool) -> Self {
        Self { is_padded, ..self.clone() }
    }

    /// Fails if the blocks are too small for files. They may still be used as plain blocks.
    pub fn limits(&self) -> Result<BlockLimits> {
        BlockLimits::new(self.store.block_size())
    }

    /// Starts the accesses of one operation.
    pub fn accesses(&self) -> Result<PaddedAccesses<'_>> {
        Ok(PaddedAccesses::new(&*self.store, self.limits()?, self.is_padded))
    }

    /// Returns a reader of the tree, or of the snapshot that stands in its place.
    pub fn walker<'a>(&'a self, blocks: &'a mut dyn BlockSource) -> Result<Walker<'a>> {
        let mut walker = Walker::new(blocks, self.limits()?);
        walker.view = self.view.as_deref();
        Ok(walker)
    }

    pub fn new_prefix(&self) -> NodePrefix {
        NodePrefix(self.store.entropy().bytes())
    }

    pub fn is_own_lease(&self, prefix: NodePrefix) -> bool {
        self.own_leases.lock().contains(&prefix)
    }

    /// Runs a command's transaction until it commits. Only its first run may use the store.
    pub fn change<T>(&self, act: impl FnMut(&mut Transaction<'_>) -> Attempt<T>) -> Result<T> {
        Ok(self.change_within(&self.accesses()?, act)?.value)
    }

    /// Like [`Self::change`], but pads the transaction to `series`.
    pub fn padded_change<T>(
        &self,
        series: BatchSeries,
        act: impl FnMut(&mut Transaction<'_>) -> Attempt<T>,
    ) -> Result<Committed<T>> {
        let accesses = self.accesses()?;
        accesses.begin(series)?;
        accesses.finish_with(self.change_within(&accesses, act))
    }

    /// Like [`Self::change`], but as a part of the longer operation that makes `accesses`.
    pub fn change_within<T>(
        &self,
        accesses: &PaddedAccesses<'_>,
        mut act: impl FnMut(&mut Transaction<'_>) -> Attempt<T>,
    ) -> Result<Committed<T>> {
        let _only_change = self.changing.lock();
        let backend = Backend { store: &*self.store, accesses };
        let mut mode = TransactionMode::Plain;
        let attempt = || {
            let mode = std::mem::replace(&mut mode, TransactionMode::Thorough);
            let mut needs_inodes = None;
            let outcome = Transaction::attempt(backend, mode, self.limits()?, |transaction| {
                let value = act(transaction);
                needs_inodes = transaction.needs_inodes.take();
                let value = value?;
                let superblock = &transaction.superblock;
                let own =
                    superblock.leases().filter(|lease| self.is_own_lease(lease.prefix)).count();
                Ok(Committed { value, needs_sweep: own < superblock.orphans.len() })
            });
            if let Some(names) = needs_inodes {
                while !Transaction::attempt(backend, mode, self.limits()?, |it| {
                    it.add_inodes(&names)
                })? {}
            }
            outcome
        };
        Retry::WRITE.run(attempt).map_err(Fault::into_error)
    }

    /// Makes one attempt at a mount's transaction.
    pub fn attempt_mounted<T>(
        &self,
        act: impl FnMut(&mut Transaction<'_>) -> Attempt<T>,
    ) -> Attempt<T> {
        let backend = Backend { store: &*self.store, accesses: &self.accesses()? };
        Transaction::attempt(backend, TransactionMode::Mounted, self.limits()?, act)
    }
}

impl Transaction<'_> {
    /// Gives some more of the folders on a path their inodes, and returns whether all have one now.
    fn add_inodes(&mut self, names: &[Vec<u8>]) -> Attempt<bool> {
        let mut at = NodeId::ROOT;
        let mut added = 0;
        for name in names {
            let folder = self.inode(at)?;
            let entry = self.find_entry(&folder, name)?;
            let Some(entry) = entry.filter(|entry| entry.attributes.is_folder()) else { break };
            added += usize::from(entry.attributes.extra.has_no_inode);
            if added > INODES_AT_ONCE {
                return Ok(false);
            }
            self.add_inode(at, &entry)?;
            at = entry.node;
        }
        Ok(true)
    }
}
