//! Copying a file or a folder from the vault to local disk.

use std::path::Path;

use veilram_base::{Error, Result, Skipped};
use veilram_destination::{Guard, Place};

use crate::attributes::Kind;
use crate::extract::extract;
use crate::{FileSystem, Progress, Totals, VaultPath};

/// How to get.
#[derive(Clone, Copy, Debug, Default)]
pub struct GetOptions {
    /// Replace a destination that exists.
    pub replace: bool,
    /// Add accesses, so that their number shows only a class of size.
    pub pad: bool,
}

/// What a get did.
#[derive(Clone, Debug)]
pub struct GetReport {
    /// What was written whole.
    pub copied: Totals,
    /// What the disk could not hold, by its path there. An old copy of it was kept.
    pub skipped: Vec<Skipped>,
    /// How many entries were copied without their mode or their time, which the disk refused.
    pub without_attributes: u64,
}

impl FileSystem {
    /// Copies a file or a folder to `destination`, where it appears at once or not at all.
    pub fn get(
        &self,
        path: &VaultPath,
        destination: &Path,
        options: GetOptions,
        progress: Progress<'_>,
    ) -> Result<GetReport> {
        let place = Place::new(destination, options.replace, Guard::default())?;
        self.get_to(path, &place, options.pad, progress)
    }

    /// [`Self::get`] to a place that the caller has checked with a guard of its own.
    pub fn get_to(
        &self,
        path: &VaultPath,
        place: &Place,
        pad: bool,
        progress: Progress<'_>,
    ) -> Result<GetReport> {
        let (mut partial, copied) = self.read(pad, |walker| {
            let top = walker.find(path)?;
            if top.attributes.kind.is_special() {
                return Err(
                    Error::invalid(format!("{path} is a pipe, a socket or a device")).into()
                );
            }
            let mut partial = place.begin(top.attributes.kind == Kind::Folder)?;
            let tree = walker.whole_tree(top)?;
            place.check_sizes(|below| {
                tree.iter().find(|found| found.path == below).map(|found| found.attributes.size)
            })?;
            let copied = extract(walker, &tree, partial.writer(), progress)?;
            Ok((partial, copied))
        })?;
        let without_attributes = partial.writer().without_attributes();
        // After the padding, or the pause would show where that begins.
        Ok(GetReport { copied, skipped: partial.publish()?, without_attributes })
    }
}
