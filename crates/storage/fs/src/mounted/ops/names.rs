//! Looking names up, and making, linking, removing and renaming them.

use std::sync::atomic::Ordering::Relaxed;

use veilram_error::Result;

use super::flush::fill_up;
use crate::attempt::{Attempt, Fault, Outcome, Refusal, Retry};
use crate::format::{InodeNumber, Kind, NodeId, Posix, encode};
use crate::model::{Attributes, Entry, MAX_NAME_LENGTH, is_name};
use crate::mounted::acl::{self, Acl};
use crate::mounted::interface::{AttributeChange, FolderEntry, NewNode, Owner, Renaming, Stat};
use crate::mounted::state::MountedFiles;
use crate::nodes::{Disposal, EntryPlace, LastName, Removable, Transaction};
use crate::padding::padded_count;

const SET_GROUP: u32 = 0o2000;
/// The blocks that making a name is padded to, which covers the pages of two large folders.
const CREATE_BLOCKS: u64 = 12;
/// Folders of more pages are listed one at a time, since a listing is read into memory whole.
const LARGE_FOLDER: u64 = 16;

/// The node that is about to lose a name, as it was found and locked before the transaction.
#[derive(Clone, Copy)]
struct Removal {
    node: Option<NodeId>,
    disposal: Disposal,
}

impl Removal {
    /// Returns whether `entry` still names the node that was locked. If not, the removal has to
    /// start over.
    fn is_of(self, entry: &Entry) -> bool {
        self.node == Some(entry.node)
    }
}

/// What a rename has done.
struct Renamed {
    /// What became of the node that it replaced.
    replaced: LastName,
    /// The nodes that have moved, with their new places.
    moves: Vec<(NodeId, EntryPlace)>,
}

fn check_name(name: &[u8]) -> Result<(), Refusal> {
    match is_name(name) {
        true => Ok(()),
        false if name.len() > MAX_NAME_LENGTH => Err(Refusal::NameTooLong),
        false => Err(Refusal::Invalid),
    }
}

impl MountedFiles {
    pub(super) fn find(&self, folder: NodeId, name: &[u8]) -> Outcome<Option<Entry>> {
        check_name(name)?;
        self.retry(|| {
            let folder = self.inode(folder)?;
            if folder.attributes.kind != Kind::Folder {
                return Err(Refusal::NotFolder.into());
            }
            self.walk(|walker| walker.entry(&folder, name))
        })
    }

    /// Finds a name in a folder. That counts as one of the kernel's lookups, as do
    /// [`MountedFiles::make`] and [`MountedFiles::link`]. See [`MountedFiles::forget`].
    pub fn lookup(&self, folder: InodeNumber, name: &[u8]) -> Outcome<Stat> {
        let folder = self.known_nodes.get(folder)?.node;
        let is_fresh = self.refresh_if_old()?;
        let mut found = self.find(folder, name)?;
        // A name counts as missing only after a refresh, since another machine may just have made
        // it.
        if found.is_none() && !is_fresh {
            self.refresh()?;
            found = self.find(folder, name)?;
        }
        let entry = found.ok_or(Refusal::NotFound)?;
        let known = self.known_nodes.learn(folder, &entry, 1)?;
        // The attributes are read again under the file's lock, or a flush in between would make the
        // file seem to shrink.
        let stat = self.stat_of(&known);
        stat.inspect_err(|_| self.forget(entry.node.inode_number(), 1))
    }

    /// Returns all of a folder's names, `.` and `..` first.
    pub fn list(&self, folder: InodeNumber) -> Outcome<Vec<FolderEntry>> {
        let known = self.known_nodes.get(folder)?;
        self.refresh()?;
        let entries = self.retry(|| {
            let folder = self.inode(known.node)?;
            let _only_large = (folder.blocks > LARGE_FOLDER).then(|| self.large_listing.lock());
            self.walk(|walker| walker.entries(&folder, "".as_ref()))
        })?;
        let dots = [(".", known.node), ("..", known.place().parent)];
        let dots = dots.map(|(name, node)| FolderEntry {
            name: name.into(),
            id: node.inode_number(),
            kind: Kind::Folder,
        });
        let listed = |entry: Entry| FolderEntry {
            id: entry.node.inode_number(),
            kind: entry.attributes.kind,
            name: entry.name,
        };
        Ok(dots.into_iter().chain(entries.into_iter().map(listed)).collect())
    }

