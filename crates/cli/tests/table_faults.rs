//! The table when its servers are killed, and their disks lost, damaged or rolled back.

mod common;

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use common::table::{Trio, wait_until};
use veilram_crypto::Stream;
use veilram_error::ErrorKind;
use veilram_table::Client;

/// Puts and deletes one key in turn, and notes each round under another. A delete that ran twice
/// would report no key. Returns the last round.
fn write_until(stop: &AtomicBool, client: &Client, writer: usize, done: &AtomicU64) -> u64 {
    let (passing, lasting) = (format!("passing {writer}"), format!("lasting {writer}"));
    for round in 1u64.. {
        let before = Some((round - 1).to_le_bytes().to_vec()).filter(|_| round > 1);
        assert_eq!(client.get_many(&[&passing, &lasting]).unwrap(), [None, before]);
        client.put(&passing, b"here").unwrap();
        client.put(&lasting, &round.to_le_bytes()).unwrap();
        assert!(client.delete(&passing).unwrap());
        done.fetch_add(1, Ordering::Relaxed);
        if stop.load(Ordering::Relaxed) {
            return round;
        }
    }
    unreachable!()
}

/// Ends the writers also when the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn a_hundred_kills_lose_no_write_and_repeat_none() {
    let (mut trio, mut random) = (Trio::started(40, 16), Stream::seeded(6));
    let (client, stop, done) = (trio.client("client"), AtomicBool::new(false), AtomicU64::new(0));
    let rounds: Vec<_> = std::thread::scope(|scope| {
        let (client, stop, done) = (&client, &stop, &done);
        let writers: Vec<_> = (0..8)
            .map(|writer| scope.spawn(move || write_until(stop, client, writer, done)))
            .collect();
        // Loads make snapshots, so that kills fall into those too.
        let loader = scope.spawn(move || {
            for round in (0u64..).take_while(|_| !stop.load(Ordering::Relaxed)) {
                let (mut load, value) =
                    (client.load(Default::default()).unwrap(), round.to_le_bytes().to_vec());
                load.add(1, "loaded", &value).unwrap();
                match load.finish(false) {
                    Ok(_) => assert_eq!(client.get("loaded").unwrap(), Some(value)),
                    Err(error) => assert_eq!(error.kind(), ErrorKind::Unreachable),
                }
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        let guard = Stop(stop);
        for _ in 0..100 {
            // Every fourth kill falls into the recovery from the one before.
            if random.below(4) > 0 {
                let before = done.load(Ordering::Relaxed);
                wait_until("writes went on", || done.load(Ordering::Relaxed) > before);
            }
            std::thread::sleep(Duration::from_micros(random.below(80_000).into()));
            let victim = random.below(4) as usize;
            let victims = if victim == 3 { 0..3 } else { victim..victim + 1 };
            victims.clone().for_each(|me| trio.signal(me, rustix::process::Signal::KILL));
            victims.clone().for_each(|me| trio.kill(me));
            victims.for_each(|me| trio.start(me));
        }
        drop(guard);
        loader.join().unwrap();
        writers.into_iter().map(|writer| writer.join().unwrap()).collect()
    });
    (0..3).for_each(|me| trio.kill(me));
    trio.start_all();
    for (writer, round) in rounds.into_iter().enumerate() {
        assert_eq!(
            client.get(&format!("lasting {writer}")).unwrap(),
            Some(round.to_le_bytes().to_vec())
        );
    }
}

fn with_content() -> Trio {
    let trio = Trio::started(20_000, 64);
    trio.machine.write("rows", "k\nloaded\n");
    trio.machine.run("table load client rows");
    trio.machine.run("table put client put 1");
    trio
}

#[track_caller]
fn assert_content(trio: &Trio, put: usize) {
    assert_eq!(
        trio.machine.run("table get client loaded put"),
        format!("{{\"k\":\"loaded\"}}\n{put}\n")
    );
}

fn shares(trio: &Trio, me: usize) -> std::path::PathBuf {
    let files =
        trio.machine.path(format!("s{me}")).read_dir().unwrap().map(|file| file.unwrap().path());
    files.into_iter().find(|path| path.to_string_lossy().contains("/shares-")).unwrap()
}

#[test]
fn any_one_disk_may_be_wiped_damaged_or_rolled_back() {
    let (mut trio, mut put) = (with_content(), 1);
    trio.allow("former", "");
    for (me, fault) in (0..3).flat_map(|me| ["wiped", "damaged", "old"].map(|fault| (me, fault))) {
        let folder = format!("s{me}");
        if fault == "old" {
            trio.machine.run(&format!("table backup {folder} backup-{me}-old"));
        }
        if fault == "wiped" {
            trio.machine.run(&format!("table revoke {folder} former"));
            let copy = trio.machine.path(format!("s{}/tokens-of-{me}", (me + 1) % 3));
            let before = fs::read(&copy).unwrap();
            trio.machine.run(&format!("table allow {folder} late"));
            wait_until("the list of clients was copied", || {
                fs::read(&copy).unwrap().len() > before.len()
            });
        }
        put += 1;
        trio.machine.run(&format!("table put client put {put}"));
        trio.kill(me);
        if fault == "damaged" {
            let mut bytes = fs::read(shares(&trio, me)).unwrap();
            bytes[[100, 700, 1300][me]] ^= 1;
            fs::write(shares(&trio, me), bytes).unwrap();
        } else {
            fs::remove_dir_all(trio.machine.path(&folder)).unwrap();
            let wiped = format!("--peers peers.toml --identity key{me}");
            let source = if fault == "old" { format!("backup-{me}-old") } else { wiped };
            trio.machine.run(&format!("table restore {folder} {source}"));
        }
        trio.start_all();
        assert_content(&trio, put);
        let clients = trio.machine.run(&format!("table status {folder}"));
        assert!(clients.contains("late") && !clients.contains("former"), "{clients}");
    }
}

#[test]
fn two_lost_disks_do_not_erase_the_third_and_backups_bring_all_back() {
    let mut trio = with_content();
    (0..3).for_each(|me| drop(trio.machine.run(&format!("table backup s{me} backup{me}"))));
    (2..4).for_each(|put| drop(trio.machine.run(&format!("table put client put {put}"))));
    trio.stop_all();
    let kept = fs::read(shares(&trio, 2)).unwrap();
    let restore = |trio: &Trio, me: usize| {
        trio.machine.refuse(2, &format!("table restore s{me} backup{me}"), "not empty");
        fs::remove_dir_all(trio.machine.path(format!("s{me}"))).unwrap();
        trio.machine.run(&format!("table restore s{me} backup{me}"));
    };
    (0..2).for_each(|me| restore(&trio, me));
    (0..3).for_each(|me| trio.start(me));
    wait_until("the loss was noticed", || {
        trio.log(0).contains("server 2 holds acknowledged writes")
    });
    trio.machine.refuse(6, "table get client put --timeout 100ms", "503");
    trio.stop_all();
    assert_eq!(fs::read(shares(&trio, 2)).unwrap(), kept);

    restore(&trio, 2);
    trio.start_all();
    assert_content(&trio, 1);
}

/// A kill leaves the page cache whole, so it cannot show this. `strace` makes the syncs fail.
#[test]
fn a_write_is_not_acknowledged_while_any_server_cannot_sync() {
    let Some(strace) = veilram_testkit::outside_program("strace") else { return };
    let trio = with_content();
    for me in 0..3 {
        let notes = format!("strace{me}");
        let mut tracer = Command::new(&strace)
            .args(["--follow-forks", "--trace=fdatasync", "--inject=fdatasync:error=EIO"])
            .arg(format!("--attach={}", trio.pid(me)))
            .stderr(fs::File::create(trio.machine.path(&notes)).unwrap())
            .spawn()
            .unwrap();
        let noted = || common::text(&trio.machine.read(&notes));
        wait_until("strace began", || noted().contains('\n'));
        if !noted().contains("attached") {
            tracer.wait().unwrap();
            return veilram_testkit::skip("leave to trace its own processes");
        }
        let impatient = Client::connect(&trio.machine.path("client"), Duration::from_secs(1));
        let outcome = impatient.unwrap().put("put", b"9");
        wait_until("a sync failed", || noted().contains("INJECTED"));
        tracer.kill().and_then(|()| tracer.wait()).unwrap();
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Unreachable);
        trio.machine.run(&format!("table put client put {me}"));
        assert_content(&trio, me);
    }
}

#[test]
fn an_interrupted_load_leaves_the_old_content() {
    let mut trio = with_content();
    let client = trio.client("client");
    let staged = || {
        let mut load = client.load(Default::default()).unwrap();
        (0..15_000).for_each(|row| load.add(row, &*row.to_string(), b"new").unwrap());
        load
    };
    std::mem::forget(staged());
    assert_content(&trio, 1);
    let load = staged();
    trio.kill(1);
    trio.start_all();
    assert!(load.finish(true).unwrap_err().to_string().contains("nothing changed"));
    assert_content(&trio, 1);
    assert_eq!(client.get("0").unwrap(), None);

    assert_eq!(staged().finish(false).unwrap(), 15_000);
    assert_content(&trio, 1);
    assert_eq!(client.get("14999").unwrap().unwrap(), b"new");
}

#[test]
fn the_log_gives_way_to_snapshots() {
    let mut trio = Trio::started(10, 8);
    let (client, keys) = (trio.client("client"), vec!["kept"; 256]);
    client.put("kept", b"value").unwrap();
    while trio.metric(0, "pause_seconds_count") == 0.0 {
        assert!(trio.metric(0, "operations_total") < 40_000.0);
        (0..8).for_each(|_| {
            assert_eq!(client.get_many(&keys).unwrap()[255].as_deref(), Some(&b"value"[..]))
        });
    }
    trio.stop_all();
    assert!(!trio.machine.path("s0/shares-0").exists());
    trio.start_all();
    assert_eq!(client.get("kept").unwrap().unwrap(), b"value");
}
