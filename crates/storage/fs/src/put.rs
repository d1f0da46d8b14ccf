//! Copying into the vault. A file or a whole new folder appears at once, or not at all.

use std::io::{BufRead, BufReader, Read};

use veilram_error::{Error, ErrorKind, Result, Skipped};
use veilram_vault::{Load, Work};

use crate::accesses::Accesses;
use crate::attributes::{Attributes, Kind};
use crate::format::{Entry, Inode, Layout, Node};
use crate::get::READ_ATTEMPTS;
use crate::padding::{NAME_COMMIT, Series, file_blocks, file_class, tree_class};
use crate::plan::{Plan, Producer, is_newer, kept_as_newer, node_of};
use crate::stage::Stage;
use crate::transaction::Transaction;
use crate::update::trash_blocks;
use crate::walk::Walker;
use crate::{Attempt, FileSystem, Progress, Source, Status, Totals, VaultPath, retry};

/// Up to this many blocks go into the linking transaction itself.
const SMALL_PUT: u64 = 18;
/// What that transaction may rewrite beside them: the superblock, two folders and two pages.
const SMALL_PUT_METADATA: u64 = 5;

/// What to do about a target that exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Existing {
    /// Fail.
    #[default]
    Refuse,
    /// Replace it, with all below it.
    Replace,
    /// Replace it unless it is a folder.
    ReplaceFile,
    /// Copy only the files that are new or differ in size, mode or time. Delete nothing, and
    /// leave a file that is newer in the vault.
    Update,
    /// Copy all files into the folder that is there, and leave its other entries.
    Merge,
    /// Replace it only if it still has this [`Status::version`].
    ReplaceVersion([u8; 32]),
}

/// How to put.
#[derive(Clone, Copy, Debug, Default)]
pub struct PutOptions {
    /// What to do about a target that exists.
    pub existing: Existing,
    /// Rebuild the vault with the new blocks, if that is cheaper. The storage sees the load.
    pub bulk: bool,
}

/// What a put did.
#[derive(Clone, Debug)]
pub struct PutReport {
    /// What it copied.
    pub copied: Totals,
    /// Whether it was a bulk load.
    pub bulk: bool,
    /// What an update left alone because the vault's version is newer.
    pub skipped: Vec<Skipped>,
}

/// How much a put writes, and what the storage gets to see of that.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub blocks: u64,
    /// With the fillers.
    pub padded: u64,
    pub is_merge: bool,
    pub depth: usize,
}

impl Size {
    pub fn of(
        plan: &Plan,
        source: &Source<'_>,
        path: &VaultPath,
        layout: Layout,
        pad: bool,
    ) -> Self {
        let blocks = plan.blocks(source, layout);
        let padded = match source.items[0].attributes.kind {
            _ if !pad || blocks == 0 => blocks,
            Kind::Folder => tree_class(blocks),
            _ => file_blocks(file_class(blocks - 1), layout),
        };
        Self { blocks, padded, is_merge: plan.is_merge, depth: path.names().len() }
    }

    pub fn is_small(self) -> bool {
        self.padded <= SMALL_PUT && !self.is_merge
    }

    /// Each of the transactions that follow the put's path.
    pub fn transaction(self, layout: Layout) -> Series {
        let commit = if self.is_small() { SMALL_PUT_METADATA + self.padded } else { NAME_COMMIT };
        Series::transaction(self.depth, self.padded, commit, layout)
    }
}

impl Transaction<'_> {
    /// Links a node that a put has written, and says whether it did. If an update meets a newer
    /// file by now, that stays, and the node is left for a sweep.
    pub fn link_copy(
        &mut self,
        path: &VaultPath,
        node: Node,
        attributes: Attributes,
        existing: Existing,
    ) -> Attempt<bool> {
        let path = &self.target_path(path)?;
        let old = match self.replaced(path, existing)? {
            Some(old) if old.attributes.is_linked() => {
                Some(Status::of(old.node, self.inode(old.node)?.attributes))
            }
            old => old.map(|old| Status::of(old.node, old.attributes)),
        };
        match (existing, old) {
            (Existing::Update, Some(old)) if is_newer(&old.attributes, &attributes) => {
                self.orphan(&Entry { name: Vec::new(), node, attributes }).map(|()| false)
            }
            (Existing::ReplaceVersion(version), _)
                if old.is_none_or(|old| old.version != version) =>
            {
                Err(path.taken(" in another version").into())
            }
            _ => self.link(path, node, attributes, existing).map(|()| true),
        }
    }

    /// Fails if `path` is taken by something that may not be replaced.
    fn check_target(&mut self, path: &VaultPath, existing: Existing) -> Attempt<()> {
        let path = self.target_path(path)?;
        self.replaced(&path, existing).map(drop)
    }
}

