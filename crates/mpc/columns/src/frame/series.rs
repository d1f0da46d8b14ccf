//! One column of a frame as a value: comparing, arithmetic and logic row by row, and filtering by the result.

use veilram_circuit::{Bit, Uint, Value};
use veilram_error::{Error, Result};

use super::input::Encoder;
use super::kind::{Cell, Kind};
use super::lazy::Lazy;
use super::table::{Field, Frame};
use crate::bulk::Bulk;
use crate::column::Column;

/// A value for each row of a frame.
#[derive(Clone)]
pub struct Series {
    /// A frame with the rows that it belongs to.
    frame: Frame,
    token: Value,
    field: Field,
}

/// What two series are combined by.
///
/// Arithmetic is exact, and missing where either side is. A comparison with a missing value is false, but
/// `NotEqual` is true. To logic, a missing value is false.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    And,
    Or,
    Xor,
}

/// Returns a cell's value, and whether it has one.
pub(super) fn parts(cell: &Uint) -> (Uint, Bit) {
    (cell.resize(cell.width() - 1), cell.bit(cell.width() - 1))
}

pub(super) fn cell_of(value: Uint, is_present: &Bit) -> Uint {
    Uint::join(value.party(), [&value, &is_present.to_uint()])
}

/// Returns the number where the bit is set, and else zero.
pub(super) fn masked(value: &Uint, bit: &Bit) -> Uint {
    bit.select(value, &value.party().constant(0, 0))
}

/// Maps the values of a kind to unsigned numbers in the same order, and back.
pub(super) fn in_order(kind: &Kind, value: &Uint) -> Uint {
    value ^ (value.party().constant(kind.is_signed().into(), value.width()) << (value.width() - 1))
}

/// Returns the bits that multiplying by 10^`power` adds.
pub(super) fn bits_of_power(power: u32) -> usize {
    10u128.pow(power).next_power_of_two().ilog2() as usize
}

/// Returns the kind that holds the values of both.
pub(super) fn common_kind(a: &Kind, b: &Kind) -> Result<Kind> {
    let why = match (a, b) {
        _ if a.is_signed() && b.is_signed() => {
            let places = a.places().max(b.places());
            let width = |own: &Kind| {
                own.width() + bits_of_power(places.unwrap_or(0) - own.places().unwrap_or(0))
            };
            return Kind::number(width(a).max(width(b)), places);
        }
        (Kind::Text { folds_case: x, .. }, Kind::Text { folds_case: y, .. }) if x != y => {
            "only one of the texts folds case".into()
        }
        (Kind::Category(x), Kind::Category(y)) if x != y => "the lists of categories differ".into(),
        _ if a.noun() != b.noun() => format!("one is {}, and the other {}", a.noun(), b.noun()),
        _ => return Ok(a.clone()),
    };
    Err(Error::invalid(format!("two columns do not go together: {why}")))
}

/// Converts a value to a kind that holds it.
pub(super) fn widened(value: &Uint, from: &Kind, to: &Kind) -> Uint {
    let factor = 10u128.pow(to.places().unwrap_or(0) - from.places().unwrap_or(0));
    match (from.is_signed(), factor) {
        (false, _) => value.resize(to.width()),
        (true, 1) => value.sign_extend(to.width()),
        (true, _) => value.sign_extend(to.width()) * factor,
    }
}

impl Series {
    /// Returns what it holds.
    pub fn kind(&self) -> &Kind {
        &self.field.kind
    }

    fn bulk(&self) -> &Bulk {
        &self.frame.bulk
    }

    fn result(&self, kind: Kind, cells: Column) -> Self {
        Self {
            frame: self.frame.clone(),
            token: self.bulk().token(),
            field: Field::ready(kind, cells),
        }
    }

    fn condition(&self, operands: &[Column], test: impl Fn(&[Uint]) -> Bit) -> Result<Self> {
        let cells = self.bulk().map(&Vec::from_iter(operands), |x| {
            cell_of(test(x).to_uint(), &x[0].party().bit(true))
        })?;
        Ok(self.result(Kind::Boolean, cells))
    }

