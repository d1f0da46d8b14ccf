//! The public sizes and roles of an array, and what its callers pass in.

use veilram_error::{Error, Result};

use crate::Shape;

/// The party that is needed only to set up.
pub const HELPER: usize = 2;
/// The set-up is streamed in messages of about this size.
const CHUNK_BYTES: usize = 1 << 17;

/// The sizes and roles, which all three parties know.
#[derive(Clone, Copy, Debug)]
pub struct SocsPlan {
    /// The array's size. Entries take whole bytes.
    pub shape: Shape,
    /// The accesses that one set-up provides for.
    pub accesses: u32,
    /// The owner, which is party 0 or 1. The other one is the chooser.
    pub owner: usize,
}

impl SocsPlan {
    /// The most accesses for one set-up.
    pub const MAX_ACCESSES: u32 = 1 << 30;

    /// Refuses sizes beyond the limits.
    pub fn check(self) -> Result<()> {
        if !(1..=Self::MAX_ACCESSES).contains(&self.accesses) {
            return Err(Error::invalid("a set-up provides for 1 to 2^30 accesses"));
        }
        if self.owner > 1 {
            return Err(Error::invalid("the owner is party 0 or 1; party 2 helps"));
        }
        self.shape.check()
    }

    /// Returns the party that knows the indexes.
    pub fn chooser(self) -> usize {
        1 - self.owner
    }

    /// Estimates the bytes that the three take together in the first set-up, beside the content.
    pub fn memory(self) -> f64 {
        self.positions() as f64 * (8.0 + self.entry_bytes() as f64) + 9.0 * f64::from(self.accesses)
    }

    pub(super) fn entries(self) -> usize {
        self.shape.entries as usize
    }

    pub(super) fn entry_bytes(self) -> usize {
        self.shape.entry_bytes()
    }

    pub(super) fn positions(self) -> u32 {
        self.shape.entries as u32 + self.accesses
    }

    /// Cuts so many entries into the chunks in which they are sent.
    pub(super) fn chunks(self, count: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
        let step = (CHUNK_BYTES / self.entry_bytes() / 16).max(1) * 16;
        (0..count).step_by(step).map(move |first| first..count.min(first + step))
    }
}

/// One access, as the chooser knows it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pick {
    /// The entry's index.
    pub index: u32,
    /// Whether the shared value is stored there.
    pub write: bool,
}

/// Fills in the owner's entries from the given one on.
pub type Content<'a> = &'a mut dyn FnMut(usize, &mut [u8]);
