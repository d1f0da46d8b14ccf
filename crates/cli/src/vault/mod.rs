//! `veilram vault`: its commands, and what they share.

mod admin;
mod get;
mod mount;
mod names;
mod own;
mod put;
mod serve;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use indicatif::HumanBytes;
use serde_json::json;
use veilram_error::{Error, ErrorKind, Result, Skipped};
use veilram_fs::{FileSystem, Totals};
use veilram_remote::ConnectOptions;
use veilram_store::FolderStore;
use veilram_vault::server::VaultServer;
use veilram_vault::{Forecast, Head, Secret, Settings, Shape, Vault, Work};

use crate::output::{Output, count};
use crate::secret::PasswordArgs;
use crate::units;

pub const TRUST: &str = "Trusted: this machine and whoever has the password. The storage still sees \
    the capacity and the number and timing of accesses, and so the size of what is copied, \
    rounded up to a power of two.";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Options of every vault command")]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    password: PasswordArgs,
    /// The memory budget; a new vault is laid out for it
    #[arg(long, global = true, default_value = "256MiB", value_name = "SIZE", value_parser = units::size)]
    ram: u64,
    /// Refuse the vault unless its history holds this head, from `info` on another machine
    #[arg(long, global = true, value_name = "HEAD")]
    expect_head: Option<Head>,
    /// Give up when the server, the bucket or a command that holds the folder is silent for this long
    #[arg(long, global = true, default_value = "30s", value_name = "TIME", value_parser = units::time)]
    timeout: Duration,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create an empty vault
    Init(admin::Init),
    /// Copy a file or a folder into the vault
    Put(put::Put),
    /// Copy a file or a folder out of the vault
    Get(get::Get),
    /// List a folder
    Ls(names::List),
    /// Remove a file or a folder
    Rm(names::Remove),
    /// Rename a file or a folder
    Mv(names::Rename),
    /// Make a folder
    Mkdir(names::MakeFolder),
    /// Show the vault as a folder, for ordinary programs to use
    Mount(mount::Mount),
    /// Serve a folder or a bucket to several machines at once; needs no password
    ///
    /// The server holds no key to the data. It sees what the storage sees, and which client makes
    /// each access. Whoever has its address can destroy the vault, but not read it.
    Serve(serve::Serve),
    /// Verify every stored byte
    Check(admin::Check),
    /// Show the capacity, the use, the stored size and the head
    Info(Location),
    /// Change the password, or set one with the recovery file
    Passwd(admin::Passwd),
    /// Write a recovery file, which opens the vault without its password
    RecoveryFile(admin::RecoveryFile),
    /// Raise the capacity
    Grow(admin::Grow),
    /// Trust an old copy that you restored on purpose; this rewrites the whole vault
    AcceptRollback(Location),
}

#[derive(clap::Args)]
#[group(skip)]
struct Location {
    /// A folder, s3://bucket/prefix, a server's address, or @FILE that holds the address
    vault: PathBuf,
}

impl Location {
    fn parse(&self) -> Result<veilram_remote::Location> {
        veilram_remote::Location::parse(&self.vault)
    }
}

#[derive(clap::Args)]
#[group(skip)]
struct Padding {
    /// Add accesses, so that the storage learns only a class of size (the default)
    #[arg(long, overrides_with = "no_pad")]
    pad: bool,
    /// Make no extra accesses; the storage can then know a file by its size
    #[arg(long, overrides_with = "pad")]
    no_pad: bool,
}

impl Padding {
    fn is_on(&self) -> bool {
        !self.no_pad
    }
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let reach = ConnectOptions::new(args.common.timeout);
    let session = Session {
        common: args.common,
        output,
        reach,
        server: OnceLock::new(),
        start: Instant::now(),
    };
    match args.command {
        Command::Init(command) => command.run(&session),
        Command::Put(command) => command.run(&session),
        Command::Get(command) => command.run(&session),
        Command::Ls(command) => command.run(&session),
        Command::Rm(command) => command.run(&session),
        Command::Mv(command) => command.run(&session),
        Command::Mkdir(command) => command.run(&session),
        Command::Mount(command) => command.run(&session),
        Command::Serve(command) => command.run(&session),
        Command::Check(command) => command.run(&session),
        Command::Info(location) => admin::info(&session, &location),
        Command::Passwd(command) => command.run(&session),
        Command::RecoveryFile(command) => command.run(&session),
        Command::Grow(command) => command.run(&session),
        Command::AcceptRollback(location) => admin::accept_rollback(&session, &location),
    }
}

