//! Changing names: linking, making folders, removing and renaming.

use veilram_error::{Error, ErrorKind, Result};

use crate::attributes::{Attributes, Kind};
use crate::directory::search_as_typed;
use crate::format::{Entry, Inode, Node, Orphan, Page, encode};
use crate::padding::{NAME_COMMIT, Series};
use crate::transaction::Transaction;
use crate::{Attempt, Existing, FileSystem, Stop, VaultPath};

const FOLDERS_AT_ONCE: usize = 16;
/// A path of up to this many names is made in one transaction. A class of depth ends here.
const SHALLOW: usize = 14;

impl Transaction<'_> {
    /// The folder at `names`, or `None` if it or one above it is missing.
    fn folder(&mut self, names: &[Vec<u8>]) -> Attempt<Option<Inode>> {
        if names.len() < self.anchor.0 {
            return Err(Stop::Changed);
        }
        let mut folder = self.inode(self.anchor.1)?;
        for (depth, name) in names.iter().enumerate().skip(self.anchor.0) {
            let Some(entry) = self.find_entry(&folder, name)? else { return Ok(None) };
            if entry.attributes.kind != Kind::Folder {
                let path = VaultPath::from_names(&names[..=depth]);
                return Err(Error::invalid(format!("{path} is not a folder")).into());
            }
            folder = self.inode(entry.node)?;
        }
        Ok(Some(folder))
    }

    /// `path` with its first `depth` names spelled as they are stored, as far as they exist.
    fn respell(&mut self, path: &VaultPath, depth: usize) -> Attempt<VaultPath> {
        let (mut stored, mut node) = (Vec::new(), Some(Node::ROOT));
        for name in &path.names()[..depth] {
            let Some(above) = node else { break };
            let folder = self.inode(above)?;
            let page = |number| self.read(above.block_id(number));
            let Some(entry) = search_as_typed(&folder, name, page)? else { break };
            node = (entry.attributes.kind == Kind::Folder).then_some(entry.node);
            stored.push(entry.name);
        }
        Ok(path.respelled(stored))
    }

    /// The stored spelling of a path that the user typed to name something that exists.
    fn existing_path(&mut self, path: &VaultPath) -> Attempt<VaultPath> {
        self.respell(path, path.names().len())
    }

    /// The stored spelling of a path that is to be written. Its last name stays as it is, so that
    /// nothing is replaced that only looks the same.
    pub fn target_path(&mut self, path: &VaultPath) -> Attempt<VaultPath> {
        self.respell(path, path.split()?.0.len())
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

    /// Leaves the node of an entry that is about to go for a sweep to free.
    pub fn orphan(&mut self, entry: &Entry) -> Attempt<()> {
        let mut attributes = entry.attributes;
        if attributes.is_linked() {
            let mut inode = self.inode(entry.node)?;
            if !self.drop_link(&mut inode) {
                return Ok(());
            }
            attributes = inode.attributes;
        }
        self.superblock.detachments += u64::from(attributes.kind == Kind::Folder);
        let Some(trash) = self.trash else { return Ok(self.add_orphan(Orphan::Tree(entry.node))?) };
        let name = hex::encode(encode(&entry.node)).into_bytes();
        let mut trash = self.open_trash(trash)?;
        self.set_entry(
            &mut trash,
            &name,
            Some(Entry { name: name.clone(), node: entry.node, attributes }),
        )
    }

    /// Makes up to `most` of the folders that are missing on the way down `names`. Returns how many
    /// of the names then exist.
    fn make_folders(&mut self, names: &[Vec<u8>], most: usize) -> Attempt<usize> {
        let (mut depth, mut folder) = (self.anchor.0, self.inode(self.anchor.1)?);
        while let Some(name) = names.get(depth)
            && let Some(entry) = self.find_entry(&folder, name)?
        {
            depth += 1;
            if entry.attributes.kind != Kind::Folder {
                let path = VaultPath::from_names(&names[..depth]);
                return Err(Error::invalid(format!("{path} is not a folder")).into());
            }
            folder = self.inode(entry.node)?;
        }
        let end = names.len().min(depth.saturating_add(most));
        for depth in depth + 1..=end {
            self.make_folder(&VaultPath::from_names(&names[..depth]))?;
        }
        Ok(end)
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
        self.make_folders(path.split()?.0, usize::MAX)?;
        self.bind(path, Some((node, attributes)))
    }
}