    /// Returns a public value for every row, to be combined with this series.
    pub fn constant(&self, mut cell: Cell) -> Result<Self> {
        let bulk = self.bulk();
        self.frame.note(("constant", &cell), &[&self.token])?;
        let kind = match cell {
            Cell::Number { units, places } => Kind::number(
                130 - (units ^ units >> 127).leading_zeros().max(2) as usize,
                (places > 0).then_some(places),
            )?,
            Cell::Boolean(_) => Kind::Boolean,
            _ => self.kind().clone(),
        };
        let code = Encoder::new(bulk, &kind)?.encode(&mut cell).map_err(Error::invalid)?;
        let code = code.ok_or_else(|| {
            Error::invalid(
                "blank text and missing values equal nothing; ask whether a value is missing",
            )
        })?;
        let cell = cell_of(bulk.party().constant(code, kind.width()), &bulk.party().bit(true));
        Ok(self.result(kind, bulk.broadcast(&cell, self.frame.rows)))
    }

    /// Returns whether each value is missing.
    pub fn is_missing(&self) -> Result<Self> {
        self.frame.note("is missing", &[&self.token])?;
        self.condition(&Lazy::force(self.bulk(), [&self.field.cells])?, |x| !parts(&x[0]).1)
    }

    /// Combines the two values of each row.
    pub fn combine(&self, operator: Operator, other: &Self) -> Result<Self> {
        self.frame.note(operator, &[&self.token, &other.token])?;
        let aligned = self.frame.aligned(other)?;
        let cells = Lazy::force(self.bulk(), [&self.field.cells, &aligned.cells])?;
        let kinds = [self.kind(), other.kind()];
        match operator {
            Operator::Add | Operator::Subtract | Operator::Multiply => {
                self.arithmetic(operator, kinds, &cells)
            }
            Operator::And | Operator::Or | Operator::Xor => {
                kinds.into_iter().try_for_each(check_condition)?;
                self.condition(&cells, |x| {
                    let [a, b] = [0, 1].map(|at| x[at].bit(0) & x[at].bit(1));
                    match operator {
                        Operator::And => a & b,
                        Operator::Or => a | b,
                        _ => a ^ b,
                    }
                })
            }
            _ => self.compare(operator, kinds, &cells),
        }
    }

    fn compare(&self, operator: Operator, kinds: [&Kind; 2], cells: &[Column]) -> Result<Self> {
        let kind = common_kind(kinds[0], kinds[1])?;
        if matches!(kind, Kind::Text { .. })
            && !matches!(operator, Operator::Equal | Operator::NotEqual)
        {
            return Err(Error::invalid("texts are only equal or not"));
        }
        self.condition(cells, |x| {
            let [a, b] =
                [0, 1].map(|at| in_order(&kind, &widened(&parts(&x[at]).0, kinds[at], &kind)));
            let has_both = parts(&x[0]).1 & parts(&x[1]).1;
            match operator {
                Operator::Equal => a.equals(&b) & has_both,
                Operator::Less => a.less_than(&b) & has_both,
                Operator::LessOrEqual => a.at_most(&b) & has_both,
                Operator::Greater => b.less_than(&a) & has_both,
                Operator::GreaterOrEqual => b.at_most(&a) & has_both,
                _ => !(a.equals(&b) & has_both),
            }
        })
    }

