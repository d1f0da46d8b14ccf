//! Running one workload, and sorting what the storage saw into its shape and its positions.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use veilram_audit::{Draw, Leak, Sight};
use veilram_crypto::Stream;
use veilram_error::{ErrorKind, Result};
use veilram_store::{Event, MemoryStore, Observed, Operation, Recorder};

use super::leaks::sampler_for;
use crate::layout::StoredLayout;
use crate::levels::{FilterPlan, RunSpec};
use crate::server::{Group, Hub, LocalServer, SessionId, VaultServer};
use crate::{BlockId, Load, MemoryHeadStore, Op, Secret, Settings, Shape, Vault};

const BLOCKS: u32 = 2048;
const ACCESSES: u32 = 3 * BLOCKS;
/// The batch sizes are public, and repeat in this pattern.
const BATCHES: [u32; 4] = [1, 16, 7, 8];
/// So often the audit copies all that is stored.
const BATCHES_BETWEEN_COPIES: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Workload {
    pub name: &'static str,
    /// The operation for an access number and a random number. Blocks below `BLOCKS` exist.
    op: fn(u32, u32) -> Op<'static>,
}

pub(super) const WORKLOADS: [Workload; 7] = [
    Workload { name: "one hot block, read", op: |_, _| Op::Read(id(7)) },
    Workload { name: "a scan, written", op: |at, _| Op::Write(id(at % BLOCKS), b"a longer value") },
    Workload { name: "a short loop, read", op: |at, _| Op::Read(id(at % 300)) },
    Workload {
        name: "random reads and writes",
        op: |at, any| if at % 2 == 0 { Op::Read(id(any)) } else { Op::Write(id(any), b"") },
    },
    Workload { name: "absent blocks, read", op: |at, _| Op::Read(id(BLOCKS + at % 500)) },
    Workload { name: "everything deleted", op: |at, _| Op::Delete(id(at % BLOCKS)) },
    Workload { name: "writes to a full vault", op: |at, _| Op::Write(id(BLOCKS + at), b"x") },
];

fn id(number: u32) -> BlockId {
    std::array::from_fn(|at| number.to_le_bytes()[at % 4])
}

/// Where a read of a slot or a page went.
pub(super) struct Position {
    run: usize,
    /// The number of the access.
    access: usize,
    /// The bucket, or the page.
    place: Draw,
    /// The slot within the bucket.
    slot: Draw,
}

#[derive(Default)]
pub(super) struct Trace {
    /// Every request, with random names numbered in order of appearance and positions left out.
    pub shape: Vec<Event>,
    pub probes: Vec<Position>,
    pub pages: Vec<Position>,
    /// The block of each access, which the storage does not get to see.
    blocks: Vec<BlockId>,
    names: HashMap<String, usize>,
    /// The last content of every object that was seen in the store.
    objects: HashMap<String, Vec<u8>>,
}

