//! Where the pages of a run's remote filter lie, and the steps in which they are built.

use veilram_crypto::TAG_SIZE;
use veilram_crypto::tail::bin_room;
use veilram_shuffle::{ShuffleInput, ShufflePlan};
use veilram_store::Traffic;

use super::filter_page::{BLOOM_SIZE, MEAN_LOAD, ROW_SIZE};
use super::spec::{ENTRY_SIZE, RunSpec};
use crate::format::Object;
use crate::geometry::bits_to_split;
use crate::names::RunName;

/// A page overflows with a chance of 2 to the minus this.
const OVERFLOW_BITS: u32 = 64;
const PAGES_PER_OBJECT: u64 = 2048;

/// The public shape of a run's filter, and of the shuffle that builds it.
pub(crate) struct FilterPlan {
    pub shuffle: ShufflePlan,
    pub(super) row_buckets: u64,
    column_pages: u64,
    pub(super) page_rows: usize,
}

impl FilterPlan {
    pub fn new(spec: &RunSpec) -> Self {
        let memory = (spec.geometry.period_bytes() / 128).max(128);
        let row_buckets = (memory / spec.bucket_records.max(1)).max(1);
        let input = ShuffleInput {
            record_size: ENTRY_SIZE,
            rows: spec.buckets().div_ceil(row_buckets),
            row_records: row_buckets * spec.bucket_records,
            records: spec.payload,
        };
        let shuffle = ShufflePlan::new(input, bits_to_split(spec.payload, memory));
        let column_pages = spec.payload.div_ceil(shuffle.columns() * MEAN_LOAD).max(1);
        let page_rows = bin_room(spec.payload, column_pages * shuffle.columns(), 1, OVERFLOW_BITS);
        Self { shuffle, row_buckets, column_pages, page_rows: page_rows as usize }
    }

    /// The steps of the shuffle, then one for each column.
    pub fn steps(&self) -> u64 {
        self.shuffle.steps() + self.shuffle.columns()
    }

    /// A page has the Bloom filter, the salt, the count, the table and a tag.
    pub fn page_size(&self) -> usize {
        BLOOM_SIZE + 2 + self.page_rows * ROW_SIZE + TAG_SIZE
    }

    pub fn pages(&self) -> u64 {
        self.column_pages * self.shuffle.columns()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.pages() * self.page_size() as u64
    }

    /// The traffic of building the whole filter.
    pub fn traffic(&self, spec: &RunSpec) -> Traffic {
        let objects = self.column_pages.div_ceil(PAGES_PER_OBJECT) * self.shuffle.columns();
        spec.header_traffic()
            + self.shuffle.traffic()
            + Traffic::writes(objects, self.stored_bytes())
    }

    pub(super) fn page_of(&self, route: u64) -> u64 {
        ((u128::from(route) * u128::from(self.pages())) >> 64) as u64
    }

    /// The object of a page, and its offset there.
    pub fn address(&self, run: RunName, page: u64) -> (Object, u64) {
        let (column, within) = (page / self.column_pages, page % self.column_pages);
        let object = Object::Filter { run, column, part: within / PAGES_PER_OBJECT };
        (object, within % PAGES_PER_OBJECT * self.page_size() as u64)
    }

    /// Undoes [`FilterPlan::address`].
    pub fn page_at(&self, column: u64, part: u64, offset: u64) -> u64 {
        column * self.column_pages + part * PAGES_PER_OBJECT + offset / self.page_size() as u64
    }

    /// The pages of a column, object by object.
    pub(super) fn objects(&self, column: u64) -> impl Iterator<Item = std::ops::Range<u64>> {
        let end = (column + 1) * self.column_pages;
        (column * self.column_pages..end)
            .step_by(PAGES_PER_OBJECT as usize)
            .map(move |first| first..end.min(first + PAGES_PER_OBJECT))
    }
}
