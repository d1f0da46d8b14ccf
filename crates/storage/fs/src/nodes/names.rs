//! Looking up, creating, linking, unlinking and renaming, for commands and mounts alike.
//!
//! A command finds its folders by following a path, and a mount by what the kernel has looked up.
//! From there on both take these steps. They differ in what they may remove, and in when the blocks
//! of a removed node are freed.

use super::disposal::{Disposal, LastName, Removable};
use super::transaction::Transaction;
use crate::attempt::{Attempt, Fault, Refusal};
use crate::format::NodeId;
use crate::model::{Attributes, Body, Entry, Inode};

/// Where an entry is or will be: the folder that holds it, and its name.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct EntryPlace {
    pub parent: NodeId,
    pub name: Vec<u8>,
}

impl EntryPlace {
    pub fn new(parent: NodeId, name: &[u8]) -> Self {
        Self { parent, name: name.to_vec() }
    }
}

/// A node with the place of its own entry. That entry repeats the node's attributes, so it has to
/// be rewritten whenever they change.
#[derive(Clone)]
pub(crate) struct PlacedNode {
    pub node: NodeId,
    /// This is `None` for the root, and if the caller does not know the place.
    pub place: Option<EntryPlace>,
}

impl PlacedNode {
    pub const ROOT: Self = Self { node: NodeId::ROOT, place: None };

    /// Returns `node` as the child of this folder that has this name.
    pub fn child(&self, name: &[u8], node: NodeId) -> Self {
        Self { node, place: Some(EntryPlace::new(self.node, name)) }
    }

    pub fn name<'a>(&'a self, name: &'a [u8]) -> NameInFolder<'a> {
        NameInFolder { folder: self, name }
    }
}

/// A name in a folder, which need not exist yet.
#[derive(Clone, Copy)]
pub(crate) struct NameInFolder<'a> {
    pub folder: &'a PlacedNode,
    pub name: &'a [u8],
}

