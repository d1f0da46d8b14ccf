//! The log file that a folder store is adding to.
//!
//! Syncing a file that grew takes twice as long as syncing one that was overwritten. So once
//! appends come small and often, zeros are written ahead of them, and cut off again before anybody
//! else gets the file. If the process dies first, they look like an append that a crash tore.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

const SMALL_APPEND: usize = 64 << 10;
const APPENDS_BEFORE_ZEROS: u32 = 32;
const ZEROS: usize = 1 << 20;

pub(crate) struct Appender {
    pub name: String,
    pub file: Arc<File>,
    /// Of the log, without the zeros.
    pub size: u64,
    pub name_is_durable: bool,
    zeros_end: u64,
    small_appends: u32,
}

impl Appender {
    pub fn new(name: &str, file: File) -> io::Result<Self> {
        let (name, size) = (name.to_owned(), file.metadata()?.len());
        Ok(Self {
            name,
            file: file.into(),
            size,
            name_is_durable: false,
            zeros_end: 0,
            small_appends: 0,
        })
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.size)?;
        self.size += bytes.len() as u64;
        self.small_appends = if bytes.len() < SMALL_APPEND { self.small_appends + 1 } else { 0 };
        if self.small_appends > APPENDS_BEFORE_ZEROS && self.size > self.zeros_end {
            self.zeros_end = self.size + ZEROS as u64;
            // Without them it is only slower.
            let _ = self.file.write_all_at(&vec![0; ZEROS], self.size);
        }
        Ok(())
    }

    /// The caller still has the turn.
    pub fn close(self) {
        if self.zeros_end > self.size {
            // The next reader would cut them too.
            let _ = self.file.set_len(self.size);
        }
    }
}