impl FileSystem {
    pub(crate) fn plan(
        &self,
        accesses: &Accesses<'_>,
        source: &Source<'_>,
        path: &VaultPath,
        existing: Existing,
    ) -> Result<Plan> {
        path.check_fits(source.items[0].attributes.kind)?;
        if matches!(existing, Existing::Update | Existing::Merge) {
            let mut blocks = accesses;
            let mut walker = Walker::new(&mut blocks, self.layout()?);
            let is_update = existing == Existing::Update;
            let plan =
                retry(READ_ATTEMPTS, || Plan::differences(&mut walker, source, path, is_update));
            return accesses.finish_with(plan);
        }
        match path.name() {
            Some(_) => Ok(Plan::whole(path)),
            None => Err(path.taken("; --update copies a folder's content into it")),
        }
    }

    /// Copies `source` to `path`, making any folders above it.
    pub fn put(
        &self,
        source: &Source<'_>,
        path: &VaultPath,
        options: PutOptions,
        progress: Progress<'_>,
    ) -> Result<PutReport> {
        let (layout, existing) = (self.layout()?, options.existing);
        let plan = self.plan(&self.accesses()?, source, path, existing)?;
        let size = Size::of(&plan, source, path, layout, self.is_padded);
        let mut copied = plan.totals(source);
        self.reserve(size.blocks + trash_blocks(&plan, layout))?;
        let forecast = options.bulk.then(|| self.vault.forecast()).transpose()?;
        let work = size.work(&plan, layout, self.is_padded, forecast.as_ref());
        if !size.is_small() {
            self.vault.check_disk_room(work)?;
        }
        self.make_way(path)?;
        let bulk = work.bulk_blocks > 0;
        let mut write = |stage: &mut Stage<'_>| {
            let mut producer = Producer::new(&plan, source, stage.stem, layout);
            let mut next = |value: &mut Vec<u8>| {
                progress(producer.bytes, copied.bytes);
                producer.next(value)
            };
            self.write(stage, Load { count: size.blocks, next: &mut next }, size.padded, bulk)
        };
        let unlinked = match &plan.units[..] {
            _ if plan.is_merge => self.merge(&plan, source, size.transaction(layout), write)?,
            [] => Vec::new(),
            _ if size.is_small() => self.put_small(&plan, source, size, existing)?,
            _ => {
                let attributes = source.items[0].attributes;
                let write = |stage: &mut Stage<'_>| write(stage).map(|()| attributes);
                let series = size.transaction(layout);
                let linked = self.put_staged(source.items.len(), path, existing, series, write)?;
                Vec::from_iter(linked.is_none().then_some(0))
            }
        };
        progress(copied.bytes, copied.bytes);
        let mut skipped = plan.skipped.clone();
        for unit in unlinked.into_iter().map(|unit| &plan.units[unit]) {
            let items = &source.items[unit.item..source.items[unit.item].end];
            let left = Totals::of(items.iter().map(|item| &item.attributes));
            copied.files -= left.files;
            copied.folders -= left.folders;
            copied.bytes -= left.bytes;
            skipped.push(kept_as_newer(&unit.path));
        }
        skipped.sort();
        Ok(PutReport { copied, bulk, skipped })
    }

    /// Fails at once if the blocks cannot fit.
    fn reserve(&self, blocks: u64) -> Result<()> {
        let free = || self.vault.usage().map(|(used, capacity)| capacity - used);
        if blocks > free()? {
            self.sweep()?;
        }
        let (free, size) = (free()?, self.vault.block_size() as u64);
        if blocks > free {
            let message = format!(
                "the vault is full: this needs {} bytes and {} are free; delete something, or run `vault grow`",
                blocks.saturating_mul(size),
                free * size
            );
            return Err(Error::new(ErrorKind::Full, message));
        }
        Ok(())
    }

    /// Returns the unit if it was not linked.
    fn put_small(
        &self,
        plan: &Plan,
        source: &Source<'_>,
        size: Size,
        existing: Existing,
    ) -> Result<Vec<usize>> {
        let (stem, unit) = (self.vault.entropy().bytes(), &plan.units[0]);
        let mut producer = Producer::new(plan, source, stem, self.layout()?);
        let mut values = vec![Vec::new(); size.blocks as usize];
        let ids: Vec<_> =
            values.iter_mut().map(|value| producer.next(value)).collect::<Result<_>>()?;
        let fillers: Vec<_> =
            (size.blocks..size.padded).map(|_| self.vault.entropy().bytes()).collect();
        let is_linked = self.edit(size.transaction(self.layout()?), |transaction| {
            for (id, value) in ids.iter().zip(&values) {
                transaction.write(*id, Some(value.clone()));
            }
            // The fillers keep their places, so that a commit with much metadata grows alike for
            // every size of the class.
            fillers.iter().for_each(|&id| transaction.write(id, None));
            transaction.link_copy(
                &unit.path,
                node_of(stem, 0),
                source.items[0].attributes,
                existing,
            )
        })?;
        Ok(Vec::from_iter((!is_linked).then_some(0)))
    }

    /// Stages `nodes` new nodes and links the first, whose attributes `write` returns. Returns them
    /// again if it was linked.
    fn put_staged(
        &self,
        nodes: usize,
        path: &VaultPath,
        existing: Existing,
        series: Series,
        write: impl FnOnce(&mut Stage<'_>) -> Result<Attributes>,
    ) -> Result<Option<Attributes>> {
        let check = |transaction: &mut Transaction<'_>| transaction.check_target(path, existing);
        let (linked, has_orphans) = self.stage(nodes, series, check, |stage| {
            let attributes = write(stage)?;
            self.padded_change(series, |transaction| {
                stage.hand_over(transaction, nodes, true)?;
                let node = node_of(stage.stem, 0);
                Ok(transaction.link_copy(path, node, attributes, existing)?.then_some(attributes))
            })
        })?;
        if has_orphans {
            self.sweep()?;
        }
        Ok(linked)
    }

    /// Writes the blocks of `load`, with fillers spread among them up to `padded`.
    fn write(&self, stage: &mut Stage<'_>, load: Load<'_>, padded: u64, bulk: bool) -> Result<()> {
        if bulk {
            return self.vault.load_padded(load, padded);
        }
        for done in 1..=load.count {
            let mut value = Vec::new();
            stage.push((load.next)(&mut value)?, value)?;
            stage.fill_to(done * padded / load.count)?;
        }
        stage.flush()
    }

    /// Stores all that `input` gives as the file `path`.
    pub fn put_stream(
        &self,
        input: &mut dyn Read,
        path: &VaultPath,
        existing: Existing,
        progress: Progress<'_>,
    ) -> Result<PutReport> {
        let layout = self.layout()?;
        let mut chunks = Chunks::new(input, layout.batch() as u64 * layout.block_size);
        let chunk = chunks.next()?;
        if chunks.has_ended {
            let options = PutOptions { existing, bulk: false };
            return self.put(&Source::bytes(&chunk), path, options, progress);
        }
        path.check_fits(Kind::File)?;
        self.make_way(path)?;
        let series = Series::transaction(path.names().len(), u64::MAX, NAME_COMMIT, layout);
        let write = |stage: &mut Stage<'_>| self.write_stream(stage, chunk, chunks, progress);
        let linked = self.put_staged(1, path, existing, series, write)?;
        let skipped = Vec::from_iter(linked.is_none().then(|| kept_as_newer(path)));
        Ok(PutReport { copied: Totals::of(&linked), bulk: false, skipped })
    }

    fn write_stream(
        &self,
        stage: &mut Stage<'_>,
        mut chunk: Vec<u8>,
        mut chunks: Chunks<'_>,
        progress: Progress<'_>,
    ) -> Result<Attributes> {
        let (layout, mut class) = (self.layout()?, 0);
        let attributes = Attributes::new(Kind::File, 0);
        let mut inode = Inode::new(node_of(stage.stem, 0), attributes, 0, Vec::new());
        while !chunk.is_empty() {
            let first = inode.blocks;
            inode.attributes.size += chunk.len() as u64;
            inode.blocks = layout.content_blocks(inode.attributes.size);
            if inode.blocks > class {
                class = file_class(inode.blocks);
                // The disk has to take the rest of this class, and the freeing of all should it fail.
                self.vault.check_disk_room(Work::batch(2 * class - first))?;
            }
            // The inode goes first, so that a sweep knows of every block.
            stage.push(inode.node.inode_id(), inode.encode())?;
            for (block, value) in (first..).zip(chunk.chunks(layout.block_size as usize)) {
                stage.push(inode.node.block_id(block), value.to_vec())?;
            }
            progress(inode.attributes.size, 0);
            chunk = chunks.next()?;
        }
        if self.is_padded {
            stage.fill_to(file_blocks(class, layout))?;
        }
        stage.flush().map(|()| inode.attributes)
    }
}

/// A stream, in chunks of one size.
struct Chunks<'a> {
    input: BufReader<&'a mut dyn Read>,
    size: u64,
    /// A terminal may give more after its end, so that is read only once.
    has_ended: bool,
}

impl<'a> Chunks<'a> {
    fn new(input: &'a mut dyn Read, size: u64) -> Self {
        Self { input: BufReader::new(input), size, has_ended: false }
    }

    fn next(&mut self) -> Result<Vec<u8>> {
        let mut read = || {
            let mut chunk = Vec::new();
            if !self.has_ended {
                chunk.reserve(self.size as usize);
                let length = (&mut self.input).take(self.size).read_to_end(&mut chunk)?;
                self.has_ended = (length as u64) < self.size || self.input.fill_buf()?.is_empty();
            }
            Ok(chunk)
        };
        read().map_err(|cause| Error::io("cannot read the input", cause))
    }
}
