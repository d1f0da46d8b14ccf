//! The key derivation scrypt (RFC 7914). Party 0 has the password and learns the key, and party 1
//! has the salt. The lengths of both, and the parameters, are public.

use veilram_circuit::{Audience, Party, Uint};
use veilram_error::{Error, Result};
use veilram_memory::{Demand, Estimate, Init, Scheme, Setting, Shape};

use crate::sha256::Pbkdf2;
use crate::{Program, public};

const COLUMNS: [[usize; 4]; 4] = [[0, 4, 8, 12], [5, 9, 13, 1], [10, 14, 2, 6], [15, 3, 7, 11]];
const ROWS: [[usize; 4]; 4] = [[0, 1, 2, 3], [5, 6, 7, 4], [10, 11, 8, 9], [15, 12, 13, 14]];

/// Computes Salsa20/8. The four quarter-rounds of a round go side by side.
fn salsa(block: &Uint) -> Uint {
    let input = block.words(32);
    let mut x = input.clone();
    for quarters in [COLUMNS, ROWS].iter().cycle().take(8) {
        for (step, rotation) in [7, 9, 13, 18].into_iter().enumerate() {
            let sums =
                Uint::sums(quarters.map(|words| [&x[words[step]], &x[words[(step + 3) % 4]]]));
            for (words, sum) in quarters.iter().zip(sums) {
                x[words[(step + 1) % 4]] ^= &sum.rotate_left(rotation);
            }
        }
    }
    Uint::join(block.party(), &Uint::sums::<16>(std::array::from_fn(|at| [&x[at], &input[at]])))
}

fn block_mix(block: &Uint) -> Uint {
    let mut parts = block.words(512);
    for at in 0..parts.len() {
        parts[at] = salsa(&(&parts[(at + parts.len() - 1) % parts.len()] ^ &parts[at]));
    }
    Uint::join(block.party(), parts.iter().step_by(2).chain(parts.iter().skip(1).step_by(2)))
}

/// Computes scryptROMix. The reads of its second loop depend on the password, which is why it needs
/// an oblivious memory.
fn ro_mix(party: &Party, scheme: Scheme, shape: Shape, mut block: Uint) -> Result<Uint> {
    let mut history = Vec::new();
    for _ in 0..shape.entries {
        let next = block_mix(&block);
        history.push(std::mem::replace(&mut block, next));
        party.check()?;
    }
    let mut history =
        scheme.array(party, shape, Init::Values(&{ history }), Demand::reads(shape.entries))?;
    for _ in 0..shape.entries {
        let index = block.slice(shape.width - 512..shape.width).resize(shape.index_bits());
        block = block_mix(&(history.read(&index)? ^ block));
    }
    Ok(block)
}

/// The public parameters.
#[derive(Clone, Copy, Debug)]
pub struct ScryptCost {
    /// N: the blocks in memory.
    pub blocks: u64,
    /// r: a block has this many times 128 bytes.
    pub block_size: usize,
    /// p: the independent passes.
    pub passes: usize,
    /// The bytes of the key.
    pub length: usize,
}

impl ScryptCost {
    /// The most bytes in a password, a salt or a key.
    pub const BYTES_LIMIT: usize = 64 << 10;

    /// Refuses parameters beyond the limits.
    pub fn check(self) -> Result<()> {
        let rules = [
            (
                self.blocks.is_power_of_two() && (2..=1 << 24).contains(&self.blocks),
                "N is a power of two from 2 to 2^24",
            ),
            ((1..=512).contains(&self.block_size), "r is from 1 to 512"),
            (self.block_size != 1 || self.blocks < 1 << 16, "with r = 1, N is below 2^16"),
            (
                (1..=1 << 14).contains(&self.passes.saturating_mul(self.block_size)),
                "p times r is from 1 to 2^14",
            ),
            ((1..=Self::BYTES_LIMIT).contains(&self.length), "the length is from 1 to 65536 bytes"),
        ];
        rules
            .into_iter()
            .try_for_each(|(holds, rule)| if holds { Ok(()) } else { Err(Error::invalid(rule)) })
    }
}

/// The derivation, with this party's input.
pub struct Scrypt<'a> {
    cost: ScryptCost,
    /// The password, and the salt.
    inputs: [&'a [u8]; 2],
    lengths: [usize; 2],
}

impl<'a> Scrypt<'a> {
    /// Exchanges the lengths. Each party passes its own bytes, and none for the other.
    pub fn prepare(party: &Party, cost: ScryptCost, inputs: [&'a [u8]; 2]) -> Result<Self> {
        cost.check()?;
        let length = |owner: usize| {
            public::count(party, owner, inputs[owner].len(), ScryptCost::BYTES_LIMIT)
        };
        Ok(Self { cost, inputs, lengths: [length(0)?, length(1)?] })
    }

    fn shape(&self) -> Shape {
        Shape { entries: self.cost.blocks, width: 1024 * self.cost.block_size }
    }
}

impl Program for Scrypt<'_> {
    type Output = Vec<u8>;

    fn arrays(&self) -> Vec<(Shape, Demand)> {
        vec![(self.shape(), Demand::reads(self.cost.blocks))]
    }

    fn other_work(&self, setting: Setting) -> Estimate {
        let salsas = (4 * self.cost.blocks as usize * self.cost.block_size) as f64;
        setting.side_by_side(36.0 * salsas, 4, 32)
            + Estimate::memory(16.0 * self.cost.blocks as f64 * self.shape().width as f64)
    }

    fn estimate(&self, scheme: Scheme, setting: Setting) -> Estimate {
        let pass =
            scheme.estimate(self.shape(), self.arrays()[0].1, setting) + self.other_work(setting);
        let mixed = 128 * self.cost.block_size * self.cost.passes;
        let hashing = Pbkdf2::estimate(
            setting,
            self.lengths.iter().sum::<usize>() + mixed,
            mixed + self.cost.length,
        );
        pass * self.cost.passes as f64 + hashing + Estimate::memory(512.0 * mixed as f64)
    }

    fn run(&self, party: &Party, scheme: Scheme) -> Result<Option<Self::Output>> {
        let input =
            |owner: usize| party.input_bytes(owner, self.inputs[owner], self.lengths[owner]);
        let keyed = Pbkdf2::new(&input(0)?);
        let shape = self.shape();
        let blocks =
            keyed.derive(&input(1)?, self.cost.passes * shape.width / 8).words(shape.width);
        let mixed: Vec<_> = blocks
            .into_iter()
            .map(|block| ro_mix(party, scheme, shape, block))
            .collect::<Result<_>>()?;
        let key = keyed.derive(&Uint::join(party, &mixed), self.cost.length);
        Ok(party
            .reveal_to(&key.words(8), Audience::Only(0))?
            .map(|bytes| bytes.into_iter().map(|byte| byte as u8).collect()))
    }
}
