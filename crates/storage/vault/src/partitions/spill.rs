//! Sorting a rebuild's records into columns by way of this machine's disk.
//!
//! The storage does not see that disk, so the cells need no padding, and the file is no larger than the rows. The
//! storage can time the work, though. So every row is written, and every column read, at its public bound.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use veilram_crypto::{Key, TAG_SIZE, nonce};
use veilram_error::{Error, Result};

const BUFFER_BYTES: usize = 1 << 20;

/// The public sizes of a spill.
#[derive(Clone, Copy)]
pub(super) struct SpillShape {
    pub record_size: usize,
    pub row_records: u64,
    pub columns: u64,
    pub column_records: u64,
}

pub(super) struct Spill {
    shape: SpillShape,
    file: File,
    /// It serves this file alone, so the numbers of its slots are the nonces.
    key: Key,
    /// For each row its first slot, and where in it each column starts and the last one ends.
    rows: Vec<(u64, Vec<u32>)>,
    slots: u64,
    buffer: Vec<u8>,
}

impl Spill {
    pub fn new(shape: SpillShape, file: File, key: Key) -> Self {
        let buffer = vec![0; BUFFER_BYTES.next_multiple_of(shape.record_size + TAG_SIZE)];
        Self { shape, file, key, rows: Vec::new(), slots: 0, buffer }
    }

    /// Writes a row. The top bits of a record's route are its column.
    pub fn scatter(&mut self, records: &[u8], route: impl Fn(&[u8]) -> u64) -> Result<()> {
        let SpillShape { record_size, row_records, columns, .. } = self.shape;
        let column_of = |record| route(record).unbounded_shr(64 - columns.ilog2());
        let mut sorted: Vec<_> =
            records.chunks_exact(record_size).map(|record| (column_of(record), record)).collect();
        sorted.sort_unstable_by_key(|(column, _)| *column);
        let starts =
            (0..=columns).map(|column| sorted.partition_point(|(own, _)| *own < column) as u32);
        self.rows.push((self.slots, starts.collect()));

        let filler = vec![0; record_size];
        sorted.resize(sorted.len().max(row_records as usize), (columns, &filler));
        let slot_size = record_size + TAG_SIZE;
        for some in sorted.chunks(self.buffer.len() / slot_size) {
            let sealed = &mut self.buffer[..some.len() * slot_size];
            for ((slot, sealed), (_, record)) in
                (self.slots..).zip(sealed.chunks_exact_mut(slot_size)).zip(some)
            {
                sealed[..record_size].copy_from_slice(record);
                self.key.seal(&nonce([slot]), &[], sealed);
            }
            let written = self.file.write_all_at(sealed, self.slots * slot_size as u64);
            written.map_err(|cause| Error::io("cannot write this machine's cache", cause))?;
            self.slots += some.len() as u64;
        }
        Ok(())
    }

    /// Appends the records of a column.
    pub fn gather(&mut self, column: u64, records: &mut Vec<u8>) -> Result<()> {
        let mut missing = self.shape.column_records.min(self.slots);
        for row in 0..self.rows.len() {
            let (first, starts) = &self.rows[row];
            let [start, end] =
                [column, column + 1].map(|at| first + u64::from(starts[at as usize]));
            missing = missing.saturating_sub(end - start);
            self.read(start..end, |record| records.extend_from_slice(record))?;
        }
        let mut discarded = vec![0; self.shape.record_size];
        self.read(0..missing, |record| std::hint::black_box(&mut discarded).copy_from_slice(record))
    }

    fn read(&mut self, slots: Range<u64>, mut take: impl FnMut(&[u8])) -> Result<()> {
        let slot_size = self.shape.record_size + TAG_SIZE;
        let at_once = self.buffer.len() / slot_size;
        for first in slots.clone().step_by(at_once) {
            let sealed = &mut self.buffer[..at_once.min((slots.end - first) as usize) * slot_size];
            let read = self.file.read_exact_at(sealed, first * slot_size as u64);
            read.map_err(|cause| Error::io("cannot read this machine's cache", cause))?;
            for (slot, sealed) in (first..).zip(sealed.chunks_exact_mut(slot_size)) {
                take(
                    self.key
                        .open(&nonce([slot]), &[], sealed)
                        .map_err(|_| super::waiting::lost())?,
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_column_gets_its_records_and_the_file_has_the_size_of_the_rows() {
        let shape = SpillShape { record_size: 2, row_records: 10, columns: 16, column_records: 9 };
        let file = tempfile::tempfile().unwrap();
        let mut spill = Spill::new(shape, file.try_clone().unwrap(), Key::from_bytes([1; 32]));
        let rows: Vec<Vec<_>> = (0..8u8)
            .map(|row| (0..row + 3).map(|at| [at.wrapping_mul(57) ^ row, row]).collect())
            .collect();
        rows.iter().for_each(|row| {
            spill.scatter(row.as_flattened(), |record| u64::from(record[0]) << 56).unwrap()
        });
        assert_eq!(file.metadata().unwrap().len(), 8 * 10 * (2 + TAG_SIZE as u64));
        for column in 0..16 {
            let mut gathered = Vec::new();
            spill.gather(column.into(), &mut gathered).unwrap();
            let mut gathered = gathered.as_chunks::<2>().0.to_vec();
            let mut expected: Vec<_> =
                rows.concat().into_iter().filter(|record| record[0] >> 4 == column).collect();
            [&mut gathered, &mut expected].into_iter().for_each(|records| records.sort());
            assert_eq!(gathered, expected);
        }
    }
}