impl FileSystem {
    /// One transaction, and then a sweep if that is needed. Dead puts may hold the room that it
    /// lacks, so it gets a second try after a sweep.
    pub(crate) fn edit<T>(
        &self,
        series: Series,
        mut act: impl FnMut(&mut Transaction<'_>) -> Attempt<T>,
    ) -> Result<T> {
        let (value, has_orphans) = match self.padded_change(series, &mut act) {
            Err(error) if error.kind() == ErrorKind::Full => {
                self.sweep().and_then(|()| self.padded_change(series, act))
            }
            outcome => outcome,
        }?;
        if has_orphans {
            self.sweep()?;
        }
        Ok(value)
    }

    fn name_change(&self, path: &VaultPath) -> Result<Series> {
        Ok(Series::transaction(path.names().len(), 1, NAME_COMMIT, self.layout()?))
    }

    /// Makes the folders above a deep path, which would not all fit into one transaction. Each
    /// transaction but the first starts where the last one ended, unless a folder has moved since.
    pub(crate) fn make_way(&self, path: &VaultPath) -> Result<()> {
        let (above, layout) = (path.names().len().saturating_sub(1), self.layout()?);
        let mut reached: Option<(VaultPath, (usize, Node), u64)> = None;
        let mut made = if path.names().len() > SHALLOW { 0 } else { above };
        while made < above {
            let depth = if reached.is_some() { 2 } else { above };
            let series =
                Series::transaction(depth, 1, NAME_COMMIT + FOLDERS_AT_ONCE as u64, layout);
            let end;
            (made, end) = self.edit(series, |transaction| {
                let detachments = transaction.superblock.detachments;
                // A second run starts at the root, since the anchor may be what has changed.
                let path = match reached.take().filter(|(.., then)| *then == detachments) {
                    Some((path, anchor, _)) => {
                        transaction.anchor = anchor;
                        path
                    }
                    None => transaction.target_path(path)?,
                };
                let made = transaction.make_folders(&path.names()[..above], FOLDERS_AT_ONCE)?;
                // Making the next folder also rewrites the entry of the one that it lies in.
                let anchor = transaction.existing_folder(&path.names()[..made - 1])?.node;
                Ok((made, (path, (made - 1, anchor), detachments)))
            })?;
            reached = Some(end);
        }
        Ok(())
    }

    /// Makes a folder. With `parents`, also those above it, and one that exists is no error.
    pub fn make_folder(&self, path: &VaultPath, parents: bool) -> Result<()> {
        if parents {
            self.make_way(path)?;
        }
        self.edit(self.name_change(path)?, |transaction| {
            let path = &transaction.existing_path(path)?;
            if parents {
                transaction.make_folders(path.names(), usize::MAX).map(drop)
            } else if path.name().is_none() || transaction.lookup(path)?.is_some() {
                Err(path.taken("").into())
            } else {
                transaction.make_folder(path)
            }
        })
    }

    /// Removes a file, a link or an empty folder, or with `recursive` any folder.
    pub fn remove(&self, path: &VaultPath, recursive: bool) -> Result<()> {
        self.edit(self.name_change(path)?, |transaction| {
            let path = &transaction.existing_path(path)?;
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
        let depth = from.names().len() + to.names().len();
        self.edit(Series::transaction(depth, 1, 2 * NAME_COMMIT, self.layout()?), |transaction| {
            let (from, to) = (&transaction.existing_path(from)?, &transaction.target_path(to)?);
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
