//! Making a new edition the current one, and freeing what is then no longer needed.
//!
//! That is one atomic change of the private folder, so a crash leaves the edition before.

use veilram_error::{Error, Result};
use veilram_store::BlobStore;

use crate::edition::{Edition, catalogue_name};
use crate::folder::{GatewayStatus, POLL_INTERVAL, PrivateFolder};
use crate::format::{Contents, FolderId, MASTERS, UPDATES, Volume};
use crate::volume::Step;

impl PrivateFolder {
    /// Runs `write`, which writes the volume of `new`, and commits what it returns. If a gateway is running,
    /// this returns once that serves it. The caller holds the lock for changes.
    pub(super) fn switch_to(
        &self,
        store: &dyn BlobStore,
        new: &Edition,
        step: Step,
        write: impl FnOnce(Step) -> Result<(Edition, Contents)>,
    ) -> Result<Contents> {
        let old = self.edition_if_any()?;
        let commit = |step: Step| {
            self.owned(new.parent()).claim(new.id())?;
            let (edition, contents) = write(step)?;
            self.commit(edition).map(|()| contents)
        };
        let contents = commit(step).inspect_err(|_| self.discard(store, new))?;
        self.hand_over(store, old.as_ref(), new, step)?;
        let free = || {
            self.delete_volumes_but(store, new, &contents.earlier)?;
            // The first volume keeps its catalogue, by which the folder is known for a library's store.
            match old.filter(|old| old.stored.is_update) {
                Some(old) => store.delete(&catalogue_name(UPDATES, old.id())),
                None => Ok(()),
            }
        };
        free().map_err(unfinished).map(|()| contents)
    }

    fn delete_volumes_but(
        &self,
        store: &dyn BlobStore,
        edition: &Edition,
        earlier: &[Volume],
    ) -> Result<()> {
        let kept: Vec<FolderId> = earlier.iter().map(Volume::id).chain([edition.id()]).collect();
        ([MASTERS, UPDATES].into_iter())
            .try_for_each(|parent| self.owned(parent).delete_all_but(store, kept.iter().copied()))
    }

    /// Frees the room of volumes that a killed change left, unless a gateway may need one. `earlier` is `None`
    /// if the current catalogue is lost.
    pub(super) fn delete_leftovers(
        &self,
        store: &dyn BlobStore,
        earlier: Option<&[Volume]>,
    ) -> Result<()> {
        let Some(current) = self.edition_if_any()? else {
            return self.owned(MASTERS).delete_all_but(store, None);
        };
        // An edition of version 1 was written without a record, and gets it here.
        self.owned(current.parent()).claim(current.id())?;
        match (self.gateway_status(&current)?, earlier) {
            (GatewayStatus::Done, Some(earlier)) => {
                self.delete_volumes_but(store, &current, earlier)
            }
            _ => Ok(()),
        }
    }

    /// Deletes an edition that failed. What cannot be deleted now goes at the next change.
    fn discard(&self, store: &dyn BlobStore, edition: &Edition) {
        // A commit can fail after it has taken effect.
        let is_other = |current: Option<Edition>| current.is_none_or(|it| it.id() != edition.id());
        if self.edition_if_any().is_ok_and(is_other) {
            let _ = self.owned(edition.parent()).delete(store, edition.id());
        }
    }

    /// Waits for the gateway to serve `new`. If it cannot, `old` comes back.
    fn hand_over(
        &self,
        store: &dyn BlobStore,
        old: Option<&Edition>,
        new: &Edition,
        step: Step,
    ) -> Result<()> {
        loop {
            match self.gateway_status(new).map_err(unfinished)? {
                GatewayStatus::Done => return Ok(()),
                GatewayStatus::Pending => step(0).map_err(unfinished)?,
                GatewayStatus::Failed(error) => {
                    old.map_or(Ok(()), |old| self.commit(old.clone())).map_err(unfinished)?;
                    self.discard(store, new);
                    let why = "the gateway cannot serve the new edition, so the one before stays";
                    return Err(
                        Error::new(error.kind(), format!("{why}: {error}")).with_source(error)
                    );
                }
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

fn unfinished(error: Error) -> Error {
    let why = "the new edition is published, but the one before is still stored";
    Error::new(error.kind(), format!("{why}: {error}")).with_source(error)
}
