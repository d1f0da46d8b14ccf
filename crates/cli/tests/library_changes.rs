//! Changing a library through the command: updates, uploads, limited readers and checks.

mod common;

use common::service::Service;
use common::{Machine, text};
use serde_json::json;

const SERVE: &str = "library serve gateway --listen 127.0.0.1:0 --address-file address";

fn library() -> (Machine, Service) {
    let machine = Machine::new();
    for number in 0..40 {
        machine.write_random(
            &format!("docs/{}/{number}", ["open", "closed"][number % 2]),
            8000 + number,
        );
    }
    machine.shell("touch -d @1000000000.5 docs/open/0");
    machine.run("library publish gateway docs --block-size 4KiB --layout partitions");
    for (name, flags) in [("ada", ""), ("bob", " --folder /open/ --folder inbox --write")] {
        let key = machine.run(&format!("keygen {name}"));
        machine.run(&format!("library allow gateway {} --name {name}{flags}", key.trim()));
    }
    let gateway = machine.start(SERVE, None);
    (machine, gateway)
}

#[test]
fn an_update_moves_little_and_a_dry_run_nothing() {
    let (machine, gateway) = library();
    machine.write("docs/open/2", "changed");
    machine.write("docs/draft.tmp", "excluded");
    machine.shell("rm docs/open/4");
    let before = machine.snapshot("gateway/store/master");
    for flag in [" --dry-run", ""] {
        let report = machine.json(&format!("library publish gateway docs --exclude *.tmp{flag}"));
        let changes =
            json!([report["added"], report["changed"], report["removed"], report["rewritten"]]);
        assert_eq!(changes, json!([[], ["open/2"], ["open/4"], false]));
        let written = report["written_bytes"].as_u64().unwrap();
        assert!(
            if flag.is_empty() { (8192..20_000).contains(&written) } else { written == 0 },
            "{report}"
        );
        assert!(report["read_bytes"].as_u64().unwrap() < 10_000);
    }
    assert!(before == machine.snapshot("gateway/store/master"));
    machine.run("library publish other docs --dry-run");
    assert!(!machine.path("other").exists());

    // A killed gateway resumes with the update in its partitions.
    let work = machine.shell("ls gateway/store/work");
    drop(gateway);
    let gateway = machine.start(SERVE, None);
    assert_eq!(machine.shell("ls gateway/store/work"), work);
    assert_eq!(machine.run("library get @address open/2 - --identity ada"), "changed");
    assert_eq!(machine.json("library publish gateway docs --rewrite")["rewritten"], true);
    assert_eq!(machine.shell("ls gateway/store/updates"), "");
    gateway.stop_cleanly();
}

#[test]
fn a_change_that_keeps_the_size_and_the_date_is_still_published() {
    let (machine, _gateway) = library();
    // Only a file that has rested for a while is known by its times.
    std::thread::sleep(std::time::Duration::from_millis(3100));
    machine.run("library publish gateway docs");
    machine.write("docs/open/0", [1; 8000]);
    machine.shell("touch -d @1000000000.5 docs/open/0");
    assert_eq!(machine.json("library publish gateway docs")["changed"], json!(["open/0"]));
}

