//! SHA-256 (FIPS 180-4) and PBKDF2 with one iteration (RFC 8018), on secret bytes of a public
//! length. A string of bytes is a little-endian number.

use veilram_circuit::{Party, Uint};
use veilram_memory::{Estimate, Setting};

const BLOCK_BITS: usize = 512;

/// Returns the first 32 bits behind the point of the square or cube root of each prime, which are
/// SHA-256's constants.
fn root_fractions(degree: u32) -> impl Iterator<Item = u128> {
    let primes = (2..).filter(|&number: &u128| (2..number).all(|factor| number % factor != 0));
    primes.map(move |prime| {
        let try_bit = |root: u128, bit: u32| {
            if (root | 1u128 << bit).pow(degree) <= prime << (32 * degree) {
                root | 1 << bit
            } else {
                root
            }
        };
        (0..36).rev().fold(0, try_bit) & 0xffff_ffff
    })
}

fn swap_bytes(value: &Uint) -> Uint {
    Uint::from_wires(value.party(), value.wires().rchunks(8).flatten().copied().collect())
}

#[derive(Clone)]
struct Sha256 {
    state: [Uint; 8],
    waiting: Uint,
    length_bits: usize,
}

impl Sha256 {
    fn new(party: &Party) -> Self {
        let mut start = root_fractions(2).map(|word| party.constant(word, 32));
        Self {
            state: std::array::from_fn(|_| start.next().expect("primes do not run out")),
            waiting: party.constant(0, 0),
            length_bits: 0,
        }
    }

    fn update(mut self, bytes: &Uint) -> Self {
        let all = Uint::join(bytes.party(), [&self.waiting, bytes]);
        let whole = all.width() / BLOCK_BITS * BLOCK_BITS;
        (0..whole)
            .step_by(BLOCK_BITS)
            .for_each(|first| self.compress(&all.slice(first..first + BLOCK_BITS)));
        Self {
            waiting: all.slice(whole..all.width()),
            length_bits: self.length_bits + bytes.width(),
            ..self
        }
    }

    fn finish(self) -> Uint {
        let party = self.waiting.party().clone();
        let padding = party.constant(
            0x80,
            (self.length_bits + 72).next_multiple_of(BLOCK_BITS) - 64 - self.length_bits,
        );
        let length = swap_bytes(&party.constant(self.length_bits as u128, 64));
        Uint::join(
            &party,
            &self.update(&padding).update(&length).state.map(|word| swap_bytes(&word)),
        )
    }

    fn compress(&mut self, block: &Uint) {
        let right = |word: &Uint, by: usize| word.rotate_left(32 - by);
        let mut schedule: Vec<_> = block.words(32).iter().map(swap_bytes).collect();
        for t in 16..64 {
            let early = &schedule[t - 15];
            let late = &schedule[t - 2];
            let s0 = right(early, 7) ^ right(early, 18) ^ early >> 3;
            let s1 = right(late, 17) ^ right(late, 19) ^ late >> 10;
            let [low, high] = Uint::sums([[&schedule[t - 16], &s0], [&schedule[t - 7], &s1]]);
            schedule.push(low + high);
        }
        let [mut a, mut b, mut c, mut d, mut e, mut f, mut g, mut h] = self.state.clone();
        for (word, constant) in schedule.iter().zip(root_fractions(3)) {
            let s0 = right(&a, 2) ^ right(&a, 13) ^ right(&a, 22);
            let s1 = right(&e, 6) ^ right(&e, 11) ^ right(&e, 25);
            let choice = &e & (&f ^ &g) ^ &g;
            let majority = (&a ^ &b) & (&a ^ &c) ^ &a;
            let [first, second, keyed, t2] = Uint::sums([
                [&h, &s1],
                [&choice, word],
                [&d, &block.party().constant(constant, 32)],
                [&s0, &majority],
            ]);
            let t1 = first + second;
            let [new_e, unkeyed] = Uint::sums([[&keyed, &t1], [&t1, &t2]]);
            h = g;
            g = f;
            f = e;
            e = new_e;
            d = c;
            c = b;
            b = a;
            a = unkeyed + constant;
        }
        let working = [a, b, c, d, e, f, g, h];
        self.state = Uint::sums(std::array::from_fn(|at| [&self.state[at], &working[at]]));
    }
}

/// HMAC-SHA-256 under one key.
pub(crate) struct Pbkdf2 {
    inner: Sha256,
    outer: Sha256,
}

impl Pbkdf2 {
    pub fn new(password: &Uint) -> Self {
        let party = password.party();
        let key = if password.width() > BLOCK_BITS {
            Sha256::new(party).update(password).finish()
        } else {
            password.clone()
        };
        let padded = |byte| {
            Sha256::new(party)
                .update(&(&key ^ Uint::join(party, &vec![party.constant(byte, 8); 64])))
        };
        Self { inner: padded(0x36), outer: padded(0x5c) }
    }

    pub fn derive(&self, salt: &Uint, bytes: usize) -> Uint {
        let party = salt.party();
        let salted = self.inner.clone().update(salt);
        let block = |number| {
            let inner = salted.clone().update(&swap_bytes(&party.constant(number, 32))).finish();
            self.outer.clone().update(&inner).finish()
        };
        Uint::join(party, &(1..=bytes.div_ceil(32) as u128).map(block).collect::<Vec<_>>())
            .resize(8 * bytes)
    }

    /// Estimates `new` and `derive` together, by the bytes that they hash and give.
    pub fn estimate(setting: Setting, hashed: usize, derived: usize) -> Estimate {
        let compression = setting.side_by_side(354.0, 2, 32) + setting.gates(4096.0, 128.0);
        compression * (2 + hashed / 64 + 2 * derived.div_ceil(32)) as f64
    }
}
