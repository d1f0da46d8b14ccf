//! The replicated three-party engine. Internal: depend on `veilram` instead.
//!
//! It is secure against one party that follows the protocol and studies what it sees. Data is in
//! one of three forms:
//!
//! - [`Replicated`]: three XOR shares, of which each party has two. These can be multiplied.
//! - *Additive*: three XOR shares, one each. A product has this form until it is reshared.
//! - *Halves*: two XOR shares, at the two [`HOLDERS`]. The [`BUILDER`] has an empty vector.

mod agreement;
mod chunks;
mod dealing;
mod engine;
mod evaluation;
mod gates;
mod halves;
mod lookup;
mod matching;
mod prf;
mod replicated;
mod sampler;
mod shuffle;

pub use engine::Rep3;
pub use halves::{BUILDER, HOLDERS};
pub use matching::{Candidate, Matcher};
pub use prf::{Prf, PrfKey};
pub use replicated::{Replicated, bit_mask, xor_into};
pub use sampler::Sampler;
pub use shuffle::{SecretOrder, inverse};
