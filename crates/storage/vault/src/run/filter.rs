//! The remote filter, for a run whose index is too large to hold (section 5.5).
//!
//! A keyed hash sends each key to one *page*. A page is a Bloom filter over its keys, and a table
//! from short tags to slots. One read thus answers both of the paper's questions, whether the
//! block is here and where. Each query reads exactly one page: its key's while the block is still
//! sought, and otherwise one derived from the query number. A key is sought in a run at most once,
//! since the access leaves a newer record, so the storage sees independent uniform pages.
//!
//! Pages are built from the run's headers through the oblivious shuffle.

use veilram_crypto::tail::bin_room;
use veilram_crypto::{Key, TAG_SIZE, nonce};
use veilram_error::{Error, Result};
use veilram_shuffle::{Input, Plan, Shuffle};
use veilram_store::Traffic;

use super::header::{Entry, read_headers};
use super::{ENTRY_SIZE, PAGE, Run, RunSpec, overflow};
use crate::geometry::bits_to_split;
use crate::lanes::{Cells, Sink};
use crate::record::BlockKey;
use crate::server::{Fetch, Name, Object};

const MEAN_LOAD: u64 = 16;
/// A key sets one bit in each of these many stripes of 128 bits. A test computes the error rate.
const STRIPES: usize = 32;
const BLOOM_SIZE: usize = STRIPES * 16;
/// A tag of two bytes and a slot of four.
const ROW_SIZE: usize = 6;
const OVERFLOW_BITS: u32 = 64;
const PAGES_PER_OBJECT: u64 = 2048;

pub(super) struct Keys {
    page: Key,
    fake_page: Key,
    bloom: Key,
    tag: Key,
    cells: Key,
}

impl Keys {
    pub fn new(master: &Key, run: &Name) -> Self {
        Self {
            page: master.derive("filter page", run),
            fake_page: master.derive("filter fake page", run),
            bloom: master.derive("filter bloom", run),
            tag: master.derive("filter tag", run),
            cells: master.derive("filter cells", run),
        }
    }

    fn route(&self, key: BlockKey) -> u64 {
        self.page.number(&fingerprint(key, 0))
    }

    /// The byte and the bit that a key sets in each stripe.
    fn bloom_bits(&self, key: BlockKey) -> impl Iterator<Item = (usize, u8)> {
        let draws: [u8; STRIPES] = self.bloom.hash(&fingerprint(key, 0));
        (0..STRIPES).map(move |at| (at * 16 + usize::from(draws[at] % 16), 1 << (draws[at] >> 5)))
    }

    fn tag(&self, key: BlockKey, salt: u8) -> [u8; 2] {
        self.tag.hash(&fingerprint(key, salt))
    }
}

/// The part of a key that an index entry keeps, with a salt in place of the rest.
fn fingerprint(key: BlockKey, salt: u8) -> [u8; 16] {
    (key >> 32 << 32 | u128::from(salt)).to_le_bytes()
}

/// The public shape of a run's filter, and of the shuffle that builds it.
pub(crate) struct FilterPlan {
    pub shuffle: Plan,
    row_buckets: u64,
    column_pages: u64,
    page_rows: usize,
}

impl FilterPlan {
    pub fn new(spec: &RunSpec) -> Self {
        let memory = (spec.geometry.period_bytes() / 128).max(128);
        let row_buckets = (memory / spec.bucket_records.max(1)).max(1);
        let input = Input {
            record_size: ENTRY_SIZE,
            rows: spec.buckets().div_ceil(row_buckets),
            row_records: row_buckets * spec.bucket_records,
            records: spec.payload,
        };
        let shuffle = Plan::new(input, bits_to_split(spec.payload, memory));
        let column_pages = spec.payload.div_ceil(shuffle.columns() * MEAN_LOAD).max(1);
        let page_rows = bin_room(spec.payload, column_pages * shuffle.columns(), 1, OVERFLOW_BITS);
        Self { shuffle, row_buckets, column_pages, page_rows: page_rows as usize }
    }

    /// The steps of the shuffle, then one for each column.
    pub fn steps(&self) -> u64 {
        self.shuffle.steps() + self.shuffle.columns()
    }

    /// The Bloom filter, the salt, the count, the table and a tag.
    pub fn page_size(&self) -> usize {
        BLOOM_SIZE + 2 + self.page_rows * ROW_SIZE + TAG_SIZE
    }

    pub fn pages(&self) -> u64 {
        self.column_pages * self.shuffle.columns()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.pages() * self.page_size() as u64
    }

    /// Building the whole filter.
    pub fn traffic(&self, spec: &RunSpec) -> Traffic {
        let objects = self.column_pages.div_ceil(PAGES_PER_OBJECT) * self.shuffle.columns();
        spec.header_traffic()
            + self.shuffle.traffic()
            + Traffic::writes(objects, self.stored_bytes())
    }

