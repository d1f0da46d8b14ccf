//! The three-party engine as an `Engine` of the circuit layer. A wire's two lowest bits are this
//! party's two shares.

use veilram_channels::Channels;
use veilram_circuit::{Audience, Cost, Engine, Wire};
use veilram_error::Result;

use crate::{Rep3, Replicated, bit_mask};

impl Replicated {
    /// Packs rows of wires, each into `stride` words.
    pub fn from_wires<'a>(rows: impl IntoIterator<Item = &'a [Wire]>, stride: usize) -> Self {
        let mut shares = Self::default();
        for row in rows {
            let end = shares.words() + stride;
            for wires in row.chunks(64) {
                let [mut own, mut next] = [0; 2];
                for (at, &wire) in wires.iter().enumerate() {
                    own |= (wire as u64 & 1) << at;
                    next |= (wire as u64 >> 1 & 1) << at;
                }
                shares.own.push(own);
                shares.next.push(next);
            }
            shares.own.resize(end, 0);
            shares.next.resize(end, 0);
        }
        shares
    }

    /// Unpacks some bits into wires.
    pub fn wires(&self, bits: std::ops::Range<usize>) -> Vec<Wire> {
        let mut wires = Vec::with_capacity(bits.len());
        for word in bits.start / 64..bits.end.div_ceil(64) {
            let own = self.own[word];
            let next = self.next[word];
            let within = bits.start.max(64 * word) - 64 * word..(bits.end - 64 * word).min(64);
            wires.extend(within.map(|at| Wire::from(own >> at & 1 | (next >> at & 1) << 1)));
        }
        wires
    }
}

fn pack(wires: &[Wire]) -> Replicated {
    Replicated::from_wires([wires], wires.len().div_ceil(64))
}

impl Engine for Rep3 {
    fn one(&self) -> Wire {
        // Share 0 is one. It is party 0's own share and party 2's next.
        [1, 0, 2][self.me()]
    }

    fn is_interactive(&self) -> bool {
        true
    }

    fn and(&mut self, left: &mut [Wire], right: &[Wire]) -> Result<()> {
        let product = self.and_words(&pack(left), &pack(right))?;
        left.copy_from_slice(&product.wires(0..left.len()));
        // The padding to whole words holds no gates.
        self.and_gates -= (64 * product.words() - left.len()) as u64;
        Ok(())
    }

    fn input(&mut self, owner: usize, bits: &[bool]) -> Result<Vec<Wire>> {
        let word =
            |bits: &[bool]| bits.iter().rev().fold(0, |word, &bit| word << 1 | u64::from(bit));
        let words: Vec<_> = bits.chunks(64).map(word).collect();
        Ok(self.input_words(owner, &words, words.len())?.wires(0..bits.len()))
    }

    fn random(&mut self, count: usize) -> Result<Vec<Wire>> {
        let coins = &mut self.generators.coins;
        let words = count.div_ceil(64);
        Ok(Replicated { own: coins.previous.words(words), next: coins.next.words(words) }
            .wires(0..count))
    }

    fn reveal(&mut self, wires: &[Wire], to: Audience) -> Result<Option<Vec<bool>>> {
        let words = self.open_to(&pack(wires), to)?;
        Ok(words.map(|words| (0..wires.len()).map(|at| bit_mask(&words, at) != 0).collect()))
    }

    fn reveal_if_agreed(
        &mut self,
        steps: &[u8; 32],
        wires: &[Wire],
        to: Audience,
    ) -> Result<Option<Vec<bool>>> {
        let words = self.open_if_agreed(steps, &pack(wires), to)?;
        Ok(words.map(|words| (0..wires.len()).map(|at| bit_mask(&words, at) != 0).collect()))
    }

    fn cost(&self) -> Cost {
        let traffic = self.channels.traffic();
        Cost { bytes: traffic.bytes, rounds: traffic.rounds, and_gates: self.and_gates }
    }

    fn channels(&mut self) -> Option<&mut Channels> {
        Some(&mut self.channels)
    }
}
