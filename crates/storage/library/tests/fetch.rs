//! Fetching: what the reader gets, and what the store and the network see of it.

mod common;

use common::served::{Served, below, fetch, relay};
use common::{Files, Library, files};
use veilram_error::{ErrorKind, Result};
use veilram_store::{Fault, Operation};

/// The requests that the store gets, without their random slots, and the bytes on the network.
type View = (Vec<(Operation, u64)>, [u64; 2]);

/// Each fetch has a new gateway, and is shorter than a round. So no refresh mixes with its reads.
fn watch(files: &Files, name: &str) -> (View, Result<Files>) {
    watch_limited(files, name, &[])
}

fn watch_limited(files: &Files, name: &str, folders: &[&str]) -> (View, Result<Files>) {
    let served = Served::new(Library::new(), files);
    served.limit_to(folders);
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
    let served =
        Served::new(Library { block_size: 256 << 10, ..Library::new() }, &edition("shelf", 1));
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
    let served = Served::new(Library::new(), &files);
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
    let served = Served::new(Library::new(), &files([("a", 100)]));
    served.library.memory.fail_after(0, Fault::DiskFull);
    let mut reader = served.reader();
    let error = (0..9).find_map(|_| reader.read("a", &mut |_, _| Ok(())).err()).unwrap();
    assert_eq!(error.kind(), ErrorKind::Unreachable, "{error}");
    assert!(error.to_string().contains("full"), "{error}");
}

/// In the whole collection `small` is in a class with the other folder's files, and `large` is not.
#[test]
fn a_limited_readers_files_are_padded_among_themselves_and_others_look_absent() {
    let others = (0..16).map(|number| (format!("theirs/{number}"), 1 + number / 8 * 30));
    let files = files(others.chain([("own/small".to_owned(), 1), ("own/large".to_owned(), 31)]));
    assert_ne!(watch(&files, "own/small").0, watch(&files, "own/large").0);
    let [small, large, theirs, absent] = ["own/small", "own/large", "theirs/0", "absent"]
        .map(|name| watch_limited(&files, name, &["own"]));
    assert!([&large, &theirs, &absent].iter().all(|other| other.0 == small.0));
    assert!(small.1.unwrap()[""] == files["own/small"]);
    assert_eq!(theirs.1.unwrap_err().kind(), ErrorKind::NotFound);
    let all = watch_limited(&files, "", &["own", "their"]).1.unwrap();
    assert!(all.keys().eq(["own/large", "own/small"]));
}