    fn page_of(&self, route: u64) -> u64 {
        ((u128::from(route) * u128::from(self.pages())) >> 64) as u64
    }

    /// The object of a page, and its offset there.
    pub fn address(&self, run: Name, page: u64) -> (Object, u64) {
        let (column, within) = (page / self.column_pages, page % self.column_pages);
        let object = Object::Filter { run, column, part: within / PAGES_PER_OBJECT };
        (object, within % PAGES_PER_OBJECT * self.page_size() as u64)
    }

    /// Undoes [`FilterPlan::address`].
    pub fn page_at(&self, column: u64, part: u64, offset: u64) -> u64 {
        column * self.column_pages + part * PAGES_PER_OBJECT + offset / self.page_size() as u64
    }

    /// The pages of a column, object by object.
    fn objects(&self, column: u64) -> impl Iterator<Item = std::ops::Range<u64>> {
        let end = (column + 1) * self.column_pages;
        (column * self.column_pages..end)
            .step_by(PAGES_PER_OBJECT as usize)
            .map(move |first| first..end.min(first + PAGES_PER_OBJECT))
    }
}

impl Run {
    pub(super) fn locate_remotely(
        &self,
        first: u64,
        sought: &[Option<BlockKey>],
    ) -> Result<Vec<Option<u32>>> {
        let (plan, keys) = (&self.job.filter, &self.filter_keys);
        let pages: Vec<u64> = ((first..).zip(sought))
            .map(|(query, key): (u64, _)| match key {
                Some(key) => plan.page_of(keys.route(*key)),
                None => plan.page_of(keys.fake_page.number(&query.to_le_bytes())),
            })
            .collect();
        let mut buffer = vec![0; pages.len() * plan.page_size()];
        let mut fetches: Vec<_> = (pages.iter().zip(buffer.chunks_exact_mut(plan.page_size())))
            .map(|(&page, buffer)| {
                let (object, offset) = plan.address(self.name, page);
                Fetch { object, offset, buffer }
            })
            .collect();
        // Safe to reveal: each page is uniform, and was never asked for with this key before.
        self.epoch.context.server.probe(&mut fetches)?;
        (fetches.into_iter().zip(pages).zip(sought))
            .map(|((fetch, page), key)| {
                let text = self.open(nonce([PAGE, page]), fetch.object, fetch.buffer)?;
                Ok(key.and_then(|key| search_page(keys, text, key)))
            })
            .collect()
    }

    /// Performs one of [`FilterPlan::steps`].
    pub fn build_filter(&self, step: u64, sink: &dyn Sink) -> Result<()> {
        let plan = &self.job.filter;
        let mut rows = |row: u64, records: &mut Vec<u8>| {
            let end = self.spec.buckets().min((row + 1) * plan.row_buckets);
            read_headers((row * plan.row_buckets..end).map(|bucket| (self, bucket)), |header| {
                records.extend(header.entries.iter().flat_map(|entry| entry.to_le_bytes()));
            })
        };
        let mut records = Vec::new();
        self.with_shuffle(sink, |shuffle| match step.checked_sub(plan.shuffle.steps()) {
            None => shuffle.scatter(step, &mut rows, &mut records),
            Some(column) => {
                shuffle.gather(column, &mut rows, &mut records)?;
                self.write_column(column, &records, sink)
            }
        })
    }

