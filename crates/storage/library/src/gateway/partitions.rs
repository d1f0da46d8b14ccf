//! The master's blocks in a vault with the partitioned layout, of which the gateway is the one client.
//!
//! Every read is an access of its own, also if another reader wants the same block, and the vault answers
//! accesses in their order. The vault holds every block of the master under its number, padding included. So an
//! update is as many writes as the store has seen appended.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use veilram_crypto::{Entropy, Key, PasswordCost};
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::{Prefixed, Store};
use veilram_vault::server::{LocalServer, VaultServer};
use veilram_vault::{
    BlockId, FolderHeadStore, LayoutName, Load, MemoryHeadStore, Op, Secret, Settings, Shape,
    ShapeRequest, Vault,
};

use super::budget::Resources;
use super::shuffle::Progress;
use crate::folder::PartitionsFolder;
use crate::format::{FolderId, PartitionsRecord, VERSION, WORK};
use crate::master::Master;
use crate::slots::explain_missing;

/// About so many blocks move for each read. That grows slowly with the collection.
pub(super) const BLOCKS_PER_READ: u64 = 20;
/// An access takes up to so many bytes of a fetch or an update.
const BATCH_BYTES: usize = 1 << 20;
const LEAST_CAPACITY: u64 = 256;

/// Where a set of partitions lies.
pub(crate) struct Site {
    pub store: Arc<dyn Store>,
    pub id: FolderId,
    /// Without it, the key, the head and the cache stay in memory.
    pub local: Option<PartitionsFolder>,
}

pub(crate) struct Partitions {
    pub site: Site,
    /// It is `None` once it is closed.
    vault: RwLock<Option<Vault>>,
    record: Mutex<PartitionsRecord>,
    block_size: usize,
    /// The damage that has stopped it for good.
    loss: Mutex<Option<Error>>,
}

fn id_of(block: u64) -> BlockId {
    let mut id = BlockId::default();
    id[..8].copy_from_slice(&block.to_le_bytes());
    id
}

/// The bases are padded to the capacity, so it stays close to the blocks.
fn capacity_for(blocks: u64) -> u64 {
    (blocks + blocks / 64).clamp(LEAST_CAPACITY, Shape::MAX_CAPACITY)
}

/// Returns the shape of partitions for a master, or why they do not fit.
pub(super) fn shape_for(master: &Master, resources: Resources) -> Result<Shape> {
    let block_size = master.size as u64;
    // Beside a folder the cache holds no copy of a round's logs, but only the blocks that wait for
    // their eviction. Those are under three quarters of a round.
    let round = match master.store.is_shared() {
        true => resources.cache,
        false => resources.cache.saturating_add(resources.cache / 3),
    };
    let request = ShapeRequest {
        layout: Some(LayoutName::Partitions),
        capacity: Some(capacity_for(master.count) * block_size),
        block_size: Some(block_size),
        cache: Some(round),
    };
    request.resolve(0, resources.ram).map_err(|error| match error.remedy() {
        Some(veilram_error::Remedy::RaiseRam { mebibytes }) => {
            Error::invalid(format!("this collection needs --ram {mebibytes}MiB or more"))
        }
        _ => error,
    })
}

impl Site {
    pub(super) fn server(&self) -> Result<Arc<dyn VaultServer>> {
        LocalServer::over(Prefixed::wrap(self.store.clone(), format!("{WORK}/{}", self.id)))
    }

    pub(super) fn settings(&self, ram: u64) -> Result<Settings> {
        let mut settings = match &self.local {
            Some(local) => Settings::new(Arc::new(FolderHeadStore::new(&local.path)))?,
            None => Settings::new(Arc::new(MemoryHeadStore::default()))?,
        };
        settings.ram = ram;
        settings.paces_work = true;
        settings.cache_folder = self.local.as_ref().map(|local| local.path.join("cache"));
        // The password is a random key, so stretching it would add nothing.
        settings.password_cost = PasswordCost::MINIMAL;
        Ok(settings)
    }

    /// Opens the vault that a record names.
    pub fn open(&self, record: &PartitionsRecord, ram: u64) -> Result<Vault> {
        Vault::open(self.server()?, Secret::Password(record.key.expose()), self.settings(ram)?)
    }
}

impl Partitions {
    /// Loads the whole master into a new vault, under a new key and so under new labels.
    pub(super) fn build(
        site: Site,
        master: &Master,
        shape: Shape,
        settings: Settings,
        progress: Progress,
    ) -> Result<Self> {
        let key = Key::from_bytes(Entropy::bytes(&settings.entropy));
        let vault = Vault::create(site.server()?, key.expose(), shape, settings)?;
        let mut blocks = master.blocks_from(0);
        let mut done = 0;
        let mut next = |value: &mut Vec<u8>| {
            value.extend_from_slice(blocks.next()?);
            done += 1;
            progress(done * master.size as u64, master.count * master.size as u64)?;
            Ok(id_of(done - 1))
        };
        vault.load(Load { count: master.count, next: &mut next })?;
        let (volume, head_file) = Default::default();
        let record =
            PartitionsRecord { version: VERSION, key, loaded: master.count, volume, head_file };
        let built = Self::new(site, vault, record);
        built.note_copied(master).map(|()| built)
    }