impl Transaction<'_> {
    pub fn lookup(&mut self, at: NameInFolder<'_>) -> Attempt<Option<Entry>> {
        let folder = self.living(at.folder.node)?;
        if !folder.attributes.is_folder() {
            return Err(Refusal::NotFolder.into());
        }
        self.find_entry(&folder, at.name)
    }

    /// Returns the entry that `at` has to have.
    pub fn existing(&mut self, at: NameInFolder<'_>) -> Attempt<Entry> {
        Ok(self.lookup(at)?.ok_or(Refusal::NotFound)?)
    }

    pub fn check_free(&mut self, at: NameInFolder<'_>) -> Attempt<()> {
        self.lookup(at)?.map_or(Ok(()), |_| Err(Refusal::Exists.into()))
    }

    /// Makes a node under a name that is free. Only a node with POSIX attributes takes `content`.
    pub fn create(
        &mut self,
        at: NameInFolder<'_>,
        attributes: Attributes,
        content: &[u8],
    ) -> Attempt<Inode> {
        self.check_free(at)?;
        let mut inode = Inode::empty_folder(self.new_node(), attributes);
        inode.extension.parent = at.folder.node;
        if !attributes.is_folder() {
            self.set_body(&mut inode, Body::Inline(content.to_vec()));
        }
        self.store(&inode);
        self.link(at, inode.node, inode.attributes)?;
        Ok(inode)
    }

    /// Makes `at` name a node, in place of whatever it named. It counts no links: the node is new,
    /// or the caller counts them.
    pub fn link(
        &mut self,
        at: NameInFolder<'_>,
        node: NodeId,
        attributes: Attributes,
    ) -> Attempt<()> {
        self.set_name(at, Some(Entry::new(at.name, node, attributes)))
    }

    /// Gives a node that is no folder one more name, which has to be free.
    pub fn hard_link(&mut self, placed: &PlacedNode, at: NameInFolder<'_>) -> Attempt<Inode> {
        self.check_free(at)?;
        let mut inode = self.upgraded(placed)?;
        let was_linked = inode.attributes.is_linked();
        if inode.attributes.is_folder() {
            return Err(Refusal::IsFolder.into());
        }
        inode.attributes = inode.attributes.changed();
        let posix = inode.attributes.posix.as_mut().filter(|posix| posix.links > 0);
        let posix = posix.ok_or(Refusal::NotFound)?;
        posix.links += 1;
        posix.is_linked = true;
        // Once the old name is removed, this was a move that a walk could miss.
        self.superblock.renames += 1;
        self.store(&inode);
        if !was_linked {
            // The first entry has to say that it no longer repeats the inode's attributes.
            self.update_entry(placed, &inode)?;
        }
        self.link(at, inode.node, inode.attributes).map(|()| inode)
    }

    pub fn unlink(
        &mut self,
        at: NameInFolder<'_>,
        removable: Removable,
        disposal: Disposal,
    ) -> Attempt<LastName> {
        let entry = self.existing(at)?;
        let last_name = self.release(&entry, removable, disposal)?;
        self.set_name(at, None)?;
        Ok(last_name)
    }

    /// Moves a node, and returns whether a node that it replaces has lost its last name. The caller
    /// makes sure that no folder moves into itself.
    pub fn rename(
        &mut self,
        from: NameInFolder<'_>,
        to: NameInFolder<'_>,
        replaceable: Removable,
        disposal: Disposal,
    ) -> Attempt<LastName> {
        let source = self.existing(from)?;
        let last_name = match self.lookup(to)? {
            Some(target) => self.release(&target, replaceable, disposal)?,
            None => LastName::Kept,
        };
        self.set_name(from, None)?;
        self.link_moved(&source, from, to)?;
        Ok(last_name)
    }

    /// Swaps the nodes of two names. The caller makes sure that neither lies inside the other.
    pub fn exchange(&mut self, one: NameInFolder<'_>, other: NameInFolder<'_>) -> Attempt<()> {
        let first = self.existing(one)?;
        let second = self.existing(other)?;
        self.link_moved(&first, one, other)?;
        self.link_moved(&second, other, one)
    }

    fn link_moved(
        &mut self,
        moved: &Entry,
        from: NameInFolder<'_>,
        to: NameInFolder<'_>,
    ) -> Attempt<()> {
        let mut attributes = moved.attributes;
        // An inode of version 1 does not name its parent, so a command need not touch it.
        // A node without an inode gets one, so that a mount can tell its move from its removal.
        if self.is_mounted() || attributes.posix.is_some() || attributes.extra.has_no_inode {
            let mut inode = self.inode_to_store(moved)?;
            if self.is_mounted() {
                self.upgrade(&mut inode, to.folder.node)?;
                inode.attributes = inode.attributes.changed();
            }
            attributes = inode.attributes;
            inode.extension.parent = to.folder.node;
            self.store(&inode);
        }
        // A walk reads each folder as of one moment, so it cannot miss a file that stays in its
        // folder.
        let may_hide = attributes.is_folder() || from.folder.node != to.folder.node;
        self.superblock.renames += u64::from(may_hide);
        self.superblock.detachments += u64::from(attributes.is_folder());
        self.link(to, moved.node, attributes)
    }

    /// Adds, replaces or removes an entry, and brings the folder's attributes up to date.
    pub fn set_name(&mut self, at: NameInFolder<'_>, entry: Option<Entry>) -> Attempt<()> {
        let mut folder = self.living(at.folder.node)?;
        let subfolders = |entry: Option<&Entry>| {
            u32::from(entry.is_some_and(|entry| entry.attributes.is_folder()))
        };
        let before = subfolders(self.find_entry(&folder, at.name)?.as_ref());
        folder.attributes = folder.attributes.touched();
        if let Some(posix) = folder.attributes.posix.as_mut().filter(|posix| posix.links > 0) {
            posix.links = posix.links + subfolders(entry.as_ref()) - before;
        }
        self.set_entry(&mut folder, at.name, entry)?;
        self.save(at.folder, &folder)
    }

    /// Writes an inode, and the entry that repeats its attributes.
    pub fn save(&mut self, placed: &PlacedNode, inode: &Inode) -> Attempt<()> {
        self.store(inode);
        if inode.node == NodeId::ROOT || inode.attributes.is_linked() {
            return Ok(());
        }
        self.update_entry(placed, inode)
    }

    fn update_entry(&mut self, placed: &PlacedNode, inode: &Inode) -> Attempt<()> {
        let EntryPlace { parent, name } =
            placed.place.as_ref().ok_or_else(|| self.node_is_gone())?;
        let mut folder = self.inode(*parent)?;
        let entry = self.find_entry(&folder, name)?;
        entry.filter(|entry| entry.node == inode.node).ok_or(Fault::Changed)?;
        self.set_entry(&mut folder, name, Some(inode.entry(name)))
    }

    /// Returns a node's inode in version 2, which is the one that a mount changes.
    pub fn upgraded(&mut self, placed: &PlacedNode) -> Attempt<Inode> {
        let mut inode = self.living(placed.node)?;
        let place = placed.place.as_ref().ok_or_else(|| self.node_is_gone())?;
        self.upgrade(&mut inode, place.parent)?;
        // Whatever the caller changes, the other names of the group will not have it.
        inode.attributes.extra.link = None;
        Ok(inode)
    }
}
