//! Updates and uploads, and the partitions across restarts and damage.

mod common;

use std::time::{Duration, Instant};

use common::served::{Served, fetch};
use common::{BLOCK, Files, Library, files};
use veilram_crypto::Stream;
use veilram_error::{ErrorKind, Result};
use veilram_library::Arrangement;
use veilram_store::{BlobStore, Event, Fault, Operation};

fn quiet(_: u64, _: u64) -> Result<()> {
    Ok(())
}

/// There are eight files of each size from 1 to 8 blocks.
fn collection() -> Files {
    files((0..64).map(|number| (format!("{}/{number}", number % 3), 1 + number / 8)))
}

fn everything(served: &Served) -> Files {
    fetch(&mut served.reader(), "", |_| {}).unwrap()
}

fn write(served: &Served, name: &str, content: &[u8]) -> Result<()> {
    served.reader().write(name, content, &mut quiet)
}

fn spoil(library: &Library, is_hit: impl Fn(&str) -> bool) {
    let mut objects = library.memory.snapshot();
    let hit = objects.iter_mut().filter(|(name, _)| is_hit(name));
    hit.flat_map(|(_, bytes)| bytes).for_each(|byte| *byte ^= 1);
    library.memory.restore(objects);
}

fn wait_until(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120));
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn random_changes_and_restarts_agree_with_a_plain_model() {
    for (seed, arrangement) in [(1, Arrangement::Partitions), (2, Arrangement::Arrays)] {
        let mut random = Stream::seeded(seed);
        let (mut own, mut uploads) = (collection(), Files::new());
        let mut served = Served::new(Library { arrangement, ..Library::in_partitions() }, &own);
        let mut rewrites = 0;
        for turn in 0..36u8 {
            let content = vec![turn; random.below(9 * BLOCK as u32) as usize];
            let old = own.keys().nth(random.below(own.len() as u32) as usize).unwrap().clone();
            let upload = format!("inbox/{}", random.below(4));
            match turn % 6 {
                0 => drop(own.insert(old, content)),
                1 => drop(own.insert(format!("new/{turn}"), content)),
                2 => drop(own.remove(&old)),
                3 => {
                    write(&served, &upload, &content).unwrap();
                    uploads.insert(upload, content);
                }
                4 => {
                    let removed = served.reader().remove(&upload, false, &mut quiet);
                    assert_eq!(removed.is_ok(), uploads.remove(&upload).is_some());
                }
                _ => {
                    let library = served.stop();
                    own.insert(old, content);
                    rewrites += u32::from(library.publish(&own).unwrap().is_rewritten);
                    served = Served::start(library);
                }
            }
            if turn % 6 < 3 {
                rewrites += u32::from(served.library.publish(&own).unwrap().is_rewritten);
            }
            let expected: Files = own.clone().into_iter().chain(uploads.clone()).collect();
            assert!(everything(&served) == expected, "turn {turn}");
            assert_eq!(served.gateway.arrangement(), arrangement);
        }
        assert!((1..6).contains(&rewrites), "{rewrites}");
        assert_eq!(served.library.memory.list("master").unwrap().len(), 1);
        let library = served.stop();
        let checked = library.folder.check(library.store.clone(), &mut |_, _| {}).unwrap();
        assert_eq!(checked.damage, [""; 0]);
        assert_eq!(checked.has_checked_partitions, arrangement == Arrangement::Partitions);
    }
}

/// Returns the requests to the master while `change` runs, without the volumes' random names.
fn watch(change: impl Fn(&Served)) -> Vec<(Operation, String, u64)> {
    let served = Served::new(Library::in_partitions(), &collection());
    served.library.recorder.take();
    change(&served);
    let events = served.library.recorder.take().into_iter();
    let shape = |Event { operation, name, length, .. }| {
        let parts: Vec<_> = name.split('/').collect();
        (operation, format!("{}/{}", parts[0], parts.get(2).unwrap_or(&"")), length)
    };
    events.map(shape).filter(|(_, name, _)| name != "work/runs").collect()
}

