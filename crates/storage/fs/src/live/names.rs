//! Looking names up, and making, linking, removing and renaming them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::limbo::place_in;
use super::table::{Id, Known, Place, id_of};
use super::{Change, Live, Outcome, Owner, Refusal, Stat};
use crate::Attempt;
use crate::attributes::{Attributes, Kind, Posix};
use crate::body::Body;
use crate::format::{Entry, Inode, Node, Page};
use crate::padding::padded_count;
use crate::path::is_name;
use crate::transaction::Transaction;

const SET_GROUP: u32 = 0o2000;
/// The blocks that making a name is padded to, which covers the pages of two large folders.
const CREATE_BLOCKS: u64 = 12;
/// Folders of more pages are listed one at a time, since a listing is read into memory whole.
const LARGE_FOLDER: u64 = 16;

/// A node to make.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "they are fields of `Stat`")]
pub struct New<'a> {
    pub kind: Kind,
    pub mode: u32,
    pub owner: Owner,
    pub device: u32,
    /// A link's target.
    pub content: &'a [u8],
}

/// What a rename does about a target that exists.
#[derive(Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Renaming {
    Replace,
    Refuse,
    Exchange,
}

/// One name in a folder.
#[expect(missing_docs, reason = "the names say it")]
pub struct Listed {
    pub name: Vec<u8>,
    pub id: Id,
    pub kind: Kind,
}

/// The node that is about to lose a name, as it was found before the transaction.
#[derive(Clone, Copy)]
struct Victim {
    node: Option<Node>,
    /// Where it goes if that name is its last, since it is open.
    limbo: Option<Node>,
}

/// `None` if the victim is another by now, and otherwise whether it has lost its last name.
type Removed = Option<bool>;

fn check_name(name: &[u8]) -> Result<(), Refusal> {
    match is_name(name) {
        true => Ok(()),
        false if name.len() > 255 => Err(Refusal::NameTooLong),
        false => Err(Refusal::Invalid),
    }
}

impl Live {
    pub(super) fn find(&self, folder: Node, name: &[u8]) -> Outcome<Option<Entry>> {
        check_name(name)?;
        self.settle(|| {
            let folder = self.inode(folder)?;
            if folder.attributes.kind != Kind::Folder {
                return Err(Refusal::NotFolder.into());
            }
            self.walk(|walker| walker.entry(&folder, name))
        })
    }

    /// Counts as a lookup, as do [`Live::make`] and [`Live::link`]. See [`Live::forget`].
    pub fn lookup(&self, folder: Id, name: &[u8]) -> Outcome<Stat> {
        let (folder, is_fresh) = (self.table.get(folder)?.node, self.refresh_if_old()?);
        let mut found = self.find(folder, name)?;
        if found.is_none() && !is_fresh {
            self.refresh()?;
            found = self.find(folder, name)?;
        }
        let entry = found.ok_or(Refusal::NotFound)?;
        let known = self.table.learn(entry.node, Place::new(folder, name), 1)?;
        // Read again under its lock, or a flush in between would make the file seem to shrink.
        let stat = self.stat_of(&known);
        stat.inspect_err(|_| self.forget(id_of(entry.node), 1))
    }

    /// All of a folder's names, `.` and `..` first.
    pub fn list(&self, folder: Id) -> Outcome<Vec<Listed>> {
        let known = self.table.get(folder)?;
        self.refresh()?;
        let entries = self.settle(|| {
            let folder = self.inode(known.node)?;
            let _only_large = (folder.blocks > LARGE_FOLDER).then(|| self.large_listing.lock());
            self.walk(|walker| walker.entries(&folder, "".as_ref()))
        })?;
        let dots = [(".", known.node), ("..", known.place().parent)];
        let dots = dots.map(|(name, node)| Listed {
            name: name.into(),
            id: id_of(node),
            kind: Kind::Folder,
        });
        let listed = |entry: Entry| Listed {
            id: id_of(entry.node),
            kind: entry.attributes.kind,
            name: entry.name,
        };
        Ok(dots.into_iter().chain(entries.into_iter().map(listed)).collect())
    }

