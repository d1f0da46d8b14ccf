//! A vault in memory, beside a plain map.
#![allow(dead_code, reason = "each test file uses its own part")]

pub mod cache;
pub mod recorder;
pub mod samples;
pub mod seeds;
pub mod shared;
pub mod time;

use std::collections::BTreeMap;
use std::sync::Arc;

use veilram_crypto::Stream;
use veilram_error::Result;
use veilram_store::{MemoryStore, Observed};
use veilram_vault::server::{LocalServer, VaultServer};
use veilram_vault::{BlockId, Clock, Load, MemoryHeadStore, Op, Secret, Settings, Shape, Vault};

/// Odd, so that no header or page is as long as a slot.
pub const BLOCK_SIZE: u64 = 9;
pub const SLOT_SIZE: u64 = BLOCK_SIZE + 48;
/// Forces a period of 64, remote filters and the external shuffle.
pub const TINY_RAM: u64 = 8 << 10;
pub const AMPLE_RAM: u64 = 64 << 20;

pub fn is_levels() -> bool {
    crate::LAYOUT == veilram_vault::LayoutKind::Levels
}

pub type Model = BTreeMap<u32, Vec<u8>>;
/// A block's number, and what to do: read it, delete it or write it.
pub type Step = (u32, Option<Option<Vec<u8>>>);

pub fn id(number: u32) -> BlockId {
    let mut id = [0; 32];
    id[..4].copy_from_slice(&number.to_le_bytes());
    id
}

pub struct Rig {
    pub store: Arc<MemoryStore>,
    pub recorder: Arc<recorder::Recorder>,
    pub heads: Arc<MemoryHeadStore>,
    pub random: Stream,
    pub ram: u64,
    /// With threads, a vault runs on the system's clock, and a run cannot be replayed.
    pub threads: bool,
    pub time: Arc<time::Time>,
    /// With this, partitions keep their waiting records on disk if memory is tiny, and an instance that
    /// shares the vault keeps copies.
    pub cache: Option<cache::CacheFolder>,
}

impl Rig {
    pub fn new(seed: u64, ram: u64) -> Self {
        let (store, recorder, heads, time) = Default::default();
        let random = Stream::seeded(seed);
        let cache = (seed % 2 == 1).then(cache::CacheFolder::new);
        Self { store, recorder, heads, random, ram, threads: false, time, cache }
    }

    pub fn disturb_cache(&mut self) {
        self.cache.iter_mut().for_each(|cache| cache.disturb(&mut self.random));
    }

    pub fn server(&self) -> Arc<dyn VaultServer> {
        LocalServer::over(Observed::wrap(self.store.clone(), self.recorder.clone())).unwrap()
    }

    pub fn clock(&self) -> Clock {
        if self.threads { Clock::System } else { Clock::Simulated(self.time.clone()) }
    }

    pub fn settings(&mut self) -> Settings {
        let seed = u64::from(self.random.word()) << 32 | u64::from(self.random.word());
        let mut settings = Settings::seeded(self.heads.clone(), seed);
        settings.ram = self.ram;
        settings.threads = self.threads;
        settings.clock = self.clock();
        settings.cache_folder = self.cache.as_ref().map(|cache| cache.path().into());
        settings
    }

    pub fn create(&mut self, capacity: u64) -> Vault {
        let shape = Shape { layout: crate::LAYOUT, ..Shape::of_levels(capacity, BLOCK_SIZE) };
        Vault::create(self.server(), b"password", shape, self.settings()).unwrap()
    }

    pub fn open(&mut self) -> Result<Vault> {
        Vault::open(self.server(), Secret::Password(b"password"), self.settings())
    }

    pub fn hash_of_store(&self) -> [u8; 32] {
        let objects = self.store.snapshot().into_iter();
        let bytes: Vec<_> = objects.flat_map(|(name, bytes)| [name.into_bytes(), bytes]).collect();
        veilram_crypto::checksum(&bytes.concat())
    }

    /// Forgets every head, as a new machine would not know them.
    pub fn change_machine(&mut self) {
        self.heads = Arc::default();
    }

    /// Up to `most` operations on blocks below `range`, a few of them hot.
    pub fn steps(&mut self, most: u32, range: u32) -> Vec<Step> {
        let random = &mut self.random;
        (0..=random.below(most))
            .map(|_| {
                let range = if random.below(4) == 0 { range.min(5) } else { range };
                let mut value = vec![0; random.below(BLOCK_SIZE as u32 + 1) as usize];
                random.fill(&mut value);
                let action = [None, None, Some(None)].get(random.below(6) as usize).cloned();
                (random.below(range), action.unwrap_or(Some(Some(value))))
            })
            .collect()
    }

    /// Makes about `accesses` random ones, and checks each answer.
    pub fn churn(&mut self, vault: &Vault, model: &mut Model, accesses: usize, range: u32) {
        let mut made = 0;
        while made < accesses {
            let steps = self.steps(40, range);
            assert_eq!(vault.batch(&ops(&steps)).unwrap(), apply(model, &steps));
            made += steps.len();
        }
    }
}

pub fn ops(steps: &[Step]) -> Vec<Op<'_>> {
    (steps.iter())
        .map(|(number, action)| match action {
            None => Op::Read(id(*number)),
            Some(None) => Op::Delete(id(*number)),
            Some(Some(value)) => Op::Write(id(*number), value),
        })
        .collect()
}

/// What the vault should answer.
pub fn apply(model: &mut Model, steps: &[Step]) -> Vec<Option<Vec<u8>>> {
    (steps.iter())
        .map(|(number, action)| match action {
            None => model.get(number).cloned(),
            Some(None) => model.remove(number),
            Some(Some(value)) => model.insert(*number, value.clone()),
        })
        .collect()
}

pub fn read_all(vault: &Vault, range: u32) -> Result<Model> {
    let values = vault.batch(&(0..range).map(|number| Op::Read(id(number))).collect::<Vec<_>>())?;
    Ok((0..).zip(values).filter_map(|(number, value)| Some((number, value?))).collect())
}

/// Loads blocks whose values are their numbers.
pub fn load(vault: &Vault, numbers: std::ops::Range<u32>) -> Result<Model> {
    let mut left = numbers.clone();
    let mut next = |value: &mut Vec<u8>| {
        let number = left.next().unwrap();
        value.extend(number.to_le_bytes());
        Ok(id(number))
    };
    vault.load(Load { count: numbers.len() as u64, next: &mut next })?;
    Ok(numbers.map(|number| (number, number.to_le_bytes().to_vec())).collect())
}
