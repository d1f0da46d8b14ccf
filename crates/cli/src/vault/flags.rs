//! The arguments that several of the vault's commands take.

use std::path::{Path, PathBuf};
use std::time::Duration;

use veilram_error::Result;
use veilram_vault::Head;

use crate::secret::PasswordArgs;
use crate::units;

#[derive(clap::Args)]
pub(super) struct Common {
    #[command(flatten)]
    pub password: PasswordArgs,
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
    /// A folder, s3://bucket/prefix, a server's address, or @FILE that holds the address
    pub vault: PathBuf,
}

impl Location {
    pub fn parse(&self) -> Result<veilram_remote::Location> {
        veilram_remote::Location::parse(&self.vault)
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
