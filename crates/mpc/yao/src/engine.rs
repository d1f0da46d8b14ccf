//! Yao's garbled circuits with half gates (Zahur, Rosulek and Evans, 2015), streamed as they are
//! made. Neither party learns anything until a value is opened.
//!
//! The garbler's wire is the label for zero, and the evaluator's is the label for the actual bit.
//! So the lowest bits of the two labels are XOR shares of that bit.

use veilram_channels::{Channels, Flow};
use veilram_circuit::{Audience, Cost, Engine, Wire};
use veilram_crypto::Entropy;
use veilram_error::{Error, Result};
use veilram_kernel::half_gates::{Hash, colour};
use veilram_kernel::{Isa, Prg};

use crate::base_ot;
use crate::extension::{Chooser, Sender};

/// The party that makes the gates.
pub const GARBLER: usize = 0;
/// The party that evaluates them.
pub const EVALUATOR: usize = 1;

/// Garbled gates are sent when there are this many, or when something else has to be sent.
const MESSAGE_GATES: usize = 1536;
/// The most gates that are garbled or evaluated in one go.
const SLICE_GATES: usize = 512;

/// One party's side of the two-party engine.
pub struct Yao {
    channels: Channels,
    pub(crate) chooser: Chooser,
    /// The garbler's `delta` is also that of its labels, so a transferred key is a label.
    pub(crate) sender: Sender,
    pub(crate) gate_hash: Hash,
    /// Hashes the keys of the transfers. There is one for each party as the sender.
    pub(crate) transfer_hashes: [Hash; 2],
    private: Prg,
    /// The garbler's unsent tables, or the evaluator's last message.
    tables: Vec<u128>,
    /// The part of `tables` that the evaluator has not used yet.
    unread: std::ops::Range<usize>,
    and_gates: u64,
}

impl Yao {
    /// Starts the engine, which runs the base transfers.
    pub fn new(channels: Channels, entropy: &Entropy) -> Result<Self> {
        Self::with_isa(channels, entropy, Isa::best())
    }

    /// Does what `new` does, on the given instructions. The parties need not use the same.
    pub fn with_isa(mut channels: Channels, entropy: &Entropy, isa: Isa) -> Result<Self> {
        if channels.parties() != 2 {
            return Err(Error::invalid("this scheme needs two parties"));
        }
        let mut private = Prg::new(isa, u128::from_le_bytes(entropy.bytes()));
        let seeds = channels.gather(&[private.block()])?;
        let mut common = Prg::new(isa, seeds[0][0] ^ seeds[1][0]);
        let [gate_hash, mut first_hash, second_hash] =
            [(); 3].map(|()| Hash::new(isa, common.block()));

        // The transfers in one direction are the base of those in the other.
        let delta = private.block() | 1;
        let (chooser, sender) = if channels.me() == GARBLER {
            let mut sender =
                Sender::new(isa, delta, &base_ot::choose(&mut channels, entropy, delta)?);
            let mut seeds: Vec<_> =
                sender.take(&mut channels, 128)?.iter().map(|&key| [key, key ^ delta]).collect();
            first_hash.hash::<2>(seeds.as_flattened_mut());
            (Chooser::new(isa, &seeds, private.fork()), sender)
        } else {
            let mut chooser =
                Chooser::new(isa, &base_ot::send(&mut channels, entropy)?, private.fork());
            let delta = private.block();
            let mut seeds = chooser.take(&mut channels, (0..128).map(|bit| delta >> bit & 1 == 1));
            channels.flush()?;
            first_hash.hash::<1>(&mut seeds);
            (chooser, Sender::new(isa, delta, &seeds))
        };
        let transfer_hashes = [first_hash, second_hash];
        let tables = Vec::new();
        Ok(Self {
            channels,
            chooser,
            sender,
            gate_hash,
            transfer_hashes,
            private,
            tables,
            unread: 0..0,
            and_gates: 0,
        })
    }

    /// Returns this party's number.
    pub fn me(&self) -> usize {
        self.channels.me()
    }

    /// Returns the other party's number.
    pub fn peer(&self) -> usize {
        1 - self.me()
    }

    /// Returns a generator that the other party does not know.
    pub fn private(&mut self) -> &mut Prg {
        &mut self.private
    }

    /// Returns the channels. Unsent gates are queued first, so that messages stay in the order of
    /// the program.
    pub fn net(&mut self) -> &mut Channels {
        if self.me() == GARBLER {
            self.channels.send(EVALUATOR, &self.tables);
            self.tables.clear();
        }
        &mut self.channels
    }

    /// Plays the chooser of one transfer for each choice, and returns the chosen keys.
    pub(crate) fn choose(&mut self, choices: impl ExactSizeIterator<Item = bool>) -> Vec<u128> {
        self.net();
        self.chooser.take(&mut self.channels, choices)
    }

    /// Plays the sender of `count` transfers, and returns their keys for the choice zero.
    pub(crate) fn offer(&mut self, count: usize) -> Result<Vec<u128>> {
        self.net();
        self.sender.take(&mut self.channels, count)
    }

