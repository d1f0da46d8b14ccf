//! Building arrays from the master with the Melbourne shuffle (sections 4.3 and 4.4).
//!
//! The master is cut into tiles once (see `tiling`). For each of the two arrays, the tiles are then
//! shuffled and joined into blocks again. Every request follows from the sizes alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use veilram_crypto::{Entropy, Key, Stream};
use veilram_error::Result;
use veilram_shuffle::{Piece, Scratch, Shuffle, ShuffleInput, ShufflePlan};
use veilram_store::{BlobStore, Read};

use super::array::Array;
use super::budget::{MemoryBudget, returnable};
use super::tiling::{POSITION, Tiling};
use super::workers::for_each_in_order;
use crate::master::Master;
use crate::slots::{Slots, explain_missing};

const TILE_OBJECT_BYTES: u64 = 2 << 20;

/// A callback that is told the bytes done and the bytes in all. An error from it ends the shuffle.
pub(crate) type Progress<'a> = &'a (dyn Fn(u64, u64) -> Result<()> + Sync);

/// The store's folder for the cells of one stripe's shuffle.
struct Cells<'a> {
    store: &'a dyn BlobStore,
    folder: String,
}

impl Cells<'_> {
    fn name(&self, piece: Piece) -> String {
        format!("{}/{}-{}", self.folder, piece.step, piece.part)
    }
}

impl Scratch for Cells<'_> {
    fn put(&self, piece: Piece, bytes: &[u8]) -> Result<()> {
        self.store.put(&self.name(piece), bytes)
    }

    fn get(&self, piece: Piece, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.store
            .read(&mut [Read { name: self.name(piece), offset, buffer }])
            .map_err(|error| explain_missing(self.store, error))
    }
}

/// A thread's two buffers: a large one, and one for a few objects.
type Buffers = (Vec<u8>, Vec<u8>);

pub(super) struct ArrayBuilder<'a> {
    master: &'a Master,
    folder: &'a str,
    budget: MemoryBudget,
    tiling: Tiling,
    entropy: &'a Entropy,
    progress: Progress<'a>,
    done: AtomicU64,
}

impl<'a> ArrayBuilder<'a> {
    /// Prepares to work below `folder`, in `memory` bytes.
    pub fn new(
        master: &'a Master,
        folder: &'a str,
        (budget, memory): (MemoryBudget, u64),
        entropy: &'a Entropy,
        progress: Progress<'a>,
    ) -> Self {
        // Fewer threads have wider stripes, and so make fewer requests.
        let budget = MemoryBudget { threads: budget.threads.div_ceil(2), ..budget };
        let tiling =
            Tiling::new(budget.slots, budget.block_size as u64, memory / budget.threads as u64);
        Self { master, folder, budget, tiling, entropy, progress, done: AtomicU64::new(0) }
    }

    /// Builds two independently permuted arrays, in the folders `0` and `1`.
    pub fn run(&self) -> Result<[Array; 2]> {
        let tiles = self.cut()?;
        let store = self.store();
        let build = |name| {
            let count = self.tiling.slots() as u32;
            let positions = Stream::new(&self.key(), 0).permutation(count, count);
            let shuffled = self.shuffle(&tiles, &positions)?;
            let slots = self.join(&shuffled, name)?;
            store.delete(&shuffled.folder).map(|()| Array::new(slots, positions, Vec::new()))
        };
        let arrays = [build("0")?, build("1")?];
        store.delete(&tiles.folder).map(|()| arrays)
    }

    /// Writes zeros where the first refresh will write, which would else be the slowest by far.
    pub fn reserve(&self, like: &Slots) -> Result<()> {
        let spare = self.slots("2", like.size, like.count, like.run, like.per_object);
        let zeros = vec![0; like.per_object as usize * like.sealed_size()];
        spare.objects(0..spare.count).try_for_each(|object| {
            let size = (object.end - object.start) as usize * spare.sealed_size();
            self.store().put(&spare.name(object.start), &zeros[..size])
        })
    }

    fn store(&self) -> &Arc<dyn BlobStore> {
        &self.master.store
    }

    fn key(&self) -> Key {
        Key::from_bytes(self.entropy.bytes())
    }

    fn slots(&self, name: &str, size: usize, count: u64, run: u64, per_object: u64) -> Slots {
        let store = self.store().clone();
        let folder = format!("{}/{name}", self.folder);
        Slots { store, folder, key: self.key(), size, count, run, per_object }
    }

    fn tiles(&self, name: &str, run: u64) -> Slots {
        let Tiling { width, stripes, group, .. } = self.tiling;
        let size = group as usize * width;
        self.slots(
            name,
            size,
            self.tiling.groups() * stripes,
            run,
            (TILE_OBJECT_BYTES / size as u64).max(1),
        )
    }

    /// Runs one of the five passes: the cut, and a shuffle and a join for each array.
    fn pass(
        &self,
        count: u64,
        work: impl Fn(u64, &mut Buffers) -> Result<()> + Sync,
    ) -> Result<()> {
        let bytes = self.tiling.slots() * self.budget.block_size as u64;
        for_each_in_order(self.budget.threads, count, |number, buffers: &mut Buffers| {
            if buffers.0.capacity() == 0 {
                buffers.0 = returnable(0);
            }
            work(number, buffers)?;
            (self.progress)(self.done.fetch_add(bytes / count, Relaxed) + bytes / count, 5 * bytes)
        })
    }

