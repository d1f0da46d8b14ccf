//! What the storage sees of the partitions, and the checks on it.

use std::collections::{HashMap, HashSet};

use veilram_audit::{Draw, Sight, Verdict};
use veilram_store::{Event, Operation};

use super::workloads::{Watcher, Workload, plain_position};
use crate::BlockId;
use crate::format::{self, Group, PartitionRunShape};
use crate::geometry::Geometry;
use crate::layout::StoredLayout;
use crate::partitions::RunSize;

/// A run as the storage knows it, since the schedule is public.
struct SeenRun {
    shape: PartitionRunShape,
    size: RunSize,
    /// Each slot that was probed, with the number of the query.
    probed: Vec<(u64, u64)>,
    /// The slots that the eviction which replaces it has read.
    merged: HashSet<u64>,
    /// The cut of that eviction.
    merged_at: Option<u64>,
}

/// The probes of one access.
struct Access {
    partition: Draw,
    /// The partition's place among all, by how long ago they were evicted.
    recency: Draw,
    slots: Vec<Draw>,
    /// Whether they went to all live runs of that partition, and to no other.
    is_complete: bool,
}

#[derive(Default)]
pub(super) struct PartitionsTrace {
    /// Every request but the reads of slots, with random names numbered in order of appearance.
    shape: Vec<Event>,
    names: HashMap<String, usize>,
    runs: HashMap<String, SeenRun>,
    accesses: Vec<Access>,
    /// The block of each access, which the storage does not get to see.
    blocks: Vec<BlockId>,
    round: usize,
}

impl Watcher for PartitionsTrace {
    fn watch(&mut self, events: Vec<Event>, ids: &[BlockId], state: (Geometry, &StoredLayout)) {
        let (geometry, StoredLayout::Partitions(stored)) = state else { return };
        self.learn_runs(geometry, stored);
        // A batch's probes lie between its last two appends, which are its registration and its result.
        let is_append = |at: &usize| {
            events[*at].operation == Operation::Write && events[*at].name.starts_with("log/")
        };
        let appends: Vec<_> = (0..events.len()).filter(is_append).collect();
        let probes = appends.last_chunk().map_or(0..0, |&[first, last]| first..last);
        for (at, mut event) in events.into_iter().enumerate() {
            let slots = self.slots_of(&event);
            if let Some((run, slots)) = slots {
                if probes.contains(&at) {
                    self.note_probe(&run, slots.start, stored);
                } else if let Some(run) = self.runs.get_mut(&run) {
                    run.merged.extend(slots);
                }
                continue;
            }
            if let Some((folder, rest)) = event.name.split_once('/') {
                let (name, rest) = rest.split_at(32);
                let fresh = self.names.len();
                let number = self.names.entry(name.to_owned()).or_insert(fresh);
                event.name = format!("{folder}/{number}{rest}");
            }
            self.shape.push(event);
        }
        self.blocks.extend(ids);
    }

    fn shape(&self) -> &[Event] {
        &self.shape
    }

    fn verdicts(&self) -> Vec<(&'static str, Verdict)> {
        let probes: usize = self.runs.values().map(|run| run.probed.len()).sum();
        let distinct =
            |run: &SeenRun| run.probed.iter().map(|it| it.0).collect::<HashSet<_>>().len();
        let repeats = probes - self.runs.values().map(distinct).sum::<usize>();
        let incomplete = self.accesses.iter().filter(|access| !access.is_complete).count()
            + self.blocks.len().abs_diff(self.accesses.len());
        let merged: Vec<_> = self.runs.values().filter(|run| !run.merged.is_empty()).collect();
        let misread = merged.iter().filter(|run| !run.is_merged_by_the_rule()).count();
        let partitions: Vec<_> = self.accesses.iter().map(|access| access.partition).collect();
        let slots: Vec<_> = self.accesses.iter().flat_map(|access| access.slots.clone()).collect();
        let pairs = self.successive_uses();
        let linked: Vec<_> = pairs.iter().map(|&(a, b)| (partitions[a], partitions[b])).collect();
        let soon = pairs.iter().filter(|&(before, now)| now - before < self.round);
        let recencies: Vec<_> = soon.map(|&(_, now)| self.accesses[now].recency).collect();
        let mut verdicts = vec![
            ("no slot is probed twice", Verdict::never(repeats, probes, "repeated probes")),
            (
                "an access probes every run of one partition",
                Verdict::never(incomplete, self.blocks.len(), "other accesses"),
            ),
            (
                "an eviction reads all slots but those probed before its cut",
                Verdict::never(misread, merged.len(), "runs that were read otherwise"),
            ),
            ("partitions are uniform", Verdict::uniform(&partitions)),
            ("slots within a run are uniform", Verdict::uniform(&slots)),
            ("two accesses to one block are unlinked", Verdict::unrelated(&linked)),
        ];
        if !recencies.is_empty() {
            let claim = "a block that was used lately does not go where evictions were lately";
            verdicts.push((claim, Verdict::uniform(&recencies)));
        }
        verdicts
    }

