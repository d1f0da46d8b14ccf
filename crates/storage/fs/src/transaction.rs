//! A change of the tree as one atomic update, which needs no lock, so that a process that dies
//! leaves none behind.
//!
//! A transaction is first worked out on blocks as they were read. It commits if the superblock and
//! all that it rewrites are still the same. That covers the pages that it only read, since every
//! change in a folder rewrites the folder's inode, and every move of a folder the superblock.
//!
//! A *thorough* transaction also brings those pages into its update. If anything differs, it is
//! worked out again inside the update, so that busy neighbours cannot starve it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use veilram_error::{Error, ErrorKind, Result};
use veilram_vault::{Batch, BlockId, Vault};

use crate::accesses::Accesses;
use crate::format::{Inode, Layout, Node, Orphan, Stem, Superblock, superblock_id};
use crate::padding::Series;
use crate::patch::Patch;
use crate::walk::empty_root;
use crate::{Attempt, FileSystem, Stop, retry};

const ATTEMPTS: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    /// Goes by paths from the root.
    Plain,
    Thorough,
    /// Thorough, goes by nodes, and reads through the cache.
    Mounted,
}

#[derive(Clone)]
pub(crate) enum Write {
    Set(Option<Vec<u8>>),
    Patch(Arc<Patch>),
    /// Shortens the block, if it is there.
    Cut(usize),
}

pub(crate) struct Transaction<'a> {
    /// `None` inside the update.
    source: Option<(&'a Vault, &'a Accesses<'a>)>,
    style: Style,
    pub layout: Layout,
    pub superblock: Superblock,
    found_superblock: Superblock,
    found: HashMap<BlockId, Option<Vec<u8>>>,
    writes: BTreeMap<BlockId, Write>,
    /// Those of the writes that are worth caching.
    metadata: Vec<BlockId>,
    /// New nodes get the same names when it is worked out again.
    next_stem: Stem,
    /// A folder at which paths start in place of the root, with its depth. All lead through it.
    pub anchor: (usize, Node),
    /// The folder that takes what this transaction unlinks, in place of the orphan list.
    pub trash: Option<Node>,
}