/// One run of one command.
struct Session {
    common: Common,
    output: Output,
    reach: ConnectOptions,
    server: OnceLock<Arc<dyn VaultServer>>,
    start: Instant,
}

fn is_dash(path: &Path) -> bool {
    path.as_os_str() == "-"
}

impl Session {
    fn settings(&self, at: &Location) -> Result<Settings> {
        let mut settings = at.parse()?.settings(None)?;
        let Common { ram, expect_head, timeout, .. } = self.common;
        (settings.ram, settings.expect_head, settings.timeout) = (ram, expect_head, timeout);
        Ok(settings)
    }

    fn server(&self, at: &Location) -> Result<Arc<dyn VaultServer>> {
        if let Some(server) = self.server.get() {
            return Ok(server.clone());
        }
        let server = at.parse()?.server(&self.reach, false)?;
        Ok(self.server.get_or_init(|| server).clone())
    }

    /// `None` if there is no vault, so that nobody types a password in vain.
    fn find(&self, at: &Location) -> Result<Option<Arc<dyn VaultServer>>> {
        let server = self.server(at)?;
        match server.root() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            root => root.map(|_| Some(server)),
        }
    }

    fn require(&self, at: &Location) -> Result<Arc<dyn VaultServer>> {
        let folder = at.parse()?;
        self.find(at)?.ok_or_else(|| {
            let advice = folder.missing_bucket(&self.reach).map(|error| error.to_string());
            let advice = advice.as_deref().unwrap_or("`vault init` or `put --create` makes one");
            Error::not_found(format!("there is no vault in {folder}; {advice}"))
        })
    }

    fn unlock(&self, at: &Location, secret: Secret<'_>) -> Result<FileSystem> {
        Vault::open(self.server(at)?, secret, self.settings(at)?).map(FileSystem::new)
    }

    fn open(&self, at: &Location) -> Result<FileSystem> {
        self.require(at)?;
        self.unlock(at, Secret::Password(&self.common.password.read(false)?))
    }

    fn create(&self, at: &Location, shape: Shape, password: &[u8]) -> Result<FileSystem> {
        if self.common.expect_head.is_some() {
            return Err(Error::tampered(
                "--expect-head names a vault's history, and there is no vault",
            ));
        }
        // This checks the shape before anything is made.
        Forecast::of_new_vault(shape, self.common.ram)?;
        let settings = self.settings(at)?;
        at.parse()?.folder().map(FolderStore::create).transpose()?;
        Vault::create(self.server(at)?, password, shape, settings).map(FileSystem::new)
    }

    /// Opens the vault, runs `act`, and closes it again.
    fn with<T>(&self, at: &Location, act: impl FnOnce(&FileSystem) -> Result<T>) -> Result<T> {
        let fs = self.open(at)?;
        let value = act(&fs)?;
        fs.vault().rest().map(|()| value)
    }

    fn report_copy(
        &self,
        verb: &str,
        copied: Totals,
        place: impl std::fmt::Display,
        skipped: &[Skipped],
    ) -> Result<()> {
        let (traffic, seconds) = (self.reach.meter.traffic(), self.start.elapsed().as_secs_f64());
        let json = json!({
            "files": copied.files,
            "folders": copied.folders,
            "size": copied.bytes,
            "bytes": traffic.bytes(),
            "read_bytes": traffic.read_bytes,
            "written_bytes": traffic.written_bytes,
            "requests": traffic.requests,
            "seconds": seconds,
        });
        let (files, size) = (count(copied.files, "file"), HumanBytes(copied.bytes));
        let message = format!("{verb} {files} ({size}) {place} in {seconds:.1} s");
        self.output.done_except(json, message, skipped)
    }

    fn report_estimate(&self, forecast: &Forecast, work: Work) -> Result<()> {
        let traffic = forecast.traffic(work);
        let json = json!({
            "bytes": traffic.bytes(),
            "read_bytes": traffic.read_bytes,
            "written_bytes": traffic.written_bytes,
            "requests": traffic.requests,
            "accesses": work.accesses,
            "bulk_blocks": work.bulk_blocks,
        });
        let text = format!(
            "about {} bytes ({} read, {} written) in {} requests",
            traffic.bytes(),
            HumanBytes(traffic.read_bytes),
            HumanBytes(traffic.written_bytes),
            traffic.requests
        );
        self.output.result(&json, text)
    }
}
