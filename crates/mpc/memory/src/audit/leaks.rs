//! The leaks that the audit plants, each as a sampler for the engine or as hooks for a memory.

use veilram_audit::Leak;
use veilram_circuit::{Party, Uint};
use veilram_error::Result;
use veilram_kernel::Prg;
use veilram_rep3::{BUILDER, HOLDERS, Rep3, Replicated, Sampler, xor_into};
use veilram_yao::EVALUATOR;

use crate::hooks::{Hooks, Sound};

/// The number of queries after which the rare message is sent.
const RARE_QUERY: u64 = 48;

/// Returns the sampler that plants `leak`, if that is a leak of the three-party engine.
pub(super) fn sampler(leak: Option<Leak>) -> Option<&'static dyn Sampler> {
    match leak? {
        Leak::KnownMask => Some(&KnownMask),
        Leak::KnownOrder => Some(&KnownOrder),
        Leak::SameNoise => Some(&SameNoise),
        _ => None,
    }
}

/// Returns the hooks that plant `leak`, or the sound ones if that is no leak of a memory.
pub(super) fn hooks(leak: Option<Leak>) -> &'static dyn Hooks {
    match leak {
        Some(Leak::KnownOrder) => &KnownOrder,
        Some(Leak::SameOrder) => &SameOrder,
        Some(Leak::SameSeed) => &SameSeed,
        Some(Leak::SameLeaf) => &SameLeaf,
        Some(Leak::PredictableLeaf) => &PredictableLeaf,
        Some(Leak::OpenedSecret) => &OpenedSecret,
        Some(Leak::RareMessage) => &RareMessage,
        Some(Leak::LaneMessage) => &WorkerMessage,
        _ => &Sound,
    }
}

/// Draws the masks from the generator that their receiver has too.
struct KnownMask;

impl Sampler for KnownMask {
    fn add_zero_share(&self, me: usize, _: [&mut Prg; 2], common: &mut Prg, words: &mut [u64]) {
        let masks = [(); 3].map(|()| common.words(words.len()));
        xor_into(words, &masks[me]);
        xor_into(words, &masks[(me + 1) % 3]);
    }
}

/// Hides every key that was found by the same noise, whose three shares add up to a constant.
struct SameNoise;

impl Sampler for SameNoise {
    fn add_noise(&self, me: usize, _: &mut Prg, words: &mut [u64]) {
        words.fill(if me == HOLDERS[1] { 0 } else { !0 });
    }
}

/// Leaves out one part of a shuffle, so that one party knows all of the permutation.
struct KnownOrder;

impl Sampler for KnownOrder {
    fn permutation(&self, pair: [usize; 2], generator: &mut Prg, rows: u32) -> Vec<u32> {
        match pair.contains(&BUILDER) && pair.contains(&HOLDERS[1]) {
            true => (0..rows).collect(),
            false => generator.permutation(rows),
        }
    }
}

impl Hooks for KnownOrder {
    fn shuffle_order(
        &self,
        permuter: usize,
        count: usize,
        draw: &mut dyn FnMut() -> Vec<u32>,
    ) -> Vec<u32> {
        if permuter == EVALUATOR { (0..count as u32).collect() } else { draw() }
    }
}

/// Makes every shuffle give the same order.
struct SameOrder;

impl Hooks for SameOrder {
    fn shuffle_order(&self, _: usize, count: usize, _: &mut dyn FnMut() -> Vec<u32>) -> Vec<u32> {
        (0..count as u32).collect()
    }

    fn order_seed(&self, _: u128) -> u128 {
        0
    }
}

struct SameSeed;

impl Hooks for SameSeed {
    fn point_seed(&self, _: u128) -> u128 {
        0
    }
}

struct SameLeaf;

impl Hooks for SameLeaf {
    fn next_leaf(&self, old: &Uint, _: Uint) -> Uint {
        old.clone()
    }
}

struct PredictableLeaf;

impl Hooks for PredictableLeaf {
    fn next_leaf(&self, old: &Uint, _: Uint) -> Uint {
        (old + 159).resize(old.width())
    }
}

/// Opens every index, without adding it to the protocol's list of what it opens.
struct OpenedSecret;

impl Hooks for OpenedSecret {
    fn on_path_read(&self, party: &Party, index: &Uint, new_leaf: &Uint) -> Result<()> {
        party.reveal(&[index ^ new_leaf, new_leaf.clone()]).map(drop)
    }

    fn on_query(&self, engine: &mut Rep3, keys: &Replicated, _: u64) -> Result<()> {
        give_away(engine, keys)
    }
}

/// Opens one word of one key in the whole run.
struct RareMessage;

impl Hooks for RareMessage {
    fn on_query(&self, engine: &mut Rep3, keys: &Replicated, queries: u64) -> Result<()> {
        if queries == RARE_QUERY { give_away(engine, &keys.slice(0..1)) } else { Ok(()) }
    }
}

/// Sends each party the share that it lacks. This bypasses `Rep3::open`, so that the leak shows
/// only in the messages.
fn give_away(engine: &mut Rep3, secret: &Replicated) -> Result<()> {
    let me = engine.me();
    let fresh = engine.reshare(vec![0; secret.words()])? ^ secret;
    engine.net().send((me + 1) % 3, &fresh.own);
    engine.net().receive_vec::<u64>((me + 2) % 3, secret.words()).map(drop)
}

/// Has the holders swap their halves of those rows of a level that fall to a worker thread.
struct WorkerMessage;

impl Hooks for WorkerMessage {
    fn on_rebuild(
        &self,
        engine: &mut Rep3,
        half: &[u64],
        rows: usize,
        stride: usize,
    ) -> Result<()> {
        engine.in_chunks(rows, stride, &mut [(); 0], |engine, chunk, _| {
            if engine.is_builder() || !engine.is_worker() {
                return Ok(());
            }
            let partner = engine.partner();
            let words = &half[chunk.start * stride..chunk.end * stride];
            engine.net().send(partner, words);
            engine.net().receive_vec::<u64>(partner, words.len()).map(drop)
        })
    }
}
