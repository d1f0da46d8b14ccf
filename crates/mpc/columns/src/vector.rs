//! The vectors of users' programs. Each step goes into the hash that the parties compare.

use veilram_circuit::{Audience, Step, Uint, Value};
use veilram_error::{Error, Result};

use crate::bulk::Bulk;
use crate::column::Column;
use crate::permutation::Permutation;
use crate::requests::Requests;
use crate::scan::least;

/// Secret unsigned numbers of one width, whose count is public.
#[derive(Clone)]
pub struct Vector {
    bulk: Bulk,
    token: Value,
    column: Column,
}

/// A vector, or one number that stands for a vector of its copies.
#[derive(Clone)]
pub enum Operand {
    /// One number.
    One(Value),
    /// A vector.
    Many(Vector),
}

impl Operand {
    /// Returns what stands for it in the hash of the steps.
    pub fn token(&self) -> &Value {
        match self {
            Self::One(value) => value,
            Self::Many(vector) => &vector.token,
        }
    }

    /// Returns the bits in a number.
    pub fn width(&self) -> usize {
        match self {
            Self::One(value) => value.width(),
            Self::Many(vector) => vector.column.width(),
        }
    }
}

impl Vector {
    /// Wraps the result of the step that was noted last.
    pub fn new(bulk: &Bulk, column: Column) -> Self {
        Self { bulk: bulk.clone(), token: bulk.token(), column }
    }

    /// Takes in the numbers of `owner`, each in whole words. Their count becomes public.
    pub fn input(bulk: &Bulk, owner: usize, words: &[u64], width: usize) -> Result<Self> {
        let stride = width.div_ceil(64).max(1);
        let rows = bulk.publish_rows(owner, words.len() / stride)?;
        bulk.program().note("input vector", [], &[owner, rows, width].map(|number| number as u64));
        Ok(Self::new(bulk, bulk.input(owner, rows, width, |row, word| words[row * stride + word])?))
    }

    /// Makes a vector of single numbers, cut or extended to `width`.
    pub fn of(bulk: &Bulk, values: &[&Value], width: usize) -> Result<Self> {
        bulk.program().note("vector", values.iter().copied(), &[width as u64]);
        bulk.party().check()?;
        let numbers: Vec<_> = values.iter().map(|value| value.uint().clone()).collect();
        Ok(Self::new(bulk, bulk.column_of(&numbers, width)))
    }

    /// Returns the handle that it was made with.
    pub fn bulk(&self) -> &Bulk {
        &self.bulk
    }

    /// Returns its numbers. Whoever computes on them has to note that.
    pub fn column(&self) -> &Column {
        &self.column
    }

    /// Notes a step that gives a vector as long as this one, and returns each operand as such a column.
    pub fn columns(&self, step: Step<'_>, operands: &[&Operand]) -> Result<Vec<Column>> {
        let rows = self.column.rows;
        let tokens = operands.iter().map(|operand| operand.token());
        self.bulk.program().note(step.name, tokens.chain([&self.token]), step.numbers);
        self.bulk.party().check()?;
        let column = |operand: &&Operand| match operand {
            Operand::One(value) => Ok(self.bulk.broadcast(value.uint(), rows)),
            Operand::Many(other) if other.column.rows == rows => Ok(other.column.clone()),
            Operand::Many(other) => Err(Error::invalid(format!(
                "one vector has {rows} numbers, and the other {}",
                other.column.rows
            ))),
        };
        operands.iter().map(column).collect()
    }

    /// Applies a circuit to each row of the operands, of which this vector has to be one.
    pub fn map(
        &self,
        step: Step<'_>,
        operands: &[&Operand],
        circuit: impl Fn(&[&Uint]) -> Uint,
    ) -> Result<Self> {
        let columns = self.columns(step, operands)?;
        let result = self.bulk.map(&Vec::from_iter(&columns), |x| circuit(&Vec::from_iter(x)))?;
        Ok(Self::new(&self.bulk, result))
    }

