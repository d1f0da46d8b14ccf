//! Opening a secret only if both parties have taken the same steps.
//!
//! The evaluator gets the labels for its hash of the steps by oblivious transfer. The garbler works
//! out the labels for its own hash, and both derive a stream of pads from theirs. The streams are
//! equal if the hashes are. If not, each is random to the other party, since the labels differ by
//! the garbler's secret. Each party sends a part of its stream as proof, and its share under another.

use veilram_circuit::{Audience, Engine};
use veilram_error::Result;

use crate::{EVALUATOR, GARBLER, Yao};

const PROOF_WORDS: usize = 2;

impl Yao {
    /// Opens XOR shares, so that each party in the audience has the value in `share` afterwards. It
    /// ends the run instead if the other party's `steps` differ.
    pub(crate) fn open_if_agreed(
        &mut self,
        steps: &[u8; 32],
        share: &mut [u64],
        to: Audience,
    ) -> Result<()> {
        let me = self.me();
        let peer = self.peer();
        let length = share.len();
        let bits: Vec<_> = (0..128).map(|at| steps[at / 8] >> (at % 8) & 1 == 1).collect();
        let mut labels = self.input(EVALUATOR, &bits)?;
        // The evaluator's constant one is zero, so only the garbler's labels change here.
        for (label, &bit) in labels.iter_mut().zip(&bits) {
            *label ^= self.one() * u128::from(bit);
        }
        let mut stream = blake3::Hasher::new().update(bytemuck::cast_slice(&labels)).finalize_xof();
        let mut pads = [EVALUATOR, GARBLER].map(|receiver| {
            let mut pad = vec![0u64; PROOF_WORDS + if to.includes(receiver) { length } else { 0 }];
            stream.fill(bytemuck::cast_slice_mut(&mut pad));
            pad
        });
        if me == EVALUATOR {
            pads.reverse();
        }
        let [mut outgoing, expected] = pads;
        outgoing[PROOF_WORDS..].iter_mut().zip(&*share).for_each(|(pad, word)| *pad ^= word);

        if me == GARBLER {
            self.net().send(peer, &outgoing);
        }
        let incoming: Vec<u64> = self.net().receive_vec(peer, expected.len())?;
        if incoming[..PROOF_WORDS] != expected[..PROOF_WORDS] {
            return Err(self.net().disagree());
        }
        if me == EVALUATOR {
            self.net().send(peer, &outgoing);
            self.net().flush()?;
        }
        let theirs = incoming.iter().zip(expected).skip(PROOF_WORDS);
        share.iter_mut().zip(theirs).for_each(|(word, (padded, pad))| *word ^= padded ^ pad);
        Ok(())
    }
}