impl Trace {
    pub fn record(
        workload: Workload,
        ram: u64,
        is_served: bool,
        seed: u64,
        leak: Option<Leak>,
    ) -> Result<Self> {
        let recorder = Arc::new(Recorder::default());
        let memory = Arc::new(MemoryStore::default());
        let store = Observed::wrap(memory.clone(), recorder.clone());
        let settings = |seed| {
            // The timeout is so long that the clock has no part in the trace.
            let takeover_timeout = Duration::from_secs(1 << 20);
            let seeded = Settings::seeded(Arc::new(MemoryHeadStore::default()), seed);
            Settings { ram, sampler: sampler_for(leak), takeover_timeout, ..seeded }
        };
        let hub = is_served.then(|| Hub::new(store.clone(), Duration::MAX)).transpose()?;
        let server = |session| match &hub {
            Some(hub) => Ok(Arc::new(hub.connect(SessionId(session))) as Arc<dyn VaultServer>),
            None => LocalServer::over(store.clone()),
        };
        let shape = Shape { block_size: 16, capacity: BLOCKS.into() };
        let mut vaults = vec![Vault::create(server(1)?, b"audit", shape, settings(seed))?];
        if is_served {
            vaults.push(Vault::open(server(2)?, Secret::Password(b"audit"), settings(!seed))?);
        }
        let vault = &vaults[0];
        let mut numbers = 0..;
        let mut next = |_: &mut Vec<u8>| Ok(id(numbers.next().unwrap_or_default()));
        vault.load(Load { count: BLOCKS.into(), next: &mut next })?;

        let mut trace = Self::default();
        let mut random = Stream::seeded(seed);
        for (number, size) in BATCHES.into_iter().cycle().enumerate() {
            let done = trace.blocks.len() as u32;
            if done >= ACCESSES {
                break;
            }
            let ops: Vec<_> =
                (done..done + size).map(|at| (workload.op)(at, random.below(BLOCKS))).collect();
            // The second instance makes one batch in eight: a single query, so that the first, which
            // merges, is there whenever a tick ends.
            let vault = if number % 8 == 4 { &vaults[vaults.len() - 1] } else { vault };
            match vault.batch(&ops) {
                Err(error) if error.kind() != ErrorKind::Full => return Err(error),
                _ => trace.sort(recorder.take(), &runs_of(vault)?),
            }
            trace.blocks.extend(ops.iter().map(|op| op.id()));
            if number % BATCHES_BETWEEN_COPIES == 0 {
                trace.objects.extend(memory.snapshot());
            }
        }
        vault.rest()?;
        trace.sort(recorder.take(), &HashMap::new());
        Ok(trace)
    }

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

    pub fn sight(&self, setup: &str, workload: Workload) -> Sight {
        let block =
            |id: &BlockId| f64::from(u32::from_le_bytes(id.as_chunks().0[0])) / f64::from(BLOCKS);
        let slot = |&Position { place, slot, .. }: &Position| {
            (place.value * slot.range + slot.value) as f64 / (place.range * slot.range) as f64
        };
        let (plain, seen) = (self.blocks.iter().map(block), self.probes.iter().map(slot));
        let observer = format!("The storage, with {setup}: the slots that are probed");
        Sight::new(observer, workload.name, plain.collect(), seen.collect())
    }

    pub fn repeated_slots(&self) -> usize {
        let slots =
            self.probes.iter().map(|probe| (probe.run, probe.place.value, probe.slot.value));
        self.probes.len() - slots.collect::<HashSet<_>>().len()
    }

    /// How many pieces of 16 stored bytes equal an earlier one, and how many there are. Equal
    /// plaintexts, as all dummies are, give equal pieces wherever a nonce is used twice.
    pub fn repeated_ciphertext(&self) -> [usize; 2] {
        let mut pieces: Vec<_> = (self.objects.values())
            .flat_map(|bytes| bytes.as_chunks().0.iter().copied().map(u128::from_le_bytes))
            .collect();
        pieces.sort_unstable();
        [pieces.windows(2).filter(|pair| pair[0] == pair[1]).count(), pieces.len()]
    }

    pub fn bucket_draws(&self) -> Vec<Draw> {
        self.probes.iter().map(|probe| probe.place).collect()
    }

    pub fn slot_draws(&self) -> Vec<Draw> {
        self.probes.iter().map(|probe| probe.slot).collect()
    }

    pub fn page_draws(&self) -> Vec<Draw> {
        self.pages.iter().map(|page| page.place).collect()
    }

    /// Each bucket or page that an access read, beside each that the next access to the same
    /// block read. Were a label or a page ever to stay with a block, they would agree too often.
    pub fn linked_pairs(&self) -> Vec<(Draw, Draw)> {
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
fn runs_of(vault: &Vault) -> Result<HashMap<String, (RunSpec, FilterPlan)>> {
    let StoredLayout::Levels(levels) = vault.running(|engine| Ok(engine.layout()))?;
    let runs = levels.runs.into_iter().map(|run| {
        let spec = RunSpec::from(run.shape);
        let filter = FilterPlan::new(&spec);
        (Group::Run(run.name).to_string(), (spec, filter))
    });
    Ok(runs.collect())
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
