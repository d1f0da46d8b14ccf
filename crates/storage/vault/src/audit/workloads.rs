//! Running one workload on a vault in memory, while a watcher sees what the storage does.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use veilram_audit::{Leak, Sight, Verdict};
use veilram_crypto::Stream;
use veilram_error::{ErrorKind, Result};
use veilram_store::{Event, MemoryStore, Observed, Recorder};

use super::leaks::sampler_for;
use crate::geometry::Geometry;
use crate::layout::StoredLayout;
use crate::server::{Hub, LocalServer, SessionId, VaultServer};
use crate::{BlockId, LayoutKind, Load, MemoryHeadStore, Op, Secret, Settings, Shape, Vault};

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

pub(super) const WORKLOADS: [Workload; 8] = [
    Workload { name: "one hot block, read", op: |_, _| Op::Read(id(7)) },
    Workload { name: "a scan, written", op: |at, _| Op::Write(id(at % BLOCKS), b"a longer value") },
    Workload { name: "a short loop, read", op: |at, _| Op::Read(id(at % 300)) },
    Workload {
        name: "random reads and writes",
        op: |at, any| if at % 2 == 0 { Op::Read(id(any)) } else { Op::Write(id(any), b"") },
    },
    Workload { name: "absent blocks, read", op: |at, _| Op::Read(id(BLOCKS + at % 500)) },
    Workload {
        name: "blocks deleted, made and read in turn",
        op: |at, _| match (at / 100 % 3, id(at % 100)) {
            (0, id) => Op::Delete(id),
            (1, id) => Op::Write(id, b"new"),
            (_, id) => Op::Read(id),
        },
    },
    Workload { name: "everything deleted", op: |at, _| Op::Delete(id(at % BLOCKS)) },
    Workload { name: "writes to a full vault", op: |at, _| Op::Write(id(BLOCKS + at), b"x") },
];

fn id(number: u32) -> BlockId {
    std::array::from_fn(|at| number.to_le_bytes()[at % 4])
}

/// Where a block lies among all, from 0 to 1, as an observer of a plain disk would see it.
pub(super) fn plain_position(id: &BlockId) -> f64 {
    f64::from(u32::from_le_bytes(id.as_chunks().0[0])) / f64::from(BLOCKS)
}

pub(super) struct Setup {
    pub name: &'static str,
    pub layout: LayoutKind,
    pub ram: u64,
    /// Whether two instances share the vault through a server.
    pub is_served: bool,
}

/// What the storage makes of the requests to one layout.
pub(super) trait Watcher: Default {
    /// Takes in the requests of one batch, which was for `ids`. The layout's shape is public.
    fn watch(&mut self, events: Vec<Event>, ids: &[BlockId], state: (Geometry, &StoredLayout));

    /// The requests without all that is meant to be random, which every workload has to share.
    fn shape(&self) -> &[Event];

    /// Judges what is meant to be random.
    fn verdicts(&self) -> Vec<(&'static str, Verdict)>;

    fn sight(&self, setup: &str, workload: Workload) -> Sight;
}

/// The last content of every object that was seen in the store.
type Objects = HashMap<String, Vec<u8>>;

pub(super) fn record(
    watcher: &mut impl Watcher,
    workload: Workload,
    &Setup { layout, ram, is_served, .. }: &Setup,
    seed: u64,
    leak: Option<Leak>,
) -> Result<Objects> {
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
    let shape = Shape { block_size: 16, capacity: BLOCKS.into(), layout };
    let mut vaults = vec![Vault::create(server(1)?, b"audit", shape, settings(seed))?];
    if is_served {
        vaults.push(Vault::open(server(2)?, Secret::Password(b"audit"), settings(!seed))?);
    }
    let vault = &vaults[0];
    let mut numbers = 0..;
    let mut next = |_: &mut Vec<u8>| Ok(id(numbers.next().unwrap_or_default()));
    vault.load(Load { count: BLOCKS.into(), next: &mut next })?;

    let mut objects = Objects::new();
    let mut done = 0;
    let mut random = Stream::seeded(seed);
    for (number, size) in BATCHES.into_iter().cycle().enumerate() {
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
            _ => done += size,
        }
        let (geometry, layout) = vault.running(|engine| Ok(engine.layout()))?;
        let ids: Vec<_> = ops.iter().map(|op| op.id()).collect();
        watcher.watch(recorder.take(), &ids, (geometry, &layout));
        if number % BATCHES_BETWEEN_COPIES == 0 {
            objects.extend(memory.snapshot());
        }
    }
    let (geometry, layout) = vault.running(|engine| Ok(engine.layout()))?;
    vault.rest()?;
    watcher.watch(recorder.take(), &[], (geometry, &layout));
    Ok(objects)
}

/// How many pieces of 16 stored bytes equal an earlier one, and how many there are. Equal
/// plaintexts, as all dummies are, give equal pieces wherever a nonce is used twice.
pub(super) fn repeated_ciphertext(objects: &Objects) -> [usize; 2] {
    let mut pieces: Vec<_> = (objects.values())
        .flat_map(|bytes| bytes.as_chunks().0.iter().copied().map(u128::from_le_bytes))
        .collect();
    pieces.sort_unstable();
    [pieces.windows(2).filter(|pair| pair[0] == pair[1]).count(), pieces.len()]
}
