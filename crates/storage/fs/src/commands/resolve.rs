//! Following paths inside a transaction, to the folders that the operations on nodes take.

use super::options::Existing;
use crate::attempt::{Attempt, Fault};
use crate::format::{Kind, NodeId};
use crate::model::{Attributes, Entry, Inode};
use crate::nodes::{NameInFolder, PlacedNode, Transaction, search_as_typed};
use crate::path::VaultPath;

/// A folder that a path leads through, with the number of names that lead to it.
#[derive(Clone)]
pub(crate) struct Reached {
    pub folder: PlacedNode,
    pub depth: usize,
}

impl Reached {
    pub const ROOT: Self = Self { folder: PlacedNode::ROOT, depth: 0 };
}

impl Transaction<'_> {
    /// Follows `names` on from `at`, and stops before the first that is missing.
    fn descend(&mut self, mut at: Reached, names: &[Vec<u8>]) -> Attempt<Reached> {
        while let Some(name) = names.get(at.depth)
            && let Some(entry) = self.lookup(at.folder.name(name))?
        {
            at = Reached { folder: at.folder.child(name, entry.node), depth: at.depth + 1 };
            if !entry.attributes.is_folder() {
                return Err(VaultPath::from_names(&names[..at.depth]).not_a_folder().into());
            }
            // A folder's inode is read as a step of the path, even if the path ends there.
            self.enter(&entry, names)?;
        }
        Ok(at)
    }

    /// Reads a folder on the path `names`. If it has no inode, the attempt ends, and is made again once
    /// all on that path have one.
    fn enter(&mut self, folder: &Entry, names: &[Vec<u8>]) -> Attempt<Inode> {
        if folder.attributes.extra.has_no_inode {
            self.needs_inodes = Some(names.to_vec());
            return Err(Fault::Changed);
        }
        self.inode(folder.node)
    }

    /// Returns the folder at `names`, or `None` if it or one above it is missing.
    fn folder(&mut self, names: &[Vec<u8>]) -> Attempt<Option<PlacedNode>> {
        let reached = self.descend(Reached::ROOT, names)?;
        Ok((reached.depth == names.len()).then_some(reached.folder))
    }

    pub(super) fn existing_folder(&mut self, names: &[Vec<u8>]) -> Attempt<PlacedNode> {
        Ok(self.folder(names)?.ok_or_else(|| VaultPath::from_names(names).missing())?)
    }

    /// Follows `names` on from `at`, and makes up to `most` of the folders that are missing.
    pub(crate) fn make_folders(
        &mut self,
        at: Reached,
        names: &[Vec<u8>],
        most: usize,
    ) -> Attempt<Reached> {
        let mut at = self.descend(at, names)?;
        for name in names[at.depth..].iter().take(most) {
            let node = self.make_folder(at.folder.name(name))?;
            at = Reached { folder: at.folder.child(name, node), depth: at.depth + 1 };
        }
        Ok(at)
    }

    pub(super) fn make_folder(&mut self, at: NameInFolder<'_>) -> Attempt<NodeId> {
        Ok(self.create(at, Attributes::new(Kind::Folder, 0), &[])?.node)
    }

    pub(crate) fn lookup_path(&mut self, path: &VaultPath) -> Attempt<Option<Entry>> {
        let (above, name) = path.split()?;
        self.folder(above)?.map_or(Ok(None), |folder| self.lookup(folder.name(name)))
    }

    /// Returns what is at `path` now, and fails if that may not be replaced.
    pub(super) fn replaced(
        &mut self,
        path: &VaultPath,
        existing: Existing,
    ) -> Attempt<Option<Entry>> {
        let Some(old) = self.lookup_path(path)? else { return Ok(None) };
        match self.check_removable(&old, existing.replaceable()) {
            Err(Fault::Refused(_)) => Err(path.taken_by(old.attributes.kind).into()),
            checked => checked.map(|()| Some(old)),
        }
    }

    /// Returns `path` with its first `depth` names spelled as they are stored, as far as they
    /// exist.
    fn respell(&mut self, path: &VaultPath, depth: usize) -> Attempt<VaultPath> {
        let mut stored = Vec::new();
        let mut next = Some(Inode::empty_root().entry(&[]));
        for name in &path.names()[..depth] {
            let Some(above) = next else { break };
            let folder = self.inode_of(&above)?;
            let page = |page| self.read_page(above.node, page);
            let Some(entry) = search_as_typed(&folder, name, page)? else { break };
            stored.push(entry.name.clone());
            next = entry.attributes.is_folder().then_some(entry);
        }
        Ok(path.respelled(stored))
    }

    /// Returns the stored spelling of a path that the user typed to name something that exists.
    pub(super) fn existing_path(&mut self, path: &VaultPath) -> Attempt<VaultPath> {
        self.respell(path, path.names().len())
    }

    /// Returns the stored spelling of a path that is to be written. Its last name stays as it is,
    /// so that nothing is replaced that only looks the same.
    pub(crate) fn target_path(&mut self, path: &VaultPath) -> Attempt<VaultPath> {
        self.respell(path, path.split()?.0.len())
    }
}
