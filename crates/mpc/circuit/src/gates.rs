//! Logic on rows of wires. Each call of `and` is one layer.

use crate::{Party, Wire};

/// Lays out Sklansky's parallel-prefix network for rows of `stride` wires. Each layer lists pairs
/// of a lower wire and the upper one that it is joined into.
pub(crate) fn prefix_layers(wires: usize, stride: usize) -> impl Iterator<Item = Vec<[usize; 2]>> {
    (0..).map(|level| 1 << level).take_while(move |&span| span * stride < wires).map(move |span| {
        let upper_rows = (0..wires / stride).filter(|row| row & span > 0);
        let pairs = |row: usize| {
            (0..stride).map(move |at| [(row / span * span - 1) * stride + at, row * stride + at])
        };
        upper_rows.flat_map(pairs).collect()
    })
}

impl Party {
    /// Returns the AND of each pair.
    pub fn and(&self, mut left: Vec<Wire>, right: &[Wire]) -> Vec<Wire> {
        assert_eq!(left.len(), right.len());
        if !left.is_empty() {
            // The party keeps the error for the next call that can return it.
            let _ = self.with_engine(|engine| engine.and(&mut left, right));
        }
        left
    }

    #[inline(always)]
    pub(crate) fn flip(&self, wire: Wire) -> Wire {
        self.xor(wire, self.one())
    }

    /// Flips each wire.
    pub fn not(&self, wires: &[Wire]) -> Vec<Wire> {
        wires.iter().map(|&wire| self.flip(wire)).collect()
    }

    /// Returns each row where its bit is set, and zeros elsewhere.
    pub fn mask(&self, bits: &[Wire], rows: &[Wire]) -> Vec<Wire> {
        let mut masks = Vec::with_capacity(rows.len());
        bits.iter()
            .for_each(|&bit| masks.extend(std::iter::repeat_n(bit, rows.len() / bits.len())));
        self.and(masks, rows)
    }

    /// Returns the AND of all rows of `stride` wires, by a tree.
    pub fn all(&self, mut rows: Vec<Wire>, stride: usize) -> Vec<Wire> {
        while rows.len() > stride {
            let half = rows.len() / stride / 2 * stride;
            let kept = rows.len() - half;
            let (left, right) = rows.split_at_mut(kept);
            let _ = self.with_engine(|engine| engine.and(&mut left[..half], right));
            rows.truncate(kept);
        }
        rows.resize(stride, self.one());
        rows
    }

    /// Returns whether all wires are zero.
    pub(crate) fn none(&self, wires: &[Wire]) -> Wire {
        self.all(self.not(wires), 1)[0]
    }

    /// Returns for each of the rows, which lie `stride` apart, whether it starts with `key`.
    pub fn matches(&self, key: &[Wire], rows: &[Wire], stride: usize) -> Vec<Wire> {
        let mut same = Vec::with_capacity(rows.len() / stride * key.len());
        for (bit, flipped) in self.not(key).into_iter().enumerate() {
            same.extend(rows.chunks_exact(stride).map(|row| self.xor(row[bit], flipped)));
        }
        self.all(same, rows.len() / stride)
    }

    /// Returns each row of `stride` wires, ANDed with all the rows before it.
    pub fn prefixes(&self, mut rows: Vec<Wire>, stride: usize) -> Vec<Wire> {
        if !self.is_interactive() {
            let _ = self.with_engine(|engine| {
                (stride..rows.len()).step_by(stride).try_for_each(|first| {
                    let (before, rest) = rows.split_at_mut(first);
                    engine.and(&mut rest[..stride], &before[first - stride..])
                })
            });
            return rows;
        }
        for layer in prefix_layers(rows.len(), stride) {
            let (lower, upper): (_, Vec<_>) =
                layer.iter().map(|&[lower, upper]| (rows[lower], rows[upper])).unzip();
            layer
                .iter()
                .zip(self.and(lower, &upper))
                .for_each(|([_, upper], joined)| rows[*upper] = joined);
        }
        rows
    }

    /// Keeps only the first set wire of each column of rows of `stride` wires.
    pub fn firsts(&self, rows: &[Wire], stride: usize) -> Vec<Wire> {
        let none_yet = self.prefixes(self.not(rows), stride);
        let before = std::iter::repeat_n(self.one(), stride).chain(none_yet.iter().copied());
        none_yet.iter().zip(before).map(|(&now, before)| self.xor(now, before)).collect()
    }

    /// Returns for each number below `count` whether `index` is that number. It decodes the index's
    /// two halves and multiplies them, which takes about one gate a number.
    pub fn decode(&self, index: &[Wire], count: usize) -> Vec<Wire> {
        let mut hot = match index {
            _ if count <= 1 => vec![self.none(index)],
            [] => vec![self.one()],
            &[bit] => vec![self.flip(bit), bit],
            _ => {
                let needed = (count - 1).ilog2() as usize + 1;
                let (low, high) = index.split_at((needed.min(index.len()) / 2).max(1));
                let span = 1 << low.len();
                let reachable = count.min(1 << index.len().min(needed));
                let low = self.decode(low, span);
                let high = self.decode(high, reachable.div_ceil(span));
                let (low, high): (_, Vec<_>) =
                    (0..reachable).map(|at| (low[at % span], high[at / span])).unzip();
                self.and(low, &high)
            }
        };
        hot.resize(count, 0);
        hot
    }
}