#[test]
fn an_update_shows_only_a_class_and_touches_no_old_block() {
    let publish = |name: &'static str, blocks: usize| {
        watch(move |served| {
            let mut changed = collection();
            changed.insert(name.into(), vec![7; blocks * BLOCK]);
            assert!(!served.library.publish(&changed).unwrap().is_rewritten);
        })
    };
    let replaced = publish("0/39", 5);
    assert_eq!(replaced, publish("0/63", 8));
    assert_eq!(replaced, publish("a new file with a long name", 6));
    assert_ne!(replaced, publish("0/0", 1));
    assert!(!replaced.iter().any(|(_, name, _)| name == "master/0"));
    assert!(replaced.contains(&(Operation::Write, "updates/0".into(), 8 * (BLOCK as u64 + 16))));

    let removed = watch(|served| drop(served.reader().remove("0/63", false, &mut quiet)));
    assert_eq!(removed, watch(|served| write(served, "small", b"").unwrap()));
}

#[test]
fn an_upload_stays_until_the_owners_file_is_in_its_way() {
    let mut own = collection();
    let mut served = Served::new(Library::in_partitions(), &own);
    write(&served, "0/0", b"corrected").unwrap();
    write(&served, "notes", b"mine").unwrap();
    served.library.block_size = 2 * BLOCK;
    assert_eq!(served.library.publish(&own).unwrap().uploads, 2);
    assert_eq!(everything(&served)["0/0"], b"corrected");

    for name in ["0/0", "notes", "notes/below"] {
        let mut other = own.clone();
        other.insert(name.into(), b"the owner's".into());
        let error = served.library.publish(&other).unwrap_err();
        assert!(error.to_string().contains("uploads"), "{error}");
    }
    own.insert("notes".into(), b"mine".into());
    assert_eq!(served.library.publish(&own).unwrap().uploads, 1);
    own.insert("0/0".into(), b"the owner's".into());
    served.library.drops_uploads = true;
    assert_eq!(served.library.publish(&own).unwrap().changes.changed, ["0/0"]);
    assert!(everything(&served) == own);
}

#[test]
fn a_reader_writes_only_within_its_folders_and_never_over_a_folder() {
    let served = Served::new(Library::in_partitions(), &collection());
    for (name, cause) in [("0", "is a folder"), ("0/0/below", "is a file"), ("", "cannot be")] {
        assert!(write(&served, name, b"x").unwrap_err().to_string().contains(cause), "{name}");
    }
    served.limit_to(&["1"]);
    for name in ["0/0", "absent", "10/a"] {
        assert_eq!(write(&served, name, b"x").unwrap_err().kind(), ErrorKind::Unauthorized);
        let removed = served.reader().remove(name, true, &mut quiet);
        assert_eq!(removed.unwrap_err().kind(), ErrorKind::Unauthorized);
    }
    let escaping = [common::document("../0/0", 0)];
    let open = |_: &str| Ok(Box::new(std::io::empty()) as _);
    served.reader().put("1", (&escaping, &open), true, &mut quiet).unwrap_err();
    served.limit_to(&[]);
    assert!(everything(&served) == collection());
}

#[test]
fn a_restart_resumes_without_reading_the_master_unless_the_store_has_gone_back() {
    let served = Served::new(Library::in_partitions(), &collection());
    let library = served.stop();
    let early = library.memory.snapshot();
    let restart = || {
        library.recorder.take();
        let served = Served::start(library.clone());
        let is_master_block =
            |event: &Event| event.name.starts_with("master") && event.name.ends_with("/0");
        let has_rebuilt = library.recorder.take().iter().any(is_master_block);
        assert!(everything(&served) == collection());
        assert_eq!(library.memory.list("work").unwrap().len(), 1);
        has_rebuilt
    };
    assert!(!restart());
    library.memory.restore(early);
    assert!(restart());
    assert!(!restart());

    // A private folder that comes back from a backup must not resume, even with a store that fits it.
    let script =
        "for head in gateway/partitions/*/heads/*; do cp -p $head copy; mv copy $head; done";
    let mut copying = std::process::Command::new("sh");
    assert!(
        copying
            .args(["-ec", script])
            .current_dir(library.scratch.path())
            .status()
            .unwrap()
            .success()
    );
    assert!(restart());
}

#[test]
fn damaged_partitions_are_built_anew_with_the_uploads() {
    let served = Served::new(Library::in_partitions(), &collection());
    write(&served, "upload", b"only here").unwrap();
    let before = served.library.memory.list("work").unwrap();
    spoil(&served.library, |name| name.contains("/runs/"));
    let read = || served.reader().read("upload", &mut quiet);
    assert_eq!(read().unwrap_err().kind(), ErrorKind::Tampered);
    wait_until(|| read().is_ok_and(|content| content == b"only here"));
    wait_until(|| !served.library.memory.list("work").unwrap().contains(&before[0]));
}