    /// Makes a node under a name that is free.
    pub fn make(&self, folder: Id, name: &[u8], new: New<'_>) -> Outcome<Stat> {
        check_name(name)?;
        let folder = self.table.get(folder)?.node;
        // The smallest class is filled here, so that the file's content has the next one to itself.
        let padded = self.pad_path(folder)?.then(|| {
            CREATE_BLOCKS.max(padded_count(1).saturating_sub(self.accesses_before_file()))
        });
        let inode = self.change(&[folder], |transaction, _| {
            if transaction.entry_of(folder, name)?.is_some() {
                return Err(Refusal::Exists.into());
            }
            let above = transaction.living(folder)?.attributes;
            let mut inode =
                Inode::empty_folder(transaction.new_node(), self.first_attributes(new, above));
            inode.whereabouts.parent = folder;
            if new.kind != Kind::Folder {
                transaction.set_body(&mut inode, Body::Inline(new.content.to_vec()));
            }
            transaction.store(&inode);
            self.bind(transaction, folder, name, Some(&inode))?;
            if let Some(blocks) = padded {
                super::flush::fill_up(transaction, blocks);
            }
            Ok(inode)
        })?;
        let known = self.table.learn(inode.node, Place::new(folder, name), 1)?;
        Ok(self.show(&known, inode.attributes, &known.unwritten.read()))
    }

    fn first_attributes(&self, new: New<'_>, folder: Attributes) -> Attributes {
        let plain = Attributes::new(new.kind, new.content.len() as u64);
        let links = if new.kind == Kind::Folder { 2 } else { 1 };
        let posix = Some(Posix { links, device: new.device, ..plain.posix_or_default(0) });
        let (Owner { user, group }, mode) = (new.owner, Some(new.mode));
        let change = Change { mode, user: Some(user), group: Some(group), ..Change::default() };
        let mut attributes = self.apply(change, Attributes { posix, ..plain });
        if let Some(posix) = attributes.posix.as_mut().filter(|_| folder.mode & SET_GROUP != 0) {
            posix.group = folder.posix_or_default(0).group;
            attributes.mode |= if new.kind == Kind::Folder { SET_GROUP } else { 0 };
        }
        attributes
    }

    /// Gives a node that is no folder one more name.
    pub fn link(&self, id: Id, folder: Id, name: &[u8]) -> Outcome<Stat> {
        check_name(name)?;
        let (node, folder) = (self.table.get(id)?.node, self.table.get(folder)?.node);
        // A name that others can see must not lead to less than was written.
        self.sync(id)?;
        self.change(&[node, folder], |transaction, _| {
            if transaction.entry_of(folder, name)?.is_some() {
                return Err(Refusal::Exists.into());
            }
            let mut inode = self.editable(transaction, node)?;
            let (was_linked, kind) = (inode.attributes.is_linked(), inode.attributes.kind);
            inode.attributes = inode.attributes.changed();
            match &mut inode.attributes.posix {
                _ if kind == Kind::Folder => return Err(Refusal::IsFolder.into()),
                Some(posix) if posix.links > 0 => {
                    (posix.links, posix.is_linked) = (posix.links + 1, true)
                }
                _ => return Err(Refusal::NotFound.into()),
            }
            transaction.store(&inode);
            if !was_linked {
                self.save_entry(transaction, &inode)?;
            }
            self.bind(transaction, folder, name, Some(&inode))
        })?;
        let known = self.table.learn(node, Place::new(folder, name), 1)?;
        self.stat_of(&known).inspect_err(|_| self.forget(id, 1))
    }

    /// Removes an empty folder if `is_folder`, and otherwise a name of anything else.
    pub fn remove(&self, folder: Id, name: &[u8], is_folder: bool) -> Outcome<()> {
        let folder = self.table.get(folder)?.node;
        self.with_victim(folder, name, |victim| {
            self.change(&[folder], |transaction, _| {
                let entry = transaction.entry_of(folder, name)?.ok_or(Refusal::NotFound)?;
                let removed = transaction.unname(&entry, is_folder, victim)?;
                removed.map_or(Ok(()), |_| self.bind(transaction, folder, name, None))?;
                Ok(removed)
            })
        })
    }

    /// Gives a node another name in place of this one, atomically.
    pub fn rename(&self, from: (Id, &[u8]), to: (Id, &[u8]), how: Renaming) -> Outcome<()> {
        let folders = [self.table.get(from.0)?.node, self.table.get(to.0)?.node];
        let places = [Place::new(folders[0], from.1), Place::new(folders[1], to.1)];
        // Or a crash could leave an empty file in the place of a whole one.
        let source = self.find(folders[0], from.1)?.and_then(|entry| self.table.find(entry.node));
        source.map_or(Ok(()), |known| self.flush(&known, &mut known.unwritten.write(), None))?;
        self.with_victim(folders[1], to.1, |victim| {
            let (removed, moved) = self.change(&folders, |transaction, lineages| {
                self.swap_names(transaction, &places, lineages, how, victim)
            })?;
            for (node, place) in moved {
                self.table.find(node).into_iter().for_each(|known| known.move_to(place.clone()));
            }
            Ok(removed)
        })
    }

