//! `veilram vault`: its commands.

mod admin;
mod backup;
mod copy;
mod flags;
mod get;
mod list;
mod members;
#[cfg(target_os = "linux")]
mod mount;
mod names;
mod own;
mod put;
mod serve;
mod session;
mod snapshots;

use flags::{Common, Location};
use session::Session;
use veilram_error::Result;

use crate::output::Output;

pub const TRUST: &str = "Trusted: this machine and whoever has the password or a member's key. The storage still sees \
    roughly how much the vault has held and the number and timing of accesses, and so the size of what is copied, \
    rounded up to a power of two.";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Options of every vault command")]
    common: Common,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create an empty vault
    Init(admin::Init),
    /// Copy a file or a folder into the vault
    Put(put::Put),
    /// Copy a file or a folder out of the vault
    Get(get::Get),
    /// Make a path equal to a local folder, and keep that state as a snapshot
    Backup(backup::Backup),
    /// List the snapshots, oldest first
    Snapshots(snapshots::Snapshots),
    /// Remove snapshots, and free the room that only they needed
    Forget(snapshots::Forget),
    /// Compare a local folder with its copy; exit with 1 if they differ
    Diff(backup::Diff),
    /// List a folder
    Ls(list::List),
    /// List the entries below a folder whose names match a pattern
    Find(list::Find),
    /// Add up the sizes of the files below a folder
    Du(list::DiskUsage),
    /// Remove files or folders
    Rm(names::Remove),
    /// Rename a file or a folder
    Mv(names::Rename),
    /// Make a folder
    Mkdir(names::MakeFolder),
    /// Show the vault as a folder, for ordinary programs to use
    #[cfg(target_os = "linux")]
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
    /// Let the owner of a key open the vault, with --identity in place of the password
    Allow(members::Allow),
    /// List those who have a key of their own
    Members(Location),
    /// Shut a member out; this rewrites the whole vault under a new master key
    Revoke(members::Revoke),
    /// End the old password and recovery file; this rewrites the whole vault under a new master key
    Rekey(members::Rekey),
    /// Copy the whole vault to a new one, with another place, layout, block size or key
    Copy(copy::Copy),
    /// Raise the capacity
    Grow(admin::Grow),
    /// Trust an old copy that you restored on purpose; this rewrites the whole vault
    AcceptRollback(admin::AcceptRollback),
}

pub fn run(args: Args, output: Output) -> Result<()> {
    // A server's threads work for different clients, and should not wait for each other's heap.
    if !matches!(args.command, Command::Serve(_)) {
        veilram_kernel::use_one_heap();
    }
    let session = Session::new(args.common, output);
    match args.command {
        Command::Init(command) => command.run(&session),
        Command::Put(command) => command.run(&session),
        Command::Get(command) => command.run(&session),
        Command::Backup(command) => command.run(&session),
        Command::Snapshots(command) => command.run(&session),
        Command::Forget(command) => command.run(&session),
        Command::Diff(command) => command.run(&session),
        Command::Find(command) => command.run(&session),
        Command::Du(command) => command.run(&session),
        Command::Ls(command) => command.run(&session),
        Command::Rm(command) => command.run(&session),
        Command::Mv(command) => command.run(&session),
        Command::Mkdir(command) => command.run(&session),
        #[cfg(target_os = "linux")]
        Command::Mount(command) => command.run(&session),
        Command::Serve(command) => command.run(&session),
        Command::Check(command) => command.run(&session),
        Command::Info(location) => admin::info(&session, &location),
        Command::Passwd(command) => command.run(&session),
        Command::RecoveryFile(command) => command.run(&session),
        Command::Allow(command) => command.run(&session),
        Command::Members(location) => members::list(&session, &location),
        Command::Revoke(command) => command.run(&session),
        Command::Rekey(command) => command.run(&session),
        Command::Copy(command) => command.run(&session),
        Command::Grow(command) => command.run(&session),
        Command::AcceptRollback(command) => command.run(&session),
    }
}
