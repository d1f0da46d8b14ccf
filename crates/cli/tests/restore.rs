//! A get or a salvage to a disk that refuses some entries, that fails, or that a signal interrupts.

mod common;

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

use common::service::can_mount;
use common::table::wait_until;
use common::{Machine, text};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

/// The command `line`, started by the program and arguments in `wrapper`.
fn wrapped(machine: &Machine, wrapper: &str, line: &str) -> Command {
    let (inner, mut words) = (machine.command(line), wrapper.split(' '));
    let mut command = Command::new(words.next().unwrap());
    command.args(words).arg(inner.get_program()).args(inner.get_args());
    command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.current_dir(machine.path("."));
    command
}

/// Runs `line` while the system calls in `calls` fail with `error`.
#[track_caller]
fn failing(machine: &Machine, (calls, error): (&str, &str), code: i32, line: &str) -> Output {
    let strace = format!("strace -fo /dev/null --trace={calls} --inject={calls}:error={error}");
    let output = wrapped(machine, &strace, line).output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{line}: {}", text(&output.stderr));
    output
}

const LINKS: &str = "?symlink,symlinkat";

/// With a vault that holds `tree`, and an older copy of that in `copy`.
fn machine_with_old_copy() -> Option<Machine> {
    veilram_testkit::outside_program("strace")?;
    let machine = Machine::new();
    machine.write("tree/a", "new");
    machine.write("tree/sub/z", "last");
    symlink("/somewhere".repeat(400), machine.path("tree/sub/link")).unwrap();
    machine.run("vault init v --capacity 4MiB");
    machine.run("vault put v tree");
    for name in ["copy/a", "copy/gone", "copy/sub/link"] {
        machine.write(name, "old");
    }
    Some(machine)
}

#[test]
fn an_entry_that_the_disk_refuses_is_named_and_keeps_its_old_copy() {
    let Some(machine) = machine_with_old_copy() else { return };
    machine.copy("v", "before");
    let output = failing(&machine, (LINKS, "EPERM"), 8, "vault get v tree copy --force --json");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["skipped"][0]["path"], "copy/sub/link");
    assert_eq!((report["skipped"].as_array().unwrap().len(), &report["files"]), (1, &json!(2)));
    assert_eq!(machine.shell("cat copy/a copy/sub/*; ls copy"), "newoldlasta\nsub\n");

    // From the same state of the vault, a get that skips nothing writes just as much to it.
    machine.copy("before", "v");
    machine.forget_heads();
    assert_eq!(machine.json("vault get v tree whole")["written_bytes"], report["written_bytes"]);

    let output = failing(&machine, (LINKS, "EPERM"), 8, "vault check v --salvage saved");
    assert!(text(&output.stderr).contains("not fully saved /tree/sub/link"));
    assert_eq!(machine.read("saved/tree/sub/z"), b"last");
}

#[test]
fn modes_and_times_that_cannot_be_set_are_no_failure() {
    let Some(machine) = machine_with_old_copy() else { return };
    let refused = ("?chmod,fchmodat,utimensat", "EPERM");
    let output = failing(&machine, refused, 0, "vault get v tree copy --force");
    assert!(
        text(&output.stderr)
            .contains("did not keep the mode, time, owner or extended attributes of 5 names")
    );
    assert_eq!(machine.read("copy/a"), b"new");
}

#[test]
fn a_full_or_failing_disk_replaces_nothing() {
    let Some(machine) = machine_with_old_copy() else { return };
    let before = machine.snapshot("copy");
    for (fault, code) in [((LINKS, "ENOSPC"), 7), ((LINKS, "EIO"), 1), (("syncfs", "EIO"), 1)] {
        failing(&machine, fault, code, "vault get v tree copy --force");
        assert!(machine.snapshot("copy") == before && !machine.shell("ls").contains("partial"));
    }
}

/// A mount takes writes into its buffer, and reports at `close` that they do not fit.
#[test]
fn an_error_at_close_is_an_error() {
    if !can_mount() {
        return;
    }
    let machine = Machine::new();
    machine.write_random("file", 200 << 10);
    machine.run("vault init v --capacity 4MiB");
    machine.run("vault put v file");
    machine.run("vault init small --capacity 128KiB");
    let _mount = machine.mount("small", "");
    machine.refuse(7, "vault get v file mount/copy", "cannot write mount/copy");
    assert_eq!(machine.shell("ls mount"), "");
}

#[test]
fn a_signal_removes_the_partial_copy_unless_it_was_ignored() {
    let machine = Machine::new();
    machine.write_random("big", 12 << 20);
    machine.run("vault init v --capacity 32MiB");
    machine.run("vault put v big --bulk");
    fs::create_dir(machine.path("out")).unwrap();
    let entries = || fs::read_dir(machine.path("out")).unwrap().count();
    let interrupt = |wrapper: &str, signal: Signal| {
        let mut get = wrapped(&machine, wrapper, "vault get v big out/copy").spawn().unwrap();
        wait_until("the copy began", || entries() > 0);
        kill_process(Pid::from_child(&get), signal).unwrap();
        get.wait().unwrap()
    };
    for signal in [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM] {
        assert_eq!(interrupt("env --default-signal", signal).signal(), Some(signal.as_raw()));
        assert_eq!(entries(), 0);
    }
    assert!(interrupt("env --ignore-signal=HUP", Signal::HUP).success());
    assert!(machine.read("out/copy") == machine.read("big"));

    // A salvage writes under the final name. `strace` signals it and slows it from its second write on.
    let Some(_) = veilram_testkit::outside_program("strace") else { return };
    let file = machine.path("saved/big");
    let pause = "--inject=write:signal=TERM:delay_exit=1000000:when=2+";
    let strace = format!("strace -fo /dev/null -P {} --trace=write {pause}", file.display());
    let status = wrapped(&machine, &strace, "vault check v --salvage saved").status().unwrap();
    assert!(!status.success() && machine.path("saved").exists() && !file.exists());
}

#[test]
fn a_hangup_stops_a_server_cleanly_unless_it_was_ignored() {
    let machine = Machine::new();
    machine.run("vault init v --capacity 4MiB");
    for wrapper in ["env --default-signal", "env --ignore-signal=HUP"] {
        let line = "vault serve v --listen 127.0.0.1:0 --address-file address";
        let log = fs::File::create(machine.path("log")).unwrap();
        let mut server = wrapped(&machine, wrapper, line).stderr(log).spawn().unwrap();
        wait_until("it was ready", || text(&machine.read("log")).contains("ready"));
        kill_process(Pid::from_child(&server), Signal::HUP).unwrap();
        if wrapper.contains("ignore") {
            machine.run("vault mkdir @address still-served");
            kill_process(Pid::from_child(&server), Signal::TERM).unwrap();
        }
        assert_eq!(server.wait().unwrap().code(), Some(0));
    }
}
