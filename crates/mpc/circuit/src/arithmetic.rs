//! Arithmetic on equally long rows of wires, lowest bit first.
//!
//! Where each layer costs a round the circuits are shallow, and elsewhere small.

use crate::gates::{prefix_layers, xor};
use crate::{Party, Wire};

/// Whether a stretch of positions makes a carry, and whether it passes one on. Never both.
type Stretch = [Wire; 2];

impl Party {
    /// The sum, with the last carry as one more bit if `carry_out`.
    pub(crate) fn add(&self, a: &[Wire], b: &[Wire], carry_in: Wire, carry_out: bool) -> Vec<Wire> {
        let used = if carry_out { a.len() } else { a.len().saturating_sub(1) };
        let carries = self.carries(&a[..used], &b[..used], carry_in, 1);
        let mut sum = xor(&xor(a, b), &carries);
        sum.extend(carries.last().filter(|_| carry_out));
        sum
    }

    /// The carry into each position, and out of the last, of `count` sums. Their wires are listed
    /// position by position.
    pub(crate) fn carries(
        &self,
        a: &[Wire],
        b: &[Wire],
        carry_in: Wire,
        count: usize,
    ) -> Vec<Wire> {
        let mut carries = vec![carry_in; a.len() + count];
        if !self.is_interactive() {
            let mut right = vec![0; count];
            let _ = self.with_engine(|engine| {
                (0..a.len()).step_by(count).try_for_each(|first| {
                    let (carry, next) = carries[first..][..2 * count].split_at_mut(count);
                    for at in 0..count {
                        next[at] = a[first + at] ^ carry[at];
                        right[at] = b[first + at] ^ carry[at];
                    }
                    engine.and(next, &right)?;
                    next.iter_mut().zip(carry).for_each(|(next, carry)| *next ^= *carry);
                    Ok(())
                })
            });
            return carries;
        }
        let mut stretches = self.stretches(a, b, carry_in, count);
        for layer in prefix_layers(a.len(), count) {
            let pairs: Vec<_> = layer.iter().map(|pair| pair.map(|at| stretches[at])).collect();
            layer
                .iter()
                .zip(self.chain(&pairs))
                .for_each(|([_, upper], joined)| stretches[*upper] = joined);
        }
        carries[count..].iter_mut().zip(stretches).for_each(|(carry, [makes, _])| *carry = makes);
        carries
    }

    /// One stretch a position, with the incoming carry counted as made by the first.
    fn stretches(&self, a: &[Wire], b: &[Wire], carry_in: Wire, count: usize) -> Vec<Stretch> {
        let lifted = |row: &[Wire]| -> Vec<Wire> {
            (0..)
                .zip(row)
                .map(|(at, wire)| if at < count { wire ^ carry_in } else { *wire })
                .collect()
        };
        let makes = lifted(&self.and(lifted(a), &lifted(b)));
        makes.into_iter().zip(xor(a, b)).map(Stretch::from).collect()
    }

    /// Joins each lower stretch to the upper one.
    fn chain(&self, pairs: &[[Stretch; 2]]) -> Vec<Stretch> {
        let passes: Vec<_> = pairs.iter().flat_map(|[_, [_, passes]]| [*passes; 2]).collect();
        let products = self.and(pairs.iter().flat_map(|[lower, _]| *lower).collect(), &passes);
        let products = products.as_chunks().0.iter().zip(pairs);
        products.map(|(&[passed, passes], [_, [makes, _]])| [makes ^ passed, passes]).collect()
    }

    /// The last carry of each of `count` sums, whose stretches are listed position by position.
    fn last_carries(&self, mut stretches: Vec<Stretch>, count: usize) -> Vec<Wire> {
        while stretches.len() > count {
            let positions = stretches.chunks_exact(2 * count);
            let odd = positions.remainder();
            let pairs: Vec<_> =
                positions.flat_map(|two| (0..count).map(|at| [two[at], two[count + at]])).collect();
            stretches = [&self.chain(&pairs)[..], odd].concat();
        }
        (0..count).map(|at| stretches.get(at).map_or(0, |[makes, _]| *makes)).collect()
    }

