//! The trees that backups replaced, and kept because others had written to them.
//!
//! Such a tree keeps its inodes. No name in the live tree leads to them, so no command changes them, and a
//! mount that has one open finds it stale. Only a hard link could still reach one, so those are copied.

use std::path::PathBuf;

use veilram_error::{Error, Result};

use super::page_cache::PageCache;
use super::previous::{Listing, Previous};
use crate::attempt::Attempt;
use crate::commands::{FileSystem, StagingWriter};
use crate::format::{Extra, Kind, LinkGroup, MOUNTER, NodeId, Posix, SourceOwner};
use crate::model::{Attributes, Body, Entry, Extents, Inode, NodeRange, Orphan};
use crate::nodes::{Disposal, FoundNode, Piece, Removable, Transaction};
use crate::padding::{BatchSeries, NAME_COMMIT, file_blocks, file_class};

/// A file of up to so many blocks is copied in the transaction that links it.
const SMALL_FILE: u64 = 4;

impl FileSystem {
    /// Returns whether all in the kept tree is in the new tree too, or in a snapshot. Content that no
    /// backup wrote counts as new, since nothing is known of its bytes.
    pub(super) fn holds_nothing_new(
        &self,
        kept: &Entry,
        new: &Entry,
        is_all_in_snapshots: bool,
        cache: &PageCache<'_>,
    ) -> Result<bool> {
        let previous = self.read(|walker| Previous::read(walker, kept))?;
        let mut pairs = vec![(kept.clone(), new.clone())];
        while let Some((old, new)) = pairs.pop() {
            if !is_alike(old.attributes, new.attributes) {
                return Ok(false);
            }
            let (Some(entries), Some(top)) =
                (previous.own_folders.get(&old.node), new.attributes.top_page())
            else {
                continue;
            };
            let mut listing = Listing::shared(top);
            for old in
                entries.iter().filter(|old| !(is_all_in_snapshots && old.attributes.is_backed_up()))
            {
                while listing.next_if(cache, |name| name < &old.name[..])?.is_some() {}
                match listing.next_if(cache, |name| name == old.name)? {
                    Some(new) => pairs.push((old.clone(), new)),
                    None => return Ok(false),
                }
            }
        }
        Ok(true)
    }

    fn one_name(&self) -> Result<BatchSeries> {
        Ok(BatchSeries::transaction(2, 1, 2 * NAME_COMMIT, self.volume.limits()?))
    }

    /// Takes a kept tree out of the catalogue, and frees it.
    pub(super) fn remove_kept(&self, name: &[u8]) -> Result<()> {
        self.edit(self.one_name()?, |transaction| {
            let Some(entry) = transaction.catalogue_entry(name)? else { return Ok(()) };
            transaction.release(&entry, Removable::Anything, Disposal::Sweep)?;
            transaction.superblock.collections.is_due = true;
            transaction.set_catalogue_entry(name, None)
        })
    }

