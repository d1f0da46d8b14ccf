//! Clients of the table that may not do what they try, or do it badly.

mod common;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Child;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use common::table::Trio;
use common::text;
use sha2::{Digest, Sha256};
use veilram_table::Client;

/// A put into a table of 4-byte values, as `docs/table-api.md` has it.
fn put(key: &str, value: &[u8; 4]) -> Vec<u8> {
    let mut hash = Sha256::digest(format!("veilram table key 1\0{key}"))[..16].to_vec();
    hash[15] &= 0x7f;
    [&hash[..], value, &[4, 0, 0, 0xc0]].concat()
}

/// Starts to send server `me` its part. Server 0's is the whole.
fn send(trio: &Trio, me: usize, token: &str, [id, attempt]: [u8; 2], operations: &[u8]) -> Child {
    let part = operations.iter().map(|&byte| if me == 0 { byte } else { 0 });
    let name = format!("part-{id}-{attempt}-{me}");
    trio.machine
        .write(&name, [id; 16].into_iter().chain([attempt; 16]).chain(part).collect::<Vec<_>>());
    trio.curl(me, token, "/v1/requests")
        .args(["--data-binary", &format!("@{name}")])
        .spawn()
        .unwrap()
}

fn status(request: Child) -> u16 {
    text(&request.wait_with_output().unwrap().stdout).rsplit('\n').next().unwrap().parse().unwrap()
}

fn send_all(trio: &Trio, client: &str, names: [u8; 2], operations: &[u8]) -> [u16; 3] {
    [0, 1, 2].map(|me| send(trio, me, &trio.token(client, me), names, operations)).map(status)
}

#[test]
fn only_a_valid_token_that_may_write_changes_anything() {
    let trio = Trio::started(10, 4);
    let machine = &trio.machine;
    assert_eq!(send_all(&trio, "client", [1, 1], &put("k", b"mine")), [200; 3]);
    for token in ["", "guess"] {
        assert_eq!(
            [0, 1, 2].map(|me| send(&trio, me, token, [2, 2], &put("k", b"evil"))).map(status),
            [401; 3]
        );
    }

    trio.allow("reader", "--read-only");
    trio.allow("reader", "");
    assert_eq!(status(trio.curl(0, "", "/metrics").spawn().unwrap()), 401);
    machine.write("rows", "k\n1\n");
    for line in ["put reader k evil", "delete reader k", "load reader rows --replace"] {
        machine.refuse(4, &format!("table {line}"), "read-only");
    }
    assert_eq!(send_all(&trio, "reader", [3, 3], &put("k", b"evil")), [200; 3]);
    let mut load = trio.curl(0, &trio.token("reader", 0), &format!("/v1/loads/{}", "0".repeat(32)));
    assert_eq!(status(load.args(["--data", "x"]).spawn().unwrap()), 403);

    // One operator's word is enough.
    trio.allow("other", "");
    let (writing, reading) =
        (trio.token("other", 2), machine.run("table allow s2 other --read-only"));
    machine.refuse(4, "table put other k evil", "revoked");
    machine.write("new", reading);
    machine.write("other", text(&machine.read("other")).replace(&writing, &trio.token("new", 0)));
    machine.refuse(4, "table put other k evil", "read-only");
    assert_eq!(machine.run("table get other k"), "mine\n");
    machine.run("table revoke s1 other");
    machine.refuse(4, "table get other k", "revoked");
    machine.refuse(3, "table revoke s1 other", "no client");

    let stranger = machine.run("keygen stranger");
    let file = text(&machine.read("client"));
    let pinned = file.lines().find_map(|line| line.strip_prefix("public_key = ")).unwrap();
    machine.write("misled", file.replace(pinned.trim_matches('"'), stranger.trim()));
    machine.refuse(4, "table put misled k evil", "another key");
    assert_eq!(machine.run("table get reader k"), "mine\n");
}

#[test]
fn a_part_that_waits_is_refused_once_its_token_is_revoked() {
    let trio = Trio::started(10, 4);
    trio.allow("gone", "");
    let send = |me| send(&trio, me, &trio.token("gone", me), [1, 1], &put("k", b"late"));
    let first = send(0);
    std::thread::sleep(std::time::Duration::from_millis(300));
    trio.machine.run("table revoke s0 gone");
    assert_eq!([first, send(1), send(2)].map(status), [401, 504, 504]);
    assert_eq!(trio.client("client").get("k").unwrap(), None);
}

