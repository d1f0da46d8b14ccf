//! An operator who follows the manual cannot break the table.

mod common;

use std::fs;

use common::table::{Trio, wait_until};
use common::text;
use rustix::process::Signal;

/// A load, which takes a snapshot and so retires the file before it.
fn load(trio: &Trio, night: usize) {
    trio.machine.write("rows", format!("key,night\nrow,{night}\n"));
    trio.machine.run("table load client rows");
}

fn night(trio: &Trio) -> String {
    let row: serde_json::Value =
        serde_json::from_str(&trio.machine.run("table get client row")).unwrap();
    row["night"].as_str().unwrap().into()
}

fn restore(trio: &Trio, me: usize, backup: Option<&str>) -> String {
    fs::remove_dir_all(trio.machine.path(format!("s{me}"))).unwrap();
    let source = backup.map_or(format!("--peers peers.toml --identity key{me}"), str::to_owned);
    text(&trio.machine.expect(0, &format!("table restore s{me} {source}")).stderr)
}

#[test]
fn any_two_operators_latest_backups_fit_whenever_they_were_taken() {
    let mut trio = Trio::started(10, 40);
    for (night, me) in [0, 1, 2, 0].into_iter().enumerate() {
        load(&trio, 2 * night);
        trio.machine.run(&format!("table backup s{me} backup{night}"));
        load(&trio, 2 * night + 1);
    }
    let kept = trio
        .machine
        .snapshot("s0")
        .into_keys()
        .filter(|name| name.to_string_lossy().starts_with("kept-"));
    assert_eq!(kept.count(), 2);
    for (backups, expected) in [
        ([Some("backup3"), Some("backup1"), None], "2"),
        ([None, Some("backup1"), Some("backup2")], "2"),
        ([Some("backup3"), None, Some("backup2")], "4"),
    ] {
        trio.stop_all();
        (0..3).for_each(|me| drop(restore(&trio, me, backups[me])));
        trio.start_all();
        assert_eq!(night(&trio), expected);
    }
}

#[test]
fn a_backup_that_cannot_fit_says_so() {
    let mut trio = Trio::started(10, 40);
    trio.machine.run("table backup s0 first");
    load(&trio, 1);
    trio.kill(1);
    restore(&trio, 1, None);
    trio.start_all();
    trio.machine.refuse(8, "table backup s1 second", "server 0's latest backup");
}

#[test]
fn a_revocation_outlasts_the_loss_of_its_server_and_a_return_to_backups() {
    let mut trio = Trio::started(10, 40);
    ["early", "late"].iter().for_each(|name| trio.allow(name, ""));
    load(&trio, 0);
    trio.machine.run("table revoke s1 early");
    trio.kill(1);
    trio.machine.forget_heads();
    restore(&trio, 1, None);
    trio.start_all();
    trio.machine.refuse(4, "table get early row", "revoked");

    (0..3).for_each(|me| drop(trio.machine.run(&format!("table backup s{me} backup{me}"))));
    trio.machine.run("table revoke s2 late");
    trio.stop_all();
    let said = [0, 1, 2].map(|me| restore(&trio, me, Some(&format!("backup{me}"))));
    assert!(
        said[0].contains("client, early, late") && said[2].contains("client, early."),
        "{said:?}"
    );
    trio.start_all();
    trio.machine.refuse(4, "table get late row", "revoked");
    assert_eq!(night(&trio), "0");
}

#[test]
fn a_return_to_backups_by_the_manual_keeps_revocations_and_tells_which_backups_fit() {
    let mut trio = Trio::started(10, 40);
    trio.allow("gone", "");
    load(&trio, 0);
    (0..2).for_each(|me| drop(trio.machine.run(&format!("table backup s{me} old{me}"))));
    load(&trio, 1);
    trio.machine.run("table revoke s0 gone");
    trio.stop_all();
    trio.machine.forget_heads();
    (0..2).for_each(|me| drop(restore(&trio, me, Some(&format!("old{me}")))));
    (0..3).for_each(|me| trio.start(me));
    wait_until("they refuse", || (0..3).all(|me| trio.log(me).contains("have lost")));
    (0..3).for_each(|me| trio.kill(me));
    restore(&trio, 2, None);
    trio.start_all();
    trio.machine.refuse(4, "table get gone row", "revoked");
    assert_eq!(night(&trio), "0");

    load(&trio, 2);
    trio.machine.run("table backup s0 new0");
    trio.stop_all();
    for (me, backup) in [Some("new0"), Some("old1"), None].into_iter().enumerate() {
        restore(&trio, me, backup);
    }
    trio.start_all();
    assert_eq!(night(&trio), "0");

    // The next snapshot gets the step of the one in `new0`, with other content.
    load(&trio, 3);
    trio.machine.refuse(8, "table backup s1 new1", "server 0's latest backup");
}

#[test]
fn a_reload_without_a_certificate_changes_nothing() {
    let trio = Trio::started(10, 40);
    trio.signal(0, Signal::HUP);
    (0..2).for_each(|number| load(&trio, number));
    assert_eq!(night(&trio), "1");
}

#[test]
fn a_renewed_certificate_is_used_after_sighup() {
    if veilram_testkit::outside_program("openssl").is_none() {
        return;
    }
    let mut trio = Trio::new(10, 4);
    let renew = |trio: &Trio| {
        trio.machine.shell(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=table \
             -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.pem 2>&1",
        )
    };
    let is_trusted = |trio: &Trio| {
        let mut curl = trio.curl(0, "", "/healthz");
        curl.args(["--no-insecure", "--cacert", "tls.pem"]).output().unwrap().status.success()
    };
    renew(&trio);
    trio.flags = "--tls-cert tls.pem --tls-key tls.key".into();
    trio.start_all();
    renew(&trio);
    assert!(!is_trusted(&trio));
    trio.signal(0, Signal::HUP);
    wait_until("it was read again", || trio.log(0).contains("read again"));
    trio.machine.write("tls.key", "half a");
    trio.signal(0, Signal::HUP);
    wait_until("it was refused", || trio.log(0).contains("the old certificate stays"));
    assert!(is_trusted(&trio));
}

#[test]
fn what_root_writes_into_another_users_folders_is_theirs() {
    if !rustix::process::geteuid().is_root() {
        return veilram_testkit::skip("root");
    }
    let machine = common::Machine::new();
    machine.write("documents/a", "text");
    machine.run("table init own/table --local --capacity 10 --value-size 4");
    machine.run("vault init own/vault --capacity 4MiB");
    machine.run("library publish own/library documents");
    machine.shell("rm -r own/table/server-1 state/*; chown -R 7:8 own state");
    let reader = machine.run("keygen reader");
    for line in [
        "table restore own/table/server-1",
        "table allow own/table alice",
        "table revoke own/table alice",
        "table grow own/table/server-0 --capacity 20",
        "vault put own/vault documents --bulk",
        "vault grow own/vault --capacity 8MiB",
        "library publish own/library documents",
        &format!("library allow own/library {}", reader.trim()),
    ] {
        machine.run(line);
    }
    assert_eq!(machine.shell("find own state ! -uid 7 -o ! -gid 8"), "");
}
