//! `veilram mpc join`.

use std::collections::HashMap;
use std::path::PathBuf;

use serde_json::Value;
use veilram_columns::{Cell, Kind, MIN_COUNT, Statistic, Table};
use veilram_error::{Error, Result};
use veilram_input::{KeyedTable, TableQuery, clean};
use veilram_memory::Scheme;
use veilram_programs::{Join, JoinQuery, JoinSide};

use super::session::{Report, Session};
use super::sum::Mark;
use crate::dialect::DialectArgs;
use crate::output::note;

#[derive(clap::Args)]
pub struct Args {
    /// Party 0's table: CSV, TSV, JSON, a workbook or Parquet
    #[arg(long, value_name = "FILE")]
    left: Option<PathBuf>,
    /// Party 1's table
    #[arg(long, value_name = "FILE")]
    right: Option<PathBuf>,
    /// The column to match rows by; each party names its own
    #[arg(long, value_name = "COLUMN")]
    on: Option<String>,
    /// The same for --right, if that file has another heading
    #[arg(long, value_name = "COLUMN")]
    right_on: Option<String>,
    /// Match keys, and group names, whatever their letter case
    #[arg(long)]
    fold_case: bool,
    /// Take keys such as 2.0 and NA, and groups such as North and north, as they are, which is otherwise refused
    #[arg(long)]
    exact_keys: bool,
    /// The column, of either table, whose values are the groups
    #[arg(long, value_name = "COLUMN")]
    group_by: Option<String>,
    /// A column to add up in each group
    #[arg(long, value_name = "COLUMN")]
    sum: Vec<String>,
    /// A column to take the mean of
    #[arg(long, value_name = "COLUMN")]
    mean: Vec<String>,
    /// A column to take the median of, which shows one person's value
    #[arg(long, value_name = "COLUMN")]
    median: Vec<String>,
    /// Leave out groups and figures of fewer different keys; all parties have to give the same
    #[arg(long, value_name = "N", default_value_t = MIN_COUNT)]
    min_count: u64,
    /// A cell that stands for a missing value, as a blank one does
    #[arg(long, value_name = "TEXT")]
    missing: Vec<String>,
    /// The numbers' decimal mark [default: as each column shows]
    #[arg(long, value_name = "MARK")]
    decimal: Option<Mark>,
    #[command(flatten)]
    dialect: DialectArgs,
}

impl Args {
    fn query(&self) -> Result<JoinQuery> {
        let (mut numbers, mut figures) = (Vec::new(), Vec::new());
        for (statistic, names) in [
            (Statistic::Sum, &self.sum),
            (Statistic::Mean, &self.mean),
            (Statistic::Median, &self.median),
        ] {
            for name in names.iter().map(|name| clean(name)) {
                let at = numbers.iter().position(|known| *known == name).unwrap_or(numbers.len());
                numbers.extend((at == numbers.len()).then_some(name));
                figures.extend(Some((statistic, at)).filter(|figure| !figures.contains(figure)));
            }
        }
        let group = self.group_by.as_deref().map(clean);
        if group.as_ref().is_some_and(|group| numbers.contains(group)) {
            return Err(Error::invalid("the column of --group-by cannot also be totalled"));
        }
        Ok(JoinQuery {
            folds_case: self.fold_case,
            group,
            numbers,
            figures,
            min_count: self.min_count,
        })
    }

    /// Group names that differ only in letter case would split a total, so they get their first spelling
    /// or are refused.
    fn unify_case(&self, names: &mut [String]) -> Result<()> {
        let mut spellings = HashMap::new();
        for name in names {
            let first = spellings.entry(name.to_lowercase()).or_insert_with(|| name.clone());
            if self.fold_case {
                name.clone_from(first);
            } else if name != first && !self.exact_keys {
                return Err(Error::invalid(format!(
                    "the groups {first:?} and {name:?} differ only in letter case; give \
                     --fold-case if they are one, or --exact-keys if they are two"
                )));
            }
        }
        Ok(())
    }

