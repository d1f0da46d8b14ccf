//! The gateway's stated limits: its connections, and the memory that they take.

mod common;

use std::time::Duration;

use common::Machine;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use veilram_error::ErrorKind;
use veilram_library::Reader;
use veilram_tls::Identity;

const RAM_KIB: u64 = 8 << 10;
const BLOCK_KIB: u64 = 64;
/// What the manual gives for each connection, beside its block.
const CONNECTION_KIB: u64 = 640;

fn peak_kib(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

#[test]
fn every_connection_within_the_limits_is_served_and_the_next_is_told_why_not() {
    let limit = getrlimit(Resource::Nofile);
    if limit.maximum.is_some_and(|most| most < 4096) {
        return veilram_testkit::skip("4,096 file descriptors");
    }
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let machine = Machine::new();
    machine.write_random("docs/file", 60_000);
    machine.run("library publish gateway docs");
    for reader in 0..5 {
        let key = machine.run(&format!("keygen {reader}"));
        machine.run(&format!("library allow gateway {}", key.trim()));
    }
    let gateway = machine.start(
        &format!(
            "library serve gateway --listen 127.0.0.1:0 --address-file address --ram {RAM_KIB}KiB"
        ),
        None,
    );
    let at_start = peak_kib(gateway.pid());
    let connect = |reader: u32| {
        let identity = Identity::load(&machine.path(reader.to_string()))?;
        let address = format!("@{}", machine.path("address").display());
        Reader::connect(&address, identity, Duration::from_secs(120))
    };
    let refusal = |reader| {
        let error = connect(reader).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Unreachable);
        error.to_string()
    };

    let mut readers: Vec<_> = (0..256).map(|_| connect(0).unwrap()).collect();
    assert!(refusal(0).contains("256 connections"));
    // The refused connection holds a place until the gateway has ended it.
    common::table::wait_until("all places are taken", || {
        while let Ok(reader) = connect(readers.len() as u32 / 256) {
            readers.push(reader);
        }
        readers.len() >= 1024
    });
    assert_eq!(readers.len(), 1024);
    assert!(refusal(4).contains("1024 connections"));

    let content = machine.read("docs/file");
    for reader in &mut readers {
        assert!(reader.read("file", &mut |_, _| Ok(())).unwrap() == content);
    }
    let grown = peak_kib(gateway.pid()) - at_start;
    println!("{grown} KiB");
    assert!(grown <= RAM_KIB + 1024 * (BLOCK_KIB + CONNECTION_KIB), "{grown} KiB");
}
