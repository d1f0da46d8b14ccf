//! Outside suites and ordinary programs on a mount, and mounts beside each other.

mod common;

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use common::Machine;
use common::service::{Service, can_mount};
use veilram_testkit::{outside_program, skip};

const INPUT_OUTPUT_ERROR: Option<i32> = Some(5);

fn mounted(options: &str) -> Option<(Machine, Service)> {
    let machine = can_mount().then(Machine::new)?;
    machine.run("vault init vault --capacity 64MiB");
    let mount = machine.mount("vault", options);
    Some((machine, mount))
}

#[test]
fn pjdfstest_passes() {
    if !rustix::process::geteuid().is_root() {
        return skip("root");
    }
    let Some((suite, (machine, mount))) =
        outside_program("pjdfstest").zip(mounted("-o allow_other,suid,dev"))
    else {
        return;
    };
    fs::set_permissions(machine.path("."), Permissions::from_mode(0o755)).unwrap();
    let (suite, settings) =
        (suite.display(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/pjdfstest.toml"));
    let report = machine
        .shell(&format!("mkdir other; '{suite}' -c '{settings}' -p $PWD/mount -s $PWD/other"));
    let summary = report.lines().rfind(|line| line.starts_with("Summary: 0 failed,")).unwrap();
    let passed = summary.split(", ").find_map(|part| part.strip_suffix(" passed")).unwrap();
    assert!(passed.parse::<u32>().unwrap() >= 384, "{summary}");
    mount.stop_cleanly();
    // The superblock and the root.
    assert_eq!(machine.json("vault info vault")["used"], 2 * 4096);
}

#[test]
fn a_steady_mount_serves_programs_and_goes_on_without_them() {
    let Some((machine, mount)) = mounted("--steady 10000") else { return };
    machine.write_random("tree/large", 300_000);
    machine.write("tree/folder/small", "small");
    machine.shell(
        "cp -a tree mount/; cp -a tree mount/gone; rm -r mount/gone; diff -r tree mount/tree",
    );
    for _ in 0..3 {
        let before = machine.shell("ls -l vault/log || true");
        common::table::wait_until("the idle mount wrote", || {
            machine.shell("ls -l vault/log || true") != before
        });
    }
    mount.stop_cleanly();
    machine.run("vault diff vault tree --content");
    machine.refuse(2, "vault mount vault mount --steady 0", "from 4 to 10000");
}

#[test]
fn fsx_runs_clean() {
    let Some((fsx, (machine, mount))) = outside_program("fsx").zip(mounted("")) else { return };
    let operations = std::env::var("VEILRAM_OPERATIONS").unwrap_or("2000".into());
    machine.write(
        "fsx.toml",
        "[weights]\nclose_open = 1\nfsync = 1\ninvalidate = 1\nposix_fadvise = 1\n",
    );
    let report =
        machine.shell(&format!("'{}' -f fsx.toml -S 1 -N {operations} mount/file", fsx.display()));
    assert!(report.contains("A-OK"), "{report}");
    let content = machine.read("mount/file");
    mount.stop_cleanly();
    assert!(machine.expect(0, "vault get vault file -").stdout == content);
}

#[test]
fn git_rsync_and_sqlite_work() {
    let has_all =
        ["git", "rsync", "sqlite3"].into_iter().all(|name| outside_program(name).is_some());
    let Some((machine, mount)) = mounted("").filter(|_| has_all) else { return };
    machine.awkward_tree("tree", 100);
    machine.write_random("tree/large", 3_000_000);
    machine.shell(
        "git init -q origin; cp -R tree/secret-folder-* tree/large origin; git -C origin add .
        git -C origin -c user.name=test -c user.email=test@localhost commit -qm first
        git clone -q origin mount/clone; git -C mount/clone gc -q
        ln tree/large tree/linked; rsync -aH tree mount/
        insert() { seq 50 | sed 's/.*/insert into t values (&, randomblob(900));/' | sqlite3 -cmd '.timeout 99000' mount/db; }
        sqlite3 mount/db 'pragma journal_mode = wal; create table t(n, b)' | grep -q wal
        insert & insert; wait $!",
    );
    mount.stop_cleanly();
    let _mount = machine.mount("vault", "");
    assert_eq!(
        machine.shell(
            "rsync -aHi tree mount/; git -C mount/clone fsck --strict; git -C mount/clone status -s"
        ),
        ""
    );
    assert_eq!(
        machine.shell("sqlite3 mount/db 'pragma integrity_check; select count(*) from t'"),
        "ok\n100\n"
    );
    machine.run("vault get vault tree copy");
    // The vault does not know who its mounter was, so root's copy must not run as root.
    machine.shell(
        "cd copy/read-only; if [ $(id -u) = 0 ]; then test ! -u script; chmod u+s script; fi",
    );
    assert!(machine.snapshot("copy") == machine.snapshot("mount/tree"));
    machine.shell("diff -r --no-dereference tree copy");
}

#[test]
fn what_was_closed_or_synced_outlives_a_kill() {
    let Some((machine, mount)) = mounted("") else { return };
    machine.write("mount/closed", "closed");
    let [mut synced, mut unlinked] = ["synced", "unlinked"]
        .map(|name| File::create_new(machine.path("mount").join(name)).unwrap());
    fs::remove_file(machine.path("mount/unlinked")).unwrap();
    for file in [&mut synced, &mut unlinked] {
        file.write_all(&[7; 100_000]).and_then(|()| file.sync_all()).unwrap();
    }
    assert_eq!(unlinked.metadata().unwrap().nlink(), 0);
    synced.lock().unwrap();
    assert!(File::open(machine.path("mount/synced")).unwrap().try_lock().is_err());
    drop(mount);
    assert_eq!(machine.run("vault get vault closed -"), "closed");
    assert_eq!(machine.expect(0, "vault get vault synced -").stdout, [7; 100_000]);
    machine.run("vault rm vault synced");
    assert_eq!(machine.json("vault info vault")["used"], 3 * 4096);
}

#[test]
fn many_open_files_stay_within_the_stated_memory() {
    let Some(machine) = can_mount().then(Machine::new) else { return };
    machine.run("vault init vault --capacity 256MiB --ram 64MiB");
    let mount = machine.mount("vault", "--ram 64MiB");
    let path = |number: u8| machine.path(format!("mount/{number}"));
    let files: Vec<_> = (0..250).map(|number| File::create_new(path(number)).unwrap()).collect();
    for (number, mut file) in (0..250).zip(&files) {
        file.write_all(&vec![number; 480_000]).unwrap();
    }
    drop(files);
    let status = fs::read_to_string(format!("/proc/{}/status", mount.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    assert!(peak_kib <= (64 + 64 / 4 + 64) << 10, "{peak}");
    assert!(machine.read("mount/7") == vec![7; 480_000]);
}

#[test]
fn two_mounts_see_each_other_and_outlast_their_server() {
    let Some(machines) = can_mount().then(|| [Machine::new(), Machine::new()]) else { return };
    let (host, mut server) = (&machines[0], Some(machines[0].serve("vault")));
    host.run("vault init @address --capacity 64MiB");
    let mounts = machines
        .each_ref()
        .map(|machine| machine.mount(&format!("@{}", host.path("address").display()), ""));
    for round in 0..20 {
        let content = format!("{round:02}").repeat(round / 2 * 700);
        machines[round % 2].write("mount/shared/file", &content);
        assert_eq!(machines[1 - round % 2].read("mount/shared/file"), content.as_bytes());
    }
    std::thread::scope(|scope| {
        let write = |at: usize| {
            (0..60).for_each(|n| {
                machines[at % 2].write(format!("mount/shared/{at}-{n}"), n.to_string())
            })
        };
        let writers = [0, 1, 2, 3].map(|at| scope.spawn(move || write(at)));
        for kills in 1..=3 {
            while fs::read_dir(host.path("mount/shared")).unwrap().count() < kills * 50 {
                assert!(!writers.iter().all(|writer| writer.is_finished()));
            }
            drop(server.take());
            server = Some(host.serve("vault"));
        }
    });
    assert!(machines[0].snapshot("mount") == machines[1].snapshot("mount"));
    mounts.into_iter().for_each(Service::stop_cleanly);
    host.run("vault get @address shared");
    for (at, n) in (0..4).flat_map(|at| (0..60).map(move |n| (at, n))) {
        assert_eq!(host.read(format!("shared/{at}-{n}")), n.to_string().as_bytes());
    }
}

#[test]
fn an_absent_or_lying_server_gives_errors_and_loses_nothing() {
    let Some(machine) = can_mount().then(Machine::new) else { return };
    machine.run("vault init vault --capacity 16MiB");
    let (server, mount) = (machine.serve("vault"), machine.mount("@address", "--timeout 2s"));
    let mut file = File::create_new(machine.path("mount/file")).unwrap();
    file.write_all(b"waiting").unwrap();
    drop(server);
    machine.copy("vault", "old");
    assert_eq!(file.sync_all().unwrap_err().raw_os_error(), INPUT_OUTPUT_ERROR);
    let server = machine.serve("vault");
    file.sync_all().unwrap();
    assert_eq!(machine.run("vault get @address file -"), "waiting");

    drop((file, server));
    machine.copy("old", "vault");
    let _server = machine.serve("vault");
    for _ in 0..2 {
        let read =
            File::open(machine.path("mount/file")).and_then(|mut file| file.read(&mut [0; 9]));
        assert_eq!(read.unwrap_err().raw_os_error(), INPUT_OUTPUT_ERROR);
    }
    let (code, messages) = mount.stop();
    assert!(code == Some(5) && messages.contains("rolled back"), "{messages}");
}

#[test]
fn a_daemon_mounts_read_only_and_bad_mounts_are_refused() {
    let Some(machine) = can_mount().then(Machine::new) else { return };
    machine.awkward_tree("tree", 10);
    machine.run("vault put --create vault tree");
    machine.write("wrong", "wrong");
    fs::create_dir(machine.path("mount")).unwrap();
    machine.refuse(4, "vault mount vault mount --daemon --password-file wrong", "wrong password");
    machine.refuse(2, "vault mount vault mount -o fast", "-o fast");
    machine.refuse(2, "vault mount vault nowhere", "not a folder");
    machine.refuse(2, "vault mount vault .", "would hide the vault");
    machine.refuse(0, "vault mount vault mount --daemon -o ro", "ready");
    let (found, written) =
        (machine.snapshot("mount/tree"), fs::write(machine.path("mount/new"), ""));
    machine.shell("fusermount3 -uz mount");
    assert!(found == machine.snapshot("tree"));
    assert_eq!(written.unwrap_err().kind(), ErrorKind::ReadOnlyFilesystem);
}
