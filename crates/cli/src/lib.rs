//! The `veilram` command, for its executable and for the Python package. Internal: depend on
//! `veilram` instead.

mod address_file;
mod audit;
mod bench;
mod dialect;
mod excludes;
mod hints;
mod keygen;
mod library;
mod mpc;
mod output;
mod secret;
mod signals;
mod table;
mod units;
mod vault;

use std::ffi::OsString;
use std::io::Write;
use std::sync::OnceLock;

use clap::{Parser, Subcommand};
use output::Output;
use veilram_error::{Error, Result};
use veilram_system::machine;

/// The program and the arguments that would start this same command again.
static COMMAND_LINE: OnceLock<Vec<OsString>> = OnceLock::new();

/// Keep, fetch and compute on data on machines you don't trust, without showing which data you touch.
#[derive(Parser)]
#[command(name = "veilram", version, max_term_width = 100, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    part: Part,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,
}

const EXIT_CODES: &str = "Exit codes: 0 done, 1 other failure, 2 bad usage or input, 3 not found, \
    4 wrong password or key, 5 tampering or a leak, 6 unreachable, 7 full, 8 done but for some \
    entries.";

#[derive(Subcommand)]
enum Part {
    /// Store files in a folder, a bucket or a server that cannot tell which of them you read or write
    ///
    /// Only holders of the password learn names, contents, and which files are touched. The
    /// storage still sees the capacity, and how many accesses are made and when, so also the size
    /// of what is copied, rounded up to a power of two. No outside party has audited this
    /// code.
    #[command(after_help = vault::TRUST)]
    Vault(vault::Args),
    /// Serve documents to registered readers, from storage that cannot tell what they read
    #[command(after_help = library::TRUST)]
    Library(library::Args),
    /// Keep keys and values on three servers, none of which learns what is stored or asked for
    #[command(after_help = table::TRUST)]
    Table(table::Args),
    /// Compute on the joint data of two or three parties, without showing it to each other
    #[command(after_help = mpc::TRUST)]
    Mpc(mpc::Args),
    /// Write a private key to a file, and print its public key, for peers.toml or a library
    Keygen(keygen::Args),
    /// Measure a scheme on this machine
    Bench(bench::Args),
    /// Run a scheme's leak test: exit 0 if it finds no leak, and 5 if it does
    Audit(audit::Args),
}

/// Runs the command, and returns its exit code. `launcher` is the program that is running it, with
/// any arguments of its own.
pub fn main(launcher: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    COMMAND_LINE.get_or_init(|| [launcher, arguments.clone()].concat());
    let cli = Cli::parse_from(std::iter::once("veilram".into()).chain(arguments));
    let output = Output { json: cli.json };
    raise_open_file_limit();
    let outcome = run(cli.part, output);
    // A Rust executable flushes standard output as it exits, but the Python interpreter does not do
    // so for us.
    let _ = std::io::stdout().flush();
    outcome
        .inspect_err(|error| output::note(hints::with_hint(error)))
        .map_or_else(|error| error.kind().exit_code(), |()| 0)
}

fn run(part: Part, output: Output) -> Result<()> {
    // A benchmark has no secrets, and resets its peak memory through a file in `/proc` that a
    // process without dumps cannot write.
    if !matches!(part, Part::Bench(_)) {
        forbid_dumps()?;
    }
    match part {
        Part::Vault(args) => vault::run(args, output),
        Part::Library(args) => library::run(args, output),
        Part::Table(args) => table::run(args, output),
        Part::Mpc(args) => mpc::run(&args, output),
        Part::Keygen(args) => keygen::run(&args, output),
        Part::Bench(args) => bench::run(&args, output),
        Part::Audit(args) => audit::run(&args, output),
    }
}

/// Keeps the keys out of core dumps, and from the user's other processes.
fn forbid_dumps() -> Result<()> {
    use rustix::process::{DumpableBehavior, set_dumpable_behavior};
    set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .map_err(|cause| Error::io("cannot turn core dumps off", cause.into()))
}

/// Probes are faster when their files stay open. A low limit only costs speed.
fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(16 << 10);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}
