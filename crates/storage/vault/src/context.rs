//! What an instance knows for as long as it lives, and for as long as an epoch lasts.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use veilram_audit::Leak;
use veilram_crypto::{Entropy, Key, PasswordCost};
use veilram_error::{Error, Result};

use crate::cache::Cache;
use crate::geometry::{DEFAULT_RAM, Geometry};
use crate::history::Head;
use crate::memo::{Memo, Place};
use crate::record::{BlockId, BlockKey};
use crate::server::{Name, Object, VaultServer};

/// How an instance runs.
#[derive(Clone)]
pub struct Settings {
    /// The memory budget in bytes.
    pub ram: u64,
    /// Refuse a vault whose history lacks this head.
    pub expect_head: Option<Head>,
    /// Names where the vault is kept, so that another vault in its place is noticed.
    pub place: Option<Place>,
    /// Hears what the user should know although nothing failed, as one line.
    pub notify: fn(&str),
    /// How long another holder of the vault may be silent.
    pub timeout: Duration,
    /// How long an instance that shares the vault may be silent before its queries are taken over.
    /// Its merges are after five times that.
    pub patience: Duration,
    /// Where the last head is remembered.
    pub memo: Arc<dyn Memo>,
    /// The source of fresh secrets.
    pub entropy: Arc<Entropy>,
    /// The cost of new passwords.
    pub password_cost: PasswordCost,
    /// Whether merges have threads of their own. Without, a run is replayable from its seed.
    pub threads: bool,
    /// The audit's deliberate leak. Nothing outside this crate can set it.
    pub(crate) leak: Option<Leak>,
}

impl Settings {
    /// The product's settings.
    pub fn new(memo: Arc<dyn Memo>) -> Result<Self> {
        Ok(Self {
            entropy: Arc::new(Entropy::from_os()?),
            password_cost: PasswordCost::STANDARD,
            threads: true,
            notify: |line| drop(writeln!(std::io::stderr(), "veilram: {line}")),
            ..Self::seeded(memo, 0)
        })
    }

    /// Predictable and unsafe, for tests and the audit alone.
    pub fn seeded(memo: Arc<dyn Memo>, seed: u64) -> Self {
        Self {
            ram: DEFAULT_RAM,
            expect_head: None,
            place: None,
            notify: |_| {},
            timeout: Duration::from_secs(30),
            patience: Duration::from_secs(2),
            memo,
            entropy: Arc::new(Entropy::seeded(seed)),
            password_cost: PasswordCost::MINIMAL,
            threads: false,
            leak: None,
        }
    }
}

pub(crate) struct Context {
    pub server: Arc<dyn VaultServer>,
    pub settings: Settings,
    pub master: Key,
    /// The vault's name on this machine. It reveals nothing of the key.
    pub id: Name,
    /// Another process may have put the head of another fork into the memo.
    pub last_head: Mutex<Option<Head>>,
    pub cache: Mutex<Cache>,
    /// Those that batches have waited for.
    pub round_trips: AtomicU64,
    /// Whether the user was told that this machine had not seen the vault.
    pub is_introduced: AtomicBool,
    /// How many accesses this instance has made.
    pub accesses: AtomicU64,
    /// The last log entry that the durable head is known to cover.
    pub confirmed: AtomicU64,
    /// Lets one sync of the head serve all the threads that wait for it.
    confirming: Mutex<()>,
    block_key: Key,
}

impl Context {
    pub fn new(server: Arc<dyn VaultServer>, settings: Settings, master: Key) -> Self {
        let (id, block_key) = (vault_id(&master), master.derive("block keys", &[]));
        Self {
            server,
            settings,
            master,
            id,
            last_head: Mutex::default(),
            cache: Mutex::default(),
            round_trips: AtomicU64::default(),
            is_introduced: AtomicBool::default(),
            accesses: AtomicU64::default(),
            confirmed: AtomicU64::default(),
            confirming: Mutex::default(),
            block_key,
        }
    }

    pub fn is_shared(&self) -> bool {
        self.server.session().is_some()
    }

    /// A fresh name to write under.
    pub fn new_writer(&self) -> Name {
        let mut writer: Name = self.settings.entropy.bytes();
        if let Some(session) = self.server.session() {
            writer[..8].copy_from_slice(&session.to_le_bytes());
        }
        writer
    }

    /// See [`Memo::remember`].
    pub fn remember(&self, head: Head, durably: bool) -> Result<()> {
        let mut last = self.last_head.lock();
        *last = Some(head.latest(*last));
        drop(last);
        self.settings.memo.remember(&self.id, head, durably)?;
        if durably {
            self.confirmed.fetch_max(head.sequence, SeqCst);
        }
        Ok(())
    }

    /// Makes the head durable as far as this instance has seen the log. Until then, storage that
    /// waits for a power cut of this machine could drop the last result unnoticed.
    pub fn confirm(&self) -> Result<()> {
        let last_head = || self.last_head.lock().unwrap_or_default();
        let (wanted, _only_sync) = (last_head().sequence, self.confirming.lock());
        match self.confirmed.load(SeqCst) >= wanted {
            true => Ok(()),
            false => self.remember(last_head(), true).map_err(after_result),
        }
    }

    pub fn key_of(&self, id: &BlockId) -> BlockKey {
        u128::from_le_bytes(self.block_key.hash(id))
    }
}

/// For a failure to keep the head once a result is in the log. Callers repeat a change that was
/// refused for want of room, so this must not look like one, even if the state folder is full.
pub(crate) fn after_result(error: Error) -> Error {
    Error::other(format!("{error}; any change that was under way has been made"))
}

pub(crate) fn vault_id(master: &Key) -> Name {
    master.derive("vault id", &[]).hash(&[])
}

/// The time from one rebuild of the whole vault to the next. Labels and logs belong to one epoch.
pub(crate) struct Epoch {
    pub context: Arc<Context>,
    pub name: Name,
    pub geometry: Geometry,
    pub log_key: Key,
    label_key: Key,
}

impl Epoch {
    pub fn new(context: &Arc<Context>, name: Name, geometry: Geometry) -> Arc<Self> {
        let log_key = context.master.derive("log", &name);
        let label_key = context.master.derive("labels", &name);
        Arc::new(Self { context: context.clone(), name, geometry, log_key, label_key })
    }

    /// The secret, uniform number that places the record of this version in every run.
    pub fn label(&self, version: u64) -> u64 {
        self.label_key.number(&version.to_le_bytes())
    }

    pub fn log(&self, period: u64) -> Object {
        Object::Log { epoch: self.name, period }
    }

    /// Names a run after all that decides its content: `tag` ends the log chain up to the run's
    /// last period. So two histories never seal different data under one key.
    pub fn run_name(&self, spec: &crate::run::RunSpec, tag: &Name) -> Name {
        let described = [&self.name[..], tag, &crate::manifest::encode(spec)].concat();
        self.context.master.derive("run name", &described).hash(&[])
    }
}
