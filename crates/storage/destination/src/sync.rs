//! Making what was written durable.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use veilram_system::files::sync_folder;

const FUSE_MAGIC: u32 = 0x6573_5546;

pub(crate) fn is_on_fuse(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|found| found.f_type as u32 == FUSE_MAGIC)
}

/// Makes a file or a tree durable. For a tree, one sync of its file system is far quicker than one
/// of each file.
pub(crate) fn sync_tree(top: &Path) -> io::Result<()> {
    let found = top.symlink_metadata()?;
    if !found.is_file() && !found.is_dir() {
        return Ok(());
    }
    match File::open(top) {
        Ok(file) if found.is_file() => file.sync_all(),
        // A sync of the whole file system never reaches one that FUSE serves.
        #[cfg(target_os = "linux")]
        Ok(folder) if !is_on_fuse(top) => Ok(rustix::fs::syncfs(folder)?),
        Ok(_) => {
            fs::read_dir(top)?.try_for_each(|entry| sync_tree(&entry?.path()))?;
            sync_folder(top)
        }
        // The entry's mode may forbid opening it, and then only a sync of everything helps.
        Err(_) => {
            rustix::fs::sync();
            Ok(())
        }
    }
}
