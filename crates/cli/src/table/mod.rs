//! `veilram table`: its commands, for operators and for clients.

mod access;
mod admin;
mod client;
mod export;
mod load;
mod page;
mod serve;

use std::path::Path;

use veilram_error::Result;
use veilram_table::{LocalTable, ServerFolder};

use crate::output::Output;

pub const TRUST: &str = "Each of the three servers is trusted to follow the protocol, and no two \
    to pool what they see. One alone learns who sends how many operations and when, and the size \
    of a load, but no key, no value, and not what kind an operation was or whether it failed. No outside \
    party has audited this code.";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make one operator's server, or with --local all three
    #[command(after_help = TRUST)]
    Init(admin::Init),
    /// Run a server; a --local folder runs all three
    #[command(after_help = TRUST)]
    Serve(serve::Args),
    /// Give a client a new token, and print this server's part of its client.toml
    ///
    /// The three servers' parts, joined, are the file. A token that the name had before ends.
    Allow(access::Allow),
    /// End a client's access, at once
    Revoke(access::Revoke),
    /// Show a server's size, its clients, and whether the table serves; exit 6 if not
    Status(admin::Status),
    /// Copy a server's folder, also while it runs; the copy holds its private key
    Backup(admin::Backup),
    /// Make a lost server's folder again; once served, it catches up from the other two
    Restore(admin::Restore),
    /// Agree to a larger capacity; the table grows once all three operators have
    Grow(admin::Grow),
    /// Take a new list of peers, to replace an operator or a server's key; the three then draw fresh shares
    Replace(admin::Replace),
    /// Store each row of a file as a JSON object, all or none
    #[command(after_help = TRUST)]
    Load(load::Load),
    /// Print the values of keys
    #[command(after_help = TRUST)]
    Get(client::Get),
    /// Store a value, or several
    #[command(after_help = TRUST)]
    Put(client::Put),
    /// Remove keys
    #[command(after_help = TRUST)]
    Delete(client::Delete),
    /// Add to a number, atomically, and print the sum
    #[command(after_help = TRUST)]
    Add(client::Add),
    /// Write all entries of one state as JSON Lines; it needs a token made with `allow --export`
    Export(export::Export),
    /// Print the number of entries; it is exact only for a token that may export
    Count(client::Count),
    /// Serve the web page to this machine alone
    #[command(after_help = TRUST)]
    Page(page::Args),
}

pub fn run(args: Args, output: Output) -> Result<()> {
    match args.command {
        Command::Init(args) => args.run(output),
        Command::Serve(args) => args.run(),
        Command::Allow(args) => args.run(output),
        Command::Revoke(args) => args.run(output),
        Command::Status(args) => args.run(output),
        Command::Backup(args) => args.run(output),
        Command::Restore(args) => args.run(output),
        Command::Grow(args) => args.run(output),
        Command::Replace(args) => args.run(output),
        Command::Add(args) => args.run(output),
        Command::Export(args) => args.run(output),
        Command::Count(args) => args.run(output),
        Command::Page(args) => args.run(output),
        Command::Load(args) => args.run(output),
        Command::Get(args) => args.run(output),
        Command::Put(args) => args.run(output),
        Command::Delete(args) => args.run(output),
    }
}

/// Opens the one server of a folder, or the three of a local table.
fn servers(path: &Path) -> Result<Vec<ServerFolder>> {
    LocalTable::at(path)
        .map_or_else(|| Ok(vec![ServerFolder::open(path)?]), |local| local.servers())
}
