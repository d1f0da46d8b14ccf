//! Moving rows in an order that nobody knows, and back.

use veilram_circuit::Audience;
use veilram_error::{Error, Result};
use veilram_rep3::{Rep3, Replicated, SecretOrder, inverse};
use veilram_yao::{Row, Yao};

use crate::bits::{self, words_for};
use crate::bulk::Bulk;
use crate::column::Column;
use crate::transpose::to_planes;

/// A large column is moved so many bits at a time, or else 256 planes.
const BITS_AT_ONCE: usize = 1 << 28;

enum Shuffle {
    None,
    OfThree(SecretOrder),
    /// Each of two parties applies an order of its own, by a switching network.
    OfTwo(Vec<u32>),
}

/// A secret shuffle, and then perhaps a public choice of rows. It can be used on any number of columns.
pub(crate) struct Permutation {
    shuffle: Shuffle,
    /// Which shuffled row each row of the result is.
    pub then: Option<Vec<u32>>,
}

impl Permutation {
    pub const NONE: Self = Self { shuffle: Shuffle::None, then: None };

    /// Draws a uniform order of so many rows.
    pub fn random(bulk: &Bulk, rows: usize) -> Result<Self> {
        let count =
            u32::try_from(rows).map_err(|_| Error::invalid("there are more than 2^32 rows"))?;
        let shuffle = match bulk.setting.parties {
            _ if rows < 2 => Shuffle::None,
            2 => Shuffle::OfTwo(
                bulk.party().with(|engine: &mut Yao| Ok(engine.private().permutation(count)))?,
            ),
            _ => Shuffle::OfThree(
                bulk.party().with(|engine: &mut Rep3| Ok(engine.secret_order(rows)))?,
            ),
        };
        Ok(Self { shuffle, then: None })
    }

    /// Picks `most` rows, among which are all that are `wanted`. It applies to a column with `most` more
    /// rows below. As many of those are picked as are missing, so the number of wanted rows stays secret.
    pub fn picking(bulk: &Bulk, wanted: &Column, most: usize) -> Result<Self> {
        let count = bulk.sum(wanted)?.repeat(most);
        let fillers = bulk.map(&[&count, &bulk.positions(most)], |x| {
            (x[0].resize(x[0].width().max(x[1].width()) + 1) + &x[1]).below(most as u128).to_uint()
        })?;
        let shuffle = Self::random(bulk, wanted.rows + most)?;
        let marks = shuffle.apply(bulk, &Column::stack(&[wanted, &fillers]))?;
        bulk.program().confirm()?;
        let opened = bulk.open_planes(&marks, Audience::All)?.unwrap_or_default();
        let picked: Vec<_> =
            (0..marks.rows as u32).filter(|&row| bits::get(&opened, row as usize)).collect();
        match picked.len() == most {
            true => Ok(Self { then: Some(picked), ..shuffle }),
            false => Err(Error::tampered("a party broke the protocol: the groups do not add up")),
        }
    }

    /// Returns each share of the shuffled rows, in whole words.
    pub fn shuffled_rows(&self, bulk: &Bulk, column: &Column) -> Result<[Vec<u64>; 2]> {
        self.shuffle(
            bulk,
            [0, 1].map(|share| bulk.share_rows(column, share)),
            column.width(),
            false,
        )
    }

    fn shuffle(
        &self,
        bulk: &Bulk,
        [mut own, next]: [Vec<u64>; 2],
        width: usize,
        is_undone: bool,
    ) -> Result<[Vec<u64>; 2]> {
        match &self.shuffle {
            Shuffle::None => Ok([own, next]),
            Shuffle::OfThree(order) => bulk.party().with(|engine: &mut Rep3| {
                let how = if is_undone { Rep3::restore } else { Rep3::reorder };
                how(engine, order, Replicated { own, next }, words_for(width))
                    .map(|rows| [rows.own, rows.next])
            }),
            Shuffle::OfTwo(order) => bulk.party().with(|engine: &mut Yao| {
                let row = Row { low: width, high: 0 };
                let undone = is_undone.then(|| inverse(order));
                for permuter in if is_undone { [1, 0] } else { [0, 1] } {
                    match permuter == engine.me() {
                        true => engine.permute(&mut own, row, undone.as_ref().unwrap_or(order))?,
                        false => engine.be_permuted(&mut own, row)?,
                    }
                }
                Ok([own, next])
            }),
        }
    }

    pub fn apply(&self, bulk: &Bulk, column: &Column) -> Result<Column> {
        let rows = self.then.as_ref().map_or(column.rows, Vec::len);
        in_parts(bulk, column, rows, |part| {
            let (shares, stride) = (self.shuffled_rows(bulk, part)?, words_for(part.width()));
            let from = |row: usize| self.then.as_ref().map_or(row, |then| then[row] as usize);
            Ok(bulk.assemble(rows, |share| {
                to_planes(bulk.isa, rows, part.width(), |row, word| {
                    shares[share][from(row) * stride + word]
                })
            }))
        })
    }

    /// Undoes [`Self::apply`], which must have kept all rows.
    pub fn undo(&self, bulk: &Bulk, column: &Column) -> Result<Column> {
        in_parts(bulk, column, column.rows, |part| {
            let stride = words_for(part.width());
            let unsorted = |share| {
                let sorted = bulk.share_rows(part, share);
                let mut rows = sorted.clone();
                for (row, &to) in sorted.chunks_exact(stride).zip(self.then.iter().flatten()) {
                    rows[to as usize * stride..][..stride].copy_from_slice(row);
                }
                rows
            };
            let shares = self.shuffle(bulk, [0, 1].map(unsorted), part.width(), true)?;
            Ok(bulk.assemble(part.rows, |share| {
                to_planes(bulk.isa, part.rows, part.width(), |row, word| {
                    shares[share][row * stride + word]
                })
            }))
        })
    }
}

/// Moves some planes at a time, so that their rows take little memory.
fn in_parts(
    bulk: &Bulk,
    column: &Column,
    rows: usize,
    mut work: impl FnMut(&Column) -> Result<Column>,
) -> Result<Column> {
    bulk.check_room(column.rows, column.width().max(256), 2)?;
    let step = (BITS_AT_ONCE / column.rows.max(1)).max(256) / 64 * 64;
    let mut planes = Vec::new();
    for part in column.planes.chunks(step) {
        planes.extend(work(&Column { rows: column.rows, planes: part.to_vec() })?.planes);
    }
    Ok(Column { rows, planes })
}
