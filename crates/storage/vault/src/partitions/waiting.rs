//! The records that wait for their partition's eviction, in numbered cells.
//!
//! They lie in memory if they fit, and else sealed in a scratch file. Either way they are only a copy:
//! an instance that starts takes them from the logs.

use std::collections::HashMap;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::Mutex;
use veilram_crypto::{Key, TAG_SIZE, nonce};
use veilram_error::{Error, Result};

use crate::numbers::QueryNumber;
use crate::record::Record;

/// Memory grows by so many bytes at a time, so that no cell ever moves.
const CHUNK_BYTES: usize = 1 << 20;
const VERSION_SIZE: usize = 8;

/// Where a waiting record lies.
#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub number: u32,
    pub version: QueryNumber,
}

pub(super) struct WaitingRecords {
    record_size: usize,
    backing: Backing,
}

enum Backing {
    Memory(Mutex<Vec<Box<[u8]>>>),
    /// The key is this process's own, and a version is written once, so versions serve as nonces. Each cell
    /// ends with its version, so that a read which only pads opens a cell as quickly as any other.
    Disk {
        file: Arc<File>,
        key: Key,
        /// The cells that the disk did not take. A vault must still be usable when this disk is full.
        refused: Mutex<HashMap<u32, Vec<u8>>>,
    },
}

impl WaitingRecords {
    pub fn in_memory(record_size: usize) -> Self {
        Self { record_size, backing: Backing::Memory(Mutex::default()) }
    }

    pub fn on_disk(record_size: usize, file: Arc<File>, key: Key) -> Self {
        Self { record_size, backing: Backing::Disk { file, key, refused: Mutex::default() } }
    }

    /// Returns a buffer for [`Self::read`] and [`Self::write`].
    pub fn buffer(&self) -> Vec<u8> {
        vec![0; self.record_size + TAG_SIZE + VERSION_SIZE]
    }

    /// Returns a cell's chunk, and its offset there.
    fn place_in_memory(&self, cell: Cell) -> (usize, usize) {
        let per_chunk = CHUNK_BYTES.div_ceil(self.record_size);
        (cell.number as usize / per_chunk, cell.number as usize % per_chunk * self.record_size)
    }

    fn offset_on_disk(&self, cell: Cell) -> u64 {
        u64::from(cell.number) * (self.record_size + TAG_SIZE + VERSION_SIZE) as u64
    }

    pub fn write(&self, cell: Cell, record: &[u8], buffer: &mut [u8]) {
        match &self.backing {
            Backing::Memory(chunks) => {
                let (chunk, offset) = self.place_in_memory(cell);
                let mut chunks = chunks.lock();
                while chunks.len() <= chunk {
                    chunks.push(vec![0; CHUNK_BYTES.next_multiple_of(self.record_size)].into());
                }
                chunks[chunk][offset..][..self.record_size].copy_from_slice(record);
            }
            Backing::Disk { file, key, refused } => {
                buffer[..self.record_size].copy_from_slice(record);
                let (sealed, version) = buffer.split_at_mut(self.record_size + TAG_SIZE);
                key.seal(&nonce([cell.version.0]), &[], sealed);
                version.copy_from_slice(&cell.version.0.to_le_bytes());
                match file.write_all_at(buffer, self.offset_on_disk(cell)) {
                    Ok(()) => refused.lock().remove(&cell.number),
                    Err(_) => refused.lock().insert(cell.number, buffer.to_vec()),
                };
            }
        }
    }

    /// Returns the record, unless the cell holds another or none. The work is the same either way, so
    /// this also serves for reads that only pad.
    pub fn read<'a>(&self, cell: Cell, buffer: &'a mut [u8]) -> Result<Option<Record<'a>>> {
        let bytes = match &self.backing {
            Backing::Memory(chunks) => {
                let (chunk, offset) = self.place_in_memory(cell);
                let record = &mut buffer[..self.record_size];
                match chunks.lock().get(chunk) {
                    Some(chunk) => record.copy_from_slice(&chunk[offset..][..self.record_size]),
                    None => record.fill(0),
                }
                Some(&*record)
            }
            Backing::Disk { file, key, refused } => {
                let kept =
                    refused.lock().get(&cell.number).map(|kept| buffer.copy_from_slice(kept));
                let read = || file.read_exact_at(buffer, self.offset_on_disk(cell));
                match kept.map_or_else(read, Ok) {
                    Err(cause) if cause.kind() != ErrorKind::UnexpectedEof => {
                        return Err(Error::io("cannot read this machine's cache", cause));
                    }
                    _ => buffer.split_last_chunk_mut().and_then(|(sealed, version)| {
                        key.open(&nonce([u64::from_le_bytes(*version)]), &[], sealed).ok()
                    }),
                }
            }
        };
        Ok(bytes.and_then(Record::parse).filter(|record| record.version() == cell.version))
    }
}

/// The error for a cell that does not hold its record. That is harmless if other instances have
/// finished the same work meanwhile, so that the cell was given to another record.
pub(super) fn lost() -> Error {
    Error::other("this machine's cache has lost a record; the vault is whole, so try again")
}

/// Hands out the numbers of the cells.
#[derive(Default)]
pub(super) struct FreeCells {
    free: Vec<u32>,
    count: u32,
}

impl FreeCells {
    pub fn take(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.count += 1;
            self.count - 1
        })
    }

    pub fn give_back(&mut self, cell: Cell) {
        self.free.push(cell.number);
    }

    /// How many cells have ever been in use at once.
    pub fn count(&self) -> u32 {
        self.count
    }
}

/// Picks one of `count` cells by a number that looks random, for a read that only pads.
pub(super) fn filler(count: u32, number: u64) -> Cell {
    Cell { number: (number % u64::from(count.max(1))) as u32, version: QueryNumber(u64::MAX) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{self, META_SIZE};

    const SIZE: usize = META_SIZE + 8;
    const CELL: Cell = Cell { number: 3, version: QueryNumber(7) };

    fn filled(file: &Arc<File>) -> WaitingRecords {
        let records = WaitingRecords::on_disk(SIZE, file.clone(), Key::from_bytes([1; 32]));
        let mut bytes = [0; SIZE];
        record::write(&mut bytes, 5, CELL.version, Some(b"value"));
        records.write(CELL, &bytes, &mut records.buffer());
        records
    }

    fn value(records: &WaitingRecords, cell: Cell) -> Option<Vec<u8>> {
        Some(records.read(cell, &mut records.buffer()).unwrap()?.value()?.to_vec())
    }

    #[test]
    fn a_cell_that_is_damaged_or_holds_another_version_gives_nothing() {
        let file = Arc::new(tempfile::tempfile().unwrap());
        let records = filled(&file);
        assert_eq!(value(&records, CELL).unwrap(), b"value");
        assert_eq!(value(&records, Cell { version: QueryNumber(6), ..CELL }), None);
        file.write_all_at(&[0; 8], records.offset_on_disk(CELL)).unwrap();
        assert_eq!(value(&records, CELL), None);
    }

    #[test]
    fn a_record_that_the_disk_refuses_is_kept() {
        let read_only = File::open(tempfile::NamedTempFile::new().unwrap().path()).unwrap();
        assert_eq!(value(&filled(&Arc::new(read_only)), CELL).unwrap(), b"value");
    }
}
