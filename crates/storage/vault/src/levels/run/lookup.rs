//! Finding the slots of keys in a run, by its held index or by its remote filter.

use std::sync::Arc;

use veilram_error::Result;

use super::header::read_kept_headers;
use super::index::Index;
use super::stored::Run;
use crate::numbers::QueryNumber;
use crate::record::BlockKey;

impl Run {
    /// The round trips that [`Run::locate`] takes now, at least.
    pub fn lookup_trips(&self) -> u64 {
        u64::from(!self.job.holds_index || self.index.lock().is_none())
    }

    /// The slot of each key that is still sought (`Some`) and lies in this run.
    pub fn locate(
        &self,
        first: QueryNumber,
        sought: &[Option<BlockKey>],
    ) -> Result<Vec<Option<u32>>> {
        if !self.job.holds_index {
            return self.locate_remotely(first, sought);
        }
        let index = self.index()?;
        Ok(sought.iter().map(|key| index.find((*key)?)).collect())
    }

    /// The held index, downloaded on first use.
    pub fn index(&self) -> Result<Arc<Index>> {
        let mut held = self.index.lock();
        let index = held.take().map_or_else(|| self.load_index().map(Arc::new), Ok)?;
        Ok(held.insert(index).clone())
    }

    fn load_index(&self) -> Result<Index> {
        let mut entries = Vec::with_capacity(self.spec.payload as usize);
        read_kept_headers(self, |header| entries.extend(header.entries))?;
        Ok(Index::new(entries))
    }
}
