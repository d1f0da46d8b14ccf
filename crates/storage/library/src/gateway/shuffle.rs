//! Building arrays from the master with the Melbourne shuffle (sections 4.3 and 4.4).
//!
//! Whole blocks would fill its cells so thinly that padding took most of the traffic. So the blocks
//! are cut into *stripes*, and each stripe is shuffled on its own, by the same permutation. A *tile*
//! is one stripe of one *group* of neighbouring blocks. Every request follows from the sizes alone.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use veilram_crypto::{Entropy, Key, Stream};
use veilram_error::Result;
use veilram_shuffle::{Input, Piece, Plan, Scratch, Shuffle};
use veilram_store::{Read, Store};

use super::array::Array;
use super::budget::{Budget, returnable};
use super::crew::share_out;
use crate::slots::{Slots, explain_missing};

/// Thinner stripes would make too many requests. They go through several columns instead.
const MIN_WIDTH: u64 = 512;
const MAX_GROUP_BYTES: u64 = 16 << 20;
const TILE_OBJECT_BYTES: u64 = 2 << 20;
/// A record is its new position, and its part of the block.
const POSITION: usize = 4;

#[derive(Clone, Copy)]
struct Geometry {
    /// Of a stripe, in bytes.
    width: usize,
    stripes: u64,
    /// The blocks in a group.
    group: u64,
    column_groups: u64,
    column_bits: u32,
}

impl Geometry {
    /// `memory` is each thread's.
    fn new(slots: u64, block_size: u64, memory: u64) -> Self {
        // A record also costs its position, and a reference to it.
        let (usable, overhead) = (memory * 3 / 4, POSITION as u64 + 16);
        let widest = (usable / slots).saturating_sub(overhead).max(MIN_WIDTH).min(block_size);
        let stripes = block_size.div_ceil(widest);
        let width = block_size.div_ceil(stripes);
        let columns = (slots * (width + overhead)).div_ceil(usable).next_power_of_two();
        let largest_group = ((memory / 2).min(MAX_GROUP_BYTES) / block_size).max(1);
        let column_groups = slots.div_ceil(columns).div_ceil(largest_group);
        let group = slots.div_ceil(columns * column_groups);
        Self { width: width as usize, stripes, group, column_groups, column_bits: columns.ilog2() }
    }

    fn groups(self) -> u64 {
        self.column_groups << self.column_bits
    }

    fn slots(self) -> u64 {
        self.groups() * self.group
    }

    fn blocks_of(self, group: u64) -> Range<u64> {
        group * self.group..(group + 1) * self.group
    }
}

struct Cells<'a>(&'a dyn Store, String);

impl Cells<'_> {
    fn name(&self, piece: Piece) -> String {
        format!("{}/{}-{}", self.1, piece.step, piece.part)
    }
}

impl Scratch for Cells<'_> {
    fn put(&self, piece: Piece, bytes: &[u8]) -> Result<()> {
        self.0.put(&self.name(piece), bytes)
    }

    fn get(&self, piece: Piece, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.0
            .read(&mut [Read { name: self.name(piece), offset, buffer }])
            .map_err(|error| explain_missing(self.0, error))
    }
}

/// A thread's two buffers: a large one, and one for a few objects.
type Buffers = (Vec<u8>, Vec<u8>);

pub(super) struct Builder<'a> {
    master: &'a Slots,
    folder: &'a str,
    budget: Budget,
    geometry: Geometry,
    entropy: &'a Entropy,
    progress: &'a (dyn Fn(u64, u64) -> Result<()> + Sync),
    done: AtomicU64,
}

impl<'a> Builder<'a> {
    /// Works below `folder`, in `memory` bytes. `progress` is told bytes done and bytes in all.
    pub fn new(
        master: &'a Slots,
        folder: &'a str,
        (budget, memory): (Budget, u64),
        entropy: &'a Entropy,
        progress: &'a (dyn Fn(u64, u64) -> Result<()> + Sync),
    ) -> Self {
        // Fewer threads have wider stripes, and so make fewer requests.
        let budget = Budget { threads: budget.threads.div_ceil(2), ..budget };
        let geometry =
            Geometry::new(budget.slots, budget.block_size as u64, memory / budget.threads as u64);
        Self { master, folder, budget, geometry, entropy, progress, done: AtomicU64::new(0) }
    }

    /// Two independent arrays, in the folders `0` and `1`.
    pub fn run(&self) -> Result<[Array; 2]> {
        let (tiles, store) = (self.cut()?, self.store());
        let build = |name| {
            let count = self.geometry.slots() as u32;
            let positions = Stream::new(&self.key(), 0).permutation(count, count);
            let shuffled = self.shuffle(&tiles, &positions)?;
            let slots = self.join(&shuffled, name)?;
            store.delete(&shuffled.folder).map(|()| Array::new(slots, positions, Vec::new()))
        };
        let arrays = [build("0")?, build("1")?];
        store.delete(&tiles.folder).map(|()| arrays)
    }

    /// Takes the room for the first refresh, which would else be the slowest by far.
    pub fn reserve(&self, like: &Slots) -> Result<()> {
        let spare = self.slots("2", like.size, like.count, like.run, like.per_object);
        let zeros = vec![0; like.per_object as usize * like.sealed_size()];
        spare.objects(0..spare.count).try_for_each(|object| {
            let size = (object.end - object.start) as usize * spare.sealed_size();
            self.store().put(&spare.name(object.start), &zeros[..size])
        })
    }

    fn store(&self) -> &Arc<dyn Store> {
        &self.master.store
    }