#[test]
fn a_retry_takes_effect_once_across_restarts_too() {
    let mut trio = Trio::started(10, 4);
    assert_eq!(send_all(&trio, "client", [1, 1], &put("k", b"once")), [200; 3]);
    assert_eq!(trio.machine.run("table get client k"), "once\n");
    trio.machine.run("table put client k next");
    for attempt in 2..5 {
        assert_eq!(send_all(&trio, "client", [1, attempt], &put("k", b"once")), [200; 3]);
        assert_eq!(trio.machine.run("table get client k"), "next\n");
        if attempt == 3 {
            // A load makes a snapshot, which has to remember the request too.
            trio.machine.write("header", "key\n");
            trio.machine.run("table load client header");
        }
        (0..3).for_each(|me| trio.kill(me));
        trio.start_all();
    }
}

#[test]
fn parts_that_are_missing_rubbish_or_huge_hold_up_nobody() {
    let trio = Trio::started(10, 4);
    let (client, token) = (trio.client("client"), |me| trio.token("client", me));
    let subsets: [&[usize]; 6] = [&[0], &[1], &[2], &[0, 1], &[0, 2], &[1, 2]];
    let parts =
        (10..).zip(subsets).flat_map(|(id, servers)| servers.iter().map(move |&me| (id, me)));
    let mut waiting: Vec<_> =
        parts.map(|(id, me)| send(&trio, me, &token(me), [id, id], &put("k", b"half"))).collect();
    let mut sockets: Vec<_> = (0..60)
        .map(|at| {
            TcpStream::connect(("127.0.0.1", trio.first_port + [0, 1, 3, 4, 5][at % 5])).unwrap()
        })
        .collect();
    sockets[..30].iter_mut().for_each(|socket| socket.write_all(b"\x16\x03\x01 rubbish").unwrap());

    for round in 0..20u8 {
        client.put("own", &[round]).unwrap();
        assert_eq!(client.get("own").unwrap(), Some(vec![round]));
    }
    assert!(waiting.iter_mut().all(|request| request.try_wait().unwrap().is_none()));

    assert_eq!(send_all(&trio, "client", [20, 20], &[7; 23]), [400; 3]);
    assert_eq!(send_all(&trio, "client", [21, 21], &[0xff; 24 * 256]), [200; 3]);
    assert_eq!(send_all(&trio, "client", [22, 22], &vec![7; 24 << 20]), [413; 3]);
    let unequal = [0, 1, 2]
        .map(|me| send(&trio, me, &token(me), [23, 23], &put("k", b"half").repeat(1 + me)));
    assert_eq!(unequal.map(status), [400; 3]);
    for (path, expected) in
        [("/healthz", 200), ("/", 404), ("/v1/requests", 405), ("/v1/table", 200)]
    {
        assert_eq!(status(trio.curl(0, &token(0), path).spawn().unwrap()), expected, "{path}");
    }

    assert_eq!(waiting.into_iter().map(status).collect::<Vec<_>>(), [504; 9]);
    assert_eq!(client.get_many(&["k", "own"]).unwrap(), [None, Some(vec![19])]);
    assert!((0..3).all(|me| trio.log(me).lines().count() == 1));
}

#[test]
fn a_client_beyond_its_rate_waits_alone() {
    let mut trio = Trio::new(10, 4);
    trio.flags = "--rate-limit 1".into();
    trio.allow("greedy", "");
    trio.start_all();
    assert_eq!(send_all(&trio, "greedy", [1, 1], &put("k", b"many").repeat(256)), [200; 3]);
    assert_eq!(send_all(&trio, "greedy", [2, 2], &put("k", b"more")), [429; 3]);
    assert_eq!(trio.machine.run("table get client k"), "many\n");
}

#[test]
fn a_silent_server_is_named() {
    let trio = Trio::started(10, 4);
    trio.signal(2, rustix::process::Signal::STOP);
    trio.machine.refuse(
        6,
        "table get client k --timeout 200ms",
        &format!(":{} is silent", trio.first_port + 5),
    );
}

#[test]
fn an_id_is_no_retry_for_another_client_and_attempts_do_not_mix() {
    let trio = Trio::started(10, 4);
    trio.allow("other", "");
    for (client, value) in [("client", b"1111"), ("other", b"2222")] {
        assert_eq!(send_all(&trio, client, [1, value[0]], &put("k", value)), [200; 3]);
    }
    let mixed = [(0, 1), (1, 2), (2, 2)].map(|(me, attempt)| {
        send(&trio, me, &trio.token("client", me), [2, attempt], &put("k", b"3333"))
    });
    assert_eq!(mixed.map(status), [504; 3]);
    assert_eq!(trio.machine.run("table get client k"), "2222\n");
}

