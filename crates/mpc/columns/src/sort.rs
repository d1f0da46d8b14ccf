//! Sorting by a shuffle and then a quicksort whose comparisons are opened (Hamada, Kikuchi, Ikarashi,
//! Chida and Takahashi, 2012).
//!
//! Each key gets its row's first position as its lowest bits. So the keys are distinct, the sort is stable,
//! and after the shuffle their order is uniform whatever they are. All that is opened follows from that
//! order.

use std::ops::Range;

use veilram_circuit::Audience;
use veilram_error::Result;

use crate::bits::{self, words_for};
use crate::bulk::Bulk;
use crate::column::Column;
use crate::cost;
use crate::permutation::Permutation;
use crate::transpose::to_planes;

/// So many pairs are compared at a time on a fast link, and up to 16 times as many on a slow one.
const PAIRS_AT_ONCE: usize = 1 << 18;

/// The result of a sort.
pub struct Sorted {
    /// The keys, from the least.
    pub keys: Column,
    pub(crate) order: Permutation,
}

impl Sorted {
    /// Moves the rows of another column as the keys were moved.
    pub fn apply(&self, bulk: &Bulk, column: &Column) -> Result<Column> {
        self.order.apply(bulk, column)
    }

    /// Moves sorted rows back to where their keys were.
    pub fn undo(&self, bulk: &Bulk, column: &Column) -> Result<Column> {
        self.order.undo(bulk, column)
    }
}

/// The shuffled rows, as far as they are sorted.
struct Rows {
    /// Each row has its number after the shuffle, and then the words of each share of its key.
    words: Vec<u64>,
    stride: usize,
    width: usize,
    /// Room for a copy of a segment, which is kept so that its pages are not fresh at each level.
    spare: Vec<u64>,
}

/// Rows that are not sorted among themselves. The first few are the pivots.
struct Segment {
    rows: Range<usize>,
    pivots: usize,
}

impl Segment {
    /// Lists each row with each pivot before it, the pivot first.
    fn pairs(&self) -> impl Iterator<Item = [u32; 2]> {
        let (first, end) = (self.rows.start as u32, (self.rows.start + self.pivots) as u32);
        (first..self.rows.end as u32)
            .flat_map(move |row| (first..row.min(end)).map(move |pivot| [pivot, row]))
    }

    fn pair_count(&self) -> usize {
        self.pivots * self.rows.len() - self.pivots * (self.pivots + 1) / 2
    }
}

impl Bulk {
    /// Sorts unsigned keys, and keeps equal ones in their order.
    pub fn sort(&self, keys: &Column) -> Result<Sorted> {
        let count = keys.rows;
        let tie_breaker = self.hooks.tie_breaker(self.positions(count));
        let distinct = Column::join([&tie_breaker, keys]);
        self.check_room(count, distinct.width() + 128, 4)?;
        let mut order = Permutation::random(self, count)?;
        let mut rows = Rows::new(order.shuffled_rows(self, &distinct)?, count, distinct.width());
        self.program().confirm()?;
        let mut open = Vec::from_iter((count > 1).then_some(0..count));
        while !open.is_empty() {
            // More pivots take fewer rounds, and are nearly free where there are few rows.
            let unsorted: usize = open.iter().map(Range::len).sum();
            let pivots = (cost::pairs_worth_a_level(self.setting) / unsorted).max(1);
            let segment = |rows: Range<usize>| Segment {
                pivots: if rows.len() <= 2 * pivots + 1 { rows.len() } else { pivots },
                rows,
            };
            let segments: Vec<_> = open.drain(..).map(segment).collect();
            let answers = self.compare(&rows, &segments)?;
            rows.partition(&segments, &answers, &mut open);
        }
        order.then =
            Some(rows.words.iter().step_by(rows.stride).map(|&number| number as u32).collect());
        let keys = rows.column(self, count, |row| row).bits(tie_breaker.width()..distinct.width());
        Ok(Sorted { keys, order })
    }