    fn with_shuffle(
        &self,
        sink: &dyn Sink,
        act: impl FnOnce(Shuffle<'_>) -> Result<()>,
    ) -> Result<()> {
        let keys = &self.filter_keys;
        act(Shuffle {
            plan: &self.job.filter.shuffle,
            key: &keys.cells,
            scratch: &Cells { server: &*self.epoch.context.server, name: self.name, sink },
            route: &|entry| keys.route(u128::from_le_bytes(entry.as_chunks().0[0])),
        })
    }

    fn write_column(&self, column: u64, records: &[u8], sink: &dyn Sink) -> Result<()> {
        let (plan, keys) = (&self.job.filter, &self.filter_keys);
        let entries = records.as_chunks().0.iter().copied().map(u128::from_le_bytes);
        let mut placed: Vec<(u64, Entry)> =
            entries.map(|entry| (plan.page_of(keys.route(entry)), entry)).collect();
        placed.sort_unstable();
        let mut rest = &placed[..];
        for pages in plan.objects(column) {
            let object = plan.address(self.name, pages.start).0;
            let mut bytes = vec![0; (pages.end - pages.start) as usize * plan.page_size()];
            for (page, sealed) in pages.zip(bytes.chunks_exact_mut(plan.page_size())) {
                let members;
                (members, rest) =
                    rest.split_at(rest.iter().take_while(|(at, _)| *at == page).count());
                if members.len() > plan.page_rows {
                    return Err(overflow());
                }
                fill_page(keys, members, sealed)?;
                self.seal_key.seal(&nonce([PAGE, page]), &[], sealed);
            }
            sink.write(object, &bytes, self.spec.is_long_lived())?;
        }
        Ok(())
    }

    /// Checks what one finished step of the filter wrote, and returns those objects with their
    /// sizes. The cells are gone once the filter is whole.
    pub fn verify_filter(&self, step: u64, sink: &dyn Sink) -> Result<Vec<(Object, u64)>> {
        let plan = &self.job.filter;
        let Some(column) = step.checked_sub(plan.shuffle.steps()) else {
            if !self.needs_cells() {
                return Ok(Vec::new());
            }
            self.with_shuffle(sink, |shuffle| shuffle.verify(step))?;
            let object = |(piece, size)| (Object::cells(self.name, piece), size);
            return Ok(plan.shuffle.pieces(step).map(object).collect());
        };
        (plan.objects(column))
            .map(|pages| {
                let object = plan.address(self.name, pages.start).0;
                let mut bytes = vec![0; (pages.end - pages.start) as usize * plan.page_size()];
                self.epoch.context.server.stream(object, 0, &mut bytes)?;
                for (page, sealed) in pages.zip(bytes.chunks_exact_mut(plan.page_size())) {
                    self.open(nonce([PAGE, page]), object, sealed)?;
                }
                Ok((object, bytes.len() as u64))
            })
            .collect()
    }

    /// Whether the filter is unfinished, so that cells written for it must be kept.
    pub fn needs_cells(&self) -> bool {
        self.steps_done() < self.job.data_steps + self.job.filter.steps()
    }
}

fn fill_page(keys: &Keys, members: &[(u64, Entry)], page: &mut [u8]) -> Result<()> {
    let (bloom, table) = page.split_at_mut(BLOOM_SIZE);
    for (byte, bit) in members.iter().flat_map(|&(_, entry)| keys.bloom_bits(entry)) {
        bloom[byte] |= bit;
    }
    // Nearly every salt gives the members distinct tags. The one chosen stays inside the page.
    for salt in 0..=u8::MAX {
        let mut rows: Vec<_> =
            members.iter().map(|&(_, entry)| (keys.tag(entry, salt), entry as u32)).collect();
        rows.sort_unstable();
        if rows.windows(2).all(|pair| pair[0].0 != pair[1].0) {
            table[..2].copy_from_slice(&[salt, rows.len() as u8]);
            for ((tag, slot), row) in rows.iter().zip(table[2..].chunks_exact_mut(ROW_SIZE)) {
                row[..2].copy_from_slice(tag);
                row[2..].copy_from_slice(&slot.to_le_bytes());
            }
            return Ok(());
        }
    }
    Err(Error::other("two blocks share a fingerprint, which has a chance below 2^-40"))
}

fn search_page(keys: &Keys, page: &[u8], key: BlockKey) -> Option<u32> {
    let (bloom, table) = page.split_at(BLOOM_SIZE);
    if !keys.bloom_bits(key).all(|(byte, bit)| bloom[byte] & bit != 0) {
        return None;
    }
    let tag = keys.tag(key, table[0]);
    let mut rows = table[2..].chunks_exact(ROW_SIZE).take(table[1].into());
    rows.find(|row| row[..2] == tag).map(|row| u32::from_le_bytes(row[2..].as_chunks().0[0]))
}

#[cfg(test)]
mod tests {
    use veilram_crypto::tail::ln_binomial;

    use super::*;

    /// A lookup meets fewer than 2^7 runs, and fingerprints clash with a chance below 2^-66,
    /// so 2^-72 a filter keeps it under 2^-64.
    #[test]
    fn a_false_positive_is_rarer_than_two_to_the_minus_72() {
        for records in [64u64, 4096, 1 << 28] {
            let chance = MEAN_LOAD as f64 / records as f64;
            let at_load = |load: u64| {
                let filled = 1.0 - (127.0f64 / 128.0).powi(load as i32);
                ln_binomial(records, chance, load).exp() * filled.powi(STRIPES as i32)
            };
            let rate: f64 = (0..=records.min(400)).map(at_load).sum();
            assert!(rate > 0.0 && rate.log2() < -72.0, "{records}: {}", rate.log2());
        }
    }

    #[test]
    fn a_crowded_page_finds_its_members_alone() {
        let keys = Keys::new(&Key::from_bytes([1; 32]), &[2; 16]);
        let key = |number: u32| u128::from_le_bytes(keys.cells.hash(&number.to_le_bytes()));
        for first in (0..4000).step_by(80) {
            let entry = |number| (0, crate::run::header::entry(key(number), number));
            let members: Vec<_> = (first..first + 80).map(entry).collect();
            let mut page = vec![0; BLOOM_SIZE + 2 + 80 * ROW_SIZE];
            fill_page(&keys, &members, &mut page).unwrap();
            for number in first..first + 160 {
                let expected = (number < first + 80).then_some(number);
                assert_eq!(search_page(&keys, &page, key(number)), expected);
            }
        }
    }
}