#[test]
fn every_bit_of_each_part_of_an_answer_is_drawn_afresh() {
    let trio = Trio::started(10, 4);
    let mut seen = [[0u64; 2]; 3];
    for attempt in 0..40 {
        let ask = |me| send(&trio, me, &trio.token("client", me), [1, attempt], &put("k", b"same"));
        for ([ones, zeros], request) in seen.iter_mut().zip([0, 1, 2].map(ask)) {
            let answer = request.wait_with_output().unwrap().stdout;
            let part =
                u64::from_le_bytes(answer.strip_suffix(b"\n200").unwrap().try_into().unwrap());
            (*ones, *zeros) = (*ones | part, *zeros | !part);
        }
    }
    assert_eq!(seen, [[!0; 2]; 3]);
}

#[test]
fn a_retry_that_the_servers_may_have_forgotten_is_refused() {
    let mut trio = Trio::started(10, 4);
    trio.stop_all();
    // The second record of a new table's file counts the forgotten operations.
    for me in 0..3 {
        let name = format!("s{me}/shares-0");
        let mut file = trio.machine.read(&name);
        file[120..128].copy_from_slice(&(5u64 << 16).to_le_bytes());
        let check = veilram_crypto::checksum(&file[104..144]);
        file[144..160].copy_from_slice(&check[..16]);
        trio.machine.write(name, file);
    }
    trio.start_all();
    let send_since = |since: u64, id: u8| {
        let parts = [0, 1, 2].map(|me| {
            let part =
                put("k", &[b'0' + id; 4]).into_iter().map(|byte| if me == 0 { byte } else { 0 });
            trio.machine
                .write(format!("part{me}"), Vec::from_iter([id; 32].into_iter().chain(part)));
            let mut curl = trio.curl(me, &trio.token("client", me), "/v1/requests");
            curl.args(["--header", &format!("Veilram-Since: {since}")]);
            curl.args(["--data-binary", &format!("@part{me}")]).spawn().unwrap()
        });
        parts.map(status)
    };
    assert_eq!(send_since(5 << 16, 1), [200; 3]);
    assert_eq!(send_since((5 << 16) - 1, 2), [409; 3]);
    assert_eq!(trio.machine.run("table get client k"), "1111\n");
}

#[test]
fn loads_past_the_limit_are_told_why() {
    let trio = Trio::started(50_000, 4);
    let client = trio.client("client");
    let staged = |_| {
        let mut load = client.load(Default::default()).unwrap();
        (0..45_000).for_each(|row| load.add(row, &*row.to_string(), b"").unwrap());
        load
    };
    let outcomes = [0; 3].map(staged).map(|load| load.finish(true));
    let refusals: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert!(
        refusals.len() == 1 && refusals[0].to_string().contains("too many loads"),
        "{refusals:?}"
    );
}

#[test]
fn a_connection_that_was_dropped_without_a_word_is_given_up() {
    let trio = Trio::started(10, 4);
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let (real, stand_in) =
        (format!("127.0.0.1:{}", trio.first_port + 3), proxy.local_addr().unwrap());
    trio.machine
        .write("behind", text(&trio.machine.read("client")).replace(&real, &stand_in.to_string()));
    // Connections with a number below this one carry nothing more, and stay open.
    static FIRST_ALIVE: AtomicUsize = AtomicUsize::new(0);
    static MADE: AtomicUsize = AtomicUsize::new(0);
    std::thread::spawn(move || {
        for near in proxy.incoming().flatten() {
            let (far, number) = (TcpStream::connect(&real).unwrap(), MADE.fetch_add(1, SeqCst));
            for (mut from, mut to) in
                [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)]
            {
                std::thread::spawn(move || {
                    let mut bytes = [0; 4096];
                    while let Ok(count @ 1..) = from.read(&mut bytes) {
                        if number >= FIRST_ALIVE.load(SeqCst) {
                            let _ = to.write_all(&bytes[..count]);
                        }
                    }
                });
            }
        }
    });
    let client = Client::connect(&trio.machine.path("behind"), Duration::from_secs(2)).unwrap();
    FIRST_ALIVE.store(MADE.load(SeqCst), SeqCst);
    client.put("k", b"back").unwrap();
    // One that waits on would look at the server's health again and again.
    assert!(MADE.load(SeqCst) - FIRST_ALIVE.load(SeqCst) <= 4);
}
