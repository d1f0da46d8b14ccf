//! Publishing: a whole new master, and then one atomic change of the private folder.
//!
//! So the store does not learn which files changed, and a crash leaves the edition before.

mod changes;
mod documents;
mod summary;

use std::io::Read;
use std::sync::Arc;

use veilram_crypto::Entropy;
use veilram_error::{Error, Result};
use veilram_store::BlobStore;

pub use self::changes::Changes;
use self::changes::PreviousEdition;
pub use self::documents::Documents;
pub use self::summary::{Classes, Summary};
use crate::catalogue::Catalogue;
use crate::edition::Edition;
use crate::folder::{GatewayStatus, POLL_INTERVAL, PrivateFolder};
use crate::format::{BlockLayout, Contents, MASTERS};
use crate::master::MasterWriter;

/// What is to be published, and how.
pub struct Publication<Files, Open> {
    /// See [`BlockLayout`].
    pub layout: BlockLayout,
    /// Whether over half of the library's files may be removed, and whether an edition that is
    /// missing from the store may be replaced.
    pub force: bool,
    /// An iterator over the name and the expected size of each file. No name comes twice.
    pub files: Files,
    /// Gives the content for a name.
    pub open: Open,
}

impl PrivateFolder {
    /// Replaces the collection. If a gateway is running, this returns once that serves the new one.
    /// `progress` is told the bytes so far, and an error from it ends the publishing.
    pub fn publish<Content: Read>(
        &self,
        store: Arc<dyn BlobStore>,
        publication: Publication<
            impl Iterator<Item = (String, u64)> + Clone,
            impl Fn(&str) -> Result<Content>,
        >,
        progress: &mut dyn FnMut(u64) -> Result<()>,
    ) -> Result<Summary> {
        let Publication { layout, force, files, open } = publication;
        layout.check_files(files.clone())?;
        let _lock = self.lock_to_publish()?;
        let old = self.edition_if_any()?;
        let previous =
            old.as_ref().map(|old| PreviousEdition::load(old, &store, force)).transpose()?;
        let previous = previous.unwrap_or_default();
        if !force {
            previous.check_most_are_kept(files.clone().map(|(name, _)| name))?;
        }
        self.delete_leftovers(&*store, old.as_ref())?;

        let edition = Edition::new(layout, &Entropy::from_os()?);
        let mut done = 0;
        let write = || -> Result<Contents> {
            self.owned(MASTERS).claim(edition.id())?;
            let mut writer = MasterWriter::new(edition.clone(), &store);
            for (name, _) in files {
                writer.add(&name, &mut open(&name)?, &mut |bytes| {
                    done += bytes;
                    progress(done)
                })?;
            }
            let (edition, contents) = writer.finish()?;
            self.commit(edition).map(|()| contents)
        };
        let contents = write().inspect_err(|_| self.discard(&*store, &edition))?;
        self.hand_over(&*store, old, &edition, &mut || progress(done))?;
        let changes = previous.compare(&contents);
        Ok(Summary::new(&Catalogue::new(contents.entries, layout.padding), changes))
    }

    /// Frees the room of editions that a killed `publish` left, unless a gateway may need one.
    fn delete_leftovers(&self, store: &dyn BlobStore, current: Option<&Edition>) -> Result<()> {
        let masters = self.owned(MASTERS);
        let Some(current) = current else { return masters.delete_all_but(store, None) };
        // An edition of version 1 was written without a record, and gets it here.
        masters.claim(current.id())?;
        match self.gateway_status(current)? {
            GatewayStatus::Done => masters.delete_all_but(store, Some(current.id())),
            GatewayStatus::Pending | GatewayStatus::Failed(_) => Ok(()),
        }
    }

    /// Deletes an edition that failed. What cannot be deleted now goes at the next `publish`.
    fn discard(&self, store: &dyn BlobStore, edition: &Edition) {
        // A commit can fail after it has taken effect.
        let is_other = |current: Option<Edition>| current.is_none_or(|it| it.id() != edition.id());
        if self.edition_if_any().is_ok_and(is_other) {
            let _ = self.owned(MASTERS).delete(store, edition.id());
        }
    }

    /// Waits for the gateway to serve `new`, and deletes `old`. If it cannot, `old` comes back.
    fn hand_over(
        &self,
        store: &dyn BlobStore,
        old: Option<Edition>,
        new: &Edition,
        keep_waiting: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let published = |error: Error| {
            let why = "the new edition is published, but the one before is still stored";
            Error::new(error.kind(), format!("{why}: {error}")).with_source(error)
        };
        loop {
            match self.gateway_status(new).map_err(published)? {
                GatewayStatus::Done => break,
                GatewayStatus::Pending => keep_waiting().map_err(published)?,
                GatewayStatus::Failed(error) => {
                    old.map_or(Ok(()), |old| self.commit(old)).map_err(published)?;
                    self.discard(store, new);
                    let why = "the gateway cannot serve the new edition, so the one before stays";
                    return Err(
                        Error::new(error.kind(), format!("{why}: {error}")).with_source(error)
                    );
                }
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        self.owned(MASTERS).delete_all_but(store, Some(new.id())).map_err(published)
    }
}
