//! Copying out every file that is intact, without writing to the vault.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use veilram_destination::TreeWriter;
use veilram_error::{Error, ErrorKind, Result, Skipped};
use veilram_system::files::{cannot, sync_parent};
use veilram_vault::{Salvaged, Vault};

use super::verdicts::{Verdict, judge};
use crate::attempt::{Attempt, Fault, Retry};
use crate::format::{Blob, CATALOGUE, Kind, NodeId};
use crate::local::extract;
use crate::model::{Attributes, BlockLimits, Inode, blobs_in_pack, pack_id};
use crate::nodes::{FoundNode, Walker};
use crate::path::VaultPath;
use crate::snapshots::{choose, read_runs, read_snapshots};
use crate::totals::{Progress, Totals};

const LOST_AND_FOUND: &str = "lost+found";
/// The folder in `lost+found` for files that cannot be shown to be whole.
const DOUBTFUL: &str = "doubtful";

/// What a salvage found. Its paths start with a slash, as in the vault.
#[derive(Clone, Debug)]
pub struct SalvageReport {
    /// What was copied out whole.
    pub copied: Totals,
    /// Files that have lost a block or may mix versions, and folders that have lost entries.
    pub lost: Vec<PathBuf>,
    /// Every entry whose latest version is not proved to be in the copy, with the cause.
    pub skipped: Vec<Skipped>,
    /// How many entries were copied without their mode or their time, which the disk refused.
    pub without_attributes: u64,
}

/// An empty folder to salvage into. All is written inside it, since it may be the only place
/// with room, and whatever was copied stays even if the salvage then fails.
pub struct SalvageFolder(PathBuf);

impl SalvageFolder {
    /// Makes the folder, or takes one that is empty.
    pub fn prepare(path: &Path) -> Result<Self> {
        let mut entries = fs::create_dir_all(path)
            .and_then(|()| fs::read_dir(path))
            .map_err(cannot("write", path))?;
        if entries.any(|entry| !entry.is_ok_and(|entry| entry.file_name() == LOST_AND_FOUND)) {
            let message = format!("{} is not empty; name a new folder", path.display());
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        Ok(Self(path.to_owned()))
    }

    /// Copies all that is intact in `vault` into this folder.
    pub(crate) fn fill_from(
        &self,
        vault: &Vault,
        is_damaged: bool,
        snapshot: Option<&str>,
        progress: Progress<'_>,
    ) -> Result<SalvageReport> {
        let Self(destination) = self;
        let spool = tempfile::tempfile_in(destination).map_err(cannot("write", destination))?;
        let salvaged = vault.salvage(spool, progress)?;
        let mut blocks = salvaged.blocks();
        let mut walker = Walker::new(&mut blocks, BlockLimits::new(vault.block_size() as u64)?);
        walker.losses = Some(Vec::new());
        let mut writer = TreeWriter::in_folder(destination);
        let outcome = Retry::ONCE.run(|| {
            if let Some(name) = snapshot {
                let selection = Selection::of_snapshot(&mut walker, name, destination)?;
                return selection
                    .write(&mut walker, &mut writer, progress)
                    .map(|copied| (selection, copied));
            }
            let mut selection = Selection::walk(&mut walker, destination)?;
            if is_damaged || salvaged.has_gaps() {
                selection.add_strays(&mut walker, &salvaged)?;
            }
            if salvaged.has_gaps() {
                selection.sort_out(&mut walker, &salvaged)?;
            }
            let copied = selection.write(&mut walker, &mut writer, progress)?;
            Ok((selection, copied))
        });
        let (selection, copied) = outcome.map_err(Fault::into_error)?;
        writer.sync()?;
        sync_parent(destination).map_err(cannot("write", destination))?;
        Ok(selection.report(copied, walker.losses.unwrap_or_default(), &writer))
    }
}

/// The entries to copy out, and what is in doubt about them.
struct Selection {
    /// The root comes first, and each folder before what it holds.
    tree: Vec<FoundNode>,
    lost_and_found: PathBuf,
    /// The files that may mix versions, under the paths that they have in the vault.
    doubtful: Vec<FoundNode>,
    maybe_older: Vec<(PathBuf, Kind)>,
}

fn new_folder(path: PathBuf) -> FoundNode {
    FoundNode { path, node: NodeId::ROOT, attributes: Attributes::new(Kind::Folder, 0) }
}

impl Selection {
    fn walk(walker: &mut Walker<'_>, destination: &Path) -> Attempt<Self> {
        let root = walker.find(&VaultPath::default())?;
        Ok(Self::new(walker.tree(root, usize::MAX)?, destination))
    }

