//! The benchmark of the shared memories: all parties in this process, over TLS on loopback.
//!
//! Indexes and values are shared before the clock starts and results are opened after it stops, as
//! inside a larger computation.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use veilram_channels::LinkProfile;
use veilram_circuit::{Audience, Party, Uint};
use veilram_crypto::{Entropy, Stream};
use veilram_error::{Error, Result};
use veilram_memory::giga::{Giga, Prf, Usage};
use veilram_memory::{Access, Demand, Init, Memory, Scheme as Kind, Setting, Shape, Sqrt};
use veilram_runtime::{RunOptions, Runtime, compute};

use super::{Args, Cipher, Measured, Scheme, content};

/// The party that makes up the workload and checks the answers.
const OWNER: usize = 0;
/// So many bits are shared, and opened, at a time.
const CHUNK_BITS: usize = 1 << 18;
const MAX_BATCH_BITS: usize = 1 << 26;

/// One party's measurements.
#[derive(Default)]
struct PartyResults {
    init: Span,
    run: Span,
    latencies: Vec<Duration>,
    wrong_answers: u64,
    details: Value,
}

#[derive(Default)]
struct Span {
    time: Duration,
    bytes: u64,
    rounds: u64,
}

impl Span {
    /// Adds the cost of `work`, which all parties start together.
    fn add<T>(&mut self, party: &Party, work: impl FnOnce() -> Result<T>) -> Result<T> {
        party.agree("the clock starts")?;
        let start = Instant::now();
        let before = party.cost();
        let value = work()?;
        self.time += start.elapsed();
        self.bytes += party.cost().bytes - before.bytes;
        self.rounds += party.cost().rounds - before.rounds;
        Ok(value)
    }
}

pub fn measure(args: &Args, entries: u32) -> Result<Measured> {
    let shape =
        Shape { entries: entries.into(), width: (args.entry_size as usize).saturating_mul(8) };
    let link = LinkProfile { rtt: args.rtt.unwrap_or_default(), bandwidth: args.bandwidth };
    let scheme = match args.scheme {
        Scheme::Giga => Kind::Giga,
        Scheme::Dpf => Kind::Dpf,
        Scheme::Auto => Kind::Auto,
        Scheme::Sqrt => Kind::Sqrt,
        Scheme::Circuit => Kind::Circuit,
        _ => Kind::Scan,
    };
    let parties = args.parties.map_or(if scheme.check(2).is_err() { 3 } else { 2 }, usize::from);
    check(args, shape, scheme, parties)?;
    let scheme = scheme.resolve(shape, demand(args), Setting { parties, link });
    let runtime = Runtime::local(parties, RunOptions { link, ..RunOptions::default() })?;
    runtime.check_memory(scheme.estimate(shape, demand(args), Setting { parties, link }).memory)?;
    let mut all_results = runtime.run(|channels| {
        let mut results = compute(channels, |party| run_party(party, args, shape, scheme))?;
        results.details["parties"] = parties.into();
        results.details["chosen"] = scheme.name().into();
        Ok(results)
    })?;
    all_results.sort_by_key(|results| std::cmp::Reverse(results.run.time));
    let all = || all_results.iter();
    Ok(Measured {
        entries,
        time: all_results[0].run.time,
        bytes: all().map(|results| results.run.bytes).sum(),
        rounds: all().map(|results| results.run.rounds).fold(0, u64::max),
        init_time: all().map(|results| results.init.time).fold(Duration::ZERO, Duration::max),
        init_bytes: all().map(|results| results.init.bytes).sum(),
        wrong_answers: all().map(|results| results.wrong_answers).sum(),
        latencies: std::mem::take(&mut all_results[0].latencies),
        details: all_results[0].details.take(),
    })
}

fn demand(args: &Args) -> Demand {
    Demand {
        is_filled: !args.empty,
        batch: args.batch as usize,
        ..Demand::changes(args.accesses.into())
    }
}

fn check(args: &Args, shape: Shape, scheme: Kind, parties: usize) -> Result<()> {
    shape.check().and(scheme.check(parties))?;
    if args.clients > 1 {
        return Err(Error::invalid("the parties of a computation are its one client; use --batch"));
    }
    if args.batch.min(args.accesses) as usize * (shape.width + 32) > MAX_BATCH_BITS {
        return Err(Error::invalid("a batch holds at most 8 MiB"));
    }
    Ok(())
}

