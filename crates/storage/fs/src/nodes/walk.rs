//! Reading the tree: paths and listings, in as few batches as can be.
//!
//! Readers take no lock. A directory's inode shows whether its pages changed meanwhile.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use veilram_error::Error;

use super::directory::{MAX_DEPTH, search_as_typed, search_folder};
use super::list::{FoundNode, GrowingList};
use super::view::View;
use crate::attempt::{Attempt, Fault};
use crate::format::{Blob, Kind, NodeId, PageRef, malformed, superblock_id};
use crate::model::{
    Attributes, BlobContent, BlockLimits, Entry, Inode, Page, Superblock, Wanted, gather,
};
use crate::padding::{BlockSource, NextReads};
use crate::path::VaultPath;

/// Returns the blocks that decide on the class of this content, once a mounted file's inode is at hand.
pub(crate) fn content_accesses(attributes: &Attributes, limits: BlockLimits) -> u64 {
    match attributes.posix {
        _ if attributes.kind == Kind::Folder || attributes.kind.is_special() => 0,
        _ if let Some(blob) = attributes.extra.content => {
            blob.length.div_ceil(limits.block_size).max(1)
        }
        Some(posix) => posix.stored.into(),
        None => limits.content_blocks(attributes.size).max(1),
    }
}

fn place_of(folder: NodeId, page: PageRef) -> Wanted {
    match page {
        PageRef::Own(number) => Wanted::Block(folder.block_id(number)),
        PageRef::Shared(blob) => Wanted::Blob(blob),
    }
}

/// Ends an attempt for good. Whoever allowed the scan knows of it, so no user sees this.
pub(crate) fn stopped_for_scan() -> Fault {
    Error::other("the walk has stopped for a scan").into()
}

/// Reads the tree without a transaction.
pub(crate) struct Walker<'a> {
    pub blocks: &'a mut dyn BlockSource,
    pub limits: BlockLimits,
    /// If this is set, a path with a missing block is noted here and passed over. Otherwise the
    /// attempt stops.
    pub losses: Option<Vec<PathBuf>>,
    /// If this is set, shared pages are noted here and not read, and folders without an inode are not
    /// entered.
    pub passed_over: Option<Vec<Blob>>,
    /// Whether all content in the tree is about to be read, so that a walk may stop for a scan.
    pub wants_all_content: bool,
    pub view: Option<&'a View>,
    /// The root's inode, if the last lookup was of the root.
    root: Option<Inode>,
}

impl<'a> Walker<'a> {
    pub fn new(blocks: &'a mut dyn BlockSource, limits: BlockLimits) -> Self {
        let (losses, passed_over, view, root) = Default::default();
        Self { blocks, limits, losses, passed_over, wants_all_content: true, view, root }
    }

    /// Notes that a block of `path` is missing. Outside a salvage or a sweep, that means that the
    /// tree has changed.
    pub fn lose(&mut self, path: &Path) -> Attempt<()> {
        self.losses.as_mut().ok_or(Fault::Changed)?.push(path.to_owned());
        Ok(())
    }

    pub fn gather(&mut self, wanted: &[Wanted]) -> Attempt<Vec<Option<Vec<u8>>>> {
        Ok(gather(wanted.iter().copied(), self.limits, |ids| self.blocks.fetch(ids))?)
    }

    pub fn blobs(&mut self, blobs: &[Blob]) -> Attempt<Vec<Option<Vec<u8>>>> {
        self.gather(&blobs.iter().copied().map(Wanted::Blob).collect::<Vec<_>>())
    }

    pub fn blob(&mut self, blob: Blob) -> Attempt<Vec<u8>> {
        self.blobs(&[blob])?.remove(0).ok_or(Fault::Changed)
    }

    /// Returns where a file's content lies, if that is in a blob.
    pub fn blob_content(&mut self, attributes: &Attributes) -> Attempt<Option<BlobContent>> {
        let Some(blob) = attributes.extra.content else { return Ok(None) };
        let map = attributes.map_blob().map(|map| self.blob(map)).transpose()?;
        Ok(Some(BlobContent::new(blob, map.as_deref())?))
    }

    fn to_inode(&self, node: NodeId, bytes: Option<Vec<u8>>) -> Attempt<Option<Inode>> {
        match (self.view.and_then(|view| view.folder(node)), bytes) {
            (Some(made_up), _) => Ok(Some(made_up)),
            (None, Some(bytes)) => Ok(Some(Inode::decode(&bytes)?)),
            (None, None) => Ok((node == NodeId::ROOT).then(Inode::empty_root)),
        }
    }

