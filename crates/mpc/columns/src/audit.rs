//! The leak test of vectors and frames. Two inputs of one size, with the same result and very different
//! overlap, must give each party the same view.

use veilram_audit::{Check, Draw, Findings, Leak, Sight, Verdict};
use veilram_channels::{Options, Transport, run_local};
use veilram_circuit::{Audience, Party, UserProgram};
use veilram_crypto::Entropy;
use veilram_error::Result;
use veilram_memory::audit::{Trial, compare_reruns};
use veilram_memory::start_party;

use crate::bulk::Bulk;
use crate::column::Column;
use crate::frame::{Aggregate, Cell, Frame, How, Kind, Operator, Statistic, Unique};
use crate::hooks::{Hooks, Sound};
use crate::requests::Requests;

/// The leaks that [`run`] can plant.
pub const LEAKS: &[Leak] =
    &[Leak::UnshuffledReveal, Leak::KnownOrder, Leak::TiedKeys, Leak::KnownMask];

/// With so few rows a sort compares all pairs, so every run has the same messages.
const ROWS: i64 = 5;
const SORTED_ROWS: usize = 3000;

struct UnshuffledReveal;

impl Hooks for UnshuffledReveal {
    fn rows_to_open(&self, in_place: Column, _: Column) -> Column {
        in_place
    }
}

struct TiedKeys;

impl Hooks for TiedKeys {
    fn tie_breaker(&self, positions: Column) -> Column {
        positions.bits(0..0)
    }
}

fn start(party: &Party, leak: Option<Leak>) -> Result<Bulk> {
    let mut bulk = Bulk::new(&UserProgram::built_in(party.clone()))?;
    bulk.hooks = match leak {
        Some(Leak::UnshuffledReveal) => &UnshuffledReveal,
        Some(Leak::TiedKeys) => &TiedKeys,
        _ => &Sound,
    };
    Ok(bulk)
}

/// Joins the observer's table with the other one. Keys 10 and 11 match in both workloads, and are the only
/// ones in group 0. The other keys all match in one workload, and none does in the other.
fn joined(bulk: &Bulk, trial: &Trial) -> Result<Frame> {
    let table = |owner, name: &str, keys: Vec<i64>, value: fn(i64) -> i64| {
        let schema = ["key", name].map(|name| (name.to_owned(), Kind::Integer { bits: 6 }));
        let column = |of: fn(i64) -> i64| keys.iter().map(|&key| Cell::from(of(key))).collect();
        Frame::input(bulk, owner, &schema, vec![column(|key| key), column(value)])
    };
    let theirs = (0..ROWS).map(|row| if trial.workload == 0 || row < 2 { 10 + row } else { row });
    let own = table(trial.observer, "group", (10..10 + ROWS).collect(), |key| (key - 11).max(0))?;
    own.merge(
        &table(trial.owner, "pay", theirs.collect(), |key| 20 - key)?,
        &["key"],
        How::Inner,
        Unique::EitherSide,
    )
}

fn totals(bulk: &Bulk, trial: &Trial) -> Result<()> {
    let figures =
        [("count", Statistic::Count), ("sum", Statistic::Sum), ("median", Statistic::Median)];
    let aggregates = figures.map(|(name, statistic)| Aggregate { name, column: "pay", statistic });
    joined(bulk, trial)?.group(&["group"], &aggregates, 2)?.reveal(Audience::All).map(drop)
}

fn rows(bulk: &Bulk, trial: &Trial) -> Result<()> {
    let frame = joined(bulk, trial)?;
    let group = frame.column("group")?;
    let kept = frame.filter(&group.combine(Operator::Equal, &group.constant(0.into())?)?)?;
    kept.reveal(Audience::All)?;
    kept.sort(&[("pay", true)])?.reveal(Audience::All).map(drop)
}

fn vectors(bulk: &Bulk, trial: &Trial) -> Result<()> {
    let input =
        |rows, width| bulk.input(trial.owner, rows, width, |row, _| (row * trial.workload) as u64);
    let (indexes, requests) = (input(ROWS as usize, 3)?, ROWS as usize);
    let requests = Requests::new(bulk, requests, &indexes)?;
    requests.read(&requests.combine(&indexes, &indexes, &|a, b| a + b)?)?;
    let factors = input(if bulk.setting.parties == 3 { 256 } else { 2 }, 16)?;
    bulk.product(&factors, &factors, 16).map(drop)
}

/// Audits joins, groupings, reveals, bulk accesses and products by reruns, and long sorts by statistics.
pub fn run(seed: u64, leak: Option<Leak>) -> Result<Findings> {
    type Program = fn(&Bulk, &Trial) -> Result<()>;
    let programs: [(&str, Program); 3] =
        [("the rows of a join", rows), ("the totals of a join", totals), ("vectors", vectors)];
    let mut findings = Findings::default();
    for parties in [3, 2] {
        check_sorts(parties, seed, leak, &mut findings)?;
        for (name, program) in programs {
            if findings.shows_a_leak() {
                return Ok(findings);
            }
            let exercise = |party: &Party, trial: &Trial| program(&start(party, leak)?, trial);
            let name = format!("{name}, among {parties} parties");
            findings.checks.extend(compare_reruns(&name, parties, seed, leak, &exercise)?);
        }
    }
    Ok(findings)
}

/// All that a sort opens follows from the order of the shuffled rows, which has to be uniform.
fn check_sorts(
    parties: usize,
    seed: u64,
    leak: Option<Leak>,
    findings: &mut Findings,
) -> Result<()> {
    type Key = fn(usize) -> usize;
    let workloads: [(&str, Key); 2] =
        [("two keys, repeated", |row| row % 2), ("keys in order", |row| row)];
    for (number, (workload, key)) in (0..).zip(workloads) {
        let mut orders =
            run_local(parties, Transport::InProcess, &Options::default(), |channels| {
                let entropy = Entropy::seeded((seed << 1 | number) << 2 | channels.me() as u64);
                let party = start_party(channels, &entropy)?;
                let bulk = start(&party, leak)?;
                let sorted =
                    bulk.sort(&bulk.input(0, SORTED_ROWS, 12, |row, _| key(row) as u64)?)?;
                party.close().map(|()| sorted.order.then.unwrap_or_default())
            })?;
        let order = orders.remove(0);
        let rows = SORTED_ROWS as u64;
        let steps = order.as_chunks().0.iter().map(|&[a, b]| Draw {
            value: (u64::from(b) + rows - u64::from(a) - 1) % rows,
            range: rows - 1,
        });
        let subject = format!("a sort among {parties} parties, {workload}");
        let claim = "successive rows of the opened order are unrelated";
        findings.checks.push(Check::new(
            &subject,
            claim,
            Verdict::uniform(&steps.collect::<Vec<_>>()),
        ));
        if parties == 3 {
            let largest = (0..SORTED_ROWS).map(key).max().unwrap_or(0) as f64 + 1.0;
            let plain = (0..SORTED_ROWS).map(|row| key(row) as f64 / largest).collect();
            let seen = order.iter().map(|&row| f64::from(row) / rows as f64).collect();
            findings.sights.push(Sight::new(
                "Each party: the order that a sort opens".into(),
                workload,
                plain,
                seen,
            ));
        }
    }
    Ok(())
}
