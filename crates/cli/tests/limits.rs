//! Input past each stated limit is refused within 1 GiB of memory and 10 s of the processor.

mod common;

use common::table::Trio;
use common::{Machine, text};

#[track_caller]
fn refuses(machine: &Machine, line: &str, cause: &str) {
    let script = format!(
        "ulimit -d 1048576; ulimit -t 10; export VEILRAM_PASSWORD=p VEILRAM_STATE_DIR=state; \
         {} {line} 2>&1 || echo \"exit $?\"",
        env!("CARGO_BIN_EXE_veilram")
    );
    let said = machine.shell(&script);
    assert!(said.contains(cause) && said.ends_with("exit 2\n"), "{line:.80}: {said:.400}");
}

#[test]
fn of_a_vault_and_a_library() {
    let machine = Machine::new();
    machine.shell("truncate -s 1T huge; mkdir docs; echo a > docs/a");
    for (line, cause) in [
        ("vault init v --capacity 2TiB", "268435456"),
        ("vault init v --block-size 2MiB", "1 MiB"),
        ("vault init v --password-file /dev/zero", "64 KiB"),
        ("vault init v --capacity 1025GiB --layout levels", "268435456"),
        (&format!("vault put v docs {} --create", "n".repeat(256)), "255"),
        (&format!("vault ls v {}", "n/".repeat(2049)), "4096"),
        ("vault ls @huge", "huge"),
        ("library publish gateway docs --block-size 17MiB", "16 MiB"),
        ("library ls @address --identity huge", "huge"),
        (
            "bench library --entries 9 --entry-size 1MiB --accesses 1 --ram 1MiB --dir .",
            "needs --ram",
        ),
    ] {
        refuses(&machine, line, cause);
    }
}

#[test]
fn of_the_programs() {
    let machine = Machine::new();
    machine.shell("truncate -s 1T huge; echo 1 > one");
    machine.write("long-name", format!("from,to\na,{}\n", "n".repeat(1025)));
    machine.write(
        "many-names",
        format!("name,first\n{}", (0..4097).map(|n| format!("p{n},r{n}\n")).collect::<String>()),
    );
    machine.write("wide-circuit", "1 99999999999\n2 1 1\n1 1\n2 1 0 1 2 AND\n");
    machine.write("long-number", format!("v\n1{}\n", "0".repeat(24)));
    for (line, cause) in [
        ("search --sorted huge --queries one", "huge"),
        ("search --sorted one --queries one --bits 129", "128"),
        ("bfs --edges long-name --from a", "1024"),
        ("match --proposers many-names --reviewers many-names", "4096"),
        ("scrypt --input-file one --salt-file one -N 33554432 -r 1 -p 1 --length 1", "2^24"),
        ("scrypt --input-file /dev/zero --salt-file one -N 2 -r 1 -p 1 --length 1", "65536"),
        ("scrypt --input-file one --salt-file one -N 16777216 -r 512 -p 1 --length 1", "memory"),
        ("circuit wide-circuit --left 1 --right 1", "wires"),
        ("circuit huge --left 1 --right 1", "huge"),
        ("sum --table long-number --column v --picks one", "24 digits"),
    ] {
        refuses(&machine, &format!("mpc {line} --local"), cause);
    }
    refuses(&machine, "bench giga --entries 2147483649 --entry-size 8 --accesses 1", "2^31");
}

#[test]
fn of_memory() {
    let machine = Machine::new();
    machine.shell("seq 0 4 > picks; (echo c; yes 1 | head -n 3000000) > table");
    let script = format!(
        "ulimit -d 65536; {} mpc sum --local --column c --table table --picks picks 2>&1 || echo \"exit $?\"",
        env!("CARGO_BIN_EXE_veilram")
    );
    let said = machine.shell(&script);
    assert!(said.contains("of memory") && said.ends_with("exit 2\n"), "{said}");
}

#[test]
fn of_a_table() {
    let trio = Trio::started(10, 64);
    let machine = &trio.machine;
    machine.write("long-row", format!("k,v\na,{}\n", "v".repeat(9 << 20)));
    machine.write("wide-row", (0..70_000).map(|n| format!("c{n},")).collect::<String>());
    for (line, cause) in [
        ("init t --capacity 268435457 --value-size 1 --local", "268435456"),
        ("init t --capacity 1 --value-size 65KiB --local", "65536"),
        ("init t --capacity 268435456 --value-size 64KiB --local", "memory"),
        ("put client k --value-file /dev/zero", "value"),
        ("load client long-row", "8 MiB"),
        ("load client wide-row", "65536"),
    ] {
        refuses(machine, &format!("table {line}"), cause);
    }
    assert_eq!(text(&machine.expect(3, "table get client k").stdout), "");
}
