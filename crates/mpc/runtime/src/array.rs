//! An array of a user's program. Many accesses at once are made one by one or by a sort, whichever is
//! expected to be faster. A sort works on the plain list of entries, so the memory is set up only when a
//! single access needs it.

use std::ops::Range;

use veilram_circuit::{Step, Uint, Value};
use veilram_columns::{Bulk, Column, Operand, Requests, Vector, cost};
use veilram_error::Result;
use veilram_memory::{Access, Demand, Estimate, Init, Memory, Scheme, Setting, Shape};
use veilram_system::machine::check_memory;

use crate::format::{self, Language};

/// Entries pass between a list and a memory as wires of 16 bytes, so only so many bits are ever sorted.
const MOST_SORTED_BITS: u64 = 1 << 25;

/// A memory whose accesses go into the hash that the parties compare.
pub struct UserArray {
    bulk: Bulk,
    serial: u64,
    scheme: Scheme,
    demand: Demand,
    setting: Setting,
    shape: Shape,
    /// There is a memory, or a list, or both with the same entries.
    memory: Option<Box<dyn Memory>>,
    list: Option<List>,
}

/// All entries, in order.
enum List {
    Zeros,
    Private { owner: usize, bytes: Vec<u8> },
    Values(Vec<Uint>),
    Column(Column),
}

fn can_be_sorted(shape: Shape) -> bool {
    shape.entries * (shape.width as u64 + 4) <= MOST_SORTED_BITS
}

impl UserArray {
    /// Sets one up, after checking that it fits in memory and that all parties ask for the same one.
    pub fn new(
        bulk: &Bulk,
        language: Language,
        scheme: Scheme,
        shape: Shape,
        init: Init<'_>,
        demand: Demand,
    ) -> Result<Self> {
        let party = bulk.program().party();
        let setting = Setting::of(party)?;
        shape.check()?;
        scheme.check(party.parties())?;
        let scheme = scheme.resolve(shape, demand, setting);
        // An array of zeros may grow only as it is used. A Rust program cannot state its accesses, so
        // its demand is a guess, and only what the set-up takes is a reason to refuse it.
        let certain = match language {
            Language::Rust => Demand { reads: 0, changes: 0, ..demand },
            Language::Python => demand,
        };
        check_memory(scheme.estimate(shape, certain, setting).memory)?;
        party.agree(&format::array_job(language, scheme, shape, demand))?;
        init.check(party, shape)?;
        let list = can_be_sorted(shape).then(|| match init {
            Init::Zeros => List::Zeros,
            Init::Private { owner, bytes } => List::Private { owner, bytes: bytes.to_vec() },
            Init::Values(values) => List::Values(values.to_vec()),
        });
        let memory =
            list.is_none().then(|| scheme.array(party, shape, init, demand)).transpose()?;
        let serial = bulk.program().next_serial();
        Ok(Self { bulk: bulk.clone(), serial, scheme, demand, setting, shape, memory, list })
    }

