//! `veilram mpc`, `keygen` and the shared memories' `bench`, as users run them.

mod common;

use std::net::TcpListener;
use std::process::{Child, Output, Stdio};

use common::{Machine, text};
use serde_json::{Value, json};
use veilram_testkit::outside_vectors;

fn with_files() -> Machine {
    let machine = Machine::new();
    machine.write("sorted", "3\n5\n5\n18446744073709551615\n");
    machine.write("queries", "\u{feff}5\r\n4\r\n\r\n18446744073709551615\r\n");
    machine.write("edges", "from,to\na,b\nx,y\n");
    machine.write("more", "Links\n\nSource;Target\nc;b\n");
    machine.write("proposers", "name,first,second\nann,x,y\nbob,x,y\ncy,y\n");
    machine.write("reviewers", "name,first,second\nx,bob,ann\ny,ann\n");
    machine.write("empty", "");
    machine
}

/// Makes keys and a list of peers, and starts a process for each line.
fn start(machine: &Machine, parties: usize, lines: &[&str]) -> Vec<Child> {
    let listeners: Vec<_> =
        (0..parties).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
    let entry = |(party, listener): (usize, TcpListener)| {
        let _ = std::fs::remove_file(machine.path(format!("key{party}")));
        let (address, key) =
            (listener.local_addr().unwrap(), machine.run(&format!("keygen key{party}")));
        format!("[[party]]\naddress = \"{address}\"\npublic_key = \"{}\"\n", key.trim())
    };
    machine.write("peers.toml", listeners.into_iter().enumerate().map(entry).collect::<String>());
    let spawn = |(party, line)| {
        let mut command =
            machine.command(&format!("mpc {line} --peers peers.toml --identity key{party} --json"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    lines.iter().enumerate().map(spawn).collect()
}

fn apart(machine: &Machine, lines: &[&str]) -> Vec<Output> {
    start(machine, lines.len(), lines)
        .into_iter()
        .map(|child| child.wait_with_output().unwrap())
        .collect()
}

fn result(output: &Output) -> Value {
    assert!(output.status.success(), "{}", text(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["result"].take()
}

#[test]
fn each_program_runs_locally_and_as_separate_processes() {
    let machine = with_files();
    for (program, inputs, expected, receivers) in [
        ("search", ["--sorted sorted", "--queries queries"], json!([1, null, 3]), 1..2),
        (
            "bfs --from c --share-names",
            ["--edges edges", "--more-edges more"],
            json!({"a": 2, "b": 1, "c": 0, "x": null, "y": null}),
            0..2,
        ),
        (
            "match",
            ["--proposers proposers", "--reviewers reviewers"],
            json!({"ann": "y", "bob": "x", "cy": null}),
            0..2,
        ),
        (
            "scrypt -N 16 -r 1 -p 1 --length 4",
            ["--input-file empty", "--salt-file empty"],
            json!("77d65762"),
            0..1,
        ),
    ] {
        let line = format!("mpc {program} {} {} --local", inputs[0], inputs[1]);
        let (report, estimate) = (machine.json(&line), machine.json(&format!("{line} --estimate")));
        assert_eq!(
            (&report["result"], &report["stats"]["scheme"]),
            (&expected, &estimate["stats"]["scheme"])
        );
        assert!(
            ["bytes", "rounds", "and_gates"]
                .iter()
                .all(|field| report["stats"][field].as_u64() > Some(0))
        );
        let lines =
            [&format!("{program} {}", inputs[0]), &format!("{program} {}", inputs[1]), program];
        for parties in [2, 3] {
            for (party, output) in apart(&machine, &lines[..parties]).iter().enumerate() {
                assert_eq!(
                    &result(output),
                    if receivers.contains(&party) { &expected } else { &Value::Null }
                );
            }
        }
    }
    assert_eq!(
        machine.run("mpc match --proposers proposers --reviewers reviewers --local"),
        "ann\ty\nbob\tx\ncy\t-\n"
    );
}

#[test]
fn the_bristol_files_are_evaluated() {
    let Some(folder) = outside_vectors("bristol") else { return };
    let machine = Machine::new();
    machine.write("abc", format!("61626380{}18\r\n", "0".repeat(118)));
    let start = "6a09e667bb67ae853c6ef372a54ff53a510e527f9b05688c1f83d9ab5be0cd19";
    for (name, inputs, expected) in [
        ("adder64.txt", "--left ffffffffffffffff --right 0x2", "0000000000000001"),
        ("mult64.txt", "--left 100000001 --right FF", "000000ff000000ff"),
        (
            "aes_128.txt",
            "--left 000102030405060708090a0b0c0d0e0f --right 00112233445566778899aabbccddeeff",
            "69c4e0d86a7b0430d8cdb78070b4c55a",
        ),
        (
            "sha256.txt",
            &format!("--left-file abc --right {start}"),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
        ),
    ] {
        machine.write(name, std::fs::read(folder.join(name)).unwrap());
        for parties in [2, 3] {
            assert_eq!(
                machine.json(&format!("mpc circuit {name} {inputs} --local --parties {parties}"))["result"],
                json!([expected])
            );
        }
    }
    machine.refuse(
        2,
        "mpc circuit adder64.txt --left 10000000000000000 --right 1 --local",
        "--left does not fit",
    );
}

#[test]
fn bad_input_names_its_line_and_the_others_are_not_told_why() {
    let machine = with_files();
    machine.write("good", "1 3\n2 1 1\n1 1\n2 1 0 1 2 AND\n");
    for (content, own, other, cause) in [
        (
            "1\n77\n66\n",
            "search --sorted bad",
            "search --queries queries",
            "bad, line 3: 66 comes after 77",
        ),
        (
            "18446744073709551616\n",
            "search --sorted bad",
            "search --queries queries",
            "bad, line 1: 18446744073709551616 does not fit",
        ),
        (
            "name,1\nann,x\nann,y\n",
            "match --proposers bad",
            "match --reviewers reviewers",
            "bad, line 3: ann has a row already",
        ),
        (
            "name,1\nann,x\nbob,zed\n",
            "match --proposers bad",
            "match --reviewers reviewers",
            "bad, line 3: the other side has nobody named zed",
        ),
        (
            "1 3\n2 1 1\n1 1\n2 1 0 2 2 AND\n",
            "circuit bad --left 1",
            "circuit good --right 1",
            "bad, line 4: wire 2",
        ),
    ] {
        machine.write("bad", content);
        machine.refuse(
            2,
            &format!("mpc {own} {} --local", &other[other.find("--").unwrap()..]),
            cause,
        );
        let outputs = apart(&machine, &[own, other]);
        assert!(
            outputs[0].status.code() == Some(2) && text(&outputs[0].stderr).contains(cause),
            "{outputs:?}"
        );
        assert_eq!(outputs[1].status.code(), Some(1));
        assert_eq!(
            text(&outputs[1].stderr),
            "veilram: party 0 has called the run off (reported by party 0)\n"
        );
    }
    machine.refuse(2, "mpc bfs --edges edges --from nobody --local", "nobody");
    machine.refuse(2, "mpc bfs --edges edges --from a --local --scheme giga", "three parties");
    machine.refuse(2, "mpc bfs --edges edges --from a", "--local");
    machine.refuse(2, "mpc scrypt --input-file empty --salt-file empty -N 16777216 -r 512 -p 1 --length 4 --local", "of memory");
    machine.refuse(2, "keygen good", "exists");
}

#[test]
fn a_party_that_differs_is_missing_or_is_killed_is_named() {
    let machine = with_files();
    let named = |output: &Output, code| {
        assert!(
            output.status.code() == Some(code)
                && text(&output.stderr).contains("party 2 (127.0.0.1:"),
            "{output:?}"
        )
    };
    let lines = ["search --sorted sorted", "search --queries queries", "search --bits 32"];
    apart(&machine, &lines)[..2].iter().for_each(|output| named(output, 2));
    let lines = ["search --sorted sorted --timeout 1s", "search --queries queries --timeout 1s"];
    start(&machine, 3, &lines)
        .into_iter()
        .for_each(|child| named(&child.wait_with_output().unwrap(), 6));

    let long = "scrypt -N 4096 -r 8 -p 1 --length 4 --timeout 5s";
    let mut children = start(
        &machine,
        3,
        &[&format!("{long} --input-file empty"), &format!("{long} --salt-file empty"), long],
    );
    std::thread::sleep(std::time::Duration::from_secs(1));
    children[2].kill().unwrap();
    let outputs: Vec<_> =
        children.into_iter().map(|child| child.wait_with_output().unwrap()).collect();
    outputs[..2].iter().for_each(|output| named(output, 6));
}

#[test]
fn every_shared_memory_is_benchmarked_with_right_answers() {
    let machine = Machine::new();
    for scheme in [
        "giga",
        "dpf --dependent",
        "dpf --batch 7 --empty",
        "auto --parties 3 --dependent",
        "giga --prf aes --batch 7 --empty",
        "sqrt --rtt 0.1ms --bandwidth 1Gbit",
        "circuit --empty",
        "scan",
        "scan --parties 3",
    ] {
        let report =
            machine.json(&format!("bench {scheme} --entries 50 --entry-size 9 --accesses 40"));
        assert!(
            report["wrong_answers"] == 0 && report["bytes_per_access"].as_f64() > Some(0.0),
            "{report}"
        );
    }
    machine.refuse(
        2,
        "bench giga --entries 2000000000 --entry-size 1KiB --accesses 1",
        "of memory",
    );
    machine.refuse(2, "bench giga --entries 2 --entry-size 1MiB --accesses 1", "64 KiB");
}

fn sum(machine: &Machine, flags: &str) -> Value {
    machine.json(&format!("mpc sum --table table.csv --picks picks --local {flags}"))["result"]
        .take()
}

#[test]
fn a_sum_over_a_real_table_agrees_with_a_plain_one() {
    let Some(path) = outside_vectors("country-codes.csv") else { return };
    let (machine, mut table) = (Machine::new(), csv::Reader::from_path(&path).unwrap());
    machine.copy(&path, "table.csv");
    let column = table.headers().unwrap().iter().position(|name| name == "M49").unwrap();
    let cells: Vec<u64> =
        table.records().map(|row| row.unwrap()[column].parse().unwrap_or(0)).collect();
    let picks: Vec<_> = (0..cells.len()).rev().step_by(2).collect();
    machine.write("picks", picks.iter().map(|pick| format!("{pick}\n")).collect::<String>());
    let expected = json!(picks.iter().map(|&pick| cells[pick]).sum::<u64>());
    assert_eq!(sum(&machine, "--column M49"), expected);
    let outputs =
        apart(&machine, &["sum --table table.csv --column M49", "sum --picks picks", "sum"]);
    assert_eq!(
        outputs.iter().map(result).collect::<Vec<_>>(),
        [Value::Null, expected, Value::Null]
    );
}

#[test]
fn a_sum_is_exact_and_its_faults_are_named() {
    let (machine, line) = (
        Machine::new(),
        "mpc sum --table table.csv --picks picks --local --column v --min-picks 3",
    );
    machine.write("picks", "0\n2\n1\n");
    for (table, expected) in [
        ("k,v\na,0.1\nb,0.2\nc,\n", "0.3"),
        ("Accounts\n\nk; V \na;1.234\nb;-1.000,25\n\nc;1\n", "234.75"),
        (
            "v\n999999999999999999999999\n999999999999999999999999\n-1e-24\n",
            "1999999999999999999999997.999999999999999999999999",
        ),
    ] {
        machine.write("table.csv", table);
        assert_eq!(machine.run(line).trim(), expected);
        assert!(
            machine
                .run(&format!("{line} --json"))
                .starts_with(&format!("{{\"result\":{expected},"))
        );
    }
    for (table, cause) in [
        ("k;v\na;1.234\nb;1\nc;1\n", "line 2: \"1.234\" is ambiguous"),
        ("k,v\na,1.5\nb,\"1,5\"\nc,1\n", "line 3: \"1,5\" is not a number"),
        ("k,v\na,1\nb,n/a\nc,1\n", "line 3"),
        ("v\n1.234\n1\n1\n", "is ambiguous"),
        ("{\"v\":1.234}\n{\"v\":\"1,5\"}\n", "need a decimal point"),
        ("k,w\na,1\n", "there is no column"),
        ("k,v\na,1\nb,2\n", "row 2 was picked"),
    ] {
        machine.write("table.csv", table);
        machine.refuse(2, line, cause);
    }
    let outputs = apart(
        &machine,
        &[
            "sum --table table.csv --column v --min-picks 1",
            "sum --picks picks --min-picks 1",
            "sum",
        ],
    );
    assert_eq!(
        outputs.iter().map(|output| output.status.code().unwrap()).collect::<Vec<_>>(),
        [1, 2, 1]
    );
    machine.write("table.csv", "k;v\na;1.234\nb;1\nc;1\n");
    assert_eq!(sum(&machine, "--column v --decimal comma --min-picks 3"), 1236);
    machine.refuse(2, &format!("{line} --parties 2"), "three parties");
    let report = machine.json("bench socs --entries 100 --entry-size 5 --accesses 1000 --batch 64");
    assert_eq!(
        (&report["wrong_answers"], &report["rounds_per_access"]),
        (&json!(0), &json!(0.032))
    );
}

#[test]
fn a_sum_protects_single_rows() {
    let machine = Machine::new();
    machine.write("table", format!("v\n{}", "7\n".repeat(3000)));
    machine.write("many", (0..3000).map(|row| format!("{row}\n")).collect::<String>());
    machine.write("one", "3\n");
    machine.write("repeats", "0\n1\n2\n3\n4\n3\n");
    let line = "mpc sum --local --table table --column v --picks";
    assert_eq!(machine.run(&format!("{line} many")), "21000\n");
    machine.refuse(2, &format!("{line} repeats"), "row 3 is picked twice");
    machine.refuse(2, &format!("{line} one"), "fewer than 5");
    let (owner, chooser) = ("sum --table table --column v", "sum --picks one");
    let [lenient_owner, lenient_chooser] =
        [owner, chooser].map(|line| format!("{line} --min-picks 1"));
    for lines in [[owner, &lenient_chooser, "sum"], [&lenient_owner, chooser, "sum"]] {
        assert_eq!(apart(&machine, &lines)[1].status.code(), Some(2));
    }
    assert_eq!(result(&apart(&machine, &[&lenient_owner, &lenient_chooser, "sum"])[1]), 7);
}

#[test]
fn bfs_takes_no_column_and_no_vertex_on_a_guess() {
    let machine = Machine::new();
    machine.write("payments", "account_no,payer,payee\n7,Anna,Bob\n");
    let line = "mpc bfs --local --edges payments --from Anna";
    machine.refuse(2, line, "--columns");
    assert_eq!(machine.run(&format!("{line} --columns payer,payee")), "Anna\t0\nBob\t1\n");
    machine.write("ours", "from,to\n1,2\n");
    machine.write("theirs", "from,to\n2.0,3\n");
    let line = "mpc bfs --local --edges ours --more-edges theirs --from 1";
    machine.refuse(2, line, "2 and 2.0 may be one vertex");
    assert!(machine.run(&format!("{line} --exact-names")).ends_with("3\t-\n"));
}

#[test]
fn bfs_tells_each_party_of_its_own_vertices_alone() {
    let machine = with_files();
    for (options, hops_of_a) in [("", json!(2)), ("--max-hops 1 ", json!(null))] {
        let lines = ["--edges edges", "--more-edges more", "--parties 3"]
            .map(|own| format!("bfs --from c {options}{own}"));
        let results: Vec<_> =
            apart(&machine, &lines.each_ref().map(String::as_str)).iter().map(result).collect();
        assert_eq!(
            results,
            [
                json!({"a": hops_of_a, "b": 1, "x": null, "y": null}),
                json!({"b": 1, "c": 0}),
                json!(null)
            ]
        );
    }
    machine.write("more", "from,to\nc,2.0\n");
    let outputs =
        apart(&machine, &["bfs --from c --edges edges", "bfs --from c --more-edges more"]);
    assert!(text(&outputs[1].stderr).contains("--exact-names") && !outputs[0].status.success());
}

#[test]
fn a_join_gives_totals_by_group_and_no_small_group() {
    let machine = Machine::new();
    machine.write(
        "staff",
        "Staff 2026\n\nE-Mail;Region\na@x;Süd\n B@x ;Su\u{308}d\nc@x;north\nd@x;SÜD\n;Süd\ne@x;\n",
    );
    machine.write("pay", "pay,email\n-1.5,a@x\n10.25,b@x\nNA,d@x\n7,c@x\n100,\n3,e@x\n9,z@x\n");
    let query = "join --group-by region --sum pay --median pay --mean pay --fold-case";
    let (left, right) = ("--left staff --on e-mail", "--right pay --right-on email");
    let expected = json!([{"region": "Süd", "count": 3, "sum_pay": "8.75", "mean_pay": "4.37500000", "median_pay": "4.375"}]);
    let lines = [left, right, "--parties 3"].map(|own| format!("{query} --min-count 2 {own}"));
    for parties in [2, 3] {
        let outputs = apart(&machine, &lines.each_ref().map(String::as_str)[..parties]);
        let results: Vec<_> = outputs.iter().map(result).collect();
        assert_eq!(results, [expected.clone(), expected.clone(), json!(null)][..parties]);
    }
    let local = format!("mpc {query} {left} {right} --local");
    assert_eq!(machine.json(&local)["result"], json!([]));
    assert!(machine.run(&format!("{local} --min-count 3")).ends_with("\nSüd\t3\t-\t-\t-\n"));
    let outputs = apart(&machine, &[&lines[0], &format!("{query} {right}")]);
    assert!(
        outputs
            .iter()
            .all(|output| text(&output.stderr).contains("the same program and parameters"))
    );

    machine.write("pay.jsonl", "{\"email\": \"a@x\"}\n{\"email\": \"c@x\", \"pay\": 2.50}\n");
    let all = "mpc join --local --left staff --on e-mail --right-on email --sum pay --min-count 1 --right";
    assert_eq!(machine.run(&format!("{all} pay.jsonl")), "count\tsum_pay\n2\t2.50\n");
    // Five rows of one person are one person's data.
    machine.write("pay", format!("email,pay\n{}c@x,\n", "a@x,1\n".repeat(5)));
    let few = all.replace("count 1", "count 2");
    assert_eq!(machine.run(&format!("{few} pay")), "count\tsum_pay\n6\t-\n");
    assert_eq!(
        machine.run(&format!("{} pay", all.replace(" --min-count 1", ""))),
        "count\tsum_pay\n"
    );
    machine.write("staff", "e-mail\na@x\na@x\n");
    for (content, cause) in [
        ("email,pay\na@x,1\na@x,2\n", "comes twice"),
        ("email,wage\na@x,1\n", "neither table has a column \"pay\""),
        ("email,pay\na@x,1\nb@x,much\n", "line 3"),
        ("email,pay\nNA,1\n", "--missing NA"),
        ("email,pay\n17.0,1\n", "--exact-keys"),
    ] {
        machine.write("pay", content);
        machine.refuse(2, &format!("{all} pay"), cause);
    }
    machine.write("staff", "email,region\na@x,north\nb@x,North\n");
    machine.write("pay", "email\na@x\nb@x\n");
    let by_region = "mpc join --local --left staff --right pay --on email --group-by region";
    machine.refuse(2, by_region, "differ only in letter case");
}
