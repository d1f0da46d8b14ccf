//! Publishing: the size classes, the limits, and what happens to the store.

mod common;

use std::io::{Read, repeat};

use common::{Library, document, files};
use veilram_crypto::Stream;
use veilram_error::{ErrorKind, Result};
use veilram_library::{BlockLayout, Gateway, Publication};
use veilram_store::{BlobStore, Fault};

fn open(library: &Library) -> Result<Gateway> {
    library.open(4 << 20)
}

/// Tries every way to give the largest file a class, and so on with the files that are left.
fn least_cost(sorted: &[u64]) -> Option<u64> {
    let Some(largest) = sorted.last() else { return Some(0) };
    let with_class = |members: usize| {
        Some(least_cost(&sorted[..sorted.len() - members])? + members as u64 * largest)
    };
    (8..=sorted.len()).filter_map(with_class).min()
}

#[test]
fn classes_have_eight_files_or_all_and_cost_the_least() {
    let library = Library::new();
    let mut random = Stream::seeded(1);
    for count in (1..=50).step_by(2).chain([8, 16]) {
        let mut size = |_| {
            let bound = 1 << random.below(7);
            u64::from(1 + random.below(bound))
        };
        let mut sizes: Vec<_> = (0..count).map(&mut size).collect();
        let named = sizes.iter().enumerate().map(|(name, &size)| (name, size as usize));
        let classes = library.publish(&files(named)).unwrap().files;
        sizes.sort();
        assert!(classes.rarest_members >= count.min(8), "{sizes:?}");
        let all_in_one = count * sizes.last().unwrap();
        assert_eq!(classes.padded_blocks, least_cost(&sizes).unwrap_or(all_in_one), "{sizes:?}");
    }
}

#[test]
fn limits_are_refused_before_the_store_is_touched() {
    let library = Library::new();
    let layout = BlockLayout { block_size: 64, ..BlockLayout::default() };
    for (count, name_length, size, cause) in [
        (1, 1, (64 << 28) + 1, "2^28 blocks"),
        (2, 1, (64 << 27) + 1, "2^28 blocks"),
        ((1 << 20) + 1, 1, 0, "2^20 files"),
        (1, 4097, 0, "4096 bytes"),
        ((1 << 15) + 1, 4096, 0, "128 MiB"),
    ] {
        let name = |number: usize| {
            let digits = number.to_string();
            "n".repeat(usize::saturating_sub(name_length, digits.len())) + &digits
        };
        let files: Vec<_> = (0..count).map(|number| document(&name(number), size)).collect();
        let publication = Publication::new(layout, &files, &|_| panic!("a file was opened"));
        let error = library.folder.publish(library.store.clone(), publication, &mut |_, _| Ok(()));
        assert!(error.unwrap_err().to_string().contains(cause), "{cause}");
        assert_eq!(library.recorder.take(), []);
    }
    Publication::new(layout, &[document("largest", 64 << 28)], &|_| unreachable!())
        .check()
        .unwrap();
}

#[test]
fn a_full_disk_leaves_the_old_edition_and_gives_the_room_back() {
    let library = Library::new();
    library.publish(&files([("old", 3)])).unwrap();
    let before = library.memory.snapshot();
    for writes in 0..2 {
        library.memory.fail_after(writes, Fault::DiskFull);
        let error = library.publish(&files([("new", 5)])).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Full);
        assert!(library.memory.snapshot() == before);
    }
    library.memory.repair();

    // Now it is the private folder that takes no write.
    let obstacle = library.scratch.path().join("gateway/library.toml.draft");
    std::fs::create_dir(&obstacle).unwrap();
    library.publish(&files([("new", 5)])).unwrap_err();
    assert!(library.memory.snapshot() == before);
    open(&library).unwrap();
}

#[test]
fn what_a_killed_publish_left_goes_before_the_next_one_writes() {
    let library = Library::new();
    library.publish(&files([("old", 3)])).unwrap();
    let editions = || library.memory.list("master").unwrap().len();
    let publish = |progress: &mut dyn FnMut(u64) -> Result<()>| {
        let files = [document("old", 0)];
        let open = |_: &str| Ok(Box::new(repeat(0)) as Box<dyn Read>);
        let publication = Publication::new(BlockLayout::default(), &files, &open);
        let mut writing = |done, _| if done > 0 { progress(done) } else { Ok(()) };
        library.folder.publish(library.store.clone(), publication, &mut writing).unwrap_err();
    };
    publish(&mut |done| {
        if done == 5 << 20 {
            library.memory.fail_after(0, Fault::Kill);
        }
        Ok(())
    });
    library.memory.repair();
    assert_eq!(editions(), 2);
    publish(&mut |_| {
        assert_eq!(editions(), 1);
        Err(veilram_error::Error::other("seen enough"))
    });
}

#[test]
fn nothing_is_deleted_that_is_another_librarys_or_the_users() {
    let other = Library::new();
    other.publish(&files([("theirs", 3)])).unwrap();
    let _their_gateway = open(&other).unwrap();
    for name in ["work/thesis", "work/0123456789abcdef/a", "master/0123456789abcdef/a", "root"] {
        other.memory.put(name, b"the user's").unwrap();
    }
    let before = other.memory.snapshot();

    let library = Library::in_store(other.memory.clone());
    for size in 1..3 {
        library.publish(&files([("ours", size)])).unwrap();
        drop(open(&library).unwrap());
        open(&library).unwrap().clean_up().unwrap();
    }
    let mut after = other.memory.snapshot();
    assert!(before.iter().all(|(name, bytes)| after.remove(name).as_ref() == Some(bytes)));
    assert_eq!(after.len(), 2, "one object of blocks and a catalogue: {:?}", after.keys());
}

#[test]
fn a_store_that_is_away_is_no_tampering_and_a_lost_one_can_be_filled_again() {
    let library = Library::new();
    library.publish(&files([("a", 3)])).unwrap();
    let failure = || open(&library).err().map(|error| error.kind());
    let mut objects = library.memory.snapshot();
    objects.pop_first();
    library.memory.restore(objects);
    assert_eq!(failure(), Some(ErrorKind::Tampered));
    library.memory.restore([].into());
    assert_eq!(failure(), Some(ErrorKind::Unreachable));
    assert!(library.publish(&files([("a", 3)])).unwrap().changes.is_previous_lost);
    assert_eq!(failure(), None);
}
