//! What the gateway reads blocks from, and the choice between its two kinds.

use std::sync::Arc;

use veilram_crypto::Entropy;
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::Store;
use veilram_vault::Shape;

use super::array::Array;
use super::budget::{MemoryBudget, Resources};
use super::home::Home;
use super::partitions::{BLOCKS_PER_READ, Partitions, Site, shape_for};
use super::refresh::Sound;
use super::rounds::Rounds;
use super::shuffle::{ArrayBuilder, Progress};
use crate::format::{Arrangement, FolderId};
use crate::master::Master;

#[derive(Clone)]
pub(super) enum Source {
    Arrays(Arc<Rounds>, FolderId),
    Partitions(Arc<Partitions>),
}

impl Source {
    /// Names the folder in the store that holds it.
    pub fn id(&self) -> FolderId {
        match self {
            Self::Arrays(_, id) => *id,
            Self::Partitions(partitions) => partitions.site.id,
        }
    }

    /// Returns how many blocks one read should take.
    pub fn batch(&self) -> usize {
        match self {
            Self::Arrays(..) => 1,
            Self::Partitions(partitions) => partitions.batch(),
        }
    }

    /// Reads up to [`Self::batch`] blocks and gives each to `take`. Returns false if the read could not start
    /// for now, or this source is closed. `buffer` is for reuse.
    pub fn read(
        &self,
        blocks: &[u32],
        buffer: &mut Vec<u8>,
        take: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<bool> {
        let taken = match self {
            Self::Arrays(rounds, _) => {
                rounds.read(blocks[0], buffer).map_err(for_reader)?.map(take)
            }
            Self::Partitions(partitions) => (partitions.read(blocks).map_err(for_reader)?)
                .map(|values| values.iter().try_for_each(|value| take(value))),
        };
        taken.transpose().map(|taken| taken.is_some())
    }

    /// Returns why it has to be built anew, if it has to.
    pub fn loss(&self) -> Option<Error> {
        match self {
            Self::Arrays(rounds, _) => rounds.loss(),
            Self::Partitions(partitions) => partitions.loss(),
        }
    }

    pub fn close(&self) {
        match self {
            Self::Arrays(rounds, _) => rounds.close(),
            Self::Partitions(partitions) => partitions.close(),
        }
    }
}

/// A store that is full, or that refuses the gateway, must not look like the reader's own trouble.
fn for_reader(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Tampered => error,
        _ => Error::new(ErrorKind::Unreachable, format!("the gateway cannot serve now: {error}"))
            .with_source(error),
    }
}

enum Choice {
    Arrays(MemoryBudget),
    Partitions(Shape),
}

/// Makes and deletes the sources of one gateway.
pub(super) struct Workshop {
    pub home: Arc<dyn Home>,
    pub store: Arc<dyn Store>,
    pub resources: Resources,
}

impl Workshop {
    /// Returns a source for a master. That is `current` if it can be extended, and `current` goes on serving
    /// either way.
    pub fn source_for(
        &self,
        master: &Master,
        (arrangement, catalogue_bytes): (Arrangement, u64),
        current: Option<&Source>,
        progress: Progress,
    ) -> Result<Source> {
        let choice = self.choose(master, arrangement, catalogue_bytes)?;
        let resumed = match (&choice, current) {
            (Choice::Partitions(_), None) => self.resume(master)?,
            _ => None,
        };
        if current.is_none() {
            self.delete_all_but(resumed.as_ref().map(Source::id))?;
        }
        let current = current.or(resumed.as_ref());
        if let (Choice::Partitions(_), Some(source @ Source::Partitions(held))) = (&choice, current)
        {
            match held.extend(master, progress) {
                Ok(true) => return Ok(source.clone()),
                Err(error) if held.loss().is_none() => return Err(error),
                _ => {}
            }
        }
        if let Some(damaged) = &resumed {
            damaged.close();
            self.delete(damaged.id())?;
        }

        // Old rounds are shortened first, so that their stashes leave half of the memory to the shuffle.
        let old_rounds = current.and_then(|source| match source {
            Source::Arrays(rounds, _) => Some(rounds),
            Source::Partitions(_) => None,
        });
        let in_use = old_rounds.map_or(0, |rounds| {
            let MemoryBudget { round_reads, block_size, free, .. } = rounds.budget;
            let shorter = round_reads.min((free / 4) as usize / block_size);
            rounds.limit_to(shorter);
            (2 * shorter * block_size) as u64
        });
        let id = FolderId(Entropy::from_os()?.bytes());
        self.build(id, master, choice, in_use, progress).inspect_err(|_| {
            // Whatever cannot be deleted now is deleted at the next start.
            let _ = self.delete(id);
            old_rounds.inspect(|rounds| rounds.limit_to(rounds.budget.round_reads));
        })
    }

