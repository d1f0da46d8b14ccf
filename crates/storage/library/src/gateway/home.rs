//! Where a gateway gets its orders: from a private folder, or from its owner's provision.

use veilram_error::{Error, Result};
use veilram_tls::PublicKey;

use crate::edition::Edition;
use crate::folder::{OwnedFolders, PrivateFolder};
use crate::format::{Rights, WORK};

pub(crate) trait Home: Send + Sync {
    /// Returns the edition that is to be served.
    fn edition(&self) -> Result<Edition>;

    /// Returns what a key may do, if it is a reader's.
    fn rights(&self, key: PublicKey) -> Result<Option<Rights>>;

    /// Hears that the gateway serves this edition, or why not.
    fn acknowledge(&self, edition: &Edition, failure: Option<&Error>) -> Result<()>;

    /// Returns the record of the gateway's own folders in the store.
    fn work(&self) -> OwnedFolders;

    /// Returns a disk that can be trusted, if there is one. Without it the gateway never resumes, and takes no
    /// uploads.
    fn folder(&self) -> Option<&PrivateFolder>;
}

impl Home for PrivateFolder {
    fn edition(&self) -> Result<Edition> {
        self.edition()
    }

    fn rights(&self, key: PublicKey) -> Result<Option<Rights>> {
        self.rights(key)
    }

    fn acknowledge(&self, edition: &Edition, failure: Option<&Error>) -> Result<()> {
        self.acknowledge(edition, failure)
    }

    fn work(&self) -> OwnedFolders {
        self.owned(WORK)
    }

    fn folder(&self) -> Option<&PrivateFolder> {
        Some(self)
    }
}
