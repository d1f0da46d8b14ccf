//! The files of `shared/inputs`, with the results that its README asks for.

mod common;

use common::Machine;
use common::table::Trio;
use serde_json::json;

fn has_inputs(machine: &Machine) -> bool {
    veilram_testkit::outside_vectors("../inputs").map(|folder| machine.copy(folder, "in")).is_some()
}

#[test]
fn sums_and_graphs() {
    let machine = Machine::new();
    if !has_inputs(&machine) {
        return;
    }
    machine.write("two", "2\n");
    machine.write("ends", "0\n3\n");
    let sum = |file, picks| {
        format!("mpc sum --local --min-picks 1 --column amount --table in/{file} --picks {picks}")
    };
    for (file, picks, total) in [
        ("amounts-currency.csv", "two", "1200"),
        ("amounts.csv.gz", "ends", "1193.4"),
        ("amounts.xlsx", "ends", "1193.4"),
        ("amounts-empty-row.csv", "two", "20"),
    ] {
        assert_eq!(machine.run(&sum(file, picks)).trim(), total, "{file}");
    }
    machine.refuse(2, &sum("amounts-hash-row.csv", "two"), "comment");
    let bfs = |rest| format!("mpc bfs --local --edges in/{rest}");
    machine.refuse(2, &bfs("edges-float-ids.csv --from 1"), "2.0");
    machine.refuse(2, &bfs("payments-date-first.csv --from Anna"), "--columns");
    machine.write("in/edges.json", r#"[{"to": "b", "from": "a"}, {"from": "b", "to": "c"}]"#);
    for (rest, hops) in [
        (
            "payments-date-first.csv --from Anna --columns payer,payee",
            json!({"Anna": 0, "Bob": 1, "Carla": 2, "Dave": 3}),
        ),
        ("payments-to-first.csv --directed --from Anna", json!({"Anna": 0, "Bob": 1, "Carla": 2})),
        ("edges-networkx.txt --from a --no-header", json!({"a": 0, "b": 1, "c": 2})),
        ("edges.json --directed --from a", json!({"a": 0, "b": 1, "c": 2})),
    ] {
        assert_eq!(machine.json(&bfs(rest))["result"], hops, "{rest}");
    }
}

#[test]
fn loads() {
    let trio = Trio::started(10, 128);
    if !has_inputs(&trio.machine) {
        return;
    }
    for (rest, rows, key) in [
        ("block-pandas-index.csv", 3, "bob@y.org"),
        ("blocklist-domains.txt --no-header", 2, "evil.com"),
        ("block-duplicate.csv --on-duplicate last", 1, "anna@x.org"),
        ("block-array.json", 3, "carla@z.org"),
        ("block-cp1251.csv --encoding windows-1251", 1, "Иван"),
    ] {
        assert_eq!(
            trio.machine.json(&format!("table load client --replace in/{rest}"))["rows"],
            rows,
            "{rest}"
        );
        assert!(trio.machine.run(&format!("table get client {key}")).contains(key));
    }
}

#[test]
fn each_of_two_files_has_its_own_encoding() {
    let machine = Machine::new();
    machine.write("left", "name,city\nAnn,Zürich\nZoë,Zürich\n");
    machine.write("right", b"name,pay\nAnn,1\nZo\xeb,20\n");
    let join = "mpc join --local --left left --right right --on name --group-by city --sum pay";
    machine.refuse(2, &format!("{join} --encoding windows-1252"), "encodings of both files");
    let join = format!("{join} --encoding utf-8,windows-1252");
    assert!(machine.run(&format!("{join} --min-count 1")).ends_with("Zürich\t2\t21\n"));
    let remarks = common::text(&machine.expect(0, &join).stderr);
    assert_eq!(remarks.matches("no group has 5 or more").count(), 1);
    let line = "mpc match --local --proposers left --reviewers right --encoding windows-1252";
    machine.refuse(2, line, "encodings of both files");
}

#[test]
fn an_export_is_neither_loaded_nor_named_as_something_else() {
    let trio = Trio::started(10, 128);
    let machine = &trio.machine;
    machine.write("all.jsonl", r#"{"key":"visits","value":"4"}"#);
    machine.refuse(2, "table load client all.jsonl", "--exported");
    machine.expect(3, "table get client visits");
    machine.run("table load client all.jsonl --key-column key");
    machine.write("pairs.csv", "key,value\nvisits,4\n");
    machine.run("table load client pairs.csv");
    machine.refuse(2, "table export client All.CSV", "JSON Lines");
}
