//! Copying out every file that is intact, without writing to the vault.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use veilram_base::{Error, ErrorKind, Result};
use veilram_vault::Salvaged;

use crate::attributes::{Attributes, Kind};
use crate::extract::{Target, cannot_write, sync_tree};
use crate::format::{Inode, Node};
use crate::walk::{Found, Walker};
use crate::{Attempt, FileSystem, Progress, Totals, VaultPath, retry};

const LOST_AND_FOUND: &str = "lost+found";

/// What a salvage found.
#[derive(Clone, Debug)]
pub struct SalvageReport {
    /// What was copied out whole.
    pub copied: Totals,
    /// Files that have lost a block, and folders that have lost entries.
    pub lost: Vec<PathBuf>,
}

/// An empty folder to salvage into. All is written inside it, since it may be the only place
/// with room, and whatever was copied stays even if the salvage then fails.
pub struct SalvageFolder(PathBuf);

impl SalvageFolder {
    /// Makes the folder, or takes one that is empty.
    pub fn prepare(path: &Path) -> Result<Self> {
        let mut entries = fs::create_dir_all(path)
            .and_then(|()| fs::read_dir(path))
            .map_err(cannot_write(path))?;
        if entries.any(|entry| !entry.is_ok_and(|entry| entry.file_name() == LOST_AND_FOUND)) {
            let message = format!("{} is not empty; name a new folder", path.display());
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        Ok(Self(path.to_owned()))
    }
}

impl FileSystem {
    /// Copies the whole tree out. If the vault `is_damaged`, files that no folder names any more
    /// go to a folder `lost+found`.
    pub fn salvage(
        &self,
        SalvageFolder(destination): &SalvageFolder,
        is_damaged: bool,
        progress: Progress<'_>,
    ) -> Result<SalvageReport> {
        let spool = tempfile::tempfile_in(destination).map_err(cannot_write(destination))?;
        let salvaged = self.vault.salvage(spool, progress)?;
        let mut blocks = &salvaged;
        let mut walker = Walker::new(&mut blocks, self.layout()?);
        walker.losses = Some(Vec::new());
        let copied = retry(1, || {
            let root = walker.find(&VaultPath::default())?;
            let mut tree = walker.tree(root, usize::MAX)?;
            if is_damaged {
                add_strays(&mut walker, &salvaged, &mut tree, destination)?;
            }
            Target { path: destination, destination }.fill(&mut walker, &tree[1..], progress)
        })?;
        sync_tree(&destination.join(".")).map_err(cannot_write(destination))?;
        let mut lost = walker.losses.unwrap_or_default();
        lost.sort();
        lost.dedup();
        Ok(SalvageReport { copied, lost })
    }
}

fn add_strays(
    walker: &mut Walker<'_>,
    salvaged: &Salvaged,
    tree: &mut Vec<Found>,
    destination: &Path,
) -> Attempt<()> {
    let mut folder = PathBuf::from(LOST_AND_FOUND);
    while destination.join(&folder).exists() || tree.iter().any(|found| found.path == folder) {
        folder.as_mut_os_string().push("+");
    }
    let reachable: HashSet<Node> = tree.iter().map(|found| found.node).collect();
    let (mut strays, mut named) = (Vec::new(), HashSet::new());
    for bytes in salvaged.find(|bytes| Some(Inode::decode(bytes).ok()?.node.inode_id()))? {
        let inode = Inode::decode(&bytes)?;
        if reachable.contains(&inode.node) {
            continue;
        }
        let path = folder.join(format!("{}-{}", hex::encode(inode.node.stem), inode.node.number));
        if inode.attributes.kind == Kind::Folder {
            named.extend(walker.entries(&inode, &path)?.iter().map(|entry| entry.node));
        }
        strays.push(Found { path, node: inode.node, attributes: inode.attributes });
    }
    strays.retain(|stray| !named.contains(&stray.node));
    if !strays.is_empty() {
        tree.push(Found {
            path: folder,
            node: Node::ROOT,
            attributes: Attributes::new(Kind::Folder, 0),
        });
    }
    for stray in strays {
        tree.extend(walker.tree(stray, usize::MAX)?);
    }
    Ok(())
}