    /// Returns the scheme that was chosen.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    fn memory(&mut self) -> Result<&mut dyn Memory> {
        let memory = match self.memory.take() {
            Some(memory) => memory,
            None => {
                let numbers;
                let init = match &self.list {
                    None | Some(List::Zeros) => Init::Zeros,
                    Some(List::Private { owner, bytes }) => Init::Private { owner: *owner, bytes },
                    Some(List::Values(values)) => Init::Values(values),
                    Some(List::Column(column)) => {
                        numbers = self.bulk.numbers_of(column)?;
                        Init::Values(&numbers)
                    }
                };
                self.scheme.array(self.bulk.program().party(), self.shape, init, self.demand)?
            }
        };
        Ok(&mut **self.memory.insert(memory))
    }

    fn memory_to_change(&mut self) -> Result<&mut dyn Memory> {
        self.memory()?;
        self.list = None;
        self.memory()
    }

    /// Returns all entries.
    fn column(&mut self) -> Result<Column> {
        let (bulk, Shape { entries, width }) = (self.bulk.clone(), self.shape);
        let column = match &self.list {
            Some(List::Column(column)) => column.clone(),
            Some(List::Zeros) => bulk.constant(0, entries as usize, width),
            Some(List::Values(values)) => bulk.column_of(values, width),
            Some(List::Private { owner, bytes }) => {
                bulk.input(*owner, entries as usize, width, |row, word| {
                    let entry = &bytes[row * width.div_ceil(8)..][..width.div_ceil(8)];
                    entry[8 * word..]
                        .iter()
                        .take(8)
                        .rfold(0, |word, &byte| word << 8 | u64::from(byte))
                })?
            }
            None => {
                bulk.column_of(&self.memory()?.contents(bulk.program().party(), 0..entries)?, width)
            }
        };
        self.list = Some(List::Column(column.clone()));
        Ok(column)
    }

    fn note<'a>(&self, step: &str, operands: impl IntoIterator<Item = &'a Value>) -> Result<()> {
        self.bulk.program().note(step, operands, &[self.serial]);
        self.bulk.program().party().check()
    }

    /// Notes a step that may change entries, and returns the memory for carrying it out.
    pub fn change<'a>(
        &mut self,
        step: &str,
        operands: impl IntoIterator<Item = &'a Value>,
    ) -> Result<&mut dyn Memory> {
        self.note(step, operands).and_then(|()| self.memory_to_change())
    }

    /// Reads an entry.
    pub fn read(&mut self, index: &Value) -> Result<Value> {
        self.note("read", [index])?;
        self.memory()?.read(index.uint()).map(|entry| self.bulk.program().value(entry))
    }

    /// Returns the entries in a public range, which has to lie within the array.
    pub fn contents(&mut self, range: Range<u64>) -> Result<Vec<Value>> {
        let bulk = self.bulk.clone();
        bulk.program().note("contents", [], &[self.serial, range.start, range.end]);
        let entries = match self.list {
            Some(_) => {
                bulk.numbers_of(&self.column()?.slice(range.start as usize..range.end as usize))?
            }
            None => self.memory()?.contents(bulk.program().party(), range)?,
        };
        Ok(entries.into_iter().map(|entry| bulk.program().value(entry)).collect())
    }

    /// Returns all entries, if that takes no access.
    pub fn as_vector(&mut self) -> Result<Option<Vector>> {
        self.note("as vector", [])?;
        self.list
            .is_some()
            .then(|| self.column().map(|column| Vector::new(&self.bulk, column)))
            .transpose()
    }

    /// Whether a sort is expected to beat these accesses.
    fn prefers_sorting(&self, accesses: Demand) -> bool {
        let (shape, setting) = (self.shape, self.setting);
        let (entries, count) =
            (shape.entries as usize, (accesses.reads + accesses.changes) as usize);
        let estimate = |demand| self.scheme.estimate(shape, demand, setting);
        let taking_out = match self.list {
            None if !matches!(self.scheme, Scheme::Scan | Scheme::Dpf) => {
                estimate(Self::reads(entries))
            }
            _ => Estimate::default(),
        };
        // A memory that has been needed once is likely to be needed again.
        let putting_back =
            estimate(Demand::reads(0)) * f64::from(accesses.changes > 0 && self.memory.is_some());
        let sorting = cost::requests(setting, entries, count)
            + cost::exchange(setting, entries + count, shape.width);
        // GigaDORAM was planned for single accesses, and additions go one by one.
        let batch = if self.scheme == Scheme::Dpf && accesses.changes == 0 { count } else { 1 };
        let is_filled = self.memory.is_none() && !matches!(self.list, Some(List::Zeros));
        let singly = estimate(Demand { is_filled, batch, ..accesses })
            + setting.additions(accesses.changes as f64, shape.width);
        can_be_sorted(shape)
            && setting.seconds(taking_out + sorting + putting_back) < setting.seconds(singly)
    }

    /// Returns all entries, and the indexes sorted among them.
    fn sorted(&mut self, indexes: &Column) -> Result<(Column, Requests)> {
        Ok((self.column()?, Requests::new(&self.bulk, self.shape.entries as usize, indexes)?))
    }

    fn replace(&mut self, entries: Column) {
        (self.memory, self.list) = (None, Some(List::Column(entries)));
    }

    fn reads(count: usize) -> Demand {
        Demand { is_filled: false, ..Demand::reads(count as u64) }
    }

    /// Reads several entries.
    pub fn read_many(&mut self, indexes: &[&Value]) -> Result<Vec<Value>> {
        self.note("read many", indexes.iter().copied())?;
        let indexes: Vec<_> = indexes.iter().map(|index| index.uint().clone()).collect();
        let found = if self.prefers_sorting(Self::reads(indexes.len())) {
            let width = indexes.iter().map(Uint::width).max().unwrap_or(0);
            let (table, requests) = self.sorted(&self.bulk.column_of(&indexes, width))?;
            self.bulk.numbers_of(&requests.read(&table)?)?
        } else {
            self.memory()?.read_many(&indexes)?
        };
        Ok(found.into_iter().map(|entry| self.bulk.program().value(entry)).collect())
    }

    /// Reads the entry at each index.
    pub fn read_vector(&mut self, indexes: &Vector) -> Result<Vector> {
        let [indexes] = self.columns("read vector", indexes, &[])?;
        let found = if self.prefers_sorting(Self::reads(indexes.rows())) {
            self.sorted(&indexes).and_then(|(table, requests)| requests.read(&table))?
        } else {
            let indexes = self.bulk.numbers_of(&indexes)?;
            let found = self.memory()?.read_many(&indexes)?;
            self.bulk.column_of(&found, self.shape.width)
        };
        Ok(Vector::new(&self.bulk, found))
    }

    /// Writes as if in order, where `when` is set.
    pub fn write_vector(
        &mut self,
        indexes: &Vector,
        values: &Operand,
        when: &Operand,
    ) -> Result<()> {
        let [indexes, values, when] = self.columns("write vector", indexes, &[values, when])?;
        if self.prefers_sorting(Demand::changes(indexes.rows() as u64)) {
            let (table, requests) = self.sorted(&indexes)?;
            return requests
                .write(&table, &values, &self.bulk.resize(&when, 1))
                .map(|new| self.replace(new));
        }
        let access = |row: Uint| {
            let [index, value, when] = row.split([indexes.width(), values.width(), 1]);
            Access { index, write: when.bit(0), value }
        };
        let rows = self.bulk.numbers_of(&Column::join([&indexes, &values, &when]))?;
        self.memory_to_change()?.batch(&rows.into_iter().map(access).collect::<Vec<_>>()).map(drop)
    }

    /// Adds each value to the entry at its index. The sums wrap.
    pub fn add_vector(&mut self, indexes: &Vector, values: &Operand) -> Result<()> {
        let [indexes, values] = self.columns("add vector", indexes, &[values])?;
        if self.prefers_sorting(Demand::changes(indexes.rows() as u64)) {
            let (table, requests) = self.sorted(&indexes)?;
            return requests.combine(&table, &values, &|a, b| a + b).map(|new| self.replace(new));
        }
        for row in self.bulk.numbers_of(&Column::join([&indexes, &values]))? {
            let [index, value] = row.split([indexes.width(), values.width()]);
            self.memory_to_change()?.apply(&index, &mut |old| old + value.resize(old.width()))?;
        }
        Ok(())
    }

    /// Notes a step, and returns the indexes and the other operands as equally long columns.
    fn columns<const N: usize>(
        &self,
        name: &str,
        indexes: &Vector,
        others: &[&Operand],
    ) -> Result<[Column; N]> {
        let own = Operand::Many(indexes.clone());
        self.note("array", [own.token()])?;
        let columns = indexes.columns(Step::gates(name), &[&[&own], others].concat())?;
        Ok(std::array::from_fn(|at| columns[at].clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{RunOptions, Runtime, run_program};

    #[test]
    fn an_array_that_does_not_fit_in_memory_is_refused() {
        let shape = Shape { entries: 1 << 31, width: 1 << 19 };
        for language in [Language::Rust, Language::Python] {
            let outcome = Runtime::local(2, RunOptions::default()).unwrap().run(|channels| {
                run_program(channels, language, |program| {
                    let (bulk, demand) = (Bulk::new(program)?, Demand::changes(1));
                    UserArray::new(&bulk, language, Scheme::Scan, shape, Init::Zeros, demand)
                        .map(drop)
                })
            });
            assert!(outcome.unwrap_err().to_string().contains("MB of memory"));
        }
    }
}
