//! Computing on replicated shares (Araki, Furukawa, Lindell, Nof and Ohara, 2016).
//!
//! Each pair of parties shares a generator. Whatever a party sends is masked by the generator that
//! the receiver lacks, so all that it receives is uniform until a value is opened on purpose.

use veilram_audit::Opening;
use veilram_channels::{Channels, Flow};
use veilram_circuit::Audience;
use veilram_crypto::Entropy;
use veilram_error::{Error, Result};
use veilram_kernel::half_gates::Hash;
use veilram_kernel::{Isa, Prg};

use crate::evaluation::PrfEvaluation;
use crate::sampler::{Sampler, Sound};
use crate::{Replicated, xor_into};

/// One party's side of the three-party engine.
pub struct Rep3 {
    pub(crate) channels: Channels,
    pub(crate) isa: Isa,
    pub(crate) generators: Generators,
    pub(crate) hash: Hash,
    /// A PRF evaluation that takes a step with every resharing.
    pub(crate) pending_prf: Option<PrfEvaluation>,
    pub(crate) and_gates: u64,
    /// What was opened, if the audit has asked for it.
    pub openings: Option<Vec<Opening>>,
    /// Draws the masks and permutations. Only the audit replaces it.
    pub sampler: &'static dyn Sampler,
    /// Overrides the words in a chunk, so that the audit's small tables use the workers too.
    pub small_chunks: Option<usize>,
    /// Whether this engine runs on a worker's channels.
    pub(crate) is_worker: bool,
    /// Whether the builder deals, in place of the ring.
    pub(crate) is_dealing: bool,
}

/// The generators that a party shares with each of its two neighbours.
pub(crate) struct Neighbours {
    pub previous: Prg,
    pub next: Prg,
}

impl Neighbours {
    fn fork(&mut self) -> Self {
        Self { previous: self.previous.fork(), next: self.next.fork() }
    }
}

/// The generators of one party.
///
/// In some steps a party receives no message, so it can skip one by mistake and fall behind in a
/// stream. Each such kind of step has a stream of its own. Otherwise that party would later send a
/// mask that its neighbour had used for a private input.
pub(crate) struct Generators {
    /// These serve the protocols, in which every party waits for a message, or else deals under `pads`.
    protocol: Neighbours,
    inputs: Neighbours,
    /// These serve the random bits that a program asks for.
    pub coins: Neighbours,
    pub agreement: Neighbours,
    /// These hide what the builder deals.
    pub pads: Neighbours,
    /// All three parties know this one.
    common: Prg,
}

impl Generators {
    fn new(mut protocol: Neighbours, common: Prg) -> Self {
        let [inputs, coins, agreement, pads] = [(); 4].map(|()| protocol.fork());
        Self { protocol, inputs, coins, agreement, pads, common }
    }

    pub fn fork(&mut self) -> Self {
        Self::new(self.protocol.fork(), self.common.fork())
    }
}

impl Rep3 {
    /// Starts the engine, which agrees on seeds with the other two parties.
    pub fn new(channels: Channels, entropy: &Entropy) -> Result<Self> {
        Self::with_isa(channels, entropy, Isa::best())
    }

    /// Does what `new` does, on the given instructions. The parties need not use the same.
    pub fn with_isa(channels: Channels, entropy: &Entropy, isa: Isa) -> Result<Self> {
        Self::with_seeds(channels, [(); 2].map(|()| u128::from_le_bytes(entropy.bytes())), isa)
    }

    /// Starts from the seed that this party shares with the previous one, and from its part of the
    /// seed that all three share. Both have to be fresh and random.
    pub fn with_seeds(mut channels: Channels, [own, part]: [u128; 2], isa: Isa) -> Result<Self> {
        if channels.parties() != 3 {
            return Err(Error::invalid("this scheme needs three parties"));
        }
        let me = channels.me();
        let mut theirs = [0];
        channels.send((me + 2) % 3, &[own]);
        channels.receive((me + 1) % 3, &mut theirs)?;
        let common = channels.gather(&[part])?.iter().fold(0, |sum, part| sum ^ part[0]);
        let [previous, next, common] = [own, theirs[0], common].map(|seed| Prg::new(isa, seed));
        Ok(Self::assemble(channels, isa, Generators::new(Neighbours { previous, next }, common)))
    }

