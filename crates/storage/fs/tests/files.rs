//! The file layer against a plain map of paths, with crashes and with two instances.

mod common;

use std::fs;
use std::path::Path;

use common::*;
use veilram_error::ErrorKind;
use veilram_fs::{Existing, PutOptions, Source};
use veilram_store::Fault;

fn is_under(name: &str, top: &str) -> bool {
    Path::new(name).starts_with(top)
}

/// Adds the folders above `name`, unless a file is in the way.
fn make_parents(tree: &mut Tree, name: &str) -> bool {
    let above: Vec<_> = name.match_indices('/').map(|(at, _)| name[..at].to_owned()).collect();
    let is_clear = above.iter().all(|folder| !matches!(tree.get(folder), Some(Some(_))));
    tree.extend(above.into_iter().filter(|_| is_clear).map(|folder| (folder, None)));
    is_clear
}

fn random_changes_agree_with_a_map(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 1, 4000);
    let mut tree = Tree::new();
    let fs = rig.open().unwrap();
    for round in 0..1200 {
        let mut pick = || {
            let depth = rig.random.below(3);
            let names = (0..=depth)
                .map(|_| rig.random.below(9) as usize)
                .map(|n| n.to_string().repeat(1 + n * 31));
            names.collect::<Vec<_>>().join("/")
        };
        let name = pick();
        let other = pick();
        match rig.random.below(6) {
            0 => {
                assert_eq!(fs.remove(&path(&name), true).is_ok(), tree.contains_key(&name));
                tree.retain(|other, _| !is_under(other, &name));
            }
            1 => {
                let has_parent =
                    other.rsplit_once('/').is_none_or(|(above, _)| tree.get(above) == Some(&None));
                let is_apart = !is_under(&name, &other) && !is_under(&other, &name);
                let may = tree.contains_key(&name) && has_parent && is_apart;
                assert_eq!(fs.rename(&path(&name), &path(&other), Existing::Replace).is_ok(), may);
                if may {
                    tree.retain(|old, _| !is_under(old, &other));
                    let moved: Vec<_> =
                        tree.extract_if(.., |old, _| is_under(old, &name)).collect();
                    tree.extend(
                        moved.into_iter().map(|(old, v)| (old.replacen(&name, &other, 1), v)),
                    );
                }
            }
            2 => {
                let may = make_parents(&mut tree, &format!("{name}/"));
                assert_eq!(fs.make_folder(&path(&name), true).is_ok(), may);
            }
            _ => {
                let bytes = rig.bytes([0, 1, 960, 961, 1024, 1025, 30_000][round % 7]);
                let may = tree.get(&name) != Some(&None) && make_parents(&mut tree, &name);
                assert_eq!(write(&fs, &name, &bytes).is_ok(), may);
                tree.extend(may.then_some((name, Some(bytes))));
            }
        }
        if round % 300 == 299 {
            assert_eq!(tree_of(&fs), tree);
        }
    }
    assert_leaks_nothing(&fs);
}

fn a_large_directory_is_listed_and_changed_in_few_accesses(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 2, 30_000);
    let local = tempfile::tempdir().unwrap();
    let mut names: Vec<_> =
        (0..10_000).map(|number| format!("file-{}", number * 7919 % 10_007)).collect();
    names.iter().for_each(|name| fs::write(local.path().join(name), name).unwrap());
    let fs = rig.open().unwrap();
    put(&fs, &Source::scan(local.path(), None).unwrap(), "big", Existing::Refuse).unwrap();
    let fs = fs.with_pad(false);
    let mut before = fs.store().accesses();
    let mut accesses =
        || fs.store().accesses() - std::mem::replace(&mut before, fs.store().accesses());
    write(&fs, "big/new", b"").unwrap();
    fs.remove(&path("big/new"), false).unwrap();
    assert!(accesses() < 45);
    let listed = fs.list(&path("big"), false, false).unwrap();
    let listing = accesses();
    assert!(listing < 1000, "{listing}");
    names.sort();
    assert!(listed.iter().map(|entry| entry.path.to_str().unwrap()).eq(&names));
    assert_eq!(read(&fs, "big/file-5000", false).unwrap(), b"file-5000");
    assert_leaks_nothing(&fs);
}