    /// Carries on with the partitions of an earlier start.
    pub(super) fn resume(site: Site, record: PartitionsRecord, ram: u64) -> Result<Self> {
        let vault = site.open(&record, ram)?;
        vault.warm_up()?;
        Ok(Self::new(site, vault, record))
    }

    fn new(site: Site, vault: Vault, record: PartitionsRecord) -> Self {
        let block_size = vault.block_size();
        let vault = RwLock::new(Some(vault));
        Self { site, vault, record: Mutex::new(record), block_size, loss: Mutex::default() }
    }

    fn note_copied(&self, master: &Master) -> Result<()> {
        let mut record = self.record.lock();
        let volume =
            master.volumes.last().map(|volume| volume.id().to_string()).unwrap_or_default();
        let copied = PartitionsRecord { volume, ..record.clone() };
        self.site.local.iter().try_for_each(|local| local.save(&copied))?;
        *record = copied;
        Ok(())
    }

    /// Returns how many of the master's blocks a vault with this record holds, if it can take the rest. One
    /// that has doubled is better built anew, with more partitions.
    pub(super) fn held_of(record: &PartitionsRecord, master: &Master) -> Option<u64> {
        let end = master.end_of(FolderId::parse(&record.volume)?)?;
        (master.count <= 2 * record.loaded.max(LEAST_CAPACITY)).then_some(end)
    }

    /// Copies in the volumes that it lacks, while reads go on. Returns false if it has to be built anew.
    pub(super) fn extend(&self, master: &Master, progress: Progress) -> Result<bool> {
        let first = Self::held_of(&self.record.lock(), master).filter(|_| self.loss().is_none());
        let Some(first) = first else { return Ok(false) };
        if first == master.count {
            return Ok(true);
        }
        self.with_vault(|vault| match vault.usage()? {
            (_, capacity) if capacity < master.count => vault.grow(capacity_for(master.count)),
            _ => Ok(()),
        })?;
        let mut blocks = master.blocks_from(first);
        let size = master.size as u64;
        for start in (first..master.count).step_by(self.batch()) {
            let numbers = start..master.count.min(start + self.batch() as u64);
            let values = numbers.clone().map(|_| Ok(blocks.next()?.to_vec()));
            let values = values.collect::<Result<Vec<_>>>()?;
            let write = |(number, value)| Op::Write(id_of(number), value);
            let ops: Vec<_> = numbers.zip(values.iter().map(Vec::as_slice)).map(write).collect();
            self.with_vault(|vault| vault.batch(&ops))?;
            progress((start - first) * size, (master.count - first) * size)?;
        }
        self.note_copied(master).map(|()| true)
    }

    /// Returns how many blocks one access should take.
    pub(super) fn batch(&self) -> usize {
        (BATCH_BYTES / self.block_size).clamp(1, 64)
    }

    /// Reads blocks. Returns `None` if these partitions are closed.
    pub(super) fn read(&self, blocks: &[u32]) -> Result<Option<Vec<Vec<u8>>>> {
        let ids: Vec<_> = blocks.iter().map(|&block| id_of(block.into())).collect();
        self.with_vault(|vault| {
            let values: Option<_> = vault.read_many(&ids)?.into_iter().collect();
            values.ok_or_else(|| Error::tampered("the library's partitions lack a block"))
        })
    }

    /// Runs `act`, unless the vault is closed. Damage stops the vault for good, since the store might learn from
    /// which later reads fail.
    pub(super) fn with_vault<T>(&self, act: impl FnOnce(&Vault) -> Result<T>) -> Result<Option<T>> {
        let vault = self.vault.read();
        self.loss().map_or(Ok(()), Err)?;
        vault.as_ref().map(act).transpose().map_err(|error| match error.kind() {
            ErrorKind::Tampered | ErrorKind::NotFound => {
                let error = explain_missing(&*self.site.store, Error::not_found(error.to_string()));
                // If this fails, the next start meets the damage again.
                let _ = self.site.local.as_ref().map(PartitionsFolder::give_up);
                self.loss.lock().get_or_insert(error).clone()
            }
            _ => error,
        })
    }

    pub(super) fn loss(&self) -> Option<Error> {
        self.loss.lock().clone()
    }

    /// Lets no further read in, and waits for those under way.
    pub(super) fn close(&self) {
        self.vault.write().take();
    }
}