    pub(crate) fn assemble(channels: Channels, isa: Isa, mut generators: Generators) -> Self {
        let hash = Hash::new(isa, generators.common.block());
        Self {
            channels,
            isa,
            generators,
            hash,
            pending_prf: None,
            and_gates: 0,
            openings: None,
            sampler: &Sound,
            small_chunks: None,
            is_worker: false,
            is_dealing: false,
        }
    }

    /// Returns this party's number.
    pub fn me(&self) -> usize {
        self.channels.me()
    }

    pub(crate) fn next(&self) -> usize {
        (self.me() + 1) % 3
    }

    pub(crate) fn previous(&self) -> usize {
        (self.me() + 2) % 3
    }

    /// Returns the instructions in use.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// Returns the channels to the other two.
    pub fn net(&mut self) -> &mut Channels {
        &mut self.channels
    }

    /// Returns the generator that this party shares with `peer`, and that the third does not know.
    pub fn pair(&mut self, peer: usize) -> &mut Prg {
        assert_ne!(peer, self.me());
        let is_next = peer == self.next();
        let Neighbours { previous, next } = &mut self.generators.protocol;
        if is_next { next } else { previous }
    }

    /// Returns a fresh block that all three parties know.
    pub fn common_block(&mut self) -> u128 {
        self.generators.common.block()
    }

    /// Notes opened values for the audit, if it is recording.
    pub fn note(
        &mut self,
        kind: &'static str,
        structure: u64,
        range: u128,
        values: impl Iterator<Item = u128>,
    ) {
        if let Some(openings) = &mut self.openings {
            openings.extend(values.map(|value| Opening { kind, structure, value, range }));
        }
    }

    /// Turns public words into shares, of which the first is the words and the others are zero.
    pub fn public(&self, words: Vec<u64>) -> Replicated {
        let zeros = || vec![0; words.len()];
        match self.me() {
            0 => Replicated { next: zeros(), own: words },
            1 => Replicated::zeros(words.len()),
            _ => Replicated { own: zeros(), next: words },
        }
    }

    /// Flips every bit.
    pub fn not(&self, value: &Replicated) -> Replicated {
        self.public(vec![!0; value.words()]) ^ value
    }

    /// Returns shares of uniform words that nobody knows. It takes no message.
    pub fn random_words(&mut self, words: usize) -> Replicated {
        Replicated {
            own: self.generators.protocol.previous.words(words),
            next: self.generators.protocol.next.words(words),
        }
    }

    /// Takes in `count` words of `owner`. The others' `words` are ignored.
    pub fn input_words(&mut self, owner: usize, words: &[u64], count: usize) -> Result<Replicated> {
        let me = self.me();
        let next = self.next();
        let mut shares = Replicated::zeros(count);
        // Of the three shares, one is drawn with the owner's previous party, one is sent to its
        // next party, and the one that the owner lacks is zero.
        for first in (0..count).step_by(self.chunk_words()) {
            let chunk = first..count.min(first + self.chunk_words());
            if me == owner {
                self.generators.inputs.previous.mask(&mut shares.own[chunk.clone()]);
                let masked = &mut shares.next[chunk.clone()];
                masked.copy_from_slice(&words[chunk.clone()]);
                xor_into(masked, &shares.own[chunk]);
                self.channels.send(next, masked);
                self.channels.flush()?;
            } else if next == owner {
                self.generators.inputs.next.mask(&mut shares.next[chunk]);
            } else {
                self.channels.receive(owner, &mut shares.own[chunk])?;
            }
        }
        Ok(shares)
    }

    /// Shows a secret to all three.
    pub fn open(&mut self, value: &Replicated) -> Result<Vec<u64>> {
        self.channels.send(self.next(), &value.own);
        let mut words = self.channels.receive_vec(self.previous(), value.words())?;
        xor_into(&mut words, &value.own);
        xor_into(&mut words, &value.next);
        self.channels.transcribe(Flow::Opened, &words);
        Ok(words)
    }

