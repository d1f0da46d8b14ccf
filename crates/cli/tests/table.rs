//! `veilram table`, as its operators and clients use it.

mod common;

use std::collections::BTreeMap;
use std::path::Path;

use common::table::{Trio, free_ports, wait_until};
use common::{Machine, text};
use serde_json::{Value, json};
use veilram_testkit::outside_vectors;

type Row = BTreeMap<String, String>;

fn load_and_compare(machine: &Machine, file: &Path, key: &str, rows: &[Row]) {
    let name = file.file_name().unwrap().to_str().unwrap();
    machine.copy(file, name);
    let loaded = machine.json(&format!("table load client {name} --replace --key-column {key}"));
    assert_eq!(loaded["rows"], rows.len());
    let mut get = machine.command("table get client --json");
    let printed = get.args(rows.iter().map(|row| &row[key])).output().unwrap().stdout;
    let printed: BTreeMap<String, Vec<String>> = serde_json::from_slice(&printed).unwrap();
    let found: Vec<Row> =
        printed["values"].iter().map(|row| serde_json::from_str(row).unwrap()).collect();
    assert_eq!(found, rows, "{name}");
}

#[test]
fn real_files_come_back_exactly_and_no_server_shows_them() {
    let Some(spectrum) = outside_vectors("csv-spectrum") else { return };
    let Some(countries) = outside_vectors("country-codes.csv") else { return };
    let mut trio = Trio::started(300, 3000);
    let cases: Vec<_> =
        spectrum.join("csvs").read_dir().unwrap().map(|case| case.unwrap().path()).collect();
    assert!(cases.len() > 10);
    for file in cases {
        let expected = spectrum.join("json").join(file.with_extension("json").file_name().unwrap());
        let rows: Vec<Row> = serde_json::from_slice(&std::fs::read(expected).unwrap()).unwrap();
        let key = csv::Reader::from_path(&file).unwrap().headers().unwrap()[0].to_owned();
        load_and_compare(&trio.machine, &file, &key, &rows);
    }
    let rows: Vec<Row> =
        csv::Reader::from_path(&countries).unwrap().deserialize().map(Result::unwrap).collect();
    load_and_compare(&trio.machine, &countries, "ISO3166-1-Alpha-3", &rows);
    trio.machine.run("table put client confidential-key confidential-value");
    trio.machine.refuse(3, "table get client confidential-absentee", "no key");

    trio.stop_all();
    for me in 0..3 {
        let files = trio.machine.snapshot(&format!("s{me}")).into_values().flat_map(|file| file.3);
        let all = text(&files.collect::<Vec<_>>()) + &trio.log(me);
        assert!(all.len() > rows.len() * 3000);
        for secret in ["confidential", "Afghanistan", "official_name", &trio.token("client", me)] {
            assert!(!all.contains(secret), "server {me} shows {secret}");
        }
    }
}

