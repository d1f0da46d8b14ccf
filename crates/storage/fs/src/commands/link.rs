//! Linking what a put has written into the tree.

use super::options::Existing;
use super::plan::is_newer;
use super::resolve::Reached;
use super::status::Status;
use crate::attempt::Attempt;
use crate::format::NodeId;
use crate::model::Attributes;
use crate::nodes::{Disposal, Transaction};
use crate::path::VaultPath;

impl Transaction<'_> {
    /// Links a node that a put has written, and returns whether it did. If an update finds a newer
    /// file there by now, that file stays, and the new node is disposed of.
    pub(super) fn link_copy(
        &mut self,
        path: &VaultPath,
        node: NodeId,
        attributes: Attributes,
        existing: Existing,
        disposal: Disposal,
    ) -> Attempt<bool> {
        let path = &self.target_path(path)?;
        let replaced = self.replaced(path, existing)?;
        let old = match &replaced {
            Some(old) if old.attributes.is_linked() => {
                Some(Status::of(old.node, self.inode(old.node)?.attributes))
            }
            old => old.as_ref().map(|old| Status::of(old.node, old.attributes)),
        };
        match (existing, old) {
            (Existing::Update, Some(old)) if is_newer(&old.attributes, &attributes) => {
                return self.dispose(node, attributes, disposal).map(|()| false);
            }
            (Existing::ReplaceVersion(version), _)
                if old.is_none_or(|old| old.version != version) =>
            {
                return Err(path.taken(" in another version").into());
            }
            _ => {}
        }
        if let Some(replaced) = replaced {
            self.release(&replaced, existing.replaceable(), disposal)?;
        }
        let (above, name) = path.split()?;
        let folder = self.make_folders(Reached::ROOT, above, usize::MAX)?.folder;
        if attributes.posix.is_some() {
            // A file with holes names its parent, which was not known when it was written.
            let mut inode = self.inode(node)?;
            inode.extension.parent = folder.node;
            self.store(&inode);
        }
        self.link(folder.name(name), node, attributes).map(|()| true)
    }

    /// Fails if `path` is taken by something that may not be replaced.
    pub(super) fn check_target(&mut self, path: &VaultPath, existing: Existing) -> Attempt<()> {
        let path = self.target_path(path)?;
        self.replaced(&path, existing).map(drop)
    }
}
