//! Backups and collections: what they cost, and what kills and other machines do to them.

mod common;

use std::cell::RefCell;
use std::fs;
use std::path::Path;

use common::*;
use tempfile::TempDir;
use veilram_error::Result;
use veilram_fs::{
    BackupOptions, BackupReport, Existing, FileSystem, KeepPolicy, Selection, Source,
};
use veilram_store::Fault;

fn back_up_with(
    fs: &FileSystem,
    local: &Path,
    meanwhile: &mut dyn FnMut(),
) -> Result<BackupReport> {
    let source = Selection::new(local, &[])?;
    fs.backup(&source, &path("top"), &BackupOptions::default(), &mut |_, _| meanwhile())
}

fn back_up(fs: &FileSystem, local: &Path) -> Result<String> {
    Ok(back_up_with(fs, local, &mut || {})?.snapshot.unwrap())
}

fn forget(fs: &FileSystem, ids: &[String]) -> Result<()> {
    fs.forget(ids, KeepPolicy::default(), false).map(drop)
}

fn ids(fs: &FileSystem) -> Vec<String> {
    fs.snapshots(&path("/")).unwrap().into_iter().map(|snapshot| snapshot.id).collect()
}

fn tree_at(fs: &FileSystem, id: &str) -> Tree {
    tree_of(&fs.at_snapshot(id, &path("top")).unwrap())
}

fn used(fs: &FileSystem) -> u64 {
    fs.store().usage().unwrap().used
}

/// A local tree, with what a backup of it has to hold.
struct Home {
    folder: TempDir,
    tree: Tree,
}

impl Home {
    fn new(rig: &mut Rig, files: usize) -> Self {
        let tree = Tree::from([("top".into(), None)]);
        let mut home = Self { folder: tempfile::tempdir().unwrap(), tree };
        for number in 0..files {
            home.write(&format!("{}/{number}", number % 3), rig.bytes(number * 397 % 5000));
        }
        home
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    fn write(&mut self, name: &str, bytes: Vec<u8>) {
        let (folder, _) = name.split_once('/').unwrap();
        fs::create_dir_all(self.path().join(folder)).unwrap();
        fs::write(self.path().join(name), &bytes).unwrap();
        self.tree.insert(format!("top/{folder}"), None);
        self.tree.insert(format!("top/{name}"), Some(bytes));
    }

    fn remove(&mut self, name: &str) -> Vec<u8> {
        fs::remove_file(self.path().join(name)).unwrap();
        self.tree.remove(&format!("top/{name}")).unwrap().unwrap()
    }
}

/// Without snapshots and files, only the superblock, the root and the catalogue may take room.
#[track_caller]
fn assert_all_comes_free(fs: &FileSystem) {
    for entry in fs.list(&path("/"), false, false).unwrap() {
        fs.remove(&path(entry.path.to_str().unwrap()), true).unwrap();
    }
    forget(fs, &ids(fs)).unwrap();
    assert!(used(fs) <= 3, "{} blocks are left", used(fs));
}

fn a_snapshot_costs_what_changed_also_across_renames(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 1, 4096);
    let mut home = Home::new(&mut rig, 60);
    home.write("0/large", rig.bytes(300 << 10));
    let fs = rig.open().unwrap();
    back_up(&fs, home.path()).unwrap();
    let first = used(&fs);
    back_up(&fs, home.path()).unwrap();
    assert!(used(&fs) - first <= 2);
    let large = home.remove("0/large");
    home.write("3/renamed", large);
    let id = back_up(&fs, home.path()).unwrap();
    assert!(used(&fs) - first <= 12, "{}", used(&fs) - first);
    assert_eq!(tree_at(&fs, &id), home.tree);
    assert_all_comes_free(&fs);
}

fn forget_frees_the_blocks_that_no_snapshot_needs(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 2, 4096);
    let mut home = Home::new(&mut rig, 20);
    home.write("0/first", rig.bytes(100 << 10));
    home.write("1/both", rig.bytes(200 << 10));
    let fs = rig.open().unwrap();
    let first = back_up(&fs, home.path()).unwrap();
    home.remove("0/first");
    let (second, second_tree) = (back_up(&fs, home.path()).unwrap(), home.tree.clone());
    home.remove("1/both");
    let third = back_up(&fs, home.path()).unwrap();
    // A file shares a block with each of its neighbours, and a few pages of folders go with it.
    for (id, own) in [(first, 100), (second.clone(), 200)] {
        assert_eq!(tree_at(&fs, &second), second_tree);
        let before = used(&fs);
        forget(&fs, &[id]).unwrap();
        assert!((own - 2..own + 8).contains(&(before - used(&fs))), "{}", before - used(&fs));
    }
    assert_eq!(tree_at(&fs, &third), home.tree);
    assert_all_comes_free(&fs);
}

