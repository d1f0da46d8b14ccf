//! Opening a secret only if all three parties have taken the same steps.
//!
//! Each party judges the other two. They send it their hashes of the steps under a key that only
//! they share, so it learns whether the two are equal and nothing else.
//!
//! A party lacks one share of the secret, which both others hold. One of them sends that share under
//! a pad, but only if its own verdict was good. The other sends the pad's seed at once. Each derives
//! the seed from its own steps, so the share can be read only if all three agree.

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
        // What goes to one neighbour is keyed by the generator that is shared with the other.
        let [[hash_for_next, pad_seed], for_previous] = [&mut shared.previous, &mut shared.next]
            .map(|generator| {
                let digest = checksum(&[&generator.block().to_le_bytes()[..], steps].concat());
                bytemuck::cast::<_, [u128; 2]>(digest)
            });
        self.channels.send(next, &[hash_for_next]);
        self.channels.send(previous, &for_previous);
        let mut from_next = [0u128; 2];
        self.channels.receive(next, &mut from_next)?;
        let [hash_from_next, seed] = from_next;
        if self.channels.receive_vec::<u128>(previous, 1)? != [hash_from_next] {
            return Err(self.channels.disagree());
        }

        // A party outside the audience gets one word, so that it hears the verdict all the same.
        let words_for = |party| if to.includes(party) { value.words() } else { 0 };
        let mut padded = value.own[..words_for(next)].to_vec();
        padded.resize(words_for(next).max(1), 0);
        Prg::new(self.isa, pad_seed).mask(&mut padded);
        self.channels.send(next, &padded);

        let mut words = self.channels.receive_vec::<u64>(previous, words_for(me).max(1))?;
        self.channels.flush()?;
        Prg::new(self.isa, seed).mask(&mut words);
        xor_into(&mut words, &value.own);
        xor_into(&mut words, &value.next);
        Ok(to.includes(me).then_some(words))
    }
}
