//! Frames and their columns. A cell passes as `None`, a bool, a text, or a number's units and places.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyString};
use veilram::{Error, Result};
use veilram_circuit::{Audience, UserProgram};
use veilram_columns::{self as columns, Aggregate, Cell, How, Kind, Operator, Statistic, Unique};

use crate::calls::{exception, in_run};
use crate::party::Party;

/// A kind's name, its bits or length, its places or whether it folds case, and its categories.
type Described = (String, usize, u32, Vec<String>);

fn to_kind((name, size, more, names): Described) -> Kind {
    match &*name {
        "integer" => Kind::Integer { bits: size },
        "decimal" => Kind::Decimal { places: more, bits: size },
        "category" => Kind::Category(names.into()),
        "text" => Kind::Text { length: size, folds_case: more > 0 },
        _ => Kind::Boolean,
    }
}

fn to_cell(given: &Bound<PyAny>) -> PyResult<Cell> {
    Ok(if given.is_none() {
        Cell::Missing
    } else if let Ok(text) = given.cast::<PyString>() {
        Cell::Text(text.extract()?)
    } else if let Ok(truth) = given.cast::<PyBool>() {
        Cell::Boolean(truth.is_true())
    } else {
        let (units, places) = given.extract()?;
        Cell::Number { units, places }
    })
}

/// A decimal becomes its text, and the flag beside its column's name says so.
fn from_cell(py: Python, cell: Cell, kind: &Kind) -> PyResult<Py<PyAny>> {
    match (cell, kind) {
        (Cell::Missing, _) => Ok(py.None()),
        (Cell::Boolean(truth), _) => truth.into_py_any(py),
        (Cell::Number { units, .. }, Kind::Integer { .. }) => units.into_py_any(py),
        (cell, _) => cell.to_string().into_py_any(py),
    }
}

fn borrowed(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}

#[pyclass(frozen)]
pub struct Frame(UserProgram, columns::Frame);

#[pyclass(frozen)]
pub struct Series(UserProgram, columns::Series);

impl Frame {
    fn step(
        &self,
        py: Python,
        work: impl FnOnce(&columns::Frame) -> Result<columns::Frame> + Send,
    ) -> PyResult<Self> {
        in_run(py, &self.0, || Ok(Self(self.0.clone(), work(&self.1)?)))
    }
}

#[pymethods]
impl Frame {
    #[new]
    fn new(
        py: Python,
        party: &Party,
        owner: usize,
        schema: Vec<(String, Described)>,
        cells: Vec<Bound<PyAny>>,
    ) -> PyResult<Self> {
        let schema: Vec<_> = schema.into_iter().map(|(name, kind)| (name, to_kind(kind))).collect();
        let column = |cells: &Bound<PyAny>| cells.try_iter()?.map(|cell| to_cell(&cell?)).collect();
        let cells = cells.iter().map(column).collect::<PyResult<_>>()?;
        let frame = in_run(py, party.program(), || {
            columns::Frame::input(&party.bulk, owner, &schema, cells)
        })?;
        Ok(Self(party.program().clone(), frame))
    }

    /// Each column's name, and whether it holds decimals.
    #[getter]
    fn columns(&self) -> Vec<(String, bool)> {
        self.1
            .schema()
            .into_iter()
            .map(|(name, kind)| (name, matches!(kind, Kind::Decimal { .. })))
            .collect()
    }

    #[getter]
    fn most_rows(&self) -> usize {
        self.1.most_rows()
    }

    fn column(&self, py: Python, name: &str) -> PyResult<Series> {
        in_run(py, &self.0, || Ok(Series(self.0.clone(), self.1.column(name)?)))
    }

    fn select(&self, py: Python, names: Vec<String>) -> PyResult<Self> {
        self.step(py, |frame| frame.select(&borrowed(&names)))
    }

    fn rename(&self, py: Python, pairs: Vec<(String, String)>) -> PyResult<Self> {
        self.step(py, |frame| {
            frame.rename(&pairs.iter().map(|(old, new)| (&**old, &**new)).collect::<Vec<_>>())
        })
    }

