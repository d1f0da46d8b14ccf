//! The trait between programs and the protocols that evaluate them.

use std::any::Any;

use veilram_channels::Channels;
use veilram_error::Result;

/// What one party has of one secret bit: a share, or a garbled label.
///
/// In every engine 0 is the constant zero. In all but the one that records, the XOR of two wires is the
/// wire of the XOR, so only AND needs the engine. Code that may be recorded calls [`Party::xor`].
///
/// [`Party::xor`]: crate::Party::xor
pub type Wire = u128;

/// Who learns a value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Audience {
    /// Every party.
    All,
    /// This party alone.
    Only(usize),
}

impl Audience {
    /// Whether `party` learns it.
    pub fn includes(self, party: usize) -> bool {
        self == Self::All || self == Self::Only(party)
    }
}

/// What a party has spent so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// The bytes that it has sent.
    pub bytes: u64,
    /// The one-way trips that it has had to wait for, one after another.
    pub rounds: u64,
    /// The AND gates that it has evaluated.
    pub and_gates: u64,
}

/// Evaluates gates. All parties make the same calls, with the same lengths.
pub trait Engine: Any + Send {
    /// Returns the wire of the constant one.
    fn one(&self) -> Wire;

    /// Whether each call of `and` costs a round, so that shallow circuits beat small ones.
    fn is_interactive(&self) -> bool;

    /// Replaces each wire of `left` by its AND with that of `right`.
    fn and(&mut self, left: &mut [Wire], right: &[Wire]) -> Result<()>;

    /// Takes in bits of `owner`. Of the others' `bits`, only the length counts.
    fn input(&mut self, owner: usize, bits: &[bool]) -> Result<Vec<Wire>>;

    /// Returns uniform bits that nobody knows.
    fn random(&mut self, count: usize) -> Result<Vec<Wire>>;

    /// Opens the wires, and returns their bits if this party is in the audience.
    fn reveal(&mut self, wires: &[Wire], to: Audience) -> Result<Option<Vec<bool>>>;

    /// Like `reveal`, but only if all parties give the same `steps`, which is a hash of what they
    /// have done. Otherwise it fails, and shows nothing of the wires or of anybody's hash.
    fn reveal_if_agreed(
        &mut self,
        steps: &[u8; 32],
        wires: &[Wire],
        to: Audience,
    ) -> Result<Option<Vec<bool>>>;

    /// Returns the cost so far.
    fn cost(&self) -> Cost;

    /// Returns the channels to the other parties, if there are any.
    fn channels(&mut self) -> Option<&mut Channels>;
}
