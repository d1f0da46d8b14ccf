//! The vault's commands through `vault serve` and on a real SeaweedFS.

mod common;

use std::os::unix::fs::PermissionsExt;

use common::{Machine, text};
use veilram_testkit::Seaweed;

/// Puts a tree from one machine, and gets it on another.
fn round_trip(machine: &Machine, vault: &str, flags: &str) {
    let mut other = Machine::new();
    other.1 = machine.1.clone();
    machine.run(format!("vault put {vault} tree copy --force {flags}").trim_end());
    other.run(&format!("vault get {vault} copy"));
    assert!(other.snapshot("copy") == machine.snapshot("tree"), "{vault}");
    other.run(&format!("vault check {vault}"));
}

fn with_a_tree() -> Machine {
    let machine = Machine::new();
    machine.awkward_tree("tree", 60);
    machine.write_random("tree/large", 600_000);
    machine
}

#[test]
fn a_served_folder_keeps_a_tree_and_its_token() {
    let machine = with_a_tree();
    let (server, vault) =
        (machine.serve("vault"), format!("@{}", machine.path("address").display()));
    assert_eq!(machine.path("address").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    machine.refuse(3, "vault ls @address", "no vault in veilram://127.0.0.1");
    machine.run("vault init @address --capacity 8MiB");
    machine.refuse(2, "vault init @address", "a vault already");
    round_trip(&machine, &vault, "");
    round_trip(&machine, &vault, "--bulk");
    assert_eq!(machine.run("vault ls vault"), "copy\n");

    let address = text(&machine.read("address")).trim().to_owned();
    let (front, token) = address.rsplit_once('/').unwrap();
    machine.refuse(4, &format!("vault info {front}"), "no token");
    machine.refuse(4, &format!("vault info {front}/{}", "0".repeat(64)), "refuses");
    assert_eq!(machine.run(&format!("vault ls {address}")), "copy\n");
    let (code, log) = server.stop();
    assert!(code == Some(0) && log.lines().count() == 1, "{log}");
    assert!(log.contains("a connection has failed: it has another key than the address names"));
    machine.refuse(6, "vault ls @address --timeout 1s", "does not answer");
    let _server = machine.serve("vault");
    assert!(text(&machine.read("address")).contains(token));
}

#[test]
fn a_server_that_goes_back_in_time_or_alters_a_run_gives_exit_5() {
    let machine = with_a_tree();
    machine.run("vault init vault --capacity 4MiB");
    machine.run("vault put vault tree --bulk");
    machine.copy("vault", "old");
    let server = machine.serve("vault");
    machine.run("vault mkdir @address new");
    drop(server);
    machine.copy("old", "vault");
    let _server = machine.serve("vault");
    machine.refuse(5, "vault ls @address", "rolled back");
    machine.run("vault accept-rollback @address");
    assert_eq!(machine.run("vault ls @address"), "tree\n");
    machine.shell("for file in vault/runs/*/*; do truncate -s 100 $file; done");
    machine.refuse(5, "vault get @address tree copy", "altered");
    assert!(!machine.path("copy").exists());
}

#[test]
fn a_tree_comes_back_from_seaweedfs_with_and_without_a_server() {
    let Some(seaweed) = Seaweed::start() else { return };
    let mut machine = with_a_tree();
    machine.1 = seaweed.environment();
    machine.refuse(3, "vault ls s3://tests/vault", "no vault");
    machine.run("vault init s3://tests/vault --capacity 8MiB");
    round_trip(&machine, "s3://tests/vault", "");
    let _server = machine.serve("s3://tests/vault");
    round_trip(&machine, &format!("@{}", machine.path("address").display()), "");

    let writers = ["@address", "s3://tests/vault", "s3://tests/vault"].iter().enumerate();
    let writers = writers.map(|(at, vault)| {
        machine.command(&format!("vault put {vault} tree/secret-folder-{at} all/{at}")).spawn()
    });
    for writer in writers.collect::<Vec<_>>() {
        assert!(writer.unwrap().wait().unwrap().success());
    }
    assert_eq!(machine.run("vault ls s3://tests/vault all"), "0\n1\n2\n");
    machine.1.push(("AWS_SECRET_ACCESS_KEY".into(), "wrong".into()));
    machine.refuse(4, "vault ls s3://tests/vault", "refuses these credentials");
}
