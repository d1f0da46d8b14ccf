//! Appending to, reading and cutting the logs of an SFTP store.

use std::sync::Arc;

use veilram_error::Result;
use veilram_store::LogStore;

use crate::failure::{Attempt, Failure, if_present};
use crate::folder::Folder;
use crate::protocol::Access;
use crate::store::SftpStore;

impl LogStore for SftpStore {
    fn append(&self, name: &str, offset: u64, bytes: &[u8]) -> Result<bool> {
        let mut has_begun = false;
        let appended = self.client.run(|folder| {
            folder.changing_logs(|| try_append(folder, name, offset, bytes, &mut has_begun))
        });
        self.client.worded("write", name, appended)
    }

    fn tail(&self, name: &str, offset: u64, enough: u64) -> Result<Option<Vec<u8>>> {
        let bytes = self.client.run(|folder| {
            folder.settle_logs()?;
            folder.get(name, offset, enough)
        });
        let bytes = self.client.worded("read", name, if_present(bytes))?;
        Ok(bytes.or_else(|| (offset == 0).then(Vec::new)))
    }

    fn cut(&self, name: &str, size: u64) -> Result<()> {
        let cut = self.client.run(|folder| folder.changing_logs(|| try_cut(folder, name, size)));
        self.client.worded("write", name, cut)
    }
}

/// `has_begun` tells a later try that what lies behind `offset` is this append's own. That try
/// writes the same bytes to the same place, so that the append is neither doubled nor lost.
fn try_append(
    folder: &Folder,
    name: &str,
    offset: u64,
    bytes: &[u8],
    has_begun: &mut bool,
) -> Attempt<bool> {
    let kept = folder.link.handles.lock().take_log(name);
    let is_name_durable = kept.is_some();
    let file = match kept {
        Some(file) => file,
        None if offset == 0 => {
            Arc::new(folder.with_folders(name, || folder.open(name, Access::WriteOrCreate))?)
        }
        None => match if_present(folder.open(name, Access::Write).wait())? {
            Some(file) => Arc::new(file),
            None => return folder.check_token().map(|()| false),
        },
    };
    let found = file.attributes();
    folder.check_token()?;
    let own_bytes = if *has_begun { bytes.len() as u64 } else { 0 };
    if found.wait()?.size.checked_sub(offset).is_none_or(|excess| excess > own_bytes) {
        return Ok(false);
    }
    *has_begun = true;
    if let Err(failure) = file.write_durably(offset, bytes) {
        // The server may go on showing bytes that it could not store, so they are cut off.
        return Err(match file.truncate(offset).wait() {
            Err(cut @ Failure::Cut(_)) => cut,
            _ => failure,
        });
    }
    if !is_name_durable {
        folder.sync_names(&[name])?;
    }
    // If the token is still there now, then whoever takes it later finds these bytes.
    folder.check_token()?;
    if folder.token.is_some() {
        folder.link.handles.lock().keep_log(name, file);
    }
    Ok(true)
}

fn try_cut(folder: &Folder, name: &str, size: u64) -> Attempt<()> {
    let file = folder.open(name, Access::Write).wait()?;
    if file.attributes().wait()?.size > size {
        file.truncate(size).wait()?;
    }
    file.sync().wait()?;
    folder.check_token()
}
