//! Products of columns. Among three, wide ones go through arithmetic shares modulo 2^k, with the
//! conversions of ABY3 (Mohassel and Rindal, 2018). That takes about 6k bits a party, and gates take k^2/2.

use veilram_circuit::Audience;
use veilram_error::Result;
use veilram_rep3::Rep3;

use crate::bits::words_for;
use crate::bulk::Bulk;
use crate::column::Column;

/// Fewer rows are multiplied by gates, which take fewer rounds.
const FEWEST_ROWS: usize = 256;

/// Of three numbers whose sum is the secret, party `i` has numbers `i` and `i + 1`.
type Shares = [Vec<u128>; 2];

impl Bulk {
    /// Returns the lowest `width` bits of each row's product.
    pub fn product(&self, a: &Column, b: &Column, width: usize) -> Result<Column> {
        let is_wide = a.width().min(width) * b.width().min(width) >= 8 * width;
        if self.setting.parties == 2 || width > 128 || !is_wide || a.rows < FEWEST_ROWS {
            return self.map(&[a, b], |x| x[0].product(&x[1], width));
        }
        let rows = a.rows;
        self.check_room(rows, 128, 8)?;
        let [own, next] =
            self.to_ring(&Column::stack(&[&self.resize(a, width), &self.resize(b, width)]))?;
        let term = |row: usize| {
            let [a, b] = [row, rows + row].map(|at| [own[at], next[at]]);
            a[0].wrapping_mul(b[0].wrapping_add(b[1])).wrapping_add(a[1].wrapping_mul(b[0]))
        };
        self.sum_of_terms((0..rows).map(term).collect(), width)
    }

    fn input_numbers(&self, owner: usize, numbers: &[u128], width: usize) -> Result<Column> {
        self.input(owner, numbers.len(), width, |row, word| (numbers[row] >> (64 * word)) as u64)
    }

    fn drawn_with(&self, peer: usize, count: usize) -> Result<Vec<u128>> {
        self.party().with(|engine: &mut Rep3| Ok(engine.pair(peer).blocks(count)))
    }

    /// Party 0 draws its two shares with the others. They are shown what remains, which to each is masked by
    /// the share that it lacks.
    fn to_ring(&self, column: &Column) -> Result<Shares> {
        let (me, rows, width) = (self.party().me(), column.rows, column.width());
        let drawn = match me {
            0 => [self.drawn_with(2, rows)?, self.drawn_with(1, rows)?],
            _ => [self.drawn_with(0, rows)?, vec![0; rows]],
        };
        let mask: Vec<_> =
            drawn[0].iter().zip(&drawn[1]).map(|(a, b)| a.wrapping_add(*b)).collect();
        let rest = self.map(&[column, &self.input_numbers(0, &mask, width)?], |x| &x[0] - &x[1])?;
        self.program().confirm()?;
        let [first, second] = [1, 2].map(|party| self.open_rows(&rest, Audience::Only(party)));
        let Some(rest) = first?.or(second?) else { return Ok(drawn) };
        let ([with_party_0, _], rest) = (drawn, numbers_in(&rest, width).collect());
        Ok(if me == 1 { [with_party_0, rest] } else { [rest, with_party_0] })
    }

    /// Adds up one term of each party. Party 2 hands its own to party 1, under a mask that party 0 takes off.
    fn sum_of_terms(&self, mut terms: Vec<u128>, width: usize) -> Result<Column> {
        let (rows, stride) = (terms.len(), words_for(width));
        let more = match self.party().me() {
            0 => self.drawn_with(2, rows)?.into_iter().map(u128::wrapping_neg).collect(),
            1 => {
                let words = self
                    .party()
                    .with(|engine: &mut Rep3| engine.net().receive_vec(2, rows * stride))?;
                numbers_in(&words, width).collect()
            }
            _ => self.drawn_with(0, rows)?,
        };
        terms
            .iter_mut()
            .zip(more)
            .for_each(|(term, more): (_, u128)| *term = term.wrapping_add(more));
        if self.party().me() == 2 {
            let words: Vec<_> = terms
                .iter()
                .flat_map(|&term| [term as u64, (term >> 64) as u64].into_iter().take(stride))
                .collect();
            self.party().with(|engine: &mut Rep3| {
                engine.net().send(1, &words);
                engine.net().flush()
            })?;
        }
        let parts = [self.input_numbers(0, &terms, width)?, self.input_numbers(1, &terms, width)?];
        self.map(&parts.each_ref(), |x| &x[0] + &x[1])
    }
}

fn numbers_in(words: &[u64], width: usize) -> impl Iterator<Item = u128> {
    words
        .chunks(words_for(width))
        .map(|row| row.iter().rfold(0, |number, &word| number << 64 | u128::from(word)))
}
