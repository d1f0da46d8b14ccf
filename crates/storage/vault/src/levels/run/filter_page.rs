//! One page of a run's remote filter: a Bloom filter over its keys, and a table from short tags to
//! slots.

use veilram_crypto::Key;
use veilram_error::{Error, Result};

use super::index::IndexEntry;
use crate::names::RunName;
use crate::record::BlockKey;

/// The keys of a page, on average.
pub(super) const MEAN_LOAD: u64 = 16;
/// A key sets one bit in each of these many stripes of 128 bits. A test computes the error rate.
const STRIPES: usize = 32;
pub(super) const BLOOM_SIZE: usize = STRIPES * 16;
/// A row has a tag of two bytes and a slot of four.
pub(super) const ROW_SIZE: usize = 6;

pub(super) struct FilterKeys {
    page: Key,
    pub fake_page: Key,
    bloom: Key,
    tag: Key,
    pub cells: Key,
}

impl FilterKeys {
    pub fn new(master: &Key, run: RunName) -> Self {
        Self {
            page: master.derive("filter page", &run.0),
            fake_page: master.derive("filter fake page", &run.0),
            bloom: master.derive("filter bloom", &run.0),
            tag: master.derive("filter tag", &run.0),
            cells: master.derive("filter cells", &run.0),
        }
    }

    pub fn route(&self, key: BlockKey) -> u64 {
        self.page.number(&salted(key, 0))
    }

    /// The byte and the bit that a key sets in each stripe.
    fn bloom_bits(&self, key: BlockKey) -> impl Iterator<Item = (usize, u8)> {
        let draws: [u8; STRIPES] = self.bloom.hash(&salted(key, 0));
        (0..STRIPES).map(move |at| (at * 16 + usize::from(draws[at] % 16), 1 << (draws[at] >> 5)))
    }

    fn tag(&self, key: BlockKey, salt: u8) -> [u8; 2] {
        self.tag.hash(&salted(key, salt))
    }
}

/// The part of a key that an index entry keeps, with a salt in place of the rest.
fn salted(key: BlockKey, salt: u8) -> [u8; 16] {
    (key >> 32 << 32 | u128::from(salt)).to_le_bytes()
}

pub(super) fn fill_page(
    keys: &FilterKeys,
    members: &[(u64, IndexEntry)],
    page: &mut [u8],
) -> Result<()> {
    let (bloom, table) = page.split_at_mut(BLOOM_SIZE);
    for (byte, bit) in members.iter().flat_map(|&(_, entry)| keys.bloom_bits(entry)) {
        bloom[byte] |= bit;
    }
    // Nearly every salt gives the members distinct tags. The one chosen stays inside the page.
    for salt in 0..=u8::MAX {
        let mut rows: Vec<_> =
            members.iter().map(|&(_, entry)| (keys.tag(entry, salt), entry as u32)).collect();
        rows.sort_unstable();
        if rows.windows(2).all(|pair| pair[0].0 != pair[1].0) {
            table[..2].copy_from_slice(&[salt, rows.len() as u8]);
            for ((tag, slot), row) in rows.iter().zip(table[2..].chunks_exact_mut(ROW_SIZE)) {
                row[..2].copy_from_slice(tag);
                row[2..].copy_from_slice(&slot.to_le_bytes());
            }
            return Ok(());
        }
    }
    Err(Error::other("two blocks share a fingerprint, which has a chance below 2^-40"))
}

pub(super) fn search_page(keys: &FilterKeys, page: &[u8], key: BlockKey) -> Option<u32> {
    let (bloom, table) = page.split_at(BLOOM_SIZE);
    if !keys.bloom_bits(key).all(|(byte, bit)| bloom[byte] & bit != 0) {
        return None;
    }
    let tag = keys.tag(key, table[0]);
    let mut rows = table[2..].chunks_exact(ROW_SIZE).take(table[1].into());
    rows.find(|row| row[..2] == tag).map(|row| u32::from_le_bytes(row[2..].as_chunks().0[0]))
}

#[cfg(test)]
mod tests {
    use veilram_crypto::tail::ln_binomial;

    use super::*;

    /// A lookup meets fewer than 2^7 runs, and fingerprints clash with a chance below 2^-66,
    /// so 2^-72 a filter keeps it under 2^-64.
    #[test]
    fn a_false_positive_is_rarer_than_two_to_the_minus_72() {
        for records in [64u64, 4096, 1 << 28] {
            let chance = MEAN_LOAD as f64 / records as f64;
            let at_load = |load: u64| {
                let filled = 1.0 - (127.0f64 / 128.0).powi(load as i32);
                ln_binomial(records, chance, load).exp() * filled.powi(STRIPES as i32)
            };
            let rate: f64 = (0..=records.min(400)).map(at_load).sum();
            assert!(rate > 0.0 && rate.log2() < -72.0, "{records}: {}", rate.log2());
        }
    }

    #[test]
    fn a_crowded_page_finds_its_members_alone() {
        let keys = FilterKeys::new(&Key::from_bytes([1; 32]), RunName([2; 16]));
        let key = |number: u32| u128::from_le_bytes(keys.cells.hash(&number.to_le_bytes()));
        for first in (0..4000).step_by(80) {
            let entry = |number| (0, super::super::index::entry(key(number), number));
            let members: Vec<_> = (first..first + 80).map(entry).collect();
            let mut page = vec![0; BLOOM_SIZE + 2 + 80 * ROW_SIZE];
            fill_page(&keys, &members, &mut page).unwrap();
            for number in first..first + 160 {
                let expected = (number < first + 80).then_some(number);
                assert_eq!(search_page(&keys, &page, key(number)), expected);
            }
        }
    }
}