    /// Shows a secret to the audience.
    pub fn open_to(&mut self, value: &Replicated, to: Audience) -> Result<Option<Vec<u64>>> {
        if to.includes(self.next()) {
            self.channels.send(self.next(), &value.own);
        }
        if !to.includes(self.me()) {
            return self.channels.flush().map(|()| None);
        }
        let mut words = self.channels.receive_vec(self.previous(), value.words())?;
        self.channels.flush()?;
        xor_into(&mut words, &value.own);
        xor_into(&mut words, &value.next);
        self.channels.transcribe(Flow::Opened, &words);
        Ok(Some(words))
    }

    /// Adds a fresh sharing of zero, which an additive share needs before another party sees it.
    pub fn blind(&mut self, additive: &mut [u64]) {
        let Generators { protocol: Neighbours { previous, next }, common, .. } =
            &mut self.generators;
        self.sampler.add_zero_share(self.channels.me(), [previous, next], common, additive);
    }

    /// Turns additive shares into replicated ones, in one round. A pending PRF evaluation takes its
    /// next step in the same message.
    pub fn reshare(&mut self, additive: Vec<u64>) -> Result<Replicated> {
        let Some(mut pending_prf) = self.pending_prf.take_if(|pending_prf| !pending_prf.is_done())
        else {
            return self.pass_round(additive);
        };
        let words = additive.len();
        let both = [&additive[..], &pending_prf.additive].concat();
        let mut shares = self.pass_round(both)?;
        pending_prf.advance(&shares.split_off(words));
        self.pending_prf = Some(pending_prf);
        Ok(shares)
    }

    /// Takes the remaining steps of an evaluation, and returns additive shares of its blocks.
    pub(crate) fn complete(&mut self, mut evaluation: PrfEvaluation) -> Result<Vec<u128>> {
        while !evaluation.is_done() {
            let state = self.reshare(std::mem::take(&mut evaluation.additive))?;
            evaluation.advance(&state);
        }
        Ok(evaluation.blocks())
    }

    /// Blinds this party's additive share, and passes it to the previous party, unless the builder deals.
    fn pass_round(&mut self, mut own: Vec<u64>) -> Result<Replicated> {
        self.and_gates += 64 * own.len() as u64;
        if self.is_dealing {
            return self.deal_round(own);
        }
        self.blind(&mut own);
        self.channels.send(self.previous(), &own);
        Ok(Replicated { next: self.channels.receive_vec(self.next(), own.len())?, own })
    }

    /// Returns the bitwise AND, in one round.
    pub fn and_words(&mut self, a: &Replicated, b: &Replicated) -> Result<Replicated> {
        assert_eq!(a.words(), b.words());
        self.reshare(self.and_additive([&a.own, &a.next], [&b.own, &b.next]))
    }

    fn and_additive(&self, a: [&[u64]; 2], b: [&[u64]; 2]) -> Vec<u64> {
        let mut product = vec![0; a[0].len()];
        Self::additive_and(self.isa, [a, b], &mut product);
        product
    }

    /// Sums the three of the nine products of two secrets' shares that fall to a party.
    pub fn additive_and(isa: Isa, [a, b]: [[&[u64]; 2]; 2], product: &mut [u64]) {
        isa.run(
            #[inline(always)]
            || {
                let operands = a[0].iter().zip(a[1]).zip(b[0].iter().zip(b[1]));
                for (word, ((a_own, a_next), (b_own, b_next))) in product.iter_mut().zip(operands) {
                    *word = a_own & (b_own ^ b_next) ^ a_next & b_own;
                }
            },
        );
    }

    /// Returns the AND of all rows of `stride` words, by a tree. There has to be at least one row.
    pub fn all(&mut self, mut rows: Replicated, stride: usize) -> Result<Replicated> {
        while rows.words() > stride {
            let half = rows.words() / stride / 2 * stride;
            let left = rows.words() - 2 * half;
            let right = rows.words() - half;
            let Replicated { own, next } = &rows;
            let product = self.and_additive(
                [&own[left..right], &next[left..right]],
                [&own[right..], &next[right..]],
            );
            let product = self.reshare(product)?;
            rows.update(&product, |rows, product| {
                rows.truncate(left);
                rows.extend_from_slice(product);
            });
        }
        Ok(rows)
    }
}
