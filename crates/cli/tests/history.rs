//! Storage that joins two forks or swaps the vault, as a folder, behind a server and as a bucket.

mod common;

use std::path::Path;

use common::{Machine, text};
use veilram_s3::BucketStore;
use veilram_store::BlobStore;
use veilram_testkit::Seaweed;

/// Makes the folders `mine`, `joined` and `other` with one password, and leaves no head behind.
fn forks_and_another_vault() -> Machine {
    let machine = Machine::new();
    let put = |vault: &str, content: &str| {
        machine.write("f", content);
        machine.run(&format!("vault put {vault} f --force --create"));
        machine.forget_heads();
    };
    put("mine", "old!");
    machine.copy("mine", "theirs");
    put("mine", "mine");
    put("theirs", "them");
    put("other", "else");
    machine.copy("mine", "joined");
    machine.copy("theirs/log", "joined/log");
    machine
}

/// `show` puts one of those folders where `vault` names.
fn assert_nothing_passes_for_the_vault(machine: &Machine, vault: &str, show: impl Fn(&str)) {
    let get = format!("vault get {vault} f -");
    show("mine");
    let first = machine.expect(0, &format!("vault info {vault} --json"));
    let info: serde_json::Value = serde_json::from_slice(&first.stdout).unwrap();
    let notice = text(&first.stderr);
    assert!(notice.contains("first time") && notice.contains(info["head"].as_str().unwrap()));
    assert_eq!(text(&machine.expect(0, &format!("vault info {vault}")).stderr), "");

    show("joined");
    machine.refuse(5, &get, "forked");
    machine.refuse(5, &format!("vault check {vault}"), "forked");
    show("other");
    machine.refuse(5, &format!("vault put {vault} f new"), "replaced");
    machine.refuse(5, &format!("vault recovery-file {vault} recovery"), "replaced");
    machine.refuse(5, &format!("{get} --expect-head 0-0-{}", "0".repeat(32)), "replaced");
    let refusal = text(&machine.expect(5, &get).stderr);
    let head = refusal.split_whitespace().last().unwrap();
    machine.run(&format!("vault info {vault} --expect-head {head}"));
    assert_eq!(machine.run(&get), "else");
    show("mine");
    assert_eq!(machine.run(&get), "mine");
}

#[test]
fn in_a_folder() {
    let machine = forks_and_another_vault();
    assert_nothing_passes_for_the_vault(&machine, "v", |folder| machine.copy(folder, "v"));
    // A new vault is the only one that belongs there, however the folder is spelled or replaced.
    machine.shell("rm -r v");
    machine.refuse(0, "vault put v f --create", "is gone");
    machine.run("vault init third --capacity 4MiB");
    machine.shell("rm -r v; ln -s third v");
    machine.refuse(5, "vault ls ./mine/../v/", "replaced");
    machine.forget_heads();
    machine.run("vault ls mine");
    machine.copy("mine", "elsewhere");
    machine.refuse(0, "vault ls elsewhere", "in this place for the first time");
}

#[test]
fn behind_a_server() {
    let machine = forks_and_another_vault();
    let server = std::cell::RefCell::new(None);
    assert_nothing_passes_for_the_vault(&machine, "@address", |folder| {
        server.take();
        machine.copy(folder, "store");
        server.replace(Some(machine.serve("store")));
    });
}

#[test]
fn in_a_bucket() {
    let Some(seaweed) = Seaweed::start() else { return };
    let mut machine = forks_and_another_vault();
    machine.1 = seaweed.environment();
    let (variables, patience) = (machine.1.iter().cloned().collect(), common::table::PATIENCE);
    let bucket = BucketStore::new("s3://tests/vault", variables, patience).unwrap();
    assert_nothing_passes_for_the_vault(&machine, "s3://tests/vault", |folder| {
        bucket.list("").unwrap().iter().for_each(|name| bucket.delete(name).unwrap());
        for (name, (.., content)) in machine.snapshot(folder) {
            if machine.path(folder).join(&name).is_file() && !name.starts_with("lock") {
                bucket.put(name.to_str().unwrap(), &content).unwrap();
            }
        }
    });
}

#[test]
fn a_place_file_of_version_1_names_its_vault() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples");
    let machine = Machine::new();
    machine.run("vault init v --capacity 1MiB");
    let place = std::fs::read_dir(machine.path("state/places")).unwrap().next().unwrap().unwrap();
    std::fs::copy(samples.join("place-1"), place.path()).unwrap();
    machine.refuse(5, "vault ls v", "replaced");
    machine.copy(samples.join("version-2"), "v");
    machine.run("vault info v");
    machine.write(place.path(), "veilram place 2\n");
    machine.refuse(1, "vault info v", "not version 1");
}

#[test]
fn a_state_folder_inside_the_vault_is_refused() {
    let mut machine = Machine::new();
    machine.run("vault init v --capacity 1MiB");
    machine.1.push(("VEILRAM_STATE_DIR".into(), "v/state".into()));
    machine.refuse(2, "vault ls v", "state folder");
    assert!(!machine.path("v/state").exists());
}
