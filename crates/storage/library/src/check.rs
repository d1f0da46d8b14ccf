//! `library check`: verifying all that the store holds.

use std::sync::Arc;

use veilram_error::{ErrorKind, Result};
use veilram_store::Store;

use crate::folder::PrivateFolder;
use crate::gateway::Site;
use crate::publish::Previous;

/// What a check has found.
#[derive(Debug, Default)]
pub struct Checked {
    /// The number of files.
    pub files: u64,
    /// The bytes of the master that were read.
    pub bytes: u64,
    /// The files whose copy in the master is damaged.
    pub damaged_files: Vec<String>,
    /// Each part of the store that is damaged, and what mends it.
    pub damage: Vec<String>,
    /// Whether there were partitions, and no running gateway that had them.
    pub has_checked_partitions: bool,
}

impl PrivateFolder {
    /// Reads the whole master, and the partitions unless a gateway is using them. What is damaged is noted, so
    /// that the next `publish` or start writes it anew. `progress` is told the bytes so far and in all.
    pub fn check(
        &self,
        store: Arc<dyn Store>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Checked> {
        let mut checked = self.check_master(&store, progress)?;
        let all = self.all_partitions()?;
        let Some(_alone) = (!all.is_empty()).then(|| self.lock_to_serve().ok()).flatten() else {
            return Ok(checked);
        };
        for local in all {
            let Some(record) = local.record() else { continue };
            let site =
                Site { store: store.clone(), id: local.id, local: Some(self.partitions(local.id)) };
            checked.has_checked_partitions = true;
            match site
                .open(&record, veilram_vault::DEFAULT_RAM)
                .and_then(|vault| vault.check(progress))
            {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::Tampered | ErrorKind::NotFound | ErrorKind::Unauthorized
                    ) =>
                {
                    local.give_up()?;
                    checked
                        .damage
                        .push(format!("the partitions, which the next start builds anew: {error}"));
                }
                outcome => outcome.map(|_| ())?,
            }
        }
        Ok(checked)
    }

    fn check_master(
        &self,
        store: &Arc<dyn Store>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Checked> {
        // A `publish` could otherwise delete the master while it is read.
        let _unchanged = self.lock_to_change(&mut || Ok(()))?;
        let previous = Previous::load(self.edition()?, &(store.clone() as _))?;
        let total = previous.master.count * previous.master.size as u64;
        let mut checked =
            Checked { files: previous.contents.entries.len() as u64, ..Checked::default() };
        let (digests, damage) = previous.read_digests(&mut |bytes| {
            checked.bytes += bytes;
            progress(checked.bytes, total);
            Ok(())
        })?;
        let files = previous.contents.entries.iter().zip(&previous.contents.sources);
        for ((entry, source), found) in files.zip(digests) {
            if found.is_none() || source.digest.is_some_and(|digest| Some(digest) != found) {
                checked.damaged_files.push(entry.file.name.clone());
            }
        }
        let differs =
            checked.damaged_files.first().map(|_| "a file has another content".to_owned());
        if let Some(cause) = damage.map(|error| error.to_string()).or(differs) {
            self.set_damaged(true)?;
            checked
                .damage
                .push(format!("the master copy, which the next `publish` writes anew: {cause}"));
        }
        Ok(checked)
    }
}