    /// Makes a node under a name that is free.
    pub fn make(&self, folder: InodeNumber, name: &[u8], new: NewNode<'_>) -> Outcome<Stat> {
        check_name(name)?;
        let folder = self.known_nodes.get(folder)?.node;
        // The smallest class is filled here, so that the file's content has the next one to itself.
        let padded = self.pad_path(folder)?.then(|| {
            CREATE_BLOCKS.max(padded_count(1).saturating_sub(self.bursts.accesses_before_file()))
        });
        let inode = self.change(&[folder], |transaction, _| {
            let above = transaction.living(folder)?.attributes;
            let default =
                transaction.xattrs(&above)?.into_iter().find(|(name, _)| name == acl::DEFAULT);
            let default = default
                .and_then(|(_, value)| Acl::parse(&value))
                .filter(|_| new.kind != Kind::Symlink);
            let mode = new.mode & default.as_ref().map_or(!new.umask, |acl| acl.mode() | !0o777);
            let mut attributes = self.first_attributes(NewNode { mode, ..new }, above);
            let inherited = default
                .map(|acl| acl.inherited(new.kind == Kind::Folder))
                .filter(|all| !all.is_empty());
            attributes.extra.xattrs = inherited.map(|all| transaction.add_blob(&encode(&all)));
            let inode = transaction.create(
                self.known_nodes.placed(folder).name(name),
                attributes,
                new.content,
            )?;
            if let Some(blocks) = padded {
                fill_up(transaction, blocks);
            }
            Ok(inode)
        })?;
        let known = self.known_nodes.learn(folder, &inode.entry(name), 1)?;
        Ok(self.to_stat(&known, inode.attributes, &known.unwritten.read()))
    }

    fn first_attributes(&self, new: NewNode<'_>, folder: Attributes) -> Attributes {
        let plain = Attributes::new(new.kind, new.content.len() as u64);
        let links = if new.kind == Kind::Folder { 2 } else { 1 };
        let posix = Some(Posix { links, device: new.device, ..plain.posix_or_default(0) });
        let Owner { user, group } = new.owner;
        let mode = Some(new.mode);
        let change = AttributeChange {
            mode,
            user: Some(user),
            group: Some(group),
            ..AttributeChange::default()
        };
        let mut attributes = self.apply(change, Attributes { posix, ..plain });
        // A set-group-id folder passes its group on, and to subfolders that bit too.
        if let Some(posix) = attributes.posix.as_mut().filter(|_| folder.mode & SET_GROUP != 0) {
            posix.group = folder.posix_or_default(0).group;
            attributes.mode |= if new.kind == Kind::Folder { SET_GROUP } else { 0 };
        }
        attributes
    }

    /// Gives a node that is no folder one more name.
    pub fn link(&self, id: InodeNumber, folder: InodeNumber, name: &[u8]) -> Outcome<Stat> {
        check_name(name)?;
        let node = self.known_nodes.get(id)?.node;
        let folder = self.known_nodes.get(folder)?.node;
        // A name that others can see must not lead to less than was written.
        self.sync(id)?;
        let inode = self.change(&[node, folder], |transaction, _| {
            transaction.hard_link(
                &self.known_nodes.placed(node),
                self.known_nodes.placed(folder).name(name),
            )
        })?;
        let known = self.known_nodes.learn(folder, &inode.entry(name), 1)?;
        self.stat_of(&known).inspect_err(|_| self.forget(id, 1))
    }

    /// Removes an empty folder if `is_folder`, and otherwise a name of anything else.
    pub fn remove(&self, folder: InodeNumber, name: &[u8], is_folder: bool) -> Outcome<()> {
        let folder = self.known_nodes.get(folder)?.node;
        self.with_removal(folder, name, |removal| {
            self.change(&[folder], |transaction, _| {
                let folder = self.known_nodes.placed(folder);
                if !removal.is_of(&transaction.existing(folder.name(name))?) {
                    return Ok(None);
                }
                transaction
                    .unlink(folder.name(name), same_sort(is_folder), removal.disposal)
                    .map(Some)
            })
        })
    }

