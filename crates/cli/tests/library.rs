//! The library, through the command.

mod common;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use common::service::Service;
use common::{Machine, text};
use veilram_crypto::Stream;
use veilram_library::Reader;
use veilram_testkit::Seaweed;
use veilram_tls::Identity;

const SERVE: &str = "library serve gateway --listen 127.0.0.1:0 --address-file address --ram 2MiB";

fn files(machine: &Machine, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    let all = machine.snapshot(folder).into_iter();
    all.filter(|(_, found)| found.0 & 0o170000 == 0o100000)
        .map(|(path, found)| (path, found.3))
        .collect()
}

fn register(machine: &Machine, name: &str) {
    let key = machine.run(&format!("keygen {name}"));
    machine.run(&format!("library allow gateway {} --name {name}", key.trim()));
}

/// This project's manual, and files around every edge of a block.
fn publish(machine: &Machine, flags: &str) -> Service {
    machine.copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs"), "docs");
    for length in [0, 1, 4095, 4096, 4097, 8192, 300_000] {
        machine.write_random(&format!("docs/sizes/naïve 🦀/{length}"), length);
    }
    machine.run(&format!("library publish gateway docs --block-size 4KiB {flags}"));
    register(machine, "ada");
    machine.start(SERVE, None)
}

fn reader(machine: &Machine, name: &str) -> Reader {
    let address = format!("@{}", machine.path("address").display());
    Reader::connect(&address, Identity::load(&machine.path(name)).unwrap(), Duration::from_secs(60))
        .unwrap()
}

/// `changing` is one byte over and over, and as long as that byte says.
fn read_while_republishing(machine: &Machine, editions: u8) {
    let change = |edition: u8, flags: &str| {
        machine.write("docs/changing", vec![edition; 30_000 * usize::from(edition)]);
        machine.run(format!("library publish gateway docs {flags}").trim_end());
    };
    let (steady, is_done) = (Vec::from_iter(files(machine, "docs")), AtomicBool::new(false));
    change(1, "");
    std::thread::scope(|scope| {
        for number in 0..16 {
            register(machine, &format!("reader-{number}"));
            let (mut reader, steady, is_done) =
                (reader(machine, &format!("reader-{number}")), &steady, &is_done);
            scope.spawn(move || {
                for (path, content) in
                    steady.iter().cycle().skip(number).take_while(|_| !is_done.load(Relaxed))
                {
                    assert!(
                        reader.read(path.to_str().unwrap(), &mut |_, _| Ok(())).unwrap()
                            == *content
                    );
                    let found = reader.read("changing", &mut |_, _| Ok(())).unwrap();
                    assert!(found == vec![found[0]; 30_000 * usize::from(found[0])]);
                }
            });
        }
        let updates = scope.spawn(|| {
            for edition in 2..=editions {
                change(
                    edition,
                    ["--block-size 4KiB", "--block-size 5000 --pad none"][usize::from(edition % 2)],
                );
                assert_eq!(
                    machine.expect(0, "library get @address changing - --identity ada").stdout[0],
                    edition
                );
            }
            machine.run("library get @address . copy --identity ada");
        });
        let outcome = updates.join();
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });
    assert!(files(machine, "copy") == files(machine, "docs"));
}

#[test]
fn sixteen_readers_get_exact_files_while_they_are_republished() {
    let machine = Machine::new();
    let gateway = publish(&machine, "--store store");
    read_while_republishing(&machine, 5);
    for (path, bytes) in files(&machine, "store") {
        assert!(
            !["Veilram", "changing"].iter().any(|word| text(&bytes).contains(word)),
            "{path:?}"
        );
    }
    gateway.stop_cleanly();
    assert_eq!(machine.shell("ls store/work; ls store/master | wc -l"), "1\n");
}

#[test]
fn a_bucket_serves_as_the_store() {
    let Some(seaweed) = Seaweed::start() else { return };
    let mut machine = Machine::new();
    machine.1 = seaweed.environment();
    machine.write_random("docs/long", 200_000);
    machine.write("docs/empty", "");
    machine.run("library publish gateway docs --block-size 4KiB --store s3://library/shelf");
    register(&machine, "ada");
    let gateway = machine.start(SERVE, None);
    read_while_republishing(&machine, 2);
    gateway.stop_cleanly();
}

