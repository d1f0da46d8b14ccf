//! What the walks of a tree find before a copy replaces it or is merged into it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use veilram_destination::{Guard, PathDestination};
use veilram_error::{ErrorKind, Remedy, Result};

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// Publishes a copy of empty files. A name that ends in a slash is a folder's.
fn copy(place: &PathDestination, names: &[&str]) -> Result<()> {
    let mut partial = place.begin(true)?;
    let writer = partial.writer();
    writer.create_folder("".as_ref(), 0o777)?;
    for name in names {
        match name.strip_suffix('/') {
            Some(folder) => writer.create_folder(folder.as_ref(), 0o777)?,
            None => {
                let file = writer.create_file(name.as_ref(), 0o666)?.unwrap();
                writer.finish_file(name.as_ref(), file, Ok(()))?;
            }
        }
    }
    partial.publish().map(drop)
}

#[test]
fn a_protected_file_is_found_deep_in_a_tree_but_not_behind_a_link() {
    let top = tempfile::tempdir().unwrap();
    let password = top.path().join("old/a/b/password");
    write(&password, "secret");
    write(&top.path().join("other/file"), "");
    symlink("../old", top.path().join("other/link")).unwrap();
    let guard = Guard::default().protect(&password, "the password file");
    let replace =
        |name| copy(&PathDestination::new(&top.path().join(name), true, guard.clone())?, &["new"]);

    let refusal = replace("old").unwrap_err().to_string();
    assert!(refusal.contains("holds the password file") && refusal.contains("old/a/b/password"));
    replace("other").unwrap();
    assert_eq!(fs::read(password).unwrap(), b"secret");
}

#[test]
fn a_merge_moves_new_folders_whole_and_moves_nothing_if_a_name_clashes() {
    let top = tempfile::tempdir().unwrap();
    let read = |name| fs::read_to_string(top.path().join(name)).ok();
    write(&top.path().join("both/replaced"), "old");
    write(&top.path().join("both/kept"), "old");
    let place = PathDestination::merging(top.path(), Guard::default()).unwrap();

    let clash = copy(&place, &["first", "both/", "both/replaced", "both/kept/"]).unwrap_err();
    assert_eq!(clash.kind(), ErrorKind::AlreadyExists);
    assert_eq!([read("first"), read("both/replaced")], [None, Some("old".into())]);

    copy(&place, &["new/", "new/deep/", "new/deep/file", "both/", "both/replaced"]).unwrap();
    let found = ["new/deep/file", "both/replaced", "both/kept"].map(|name| read(name).unwrap());
    assert_eq!(found, ["", "", "old"]);
}

#[test]
fn a_name_that_is_taken_is_refused_with_a_remedy_and_no_flag() {
    let top = tempfile::tempdir().unwrap();
    write(&top.path().join("folder/file"), "");
    for (name, remedy) in
        [("folder", Remedy::ReplaceLocalFolder), ("folder/file", Remedy::ReplaceFile)]
    {
        let error =
            PathDestination::new(&top.path().join(name), false, Guard::default()).unwrap_err();
        assert_eq!(error.remedy(), Some(remedy));
        assert!(!error.to_string().contains("--force"), "{error}");
    }
}