    /// Whether `a < b`, which is when `!a + b` carries.
    pub(crate) fn less(&self, a: &[Wire], b: &[Wire]) -> Wire {
        match self.is_interactive() {
            true => self.last_carries(self.stretches(&self.not(a), b, 0, 1), 1)[0],
            false => self.carries(&self.not(a), b, 0, 1)[a.len()],
        }
    }

    /// Whether each number, of any width, is less than a public one.
    pub(crate) fn below(&self, numbers: &[&[Wire]], bound: u128) -> Vec<Wire> {
        let width = numbers.iter().map(|number| number.len()).max().unwrap_or(0);
        if bound.unbounded_shr(width as u32) > 0 {
            return vec![self.one(); numbers.len()];
        }
        let stretch = |at: usize, number: &[Wire]| {
            let wire = number.get(at).copied().unwrap_or(0);
            if bound.unbounded_shr(at as u32) & 1 == 1 {
                [wire ^ self.one(), wire]
            } else {
                [0, wire ^ self.one()]
            }
        };
        // The bits below the bound's lowest one decide nothing.
        let positions = bound.trailing_zeros() as usize..width;
        let stretches =
            positions.flat_map(|at| numbers.iter().map(move |number| stretch(at, number)));
        self.last_carries(stretches.collect(), numbers.len())
    }

    /// The lowest `width` bits of the product of rows of any lengths, by a Wallace tree.
    pub(crate) fn multiply(&self, a: &[Wire], b: &[Wire], width: usize) -> Vec<Wire> {
        let terms_of =
            |column: usize| (column + 1).saturating_sub(b.len())..a.len().min(column + 1);
        let terms =
            (0..width).flat_map(|column| terms_of(column).map(move |at| (a[at], b[column - at])));
        let (left, right): (_, Vec<_>) = terms.unzip();
        let mut products = self.and(left, &right).into_iter();
        let mut columns: Vec<Vec<_>> = (0..width)
            .map(|column| products.by_ref().take(terms_of(column).len()).collect())
            .collect();
        while columns.iter().any(|column| column.len() > 2) {
            let mut adders = Vec::new();
            for (at, column) in columns.iter_mut().enumerate() {
                let (triples, rest) = column.as_chunks::<3>();
                adders.extend(
                    triples.iter().filter(|_| at + 1 < width).map(|&triple| (at + 1, triple)),
                );
                *column =
                    triples.iter().map(|[x, y, z]| x ^ y ^ z).chain(rest.iter().copied()).collect();
            }
            let (left, right): (_, Vec<_>) =
                adders.iter().map(|(_, [x, y, z])| (x ^ z, y ^ z)).unzip();
            for ((column, [_, _, z]), both) in adders.iter().zip(self.and(left, &right)) {
                columns[*column].push(z ^ both);
            }
        }
        let row = |at| {
            columns.iter().map(|column| column.get(at).copied().unwrap_or(0)).collect::<Vec<_>>()
        };
        self.add(&row(0), &row(1), 0, false)
    }

    /// The quotient and the remainder, by long division. Dividing by zero gives all ones and `a`.
    pub(crate) fn divide(&self, a: &[Wire], b: &[Wire]) -> [Vec<Wire>; 2] {
        let mut quotient = a.to_vec();
        let mut rest = vec![0; a.len()];
        let negated = self.not(b);
        for digit in quotient.iter_mut().rev() {
            // The rest is never more than the bits taken so far, so its top bit is still zero.
            rest.rotate_right(1);
            rest[0] = *digit;
            let difference = self.add(&rest, &negated, self.one(), true);
            *digit = difference[a.len()];
            rest = xor(&rest, &self.and(xor(&rest, &difference), &vec![*digit; a.len()]));
        }
        [quotient, rest]
    }
}