    /// Returns the lowest `width` bits of each product. This vector has to be one of the factors.
    pub fn product(&self, factors: [&Operand; 2], width: usize) -> Result<Self> {
        let columns = self.columns(Step::gates("multiply").with(&[width as u64]), &factors)?;
        Ok(Self::new(&self.bulk, self.bulk.product(&columns[0], &columns[1], width)?))
    }

    fn noted(&self, name: &str, numbers: &[u64]) -> Result<&Column> {
        self.columns(Step::gates(name).with(numbers), &[]).map(|_| &self.column)
    }

    fn values_of(&self, column: &Column) -> Result<Vec<Value>> {
        Ok(self
            .bulk
            .numbers_of(column)?
            .into_iter()
            .map(|number| self.bulk.program().value(number))
            .collect())
    }

    /// Returns some of the rows, which have to exist.
    pub fn slice(&self, start: usize, end: usize) -> Result<Self> {
        let column = self.noted("slice", &[start as u64, end as u64])?;
        match start <= end && end <= column.rows {
            true => Ok(Self::new(&self.bulk, column.slice(start..end))),
            false => Err(Error::invalid(format!(
                "a vector of {} has no rows {start}..{end}",
                column.rows
            ))),
        }
    }

    /// Returns the rows in the opposite order.
    pub fn reverse(&self) -> Result<Self> {
        Ok(Self::new(&self.bulk, self.noted("reverse", &[])?.reversed()))
    }

    /// Returns each row as a single number.
    pub fn values(&self) -> Result<Vec<Value>> {
        self.values_of(self.noted("values", &[])?)
    }

    /// Returns the exact sum.
    pub fn sum(&self) -> Result<Value> {
        Ok(self.values_of(&self.bulk.sum(self.noted("sum", &[])?)?)?.remove(0))
    }

    /// Returns the least number or the greatest, and the first position that has it.
    pub fn extreme(&self, is_greatest: bool) -> Result<[Value; 2]> {
        let (bulk, column) = (&self.bulk, self.noted("extreme", &[is_greatest.into()])?);
        if column.rows == 0 {
            return Err(Error::invalid("an empty vector has no least or greatest number"));
        }
        let flipped = |column: &Column| {
            bulk.map(&[column], |x| if is_greatest { !&x[0] } else { x[0].clone() })
        };
        let positions = bulk.positions(column.rows);
        let best = bulk.reduce(&Column::join([&positions, &flipped(column)?]), &least)?;
        let parts = best.split([positions.width(), column.width()]);
        Ok([self.values_of(&flipped(&parts[1])?)?.remove(0), self.values_of(&parts[0])?.remove(0)])
    }

    /// Returns the numbers from the least.
    pub fn sort(&self) -> Result<Self> {
        Ok(Self::new(&self.bulk, self.bulk.sort(self.noted("sort", &[])?)?.keys))
    }

    /// Returns the numbers in an order that nobody knows.
    pub fn shuffle(&self) -> Result<Self> {
        let column = self.noted("shuffle", &[])?;
        Ok(Self::new(
            &self.bulk,
            Permutation::random(&self.bulk, column.rows)?.apply(&self.bulk, column)?,
        ))
    }

    /// Returns the number at each index, or zero for one that is out of range.
    pub fn take(&self, indexes: &Self) -> Result<Self> {
        self.bulk.program().note("take", [&self.token, &indexes.token], &[]);
        self.bulk.party().check()?;
        let requests = Requests::new(&self.bulk, self.column.rows, &indexes.column)?;
        Ok(Self::new(&self.bulk, requests.read(&self.column)?))
    }

    /// Returns each number in whole words, if this party is in the audience.
    pub fn reveal(&self, to: Audience) -> Result<Option<Vec<u64>>> {
        self.bulk.reveal(self.noted("reveal vector", &[])?, to)
    }
}