    fn arithmetic(&self, operator: Operator, [a, b]: [&Kind; 2], cells: &[Column]) -> Result<Self> {
        if let Some(other) =
            [a, b].into_iter().find(|kind| !kind.is_signed() && **kind != Kind::Boolean)
        {
            return Err(Error::invalid(format!(
                "arithmetic needs numbers, and not {}",
                other.noun()
            )));
        }
        let bulk = self.bulk();
        let [a_number, b_number] = [a, b]
            .map(|kind| if kind.is_signed() { kind.clone() } else { Kind::Integer { bits: 2 } });
        let number =
            |cell: &Uint, own: &Kind, as_number: &Kind| widened(&parts(cell).0, own, as_number);
        let has_both = bulk.map(&[&cells[0].top(), &cells[1].top()], |x| &x[0] & &x[1])?;
        let (kind, value) = if operator == Operator::Multiply {
            let places = a.places().into_iter().chain(b.places()).reduce(|a, b| a + b);
            let kind = Kind::number(a_number.width() + b_number.width(), places)?;
            let factor = |cell, own, as_number| {
                bulk.map(&[cell], |x| number(&x[0], own, as_number).sign_extend(kind.width()))
            };
            let product = bulk.product(
                &factor(&cells[0], a, &a_number)?,
                &factor(&cells[1], b, &b_number)?,
                kind.width(),
            )?;
            (kind, product)
        } else {
            let common = common_kind(&a_number, &b_number)?;
            let kind = Kind::number(common.width() + 1, common.places())?;
            let sum = bulk.map(&[&cells[0], &cells[1]], |x| {
                let left = widened(&number(&x[0], a, &a_number), &a_number, &kind);
                let right = widened(&number(&x[1], b, &b_number), &b_number, &kind);
                if operator == Operator::Add { left + right } else { left - right }
            })?;
            (kind, sum)
        };
        Ok(self.result(kind, Column::join([&value, &has_both])))
    }
}

fn check_condition(kind: &Kind) -> Result<()> {
    match kind {
        Kind::Boolean => Ok(()),
        _ => Err(Error::invalid(format!("a condition is true or false, and not {}", kind.noun()))),
    }
}

impl Frame {
    fn check_rows_of(&self, series: &Series) -> Result<()> {
        match series.frame.layout == self.layout {
            true => Ok(()),
            false => Err(Error::invalid("the column belongs to a frame with other rows")),
        }
    }

    /// Returns one column.
    pub fn column(&self, name: &str) -> Result<Series> {
        self.note(("column", name), &[])?;
        Ok(Series {
            frame: self.clone(),
            token: self.bulk.token(),
            field: self.field(name)?.clone(),
        })
    }

    /// Returns the series' column for this frame. A row that its own frame has filtered out has no value.
    fn aligned(&self, series: &Series) -> Result<Field> {
        self.check_rows_of(series)?;
        let has_same_filter = series.frame.filter == self.filter;
        let Some(valid) = series.frame.valid.clone().filter(|_| !has_same_filter) else {
            return Ok(series.field.clone());
        };
        let cells = Lazy::force(&self.bulk, [&series.field.cells])?;
        let cells = self.bulk.map(&[&cells[0], &valid], |x| {
            let (value, is_present) = parts(&x[0]);
            cell_of(value, &(is_present & x[1].bit(0)))
        })?;
        Ok(Field { cells: Lazy::ready(cells), ..series.field.clone() })
    }

    /// Adds a column, or replaces the one of that name.
    pub fn assign(&self, name: &str, series: &Series) -> Result<Self> {
        self.note(("assign", name), &[&series.token])?;
        if matches!(series.kind(), Kind::Text { .. }) && series.field.text.is_none() {
            return Err(Error::invalid("a constant text cannot be a column"));
        }
        let (mut columns, field) = (self.columns.clone(), self.aligned(series)?);
        match columns.iter_mut().find(|(own, _)| own == name) {
            Some((_, old)) => *old = field,
            None => columns.push((name.to_owned(), field)),
        }
        self.with_columns(columns)
    }

    /// Keeps the rows where the condition is true. Nobody learns how many those are.
    pub fn filter(&self, condition: &Series) -> Result<Self> {
        self.note("filter", &[&condition.token])?;
        check_condition(condition.kind())?;
        let cells = Lazy::force(&self.bulk, [&self.aligned(condition)?.cells])?;
        self.keeping(&self.bulk.map(&[&cells[0]], |x| (x[0].bit(0) & x[0].bit(1)).to_uint())?)
    }
}
