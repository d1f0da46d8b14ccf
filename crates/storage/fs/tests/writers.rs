//! Writers that must not undo each other's work, and names as people type them.

mod common;

use std::error::Error as _;
use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use common::*;
use veilram_error::{Error, ErrorKind, Remedy};
use veilram_fs::{Existing, PutOptions, Source};

fn write_local(path: &Path, bytes: &[u8], seconds: u64) {
    std::fs::write(path, bytes).unwrap();
    File::open(path).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
}

const UPDATE: PutOptions = PutOptions { existing: Existing::Update, bulk: false };

fn an_update_leaves_a_newer_file_and_names_it(blocks: Blocks) {
    let fs = Rig::new(blocks, 1, 1000).open().unwrap();
    let local = tempfile::tempdir().unwrap();
    let shared = local.path().join("shared");
    let own = local.path().join("own");
    write_local(&shared, b"old", 100);
    put(&fs, &Source::scan(local.path(), None).unwrap(), "top", Existing::Refuse).unwrap();
    write(&fs, "top/shared", b"a colleague's").unwrap();
    write_local(&own, b"mine", 200);
    for (source, name) in [(local.path(), "top"), (&shared, "top/shared")] {
        let source = Source::scan(source, None).unwrap();
        let report = fs.put(&source, &path(name), UPDATE, &mut |_, _| {}).unwrap();
        assert!(report.skipped.iter().map(|entry| &entry.path).eq([Path::new("/top/shared")]));
    }
    assert_eq!(read(&fs, "top/shared", true).unwrap(), b"a colleague's");
    assert_eq!(read(&fs, "top/own", true).unwrap(), b"mine");
    assert_leaks_nothing(&fs);
}

fn an_update_leaves_a_file_that_is_written_while_it_runs(blocks: Blocks) {
    for is_folder in [false, true] {
        let fs = Rig::new(blocks, 2, 1000).open().unwrap();
        let local = tempfile::tempdir().unwrap();
        let file = local.path().join("file");
        write_local(&file, b"first", 100);
        put(&fs, &Source::scan(local.path(), None).unwrap(), "top", Existing::Refuse).unwrap();
        write_local(&file, &[2; 50_000], 200);
        let (source, name) = if is_folder { (local.path(), "top") } else { (&*file, "top/file") };
        let mut colleague = Some(|| write(&fs, "top/file", b"a colleague's").unwrap());
        let meanwhile = &mut |_, _| _ = colleague.take().map(|write| write());
        let report = fs.put(&Source::scan(source, None).unwrap(), &path(name), UPDATE, meanwhile);
        let report = report.unwrap();
        assert_eq!((report.copied.files, report.skipped.len()), (0, 1));
        assert_eq!(read(&fs, "top/file", true).unwrap(), b"a colleague's");
        assert_leaks_nothing(&fs);
    }
}

fn an_update_that_fails_half_way_frees_what_it_has_replaced(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 7, 1000);
    let local = tempfile::tempdir().unwrap();
    let write_tree = |seconds| {
        for folder in (10..40).map(|number| local.path().join(number.to_string())) {
            std::fs::create_dir_all(&folder).unwrap();
            write_local(&folder.join("file"), &[1; 5000], seconds);
        }
        Source::scan(local.path(), None).unwrap()
    };
    let fs = rig.open().unwrap();
    put(&fs, &write_tree(100), "top", Existing::Refuse).unwrap();
    let used = fs.store().usage().unwrap().used;
    let mut colleague = Some(|| {
        fs.remove(&path("top/39"), true).unwrap();
        write(&fs, "top/39", &[2; 6000]).unwrap()
    });
    let meanwhile = &mut |_, _| _ = colleague.take().map(|write| write());
    let error = fs.put(&write_tree(200), &path("top"), UPDATE, meanwhile).unwrap_err();
    assert_eq!(fs.stat(&path("top/10/file")).unwrap().attributes.seconds, 200, "{error}");
    // The colleague's file is not packed, so it takes two blocks more than the one that it replaced.
    assert_eq!(fs.store().usage().unwrap().used, used + 2);
}

fn appends_from_the_threads_of_two_instances_are_all_kept(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 3, 1000);
    rig.threads = true;
    let instances = [rig.open().unwrap(), rig.open().unwrap()];
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let fs = &instances[usize::from(thread % 2)];
            scope.spawn(move || {
                (0..10).for_each(|_| fs.append(&path("log"), &[thread; 500]).unwrap())
            });
        }
    });
    let mut bytes = read(&instances[0], "log", true).unwrap();
    assert!(bytes.chunks(500).all(|line| line == [line[0]; 500]));
    bytes.sort_unstable();
    assert!(bytes == [[0; 5000], [1; 5000], [2; 5000], [3; 5000]].concat());
    assert_leaks_nothing(&instances[1]);
}

