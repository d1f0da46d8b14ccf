//! The blocks of one access, as the caller sees and changes them.

use std::borrow::Cow;

use veilram_error::{Error, ErrorKind, Remedy, Result};

use crate::geometry::Geometry;
use crate::numbers::QueryNumber;
use crate::record::{self, BlockKey, MARKER_SIZE, Record};

/// For each position, `None` if it is untouched, and else its new value (`None`: deleted).
pub(crate) type Changes<'v> = Vec<Option<Option<Cow<'v, [u8]>>>>;

/// Blocks by their position among the ids asked for. Two positions with one id are one block.
pub struct Batch<'a, 'v> {
    results: &'a [u8],
    result_size: usize,
    /// For each position, the first with the same id.
    origins: &'a [usize],
    changes: Changes<'v>,
}

impl<'a, 'v> Batch<'a, 'v> {
    pub(crate) fn new(geometry: Geometry, results: &'a [u8], origins: &'a [usize]) -> Self {
        let result_size = geometry.result_size();
        Self { results, result_size, origins, changes: vec![None; origins.len()] }
    }

    /// How many of the ids this access covers, from the first on.
    pub fn count(&self) -> usize {
        self.origins.len()
    }

    /// The value now, with the changes so far. `None` if the block is absent.
    pub fn get(&self, position: usize) -> Option<&[u8]> {
        match &self.changes[self.origins[position]] {
            Some(changed) => changed.as_deref(),
            None => self.stored(self.origins[position]),
        }
    }

    /// Writes a block.
    pub fn set(&mut self, position: usize, value: impl Into<Cow<'v, [u8]>>) {
        self.changes[self.origins[position]] = Some(Some(value.into()));
    }

    /// Deletes a block.
    pub fn delete(&mut self, position: usize) {
        self.changes[self.origins[position]] = Some(None);
    }

    fn stored(&self, origin: usize) -> Option<&[u8]> {
        let result = &self.results[origin * self.result_size..][..self.result_size];
        Record::parse(&result[MARKER_SIZE..])?.value()
    }

    /// The changes and the new count of live blocks, if the vault can take them.
    pub(crate) fn accept(
        self,
        live: u64,
        capacity: u64,
        geometry: Geometry,
    ) -> Result<(Changes<'v>, u64)> {
        let mut after = live;
        for (origin, change) in self.changes.iter().enumerate() {
            let Some(value) = change else { continue };
            check_size(value.as_deref().unwrap_or_default(), geometry.block_size)?;
            after = after + u64::from(value.is_some()) - u64::from(self.stored(origin).is_some());
        }
        if after > capacity { Err(full(capacity)) } else { Ok((self.changes, after)) }
    }
}

pub(crate) fn check_size(value: &[u8], block_size: u64) -> Result<()> {
    if value.len() as u64 > block_size {
        let length = value.len();
        return Err(Error::invalid(format!("{length} bytes do not fit a block of {block_size}")));
    }
    Ok(())
}

pub(crate) fn full(capacity: u64) -> Error {
    Error::new(ErrorKind::Full, format!("the vault is full ({capacity} blocks)"))
        .with_remedy(Remedy::GrowVault)
}

/// Turns the record that was found (or zeros) into the result of query number `version`.
pub(crate) fn renew(
    result: &mut [u8],
    key: BlockKey,
    version: QueryNumber,
    change: Option<Option<&[u8]>>,
) {
    let (marker, bytes) = result.split_at_mut(MARKER_SIZE);
    let old_version = Record::parse(bytes).map(Record::version);
    marker[..8].copy_from_slice(&old_version.map_or(0, |old| old.0 + 1).to_le_bytes());
    match (change, old_version) {
        (None, Some(_)) => record::set_version(bytes, version),
        (change, _) => record::write(bytes, key, version, change.flatten()),
    }
}