fn a_full_vault_refuses_and_can_be_emptied(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 3, 200);
    let fs = rig.open().unwrap();
    let endless =
        fs.put_stream(&mut std::io::repeat(1), &path("x"), Existing::Refuse, &mut |_, _| {});
    assert_eq!(endless.unwrap_err().kind(), ErrorKind::Full);
    let name = |number: usize| format!("{:0200}", number * 37 % 211);
    let stored = (0..).take_while(|&number| write(&fs, &name(number), b"data").is_ok()).count();
    while write(&fs, &format!("{:x}", rig.random.word()), b"").is_ok() {}
    assert_eq!(write(&fs, "more", b"").unwrap_err().kind(), ErrorKind::Full);
    assert!(stored > 100);
    for number in 0..stored {
        assert_eq!(read(&fs, &name(number), false).unwrap(), b"data");
        fs.remove(&path(&name(number)), false).unwrap();
    }
    assert_leaks_nothing(&fs);
}

fn local_tree(rig: &mut Rig, files: usize) -> (tempfile::TempDir, Tree) {
    let local = tempfile::tempdir().unwrap();
    let mut tree = Tree::new();
    for number in 0..files {
        let name = format!("{}/{number:060}", number % 3);
        let bytes = rig.bytes(number * number * 9);
        fs::create_dir_all(local.path().join(&name[..1])).unwrap();
        fs::write(local.path().join(&name), &bytes).unwrap();
        make_parents(&mut tree, &format!("top/{name}"));
        tree.insert(format!("top/{name}"), Some(bytes));
    }
    (local, tree)
}

#[test]
fn a_crash_leaves_the_old_or_the_new_and_leaks_no_room() {
    let versions =
        [20, 36].map(|files| local_tree(&mut Rig::new(Blocks::Vault, files, 1), files as usize));
    let [old, new] = [0, 1].map(|at| Source::scan(versions[at].0.path(), None).unwrap());
    let mut kept = 0;
    let mut changed = 0;
    for seed in 0..120 {
        let mut rig = Rig::new(Blocks::Vault, seed, 600);
        let fs = rig.open().unwrap();
        put(&fs, &old, "top", Existing::Refuse).unwrap();
        rig.store.fail_after(rig.random.below(if seed % 4 == 3 { 40 } else { 220 }), Fault::Kill);
        let existing = if seed % 4 == 2 { Existing::Update } else { Existing::Replace };
        let (outcome, goal) = match seed % 4 {
            3 => (fs.remove(&path("top"), true), &Tree::new()),
            mode => {
                let options = PutOptions { existing, bulk: mode == 1 };
                (fs.put(&new, &path("top"), options, &mut |_, _| {}).map(drop), &versions[1].1)
            }
        };
        drop(fs);
        rig.store.repair();
        rig.store.cut_power(&mut rig.random);

        let fs = rig.open().unwrap();
        let found = tree_of(&fs);
        let before = &versions[0].1;
        if found == *goal {
            changed += usize::from(outcome.is_err());
        } else if existing == Existing::Update {
            let is_either =
                |(name, value)| [before, goal].iter().any(|tree| tree.get(name) == Some(value));
            assert!(
                outcome.is_err()
                    && found.iter().all(is_either)
                    && before.keys().all(|k| found.contains_key(k))
            );
        } else {
            assert!(outcome.is_err() && found == *before, "seed {seed}");
            kept += 1;
        }
        assert_leaks_nothing(&fs);
    }
    assert!(kept > 10 && changed > 5, "{kept} {changed}");
}

