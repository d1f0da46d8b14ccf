//! The index: the latest version of each key, from its registration on. A key leaves with its tombstone.
//!
//! It is a hash table with linear probing, whose size follows from a public bound. A general map would
//! grow, and so pause, when keys are added, which the storage could time. Keys are keyed hashes, and
//! serve as their own hash values.

use crate::layout::large_vec;
use crate::numbers::QueryNumber;
use crate::record::BlockKey;

/// The key's two halves, and the version plus one. An empty place has zero there.
type Place = [u64; 3];

#[derive(Default)]
pub(super) struct Index {
    places: Vec<Place>,
    count: usize,
}

impl Index {
    /// Makes room for `bound` keys. If that takes a larger table, it is made for `ample` keys.
    pub fn reserve(&mut self, bound: u64, ample: u64) {
        let size_for = |keys: u64| (keys + keys / 4 + 1) as usize;
        if size_for(bound) <= self.places.len() {
            return;
        }
        let size = size_for(ample.max(bound));
        let mut places = large_vec(size);
        // This touches every page now, and not one by one as keys come.
        places.resize(size, std::hint::black_box([0; 3]));
        for place in std::mem::replace(&mut self.places, places) {
            let at = self.find(BlockKey::from(place[0]) | BlockKey::from(place[1]) << 64);
            if place[2] != 0 {
                self.places[at] = place;
            }
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    fn home(&self, low_half: u64) -> usize {
        ((u128::from(low_half) * self.places.len() as u128) >> 64) as usize
    }

    fn next(&self, at: usize) -> usize {
        if at + 1 == self.places.len() { 0 } else { at + 1 }
    }

    /// Returns the place that has the key, or else the empty one where it would go.
    fn find(&self, key: BlockKey) -> usize {
        let halves = [key as u64, (key >> 64) as u64];
        let mut at = self.home(halves[0]);
        while self.places[at][2] != 0 && self.places[at][..2] != halves {
            at = self.next(at);
        }
        at
    }

    pub fn get(&self, key: BlockKey) -> Option<QueryNumber> {
        if self.places.is_empty() {
            return None;
        }
        self.places[self.find(key)][2].checked_sub(1).map(QueryNumber)
    }

    /// Returns the version that it replaces.
    pub fn insert(&mut self, key: BlockKey, version: QueryNumber) -> Option<QueryNumber> {
        // The caller's bound makes this needless, but a full table would never end a search.
        if self.count + 1 >= self.places.len() {
            self.reserve(2 * self.count as u64 + 2, 0);
        }
        let at = self.find(key);
        let new = [key as u64, (key >> 64) as u64, version.0 + 1];
        let replaced = std::mem::replace(&mut self.places[at], new)[2].checked_sub(1);
        self.count += usize::from(replaced.is_none());
        replaced.map(QueryNumber)
    }

    pub fn remove(&mut self, key: BlockKey) {
        if self.get(key).is_none() {
            return;
        }
        self.count -= 1;
        let size = self.places.len();
        let mut hole = self.find(key);
        let mut at = self.next(hole);
        // A later key moves into the hole unless its search starts behind that.
        while self.places[at][2] != 0 {
            let distance = |from: usize| (at + size - from) % size;
            if distance(self.home(self.places[at][0])) >= distance(hole) {
                self.places[hole] = self.places[at];
                hole = at;
            }
            at = self.next(at);
        }
        self.places[hole] = [0; 3];
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use veilram_crypto::{Key, Stream};

    use super::*;

    #[test]
    fn agrees_with_a_map_at_every_load() {
        let mut random = Stream::seeded(1);
        let hash = Key::from_bytes([0; 32]);
        let (mut index, mut map) = (Index::default(), HashMap::new());
        for step in 0..60_000 {
            let range = 3 + step / 200;
            let key = BlockKey::from_le_bytes(hash.hash(&random.below(range).to_le_bytes()));
            let version = QueryNumber(step.into());
            assert_eq!(index.get(key), map.get(&key).copied());
            match random.below(4) {
                0 => {
                    index.remove(key);
                    map.remove(&key);
                }
                _ => assert_eq!(index.insert(key, version), map.insert(key, version)),
            }
            if step == 50_000 {
                index.reserve(400, 500);
            }
            assert_eq!(index.count(), map.len());
        }
    }
}
