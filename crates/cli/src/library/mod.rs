//! `veilram library`.

mod attest;
mod check;
mod get;
mod publish;
mod reader;
mod readers;
mod serve;
mod spool;
mod store;

use std::time::Duration;

use veilram_error::Result;

pub use self::publish::Layout;
use crate::output::Output;
use crate::units;

pub const TRUST: &str = "Whoever runs the gateway is trusted, and can see who reads what, unless it runs \
    with --attest in a confidential VM; no real one has run it yet. The storage, even together with some \
    readers, sees only the collection's size, the padded size of each update, and how many blocks are \
    read and when. No outside party has audited this code.";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Give up when the gateway, the bucket or a reader is silent for this long
    #[arg(long, global = true, default_value = "30s", value_name = "TIME", value_parser = units::time)]
    timeout: Duration,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a folder the library's content, the first time or again, also while it is served
    Publish(publish::Publish),
    /// Register a reader, or change its rights
    Allow(readers::Allow),
    /// Print a link to the readers' page, which lets one browser in
    Invite(readers::Invite),
    /// Shut a reader out, at once
    Revoke(readers::Revoke),
    /// List the readers
    Readers(readers::Readers),
    /// Verify all that the store holds
    Check(check::Check),
    /// Run the gateway
    #[command(after_help = TRUST)]
    Serve(serve::Serve),
    /// Check an attested gateway's quote, and then hand it the library
    Provision(attest::Provision),
    /// Check a quote of Intel TDX or AMD SEV-SNP against a policy, offline
    VerifyQuote(attest::VerifyQuote),
    /// List the files
    Ls(reader::Ls),
    /// Fetch a file, or a folder
    Get(get::Get),
    /// Upload a file, or a folder
    Put(reader::Put),
    /// Remove a file, or a folder
    Rm(reader::Rm),
}

pub fn run(Args { command, timeout }: Args, output: Output) -> Result<()> {
    match command {
        Command::Publish(command) => command.run(timeout, output),
        Command::Allow(command) => command.run(output),
        Command::Invite(command) => command.run(output),
        Command::Revoke(command) => command.run(output),
        Command::Readers(command) => command.run(output),
        Command::Check(command) => command.run(timeout, output),
        Command::Serve(command) => command.run(timeout),
        Command::Provision(command) => command.run(timeout, output),
        Command::VerifyQuote(command) => command.run(output),
        Command::Ls(command) => command.run(timeout, output),
        Command::Get(command) => command.run(timeout, output),
        Command::Put(command) => command.run(timeout, output),
        Command::Rm(command) => command.run(timeout, output),
    }
}
