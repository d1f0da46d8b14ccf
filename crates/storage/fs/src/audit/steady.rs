//! A steady mount under the audit: a busy one and an idle one have to make the same requests at the
//! same times.
//!
//! The clock moves only when the mount waits, when the storage answers, and when a caller works. One
//! thread plays both the programs and the filler.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use veilram_audit::{Check, Leak, Verdict};
use veilram_error::Result;
use veilram_store::{Event, MemoryStore, Observed, Observer, Operation};
use veilram_vault::server::{Hub, LocalServer, SessionId, VaultServer};
use veilram_vault::{BlockId, Clock, LayoutKind, Secret, Shape, Vault};

use super::mount::{self, Action, SETTINGS};
use super::{KIB, SHAPE, settings, without_random_parts};
use crate::attempt::{Fault, Outcome};
use crate::format::ROOT;
use crate::mounted::{MountedFiles, Renaming};
use crate::store::{BlockStore, Pace, SteadyRate, SteadyStore};
use crate::vault_files::VaultFiles;

/// This rate has a turn every 100 ms.
const RATE: f64 = 320.0;
const PAUSE: Duration = Duration::from_millis(237);

struct Case {
    name: &'static str,
    layout: LayoutKind,
    is_served: bool,
    /// The time that the storage takes for each request that is compared.
    latency: Duration,
}

const CASES: [Case; 4] = {
    let levels = Case {
        name: "levels",
        layout: LayoutKind::Levels,
        is_served: false,
        latency: Duration::from_micros(20),
    };
    let layout = LayoutKind::Partitions { cache: 0, grows: false };
    [
        Case { name: "levels, on a server", is_served: true, ..levels },
        Case { name: "levels, on slow storage", latency: Duration::from_millis(60), ..levels },
        Case { name: "partitions", layout, ..levels },
        levels,
    ]
};

/// Keeps the requests that are compared, each with its time.
struct TimedRecorder {
    clock: Clock,
    latency: Duration,
    /// The partitions that are probed are random, and with them the reads of probes and evictions.
    /// The audit of the block layer judges those.
    skips_reads: bool,
    requests: Mutex<Vec<(Event, Instant)>>,
}

impl Observer for TimedRecorder {
    fn observe(&self, operation: Operation, name: &str, offset: u64, length: u64) {
        if !(self.skips_reads && operation == Operation::Read) {
            let event = Event { operation, name: name.to_owned(), offset, length };
            self.requests.lock().push((event, self.clock.now()));
            self.clock.sleep(self.latency);
        }
    }
}

/// What the storage has seen of one mount.
struct Trace {
    requests: Vec<Event>,
    times: Vec<Duration>,
    /// The time from the start until the mount was last asked to fill turns.
    length: Duration,
}

#[derive(Clone, Copy)]
enum Load {
    Busy,
    IdleFor(Duration),
}

/// Runs only the checks of a steady mount.
pub fn check_steady(seed: u64, leak: Option<Leak>) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for case in &CASES {
        let store = Arc::new(MemoryStore::default());
        let shape = Shape { layout: case.layout, ..SHAPE };
        Vault::create(LocalServer::over(store.clone())?, b"audit", shape, settings(seed))?;
        let stored = store.snapshot();
        let busy = record(&store, case, Load::Busy, seed.wrapping_add(1), leak)?;
        store.restore(stored);
        let idle = record(&store, case, Load::IdleFor(busy.length), seed.wrapping_add(2), leak)?;
        let subject = format!("a steady mount: {}", case.name);
        for (claim, verdict) in [
            ("the same requests", Verdict::same(&idle.requests, &busy.requests)),
            ("its requests at the same times", Verdict::same(&idle.times, &busy.times)),
        ] {
            let claim = format!("a busy mount makes {claim} as an idle one");
            checks.push(Check::new(&subject, claim, verdict));
        }
    }
    Ok(checks)
}

fn record(
    store: &Arc<MemoryStore>,
    case: &Case,
    load: Load,
    seed: u64,
    leak: Option<Leak>,
) -> Result<Trace> {
    let clock = Clock::manual();
    let start = clock.now();
    let recorder = Arc::new(TimedRecorder {
        clock: clock.clone(),
        latency: case.latency,
        skips_reads: case.layout != LayoutKind::Levels,
        requests: Mutex::default(),
    });
    let observed = Observed::wrap(store.clone(), recorder.clone());
    let server: Arc<dyn VaultServer> = match case.is_served {
        true => Arc::new(Hub::new(observed, Duration::from_secs(3600))?.connect(SessionId(1))),
        false => LocalServer::over(observed)?,
    };
    let mut settings = settings(seed);
    settings.clock = clock.clone();
    let fs = VaultFiles::new(Vault::open(server, Secret::Password(b"audit"), settings)?);
    let sound = Pace::new(SteadyRate::new(RATE)?, SHAPE.block_size);
    let work = if leak == Some(Leak::UnevenTurns) { Duration::ZERO } else { sound.work };
    let (mounted, steady) = fs.mount_at_pace(SETTINGS, Pace { work, ..sound })?;
    let rest_until = |end: Instant| {
        if leak == Some(Leak::SkippedTurns) {
            clock.sleep(end.saturating_duration_since(clock.now()));
            return Ok(());
        }
        steady.fill(Some(end))
    };
    let length = match load {
        Load::IdleFor(length) => length,
        Load::Busy => {
            work_within_turns(&steady, &clock, sound.work)?;
            use_files(&mounted, || rest_until(clock.now() + PAUSE)).map_err(Fault::into_error)?;
            clock.now() + PAUSE - start
        }
    };
    rest_until(start + length)?;
    let (requests, times): (_, Vec<_>) = recorder.requests.lock().drain(..).unzip();
    let times = times.into_iter().map(|at| at - start).collect();
    Ok(Trace { requests: without_random_parts(requests), times, length })
}

/// Makes accesses whose callers take up to `most` time, which no operation does on this clock.
fn work_within_turns(steady: &Arc<SteadyStore>, clock: &Clock, most: Duration) -> Result<()> {
    let store: Arc<dyn BlockStore> = steady.clone();
    (1..=3).try_for_each(|share| {
        store.update(&[BlockId::default()], |_| {
            clock.sleep(most / share);
            Ok(())
        })
    })
}

/// Makes all sorts of operations, with pauses between some of them, and unmounts.
fn use_files(mounted: &MountedFiles, pause: impl Fn() -> Result<()>) -> Outcome<()> {
    mount::act(mounted, Action::Write("small", 2 * KIB))?;
    pause()?;
    mount::act(mounted, Action::Write("large", 70 * KIB))?;
    mount::act(mounted, Action::Read("large"))?;
    pause()?;
    mounted.list(ROOT)?;
    mounted.usage()?;
    mounted.rename((ROOT, b"small"), (ROOT, b"large"), Renaming::Replace)?;
    pause()?;
    mounted.collect_garbage()?;
    mounted.remove(ROOT, b"large", false)?;
    mounted.close()
}