    fn swap_names(
        &self,
        transaction: &mut Transaction<'_>,
        [from, to]: &[Place; 2],
        lineages: &[Vec<Node>],
        how: Renaming,
        victim: Victim,
    ) -> Attempt<(Removed, Vec<(Node, Place)>)> {
        let source = transaction.entry_of(from.parent, &from.name)?.ok_or(Refusal::NotFound)?;
        let is_folder = source.attributes.kind == Kind::Folder;
        if lineages[1].contains(&source.node) {
            return Err(Refusal::Invalid.into());
        }
        let (mut moves, mut is_last) = (vec![(source.node, to.clone())], false);
        match (transaction.entry_of(to.parent, &to.name)?, how) {
            (Some(_), Renaming::Refuse) => return Err(Refusal::Exists.into()),
            (Some(target), _) if target.node == source.node => {
                return Ok((Some(false), Vec::new()));
            }
            (Some(target), Renaming::Exchange) if lineages[0].contains(&target.node) => {
                return Err(Refusal::Invalid.into());
            }
            (Some(target), Renaming::Exchange) => moves.push((target.node, from.clone())),
            (None, Renaming::Exchange) => return Err(Refusal::NotFound.into()),
            (Some(target), Renaming::Replace) => {
                match transaction.unname(&target, is_folder, victim)? {
                    Some(was_last) => is_last = was_last,
                    None => return Ok((None, Vec::new())),
                }
            }
            (None, _) => {}
        }
        if how != Renaming::Exchange {
            self.bind(transaction, from.parent, &from.name, None)?;
        }
        for (node, place) in &moves {
            let mut inode = transaction.living(*node)?;
            transaction.upgrade(&mut inode, place.parent)?;
            (inode.attributes, inode.whereabouts.parent) =
                (inode.attributes.changed(), place.parent);
            transaction.store(&inode);
            self.bind(transaction, place.parent, &place.name, Some(&inode))?;
            let (is_folder, superblock) =
                (inode.attributes.kind == Kind::Folder, &mut transaction.superblock);
            superblock.detachments += u64::from(is_folder);
            superblock.renames += u64::from(is_folder || from.parent != to.parent);
        }
        Ok((Some(is_last), moves))
    }

    /// Keeps what a name stands for from being opened, closed or written while `act` removes it.
    fn with_victim(
        &self,
        folder: Node,
        name: &[u8],
        mut act: impl FnMut(Victim) -> Outcome<Removed>,
    ) -> Outcome<()> {
        for _ in 0..super::ATTEMPTS {
            let node = self.find(folder, name)?.map(|entry| entry.node);
            let known: Option<Arc<Known>> = node.and_then(|node| self.table.find(node));
            let mut unwritten = known.as_ref().map(|known| known.unwritten.write());
            let is_open = known.as_ref().is_some_and(|known| known.opens.load(Relaxed) > 0);
            let limbo = is_open.then(|| self.limbo()).transpose()?;
            let Some(was_last) = act(Victim { node, limbo })? else { continue };
            match (known.as_ref().zip(unwritten.as_mut()).filter(|_| was_last), limbo) {
                (Some((known, _)), Some(limbo)) => known.move_to(place_in(limbo, known.node)),
                (Some((known, unwritten)), None) => self.discard(known, unwritten),
                (None, _) => {}
            }
            return Ok(());
        }
        Err(Refusal::Stale.into())
    }
}

impl Transaction<'_> {
    /// Deals with the node of an entry that is about to go.
    fn unname(&mut self, entry: &Entry, is_folder: bool, victim: Victim) -> Attempt<Removed> {
        if victim.node != Some(entry.node) {
            return Ok(None);
        }
        let mut inode = self.inode(entry.node)?;
        match (is_folder, inode.attributes.kind == Kind::Folder) {
            (true, false) => return Err(Refusal::NotFolder.into()),
            (false, true) => return Err(Refusal::IsFolder.into()),
            (true, true) if !Page::decode(&inode.inline)?.is_empty() => {
                return Err(Refusal::NotEmpty.into());
            }
            (true, true) => self.write(inode.node.inode_id(), None),
            _ if inode.attributes.is_linked() && !self.drop_link(&mut inode) => {
                return Ok(Some(false));
            }
            _ => match victim.limbo {
                Some(limbo) => self.enter_limbo(limbo, &mut inode)?,
                None => self.free(&inode)?,
            },
        }
        Ok(Some(true))
    }
}
