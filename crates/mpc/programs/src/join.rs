//! Matching the rows of two parties' tables by a key, and totalling them by group. Both learn the totals.
//!
//! Public are each table's number of rows, which of the columns it has, their decimal places, and the
//! longest name of a group, rounded up to 64 bytes.

use veilram_circuit::{Audience, Party, UserProgram};
use veilram_columns::{
    Aggregate, Bulk, Cell, Frame, HASH_BITS, How, Kind, MAX_ROWS, Statistic, Table, Unique,
    bits_for, cost,
};
use veilram_error::{Error, Result};
use veilram_memory::{Demand, Estimate, Scheme, Setting, Shape};

use crate::program::Program;
use crate::{limits, public};

const MAX_PLACES: usize = 18;
const NAME_STEP: usize = 64;
/// No column of a user has this name, since names are trimmed.
const KEY: &str = " key";

/// What all parties have to ask alike.
#[derive(Clone, Debug)]
pub struct JoinQuery {
    /// Whether keys match whatever their letter case.
    pub folds_case: bool,
    /// The column of text whose values are the groups. Without it, all rows are one group.
    pub group: Option<String>,
    /// The columns of numbers.
    pub numbers: Vec<String>,
    /// Each figure, with the position of its column in `numbers`.
    pub figures: Vec<(Statistic, usize)>,
    /// The fewest keys in a group that is shown.
    pub min_count: u64,
}

/// One party's table.
#[derive(Clone, Default)]
pub struct JoinSide {
    /// Each row's key.
    pub keys: Vec<Cell>,
    /// The column of the groups if the query has one, and then those of the numbers, each if this table has
    /// it.
    pub columns: Vec<Option<Vec<Cell>>>,
}

/// The join, with this party's input.
pub struct Join<'a> {
    query: &'a JoinQuery,
    own: [Option<&'a JoinSide>; 2],
    rows: [usize; 2],
    /// Each column of the query with its owner.
    columns: Vec<(String, Kind, usize)>,
}

/// Returns one more than what is public about a column's width, which is its places or its steps of length.
fn extent(cells: &[Cell]) -> usize {
    let of_cell = |cell: &Cell| match cell {
        Cell::Number { places, .. } => *places as usize,
        Cell::Text(text) => text.len().saturating_sub(1) / NAME_STEP,
        _ => 0,
    };
    1 + cells.iter().map(of_cell).max().unwrap_or(0)
}

impl<'a> Join<'a> {
    /// Exchanges what is public. Each party passes its own table, and none for the other.
    pub fn prepare(
        party: &Party,
        query: &'a JoinQuery,
        own: [Option<&'a JoinSide>; 2],
    ) -> Result<Self> {
        let count = |owner: usize| {
            public::count(party, owner, own[owner].map_or(0, |side| side.keys.len()), MAX_ROWS)
        };
        let rows = [count(0)?, count(1)?];
        let mut columns = Vec::new();
        for (at, name) in query.group.iter().chain(&query.numbers).enumerate() {
            let is_group = at == 0 && query.group.is_some();
            let most = if is_group { limits::NAME_BYTES / NAME_STEP } else { MAX_PLACES + 1 };
            let published = |owner: usize| {
                let extent =
                    own[owner].and_then(|side| side.columns[at].as_deref()).map_or(0, extent);
                let too_wide = format!(
                    "the column {name:?} has more than {MAX_PLACES} decimal places, or 1,024 bytes in a cell"
                );
                public::checked(
                    party,
                    if extent <= most { Ok(()) } else { Err(Error::invalid(too_wide)) },
                )?;
                public::count(party, owner, extent, most)
            };
            let (owner, extent) = match [published(0)?, published(1)?] {
                [0, 0] => {
                    return Err(Error::invalid(format!("neither table has a column {name:?}")));
                }
                [extent, 0] => (0, extent),
                [0, extent] => (1, extent),
                _ => {
                    return Err(Error::invalid(format!(
                        "both tables have a column {name:?}; rename one"
                    )));
                }
            };
            let kind = match extent - 1 {
                _ if is_group => Kind::Text { length: NAME_STEP * extent, folds_case: false },
                // There are at least 18 digits before the point.
                places => {
                    Kind::Decimal { places: places as u32, bits: 64 + (10 * places).div_ceil(3) }
                }
            };
            columns.push((name.clone(), kind, owner));
        }
        Ok(Self { query, own, rows, columns })
    }

    fn frame(&self, bulk: &Bulk, owner: usize) -> Result<Frame> {
        let mut schema =
            vec![(KEY.to_owned(), Kind::Text { length: 1, folds_case: self.query.folds_case })];
        let held = self.columns.iter().filter(|column| column.2 == owner);
        schema.extend(held.map(|(name, kind, _)| (name.clone(), kind.clone())));
        let cells = self.own[owner]
            .into_iter()
            .flat_map(|side| [&side.keys].into_iter().chain(side.columns.iter().flatten()));
        public::checked(
            bulk.program().party(),
            Frame::input(bulk, owner, &schema, cells.cloned().collect()),
        )
    }
}

impl Program for Join<'_> {
    /// A row for each group, with its name, its count and its figures.
    type Output = Table;

