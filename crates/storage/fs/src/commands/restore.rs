//! Copying a file or a folder from the vault to local disk.

use veilram_destination::PathDestination;
use veilram_error::{Error, Result, Skipped};

use super::file_system::FileSystem;
use crate::format::Kind;
use crate::local::extract;
use crate::nodes::{NodeList, PackedNodes};
use crate::path::VaultPath;
use crate::totals::{Progress, Totals};

/// What a get did.
#[derive(Clone, Debug)]
pub struct GetReport {
    /// What was written whole.
    pub copied: Totals,
    /// The entries that the disk could not hold, by their paths there. Any old copy of them was
    /// kept.
    pub skipped: Vec<Skipped>,
    /// How many entries were copied without their mode, time, owner or extended attributes, which the disk refused.
    pub without_attributes: u64,
}

impl FileSystem {
    /// Copies a file or a folder to `place`, where it appears at once or not at all. An update goes file
    /// by file.
    pub fn get(
        &self,
        path: &VaultPath,
        place: &PathDestination,
        progress: Progress<'_>,
    ) -> Result<GetReport> {
        let (mut partial, copied) = self.read_content(progress, |walker, progress| {
            let top = walker.find(path)?;
            if top.attributes.kind.is_special() {
                return Err(
                    Error::invalid(format!("{path} is a pipe, a socket or a device")).into()
                );
            }
            walker.wants_all_content = !place.is_update();
            let mut partial = place.begin(top.attributes.kind == Kind::Folder)?;
            let tree: PackedNodes = walker.whole_tree(top)?;
            place.check_sizes(|below| {
                tree.nodes().find(|found| found.path == below).map(|found| found.attributes.size)
            })?;
            let copied = extract(walker, &tree, partial.writer(), progress)?;
            Ok((partial, copied))
        })?;
        let without_attributes = partial.writer().without_attributes();
        // The copy is published only after the padding, or the pause would show where the padding
        // begins.
        Ok(GetReport { copied, skipped: partial.publish()?, without_attributes })
    }
}
