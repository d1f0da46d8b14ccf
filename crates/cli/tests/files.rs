//! The commands that copy and name files, as a user runs them.

mod common;

use std::fs::File;
use std::process::Stdio;

use common::{Machine, text};

#[test]
fn a_real_tree_comes_back_on_a_new_machine_and_nothing_shows() {
    let machine = Machine::new();
    machine.awkward_tree("tree", 3000);
    machine.write_random("tree/large", 12 << 20);
    let original = machine.snapshot("tree");
    for (vault, how) in [("plain", "--ram 2MiB"), ("bulk", "--bulk")] {
        assert_eq!(machine.json(&format!("vault put --create {vault} tree {how}"))["files"], 3013);
        machine.forget_heads();
        for (name, (.., bytes)) in machine.snapshot(vault) {
            assert!(!text(&bytes).contains("secret") && !name.to_string_lossy().contains("secret"));
        }
        machine.run(&format!("vault get {vault} tree from-{vault} --ram 1MiB"));
        assert!(machine.snapshot(&format!("from-{vault}")) == original);
        machine.run(&format!("vault check {vault}"));
    }
}

#[test]
fn names_targets_and_exit_codes() {
    let machine = Machine::new();
    machine.write("docs/a.txt", "first");
    machine.write("b.txt", "second");
    machine.refuse(3, "vault ls v", "no vault");
    machine.refuse(3, "vault put --create v missing", "missing");
    machine.refuse(2, "vault put --create docs b.txt", "empty folder");
    machine.refuse(2, "vault init s3://bucket/prefix", "AWS_ACCESS_KEY_ID");
    machine.refuse(2, "vault init ftp://host/folder", "is not understood");
    machine.refuse(2, "vault init v --capacity 9PiB", "blocks");
    assert!(!machine.path("v").exists());

    machine.run("vault put --create v docs");
    machine.refuse(2, "vault init v", "already");
    machine.refuse(2, "vault put v b.txt docs", "--force");
    machine.refuse(2, "vault put v b.txt docs/a.txt/x", "not a folder");
    machine.refuse(2, "vault put v b.txt ../x", "out of the vault");
    machine.refuse(2, &format!("vault put v b.txt {}", "n".repeat(256)), "255");
    machine.run("vault put v b.txt /docs/a.txt --force");
    assert_eq!(machine.run("vault get v docs/a.txt -"), "second");

    machine.refuse(3, "vault mkdir v x/y", "/x");
    machine.run("vault mkdir v -p x/y");
    machine.refuse(2, "vault mv v x x/y/z", "holds the other");
    machine.refuse(2, "vault mv v docs x", "--force");
    machine.run("vault mv v docs x/y/docs");
    assert_eq!(machine.run("vault ls v -R"), "x\nx/y\nx/y/docs\nx/y/docs/a.txt\n");
    assert!(machine.run("vault ls v -l x/y/docs").starts_with("-rw"));
    assert_eq!(machine.json("vault ls v x/y/docs/a.txt")["entries"][0]["size"], 6);

    machine.refuse(3, "vault get v docs new", "no /docs");
    machine.refuse(2, "vault get v x/y/docs", "--force");
    machine.refuse(2, "vault get v x v --force", "vault's own folder");
    machine.refuse(2, "vault get v x . --force", "needs a name of its own");
    machine.refuse(2, "vault get v x nope/../v/plain", "does not exist");
    machine.refuse(2, "vault get v x/y/docs/a.txt docs/ --force", "names a folder");
    machine.refuse(2, "vault put v b.txt x/ --force", "names a folder");
    machine.refuse(2, "vault mv v x/y/docs/a.txt z/ --force", "names a folder");
    assert_eq!(machine.read("docs/a.txt"), b"first");
    machine.run("vault get v x/y/docs --force");
    assert_eq!(machine.read("docs/a.txt"), b"second");

    machine.refuse(2, "vault rm v x", "not empty");
    machine.run("vault rm v -r x");
    machine.refuse(3, "vault rm v x", "no /x");
    assert_eq!(machine.json("vault info v")["used"], 2 * 4096);
}

#[test]
fn an_update_brings_the_copy_level() {
    let machine = Machine::new();
    machine.awkward_tree("tree", 30);
    machine.run("vault put --create v tree");
    machine.write("tree/secret-folder-3/secret-name-3", "changed");
    machine.write("tree/empty/nested/new/file", "new");
    assert_eq!(machine.json("vault put v tree --update")["files"], 2);
    machine.run("vault get v tree copy");
    assert!(machine.snapshot("copy") == machine.snapshot("tree"));

    machine.write("theirs", "newer");
    machine.shell("touch -d tomorrow theirs");
    machine.run("vault put v theirs tree/-dash --force");
    let report = machine.expect(8, "vault put v tree --update --json").stdout;
    let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
    assert_eq!(report["skipped"][0]["path"], "/tree/-dash");
    assert_eq!(machine.run("vault get v tree/-dash -"), "newer");
}

