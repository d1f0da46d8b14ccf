//! Appending to, reading and cutting the logs of a folder store.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::OFlags;
use veilram_error::Result;
use veilram_system::files::close;

use super::FolderStore;
use super::appender::Appender;
use super::files::is_absent;
use crate::LogStore;

impl LogStore for FolderStore {
    fn append(&self, name: &str, offset: u64, bytes: &[u8]) -> Result<bool> {
        self.try_append(name, offset, bytes).map_err(self.failed("write", name))
    }

    fn tail(&self, name: &str, offset: u64, enough: u64) -> Result<Option<Vec<u8>>> {
        self.try_tail(name, offset, enough).map_err(self.failed("read", name))
    }

    fn cut(&self, name: &str, size: u64) -> Result<()> {
        self.try_cut(name, size).map_err(self.failed("write", name))
    }
}

impl FolderStore {
    fn try_append(&self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<bool> {
        self.check_sole_writer(false)?;
        let mut slot = self.appender.lock();
        // If the open log has lost entries, it is opened again to find where it now ends.
        if let Some(open) = slot.as_ref()
            && !self.check_open_log(open)?
            && open.name == name
        {
            *slot = None;
        }
        slot.take_if(|open| open.name != name).map_or(Ok(()), Appender::close)?;
        let mut open = match slot.take() {
            Some(open) => open,
            None => {
                let create = if offset == 0 { OFlags::CREATE } else { OFlags::empty() };
                let file = match self.files.open(name, OFlags::WRONLY | create) {
                    Err(cause) if offset > 0 && is_absent(&cause) => return Ok(false),
                    opened => opened?,
                };
                let open = Appender::new(name, self.files.path(name), file)?;
                self.conflicts.lock().check_log_size(name, open.size)?;
                open
            }
        };
        let is_at_end = offset == open.size;
        if is_at_end {
            open.append(bytes).inspect_err(|_| self.conflicts.lock().set_log_size(name, None))?;
            self.conflicts.lock().set_log_size(name, Some(open.file_size));
        }
        *slot = Some(open);
        Ok(is_at_end)
    }

    fn try_tail(&self, name: &str, offset: u64, enough: u64) -> io::Result<Option<Vec<u8>>> {
        self.check_sole_writer(false)?;
        let file = match self.files.open_to_read(name) {
            Err(cause) if is_absent(&cause) => return Ok((offset == 0).then(Vec::new)),
            opened => opened?,
        };
        let size = self.log_size(name, &file)?;
        let Some(left) = size.checked_sub(offset) else { return Ok(None) };
        let mut bytes = vec![0; left.min(enough) as usize];
        file.read_exact_at(&mut bytes, offset)?;
        Ok(Some(bytes))
    }

    /// Returns the log's size without the zeros ahead of it. Fails if somebody else has added to
    /// the log.
    fn log_size(&self, name: &str, file: &File) -> io::Result<u64> {
        let slot = self.appender.lock();
        let size = file.metadata()?.len();
        match slot.as_ref().filter(|open| open.name == name) {
            Some(open) => self.check_open_log(open).map(|_| size.min(open.size)),
            None => self.conflicts.lock().check_log_size(name, size).map(|()| size),
        }
    }

    fn try_cut(&self, name: &str, size: u64) -> io::Result<()> {
        self.check_before_destroying()?;
        self.appender.lock().take_if(|open| open.name == name);
        let file = self.files.open(name, OFlags::WRONLY)?;
        let size = size.min(self.log_size(name, &file)?);
        file.set_len(size)?;
        self.conflicts.lock().set_log_size(name, Some(size));
        close(file)
    }
}