#[test]
fn a_large_stream_that_dies_is_swept() {
    let mut rig = Rig::new(Blocks::Vault, 4, 8000);
    let bytes = rig.bytes(3 << 20);
    for operations in [30, 150, 300, u32::MAX] {
        let fs = rig.open().unwrap();
        rig.store.fail_after(operations, Fault::Kill);
        let outcome =
            fs.put_stream(&mut &bytes[..], &path("big"), Existing::Refuse, &mut |_, _| {});
        drop(fs);
        rig.store.repair();
        let fs = rig.open().unwrap();
        assert_eq!(read(&fs, "big", false).is_ok_and(|found| found == bytes), outcome.is_ok());
        assert_leaks_nothing(&fs);
    }
}

fn an_update_copies_only_what_differs(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 5, 4000);
    let (local, mut tree) = local_tree(&mut rig, 60);
    let fs = rig.open().unwrap();
    let update =
        || put(&fs, &Source::scan(local.path(), None).unwrap(), "top", Existing::Update).unwrap();
    assert_eq!((update(), update()), (60, 0));
    // More than the orphan list holds at once.
    let names: Vec<_> = tree.keys().filter(|name| name.len() > 9).skip(10).cloned().collect();
    for name in names.into_iter().chain(["top/1/new".into()]) {
        fs::write(local.path().join(&name[4..]), "changed").unwrap();
        tree.insert(name, Some(b"changed".into()));
    }
    fs::remove_file(local.path().join(format!("0/{:060}", 0))).unwrap();
    assert_eq!((update(), update()), (51, 0));
    assert_eq!(tree_of(&fs), tree);
    assert_leaks_nothing(&fs);
}

fn threads_of_two_instances_share_one_directory(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 7, 4000);
    rig.threads = true;
    let instances = [rig.open().unwrap(), rig.open().unwrap()];
    let name = |thread: u8, round: u8| format!("shared/{thread}-{round:050}");
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let fs = &instances[usize::from(thread % 2)];
            scope.spawn(move || {
                for round in 0..15 {
                    write(fs, &name(thread, round), &[round; 40_000]).unwrap();
                    write(fs, "contested", &[thread; 3000]).unwrap();
                }
            });
        }
    });
    let tree = tree_of(&instances[0]);
    assert_eq!(tree.len(), 62);
    assert!((0..60).all(|n| tree[&name(n % 4, n / 4)] == Some(vec![n / 4; 40_000])));
    assert!((0..4).any(|thread| tree["contested"] == Some(vec![thread; 3000])));
    assert_leaks_nothing(&instances[1]);
}

fn deep_paths_fit_the_smallest_transactions(blocks: Blocks) {
    let fs = Rig::new(blocks, 8, 1000).open().unwrap();
    let name = format!("{}file", "d/".repeat(100));
    write(&fs, &name, &[1; 22_000]).unwrap();
    fs.make_folder(&path(&"e/".repeat(100)), true).unwrap();
    assert_eq!(read(&fs, &name, false).unwrap(), [1; 22_000]);
    assert_leaks_nothing(&fs);
}

fn a_walk_never_sees_half_of_a_rename(blocks: Blocks) {
    let fs = Rig::new(blocks, 9, 1000).open().unwrap();
    let places = ["x".to_owned(), format!("{}x", "a/".repeat(6))];
    write(&fs, &places[1], b"").unwrap();
    std::thread::scope(|scope| {
        let mover = scope.spawn(|| {
            for round in 1..=300 {
                let from = &places[round % 2];
                let to = &places[1 - round % 2];
                fs.rename(&path(from), &path(to), Existing::Refuse).unwrap();
            }
        });
        while !mover.is_finished() {
            match fs.list(&path("/"), true, false) {
                Ok(listed) => assert_eq!(listed.len(), 7),
                Err(error) => assert!(error.to_string().contains("kept changing")),
            }
        }
    });
}

on_both_stores! {
    random_changes_agree_with_a_map,
    a_large_directory_is_listed_and_changed_in_few_accesses,
    a_full_vault_refuses_and_can_be_emptied,
    an_update_copies_only_what_differs,
    threads_of_two_instances_share_one_directory,
    deep_paths_fit_the_smallest_transactions,
    a_walk_never_sees_half_of_a_rename,
}
