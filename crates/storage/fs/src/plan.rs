//! Deciding what a `put` has to write, and producing those blocks.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use veilram_error::{Error, Result, Skipped};
use veilram_vault::BlockId;

use crate::attributes::{Attributes, Kind};
use crate::directory::build;
use crate::format::{Entry, Inode, Layout, Node, Stem};
use crate::source::{Content, Source};
use crate::walk::{Found, Walker};
use crate::{Attempt, Totals, VaultPath};

/// An item of the source, with all below it, and the path that it gets.
pub(crate) struct Unit {
    pub path: VaultPath,
    pub item: usize,
}

#[derive(Default)]
pub(crate) struct Plan {
    /// In the order of their items.
    pub units: Vec<Unit>,
    /// Folders that stay, and get the source's mode and time once the units are linked.
    pub retouched: Vec<Unit>,
    /// What the units replace, as far as is known.
    pub replaced: Vec<Found>,
    /// What stays because the vault's version is newer.
    pub skipped: Vec<Skipped>,
    /// Whether the units go into a folder that exists, each on its own.
    pub is_merge: bool,
    /// Whether files stay that are the same or newer in the vault.
    pub is_update: bool,
}

/// Whether an update has to leave `stored` alone, since somebody wrote it after the source's copy.
pub(crate) fn is_newer(stored: &Attributes, source: &Attributes) -> bool {
    stored.kind != Kind::Folder && stored.modified() > source.modified()
}

pub(crate) fn kept_as_newer(path: &VaultPath) -> Skipped {
    let cause = "the vault has a newer version; `put --force` of this one file replaces it".into();
    Skipped { path: path.to_string().into(), cause }
}

impl Plan {
    pub fn whole(path: &VaultPath) -> Self {
        Self { units: vec![Unit { path: path.clone(), item: 0 }], ..Self::default() }
    }

    /// All that is not a folder on both sides. An update takes only what is new, or differs in
    /// kind, size, mode or time and is not newer in the vault.
    pub fn differences(
        walker: &mut Walker<'_>,
        source: &Source<'_>,
        path: &VaultPath,
        is_update: bool,
    ) -> Attempt<Self> {
        let is_folder = |attributes: &Attributes| attributes.kind == Kind::Folder;
        let found = walker.resolve(path)?;
        let is_merge = is_folder(&source.items[0].attributes)
            && found.as_ref().is_some_and(|(_, top)| is_folder(&top.attributes));
        let (path, mut stored) = match found {
            Some((path, top)) if is_merge => {
                let folders = folder_paths(source);
                (path, walker.pruned_tree(top, usize::MAX, |path| folders.contains(path))?)
            }
            // A file that only looks the same is not replaced.
            Some((stored, top)) if stored.name() == path.name() => (path.clone(), vec![top]),
            _ => (path.clone(), Vec::new()),
        };
        let mut stored: HashMap<PathBuf, Found> =
            stored.drain(..).map(|found| (found.path.clone(), found)).collect();
        let mut plan = Self { is_merge, is_update, ..Self::default() };
        let mut stack = vec![(Unit { path, item: 0 }, stored.remove(Path::new("")))];
        while let Some((unit, found)) = stack.pop() {
            let attributes = source.items[unit.item].attributes;
            match found {
                Some(found) if is_folder(&found.attributes) => {
                    if !is_folder(&attributes) {
                        return Err(unit.path.taken_by_folder().into());
                    }
                    let mut may_change = attributes != found.attributes.plain();
                    for item in source.children(unit.item) {
                        let child = &source.items[item];
                        let old = stored.remove(&found.path.join(OsStr::from_bytes(&child.name)));
                        may_change |= old
                            .as_ref()
                            .is_none_or(|old| old.attributes.plain() != child.attributes);
                        stack.push((Unit { path: unit.path.join(&child.name), item }, old));
                    }
                    plan.retouched.extend((may_change && is_update).then_some(unit));
                }
                Some(found) if is_update && found.attributes.plain() == attributes => {}
                Some(found) if is_update && is_newer(&found.attributes, &attributes) => {
                    plan.skipped.push(kept_as_newer(&unit.path));
                }
                found => {
                    plan.units.push(unit);
                    plan.replaced.extend(found);
                }
            }
        }
        plan.units.sort_by_key(|unit| unit.item);
        Ok(plan)
    }

