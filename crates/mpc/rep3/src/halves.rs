//! Data that two parties, the holders, share between them, and of which the builder has no part.
//! GigaDORAM keeps its tables in this form (section 5).

use veilram_channels::Flow;
use veilram_error::Result;

use crate::{Rep3, Replicated, xor_into};

/// The party without a half. It may know how the halves are ordered.
pub const BUILDER: usize = 0;
/// The parties with a half. They may know which rows are read.
pub const HOLDERS: [usize; 2] = [1, 2];

impl Rep3 {
    /// Whether this party is the `BUILDER`.
    pub fn is_builder(&self) -> bool {
        self.me() == BUILDER
    }

    /// Returns the other holder. Only a holder may call this.
    pub fn partner(&self) -> usize {
        HOLDERS[0] + HOLDERS[1] - self.me()
    }

    /// Returns this party's half of `words` zero words.
    pub fn zero_half(&self, words: usize) -> Vec<u64> {
        vec![0; if self.is_builder() { 0 } else { words }]
    }

    /// Turns replicated shares into halves, without a message.
    pub fn halve(&self, Replicated { mut own, next }: Replicated) -> Vec<u64> {
        match self.me() {
            BUILDER => Vec::new(),
            1 => {
                xor_into(&mut own, &next);
                own
            }
            _ => next,
        }
    }

    /// Turns halves of so many words into fresh replicated shares, in one round between the
    /// holders.
    pub fn replicate(&mut self, mut half: Vec<u64>, words: usize) -> Result<Replicated> {
        if self.is_builder() {
            return Ok(self.random_words(words));
        }
        let with_builder = self.pair(BUILDER).words(words);
        xor_into(&mut half, &with_builder);
        self.channels.send(self.partner(), &half);
        xor_into(&mut half, &self.channels.receive_vec(self.partner(), words)?);
        Ok(match self.me() {
            1 => Replicated { own: with_builder, next: half },
            _ => Replicated { own: half, next: with_builder },
        })
    }

    /// Shows halves to both holders.
    pub fn open_halves(&mut self, half: &mut [u64]) -> Result<()> {
        if !self.is_builder() {
            self.channels.send(self.partner(), half);
            xor_into(half, &self.channels.receive_vec(self.partner(), half.len())?);
            self.channels.transcribe(Flow::Opened, half);
        }
        Ok(())
    }

    /// Opens an additive sharing to the builder, which has the value in `additive` afterwards.
    pub fn open_to_builder(&mut self, additive: &mut [u64]) -> Result<()> {
        self.blind(additive);
        if !self.is_builder() {
            self.channels.send(BUILDER, additive);
            return self.channels.flush();
        }
        for holder in HOLDERS {
            xor_into(additive, &self.channels.receive_vec(holder, additive.len())?);
        }
        self.channels.transcribe(Flow::Opened, additive);
        Ok(())
    }

    /// Opens the `shown` bits of each additive block to both holders, and leaves them with halves
    /// of the other bits. It takes one round.
    pub fn open_to_holders(&mut self, blocks: &mut [u128], shown: u128) -> Result<()> {
        self.blind(bytemuck::cast_slice_mut(blocks));
        let visible: Vec<_> = blocks.iter().map(|block| block & shown).collect();
        if self.is_builder() {
            self.channels.send(HOLDERS[0], blocks);
            self.channels.send(HOLDERS[1], &visible);
            return Ok(());
        }
        self.channels.send(self.partner(), &visible);
        for from in [BUILDER, self.partner()] {
            let part: Vec<u128> = self.channels.receive_vec(from, blocks.len())?;
            blocks.iter_mut().zip(part).for_each(|(block, part)| *block ^= part);
        }
        self.channels.transcribe(Flow::Opened, blocks);
        Ok(())
    }
}