    fn new(tree: Vec<FoundNode>, destination: &Path) -> Self {
        let mut name = PathBuf::from(LOST_AND_FOUND);
        let is_named = |name: &Path| {
            tree.iter().any(|found| found.path.as_os_str().eq_ignore_ascii_case(name))
        };
        while destination.join(&name).exists() || is_named(&name) {
            name.as_mut_os_string().push("+");
        }
        Self { tree, lost_and_found: name, doubtful: Vec::new(), maybe_older: Vec::new() }
    }

    /// Nothing in a snapshot has changed since it was made, so all that is found of it is right.
    fn of_snapshot(walker: &mut Walker<'_>, name: &str, destination: &Path) -> Attempt<Self> {
        let snapshots = read_runs(walker).and_then(|runs| read_snapshots(walker, &runs))?;
        let snapshot = choose(&snapshots, name, &VaultPath::default())?;
        let path: PathBuf =
            snapshot.path.names().iter().map(|name| OsStr::from_bytes(name)).collect();
        let mut tree: Vec<_> =
            path.ancestors().skip(1).map(|above| new_folder(above.to_owned())).collect();
        tree.reverse();
        tree.extend(walker.tree(FoundNode::of(path, &snapshot.top), usize::MAX)?);
        Ok(Self::new(tree, destination))
    }

    /// Adds the files and folders that no folder names any more.
    fn add_strays(&mut self, walker: &mut Walker<'_>, salvaged: &Salvaged) -> Attempt<()> {
        let reachable: HashSet<NodeId> = self.tree.iter().map(|found| found.node).collect();
        let mut strays = Vec::new();
        let mut named = HashSet::new();
        let mut inodes = Vec::new();
        salvaged.blocks().find(
            |bytes| Some(Inode::decode(bytes).ok()?.node.inode_id()),
            |bytes| {
                inodes.extend(
                    Some(Inode::decode(bytes)?).filter(|inode| !reachable.contains(&inode.node)),
                );
                Ok(())
            },
        )?;
        // One that has a blob and no size stands for the packs of a put that was under way.
        for inode in inodes
            .into_iter()
            .filter(|it| it.attributes.size > 0 || it.attributes.extra.content.is_none())
        {
            let name = format!("{}-{}", hex::encode(inode.node.prefix.0), inode.node.number);
            let path = self.lost_and_found.join(name);
            if inode.attributes.kind == Kind::Folder {
                named.extend(walker.entries(&inode, &path)?.iter().map(|entry| entry.node));
            }
            strays.push(FoundNode { path, node: inode.node, attributes: inode.attributes });
        }
        let mut known = HashSet::new();
        for stray in strays.into_iter().filter(|stray| !named.contains(&stray.node)) {
            let is_catalogue = stray.node == CATALOGUE;
            let tree: Vec<_> = walker.pruned_tree(stray, usize::MAX, |found| {
                !(is_catalogue && found.attributes.is_backed_up())
            })?;
            known.extend(tree.iter().flat_map(|found| found.attributes.own_blobs()));
            self.tree.extend(tree.into_iter().filter(|_| !is_catalogue));
        }
        known.extend(self.tree.iter().flat_map(|found| found.attributes.own_blobs()));
        Ok(self.add_stray_blobs(walker.limits, salvaged, &known)?)
    }

