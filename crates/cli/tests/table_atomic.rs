//! Adds, conditions, exports and the replacement of an operator, on three processes.

mod common;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use common::table::{Trio, wait_until};
use common::text;
use porcupine_rs::{Model, Operation, check_operations};
use veilram_crypto::Stream;
use veilram_error::ErrorKind;
use veilram_table::{Client, Key};

/// Runs `work` on so many threads, each over and over, until `meanwhile` has ended. That is given a way to wait for
/// progress. Returns what all the calls gave.
fn during<T: Send>(
    threads: usize,
    work: impl Fn(usize, u64) -> T + Sync,
    meanwhile: impl FnOnce(&dyn Fn()),
) -> Vec<T> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let (stop, done) = (&AtomicBool::new(false), &AtomicU64::new(0));
    let work = &work;
    std::thread::scope(|scope| {
        let repeat = move |thread| {
            let turns = (0..).take_while(|_| !stop.load(SeqCst));
            turns.map(|turn| (work(thread, turn), done.fetch_add(1, SeqCst)).0).collect::<Vec<_>>()
        };
        let threads: Vec<_> =
            (0..threads).map(|thread| scope.spawn(move || repeat(thread))).collect();
        let guard = Stop(stop);
        meanwhile(&|| {
            let before = done.load(SeqCst);
            wait_until("the clients went on", || done.load(SeqCst) > before + 20);
        });
        drop(guard);
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

/// Exports start snapshots beside the requests, so that kills fall into those too.
fn kill_at_random(trio: &mut Trio, progress: &dyn Fn(), kills: usize) {
    let mut random = Stream::seeded(3);
    for _ in 0..kills {
        progress();
        let mut export = trio.machine.command("table export client - --timeout 1s");
        let mut export = export
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(Duration::from_micros(random.below(120_000).into()));
        let victim = random.below(4) as usize;
        let victims = if victim == 3 { 0..3 } else { victim..victim + 1 };
        victims.clone().for_each(|me| trio.kill(me));
        export.kill().and_then(|()| export.wait()).unwrap();
        victims.for_each(|me| trio.start(me));
    }
    progress();
}

fn exporting(capacity: u64, value_size: u64) -> Trio {
    let mut trio = Trio::new(capacity, value_size);
    trio.allow("client", "--export");
    trio.start_all();
    trio
}

#[track_caller]
fn assert_each_once(client: &Client, mut sums: Vec<i64>) {
    sums.sort();
    assert!(sums.iter().copied().eq(1..=sums.len() as i64));
    assert_eq!(client.get("n").unwrap(), Some(sums.len().to_string().into()));
}

#[test]
fn eight_clients_add_to_one_key_while_servers_are_killed() {
    let mut trio = exporting(40, 16);
    let clients: Vec<_> = (0..8).map(|_| trio.client("client")).collect();
    let sums = during(
        8,
        |thread, _| clients[thread].add("n", 1).unwrap(),
        |progress| kill_at_random(&mut trio, progress, 25),
    );
    assert_each_once(&clients[0], sums);
}

type Value = Option<Vec<u8>>;

/// An operation with its result.
#[derive(Clone, Debug)]
enum Call {
    Get(Value),
    Put(Vec<u8>),
    Delete(bool),
    Swap(Value, Value, bool),
    Add(i64, Option<i64>),
}

#[derive(Clone)]
struct Entry;

impl Model for Entry {
    type State = Value;
    type Op = Call;
    type Metadata = ();

    fn init() -> Value {
        None
    }

    fn step(value: &Value, call: &Call) -> (bool, Value) {
        match call.clone() {
            Call::Get(found) => (found == *value, found),
            Call::Put(new) => (true, Some(new)),
            Call::Delete(existed) => (existed == value.is_some(), None),
            Call::Swap(old, new, did) => {
                (did == (old == *value), if did { new } else { value.clone() })
            }
            Call::Add(amount, sum) => {
                let number =
                    value.as_ref().map_or(Some(0), |bytes| text(bytes).parse::<i64>().ok());
                let expected = number
                    .and_then(|number| number.checked_add(amount))
                    .filter(|sum| sum.to_string().len() <= 16);
                (sum == expected, sum.map(|sum| sum.to_string().into()).or(value.clone()))
            }
        }
    }
}

#[test]
fn porcupine_accepts_histories_of_all_operations() {
    let mut trio = exporting(40, 16);
    // Two threads share each client, so that their requests also travel together.
    let clients: Vec<_> = (0..3).map(|_| trio.client("client")).collect();
    let clock = AtomicU64::new(0);
    let call = |thread: usize, turn: u64| {
        let (client, mut random) =
            (&clients[thread / 2], Stream::seeded(turn << 8 | thread as u64));
        let [old, new]: [Value; 2] = [(); 2].map(|()| {
            ["0", "1", "-1", "text"].get(random.below(5) as usize).map(|&text| text.into())
        });
        let call_time = clock.fetch_add(1, SeqCst) as i64;
        let op = match (random.below(8), new.clone()) {
            (0, _) => Call::Get(client.get("key").unwrap()),
            (1, Some(new)) => client.put("key", &new).map(|()| Call::Put(new)).unwrap(),
            (1, None) => Call::Delete(client.delete("key").unwrap()),
            (2..5, _) => Call::Swap(
                old.clone(),
                new.clone(),
                client.compare_and_swap("key", old.as_deref(), new.as_deref()).unwrap(),
            ),
            _ => {
                let amount = [0, 1, -1, i64::MAX][random.below(4) as usize];
                Call::Add(
                    amount,
                    client
                        .add("key", amount)
                        .inspect_err(|error| assert_eq!(error.kind(), ErrorKind::InvalidInput))
                        .ok(),
                )
            }
        };
        Operation::<Entry> {
            client_id: None,
            call_time,
            return_time: clock.fetch_add(1, SeqCst) as i64,
            op,
            metadata: None,
        }
    };
    let mut history = during(6, call, |progress| kill_at_random(&mut trio, progress, 10));
    assert!(history.iter().any(|call| matches!(call.op, Call::Swap(Some(_), _, true))));
    assert!(check_operations(&history));
    history[0].op = Call::Get(Some(b"never written".into()));
    assert!(!check_operations(&history));
}

#[test]
fn the_command_says_why_a_condition_or_an_add_fails_and_changes_nothing() {
    let trio = Trio::started(3, 4);
    let machine = &trio.machine;
    machine.run("table put client k a --if-absent");
    machine.refuse(2, "table put client k b --if-absent", "there already");
    machine.refuse(2, "table put client k b --if-value much-too-long", "another value");
    machine.refuse(2, "table add client k 1", "no decimal integer");
    machine.run("table put client k 9990 --if-value a");
    machine.refuse(2, "table add client k 10", "values of 4 bytes");
    assert_eq!(machine.run("table add client k 9"), "9999\n");
    assert_eq!(machine.json("table add client new -12")["value"], -12);
    machine.refuse(2, &format!("table add client {} 1", "k".repeat(65)), "--key-size 64");
    machine.run("table put client third x");
    machine.refuse(7, "table add client fourth 1", "full");
    machine.refuse(7, "table put client fourth 1 --if-absent", "full");
    trio.allow("reader", "--read-only");
    machine.refuse(4, "table add reader k -1", "read-only");
    machine.refuse(4, "table put reader k 1 --if-value 9999", "read-only");
    assert_eq!(machine.run("table get client k new"), "9999\n-12\n");
}

#[test]
fn an_export_needs_its_right_at_all_three_and_only_that_gives_an_exact_count() {
    let trio = Trio::started(100, 32);
    let machine = &trio.machine;
    machine.write("rows", "id\n1\n2\n3\n4\n5\n6\n");
    machine.run("table load client rows");
    machine.run("table put client 7 x");
    let part = |me| {
        machine.run(&format!("table allow s{me} partly{}", if me < 2 { " --export" } else { "" }))
    };
    machine.write("partly", (0..3).map(part).collect::<String>());
    for name in ["client", "partly"] {
        machine.refuse(4, &format!("table export {name} out"), "allow --export");
        assert_eq!(machine.run(&format!("table count {name}")), "10\n");
    }
    assert!(!machine.path("out").exists());
    trio.allow("owner", "--export --read-only");
    assert_eq!(machine.run("table count owner"), "7\n");
    machine.refuse(2, "table export owner owner --force", "client's file");
    assert_eq!(machine.json("table export owner out")["rows"], 7);
    assert_eq!(machine.shell("stat -c %a out"), "600\n");
    machine.refuse(2, "table export owner out", "out");
}

#[test]
fn an_export_during_writes_is_one_state_and_loads_into_an_equal_table() {
    let trio = exporting(20_000, 32);
    let client = trio.client("client");
    let mut load = client.load(Default::default()).unwrap();
    (0..12_000u64).for_each(|row| {
        load.add(row, &*format!("röw\n{row}"), &row.to_le_bytes()[..row as usize % 9]).unwrap()
    });
    load.add(0, Key::Hash([7; 16]), b"\xff").unwrap();
    load.finish(false).unwrap();
    client.delete("röw\n5").unwrap();
    // Each thread counts ten keys up in turn, so in any one state they fall by at most one from first to last.
    let add = |thread, turn| client.add(&format!("{thread}-{}", turn % 10), 1).unwrap();
    during(4, add, |progress| {
        (0..4).for_each(|_| progress());
        trio.machine.run("table export client first");
    });

    let copy = exporting(20_000, 32);
    copy.machine.write("first", trio.machine.read("first"));
    copy.machine.run("table load client first --exported");
    copy.machine.run("table export client second");
    let lines = |trio: &Trio, name| {
        text(&trio.machine.read(name)).lines().map(String::from).collect::<BTreeSet<_>>()
    };
    assert!(lines(&trio, "first") == lines(&copy, "second"));
    let entries: BTreeMap<_, _> =
        copy.client("client").export().unwrap().map(Result::unwrap).collect();
    assert_eq!(entries[&Key::Hash([7; 16])], b"\xff");
    for row in 0..12_000u64 {
        let value = entries.get(&format!("röw\n{row}").as_str().into());
        assert_eq!(
            value.map(Vec::as_slice),
            Some(&row.to_le_bytes()[..row as usize % 9]).filter(|_| row != 5)
        );
    }
    for thread in 0..4 {
        let count = |at| {
            entries
                .get(&format!("{thread}-{at}").as_str().into())
                .map_or(0, |value| text(value).parse().unwrap())
        };
        let counts: Vec<i32> = (0..10).map(count).collect();
        assert!(counts.is_sorted_by(|a, b| a >= b) && counts[0] - counts[9] <= 1, "{counts:?}");
    }
}

#[test]
fn a_file_that_is_too_long_names_its_size_and_init_takes_it() {
    let trio = Trio::started(10, 24);
    let machine = &trio.machine;
    machine.write(
        "rows",
        format!("id,v\na,1\nb,{}\nc,{}\n{},1\n", "x".repeat(20), "x".repeat(200), "k".repeat(70)),
    );
    machine.refuse(2, "table load client rows", "line 3");
    machine.refuse(2, "table load client rows", "--value-size 217 --key-size 70");
    let size = machine.json("table init other --local --sizes-from rows");
    assert_eq!([&size["capacity"], &size["value_size"], &size["key_size"]], [1000, 288, 128]);
}

/// Returns a server's own and next shares of the rows and changes in all its files, as `docs/table-format.md` has them.
fn shares(trio: &Trio, folder: &str) -> Vec<[Vec<u8>; 2]> {
    let files = trio.machine.snapshot(folder).into_values().map(|file| file.3);
    let mut all = Vec::new();
    for file in files.filter(|file| file.starts_with(b"veilram-shares")) {
        let mut rest = &file[16..];
        while let Some(header) = rest.split_off(..16) {
            let [kind, public, words] =
                [0, 1, 2].map(|at| u32::from_le_bytes(header.as_chunks().0[at]) as usize);
            let [_, own, next, _] = [8 * public, 8 * words, 8 * words, 16]
                .map(|bytes| rest.split_off(..bytes).unwrap().to_vec());
            all.extend([2, 3].contains(&kind).then_some([own, next]));
        }
    }
    all
}

/// Whether any two records of these disks give the secret.
fn reveal(trio: &Trio, first: &str, second: &str) -> bool {
    let theirs = shares(trio, second);
    shares(trio, first).iter().any(|[own, next]| {
        let joined = |third: &Vec<u8>| {
            own.iter().zip(next).zip(third).map(|((a, b), c)| a ^ b ^ c).collect::<Vec<_>>()
        };
        theirs.iter().flatten().any(|third| text(&joined(third)).contains("the secret"))
    })
}

#[test]
fn an_operator_is_replaced_while_clients_write_and_its_old_disk_becomes_worthless() {
    let mut trio = Trio::started(40, 16);
    trio.client("client").put("key", b"the secret").unwrap();
    trio.machine.run("table backup s0 backup");
    let clients: Vec<_> = (0..4).map(|_| trio.client("client")).collect();
    let sums = during(
        4,
        |thread, _| clients[thread].add("n", 1).unwrap(),
        |progress| {
            // First another operator takes over server 1. Then server 2 gets a new key, and keeps its folder.
            for (me, is_new_operator) in [(1, true), (2, false)] {
                progress();
                let old = format!("old{me}");
                (0..3).for_each(|me| trio.kill(me));
                trio.machine.copy(format!("s{me}"), &old);
                assert!(reveal(&trio, &old, "s0"));
                trio.start_all();
                progress();
                let old_key = text(&trio.machine.read(format!("key{me}")))
                    .split_whitespace()
                    .nth(3)
                    .unwrap()
                    .to_owned();
                let new_key = trio.machine.run(&format!("keygen new{me}"));
                let rewrite = |trio: &Trio, name| {
                    trio.machine.write(
                        "draft",
                        text(&trio.machine.read(name)).replace(&old_key, new_key.trim()),
                    );
                    std::fs::rename(trio.machine.path("draft"), trio.machine.path(name)).unwrap();
                };
                rewrite(&trio, "peers.toml");
                trio.machine.refuse(
                    2,
                    &format!("table replace s{me} --peers peers.toml"),
                    "--identity",
                );
                for other in (0..3).filter(|&other| other != me) {
                    assert_eq!(
                        trio.machine.json(&format!("table replace s{other} --peers peers.toml"))["replaced"],
                        me
                    );
                }
                let command = if is_new_operator { "restore" } else { "replace" };
                if is_new_operator {
                    trio.kill(me);
                    std::fs::remove_dir_all(trio.machine.path(format!("s{me}"))).unwrap();
                }
                trio.machine
                    .run(&format!("table {command} s{me} --peers peers.toml --identity new{me}"));
                if is_new_operator {
                    trio.start(me);
                }
                wait_until("the shares were fresh", || {
                    (0..3).all(|server| trio.log(server).matches("fresh shares").count() == me)
                });
                rewrite(&trio, "client");
                progress();
                (0..3).for_each(|me| trio.kill(me));
                assert!(
                    ["s0", "s1", "s2"].iter().all(|new| !reveal(&trio, &old, new))
                        && reveal(&trio, "s0", "s1")
                );
                trio.start_all();
            }
        },
    );
    assert_each_once(&clients[0], sums);
    assert_eq!(trio.machine.run("table get client key"), "the secret\n");
}
