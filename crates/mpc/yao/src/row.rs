//! Rows of shares, of which only the bits in use are sent.

/// A row has bits at both ends, and as few words as they need.
#[derive(Clone, Copy)]
pub struct Row {
    /// The number of bits in use from the bottom of the first word up.
    pub low: usize,
    /// The number of bits in use from the top of the last word down, which is at most 64.
    pub high: usize,
}

impl Row {
    /// Returns the words that a row takes in memory.
    pub fn stride(self) -> usize {
        (self.low + self.high).div_ceil(64)
    }

    /// Returns the bytes that a row takes in a message.
    pub fn bytes(self) -> usize {
        let whole = self.stride() - 1;
        8 * whole + (self.low.saturating_sub(64 * whole) + self.high).div_ceil(8)
    }

    /// Writes word `at` of the row that starts `message`, and may spill into the next row.
    #[inline(always)]
    pub(crate) fn put(self, message: &mut [u8], at: usize, word: u64) {
        // Rotating brings the last word's high bits next to its low ones, so that the unused bits
        // between them are not sent.
        let word = if at + 1 == self.stride() { word.rotate_left(self.high as u32) } else { word };
        message[8 * at..][..8].copy_from_slice(&word.to_le_bytes());
    }

    /// Undoes `put`. The bits that are not in use are rubbish.
    #[inline(always)]
    pub(crate) fn get(self, message: &[u8], at: usize) -> u64 {
        let word = u64::from_le_bytes(message[8 * at..].as_chunks().0[0]);
        if at + 1 == self.stride() { word.rotate_right(self.high as u32) } else { word }
    }
}