    pub fn inodes(&mut self, nodes: &[NodeId]) -> Attempt<Vec<Option<Inode>>> {
        if let ([NodeId::ROOT], Some(root)) = (nodes, self.root.take()) {
            return Ok(vec![Some(root)]);
        }
        let ids: Vec<_> = nodes.iter().map(|node| node.inode_id()).collect();
        let found = self.blocks.fetch(&ids)?;
        nodes.iter().zip(found).map(|(&node, bytes)| self.to_inode(node, bytes)).collect()
    }

    pub fn inode(&mut self, node: NodeId) -> Attempt<Inode> {
        self.inodes(&[node])?.pop().flatten().ok_or(Fault::Changed)
    }

    /// Returns the inodes of folders, or what stands in for them.
    pub fn folders(&mut self, folders: &[(NodeId, Attributes)]) -> Attempt<Vec<Option<Inode>>> {
        if let [(NodeId::ROOT, _)] = folders {
            return self.inodes(&[NodeId::ROOT]);
        }
        let wanted = folders.iter().map(|(node, attributes)| {
            attributes.top_page().map_or(Wanted::Block(node.inode_id()), Wanted::Blob)
        });
        let found = self.gather(&wanted.collect::<Vec<_>>())?;
        let to_inode =
            |(&(node, attributes), bytes): (&(_, Attributes), Option<Vec<u8>>)| match attributes
                .top_page()
            {
                Some(_) => Ok(bytes.map(|top| Inode::in_place_of(node, attributes, Some(top)))),
                None => self.to_inode(node, bytes),
            };
        folders.iter().zip(found).map(to_inode).collect()
    }

    /// Returns the inode of any node, or what stands in for it.
    pub fn inode_of(&mut self, node: NodeId, attributes: Attributes) -> Attempt<Option<Inode>> {
        if attributes.extra.has_no_inode && !attributes.is_folder() {
            return Ok(Some(Inode::in_place_of(node, attributes, None)));
        }
        Ok(self.folders(&[(node, attributes)])?.remove(0))
    }

    /// Fetches pages, each with its folder's place in `folders`. The inodes are read again after their
    /// own pages, to see that they belong together.
    fn pages(
        &mut self,
        folders: &[&Inode],
        wanted: &[(usize, PageRef)],
    ) -> Attempt<Vec<Option<Vec<u8>>>> {
        let own = wanted.iter().filter(|(_, page)| matches!(page, PageRef::Own(_)));
        let mut touched: Vec<&Inode> = own.map(|&(at, _)| folders[at]).collect();
        touched.dedup_by_key(|folder| folder.node);
        let pages = wanted.iter().map(|&(at, page)| place_of(folders[at].node, page));
        let inodes = touched.iter().map(|folder| Wanted::Block(folder.node.inode_id()));
        let mut values = self.gather(&pages.chain(inodes).collect::<Vec<_>>())?;
        for (folder, now) in touched.iter().zip(values.split_off(wanted.len())) {
            let now = now.map(|bytes| Inode::decode(&bytes)).transpose()?;
            if self.losses.is_none() && now.is_none_or(|now| now.changes != folder.changes) {
                return Err(Fault::Changed);
            }
        }
        Ok(values)
    }

    /// Looks up one name in a folder.
    pub fn entry(&mut self, folder: &Inode, name: &[u8]) -> Attempt<Option<Entry>> {
        let page =
            |page| self.pages(&[folder], &[(0, page)])?.pop().flatten().ok_or(Fault::Changed);
        let found = search_folder(folder, name, page)?;
        self.with_inode_attributes(found)
    }

    /// Looks up the entry that a user means by `name`, at one access a page. A page holds no entry
    /// that its folder has lost, but a split may have moved one away, so only a miss reads the
    /// inode again.
    fn entry_as_typed(&mut self, folder: &Inode, name: &[u8]) -> Attempt<Option<Entry>> {
        let mut pages = HashMap::new();
        let found = search_as_typed(folder, name, |place| {
            if let Some(page) = pages.get(&place) {
                return Ok(Vec::clone(page));
            }
            let page = self.gather(&[place_of(folder.node, place)])?.remove(0);
            Ok(pages.entry(place).or_insert(page.ok_or(Fault::Changed)?).clone())
        })?;
        let has_own_pages = pages.keys().any(|page| matches!(page, PageRef::Own(_)));
        let is_miss = found.as_ref().is_none_or(|entry| entry.name != name) && has_own_pages;
        if is_miss && self.inode(folder.node)?.changes != folder.changes {
            return Err(Fault::Changed);
        }
        self.with_inode_attributes(found)
    }

