//! The remote filter, for a run whose index is too large to hold (section 5.5).
//!
//! A keyed hash sends each key to one *page*. A page is a Bloom filter over its keys, and a table
//! from short tags to slots. One read thus answers both of the paper's questions, whether the
//! block is here and where. Each query reads exactly one page: its key's while the block is still
//! sought, and otherwise one derived from the query number. A key is sought in a run at most once,
//! since the access leaves a newer record, so the storage sees independent uniform pages.
//!
//! Pages are built from the run's headers through the oblivious shuffle.

use veilram_crypto::nonce;
use veilram_error::Result;
use veilram_shuffle::Shuffle;

use super::filter_page::{fill_page, search_page};
use super::header::read_headers;
use super::index::IndexEntry;
use super::stored::{PAGE, Run, overflow};
use crate::format::Object;
use crate::layout::{Cells, Sink};
use crate::numbers::QueryNumber;
use crate::record::BlockKey;
use crate::server::Fetch;

impl Run {
    pub(super) fn locate_remotely(
        &self,
        first: QueryNumber,
        sought: &[Option<BlockKey>],
    ) -> Result<Vec<Option<u32>>> {
        let plan = &self.job.filter;
        let keys = &self.filter_keys;
        let pages: Vec<u64> = ((first.0..).zip(sought))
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

    /// Performs one of the filter's steps.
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
            scratch: &Cells { server: &*self.epoch.context.server, name: self.name.into(), sink },
            route: &|entry| keys.route(u128::from_le_bytes(entry.as_chunks().0[0])),
        })
    }

    fn write_column(&self, column: u64, records: &[u8], sink: &dyn Sink) -> Result<()> {
        let plan = &self.job.filter;
        let keys = &self.filter_keys;
        let entries = records.as_chunks().0.iter().copied().map(u128::from_le_bytes);
        let mut placed: Vec<(u64, IndexEntry)> =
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
            let object = |(piece, size)| (Object::cells(self.name.into(), piece), size);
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
