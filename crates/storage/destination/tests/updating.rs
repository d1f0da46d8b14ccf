//! What another user can make of root's update of a tree in use.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::Path;

use rustix::fs::FileType;
use veilram_destination::{FileAttributes, Guard, PathDestination};

const PROGRAM: FileAttributes<'_> = FileAttributes {
    kind: FileType::RegularFile,
    mode: 0o4755,
    modified: (1, 0),
    user: Some(0),
    group: Some(0),
    is_foreign: false,
    xattrs: Some(&[]),
};

#[test]
fn root_follows_no_link_and_gives_no_rights_to_what_was_swapped_in() {
    if !rustix::process::geteuid().is_root() {
        return veilram_testkit::skip("root");
    }
    let scratch = tempfile::tempdir().unwrap();
    let [top, folder, outside] = ["top", "top/folder", "outside"].map(|it| scratch.path().join(it));
    [&folder, &outside].into_iter().for_each(|path| fs::create_dir_all(path).unwrap());
    let place = PathDestination::updating(&top, false, Guard::default()).unwrap();
    let mut partial = place.begin(true).unwrap();
    let writer = partial.writer();
    let file = Path::new("folder/file");
    writer.create_file(file, 0o600).unwrap();
    let temporary = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();

    chown(&temporary, Some(1234), None).unwrap();
    writer.set_attributes(file, &PROGRAM).unwrap();
    let found = temporary.metadata().unwrap();
    assert_eq!((found.uid(), found.mode() & 0o7777), (1234, 0o755));

    let before = outside.metadata().unwrap().mode();
    fs::remove_file(&temporary).and_then(|()| symlink(&outside, &temporary)).unwrap();
    assert!(writer.set_attributes(file, &PROGRAM).is_err());
    assert_eq!(outside.metadata().unwrap().mode(), before);

    fs::remove_dir_all(&folder).and_then(|()| symlink(&outside, &folder)).unwrap();
    assert!(writer.create_file(Path::new("folder/other"), 0o600).is_err());
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
}