    /// Returns a bit for each pair, which is set if the pivot is the lesser.
    fn compare(&self, rows: &Rows, segments: &[Segment]) -> Result<Vec<u64>> {
        let total: usize = segments.iter().map(Segment::pair_count).sum();
        let most = PAIRS_AT_ONCE * (1 + self.setting.link.rtt.as_millis() as usize).min(16);
        let step = total.div_ceil((total / most).max(1));
        let less = self.schedule(step, &[rows.width; 2], |x| x[0].less_than(&x[1]).to_uint());
        let (mut answers, mut pairs) = (Vec::new(), Vec::with_capacity(step));
        let mut flush = |pairs: &mut Vec<[u32; 2]>| {
            let sides =
                [0, 1].map(|side| rows.column(self, pairs.len(), |at| pairs[at][side] as usize));
            pairs.clear();
            self.run(&less, &Column::join(&sides)).map(|some| answers.push(some))
        };
        segments.iter().flat_map(Segment::pairs).try_for_each(|pair| {
            pairs.push(pair);
            if pairs.len() == step { flush(&mut pairs) } else { Ok(()) }
        })?;
        flush(&mut pairs)?;
        let all = Column::stack(&answers.iter().collect::<Vec<_>>());
        Ok(self.open_planes(&all, Audience::All)?.unwrap_or_default())
    }
}

impl Rows {
    fn new(shares: [Vec<u64>; 2], count: usize, width: usize) -> Self {
        let each = words_for(width);
        let present = || shares.iter().filter(|share| !share.is_empty());
        let stride = 1 + each * present().count();
        let mut words = Vec::with_capacity(count * stride);
        for row in 0..count {
            words.push(row as u64);
            present().for_each(|share| words.extend_from_slice(&share[row * each..][..each]));
        }
        Self { words, stride, width, spare: Vec::new() }
    }

    #[inline(always)]
    fn column(&self, bulk: &Bulk, count: usize, row: impl Fn(usize) -> usize) -> Column {
        bulk.assemble(count, |share| {
            let first = 1 + share * words_for(self.width);
            to_planes(bulk.isa, count, self.width, |at, word| {
                self.words[row(at) * self.stride + first + word]
            })
        })
    }

    /// Puts the rows of each segment between its pivots, and lists the gaps that have several. Even answers
    /// that contradict each other lose no row.
    fn partition(&mut self, segments: &[Segment], answers: &[u64], open: &mut Vec<Range<usize>>) {
        let (mut classes, mut places, before) = (Vec::new(), Vec::new(), &mut self.spare);
        let mut answered = 0;
        for Segment { rows, pivots } in segments {
            // Gap `g` is class 2`g`, and the pivot after it is the next class.
            classes.clear();
            classes.resize(*pivots, 1u32);
            let mut next_answer = || {
                answered += 1;
                bits::get(answers, answered - 1)
            };
            for row in 1..*pivots {
                (0..row).for_each(|pivot| classes[if next_answer() { row } else { pivot }] += 2);
            }
            classes.extend(
                (*pivots..rows.len())
                    .map(|_| (0..*pivots).map(|_| 2 * u32::from(next_answer())).sum::<u32>()),
            );
            places.clear();
            places.resize(2 * pivots + 1, 0);
            classes.iter().for_each(|&class| places[class as usize] += 1);
            let mut start = rows.start;
            for (class, place) in places.iter_mut().enumerate() {
                let count = std::mem::replace(place, start);
                open.extend((class % 2 == 0 && count > 1).then_some(start..start + count));
                start += count;
            }
            before.clear();
            before.extend_from_slice(&self.words[rows.start * self.stride..rows.end * self.stride]);
            match self.stride {
                3 => scatter(before, 3, &classes, &mut places, &mut self.words),
                5 => scatter(before, 5, &classes, &mut places, &mut self.words),
                stride => scatter(before, stride, &classes, &mut places, &mut self.words),
            }
        }
    }
}

/// Moves each row to the next place of its class. Inlined for a fixed stride, a row is copied without a call.
#[inline(always)]
fn scatter(rows: &[u64], stride: usize, classes: &[u32], places: &mut [usize], to: &mut [u64]) {
    for (row, &class) in rows.chunks_exact(stride).zip(classes) {
        let place = &mut places[class as usize];
        to[*place * stride..][..stride].copy_from_slice(row);
        *place += 1;
    }
}
