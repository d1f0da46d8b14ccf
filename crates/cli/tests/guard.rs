//! Commands that write local files destroy no vault, private folder or key file.

mod common;

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use common::service::can_mount;
use common::{Machine, text};

/// With the vault `v`, which holds the folder `notes`.
fn machine_with_notes() -> Machine {
    let machine = Machine::new();
    machine.write("notes/a", "one");
    machine.run("vault init v --capacity 4MiB");
    machine.run("vault put v notes");
    machine
}

#[test]
fn our_folders_are_known_by_their_content_wherever_they_are() {
    let machine = machine_with_notes();
    machine.run("library publish library notes --store store");
    machine.run("table init table --local --capacity 16 --value-size 8");
    let folders = [
        ("v", "a vault"),
        ("state", "a state folder"),
        ("library", "a library's private folder"),
        ("store", "a library's store"),
        ("table/server-1", "a table's private folder"),
    ];
    fs::create_dir_all(machine.path("home/deep")).unwrap();
    symlink("home/deep/own", machine.path("link")).unwrap();
    for (folder, what) in folders {
        machine.copy(folder, "home/deep/own");
        let before = machine.snapshot("home");
        for dest in ["home", "home/deep/own", "home/deep/own/new/deeper", "link/new"] {
            machine.refuse(2, &format!("vault get v notes {dest} --force"), what);
        }
        machine.refuse(2, "vault check v --salvage link/saved", what);
        machine.refuse(2, "audit vault --html link/page", what);
        assert!(machine.snapshot("home") == before, "{folder}");
    }
}

#[test]
fn a_vault_is_safe_behind_its_server_and_takes_no_keys() {
    let machine = machine_with_notes();
    fs::create_dir(machine.path("data")).unwrap();
    fs::rename(machine.path("v"), machine.path("data/v")).unwrap();
    let _server = machine.serve("data/v");
    machine.refuse(2, "vault get @address notes data --force", "holds a vault");
    machine.refuse(2, "vault get @address notes/a address --force", "the address file");
    for line in [
        "vault recovery-file @address data/v/key",
        "keygen data/v/key",
        "vault serve other --listen 127.0.0.1:0 --address-file data/v/key",
        "table init data/v/key --local --capacity 16 --value-size 8",
        "bench vault --entries 10 --entry-size 8 --accesses 10 --dir data/v/key",
    ] {
        machine.refuse(2, line, "the storage would see it");
    }
    assert!(!machine.path("data/v/key").exists());

    machine.refuse(0, "vault put @address data", "left out data/v: it is the vault itself");
    assert_eq!(machine.run("vault ls @address data"), "");
}