fn run_party(party: &Party, args: &Args, shape: Shape, scheme: Kind) -> Result<PartyResults> {
    let mut results = PartyResults::default();
    let filled = if party.is(OWNER) && !args.empty { shape.entries as u32 } else { 0 };
    let make_up =
        || (0..filled).flat_map(|entry| content(entry, 1, args.entry_size)).collect::<Vec<_>>();
    let bytes = party
        .with_engine(|engine| Ok(engine.channels().map(|channels| channels.while_busy(make_up))))?
        .unwrap_or_default();
    let init = if args.empty { Init::Zeros } else { Init::Private { owner: OWNER, bytes: &bytes } };
    if scheme == Kind::Sqrt {
        let mut memory = results.init.add(party, || Sqrt::new(party, shape, init))?;
        results.details = json!({"period": memory.period()});
        return drive(party, args, &mut memory, &mut results).map(|()| results);
    }
    if scheme != Kind::Giga {
        let mut memory =
            results.init.add(party, || scheme.array(party, shape, init, demand(args)))?;
        return drive(party, args, &mut *memory, &mut results).map(|()| results);
    }
    let (prf, name) =
        if args.prf == Some(Cipher::Aes) { (Prf::Aes, "aes") } else { (Prf::LowMc, "lowmc") };
    let usage = Usage { batch: args.batch as usize, prf };
    let mut memory = results.init.add(party, || Giga::new(party, shape, init, usage))?;
    drop(bytes);
    drive(party, args, &mut memory, &mut results)?;
    let plan = memory.plan();
    results.details = json!({
        "prf": name,
        "cache": plan.cache,
        "levels": plan.levels,
        "amplification": plan.amplification,
        "bottom_period": plan.period(plan.levels - 1),
        "bottom_built": memory.bottoms_built() > 0,
        "bottom_rebuilds": memory.bottoms_built() - u64::from(!args.empty),
    });
    Ok(results)
}

fn bits_of(bytes: &[u8]) -> impl Iterator<Item = bool> {
    bytes.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1 == 1))
}

fn drive(
    party: &Party,
    args: &Args,
    memory: &mut dyn Memory,
    results: &mut PartyResults,
) -> Result<()> {
    let shape = memory.shape();
    let batch = args.batch as usize;
    let size = args.entry_size;
    let index_bits = shape.index_bits();
    let access_bits = shape.index_bits() + 1 + shape.width;
    let mut random = Stream::seeded(u64::from_le_bytes(Entropy::from_os()?.bytes()));
    let mut versions = HashMap::new();
    let chunk = (CHUNK_BITS / access_bits / batch).max(1) * batch;
    for first in (0..args.accesses).step_by(chunk) {
        let steps = first..args.accesses.min(first.saturating_add(chunk as u32));
        let mut inputs = Vec::new();
        let mut expected: Vec<Vec<u8>> = Vec::new();
        for step in steps.clone().filter(|_| party.is(OWNER)) {
            let entry = random.below(shape.entries as u32);
            let version = versions.entry(entry).or_insert(u32::from(!args.empty));
            // The owner knows the last answer, and offsets the index so that the XOR of the two is `entry`.
            let last = expected.last().filter(|_| args.dependent).map_or(&[][..], Vec::as_slice);
            let offset =
                last.iter().take(4).rfold(0, |number, &byte| number << 8 | u32::from(byte));
            expected.push(if *version == 0 {
                vec![0; size as usize]
            } else {
                content(entry, *version, size)
            });
            inputs.extend(
                bits_of(&(entry ^ offset).to_le_bytes()).take(index_bits).chain([step % 2 == 1]),
            );
            inputs.extend(bits_of(&content(entry, *version + 1, size)));
            *version += step % 2;
        }
        inputs.resize(steps.len() * access_bits, false);
        let inputs = party.input_bits(OWNER, &inputs)?;
        let access = |at: usize| Access {
            index: inputs.slice(at..at + index_bits),
            write: inputs.bit(at + index_bits),
            value: inputs.slice(at + index_bits + 1..at + access_bits),
        };
        let mut accesses: Vec<_> = (0..inputs.width()).step_by(access_bits).map(access).collect();

        let mut found = Vec::new();
        results.run.add(party, || {
            accesses.chunks_mut(batch).try_for_each(|batch| {
                let start = Instant::now();
                if let Some(last) = found.last().filter(|_| args.dependent) {
                    batch[0].index ^= &Uint::resize(last, index_bits);
                }
                found.extend(memory.batch(batch)?);
                results.latencies.push(start.elapsed());
                Ok(())
            })
        })?;
        let answers = party
            .reveal_bits(&Uint::join(party, &found), Audience::Only(OWNER))?
            .unwrap_or_default();
        let right = answers
            .chunks(shape.width)
            .zip(&expected)
            .filter(|(answer, bytes)| bits_of(bytes).eq(answer.iter().copied()));
        results.wrong_answers += (expected.len() - right.count()) as u64;
    }
    Ok(())
}
