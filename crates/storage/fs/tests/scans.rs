//! Large gets, which read the whole vault, and the steps of a capacity that grows.

#[expect(unused_macros, unused_imports, reason = "a plain block store has no scans")]
mod common;

use std::sync::Arc;

use common::*;
use tempfile::TempDir;
use veilram_destination::{Guard, PathDestination};
use veilram_fs::{Existing, Source, VaultFiles};
use veilram_store::{MemoryStore, Observed, Operation, Recorder};
use veilram_vault::server::LocalServer;
use veilram_vault::{LayoutKind, MemoryHeadStore, Settings, Shape, Vault};

struct Growing {
    files: VaultFiles,
    recorder: Arc<Recorder>,
    local: TempDir,
}

impl Growing {
    fn new() -> Self {
        let (recorder, local) = (Arc::new(Recorder::default()), tempfile::tempdir().unwrap());
        let store = Observed::wrap(Arc::new(MemoryStore::default()), recorder.clone());
        let mut settings = Settings::seeded(Arc::new(MemoryHeadStore::default()), 1);
        settings.cache_folder = Some(local.path().join("cache"));
        let layout = LayoutKind::Partitions { cache: 4 << 20, grows: true };
        let shape = Shape { block_size: 1024, capacity: 80, layout };
        let vault = Vault::create(LocalServer::over(store).unwrap(), b"p", shape, settings);
        Self { files: VaultFiles::new(vault.unwrap()), recorder, local }
    }

    /// It holds two files of one class, and two folders of another.
    fn filled() -> Self {
        let growing = Self::new();
        let top = growing.local.path().join("top");
        for (name, count, size) in [("few", 3, 600_000), ("many", 300, 5000), (".", 2, 1_100_000)] {
            std::fs::create_dir_all(top.join(name)).unwrap();
            for number in 0..count {
                let size = size * if name == "." { 2 + number } else { 2 } / 2;
                std::fs::write(top.join(name).join(number.to_string()), content(size)).unwrap();
            }
        }
        put(&growing.files, &Source::scan(&top, None).unwrap(), "top", Existing::Refuse).unwrap();
        growing
    }

    /// Returns the accesses of a get, and the sizes of its reads that are larger than a probe.
    fn get(&self, name: &str, may_scan: bool) -> (u64, Vec<u64>) {
        let (before, copy) = (self.files.store().accesses(), self.local.path().join("copy"));
        self.recorder.take();
        let place = PathDestination::merging(&copy, Guard::default()).unwrap();
        let fs = self.files.with_scans(may_scan);
        match name {
            "0" | "1" => {
                assert!(read(&fs, &format!("top/{name}"), true).unwrap() == self.original(name))
            }
            _ => {
                fs.get(&path(&format!("top/{name}")), &place, &mut |_, _| {}).unwrap();
                assert!(
                    std::fs::read(copy.join("2")).unwrap() == self.original(&format!("{name}/2"))
                );
            }
        }
        let reads = self.recorder.take().into_iter().filter(|it| it.operation == Operation::Read);
        let large = reads.map(|event| event.length).filter(|&length| length > 100_000);
        (self.files.store().accesses() - before, large.collect())
    }

    fn original(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.local.path().join("top").join(name)).unwrap()
    }

    fn capacity(&self) -> u64 {
        self.files.vault().info().unwrap().capacity_blocks
    }
}

fn content(size: usize) -> Vec<u8> {
    (0..size).map(|at| (at % 251) as u8).collect()
}

#[test]
fn large_gets_scan_and_look_alike() {
    for [first, second] in [["0", "1"], ["few", "many"]] {
        let scanned = Growing::filled().get(first, true);
        assert!(scanned.0 < 200 && scanned.1.len() >= 16, "{scanned:?}");
        assert_eq!(scanned, Growing::filled().get(second, true));
        assert!(Growing::filled().get(first, false).0 >= 2048);
    }
}

#[test]
fn the_first_put_is_a_load_and_the_estimate_of_a_get_knows_of_its_scan() {
    let growing = Growing::filled();
    assert!(growing.files.store().accesses() < 100);
    assert_eq!(growing.files.get_work(&path("top")).unwrap().scans, 1);
    assert_eq!(growing.files.get_work(&path("top/1")).unwrap().scans, 1);
    assert_eq!(growing.files.get_work(&path("top/many/1")).unwrap().scans, 0);
}

#[test]
fn files_and_streams_of_one_class_take_one_step_and_a_refused_put_takes_none() {
    let capacity = |size: usize, is_stream: bool| {
        let growing = Growing::new();
        write(&growing.files, "first", b"").unwrap();
        let (before, bytes) = (growing.capacity(), content(size));
        put(&growing.files, &Source::bytes(&bytes), "first", Existing::Refuse).unwrap_err();
        assert_eq!(growing.capacity(), before);
        if is_stream {
            let quiet = &mut |_, _| {};
            growing.files.put_stream(&mut &bytes[..], &path("f"), Existing::Refuse, quiet).unwrap();
        } else {
            write(&growing.files, "f", &bytes).unwrap();
        }
        growing.capacity()
    };
    for is_stream in [false, true] {
        assert_eq!(capacity(1_100_000, is_stream), capacity(2_000_000, is_stream));
    }
}