    /// Adds what is in packs and has lost its entry, and with that its name and attributes.
    fn add_stray_blobs(
        &mut self,
        limits: BlockLimits,
        salvaged: &Salvaged,
        known: &HashSet<Blob>,
    ) -> Result<()> {
        salvaged.blocks().find(pack_id, |pack| {
            for blob in
                blobs_in_pack(pack, limits)?.into_iter().filter(|blob| !known.contains(blob))
            {
                let mut attributes = Attributes::new(Kind::File, blob.length);
                attributes.extra.has_no_inode = true;
                attributes.extra.content = Some(blob);
                let name = format!("{}-at-{}", hex::encode(blob.stream.prefix.0), blob.offset);
                self.tree.push(FoundNode {
                    path: self.lost_and_found.join(name),
                    node: blob.stream,
                    attributes,
                });
            }
            Ok(())
        })
    }

    /// Takes the files that cannot be shown to be whole out of the tree.
    fn sort_out(&mut self, walker: &mut Walker<'_>, salvaged: &Salvaged) -> Attempt<()> {
        let verdicts = judge(salvaged, walker.limits, &mut self.tree)?;
        for (found, verdict) in std::mem::take(&mut self.tree).into_iter().zip(verdicts) {
            match verdict {
                Verdict::Lost => walker.lose(&found.path)?,
                Verdict::MaybeMixed => self.doubtful.push(found),
                Verdict::MaybeOlder => {
                    self.maybe_older.push((found.path.clone(), found.attributes.kind));
                    self.tree.push(found);
                }
                Verdict::Latest => self.tree.push(found),
            }
        }
        Ok(())
    }

    fn place_of_doubtful(&self, path: &Path) -> PathBuf {
        self.lost_and_found.join(DOUBTFUL).join(path)
    }

    /// Copies the selection out, and returns the totals of what is whole.
    fn write(
        &self,
        walker: &mut Walker<'_>,
        writer: &mut TreeWriter,
        progress: Progress<'_>,
    ) -> Attempt<Totals> {
        let has_strays = self.tree.iter().any(|found| found.path.starts_with(&self.lost_and_found));
        if has_strays || !self.doubtful.is_empty() {
            writer.create_folder(&self.lost_and_found, 0o700)?;
        }
        let copied = extract(walker, &self.tree[1..], writer, progress)?;

        // Doubtful files are probably right, and may be all that is left, so they are set apart and
        // not dropped.
        let moved = |file: &FoundNode| FoundNode {
            path: self.place_of_doubtful(&file.path),
            ..file.clone()
        };
        let files: Vec<_> = self.doubtful.iter().map(moved).collect();
        let above = files.iter().flat_map(|file| file.path.ancestors().skip(1));
        let folders: BTreeSet<_> = above.filter(|up| up.components().count() > 1).collect();
        let folders = folders.into_iter().map(|path| new_folder(path.to_owned()));
        let tree: Vec<_> = folders.chain(files.iter().cloned()).collect();
        extract(walker, &tree, writer, progress)?;
        Ok(copied)
    }

    fn report(&self, copied: Totals, losses: Vec<PathBuf>, writer: &TreeWriter) -> SalvageReport {
        // If an entry has several causes, the one that is inserted later is graver and replaces the
        // others.
        let mut causes = BTreeMap::new();
        for (path, kind) in &self.maybe_older {
            let cause = match kind {
                Kind::Folder => "its latest entries may be missing from the copy",
                _ => "its latest version may be lost; the copy is whole, but may be older",
            };
            causes.insert(path.clone(), cause.to_owned());
        }
        causes.extend(writer.skipped().into_iter().map(|entry| (entry.path, entry.cause)));
        let mut lost = BTreeSet::new();
        for file in &self.doubtful {
            let place = self.place_of_doubtful(&file.path);
            let cause = format!("it may mix versions; what was found is in {}", place.display());
            causes.insert(file.path.clone(), cause);
            lost.insert(file.path.clone());
        }
        for path in losses {
            causes.insert(path.clone(), "it is lost, wholly or in part".to_owned());
            lost.insert(path);
        }
        let in_vault = |path: PathBuf| Path::new("/").join(path);
        let skipped = |(path, cause)| Skipped { path: in_vault(path), cause };
        SalvageReport {
            copied,
            lost: lost.into_iter().map(in_vault).collect(),
            skipped: causes.into_iter().map(skipped).collect(),
            without_attributes: writer.without_attributes(),
        }
    }
}
