//! Appends and locks through the kernel, on two mounts of one served vault.

mod common;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, symlink};
use std::process::{Child, ChildStdout, Command, Stdio};

use common::Machine;
use common::service::{Service, can_mount};
use rustix::fs::OFlags;
use rustix::process::{Pid, Signal, kill_process};
use veilram_testkit::outside_program;

/// A machine that serves a vault, and on which `a` and `b` lead to two other machines' mounts.
struct Pair {
    mounts: [Service; 2],
    _server: Service,
    host: Machine,
    _machines: [Machine; 2],
}

impl Pair {
    /// Only the mount `a` gets `options`.
    fn new(options: &str) -> Option<Self> {
        let has_programs =
            ["python3", "sqlite3"].iter().all(|name| outside_program(name).is_some());
        let host = (can_mount() && has_programs).then(Machine::new)?;
        let server = host.serve("vault");
        host.run("vault init @address --capacity 64MiB");
        let address = format!("@{}", host.path("address").display());
        let machines = [Machine::new(), Machine::new()];
        let mounts = [machines[0].mount(&address, options), machines[1].mount(&address, "")];
        for (machine, name) in machines.iter().zip(["a", "b"]) {
            symlink(machine.path("mount"), host.path(name)).unwrap();
        }
        Some(Self { mounts, _server: server, host, _machines: machines })
    }

    fn python(&self, program: &str) {
        self.host.write("program.py", program);
        self.host.shell("python3 program.py");
    }

    fn signal_first_mount(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.mounts[0].pid() as i32).unwrap(), signal).unwrap();
    }

    /// Starts SQLite on the first mount, and waits until it has run `statements`.
    fn sqlite(&self, statements: &str) -> (Child, BufReader<ChildStdout>) {
        let mut command = Command::new("sqlite3");
        command.arg(self.host.path("a/db")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        writeln!(child.stdin.as_ref().unwrap(), "{statements}\nselect 'done';").unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        assert!((&mut output).lines().any(|line| line.unwrap() == "done"));
        (child, output)
    }

    fn query_second(&self, statements: &str) -> String {
        self.host.shell(&format!("sqlite3 -cmd '.timeout 200000' b/db '{statements}'"))
    }
}

#[test]
fn two_mounts_each_append_a_thousand_lines() {
    let Some(pair) = Pair::new("") else { return };
    let line =
        |mount: &str, number: usize| format!("{mount} {number} {}\n", "x".repeat(number % 97));
    for stays_open in [true, false] {
        let name = format!("log-{stays_open}");
        let append = |mount: &str| {
            let path = pair.host.path(mount).join(&name);
            let open = || File::options().append(true).create(true).open(&path).unwrap();
            let mut file = open();
            for number in 0..1000 {
                file.write_all(line(mount, number).as_bytes()).unwrap();
                if !stays_open {
                    drop(file);
                    file = open();
                } else if number % 50 == 0 {
                    file.sync_all().unwrap();
                }
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| append("a"));
            append("b");
        });
        for reader in ["a", "b"] {
            let found = fs::read_to_string(pair.host.path(reader).join(&name)).unwrap();
            assert_eq!(found.lines().count(), 2000);
            for mount in ["a", "b"] {
                let lines = found.split_inclusive('\n').filter(|line| line.starts_with(mount));
                assert!(lines.eq((0..1000).map(|number| line(mount, number))));
            }
        }
    }
}

#[test]
fn a_synchronous_append_is_stored_when_it_returns() {
    let Some(mut pair) = Pair::new("") else { return };
    let mut options = File::options();
    options.append(true).create(true).custom_flags(OFlags::DSYNC.bits() as i32);
    let mut log = options.open(pair.host.path("a/log")).unwrap();
    log.write_all(b"kept\n").unwrap();
    pair.mounts[0].kill();
    assert_eq!(pair.host.read("b/log"), b"kept\n");
}

#[test]
fn a_reader_that_stays_open_sees_appends_where_they_were_stored() {
    let Some(pair) = Pair::new("") else { return };
    pair.host.write("a/log", "");
    let reader = File::open(pair.host.path("a/log")).unwrap();
    let open = |path| File::options().append(true).open(pair.host.path(path)).unwrap();
    let (mut here, mut expected) = (open("a/log"), String::new());
    for number in 0..20 {
        let lines = [format!("there {number}\n"), format!("here {number}\n")];
        open("b/log").write_all(lines[0].as_bytes()).unwrap();
        here.write_all(lines[1].as_bytes()).unwrap();
        expected += &lines.concat();
        let mut found = vec![0; expected.len()];
        reader.read_exact_at(&mut found, 0).unwrap();
        assert_eq!(String::from_utf8_lossy(&found), expected);
    }
}

