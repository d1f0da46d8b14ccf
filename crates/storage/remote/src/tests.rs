//! A server on loopback, against clients that lack the token or break the protocol.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use veilram_crypto::{Entropy, Key};
use veilram_error::ErrorKind;
use veilram_store::{BlobStore, MemoryStore};
use veilram_tls::{Identity, TlsStream};
use veilram_vault::server::{Cursor, Object, SessionId};

use crate::format::{ErrorCode, Hello, MAGIC, ObjectRange, Reply, Request, VERSION};
use crate::{Address, ConnectOptions, Location, Server, Stopper, wire};

const PATIENT: Duration = Duration::from_secs(60);

struct Served(Address, Stopper);

impl Served {
    fn start() -> Self {
        let store = MemoryStore::default();
        let identity = Identity::generate(&Entropy::seeded(1)).unwrap();
        store.put("root", b"the header").unwrap();
        let server =
            Server::bind(Arc::new(store), identity.clone(), "127.0.0.1:0", PATIENT).unwrap();
        let address = Address::of(&identity, server.socket_address().unwrap().to_string());
        let served = Self(address, server.stopper().unwrap());
        std::thread::spawn(|| server.run());
        served
    }

    fn greet(&self, version: u16) -> (TlsStream, Reply) {
        let socket = TcpStream::connect(&self.0.host).unwrap();
        let own = Identity::from_seed(self.0.token.clone());
        let mut stream = TlsStream::connect(socket, &own.unwrap(), self.0.server).unwrap();
        wire::send(&mut stream, &Hello { magic: MAGIC, version, session: SessionId(1) }, &[])
            .unwrap();
        let (reply, ..) = wire::receive(&mut stream, PATIENT).unwrap();
        (stream, reply)
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.1.stop();
    }
}

fn root(address: &Address) -> Result<Vec<u8>, ErrorKind> {
    let server = Location::Server(address.clone(), None)
        .server(&ConnectOptions::new(PATIENT), false)
        .unwrap();
    server.root().map_err(|error| error.kind())
}

#[test]
fn only_the_token_gets_the_header() {
    let served = Served::start();
    assert_eq!(root(&served.0.to_text().parse().unwrap()).unwrap(), b"the header");
    let other = Identity::generate(&Entropy::seeded(2)).unwrap().public_key();
    for _ in 0..20 {
        let wrong_token = Address { token: Key::from_bytes([7; 32]), ..served.0.clone() };
        assert_eq!(root(&wrong_token), Err(ErrorKind::Unauthorized));
    }
    assert_eq!(root(&Address { server: other, ..served.0.clone() }), Err(ErrorKind::Unauthorized));

    let mut plain = TcpStream::connect(&served.0.host).unwrap();
    let mut answer = Vec::new();
    plain.write_all(b"GET /root HTTP/1.0\r\n\r\n").unwrap();
    let _ = plain.read_to_end(&mut answer);
    assert!(answer.len() <= 7, "more than a TLS alert: {answer:?}");
}

#[test]
fn what_is_out_of_bounds_is_refused_and_changes_nothing() {
    let served = Served::start();
    let (_, reply) = served.greet(9);
    assert!(matches!(reply, Reply::Failed { message, .. } if message.contains("not 9")));

    let (mut stream, _) = served.greet(VERSION);
    let at = Cursor { log: Object::Root, offset: 10, root: None };
    let sums = |count, slot_size, queries| Request::Sums {
        slots: vec![(Object::Root, 0); count],
        slot_size,
        queries,
    };
    for request in [
        Request::Write(Object::Root),
        Request::Append(at),
        Request::Cut { at, torn: [0; 32] },
        Request::Probe(vec![ObjectRange { object: Object::Root, offset: 0, length: u32::MAX }]),
        Request::Probe(vec![ObjectRange { object: Object::Root, offset: u64::MAX, length: 1 }]),
        sums(0, 1, 1),
        sums(1, 0, 1),
        sums(1, 1, 0),
        sums(3, 1, 2),
        sums(1, u32::MAX, 1),
    ] {
        wire::send(&mut stream, &request, b"x").unwrap();
        assert!(matches!(wire::receive(&mut stream, PATIENT).unwrap().0, Reply::Failed { .. }));
    }
    for rubbish in [[0xFF; 9], [1, 0, 0, 0, 0, 0, 0, 0, 99]] {
        let (mut stream, _) = served.greet(VERSION);
        stream.write_all(&rubbish).and_then(|()| stream.flush()).unwrap();
        let cause = wire::receive::<Reply>(&mut stream, PATIENT).err().unwrap();
        assert_ne!(cause.kind(), std::io::ErrorKind::TimedOut);
    }
    assert_eq!(root(&served.0).unwrap(), b"the header");
}