fn a_replacement_of_one_version_fails_once_the_file_has_changed(blocks: Blocks) {
    let fs = Rig::new(blocks, 4, 1000).open().unwrap();
    write(&fs, "file", b"one").unwrap();
    let first = Existing::ReplaceVersion(fs.stat(&path("file")).unwrap().version);
    put(&fs, &Source::bytes(b"two"), "file", first).unwrap();
    let late = put(&fs, &Source::bytes(b"three"), "file", first);
    assert_eq!(late.unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(read(&fs, "file", true).unwrap(), b"two");
}

fn a_name_is_found_with_its_accents_composed_or_not(blocks: Blocks) {
    let composed = "\u{e9}t\u{e9}";
    let decomposed = "e\u{301}te\u{301}";
    for ((stored, typed), neighbours) in [((decomposed, composed), 0), ((composed, decomposed), 90)]
    {
        let fs = Rig::new(blocks, 5, 1000).open().unwrap();
        // These sort between the two spellings, which then belong in different pages.
        (0..neighbours).for_each(|number| _ = write(&fs, &format!("f{number}"), b"").unwrap());
        write(&fs, &format!("{stored}/{stored}"), b"summer").unwrap();
        assert_eq!(read(&fs, &format!("{typed}/{typed}"), true).unwrap(), b"summer");
        write(&fs, &format!("{typed}/new"), b"").unwrap();
        fs.rename(&path(&format!("{typed}/{typed}")), &path("moved"), Existing::Refuse).unwrap();
        assert_eq!(tree_of(&fs).len(), neighbours + 3);
        fs.remove(&path(typed), true).unwrap();
        assert_eq!(tree_of(&fs).len(), neighbours + 1);
    }
}

fn names_that_look_the_same_stay_apart_and_a_third_spelling_finds_neither(blocks: Blocks) {
    let fs = Rig::new(blocks, 6, 1000).open().unwrap();
    let names = ["\u{e9}t\u{e9}", "e\u{301}te\u{301}"];
    names.iter().for_each(|name| _ = write(&fs, name, name.as_bytes()).unwrap());
    names.iter().for_each(|name| assert_eq!(read(&fs, name, true).unwrap(), name.as_bytes()));
    let mixed = "\u{e9}te\u{301}";
    assert_eq!(read(&fs, mixed, true).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(fs.remove(&path(mixed), false).unwrap_err().kind(), ErrorKind::NotFound);
}

/// The command words the remedy, and Python picks its exception by the source.
fn a_refusal_has_its_remedy_and_its_source(blocks: Blocks) {
    let fs = Rig::new(blocks, 8, 100).open().unwrap();
    write(&fs, "folder/file", b"").unwrap();
    let cause = |error: &Error| error.source()?.downcast_ref().map(io::Error::kind);
    let not_empty = fs.remove(&path("folder"), false).unwrap_err();
    assert_eq!(not_empty.remedy(), Some(Remedy::RemoveRecursively));
    assert_eq!(cause(&not_empty), Some(io::ErrorKind::DirectoryNotEmpty));
    let not_a_folder = write(&fs, "folder/file/below", b"").unwrap_err();
    assert_eq!(cause(&not_a_folder), Some(io::ErrorKind::NotADirectory));
    for (name, size, remedy) in [
        ("folder/file", 0, Remedy::ReplaceFile),
        ("folder", 0, Remedy::ReplaceFolder),
        ("", 0, Remedy::UpdateFolder),
        ("large", 200_000, Remedy::GrowVault),
    ] {
        let error = put(&fs, &Source::bytes(&vec![0; size]), name, Existing::Refuse).unwrap_err();
        assert_eq!(error.remedy(), Some(remedy), "{error}");
    }
}

on_both_stores! {
    a_refusal_has_its_remedy_and_its_source,
    an_update_leaves_a_newer_file_and_names_it,
    an_update_leaves_a_file_that_is_written_while_it_runs,
    an_update_that_fails_half_way_frees_what_it_has_replaced,
    appends_from_the_threads_of_two_instances_are_all_kept,
    a_replacement_of_one_version_fails_once_the_file_has_changed,
    a_name_is_found_with_its_accents_composed_or_not,
    names_that_look_the_same_stay_apart_and_a_third_spelling_finds_neither,
}