    fn with_inode_attributes(&mut self, entry: Option<Entry>) -> Attempt<Option<Entry>> {
        let mut found = [Vec::from_iter(entry)];
        self.fill_in_hard_links(&mut found, &["".as_ref()])?;
        Ok(found[0].pop())
    }

    /// Returns what is at `path`, with that path as it is stored.
    pub fn resolve(&mut self, path: &VaultPath) -> Attempt<Option<(VaultPath, FoundNode)>> {
        Ok(self
            .resolve_entry(path)?
            .map(|(path, entry)| (path, FoundNode::of(PathBuf::new(), &entry))))
    }

    pub fn resolve_entry(&mut self, path: &VaultPath) -> Attempt<Option<(VaultPath, Entry)>> {
        self.blocks.prepare_for(NextReads::Path { depth: path.names().len() })?;
        let mut names = Vec::new();
        let mut found = Inode::empty_root().entry(&[]);
        if path.name().is_none() {
            let root = self.inode(NodeId::ROOT)?;
            found.attributes = self.root.insert(root).attributes;
        }
        for name in path.names() {
            if found.attributes.kind != Kind::Folder {
                return Ok(None);
            }
            if found.attributes.is_backed_up() {
                // Shared pages are small, so many folders take two of them.
                self.blocks.lengthen_path(2 * path.names().len());
            }
            let folder = self.inode_of(found.node, found.attributes)?.ok_or(Fault::Changed)?;
            let Some(entry) = self.entry_as_typed(&folder, name)? else { return Ok(None) };
            names.push(entry.name.clone());
            found = entry;
        }
        Ok(Some((VaultPath::from_names(&names), found)))
    }

    pub fn lookup(&mut self, path: &VaultPath) -> Attempt<Option<FoundNode>> {
        Ok(self.resolve(path)?.map(|(_, found)| found))
    }

    pub fn find(&mut self, path: &VaultPath) -> Attempt<FoundNode> {
        Ok(self.lookup(path)?.ok_or_else(|| self.missing(path))?)
    }

    pub fn missing(&self, path: &VaultPath) -> Error {
        match self.view {
            Some(_) => Error::not_found(format!(
                "there is no {path} in this snapshot; another may have it"
            )),
            None => path.missing(),
        }
    }

    /// Returns a directory's entries, sorted by name.
    pub fn entries(&mut self, folder: &Inode, path: &Path) -> Attempt<Vec<Entry>> {
        Ok(self.listings(&[folder], &[path])?.remove(0))
    }

    /// Returns the entries of several directories, with one fetch for each level of their pages.
    pub fn listings(&mut self, folders: &[&Inode], paths: &[&Path]) -> Attempt<Vec<Vec<Entry>>> {
        let mut listings = vec![Vec::<Entry>::new(); folders.len()];
        let mut level: Vec<_> =
            folders.iter().map(|folder| Some(folder.inline.clone())).enumerate().collect();
        for _ in 0..MAX_DEPTH {
            let mut below = Vec::new();
            for (at, bytes) in level {
                match bytes.map(|bytes| Page::decode(&bytes, folders[at].node)).transpose()? {
                    Some(Page::Leaf(more)) => listings[at].extend(more),
                    Some(Page::Branch(children)) => {
                        below.extend(children.iter().map(|child| (at, child.1)))
                    }
                    None => self.lose(paths[at])?,
                }
            }
            if let Some(passed_over) = &mut self.passed_over {
                below.retain(|&(_, page)| match page {
                    PageRef::Own(_) => true,
                    PageRef::Shared(blob) => {
                        passed_over.push(blob);
                        false
                    }
                });
            }
            if below.is_empty() {
                // A salvage may mix pages of different ages.
                for entries in &mut listings {
                    entries.sort_by(|a, b| a.name.cmp(&b.name));
                    entries.dedup_by(|a, b| a.name == b.name);
                }
                self.fill_in_hard_links(&mut listings, paths)?;
                return Ok(listings);
            }
            level = below.iter().map(|page| page.0).zip(self.pages(folders, &below)?).collect();
        }
        Err(malformed("a loop of pages").into())
    }

    pub fn superblock(&mut self) -> Attempt<Superblock> {
        let stored = self.blocks.fetch(&[superblock_id()])?.pop().flatten();
        Ok(Superblock::decode(stored.as_deref())?)
    }

