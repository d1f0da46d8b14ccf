//! Deciding what a `put` has to write, and producing those blocks.

use std::collections::HashMap;

use veilram_base::{Error, Result};
use veilram_vault::BlockId;

use crate::attributes::{Attributes, Kind};
use crate::directory::build;
use crate::format::{Entry, Inode, Layout, Node, Stem};
use crate::source::{Content, Source};
use crate::walk::{Found, Walker};
use crate::{Attempt, Stop, Totals, VaultPath};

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
}

impl Plan {
    pub fn whole(path: &VaultPath) -> Self {
        Self { units: vec![Unit { path: path.clone(), item: 0 }], ..Self::default() }
    }

    /// Only what is new, or differs in kind, size, mode or time.
    pub fn differences(
        walker: &mut Walker<'_>,
        source: &Source<'_>,
        path: &VaultPath,
    ) -> Attempt<Self> {
        let mut plan = Self::default();
        let mut stack = vec![(Unit { path: path.clone(), item: 0 }, walker.lookup(path)?)];
        while let Some((unit, stored)) = stack.pop() {
            let attributes = source.items[unit.item].attributes;
            match stored {
                Some(stored) if stored.attributes.kind == Kind::Folder => {
                    if attributes.kind != Kind::Folder {
                        return Err(unit.path.taken_by_folder().into());
                    }
                    let inode =
                        walker.inodes(&[stored.node])?.pop().flatten().ok_or(Stop::Changed)?;
                    let mut present: HashMap<_, _> =
                        (walker.entries(&inode, &stored.path)?.into_iter())
                            .map(|Entry { name, node, attributes }| {
                                (name, Found { node, attributes, ..stored.clone() })
                            })
                            .collect();
                    let mut may_change = attributes != stored.attributes.plain();
                    for item in source.children(unit.item) {
                        let (child, found) =
                            (&source.items[item], present.remove(&source.items[item].name));
                        may_change |= found
                            .as_ref()
                            .is_none_or(|found| found.attributes.plain() != child.attributes);
                        stack.push((Unit { path: unit.path.join(&child.name), item }, found));
                    }
                    plan.retouched.extend(may_change.then_some(unit));
                }
                Some(stored) if stored.attributes.plain() == attributes => {}
                stored => {
                    plan.units.push(unit);
                    plan.replaced.extend(stored);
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
