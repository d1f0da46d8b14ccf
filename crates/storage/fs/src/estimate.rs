//! The work that a get or a put would be, padding included.

use veilram_error::Result;
use veilram_vault::{Forecast, Work};

use crate::attributes::Kind;
use crate::contents::pieces;
use crate::format::Layout;
use crate::get::READ_ATTEMPTS;
use crate::padding::Series;
use crate::plan::Plan;
use crate::put::Size;
use crate::walk::{Found, Walker};
use crate::{Existing, FileSystem, PutOptions, Source, VaultPath, retry, sweep, update};

/// The two transactions around a sweep, and its read of the first inode.
const SWEEP: Work = Work { accesses: 6, batches: 4, bulk_blocks: 0 };

impl Source<'_> {
    /// The work of putting this under a new name.
    pub fn work(
        &self,
        path: &VaultPath,
        block_size: u64,
        pad: bool,
        bulk: Option<&Forecast>,
    ) -> Result<Work> {
        let (plan, layout) = (Plan::whole(path), Layout::new(block_size)?);
        Ok(Size::of(&plan, self, path, layout, pad).work(&plan, layout, pad, bulk))
    }

    /// The blocks that it takes.
    pub fn blocks(&self, block_size: u64) -> Result<u64> {
        Ok(Plan::whole(&VaultPath::default()).blocks(self, Layout::new(block_size)?))
    }
}

impl Size {
    /// The work of writing and linking. With a forecast, it picks a bulk load where that moves less.
    pub fn work(self, plan: &Plan, layout: Layout, pad: bool, bulk: Option<&Forecast>) -> Work {
        if plan.units.is_empty() && plan.retouched.is_empty() {
            return Work::default();
        }
        // Without padding, a transaction reads the superblock and the folders above, and then
        // writes the superblock, the nearest two folders and so many blocks more.
        let depth = self.depth as u64;
        let exact = |more| Work { accesses: 2 + depth + more, batches: depth + 1, bulk_blocks: 0 };
        let by_path =
            |more| if pad { self.transaction(layout).work(1, layout) } else { exact(more) };
        if self.is_small() {
            return by_path(depth.min(2) + self.blocks);
        }
        // A transaction of an update takes about six folders, with all their units.
        let transactions =
            plan.retouched.len().div_ceil(6).max(plan.units.len().div_ceil(200)) as u64;
        let linking = match (self.is_merge, pad) {
            (false, _) => by_path(depth.min(2)),
            (true, true) => update::TRANSACTIONS.work(48 * transactions, layout),
            (true, false) => exact(2) + Work::batch(4 * plan.retouched.len() as u64),
        };
        let around = by_path(0) + linking;
        let batches = self.padded.div_ceil(layout.batch() as u64 - 1);
        let ordinary = around + Work { accesses: self.padded + batches, batches, bulk_blocks: 0 };
        let in_bulk = Work { bulk_blocks: self.padded, ..around };
        let is_cheaper = |forecast: &Forecast| {
            forecast.traffic(in_bulk).bytes() < forecast.traffic(ordinary).bytes()
        };
        if bulk.is_some_and(is_cheaper) { in_bulk } else { ordinary }
    }
}

impl FileSystem {
    /// The work that a get would be. Reads the folders, and no content.
    pub fn get_work(&self, path: &VaultPath) -> Result<Work> {
        let (layout, accesses) = (self.layout()?, self.accesses()?);
        let mut blocks = &accesses;
        let mut walker = Walker::new(&mut blocks, layout);
        let tree =
            retry(READ_ATTEMPTS, || walker.find(path).and_then(|top| walker.whole_tree(top)));
        let work = tree.map(|tree| {
            let of_file = |file: &Found| {
                let is_mounted = file.attributes.posix.is_some() && tree.len() > 1;
                let has_inode = is_mounted && file.attributes.kind != Kind::Folder;
                pieces(&file.attributes, layout) + u64::from(has_inode)
            };
            accesses.work_with_content(tree.iter().map(of_file).sum())
        });
        accesses.finish_with(work)
    }

    /// The work that [`FileSystem::put`] would be. Looks into the vault only if it may replace.
    pub fn put_work(
        &self,
        source: &Source<'_>,
        path: &VaultPath,
        options: PutOptions,
    ) -> Result<Work> {
        let (layout, accesses) = (self.layout()?, self.accesses()?);
        let plan = self.plan(&accesses, source, path, options.existing)?;
        let replaced = match options.existing {
            Existing::Refuse | Existing::Update | Existing::Merge => plan.replaced.clone(),
            _ => self.read(|walker| {
                walker.lookup(path)?.map_or(Ok(Vec::new()), |old| walker.tree(old, usize::MAX))
            })?,
        };
        let forecast = options.bulk.then(|| self.vault.forecast()).transpose()?;
        let size = Size::of(&plan, source, path, layout, self.is_padded);
        let writing = size.work(&plan, layout, self.is_padded, forecast.as_ref());
        let has_trash = plan.is_merge && !replaced.is_empty();
        Ok(accesses.work() + writing + self.freeing_work(&replaced, has_trash, layout))
    }

    fn freeing_work(&self, nodes: &[Found], has_trash: bool, layout: Layout) -> Work {
        let content = |node: &Found| layout.content_blocks(node.attributes.size);
        let is_folder = |node: &Found| node.attributes.kind == Kind::Folder;
        let blocks = nodes.iter().map(|node| 1 + u64::from(is_folder(node)) + content(node)).sum();
        SWEEP
            + match nodes {
                [] => return Work::default(),
                _ if !self.is_padded => Work::batch(blocks),
                [file] if !has_trash && !is_folder(file) => {
                    sweep::file_series(content(file), layout).work(1, layout)
                }
                _ => Series::Tree.work(blocks, layout),
            }
    }
}