    /// Gives one name of a file with hard links a copy of its own.
    pub(super) fn part_from_links(&self, folder: NodeId, entry: &Entry) -> Result<()> {
        let limits = self.volume.limits()?;
        let file = FoundNode::of(PathBuf::new(), entry);
        let mut attributes = entry.attributes.without_inode();
        // A copy to local disk can still make the names one file.
        let names = entry.attributes.posix_or_default(0).links.max(2);
        attributes.extra.link =
            Some(LinkGroup { id: entry.node.derive(&[]).prefix.0.as_chunks().0[0], names });
        let xattrs = attributes.extra.xattrs.filter(|blob| !blob.is_shared);
        let xattrs = xattrs.map(|blob| self.read(|walker| walker.blob(blob))).transpose()?;
        let replace = |transaction: &mut Transaction<'_>, mut copy: Inode| -> Attempt<bool> {
            let Some(mut folder) = transaction.try_inode(folder)? else { return Ok(false) };
            let old = transaction.find_entry(&folder, &entry.name)?;
            let Some(old) = old.filter(|old| old.node == entry.node) else { return Ok(false) };
            if let Some(bytes) = &xattrs {
                copy.attributes.extra.xattrs = Some(transaction.add_blob(bytes));
            }
            if !copy.attributes.extra.has_no_inode {
                let body = Body::of(&copy)?;
                transaction.set_body(&mut copy, body);
                transaction.store(&copy);
            }
            transaction.release(&old, Removable::Anything, Disposal::Sweep)?;
            transaction
                .set_entry(&mut folder, &old.name, Some(copy.entry(&old.name)))
                .map(|()| true)
        };
        let node = NodeId::first_of(self.volume.new_prefix());
        let shared = entry.attributes.extra.content.filter(|blob| blob.is_shared);
        if shared.is_some() || attributes.size <= SMALL_FILE * limits.block_size {
            let has_content =
                shared.is_none() && matches!(attributes.kind, Kind::File | Kind::Symlink);
            let bytes =
                has_content.then(|| self.read(|walker| walker.bytes_of(&file, 0..u64::MAX)));
            let bytes = bytes.transpose()?.unwrap_or_default();
            return self.edit(self.one_name()?, |transaction| {
                attributes.extra.content =
                    Some(shared.unwrap_or_else(|| transaction.add_blob(&bytes)));
                attributes.extra.map_length =
                    shared.map_or(0, |_| entry.attributes.extra.map_length);
                match replace(transaction, Inode::in_place_of(node, attributes, None))? {
                    true => Ok(()),
                    false => Err(gone().into()),
                }
            });
        }
        attributes.extra.has_no_inode = false;
        attributes.posix =
            Some(Posix { links: 1, is_linked: false, ..entry.attributes.posix_or_default(0) });
        let mut copy = Inode::new(node, attributes, 0, Vec::new());
        copy.extension.parent = folder;
        let lease = Orphan::Staged(NodeRange::new(node.prefix, 1));
        self.stage(
            lease,
            self.one_name()?,
            |_| Ok(()),
            |stage| {
                self.copy_blocks(&file, &mut copy, stage)?;
                self.edit(self.one_name()?, |transaction| {
                    stage.end_lease(transaction)?;
                    if replace(transaction, copy.clone())? { Ok(()) } else { Err(gone().into()) }
                })
            },
        )
    }

    /// Copies all blocks that are no holes, and gives `copy` their extents.
    fn copy_blocks(
        &self,
        file: &FoundNode,
        copy: &mut Inode,
        stage: &mut StagingWriter<'_>,
    ) -> Result<()> {
        let limits = self.volume.limits()?;
        let block_size = limits.block_size;
        // After a kill, a sweep has to look for every block.
        Body::Blocks(Extents::first(copy.attributes.size.div_ceil(block_size)))
            .put_into(copy, limits);
        stage.push(copy.node.inode_id(), copy.encode())?;
        let (mut extents, mut block, mut number, mut offset) =
            (Extents::default(), Vec::new(), 0, 0);
        self.read(|walker| {
            walker.contents(&[file], |_, piece| {
                let mut bytes = match piece {
                    Piece::Bytes(bytes) => bytes,
                    Piece::Zeros(length) => {
                        offset += length;
                        return Ok(());
                    }
                    Piece::Gone => return Err(gone().into()),
                };
                while !bytes.is_empty() {
                    if offset / block_size != number && !block.is_empty() {
                        stage.push(copy.node.block_id(number), std::mem::take(&mut block))?;
                    }
                    number = offset / block_size;
                    extents.insert(number);
                    block.resize((offset % block_size) as usize, 0);
                    let part;
                    (part, bytes) =
                        bytes.split_at(bytes.len().min(block_size as usize - block.len()));
                    block.extend_from_slice(part);
                    offset += part.len() as u64;
                }
                Ok(())
            })
        })?;
        if !block.is_empty() {
            stage.push(copy.node.block_id(number), block)?;
        }
        if self.volume.is_padded {
            stage.fill_to(file_blocks(file_class(extents.count()), limits))?;
        }
        Body::Blocks(extents).put_into(copy, limits);
        stage.flush()
    }
}

/// Compares all but the entries of a folder that has an inode.
fn is_alike(old: Attributes, new: Attributes) -> bool {
    let has_same_content = match old.is_folder() && !old.extra.has_no_inode {
        true => (old.kind, old.mode) == (new.kind, new.mode),
        false => old.plain() == new.plain() && old.extra.content == new.extra.content,
    };
    let has_same_owner =
        old.known_owner() == (None, None) || old.known_owner() == new.known_owner();
    // The attributes of a file with hard links are in its inode, so it counts as new.
    has_same_content && has_same_owner && old.extra.xattrs == new.extra.xattrs && !old.is_linked()
}

fn gone() -> Error {
    Error::other(
        "others changed a file with hard links while it was being kept; `vault forget --prune` finishes that",
    )
}

impl Attributes {
    /// Returns the attributes for a copy that has no inode, and whose content is still to be set.
    pub(super) fn without_inode(self) -> Self {
        let shown = self.posix_or_default(0);
        let (user, group) = self.known_owner();
        let owner = user.or(group).map(|_| SourceOwner {
            user: user.unwrap_or(MOUNTER),
            group: group.unwrap_or(MOUNTER),
            is_own_user: shown.user == MOUNTER,
            is_own_group: shown.group == MOUNTER,
        });
        let extra = Extra {
            has_no_inode: true,
            content: None,
            map_length: 0,
            owner,
            device: shown.device,
            ..self.extra
        };
        Self { posix: None, extra, ..self }
    }
}
