//! Copying a file or a folder from the vault to local disk.

use std::path::Path;

use veilram_base::{Error, Result};

use crate::draft::Draft;
use crate::extract::Target;
use crate::{FileSystem, Progress, Totals, VaultPath};

/// How to get.
#[derive(Clone, Copy, Debug, Default)]
pub struct GetOptions {
    /// Replace a destination that exists.
    pub replace: bool,
    /// Add accesses, so that their number shows only a class of size.
    pub pad: bool,
}

impl FileSystem {
    /// Copies a file or a folder to `destination`, where it appears whole or not at all.
    pub fn get(
        &self,
        path: &VaultPath,
        destination: &Path,
        options: GetOptions,
        progress: Progress<'_>,
    ) -> Result<Totals> {
        Draft::check(destination, options.replace)?;
        let (draft, totals) = self.read(options.pad, |walker| {
            let top = walker.find(path)?;
            if top.attributes.kind.is_special() {
                return Err(
                    Error::invalid(format!("{path} is a pipe, a socket or a device")).into()
                );
            }
            let draft = Draft::beside(destination, top.attributes.kind, options.replace)?;
            let tree = walker.whole_tree(top)?;
            let totals = Target { path: &draft.path, destination }.fill(walker, &tree, progress)?;
            Ok((draft, totals))
        })?;
        // After the padding, or the pause would show where that begins.
        draft.publish().map(|()| totals)
    }
}
