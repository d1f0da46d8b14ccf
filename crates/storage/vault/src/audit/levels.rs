//! What the storage sees of the levels, and the checks on it.

use std::collections::{HashMap, HashSet};

use veilram_audit::{Draw, Sight, Verdict};
use veilram_store::{Event, Operation};

use super::workloads::{Watcher, Workload, plain_position};
use crate::BlockId;
use crate::geometry::Geometry;
use crate::layout::StoredLayout;
use crate::levels::{FilterPlan, RunSpec};
use crate::server::Group;

/// Where a read of a slot or a page went.
struct Position {
    run: usize,
    /// The number of the access.
    access: usize,
    /// The bucket, or the page.
    place: Draw,
    /// The slot within the bucket.
    slot: Draw,
}

#[derive(Default)]
pub(super) struct LevelsTrace {
    /// Every request, with random names numbered in order of appearance and positions left out.
    shape: Vec<Event>,
    probes: Vec<Position>,
    pages: Vec<Position>,
    /// The block of each access, which the storage does not get to see.
    blocks: Vec<BlockId>,
    names: HashMap<String, usize>,
}

impl Watcher for LevelsTrace {
    fn watch(
        &mut self,
        events: Vec<Event>,
        ids: &[BlockId],
        (_, layout): (Geometry, &StoredLayout),
    ) {
        self.sort(events, &if ids.is_empty() { HashMap::new() } else { runs_of(layout) });
        self.blocks.extend(ids);
    }

    fn shape(&self) -> &[Event] {
        &self.shape
    }

    fn verdicts(&self) -> Vec<(&'static str, Verdict)> {
        let (repeats, probes) = (self.repeated_slots(), self.probes.len());
        let mut verdicts = vec![
            ("no slot is probed twice", Verdict::never(repeats, probes, "repeated probes")),
            ("buckets are uniform", Verdict::uniform(&self.bucket_draws())),
            ("slots within a bucket are uniform", Verdict::uniform(&self.slot_draws())),
            ("two accesses to one block are unlinked", Verdict::unrelated(&self.linked_pairs())),
        ];
        if !self.pages.is_empty() {
            verdicts.push(("filter pages are uniform", Verdict::uniform(&self.page_draws())));
        }
        verdicts
    }

    fn sight(&self, setup: &str, workload: Workload) -> Sight {
        let slot = |&Position { place, slot, .. }: &Position| {
            (place.value * slot.range + slot.value) as f64 / (place.range * slot.range) as f64
        };
        let (plain, seen) = (self.blocks.iter().map(plain_position), self.probes.iter().map(slot));
        let observer = format!("The storage, with {setup}: the slots that are probed");
        Sight::new(observer, workload.name, plain.collect(), seen.collect())
    }
}

impl LevelsTrace {
    /// Takes in the requests of one batch. The runs' sizes are public.
    fn sort(&mut self, events: Vec<Event>, runs: &HashMap<String, (RunSpec, FilterPlan)>) {
        let mut reads_so_far: HashMap<(usize, bool), usize> = HashMap::new();
        for mut event in events {
            let Some((folder, rest)) = event.name.split_once('/') else {
                self.shape.push(event);
                continue;
            };
            let (name, rest) = rest.split_at(32);
            let fresh = self.names.len();
            let number = *self.names.entry(name.to_owned()).or_insert(fresh);
            let run = runs
                .get(&format!("{folder}/{name}"))
                .filter(|_| event.operation == Operation::Read);
            if let Some((is_page, place, slot)) = run.and_then(|run| position(run, rest, &event)) {
                let earlier =
                    reads_so_far.entry((number, is_page)).and_modify(|n| *n += 1).or_default();
                let found =
                    Position { run: number, access: self.blocks.len() + *earlier, place, slot };
                if is_page {
                    self.pages.push(found)
                } else {
                    self.probes.push(found)
                }
                (event.name, event.offset) = (format!("{folder}/{number}"), 0);
            } else {
                event.name = format!("{folder}/{number}{rest}");
            }
            self.shape.push(event);
        }
    }

    fn repeated_slots(&self) -> usize {
        let slots =
            self.probes.iter().map(|probe| (probe.run, probe.place.value, probe.slot.value));
        self.probes.len() - slots.collect::<HashSet<_>>().len()
    }

    fn bucket_draws(&self) -> Vec<Draw> {
        self.probes.iter().map(|probe| probe.place).collect()
    }

    fn slot_draws(&self) -> Vec<Draw> {
        self.probes.iter().map(|probe| probe.slot).collect()
    }

    fn page_draws(&self) -> Vec<Draw> {
        self.pages.iter().map(|page| page.place).collect()
    }

    /// Each bucket or page that an access read, beside each that the next access to the same
    /// block read. Were a label or a page ever to stay with a block, they would agree too often.
    fn linked_pairs(&self) -> Vec<(Draw, Draw)> {
        let mut pairs = Vec::new();
        for positions in [&self.probes, &self.pages] {
            let mut by_access = vec![Vec::new(); self.blocks.len()];
            // The leaky variant's sums fail, and their slots are then read again.
            let is_usable =
                |at: &&Position| at.place.range.is_power_of_two() && at.access < self.blocks.len();
            for position in positions.iter().filter(is_usable) {
                by_access[position.access].push(position.place);
            }
            let mut last: HashMap<&BlockId, &Vec<Draw>> = HashMap::new();
            for (block, now) in self.blocks.iter().zip(&by_access) {
                for &before in last.insert(block, now).into_iter().flatten() {
                    pairs.extend(now.iter().map(|&place| (before, place)));
                }
            }
        }
        pairs
    }
}

/// Returns the public shapes of the vault's runs, by the names of their folders.
fn runs_of(layout: &StoredLayout) -> HashMap<String, (RunSpec, FilterPlan)> {
    let StoredLayout::Levels(levels) = layout else { return HashMap::new() };
    let runs = levels.runs.iter().map(|run| {
        let spec = RunSpec::from(run.shape);
        let filter = FilterPlan::new(&spec);
        (Group::Run(run.name).to_string(), (spec, filter))
    });
    runs.collect()
}

/// If the read is of one page or one slot, returns whether it is of a page, and where it went.
fn position(
    (spec, filter): &(RunSpec, FilterPlan),
    object: &str,
    read: &Event,
) -> Option<(bool, Draw, Draw)> {
    let (major, minor) = object.trim_start_matches("/filter").get(1..)?.split_once('-')?;
    let (major, minor): (u64, u64) = (major.parse().ok()?, minor.parse().ok()?);
    if object.starts_with("/filter") {
        let page = Draw { value: filter.page_at(major, minor, read.offset), range: filter.pages() };
        return (read.length == filter.page_size() as u64).then_some((true, page, page));
    }
    let slot_size = spec.geometry.slot_size() as u64;
    let slot =
        minor * spec.segment_slots + read.offset.checked_sub(spec.slots_offset(minor))? / slot_size;
    let bucket = Draw { value: major, range: spec.buckets() };
    (read.length == slot_size).then_some((
        false,
        bucket,
        Draw { value: slot, range: spec.bucket_slots() },
    ))
}
