//! Keys, the list of peers, and connecting as separate parties do.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use veilram_channels::{Options, Peer, Peers, connect};
use veilram_crypto::Entropy;
use veilram_error::{ErrorKind, Result};
use veilram_tls::Identity;

fn identity(seed: u64) -> Identity {
    Identity::generate(&Entropy::seeded(seed)).unwrap()
}

fn listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

fn three_peers() -> Vec<Peer> {
    let peer = |(seed, (_, address))| Peer {
        address,
        public_key: identity(seed).public_key(),
        client_address: None,
    };
    (0..).zip([(); 3].map(|()| listener())).map(peer).collect()
}

/// Runs each party, with its own list and the seed of its key, through some exchanges.
fn meet(parties: &[(&[Peer], u64)]) -> Vec<Result<()>> {
    let join = |peers: &[Peer], seed| {
        let options = Options { timeout: Duration::from_secs(2), threads: 1, ..Options::default() };
        let mut channels = connect(&Peers::new(peers.to_vec())?, &identity(seed), &options)?;
        (0..20).try_for_each(|_| {
            channels.gather(&[7u8; 10_000]).map(|all| assert_eq!(all, [[7; 10_000]; 3]))
        })?;
        channels.close()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            parties.iter().map(|&(peers, seed)| scope.spawn(move || join(peers, seed))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[track_caller]
fn assert_names(result: &Result<()>, party: usize, peers: &[Peer]) {
    let message = result.as_ref().unwrap_err().to_string();
    assert!(message.contains(&format!("party {party} ({})", peers[party].address)), "{message}");
}

fn dial(address: &str) -> TcpStream {
    let attempt = |_| {
        TcpStream::connect(address)
            .inspect_err(|_| std::thread::sleep(Duration::from_millis(5)))
            .ok()
    };
    (0..1000).find_map(attempt).unwrap()
}

#[test]
fn strangers_do_not_disturb_a_meeting() {
    let peers = three_peers();
    std::thread::scope(|scope| {
        let first = scope.spawn(|| meet(&[(&peers, 0)]));
        let _idle: Vec<_> = (0..70).map(|_| dial(&peers[0].address)).collect();
        dial(&peers[0].address).write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        meet(&[(&peers, 1), (&peers, 2)])
            .into_iter()
            .chain(first.join().unwrap())
            .for_each(Result::unwrap);
    });
}

#[test]
fn a_missing_party_is_named() {
    for absent in 0..3 {
        let peers = three_peers();
        for result in meet(&[1, 2].map(|step| (&peers[..], (absent + step) % 3))) {
            assert_names(&result, absent as usize, &peers);
            assert_eq!(result.unwrap_err().kind(), ErrorKind::Unreachable);
        }
    }
}

#[test]
fn a_party_with_the_wrong_key_is_named() {
    for impostor in 0..3 {
        let peers = three_peers();
        let mut forged = peers.clone();
        forged[impostor].public_key = identity(9).public_key();
        let [a, b] = [1, 2].map(|step| (&peers[..], (impostor as u64 + step) % 3));
        let results = meet(&[a, b, (&forged, 9)]);
        results[..2].iter().for_each(|result| assert_names(result, impostor, &peers));
        assert!(
            impostor == 0 || results[2].as_ref().unwrap_err().kind() == ErrorKind::Unauthorized,
            "{results:?}"
        );
    }
    assert_eq!(meet(&[(&three_peers(), 9)]).remove(0).unwrap_err().kind(), ErrorKind::Unauthorized);
}

#[test]
fn bytes_altered_on_the_way_are_noticed() {
    let peers = three_peers();
    let (relay, address) = listener();
    let mut detour = peers.clone();
    detour[0].address = address;
    let copy = |mut from: &TcpStream, mut to: &TcpStream, flipped: usize| {
        let mut buffer = [0; 4096];
        let mut done = 0;
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            buffer[..count]
                .iter_mut()
                .zip(done..)
                .for_each(|(byte, at)| *byte ^= u8::from(at == flipped));
            done += count;
            let _ = to.write_all(&buffer[..count]);
        }
        let _ = to.shutdown(std::net::Shutdown::Write);
    };
    let results = std::thread::scope(|scope| {
        scope.spawn(|| {
            let near = relay.accept().unwrap().0;
            let far = dial(&peers[0].address);
            std::thread::scope(|scope| {
                scope.spawn(|| copy(&far, &near, usize::MAX));
                copy(&near, &far, 50_000);
            });
        });
        meet(&[(&peers, 0), (&peers, 1), (&detour, 2)])
    });
    assert_eq!(results[0].as_ref().unwrap_err().kind(), ErrorKind::Tampered);
    results[..2].iter().for_each(|result| assert_names(result, 2, &peers));
}

/// The sample's key is the first of RFC 8032, section 7.1.
#[test]
fn identities_are_private_files_and_version_1_opens() {
    let sample =
        Identity::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/identity-1"))
            .unwrap();
    assert_eq!(
        sample.public_key().to_string(),
        "veilram1d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a"
    );

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key");
    identity(1).save(&path).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(identity(2).save(&path).unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(Identity::load(&path).unwrap().public_key(), identity(1).public_key());
    for (text, cause) in [
        ("veilram-identity-2 00", "version 2"),
        ("veilram-identity-1 00", "damaged"),
        ("", "keygen"),
    ] {
        std::fs::write(&path, text).unwrap();
        assert!(Identity::load(&path).err().unwrap().to_string().contains(cause));
    }
}

#[test]
fn the_list_of_peers_is_read_as_saved_and_its_faults_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let load = |text: &str| {
        std::fs::write(folder.path().join("peers.toml"), text).unwrap();
        Peers::load(&folder.path().join("peers.toml"))
    };
    let [a, b] = [0, 1].map(|seed| identity(seed).public_key().to_string());
    let text = format!(
        "[[party]]\naddress = \"a:1\"\npublic_key = \"{a}\"\n\n[[party]]\naddress = \"[::1]:2\"\npublic_key = \"{b}\"\n"
    );
    for text in [
        text.clone(),
        format!(
            "\u{feff}{}",
            text.replace('\n', "\r\n").replace(&b, &format!(" {} ", b.to_uppercase()))
        ),
    ] {
        assert_eq!(load(&text).unwrap().number_of(identity(1).public_key()), Some(1));
    }
    for (from, to, cause) in [
        (&*b, &*a, "the same key"),
        (&b, &b[..70], "party 1: a public key is"),
        (&b, "veilram-identity-1 00", "a private key"),
        ("a:1", "a", "not HOST:PORT"),
        (&text, "version = 2", "needs a newer Veilram"),
        ("address = \"[", "adress = \"[", "line 6: unknown field `adress`"),
        (&text, "", "two or three"),
    ] {
        let message = load(&text.replace(from, to)).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
