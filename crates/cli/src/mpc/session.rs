//! Running a program: as all parties here, or as one of several processes.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount};
use parking_lot::Mutex;
use serde_json::{Value, json};
use veilram_channels::{Channels, LinkProfile};
use veilram_circuit::Party;
use veilram_error::{Error, ErrorKind, Result};
use veilram_memory::{Estimate, Scheme, Setting};
use veilram_programs::Program;
use veilram_runtime::{RunOptions, Runtime};

use crate::hints::with_hint;
use crate::output::{Output, note, with_progress};
use crate::units;

#[derive(clap::Args)]
#[command(next_help_heading = "Parties")]
pub struct Common {
    /// Play all parties in this process, which hides nothing
    #[arg(long, global = true, conflicts_with_all = ["peers", "identity", "listen"])]
    local: bool,
    /// The list of parties, the same for all
    #[arg(long, global = true, value_name = "FILE")]
    peers: Option<PathBuf>,
    /// This party's private key, from keygen
    #[arg(long, global = true, value_name = "FILE")]
    identity: Option<PathBuf>,
    /// Where to listen, if not at this party's address in the list
    #[arg(long, global = true, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The number of parties [default: those in the list, or 2; join and sum have 3]
    #[arg(long, global = true, value_name = "2|3", value_parser = clap::value_parser!(u8).range(2..=3))]
    parties: Option<u8>,
    /// The memory: auto, scan, sqrt (two parties), circuit, giga or dpf (three)
    #[arg(long, global = true, default_value = "auto", value_parser = Scheme::from_name)]
    pub scheme: Scheme,
    /// Print the expected cost, without running
    #[arg(long, global = true)]
    pub estimate: bool,
    /// How long a party may be missing or silent
    #[arg(long, global = true, default_value = "30s", value_name = "TIME", value_parser = units::time)]
    timeout: Duration,
    /// The round-trip time to plan for, and with --local to simulate [default: as measured]
    #[arg(long, global = true, value_name = "TIME", value_parser = units::round_trip)]
    rtt: Option<Duration>,
    /// The bandwidth to plan for, and with --local to simulate
    #[arg(long, global = true, value_name = "RATE", value_parser = units::rate)]
    bandwidth: Option<u64>,
}

/// A result as JSON and as text.
pub type Report = (Value, String);

/// What one party has at the end: its result if it gets one, and the cost.
pub struct Outcome {
    report: Option<Report>,
    stats: Value,
}

impl Outcome {
    pub fn expected(expected: Estimate, setting: Setting, scheme: Option<&str>) -> Self {
        let [bytes, rounds, and_gates, memory] =
            [expected.bytes, expected.rounds, expected.and_gates, expected.memory]
                .map(|figure| figure as u64);
        let stats = json!({"seconds": setting.seconds(expected), "bytes": bytes, "rounds": rounds, "and_gates": and_gates, "scheme": scheme, "memory_bytes": memory});
        Self { report: None, stats }
    }

    pub fn measured(
        report: Option<Report>,
        start: Instant,
        cost: [u64; 3],
        scheme: Option<&str>,
    ) -> Self {
        let [bytes, rounds, and_gates] = cost;
        let stats = json!({"seconds": start.elapsed().as_secs_f64(), "bytes": bytes, "rounds": rounds, "and_gates": and_gates, "scheme": scheme});
        Self { report, stats }
    }
}

/// One call of `veilram mpc`: its parties, their inputs, and the printing of the result.
pub struct Session<'a> {
    pub common: &'a Common,
    output: Output,
    runtime: Runtime,
    /// The parties in this process that are computing. The progress bar adds up their traffic.
    running: Mutex<Vec<Party>>,
}

impl<'a> Session<'a> {
    pub fn new(common: &'a Common, output: Output, usual_parties: usize) -> Result<Self> {
        let link = LinkProfile { rtt: common.rtt.unwrap_or_default(), bandwidth: common.bandwidth };
        let options = RunOptions { timeout: common.timeout, link, listen: common.listen.clone() };
        let stated = common.parties.map(usize::from);
        let runtime = match (&common.peers, &common.identity) {
            (Some(peers), Some(identity)) => Runtime::remote(peers, identity, options)?,
            (None, None) if common.local || common.estimate => {
                Runtime::local(stated.unwrap_or(usual_parties), options)?
            }
            _ => {
                return Err(Error::invalid(
                    "give --local to try it on this machine, or --peers and --identity",
                ));
            }
        };
        let parties = runtime.parties();
        if stated.is_some_and(|stated| stated != parties) {
            return Err(Error::invalid(format!(
                "the list of peers has {parties} parties, unlike --parties"
            )));
        }
        let session = Self { common, output, runtime, running: Mutex::default() };
        session.checked(common.scheme.check(parties))?;
        Ok(session)
    }

    pub fn parties(&self) -> usize {
        self.runtime.parties()
    }

    /// Whether this process plays all parties.
    pub fn is_local(&self) -> bool {
        self.runtime.me().is_none()
    }

    /// Passes on the outcome of a check of this party's own input. If the check has failed, the
    /// others are told that the run is off, since they are waiting for this party.
    pub fn checked<T>(&self, outcome: Result<T>) -> Result<T> {
        let error = match outcome {
            Err(error) if !self.is_local() => error,
            outcome => return outcome,
        };
        note(with_hint(&error));
        note("telling the other parties that the run is called off, and not why");
        if let Err(cause) = self.runtime.call_off() {
            note(with_hint(&cause));
        }
        Err(Error::new(error.kind(), "the run was called off").with_source(error))
    }

