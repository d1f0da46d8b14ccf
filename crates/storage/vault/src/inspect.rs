//! Looking at a vault without accessing it: `info` and `check`. Neither writes to the storage,
//! and both read in an order that the content has no part in.

use veilram_error::Result;

use crate::checkpoint::StoredRoot;
use crate::context::Mode;
use crate::history::Head;
use crate::layout::StoredLayout;
use crate::log::Source;
use crate::numbers::EntryNumber;
use crate::shape::LayoutKind;
use crate::survey::Survey;
use crate::vault::Vault;

/// The state of a vault.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Info {
    /// The most bytes in one block.
    pub block_size: u64,
    /// The most blocks, or the step that a capacity which grows has reached.
    pub capacity_blocks: u64,
    /// The blocks in use.
    pub used_blocks: u64,
    /// The bytes that the vault takes on its storage.
    pub stored_bytes: u64,
    /// The arrangement of the blocks.
    pub layout: LayoutKind,
    /// The bytes that a new machine downloads before its first access.
    pub first_download_bytes: u64,
    /// The most blocks in one atomic update.
    pub max_update_blocks: u64,
    /// The end of its history, to compare between machines.
    pub head: Head,
}

impl Survey {
    fn info(&self) -> Result<Info> {
        // This is worth a try, but looking must work on a full or read-only disk too.
        let _ = self.walk.make_durable(&self.epoch);
        let logs: u64 = self.walk.logs.iter().map(|log| log.size).sum();
        let roster = self.manifest.keys.verified_roster(self.epoch.context.id)?;
        Ok(Info {
            block_size: self.epoch.geometry.block_size,
            capacity_blocks: self.position.capacity,
            used_blocks: self.walk.end.live_blocks,
            stored_bytes: self.root_size + logs + self.layout.stored_bytes(),
            layout: self.manifest.layout.kind(),
            first_download_bytes: self.root_size + logs + self.layout.index_bytes(),
            max_update_blocks: self.epoch.context.longest_update(self.epoch.geometry),
            head: Head { roster: roster.map(|roster| roster.mark()), ..self.walk.head },
        })
    }

    /// Returns the layout that other instances have committed since, if it continues this history.
    fn later_layout(&self) -> Result<Option<StoredLayout>> {
        let context = &self.epoch.context;
        if context.mode == Mode::Exclusive {
            return Ok(None);
        }
        let before = self.manifest.head();
        let now = StoredRoot::read(context)?.manifest;
        let is_later = now.generation > before.generation
            && now.last_entry >= before.entry
            && now.history.writer_of(context.history_pages(&now.keys.master), before.entry)?
                == before.writer;
        Ok(is_later.then_some(now.layout))
    }
}

impl Vault {
    /// Verifies the manifest and the logs, and describes the vault.
    pub fn info(&self) -> Result<Info> {
        self.at_rest(|context| Survey::take(context, Source::Copies)?.info())
    }

    /// Verifies every byte that the vault needs. `progress` hears the bytes done and in all.
    pub fn check(&self, progress: &mut dyn FnMut(u64, u64)) -> Result<Info> {
        self.at_rest(|context| {
            let survey = Survey::take(context, Source::Storage)?;
            // No entry has number zero, so looking for its writer reads every page of the history.
            survey.walk.history.writer_of(survey.epoch.history_pages(), EntryNumber(0))?;
            let info = survey.info()?;
            let mut done = 0;
            survey.layout.check(&|| survey.later_layout(), &mut |bytes| {
                done += bytes;
                progress(done, info.stored_bytes);
            })?;
            Ok(info)
        })
    }
}
