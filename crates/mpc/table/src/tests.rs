//! Opens the samples in `tests/samples`, and serves them. Never regenerate a sample: add a new one.
//!
//! Release 709debb wrote `operated-1`. It has a read-only client, a revoked client, a capacity that
//! only server 0 has agreed to, and a server 2 that is waiting to be restored.
//!
//! `backed-up-1` has what came after that release: `backups.toml`, `tokens-deposited`, a `kept-1`
//! for the backup that server 1 has made, and snapshots that start their outcomes with an origin.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use veilram_error::{ErrorKind, Result};

use crate::format::{Position, Step};
use crate::session::StoredContent;
use crate::shares::{self, Inventory};
use crate::{
    Client, LocalTable, OnDuplicate, ServeOptions, Server, ServerFolder, back_up, restore_backup,
};

const TIMEOUT: Duration = Duration::from_secs(120);

/// Returns the first of six free ports. They lie below the ports that outgoing connections take,
/// and above those of the command's tests.
fn free_ports() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let own = (std::process::id() % 700) as u16;
    let next = || 28_000 + (own + TAKEN.fetch_add(1, Ordering::Relaxed)) % 700 * 6;
    let is_free = |first: &u16| {
        (*first..first + 6).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok())
    };
    std::iter::repeat_with(next).find(is_free).unwrap()
}

/// A copy of a sample, moved to free ports.
struct Sample(tempfile::TempDir);

impl Sample {
    fn copy(name: &str, written_port: u16) -> Self {
        let sample = Self(tempfile::tempdir().unwrap());
        let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples").join(name);
        let copying = Command::new("cp").arg("-R").args([original, sample.path("table")]).status();
        assert!(copying.unwrap().success());
        let free_port = free_ports();
        for folder in ["table", "table/server-0", "table/server-1", "table/server-2"] {
            let paths = sample.path(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
            for path in paths.filter(|path| path.extension().is_some_and(|it| it == "toml")) {
                let mut text = fs::read_to_string(&path).unwrap();
                for offset in 0..6 {
                    let [from, to] =
                        [written_port, free_port].map(|port| format!(":{}\"", port + offset));
                    text = text.replace(&from, &to);
                }
                fs::write(path, text).unwrap();
            }
        }
        sample
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn folders(&self) -> Vec<ServerFolder> {
        LocalTable::at(&self.path("table")).unwrap().servers().unwrap()
    }

    fn serve(&self) -> Vec<Server> {
        let start = |folder| Server::start(folder, &ServeOptions::default(), drop).unwrap();
        self.folders().into_iter().map(start).collect()
    }

    fn connect(&self, client: &str) -> Result<Client> {
        Client::connect(&self.path(&format!("table/{client}.toml")), TIMEOUT)
    }
}

#[track_caller]
fn assert_values<const N: usize>(client: &Client, keys: [&str; N], values: [Option<&str>; N]) {
    assert_eq!(client.get_many(&keys).unwrap(), values.map(|value| value.map(Vec::from)));
}

#[test]
fn a_released_table_keeps_its_content_its_clients_and_its_pending_growth() {
    let sample = Sample::copy("operated-1", 27_400);
    let folders = sample.folders();
    let agreed = folders.iter().map(|folder| folder.size().unwrap().map(|size| size.capacity));
    assert_eq!(Vec::from_iter(agreed), [Some(12), Some(8), None]);

    let _servers = sample.serve();
    let reader = sample.connect("reader").unwrap();
    let loaded = r#"{"key":"a","n":"1"}"#;
    assert_values(
        &reader,
        ["early", "a", "b", "c"],
        [Some("kept"), Some(loaded), None, Some("ünï")],
    );
    assert_eq!(reader.put("b", b"new").unwrap_err().kind(), ErrorKind::Unauthorized);
    assert_eq!(sample.connect("former").err().unwrap().kind(), ErrorKind::Unauthorized);
    let tokens = folders[2].tokens().unwrap();
    assert_eq!(
        Vec::from_iter(tokens.clients().map(|(name, rights)| (name, rights.read_only))),
        [("local", false), ("reader", true)]
    );

    folders[1..].iter().for_each(|folder| folder.grow(12).unwrap());
    let start = Instant::now();
    while sample.connect("client").unwrap().size().capacity != 12 {
        assert!(start.elapsed() < TIMEOUT);
        std::thread::sleep(Duration::from_millis(50));
    }
    let writer = sample.connect("client").unwrap();
    assert!(writer.delete("early").unwrap());
    assert_values(&writer, ["early", "b", "c"], [None, None, Some("ünï")]);
}

#[test]
fn the_newer_files_say_what_was_written() {
    let sample = Sample::copy("backed-up-1", 27_410);
    let folder = &sample.folders()[0];
    assert!(folder.is_deposited(&folder.tokens().unwrap()).unwrap());
    assert_eq!(Vec::from_iter(folder.backups().unwrap().of_others(0)), [(1, Some(Step(1)))]);

    // The origin counts 5 * 2^16 forgotten operations. Two loads and a put have followed them.
    let inventory = Inventory::take(&folder.path, 0).unwrap();
    let latest = inventory.offered_states().max_by_key(|state| state.step).unwrap();
    let content = StoredContent::read(&inventory.locate(latest).unwrap(), 0).unwrap();
    assert_eq!(content.recent.position(), Position((5 << 16) + 3));

    assert!(back_up(&folder.path, &sample.path("backup")).unwrap().is_empty());
    let mut snapshots = shares::snapshots(&sample.path("backup")).unwrap();
    snapshots.sort();
    assert_eq!(snapshots, [Step(1), Step(2)]);
}

#[test]
fn a_table_with_backups_is_served_and_takes_loads_after_a_restore() {
    let sample = Sample::copy("backed-up-1", 27_410);
    let server = sample.path("table/server-0");
    back_up(&server, &sample.path("backup")).unwrap();
    fs::remove_dir_all(&server).unwrap();
    restore_backup(&sample.path("backup"), &server).unwrap();

    let _servers = sample.serve();
    let client = sample.connect("client").unwrap();
    assert_values(&client, ["loaded", "put"], [Some("second"), Some("third")]);
    let load = |replaces| {
        let mut load = client.load(OnDuplicate::Error).unwrap();
        (0..7).for_each(|row| load.add(row, &*row.to_string(), b"row").unwrap());
        load.finish(replaces).map_err(|error| error.kind())
    };
    assert_eq!(load(false), Err(ErrorKind::Full));
    assert_eq!(load(true), Ok(7));
    assert_values(&client, ["put", "6"], [None, Some("row")]);
}
