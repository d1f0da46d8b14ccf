//! Copying files of shares into a backup, with their checksums verified on the way.

use std::path::Path;

use veilram_error::{ErrorKind, Result};

use super::files::{KEPT_PREFIX, open_all};
use super::reader::RecordReader;
use super::writer::SnapshotWriter;
use crate::format::{RecordKind, Step};

/// Copies the records that the files have now. The confirmations are left out, because servers
/// refuse to go back behind one, and a backup has to fit older backups too.
pub(crate) fn copy_unconfirmed(folder: &Path, me: usize, to: &Path) -> Result<()> {
    open_all(folder, me)?.into_iter().try_for_each(|(step, reader)| copy(reader, me, step, to))
}

/// Copies a kept file as an ordinary one. Returns false if it is missing or damaged.
pub(crate) fn copy_kept(folder: &Path, me: usize, step: Step, to: &Path) -> Result<bool> {
    let reader = RecordReader::open(&folder.join(format!("{KEPT_PREFIX}{step}")), me);
    match reader.and_then(|reader| copy(reader, me, step, to)) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Tampered) => {
            Ok(false)
        }
        copied => copied.map(|()| true),
    }
}

fn copy(mut reader: RecordReader, me: usize, step: Step, to: &Path) -> Result<()> {
    let mut copy = SnapshotWriter::start(to, me)?;
    let mut has_state = false;
    let length = reader.length()?;
    while reader.offset < length {
        let Some(record) = reader.next()? else { break };
        has_state |= record.kind == RecordKind::State;
        if record.kind != RecordKind::Confirmed {
            copy.push(&record)?;
        }
    }
    if !has_state || reader.is_confirmed_beyond(length)? {
        return Err(reader.damaged());
    }
    copy.finish(step).map(drop)
}
