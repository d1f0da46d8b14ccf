//! Appended bytes that wait in memory. They have no offset until they are stored.

use std::collections::HashSet;

use crate::format::{NodePrefix, Ticket};

/// A write that begins fewer than so many bytes after the last cut gets no cut of its own, which
/// keeps the list of cuts short.
const CUT_DISTANCE: usize = 512;

#[derive(Default)]
pub(super) struct Appended {
    pub bytes: Vec<u8>,
    /// The offsets in `bytes` at which a write begins. Only there may another machine's bytes come
    /// between.
    cuts: Vec<usize>,
    pub is_unfinished: bool,
    /// The attempt to store the first of the bytes, until its outcome is known.
    pub submission: Option<Submission>,
}

#[derive(Clone, Copy)]
pub(super) struct Submission {
    pub ticket: Ticket,
    /// The bytes by which the file grows.
    pub length: usize,
    /// How many of those bytes the same transaction stores. That is all of them, unless one write
    /// is larger than an atomic update.
    pub stored: usize,
    /// The private folder with the receipt of the last transaction that may have committed, and the
    /// offset that it chose.
    pub tried: Option<(NodePrefix, u64)>,
}

impl Appended {
    pub fn push(&mut self, bytes: &[u8], is_unfinished: bool) {
        let last_cut = self.cuts.last().copied().unwrap_or(0);
        if !self.is_unfinished && self.bytes.len() >= last_cut + CUT_DISTANCE {
            self.cuts.push(self.bytes.len());
        }
        if self.bytes.capacity() - self.bytes.len() < bytes.len() {
            // Doubling the capacity could take twice the budget for buffers.
            self.bytes.reserve_exact(bytes.len() + self.bytes.len() / 8);
        }
        self.bytes.extend_from_slice(bytes);
        self.is_unfinished = is_unfinished;
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn length(&self) -> usize {
        self.bytes.len()
    }

    pub fn memory(&self) -> u64 {
        (self.bytes.capacity() + self.cuts.capacity() * size_of::<usize>()) as u64
    }

    /// Returns the length of the whole writes that fit in `room` bytes, or that of the first write
    /// if none fits.
    pub fn whole_writes(&self, room: usize) -> usize {
        let ends = || self.cuts.iter().copied().chain([self.bytes.len()]);
        ends().take_while(|&end| end <= room).last().or_else(|| ends().next()).unwrap_or(0)
    }

    pub fn remove_first(&mut self, length: usize) {
        self.bytes = self.bytes.split_off(length);
        self.cuts = self.cuts.iter().filter(|&&cut| cut > length).map(|cut| cut - length).collect();
        self.is_unfinished &= !self.bytes.is_empty();
        self.submission = None;
    }
}

/// Hands out the tickets of a mount's appends.
#[derive(Default)]
pub(super) struct Tickets {
    last: Ticket,
    /// The appends whose outcome is not known yet. Their receipts have to stay in the record.
    pub open: HashSet<Ticket>,
}

impl Tickets {
    pub fn issue(&mut self) -> Ticket {
        self.last.0 += 1;
        self.open.insert(self.last);
        self.last
    }
}
