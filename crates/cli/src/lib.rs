//! The `veilram` command, for its executable and for the Python package. Internal: depend on
//! `veilram` instead.

mod address_file;
mod audit;
mod bench;
mod dialect;
mod excludes;
mod help;
mod hints;
mod keygen;
mod library;
mod logs;
mod monitor;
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
use std::time::Instant;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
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
    /// Print the result, or the failure, as one JSON object
    #[arg(long, global = true)]
    json: bool,
    /// Log to standard error, and with -vv in detail; VEILRAM_LOG=info or debug does the same
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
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
    /// Print a shell's script for completing this command
    Completions(help::Completions),
    /// Write the man pages to a folder
    Man(help::Man),
}

/// Runs the command, and returns its exit code. `launcher` is the program that is running it, with
/// any arguments of its own.
pub fn main(launcher: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    COMMAND_LINE.get_or_init(|| [launcher, arguments.clone()].concat());
    let wants_json = arguments.iter().take_while(|word| *word != "--").any(|word| word == "--json");
    let matches =
        Cli::command().try_get_matches_from(std::iter::once("veilram".into()).chain(arguments));
    let code = match matches.and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches))) {
        Ok((cli, matches)) => run_and_report(cli, &matches),
        Err(usage) => report_usage(&usage, Output { json: wants_json }),
    };
    // A Rust executable flushes standard output as it exits, but the Python interpreter does not do
    // so for us.
    let _ = std::io::stdout().flush();
    code
}

/// Prints the help, or what is wrong with the command line.
fn report_usage(usage: &clap::Error, output: Output) -> u8 {
    let _ = usage.print();
    let text = usage.to_string();
    let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    let error = Error::invalid(Vec::from_iter(cause.split_whitespace()).join(" "));
    let _ = output.finish(usage.use_stderr().then_some(&error));
    usage.exit_code() as u8
}

fn run_and_report(cli: Cli, matches: &clap::ArgMatches) -> u8 {
    let (output, start) = (Output { json: cli.json }, Instant::now());
    raise_open_file_limit();
    let outcome = logs::start(cli.verbose).and_then(|()| {
        let words = std::iter::successors(matches.subcommand(), |(_, rest)| rest.subcommand());
        let command = Vec::from_iter(words.map(|(word, _)| word)).join(" ");
        tracing::info!(command, version = env!("CARGO_PKG_VERSION"), "the command has begun");
        run(cli.part, output)
    });
    let printed = output.finish(outcome.as_ref().err());
    let failure = outcome.and(printed).err().inspect(|error| output::note(hints::with_hint(error)));
    let exit = failure.map_or(0, |error| error.kind().exit_code());
    tracing::info!(exit, time = ?start.elapsed(), "the command has ended");
    exit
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
        Part::Completions(args) => args.run(Cli::command(), output),
        Part::Man(args) => args.run(Cli::command(), output),
    }
}

/// Keeps the keys out of core dumps, and from the user's other processes.
#[cfg(target_os = "linux")]
fn forbid_dumps() -> Result<()> {
    use rustix::process::{DumpableBehavior, set_dumpable_behavior};
    set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .map_err(|cause| Error::io("cannot turn core dumps off", cause.into()))
}

/// Keeps the keys out of core dumps.
#[cfg(not(target_os = "linux"))]
fn forbid_dumps() -> Result<()> {
    use rustix::process::{Resource, Rlimit, setrlimit};
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })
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
