//! The arguments that several of the vault's commands take.

use std::path::{Path, PathBuf};
use std::time::Duration;

use veilram_error::{Error, Result};
use veilram_fs::{VaultFiles, VaultPath};
use veilram_system::files::lies_in;
use veilram_vault::{Head, LayoutName, ShapeRequest};

use crate::secret::PasswordArgs;
use crate::units;

#[derive(Clone, clap::Args)]
pub(super) struct Common {
    #[command(flatten)]
    pub password: PasswordArgs,
    /// Open the vault with a member's key from `keygen`, in place of the password; for `serve`, the
    /// server's own key, which decides its token [default there: one in the state folder]
    #[arg(long, global = true, value_name = "FILE", conflicts_with_all = ["password_file", "password_command"])]
    pub identity: Option<PathBuf>,
    /// The memory budget; a new vault is laid out for it
    #[arg(long, global = true, default_value = "256MiB", value_name = "SIZE", value_parser = units::size)]
    pub ram: u64,
    /// Refuse the vault unless its history holds this head, from `info` on another machine
    #[arg(long, global = true, value_name = "HEAD")]
    pub expect_head: Option<Head>,
    /// Give up when the server, the bucket or a command that holds the folder is silent for this long
    #[arg(long, global = true, default_value = "30s", value_name = "TIME", value_parser = units::time)]
    pub timeout: Duration,
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Location {
    /// A folder, s3://bucket/prefix, sftp://USER@HOST/PATH, a server's address, or @FILE that holds the address
    pub vault: PathBuf,
}

impl Location {
    pub fn parse(&self) -> Result<veilram_remote::Location> {
        veilram_remote::Location::parse(&self.vault)
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct ShapeFlags {
    /// partitions, or levels, which move twice as much and need no index in memory [default:
    /// partitions, if their index fits --ram]
    #[arg(long)]
    layout: Option<LayoutName>,
    /// What it can hold, which also hides how much it does [default: it grows by itself; 4GiB for levels]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    capacity: Option<u64>,
    /// The unit of every access, from 1KiB to 1MiB [default: 4KiB; for a copy, the source's]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    block_size: Option<u64>,
    /// The recent blocks that each machine keeps; more makes accesses cheaper, and a new machine's first
    /// download larger [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    cache: Option<u64>,
}

impl ShapeFlags {
    pub fn request(&self) -> ShapeRequest {
        let Self { layout, capacity, block_size, cache } = *self;
        ShapeRequest { layout, capacity, block_size, cache }
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Padding {
    /// Add accesses, so that the storage learns only a class of size (the default)
    #[arg(long, overrides_with = "no_pad")]
    pad: bool,
    /// Make no extra accesses; the storage can then know a file by its size
    #[arg(long, overrides_with = "pad")]
    no_pad: bool,
}

impl Padding {
    pub fn is_on(&self) -> bool {
        !self.no_pad
    }
}

pub(super) fn is_dash(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Returns the path in the vault for a local source, which is its name unless one is given.
pub(super) fn path_for(source: &Path, given: Option<&Path>) -> Result<VaultPath> {
    // The name of "." is that of the folder that it stands for.
    let real = || Some(source.canonicalize().ok()?.file_name()?.into());
    let name = || source.file_name().map(PathBuf::from).or_else(real).filter(|_| !is_dash(source));
    let path = given.map(PathBuf::from).or_else(name);
    VaultPath::parse(path.ok_or_else(|| Error::invalid("this source has no name, so give a PATH"))?)
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct SnapshotFlag {
    /// Read a snapshot: its id, "latest", or a date or a time for the last one until then
    #[arg(long, value_name = "ID|DATE")]
    pub snapshot: Option<String>,
}

impl SnapshotFlag {
    pub fn apply(&self, fs: &VaultFiles, path: &VaultPath) -> Result<VaultFiles> {
        self.snapshot.as_ref().map_or_else(|| Ok(fs.clone()), |name| fs.at_snapshot(name, path))
    }
}

pub(super) fn check_apart_from_storage(path: &Path, at: &Location) -> Result<()> {
    if lies_in(path, &at.vault) {
        return Err(Error::invalid(
            "the recovery file would hand the key to the storage; keep it elsewhere",
        ));
    }
    Ok(())
}