#[test]
fn a_key_file_is_replaced_only_by_the_same_bytes() {
    let machine = machine_with_notes();
    machine.write("home/password", "pässword");
    machine.write("home/letter", "first");
    machine.run("keygen home/key");
    machine.run("vault recovery-file v home/recovery");
    machine.run("vault put v home");
    let restore = "vault get v home home --force --password-file home/password";
    machine.write("home/letter", "spoilt");
    machine.run(restore);
    assert_eq!(machine.read("home/letter"), b"first");

    let retyped = text(&machine.read("home/recovery")).to_uppercase().replace('A', " A");
    machine.write("retyped", retyped.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    symlink("home/key", machine.path("link")).unwrap();
    for key in ["home/key", "home/recovery", "retyped", "link"] {
        machine.refuse(2, &format!("vault get v notes/a {key} --force"), "a key file");
        machine.refuse(2, &format!("audit vault --html {key}"), "a key file");
    }
    let line = "vault get v notes/a home/password --force --password-file ./home/password";
    machine.refuse(2, line, "the password file");

    fs::remove_file(machine.path("home/key")).unwrap();
    machine.run("keygen home/key");
    let before = machine.snapshot("home");
    machine.refuse(2, restore, "holds a key file (home/key)");
    assert!(machine.snapshot("home") == before);
    assert!(!machine.shell("ls").contains("partial"));
}

#[test]
fn a_bind_mount_neither_hides_a_vault_nor_is_emptied() {
    let machine = machine_with_notes();
    let in_namespace = |script: &str| {
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-root-user", "--mount", "sh", "-ec", script]);
        unshare.env("VEILRAM_PASSWORD", "pässword").env("VEILRAM_STATE_DIR", "state");
        unshare.env("V", env!("CARGO_BIN_EXE_veilram")).current_dir(machine.path(".")).output()
    };
    if !in_namespace("mount --bind notes notes").is_ok_and(|output| output.status.success()) {
        return veilram_testkit::skip("leave to make a mount namespace");
    }
    fs::create_dir_all(machine.path("home/a b")).unwrap();
    for (bound, dest, cause) in
        [("notes", "home", "a mount point"), ("v/log", "home/a b/x", "vault")]
    {
        let script =
            format!("mount --bind {bound} 'home/a b'; $V vault get v notes '{dest}' --force");
        let output = in_namespace(&script).unwrap();
        assert_eq!(output.status.code(), Some(2), "{}", text(&output.stderr));
        assert!(text(&output.stderr).contains(cause), "{}", text(&output.stderr));
    }
    assert_eq!(machine.read("notes/a"), b"one");
}

#[test]
fn a_file_that_its_owner_cannot_read_is_replaced_unless_it_is_a_key() {
    let machine = machine_with_notes();
    let restore_as_user = || {
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-user=1", "--map-group=1", env!("CARGO_BIN_EXE_veilram")]);
        unshare.env("VEILRAM_PASSWORD", "pässword").env("VEILRAM_STATE_DIR", "state");
        unshare.args("vault get v notes home --force".split(' ')).current_dir(machine.path("."));
        text(&unshare.output().unwrap().stderr)
    };
    machine.write("home/locked", [b'x'; 100]);
    machine.run("keygen home/key");
    machine.shell("chmod 0 home/*");
    let complaint = restore_as_user();
    if complaint.starts_with("unshare") {
        return veilram_testkit::skip("leave to make a user namespace");
    }
    assert!(complaint.contains("holds a key file"), "{complaint}");
    fs::remove_file(machine.path("home/key")).unwrap();
    restore_as_user();
    assert_eq!(machine.shell("ls home"), "a\n");
}

#[test]
fn a_command_neither_empties_nor_stores_nor_waits_for_its_vaults_mount() {
    if !can_mount() {
        return;
    }
    let machine = machine_with_notes();
    machine.run("vault init other --capacity 4MiB");
    machine.write("home/letter", "letter");
    let mount = |vault: &str, folder: &str, options: &str| {
        fs::create_dir_all(machine.path(folder)).unwrap();
        machine.start(&format!("vault mount {vault} {folder}{options}"), Some(machine.path(folder)))
    };
    let _mounts = [mount("v", "home/own", ""), mount("other", "home/other", "")];
    machine.write("home/other/file", "of another vault");

    machine.refuse(2, "vault get v notes home --force", "holds a mount point");
    machine.refuse(2, "vault check v --salvage home/own/saved", "a mount of this vault");
    machine.refuse(2, "vault put v home/own/notes again --bulk", "a mount of this vault");
    machine.refuse(0, "vault put v home --bulk", "left out home/own: it is a mount of the vault");
    assert_eq!(machine.run("vault ls v -R home"), "letter\nother\nother/file\n");
    machine.run("vault get v notes home/own/copy");
    assert_eq!(machine.run("vault get v copy/a -"), "one");

    let _renamed = mount("v", "work/renamed", " -o fsname=files");
    machine.refuse(2, "vault put v work --bulk", "fsname hides");
}

#[test]
fn a_put_leaves_out_the_state_folder_in_use() {
    let machine = machine_with_notes();
    machine.refuse(0, "vault put v . all", "left out ./state: it is the state folder");
    assert_eq!(machine.run("vault ls v all"), "notes\n");
}

#[test]
fn a_library_whose_disk_is_not_mounted_keeps_its_key() {
    let machine = machine_with_notes();
    machine.refuse(2, "library publish v/library notes --store other", "the storage would see it");
    machine.run("library publish library notes --store disk");
    let settings = machine.read("library/library.toml");
    fs::rename(machine.path("disk"), machine.path("unmounted")).unwrap();
    machine.refuse(6, "library publish library notes", "is mounted");
    assert!(!machine.path("disk").exists() && machine.read("library/library.toml") == settings);
    machine.run("library publish library notes --force");
}