    /// Reads the input of `owner`. Only that party may give `flag`, and it has to.
    pub fn input<A, T>(
        &self,
        owner: usize,
        flag: &str,
        argument: &Option<A>,
        read: impl Fn(&A) -> Result<T>,
    ) -> Result<Option<T>> {
        let me = self.runtime.me().unwrap_or(owner);
        // A file that is missing is bad input here, not an absent entry.
        let as_bad_input = |error: Error| {
            if error.kind() == ErrorKind::NotFound {
                Error::invalid(error.to_string()).with_source(error)
            } else {
                error
            }
        };
        self.checked(match argument {
            Some(argument) if me == owner => read(argument).map(Some).map_err(as_bad_input),
            Some(_) => Err(Error::invalid(format!(
                "{flag} is party {owner}'s input, and this is party {me}"
            ))),
            None if me == owner => Err(Error::invalid(format!("party {owner} has to give {flag}"))),
            None => Ok(None),
        })
    }

    /// Runs `program` as each party that is here, and prints the result.
    pub fn run(&self, job: &str, program: impl Fn(&Party) -> Result<Outcome> + Sync) -> Result<()> {
        self.run_on_channels(job, |channels| self.compute(channels, &program))
    }

    /// Starts the engine, and runs `program` on it to the end.
    pub fn compute(
        &self,
        channels: Channels,
        program: impl FnOnce(&Party) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let me = channels.me();
        let outcome = veilram_runtime::compute(channels, |party| {
            self.running.lock().push(party.clone());
            program(party)
        });
        // The list's clone would keep this party's connections open after a failure.
        self.running.lock().retain(|party| party.me() != me);
        outcome
    }

    /// Does what `run` does, for a program that starts the engine itself.
    pub fn run_on_channels(
        &self,
        job: &str,
        program: impl Fn(Channels) -> Result<Outcome> + Sync,
    ) -> Result<()> {
        let mode = if self.common.estimate { ", estimate" } else { "" };
        let job = format!("mpc 2 {job}, scheme {}{mode}", self.common.scheme.name());
        let play = |mut channels: Channels| channels.agree(&job).and_then(|()| program(channels));
        let outcomes = std::thread::scope(|scope| {
            let work = scope.spawn(|| self.runtime.run(play));
            with_progress("computing, sent", |show| {
                for pause in (1..)
                    .map(|tick: u64| Duration::from_millis(tick.min(50)))
                    .take_while(|_| !work.is_finished())
                {
                    std::thread::sleep(pause);
                    let parties = self.running.lock().clone();
                    show(parties.iter().map(|party| party.cost().bytes).sum(), 0);
                }
            });
            work.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        let stats = &outcomes[0].stats;
        match outcomes.iter().find_map(|outcome| outcome.report.as_ref()) {
            _ if self.common.estimate => {
                self.output.result(&json!({"result": null, "stats": stats}), describe(stats))
            }
            Some((result, text)) => {
                self.output.result(&json!({"result": result, "stats": stats}), text)
            }
            None => self.output.done(
                &json!({"result": null, "stats": stats}),
                "Done. The result is not for this party.",
            ),
        }
    }

    /// Estimates the prepared program, and runs it unless that was all.
    pub fn finish<P: Program>(
        &self,
        party: &Party,
        program: &P,
        report: impl Fn(P::Output) -> Report,
    ) -> Result<Outcome> {
        let scheme = self.common.scheme;
        let setting = Setting::of(party)?;
        let chosen = program
            .arrays()
            .first()
            .map(|&(shape, demand)| scheme.resolve(shape, demand, setting).name());
        let expected: Estimate = program.estimate(scheme, setting);
        if self.common.estimate {
            return Ok(Outcome::expected(expected, setting, chosen));
        }
        self.runtime.check_memory(expected.memory).inspect_err(|_| party.call_off())?;
        party.agree("the inputs are in order")?;
        let start = Instant::now();
        let report = program.run(party, scheme)?.map(report);
        Ok(Outcome::measured(report, start, joint_cost(party)?, chosen))
    }
}

/// Returns the bytes that all parties have sent, the most rounds of any, and the gates.
pub fn joint_cost(party: &Party) -> Result<[u64; 3]> {
    let cost = party.cost();
    let all = party.with_engine(|engine| {
        engine
            .channels()
            .map_or(Ok(Vec::new()), |channels| channels.gather(&[cost.bytes, cost.rounds]))
    })?;
    Ok(all.iter().fold([0, 0, cost.and_gates], |[bytes, rounds, gates], theirs| {
        [bytes.saturating_add(theirs[0]), theirs[1].max(rounds), gates]
    }))
}

fn describe(stats: &Value) -> String {
    let count = |name: &str| stats[name].as_u64().unwrap_or(0);
    [
        format!("scheme     {}", stats["scheme"].as_str().unwrap_or("none")),
        format!("time       about {:.1} s", stats["seconds"].as_f64().unwrap_or(0.0)),
        format!(
            "sent       about {}, in {} rounds",
            HumanBytes(count("bytes")),
            HumanCount(count("rounds"))
        ),
        format!("memory     about {} for each party", HumanBytes(count("memory_bytes"))),
    ]
    .join("\n")
}
