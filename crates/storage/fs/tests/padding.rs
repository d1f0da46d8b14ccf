//! What padding hides, and what it costs.

mod common;

use std::path::Path;

use common::*;
use veilram_audit::Leak;
use veilram_destination::{Guard, PathDestination};
use veilram_fs::audit::{check_files, without_random_parts};
use veilram_fs::{Existing, FileSystem, Kind, PutOptions, Source};

fn accesses<T>(fs: &FileSystem, act: impl FnOnce() -> T) -> u64 {
    let before = fs.store().accesses();
    act();
    fs.store().accesses() - before
}

#[test]
fn operations_of_one_class_give_one_trace_and_without_padding_they_do_not() {
    let checks = check_files(1, None).unwrap();
    let leaks: Vec<_> = checks.iter().filter(|check| !check.passed).collect();
    assert!(checks.len() > 20 && leaks.is_empty(), "{leaks:#?}");
    for (leak, layer) in [(Leak::UnpaddedFiles, "files"), (Leak::UnpaddedMount, "a mount")] {
        let checks = check_files(1, Some(leak)).unwrap();
        for class in checks.chunk_by(|a, b| a.subject == b.subject) {
            let is_caught = class.iter().any(|check| !check.passed);
            assert_eq!(is_caught, class[0].subject.starts_with(layer), "{class:#?}");
        }
    }
}

/// The sizes lie on both sides of the inode's room, of a small put, and of a whole batch.
#[test]
fn every_size_of_a_class_is_written_read_and_freed_alike() {
    let mut rig = Rig::new(Blocks::Vault, 2, 8192);
    let local = tempfile::tempdir().unwrap();
    // The first put of a file would be a load, which a stream cannot be.
    rig.open().unwrap().list(&path("/"), false, false).unwrap();
    let stored = rig.store.snapshot();
    let mut trace = |size: usize, is_stream: bool| {
        rig.store.restore(stored.clone());
        rig.heads = Default::default();
        let bytes = rig.bytes(size);
        let file = local.path().join("file");
        std::fs::write(&file, &bytes).unwrap();
        rig.recorder.take();
        let fs = rig.open().unwrap();
        if is_stream {
            fs.put_stream(&mut &bytes[..], &path("f"), Existing::Refuse, &mut |_, _| {}).unwrap();
        } else {
            put(&fs, &Source::scan(&file, None).unwrap(), "f", Existing::Refuse).unwrap();
        }
        assert!(read(&fs, "f", true).unwrap() == bytes);
        fs.remove(&path("f"), false).unwrap();
        assert_eq!(fs.store().usage().unwrap().used, 2);
        drop(fs);
        without_random_parts(rig.recorder.take())
    };
    for (least, most) in [(0, 1), (1, 2), (8, 16), (16, 32), (512, 1024), (1024, 2048)] {
        let first = trace(most << 10, false);
        assert!(first == trace((least << 10) + usize::from(least > 0), true), "{most} KiB");
        assert!(most > 1024 || first == trace(most << 10, true), "{most} KiB");
    }
}

fn padding_costs_at_most_half_more_over_the_files_of_a_real_tree(blocks: Blocks) {
    let fs = Rig::with_block_size(blocks, 3, 4096, 1 << 14).open().unwrap();
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    put(&fs, &Source::scan(&crates, None).unwrap(), "crates", Existing::Refuse).unwrap();
    let files = fs.list(&path("/"), true, false).unwrap();
    let files = files.iter().filter(|entry| entry.attributes.kind == Kind::File).step_by(3);
    let mut totals = [0, 0];
    for file in files {
        let name = file.path.to_str().unwrap();
        for (total, pad) in totals.iter_mut().zip([false, true]) {
            let fs = fs.with_pad(pad);
            *total += accesses(&fs, || {
                let bytes = read(&fs, name, pad).unwrap();
                write(&fs, &format!("{name}.{pad}"), &bytes).unwrap()
            });
        }
    }
    assert!(totals[0] > 1000 && 2 * totals[1] <= 3 * totals[0], "{totals:?}");
}

#[test]
fn an_estimate_counts_the_padding() {
    let mut rig = Rig::new(Blocks::Vault, 4, 8192);
    let local = tempfile::tempdir().unwrap();
    let fs = rig.open().unwrap();
    for (name, size) in [("tiny", 5), ("small", 9000), ("large", 300_000)] {
        std::fs::write(local.path().join(name), rig.bytes(size)).unwrap();
    }
    for name in ["tiny", "small", "large", ""] {
        let source = Source::scan(&local.path().join(name), None).unwrap();
        let to = format!("x{name}");
        for existing in [Existing::Refuse, Existing::Replace] {
            let options = PutOptions { existing, bulk: false };
            let estimate = fs.put_work(&source, &path(&to), options).unwrap().accesses;
            let made = accesses(&fs, || put(&fs, &source, &to, existing).unwrap());
            // A batch that the end of a tick cuts in two reads the superblock twice.
            assert!((estimate..estimate + 6).contains(&made), "{name}: {estimate} {made}");
        }
        let estimate = fs.get_work(&path(&to)).unwrap().accesses;
        let copy = tempfile::tempdir().unwrap();
        let place =
            PathDestination::new(&copy.path().join("copy"), false, Guard::default()).unwrap();
        let get = || fs.get(&path(&to), &place, &mut |_, _| {}).unwrap();
        assert_eq!(estimate, accesses(&fs, get), "{name}");
    }
}

fn a_range_is_that_part_of_the_file_and_costs_its_own_class(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 5, 2000);
    let fs = rig.open().unwrap();
    for size in [0, 500, 1024, 5000, 200_000] {
        let bytes = rig.bytes(size);
        write(&fs, "file", &bytes).unwrap();
        for _ in 0..30 {
            let start = rig.random.below(size as u32 + 2000) as usize;
            let end = start + rig.random.below(3000) as usize;
            let get = || {
                let (found, _) = fs.get_range(&path("file"), start as u64..end as u64).unwrap();
                assert_eq!(found, bytes[start.min(size)..end.min(size)]);
            };
            assert!(accesses(&fs, get) <= 10);
        }
        assert!(fs.get_range(&path("file"), 0..u64::MAX).unwrap().0 == bytes);
    }
}

fn making_a_deep_path_costs_in_proportion_to_its_depth(blocks: Blocks) {
    let cost = |depth: usize| {
        let fs = Rig::new(blocks, 6, 1000).open().unwrap();
        let name = format!("{}f", "a/".repeat(depth));
        let made = accesses(&fs, || write(&fs, &name, b"deep").unwrap());
        assert_eq!(read(&fs, &name, true).unwrap(), b"deep");
        assert_eq!(fs.list(&path("/"), true, false).unwrap().len(), depth + 1);
        made
    };
    assert!(cost(400) <= 5 * cost(100));
}

on_both_stores! {
    padding_costs_at_most_half_more_over_the_files_of_a_real_tree,
    a_range_is_that_part_of_the_file_and_costs_its_own_class,
    making_a_deep_path_costs_in_proportion_to_its_depth,
}
