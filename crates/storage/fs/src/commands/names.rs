//! Making folders, removing and renaming, by path.

use veilram_error::{Error, Result};

use super::file_system::FileSystem;
use super::options::Existing;
use super::resolve::Reached;
use crate::attempt::{Fault, Refusal};
use crate::nodes::{Disposal, PlacedNode, Removable};
use crate::padding::{BatchSeries, NAME_COMMIT};
use crate::path::VaultPath;

/// The most folders that one transaction makes on the way to a deep path.
const FOLDERS_AT_ONCE: usize = 16;
/// A path of up to this many names is made in one transaction. A class of depth ends here.
const SHALLOW: usize = 14;

/// How far [`FileSystem::make_way`] has come.
struct WayMade {
    /// The path, spelled as it is stored.
    path: VaultPath,
    /// The parent of the deepest folder. Making the next folder rewrites an entry in it.
    resume_at: Reached,
    /// The superblock's count of detached folders, which shows whether `resume_at` still holds.
    detachments: u64,
}

impl FileSystem {
    /// Makes a folder. With `parents`, it also makes those above, and one that exists is no error.
    pub fn make_folder(&self, path: &VaultPath, parents: bool) -> Result<()> {
        if parents {
            self.make_way(path)?;
        }
        self.edit(self.name_change(path)?, |transaction| {
            let path = &transaction.existing_path(path)?;
            if parents {
                return transaction.make_folders(Reached::ROOT, path.names(), usize::MAX).map(drop);
            }
            if path.name().is_none() || transaction.lookup_path(path)?.is_some() {
                return Err(path.taken("").into());
            }
            let (above, name) = path.split()?;
            let folder = transaction.existing_folder(above)?;
            transaction.make_folder(folder.name(name)).map(drop)
        })
    }

    /// Removes a name, and returns whether it may have had blobs of forgotten snapshots.
    pub(crate) fn unlink(&self, path: &VaultPath, recursive: bool) -> Result<bool> {
        let removable =
            if recursive { Removable::Anything } else { Removable::NonFolderOrEmptyFolder };
        self.edit(self.name_change(path)?, |transaction| {
            let path = &transaction.existing_path(path)?;
            let attributes =
                transaction.lookup_path(path)?.ok_or_else(|| path.missing())?.attributes;
            let may_have_shared =
                attributes.is_folder() || attributes.blobs().any(|blob| blob.is_shared);
            let (above, name) = path.split()?;
            let folder = transaction.existing_folder(above)?;
            match transaction.unlink(folder.name(name), removable, Disposal::Sweep) {
                Err(Fault::Refused(Refusal::NotEmpty)) => Err(path.not_empty().into()),
                unlinked => unlinked
                    .map(|_| may_have_shared && transaction.superblock.collections.has_loose_blobs),
            }
        })
    }

    /// Gives `from` the name `to`.
    pub fn rename(&self, from: &VaultPath, to: &VaultPath, existing: Existing) -> Result<()> {
        let depth = from.names().len() + to.names().len();
        self.edit(
            BatchSeries::transaction(depth, 1, 2 * NAME_COMMIT, self.volume.limits()?),
            |transaction| {
                let from = &transaction.existing_path(from)?;
                let to = &transaction.target_path(to)?;
                let entry = transaction.lookup_path(from)?.ok_or_else(|| from.missing())?;
                if to.names().starts_with(from.names()) || from.names().starts_with(to.names()) {
                    let message = format!("cannot move {from} to {to}: one holds the other");
                    return Err(Error::invalid(message).into());
                }
                let (old_above, old_name) = from.split()?;
                let (new_above, new_name) = to.split()?;
                let old_folder = transaction.existing_folder(old_above)?;
                let new_folder = transaction.existing_folder(new_above)?;
                to.check_fits(entry.attributes.kind)?;
                if entry.attributes.posix.is_some() {
                    // The move rewrites this inode. It is read first, so that a refusal reads it
                    // too.
                    transaction.inode(entry.node)?;
                }
                transaction.replaced(to, existing)?;
                let replaceable = existing.replaceable();
                transaction
                    .rename(
                        old_folder.name(old_name),
                        new_folder.name(new_name),
                        replaceable,
                        Disposal::Sweep,
                    )
                    .map(drop)
            },
        )
    }

    /// Returns the padding of a transaction that adds or removes the last name of `path`.
    fn name_change(&self, path: &VaultPath) -> Result<BatchSeries> {
        Ok(BatchSeries::transaction(path.names().len(), 1, NAME_COMMIT, self.volume.limits()?))
    }

    /// Makes the folders above a deep path, which would not all fit into one transaction. Each
    /// transaction but the first starts where the last one ended, unless a folder has moved since.
    pub(crate) fn make_way(&self, path: &VaultPath) -> Result<()> {
        let limits = self.volume.limits()?;
        if path.names().len() <= SHALLOW {
            return Ok(());
        }
        let above = path.names().len() - 1;
        let mut made: Option<WayMade> = None;
        while made.as_ref().is_none_or(|made| made.resume_at.depth + 1 < above) {
            let depth = if made.is_some() { 2 } else { above };
            let series =
                BatchSeries::transaction(depth, 1, NAME_COMMIT + FOLDERS_AT_ONCE as u64, limits);
            made = Some(self.edit(series, |transaction| {
                let detachments = transaction.superblock.detachments;
                // A second run starts at the root, since the folder to resume at may be what
                // changed.
                let (path, start) = match made.take().filter(|made| made.detachments == detachments)
                {
                    Some(made) => (made.path, made.resume_at),
                    None => (transaction.target_path(path)?, Reached::ROOT),
                };
                let deepest =
                    transaction.make_folders(start, &path.names()[..above], FOLDERS_AT_ONCE)?;
                let node = deepest.folder.place.ok_or(Fault::Changed)?.parent;
                let resume_at =
                    Reached { folder: PlacedNode { node, place: None }, depth: deepest.depth - 1 };
                Ok(WayMade { path, resume_at, detachments })
            })?);
        }
        Ok(())
    }
}