    fn choose(
        &self,
        master: &Master,
        arrangement: Arrangement,
        catalogue_bytes: u64,
    ) -> Result<Choice> {
        let Resources { ram, cache } = self.resources;
        let arrays = MemoryBudget::new(ram, master, catalogue_bytes);
        let cache = if self.home.folder().is_some() { cache } else { 0 };
        let partitions = shape_for(master, Resources { ram, cache });
        let are_arrays_dearer =
            || arrays.as_ref().map_or(true, |it| it.blocks_per_read() > BLOCKS_PER_READ);
        match arrangement {
            Arrangement::Partitions => partitions.map(Choice::Partitions),
            Arrangement::Auto if partitions.is_ok() && are_arrays_dearer() => {
                partitions.map(Choice::Partitions)
            }
            Arrangement::Auto | Arrangement::Arrays => arrays.map(Choice::Arrays),
        }
    }

    fn site(&self, id: FolderId) -> Site {
        let local = self.home.folder().map(|folder| folder.partitions(id));
        Site { store: self.store.clone(), id, local }
    }

    /// Opens the partitions of an earlier start, if they hold this master and are whole. Arrays are never
    /// resumed, since which of their slots were touched is lost.
    fn resume(&self, master: &Master) -> Result<Option<Source>> {
        let Some(folder) = self.home.folder() else { return Ok(None) };
        for local in folder.all_partitions()? {
            let record = local.record().filter(|it| Partitions::held_of(it, master).is_some());
            let Some(record) = record else { continue };
            match Partitions::resume(self.site(local.id), record, self.resources.ram) {
                Ok(partitions) => return Ok(Some(Source::Partitions(Arc::new(partitions)))),
                Err(error) if matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Full) => {
                    return Err(error);
                }
                Err(error) => tracing::warn!(
                    kind = error.kind().name(),
                    "the partitions cannot resume, so they are built anew"
                ),
            }
        }
        Ok(None)
    }

    /// A shuffle leaves `in_use` bytes of the memory to the arrays that are still serving.
    fn build(
        &self,
        id: FolderId,
        master: &Master,
        choice: Choice,
        in_use: u64,
        progress: Progress,
    ) -> Result<Source> {
        let folder = self.home.work().claim(id)?;
        let budget = match choice {
            Choice::Arrays(budget) => budget,
            Choice::Partitions(shape) => {
                let site = self.site(id);
                let settings = site.settings(self.resources.ram)?;
                let built = Partitions::build(site, master, shape, settings, progress)?;
                return Ok(Source::Partitions(Arc::new(built)));
            }
        };
        let entropy = Entropy::from_os()?;
        let memory = budget.free.saturating_sub(in_use).max(budget.free / 8);
        let builder = ArrayBuilder::new(master, &folder, (budget, memory), &entropy, progress);
        let reserve = |arrays: [Array; 2]| match self.store.is_shared() {
            true => Ok(arrays),
            false => builder.reserve(&arrays[0].slots).map(|()| arrays),
        };
        let arrays = builder.run().and_then(reserve)?;
        let rounds = Arc::new(Rounds::new(arrays, folder, budget, entropy));
        let refresher = rounds.clone();
        (std::thread::Builder::new().spawn(move || refresher.keep_fresh(&Sound)))
            .map_err(|cause| Error::io("cannot start a thread", cause))?;
        Ok(Source::Arrays(rounds, id))
    }

    pub fn delete(&self, id: FolderId) -> Result<()> {
        self.site(id).local.map_or(Ok(()), |local| local.delete())?;
        self.home.work().delete(&*self.store, id)
    }

    pub fn delete_all_but(&self, kept: Option<FolderId>) -> Result<()> {
        let all = self.home.folder().map_or(Ok(Vec::new()), |folder| folder.all_partitions())?;
        all.iter().filter(|local| Some(local.id) != kept).try_for_each(|local| local.delete())?;
        self.home.work().delete_all_but(&*self.store, kept)
    }
}