#[test]
fn only_registered_readers_get_in_and_revocation_is_immediate() {
    let machine = Machine::new();
    let _gateway = publish(&machine, "--pad max");
    machine.run("keygen stranger");
    machine.refuse(4, "library ls @address --identity stranger", "is not a reader");
    machine.refuse(4, "library get @address mpc.md --identity stranger", "is not a reader");
    assert!(machine.run("library ls @address --identity ada").contains("sizes/naïve 🦀/0\n"));
    assert_eq!(machine.json("library readers gateway")["readers"][0]["name"], "ada");

    let (mut connected, mut lengths) = (reader(&machine, "ada"), Vec::new());
    for name in ["sizes/naïve 🦀/0", "sizes/naïve 🦀/300000"] {
        connected
            .read(name, &mut |_, total| {
                lengths.push(total);
                Ok(())
            })
            .unwrap();
    }
    assert!(lengths.iter().all(|&total| total == 74 * 4096));
    machine.run("library revoke gateway ada");
    assert_eq!(connected.read("mpc.md", &mut |_, _| Ok(())).unwrap_err().kind().exit_code(), 4);
    machine.refuse(4, "library ls @address --identity ada", "is not a reader");
    machine.refuse(3, "library revoke gateway ada", "no reader");

    let address = text(&machine.read("address"));
    let (place, _) = address.rsplit_once('/').unwrap();
    let other = machine.run("keygen other");
    machine.refuse(
        4,
        &format!("library ls {place}/{} --identity ada", other.trim()),
        "another key",
    );
}

#[test]
fn bad_input_is_refused_and_changes_nothing() {
    let machine = Machine::new();
    let gateway = publish(&machine, "--store store");
    machine.write("mpc.md", "mine");
    machine.shell("mkdir empty; ln -s ../ada docs/link");
    for (code, line, cause) in [
        (2, "get @address mpc.md --identity ada", "exists"),
        (2, "get @address ../mpc.md --identity ada", "`..`"),
        (3, "get @address absent --identity ada", "no file \"absent\""),
        (2, "ls 127.0.0.1:1 --identity ada", "a library's address"),
        (2, "publish docs/inner docs", "outside the published folder"),
        (2, "publish store/inner docs --store store", "outside the store"),
        (2, "publish second docs --store store", "not empty"),
        (2, "publish gateway docs --store elsewhere", "this library's store is"),
        (2, "publish gateway empty", "holds no files"),
        (3, "publish gateway absent", "cannot list"),
        (2, "publish gateway docs --block-size 1GiB", "16 MiB"),
        (2, "allow gateway nonsense", "a public key is"),
        (3, "readers docs", "holds no library"),
        (1, "serve gateway --listen 127.0.0.1:0 --address-file other", "another gateway"),
        (0, "publish gateway docs", "is left out"),
        (2, "publish gateway docs --block-size 1MiB", "needs --ram"),
    ] {
        machine.refuse(code, &format!("library {line}"), cause);
    }
    assert!(machine.read("mpc.md") == b"mine" && !machine.path("absent").exists());
    machine.shell("mv store/master store/moved; ln -s moved store/master; : > store/moved/other");
    machine.run("library publish gateway docs --block-size 4KiB");
    assert!(machine.path("store/moved/other").exists());
    machine.run("library get @address mpc.md --identity ada --force");
    assert!(machine.read("mpc.md") == machine.read("docs/mpc.md"));
    drop(gateway);
    machine.refuse(6, "library ls @address --identity ada", "does not answer");
}

#[test]
fn altered_or_replayed_storage_is_exit_5_and_mends_itself() {
    let machine = Machine::new();
    let gateway = publish(&machine, "--store store");
    let get = "library get @address mpc.md - --identity ada";
    machine.copy("store/master", "old-master");
    for (path, bytes) in files(&machine, "store/work") {
        machine.write(
            Path::new("store/work").join(path),
            bytes.iter().map(|byte| byte ^ 1).collect::<Vec<_>>(),
        );
    }
    assert!(machine.expect(5, get).stdout.is_empty());
    common::table::wait_until("the arrays are rebuilt", || {
        let output = machine.command(get).output().unwrap();
        assert!(output.stdout == machine.read("docs/mpc.md") || output.status.code() == Some(5));
        output.status.success()
    });
    machine.run("library publish gateway docs --rewrite");
    let (code, log) = gateway.stop();
    assert!(code == Some(0) && log.contains("altered") && !log.contains("mpc.md"), "{log}");

    machine.copy("store/master", "new-master");
    machine.shell("cp old-master/*/0 store/master/*/");
    machine.refuse(5, SERVE, "altered or replayed");
    machine.copy("old-master", "store/master");
    machine.refuse(5, SERVE, "damaged");
    machine.copy("new-master", "store/master");
    machine.start(SERVE, None).stop_cleanly();
}

