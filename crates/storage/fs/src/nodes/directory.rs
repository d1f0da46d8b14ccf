//! A folder as a B-tree, so that a change touches a few pages however large the folder is.
//!
//! Pages split when they are full and go when they are empty, so removing an entry never needs a
//! new block.

use unicode_normalization::UnicodeNormalization;
use veilram_system::text::is_same_name;

use super::transaction::Transaction;
use crate::attempt::Attempt;
use crate::format::{NodeId, PageRef, encode, malformed};
use crate::model::{Entry, Inode, Page, entry_sizes};

/// No B-tree that fits in a vault has this many levels.
pub(crate) const MAX_DEPTH: usize = 40;
/// The most bytes that a page's kind and its count take.
const PAGE_OVERHEAD: usize = 4;

/// Returns the child of a branch that `name` belongs under.
pub(crate) fn child_for(children: &[(Vec<u8>, PageRef)], name: &[u8]) -> usize {
    children[1..].partition_point(|(first, _)| &first[..] <= name)
}

impl Page {
    fn first_name(&self) -> Vec<u8> {
        match self {
            Self::Leaf(entries) => entries[0].name.clone(),
            Self::Branch(children) => children[0].0.clone(),
        }
    }

    /// Cuts the page into pages of at most `room` bytes.
    fn cut(self, room: usize) -> Vec<Self> {
        match self {
            Self::Leaf(entries) => {
                cut(entry_sizes(&entries), entries, room).into_iter().map(Self::Leaf).collect()
            }
            Self::Branch(children) => {
                // A branch of own pages alone does not store which sort each is.
                let is_own = |child: &(_, PageRef)| matches!(child.1, PageRef::Own(_));
                let spared = usize::from(children.iter().all(is_own));
                let sizes = children.iter().map(|child| encode(child).len() - spared).collect();
                cut(sizes, children, room).into_iter().map(Self::Branch).collect()
            }
        }
    }
}

/// Cuts `items` into parts of about equal size, so that a split leaves room on both sides.
fn cut<T>(sizes: Vec<usize>, items: Vec<T>, room: usize) -> Vec<Vec<T>> {
    let room = room - PAGE_OVERHEAD;

    let total: usize = sizes.iter().sum();
    let aim = total.div_ceil(total.div_ceil(room).max(1));
    let mut parts = Vec::new();
    let mut part = Vec::new();
    let mut filled = 0;
    for (item, size) in items.into_iter().zip(sizes) {
        if filled > 0 && (filled >= aim || filled + size > room) {
            parts.push(std::mem::take(&mut part));
            filled = 0;
        }
        part.push(item);
        filled += size;
    }
    parts.push(part);
    parts
}

/// Puts branches over `top` until one page is left for the inode. `store` stores each of the others
/// and returns its number.
fn add_branches(mut top: Page, room: usize, mut store: impl FnMut(&Page) -> u64) -> Vec<u8> {
    loop {
        match <[Page; 1]>::try_from(top.cut(room)) {
            Ok([page]) => return page.encode(),
            Err(pages) => {
                top = Page::Branch(
                    pages.iter().map(|p| (p.first_name(), PageRef::Own(store(p)))).collect(),
                )
            }
        }
    }
}

/// Builds a folder from these sorted entries, and returns its top page, which has at most `room` bytes,
/// and its other pages by number.
pub(crate) fn build_folder(entries: Vec<Entry>, room: usize) -> (Vec<u8>, Vec<Vec<u8>>) {
    let mut pages = Vec::new();
    let top = add_branches(Page::Leaf(entries), room, |page| {
        pages.push(page.encode());
        pages.len() as u64 - 1
    });
    (top, pages)
}

