//! A dictionary and a heap. One that outgrows its capacity ends the run before a wrong value is revealed.

use veilram_runtime::{UserDictionary, UserHeap};

use super::{Bit, Uint};
use crate::Result;

/// Secret values at secret keys. Nobody learns how many there are.
///
/// ```
/// let found = veilram::mpc::run_local(2, |party| {
///     let mut ages = party.dictionary(100, 64, 8)?;
///     ages.insert(&party.input(0, 4711, 64)?, &party.input(0, 42, 8)?, &party.bit(true))?;
///     party.reveal(&ages.get(&party.input(1, 4711, 64)?)?.1)
/// })?;
/// assert_eq!(found, [42, 42]);
/// # Ok::<(), veilram::Error>(())
/// ```
pub struct Dictionary(pub(super) UserDictionary);

impl Dictionary {
    /// Returns whether the key has an entry, and its value or zero.
    pub fn get(&mut self, key: &Uint) -> Result<(Bit, Uint)> {
        self.0.get(&key.value).map(|[is_found, value]| (Bit(is_found), Uint::new(value)))
    }

    /// Stores a value, if `when` is set.
    pub fn insert(&mut self, key: &Uint, value: &Uint, when: &Bit) -> Result<()> {
        self.0.set(&key.value, Some(&value.value), &when.0).map(drop)
    }

    /// Removes an entry, if there is one and `when` is set.
    pub fn remove(&mut self, key: &Uint, when: &Bit) -> Result<()> {
        self.0.set(&key.value, None, &when.0).map(drop)
    }
}

/// Secret items with a key and a value. The least key comes first, and equal ones in no fixed order.
///
/// ```
/// let first = veilram::mpc::run_local(3, |party| {
///     let (mut heap, always) = (party.heap(10, 8, 8)?, party.bit(true));
///     for key in party.input_list(0, &[7, 3, 9], 8)? {
///         heap.push(&key, &(&key + 1), &always)?;
///     }
///     party.reveal(&heap.pop(&always)?.1)
/// })?;
/// assert_eq!(first[0], 4);
/// # Ok::<(), veilram::Error>(())
/// ```
pub struct Heap(pub(super) UserHeap);

impl Heap {
    /// Adds an item, if `when` is set.
    pub fn push(&mut self, key: &Uint, value: &Uint, when: &Bit) -> Result<()> {
        self.0.push(&key.value, &value.value, &when.0)
    }

    /// Removes the first item if `when` is set. Returns its key and its value, or else zeros.
    pub fn pop(&mut self, when: &Bit) -> Result<(Uint, Uint)> {
        self.0.pop(&when.0).map(|item| item.map(Uint::new).into())
    }

    /// Returns the number of items.
    pub fn count(&mut self) -> Result<Uint> {
        self.0.count().map(Uint::new)
    }
}
