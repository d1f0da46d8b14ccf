//! A salvage hands out no mixed file as whole, and no older version without saying so.

mod common;

use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use common::Machine;
use common::service::can_mount;
use serde_json::Value;

const FILES: usize = 40;
const SIZE: usize = 6 << 10;

/// Salvages a copy of the vault `good` without one object, and returns the report.
fn salvage_without(machine: &Machine, object: &Path) -> Value {
    machine.copy("good", "v");
    fs::remove_file(machine.path("v").join(object)).unwrap();
    let _ = fs::remove_dir_all(machine.path("out"));
    serde_json::from_slice(&machine.expect(5, "vault check v --salvage out --json").stdout).unwrap()
}

/// Each log, and the first object of each run of some partitions.
fn objects(machine: &Machine) -> Vec<PathBuf> {
    let stored = machine.snapshot("good").into_iter().filter(|(_, found)| !found.3.is_empty());
    let names = stored.map(|(name, _)| name);
    let is_picked =
        |name: &PathBuf| (0..5).any(|partition| name.ends_with(format!("{partition}-0")));
    names.filter(|name| name.starts_with("log") || is_picked(name)).collect()
}

fn is_named(report: &Value, name: &str) -> bool {
    report["skipped"].as_array().unwrap().iter().any(|entry| entry["path"] == format!("/{name}"))
}

#[test]
fn files_that_a_mount_rewrote_in_place_are_right_or_named() {
    if !can_mount() {
        return;
    }
    let machine = Machine::new();
    machine.run("vault init good --capacity 4MiB --block-size 1KiB");
    for number in 0..FILES / 2 {
        machine.write(format!("files/{number}"), [b'A'; SIZE]);
    }
    machine.run("vault put good files");
    let mount = machine.mount("good", "");
    for (letter, numbers) in [(b'A', FILES / 2..FILES), (b'B', 0..FILES)] {
        for number in numbers {
            let path = machine.path(format!("mount/files/{number}"));
            let file = fs::File::options().write(true).create(true).truncate(false).open(path);
            file.unwrap().write_all(&[letter; SIZE]).unwrap();
        }
    }
    machine.write_random("mount/later", 100 << 10);
    assert_eq!(mount.stop().0, Some(0));

    let (mut unnamed, mut not_latest) = (0, 0);
    for object in objects(&machine) {
        let report = salvage_without(&machine, &object);
        for name in (0..FILES).map(|number| format!("files/{number}")) {
            let copy = fs::read(machine.path("out").join(&name)).ok();
            let is_all = |letter| copy.as_deref() == Some(&[letter; SIZE]);
            let is_empty = copy.as_ref().is_some_and(Vec::is_empty);
            assert!(copy.is_none() || is_empty || is_all(b'A') || is_all(b'B'), "{name} is mixed");
            // A file whose entry is lost has no name left, so a folder above it is named.
            let is_folder_named = is_named(&report, "files") || is_named(&report, "");
            let is_told = is_named(&report, &name) || (copy.is_none() && is_folder_named);
            assert!(is_all(b'B') || is_told, "{name} in {report}");
            unnamed += usize::from(!is_told && is_all(b'B'));
            not_latest += usize::from(!is_all(b'B'));
        }
    }
    assert!(unnamed > 0 && not_latest > 0, "{unnamed} and {not_latest}");
}

#[test]
fn a_file_whose_replacement_is_lost_is_copied_whole_and_named() {
    let machine = Machine::new();
    machine.write_random("first", 20 << 10);
    machine.write_random("second", 21 << 10);
    machine.run("vault init good --capacity 64MiB");
    machine.run("vault put good first file");
    let log = objects(&machine).into_iter().rfind(|name| name.starts_with("log")).unwrap();
    let length = machine.path("good").join(&log).metadata().unwrap().len();
    machine.run("vault put good second file --force");
    let file = fs::File::options().write(true).open(machine.path("good").join(log)).unwrap();
    file.set_len(length).unwrap();

    let output = machine.expect(5, "vault check good --salvage out --json");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(machine.read("out/file") == machine.read("first"));
    assert!(is_named(&report, "file") && report["lost"].as_array().unwrap().is_empty(), "{report}");
}

#[test]
fn a_file_whose_rewriting_is_half_lost_is_kept_apart() {
    let Some(machine) = can_mount().then(Machine::new) else { return };
    machine.run("vault init good --capacity 64MiB");
    let rewrite = |bytes: &[u8], offset| {
        let mount = machine.mount("good", "");
        let mut options = fs::File::options();
        let file = options.write(true).create(true).open(machine.path("mount/file"));
        file.unwrap().write_all_at(bytes, offset).unwrap();
        mount.stop_cleanly();
    };
    rewrite(&[b'A'; 2 * SIZE], 0);
    rewrite(&[b'B'; SIZE], 0);
    machine.write_random("other", 300 << 10);
    machine.run("vault put good other");
    let log = objects(&machine).into_iter().rfind(|name| name.starts_with("log")).unwrap();
    let length = machine.path("good").join(&log).metadata().unwrap().len();
    rewrite(&[b'B'; SIZE], SIZE as u64);
    let file = fs::File::options().write(true).open(machine.path("good").join(log)).unwrap();
    file.set_len(length).unwrap();

    machine.expect(5, "vault check good --salvage out");
    assert!(!machine.path("out/file").exists());
    assert_eq!(machine.read("out/lost+found/doubtful/file").len(), 2 * SIZE);
}
