//! `veilram mpc`: each program's arguments, its input files, and its result.

mod bfs;
mod join;
mod session;
mod sum;

use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use session::{Common, Report, Session};
use veilram_circuit::bristol::Circuit;
use veilram_error::{Error, Result};
use veilram_input::{Amounts, Edges, NAME_LIMIT, Numbers, Preferences};
use veilram_programs::{Evaluation, Matching, Scrypt, ScryptCost, Search, limits};
use veilram_system::text;

use crate::dialect::DialectArgs;
use crate::output::{Output, printable};

pub const TRUST: &str = "Every party is trusted to follow the protocol, and at most one to study \
    what it sees. Of three, no two may pool their views. With --local one process plays them all, \
    which hides nothing. No outside party has audited this code.";

const HEX_FILE_LIMIT: u64 = 16 << 20;

// The programs have to take all that the readers accept, or a sound file would look like tampering.
const _: () = {
    assert!(NAME_LIMIT <= limits::NAME_BYTES);
    assert!(Edges::LIMIT <= limits::EDGES);
    assert!(Preferences::LIMIT <= limits::SIDE_NAMES);
    assert!(Numbers::LIMIT <= limits::LIST_LENGTH);
    assert!(Amounts::LIMIT <= limits::LIST_LENGTH);
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    program: Program,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
enum Program {
    /// Match two tables' rows by a key, and total them by group; parties 0 and 1 get the result
    ///
    /// Public are the numbers of rows, who has which column, its decimal places, and the longest group's
    /// name to within 64 bytes. A third party, which gets no result, makes it far faster. Two runs that
    /// differ by one person reveal that person's values.
    #[command(after_help = TRUST)]
    Join(join::Args),
    /// Find party 1's numbers in party 0's sorted list; only party 1 gets the result
    ///
    /// It is each query's first position, from 0, or null. The lengths of both lists are public.
    #[command(after_help = TRUST)]
    Search {
        /// Party 0's list: one unsigned integer a line, ascending
        #[arg(long, value_name = "FILE")]
        sorted: Option<PathBuf>,
        /// Party 1's queries: one unsigned integer a line
        #[arg(long, value_name = "FILE")]
        queries: Option<PathBuf>,
        /// The width of the numbers
        #[arg(long, default_value = "64", value_parser = clap::value_parser!(u8).range(1..=128))]
        bits: u8,
        #[command(flatten)]
        dialect: DialectArgs,
    },
    /// Count the hops to every vertex of a joint graph; parties 0 and 1 each get those of their own vertices
    ///
    /// Each party's numbers of vertices and edges are public, and so is the start.
    #[command(after_help = TRUST)]
    Bfs(bfs::Args),
    /// Find the proposer-optimal stable matching; parties 0 and 1 get the result
    ///
    /// The names on both sides are public. Whoever is missing from a list is unacceptable.
    #[command(after_help = TRUST)]
    Match {
        /// Party 0's side: CSV with a header; a name, and then its choices, best first
        #[arg(long, value_name = "FILE")]
        proposers: Option<PathBuf>,
        /// Party 1's side, in the same form
        #[arg(long, value_name = "FILE")]
        reviewers: Option<PathBuf>,
        #[command(flatten)]
        dialect: DialectArgs,
    },
    /// Derive a key from party 0's password and party 1's salt; only party 0 gets the result
    ///
    /// The lengths of both, and the parameters, are public.
    #[command(after_help = TRUST)]
    Scrypt {
        /// Party 0's password: the file's exact bytes
        #[arg(long, value_name = "FILE")]
        input_file: Option<PathBuf>,
        /// Party 1's salt: the file's exact bytes
        #[arg(long, value_name = "FILE")]
        salt_file: Option<PathBuf>,
        /// The blocks in memory, a power of two
        #[arg(short = 'N', value_name = "n")]
        blocks: u64,
        /// A block's size, in units of 128 bytes
        #[arg(short = 'r', value_name = "r")]
        block_size: usize,
        /// The number of passes
        #[arg(short = 'p', value_name = "p")]
        passes: usize,
        /// The bytes of the key
        #[arg(long, value_name = "BYTES")]
        length: usize,
    },
    /// Add up party 0's column over the rows that party 1 picks; only party 1 gets the result
    ///
    /// The numbers of rows and of picks are public. Integers and decimals are added exactly.
    #[command(after_help = sum::TRUST)]
    Sum(sum::Args),
    /// Evaluate a Bristol Fashion circuit; parties 0 and 1 get the result
    ///
    /// The circuit is public. Bit i of a number is wire i.
    #[command(after_help = TRUST)]
    Circuit {
        /// The circuit, which every party has
        file: PathBuf,
        /// Party 0's input
        #[arg(long, value_name = "HEX")]
        left: Option<String>,
        /// The same from a file, which keeps it out of the list of processes
        #[arg(long, value_name = "FILE", conflicts_with = "left")]
        left_file: Option<PathBuf>,
        /// Party 1's input
        #[arg(long, value_name = "HEX")]
        right: Option<String>,
        /// The same from a file
        #[arg(long, value_name = "FILE", conflicts_with = "right")]
        right_file: Option<PathBuf>,
    },
}

pub fn run(args: &Args, output: Output) -> Result<()> {
    let usual_parties =
        if matches!(args.program, Program::Sum(_) | Program::Join(_)) { 3 } else { 2 };
    let session = Session::new(&args.common, output, usual_parties)?;
    match &args.program {
        Program::Sum(sum) => sum.run(&session),
        Program::Search { sorted, queries, bits, dialect } => {
            let bits = usize::from(*bits);
            let dialect = session.checked(dialect.get())?;
            let read = |owner, flag, path| {
                session.input(owner, flag, path, |path: &PathBuf| {
                    let list = Numbers::read(path, &dialect, bits, owner == 0)?;
                    note_remarks(path, &list.remarks);
                    Ok(list.values)
                })
            };
            let sorted = read(0, "--sorted", sorted)?;
            let queries = read(1, "--queries", queries)?;
            session.run(&format!("search of {bits} bits"), |party| {
                let [sorted, queries] = [(0, &sorted), (1, &queries)].map(|(owner, list)| {
                    list.as_deref().filter(|_| party.is(owner)).unwrap_or_default()
                });
                session.finish(party, &Search::prepare(party, bits, sorted, queries)?, |places| {
                    list(places.into_iter().map(Value::from))
                })
            })
        }
        Program::Join(join) => join.run(&session),
        Program::Bfs(bfs) => bfs.run(&session),
        Program::Match { proposers, reviewers, dialect } => {
            let dialects = session.checked(dialect.of_two([proposers, reviewers]))?;
            let read = |owner: usize, flag, path| {
                session.input(owner, flag, path, |path: &PathBuf| {
                    Preferences::read(path, &dialects[owner])
                        .inspect(|side| note_remarks(path, &side.remarks))
                })
            };
            let sides = [read(0, "--proposers", proposers)?, read(1, "--reviewers", reviewers)?];
            session.run("match", |party| {
                let own = [0, 1].map(|owner| sides[owner].as_ref().filter(|_| party.is(owner)));
                let names = own.map(|side| side.map(Preferences::names).unwrap_or_default());
                let choices = |owner: usize, others: &[String]| {
                    own[owner].map_or(Ok(Vec::new()), |side| side.choices_among(others))
                };
                let matching = Matching::prepare(party, [&names[0], &names[1]], choices)?;
                session.finish(party, &matching, by_name)
            })
        }
        &Program::Scrypt { ref input_file, ref salt_file, blocks, block_size, passes, length } => {
            let cost = ScryptCost { blocks, block_size, passes, length };
            session.checked(cost.check())?;
            let read = |owner, flag, path| {
                session.input(owner, flag, path, |path: &PathBuf| read_bytes(path))
            };
            let inputs = [read(0, "--input-file", input_file)?, read(1, "--salt-file", salt_file)?];
            session.run(
                &format!("scrypt -N {blocks} -r {block_size} -p {passes} --length {length}"),
                |party| {
                    let own = [0, 1].map(|owner| {
                        inputs[owner]
                            .as_ref()
                            .filter(|_| party.is(owner))
                            .map_or(&[][..], |bytes| bytes)
                    });
                    session.finish(party, &Scrypt::prepare(party, cost, own)?, |key| {
                        (hex::encode(&key).into(), hex::encode(&key))
                    })
                },
            )
        }
        Program::Circuit { file, left, left_file, right, right_file } => {
            let circuit = session.checked(Circuit::load(file))?;
            let inputs = circuit_inputs(
                &session,
                &circuit,
                file,
                [("--left", left, left_file), ("--right", right, right_file)],
            )?;
            session.run(
                &format!("circuit {}", hex::encode(&circuit.fingerprint()[..16])),
                |party| {
                    let own = [0, 1].map(|owner| {
                        inputs[owner].as_deref().filter(|_| party.is(owner)).unwrap_or_default()
                    });
                    session.finish(party, &Evaluation::new(&circuit, own), |outputs| {
                        list(outputs.into_iter().map(Value::from))
                    })
                },
            )
        }
    }
}

fn circuit_inputs(
    session: &Session,
    circuit: &Circuit,
    file: &Path,
    given: [(&str, &Option<String>, &Option<PathBuf>); 2],
) -> Result<Vec<Option<Vec<bool>>>> {
    let widths = circuit.input_widths();
    let input =
        |(owner, (flag, text, path)): (usize, (&str, &Option<String>, &Option<PathBuf>))| {
            let from_file = path.as_ref().map(|path| text::read(path, HEX_FILE_LIMIT)).transpose();
            match (session.checked(from_file)?.or(text.clone()), widths.get(owner)) {
                (None, None) => Ok(None),
                (text, Some(&width)) if widths.len() <= 2 => {
                    session.input(owner, flag, &text, |text| {
                        Evaluation::parse_input(text, width, flag)
                    })
                }
                _ => session.checked(Err(Error::invalid(format!(
                    "{}, line 2: the circuit has {} inputs; --left and --right give two",
                    file.display(),
                    widths.len()
                )))),
            }
        };
    given.into_iter().enumerate().map(input).collect()
}

fn read_bytes(path: &Path) -> Result<zeroize::Zeroizing<Vec<u8>>> {
    let mut bytes = zeroize::Zeroizing::new(Vec::new());
    let limit = ScryptCost::BYTES_LIMIT;
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
    match read.map_err(|cause| Error::io(format!("cannot read {}", path.display()), cause))?
        <= limit
    {
        true => Ok(bytes),
        false => Err(Error::invalid(format!("{} has more than {limit} bytes", path.display()))),
    }
}

fn show(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => printable(text),
        other => other.to_string(),
    }
}

fn list(values: impl Iterator<Item = Value>) -> Report {
    let values: Vec<_> = values.collect();
    let lines: Vec<_> = values.iter().map(show).collect();
    (values.into(), lines.join("\n"))
}

fn by_name<T: Into<Value>>(pairs: Vec<(String, T)>) -> Report {
    let map: serde_json::Map<_, _> =
        pairs.into_iter().map(|(name, value)| (name, value.into())).collect();
    let lines: Vec<_> =
        map.iter().map(|(name, value)| format!("{}\t{}", printable(name), show(value))).collect();
    (json!(map), lines.join("\n"))
}

/// Tells the user what the reader passed over in a file.
fn note_remarks(path: &std::path::Path, remarks: &[String]) {
    for remark in remarks {
        crate::output::note(format!("{}: {remark}", path.display()));
    }
}
