//! Computing on the joint data of two or three parties.
//!
//! Every party runs the same program, and is trusted to follow it. Of three, no two may collude.
//! Sizes, and the order of the operations, are public.
//!
//! ```
//! use veilram::mpc::{self, Party};
//!
//! fn histogram(party: &Party) -> veilram::Result<u128> {
//!     let mine: &[u128] = [&[3, 7, 3][..], &[3], &[]][party.me()];
//!     let mut counts = party.array(1000, 32)?;
//!     for value in party.input_list(0, mine, 10)? {
//!         counts.update(&value, |count| count + 1)?;
//!     }
//!     let bin = &party.input_list(1, mine, 10)?[0];
//!     party.reveal(&counts.read(bin)?)
//! }
//!
//! assert_eq!(mpc::run_local(2, histogram)?, [2, 2]);
//! assert_eq!(mpc::run_local(3, histogram)?, [2, 2, 2]);
//! # Ok::<(), veilram::Error>(())
//! ```

use std::path::Path;
use std::time::Duration;

use veilram_circuit::Audience;
pub use veilram_circuit::{Bit, Uint};
use veilram_crypto::Entropy;
use veilram_memory::{Demand, Init, Memory, Scheme, Shape, start_party};
use veilram_net::{Channels, Identity, Options, Peers, Transport};

use crate::{Error, Result};

const MAX_LIST: u64 = 1 << 26;

/// Plays two or three parties in this process, which hides nothing. Returns each one's result.
pub fn run_local<T: Send>(
    parties: usize,
    program: impl Fn(&Party) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    if !(2..=3).contains(&parties) {
        return Err(Error::invalid("there are two or three parties"));
    }
    let options = Options { lanes: 1, ..Options::default() };
    veilram_net::run_local(parties, Transport::Tls, &options, |channels| play(channels, &program))
}

/// Plays the party of a `peers.toml` whose key is in `identity`. The others may be missing or
/// silent for `timeout`. If the program fails, they are told so, and not why.
pub fn run<T>(
    peers: impl AsRef<Path>,
    identity: impl AsRef<Path>,
    timeout: Duration,
    program: impl FnOnce(&Party) -> Result<T>,
) -> Result<T> {
    let (peers, identity) = (Peers::load(peers.as_ref())?, Identity::load(identity.as_ref())?);
    play(
        veilram_net::connect(&peers, &identity, &Options { timeout, ..Options::default() })?,
        program,
    )
}

fn play<T>(mut channels: Channels, program: impl FnOnce(&Party) -> Result<T>) -> Result<T> {
    channels.agree("a Rust program, 1")?;
    let party = Party(start_party(channels, &Entropy::from_os()?)?);
    let result = program(&party).inspect_err(|_| party.0.call_off())?;
    party.0.close().map(|()| result)
}

/// One party of a running computation.
///
/// Operators cannot return an error. After one, such as a lost peer, they give meaningless values,
/// and the next call that can fail does.
pub struct Party(veilram_circuit::Party);

impl Party {
    /// This party's number, from 0.
    pub fn me(&self) -> usize {
        self.0.me()
    }

    /// Two or three.
    pub fn parties(&self) -> usize {
        self.0.parties()
    }

    /// A number that all know, cut to `bits`.
    pub fn constant(&self, value: u128, bits: usize) -> Uint {
        self.0.constant(value, bits)
    }

    /// A number of party `owner`. The others' `value` is ignored.
    pub fn input(&self, owner: usize, value: u128, bits: usize) -> Result<Uint> {
        Ok(self.0.input(owner, &[value], bits)?.remove(0))
    }

    /// Up to 2^26 numbers of party `owner`. Their count becomes public.
    pub fn input_list(&self, owner: usize, values: &[u128], bits: usize) -> Result<Vec<Uint>> {
        let count = self.0.publish(owner, &(values.len() as u64).to_le_bytes(), 8)?;
        let count =
            count.try_into().map(u64::from_le_bytes).ok().filter(|&count| count <= MAX_LIST);
        let count = count.ok_or_else(|| Error::invalid("a list has at most 2^26 numbers"))?;
        match self.me() == owner {
            true => self.0.input(owner, values, bits),
            false => self.0.input(owner, &vec![0; count as usize], bits),
        }
    }

    /// Shows a number of up to 128 bits to all.
    pub fn reveal(&self, value: &Uint) -> Result<u128> {
        Ok(self.0.reveal(std::slice::from_ref(value))?[0])
    }

    /// Shows it to one party, and gives the others `None`.
    pub fn reveal_to(&self, party: usize, value: &Uint) -> Result<Option<u128>> {
        Ok(self.0.reveal_to(std::slice::from_ref(value), Audience::Only(party))?.map(|all| all[0]))
    }

    /// An array of zeros.
    pub fn array(&self, entries: u64, bits: usize) -> Result<Array> {
        self.make(Shape { entries, width: bits }, Init::Zeros)
    }

    /// An array of these values, as wide as the widest.
    pub fn array_of(&self, values: &[Uint]) -> Result<Array> {
        let width = values.iter().map(Uint::width).max().unwrap_or(0);
        self.make(Shape { entries: values.len() as u64, width }, Init::Values(values))
    }

    fn make(&self, shape: Shape, init: Init) -> Result<Array> {
        let demand = Demand::usual(shape, !matches!(init, Init::Zeros));
        self.0.agree(&format!("an array of {shape:?}"))?;
        Scheme::Auto.array(&self.0, shape, init, demand).map(Array)
    }
}

/// Secret numbers at secret indexes, in the memory that is expected to be fastest. An index out of
/// range reads zero and writes nothing. Values are cut or extended to the array's width.
pub struct Array(Box<dyn Memory>);

impl Array {
    /// An entry.
    pub fn read(&mut self, index: &Uint) -> Result<Uint> {
        self.0.read(index)
    }

    /// Sets an entry.
    pub fn write(&mut self, index: &Uint, value: &Uint) -> Result<()> {
        self.0.write(index, value)
    }

    /// Replaces an entry by a function of it, in one access. Returns the old value.
    pub fn update(&mut self, index: &Uint, mut change: impl FnMut(&Uint) -> Uint) -> Result<Uint> {
        self.0.apply(index, &mut change)
    }

    /// Several entries. Among three parties this is much faster than one at a time.
    ///
    /// ```
    /// let prices = veilram::mpc::run_local(3, |party| {
    ///     let mut prices = party.array_of(&party.input_list(0, &[120, 75, 300], 16)?)?;
    ///     let found = prices.read_many(&party.input_list(1, &[2, 0, 3], 2)?)?;
    ///     found.iter().map(|price| party.reveal(price)).collect::<Result<Vec<_>, _>>()
    /// })?;
    /// assert_eq!(prices[1], [300, 120, 0]);
    /// # Ok::<(), veilram::Error>(())
    /// ```
    pub fn read_many(&mut self, indexes: &[Uint]) -> Result<Vec<Uint>> {
        self.0.read_many(indexes)
    }
}
