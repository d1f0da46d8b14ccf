//! Passwords, damage, rollbacks, kills and a full vault, as a user meets them.

mod common;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use common::Machine;

#[test]
fn passwords_and_recovery() {
    let machine = Machine::new();
    machine.refuse(2, "vault init v --recovery-file v/key", "elsewhere");
    machine.run("vault init v --recovery-file key");
    assert_eq!(machine.path("key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    machine.run("vault mkdir v kept");
    machine.write("same", "\u{feff}pa\u{308}ssword\r\n");
    machine.write("new", "another\n");
    machine.write("print", "cat new");
    fs::set_permissions(machine.path("print"), fs::Permissions::from_mode(0o700)).unwrap();
    machine.run("vault ls v --password-file same --password-command false");
    machine.refuse(4, "vault ls v --password-file new", "wrong password");
    machine.refuse(1, "vault ls v --password-command false", "command failed");

    machine.run("vault passwd v --new-password-file new");
    machine.expect(4, "vault ls v");
    machine.run("vault recovery-file v key2 --password-command ./print");
    assert_eq!(machine.read("key"), machine.read("key2"));
    machine.refuse(
        2,
        "vault passwd v --recovery-file new --new-password-file same",
        "not a Veilram recovery",
    );
    machine.run("vault passwd v --recovery-file key --new-password-file same");
    assert_eq!(machine.run("vault ls v"), "kept\n");
}

#[test]
fn damage_gives_exit_5_and_a_salvage_gives_only_right_files() {
    let machine = Machine::new();
    machine.awkward_tree("tree", 400);
    machine.run("vault put --create good tree --ram 1MiB");
    let (original, stored) = (machine.snapshot("tree"), machine.snapshot("good"));
    machine.run("vault check good --salvage whole");
    assert!(machine.snapshot("whole/tree") == original && machine.snapshot("good") == stored);

    let files = stored.iter().filter(|(_, found)| !found.3.is_empty());
    let largest = files.max_by_key(|(_, found)| found.3.len()).unwrap().0;
    for (round, name) in [largest, largest, &"root".into()].into_iter().enumerate() {
        machine.copy("good", "v");
        machine.forget_heads();
        let (file, mut bytes) = (machine.path("v").join(name), stored[name].3.clone());
        bytes[100] ^= 1;
        if round == 0 { fs::remove_file(file) } else { fs::write(file, bytes) }.unwrap();
        machine.refuse(5, "vault check v", "altered");
        machine.expect(5, &format!("vault check v --salvage saved{round}"));
        let saved = machine.snapshot(&format!("saved{round}"));
        let contents: Vec<_> =
            saved.values().map(|found| &found.3).filter(|bytes| !bytes.is_empty()).collect();
        assert!(contents.iter().all(|&bytes| original.values().any(|found| found.3 == *bytes)));
        assert!(contents.len() > 200);
        machine.expect(5, "vault get v tree copy");
        assert!(!machine.path("copy").exists());
        fs::create_dir_all(machine.path("state")).unwrap();
    }
}

#[test]
fn a_restored_copy_is_refused_until_accepted() {
    let machine = Machine::new();
    machine.write("a", "a");
    machine.run("vault put --create v a");
    machine.copy("v", "old");
    machine.run("vault put v a b");
    let head = machine.json("vault info v")["head"].as_str().unwrap().to_owned();
    machine.run(&format!("vault ls v --expect-head {head}"));
    machine.copy("old", "v");
    machine.refuse(5, "vault ls v", "accept-rollback");
    machine.run("vault accept-rollback v");
    assert_eq!(machine.run("vault ls v"), "a\n");
    machine.forget_heads();
    machine.refuse(5, &format!("vault ls v --expect-head {head}"), "you said to expect");
}

#[test]
fn a_full_vault_reads_deletes_and_grows() {
    let machine = Machine::new();
    machine.write_random("file", 600 << 10);
    machine.run("vault init v --capacity 1MiB");
    machine.run("vault put v file one");
    machine.refuse(7, "vault put v file two", "full");
    assert!(machine.expect(0, "vault get v one -").stdout == machine.read("file"));
    machine.run("vault rm v one");
    machine.run("vault put v file two");
    machine.refuse(2, "vault grow v --capacity 512KiB", "shrink");
    assert_eq!(machine.json("vault grow v --capacity 64MiB")["capacity"], 64 << 20);
    machine.run("vault put v file three");
    assert!(machine.expect(0, "vault get v two -").stdout == machine.read("file"));
}

#[test]
fn a_killed_put_keeps_the_old_file_and_gives_its_room_back() {
    let machine = Machine::new();
    machine.write("old", "old");
    machine.write_random("new", 24 << 20);
    machine.run("vault init v --capacity 64MiB");
    machine.run("vault put v old file");
    for chunks in [2, 4] {
        let mut put = machine.command("vault put v - file --force");
        let mut put = put.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        // It cannot finish, since its input never ends, and is busy with what it has just taken.
        let part = &machine.read("new")[..chunks * (5 << 20)];
        std::io::Write::write_all(put.stdin.as_mut().unwrap(), part).unwrap();
        put.kill().unwrap();
        put.wait().unwrap();
        machine.run("vault check v");
        assert_eq!(machine.run("vault get v file -"), "old");
    }
    machine.run("vault put v old file --force");
    assert_eq!(machine.json("vault info v")["used"], 3 * 4096);
}

#[test]
fn the_audit_and_the_benchmark_report() {
    let machine = Machine::new();
    assert_eq!(machine.json("audit vault")["leak_found"], false);
    let line = "bench vault --entries 500 --entry-size 100 --accesses 2001 --batch 8 --dir work";
    for extra in ["--clients 3", "--empty"] {
        let report = machine.json(&format!("{line} {extra}"));
        assert_eq!((&report["accesses"], &report["wrong_answers"]), (&2001.into(), &0.into()));
        assert!(report["bytes_per_access"].as_f64().unwrap() > 300.0);
        assert!(report["peak_stored_bytes"].as_u64().unwrap() > 50_000);
    }
    let table = machine.run(&format!("{} --csv", line.replace("500", "1,70")));
    assert!(table.lines().count() == 3 && table.contains("latency_ms_p99"));
    assert_eq!(fs::read_dir(machine.path("work")).unwrap().count(), 0);
}
