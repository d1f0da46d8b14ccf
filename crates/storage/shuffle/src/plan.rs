//! The public shape of a shuffle: its passes, and the padding that keeps cells from overflowing.

use std::ops::Range;

use veilram_crypto::TAG_SIZE;
use veilram_crypto::tail::bin_room;
use veilram_store::Traffic;

/// No cell of a whole shuffle overflows, except with chance 2 to the minus this.
const OVERFLOW_BITS: u32 = 64;
const FRAME_BYTES: u64 = 64 << 10;
const OBJECT_BYTES: u64 = 2 << 20;
/// A frame adds a count and a tag to its records.
const FRAME_OVERHEAD: u64 = 4 + TAG_SIZE as u64;

/// Names one object that a shuffle writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Piece {
    /// The step that wrote it.
    pub step: u64,
    /// The object's number within the step.
    pub part: u64,
}

/// Public bounds on what is shuffled.
#[derive(Clone, Copy, Debug)]
pub struct ShuffleInput {
    /// The size of every record.
    pub record_size: usize,
    /// The number of rows.
    pub rows: u64,
    /// The most records in one row.
    pub row_records: u64,
    /// The most records in all.
    pub records: u64,
}

/// The steps of a shuffle and the sizes of all that they write.
#[derive(Clone, Debug)]
pub struct ShufflePlan {
    pub(crate) input: ShuffleInput,
    column_bits: u32,
    pub(crate) passes: Vec<Pass>,
}

/// Before a pass, the records are sorted into 2^`bits_before` columns. A step takes one column
/// of one *group* of 2^`bits_before` rows, so about one row's worth, and splits it further.
#[derive(Clone, Debug)]
pub(crate) struct Pass {
    pub first_step: u64,
    pub bits_before: u32,
    /// A step splits its records into 2^`fan_bits` cells.
    pub fan_bits: u32,
    pub groups: u64,
    /// The frames in a cell. Each frame is sealed on its own.
    pub cell_frames: u64,
    /// The most records in a frame.
    pub frame_records: u64,
    /// The bytes of a sealed frame.
    pub frame_size: u64,
    /// The frames in one stored object.
    pub part_frames: u64,
}

impl ShufflePlan {
    /// Returns the cheapest plan that sorts `input` into 2^`column_bits` columns.
    pub fn new(input: ShuffleInput, column_bits: u32) -> Self {
        (1..=column_bits)
            .map(|passes| Self::with_passes(input, column_bits, passes))
            .min_by_key(|plan| plan.passes.iter().map(Pass::bytes).sum::<u64>())
            .unwrap_or(Self { input, column_bits, passes: Vec::new() })
    }

    /// Divides the column bits evenly among `count` passes.
    fn with_passes(input: ShuffleInput, column_bits: u32, count: u32) -> Self {
        let mut passes = Vec::new();
        let mut first_step = 0;
        let mut bits_before = 0;
        for left in (1..=count).rev() {
            let fan_bits = (column_bits - bits_before).div_ceil(left);
            let groups = input.rows.div_ceil(1 << bits_before);
            // A cell is a bin into which the records of its group fall at random.
            let balls = input.records.min(input.row_records << bits_before);
            let bins = 1 << (bits_before + fan_bits);
            let room = bin_room(balls, bins, groups * u64::from(count), OVERFLOW_BITS).max(1);
            let record_size = input.record_size as u64;
            let cell_frames = room.div_ceil((FRAME_BYTES / record_size).max(1));
            let frame_records = room.div_ceil(cell_frames);
            let frame_size = frame_records * record_size + FRAME_OVERHEAD;
            passes.push(Pass {
                first_step,
                bits_before,
                fan_bits,
                groups,
                cell_frames,
                frame_records,
                frame_size,
                part_frames: (OBJECT_BYTES / frame_size).max(1),
            });
            first_step += groups << bits_before;
            bits_before += fan_bits;
        }
        Self { input, column_bits, passes }
    }

    /// The number of columns.
    pub fn columns(&self) -> u64 {
        1 << self.column_bits
    }

    /// The number of scatter steps. With one column there are none.
    pub fn steps(&self) -> u64 {
        self.passes.iter().map(Pass::steps).sum()
    }

    /// The objects that `step` writes, with their sizes.
    pub fn pieces(&self, step: u64) -> impl Iterator<Item = (Piece, u64)> {
        let pass = &self.passes[self.locate(step).0];
        pass.parts(0..pass.frames()).map(move |(part, frames)| {
            (Piece { step, part }, (frames.end - frames.start) * pass.frame_size)
        })
    }

    /// Returns the traffic of all steps and of one gather of each column, without the reading of
    /// the rows.
    pub fn traffic(&self) -> Traffic {
        let of_pass = |pass: &Pass| {
            let cell = |cell| cell * pass.cell_frames..(cell + 1) * pass.cell_frames;
            let reads: usize = (0..pass.fan_out()).map(|at| pass.parts(cell(at)).count()).sum();
            let writes = pass.frames().div_ceil(pass.part_frames);
            Traffic::reads(reads as u64 * pass.steps(), pass.bytes())
                + Traffic::writes(writes * pass.steps(), pass.bytes())
        };
        self.passes.iter().map(of_pass).sum()
    }

    /// Returns the pass, the group and the column of a step.
    pub(crate) fn locate(&self, step: u64) -> (usize, u64, u64) {
        let index = self.passes.partition_point(|pass| pass.first_step <= step) - 1;
        let pass = &self.passes[index];
        let unit = step - pass.first_step;
        (index, unit >> pass.bits_before, unit % (1 << pass.bits_before))
    }
}

impl Pass {
    pub fn fan_out(&self) -> u64 {
        1 << self.fan_bits
    }

    /// The frames that one step writes.
    pub fn frames(&self) -> u64 {
        self.fan_out() * self.cell_frames
    }

    fn steps(&self) -> u64 {
        self.groups << self.bits_before
    }

    fn bytes(&self) -> u64 {
        self.steps().saturating_mul(self.frames()).saturating_mul(self.frame_size)
    }

    /// Returns the groups of this pass that make up `group` of the next.
    pub fn groups_under(&self, group: u64) -> Range<u64> {
        group << self.fan_bits..((group + 1) << self.fan_bits).min(self.groups)
    }

    /// Cuts a range of a step's frames where one object ends and the next begins.
    pub fn parts(&self, frames: Range<u64>) -> impl Iterator<Item = (u64, Range<u64>)> {
        let size = self.part_frames;
        (frames.start / size..frames.end.div_ceil(size)).map(move |part| {
            (part, frames.start.max(part * size)..frames.end.min((part + 1) * size))
        })
    }
}