    /// Gives a node another name in place of this one, atomically.
    pub fn rename(
        &self,
        from: (InodeNumber, &[u8]),
        to: (InodeNumber, &[u8]),
        how: Renaming,
    ) -> Outcome<()> {
        let folders = [self.known_nodes.get(from.0)?.node, self.known_nodes.get(to.0)?.node];
        let places = [EntryPlace::new(folders[0], from.1), EntryPlace::new(folders[1], to.1)];
        // The file is stored first, or a crash could leave an empty file in the place of a whole
        // one.
        let source =
            self.find(folders[0], from.1)?.and_then(|entry| self.known_nodes.find(entry.node));
        source.map_or(Ok(()), |known| self.flush(&known, &mut known.unwritten.write(), None))?;
        self.with_removal(folders[1], to.1, |removal| {
            let renamed = self.change(&folders, |transaction, lineages| {
                self.rename_in(transaction, &places, lineages, how, removal)
            })?;
            let Some(Renamed { replaced, moves }) = renamed else { return Ok(None) };
            for (node, place) in moves {
                if let Some(known) = self.known_nodes.find(node) {
                    known.move_to(place);
                }
            }
            Ok(Some(replaced))
        })
    }

    /// Applies POSIX's rules to a rename. Returns `None` if the target is another node by now.
    fn rename_in(
        &self,
        transaction: &mut Transaction<'_>,
        [old, new]: &[EntryPlace; 2],
        lineages: &[Vec<NodeId>],
        how: Renaming,
        removal: Removal,
    ) -> Attempt<Option<Renamed>> {
        let old_folder = self.known_nodes.placed(old.parent);
        let new_folder = self.known_nodes.placed(new.parent);
        let from = old_folder.name(&old.name);
        let to = new_folder.name(&new.name);
        let source = transaction.existing(from)?;
        if lineages[1].contains(&source.node) {
            return Err(Refusal::Invalid.into());
        }
        let mut moves = vec![(source.node, new.clone())];
        let mut replaced = LastName::Kept;
        match (transaction.lookup(to)?, how) {
            (Some(_), Renaming::Refuse) => return Err(Refusal::Exists.into()),
            // POSIX leaves both names in place if they are links to one file.
            (Some(target), _) if target.node == source.node => moves.clear(),
            (Some(target), Renaming::Exchange) if lineages[0].contains(&target.node) => {
                return Err(Refusal::Invalid.into());
            }
            (Some(target), Renaming::Exchange) => {
                transaction.exchange(from, to)?;
                moves.push((target.node, old.clone()));
            }
            (None, Renaming::Exchange) => return Err(Refusal::NotFound.into()),
            (Some(target), Renaming::Replace) if !removal.is_of(&target) => return Ok(None),
            _ => {
                let replaceable = same_sort(source.attributes.is_folder());
                replaced = transaction.rename(from, to, replaceable, removal.disposal)?;
            }
        }
        Ok(Some(Renamed { replaced, moves }))
    }

    /// Keeps the node that a name stands for from being opened, closed or written while `act`
    /// removes that name. `act` returns `None` if it finds another node there, and then all starts
    /// over.
    fn with_removal(
        &self,
        folder: NodeId,
        name: &[u8],
        mut act: impl FnMut(Removal) -> Outcome<Option<LastName>>,
    ) -> Outcome<()> {
        let attempt = || {
            let node = self.find(folder, name)?.map(|entry| entry.node);
            let known = node.and_then(|node| self.known_nodes.find(node));
            let mut unwritten = known.as_ref().map(|known| known.unwritten.write());
            let is_open = known.as_ref().is_some_and(|known| known.opens.load(Relaxed) > 0);
            let disposal =
                if is_open { Disposal::KeepOpen(self.private_folder()?) } else { Disposal::Free };
            let last_name = act(Removal { node, disposal })?.ok_or(Fault::Changed)?;
            if last_name == LastName::Lost
                && let Some((known, unwritten)) = known.as_ref().zip(unwritten.as_mut())
            {
                match disposal {
                    Disposal::KeepOpen(parent) => {
                        known.move_to(EntryPlace { parent, name: known.node.unlinked_name() })
                    }
                    _ => self.discard(known, unwritten),
                }
            }
            Ok(())
        };
        Retry::WRITE.run_or(attempt, || Err(Refusal::Stale.into()))
    }
}

/// POSIX removes or replaces a folder only as a folder, and anything else only as no folder.
fn same_sort(is_folder: bool) -> Removable {
    if is_folder { Removable::EmptyFolder } else { Removable::NonFolder }
}
