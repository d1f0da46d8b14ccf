//! A secret number for each of many rows, and all that a party can do with it alone.

use std::ops::Range;
use std::sync::Arc;

use crate::bits;

/// This party's XOR shares of one bit of all rows. Between two parties the second share is empty.
pub(crate) type Plane = Arc<[Vec<u64>; 2]>;

/// Returns the bits that hold every number up to this one.
pub fn bits_for(largest: usize) -> usize {
    largest.max(1).ilog2() as usize + 1
}

/// Secret unsigned numbers of one width. A clone shares their memory.
#[derive(Clone)]
pub struct Column {
    pub(crate) rows: usize,
    /// The lowest bit comes first.
    pub(crate) planes: Vec<Plane>,
}

impl Column {
    /// Returns the number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Returns the bits in each number.
    pub fn width(&self) -> usize {
        self.planes.len()
    }

    /// Returns these bits of each number.
    pub fn bits(&self, bits: Range<usize>) -> Self {
        Self { rows: self.rows, planes: self.planes[bits].to_vec() }
    }

    /// Returns the highest bit of each number.
    pub(crate) fn top(&self) -> Self {
        self.bits(self.width() - 1..self.width())
    }

    /// Puts the numbers of each row side by side, the first lowest. There has to be at least one column.
    pub fn join<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut parts = parts.into_iter();
        let mut all = parts.next().expect("the caller gives a column").clone();
        for part in parts {
            assert_eq!(part.rows, all.rows);
            all.planes.extend_from_slice(&part.planes);
        }
        all
    }

    /// Undoes [`Self::join`].
    pub fn split(&self, widths: impl IntoIterator<Item = usize>) -> Vec<Self> {
        let mut end = 0;
        let next = |width| {
            end += width;
            self.bits(end - width..end)
        };
        widths.into_iter().map(next).collect()
    }

    /// Makes `rows` rows from each share of each plane, by a function that commutes with XOR.
    pub(crate) fn moved(&self, rows: usize, linear: impl Fn(&[u64]) -> Vec<u64>) -> Self {
        let share = |words: &Vec<u64>| if words.is_empty() { Vec::new() } else { linear(words) };
        let planes = self.planes.iter().map(|plane| Arc::new(plane.each_ref().map(share)));
        Self { rows, planes: planes.collect() }
    }

    /// Returns some of the rows.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        assert!(rows.end <= self.rows);
        match rows == (0..self.rows) {
            true => self.clone(),
            false => self.moved(rows.len(), |words| bits::slice(words, rows.clone())),
        }
    }

    /// Puts equally wide columns one below the other. There has to be at least one.
    pub fn stack(parts: &[&Self]) -> Self {
        assert!(parts.iter().all(|part| part.width() == parts[0].width()));
        let rows = parts.iter().map(|part| part.rows).sum();
        let share = |plane: usize, share: usize| {
            let (mut words, mut length) = (Vec::new(), 0);
            for part in parts.iter().filter(|part| !part.planes[plane][share].is_empty()) {
                words.reserve_exact(bits::words_for(rows) + 1 - words.len());
                bits::append(&mut words, length, &part.planes[plane][share], part.rows);
                length += part.rows;
            }
            words
        };
        let planes = (0..parts[0].width()).map(|plane| Arc::new([0, 1].map(|at| share(plane, at))));
        Self { rows, planes: planes.collect() }
    }

    /// Returns so many copies of the first row.
    pub fn repeat(&self, rows: usize) -> Self {
        self.moved(rows, |words| vec![(words[0] & 1).wrapping_neg(); bits::words_for(rows)])
    }

    pub(crate) fn reversed(&self) -> Self {
        self.moved(self.rows, |words| bits::reverse(words, self.rows))
    }

    /// Gives each row the number of the row above, and the first row zero.
    pub(crate) fn above(&self) -> Self {
        self.moved(self.rows, |words| {
            let mut moved = vec![0];
            bits::append(&mut moved, 1, words, self.rows - 1);
            moved
        })
    }

    /// Gives each row the number of the row below, and the last row zero.
    pub(crate) fn below(&self) -> Self {
        self.moved(self.rows, |words| {
            let mut moved = bits::slice(words, 1..self.rows);
            bits::append(&mut moved, self.rows - 1, &[0], 1);
            moved
        })
    }

    /// Returns the rows with even numbers, and those with odd ones.
    pub(crate) fn alternating(&self) -> [Self; 2] {
        [0, 1].map(|first| {
            let count = (self.rows + 1 - first) / 2;
            self.moved(count, |words| bits::every_other(words, first, count))
        })
    }

    /// Undoes [`Self::alternating`].
    pub(crate) fn interleave(even: &Self, odd: &Self) -> Self {
        let rows = even.rows + odd.rows;
        let plane = |(even, odd): (&Plane, &Plane)| {
            let length = |at: usize| if even[at].is_empty() { 0 } else { rows };
            Arc::new([0, 1].map(|at| bits::interleave(&even[at], &odd[at], length(at))))
        };
        Self { rows, planes: even.planes.iter().zip(&odd.planes).map(plane).collect() }
    }
}
