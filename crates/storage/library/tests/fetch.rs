//! Fetching: what the reader gets, and what the store and the network see of it.

mod common;

use std::io::{self, Cursor};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use common::{BLOCK, Files, Library, files};
use veilram_crypto::Entropy;
use veilram_error::{ErrorKind, Result};
use veilram_library::{Address, Gateway, Reader};
use veilram_store::{Fault, Operation};
use veilram_tls::{Identity, Listener, Stopper};

const TIMEOUT: Duration = Duration::from_secs(120);

struct Served {
    library: Library,
    gateway: Arc<Gateway>,
    host: String,
    identity: Identity,
    stopper: Stopper,
}

impl Served {
    fn new(files: &Files) -> Self {
        Self::with_block_size(files, BLOCK)
    }

    fn with_block_size(files: &Files, block_size: usize) -> Self {
        let library = Library { block_size, ..Library::new() };
        library.publish(files).unwrap();
        let identity = Identity::generate(&Entropy::seeded(1)).unwrap();
        let folder = library.folder.clone();
        folder.allow(identity.public_key(), "").unwrap();
        let gateway = Gateway::open(&folder, library.store.clone(), 64 << 20, &|_, _| Ok(()));
        let gateway = Arc::new(gateway.unwrap());
        let listener = Listener::bind("127.0.0.1:0").unwrap();
        let host = listener.socket_address().unwrap().to_string();
        let stopper = listener.stopper().unwrap();
        let serving = gateway.clone();
        let maintained = gateway.clone();
        thread::spawn(move || veilram_library::serve(listener, serving, folder, TIMEOUT));
        thread::spawn(move || maintained.maintain(&|_| {}));
        Self { library, gateway, host, identity, stopper }
    }

    fn reader_at(&self, host: String) -> Reader {
        let address = Address { host, key: self.library.folder.identity().unwrap().public_key() };
        Reader::connect(&address.to_string(), self.identity.clone(), TIMEOUT).unwrap()
    }

    fn reader(&self) -> Reader {
        self.reader_at(self.host.clone())
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.stopper.stop();
        self.gateway.stop();
    }
}

/// A folder's files, or a file under the empty name. `meanwhile` is called between the blocks.
fn fetch(reader: &mut Reader, name: &str, mut meanwhile: impl FnMut(u64)) -> Result<Files> {
    let mut bytes = Vec::new();
    let fetched = reader.fetch(name, true, &mut Cursor::new(&mut bytes), &mut |done, _| {
        meanwhile(done);
        Ok(())
    })?;
    let part = |offset: u64, size: u64| bytes[offset as usize..][..size as usize].to_vec();
    Ok(match fetched.members {
        None => [(String::new(), part(0, fetched.size))].into(),
        Some(all) => all.into_iter().map(|it| (it.name, part(it.offset, it.size))).collect(),
    })
}

fn below(files: &Files, prefix: &str) -> Files {
    let strip = |(name, content): (&String, &Vec<u8>)| {
        Some((name.strip_prefix(prefix)?.to_owned(), content.clone()))
    };
    files.iter().filter_map(strip).collect()
}

/// Relays one connection, and then returns the bytes that went up and down.
fn relay(to: String) -> (String, JoinHandle<[u64; 2]>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    let pump = |mut from: &TcpStream, mut to: &TcpStream| {
        let bytes = io::copy(&mut from, &mut to).unwrap();
        let _ = to.shutdown(Shutdown::Write);
        bytes
    };
    let counts = thread::spawn(move || {
        let near = listener.accept().unwrap().0;
        let far = TcpStream::connect(to).unwrap();
        thread::scope(|scope| {
            let up = scope.spawn(|| pump(&near, &far));
            let down = pump(&far, &near);
            [up.join().unwrap(), down]
        })
    });
    (host, counts)
}

/// The requests that the store gets, without their random slots, and the bytes on the network.
type View = (Vec<(Operation, u64)>, [u64; 2]);

/// Each fetch has a new gateway, and is shorter than a round. So no refresh mixes with its reads.
fn watch(files: &Files, name: &str) -> (View, Result<Files>) {
    let served = Served::new(files);
    let (host, counts) = relay(served.host.clone());
    served.library.recorder.take();
    let fetched = fetch(&mut served.reader_at(host), name, |_| {});
    let events = served.library.recorder.take();
    let requests = events.iter().map(|event| (event.operation, event.length)).collect();
    ((requests, counts.join().unwrap()), fetched)
}

#[test]
fn folders_look_alike_whatever_their_files() {
    let many = (0..12).map(|number| (format!("many/a rather long name {number}"), 1));
    let others = [("one/a", 20), ("two/a", 2), ("two/deep/b", 7), ("two.txt", 30)];
    let files = files(many.chain(others.map(|(name, size)| (name.to_owned(), size))));
    let views = ["many", "one", "two", "two/deep"].map(|name| {
        let (view, fetched) = watch(&files, name);
        assert!(fetched.unwrap() == below(&files, &format!("{name}/")));
        view
    });
    assert_eq!(views[0].0.len(), 20);
    assert!(views.iter().all(|view| *view == views[0]), "{views:?}");
    assert!(watch(&files, "").1.unwrap() == files);
}

