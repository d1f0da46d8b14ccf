//! Reading the whole vault once, in the order of the storage. For much data that is far cheaper than an
//! access for each block. It writes nothing there, uses no slot up, and shows no more than a check.
//!
//! Every record goes into a sealed scratch file, wanted or not, and padding is written like records. So
//! neither what is read nor its pace depends on what the caller is after. The caller then follows
//! pointers there, unseen.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::Mutex;
use veilram_crypto::{Key, TAG_SIZE, nonce};
use veilram_error::{Error, ErrorKind, Result};
use veilram_system::machine::check_memory;

use crate::checkpoint::StoredRoot;
use crate::context::{Context, Epoch};
use crate::disk_cache::SCRATCH_SHARE;
use crate::geometry::Geometry;
use crate::history::KnownHeads;
use crate::layout::{KeyedLoad, Load};
use crate::layouts;
use crate::log::{Kind, Source};
use crate::numbers::QueryNumber;
use crate::record::{self, BlockId, BlockKey, Record};
use crate::survey::{from_the_root, prune_copies};
use crate::vault::Vault;
use crate::walk::Walk;

/// Other instances may delete the runs under a scan. It starts over only so often.
const ATTEMPTS: u32 = 3;
/// About what the list of all blocks takes for each, while it grows.
const BYTES_PER_BLOCK: u64 = 128;
/// The kinds of cell in the scratch file, as the first word of their nonce.
const RECORD: u64 = 0;
const PADDING: u64 = 1;

/// All blocks of a vault, as they were at one moment.
pub struct Scanned {
    pub(crate) context: Arc<Context>,
    block_size: u64,
    file: File,
    key: Key,
    cell_size: usize,
    /// The newest record of each key.
    blocks: HashMap<BlockKey, Newest>,
    /// The cells that hold records, and all that were ever written.
    cells: u64,
    written: u64,
}

#[derive(Clone, Copy)]
struct Newest {
    version: QueryNumber,
    /// This is `None` for a tombstone.
    cell: Option<u64>,
}

/// Why a scan could not be made. Ordinary accesses still work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoScan {
    /// This machine's disk has no room for the scratch file.
    NoRoom {
        /// So much has to be free.
        bytes: u64,
    },
    /// This machine lacks the memory for the list of all blocks.
    NoMemory {
        /// About so much is needed.
        bytes: u64,
    },
    /// Other instances kept replacing the runs.
    Busy,
}

impl Vault {
    /// Returns the number of accesses that moves as much as a scan, unless there is no room for one within
    /// the memory budget. It follows from public sizes alone.
    pub fn accesses_worth_a_scan(&self) -> Result<Option<u64>> {
        let context = self.context();
        let size = self.running(|engine| Ok(engine.size()))?;
        let budget = Some(context.settings.ram);
        let room = check_room(context, size.geometry, size.bytes, size.capacity, budget);
        let slots = size.bytes / size.geometry.slot_size() as u64;
        Ok(room.ok().map(|()| slots / size.blocks_per_access))
    }

    /// Reads and verifies all of the vault. `progress` hears the bytes done and in all. It takes as much
    /// memory as it has to, if the machine has that.
    pub fn scan(&self, progress: &mut dyn FnMut(u64, u64)) -> Result<Result<Scanned, NoScan>> {
        self.at_rest(|context| {
            let mut attempts = 0..ATTEMPTS;
            from_the_root(context, |known, root| match attempts.next() {
                Some(_) => Scanned::take(context, known, &root, progress),
                None => Ok(Err(NoScan::Busy)),
            })
        })
    }

    /// Adds the blocks of another vault, of which this one was made as a copy, and those of `more`,
    /// all or none. The storage sees `padded` blocks.
    pub fn load_copy(&self, source: &Scanned, more: Load<'_>, padded: u64) -> Result<()> {
        let context = self.context();
        if context.block_key.expose() != source.context.block_key.expose() {
            return Err(Error::invalid("this vault was not made as a copy of that one"));
        }
        let mut cells = source.live_cells().into_iter();
        let count = cells.len() as u64 + more.count;
        let mut next = |value: &mut Vec<u8>| match cells.next() {
            Some((cell, key)) => source.read(cell).map(|bytes| *value = bytes).map(|()| key),
            None => (more.next)(value).map(|id| context.key_of(&id)),
        };
        self.load_keyed(KeyedLoad { count, next: &mut next }, padded)
    }
}

