//! The benchmark of SOCS-ORAM: all parties in this process, over TLS on loopback.
//!
//! As for the other shared memories, values are shared before the clock starts, and results are
//! opened after it stops.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::json;
use veilram_channels::{Channels, LinkProfile, Traffic};
use veilram_crypto::{Entropy, Stream};
use veilram_error::{Error, Result};
use veilram_memory::Shape;
use veilram_memory::socs::{HELPER, Pick, Socs, SocsPlan};
use veilram_runtime::{RunOptions, Runtime};

use super::{Args, Measured, write_content};
use crate::machine;

/// So many bytes of values are shared, and opened, at a time.
const CHUNK_BYTES: usize = 1 << 22;
const MAX_BATCH_BYTES: usize = 1 << 26;

#[derive(Default)]
struct PartyResults {
    init_time: Duration,
    init_bytes: u64,
    time: Duration,
    traffic: Traffic,
    latencies: Vec<Duration>,
    wrong_answers: u64,
}

pub fn measure(args: &Args, entries: u32) -> Result<Measured> {
    let shape =
        Shape { entries: entries.into(), width: (args.entry_size as usize).saturating_mul(8) };
    let plan = SocsPlan { shape, accesses: args.accesses, owner: 0 };
    plan.check()?;
    if args.clients > 1 {
        return Err(Error::invalid("the chooser is the one client; use --batch"));
    }
    if args.batch.min(args.accesses) as usize * args.entry_size as usize > MAX_BATCH_BYTES {
        return Err(Error::invalid("a batch holds at most 64 MiB"));
    }
    machine::check_memory(plan.memory())?;
    let link = LinkProfile { rtt: args.rtt.unwrap_or_default(), bandwidth: args.bandwidth };
    let runtime = Runtime::local(3, RunOptions { link, ..RunOptions::default() })?;
    let mut all_results = runtime.run(|net| run_party(net, args, plan))?;
    let bytes = all_results.iter().map(|results| results.traffic.bytes).sum();
    let init_bytes = all_results.iter().map(|results| results.init_bytes).sum();
    let init_time =
        all_results.iter().map(|results| results.init_time).fold(Duration::ZERO, Duration::max);
    let PartyResults { time, traffic, latencies, wrong_answers, .. } =
        all_results.swap_remove(plan.chooser());
    let rounds = traffic.rounds;
    let details = json!({"parties": 3});
    Ok(Measured {
        entries,
        time,
        bytes,
        rounds,
        latencies,
        init_time,
        init_bytes,
        wrong_answers,
        details,
    })
}

fn run_party(mut net: Channels, args: &Args, plan: SocsPlan) -> Result<PartyResults> {
    let entropy = Entropy::from_os()?;
    let size = args.entry_size as usize;
    let start = Instant::now();
    let mut array = Socs::new(&mut net, &entropy, plan, &mut |first, entries| {
        let entries = (first as u32..).zip(entries.chunks_exact_mut(size)).filter(|_| !args.empty);
        entries.for_each(|(entry, bytes)| write_content(entry, 1, bytes));
    })?;
    net.dismiss_last_party()?;
    let mut results = PartyResults {
        init_time: start.elapsed(),
        init_bytes: net.traffic().bytes,
        ..PartyResults::default()
    };
    if net.me() == HELPER {
        return Ok(results);
    }

    let batch = args.batch as usize;
    let is_chooser = net.me() == plan.chooser();
    let mut random = Stream::seeded(u64::from_le_bytes(entropy.bytes()));
    let mut versions = HashMap::new();
    let chunk = (CHUNK_BYTES / size / batch).max(1) * batch;
    for first in (0..args.accesses as usize).step_by(chunk) {
        let count = chunk.min(args.accesses as usize - first);
        let mut picks = vec![Pick::default(); count];
        let mut values = vec![0; count * size];
        let mut expected = Vec::new();
        if is_chooser {
            expected.resize(values.len(), 0);
            let each = picks.iter_mut().zip(values.chunks_mut(size)).zip(expected.chunks_mut(size));
            for (step, ((pick, value), expected)) in (first..).zip(each) {
                *pick =
                    Pick { index: random.below(plan.shape.entries as u32), write: step % 2 == 1 };
                let version = versions.entry(pick.index).or_insert(u32::from(!args.empty));
                if *version > 0 {
                    write_content(pick.index, *version, expected);
                }
                write_content(pick.index, *version + 1, value);
                *version += u32::from(pick.write);
            }
            xor(&mut values, &net.receive_vec(plan.owner, count * size)?);
        } else {
            random.fill(&mut values);
            net.send(plan.chooser(), &values);
        }

        net.agree("the clock starts")?;
        let start = Instant::now();
        let before = net.traffic();
        let mut found = Vec::with_capacity(values.len());
        for (picks, values) in picks.chunks(batch).zip(values.chunks(batch * size)) {
            let start = Instant::now();
            found.extend(array.access(&mut net, &entropy, picks, values)?);
            results.latencies.push(start.elapsed());
        }
        results.time += start.elapsed();
        results.traffic.bytes += net.traffic().bytes - before.bytes;
        results.traffic.rounds += net.traffic().rounds - before.rounds;

        if is_chooser {
            xor(&mut found, &net.receive_vec(plan.owner, count * size)?);
            let wrong = found.chunks(size).zip(expected.chunks(size)).filter(|(a, b)| a != b);
            results.wrong_answers += wrong.count() as u64;
        } else {
            net.send(plan.chooser(), &found);
        }
    }
    net.close().map(|()| results)
}

fn xor(to: &mut [u8], from: &[u8]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to ^= from);
}
