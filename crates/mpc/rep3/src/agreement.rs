//! Opening a secret only if all three parties have taken the same steps.
//!
//! Each party judges the other two. They send it their hashes of the steps under a key that only
//! they share, so it learns whether the two are equal and nothing else.
//!
//! A party lacks one share of the secret, which both others hold. One of them sends that share
//! under a pad, and the other sends the pad's seed, each only if its own verdict was good. Two good
//! verdicts mean that all three agree.

use veilram_circuit::Audience;
use veilram_crypto::checksum;
use veilram_error::Result;
use veilram_kernel::Prg;

use crate::{Rep3, Replicated, xor_into};

impl Rep3 {
    /// Opens `value` to the audience in two rounds, or ends the run if any party's `steps` differ.
    pub(crate) fn open_if_agreed(
        &mut self,
        steps: &[u8; 32],
        value: &Replicated,
        to: Audience,
    ) -> Result<Option<Vec<u64>>> {
        let me = self.me();
        let next = self.next();
        let previous = self.previous();
        let shared = &mut self.generators.agreement;
        let [seed_for_next, seed_for_previous] =
            [(next, &mut shared.previous), (previous, &mut shared.next)].map(
                |(judge, generator)| {
                    let key = generator.block().to_le_bytes();
                    self.channels.send(judge, &checksum(&[&key[..], steps].concat()));
                    generator.block()
                },
            );
        let mut hashes = [[0u8; 32]; 2];
        self.channels.receive(next, &mut hashes[0])?;
        self.channels.receive(previous, &mut hashes[1])?;
        if hashes[0] != hashes[1] {
            return Err(self.channels.disagree());
        }

        // A party outside the audience gets one word, so that it hears the verdict all the same.
        let words_for = |party| if to.includes(party) { value.words() } else { 0 };
        let mut padded = value.own[..words_for(next)].to_vec();
        padded.resize(words_for(next).max(1), 0);
        Prg::new(self.isa, seed_for_next).mask(&mut padded);
        self.channels.send(next, &padded);
        self.channels.send(previous, &[seed_for_previous]);

        let mut words = self.channels.receive_vec::<u64>(previous, words_for(me).max(1))?;
        let seed = self.channels.receive_vec::<u128>(next, 1)?[0];
        self.channels.flush()?;
        Prg::new(self.isa, seed).mask(&mut words);
        xor_into(&mut words, &value.own);
        xor_into(&mut words, &value.next);
        Ok(to.includes(me).then_some(words))
    }
}
