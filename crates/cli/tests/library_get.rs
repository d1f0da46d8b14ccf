//! What `library get` does to the reader's disk.

mod common;

use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use common::service::Service;
use common::{Machine, text};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

fn serve(machine: &Machine) -> Service {
    machine.write("docs/letter", "Dear reader");
    machine.run("library publish gateway docs --block-size 4KiB");
    machine.run(&format!("library allow gateway {}", machine.run("keygen ada").trim()));
    machine.start("library serve gateway --listen 127.0.0.1:0 --address-file address", None)
}

#[test]
fn force_replaces_a_file_and_nothing_of_veilrams() {
    let machine = Machine::new();
    let _gateway = serve(&machine);
    let samples = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples");
    machine.copy(samples, "own");
    machine.shell("ln -s ada link; ln -s own/version-2 elsewhere; echo mine > plain");
    let before = [machine.snapshot("own"), machine.snapshot("ada"), machine.snapshot("docs")];
    for dest in [
        "ada",
        "link",
        "docs",
        "elsewhere/root",
        "own/history-2/recovery",
        "own/history-2/state/heads/fb0662dc615c792c52ea04adcd1c0d67",
        "own/library-1/library.toml",
        "own/table-1/server-0/shares-1",
        "gateway/library.toml",
    ] {
        machine.expect(2, &format!("library get @address letter {dest} --identity ada --force"));
    }
    assert!([machine.snapshot("own"), machine.snapshot("ada"), machine.snapshot("docs")] == before);
    machine.run("library get @address letter plain --identity ada --force");
    assert_eq!(machine.read("plain"), b"Dear reader");
}

#[test]
fn a_pipe_is_written_to_and_stays_a_pipe() {
    let machine = Machine::new();
    machine.write("docs/nai\u{308}ve", "decomposed");
    let _gateway = serve(&machine);
    machine.shell("mkfifo pipe");
    let pipe = machine.path("pipe");
    let received = std::thread::spawn(move || std::fs::read(pipe).unwrap());
    machine.run("library get @address na\u{ef}ve pipe --identity ada --force");
    assert!(machine.path("pipe").metadata().unwrap().file_type().is_fifo());
    assert_eq!(received.join().unwrap(), b"decomposed");
}

#[test]
fn an_entry_that_the_disk_cannot_hold_is_named_and_the_rest_arrives() {
    let machine = Machine::new();
    let deep = format!("{}/", "n".repeat(250)).repeat(9);
    machine.write(format!("docs/{deep}far"), "too far down");
    machine.write("docs/z/last", "last");
    let _gateway = serve(&machine);
    // Below this folder, the deep file's path is longer than the system allows.
    machine.write(format!("{deep}mine"), "");
    let output =
        machine.expect(8, &format!("library get @address . {deep}copy --identity ada --json"));
    let report: Value =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().next().unwrap().unwrap();
    assert_eq!(report["files"], 2);
    let skipped = report["skipped"].as_array().unwrap();
    assert!(skipped.iter().any(|entry| entry["path"].as_str().unwrap().ends_with("/far")));
    assert_eq!(machine.read(format!("{deep}copy/z/last")), b"last");
}

#[test]
fn a_signal_leaves_no_partial_copy() {
    let machine = Machine::new();
    for number in 0..1500 {
        machine.write(format!("docs/{number}"), "plain text");
    }
    let _gateway = serve(&machine);
    let mut interrupted = 0;
    for (turn, signal) in [Signal::INT, Signal::TERM, Signal::HUP].into_iter().enumerate() {
        let folder = machine.path(turn.to_string());
        std::fs::create_dir(&folder).unwrap();
        // A test runner in the background may pass on signals as ignored.
        let mut command = Command::new("env");
        command.args(["--default-signal", env!("CARGO_BIN_EXE_veilram")]);
        command.args(format!("library get @address . {turn}/copy --identity ada").split(' '));
        let mut get = command.current_dir(machine.path(".")).stderr(Stdio::null()).spawn().unwrap();
        let names = || folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        while names().next().is_none() && get.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        if get.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&get), signal).unwrap();
        }
        interrupted += usize::from(get.wait().unwrap().signal().is_some());
        for name in names() {
            assert_eq!(text(name.as_encoded_bytes()), "copy");
            assert_eq!(folder.join(name).read_dir().unwrap().count(), 1501);
        }
    }
    assert!(interrupted > 0);
}
