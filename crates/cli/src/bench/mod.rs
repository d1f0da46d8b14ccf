//! `veilram bench`: its arguments, and the report that every scheme fills in.

mod gauges;
mod library;
mod memories;
mod socs;
mod vault;

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use indicatif::HumanBytes;
use serde_json::{Value, json};
use veilram_error::{Error, Result};

use crate::output::{Output, print};
use crate::{machine, units};

#[derive(clap::Args)]
pub struct Args {
    scheme: Scheme,
    /// The number of entries; several, with commas, are measured in turn
    #[arg(long, required = true, value_delimiter = ',', value_name = "N", value_parser = at_least_one())]
    entries: Vec<u32>,
    /// The size of an entry
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    entry_size: u64,
    /// The number of random accesses, half of them writes; the library's are all reads
    #[arg(long, value_name = "K", value_parser = at_least_one())]
    accesses: u32,
    /// The accesses that a client makes at once
    #[arg(long, default_value = "1", value_name = "B", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    batch: u32,
    /// The number of client threads
    #[arg(long, default_value = "1", value_name = "C", value_parser = clap::value_parser!(u32).range(1..=1024))]
    clients: u32,
    /// The reads a second to offer the library [default: as many as it takes]
    #[arg(long, value_name = "R", value_parser = at_least_one())]
    rate: Option<u32>,
    /// The memory budget of the vault or the library
    #[arg(long, default_value = "256MiB", value_name = "SIZE", value_parser = units::size)]
    ram: u64,
    /// The layout: partitions or levels for the vault; auto, arrays or partitions for the library
    #[arg(long)]
    layout: Option<String>,
    /// The cache on disk of the partitions [default: none]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    cache: Option<u64>,
    /// The round-trip time to simulate between the parties, such as 2ms; a vault is then behind `vault serve`
    #[arg(long, value_name = "TIME", value_parser = units::round_trip)]
    rtt: Option<Duration>,
    /// The rate to allow from each party to each other, such as 1Gbit
    #[arg(long, value_name = "RATE", value_parser = units::rate)]
    bandwidth: Option<u64>,
    /// The parties of auto, scan and circuit [default: 2]
    #[arg(long, value_name = "2|3", value_parser = clap::value_parser!(u8).range(2..=3))]
    parties: Option<u8>,
    /// GigaDORAM's cipher [default: lowmc]
    #[arg(long)]
    prf: Option<Cipher>,
    /// Derive each index from the last answer, so that no access of a shared memory can start early
    #[arg(long, conflicts_with = "batch")]
    dependent: bool,
    /// Start without filling the memory
    #[arg(long)]
    empty: bool,
    /// Where to keep the storage while measuring [default: $TMPDIR, or /var/tmp]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Print the results as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl Args {
    fn scratch_folder(&self) -> Result<tempfile::TempDir> {
        // The default is not /tmp, which is often kept in memory.
        let default = || std::env::var_os("TMPDIR").map_or("/var/tmp".into(), PathBuf::from);
        let parent = self.dir.clone().unwrap_or_else(default);
        veilram_destination::check_outside_storage(&parent)?;
        std::fs::create_dir_all(&parent)
            .and_then(|()| tempfile::Builder::new().prefix("veilram-bench-").tempdir_in(&parent))
            .map_err(|cause| {
                Error::io(format!("cannot write in {} (see --dir)", parent.display()), cause)
            })
    }
}

