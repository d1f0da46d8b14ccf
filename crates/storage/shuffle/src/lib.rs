//! An oblivious shuffle for more records than fit in memory. Internal: depend on `veilram` instead.
//!
//! This is the distribution phase of the Melbourne shuffle. Records come in *rows*, each of which
//! fits in memory, and every record has a secret, uniform *route*. A step reads one row and writes
//! one *cell* for each *column* (a range of routes), padded to a fixed size. The caller then reads
//! the columns one at a time and orders each in memory. Where memory is too small for cells to be
//! well filled, further passes split the columns again, as in a radix sort.
//!
//! The storage sees reads and writes that depend on the [`ShufflePlan`] alone. Each step is
//! deterministic, so it may be repeated or resumed by anyone who has the key.

mod plan;

use plan::Pass;
pub use plan::{Piece, ShuffleInput, ShufflePlan};
use veilram_crypto::{Key, nonce};
use veilram_error::{Error, Result};

/// Untrusted room for the cells.
pub trait Scratch {
    /// Stores an object.
    fn put(&self, piece: Piece, bytes: &[u8]) -> Result<()>;
    /// Reads a range of an object.
    fn get(&self, piece: Piece, offset: u64, buffer: &mut [u8]) -> Result<()>;
}

/// Appends the records of the given row to the buffer, the same ones each time it is asked.
pub type Rows<'a> = dyn FnMut(u64, &mut Vec<u8>) -> Result<()> + 'a;

/// One shuffle.
pub struct Shuffle<'a> {
    /// The shuffle's public shape.
    pub plan: &'a ShufflePlan,
    /// The key that seals the cells. It must not serve a shuffle of other records, since the nonces
    /// would repeat.
    pub key: &'a Key,
    /// Where the cells go.
    pub scratch: &'a dyn Scratch,
    /// Gives a record's route, which has to be independent and uniform. Its top bits are the
    /// column.
    pub route: &'a dyn Fn(&[u8]) -> u64,
}

impl Shuffle<'_> {
    /// Performs one of [`ShufflePlan::steps`], after all before it. `records` is a buffer to reuse.
    pub fn scatter(&self, step: u64, rows: &mut Rows<'_>, records: &mut Vec<u8>) -> Result<()> {
        let (index, group, column) = self.plan.locate(step);
        let pass = &self.plan.passes[index];
        records.clear();
        match index.checked_sub(1).map(|before| &self.plan.passes[before]) {
            None => rows(group, records)?,
            Some(before) => {
                for source in before.groups_under(group) {
                    self.read_cell(before, source, column, records)?;
                }
            }
        }
        let mut cells = vec![Vec::new(); pass.fan_out() as usize];
        for record in records.chunks_exact(self.plan.input.record_size) {
            // Earlier passes have sorted by the route's top bits, and this one takes the next.
            let cell = ((self.route)(record) << pass.bits_before) >> (64 - pass.fan_bits);
            cells[cell as usize].push(record);
        }
        self.write_cells(pass, step, &cells)
    }

    /// Replaces `records` by those of one of [`ShufflePlan::columns`], once all steps are done.
    pub fn gather(&self, column: u64, rows: &mut Rows<'_>, records: &mut Vec<u8>) -> Result<()> {
        records.clear();
        match self.plan.passes.last() {
            None => (0..self.plan.input.rows).try_for_each(|row| rows(row, records)),
            Some(last) => {
                (0..last.groups).try_for_each(|group| self.read_cell(last, group, column, records))
            }
        }
    }

    /// Reads back all that `step` wrote, and checks it.
    pub fn verify(&self, step: u64) -> Result<()> {
        let (index, group, column) = self.plan.locate(step);
        let pass = &self.plan.passes[index];
        (0..pass.fan_out()).try_for_each(|cell| {
            self.read_cell(pass, group, column << pass.fan_bits | cell, &mut Vec::new())
        })
    }

    /// Writes each cell as a fixed number of frames. A frame is a count, that many records, zeros
    /// up to its fixed size, and a tag.
    fn write_cells(&self, pass: &Pass, step: u64, cells: &[Vec<&[u8]>]) -> Result<()> {
        if cells.iter().any(|cell| cell.len() as u64 > pass.cell_frames * pass.frame_records) {
            return Err(Error::other("a shuffle overflowed, which has a chance below 2^-64"));
        }
        let mut object = Vec::new();
        for (part, frames) in pass.parts(0..pass.frames()) {
            object.clear();
            for frame in frames {
                let cell = &cells[(frame / pass.cell_frames) as usize];
                let mut chunks = cell.chunks(pass.frame_records as usize);
                let records = chunks.nth((frame % pass.cell_frames) as usize).unwrap_or_default();
                let start = object.len();
                object.extend((records.len() as u32).to_le_bytes());
                records.iter().for_each(|record| object.extend_from_slice(record));
                object.resize(start + pass.frame_size as usize, 0);
                self.key.seal(&nonce([step, frame]), &[], &mut object[start..]);
            }
            self.scratch.put(Piece { step, part }, &object)?;
        }
        Ok(())
    }

    /// Appends the records that `pass` sent from `group` to `column`.
    fn read_cell(&self, pass: &Pass, group: u64, column: u64, records: &mut Vec<u8>) -> Result<()> {
        let step = pass.first_step + (group << pass.bits_before | column >> pass.fan_bits);
        let first = (column % pass.fan_out()) * pass.cell_frames;
        let damaged = || Error::tampered("a cell of a shuffle was altered");
        let mut buffer = Vec::new();
        for (part, frames) in pass.parts(first..first + pass.cell_frames) {
            buffer.resize(((frames.end - frames.start) * pass.frame_size) as usize, 0);
            let offset = (frames.start - part * pass.part_frames) * pass.frame_size;
            self.scratch.get(Piece { step, part }, offset, &mut buffer)?;
            for (frame, sealed) in frames.zip(buffer.chunks_exact_mut(pass.frame_size as usize)) {
                let text =
                    self.key.open(&nonce([step, frame]), &[], sealed).map_err(|_| damaged())?;
                let (count, body) = text.split_first_chunk().ok_or_else(damaged)?;
                let length = u32::from_le_bytes(*count) as usize * self.plan.input.record_size;
                records.extend_from_slice(body.get(..length).ok_or_else(damaged)?);
            }
        }
        Ok(())
    }
}
