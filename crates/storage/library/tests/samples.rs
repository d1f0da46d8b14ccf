//! Libraries as the release of version 1 stored them. Never regenerate these.
//!
//! They hold what the sample `library-1` lacks: a store outside the private folder, the other two
//! paddings, readers with and without a name, names that are not ASCII, and the files that a
//! gateway leaves behind.

use std::io::{Cursor, Read};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use veilram_library::{
    Address, Date, Document, Gateway, Padding, PrivateFolder, Publication, Reader, Resources,
};
use veilram_store::{BlobStore, FolderStore};
use veilram_tls::{Identity, Listener};

const TIMEOUT: Duration = Duration::from_secs(120);

fn published_files() -> Vec<(String, Vec<u8>)> {
    let files = [
        (".hidden", "dot".to_owned()),
        ("empty", String::new()),
        ("nai\u{308}ve", "decomposed".to_owned()),
        ("one block", "x".repeat(64)),
        ("shelf/deep/日本語", "ünï".repeat(20)),
        ("shelf/long.txt", "0123456789".repeat(30)),
    ];
    files.map(|(name, content)| (name.to_owned(), content.into_bytes())).into()
}

/// Serves the library to the sample's reader. Returns how many blocks each file's fetch took.
fn read_all(folder: &PrivateFolder, store: Arc<FolderStore>, reader: Identity) -> Vec<u64> {
    let gateway = Arc::new(
        Gateway::open(folder, store, Resources { ram: 8 << 20, cache: 0 }, &|_, _| Ok(())).unwrap(),
    );
    let listener = Listener::bind("127.0.0.1:0").unwrap();
    let host = listener.socket_address().unwrap().to_string();
    let address =
        Address { host, key: folder.identity().unwrap().public_key(), is_attested: false };
    let stopper = listener.stopper().unwrap();
    let serving = gateway.clone();
    let server = std::thread::spawn(|| veilram_library::serve(listener, serving, TIMEOUT));

    let mut reader = Reader::connect(&address.to_string(), reader, TIMEOUT).unwrap();
    assert_eq!(reader.list().unwrap().len(), published_files().len());
    let mut blocks = Vec::new();
    for (name, content) in published_files() {
        let mut padded = Cursor::new(Vec::new());
        let fetched = reader.fetch(&name, false, &mut padded, &mut |_, _| Ok(())).unwrap();
        assert_eq!(padded.get_ref()[..fetched.size as usize], content, "{name}");
        blocks.push(padded.get_ref().len() as u64 / 64);
    }
    drop(reader);
    stopper.stop();
    server.join().unwrap().unwrap();
    gateway.clean_up().unwrap();
    blocks
}

#[test]
fn version_1_is_served_with_its_padding_and_readers_and_can_be_replaced() {
    let sample =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../cli/tests/samples/library-1-full");
    for (name, padding, blocks) in
        [("max", Padding::Max, [5; 6]), ("none", Padding::None, [1, 1, 1, 1, 2, 5])]
    {
        let scratch = tempfile::tempdir().unwrap();
        let copy = scratch.path().join("copy");
        assert!(Command::new("cp").arg("-R").args([&sample, &copy]).status().unwrap().success());
        let folder = PrivateFolder::open(&copy.join(name)).unwrap();
        let layout = folder.layout().unwrap().unwrap();
        assert_eq!(layout.padding, padding);
        let readers = folder.readers().unwrap();
        assert!(readers.iter().map(|(_, rights)| &rights.name).eq(["", "Ada Lövelace"]));

        // The settings hold the path that the store had when the sample was made.
        let store = copy.join(folder.store().unwrap().file_name().unwrap());
        let store = Arc::new(FolderStore::new(store));
        let reader = Identity::load(&copy.join("reader.key")).unwrap();
        assert_eq!(read_all(&folder, store.clone(), reader), blocks);

        let files = published_files();
        let document = |(name, content): &(String, Vec<u8>)| {
            Document::new(name.clone(), content.len() as u64, Date::UNKNOWN)
        };
        let documents: Vec<_> = files.iter().map(document).collect();
        let open = |name: &str| {
            Ok(Box::new(&files.iter().find(|file| file.0 == name).unwrap().1[..]) as Box<dyn Read>)
        };
        let publication = Publication::new(layout, &documents, &open);
        let changes =
            folder.publish(store.clone(), publication, &mut |_, _| Ok(())).unwrap().changes;
        assert_eq!([changes.added, changes.changed, changes.removed].concat(), [""; 0]);
        assert_eq!(store.list("master").unwrap().len(), 1);
    }
}