    fn arrays(&self) -> Vec<(Shape, Demand)> {
        Vec::new()
    }

    fn other_work(&self, setting: Setting) -> Estimate {
        let rows = self.rows[0] + self.rows[1];
        let (counter, groups) = (bits_for(rows), rows / self.query.min_count.max(1) as usize);
        let moved = |width| {
            cost::shuffle(setting, rows, width) * 3.0 + cost::scan(setting, rows, width / 3)
        };
        let matching =
            cost::sort(setting, rows, HASH_BITS) + cost::additions(setting, rows, HASH_BITS);
        let grouping = match self.columns.first() {
            Some((_, Kind::Text { length, .. }, _)) => moved(8 * length + HASH_BITS),
            _ => Estimate::default(),
        } + matching
            + moved(HASH_BITS);
        let figure = |&(statistic, _): &(Statistic, usize)| match statistic {
            Statistic::Median => cost::sort(setting, rows, 64 + HASH_BITS),
            Statistic::Mean => cost::additions(setting, groups, 2 * counter) * 100.0,
            _ => Estimate::default(),
        };
        let each_column = moved(72) + cost::scan(setting, rows, 72 + 2 * counter) * 1.5;
        matching
            + grouping
            + cost::scan(setting, rows, counter) * 2.0
            + each_column * self.query.numbers.len() as f64
            + self.query.figures.iter().map(figure).sum()
            + Estimate::memory((rows * 150 * (1 + self.columns.len())) as f64)
    }

    fn run(&self, party: &Party, _: Scheme) -> Result<Option<Table>> {
        let (query, bulk) = (self.query, Bulk::new(&UserProgram::built_in(party.clone()))?);
        let joined = self.frame(&bulk, 0)?.merge(
            &self.frame(&bulk, 1)?,
            &[KEY],
            How::Inner,
            Unique::EitherSide,
        )?;
        let name = |&(statistic, at): &(Statistic, usize)| {
            format!("{}_{}", format!("{statistic:?}").to_lowercase(), query.numbers[at])
        };
        let names: Vec<_> = query.figures.iter().map(name).collect();
        let mut aggregates =
            vec![Aggregate { name: "count", column: KEY, statistic: Statistic::Size }];
        for (name, &(statistic, at)) in names.iter().zip(&query.figures) {
            aggregates.push(Aggregate { name, column: &query.numbers[at], statistic });
        }
        let groups = joined.group_people(
            &Vec::from_iter(query.group.as_deref()),
            &aggregates,
            query.min_count,
            &[KEY],
        )?;
        Ok(groups.reveal(Audience::Only(0))?.or(groups.reveal(Audience::Only(1))?))
    }
}
