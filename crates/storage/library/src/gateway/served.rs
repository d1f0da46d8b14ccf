//! One edition as the gateway serves it, and the parts of it that readers see.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use veilram_error::Result;
use veilram_store::BlobStore;

use super::shuffle::Progress;
use super::source::{Source, Workshop};
use crate::catalogue::Catalogue;
use crate::edition::Edition;
use crate::format::{Reply, Rights};
use crate::master::Master;

/// The views of limited readers are forgotten once there are so many.
const MOST_VIEWS: usize = 32;

/// The files that a reader may see.
pub(crate) struct View {
    pub catalogue: Catalogue,
    /// The listing, encoded as it is sent.
    pub listing: Vec<u8>,
}

impl View {
    fn new(catalogue: Catalogue) -> Arc<Self> {
        Arc::new(Self { listing: Reply::Listing(catalogue.listing()).encode(), catalogue })
    }
}

/// One edition, ready to be read.
pub(super) struct ServedEdition {
    pub edition: Edition,
    pub source: Source,
    /// The number of the master's blocks.
    pub blocks: u64,
    whole: Arc<View>,
    limited: Mutex<HashMap<Vec<String>, Arc<View>>>,
}

impl ServedEdition {
    /// Reads the catalogue, and gets a source ready.
    pub fn build(
        workshop: &Workshop,
        edition: Edition,
        current: Option<&Source>,
        progress: Progress,
    ) -> Result<Self> {
        let store: Arc<dyn BlobStore> = workshop.store.clone();
        let contents = edition.contents(&*store)?;
        let master = Master::new(&store, &edition, &contents.earlier);
        let layout = edition.layout();
        let catalogue = Catalogue::new(contents.entries, layout.padding);
        drop(contents.sources);
        let needs = (layout.arrangement, catalogue.memory());
        let source = workshop.source_for(&master, needs, current, progress)?;
        let whole = View::new(catalogue);
        Ok(Self { edition, source, blocks: master.count, whole, limited: Mutex::default() })
    }

    pub fn view(&self, rights: &Rights) -> Arc<View> {
        if rights.folders.is_empty() {
            return self.whole.clone();
        }
        let mut views = self.limited.lock();
        if views.len() > MOST_VIEWS {
            views.clear();
        }
        let padding = self.edition.layout().padding;
        let make = || View::new(self.whole.catalogue.limited_to(rights, padding));
        views.entry(rights.folders.clone()).or_insert_with(make).clone()
    }
}
