//! A bucket's header: its part of the run's index, and its markers.
//!
//! A *marker* is the paper's delete log, one entry at a time: the version of a record that an
//! access has replaced. It travels with that record's label, so the two meet in one merge step.

use veilram_crypto::{TAG_SIZE, nonce};
use veilram_error::Result;

use super::index::IndexEntry;
use super::spec::ENTRY_SIZE;
use super::stored::{HEADER, Run, overflow};
use crate::format::altered;
use crate::numbers::QueryNumber;
use crate::record::word;
use crate::server::Fetch;

const FETCH_BYTES: u64 = 2 << 20;

#[derive(Default)]
pub(crate) struct Header {
    pub entries: Vec<IndexEntry>,
    pub markers: Vec<QueryNumber>,
}

/// Gives `take` the headers of these buckets in order, fetching many at once.
pub(crate) fn read_headers<'a>(
    buckets: impl IntoIterator<Item = (&'a Run, u64)>,
    mut take: impl FnMut(Header),
) -> Result<()> {
    let mut buckets = buckets.into_iter().peekable();
    while let Some(&(first, _)) = buckets.peek() {
        let mut wanted = Vec::new();
        let mut size = 0;
        while let Some((run, bucket)) = buckets.next_if(|_| size < FETCH_BYTES) {
            size += run.spec.header_size();
            wanted.push((run, bucket, vec![0; run.spec.header_size() as usize]));
        }
        let mut fetches: Vec<_> = (wanted.iter_mut())
            .map(|(run, bucket, buffer)| Fetch {
                object: run.segment(*bucket, 0),
                offset: 0,
                buffer,
            })
            .collect();
        first.epoch.context.server.probe(&mut fetches)?;
        for (run, bucket, mut sealed) in wanted {
            take(run.open_header(bucket, &mut sealed)?);
        }
    }
    Ok(())
}

/// The same for all buckets of a run, from this machine's copies where it has them.
pub(super) fn read_kept_headers(run: &Run, mut take: impl FnMut(Header)) -> Result<()> {
    let context = &run.epoch.context;
    let buckets = 0..run.spec.buckets();
    let wanted: Vec<_> = buckets.map(|it| (run.segment(it, 0), run.spec.header_size())).collect();
    let open = |bucket, sealed: &mut [u8]| run.open_header(bucket as u64, sealed);
    context.disk_cache.read_headers(&*context.server, &wanted, open, |_, header| {
        take(header);
        Ok(())
    })
}

impl Run {
    fn markers_offset(&self) -> usize {
        16 + self.spec.bucket_records as usize * ENTRY_SIZE
    }

    fn open_header(&self, bucket: u64, sealed: &mut [u8]) -> Result<Header> {
        let object = self.segment(bucket, 0);
        let text = self.open(nonce([HEADER, bucket]), object, sealed)?;
        let (entries, markers) = text.split_at(self.markers_offset());
        let entries = entries[16..].as_chunks().0.get(..word(text, 0) as usize);
        let markers = markers.as_chunks().0.get(..word(text, 1) as usize);
        let (entries, markers) = entries.zip(markers).ok_or_else(|| altered(object))?;
        Ok(Header {
            entries: entries.iter().copied().map(u128::from_le_bytes).collect(),
            markers: markers.iter().copied().map(u64::from_le_bytes).map(QueryNumber).collect(),
        })
    }

    /// The header, padded to its fixed size and sealed.
    pub(super) fn seal_header(&self, bucket: u64, header: &Header) -> Result<Vec<u8>> {
        let size = self.spec.header_size() as usize;
        let mut bytes = Vec::with_capacity(size);
        bytes.extend((header.entries.len() as u64).to_le_bytes());
        bytes.extend((header.markers.len() as u64).to_le_bytes());
        bytes.extend(header.entries.iter().flat_map(|entry| entry.to_le_bytes()));
        let entries_fit = bytes.len() <= self.markers_offset();
        bytes.resize(self.markers_offset(), 0);
        bytes.extend(header.markers.iter().flat_map(|marker| marker.0.to_le_bytes()));
        if !entries_fit || bytes.len() + TAG_SIZE > size {
            return Err(overflow());
        }
        bytes.resize(size, 0);
        self.seal_key.seal(&nonce([HEADER, bucket]), &[], &mut bytes);
        Ok(bytes)
    }
}
