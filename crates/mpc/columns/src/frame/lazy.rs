//! Columns that are computed only when they are needed, so that a join moves no column that is never used.

use std::sync::Arc;

use parking_lot::Mutex;
use veilram_error::Result;

use crate::bulk::Bulk;
use crate::column::Column;

type Compute = Box<dyn Fn(&Bulk, &[usize]) -> Result<Vec<Column>> + Send + Sync>;

/// Makes several columns. Those that are asked for together share their rounds.
struct Source {
    compute: Compute,
    known: Mutex<Vec<Option<Column>>>,
}

#[derive(Clone)]
pub(super) struct Lazy {
    source: Arc<Source>,
    number: usize,
}

impl Lazy {
    pub fn ready(column: Column) -> Self {
        Self::later(move |_| Ok(column.clone()))
    }

    pub fn later(compute: impl Fn(&Bulk) -> Result<Column> + Send + Sync + 'static) -> Self {
        Self::several(1, Box::new(move |bulk, _| compute(bulk).map(|column| vec![column])))
            .remove(0)
    }

    fn several(count: usize, compute: Compute) -> Vec<Self> {
        let source = Arc::new(Source { compute, known: Mutex::new(vec![None; count]) });
        (0..count).map(|number| Self { source: source.clone(), number }).collect()
    }

    /// Returns what `moving` makes of each column. It has to treat all planes alike.
    pub fn moved(
        inputs: Vec<Self>,
        moving: impl Fn(&Bulk, &Column) -> Result<Column> + Send + Sync + 'static,
    ) -> Vec<Self> {
        let count = inputs.len();
        let compute = move |bulk: &Bulk, wanted: &[usize]| {
            let columns = Self::force(bulk, wanted.iter().map(|&number| &inputs[number]))?;
            Ok(moving(bulk, &Column::join(&columns))?.split(columns.iter().map(Column::width)))
        };
        Self::several(count, Box::new(compute))
    }

    fn known(&self) -> Option<Column> {
        self.source.known.lock()[self.number].clone()
    }

    pub fn force<'a>(bulk: &Bulk, all: impl IntoIterator<Item = &'a Self>) -> Result<Vec<Column>> {
        let all: Vec<_> = all.into_iter().collect();
        while let Some(first) = all.iter().find(|lazy| lazy.known().is_none()) {
            let is_due =
                |lazy: &&&Self| Arc::ptr_eq(&lazy.source, &first.source) && lazy.known().is_none();
            let mut wanted: Vec<_> = all.iter().filter(is_due).map(|lazy| lazy.number).collect();
            wanted.sort_unstable();
            wanted.dedup();
            for (number, column) in wanted.iter().zip((first.source.compute)(bulk, &wanted)?) {
                first.source.known.lock()[*number] = Some(column);
            }
        }
        Ok(all.iter().filter_map(|lazy| lazy.known()).collect())
    }
}
