//! The handle on a vault: creating it, unlocking it, and its operations.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use veilram_crypto::{Entropy, Key};
use veilram_error::{Error, ErrorKind, Result};

use crate::batch::Batch;
use crate::checkpoint::{Manifest, StoredRoot, open_manifest};
use crate::clock::Clock;
use crate::context::{Context, Mode};
use crate::disk_cache::LocalCache;
use crate::engine::{Engine, Posting};
use crate::format::parse_either;
use crate::history::Head;
use crate::keys::{Keychain, Keys, PasswordKey, Secret, access_seed, vault_id};
use crate::layout::{KeyedLoad, Load, StoredLayout};
use crate::layouts;
use crate::names::{EpochName, VaultId};
use crate::record::BlockId;
use crate::server::VaultServer;
use crate::settings::Settings;
use crate::shape::Shape;
use crate::supervisor::Supervisor;

/// An oblivious store of blocks, for any number of threads.
pub struct Vault {
    supervisor: Supervisor,
    block_size: u64,
    grows: bool,
    /// The capacity at which this instance last tried to rebuild a vault that had outgrown its plan.
    rebuild_tried_at: AtomicU64,
}

impl Vault {
    /// Makes an empty vault. Its period follows from the shape and the memory budget.
    pub fn create(
        server: Arc<dyn VaultServer>,
        password: &[u8],
        shape: Shape,
        settings: Settings,
    ) -> Result<Self> {
        Self::create_with(server, password, shape, settings, None)
    }

    /// Makes an empty vault with a master key of its own, in which ids stand for the same blocks as in
    /// this one. So [`Vault::load_copy`] can fill it with blocks whose ids nobody knows.
    pub fn create_copy(
        &self,
        server: Arc<dyn VaultServer>,
        password: &[u8],
        shape: Shape,
        settings: Settings,
    ) -> Result<Self> {
        Self::create_with(server, password, shape, settings, Some(self.context().block_key.clone()))
    }

