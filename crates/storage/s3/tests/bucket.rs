//! The store against a real SeaweedFS, also through a proxy that misbehaves.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use veilram_error::{ErrorKind, Result};
use veilram_s3::BucketStore;
use veilram_store::{BlobStore, LogStore};
use veilram_testkit::Seaweed;
use veilram_testkit::store::{conforms, read};

const PATIENT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
enum Trick {
    Pass,
    Answer(&'static str),
    /// Passes the request on, and hangs up in place of the answer.
    LoseAnswer,
}

/// Serves one request a connection. `choose` sees its number and its head.
fn proxy(target: u16, choose: fn(u32, &str) -> Trick) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let count = Arc::new(AtomicU32::new(0));
    let relay = move |client: TcpStream| -> std::io::Result<()> {
        let mut client = BufReader::new(client);
        let mut head = String::new();
        while client.read_line(&mut head)? > 2 {}
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        client.read_exact(&mut body)?;
        let trick = choose(count.fetch_add(1, SeqCst), &head);
        if let Trick::Answer(status) = trick {
            let headers = "etag: \"1\"\r\ncontent-length: 0\r\nconnection: close";
            return write!(client.get_mut(), "HTTP/1.1 {status}\r\n{headers}\r\n\r\n");
        }
        let mut server = TcpStream::connect(("127.0.0.1", target))?;
        let mut answer = Vec::new();
        write!(server, "{}\r\nconnection: close\r\n\r\n", head.trim_end())?;
        server.write_all(&body)?;
        server.read_to_end(&mut answer)?;
        client.get_mut().write_all(if let Trick::Pass = trick { &answer } else { &[] })
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let relay = relay.clone();
            std::thread::spawn(move || relay(client));
        }
    });
    port
}

fn store(server: &Seaweed, port: u16, prefix: &str, timeout: Duration) -> BucketStore {
    let mut variables: HashMap<_, _> = server.environment().into_iter().collect();
    variables.insert("AWS_ENDPOINT_URL".into(), format!("http://127.0.0.1:{port}"));
    BucketStore::new(&format!("s3://tests/{prefix}"), variables, timeout).unwrap()
}

fn kind<T>(outcome: Result<T>) -> ErrorKind {
    outcome.err().unwrap().kind()
}

fn listings_go_past_one_page(store: &BucketStore) {
    let names: Vec<String> = (0..1100).map(|number| format!("{number:04}")).collect();
    std::thread::scope(|scope| {
        for part in names.chunks(100) {
            scope.spawn(move || {
                for name in part {
                    store.put(&format!("many/{name}"), b"").unwrap();
                    assert!(store.append("log/long", name.parse().unwrap(), b"x").unwrap());
                }
            });
        }
    });
    assert_eq!(store.list("many").unwrap(), names);
    // Buckets of earlier releases have their pieces under these names.
    for piece in ["log/long", "pieces/log/long/0000000000001099"] {
        assert_eq!(store.get(piece, 9).unwrap().unwrap(), b"x");
    }
    assert_eq!(store.tail("log/long", 0, 9999).unwrap().unwrap(), [b'x'; 1100]);
    ["many", "log/long"].iter().for_each(|name| store.delete(name).unwrap());
    assert!(store.list("many").unwrap().is_empty() && store.list("log").unwrap().is_empty());
}

fn a_race_has_one_winner(store: &BucketStore) {
    let winners = |attempt: &(dyn Fn(u8) -> Result<bool> + Sync)| {
        std::thread::scope(|scope| {
            let racers: Vec<_> = (0..3).map(|racer| scope.spawn(move || attempt(racer))).collect();
            racers.into_iter().filter_map(|r| r.join().unwrap().unwrap().then_some(())).count()
        })
    };
    // Few, since SeaweedFS is slow to answer a race.
    for round in 0..3 {
        let before = store.get("root", 9).unwrap();
        assert_eq!(winners(&|racer| store.swap("root", before.as_deref(), &[round, racer])), 1);
        assert_eq!(winners(&|racer| store.append("log/raced", round.into(), &[racer])), 1);
    }
}

