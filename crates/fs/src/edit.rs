//! Changing names: linking, making folders, removing and renaming.

use veilram_base::{Error, ErrorKind, Result};

use crate::attributes::{Attributes, Kind};
use crate::format::{Entry, Inode, Node, Orphan, Page};
use crate::transaction::Transaction;
use crate::{Attempt, Existing, FileSystem, VaultPath};

const FOLDERS_AT_ONCE: usize = 16;

impl Transaction<'_> {
    /// The folder at `names`, or `None` if it or one above it is missing.
    fn folder(&mut self, names: &[Vec<u8>]) -> Attempt<Option<Inode>> {
        let mut folder = self.inode(Node::ROOT)?;
        for (depth, name) in names.iter().enumerate() {
            let Some(entry) = self.find_entry(&folder, name)? else { return Ok(None) };
            if entry.attributes.kind != Kind::Folder {
                let path = VaultPath::from_names(&names[..=depth]);
                return Err(Error::invalid(format!("{path} is not a folder")).into());
            }
            folder = self.inode(entry.node)?;
        }
        Ok(Some(folder))
    }

    fn existing_folder(&mut self, names: &[Vec<u8>]) -> Attempt<Inode> {
        Ok(self.folder(names)?.ok_or_else(|| VaultPath::from_names(names).missing())?)
    }

    pub fn lookup(&mut self, path: &VaultPath) -> Attempt<Option<Entry>> {
        let (above, name) = path.split()?;
        self.folder(above)?.map_or(Ok(None), |folder| self.find_entry(&folder, name))
    }

    /// Makes `path` name this node, or nothing. Its folder exists.
    fn bind(&mut self, path: &VaultPath, target: Option<(Node, Attributes)>) -> Attempt<()> {
        let (above, name) = path.split()?;
        let mut folder = self.existing_folder(above)?;
        let entry =
            target.map(|(node, attributes)| Entry { name: name.to_vec(), node, attributes });
        self.bind_name(&mut folder, name, entry)?;
        self.set_folder_attributes(above, folder.attributes)
    }

    /// Sets the mode and the time in the inode, and in the entry that repeats them.
    pub fn set_folder_attributes(
        &mut self,
        names: &[Vec<u8>],
        attributes: Attributes,
    ) -> Attempt<()> {
        let mut folder = self.existing_folder(names)?;
        folder.attributes = Attributes { posix: folder.attributes.posix, ..attributes }.changed();
        self.store(&folder);
        let Some((name, above)) = names.split_last() else { return Ok(()) };
        let mut parent = self.existing_folder(above)?;
        self.set_entry(&mut parent, name, Some(folder.entry(name)))
    }

    fn make_folder(&mut self, path: &VaultPath) -> Attempt<()> {
        let inode = Inode::empty_folder(self.new_node(), Attributes::new(Kind::Folder, 0));
        self.store(&inode);
        self.bind(path, Some((inode.node, inode.attributes)))
    }

    /// Counts that a linked node loses a name, and says whether it was the last. From then on the
    /// node is an ordinary one again, which its parent does not name.
    pub fn drop_link(&mut self, inode: &mut Inode) -> bool {
        inode.attributes = inode.attributes.changed();
        let Some(posix) = &mut inode.attributes.posix else { return true };
        posix.links = posix.links.saturating_sub(1);
        posix.is_linked = posix.links > 0;
        self.store(inode);
        !inode.attributes.is_linked()
    }

    /// For an entry that is about to go.
    fn orphan(&mut self, entry: &Entry) -> Attempt<()> {
        if entry.attributes.is_linked() {
            let mut inode = self.inode(entry.node)?;
            if !self.drop_link(&mut inode) {
                return Ok(());
            }
        }
        self.superblock.detachments += u64::from(entry.attributes.kind == Kind::Folder);
        Ok(self.add_orphan(Orphan::Tree(entry.node))?)
    }

    fn make_folders(&mut self, names: &[Vec<u8>]) -> Attempt<()> {
        if self.folder(names)?.is_none() {
            for depth in 1..=names.len() {
                if self.folder(&names[..depth])?.is_none() {
                    self.make_folder(&VaultPath::from_names(&names[..depth]))?;
                }
            }
        }
        Ok(())
    }

    /// What is at `path` now, if that may be replaced.
    pub fn replaced(&mut self, path: &VaultPath, existing: Existing) -> Attempt<Option<Entry>> {
        match self.lookup(path)? {
            Some(old) if old.attributes.kind == Kind::Folder && existing != Existing::Replace => {
                Err(path.taken_by_folder().into())
            }
            Some(_) if existing == Existing::Refuse => {
                Err(path.taken("; --force replaces it").into())
            }
            found => Ok(found),
        }
    }

    /// Puts a node at `path`, with any folders that are missing above it.
    pub fn link(
        &mut self,
        path: &VaultPath,
        node: Node,
        attributes: Attributes,
        existing: Existing,
    ) -> Attempt<()> {
        if let Some(old) = self.replaced(path, existing)? {
            self.orphan(&old)?;
        }
        self.make_folders(path.split()?.0)?;
        self.bind(path, Some((node, attributes)))
    }
}