#[test]
fn a_server_that_says_nothing_is_named() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let host = silent.local_addr().unwrap().to_string();
    let address = Address::of(&Identity::generate(&Entropy::seeded(1)).unwrap(), host.clone());
    let options = ConnectOptions::new(Duration::from_millis(50));
    let error =
        Location::Server(address, None).server(&options, false).unwrap().root().unwrap_err();
    assert!(error.kind() == ErrorKind::Unreachable && error.to_string().contains(&host));
}

/// Gives this reply to every request.
fn odd_server(reply: fn() -> Reply) -> Address {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let identity = Identity::generate(&Entropy::seeded(1)).unwrap();
    let address = Address::of(&identity, listener.local_addr().unwrap().to_string());
    let client = Identity::from_seed(address.token.clone()).unwrap().public_key();
    std::thread::spawn(move || {
        let socket = listener.accept().unwrap().0;
        let mut stream = TlsStream::accept(socket, &identity, Some(client)).unwrap();
        wire::receive::<Hello>(&mut stream, PATIENT).unwrap();
        wire::send(&mut stream, &Reply::Done, &[]).unwrap();
        while wire::receive::<Request>(&mut stream, PATIENT).is_ok() {
            wire::send(&mut stream, &reply(), &[]).unwrap();
        }
    });
    address
}

#[test]
fn only_a_report_of_tampering_is_tampering() {
    let kind = |reply| {
        let server =
            Location::Server(odd_server(reply), None).server(&ConnectOptions::new(PATIENT), false);
        server.unwrap().size(Object::Root).unwrap_err().kind()
    };
    assert_eq!(
        kind(|| Reply::Failed { code: ErrorCode(5), message: String::new() }),
        ErrorKind::Tampered
    );
    assert_eq!(
        kind(|| Reply::Failed { code: ErrorCode(2), message: String::new() }),
        ErrorKind::Other
    );
    assert_eq!(
        kind(|| Reply::Failed { code: ErrorCode(3), message: String::new() }),
        ErrorKind::Other
    );
    assert_eq!(
        kind(|| Reply::Failed { code: ErrorCode(99), message: String::new() }),
        ErrorKind::Other
    );
    assert_eq!(kind(|| Reply::Flag(true)), ErrorKind::Other);
}

#[test]
fn an_address_of_version_1_is_read_and_no_message_shows_its_token() {
    let key = format!("veilram1{}", "ab".repeat(32));
    let token = "cd".repeat(32);
    let text = format!("veilram://[::1]:7460/{key}/{token}");
    assert_eq!(*format!(" {text}\r\n").parse::<Address>().unwrap().to_text(), text);
    assert_eq!(Location::parse(text.as_ref()).unwrap().to_string(), "veilram://[::1]:7460");
    for damaged in
        [format!("{text}0"), text.replace(":7460", ""), text.replace("veilram:", "veil:")]
    {
        assert!(
            !Location::parse(damaged.as_ref()).err().unwrap().to_string().contains(&token[..8])
        );
    }
}