    /// Copies the master into tiles, which are ordered by group and then by stripe.
    fn cut(&self) -> Result<Slots> {
        let master = self.master;
        let Tiling { width, stripes, .. } = self.tiling;
        let tiles = self.tiles("cut", stripes);
        self.pass(self.tiling.groups(), |group, (cut, blocks)| {
            let range = self.tiling.blocks_of(group);
            cut.resize(stripes as usize * tiles.sealed_size(), 0);
            if range.end > master.count {
                cut.fill(0);
            }
            for object in master.objects(range.start..range.end.min(master.count)) {
                master.read(&object, blocks)?;
                for (at, block) in
                    (object.start - range.start..).zip(blocks.chunks(master.sealed_size()))
                {
                    for (tile, part) in
                        cut.chunks_mut(tiles.sealed_size()).zip(block[..master.size].chunks(width))
                    {
                        tile[at as usize * width..][..part.len()].copy_from_slice(part);
                    }
                }
            }
            let place = |tile: u64| (tile - group * stripes) as usize * tiles.sealed_size();
            (tiles.objects(group * stripes..(group + 1) * stripes)).try_for_each(|object| {
                tiles.write(object.start, &mut cut[place(object.start)..place(object.end)])
            })
        })?;
        Ok(tiles)
    }

    /// Moves each stripe of each block to its new position. The new tiles are ordered by stripe and
    /// then by group.
    fn shuffle(&self, cut: &Slots, positions: &[u32]) -> Result<Slots> {
        let Tiling { width, stripes, group, column_groups, column_bits } = self.tiling;
        let shuffled = self.tiles("shuffled", column_groups);
        let secret = self.key();
        // Every column gets exactly its share. That makes a cell's count hypergeometric, with a
        // lighter tail than the binomial one from which the plan takes its padding.
        let per_column = column_groups * group;
        let record_size = POSITION + width;
        let input = ShuffleInput {
            record_size,
            rows: 1 << column_bits,
            row_records: per_column,
            records: self.tiling.slots(),
        };
        let plan = ShufflePlan::new(input, column_bits);
        let position = |record: &[u8]| {
            record.first_chunk().map_or(0, |&bytes| u64::from(u32::from_le_bytes(bytes)))
        };
        let route = |record: &[u8]| (position(record) / per_column).unbounded_shl(64 - column_bits);

        self.pass(stripes, |stripe, (records, object)| {
            let mut tile = vec![0; cut.sealed_size()];
            let mut rows = |row: u64, records: &mut Vec<u8>| {
                records.reserve_exact(per_column as usize * record_size);
                for group in row * column_groups..(row + 1) * column_groups {
                    let number = group * stripes + stripe;
                    cut.read(std::slice::from_ref(&(number..number + 1)), &mut tile)?;
                    for (block, part) in self.tiling.blocks_of(group).zip(tile.chunks(width)) {
                        records.extend(positions[block as usize].to_le_bytes());
                        records.extend_from_slice(part);
                    }
                }
                Ok(())
            };
            let cells =
                Cells { store: &**self.store(), folder: format!("{}/cells-{stripe}", self.folder) };
            let key = secret.derive("library stripe", &stripe.to_le_bytes());
            let shuffle = Shuffle { plan: &plan, key: &key, scratch: &cells, route: &route };
            (0..plan.steps()).try_for_each(|step| shuffle.scatter(step, &mut rows, records))?;
            for column in 0..plan.columns() {
                shuffle.gather(column, &mut rows, records)?;
                let mut parts = vec![&[][..]; per_column as usize];
                for record in records.chunks(record_size) {
                    parts[(position(record) % per_column) as usize] = &record[POSITION..];
                }
                let first = stripe * self.tiling.groups() + column * column_groups;
                let mut groups = parts.chunks(group as usize);
                for tiles in shuffled.objects(first..first + column_groups) {
                    object.clear();
                    for parts in groups.by_ref().take((tiles.end - tiles.start) as usize) {
                        parts.iter().for_each(|part| object.extend_from_slice(part));
                        object.resize(object.len() + shuffled.sealed_size() - shuffled.size, 0);
                    }
                    shuffled.write(tiles.start, object)?;
                }
            }
            if plan.steps() > 0 { self.store().delete(&cells.folder) } else { Ok(()) }
        })?;
        Ok(shuffled)
    }

    /// Puts the blocks together again from their stripes, as the array `name`.
    fn join(&self, tiles: &Slots, name: &str) -> Result<Slots> {
        let tiling = self.tiling;
        let MemoryBudget { block_size, per_object, .. } = self.budget;
        let array = self.slots(name, block_size, tiling.slots(), tiling.group, per_object);
        self.pass(tiling.groups(), |group, (cut, blocks)| {
            let numbers = (0..tiling.stripes).map(|stripe| stripe * tiling.groups() + group);
            cut.resize(tiling.stripes as usize * tiles.sealed_size(), 0);
            tiles.read(&numbers.map(|tile| tile..tile + 1).collect::<Vec<_>>(), cut)?;
            for object in array.objects(tiling.blocks_of(group)) {
                blocks.resize((object.end - object.start) as usize * array.sealed_size(), 0);
                for (at, block) in
                    (object.start % tiling.group..).zip(blocks.chunks_mut(array.sealed_size()))
                {
                    for (part, tile) in block[..block_size]
                        .chunks_mut(tiling.width)
                        .zip(cut.chunks(tiles.sealed_size()))
                    {
                        part.copy_from_slice(&tile[at as usize * tiling.width..][..part.len()]);
                    }
                }
                array.write(object.start, blocks)?;
            }
            Ok(())
        })?;
        Ok(array)
    }
}
