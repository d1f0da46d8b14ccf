//! Three instances at work on one served vault, on simulated time.
//!
//! Every request takes a time that follows from the seed, and some stall for longer than the others
//! wait. An instance may die at any request, and the server may be killed or lose power. In
//! half of the schedules they share a cache on disk, which is lost, damaged and rolled back at any request.
//! Each change
//! also writes its own number to one block, so the vault always says which change was the last.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::common::seeds::run_schedules;
use crate::common::shared::{FaultyServer, Instance};
use crate::common::*;
use parking_lot::Mutex;
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::Fault;
use veilram_vault::server::Hub;
use veilram_vault::{Batch, Op, Secret, SimulatedTime, Vault};

const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(2);
const OPERATIONS: usize = 10;
/// The blocks below this number are changed one by one, and those from here on are loaded.
const FIRST_LOADED: u32 = 150;
const LOAD_SIZE: u32 = 10;
const LAST_CHANGE: u32 = 299;

/// A state that the vault may have been in. Its number is its place in the list of all.
struct Version {
    parent: usize,
    blocks: Model,
    /// The caller was told that it was made (`Some(true)`), or its code ran again (`Some(false)`).
    is_made: Option<bool>,
}

#[derive(Debug, Default, PartialEq)]
struct Report {
    failures: usize,
    /// How often an update ran again, because another instance had taken its batch over.
    takeovers: usize,
    /// How many loads another instance broke off, having taken the builder's role.
    broken_loads: usize,
    loads: usize,
    restarts: usize,
    duration: Duration,
    stored: [u8; 32],
}

struct World {
    rig: Rig,
    hub: Arc<Hub>,
    servers: Vec<Weak<FaultyServer>>,
    /// The server never hears that these have died, so their work is taken over after a time-out.
    vanished: Vec<Arc<FaultyServer>>,
    is_server_dying: bool,
    versions: Vec<Version>,
    last_acknowledged: usize,
    /// Each load, and whether it was acknowledged.
    loads: Vec<(Range<u32>, bool)>,
    report: Report,
}

type Shared = Arc<Mutex<World>>;

impl World {
    fn new(seed: u64) -> Self {
        let mut rig = Rig::new(seed, TINY_RAM);
        drop(rig.create(u64::from(LAST_CHANGE) + 1));
        Self {
            hub: rig.hub(),
            rig,
            servers: Vec::new(),
            vanished: Vec::new(),
            is_server_dying: false,
            versions: vec![Version { parent: 0, blocks: Model::new(), is_made: Some(true) }],
            last_acknowledged: 0,
            loads: Vec::new(),
            report: Report::default(),
        }
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.rig.random.below(count) == 0
    }

    /// Decides how long a request takes, or with `None` that its instance dies.
    fn fate_of_request(&mut self) -> Option<Duration> {
        if self.one_in(900) && !self.is_server_dying {
            self.rig.store.fail_after(self.rig.random.below(6), Fault::Kill);
            self.is_server_dying = true;
        }
        if self.rig.cache.is_some() && self.one_in(25) {
            self.rig.disturb_cache();
        }
        let longest_micros = if self.one_in(250) { 16_000_000 } else { 3000 };
        let time = Duration::from_micros(self.rig.random.below(longest_micros).into());
        (!self.one_in(400)).then_some(time)
    }

    fn restart_server_if_dying(&mut self) {
        if std::mem::take(&mut self.is_server_dying) {
            self.rig.store = Arc::new(self.rig.store.reopen());
            if self.one_in(2) {
                self.rig.store.cut_power(&mut self.rig.random);
            }
            self.hub = self.rig.hub();
            for server in self.servers.iter().filter_map(Weak::upgrade) {
                server.switch_to(&self.hub);
            }
            self.report.restarts += 1;
        }
    }

    /// Yields a version and all that came before it.
    fn ancestors(&self, version: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(version), |&at| (at > 0).then(|| self.versions[at].parent))
    }

    /// Checks what a batch has read, makes its changes, and returns the new version.
    fn change(&mut self, batch: &mut Batch<'_, '_>, steps: &[Step], at_least: usize) -> usize {
        let parent = version_in(batch.get(steps.len()));
        assert!(self.ancestors(parent).any(|at| at == at_least), "a read is out of date");
        let mut blocks = self.versions[parent].blocks.clone();
        let expected = apply(&mut blocks, steps);
        for (position, (op, expected)) in ops(steps).into_iter().zip(expected).enumerate() {
            assert_eq!(batch.get(position), expected.as_deref());
            match op {
                Op::Write(_, value) => batch.set(position, value.to_vec()),
                Op::Delete(_) => batch.delete(position),
                _ => {}
            }
        }
        batch.set(steps.len(), self.versions.len().to_le_bytes().to_vec());
        self.versions.push(Version { parent, blocks, is_made: None });
        self.versions.len() - 1
    }

    fn check_content(&self, mut found: Model) {
        let last = version_in(found.remove(&LAST_CHANGE).as_deref());
        let history: HashSet<_> = self.ancestors(last).collect();
        for (number, version) in self.versions.iter().enumerate() {
            assert!(version.is_made.is_none_or(|is_made| is_made == history.contains(&number)));
        }
        let mut expected = self.versions[last].blocks.clone();
        for (numbers, is_acknowledged) in &self.loads {
            if *is_acknowledged || found.contains_key(&numbers.start) {
                expected.extend(numbers.clone().map(|n| (n, n.to_le_bytes().to_vec())));
            }
        }
        assert_eq!(found, expected);
    }
}

fn version_in(block: Option<&[u8]>) -> usize {
    block.map_or(0, |bytes| usize::from_le_bytes(bytes.try_into().unwrap()))
}