    pub fn run(&self, session: &Session) -> Result<()> {
        let has_scheme = session.common.scheme != Scheme::Auto;
        session.checked(if has_scheme {
            Err(Error::invalid("a join sorts, and takes no --scheme"))
        } else {
            Ok(())
        })?;
        let dialects = session.checked(self.dialect.of_two([&self.left, &self.right]))?;
        let query = session.checked(self.query())?;
        let read = |owner: usize, flag, path, key: Option<&String>| {
            session.input(owner, flag, path, |path: &PathBuf| {
                let wanted = TableQuery {
                    key: key
                        .ok_or_else(|| Error::invalid("give --on, the column to match rows by"))?,
                    texts: query.group.as_slice(),
                    numbers: &query.numbers,
                    mark: self.decimal.map(Mark::get),
                    missing: &self.missing,
                    has_exact_keys: self.exact_keys,
                };
                let mut table = KeyedTable::read(path, &dialects[owner], &wanted)?;
                table.texts.iter_mut().flatten().try_for_each(|names| self.unify_case(names))?;
                super::note_remarks(path, &table.remarks);
                let has_capitals =
                    |key: &String| key.contains('@') && key.contains(char::is_uppercase);
                if !self.fold_case && table.keys.iter().any(has_capitals) {
                    note(format!(
                        "{}: some addresses have capitals, which count without --fold-case",
                        path.display()
                    ));
                }
                Ok(to_side(table))
            })
        };
        let right_key = self.right_on.as_ref().or(self.on.as_ref());
        let sides = [
            read(0, "--left", &self.left, self.on.as_ref())?,
            read(1, "--right", &self.right, right_key)?,
        ];
        session.run(&as_options(&query), |party| {
            let own = [0, 1].map(|owner| sides[owner].as_ref().filter(|_| party.is(owner)));
            session.finish(party, &Join::prepare(party, &query, own)?, |table| {
                if table.rows.is_empty() && (party.is(0) || sides[0].is_none()) {
                    let least = query.min_count;
                    note(format!(
                        "no group has {least} or more matching keys, which --min-count asks for"
                    ));
                }
                report(table)
            })
        })
    }
}

/// Describes the query to the other parties, whose users see this text if theirs differs.
fn as_options(query: &JoinQuery) -> String {
    let mut options = vec![format!("join --min-count {}", query.min_count)];
    options.extend(query.folds_case.then(|| "--fold-case".into()));
    options.extend(query.group.iter().map(|name| format!("--group-by {name:?}")));
    for (statistic, at) in &query.figures {
        let flag = format!("{statistic:?}").to_lowercase();
        options.push(format!("--{flag} {:?}", query.numbers[*at]));
    }
    options.join(" ")
}

fn to_side(KeyedTable { keys, texts, numbers, .. }: KeyedTable) -> JoinSide {
    let of_texts = |texts: Vec<String>| texts.into_iter().map(Cell::Text).collect();
    let number = |number: Option<_>| {
        number.map_or(Cell::Missing, |(units, places)| Cell::Number { units, places })
    };
    let numbers = numbers.into_iter().map(|column| Some(column?.into_iter().map(number).collect()));
    JoinSide {
        keys: of_texts(keys),
        columns: texts.into_iter().map(|column| column.map(of_texts)).chain(numbers).collect(),
    }
}

/// A count is a JSON number. Other figures are text, since readers of JSON round their numbers.
fn report(Table { schema, rows }: Table) -> Report {
    let value = |(cell, (name, kind)): (Cell, &(String, Kind))| match (cell, kind) {
        (Cell::Missing, _) => (name.clone(), Value::Null),
        (Cell::Number { units, .. }, Kind::Integer { .. }) => (name.clone(), (units as u64).into()),
        (cell, _) => (name.clone(), cell.to_string().into()),
    };
    let rows: Vec<Vec<_>> =
        rows.into_iter().map(|row| row.into_iter().zip(&schema).map(value).collect()).collect();
    let header: Vec<_> = schema.iter().map(|(name, _)| crate::output::printable(name)).collect();
    let lines =
        rows.iter().map(|row| row.iter().map(|(_, value)| super::show(value)).collect::<Vec<_>>());
    let text = [header]
        .into_iter()
        .chain(lines)
        .map(|cells| cells.join("\t"))
        .collect::<Vec<_>>()
        .join("\n");
    (rows.into_iter().map(|row| Value::Object(row.into_iter().collect())).collect(), text)
}