/// Judges a scan of so many stored bytes by the most blocks that can be among them.
fn check_room(
    context: &Context,
    geometry: Geometry,
    stored: u64,
    capacity: u64,
    budget: Option<u64>,
) -> Result<(), NoScan> {
    let cell_size = geometry.slot_size() as u64;
    let blocks = capacity.min(stored / cell_size);
    let memory = blocks * BYTES_PER_BLOCK;
    if blocks * cell_size > context.disk_cache.scratch_room() {
        return Err(NoScan::NoRoom { bytes: SCRATCH_SHARE * blocks * cell_size });
    }
    match budget.map_or_else(|| check_memory(memory as f64).is_ok(), |budget| memory <= budget) {
        true => Ok(()),
        false => Err(NoScan::NoMemory { bytes: memory }),
    }
}

impl Scanned {
    pub(crate) fn new(context: &Arc<Context>, geometry: Geometry, file: File) -> Self {
        Self {
            context: context.clone(),
            block_size: geometry.block_size,
            file,
            key: Key::from_bytes(context.settings.entropy.bytes()),
            cell_size: geometry.slot_size(),
            blocks: HashMap::new(),
            cells: 0,
            written: 0,
        }
    }

    pub(crate) fn forget(&mut self, key: BlockKey) {
        self.blocks.remove(&key);
    }

