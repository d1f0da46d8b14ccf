//! What the store sees of the arrays under very different workloads.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use veilram_audit::{Check, Draw, Findings, Leak, Sight, Verdict};
use veilram_crypto::{Entropy, Stream};
use veilram_error::Result;
use veilram_store::{BlobStore, Event, MemoryStore, Observed, Operation, Recorder};

use crate::edition::Edition;
use crate::format::{BlockLayout, Contents};
use crate::gateway::budget::MemoryBudget;
use crate::gateway::refresh::{Sampler, Sound};
use crate::gateway::rounds::Rounds;
use crate::gateway::shuffle::ArrayBuilder;
use crate::gateway::workers::for_each_in_order;
use crate::master::Master;
use crate::volume::{BlockSink, VolumeWriter};

pub(in crate::gateway) const BLOCKS: u32 = 256;
pub(in crate::gateway) const BLOCK_SIZE: usize = 1024;
const ROUND: usize = 16;
const ROUNDS: usize = 120;
pub(in crate::gateway) const BUDGET: MemoryBudget = MemoryBudget {
    slots: BLOCKS as u64,
    block_size: BLOCK_SIZE,
    per_object: 8,
    threads: 1,
    round_reads: ROUND,
    free: 0,
};
/// This is so little that the shuffle needs several stripes and columns, which these blocks fill
/// exactly.
pub(in crate::gateway) const MEMORY: u64 = 32 << 10;