    /// Whether ids stand for the same blocks in both, though they are two vaults.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        let (own, other) = (self.context(), other.context());
        own.id != other.id && own.block_key.expose() == other.block_key.expose()
    }

    fn create_with(
        server: Arc<dyn VaultServer>,
        password: &[u8],
        shape: Shape,
        settings: Settings,
        block_key: Option<Key>,
    ) -> Result<Self> {
        let (geometry, layout) = layouts::create(shape, settings.ram)?;
        server.check_vacant()?;
        let master = Key::from_bytes(settings.entropy.bytes());
        let password = PasswordKey::new(password, settings.password_cost, &settings.entropy)?;
        let keys = Keys::new(master.clone(), password.slot_with(&master, &settings.entropy));
        let (id, keychain) = (vault_id(&master), Keychain::new(master));
        keychain.add_password(&password);
        let epoch = EpochName(settings.entropy.bytes());
        let manifest = Manifest {
            block_key,
            ..Manifest::empty(epoch, geometry, shape.capacity, layout, keys)
        };
        let vault = Self::new(Context::new(server, settings, keychain, id), &manifest)?;
        let commit = |context: &Arc<Context>| {
            context.server.commit(None, &StoredRoot::seal(context, &manifest))
        };
        match vault.at_rest(commit)? {
            true => {
                vault.context().heads.remember_durably(Head::default())?;
                vault.context().place.note_created().map(|()| vault)
            }
            false => Err(Error::new(ErrorKind::AlreadyExists, "there is a vault there already")),
        }
    }

    /// Checks the secret. The vault's logs are read and verified at the first use.
    pub fn open(
        server: Arc<dyn VaultServer>,
        secret: Secret<'_>,
        settings: Settings,
    ) -> Result<Self> {
        let root = parse_either(&server.root()?)?;
        let context =
            Context::new(server, settings, Keychain::unlock(&root, secret)?, root.vault_id);
        let manifest = open_manifest(&context, &root)?;
        Self::new(context, &manifest)
    }

    fn new(mut context: Context, manifest: &Manifest) -> Result<Self> {
        let keychain = context.keychain.clone();
        context.server.set_access(Arc::new(move |root| {
            Ok(access_seed(&keychain.master_of(&parse_either(root)?)?))
        }));
        context.block_key = manifest.effective_block_key();
        context.block_size = Some(manifest.geometry.block_size);
        Ok(Self {
            supervisor: Supervisor::start(context)?,
            block_size: manifest.geometry.block_size,
            grows: manifest.layout.kind().grows(),
            rebuild_tried_at: AtomicU64::default(),
        })
    }

    /// The id that the vault keeps for life.
    pub fn id(&self) -> VaultId {
        self.context().id
    }

    /// The most bytes in one block.
    pub fn block_size(&self) -> usize {
        self.block_size as usize
    }

    /// The shape that the root gives it. This reads no log, so it works on a damaged vault too.
    pub fn shape(&self) -> Result<Shape> {
        let context = self.context();
        let manifest = open_manifest(context, &parse_either(&context.server.root()?)?)?;
        Ok(Shape {
            capacity: manifest.capacity,
            block_size: self.block_size,
            layout: manifest.layout.kind(),
        })
    }

    /// The instance's source of the time.
    pub fn clock(&self) -> &Clock {
        &self.context().settings.clock
    }

    /// The capacity that the storage knows of. That of a vault which grows is its present step.
    pub fn present_capacity(&self) -> Result<u64> {
        self.running(|engine| Ok(engine.size().capacity))
    }

    /// The instance's source of fresh secrets.
    pub fn entropy(&self) -> &Entropy {
        &self.context().settings.entropy
    }

    /// Reads, changes and writes a batch of blocks in one atomic, durable step.
    ///
    /// The batch is the first `at_least` of `ids`, and as many more as are cheap to add. `act`
    /// must not use the vault. If it fails, or its writes do not fit, nothing changes. It runs again
    /// if another instance took this one for dead, and only its last run counts.
    pub fn access<'v, T>(
        &self,
        ids: &[BlockId],
        at_least: usize,
        act: impl FnMut(&mut Batch<'_, 'v>) -> Result<T>,
    ) -> Result<T> {
        self.confirmed(self.access_unconfirmed(ids, at_least, act))
    }

    /// Makes all accesses so far part of this machine's durable head, and then gives `outcome`.
    /// That is done after reads and refusals too, or the delay would tell them from writes.
    pub(crate) fn confirmed<T>(&self, outcome: Result<T>) -> Result<T> {
        let confirmed = self.context().heads.confirm();
        outcome.and_then(|value| confirmed.map(|()| value))
    }

    /// [`Vault::access`] with one sync less, for a step whose writes are promised to nobody yet.
    /// They are durable on the storage, but only the next access makes their loss detectable.
    pub fn access_unconfirmed<'v, T>(
        &self,
        ids: &[BlockId],
        at_least: usize,
        act: impl FnMut(&mut Batch<'_, 'v>) -> Result<T>,
    ) -> Result<T> {
        self.access_posting(ids, at_least, Posting::AtOnce, act)
    }

    pub(crate) fn access_posting<'v, T>(
        &self,
        ids: &[BlockId],
        at_least: usize,
        posting: Posting,
        mut act: impl FnMut(&mut Batch<'_, 'v>) -> Result<T>,
    ) -> Result<T> {
        if !(1..=ids.len()).contains(&at_least) {
            return Err(Error::invalid("an access needs at least one block"));
        }
        self.rebuild_if_outgrown()?;
        self.running(|engine| engine.access(ids, at_least, posting, &mut act))
    }

    /// An outgrown vault still works, so a rebuild that fails for want of room or memory, or is broken off by another
    /// instance, is left to a later one.
    fn rebuild_if_outgrown(&self) -> Result<()> {
        let outgrown_at = self.running(|engine| Ok(engine.outgrown_at()))?;
        if outgrown_at.is_none_or(|at| self.rebuild_tried_at.swap(at, Relaxed) == at) {
            return Ok(());
        }
        let stored = self.running(|engine| Ok(engine.size().bytes))?;
        if self.free_bytes().is_some_and(|free| free < 2 * stored) {
            (self.context().settings.notify)(
                "the vault has grown so far that it should be rebuilt, for which its disk needs \
                 twice its size free",
            );
            return Ok(());
        }
        match self.exclusively(Engine::rebuild_if_outgrown) {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Full | ErrorKind::InvalidInput | ErrorKind::Unreachable
                ) =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Takes in what the other instances have done. It makes no access.
    pub fn refresh(&self) -> Result<()> {
        self.running(Engine::catch_up)
    }

    /// Downloads now what the first access would: the logs and the indexes.
    pub fn warm_up(&self) -> Result<()> {
        self.running(Engine::preload)
    }

    /// Whether other instances work at the same time as this one, and not one after another.
    pub fn is_shared(&self) -> bool {
        self.context().mode != Mode::Exclusive
    }

    /// The round trips that batches have waited for, each counted for every batch that it served.
    pub fn round_trips(&self) -> u64 {
        self.context().round_trips.load(Relaxed)
    }

    /// The bytes that this instance's copies and waiting records take on this machine's disk.
    pub fn cache_bytes(&self) -> u64 {
        self.context().disk_cache.bytes()
    }

    /// Where this machine may keep more files for this vault.
    pub fn local_cache(&self) -> Option<LocalCache> {
        let Context { settings, id, keychain, .. } = self.context();
        let folder = settings.cache_folder.as_ref()?.join(id.to_string()).join("backups");
        Some(LocalCache { folder, key: keychain.latest_master().derive("local cache", &[]) })
    }

    /// How many accesses this instance has made.
    pub fn accesses(&self) -> u64 {
        self.context().accesses.load(Relaxed)
    }

    /// The most blocks in one atomic update, and how many the next can have at no extra cost.
    pub fn room(&self) -> Result<(u64, u64)> {
        self.running(|engine| Ok(engine.room()))
    }

    /// After so many accesses, the runs of the last bulk load are gone. A benchmark starts only then.
    pub fn settling_accesses(&self) -> Result<u64> {
        self.running(|engine| {
            let (_, StoredLayout::Partitions(stored)) = engine.layout() else { return Ok(0) };
            let ends =
                stored.partitions.iter().map(|partition| partition.cycle.end() - stored.start);
            Ok(ends.max().unwrap_or_default())
        })
    }

    /// The blocks in use, and the most that there may be.
    pub fn usage(&self) -> Result<(u64, u64)> {
        self.running(|engine| Ok(engine.usage()))
    }

    /// How many more bytes the storage can take, if it tells.
    pub fn free_bytes(&self) -> Option<u64> {
        self.context().server.free_bytes()
    }

    /// Whether the capacity rises by itself.
    pub fn grows(&self) -> bool {
        self.grows
    }

    /// Whether no other instance has the vault open.
    pub fn is_alone(&self) -> Result<bool> {
        self.running(|_| Ok(self.context().server.is_alone()))
    }

    /// Adds blocks by rebuilding the vault, all or none. The storage sees how many.
    pub fn load(&self, load: Load<'_>) -> Result<()> {
        self.load_padded(load, 0)
    }

    /// [`Vault::load`], for which the storage sees `padded` blocks if that is more.
    pub fn load_padded(&self, load: Load<'_>, padded: u64) -> Result<()> {
        let next =
            &mut |value: &mut Vec<u8>| (load.next)(value).map(|id| self.context().key_of(&id));
        self.load_keyed(KeyedLoad { count: load.count, next }, padded)
    }

    pub(crate) fn load_keyed(&self, mut load: KeyedLoad<'_>, padded: u64) -> Result<()> {
        self.exclusively(|engine| engine.load(&mut load, padded))
    }

    /// Whether no access and no load was ever made. A bulk load then shows nothing, since the first
    /// accesses can only be writes.
    pub fn is_unused(&self) -> Result<bool> {
        self.running(|engine| Ok(engine.is_unused()))
    }

    /// Lets a vault that grows by itself take the step for `added` more blocks now. A caller that pads its
    /// writes passes the padded count, so that the step does not show the real one.
    pub fn make_room(&self, added: u64) -> Result<()> {
        if self.running(|engine| Ok(engine.capacity_for(added)))?.is_none() {
            return Ok(());
        }
        self.exclusively(|engine| {
            engine.catch_up()?;
            engine.capacity_for(added).map_or(Ok(()), |capacity| engine.raise_capacity(capacity))
        })
    }

    /// Raises the capacity to so many blocks.
    pub fn grow(&self, capacity: u64) -> Result<()> {
        self.exclusively(|engine| engine.grow(capacity))
    }

    /// Takes the stored state as the true one, unless it is from before a change of members or keys that
    /// this machine has seen.
    pub fn accept_rollback(&self) -> Result<()> {
        self.at_rest(|context| Engine::open_rolled_back(context, context.heads.roster()?)?.close())
    }

    /// Takes the stored state as the true one, even if that lets a revoked member back in.
    pub fn accept_rollback_of_keys(&self) -> Result<()> {
        self.at_rest(|context| Engine::open_rolled_back(context, None)?.close())
    }

    /// Does the merging that is due and gives up the store's lock. The next use takes it again.
    pub fn rest(&self) -> Result<()> {
        self.supervisor.rest()
    }

    pub(crate) fn context(&self) -> &Context {
        self.supervisor.context()
    }

    /// Runs `act` on an engine, beside other threads.
    pub(crate) fn running<T>(&self, act: impl FnMut(&Engine) -> Result<T>) -> Result<T> {
        self.supervisor.with_engine(act)
    }

    /// See [`Supervisor::if_running`].
    pub(crate) fn if_running<T>(&self, act: impl FnOnce(&Engine) -> T) -> Option<T> {
        self.supervisor.if_running(act)
    }

    /// Runs `act` on an engine that no other thread is using, and confirms its outcome.
    pub(crate) fn exclusively<T>(
        &self,
        mut act: impl FnMut(&mut Engine) -> Result<T>,
    ) -> Result<T> {
        self.supervisor.with_engine_alone(|engine| self.confirmed(act(engine)))
    }

    /// Runs `act` with the store's lock, and with no engine to change the storage.
    pub(crate) fn at_rest<T>(&self, act: impl FnOnce(&Arc<Context>) -> Result<T>) -> Result<T> {
        self.supervisor.without_engine(act)
    }
}
