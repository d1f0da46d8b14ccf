//! Estimating the work of a get or a put, padding included.

use veilram_error::Result;
use veilram_vault::{Forecast, Work};

use super::file_system::FileSystem;
use super::options::{Existing, PutOptions};
use super::placement::Placement;
use super::plan::PutPlan;
use super::put_size::PutSize;
use crate::attempt::{Fault, Retry};
use crate::format::{Kind, NodePrefix};
use crate::local::Source;
use crate::model::BlockLimits;
use crate::nodes::{
    FoundNode, content_accesses, freeing_series, reading_accesses, sort_for_reading,
};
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
        Ok(PutSize::of(&Placement::new(&plan, self, NodePrefix::default(), limits), path, pad)
            .work(&plan, limits, pad, bulk))
    }

    /// Returns the blocks that this source takes in a vault.
    pub fn blocks(&self, block_size: u64) -> Result<u64> {
        let plan = PutPlan::whole(&VaultPath::default());
        Ok(Placement::new(&plan, self, NodePrefix::default(), BlockLimits::new(block_size)?)
            .blocks())
    }
}

impl FileSystem {
    /// Returns the work that a get would be. It reads the folders, and no content.
    pub fn get_work(&self, path: &VaultPath) -> Result<Work> {
        let limits = self.volume.limits()?;
        let accesses = self.accesses_or_scan()?;
        let mut blocks = &accesses;
        let mut walker = self.volume.walker(&mut blocks)?;
        let tree =
            Retry::READ.run(|| walker.find(path).and_then(|top| walker.whole_tree::<Vec<_>>(top)));
        let work = tree.map(|tree| {
            let mut files: Vec<_> = tree.iter().filter(|it| !it.attributes.is_folder()).collect();
            sort_for_reading(&mut files);
            let content = match &tree[..] {
                [file] => content_accesses(&file.attributes, limits),
                _ => reading_accesses(&files[..], limits),
            };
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
        let placement = Placement::new(&plan, source, NodePrefix::default(), limits);
        let size = PutSize::of(&placement, path, self.volume.is_padded);
        let forecast = self.bulk_forecast(options, size)?;
        let writing = size.work(&plan, limits, self.volume.is_padded, forecast.as_ref());
        let has_trash = plan.is_merge && !replaced.is_empty();
        Ok(accesses.work() + writing + self.freeing_work(&replaced, has_trash, limits))
    }

    fn freeing_work(&self, nodes: &[FoundNode], has_trash: bool, limits: BlockLimits) -> Work {
        let content = |node: &FoundNode| limits.content_blocks(node.attributes.size);
        let is_folder = |node: &FoundNode| node.attributes.kind == Kind::Folder;
        let of_node = |node: &FoundNode| match node.attributes.extra.has_no_inode {
            true => node.attributes.own_blobs().map(|blob| blob.length).sum(),
            false => (1 + u64::from(is_folder(node)) + content(node)) * limits.block_size,
        };
        let blocks = nodes.iter().map(of_node).sum::<u64>().div_ceil(limits.block_size);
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