    fn assign(&self, py: Python, name: &str, series: &Series) -> PyResult<Self> {
        self.step(py, |frame| frame.assign(name, &series.1))
    }

    fn filter(&self, py: Python, condition: &Series) -> PyResult<Self> {
        self.step(py, |frame| frame.filter(&condition.1))
    }

    fn sort(&self, py: Python, by: Vec<(String, bool)>) -> PyResult<Self> {
        self.step(py, |frame| {
            frame.sort(&by.iter().map(|(name, is_up)| (&**name, *is_up)).collect::<Vec<_>>())
        })
    }

    fn head(&self, py: Python, count: usize) -> PyResult<Self> {
        self.step(py, |frame| frame.head(count))
    }

    /// `unique` says for each side whether its keys have to be.
    fn merge(
        &self,
        py: Python,
        right: &Self,
        on: Vec<String>,
        keeps_left: bool,
        unique: [bool; 2],
    ) -> PyResult<Self> {
        let unique = match unique {
            [true, true] => Unique::Both,
            [true, false] => Unique::Left,
            [false, true] => Unique::Right,
            [false, false] => Unique::EitherSide,
        };
        let how = if keeps_left { How::Left } else { How::Inner };
        self.step(py, |frame| frame.merge(&right.1, &borrowed(&on), how, unique))
    }

    /// Each figure has its name, its column and its statistic.
    fn group(
        &self,
        py: Python,
        by: Vec<String>,
        figures: Vec<[String; 3]>,
        min_count: u64,
        person: Vec<String>,
    ) -> PyResult<Self> {
        self.step(py, |frame| {
            let aggregates = figures.iter().map(|[name, column, statistic]| {
                Ok(Aggregate { name, column, statistic: Statistic::from_name(statistic)? })
            });
            frame.group_people(
                &borrowed(&by),
                &aggregates.collect::<Result<Vec<_>>>()?,
                min_count,
                &borrowed(&person),
            )
        })
    }

    fn reveal(&self, py: Python, to: Option<usize>) -> PyResult<Option<Vec<Vec<Py<PyAny>>>>> {
        let table =
            in_run(py, &self.0, || self.1.reveal(to.map_or(Audience::All, Audience::Only)))?;
        let Some(columns::Table { schema, rows }) = table else { return Ok(None) };
        let row = |row: Vec<Cell>| {
            row.into_iter()
                .zip(&schema)
                .map(|(cell, (_, kind))| from_cell(py, cell, kind))
                .collect()
        };
        rows.into_iter().map(row).collect::<PyResult<_>>().map(Some)
    }
}

#[pymethods]
impl Series {
    fn constant(&self, py: Python, cell: &Bound<PyAny>) -> PyResult<Self> {
        let cell = to_cell(cell)?;
        in_run(py, &self.0, || Ok(Self(self.0.clone(), self.1.constant(cell)?)))
    }

    fn is_missing(&self, py: Python) -> PyResult<Self> {
        in_run(py, &self.0, || Ok(Self(self.0.clone(), self.1.is_missing()?)))
    }

    fn combine(&self, py: Python, sign: &str, other: &Self) -> PyResult<Self> {
        let operator = match sign {
            "+" => Operator::Add,
            "-" => Operator::Subtract,
            "*" => Operator::Multiply,
            "==" => Operator::Equal,
            "!=" => Operator::NotEqual,
            "<" => Operator::Less,
            "<=" => Operator::LessOrEqual,
            ">" => Operator::Greater,
            ">=" => Operator::GreaterOrEqual,
            "&" => Operator::And,
            "|" => Operator::Or,
            "^" => Operator::Xor,
            _ => return Err(exception(Error::invalid(format!("{sign} is no operator")))),
        };
        in_run(py, &self.0, || Ok(Self(self.0.clone(), self.1.combine(operator, &other.1)?)))
    }
}
