//! What an instance knows for as long as it lives, and for as long as an epoch lasts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use veilram_crypto::Key;
use veilram_error::Result;
use veilram_system::pace::Stretch;

use crate::cache::Cache;
use crate::clock::Clock;
use crate::disk_cache::DiskCache;
use crate::format::Object;
use crate::geometry::Geometry;
use crate::history::{HeadTracker, HistoryPages, KnownHeads, PlaceTracker};
use crate::keys::{Keychain, Roster};
use crate::names::{EpochName, SessionId, VaultId};
use crate::numbers::{Period, QueryNumber};
use crate::record::{BlockId, BlockKey};
use crate::server::VaultServer;
use crate::settings::Settings;

/// How this instance gets along with others. The server decides that once, at the start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// The instance works only while it holds the store's lock, and has to sync what it writes.
    Exclusive,
    /// Any number of instances work at once, and every write is durable when it returns.
    Shared(SessionId),
}

/// The services of one instance. They outlive its engines.
pub(crate) struct Context {
    pub server: Arc<dyn VaultServer>,
    pub mode: Mode,
    pub settings: Settings,
    pub keychain: Arc<Keychain>,
    pub id: VaultId,
    pub heads: HeadTracker,
    pub place: PlaceTracker,
    pub cache: Mutex<Cache>,
    pub disk_cache: DiskCache,
    /// The round trips that batches have waited for.
    pub round_trips: AtomicU64,
    /// How many accesses this instance has made.
    pub accesses: AtomicU64,
    /// Whether this instance's accesses must not raise a capacity that grows.
    pub is_capacity_frozen: AtomicBool,
    /// Hashes ids to keys.
    pub block_key: Key,
    /// Once the first root is read, all later ones must have its block size and its block key.
    pub block_size: Option<u64>,
}

impl Context {
    pub fn new(
        server: Arc<dyn VaultServer>,
        settings: Settings,
        keychain: Keychain,
        id: VaultId,
    ) -> Self {
        let keychain = Arc::new(keychain);
        Self {
            mode: server.session().map_or(Mode::Exclusive, Mode::Shared),
            heads: HeadTracker::new(settings.heads.clone(), id),
            place: PlaceTracker::new(settings.heads.clone(), id, settings.place, settings.notify),
            block_key: keychain.latest_master(),
            block_size: None,
            cache: Mutex::default(),
            disk_cache: DiskCache::new(
                settings.cache_folder.clone(),
                id,
                server.session().is_some(),
            ),
            round_trips: AtomicU64::default(),
            is_capacity_frozen: AtomicBool::default(),
            accesses: AtomicU64::default(),
            server,
            settings,
            keychain,
            id,
        }
    }

    pub fn clock(&self) -> &Clock {
        &self.settings.clock
    }

    /// Makes a fresh name for a writer or a builder. On a shared vault it starts with the session.
    pub fn new_name(&self) -> [u8; 16] {
        let random = self.settings.entropy.bytes();
        match self.mode {
            Mode::Exclusive => random,
            Mode::Shared(session) => session.mark(random),
        }
    }

    /// The most blocks in one atomic update. A shared vault has to send them as one message.
    pub fn longest_update(&self, geometry: Geometry) -> u64 {
        match self.mode {
            Mode::Exclusive => geometry.tick(),
            Mode::Shared(_) => geometry.longest_message(),
        }
    }

    pub fn history_pages<'a>(&'a self, master: &'a Key) -> HistoryPages<'a> {
        HistoryPages { server: &*self.server, master }
    }

    /// From now on this machine refuses a vault whose roster does not continue this one.
    pub fn remember_roster(&self, roster: &Roster) -> Result<()> {
        self.heads.remember_roster(roster.mark())
    }

    pub fn known_heads(&self) -> Result<KnownHeads<'_>> {
        KnownHeads::recall(&self.heads, &self.place, self.settings.expect_head)
    }

    /// Starts work on so many bytes that depends on which blocks they are.
    pub fn stretch(&self, bytes: usize) -> Option<Stretch> {
        self.settings.paces_work.then(|| Stretch::start(bytes))
    }

    pub fn count_round_trips(&self, count: u64) {
        self.round_trips.fetch_add(count, Relaxed);
    }

    pub fn key_of(&self, id: &BlockId) -> BlockKey {
        u128::from_le_bytes(self.block_key.hash(id))
    }
}

/// The time from one rebuild of the whole vault to the next. Labels and logs belong to one epoch.
pub(crate) struct Epoch {
    pub context: Arc<Context>,
    pub name: EpochName,
    pub geometry: Geometry,
    pub master: Key,
    pub log_key: Key,
    label_key: Key,
}

impl Epoch {
    pub fn new(
        context: &Arc<Context>,
        master: &Key,
        name: EpochName,
        geometry: Geometry,
    ) -> Arc<Self> {
        let log_key = master.derive("log", &name.0);
        let label_key = master.derive("labels", &name.0);
        Arc::new(Self {
            context: context.clone(),
            name,
            geometry,
            master: master.clone(),
            log_key,
            label_key,
        })
    }

    pub fn history_pages(&self) -> HistoryPages<'_> {
        self.context.history_pages(&self.master)
    }

    /// The secret, uniform number that places the record of this version in every run.
    pub fn label(&self, version: QueryNumber) -> u64 {
        self.label_key.number(&version.0.to_le_bytes())
    }

    pub fn log(&self, period: Period) -> Object {
        Object::Log { epoch: self.name, period }
    }
}
