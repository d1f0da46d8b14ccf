//! The table as three processes on this machine, with its folders under `$TMPDIR`. Every answer
//! is checked. An argument sets the number of rows.

#[path = "../tests/common/mod.rs"]
mod common;

use std::time::{Duration, Instant};

use common::table::Trio;
use veilram_crypto::Stream;
use veilram_table::Client;

const VALUE_SIZE: u64 = 64;

/// As `load` stores it: 64 bytes.
fn value(row: u64, version: u64) -> String {
    format!(r#"{{"id":"{row:010}","value":"{version:034}"}}"#)
}

fn load(trio: &Trio, flags: &str, what: &str) {
    let start = Instant::now();
    trio.machine.run(format!("table load client rows.csv {flags}").trim_end());
    println!("| {what} | {:.1} s |", start.elapsed().as_secs_f64());
}

/// Kills all three, and times their way back to an answer.
fn restart(trio: &mut Trio, what: &str) {
    let peak = |me| {
        let status = std::fs::read_to_string(format!("/proc/{}/status", trio.pid(me))).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / f64::from(1 << 20)
    };
    let (memory, pause): (f64, _) =
        ((0..3).map(peak).sum(), trio.metric(0, "longest_pause_seconds"));
    println!(
        "| So far: the three peaks of memory, added; the longest pause | {memory:.2} GiB; {pause:.1} s |"
    );
    (0..3).for_each(|me| trio.kill(me));
    let start = Instant::now();
    trio.start_all();
    trio.client("client").get("any").unwrap();
    println!("| Restart {what} | {:.1} s |", start.elapsed().as_secs_f64());
}

/// Each thread has its own rows, and makes one operation at a time, half of them puts.
fn operate(connected: &[Client], versions: &mut [u64], clients: usize, operations: usize) {
    let (start, share) = (Instant::now(), versions.len() / clients);
    let work = |number: usize, versions: &mut [u64]| {
        let client = &connected[number % connected.len()];
        let mut random = Stream::seeded((number + operations) as u64);
        let one = |_| {
            let (at, start) = (random.below(share as u32) as usize, Instant::now());
            let (row, writes) = ((number * share + at) as u64, random.below(2));
            versions[at] += u64::from(writes);
            let (key, value) = (format!("{row:010}"), value(row, versions[at]).into_bytes());
            match writes {
                1 => client.put(&key, &value).unwrap(),
                _ => assert_eq!(client.get(&key).unwrap(), Some(value)),
            }
            start.elapsed()
        };
        (0..operations / clients).map(one).collect::<Vec<Duration>>()
    };
    let mut times: Vec<_> = std::thread::scope(|scope| {
        let shares = versions.chunks_exact_mut(share).take(clients).enumerate();
        let threads: Vec<_> =
            shares.map(|(number, own)| scope.spawn(move || work(number, own))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    times.sort();
    let how = if connected.len() < clients { " threads of one client" } else { "" };
    let rate = times.len() as f64 / start.elapsed().as_secs_f64();
    let [median, high, most] =
        [50, 99, 100].map(|percent| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1e3);
    println!(
        "| {} operations by {clients}{how} | {rate:.0} a second; {median:.1} ms (median), {high:.1} ms (99%), {most:.0} ms (slowest) |",
        times.len()
    );
}

/// Exports while the threads write, and checks that a new table which loads the export gives the same one.
fn export(trio: &Trio, client: &[Client], versions: &mut [u64]) {
    trio.allow("owner", "--export");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let start = Instant::now();
            trio.machine.run("table export owner first");
            println!(
                "| Export them, beside the next line's operations | {:.1} s |",
                start.elapsed().as_secs_f64()
            );
        });
        operate(client, versions, 64, versions.len() / 10);
    });
    let copy = Trio::started(versions.len() as u64, VALUE_SIZE);
    copy.allow("owner", "--export");
    copy.machine.copy(trio.machine.path("first"), "first");
    copy.machine.run("table load owner first --exported");
    copy.machine.run("table export owner second");
    let lines = copy.machine.shell("sort first > a; sort second | cmp - a && wc -l < a");
    assert_eq!(lines.trim(), versions.len().to_string());
}

fn main() {
    let rows = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1_000_000);
    let mut trio = Trio::started(rows, VALUE_SIZE);
    assert_eq!(value(0, 0).len() as u64, VALUE_SIZE);
    let lines: String = (0..rows).map(|row| format!("{row:010},{:034}\n", 0)).collect();
    trio.machine.write("rows.csv", format!("id,value\n{lines}"));
    println!("| Step | Result |\n|---|---|");
    load(&trio, "", &format!("Load {rows} rows"));
    restart(&mut trio, "after the load");

    let (client, mut versions) = ([trio.client("client")], vec![0; rows as usize]);
    operate(&client, &mut versions, 1, 3000);
    // This is long enough to pass a snapshot.
    let before = trio.metric(0, "operations_total");
    operate(&client, &mut versions, 64, rows as usize / 2);
    let stored = trio.machine.json("table status s0")["servers"][0]["stored_bytes"].take();
    let batch = (trio.metric(0, "operations_total") - before)
        / (trio.metric(0, "batch_seconds_count") - before);
    println!(
        "| Meanwhile: snapshots; operations a batch; stored at a server | {}; {batch:.0}; {:.0} MB |",
        trio.metric(0, "pause_seconds_count"),
        stored.as_f64().unwrap() / 1e6
    );
    restart(&mut trio, "with that log");
    operate(&client, &mut versions, 64, 6400);
    let clients: Vec<_> = (0..64).map(|_| trio.client("client")).collect();
    operate(&clients, &mut versions, 64, rows as usize / 3);
    export(&trio, &client, &mut versions);
    load(&trio, "", "Load them again, over the full table");
    restart(&mut trio, "after the load");
}