impl Transaction<'_> {
    /// Adds, replaces or (with `None`) removes the entry `name`, and writes the folder's inode.
    pub fn set_entry(
        &mut self,
        folder: &mut Inode,
        name: &[u8],
        entry: Option<Entry>,
    ) -> Attempt<()> {
        let top = Page::decode(&folder.inline, folder.node)?;
        let top = self.change_page(folder, top, name, entry, MAX_DEPTH)?;
        let top = if top.is_empty() { Page::Leaf(Vec::new()) } else { top };
        self.set_top(folder, top);
        folder.changes += 1;
        self.store(folder);
        Ok(())
    }

    pub fn set_top(&mut self, folder: &mut Inode, top: Page) {
        let room = self.limits.inline_room(&folder.attributes);
        folder.inline = add_branches(top, room, |page| self.add_page(folder, page));
    }

    fn add_page(&mut self, folder: &mut Inode, page: &Page) -> u64 {
        self.write(folder.node.block_id(folder.blocks), Some(page.encode()));
        folder.blocks += 1;
        folder.blocks - 1
    }

    /// Changes an entry in or below `page`, and returns that page, which may then be empty or too
    /// large.
    fn change_page(
        &mut self,
        folder: &mut Inode,
        mut page: Page,
        name: &[u8],
        entry: Option<Entry>,
        depth_left: usize,
    ) -> Attempt<Page> {
        match &mut page {
            Page::Leaf(entries) => {
                let at = entries.partition_point(|other| &other.name[..] < name);
                let present = entries.get(at).is_some_and(|other| other.name == name);
                entries.splice(at..at + usize::from(present), entry);
            }
            Page::Branch(children) => {
                let depth_left =
                    depth_left.checked_sub(1).ok_or_else(|| malformed("a loop of pages"))?;
                let at = child_for(children, name);
                let before = self.read_page(folder.node, children[at].1)?;
                let child = Page::decode(&before, folder.node)?;
                let child = self.change_page(folder, child, name, entry, depth_left)?;
                let own = match children[at].1 {
                    PageRef::Own(number) => Some(folder.node.block_id(number)),
                    PageRef::Shared(_) => None,
                };
                if child.is_empty() {
                    own.into_iter().for_each(|id| self.write(id, None));
                    children.remove(at);
                    return Ok(page);
                }
                let parts = child.cut(self.limits.inline_size());
                match (own, parts[0].encode()) {
                    (Some(_), after) if after == before => {}
                    (Some(id), after) => self.write(id, Some(after)),
                    (None, _) => children[at].1 = PageRef::Own(self.add_page(folder, &parts[0])),
                }
                for (place, part) in (at + 1..).zip(&parts[1..]) {
                    let page = PageRef::Own(self.add_page(folder, part));
                    children.insert(place, (part.first_name(), page));
                }
            }
        }
        Ok(page)
    }

    pub fn find_entry(&mut self, folder: &Inode, name: &[u8]) -> Attempt<Option<Entry>> {
        search_folder(folder, name, |page| self.read_page(folder.node, page))
    }

    pub fn read_page(&mut self, folder: NodeId, page: PageRef) -> Attempt<Vec<u8>> {
        match page {
            PageRef::Own(number) => self.read(folder.block_id(number)),
            PageRef::Shared(blob) => self.read_blob(blob),
        }
    }
}

/// Returns the entries of the leaf where `name` belongs. `page` fetches the pages below the top.
fn leaf_for(
    folder: &Inode,
    name: &[u8],
    page: &mut impl FnMut(PageRef) -> Attempt<Vec<u8>>,
) -> Attempt<Vec<Entry>> {
    let mut bytes = folder.inline.clone();
    for _ in 0..MAX_DEPTH {
        match Page::decode(&bytes, folder.node)? {
            Page::Leaf(entries) => return Ok(entries),
            Page::Branch(children) => bytes = page(children[child_for(&children, name)].1)?,
        }
    }
    Err(malformed("a loop of pages").into())
}

/// Looks for exactly `name`.
pub(crate) fn search_folder(
    folder: &Inode,
    name: &[u8],
    mut page: impl FnMut(PageRef) -> Attempt<Vec<u8>>,
) -> Attempt<Option<Entry>> {
    Ok(leaf_for(folder, name, &mut page)?.into_iter().find(|entry| entry.name == name))
}

/// Looks for `name` as a user typed it: exactly, or else for the one name that differs only in
/// whether its accents are composed. `page` may be asked for one page several times.
pub(crate) fn search_as_typed(
    folder: &Inode,
    name: &[u8],
    mut page: impl FnMut(PageRef) -> Attempt<Vec<u8>>,
) -> Attempt<Option<Entry>> {
    let mut near = leaf_for(folder, name, &mut page)?;
    if let Some(at) = near.iter().position(|entry| entry.name == name) {
        return Ok(Some(near.swap_remove(at)));
    }
    let Some(text) = str::from_utf8(name).ok().filter(|text| !text.is_ascii()) else {
        return Ok(None);
    };
    // The other spellings sort elsewhere, so they may lie in other leaves.
    for spelling in [text.nfc().collect::<String>(), text.nfd().collect()] {
        near.extend(leaf_for(folder, spelling.as_bytes(), &mut page)?);
    }
    near.retain(|entry| is_same_name(&entry.name, name));
    let found = near.pop();
    // If two different names both look like the typed one, neither is picked.
    Ok(found.filter(|found| near.iter().all(|other| other.name == found.name)))
}