    fn sight(&self, setup: &str, workload: Workload) -> Sight {
        let place = |Access { partition, slots, .. }: &Access| {
            let within = slots[0].value as f64 / slots[0].range as f64;
            (partition.value as f64 + within) / partition.range as f64
        };
        let observer = format!("The storage, with {setup}: the slots that are probed");
        let plain = self.blocks.iter().map(plain_position).collect();
        Sight::new(observer, workload.name, plain, self.accesses.iter().map(place).collect())
    }
}

impl PartitionsTrace {
    fn learn_runs(&mut self, geometry: Geometry, stored: &format::Partitions) {
        self.round = stored.partitions[0].cycle.round as usize;
        for partition in &stored.partitions {
            for run in &partition.runs {
                let seen = self.runs.entry(Group::Run(run.name).to_string());
                let seen = seen.or_insert_with(|| SeenRun {
                    shape: run.shape,
                    size: RunSize::new(geometry, stored.plan.bits, &run.shape),
                    probed: Vec::new(),
                    merged: HashSet::new(),
                    merged_at: None,
                });
                let mut shapes = partition.runs.iter().map(|other| other.shape);
                let successor = shapes.find(|other| other.live_from == run.shape.live_until);
                seen.merged_at = seen.merged_at.or(successor.map(|shape| shape.cut.0));
            }
        }
    }

    /// If the request reads slots of a known run, returns that run's name and those slots.
    fn slots_of(&self, event: &Event) -> Option<(String, std::ops::Range<u64>)> {
        let (name, object) = event.name.rsplit_once('/')?;
        let size = self.runs.get(name).filter(|_| event.operation == Operation::Read)?.size;
        let segment: u64 = object.split_once('-')?.1.parse().ok()?;
        let within = event.offset.checked_sub(size.slots_offset(segment))? / size.slot_size;
        let first = size.slots_of(segment).start + within;
        Some((name.to_owned(), first..first + event.length / size.slot_size))
    }

    /// The vault was loaded, so every partition has a base, and every access starts with one.
    fn note_probe(&mut self, name: &str, slot: u64, stored: &format::Partitions) {
        let shape = self.runs[name].shape;
        let is_first = shape.first_version.0 == 0;
        let query = stored.start.0 + (self.accesses.len() + usize::from(is_first)) as u64 - 1;
        let is_live =
            |shape: &PartitionRunShape| (shape.live_from.0..shape.live_until.0).contains(&query);
        let live: Vec<_> = self.runs.values().map(|run| run.shape).filter(is_live).collect();
        let range = stored.partitions.len() as u64;
        if is_first {
            let last_cut = |partition| {
                let runs = live.iter().filter(|run| run.partition == partition);
                (runs.map(|run| run.cut).max(), partition)
            };
            let own = last_cut(shape.partition);
            let later = (0..range as u32).filter(|&other| last_cut(other) > own).count();
            self.accesses.push(Access {
                partition: Draw { value: shape.partition.into(), range },
                recency: Draw { value: later as u64, range },
                slots: Vec::new(),
                is_complete: false,
            });
        }
        let (Some(run), Some(access)) = (self.runs.get_mut(name), self.accesses.last_mut()) else {
            return;
        };
        run.probed.push((slot, query));
        access.slots.push(Draw { value: slot, range: run.size.slots });
        let own_runs = live.iter().filter(|run| u64::from(run.partition) == access.partition.value);
        access.is_complete = is_live(&shape)
            && u64::from(shape.partition) == access.partition.value
            && access.slots.len() == own_runs.count();
    }

    /// Pairs the number of each access with that of the next one to the same block.
    fn successive_uses(&self) -> Vec<(usize, usize)> {
        let mut last = HashMap::new();
        let uses = self.blocks.iter().take(self.accesses.len()).enumerate();
        uses.filter_map(|(now, block)| Some((last.insert(block, now)?, now))).collect()
    }
}

impl SeenRun {
    fn is_merged_by_the_rule(&self) -> bool {
        let is_early = |&&(_, query): &&(u64, u64)| self.merged_at.is_some_and(|cut| query < cut);
        let skipped: HashSet<_> = self.probed.iter().filter(is_early).map(|it| it.0).collect();
        (0..self.size.slots).all(|slot| self.merged.contains(&slot) != skipped.contains(&slot))
    }
}
