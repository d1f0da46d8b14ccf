//! The public API of a library's reader.

use std::path::Path;
use std::time::Duration;

use veilram_library::{Policy, Reader};
use veilram_tls::Identity;

use crate::Result;

/// One reader of a library. The gateway sees what it reads, and the storage does not.
pub struct Library(Reader);

impl Library {
    /// Connects to the gateway at `address`, which may also be `@FILE`. `identity` is a file from
    /// `veilram keygen`. The gateway may be silent for `timeout`.
    pub fn connect(address: &str, identity: impl AsRef<Path>, timeout: Duration) -> Result<Self> {
        Reader::connect(address, Identity::load(identity.as_ref())?, timeout).map(Self)
    }

    /// Connects to an attested gateway, and only if its quote passes the policy in the file `policy`.
    pub fn connect_attested(
        address: &str,
        identity: impl AsRef<Path>,
        policy: impl AsRef<Path>,
        timeout: Duration,
    ) -> Result<Self> {
        let policy = Policy::load(policy.as_ref(), &[])?;
        Reader::connect_with(address, Identity::load(identity.as_ref())?, Some(policy), timeout)
            .map(Self)
    }

    /// Returns the name and the size of every file, sorted. No name leads out of a folder.
    pub fn list(&mut self) -> Result<Vec<(String, u64)>> {
        Ok(self.0.list()?.into_iter().map(|file| (file.name, file.size)).collect())
    }

    /// Returns the content of a file.
    pub fn read_bytes(&mut self, name: &str) -> Result<Vec<u8>> {
        self.0.read(name, &mut |_, _| Ok(()))
    }

    /// Uploads a file, and replaces one of that name. The reader needs the right to write there.
    pub fn write_bytes(&mut self, name: &str, content: &[u8]) -> Result<()> {
        self.0.write(name, content, &mut |_, _| Ok(()))
    }

    /// Removes a file. The reader needs the right to write there.
    pub fn remove(&mut self, name: &str) -> Result<()> {
        self.0.remove(name, false, &mut |_, _| Ok(())).map(drop)
    }
}