    /// Returns this party's XOR share of some wires, in `stride` words. It takes no message.
    pub fn to_share(wires: &[Wire], stride: usize) -> Vec<u64> {
        let word =
            |wires: &[Wire]| wires.iter().rev().fold(0, |word, &wire| word << 1 | wire as u64 & 1);
        let mut share: Vec<_> = wires.chunks(64).map(word).collect();
        share.resize(stride, 0);
        share
    }

    /// Turns some bits of XOR shares into wires. Only the evaluator sends.
    pub fn to_wires(&mut self, share: &[u64], bits: std::ops::Range<usize>) -> Result<Vec<Wire>> {
        let bit = |at: usize| share[at / 64] >> (at % 64) & 1;
        if self.me() == EVALUATOR {
            let labels = self.choose(bits.map(|at| bit(at) == 1));
            self.channels.try_flush();
            return Ok(labels);
        }
        let mut labels = self.offer(bits.len())?;
        labels
            .iter_mut()
            .zip(bits)
            .for_each(|(label, at)| *label ^= self.sender.delta & colour(bit(at).into()));
        Ok(labels)
    }

    /// Opens XOR shares, so that each party in the audience has the value in `share` afterwards.
    pub fn open(&mut self, share: &mut [u64], to: Audience) -> Result<()> {
        let me = self.me();
        let peer = self.peer();
        if to.includes(peer) {
            self.net().send(peer, share);
        }
        if to.includes(me) {
            let theirs: Vec<u64> = self.net().receive_vec(peer, share.len())?;
            share.iter_mut().zip(theirs).for_each(|(word, theirs)| *word ^= theirs);
            self.channels.transcribe(Flow::Opened, share);
        }
        self.net().try_flush();
        Ok(())
    }

    fn evaluate(&mut self, left: &mut [Wire], right: &[Wire]) -> Result<()> {
        if self.unread.is_empty() {
            self.tables.resize(2 * (MESSAGE_GATES + SLICE_GATES), 0);
            self.unread = 0..self.channels.receive_at_most(GARBLER, &mut self.tables)?;
        }
        if self.unread.len() < 2 * left.len() {
            return Err(self
                .channels
                .protocol_violation(&[GARBLER], "its gates do not fit the program"));
        }
        self.gate_hash.evaluate(left, right, &self.tables[self.unread.clone()]);
        self.unread.start += 2 * left.len();
        Ok(())
    }
}

fn bits_of(words: &[u64], count: usize) -> Vec<bool> {
    (0..count).map(|at| words[at / 64] >> (at % 64) & 1 == 1).collect()
}

impl Engine for Yao {
    fn one(&self) -> Wire {
        if self.me() == GARBLER { self.sender.delta } else { 0 }
    }

    fn is_interactive(&self) -> bool {
        false
    }

    fn and(&mut self, left: &mut [Wire], right: &[Wire]) -> Result<()> {
        self.and_gates += left.len() as u64;
        for (left, right) in left.chunks_mut(SLICE_GATES).zip(right.chunks(SLICE_GATES)) {
            if self.me() == EVALUATOR {
                self.evaluate(left, right)?;
                continue;
            }
            self.gate_hash.garble(self.sender.delta, left, right, &mut self.tables);
            if self.tables.len() >= 2 * MESSAGE_GATES {
                self.net().flush()?;
            }
        }
        Ok(())
    }

    /// The garbler's bits take no message: the evaluator's label is zero, whatever it stands for.
    fn input(&mut self, owner: usize, bits: &[bool]) -> Result<Vec<Wire>> {
        match (owner, self.me()) {
            (GARBLER, _) => Ok(bits.iter().map(|&bit| self.one() & colour(bit.into())).collect()),
            (_, GARBLER) => self.offer(bits.len()),
            _ => {
                let labels = self.choose(bits.iter().copied());
                self.channels.try_flush();
                Ok(labels)
            }
        }
    }

    fn random(&mut self, count: usize) -> Result<Vec<Wire>> {
        let share = self.private.words(count.div_ceil(64));
        self.to_wires(&share, 0..count)
    }

    fn reveal(&mut self, wires: &[Wire], to: Audience) -> Result<Option<Vec<bool>>> {
        let mut words = Self::to_share(wires, wires.len().div_ceil(64));
        self.open(&mut words, to)?;
        Ok(to.includes(self.me()).then(|| bits_of(&words, wires.len())))
    }

    fn reveal_if_agreed(
        &mut self,
        steps: &[u8; 32],
        wires: &[Wire],
        to: Audience,
    ) -> Result<Option<Vec<bool>>> {
        let mut words = Self::to_share(wires, wires.len().div_ceil(64));
        self.open_if_agreed(steps, &mut words, to)?;
        Ok(to.includes(self.me()).then(|| bits_of(&words, wires.len())))
    }

    fn cost(&self) -> Cost {
        let traffic = self.channels.traffic();
        let unsent = if self.me() == GARBLER { size_of_val(&self.tables[..]) as u64 } else { 0 };
        Cost { bytes: traffic.bytes + unsent, rounds: traffic.rounds, and_gates: self.and_gates }
    }

    fn channels(&mut self) -> Option<&mut Channels> {
        Some(self.net())
    }
}
