//! Reading the tree: paths and listings, in as few batches as can be.
//!
//! Readers take no lock. A directory's inode shows whether its pages changed meanwhile.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use veilram_error::Error;

use super::directory::{MAX_DEPTH, search_as_typed, search_folder};
use crate::attempt::{Attempt, Fault};
use crate::format::{Kind, NodeId, malformed, superblock_id};
use crate::model::{Attributes, BlockLimits, Entry, Inode, Page, Superblock};
use crate::padding::{BlockSource, NextReads};
use crate::path::VaultPath;

/// A node that a walk found, with its path below where the walk began.
#[derive(Clone)]
pub(crate) struct FoundNode {
    pub path: PathBuf,
    pub node: NodeId,
    pub attributes: Attributes,
}

/// Returns the accesses that reading this content takes, once a mounted file's inode is at hand.
pub(crate) fn content_accesses(attributes: &Attributes, limits: BlockLimits) -> u64 {
    match attributes.posix {
        _ if attributes.kind == Kind::Folder || attributes.kind.is_special() => 0,
        Some(posix) => posix.stored.into(),
        None => limits.content_blocks(attributes.size).max(1),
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
    /// The root's inode, if the last lookup was of the root.
    root: Option<Inode>,
}

impl<'a> Walker<'a> {
    pub fn new(blocks: &'a mut dyn BlockSource, limits: BlockLimits) -> Self {
        Self { blocks, limits, losses: None, root: None }
    }

    /// Notes that a block of `path` is missing. Outside a salvage or a sweep, that means that the
    /// tree has changed.
    pub fn lose(&mut self, path: &Path) -> Attempt<()> {
        self.losses.as_mut().ok_or(Fault::Changed)?.push(path.to_owned());
        Ok(())
    }

    pub fn inodes(&mut self, nodes: &[NodeId]) -> Attempt<Vec<Option<Inode>>> {
        if let ([NodeId::ROOT], Some(root)) = (nodes, self.root.take()) {
            return Ok(vec![Some(root)]);
        }
        let ids: Vec<_> = nodes.iter().map(|node| node.inode_id()).collect();
        let to_inode = |(node, bytes): (&NodeId, Option<Vec<u8>>)| match bytes {
            Some(bytes) => Ok(Some(Inode::decode(&bytes)?)),
            None => Ok((*node == NodeId::ROOT).then(Inode::empty_root)),
        };
        nodes.iter().zip(self.blocks.fetch(&ids)?).map(to_inode).collect()
    }

    pub fn inode(&mut self, node: NodeId) -> Attempt<Inode> {
        self.inodes(&[node])?.pop().flatten().ok_or(Fault::Changed)
    }

    /// Fetches pages by their folder's place in `folders` and their number. The inodes are read
    /// again after them, to see that they belong together.
    fn pages(
        &mut self,
        folders: &[&Inode],
        wanted: &[(usize, u64)],
    ) -> Attempt<Vec<Option<Vec<u8>>>> {
        let mut touched: Vec<&Inode> = wanted.iter().map(|&(at, _)| folders[at]).collect();
        touched.dedup_by_key(|folder| folder.node);
        let pages = wanted.iter().map(|&(at, number)| folders[at].node.block_id(number));
        let ids: Vec<_> =
            pages.chain(touched.iter().map(|folder| folder.node.inode_id())).collect();
        let mut values = self.blocks.fetch(&ids)?;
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
            |number| self.pages(&[folder], &[(0, number)])?.pop().flatten().ok_or(Fault::Changed);
        let found = search_folder(folder, name, page)?;
        self.with_inode_attributes(found)
    }

    /// Looks up the entry that a user means by `name`, at one access a page. A page holds no entry
    /// that its folder has lost, but a split may have moved one away, so only a miss reads the
    /// inode again.
    fn entry_as_typed(&mut self, folder: &Inode, name: &[u8]) -> Attempt<Option<Entry>> {
        let mut pages = HashMap::new();
        let found = search_as_typed(folder, name, |number| {
            if let Some(page) = pages.get(&number) {
                return Ok(Vec::clone(page));
            }
            let page = self.blocks.fetch(&[folder.node.block_id(number)])?.pop().flatten();
            Ok(pages.entry(number).or_insert(page.ok_or(Fault::Changed)?).clone())
        })?;
        let is_miss = found.as_ref().is_none_or(|entry| entry.name != name) && !pages.is_empty();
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
        self.blocks.prepare_for(NextReads::Path { depth: path.names().len() })?;
        let mut names = Vec::new();
        let mut found = FoundNode {
            path: PathBuf::new(),
            node: NodeId::ROOT,
            attributes: Inode::empty_root().attributes,
        };
        if path.name().is_none() {
            let root = self.inode(NodeId::ROOT)?;
            found.attributes = self.root.insert(root).attributes;
        }
        for name in path.names() {
            if found.attributes.kind != Kind::Folder {
                return Ok(None);
            }
            let folder = self.inode(found.node)?;
            let Some(entry) = self.entry_as_typed(&folder, name)? else { return Ok(None) };
            found.node = entry.node;
            found.attributes = entry.attributes;
            names.push(entry.name);
        }
        Ok(Some((VaultPath::from_names(&names), found)))
    }

    pub fn lookup(&mut self, path: &VaultPath) -> Attempt<Option<FoundNode>> {
        Ok(self.resolve(path)?.map(|(_, found)| found))
    }

    pub fn find(&mut self, path: &VaultPath) -> Attempt<FoundNode> {
        Ok(self.lookup(path)?.ok_or_else(|| path.missing())?)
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
                match bytes.map(|bytes| Page::decode(&bytes)).transpose()? {
                    Some(Page::Leaf(more)) => listings[at].extend(more),
                    Some(Page::Branch(children)) => {
                        below.extend(children.iter().map(|child| (at, child.1)))
                    }
                    None => self.lose(paths[at])?,
                }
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

    fn renames(&mut self) -> Attempt<u64> {
        let stored = self.blocks.fetch(&[superblock_id()])?.pop().flatten();
        Ok(Superblock::decode(stored.as_deref())?.renames)
    }

    /// Returns `top` and all below it. A rename meanwhile could hide a node from the walk, so the
    /// attempt then stops.
    pub fn whole_tree(&mut self, top: FoundNode) -> Attempt<Vec<FoundNode>> {
        if top.attributes.kind != Kind::Folder {
            return Ok(vec![top]);
        }
        self.root = None;
        self.blocks.prepare_for(NextReads::Tree)?;
        let before = self.renames()?;
        let tree = self.tree(top, usize::MAX)?;
        if self.renames()? == before { Ok(tree) } else { Err(Fault::Changed) }
    }

    /// Returns `top` and all down to `depth` levels below it, each folder before what it holds.
    pub fn tree(&mut self, top: FoundNode, depth: usize) -> Attempt<Vec<FoundNode>> {
        self.pruned_tree(top, depth, |_| true)
    }

    /// Like [`Self::tree`], but it does not enter the folders that `is_wanted` declines.
    pub fn pruned_tree(
        &mut self,
        top: FoundNode,
        depth: usize,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> Attempt<Vec<FoundNode>> {
        if top.attributes.kind == Kind::Folder {
            self.blocks.prepare_for(NextReads::Tree)?;
        }
        let mut all = vec![top];
        let mut level_start = 0;
        let (mut counted, mut content) = (1, 0);
        // A salvage may find a folder in two places, or inside itself, so each is entered only
        // once.
        let mut seen = HashSet::new();
        for _ in 0..depth {
            let is_new_folder = |f: &&FoundNode| {
                f.attributes.kind == Kind::Folder && is_wanted(&f.path) && seen.insert(f.node)
            };
            let folders: Vec<FoundNode> =
                all[level_start..].iter().filter(is_new_folder).cloned().collect();
            if folders.is_empty() {
                break;
            }
            level_start = all.len();
            for chunk in folders.chunks(self.limits.batch()) {
                let inodes =
                    self.inodes(&chunk.iter().map(|folder| folder.node).collect::<Vec<_>>())?;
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
                let new = &all[std::mem::replace(&mut counted, all.len())..];
                content +=
                    new.iter().map(|it| content_accesses(&it.attributes, self.limits)).sum::<u64>();
                if self.blocks.stops_for_scan(content) {
                    return Err(stopped_for_scan());
                }
            }
        }
        Ok(all)
    }

    /// Puts in the attributes of nodes with hard links, which their entries do not repeat.
    fn fill_in_hard_links(&mut self, listings: &mut [Vec<Entry>], paths: &[&Path]) -> Attempt<()> {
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