/// Starts an instance on a machine of its own.
fn join(shared: &Shared) -> Result<Instance> {
    let mut world = shared.lock();
    world.rig.ram = if world.one_in(2) { TINY_RAM } else { AMPLE_RAM };
    let hub = world.hub.clone();
    let (server, settings) = world.rig.connect(&hub, TAKEOVER_TIMEOUT, Arc::default());
    *server.repeats.lock() = world.one_in(8);
    world.servers.push(Arc::downgrade(&server));
    let time = world.rig.time.clone();
    drop(world);
    let world = Arc::downgrade(shared);
    let mut is_dead = false;
    *server.before.lock() = Some(Box::new(move |_| {
        let fate = world.upgrade().unwrap().lock().fate_of_request().filter(|_| !is_dead);
        is_dead = fate.is_none();
        let death = || Error::new(ErrorKind::Unreachable, "injected fault: the instance has died");
        fate.map(|duration| time.sleep(duration)).ok_or_else(death)
    }));
    Ok(Instance {
        vault: Vault::open(server.clone(), Secret::Password(b"password"), settings)?,
        server,
    })
}

fn update(shared: &Shared, vault: &Vault) -> Result<()> {
    let steps = shared.lock().rig.steps(30, FIRST_LOADED);
    let at_least = shared.lock().last_acknowledged;
    let ids: Vec<_> = steps.iter().map(|step| id(step.0)).chain([id(LAST_CHANGE)]).collect();
    let mut last_run: Option<usize> = None;
    let version = vault.update(&ids, |batch| {
        let mut world = shared.lock();
        let version = world.change(batch, &steps, at_least);
        if let Some(earlier) = last_run.replace(version) {
            world.versions[earlier].is_made = Some(false);
            world.report.takeovers += 1;
        }
        Ok(version)
    })?;
    let mut world = shared.lock();
    world.versions[version].is_made = Some(true);
    world.last_acknowledged = world.last_acknowledged.max(version);
    Ok(())
}

fn load_some(shared: &Shared, vault: &Vault) -> Result<()> {
    let number = shared.lock().loads.len();
    let first = FIRST_LOADED + number as u32 * LOAD_SIZE;
    shared.lock().loads.push((first..first + LOAD_SIZE, false));
    load(vault, first..first + LOAD_SIZE)?;
    let mut world = shared.lock();
    world.loads[number].1 = true;
    world.report.loads += 1;
    Ok(())
}

fn operate(shared: &Shared, instance: &mut Option<Instance>) -> Result<()> {
    let vault = match instance {
        Some(instance) => &instance.vault,
        None => &instance.insert(join(shared)?).vault,
    };
    let choice = shared.lock().rig.random.below(30);
    match choice {
        0 => load_some(shared, vault),
        1 => vault.rest(),
        _ => update(shared, vault),
    }
}

/// One machine. It starts a new process whenever the last has died.
fn work(shared: &Shared) {
    let time = shared.lock().rig.time.clone();
    let mut instance = None;
    for _ in 0..OPERATIONS {
        let pause = shared.lock().rig.random.below(100_000);
        time.sleep(Duration::from_micros(pause.into()));
        let Err(error) = operate(shared, &mut instance) else { continue };
        let message = error.to_string();
        let mut world = shared.lock();
        world.restart_server_if_dying();
        world.report.failures += 1;
        if message.contains("broke off the rebuilding") {
            world.report.broken_loads += 1;
        } else {
            assert!(message.contains("injected fault"), "{error}");
        }
        let dead = instance.take_if(|_| message.contains("has died"));
        if let Some(dead) = dead.as_ref().filter(|_| world.one_in(2)) {
            world.vanished.push(dead.server.clone());
        }
        // Dropping an instance makes requests, which need this lock.
        drop(world);
    }
}

fn run_schedule(seed: u64) -> Report {
    let shared = Arc::new(Mutex::new(World::new(seed)));
    let time = shared.lock().rig.time.clone();
    time.run_threads(3, || work(&shared));

    let world = &mut *shared.lock();
    world.restart_server_if_dying();
    let vault = world.rig.join(&world.hub.clone(), TAKEOVER_TIMEOUT).unwrap().vault;
    world.check_content(read_all(&vault, LAST_CHANGE + 1).unwrap());
    let needed = vault.check(&mut |_, _| {}).unwrap().stored_bytes;
    let stored: usize = world.rig.store.snapshot().values().map(Vec::len).sum();
    assert!((stored as u64) < needed * 5 / 4 + 20_000, "{stored} bytes are stored for {needed}");
    Report { duration: time.elapsed(), stored: world.rig.hash_of_store(), ..world.report }
}

#[test]
fn nothing_acknowledged_is_lost_when_instances_stall_and_die() {
    let Some(reports) = run_schedules(300, run_schedule) else { return };
    let total = |count: fn(&Report) -> usize| reports.iter().map(count).sum::<usize>();
    let totals = [
        total(|r| r.failures),
        total(|r| r.takeovers),
        total(|r| r.restarts),
        total(|r| r.broken_loads),
    ];
    println!(
        "{} schedules had {totals:?} failures, take-overs, restarts and broken loads",
        reports.len()
    );
    assert!(totals.iter().all(|&total| total > reports.len() / 100), "{totals:?}");
}

/// In this schedule of the levels, an instance falls behind the others just after it has committed its load.
#[test]
fn a_load_is_never_read_twice() {
    assert!(run_schedule(45_200).loads > 0 || !is_levels());
}

#[test]
fn a_seed_replays_exactly() {
    (0..20).for_each(|seed| assert_eq!(run_schedule(seed), run_schedule(seed)));
}
