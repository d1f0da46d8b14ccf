//! AES-128 on many blocks. A block is its 16 bytes read as a little-endian number.

use aes::Aes128Enc;
use aes::cipher::{BlockCipherEncrypt, KeyInit};

use crate::Isa;

/// An expanded AES-128 key, for the instructions that it was made for.
#[derive(Clone)]
pub struct Aes(Keys);

#[derive(Clone)]
enum Keys {
    Portable(Box<Aes128Enc>),
    #[cfg(target_arch = "x86_64")]
    X86(crate::x86::RoundKeys),
}

impl Aes {
    /// Expands `key`.
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    pub fn new(isa: Isa, key: u128) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(features) = isa.x86 {
            return Self(Keys::X86(crate::x86::RoundKeys::new(features, key)));
        }
        Self(Keys::Portable(Box::new(Aes128Enc::new(&key.to_le_bytes().into()))))
    }

    #[cfg(target_arch = "x86_64")]
    pub(crate) fn x86(&self) -> Option<&crate::x86::RoundKeys> {
        if let Keys::X86(keys) = &self.0 { Some(keys) } else { None }
    }

    /// Encrypts each block in place.
    #[inline]
    pub fn encrypt(&self, blocks: &mut [u128]) {
        match &self.0 {
            Keys::Portable(cipher) => {
                let bytes = bytemuck::cast_slice_mut::<_, [u8; 16]>(blocks);
                cipher.encrypt_blocks(aes::Block::cast_slice_from_core_mut(bytes));
            }
            #[cfg(target_arch = "x86_64")]
            Keys::X86(keys) => keys.encrypt(blocks),
        }
    }

    /// XORs the encryptions of `counter`, `counter + 1`, ... into `words`.
    pub fn xor_counters(&self, counter: u64, words: &mut [u64]) {
        let done = match &self.0 {
            Keys::Portable(_) => 0,
            #[cfg(target_arch = "x86_64")]
            Keys::X86(keys) => keys.xor_counters(counter, words),
        };
        let mut blocks = [0; 32];
        for (first, words) in
            (counter + done as u64 / 2..).step_by(32).zip(words[done..].chunks_mut(64))
        {
            let blocks = &mut blocks[..words.len().div_ceil(2)];
            blocks.iter_mut().zip(first..).for_each(|(block, count)| *block = count.into());
            self.encrypt(blocks);
            words.iter_mut().zip(bytemuck::cast_slice::<_, u64>(blocks)).for_each(|(w, k)| *w ^= k);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kernel_gives_the_fips_197_vector_and_agrees_with_its_twin() {
        let block = |text| u128::from_le_bytes(hex::decode(text).unwrap().try_into().unwrap());
        let key = block("000102030405060708090a0b0c0d0e0f");
        for isa in Isa::available() {
            let aes = Aes::new(isa, key);
            let mut blocks = [block("00112233445566778899aabbccddeeff"); 19];
            aes.encrypt(&mut blocks);
            assert_eq!(blocks, [block("69c4e0d86a7b0430d8cdb78070b4c55a"); 19]);
            for length in 0..200 {
                let mut expected: Vec<u128> = (7..107).collect();
                Aes::new(Isa::PORTABLE, key).encrypt(&mut expected);
                let mut words = vec![!0; length];
                aes.xor_counters(7, &mut words);
                words.iter_mut().for_each(|word| *word = !*word);
                assert_eq!(words, bytemuck::cast_slice::<_, u64>(&expected)[..length]);
            }
        }
    }
}