/// Runs each client on a thread of its own.
fn in_parallel<C: Send, T: Send>(
    clients: impl Iterator<Item = C>,
    run: impl Fn(C) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = clients.map(|client| scope.spawn(|| run(client))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

fn at_least_one() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..)
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Scheme {
    /// Blocks on an untrusted disk
    Vault,
    /// Reads through a trusted gateway, from an untrusted disk
    Library,
    /// GigaDORAM: three parties, of which at most one is curious and none cheats
    Giga,
    /// Point functions, for slow links: three parties, as for GigaDORAM
    Dpf,
    /// The memory that a program would get
    Auto,
    /// Square-root ORAM: two parties, of which neither cheats
    Sqrt,
    /// Circuit ORAM
    Circuit,
    /// Linear scan
    Scan,
    /// SOCS-ORAM: one party knows the indexes, and a third helps to set up
    Socs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Cipher {
    Lowmc,
    Aes,
}

/// Returns the content of an entry after its `version`th write, so that the model need not store
/// it.
fn content(entry: u32, version: u32, size: u64) -> Vec<u8> {
    let mut bytes = vec![0; size as usize];
    write_content(entry, version, &mut bytes);
    bytes
}

#[inline]
fn write_content(entry: u32, version: u32, bytes: &mut [u8]) {
    let seed = (u64::from(entry) << 32 | u64::from(version)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let word = |at: usize| (seed ^ seed >> 32).wrapping_add(at as u64).to_le_bytes();
    let (words, rest) = bytes.as_chunks_mut();
    words.iter_mut().enumerate().for_each(|(at, to)| *to = word(at));
    rest.iter_mut().zip(word(words.len())).for_each(|(to, byte)| *to = byte);
}

struct Measured {
    entries: u32,
    time: Duration,
    bytes: u64,

    rounds: u64,
    /// The time that each batch took.
    latencies: Vec<Duration>,
    init_time: Duration,
    init_bytes: u64,
    wrong_answers: u64,
    /// The fields that only this scheme has.
    details: Value,
}

impl Measured {
    fn report(mut self, args: &Args) -> Value {
        self.latencies.sort();
        let percentile = |percent: usize| {
            let rank = (self.latencies.len() * percent).div_ceil(100);
            self.latencies[rank - 1].as_secs_f64() * 1000.0
        };
        let accesses = f64::from(args.accesses);
        let mut report = json!({
            "scheme": args.scheme.to_possible_value().map(|name| name.get_name().to_owned()),
            "version": env!("CARGO_PKG_VERSION"),
            "entries": self.entries,
            "entry_size": args.entry_size,
            "batch": args.batch,
            "clients": args.clients,
            "rtt_ms": args.rtt.unwrap_or_default().as_secs_f64() * 1000.0,
            "bandwidth": args.bandwidth,
            "empty": args.empty,
            "dependent": args.dependent,
            "accesses": args.accesses,
            "seconds": self.time.as_secs_f64(),
            "per_second": accesses / self.time.as_secs_f64(),
            "bytes_per_access": self.bytes as f64 / accesses,
            "rounds_per_access": self.rounds as f64 / accesses,
            "latency_ms": {"p50": percentile(50), "p99": percentile(99), "max": percentile(100)},
            "init_seconds": self.init_time.as_secs_f64(),
            "init_bytes": self.init_bytes,
            "peak_rss_bytes": machine::peak_memory(),
            "wrong_answers": self.wrong_answers,
        });
        for (name, value) in self.details.as_object().into_iter().flatten() {
            report[name] = value.clone();
        }
        report
    }
}

pub fn run(args: &Args, output: Output) -> Result<()> {
    if args.rate.is_some() && args.scheme != Scheme::Library {
        return Err(Error::invalid("only the library's benchmark takes --rate"));
    }
    if (args.layout.is_some() || args.cache.is_some())
        && !matches!(args.scheme, Scheme::Vault | Scheme::Library)
    {
        return Err(Error::invalid(
            "only the benchmarks of the vault and the library take --layout and --cache",
        ));
    }
    if args.dependent && matches!(args.scheme, Scheme::Vault | Scheme::Library | Scheme::Socs) {
        return Err(Error::invalid("only a memory with secret indexes takes --dependent"));
    }
    let mut reports = Vec::new();
    for &entries in &args.entries {
        machine::reset_peak_memory();
        let measured = match args.scheme {
            Scheme::Vault => vault::measure(args, entries)?,
            Scheme::Library => library::measure(args, entries)?,
            Scheme::Socs => socs::measure(args, entries)?,
            _ => memories::measure(args, entries)?,
        };
        reports.push(measured.report(args));
    }
    if args.csv {
        print(to_csv(&reports).map_err(|cause| Error::io("cannot write the table", cause))?)?;
    } else {
        let json =
            if let [only] = &reports[..] { only.clone() } else { json!({"results": reports}) };
        output.result(&json, reports.iter().map(to_text).collect::<Vec<_>>().join("\n\n"))?;
    }
    match reports.iter().all(|report| report["wrong_answers"] == 0) {
        true => Ok(()),
        false => Err(Error::other("some answers were wrong")),
    }
}

fn to_text(report: &Value) -> String {
    let number = |pointer: &str| report.pointer(pointer).and_then(Value::as_f64).unwrap_or(0.0);
    let size = |pointer| HumanBytes(number(pointer) as u64);
    let entry = number("/entry_size");
    let plan = match report["bottom_built"].as_bool() {
        Some(is_built) => format!(
            "\n  levels   {} under a cache of {}; the bottom one was {}, and is due every {} accesses",
            report["levels"],
            report["cache"],
            if is_built {
                format!("rebuilt {} times", report["bottom_rebuilds"])
            } else {
                "not built".into()
            },
            report["bottom_period"]
        ),
        None if report["period"].is_u64() => {
            format!("\n  shuffled every {} accesses", report["period"])
        }
        None => String::new(),
    };
    [
        format!(
            "{} entries of {}, {} accesses",
            report["entries"],
            size("/entry_size"),
            report["accesses"]
        ),
        format!("  rate     {:.0} a second", number("/per_second")),
        format!(
            "  moved    {} an access ({:.1} entries)",
            size("/bytes_per_access"),
            number("/bytes_per_access") / entry
        ),
        format!(
            "  a batch  {:.1} ms (median), {:.1} ms (99%), {:.1} ms (slowest)",
            number("/latency_ms/p50"),
            number("/latency_ms/p99"),
            number("/latency_ms/max")
        ),
        format!("  set-up   {:.1} s, {}", number("/init_seconds"), size("/init_bytes")),
        format!("  memory   {} at most", size("/peak_rss_bytes")),
        match report["scheme"].as_str() {
            Some("vault" | "library") => format!(
                "  rounds   {:.2} an access\n  storage  {} at most ({:.1} times the data)",
                number("/rounds_per_access"),
                size("/peak_stored_bytes"),
                number("/peak_stored_bytes") / entry / number("/entries")
            ),
            _ => format!("  rounds   {:.2} an access", number("/rounds_per_access")),
        },
        format!("  wrong    {}", report["wrong_answers"]),
    ]
    .join("\n")
        + &plan
}

fn to_csv(reports: &[Value]) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    let mut table = csv::Writer::from_writer(&mut bytes);
    for (row, report) in reports.iter().enumerate() {
        let mut cells = Vec::new();
        for (name, value) in report.as_object().into_iter().flatten() {
            match value.as_object() {
                Some(parts) => {
                    cells.extend(parts.iter().map(|(part, v)| (format!("{name}_{part}"), v)))
                }
                None => cells.push((name.clone(), value)),
            }
        }
        if row == 0 {
            table.write_record(cells.iter().map(|cell| &cell.0))?;
        }
        table.write_record(
            cells.iter().map(|(_, v)| v.as_str().map_or_else(|| v.to_string(), str::to_owned)),
        )?;
    }
    table.flush()?;
    drop(table);
    Ok(String::from_utf8_lossy(&bytes).trim_end().to_owned())
}