#[test]
fn padding_is_on_unless_it_is_declined() {
    let machine = Machine::new();
    machine.write_random("a", 70_000);
    machine.write_random("b", 120_000);
    machine.run("vault init v --capacity 1GiB");
    let cost = |line: &str| {
        machine.copy("v", "copy");
        machine.forget_heads();
        machine.json(&format!("vault {}", line.replace('V', "copy")))["written_bytes"].as_u64()
    };
    assert_eq!(cost("put V a"), cost("put V b"));
    assert!(cost("put V a --no-pad") < cost("put V b --no-pad"));
    machine.forget_heads();
    ["a", "b"].iter().for_each(|name| _ = machine.run(&format!("vault put v {name}")));
    assert_eq!(cost("get V a --force"), cost("get V b --force"));
    assert_eq!(cost("get V a --force --no-pad --pad"), cost("get V b --force"));
    assert!(cost("get V a --force --no-pad") < cost("get V b --force --no-pad"));
}

#[test]
fn one_command_can_pipe_into_another_on_the_same_vault() {
    let machine = Machine::new();
    machine.write_random("file", 9 << 20);
    machine.run("vault init v --capacity 32MiB");
    let input = File::open(machine.path("file")).unwrap();
    assert!(machine.command("vault put v - one").stdin(input).output().unwrap().status.success());
    let mut get =
        machine.command("vault get v one - --pad").stdout(Stdio::piped()).spawn().unwrap();
    let put =
        machine.command("vault put v - two").stdin(get.stdout.take().unwrap()).output().unwrap();
    assert!(put.status.success() && get.wait().unwrap().success(), "{}", text(&put.stderr));
    assert!(machine.expect(0, "vault get v two -").stdout == machine.read("file"));
}

#[test]
fn commands_at_once_are_all_correct() {
    let machine = Machine::new();
    let names = ["a", "b", "c"];
    (names.iter().zip(5..)).for_each(|(name, size)| machine.write_random(name, size << 20));
    std::thread::scope(|scope| {
        for name in names {
            let machine = &machine;
            scope.spawn(move || {
                machine.run(&format!("vault put --create v {name} shared/{name}"));
                machine.run(&format!("vault get v shared/{name} {name}.copy"));
            });
        }
    });
    assert!(names.iter().all(|name| machine.read(name) == machine.read(format!("{name}.copy"))));
    assert_eq!(machine.run("vault ls v shared"), "a\nb\nc\n");
    machine.run("vault check v");
}

#[test]
fn estimates_are_within_fifteen_percent() {
    let machine = Machine::new();
    machine.write("small", "x");
    machine.write_random("large", 20 << 20);
    machine.awkward_tree("tree", 300);
    for line in [
        "put --create v small --ram 4MiB",
        "put v large",
        "get v small -o1",
        "put v large again --bulk",
        "put v tree",
        "get v tree -o2",
        "get v large -o3 --pad",
        "put v small large --force",
    ] {
        let line = format!("vault {}", line.replace(" -o", " out"));
        let (estimate, actual) = (machine.json(&format!("{line} --estimate")), machine.json(&line));
        for field in ["bytes", "requests"] {
            let (estimate, actual) =
                (estimate[field].as_f64().unwrap(), actual[field].as_f64().unwrap());
            assert!(
                (estimate - actual).abs() <= 0.15 * actual + 2.0,
                "{line}: {field} {estimate} {actual}"
            );
        }
    }
}

/// A socket of datagrams keeps the writes apart.
#[test]
fn each_line_on_standard_error_is_one_write() {
    let machine = Machine::new();
    let (ours, theirs) = std::os::unix::net::UnixDatagram::pair().unwrap();
    ours.set_nonblocking(true).unwrap();
    for line in ["vault init v", "vault ls v missing"] {
        let stderr = std::os::fd::OwnedFd::from(theirs.try_clone().unwrap());
        machine.command(line).stderr(stderr).status().unwrap();
        let _ = std::fs::remove_dir_all(machine.path("state"));
    }
    let mut buffer = [0; 4096];
    let is_whole = || ours.recv(&mut buffer).ok().map(|size| buffer[..size].ends_with(b"\n"));
    assert_eq!(std::iter::from_fn(is_whole).collect::<Vec<_>>(), [true; 3]);
}