    fn items<'a>(&'a self, source: &'a Source<'_>) -> impl Iterator<Item = usize> + 'a {
        self.units.iter().flat_map(|unit| unit.item..source.items[unit.item].end)
    }

    pub fn totals(&self, source: &Source<'_>) -> Totals {
        Totals::of(self.items(source).map(|item| &source.items[item].attributes))
    }

    pub fn blocks(&self, source: &Source<'_>, layout: Layout) -> u64 {
        let of_item = |item: usize| match source.items[item].attributes {
            Attributes { kind: Kind::Folder, .. } => {
                directory(source, item, Stem::default(), layout).1.len() as u64
            }
            file => layout.content_blocks(file.size),
        };
        self.items(source).map(|item| 1 + of_item(item)).sum()
    }
}

/// The paths of the source's folders, below its top.
fn folder_paths(source: &Source<'_>) -> HashSet<PathBuf> {
    let (mut paths, mut stack) = (HashSet::new(), vec![(0, PathBuf::new())]);
    while let Some((folder, path)) = stack.pop() {
        for item in source.children(folder) {
            let child = &source.items[item];
            if child.attributes.kind == Kind::Folder {
                stack.push((item, path.join(OsStr::from_bytes(&child.name))));
            }
        }
        paths.insert(path);
    }
    paths
}

pub(crate) fn node_of(stem: Stem, item: usize) -> Node {
    Node { stem, number: item as u32 }
}

fn directory(
    source: &Source<'_>,
    folder: usize,
    stem: Stem,
    layout: Layout,
) -> (Vec<u8>, Vec<Vec<u8>>) {
    let entry = |child: usize| Entry {
        name: source.items[child].name.clone(),
        node: node_of(stem, child),
        attributes: source.items[child].attributes,
    };
    build(source.children(folder).map(entry).collect(), layout)
}

/// The blocks of a plan: for each node its inode, and then the rest in order.
pub(crate) struct Producer<'a> {
    source: &'a Source<'a>,
    items: Box<dyn Iterator<Item = usize> + 'a>,
    stem: Stem,
    layout: Layout,
    node: Node,
    /// The numbers of the node's blocks that are still to come.
    left: std::ops::Range<u64>,
    body: Body<'a>,
    /// The bytes of content so far.
    pub bytes: u64,
}

enum Body<'a> {
    Pages(Vec<Vec<u8>>),
    Content(Content<'a>),
}

impl<'a> Producer<'a> {
    pub fn new(plan: &'a Plan, source: &'a Source<'a>, stem: Stem, layout: Layout) -> Self {
        let (items, body) = (Box::new(plan.items(source)), Body::Pages(Vec::new()));
        Self { source, items, stem, layout, node: Node::ROOT, left: 0..0, body, bytes: 0 }
    }

    /// Fills the empty `value` with the next of [`Plan::blocks`], and returns its id.
    pub fn next(&mut self, value: &mut Vec<u8>) -> Result<BlockId> {
        let Some(block) = self.left.next() else {
            *value = self.open_next()?.encode();
            return Ok(self.node.inode_id());
        };
        match &mut self.body {
            Body::Pages(pages) => *value = std::mem::take(&mut pages[block as usize]),
            Body::Content(content) => {
                value.reserve(self.layout.block_size as usize + 1);
                content.read(self.layout.block_size, value)?;
                self.bytes += value.len() as u64;
            }
        }
        Ok(self.node.block_id(block))
    }

    fn open_next(&mut self) -> Result<Inode> {
        let item = self.items.next().ok_or_else(|| Error::other("a put ran past its plan"))?;
        let attributes = self.source.items[item].attributes;
        let (mut inline, blocks);
        if attributes.kind == Kind::Folder {
            let pages;
            (inline, pages) = directory(self.source, item, self.stem, self.layout);
            (blocks, self.body) = (pages.len() as u64, Body::Pages(pages));
        } else {
            let mut content = self.source.open(item)?;
            (inline, blocks) = (Vec::new(), self.layout.content_blocks(attributes.size));
            if blocks == 0 {
                content.read(attributes.size, &mut inline)?;
                self.bytes += attributes.size;
            }
            self.body = Body::Content(content);
        }
        (self.node, self.left) = (node_of(self.stem, item), 0..blocks);
        Ok(Inode::new(self.node, attributes, blocks, inline))
    }
}