/// A name, the number of readers, and the block that each wants at a step of the round.
type Workload = (&'static str, usize, fn(u32, &mut Stream) -> u32);

const WORKLOADS: [Workload; 4] = [
    ("one block", 1, |_, _| 7),
    ("a scan", 1, |step, _| step % BLOCKS),
    ("random blocks", 1, |_, random| random.below(BLOCKS)),
    ("eight readers of one file at once", 8, |step, _| 100 + step % 2),
];

/// Writes a master in which block `b` is full of the byte `b`.
pub(in crate::gateway) fn master(store: &Arc<dyn BlobStore>, entropy: &Entropy) -> Result<Master> {
    let layout = BlockLayout { block_size: BLOCK_SIZE as u64, ..BlockLayout::default() };
    let mut writer = VolumeWriter::new(Edition::new(layout, false, entropy), store);
    let content: Vec<_> = (0..BLOCKS).flat_map(|block| [block as u8; BLOCK_SIZE]).collect();
    writer.add("all", &mut &content[..], &mut |_| Ok(()))?;
    Ok(Master::new(store, &writer.finish(&Contents::default())?, &[]))
}

/// The requests that the store sees.
struct View {
    shuffle: Vec<Event>,
    /// For each round, its reads and then the refresh of its array.
    rounds: Vec<[Vec<Event>; 2]>,
}

fn watch(seed: u64, (_, readers, block): Workload, sampler: &dyn Sampler) -> Result<View> {
    let recorder = Arc::new(Recorder::default());
    let entropy = Entropy::seeded(seed);
    let store: Arc<dyn BlobStore> =
        Observed::wrap(Arc::new(MemoryStore::default()), recorder.clone());
    let master = master(&store, &Entropy::seeded(0))?;
    recorder.take();
    let arrays =
        ArrayBuilder::new(&master, "work", (BUDGET, MEMORY), &entropy, &|_, _| Ok(())).run()?;
    let shuffle = recorder.take();
    let rounds = Rounds::new(arrays, "work".into(), BUDGET, entropy);
    let read = |round: usize| {
        let mut random = Stream::seeded(seed + round as u64);
        let mut buffer = Vec::new();
        for step in round * ROUND..round * ROUND + ROUND / readers {
            let block = block(step as u32, &mut random);
            while rounds.read(block, &mut buffer)?.is_none() {}
        }
        Ok(())
    };
    let one_round = |round| {
        for_each_in_order(readers, readers as u64, |_, _: &mut ()| read(round))?;
        rounds.rest();
        let mut probes = recorder.take();
        let refresh = probes.split_off(ROUND.min(probes.len()));
        Ok([probes, refresh])
    };
    let rounds = std::thread::scope(|scope| {
        scope.spawn(|| rounds.keep_fresh(sampler));
        let seen: Result<_> = (0..ROUNDS).map(one_round).collect();
        rounds.close();
        seen
    })?;
    Ok(View { shuffle, rounds })
}

/// Returns the array's folder and the slot that a read takes.
fn slot(event: &Event) -> (&str, u64) {
    let (folder, first) = event.name.rsplit_once('/').unwrap_or_default();
    (folder, first.parse().unwrap_or(0) + event.offset / event.length.max(1))
}

fn reads(events: &[Event]) -> impl Iterator<Item = u64> {
    events.iter().filter(|event| event.operation == Operation::Read).map(|event| slot(event).1)
}

impl View {
    /// Returns all that the store sees, except which slots are read.
    fn shape(&self) -> Vec<(Operation, &str, u64)> {
        let place = |event| match event {
            &Event { operation: Operation::Read, .. } => slot(event).0,
            _ => event.name.as_str(),
        };
        self.rounds
            .iter()
            .flatten()
            .flatten()
            .map(|event| (event.operation, place(event), event.length))
            .collect()
    }

    fn examine(&self, subject: &str) -> Vec<Check> {
        let draw = |value| Draw { value, range: BLOCKS.into() };
        let probes: Vec<Vec<_>> =
            self.rounds.iter().map(|[probes, _]| reads(probes).map(draw).collect()).collect();
        let refreshes: Vec<Vec<_>> =
            self.rounds.iter().map(|[_, refresh]| reads(refresh).map(draw).collect()).collect();
        let read_once = |[probes, refresh]: &[Vec<Event>; 2]| {
            let all: Vec<_> = reads(probes).chain(reads(refresh)).collect();
            all.len() == BLOCKS as usize && all.iter().collect::<HashSet<_>>().len() == all.len()
        };
        let sound = self.rounds.iter().filter(|round| read_once(round)).count();
        let pairs = |all: &[Vec<Draw>], distance: usize| -> Vec<_> {
            all.iter()
                .zip(&all[distance..])
                .flat_map(|(a, b)| a.iter().copied().zip(b.iter().copied()))
                .collect()
        };
        // The store would guess that a new slot holds the block that was read for it.
        let mut traced = Vec::new();
        for (round, next) in probes.iter().zip(&probes[2..]).enumerate() {
            let origins: HashMap<_, _> = (0..).zip(&refreshes[round]).collect();
            let guesses =
                next.1.iter().map(|new| origins.get(&new.value).map_or(*new, |old| **old));
            traced.extend(next.0.iter().copied().zip(guesses));
        }
        let early: Vec<_> =
            refreshes.iter().flat_map(|reads| reads.iter().take(ROUND).copied()).collect();
        let check = |claim: &str, verdict| Check::new(subject, claim, verdict);
        vec![
            check(
                "every slot of an array is read once",
                Verdict::never(ROUNDS - sound, ROUNDS, "rounds that break this"),
            ),
            check("the slots that reads take are uniform", Verdict::uniform(&probes.concat())),
            check(
                "they are unrelated to those in the other array",
                Verdict::unrelated(&pairs(&probes, 1)),
            ),
            check(
                "they are unrelated to those before the refresh",
                Verdict::unrelated(&pairs(&probes, 2)),
            ),
            check("a refresh does not trace them back", Verdict::unrelated(&traced)),
            check("a refresh begins at uniform slots", Verdict::uniform(&early)),
            check(
                "its order is unrelated to the last one's",
                Verdict::unrelated(&pairs(&refreshes, 2)),
            ),
        ]
    }
}

/// The planted leak: a refresh that leaves every block where it was.
struct SameOrder;

impl Sampler for SameOrder {
    fn positions(&self, old: &[u32], _: &mut Stream) -> Vec<u32> {
        old.to_vec()
    }
}

/// Runs every workload.
pub(super) fn run(seed: u64, leak: Option<Leak>) -> Result<Findings> {
    let sampler: &dyn Sampler = if leak == Some(Leak::SameOrder) { &SameOrder } else { &Sound };
    let views =
        (0..).zip(WORKLOADS).map(|(number, workload)| watch(seed * 4 + number, workload, sampler));
    let views = views.collect::<Result<Vec<_>>>()?;
    let mut checks = Vec::new();
    for (at, (view, (name, ..))) in views.iter().zip(WORKLOADS).enumerate() {
        let other = &views[(at + 1) % views.len()];
        let claim = "the shuffle's requests are the same under another permutation";
        checks.push(Check::new(name, claim, Verdict::same(&view.shuffle, &other.shuffle)));
        let claim = "the requests have the kinds, arrays and sizes of another workload's";
        checks.push(Check::new(name, claim, Verdict::same(&view.shape(), &other.shape())));
        checks.extend(view.examine(name));
    }
    let sight = |(view, (name, _, block)): (&View, Workload)| {
        let steps = 0..(ROUNDS * ROUND) as u32;
        let plain =
            steps.map(|step| f64::from(block(step, &mut Stream::seeded(0))) / f64::from(BLOCKS));
        let probes = view.rounds.iter().flat_map(|[probes, _]| reads(probes));
        let seen = probes.map(|slot| slot as f64 / f64::from(BLOCKS));
        Sight::new(
            "The storage: the slots that are read".into(),
            name,
            plain.collect(),
            seen.collect(),
        )
    };
    Ok(Findings { checks, sights: views.iter().zip(WORKLOADS).take(2).map(sight).collect() })
}
