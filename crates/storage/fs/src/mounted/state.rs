//! The parts of a mount, put together.

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use veilram_error::Result;

use super::appended::Tickets;
use super::bursts::{BurstPadding, LOOKUP_ACCESSES};
use super::freshness::Freshness;
use super::interface::Settings;
use super::known::KnownNodes;
use super::lease::OwnLease;
use super::lock_table::Locks;
use super::read_budget::ReadBudget;
use crate::format::{InodeNumber, NodeId};
use crate::model::BlockLimits;
use crate::nodes::Volume;

/// The files in a block store as a mount uses them, for any number of threads.
///
/// To avoid deadlocks, take `locks` before a file's `unwritten`, and that before its `ahead` and
/// before `private_folder`.
pub struct MountedFiles {
    pub(super) volume: Volume,
    pub(super) limits: BlockLimits,
    pub(super) settings: Settings,
    pub(super) known_nodes: KnownNodes,
    freshness: Mutex<Freshness>,
    pub(super) bursts: BurstPadding,
    pub(super) read_budget: ReadBudget,
    /// The most memory for bytes that wait to be written.
    pub(super) write_budget: u64,
    /// The totals of all files' bytes that wait to be written.
    pub(super) unwritten_blocks: AtomicU64,
    pub(super) unwritten_memory: AtomicU64,
    /// Held while a large folder is listed.
    pub(super) large_listing: Mutex<()>,
    pub(super) tickets: Mutex<Tickets>,
    pub(super) locks: Mutex<Locks>,
    pub(super) lease: OwnLease,
    pub(super) private_folder: Mutex<Option<NodeId>>,
    /// When the lease on the private folder was renewed. This goes by the wall clock, which also
    /// runs while the machine sleeps.
    pub(super) renewed_at: Mutex<SystemTime>,
    /// Whether a sweep may find work.
    pub(super) has_garbage: AtomicBool,
}

impl MountedFiles {
    pub(super) fn assemble(volume: Volume, settings: Settings) -> Result<Self> {
        let limits = volume.limits()?;
        let buffer_budget = (settings.ram / 16).max(4 << 20);
        let read_budget = ReadBudget::new(buffer_budget, limits);
        Ok(Self {
            bursts: BurstPadding::new(&volume, limits, read_budget.longest_read),
            volume,
            limits,
            settings,
            known_nodes: KnownNodes::new(),
            freshness: Mutex::new(Freshness::new()),
            read_budget,
            write_budget: buffer_budget,
            unwritten_blocks: AtomicU64::default(),
            unwritten_memory: AtomicU64::default(),
            large_listing: Mutex::default(),
            tickets: Mutex::default(),
            locks: Mutex::default(),
            lease: OwnLease::default(),
            private_folder: Mutex::default(),
            renewed_at: Mutex::new(SystemTime::now()),
            has_garbage: AtomicBool::new(true),
        })
    }

    /// Runs an operation. No burst ends meanwhile.
    pub fn operate<T>(&self, operation: impl FnOnce(&Self) -> T) -> T {
        self.bursts.operate(|| operation(self))
    }

    /// Makes one batch of filling if a burst has paused, or else waits for up to `patience`.
    pub fn pad_in_pause(&self, patience: Duration) -> Result<()> {
        self.bursts.pad_in_pause(patience)
    }

    /// Fills the present burst up now.
    pub fn pad_now(&self) -> Result<()> {
        self.bursts.pad_now()
    }

    /// Takes back so many of the kernel's lookups of a node.
    pub fn forget(&self, id: InodeNumber, lookups: u64) {
        self.known_nodes.forget(id, lookups);
    }

    /// See [`BurstPadding::pad_path`].
    pub(super) fn pad_path(&self, node: NodeId) -> Result<bool> {
        self.bursts.pad_path(|| self.known_nodes.depth(node, LOOKUP_ACCESSES as usize))
    }

    /// Takes in what other machines have changed.
    pub(super) fn refresh(&self) -> Result<()> {
        let began_at = Instant::now();
        self.volume.store.refresh()?;
        self.freshness.lock().note_refresh(began_at);
        Ok(())
    }

    /// Refreshes if the last refresh is too long ago, and returns whether it did.
    pub(super) fn refresh_if_old(&self) -> Result<bool> {
        let is_old = self.freshness.lock().is_old();
        if is_old {
            self.refresh()?;
        }
        Ok(is_old)
    }
}