#[test]
fn check_names_damaged_files_and_publish_mends_them_but_drops_no_upload_unasked() {
    let served = Served::new(Library::in_partitions(), &collection());
    write(&served, "upload", b"only here").unwrap();
    let mut library = served.stop();
    let damaged = |library: &Library| {
        library.folder.check(library.store.clone(), &mut |_, _| {}).unwrap().damaged_files
    };
    spoil(&library, |name| name.starts_with("master") && name.ends_with("/0"));
    assert!(damaged(&library).iter().eq(collection().keys()));
    assert!(library.publish(&collection()).unwrap().is_rewritten);
    assert_eq!(damaged(&library), [""; 0]);
    assert_eq!(everything(&Served::start(library.clone()))["upload"], b"only here");

    spoil(&library, |name| name.starts_with("master") && name.ends_with("/0"));
    assert_eq!(damaged(&library).len(), 65);
    library.force = true;
    assert_eq!(library.publish(&collection()).unwrap_err().kind(), ErrorKind::Tampered);
    library.drops_uploads = true;
    assert_eq!(library.publish(&collection()).unwrap().changes.removed, ["upload"]);
}

#[test]
fn an_update_that_is_cut_off_at_any_write_leaves_one_edition_or_the_other() {
    let mut changed = collection();
    changed.insert("0/0".into(), b"new".into());
    for (writes, fault) in
        (0..8).flat_map(|writes| [(writes, Fault::Kill), (writes, Fault::DiskFull)])
    {
        let library = Served::new(Library::in_partitions(), &collection()).stop();
        library.memory.fail_after(writes, fault);
        let is_published = library.publish(&changed).is_ok();
        drop(library.open(64 << 20));
        library.memory.repair();
        let served = Served::start(library);
        assert!(everything(&served) == if is_published { changed.clone() } else { collection() });
        served.library.publish(&changed).unwrap();
        assert_eq!(
            served.library.memory.list("updates").unwrap().len(),
            1 + usize::from(is_published)
        );
    }
}

#[test]
fn force_gives_up_no_upload_and_one_bad_block_costs_only_its_own_file() {
    let served = Served::new(Library::in_partitions(), &collection());
    let names = ["a", "b"].map(|name| common::document(name, 1));
    served
        .reader()
        .put("inbox", (&names, &|_| Ok(Box::new(&b"x"[..]))), false, &mut quiet)
        .unwrap();
    let library = Library { force: true, ..served.stop() };
    let whole = library.memory.snapshot();
    let mut objects = whole.clone();
    objects.retain(|name, _| !(name.starts_with("updates") && name.ends_with("catalogue")));
    library.memory.restore(objects);
    assert!(
        library
            .publish(&collection())
            .unwrap_err()
            .to_string()
            .contains("2 of the readers' uploads")
    );

    let mut objects = whole;
    objects.iter_mut().find(|(name, _)| name.starts_with("updates")).unwrap().1[0] ^= 1;
    library.memory.restore(objects);
    assert_eq!(
        library.folder.check(library.store.clone(), &mut |_, _| {}).unwrap().damaged_files,
        ["inbox/a"]
    );
}

#[test]
fn uploads_leave_the_owners_classes_alone_and_join_its_folders() {
    let own = files((1..=8).map(|blocks| (format!("cafe\u{301}/{blocks}"), blocks)));
    let served = Served::new(Library::in_partitions(), &own);
    let junk: Vec<_> = (0..8).map(|number| common::document(&format!("junk{number}"), 0)).collect();
    served
        .reader()
        .put("caf\u{e9}", (&junk, &|_| Ok(Box::new(std::io::empty()))), false, &mut quiet)
        .unwrap();
    let mut padded = std::io::Cursor::new(Vec::new());
    served.reader().fetch("caf\u{e9}/1", false, &mut padded, &mut quiet).unwrap();
    assert_eq!(padded.into_inner().len(), 8 * BLOCK);
    assert_eq!(fetch(&mut served.reader(), "caf\u{e9}", |_| {}).unwrap().len(), 16);
}
