//! Deciding what a `put` has to write.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use veilram_error::Skipped;

use crate::attempt::Attempt;
use crate::format::{Kind, NodeId, NodePrefix};
use crate::local::Source;
use crate::model::Attributes;
use crate::nodes::{FoundNode, Walker};
use crate::path::VaultPath;
use crate::totals::Totals;

/// An item of the source, with all below it, and the path that it gets.
pub(super) struct PutUnit {
    pub path: VaultPath,
    pub item: usize,
}

#[derive(Default)]
pub(super) struct PutPlan {
    /// What is written and linked, in the order of the source's items.
    pub units: Vec<PutUnit>,
    /// Folders that stay, and get the source's mode and time once the units are linked.
    pub retouched: Vec<PutUnit>,
    /// What the units replace, as far as is known.
    pub replaced: Vec<FoundNode>,
    /// What stays because the vault's version is newer.
    pub skipped: Vec<Skipped>,
    /// Whether the units go into a folder that exists, each on its own.
    pub is_merge: bool,
    /// Whether files stay that are the same or newer in the vault.
    pub is_update: bool,
}

/// Returns whether an update has to leave `stored` alone, since somebody wrote it after the
/// source's copy.
pub(super) fn is_newer(stored: &Attributes, source: &Attributes) -> bool {
    stored.kind != Kind::Folder && stored.modified() > source.modified()
}

pub(super) fn kept_as_newer(path: &VaultPath) -> Skipped {
    let cause = "the vault has a newer version; `put --force` of this one file replaces it".into();
    Skipped { path: path.to_string().into(), cause }
}

impl PutPlan {
    pub fn whole(path: &VaultPath) -> Self {
        Self { units: vec![PutUnit { path: path.clone(), item: 0 }], ..Self::default() }
    }

    /// Compares the source with what is at `path`, and plans to write each item that is not a
    /// folder on both sides. An update writes only what is new, or differs in kind, size, mode or
    /// time and is not newer in the vault.
    pub fn differences(
        walker: &mut Walker<'_>,
        source: &Source<'_>,
        path: &VaultPath,
        is_update: bool,
    ) -> Attempt<Self> {
        let is_folder = |attributes: &Attributes| attributes.kind == Kind::Folder;
        let found = walker.resolve(path)?;
        let is_merge = is_folder(&source.items[0].attributes)
            && found.as_ref().is_some_and(|(_, top)| is_folder(&top.attributes));
        let (path, mut stored) = match found {
            Some((path, top)) if is_merge => {
                let folders = folder_paths(source);
                (path, walker.pruned_tree(top, usize::MAX, |found| folders.contains(&found.path))?)
            }
            // A file whose name differs in how its accents are composed is another file, and stays.
            Some((stored, top)) if stored.name() == path.name() => (path.clone(), vec![top]),
            _ => (path.clone(), Vec::new()),
        };
        let mut stored: HashMap<PathBuf, FoundNode> =
            stored.drain(..).map(|found| (found.path.clone(), found)).collect();
        let mut plan = Self { is_merge, is_update, ..Self::default() };
        let mut stack = vec![(PutUnit { path, item: 0 }, stored.remove(Path::new("")))];
        while let Some((unit, found)) = stack.pop() {
            let attributes = source.items[unit.item].attributes;
            match found {
                Some(found) if is_folder(&found.attributes) => {
                    if !is_folder(&attributes) {
                        return Err(unit.path.taken_by(Kind::Folder).into());
                    }
                    // Linking anything into a folder changes its time, so the folder has to get the
                    // source's again afterwards.
                    let mut may_change = attributes.plain() != found.attributes.plain();
                    for item in source.children(unit.item) {
                        let child = &source.items[item];
                        let old = stored.remove(&found.path.join(OsStr::from_bytes(&child.name)));
                        may_change |= old
                            .as_ref()
                            .is_none_or(|old| old.attributes.plain() != child.attributes.plain());
                        stack.push((PutUnit { path: unit.path.join(&child.name), item }, old));
                    }
                    plan.retouched.extend((may_change && is_update).then_some(unit));
                }
                Some(found) if is_update && found.attributes.plain() == attributes.plain() => {}
                Some(found) if is_update && is_newer(&found.attributes, &attributes) => {
                    plan.skipped.push(kept_as_newer(&unit.path));
                }
                found => {
                    plan.units.push(unit);
                    plan.replaced.extend(found);
                }
            }
        }
        plan.units.sort_by_key(|unit| unit.item);
        Ok(plan)
    }

    pub fn items<'a>(&'a self, source: &'a Source<'_>) -> impl Iterator<Item = usize> + 'a {
        self.units.iter().flat_map(|unit| unit.item..source.items[unit.item].end)
    }

    pub fn totals(&self, source: &Source<'_>) -> Totals {
        Totals::of(self.items(source).map(|item| &source.items[item].attributes))
    }
}

/// Returns the paths of the source's folders, below its top.
fn folder_paths(source: &Source<'_>) -> HashSet<PathBuf> {
    let mut paths = HashSet::new();
    let mut stack = vec![(0, PathBuf::new())];
    while let Some((folder, path)) = stack.pop() {
        for item in source.children(folder) {
            let child = &source.items[item];
            if child.attributes.kind == Kind::Folder {
                stack.push((item, path.join(OsStr::from_bytes(&child.name))));
            }
        }
        paths.insert(path);
    }
    paths
}

pub(super) fn node_of(prefix: NodePrefix, item: usize) -> NodeId {
    NodeId { prefix, number: item as u32 }
}