impl FileSystem {
    /// One transaction, and then a sweep if that is needed. Dead puts may hold the room that it
    /// lacks, so it gets a second try after a sweep.
    pub(crate) fn edit(
        &self,
        mut act: impl FnMut(&mut Transaction<'_>) -> Attempt<()>,
    ) -> Result<()> {
        let ((), has_orphans) = match self.change(&mut act) {
            Err(error) if error.kind() == ErrorKind::Full => {
                self.sweep().and_then(|()| self.change(act))
            }
            outcome => outcome,
        }?;
        if has_orphans { self.sweep() } else { Ok(()) }
    }

    /// Makes the upper folders of a deep path, so that the rest fit into one transaction.
    pub(crate) fn make_way(&self, path: &VaultPath) -> Result<()> {
        (FOLDERS_AT_ONCE..path.names().len()).step_by(FOLDERS_AT_ONCE).try_for_each(|depth| {
            self.edit(|transaction| transaction.make_folders(&path.names()[..depth]))
        })
    }

    /// Makes a folder. With `parents`, also those above it, and one that exists is no error.
    pub fn make_folder(&self, path: &VaultPath, parents: bool) -> Result<()> {
        if parents {
            self.make_way(path)?;
        }
        self.edit(|transaction| {
            if parents {
                transaction.make_folders(path.names())
            } else if path.name().is_none() || transaction.lookup(path)?.is_some() {
                Err(path.taken("").into())
            } else {
                transaction.make_folder(path)
            }
        })
    }

    /// Removes a file, a link or an empty folder, or with `recursive` any folder.
    pub fn remove(&self, path: &VaultPath, recursive: bool) -> Result<()> {
        self.edit(|transaction| {
            let entry = transaction.lookup(path)?.ok_or_else(|| path.missing())?;
            if entry.attributes.kind == Kind::Folder && !recursive {
                let top = Page::decode(&transaction.inode(entry.node)?.inline)?;
                if !top.is_empty() {
                    return Err(
                        Error::invalid(format!("{path} is not empty; -r removes it all")).into()
                    );
                }
            }
            transaction.orphan(&entry)?;
            transaction.bind(path, None)
        })
    }

    /// Gives `from` the name `to`.
    pub fn rename(&self, from: &VaultPath, to: &VaultPath, existing: Existing) -> Result<()> {
        self.edit(|transaction| {
            let entry = transaction.lookup(from)?.ok_or_else(|| from.missing())?;
            if to.names().starts_with(from.names()) || from.names().starts_with(to.names()) {
                return Err(Error::invalid(format!(
                    "cannot move {from} to {to}: one holds the other"
                ))
                .into());
            }
            let parent = transaction.existing_folder(to.split()?.0)?.node;
            to.check_fits(entry.attributes.kind)?;
            transaction.superblock.renames += 1;
            transaction.superblock.detachments += u64::from(entry.attributes.kind == Kind::Folder);
            if entry.attributes.posix.is_some() {
                let mut inode = transaction.inode(entry.node)?;
                inode.whereabouts.parent = parent;
                transaction.store(&inode);
            }
            transaction.bind(from, None)?;
            transaction.link(to, entry.node, entry.attributes, existing)
        })
    }
}