#[test]
fn locks_behave_across_mounts_as_on_one_disk() {
    let Some(pair) = Pair::new("") else { return };
    pair.python(include_str!("mount_locks.py"));
    pair.mounts.into_iter().for_each(Service::stop_cleanly);
    pair.host.run("vault rm @address file");
    assert_eq!(pair.host.json("vault info @address")["used"], 2 * 4096);
}

#[test]
fn two_mounts_write_one_database() {
    let Some(pair) = Pair::new("") else { return };
    pair.host.shell(
        "sqlite3 a/db 'create table t(n, b)'
        insert() { seq 25 | sed 's/.*/insert into t values (&, randomblob(900));/' | sqlite3 -cmd '.timeout 200000' $1/db; }
        insert a & insert b; wait $!",
    );
    assert_eq!(pair.query_second("pragma integrity_check; select count(*) from t"), "ok\n50\n");
}

/// With a tiny cache, half of the change is in the database before the commit.
const HALF_A_CHANGE: &str = "create table t(n, b);
    insert into t select value, randomblob(900) from generate_series(1, 100);
    pragma cache_size = 2; begin; update t set n = 0, b = randomblob(900);";
const CHECK: &str = "pragma integrity_check; select count(*), sum(n) from t";

#[test]
fn a_database_outlives_a_mount_that_is_killed_with_its_lock() {
    let Some(mut pair) = Pair::new("--timeout 6s") else { return };
    let (mut writer, _output) = pair.sqlite(HALF_A_CHANGE);
    File::open(pair.host.path("a/db")).unwrap().sync_all().unwrap();
    pair.mounts[0].kill();
    pair.query_second("insert into t values (1, 1)");
    assert_eq!(pair.query_second(CHECK), "ok\n101|5051\n");
    writer.wait().unwrap();
}

#[test]
fn a_mount_that_was_stopped_with_its_lock_cannot_commit_and_then_works_again() {
    let Some(pair) = Pair::new("--timeout 6s") else { return };
    let (writer, _output) = pair.sqlite(HALF_A_CHANGE);
    pair.signal_first_mount(Signal::STOP);
    pair.query_second("insert into t values (1, 1)");
    pair.signal_first_mount(Signal::CONT);
    writeln!(writer.stdin.as_ref().unwrap(), "commit;").unwrap();
    let complaint = common::text(&writer.wait_with_output().unwrap().stderr);
    assert!(complaint.contains("I/O error"), "{complaint}");
    pair.host.shell("sqlite3 -cmd '.timeout 200000' a/db 'insert into t values (1, 1)'");
    assert_eq!(pair.query_second(CHECK), "ok\n102|5052\n");
    let [stopped, _other] = pair.mounts;
    let (code, messages) = stopped.stop();
    assert!(code == Some(0) && messages.contains("lost its locks"), "{messages}");
}

#[test]
fn a_database_in_wal_mode_is_locked_for_a_second_mount_while_the_first_has_it_open() {
    let Some(pair) = Pair::new("") else { return };
    let (mut writer, _output) =
        pair.sqlite("pragma journal_mode = wal; create table t(n); insert into t values (1);");
    pair.host.shell("sqlite3 -cmd '.timeout 200000' a/db 'insert into t values (2)'");
    let complaint = pair.host.shell("! sqlite3 b/db 'insert into t values (4)' 2>&1");
    assert!(complaint.contains("database is locked"), "{complaint}");
    assert!(writer.wait().unwrap().success());
    pair.query_second("insert into t values (8)");
    assert_eq!(pair.query_second(CHECK), "ok\n3|11\n");
}

#[test]
fn folders_are_listed_whole_though_more_are_open_than_the_mount_keeps() {
    let Some(pair) = Pair::new("") else { return };
    let names: Vec<_> = (0..400).map(|number| format!("{number:0250}")).collect();
    names.iter().for_each(|name| pair.host.write(format!("tree/{name}"), ""));
    pair.host.run("vault put @address tree");
    let mut listings = Vec::new();
    for _ in 0..60 {
        let mut listing = fs::read_dir(pair.host.path("a/tree")).unwrap();
        listings.push((listing.next().unwrap(), listing));
    }
    let gone = listings[0].0.as_ref().unwrap().path();
    fs::remove_file(gone).unwrap();
    for (first, rest) in listings {
        let entries = [first].into_iter().chain(rest);
        let mut found: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
        found.sort();
        assert!(found.iter().eq(names.iter().map(String::as_str)));
    }
}