#[test]
fn readers_upload_and_remove_within_their_rights() {
    let (machine, _gateway) = library();
    machine.write("notes/a/über", "one");
    machine.write("notes/b", "");
    for (code, line, cause) in [
        (4, "put @address notes/b inbox/b --identity ada", "may not write"),
        (4, "put @address notes/b --identity bob", "only in inbox, open"),
        (2, "put @address bob inbox/key --identity bob", "a key file"),
        (2, "put @address notes/b open/0 --identity bob", "--force replaces it"),
        (0, "put @address notes/b open/0 --identity bob --force", "Uploaded 1 file"),
        (0, "put @address notes inbox/ --identity bob", "Uploaded 2 files to /inbox/notes"),
        (4, "rm @address closed/1 --identity bob", "only in"),
        (3, "get @address closed/1 --identity bob", "no file"),
        (3, "ls @address closed --identity bob", "no file or folder"),
        (2, "rm @address inbox/notes/a --identity bob", "-r removes"),
        (0, "rm @address inbox/notes/b --identity bob", "Removed 1 file"),
    ] {
        machine.refuse(code, &format!("library {line}"), cause);
    }
    assert_eq!(machine.json("library publish gateway docs")["uploads"], 2);
    assert_eq!(machine.run("library ls @address inbox --identity ada"), "inbox/notes/a/über\n");
    assert_eq!(machine.run("library get @address open/0 - --identity ada"), "");
    assert!(!machine.run("library ls @address --identity bob").contains("closed"));

    // A new name must not lift the limits.
    let key = machine.json("library readers gateway")["readers"][1]["public_key"].clone();
    let rights =
        machine.json(&format!("library allow gateway {} --name robert", key.as_str().unwrap()));
    assert_eq!((&rights["folders"], &rights["write"]), (&json!(["inbox", "open"]), &json!(false)));
}

#[test]
fn a_forced_get_refreshes_a_folder_with_its_dates_and_loses_nothing_else() {
    let (machine, _gateway) = library();
    assert_eq!(
        machine.json("library ls @address open/0 --identity ada")["files"][0]["modified"],
        1_000_000_000
    );
    assert!(machine.run("library ls @address open/0 -l --identity ada").contains(" 2001-09-0"));
    machine.run("library get @address open copy --identity ada");
    assert_eq!(machine.shell("stat -c %.1Y copy/0"), "1000000000.5\n");
    machine.shell("echo mine > copy/own; echo stale > copy/2; chmod 600 copy/2; rm copy/4 copy/6; cp ada copy/6");
    machine.refuse(2, "library get @address open copy --identity ada", "--force");
    machine.refuse(2, "library get @address open/0 copy --identity ada --force", "never replaces");
    machine.refuse(8, "library get @address open copy --identity ada --force", "copy/6");
    assert!(
        ["2", "4"].iter().all(|name| machine.read(format!("copy/{name}"))
            == machine.read(format!("docs/open/{name}")))
    );
    assert_eq!(
        machine.shell("cat copy/own; stat -c %a copy/2; cmp ada copy/6; ls -A copy | wc -l"),
        "mine\n600\n21\n"
    );
}

#[test]
fn check_finds_damage_in_the_master_and_in_the_partitions() {
    let (machine, gateway) = library();
    assert_eq!(machine.json("library check gateway")["checked_partitions"], false);
    gateway.stop_cleanly();
    assert_eq!(machine.json("library check gateway")["checked_partitions"], true);
    let spoil = |path: &str| {
        machine.shell(&format!(
            "printf spoilt | dd of=$(ls {path} | head -1) bs=1 seek=99 conv=notrunc 2>&1"
        ))
    };
    spoil("gateway/store/work/*/runs/*/*");
    machine.refuse(5, "library check gateway", "the partitions");
    machine.start(SERVE, None).stop_cleanly();
    machine.run("library check gateway");

    spoil("gateway/store/master/*/0");
    let report = machine.expect(5, "library check gateway --json");
    assert!(
        text(&report.stdout).contains("\"closed/1\"")
            && text(&report.stderr).contains("master copy")
    );
    machine.run("library publish gateway docs");
    machine.run("library check gateway");
}

#[test]
fn auto_takes_the_partitions_once_the_arrays_cost_more() {
    let bench = "bench library --entry-size 1KiB --ram 2MiB --accesses 300 --clients 3 --entries";
    for (entries, layout) in [(1000, "arrays"), (6000, "partitions")] {
        let report = Machine::new().json(&format!("{bench} {entries}"));
        assert!(report["layout"] == layout && report["wrong_answers"] == 0, "{report}");
    }
}
