//! The trees that backups replaced, and kept because others had written to them.
//!
//! Such a tree keeps its inodes. No name in the live tree leads to them, so no command changes them, and a
//! mount that has one open finds it stale. Only a hard link could still reach one, so those are copied.

use std::path::PathBuf;

use veilram_error::{Error, Result};

use super::page_cache::PageCache;
use super::previous::{Listing, Previous};
use crate::attempt::{Attempt, Fault};
use crate::commands::{FileSystem, StagingWriter};
use crate::format::{Extra, Kind, LinkGroup, MOUNTER, NodeId, SourceOwner};
use crate::model::{Attributes, Entry, Inode, NodeRange, Orphan};
use crate::nodes::{Disposal, FoundNode, Piece, Removable, Transaction};
use crate::padding::{BatchSeries, NAME_COMMIT, file_blocks, file_class};

/// A file of up to so many blocks is copied in the transaction that links it.
const SMALL_FILE: u64 = 4;

impl FileSystem {
    /// Returns whether all in the kept tree is either as a backup wrote it, or like that in the new tree.
    pub(super) fn holds_nothing_new(
        &self,
        kept: &Entry,
        new: &Entry,
        cache: &PageCache<'_>,
    ) -> Result<bool> {
        let previous = self.read(|walker| Previous::read(walker, kept))?;
        let mut pairs = vec![(kept.clone(), new.clone())];
        while let Some((old, new)) = pairs.pop() {
            let (Some(entries), Some(top)) =
                (previous.own_folders.get(&old.node), new.attributes.top_page())
            else {
                // The attributes of a top with hard links are in its inode, so it counts as new.
                let is_alike =
                    old.attributes.plain() == new.attributes.plain() && !old.attributes.is_linked();
                let has_no_more = old.attributes.extra.xattrs.is_none_or(|blob| blob.is_shared);
                if is_alike && has_no_more {
                    continue;
                }
                return Ok(false);
            };
            let mut listing = Listing::shared(top);
            for old in entries.iter().filter(|old| !old.attributes.is_backed_up()) {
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
                transaction.store(&copy);
            }
            transaction.release(&old, Removable::Anything, Disposal::Sweep)?;
            transaction
                .set_entry(&mut folder, &old.name, Some(copy.entry(&old.name)))
                .map(|()| true)
        };
        let node = NodeId::first_of(self.volume.new_prefix());
        if attributes.size <= SMALL_FILE * limits.block_size {
            let has_content = matches!(attributes.kind, Kind::File | Kind::Symlink);
            let bytes =
                has_content.then(|| self.read(|walker| walker.bytes_of(&file, 0..u64::MAX)));
            let bytes = bytes.transpose()?.unwrap_or_default();
            return self.edit(self.one_name()?, |transaction| {
                attributes.extra.content = Some(transaction.add_blob(&bytes));
                match replace(transaction, Inode::in_place_of(node, attributes, None))? {
                    true => Ok(()),
                    false => Err(gone().into()),
                }
            });
        }
        attributes.extra.has_no_inode = false;
        let copy = Inode::new(node, attributes, limits.content_blocks(attributes.size), Vec::new());
        let lease = Orphan::Staged(NodeRange::new(node.prefix, 1));
        self.stage(
            lease,
            self.one_name()?,
            |_| Ok(()),
            |stage| {
                self.copy_blocks(&file, &copy, stage)?;
                self.edit(self.one_name()?, |transaction| {
                    stage.end_lease(transaction)?;
                    if replace(transaction, copy.clone())? { Ok(()) } else { Err(gone().into()) }
                })
            },
        )
    }

    fn copy_blocks(
        &self,
        file: &FoundNode,
        copy: &Inode,
        stage: &mut StagingWriter<'_>,
    ) -> Result<()> {
        let limits = self.volume.limits()?;
        let block_size = limits.block_size as usize;
        stage.push(copy.node.inode_id(), copy.encode())?;
        let (mut block, mut numbers) = (Vec::new(), 0..);
        let mut write = |mut bytes: &[u8], is_last: bool| {
            while !bytes.is_empty() || (is_last && !block.is_empty()) {
                let part;
                (part, bytes) = bytes.split_at(bytes.len().min(block_size - block.len()));
                block.extend_from_slice(part);
                if block.len() == block_size || is_last {
                    let id = copy.node.block_id(numbers.next().unwrap_or_default());
                    stage.push(id, std::mem::take(&mut block))?;
                }
            }
            Result::Ok(())
        };
        let zeros = vec![0; block_size];
        self.read(|walker| {
            walker.contents(&[file], |_, piece| {
                match piece {
                    Piece::Bytes(bytes) => write(bytes, false),
                    Piece::Zeros(length) => (0..length).step_by(block_size).try_for_each(|done| {
                        write(&zeros[..block_size.min((length - done) as usize)], false)
                    }),
                    Piece::Gone => Err(gone()),
                }
                .map_err(Fault::Failed)
            })
        })?;
        write(&[], true)?;
        if self.volume.is_padded {
            stage.fill_to(file_blocks(file_class(copy.blocks), limits))?;
        }
        stage.flush()
    }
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