fn forget_beside_a_backup_frees_nothing_that_it_takes_over(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 3, 4096);
    let mut home = Home::new(&mut rig, 30);
    rig.threads = true;
    let (fs, other) = (rig.open().unwrap(), rig.open().unwrap());
    let first = back_up(&fs, home.path()).unwrap();
    home.write("2/new", rig.bytes(60 << 10));
    let mut once = Some(|| {
        other.remove(&path("top"), true).unwrap();
        forget(&other, &[first]).unwrap();
        assert!(used(&other) <= 3);
    });
    let report = back_up_with(&fs, home.path(), &mut || once.take().map_or((), |act| act()));
    assert!(once.is_none());
    assert_eq!(tree_at(&other, &report.unwrap().snapshot.unwrap()), home.tree);
    assert_all_comes_free(&fs);
}

fn a_file_that_vanishes_meanwhile_is_named_and_the_rest_is_done(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 4, 4096);
    let mut home = Home::new(&mut rig, 0);
    ["0/a", "0/b", "0/c"].into_iter().for_each(|name| home.write(name, rig.bytes(3000)));
    let fs = rig.open().unwrap();
    let local = home.path().to_owned();
    let home = RefCell::new(home);
    let mut once = Some(|| drop(home.borrow_mut().remove("0/c")));
    let report = back_up_with(&fs, &local, &mut || once.take().map_or((), |act| act())).unwrap();
    assert!(matches!(&report.skipped[..], [only] if only.path.ends_with("0/c")), "{report:?}");
    assert_eq!(tree_of(&fs), home.borrow().tree);
}

fn small_files_that_are_put_together_cost_about_their_bytes(blocks: Blocks) {
    let mut rig = Rig::with_block_size(blocks, 5, 4096, 4096);
    let mut home = Home::new(&mut rig, 0);
    (0..600).for_each(|number| home.write(&format!("{}/{number}", number % 2), rig.bytes(700)));
    let fs = rig.open().unwrap();
    put(&fs, &Source::scan(home.path(), None).unwrap(), "top", Existing::Refuse).unwrap();
    assert!(used(&fs) * 4096 < 600 * 700 * 3 / 2, "{}", used(&fs));
    for number in (0..600).step_by(7) {
        let name = format!("{}/{number}", number % 2);
        home.remove(&name);
        fs.remove(&path(&format!("top/{name}")), false).unwrap();
    }
    assert_eq!(tree_of(&fs), home.tree);
    assert_leaks_nothing(&fs);
}

on_both_stores!(
    a_snapshot_costs_what_changed_also_across_renames,
    forget_frees_the_blocks_that_no_snapshot_needs,
    forget_beside_a_backup_frees_nothing_that_it_takes_over,
    a_file_that_vanishes_meanwhile_is_named_and_the_rest_is_done,
    small_files_that_are_put_together_cost_about_their_bytes,
);

#[test]
fn a_killed_backup_or_forget_loses_nothing_and_leaks_no_room() {
    let mut rig = Rig::new(Blocks::Vault, 6, 1024);
    let mut home = Home::new(&mut rig, 25);
    home.write("1/old", rig.bytes(40 << 10));
    let fs = rig.open().unwrap();
    let first = back_up(&fs, home.path()).unwrap();
    home.remove("1/old");
    let (second, second_tree) = (back_up(&fs, home.path()).unwrap(), home.tree.clone());
    drop(fs);
    let stored = rig.store.snapshot();
    let fs = rig.open().unwrap();
    forget(&fs, std::slice::from_ref(&first)).unwrap();
    let needed = used(&fs);
    drop(fs);
    home.write("2/new", rig.bytes(50 << 10));

    let mut kills = [0, 0];
    for round in 0..80 {
        let is_backup = round % 2 == 1;
        rig.store.restore(stored.clone());
        rig.heads = Default::default();
        let fs = rig.open().unwrap();
        rig.store.fail_after(round / 2 * 4 + rig.random.below(4), Fault::Kill);
        let outcome = match is_backup {
            true => back_up(&fs, home.path()).map(drop),
            false => forget(&fs, std::slice::from_ref(&first)),
        };
        kills[usize::from(is_backup)] += usize::from(outcome.is_err());
        drop(fs);
        rig.store.repair();
        rig.store.cut_power(&mut rig.random);

        let fs = rig.open().unwrap();
        assert_eq!(tree_at(&fs, &second), second_tree);
        if is_backup {
            let found = tree_of(&fs);
            assert!(found == home.tree || (found == second_tree && outcome.is_err()));
            let again = back_up(&fs, home.path()).unwrap();
            assert_eq!(tree_at(&fs, &again), home.tree);
        } else {
            fs.forget(&[], KeepPolicy { last: 1, ..KeepPolicy::default() }, false).unwrap();
            assert_eq!(used(&fs), needed, "round {round}");
        }
        assert_all_comes_free(&fs);
    }
    assert!(kills.iter().all(|&count| count > 10), "{kills:?}");
}
