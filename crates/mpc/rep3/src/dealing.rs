//! Resharing without a message to the builder, so that a round is one exchange between the holders.
//!
//! Both of the builder's shares of a result are drawn from its generators. So nothing that it sends depends on a
//! message, and it deals its parts of many rounds at once, ahead of the others. The bytes are those of the ring.
//! This is the multiplication of ASTRA (Chaudhari, Choudhury, Patra and Suresh, 2019), on replicated shares.

use veilram_channels::Flow;
use veilram_error::Result;
use veilram_kernel::Prg;

use crate::evaluation::block_at;
use crate::{BUILDER, HOLDERS, Rep3, Replicated, xor_into};

/// The builder's messages leave once they are this long together, so that the holders can start on them.
const BURST_BYTES: usize = 32 << 10;
/// From so many words on, each holder gets half of them, so that neither waits for the other.
const SPLIT_WORDS: usize = 256;

impl Rep3 {
    /// Makes the builder the dealer of every resharing. That costs one more round after each message to the
    /// builder, and so pays where there are few of those.
    pub fn start_dealing(&mut self) {
        self.is_dealing = true;
    }

    /// Goes back to the ring, and sends what the builder still holds back.
    pub fn stop_dealing(&mut self) -> Result<()> {
        self.is_dealing = false;
        self.channels.flush()
    }

    pub(crate) fn deal_round(&mut self, mut additive: Vec<u64>) -> Result<Replicated> {
        self.hand_out(&mut additive)?;
        let words = additive.len();
        self.replicate(additive, words)
    }

    /// Returns for each number below 128 two words, in which only the bit with that number is set. The numbers
    /// are split. It takes one round.
    pub fn one_hot(&mut self, numbers: &[u8]) -> Result<Replicated> {
        let known = |&number: &u8| u128::from(self.is_builder()) << (number & 127);
        let mut vectors: Vec<_> = numbers.iter().map(known).collect();
        self.hand_out(bytemuck::cast_slice_mut(&mut vectors))?;
        for (vector, &number) in vectors.iter_mut().zip(numbers) {
            *vector = if self.is_builder() { 0 } else { move_by_xor(*vector, number) };
        }
        self.reshare(bytemuck::cast_slice(&vectors).to_vec())
    }

    /// Returns a fresh block that all three know. No holder learns it before both have come this far, however
    /// far ahead the builder is.
    pub fn toss_coin(&mut self) -> Result<u128> {
        let mut coin = self.random_words(2);
        if !self.is_builder() {
            self.channels.send(self.next(), &coin.own);
        }
        let lacking: Vec<u64> = self.channels.receive_vec(self.previous(), 2)?;
        if self.is_builder() {
            self.channels.send(self.next(), &coin.own);
        }
        [coin.next, lacking].iter().for_each(|share| xor_into(&mut coin.own, share));
        self.channels.transcribe(Flow::Opened, &coin.own);
        Ok(block_at(&coin.own, 0))
    }

    /// Adds the builder's words to the holders' halves. One holder gets them under a pad, which the other draws.
    fn hand_out(&mut self, words: &mut [u64]) -> Result<()> {
        let (first, second) = words.split_at_mut(words.len() / SPLIT_WORDS * SPLIT_WORDS / 2);
        for (part, receiving) in [first, second].into_iter().zip(HOLDERS) {
            if self.me() == receiving {
                xor_into(part, &self.channels.receive_vec(BUILDER, part.len())?);
                continue;
            }
            self.pads(HOLDERS[0] + HOLDERS[1] - receiving).mask(part);
            if self.is_builder() {
                self.send_ahead(receiving, part)?;
            }
        }
        Ok(())
    }

    /// Returns the generator of pads that the builder shares with `holder`. Only those two may call this.
    pub(crate) fn pads(&mut self, holder: usize) -> &mut Prg {
        let peer = if self.is_builder() { holder } else { BUILDER };
        let is_next = peer == self.next();
        let pads = &mut self.generators.pads;
        if is_next { &mut pads.next } else { &mut pads.previous }
    }

    /// Queues a message of the builder's, which never gets further ahead than the socket lets it.
    pub(crate) fn send_ahead(&mut self, holder: usize, words: &[u64]) -> Result<()> {
        self.channels.send(holder, words);
        let is_burst = self.channels.queued_bytes(holder) >= BURST_BYTES;
        if is_burst { self.channels.flush() } else { Ok(()) }
    }
}

/// Moves each bit from its position to that position XOR `by`.
fn move_by_xor(mut bits: u128, by: u8) -> u128 {
    const LOWER: [u128; 7] = {
        let mut masks = [0; 7];
        let mut level = 0;
        while level < 7 {
            masks[level] = u128::MAX / ((1 << (1 << level)) + 1);
            level += 1;
        }
        masks
    };
    for (level, lower) in LOWER.into_iter().enumerate() {
        let differing = (bits ^ bits >> (1 << level)) & lower;
        let moved = differing & u128::from(by >> level & 1).wrapping_neg();
        bits ^= moved | moved << (1 << level);
    }
    bits
}
