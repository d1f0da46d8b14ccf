//! What `library publish` hands to readers, what it reports, and what it refuses.

mod common;

use common::{Machine, text};
use serde_json::json;

const SERVE: &str = "library serve gateway --listen 127.0.0.1:0 --address-file address --ram 2MiB";

fn register(machine: &Machine) {
    machine.run(&format!("library allow gateway {}", machine.run("keygen ada").trim()));
}

#[test]
fn hidden_files_are_asked_for_and_keys_are_never_published() {
    let machine = Machine::new();
    for name in ["letter", ".env", ".git/config", ".git/HEAD", "inner/.secret"] {
        machine.write(format!("docs/{name}"), name);
    }
    let samples = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples");
    for (sample, name) in [
        ("library-1", "docs/inner/library"),
        ("library-1/store", "docs/inner/store"),
        ("table-1", "docs/inner/table"),
        ("history-2/state", "docs/.state"),
        ("history-2/recovery", "docs/notes.txt"),
    ] {
        machine.copy(samples.join(sample), name);
    }
    machine.run("keygen docs/.key");

    let report = machine.json("library publish gateway docs");
    assert_eq!((&report["added"], &report["hidden"]), (&json!(["letter"]), &json!(5)));
    machine.refuse(0, "library publish gateway docs", "5 hidden files and folders are left out");
    machine.refuse(0, "library publish gateway docs", "notes.txt is left out: it is a key file");
    let report = machine.json("library publish gateway docs --hidden");
    assert_eq!(report["added"], json!([".env", ".git/HEAD", ".git/config", "inner/.secret"]));
    assert_eq!(report["excluded"].as_array().unwrap().len(), 6);
    machine.refuse(2, "library publish second docs/inner/library", "never published");
}

#[test]
fn changes_are_reported_and_removing_over_half_needs_force() {
    let machine = Machine::new();
    for name in ["a", "b", "c", "d", "inner/e", "inner/f"] {
        machine.write(format!("docs/{name}"), name);
    }
    machine.run("library publish gateway docs");
    let before = machine.snapshot("gateway/store");
    machine.refuse(2, "library publish gateway docs/inner", "remove 6 of the library's 6 files");
    assert!(machine.snapshot("gateway/store") == before);

    machine.shell("cd docs; rm b c d; printf A > a; touch inner/e; echo new > g");
    let report = machine.json("library publish gateway docs --block-size 100");
    assert_eq!(
        json!([report["added"], report["changed"], report["removed"]]),
        json!([["g"], ["a"], ["b", "c", "d"]])
    );
    let said = text(&machine.expect(0, "library publish gateway docs/inner --force").stderr);
    assert!(
        said.contains("removed g\n") && said.contains("2 added, 0 changed, 4 removed"),
        "{said}"
    );
}

#[test]
fn each_padding_reports_its_cost_and_is_remembered() {
    let machine = Machine::new();
    for (name, blocks) in [1; 19].into_iter().chain([100]).enumerate() {
        machine.write_random(&format!("docs/{name}"), 64 * blocks);
    }
    for (flags, cost, rarest) in [
        ("--block-size 64", 12 + 8 * 100, 8),
        ("--pad pow2", 19 + 128, 1),
        ("--hidden", 19 + 128, 1),
        ("--pad max", 20 * 100, 20),
        ("--pad none", 19 + 100, 1),
        ("--pad auto", 12 + 8 * 100, 8),
    ] {
        let report = machine.json(&format!("library publish gateway docs {flags}"));
        assert!(report["padded_blocks"] == cost && report["rarest_files"] == rarest, "{report}");
    }
}

#[test]
fn too_many_blocks_are_refused_before_anything_is_made() {
    let machine = Machine::new();
    machine.shell("mkdir docs; truncate -s 17G docs/sparse");
    machine.refuse(2, "library publish gateway docs --block-size 64", "2^28 blocks");
    assert!(!machine.path("gateway").exists());
}

#[test]
fn an_edition_that_the_gateway_cannot_serve_is_taken_back() {
    let machine = Machine::new();
    machine.write("docs/letter", "old");
    machine.run("library publish gateway docs");
    register(&machine);
    let gateway = machine.start(SERVE, None);
    let editions = machine.shell("ls gateway/store/master");
    machine.write("docs/letter", "new");
    machine.refuse(2, "library publish gateway docs --block-size 1MiB", "the one before stays");
    assert_eq!(machine.shell("ls gateway/store/master"), editions);
    drop(gateway);
    let _gateway = machine.start(SERVE, None);
    assert_eq!(machine.run("library get @address letter - --identity ada"), "old");

    // This is how a gateway answers that knows only format 1, and would never take up format 2.
    machine.write("gateway/serving", editions.trim());
    machine.refuse(1, "library publish gateway docs", "restart it");
    assert_eq!(machine.shell("ls gateway/store/master"), editions);
}