impl FileSystem {
    /// Runs `act` until its changes commit. Also says whether a sweep may then find work.
    /// Only its first run may use the vault.
    pub(crate) fn change<T>(
        &self,
        act: impl FnMut(&mut Transaction<'_>) -> Attempt<T>,
    ) -> Result<(T, bool)> {
        self.change_within(&self.accesses()?, act)
    }

    /// [`Self::change`], padded to `series`.
    pub(crate) fn padded_change<T>(
        &self,
        series: Series,
        act: impl FnMut(&mut Transaction<'_>) -> Attempt<T>,
    ) -> Result<(T, bool)> {
        let accesses = self.accesses()?;
        accesses.begin(series)?;
        accesses.finish_with(self.change_within(&accesses, act))
    }

    /// [`Self::change`], as a part of a longer operation.
    pub(crate) fn change_within<T>(
        &self,
        accesses: &Accesses<'_>,
        mut act: impl FnMut(&mut Transaction<'_>) -> Attempt<T>,
    ) -> Result<(T, bool)> {
        let (_alone, mut style) = (self.changing.lock(), Style::Plain);
        retry(ATTEMPTS, || {
            let style = std::mem::replace(&mut style, Style::Thorough);
            self.try_change_within(accesses, style, |transaction| {
                let value = act(transaction)?;
                let is_ours = |mut orphan: Orphan| {
                    orphan.lease().is_some_and(|nodes| self.staging.lock().contains(&nodes.stem))
                };
                Ok((value, !transaction.superblock.orphans.iter().copied().all(is_ours)))
            })
        })
    }

    pub(crate) fn try_change<T>(
        &self,
        style: Style,
        act: impl FnMut(&mut Transaction<'_>) -> Attempt<T>,
    ) -> Attempt<T> {
        self.try_change_within(&self.accesses()?, style, act)
    }

    fn try_change_within<T>(
        &self,
        accesses: &Accesses<'_>,
        style: Style,
        mut act: impl FnMut(&mut Transaction<'_>) -> Attempt<T>,
    ) -> Attempt<T> {
        let (vault, layout, stem) = (&*self.vault, self.layout()?, self.vault.entropy().bytes());
        let first = [superblock_id(), Node::ROOT.inode_id()];
        let first = &first[..if style == Style::Mounted { 1 } else { 2 }];
        let found = first.iter().copied().zip(fetch((vault, accesses), style, first)?).collect();
        let mut plan = Transaction::over(found, Some((vault, accesses)), style, layout, stem)?;
        let value = match act(&mut plan) {
            // It may have failed over half of somebody else's change.
            Err(Stop::Failed(_) | Stop::Refused(_)) if plan.is_stale(vault, accesses)? => {
                Err(Stop::Changed)
            }
            outcome => outcome,
        }?;
        if plan.writes.is_empty() && plan.superblock == plan.found_superblock {
            return Ok(value);
        }

        let mut ids: Vec<_> =
            [superblock_id()].into_iter().chain(plan.writes.keys().copied()).collect();
        let only_read: Vec<_> = plan.found.keys().copied().filter(|id| !ids.contains(id)).collect();
        let is_thorough =
            style != Style::Plain && ids.len() + only_read.len() <= vault.room()?.0 as usize;
        ids.extend(only_read.into_iter().filter(|_| is_thorough));
        if style == Style::Mounted {
            vault.keep(&plan.metadata)?;
        }
        let places: HashMap<_, _> = ids.iter().copied().zip(0..).collect();
        let again = accesses.commit(&ids, |batch| {
            let now = |id: &BlockId| places.get(id).map(|&place| batch.get(place));
            if plan.found.iter().all(|(id, was)| now(id).is_none_or(|now| now == was.as_deref())) {
                return Ok(plan.apply(batch, &places).map(|()| None));
            }
            if !is_thorough {
                return Ok(Err(Stop::Changed));
            }
            let found = plan.found.keys().map(|id| (*id, now(id).flatten().map(<[u8]>::to_vec)));
            let mut again = Transaction::over(found.collect(), None, style, layout, stem)?;
            Ok(act(&mut again).and_then(|value| again.apply(batch, &places).map(|()| Some(value))))
        })??;
        Ok(again.unwrap_or(value))
    }
}

fn fetch(
    (vault, accesses): (&Vault, &Accesses<'_>),
    style: Style,
    ids: &[BlockId],
) -> Result<Vec<Option<Vec<u8>>>> {
    match style {
        Style::Mounted => vault.read_kept(ids),
        Style::Plain | Style::Thorough => accesses.read(ids),
    }
}

impl<'a> Transaction<'a> {
    fn over(
        found: HashMap<BlockId, Option<Vec<u8>>>,
        source: Option<(&'a Vault, &'a Accesses<'a>)>,
        style: Style,
        layout: Layout,
        next_stem: Stem,
    ) -> Result<Self> {
        let superblock = Superblock::decode(found[&superblock_id()].as_deref())?;
        let (found_superblock, writes, metadata) =
            (superblock.clone(), BTreeMap::new(), Vec::new());
        Ok(Self {
            source,
            style,
            layout,
            superblock,
            found_superblock,
            found,
            writes,
            metadata,
            next_stem,
            anchor: (0, Node::ROOT),
            trash: None,
        })
    }

    fn try_read(&mut self, id: BlockId) -> Attempt<Option<Vec<u8>>> {
        if let Some(Write::Set(value)) = self.writes.get(&id) {
            return Ok(value.clone());
        }
        if !self.found.contains_key(&id) {
            let source = self.source.ok_or(Stop::Changed)?;
            self.found.insert(id, fetch(source, self.style, &[id])?.pop().flatten());
        }
        Ok(self.found[&id].clone())
    }

    /// A block that has to be there.
    pub fn read(&mut self, id: BlockId) -> Attempt<Vec<u8>> {
        self.try_read(id)?.ok_or(Stop::Changed)
    }

    /// An inode or a page.
    pub fn write(&mut self, id: BlockId, value: Option<Vec<u8>>) {
        self.metadata.push(id);
        self.writes.insert(id, Write::Set(value));
    }

    /// A block of content, which the transaction does not read.
    pub fn write_content(&mut self, id: BlockId, write: Write) {
        match (self.writes.get_mut(&id), write) {
            (Some(Write::Set(Some(bytes))), Write::Patch(patch)) => patch.apply(bytes),
            (Some(Write::Set(Some(bytes))), Write::Cut(length)) => bytes.truncate(length),
            (_, write) => drop(self.writes.insert(id, write)),
        }
    }

    /// How many blocks it has read or written so far.
    pub fn touched_blocks(&self) -> u64 {
        let only_written = self.writes.keys().filter(|id| !self.found.contains_key(*id));
        (self.found.len() + only_written.count()) as u64
    }

    pub fn try_inode(&mut self, node: Node) -> Attempt<Option<Inode>> {
        let inode =
            self.try_read(node.inode_id())?.map(|bytes| Inode::decode(&bytes)).transpose()?;
        Ok(inode.or_else(|| (node == Node::ROOT).then(empty_root)))
    }

    pub fn inode(&mut self, node: Node) -> Attempt<Inode> {
        self.try_inode(node)?.ok_or(Stop::Changed)
    }

    pub fn store(&mut self, inode: &Inode) {
        self.write(inode.node.inode_id(), Some(inode.encode()));
    }

    pub fn new_node(&mut self) -> Node {
        self.next_stem = veilram_crypto::checksum(&self.next_stem).as_chunks().0[0];
        Node { stem: self.next_stem, number: 0 }
    }

    pub fn add_orphan(&mut self, orphan: Orphan) -> Result<()> {
        if !self.has_orphan_room() {
            return Err(Error::new(
                ErrorKind::Full,
                "too many puts and removals are under way at once; try again",
            ));
        }
        self.superblock.orphans.push(orphan);
        Ok(())
    }

    fn has_orphan_room(&self) -> bool {
        self.superblock.orphans.len() < self.layout.max_orphans()
    }

    /// Whether one more step of an update is likely to fit into the batch of its commit.
    pub fn has_room(&self) -> bool {
        self.writes.len() < 20
    }

    fn is_stale(&self, vault: &Vault, accesses: &Accesses<'_>) -> Result<bool> {
        let ids: Vec<_> = self.found.keys().copied().collect();
        let now = if self.style == Style::Mounted {
            vault.refresh()?;
            vault.read_kept(&ids)?
        } else if ids.len() as u64 <= vault.room()?.0 {
            // This takes the place of the commit, so that a refusal looks like a change.
            accesses.commit(&ids, |batch| {
                Ok((0..ids.len()).map(|at| batch.get(at).map(<[u8]>::to_vec)).collect())
            })?
        } else {
            accesses.read(&ids)?
        };
        Ok(ids.iter().zip(now).any(|(id, now)| self.found[id] != now))
    }

    fn apply(&self, batch: &mut Batch<'_, '_>, places: &HashMap<BlockId, usize>) -> Attempt<()> {
        if !self.writes.keys().all(|id| places.contains_key(id)) {
            return Err(Stop::Changed);
        }
        if self.style != Style::Mounted || self.superblock != self.found_superblock {
            let changes = self.superblock.changes + 1;
            batch.set(0, Superblock { changes, ..self.superblock.clone() }.encode());
        }
        for (id, write) in &self.writes {
            let (place, old) = (places[id], batch.get(places[id]));
            let new = match write {
                Write::Set(value) => value.clone(),
                Write::Cut(length) => old.map(|bytes| bytes[..bytes.len().min(*length)].to_vec()),
                Write::Patch(patch) => {
                    let mut bytes = old.unwrap_or_default().to_vec();
                    patch.apply(&mut bytes);
                    Some(bytes)
                }
            };
            match new {
                Some(bytes) => batch.set(place, bytes),
                None => batch.delete(place),
            }
        }
        Ok(())
    }
}
