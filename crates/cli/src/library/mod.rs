//! `veilram library`.

mod owner;
mod publish;
mod reader;
mod spool;

use std::time::Duration;

use veilram_error::Result;

use crate::output::Output;
use crate::units;

pub const TRUST: &str = "Whoever runs the gateway is trusted, and can see who reads what; it runs \
    in no enclave. The storage, even together with some readers, sees only the collection's size, \
    and how many blocks are read and when. Every reader may read every file. No outside party has \
    audited this code.";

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
    /// Register a reader
    Allow(owner::Allow),
    /// Shut a reader out, at once
    Revoke(owner::Revoke),
    /// List the readers
    Readers(owner::Readers),
    /// Run the gateway
    #[command(after_help = TRUST)]
    Serve(owner::Serve),
    /// List the files
    Ls(reader::Ls),
    /// Fetch a file, or a folder
    Get(reader::Get),
}

pub fn run(Args { command, timeout }: Args, output: Output) -> Result<()> {
    match command {
        Command::Publish(command) => command.run(timeout, output),
        Command::Allow(command) => command.run(output),
        Command::Revoke(command) => command.run(output),
        Command::Readers(command) => command.run(output),
        Command::Serve(command) => command.run(timeout),
        Command::Ls(command) => command.run(timeout, output),
        Command::Get(command) => command.run(timeout, output),
    }
}