fn faults_are_retried_or_named(server: &Seaweed) {
    let flaky = proxy(server.port, |number, _| {
        [Trick::Answer("503 Slow Down"), Trick::LoseAnswer, Trick::Pass][number as usize % 3]
    });
    let flaky = store(server, flaky, "flaky", PATIENT);
    flaky.put("a/b", b"0123").unwrap();
    assert_eq!(read(&flaky, "a/b", 1, 2).unwrap(), b"12");
    // Either answer is right, since the try whose answer was lost may have won.
    flaky.append("log/0", 0, b"once").unwrap();
    assert_eq!(flaky.tail("log/0", 0, 99).unwrap().unwrap(), b"once");

    let down = proxy(server.port, |_, _| Trick::Answer("500 Internal Server Error"));
    let down = store(server, down, "down", Duration::from_millis(200));
    assert_eq!(kind(down.get("root", 9)), ErrorKind::Unreachable);

    let mut variables: HashMap<_, _> = server.environment().into_iter().collect();
    variables.insert("AWS_SECRET_ACCESS_KEY".into(), "wrong".into());
    let stranger = BucketStore::new("s3://tests/flaky", variables, PATIENT).unwrap();
    assert_eq!(kind(stranger.get("a/b", 9)), ErrorKind::Unauthorized);
    assert_eq!(kind(stranger.list("a")), ErrorKind::Unauthorized);
}

fn ignored_conditions_are_found_out(server: &Seaweed) {
    fn ignore(head: &str, header: &str) -> Trick {
        if head.contains(header) { Trick::Answer("200 OK") } else { Trick::Pass }
    }
    for port in [
        proxy(server.port, |_, head| ignore(head, "if-match:")),
        proxy(server.port, |_, head| ignore(head, "if-none-match:")),
    ] {
        let careless = store(server, port, "careless", PATIENT);
        let error = careless.swap("root", None, b"1").unwrap_err();
        assert!(error.to_string().contains("ignores conditional writes"), "{error}");
        assert!(careless.append("log/0", 0, b"1").is_err());
        assert_eq!(careless.get("root", 9).unwrap(), None);
    }
}

/// One test, so that they share the server.
#[test]
fn seaweedfs() {
    let Some(server) = Seaweed::start() else { return };
    conforms(&store(&server, server.port, "a prefix/ü", PATIENT));
    listings_go_past_one_page(&store(&server, server.port, "long", PATIENT));
    a_race_has_one_winner(&store(&server, server.port, "raced", PATIENT));
    faults_are_retried_or_named(&server);
    ignored_conditions_are_found_out(&server);
}

/// Making the store sends nothing, so no address is ever contacted here.
#[test]
fn bad_settings_are_refused_before_any_request() {
    let keys = [("AWS_ACCESS_KEY_ID", "k"), ("AWS_SECRET_ACCESS_KEY", "s")];
    let with_keys = |name, value| [&keys[..], &[(name, value)]].concat();
    for (location, variables, cause) in [
        ("s3://b/p", vec![], "AWS_ACCESS_KEY_ID"),
        ("s3://b/p", vec![keys[0], ("AWS_SECRET_ACCESS_KEY", "")], "AWS_SECRET_ACCESS_KEY"),
        ("s3://b/p", vec![("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/x")], "metadata"),
        ("s3:///p", keys.to_vec(), "names no bucket"),
        ("s3://b/../p", keys.to_vec(), "bad prefix"),
        ("s3://b/p", with_keys("AWS_ENDPOINT_URL", "localhost:1"), "http://"),
        ("s3://b/p", with_keys("AWS_REGION", "us east"), "AWS_REGION"),
    ] {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        let error = BucketStore::new(location, variables.collect(), PATIENT).err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
