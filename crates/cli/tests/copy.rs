//! `vault copy`, and the cost of a real tree under the defaults.

mod common;

use std::path::Path;
use std::time::Duration;

use common::Machine;

fn with_released_vault() -> Machine {
    let machine = Machine::new();
    machine.copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/version-2"), "old");
    machine
}

#[test]
fn a_released_vault_comes_back_identical_from_the_partitions() {
    let machine = with_released_vault();
    let before = machine.snapshot("old/log");
    machine.write("new", "new password");
    machine.run("vault copy old same");
    machine.run("vault copy same larger --block-size 8KiB --new-password-file new");
    machine.run("vault copy larger levels --layout levels --password-file new");
    assert_eq!(machine.snapshot("old/log"), before);
    let info = machine.json("vault info same");
    assert_eq!((&info["layout"], &info["capacity"]), (&"partitions".into(), &(5 << 20).into()));
    machine.refuse(4, "vault ls larger", "wrong password");

    let fetch = |vault: &str, more: &str| {
        machine.run(&format!("vault get {vault} / {vault}.out{more}"));
        machine.snapshot(&format!("{vault}.out"))
    };
    let expected = fetch("old", "");
    assert!(expected.len() > 4);
    assert_eq!(fetch("same", ""), expected);
    assert_eq!(fetch("larger", " --password-file new"), expected);
    assert_eq!(fetch("levels", " --password-file new"), expected);
}

#[test]
fn a_copy_replaces_nothing_and_says_what_does_not_fit() {
    let machine = with_released_vault();
    machine.write("taken/file", "kept");
    machine.run("vault init other");
    machine.refuse(2, "vault copy old taken", "needs an empty folder");
    machine.refuse(2, "vault copy old other", "is a vault already");
    machine.refuse(2, "vault copy old old/inside", "cannot lie in");
    machine.refuse(2, "vault copy old new --block-size 100", "1 KiB or more");
    machine.refuse(7, "vault copy old new --capacity 3KiB", "needs a capacity");
    machine.refuse(2, "vault copy old new --layout levels --cache 1MiB", "only the partitions");
    assert!(!machine.path("new").exists());
    assert_eq!(machine.read("taken/file"), b"kept");
}

#[test]
fn a_copy_that_is_killed_leaves_its_source_whole_and_can_be_repeated() {
    let machine = Machine::new();
    machine.write_random("file", 60 << 20);
    machine.run("vault put --create vault file");
    let before = machine.snapshot("vault/runs");
    let mut copy = machine.command("vault copy vault copy").spawn().unwrap();
    while !machine.path("copy/runs").exists() && copy.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(1));
    }
    copy.kill().and_then(|()| copy.wait()).unwrap();
    assert!(machine.snapshot("vault/runs") == before);
    machine.run("vault check vault");
    if machine.run("vault ls copy").is_empty() {
        machine.run("vault copy vault copy");
    }
    machine.run("vault get copy file back");
    assert!(machine.read("back") == machine.read("file"));
}

#[test]
fn a_first_put_and_a_full_get_move_the_data_about_twice() {
    let machine = Machine::new();
    let size = 60 << 20;
    machine.write_random("file", size);
    let times =
        |report: serde_json::Value, field: &str| report[field].as_f64().unwrap() / size as f64;
    assert!(times(machine.json("vault put --create vault file"), "bytes") < 2.5);
    assert!(times(machine.json("vault info vault"), "stored") < 2.5);
    assert!(times(machine.json("vault get vault file back"), "bytes") < 2.5);
    assert!(machine.read("back") == machine.read("file"));
    assert!(times(machine.json("vault get vault file slow --no-scan"), "bytes") > 4.0);
}

#[test]
fn a_second_command_on_a_bucket_downloads_no_log_again() {
    let Some(seaweed) = veilram_testkit::Seaweed::start() else { return };
    let mut machine = Machine::new();
    machine.1 = seaweed.environment();
    machine.write_random("file", 1 << 20);
    machine.write("small", "hello");
    machine.run("vault put --create s3://tests/cached small");
    machine.run("vault put s3://tests/cached file");
    let read = || {
        let report = machine.json("vault get s3://tests/cached small copy --force");
        report["read_bytes"].as_u64().unwrap()
    };
    assert!(read() < 100_000);
    std::fs::remove_dir_all(machine.path("state/cache")).unwrap();
    assert!(read() > 1 << 20);
    assert!(read() < 100_000);
}