#[test]
fn after_a_kill_at_any_point_the_collection_is_whole_and_no_old_array_is_left() {
    let (machine, mut random) = (Machine::new(), Stream::seeded(1));
    drop(publish(&machine, "--store store"));
    for turn in 0..12 {
        let spawn = |line: &str| {
            machine.command(line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
        };
        let mut running = vec![spawn(SERVE)];
        if turn % 3 > 0 {
            BufReader::new(running[0].stderr.as_mut().unwrap())
                .read_line(&mut String::new())
                .unwrap();
            running.push(spawn("library get @address . partial --identity ada"));
            running.push(spawn("library publish gateway docs"));
        }
        std::thread::sleep(Duration::from_millis(random.below([30, 60, 400][turn % 3]).into()));
        running.iter_mut().for_each(|child| drop(child.kill().and_then(|()| child.wait())));
        let arrays = || machine.shell("mkdir -p store/work; ls store/work");
        let (before, _gateway) = (arrays(), machine.start(SERVE, None));
        assert!(arrays().lines().count() == 1 && !before.contains(&arrays()));
        machine.run(&format!("library get @address . copy-{turn} --identity ada"));
        assert!(files(&machine, &format!("copy-{turn}")) == files(&machine, "docs"));
    }
}

#[test]
fn the_committed_samples_open_and_can_be_updated() {
    for sample in ["library-1", "library-2"] {
        let machine = Machine::new();
        let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples");
        machine.copy(samples.join(sample), "gateway");
        let _gateway = machine.start(SERVE, None);
        machine.run("library get @address . docs --identity gateway/reader.key");
        assert_eq!(machine.read("docs/empty"), b"");
        assert_eq!(text(&machine.read("docs/shelf/long.txt")), "0123456789".repeat(30));

        // Both files are in one class, although the first sample asks for powers of two.
        let mut reader = reader(&machine, "gateway/reader.key");
        let totals = ["empty", "shelf/long.txt"].map(|name| {
            let mut last = 0;
            let mut progress = |_, total| {
                last = total;
                Ok(())
            };
            reader.read(name, &mut progress).unwrap();
            last
        });
        assert_eq!(totals[0], totals[1]);

        machine.write("docs/empty", "no longer");
        let report = machine.json("library publish gateway docs");
        assert_eq!(report["changed"], serde_json::json!(["empty"]));
        assert_eq!(report["pad"], "auto");
        assert_eq!(machine.shell("ls gateway/store/master | wc -l"), "1\n");
    }
}

#[test]
fn the_sample_of_version_3_keeps_its_updates_uploads_and_rights() {
    let machine = Machine::new();
    machine.copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/library-3"), "gateway");
    let _gateway = machine.start(SERVE, None);
    let as_reader =
        |line: &str| machine.run(&format!("library {line} --identity gateway/reader.key"));
    assert_eq!(as_reader("ls @address"), "shelf/changed\nshelf/long.txt\nshelf/upload\n");
    assert_eq!(as_reader("get @address shelf/changed -"), "second\n");
    assert_eq!(as_reader("get @address shelf/upload -"), "a reader's\n");
    assert_eq!(as_reader("get @address shelf/long.txt -"), "0123456789".repeat(30));
    as_reader("rm @address shelf/upload");
}

#[test]
fn the_benchmark_checks_its_answers_over_several_rounds() {
    let report = Machine::new()
        .json("bench library --entries 300 --entry-size 16KiB --ram 2MiB --accesses 400 --clients 3 --rate 2000");
    assert!(report["wrong_answers"] == 0 && report["refreshes"].as_u64().unwrap() >= 5, "{report}");
}

#[test]
fn the_audit_writes_a_page_that_stands_alone() {
    let machine = Machine::new();
    for (code, flag) in [(0, ""), (5, " --leaky")] {
        machine.expect(code, &format!("audit library --html page{flag}"));
        let page = text(&machine.read("page"));
        assert_eq!(page.contains("LEAK"), code == 5);
        assert!(
            page.matches("h0").count() > 2000 && !page.contains("src=") && !page.contains("href=")
        );
    }
}