#[test]
fn a_local_table_gets_puts_deletes_and_loads() {
    let machine = Machine::new();
    machine.run(&format!(
        "table init t --capacity 5 --value-size 40 --local --base-port {}",
        free_ports()
    ));
    machine.refuse(2, "table init t --capacity 5 --value-size 40 --local", "not empty");
    machine.refuse(2, "table init u --capacity 0 --value-size 40 --local", "capacity is 1 to");
    machine.refuse(2, "table init u --capacity 5 --value-size 1MiB --local", "value size is 1 to");
    machine.refuse(6, "table get t/client.toml a --timeout 100ms", "cannot be reached");
    let servers = machine.start("table serve t", None);
    machine.refuse(2, "table serve t", "being served already");
    let values =
        |keys: &str| machine.json(&format!("table get t/client.toml {keys}"))["values"].take();

    machine.run("table put t/client.toml cafe\u{301} one");
    assert_eq!(machine.run("table get t/client.toml caf\u{e9}"), "one\n");
    assert_eq!(values("caf\u{e9} Café"), json!(["one", null]));
    machine.run("table delete t/client.toml café");
    machine.refuse(3, "table delete t/client.toml café", "no key");
    assert!(machine.expect(3, "table get t/client.toml café").stdout.is_empty());

    machine.write_random("bytes", 40);
    machine.write("key", "\u{feff}binary\r\n");
    machine.run("table put t/client.toml --key-file key --value-file bytes");
    assert_eq!(
        machine.expect(0, "table get t/client.toml --keys-file key --raw").stdout,
        machine.read("bytes")
    );
    machine.refuse(2, "table get t/client.toml binary --json", "--raw");
    machine.write_random("bytes", 41);
    machine.refuse(2, "table put t/client.toml long --value-file bytes", "at most 40");
    machine.refuse(2, "table get missing.toml a", "missing.toml");

    machine.write("a.tsv", "id\tn\nx\t1\ny\t2\n");
    machine.write("b.jsonl", "{\"id\": \"y\", \"n\": 3}\n{\"id\": \"z\", \"n\": 4}\n");
    machine.write("twice.csv", "id,n\nx,7\nq,8\nx,9\n");
    machine.write("long.csv", format!("id,n\nx,7\nq,{}\n", "8".repeat(40)));
    machine.write("crowd.csv", "id,n\nx,7\np,8\nq,9\n");
    machine.run("table load t/client.toml a.tsv");
    machine.run("table load t/client.toml b.jsonl");
    machine.refuse(2, "table load t/client.toml twice.csv", "line 4");
    machine.refuse(2, "table load t/client.toml long.csv", "line 3");
    machine.refuse(7, "table load t/client.toml crowd.csv", "do not fit");
    let row = |id: &str, n: &str| Value::from(json!({"id": id, "n": n}).to_string());
    assert_eq!(values("x y z q"), json!([row("x", "1"), row("y", "3"), row("z", "4"), null]));
    machine.run("table load t/client.toml crowd.csv --replace");
    assert_eq!(values("x y binary"), json!([row("x", "7"), null, null]));

    machine.run("table load t/client.toml twice.csv --on-duplicate last --replace");
    assert_eq!(values("x q"), json!([row("x", "9"), row("q", "8")]));
    machine.run("table load t/client.toml twice.csv --on-duplicate first");
    assert_eq!(values("x"), json!([row("x", "7")]));

    machine.write("entries", "key,value\na,\"two\nlines\"\nb,\n");
    machine.run("table put t/client.toml --entries-file entries");
    assert_eq!(values("a b"), json!(["two\nlines", ""]));
    machine.refuse(2, "table get t/client.toml a b", "has a line end");
    machine.refuse(3, "table delete t/client.toml a absent b", "no key \"absent\"");
    assert_eq!(values("a b"), json!([null, null]));
    machine.refuse(2, "table put t/client.toml  value", "the key is empty");

    assert_eq!(machine.json("table status t")["serving"], true);
    assert_eq!(servers.stop().0, Some(0));
    assert!(
        text(&machine.expect(6, "table status t --json").stdout).starts_with(r#"{"serving":false"#)
    );
    std::fs::remove_dir_all(machine.path("t/server-1")).unwrap();
    machine.run("table restore t/server-1");
    let _servers = machine.start("table serve t", None);
    assert_eq!(values("q"), json!([row("q", "8")]));
}

#[test]
fn a_full_table_refuses_only_new_keys_until_it_grows() {
    let trio = Trio::started(3, 8);
    let machine = &trio.machine;
    for key in ["a", "b", "c"] {
        machine.run(&format!("table put client {key} old"));
    }
    // What a request adds to a server's log, its counters and its stored bytes.
    let stored = || machine.json("table status s1")["servers"][0]["stored_bytes"].as_u64().unwrap();
    let trace = |code: i32, line: &str| {
        let gauges = || {
            wait_until("the last batch was confirmed", || {
                machine.read("s1/shares-0").rchunks(32).next().unwrap()[0] == 6
            });
            (stored(), trio.metric(1, "operations_total"), trio.log(1))
        };
        let before = gauges();
        machine.expect(code, line);
        let after = gauges();
        (after.0 - before.0, after.1 - before.1, after.2)
    };
    let usual = trace(0, "table get client a");
    assert_eq!(usual.1, 1.0);
    assert_eq!(trace(7, "table put client d new"), usual);
    assert_eq!(trace(0, "table put client a new"), usual);
    assert_eq!(trace(3, "table delete client d"), usual);

    machine.refuse(2, "table grow s0 --capacity 2", "cannot shrink");
    machine.run("table grow s0 --capacity 4");
    machine.run("table grow s1 --capacity 5");
    machine.refuse(7, "table put client d new", "full");
    machine.run("table grow s2 --capacity 5");
    wait_until("it grew", || trio.client("client").size().capacity == 4);
    machine.run("table put client d new");
    machine.refuse(7, "table put client e new", "full");
    assert_eq!(machine.run("table get client a b c d"), "new\nold\nold\nnew\n");
}
