//! Appending to a file by path, atomically among all who use the vault.

use std::time::Duration;

use veilram_error::{Error, ErrorKind, Result};

use super::file_system::FileSystem;
use super::options::{Existing, PutOptions};
use super::status::Status;
use crate::attempt::{Fault, Retry};
use crate::local::Source;
use crate::path::VaultPath;

impl FileSystem {
    /// Adds `bytes` to the end of a file, which is made if it is missing. The whole file is read
    /// and written anew, and that starts over if somebody else has changed it meanwhile. Like
    /// any replacement, that parts the name from its hard links.
    pub fn append(&self, path: &VaultPath, bytes: &[u8]) -> Result<()> {
        let _only_append = self.appending.lock();
        let attempt = || match self.try_append(path, bytes) {
            // Somebody else has made or replaced the file since it was read.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(Fault::Changed),
            outcome => Ok(outcome?),
        };
        let give_up = || {
            let message =
                format!("others kept changing {path}, and nothing was appended; try again");
            Err(Error::other(message).into())
        };
        let retry = Retry::WRITE.with_backoff(Duration::from_micros(20), self.store().entropy());
        retry.run_or(attempt, give_up).map_err(Fault::into_error)
    }

    fn try_append(&self, path: &VaultPath, bytes: &[u8]) -> Result<()> {
        let old = self.read(|walker| {
            let Some((path, file)) = walker.resolve(path)? else { return Ok(None) };
            path.check_is_file(file.attributes.kind)?;
            let content = walker.bytes_of(&file, 0..u64::MAX)?;
            Ok(Some((path, content, Some(Status::of(file.node, file.attributes)))))
        })?;
        let (path, mut content, old) = old.unwrap_or((path.clone(), Vec::new(), None));
        content.extend_from_slice(bytes);
        let mut source = Source::bytes(&content);
        let mut options = PutOptions::default();
        if let Some(old) = old {
            source.items[0].attributes.mode = old.attributes.mode & 0o1777;
            options.existing = Existing::ReplaceVersion(old.version);
        }
        self.put(&source, &path, options, &mut |_, _| {}).map(drop)
    }
}
