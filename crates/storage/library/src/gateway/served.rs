//! One edition with its arrays, as the gateway serves it.

use std::sync::Arc;

use veilram_crypto::Entropy;
use veilram_error::{Error, Result};
use veilram_store::BlobStore;

use super::array::Array;
use super::budget::MemoryBudget;
use super::refresh::Sound;
use super::rounds::Rounds;
use super::shuffle::{ArrayBuilder, Progress};
use crate::catalogue::Catalogue;
use crate::edition::Edition;
use crate::folder::PrivateFolder;
use crate::format::{FolderId, Reply, WORK};

/// One edition, ready to be read.
pub(super) struct ServedEdition {
    pub edition: Edition,
    pub catalogue: Catalogue,
    /// The listing, encoded as it is sent.
    pub listing: Arc<Vec<u8>>,
    pub rounds: Arc<Rounds>,
    /// Names the folder below [`WORK`] that holds the arrays.
    pub work_id: FolderId,
}

impl ServedEdition {
    /// Shuffles the master into new arrays, and starts the thread that refreshes them. The shuffle
    /// leaves `in_use` bytes of the `ram` to the edition that is still being served.
    pub fn build(
        private: &PrivateFolder,
        store: &Arc<dyn BlobStore>,
        edition: Edition,
        ram: u64,
        in_use: u64,
        progress: Progress,
    ) -> Result<Self> {
        let catalogue = edition.catalogue(&**store)?;
        let entropy = Entropy::from_os()?;
        let budget = MemoryBudget::new(ram, &edition, catalogue.memory(), store.is_shared())?;
        let work = private.owned(WORK);
        let work_id = FolderId(entropy.bytes());
        let folder = work.claim(work_id)?;
        let discard = |_: &Error| drop(work.delete(&**store, work_id));
        let memory = budget.free.saturating_sub(in_use).max(budget.free / 8);
        let master = edition.slots(store);
        let builder = ArrayBuilder::new(&master, &folder, (budget, memory), &entropy, progress);
        let reserve = |arrays: [Array; 2]| match store.is_shared() {
            true => Ok(arrays),
            false => builder.reserve(&arrays[0].slots).map(|()| arrays),
        };
        let arrays = builder.run().and_then(reserve).inspect_err(discard)?;
        let rounds = Arc::new(Rounds::new(arrays, folder, budget, entropy));
        let refresher = rounds.clone();
        (std::thread::Builder::new().spawn(move || refresher.keep_fresh(&Sound)))
            .map_err(|cause| Error::io("cannot start a thread", cause))
            .inspect_err(discard)?;
        Ok(Self {
            edition,
            listing: Reply::Listing(catalogue.listing()).encode().into(),
            catalogue,
            rounds,
            work_id,
        })
    }
}
