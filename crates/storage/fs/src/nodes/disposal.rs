//! What becomes of a node when one of its names is removed or replaced.

use veilram_error::Result;

use super::transaction::Transaction;
use crate::attempt::{Attempt, Fault, Refusal};
use crate::format::{Kind, NodeId};
use crate::model::{Attributes, Entry, Inode, NodeRange, Orphan, Page};

/// What an operation may remove or replace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Removable {
    Nothing,
    NonFolder,
    EmptyFolder,
    NonFolderOrEmptyFolder,
    Anything,
}

/// What becomes of a node that loses its last name.
#[derive(Clone, Copy)]
pub(crate) enum Disposal {
    /// It goes on the orphan list, and a padded sweep frees it. This is what commands do.
    Sweep,
    /// It goes into this private folder, which is made on first use and swept as a whole. An update
    /// does this, since it may replace more files than the orphan list can hold.
    Trash(NodeId),
    /// It is freed in the same transaction if it is small. A folder has to be empty.
    Free,
    /// It stays usable in this private folder of a mount, since a program has it open.
    KeepOpen(NodeId),
}

/// Whether a node has lost its last name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LastName {
    Kept,
    Lost,
}

impl Transaction<'_> {
    /// Deals with the node of an entry that is about to be removed or replaced.
    pub fn release(
        &mut self,
        entry: &Entry,
        removable: Removable,
        disposal: Disposal,
    ) -> Attempt<LastName> {
        let has_inode = !entry.attributes.extra.has_no_inode;
        if has_inode && matches!(disposal, Disposal::Free | Disposal::KeepOpen(_)) {
            // These rewrite the inode. It is read first, so that a refusal reads it too.
            self.inode(entry.node)?;
        }
        self.check_removable(entry, removable)?;
        let mut attributes = entry.attributes;
        if attributes.is_linked() {
            let mut inode = self.inode(entry.node)?;
            if self.drop_link(&mut inode) == LastName::Kept {
                return Ok(LastName::Kept);
            }
            attributes = inode.attributes;
        }
        self.dispose(entry.node, attributes, disposal)?;
        Ok(LastName::Lost)
    }

    pub fn check_removable(&mut self, entry: &Entry, removable: Removable) -> Attempt<()> {
        let refusal = match (removable, entry.attributes.is_folder()) {
            (Removable::Nothing, _) => Refusal::Exists,
            (Removable::NonFolder, true) => Refusal::IsFolder,
            (Removable::EmptyFolder, false) => Refusal::NotFolder,
            (Removable::EmptyFolder | Removable::NonFolderOrEmptyFolder, true)
                if !Page::decode(&self.inode_of(entry)?.inline, entry.node)?.is_empty() =>
            {
                Refusal::NotEmpty
            }
            _ => return Ok(()),
        };
        Err(refusal.into())
    }

    /// Counts that a node with hard links loses a name. With its last name it becomes an ordinary
    /// node again, which its parent does not name.
    pub fn drop_link(&mut self, inode: &mut Inode) -> LastName {
        inode.attributes = inode.attributes.changed();
        let Some(posix) = &mut inode.attributes.posix else { return LastName::Lost };
        posix.links = posix.links.saturating_sub(1);
        posix.is_linked = posix.links > 0;
        self.store(inode);
        if inode.attributes.is_linked() { LastName::Kept } else { LastName::Lost }
    }

    /// Gets rid of a node that has no name.
    pub fn dispose(
        &mut self,
        node: NodeId,
        attributes: Attributes,
        disposal: Disposal,
    ) -> Attempt<()> {
        let has_inode = !attributes.extra.has_no_inode;
        let collections = &mut self.superblock.collections;
        collections.is_due |= collections.has_loose_blobs
            && (attributes.is_folder() || attributes.blobs().any(|blob| blob.is_shared));
        match disposal {
            Disposal::Sweep => {
                self.superblock.detachments += u64::from(attributes.is_folder());
                let orphans = match has_inode {
                    true => vec![Orphan::Tree(node)],
                    // An empty file is swept too, or it would stand out from its class.
                    false => [attributes.extra.content, attributes.extra.xattrs]
                        .into_iter()
                        .flatten()
                        .filter(|blob| !blob.is_shared)
                        .map(Orphan::Blob)
                        .collect(),
                };
                Ok(orphans.into_iter().try_for_each(|orphan| self.add_orphan(orphan))?)
            }
            Disposal::Trash(trash) => {
                self.superblock.detachments += u64::from(attributes.is_folder());
                let mut trash = self.open_trash(trash)?;
                self.add_unlinked(&mut trash, node, attributes)
            }
            Disposal::Free | Disposal::KeepOpen(_) if attributes.is_folder() => {
                self.write(node.inode_id(), None);
                attributes.own_blobs().try_for_each(|blob| self.free_blob(blob))
            }
            Disposal::Free if has_inode => self.inode(node).and_then(|inode| self.free(&inode)),
            Disposal::Free => attributes.own_blobs().try_for_each(|blob| self.free_blob(blob)),
            Disposal::KeepOpen(folder) => {
                self.keep_open(&Entry::new(&[], node, attributes), folder)
            }
        }
    }

    fn open_trash(&mut self, trash: NodeId) -> Attempt<Inode> {
        if let Some(inode) = self.try_inode(trash)? {
            self.superblock.staged(trash.prefix)?.renew();
            return Ok(inode);
        }
        Ok(self.new_private_folder(trash)?)
    }

    /// Takes a lease on a new private folder, and returns its inode for the caller to store.
    pub fn new_private_folder(&mut self, node: NodeId) -> Result<Inode> {
        self.add_orphan(Orphan::PrivateFolder(NodeRange::new(node.prefix, 1)))?;
        Ok(Inode::empty_folder(node, Attributes::new(Kind::Folder, 0)))
    }

    fn keep_open(&mut self, entry: &Entry, folder: NodeId) -> Attempt<()> {
        let mut inode = self.inode_to_store(entry)?;
        self.superblock.lease(folder.prefix).ok_or(Fault::Changed)?;
        self.upgrade(&mut inode, folder)?;
        inode.attributes = inode.attributes.changed();
        inode.attributes.posix.iter_mut().for_each(|posix| posix.links = 0);
        inode.extension.parent = folder;
        self.store(&inode);
        let mut folder = self.inode(folder)?;
        self.add_unlinked(&mut folder, inode.node, inode.attributes)
    }

    fn add_unlinked(
        &mut self,
        folder: &mut Inode,
        node: NodeId,
        attributes: Attributes,
    ) -> Attempt<()> {
        let name = node.unlinked_name();
        self.set_entry(folder, &name, Some(Entry::new(&name, node, attributes)))
    }
}