#[test]
fn the_only_folder_looks_like_the_whole_collection() {
    let files = files([("a", 5), ("only/nested/b", 2)]);
    assert_eq!(watch(&files, "only").0, watch(&files, "").0);
}

#[test]
fn a_file_looks_like_seven_others_and_an_absent_name_like_a_file() {
    let sizes = [1, 1, 1, 2, 2, 2, 3, 3, 5, 9, 14, 20, 27, 35, 44, 70];
    let files = files(sizes.into_iter().enumerate());
    let watch_file = |name: &String| {
        let (view, fetched) = watch(&files, name);
        assert!(fetched.unwrap()[""] == files[name]);
        view
    };
    let views: Vec<_> = files.keys().map(watch_file).collect();
    for view in &views {
        assert_eq!(views.iter().filter(|other| *other == view).count(), 8, "{view:?}");
    }
    let (view, fetched) = watch(&files, "a name that is absent");
    assert_eq!(fetched.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(view, views[0]);
}

/// The folder is larger than the sockets' buffers, so the gateway is in the middle of it for as
/// long as the reader pauses.
#[test]
fn a_folder_comes_from_one_edition_or_is_an_error() {
    let edition = |folder: &str, byte: u8| -> Files {
        (0..6).map(|name| (format!("{folder}/{name}"), vec![byte; 4 << 20])).collect()
    };
    let served = Served::with_block_size(&edition("shelf", 1), 256 << 10);
    let fetch_during = |new: &Files| {
        let mut pending = Some(new);
        fetch(&mut served.reader(), "shelf", |done| {
            if let Some(new) = pending.take_if(|_| done > 4 << 20) {
                served.library.publish(new).unwrap();
            }
        })
    };
    let second = edition("shelf", 2);
    let fetched = fetch_during(&second).unwrap();
    assert!([edition("shelf", 1), second].iter().any(|it| fetched == below(it, "shelf/")));
    match fetch_during(&edition("moved", 3)) {
        Ok(fetched) => assert!(fetched == below(&edition("shelf", 2), "shelf/")),
        Err(error) => assert_eq!(error.kind(), ErrorKind::NotFound),
    }
}

#[test]
fn names_are_found_composed_or_not_if_only_one_matches() {
    let names = [
        "caf\u{e9}",
        "nai\u{308}ve",
        "re\u{301}sum\u{e9}s/one",
        "re\u{301}sum\u{e9}s/two",
        "re\u{301}sum\u{e9}s.txt",
        "\u{fc}ber/e\u{301}",
        "\u{e5}",
        "a\u{30a}",
    ];
    let files = files(names.map(|name| (name, 1)));
    let served = Served::new(&files);
    let mut reader = served.reader();
    for (typed, stored) in [
        ("cafe\u{301}", names[0]),
        ("na\u{ef}ve", names[1]),
        ("r\u{e9}sume\u{301}s/two", names[3]),
        ("u\u{308}ber/\u{e9}", names[5]),
        (names[6], names[6]),
        (names[7], names[7]),
    ] {
        assert!(reader.read(typed, &mut |_, _| Ok(())).unwrap() == files[stored], "{typed}");
    }
    for (typed, stored) in
        [("r\u{e9}sum\u{e9}s", "re\u{301}sum\u{e9}s/"), ("u\u{308}ber", "\u{fc}ber/")]
    {
        assert!(fetch(&mut reader, typed, |_| {}).unwrap() == below(&files, stored), "{typed}");
    }
    // The angstrom sign is a third spelling of a capital, and no file has that name.
    for absent in ["\u{212b}", "r\u{e9}sum\u{e9}", "na\u{ef}ve/below"] {
        assert_eq!(fetch(&mut reader, absent, |_| {}).unwrap_err().kind(), ErrorKind::NotFound);
    }
    let folder_as_file = reader.read("\u{fc}ber", &mut |_, _| Ok(()));
    assert_eq!(folder_as_file.unwrap_err().kind(), ErrorKind::NotFound);

    served.library.publish(&common::files([("\u{c5}", 1), ("A\u{30a}/below", 1)])).unwrap();
    let error = fetch(&mut reader, "\u{212b}", |_| {}).unwrap_err();
    assert!(error.to_string().contains("several names"), "{error}");
}

#[test]
fn a_full_store_is_neither_tampering_nor_the_readers_full_disk() {
    let served = Served::new(&files([("a", 100)]));
    served.library.memory.fail_after(0, Fault::DiskFull);
    let mut reader = served.reader();
    let error = (0..9).find_map(|_| reader.read("a", &mut |_, _| Ok(())).err()).unwrap();
    assert_eq!(error.kind(), ErrorKind::Unreachable, "{error}");
    assert!(error.to_string().contains("full"), "{error}");
}