    fn key(&self) -> Key {
        Key::from_bytes(self.entropy.bytes())
    }

    fn slots(&self, name: &str, size: usize, count: u64, run: u64, per_object: u64) -> Slots {
        let (store, folder) = (self.store().clone(), format!("{}/{name}", self.folder));
        Slots { store, folder, key: self.key(), size, count, run, per_object }
    }

    fn tiles(&self, name: &str, run: u64) -> Slots {
        let Geometry { width, stripes, group, .. } = self.geometry;
        let size = group as usize * width;
        self.slots(
            name,
            size,
            self.geometry.groups() * stripes,
            run,
            (TILE_OBJECT_BYTES / size as u64).max(1),
        )
    }

    /// One of the five passes.
    fn pass(
        &self,
        count: u64,
        work: impl Fn(u64, &mut Buffers) -> Result<()> + Sync,
    ) -> Result<()> {
        let bytes = self.geometry.slots() * self.budget.block_size as u64;
        share_out(self.budget.threads, count, |number, buffers: &mut Buffers| {
            if buffers.0.capacity() == 0 {
                buffers.0 = returnable(0);
            }
            work(number, buffers)?;
            (self.progress)(self.done.fetch_add(bytes / count, Relaxed) + bytes / count, 5 * bytes)
        })
    }

    /// The master as tiles, by group and then by stripe.
    fn cut(&self) -> Result<Slots> {
        let (master, Geometry { width, stripes, .. }) = (self.master, self.geometry);
        let tiles = self.tiles("cut", stripes);
        self.pass(self.geometry.groups(), |group, (cut, blocks)| {
            let range = self.geometry.blocks_of(group);
            cut.resize(stripes as usize * tiles.sealed_size(), 0);
            if range.end > master.count {
                cut.fill(0);
            }
            for object in master.objects(range.start..range.end.min(master.count)) {
                blocks.resize((object.end - object.start) as usize * master.sealed_size(), 0);
                master.read(std::slice::from_ref(&object), blocks)?;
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

    /// The tiles in the new order, by stripe and then by group.
    fn shuffle(&self, cut: &Slots, positions: &[u32]) -> Result<Slots> {
        let Geometry { width, stripes, group, column_groups, column_bits } = self.geometry;
        let (shuffled, secret) = (self.tiles("shuffled", column_groups), self.key());
        // Every column gets exactly its share. That makes a cell's count hypergeometric, with a
        // lighter tail than the binomial one from which the plan takes its padding.
        let (per_column, record_size) = (column_groups * group, POSITION + width);
        let input = Input {
            record_size,
            rows: 1 << column_bits,
            row_records: per_column,
            records: self.geometry.slots(),
        };
        let plan = Plan::new(input, column_bits);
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
                    for (block, part) in self.geometry.blocks_of(group).zip(tile.chunks(width)) {
                        records.extend(positions[block as usize].to_le_bytes());
                        records.extend_from_slice(part);
                    }
                }
                Ok(())
            };
            let cells = Cells(&**self.store(), format!("{}/cells-{stripe}", self.folder));
            let key = secret.derive("library stripe", &stripe.to_le_bytes());
            let shuffle = Shuffle { plan: &plan, key: &key, scratch: &cells, route: &route };
            (0..plan.steps()).try_for_each(|step| shuffle.scatter(step, &mut rows, records))?;
            for column in 0..plan.columns() {
                shuffle.gather(column, &mut rows, records)?;
                let mut parts = vec![&[][..]; per_column as usize];
                for record in records.chunks(record_size) {
                    parts[(position(record) % per_column) as usize] = &record[POSITION..];
                }
                let (first, mut groups) = (
                    stripe * self.geometry.groups() + column * column_groups,
                    parts.chunks(group as usize),
                );
                for tiles in shuffled.objects(first..first + column_groups) {
                    object.clear();
                    for parts in groups.by_ref().take((tiles.end - tiles.start) as usize) {
                        parts.iter().for_each(|part| object.extend_from_slice(part));
                        object.resize(object.len() + shuffled.sealed_size() - shuffled.size, 0);
                    }
                    shuffled.write(tiles.start, object)?;
                }
            }
            if plan.steps() > 0 { self.store().delete(&cells.1) } else { Ok(()) }
        })?;
        Ok(shuffled)
    }

    /// Puts the blocks together again.
    fn join(&self, tiles: &Slots, name: &str) -> Result<Slots> {
        let (geometry, Budget { block_size, per_object, .. }) = (self.geometry, self.budget);
        let array = self.slots(name, block_size, geometry.slots(), geometry.group, per_object);
        self.pass(geometry.groups(), |group, (cut, blocks)| {
            let numbers = (0..geometry.stripes).map(|stripe| stripe * geometry.groups() + group);
            cut.resize(geometry.stripes as usize * tiles.sealed_size(), 0);
            tiles.read(&numbers.map(|tile| tile..tile + 1).collect::<Vec<_>>(), cut)?;
            for object in array.objects(geometry.blocks_of(group)) {
                blocks.resize((object.end - object.start) as usize * array.sealed_size(), 0);
                for (at, block) in
                    (object.start % geometry.group..).zip(blocks.chunks_mut(array.sealed_size()))
                {
                    for (part, tile) in block[..block_size]
                        .chunks_mut(geometry.width)
                        .zip(cut.chunks(tiles.sealed_size()))
                    {
                        part.copy_from_slice(&tile[at as usize * geometry.width..][..part.len()]);
                    }
                }
                array.write(object.start, blocks)?;
            }
            Ok(())
        })?;
        Ok(array)
    }
}
