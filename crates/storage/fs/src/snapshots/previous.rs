//! The tree that a backup replaces. Its shared pages come from this machine's cache.

use std::collections::HashMap;
use std::path::Path;

use veilram_error::Result;

use super::page_cache::{PageCache, pages_below};
use crate::attempt::{Attempt, Fault};
use crate::format::{Blob, NodeId};
use crate::model::{Entry, Page};
use crate::nodes::Walker;
use crate::padding::NextReads;

#[derive(Default)]
pub(super) struct Previous {
    /// The entries of the folders that have an inode. There are none if only backups wrote the tree.
    pub own_folders: HashMap<NodeId, Vec<Entry>>,
    /// The top pages of the other folders in those.
    pub shared_folders: Vec<Blob>,
}

/// Goes through a folder's entries in order, with one page in memory.
#[derive(Default)]
pub(super) struct Listing {
    entries: std::vec::IntoIter<Entry>,
    /// The pages that are left, the next one last.
    pages: Vec<Blob>,
}

impl Previous {
    pub fn read(walker: &mut Walker<'_>, top: &Entry) -> Attempt<Self> {
        let mut previous = Self::default();
        let mut level = Vec::from_iter(previous.sort_out(top));
        while !level.is_empty() {
            walker.blocks.prepare_for(NextReads::Tree)?;
            for nodes in std::mem::take(&mut level).chunks(walker.limits.batch()) {
                let inodes: Option<Vec<_>> = walker.inodes(nodes)?.into_iter().collect();
                let inodes = inodes.ok_or(Fault::Changed)?;
                let paths = vec![Path::new(""); nodes.len()];
                for (&node, entries) in
                    nodes.iter().zip(walker.listings(&Vec::from_iter(&inodes), &paths)?)
                {
                    level.extend(entries.iter().filter_map(|entry| previous.sort_out(entry)));
                    // A folder that is met twice has moved meanwhile.
                    previous
                        .own_folders
                        .insert(node, entries)
                        .map_or(Ok(()), |_| Err(Fault::Changed))?;
                }
            }
        }
        Ok(previous)
    }

    /// Notes a shared folder, and returns one that has an inode.
    fn sort_out(&mut self, entry: &Entry) -> Option<NodeId> {
        self.shared_folders.extend(entry.attributes.top_page());
        (entry.attributes.is_folder() && !entry.attributes.extra.has_no_inode).then_some(entry.node)
    }

    /// Lists a folder. Anything else has no entries.
    pub fn list(&self, folder: Option<&Entry>) -> Listing {
        let Some(folder) = folder else { return Listing::default() };
        match folder.attributes.top_page() {
            Some(top) => Listing::shared(top),
            None => {
                let entries = self.own_folders.get(&folder.node).cloned().unwrap_or_default();
                Listing { entries: entries.into_iter(), pages: Vec::new() }
            }
        }
    }
}

impl Listing {
    pub fn shared(top: Blob) -> Self {
        Self { pages: vec![top], ..Self::default() }
    }

    /// Returns the next entry, if its name fits.
    pub fn next_if(
        &mut self,
        cache: &PageCache<'_>,
        fits: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Entry>> {
        while self.entries.as_slice().is_empty()
            && let Some(blob) = self.pages.pop()
        {
            match Page::decode_shared(&cache.get(blob)?)? {
                Page::Leaf(entries) => self.entries = entries.into_iter(),
                branch => self.pages.extend(pages_below(&branch).into_iter().rev()),
            }
        }
        let is_due = self.entries.as_slice().first().is_some_and(|entry| fits(&entry.name));
        Ok(is_due.then(|| self.entries.next()).flatten())
    }
}
