//! Estimating the work of a get or a put, padding included.

use veilram_error::Result;
use veilram_vault::{Forecast, Work};

use super::file_system::FileSystem;
use super::options::{Existing, PutOptions};
use super::plan::PutPlan;
use super::put_size::PutSize;
use crate::attempt::{Fault, Retry};
use crate::format::Kind;
use crate::local::Source;
use crate::model::BlockLimits;
use crate::nodes::{FoundNode, Walker, content_accesses, freeing_series};
use crate::padding::{BatchSeries, BlockSource};
use crate::path::VaultPath;

/// The two transactions around a sweep, and its read of the first inode.
const SWEEP: Work = Work::batches(6, 4);

impl Source<'_> {
    /// Returns the work of putting this source under a new name.
    pub fn work(
        &self,
        path: &VaultPath,
        block_size: u64,
        pad: bool,
        bulk: Option<&Forecast>,
    ) -> Result<Work> {
        let plan = PutPlan::whole(path);
        let limits = BlockLimits::new(block_size)?;
        Ok(PutSize::of(&plan, self, path, limits, pad).work(&plan, limits, pad, bulk))
    }

    /// Returns the blocks that this source takes in a vault.
    pub fn blocks(&self, block_size: u64) -> Result<u64> {
        Ok(PutPlan::whole(&VaultPath::default()).blocks(self, BlockLimits::new(block_size)?))
    }
}

impl FileSystem {
    /// Returns the work that a get would be. It reads the folders, and no content.
    pub fn get_work(&self, path: &VaultPath) -> Result<Work> {
        let limits = self.volume.limits()?;
        let accesses = self.accesses_or_scan()?;
        let mut blocks = &accesses;
        let mut walker = Walker::new(&mut blocks, limits);
        let tree = Retry::READ.run(|| walker.find(path).and_then(|top| walker.whole_tree(top)));
        let work = tree.map(|tree| {
            let of_file = |file: &FoundNode| {
                let is_mounted = file.attributes.posix.is_some() && tree.len() > 1;
                let has_inode = is_mounted && file.attributes.kind != Kind::Folder;
                content_accesses(&file.attributes, limits) + u64::from(has_inode)
            };
            let content = tree.iter().map(of_file).sum();
            (&accesses).stops_for_scan(content);
            accesses.work_with_content(content)
        });
        if accesses.finish_for_scan()? {
            return Ok(Work { scans: 1, ..accesses.work() });
        }
        accesses.finish_with(work.map_err(Fault::into_error))
    }

    /// Returns the work that [`FileSystem::put`] would be. It looks into the vault only if the put
    /// may replace something.
    pub fn put_work(
        &self,
        source: &Source<'_>,
        path: &VaultPath,
        options: PutOptions,
    ) -> Result<Work> {
        let limits = self.volume.limits()?;
        let options = self.first_in_bulk(options)?;
        let accesses = self.volume.accesses()?;
        let plan = self.plan(&accesses, source, path, options.existing)?;
        let replaced = match options.existing {
            Existing::Refuse | Existing::Update | Existing::Merge => plan.replaced.clone(),
            _ => self.read(|walker| {
                walker.lookup(path)?.map_or(Ok(Vec::new()), |old| walker.tree(old, usize::MAX))
            })?,
        };
        let size = PutSize::of(&plan, source, path, limits, self.volume.is_padded);
        let forecast = self.bulk_forecast(options, size)?;
        let writing = size.work(&plan, limits, self.volume.is_padded, forecast.as_ref());
        let has_trash = plan.is_merge && !replaced.is_empty();
        Ok(accesses.work() + writing + self.freeing_work(&replaced, has_trash, limits))
    }

    fn freeing_work(&self, nodes: &[FoundNode], has_trash: bool, limits: BlockLimits) -> Work {
        let content = |node: &FoundNode| limits.content_blocks(node.attributes.size);
        let is_folder = |node: &FoundNode| node.attributes.kind == Kind::Folder;
        let blocks = nodes.iter().map(|node| 1 + u64::from(is_folder(node)) + content(node)).sum();
        SWEEP
            + match nodes {
                [] => return Work::default(),
                _ if !self.volume.is_padded => Work::batch(blocks),
                [file] if !has_trash && !is_folder(file) => {
                    freeing_series(content(file), limits).work(1, limits)
                }
                _ => BatchSeries::Tree.work(blocks, limits),
            }
    }
}