    /// Returns `top` and all below it. A rename meanwhile could hide a node from the walk, so the
    /// attempt then stops.
    pub fn whole_tree<L: GrowingList>(&mut self, top: FoundNode) -> Attempt<L> {
        if top.attributes.kind != Kind::Folder {
            return self.pruned_tree(top, 0, |_| true);
        }
        self.root = None;
        self.blocks.prepare_for(NextReads::Tree)?;
        let cannot_change = self.view.is_some() || top.attributes.is_backed_up();
        let before = self.superblock()?.renames;
        let tree = self.pruned_tree(top, usize::MAX, |_| true)?;
        if self.superblock()?.renames == before || cannot_change {
            Ok(tree)
        } else {
            Err(Fault::Changed)
        }
    }

    /// Returns `top` and all down to `depth` levels below it, each folder before what it holds.
    pub fn tree(&mut self, top: FoundNode, depth: usize) -> Attempt<Vec<FoundNode>> {
        self.pruned_tree(top, depth, |_| true)
    }

    /// Like [`Self::tree`], but it does not enter the folders that `is_wanted` declines.
    pub fn pruned_tree<L: GrowingList>(
        &mut self,
        top: FoundNode,
        depth: usize,
        is_wanted: impl Fn(&FoundNode) -> bool,
    ) -> Attempt<L> {
        if top.attributes.kind == Kind::Folder {
            self.blocks.prepare_for(NextReads::Tree)?;
        }
        let mut all = L::default();
        all.extend([top]);
        let mut level_start = 0;
        let (mut counted, mut content) = (1, 0);
        // A salvage may find a folder in two places, or inside itself, so each is entered only
        // once.
        let mut seen = HashSet::new();
        for _ in 0..depth {
            let is_new_folder = |f: &Cow<'_, FoundNode>| {
                let is_passed_over = self.passed_over.is_some() && f.attributes.extra.has_no_inode;
                f.attributes.is_folder() && !is_passed_over && is_wanted(f) && seen.insert(f.node)
            };
            let level = (level_start..all.count()).map(|index| all.at(index));
            let folders: Vec<_> = level.filter(is_new_folder).map(Cow::into_owned).collect();
            if folders.is_empty() {
                break;
            }
            level_start = all.count();
            for chunk in folders.chunks(self.limits.batch()) {
                let wanted: Vec<_> = chunk.iter().map(|it| (it.node, it.attributes)).collect();
                let inodes = self.folders(&wanted)?;
                let mut present = Vec::new();
                let mut paths = Vec::new();
                for (folder, inode) in chunk.iter().zip(&inodes) {
                    match inode {
                        Some(inode) => {
                            present.push(inode);
                            paths.push(folder.path.as_path());
                        }
                        None => self.lose(&folder.path)?,
                    }
                }
                for (path, entries) in paths.iter().zip(self.listings(&present, &paths)?) {
                    all.extend(entries.into_iter().map(|entry| FoundNode {
                        path: path.join(OsStr::from_bytes(&entry.name)),
                        node: entry.node,
                        attributes: entry.attributes,
                    }));
                }
                let new = std::mem::replace(&mut counted, all.count())..all.count();
                let block_size = self.limits.block_size;
                let bytes_of = |it: &FoundNode| match it.attributes.extra.content {
                    Some(blob) if !it.attributes.is_folder() => blob.length,
                    _ => content_accesses(&it.attributes, self.limits) * block_size,
                };
                content =
                    new.map(|index| bytes_of(&all.at(index))).fold(content, u64::saturating_add);
                if self.wants_all_content && self.blocks.stops_for_scan(content / block_size) {
                    return Err(stopped_for_scan());
                }
            }
        }
        Ok(all)
    }

    /// Puts in the attributes of nodes with hard links, which their entries do not repeat.
    fn fill_in_hard_links(&mut self, listings: &mut [Vec<Entry>], paths: &[&Path]) -> Attempt<()> {
        if self.view.is_some() {
            listings.iter_mut().flatten().for_each(View::join_links);
        }
        let linked = listings.iter().flatten().filter(|entry| entry.attributes.is_linked());
        let nodes: Vec<_> = linked.map(|entry| entry.node).collect();
        if nodes.is_empty() {
            return Ok(());
        }
        let mut inodes = self.inodes(&nodes)?.into_iter();
        for (entries, path) in listings.iter_mut().zip(paths) {
            let before = entries.len();
            entries.retain_mut(|entry| {
                if !entry.attributes.is_linked() {
                    return true;
                }
                let inode = inodes.next().flatten();
                inode.map(|inode| entry.attributes = inode.attributes).is_some()
            });
            if entries.len() < before {
                self.lose(path)?;
            }
        }
        Ok(())
    }
}
