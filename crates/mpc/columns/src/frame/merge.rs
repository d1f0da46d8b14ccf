//! Joining two frames: all rows are sorted together by key and side, and each copies from its partner.
//!
//! Within one key the left rows come first. Left cells are copied down into the right rows, and right cells
//! up into the left ones. The result has every right row that has a partner, and every such left row but
//! the last, whose pair the first right row stands for.

use std::sync::Arc;

use veilram_circuit::Uint;
use veilram_error::{Error, Result};

use super::kind::Kind;
use super::lazy::Lazy;
use super::series::{common_kind, parts, widened};
use super::table::{Frame, Named, check_names, moved};
use crate::bulk::Bulk;
use crate::column::Column;
use crate::scan::first;

/// Which rows a merge keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum How {
    /// Those that have a partner.
    #[default]
    Inner,
    /// Also the left rows that have none.
    Left,
}

/// Where a merge demands that no key comes twice.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Unique {
    /// In one of the frames, whichever that is.
    #[default]
    EitherSide,
    /// In the left frame.
    Left,
    /// In the right frame.
    Right,
    /// In both frames.
    Both,
}

impl Frame {
    /// Returns each row's key in these kinds, and above it whether the row cannot match: because it does
    /// not count, or lacks a part of the key.
    pub(super) fn keys(&self, names: &[&str], kinds: &[Kind]) -> Result<Column> {
        let fields = names.iter().map(|name| self.field(name)).collect::<Result<Vec<_>>>()?;
        let mut operands = Lazy::force(&self.bulk, fields.iter().map(|field| &field.cells))?;
        operands.push(self.valid_rows());
        self.bulk.map(&Vec::from_iter(&operands), |x| {
            let value = |at: usize| widened(&parts(&x[at]).0, &fields[at].kind, &kinds[at]);
            let mut all: Vec<_> = (0..names.len()).map(value).collect();
            let is_usable = x.iter().map(|cell| parts(cell).1).reduce(|a, b| a & b);
            all.extend(is_usable.map(|is_usable| (!is_usable).to_uint()));
            Uint::join(x[0].party(), &all)
        })
    }

    /// Joins the rows that have equal cells in the columns `on`. A missing key matches nothing. Other
    /// columns that both have get the endings `_x` and `_y`.
    ///
    /// It fails if a key is not unique where it has to be. All parties learn that, and not which key it is.
    pub fn merge(&self, right: &Self, on: &[&str], how: How, unique: Unique) -> Result<Self> {
        self.note(("merge", on, how, unique), &[&right.token])?;
        if on.is_empty() {
            return Err(Error::invalid("a merge needs a column to match rows by"));
        }
        let bulk = &self.bulk;
        let [left_columns, right_columns] = self.merged_columns(right, on)?;
        let kind = |name: &&str| common_kind(&self.field(name)?.kind, &right.field(name)?.kind);
        let kinds = on.iter().map(kind).collect::<Result<Vec<_>>>()?;
        let marked = |side: &Self, is_right| {
            Ok(Column::join([
                &side.valid_rows(),
                &bulk.constant(is_right, side.rows, 1),
                &side.keys(on, &kinds)?,
            ]))
        };
        let sorted = bulk.sort(&Column::stack(&[&marked(self, 0)?, &marked(right, 1)?]))?;
        let width = sorted.keys.width();
        let [valid, is_right, keys] = [0..1, 1..2, 2..width].map(|bits| sorted.keys.bits(bits));
        let repeats = bulk.map(&[&bulk.repeats(&keys)?, &keys.top()], |x| &x[0] & !&x[1])?;
        check_unique(bulk, &repeats, &is_right, unique)?;

        let links = bulk.map(&[&repeats, &repeats.below(), &is_right], |x| {
            Uint::join(x[0].party(), &[&x[0] & &x[2], &x[1] & !&x[2], !&x[2]])
        })?;
        let [from_above, from_below, is_left] = [0, 1, 2].map(|at| links.bits(at..at + 1));
        let has_left = bulk.scan_down(&is_left, &from_above, &first)?;
        let has_right = bulk.scan_up(&is_right, &from_below, &first)?;
        let valid =
            bulk.map(&[&valid, &is_right, &has_left, &has_right, &is_right.below()], |x| {
                let [valid, is_right, has_left, has_right, is_last] =
                    std::array::from_fn(|at| &x[at]);
                let unmatched = (valid & !has_right).resize(usize::from(how == How::Left));
                is_right.bit(0).select(has_left, &((has_right & !is_last) ^ unmatched))
            })?;

        let (order, [left_rows, right_rows]) = (Arc::new(sorted.order), [self.rows, right.rows]);
        let same_order = order.clone();
        let mut columns = moved(&left_columns, move |bulk, column| {
            let all = Column::stack(&[column, &bulk.constant(0, right_rows, column.width())]);
            bulk.scan_down(&order.apply(bulk, &all)?, &from_above, &first)
        });
        columns.extend(moved(&right_columns, move |bulk, column| {
            let all = Column::stack(&[&bulk.constant(0, left_rows, column.width()), column]);
            bulk.scan_up(&same_order.apply(bulk, &all)?, &from_below, &first)
        }));
        Ok(Self::new(bulk, left_rows + right_rows, Some(valid), false, columns))
    }

    fn merged_columns(&self, right: &Self, on: &[&str]) -> Result<[Vec<Named>; 2]> {
        let is_key = |name: &str| on.contains(&name);
        let named = |(name, field): &Named, other: &Self, ending: &str| {
            let is_shared = !is_key(name) && other.field(name).is_ok();
            (format!("{name}{}", if is_shared { ending } else { "" }), field.clone())
        };
        let others = right.columns.iter().filter(|(name, _)| !is_key(name));
        let both: [Vec<_>; 2] = [
            self.columns.iter().map(|column| named(column, right, "_x")).collect(),
            others.map(|column| named(column, self, "_y")).collect(),
        ];
        check_names(both.iter().flatten().map(|(name, _)| name)).map(|()| both.clone())
    }
}

/// Ends the run if a key repeats where it must not. Only that verdict is opened.
fn check_unique(bulk: &Bulk, repeats: &Column, is_right: &Column, unique: Unique) -> Result<()> {
    let seconds = bulk.map(&[repeats, is_right, &is_right.above()], |x| {
        Uint::join(x[0].party(), &[&x[0] & !&x[1], &x[0] & &x[2]])
    })?;
    for again in bulk.numbers_of(&bulk.reduce(&seconds, &|a, b| a | b)?)? {
        // Each bit depends on one frame alone, so the verdict tells nothing about a chosen key.
        let [left, right] = [0, 1].map(|side| again.bit(side));
        let (is_fault, why) = match unique {
            Unique::Left => (left, "a key comes twice in the left frame"),
            Unique::Right => (right, "a key comes twice in the right frame"),
            Unique::Both => (left | right, "a key comes twice in one of the tables"),
            Unique::EitherSide => (
                left & right,
                "each table has a key that comes twice; one of them must have a row for each key",
            ),
        };
        bulk.program().fail_if(Error::invalid(format!("cannot merge: {why}")), &is_fault);
    }
    bulk.program().confirm()
}
