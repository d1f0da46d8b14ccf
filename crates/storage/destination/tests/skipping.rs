//! Entries that a disk cannot hold, and what becomes of their old copies.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use veilram_destination::{FileAttributes, Guard, Partial, PathDestination};

fn at(path: &str) -> &Path {
    Path::new(path)
}

fn begin(place: &PathDestination) -> Partial<'_> {
    let mut partial = place.begin(true).unwrap();
    partial.writer().create_folder(at(""), 0o700).unwrap();
    partial
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Making one name twice is what a disk that ignores case sees of `A` and `a`.
#[test]
fn nothing_is_written_through_a_link_whose_name_collides_with_a_folders() {
    let work = tempfile::tempdir().unwrap();
    fs::create_dir(work.path().join("outside")).unwrap();
    let place = PathDestination::new(&work.path().join("copy"), false, Guard::default()).unwrap();
    let mut partial = begin(&place);
    let writer = partial.writer();
    writer.create_link(at("a"), at("../outside")).unwrap();
    writer.create_folder(at("a"), 0o700).unwrap();
    assert!(writer.create_file(at("a/file"), 0o600).unwrap().is_none());
    assert!(writer.create_file(at(&"n".repeat(300)), 0o600).unwrap().is_none());
    assert!(writer.create_file(at("fine"), 0o600).unwrap().is_some());
    let skipped = partial.publish().unwrap();
    let causes = ["that of another entry", "folder was left out", "too long"];
    assert_eq!(skipped.len(), causes.len());
    assert!(skipped.iter().zip(causes).all(|(entry, cause)| entry.cause.contains(cause)));
    assert_eq!(skipped[1].path, work.path().join("copy/a/file"));
    assert!(names(&work.path().join("outside")).is_empty());
    assert_eq!(names(&work.path().join("copy")), ["a", "fine"]);
}

#[test]
fn a_skipped_entry_keeps_its_old_copy_but_takes_nothing_from_behind_a_link() {
    let work = tempfile::tempdir().unwrap();
    let path = |name: &str| work.path().join(name);
    for name in ["copy/sealed/kept/file", "copy/replaced", "outside/file"] {
        fs::create_dir_all(path(name).parent().unwrap()).unwrap();
        fs::write(path(name), "old").unwrap();
    }
    symlink("../outside", path("copy/linked")).unwrap();
    let place = PathDestination::new(&path("copy"), true, Guard::default()).unwrap();
    let mut partial = begin(&place);
    let writer = partial.writer();
    for (folder, skipped) in [("sealed", "sealed/kept"), ("linked", "linked/file")] {
        writer.create_folder(at(folder), 0o700).unwrap();
        writer.skip(at(skipped), "no room for it");
    }
    let attributes = FileAttributes {
        kind: rustix::fs::FileType::Directory,
        mode: 0o500,
        modified: (1000, 0),
        user: None,
        group: None,
        is_foreign: false,
        xattrs: Some(&[]),
    };
    writer.set_attributes(at("sealed"), &attributes).unwrap();
    assert_eq!(partial.publish().unwrap().len(), 2);

    assert_eq!(fs::read(path("copy/sealed/kept/file")).unwrap(), b"old");
    let sealed = path("copy/sealed").metadata().unwrap();
    assert_eq!((sealed.mode() & 0o777, sealed.mtime()), (0o500, 1000));
    assert_eq!(names(&path("copy")), ["linked", "sealed"]);
    assert_eq!(names(&path("outside")), ["file"]);
    assert_eq!(names(work.path()), ["copy", "outside"]);
    fs::set_permissions(path("copy/sealed"), Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn what_appears_during_the_fetch_is_not_destroyed() {
    let work = tempfile::tempdir().unwrap();
    let copy = work.path().join("copy");
    for (may_replace, cause) in [(false, "is a folder"), (true, "holds a vault")] {
        let place = PathDestination::new(&copy, may_replace, Guard::default()).unwrap();
        let partial = begin(&place);
        fs::create_dir_all(copy.join("v")).unwrap();
        fs::write(copy.join("v/root"), "veilram vault\n...").unwrap();
        assert!(partial.publish().unwrap_err().to_string().contains(cause));
        assert_eq!(names(&copy.join("v")), ["root"]);
        assert_eq!(names(work.path()), ["copy"]);
        fs::remove_dir_all(&copy).unwrap();
    }
}
