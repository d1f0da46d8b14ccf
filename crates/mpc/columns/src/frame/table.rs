//! A frame's columns, and the steps that move no row.

use veilram_circuit::Value;
use veilram_error::{Error, Result};

use super::kind::Kind;
use super::lazy::Lazy;
use crate::bulk::Bulk;
use crate::column::Column;

/// One column of a frame.
#[derive(Clone)]
pub(super) struct Field {
    pub kind: Kind,
    /// The bits by which cells are compared, and above them whether there is a value.
    pub cells: Lazy,
    /// The bytes of a text, padded with zeros. The first byte is the highest.
    pub text: Option<Lazy>,
}

impl Field {
    pub fn ready(kind: Kind, cells: Column) -> Self {
        Self { kind, cells: Lazy::ready(cells), text: None }
    }
}

pub(super) type Named = (String, Field);

/// Returns the columns with their rows moved, which happens when each is first needed.
pub(super) fn moved(
    columns: &[Named],
    moving: impl Fn(&Bulk, &Column) -> Result<Column> + Send + Sync + 'static,
) -> Vec<Named> {
    let mut columns = columns.to_vec();
    let parts = columns
        .iter_mut()
        .flat_map(|(_, Field { cells, text, .. })| std::iter::once(cells).chain(text));
    let parts: Vec<&mut Lazy> = parts.collect();
    let results = Lazy::moved(parts.iter().map(|part| (**part).clone()).collect(), moving);
    parts.into_iter().zip(results).for_each(|(part, result)| *part = result);
    columns
}

/// A table of secret rows. Its columns, and the most rows that it can have, are public.
#[derive(Clone)]
pub struct Frame {
    pub(super) bulk: Bulk,
    pub(super) token: Value,
    /// Frames with the same number have their rows in the same places.
    pub(super) layout: u64,
    /// Frames with the same number also have the same rows that count.
    pub(super) filter: u64,
    pub(super) rows: usize,
    /// Which rows count. Without it, all do.
    pub(super) valid: Option<Column>,
    /// Whether the order of the rows that count is part of the result. Otherwise it has to stay hidden.
    pub(super) is_ordered: bool,
    pub(super) columns: Vec<Named>,
}

pub(super) fn check_names<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<()> {
    let mut names: Vec<_> = names.into_iter().collect();
    names.sort();
    match names.windows(2).find(|two| two[0] == two[1]) {
        Some(two) => Err(Error::invalid(format!("two columns would be named {:?}", two[0]))),
        None if names.is_empty() => Err(Error::invalid("a frame needs at least one column")),
        None => Ok(()),
    }
}

impl Frame {
    /// Wraps the result of the step that was noted last, whose rows are in new places.
    pub(super) fn new(
        bulk: &Bulk,
        rows: usize,
        valid: Option<Column>,
        is_ordered: bool,
        columns: Vec<Named>,
    ) -> Self {
        let layout = bulk.program().next_serial();
        Self {
            bulk: bulk.clone(),
            token: bulk.token(),
            layout,
            filter: layout,
            rows,
            valid,
            is_ordered,
            columns,
        }
    }

    /// Adds a step on this frame and `others` to the program's hash.
    pub(super) fn note(&self, step: impl std::fmt::Debug, others: &[&Value]) -> Result<()> {
        self.bulk.program().note_public(format!("{step:?}").as_bytes());
        self.bulk.program().note("frame", others.iter().copied().chain([&self.token]), &[]);
        self.bulk.party().check()
    }

    /// Returns the result of the step that was noted last, which has only changed the columns.
    pub(super) fn with_columns(&self, columns: Vec<Named>) -> Result<Self> {
        check_names(columns.iter().map(|(name, _)| name))?;
        Ok(Self { token: self.bulk.token(), columns, ..self.clone() })
    }

    /// Returns the result of the step that was noted last, in which only these rows still count.
    pub(super) fn keeping(&self, kept: &Column) -> Result<Self> {
        let valid = self.bulk.map(&[&self.valid_rows(), kept], |x| &x[0] & &x[1])?;
        let filter = self.bulk.program().next_serial();
        Ok(Self { token: self.bulk.token(), filter, valid: Some(valid), ..self.clone() })
    }

    pub(super) fn valid_rows(&self) -> Column {
        self.valid.clone().unwrap_or_else(|| self.bulk.constant(1, self.rows, 1))
    }

    pub(super) fn named(&self, name: &str) -> Result<&Named> {
        self.columns.iter().find(|(own, _)| own == name).ok_or_else(|| {
            let names: Vec<_> = self.columns.iter().map(|(name, _)| name).collect();
            Error::invalid(format!("there is no column {name:?}; the columns are {names:?}"))
        })
    }

    pub(super) fn field(&self, name: &str) -> Result<&Field> {
        self.named(name).map(|(_, field)| field)
    }

    /// Returns each column's name and kind.
    pub fn schema(&self) -> Vec<(String, Kind)> {
        self.columns.iter().map(|(name, field)| (name.clone(), field.kind.clone())).collect()
    }

    /// Returns the most rows that it can have.
    pub fn most_rows(&self) -> usize {
        self.rows
    }

    /// Keeps these columns, in this order.
    pub fn select(&self, names: &[&str]) -> Result<Self> {
        self.note(("select", names), &[])?;
        self.with_columns(
            names.iter().map(|name| self.named(name).cloned()).collect::<Result<_>>()?,
        )
    }

    /// Gives the first column of each pair the second name.
    pub fn rename(&self, pairs: &[(&str, &str)]) -> Result<Self> {
        self.note(("rename", pairs), &[])?;
        pairs.iter().try_for_each(|(old, _)| self.field(old).map(drop))?;
        let renamed = |(name, field): &Named| {
            let pair = pairs.iter().find(|(old, _)| old == name);
            (pair.map_or(name.as_str(), |(_, new)| new).to_owned(), field.clone())
        };
        self.with_columns(self.columns.iter().map(renamed).collect())
    }
}