    fn take(
        context: &Arc<Context>,
        known: &KnownHeads<'_>,
        root: &StoredRoot,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Result<Self, NoScan>> {
        let manifest = &root.manifest;
        let epoch = Epoch::new(context, &manifest.keys.master, manifest.epoch, manifest.geometry);
        let mut layout = layouts::open(&epoch, manifest);
        let total = layout.stored_bytes();
        let room = check_room(context, manifest.geometry, total, manifest.capacity, None);
        let file = match room
            .and_then(|()| context.disk_cache.scratch_file().ok_or(NoScan::NoRoom { bytes: 0 }))
        {
            Ok(file) => file,
            Err(cause) => return Ok(Err(cause)),
        };
        let mut scanned = Self::new(context, manifest.geometry, file);
        let mut buffer = Vec::new();
        let result_size = manifest.geometry.result_size();
        let walk = Walk::through(&epoch, manifest, Some(known), Source::Copies, |entry| {
            let Kind::Result { .. } = entry.kind else { return Ok(()) };
            let records: Vec<_> = record::in_results(entry.payload, result_size).collect();
            scanned.add(&records, entry.payload.len() / result_size, &mut buffer)
        })?;
        // This is worth a try, but reading must work on a full or read-only disk too.
        let _ = walk.make_durable(&epoch);
        prune_copies(context, manifest);
        let shared = Mutex::new((scanned, buffer));
        let take = |records: &[Record<'_>], slots: usize| {
            let (scanned, buffer) = &mut *shared.lock();
            scanned.add(records, slots, buffer)
        };
        let mut done = 0;
        layout.scan(manifest.tick_start, &take, &mut |bytes| {
            done += bytes;
            progress(done, total);
        })?;
        let (scanned, _) = shared.into_inner();
        if scanned.count() != walk.end.live_blocks {
            return Err(Error::other("a scan has not found as many blocks as the log counts"));
        }
        Ok(Ok(scanned))
    }

    /// Writes as many cells as there were `slots`, with the records first. The next call writes over the
    /// padding.
    pub(crate) fn add(
        &mut self,
        records: &[Record<'_>],
        slots: usize,
        buffer: &mut Vec<u8>,
    ) -> Result<()> {
        buffer.resize(slots * self.cell_size, 0);
        for (number, cell) in (0..).zip(buffer.chunks_exact_mut(self.cell_size)) {
            let position = match records.get(number as usize) {
                Some(record) => {
                    cell[..self.cell_size - TAG_SIZE].copy_from_slice(record.bytes());
                    [RECORD, self.cells + number]
                }
                None => {
                    cell.fill(0);
                    [PADDING, self.written + number]
                }
            };
            self.key.seal(&nonce(position), &[], cell);
        }
        (self.file.write_all_at(buffer, self.cells * self.cell_size as u64))
            .map_err(|cause| Error::io("cannot write a scratch file", cause))?;
        for (cell, record) in (self.cells..).zip(records) {
            let new = Newest { version: record.version(), cell: record.value().map(|_| cell) };
            let newest = self.blocks.entry(record.key()).or_insert(new);
            if newest.version < new.version {
                *newest = new;
            }
        }
        self.cells += records.len() as u64;
        self.written += slots as u64;
        Ok(())
    }

    fn read(&self, cell: u64) -> Result<Vec<u8>> {
        let mut sealed = vec![0; self.cell_size];
        (self.file.read_exact_at(&mut sealed, cell * self.cell_size as u64))
            .map_err(|cause| Error::io("cannot read a scratch file", cause))?;
        let record = self.key.open(&nonce([RECORD, cell]), &[], &mut sealed).ok();
        let value = record.and_then(Record::parse).and_then(Record::value);
        let damaged = "this machine's cache was damaged; the vault is whole, so try again";
        value.map(<[u8]>::to_vec).ok_or_else(|| Error::new(ErrorKind::Other, damaged))
    }

    /// Returns the cell and the key of each block, in the order of the file.
    fn live_cells(&self) -> Vec<(u64, BlockKey)> {
        let mut cells: Vec<_> =
            self.blocks.iter().filter_map(|(&key, newest)| Some((newest.cell?, key))).collect();
        cells.sort_unstable();
        cells
    }

    /// The most bytes in one block.
    pub fn block_size(&self) -> u64 {
        self.block_size
    }

    /// How many blocks there are.
    pub fn count(&self) -> u64 {
        self.blocks.values().filter(|newest| newest.cell.is_some()).count() as u64
    }

    /// Whether the block is there.
    pub fn contains(&self, id: &BlockId) -> bool {
        self.blocks.get(&self.context.key_of(id)).is_some_and(|newest| newest.cell.is_some())
    }

    /// The block, unless it is absent.
    pub fn get(&self, id: &BlockId) -> Result<Option<Vec<u8>>> {
        let newest = self.blocks.get(&self.context.key_of(id));
        newest.and_then(|newest| newest.cell).map(|cell| self.read(cell)).transpose()
    }

    /// Gives `visit` the blocks that name themselves: those for which `id_of` gives their own id.
    pub fn find(
        &self,
        id_of: impl Fn(&[u8]) -> Option<BlockId>,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.live_cells().into_iter().try_for_each(|(cell, key)| {
            let value = self.read(cell)?;
            let is_its_own = id_of(&value).is_some_and(|id| self.context.key_of(&id) == key);
            if is_its_own { visit(&value) } else { Ok(()) }
        })
    }

    /// Returns a view of the same blocks that lacks those with these ids.
    pub fn without(&self, ids: &[BlockId]) -> Result<Self> {
        let keys: HashSet<_> = ids.iter().map(|id| self.context.key_of(id)).collect();
        let kept = self.blocks.iter().filter(|(key, _)| !keys.contains(key));
        let file = self.file.try_clone().map_err(|cause| Error::io("cannot open a file", cause))?;
        Ok(Self {
            context: self.context.clone(),
            file,
            key: self.key.clone(),
            blocks: kept.map(|(&key, &newest)| (key, newest)).collect(),
            ..*self
        })
    }

    /// The length of the longest value.
    pub fn longest_value(&self) -> Result<u64> {
        let mut cells = self.live_cells().into_iter();
        cells.try_fold(0, |longest, (cell, _)| Ok(longest.max(self.read(cell)?.len() as u64)))
    }
}
