//! Listing the nodes that a copy is to have.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use veilram_error::{Result, Skipped};
use veilram_vault::{Salvaged, Scanned};

use super::content::missing_block;
use crate::attempt::Attempt;
use crate::format::{CATALOGUE, NodeId};
use crate::model::{BlockLimits, Entry, Inode};
use crate::nodes::{FoundNode, Walker};
use crate::salvage::{Verdict, judge};
use crate::snapshots::{Run, read_runs, read_snapshots};

/// The folders of a vault that have an inode, or will have. What only waits to be freed is left behind.
#[derive(Default)]
pub(super) struct Nodes {
    /// The root and the catalogue, with all that is below them. Each comes before those that it holds.
    pub folders: Vec<(Entry, Vec<Entry>)>,
    pub runs: Vec<Run>,
    /// What a salvage has lost, or has in a version that may be older.
    pub skipped: Vec<Skipped>,
}

struct Lister<'a> {
    source: &'a Scanned,
    salvaged: Option<&'a Salvaged>,
    limits: BlockLimits,
    nodes: Nodes,
}

impl Nodes {
    pub fn list(
        source: &Scanned,
        salvaged: Option<&Salvaged>,
        limits: BlockLimits,
    ) -> Result<Self> {
        let mut lister = Lister { source, salvaged, limits, nodes: Self::default() };
        lister.list_all().map_err(missing_block)?;
        Ok(lister.nodes)
    }
}

impl Lister<'_> {
    /// Runs `read`, and also returns the paths at which a salvage has missed a block.
    fn walk<T>(
        &self,
        read: impl FnOnce(&mut Walker<'_>) -> Attempt<T>,
    ) -> Attempt<(T, Vec<PathBuf>)> {
        let mut blocks = self.source;
        let mut walker = Walker::new(&mut blocks, self.limits);
        walker.losses = self.salvaged.map(|_| Vec::new());
        Ok((read(&mut walker)?, walker.losses.unwrap_or_default()))
    }

    fn skip(&mut self, path: PathBuf, cause: &str) {
        self.nodes.skipped.push(Skipped { path, cause: cause.into() });
    }

    fn list_all(&mut self) -> Attempt<()> {
        let (root, _) = self.walk(|walker| walker.inode(NodeId::ROOT))?;
        self.add_tree(root.entry(&[]), Path::new("/"))?;
        let (mut runs, losses) = self.walk(read_runs)?;
        let (snapshots, _) = self.walk(|walker| read_snapshots(walker, &runs))?;
        let has_doubt =
            self.salvaged.is_some_and(|it| !it.validity(&CATALOGUE.inode_id()).is_latest());
        let listed: usize = runs
            .iter()
            .map(|run| usize::from(run.is_listed) + usize::from(run.kept.is_some()))
            .sum();
        if has_doubt || !losses.is_empty() || snapshots.len() < listed {
            self.skip("snapshots".into(), "some may be missing from the list");
        }
        let mut whole = HashMap::new();
        for snapshot in snapshots {
            let shown = PathBuf::from(format!("snapshot {}", snapshot.id));
            let top = match snapshot.top.attributes.is_backed_up() {
                true => self.check_snapshot(snapshot.top, shown)?,
                false => self.add_tree(snapshot.top, &shown)?,
            };
            whole.extend(top.map(|top| (top.name.clone(), top)));
        }
        let mut entries = Vec::new();
        for run in &mut runs {
            run.is_listed &= whole.contains_key(&run.name());
            run.kept = whole.remove(&run.kept_name());
            entries.extend(run.kept.iter().cloned().chain([run.entry()]));
        }
        if !entries.is_empty() {
            let catalogue = Entry { node: CATALOGUE, ..Inode::empty_root().entry(&[]) };
            self.nodes.folders.push((catalogue, entries));
        }
        self.nodes.runs = runs;
        Ok(())
    }

    /// A snapshot is all that it was, or it is not copied.
    fn check_snapshot(&mut self, top: Entry, shown: PathBuf) -> Attempt<Option<Entry>> {
        if self.salvaged.is_none() {
            return Ok(Some(top));
        }
        let (tree, losses) =
            self.walk(|walker| walker.tree(FoundNode::of(PathBuf::new(), &top), usize::MAX))?;
        if losses.is_empty() && tree.iter().all(|found| self.has_shared_blobs(found)) {
            return Ok(Some(top));
        }
        self.skip(shown, "a part of it is lost; `check --salvage --snapshot` copies out the rest");
        Ok(None)
    }

    fn has_shared_blobs(&self, found: &FoundNode) -> bool {
        let shared = found.attributes.blobs().filter(|blob| blob.is_shared);
        shared.flat_map(|blob| blob.parts(self.limits)).all(|part| self.source.contains(&part.id))
    }

    /// Adds the folders of a tree, and returns its top unless that is lost. A salvage gives every folder
    /// an inode, since a shared page cannot lose an entry.
    fn add_tree(&mut self, top: Entry, shown: &Path) -> Attempt<Option<Entry>> {
        let is_salvage = self.salvaged.is_some();
        let is_entered = |found: &FoundNode| is_salvage || !found.attributes.extra.has_no_inode;
        let first = FoundNode::of(PathBuf::new(), &top);
        let (mut tree, losses): (Vec<_>, _) =
            self.walk(|walker| walker.pruned_tree(first, usize::MAX, is_entered))?;
        losses.iter().for_each(|path| self.skip(shown.join(path), "it has lost entries"));
        let verdicts = match self.salvaged.filter(|salvaged| salvaged.has_gaps()) {
            Some(salvaged) => judge(salvaged, self.limits, &mut tree)?,
            None => vec![Verdict::Latest; tree.len()],
        };
        let mut places: HashMap<&Path, usize> = HashMap::new();
        let mut new_top = None;
        for (found, verdict) in tree.iter().zip(verdicts) {
            let cause = match verdict {
                Verdict::Latest => None,
                Verdict::MaybeOlder => {
                    Some("its latest version may be lost; the copy may be older")
                }
                Verdict::MaybeMixed => {
                    Some("it may mix versions; `check --salvage` copies out what was found")
                }
                Verdict::Lost => Some("it is lost, wholly or in part"),
            };
            cause.into_iter().for_each(|cause| self.skip(shown.join(&found.path), cause));
            if matches!(verdict, Verdict::MaybeMixed | Verdict::Lost) {
                continue;
            }
            let name = found.path.file_name().map_or(&top.name[..], |name| name.as_encoded_bytes());
            let mut entry = Entry::new(name, found.node, found.attributes);
            if let Some(blob) = entry.attributes.extra.xattrs.filter(|_| is_salvage)
                && self.walk(|walker| walker.blobs(&[blob]))?.0[0].is_none()
            {
                self.skip(shown.join(&found.path), "its extended attributes are lost");
                entry.attributes.extra.xattrs = None;
            }
            if found.attributes.is_folder() && is_entered(found) {
                entry.attributes.extra.has_no_inode = false;
                entry.attributes.extra.content = None;
                places.insert(&found.path, self.nodes.folders.len());
                self.nodes.folders.push((entry.clone(), Vec::new()));
            }
            match found.path.parent() {
                Some(parent) => self.nodes.folders[places[parent]].1.push(entry),
                None => new_top = Some(entry),
            }
        }
        Ok(new_top)
    }
}
