//! Finding the files to publish.

use std::fs;
use std::os::unix::fs::symlink;

use veilram_error::ErrorKind;
use veilram_library::Documents;

#[test]
fn hidden_and_private_folders_count_once_and_only_the_top_may_be_a_link() {
    let top = tempfile::tempdir().unwrap();
    let private = ["gateway/library.toml", "gateway/publish.lock"];
    for name in ["a", ".env", ".git/HEAD", "deep/.b", "deep/er/c"].iter().chain(&private) {
        let path = top.path().join("docs").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "version = 2").unwrap();
    }
    symlink("deep", top.path().join("docs/link")).unwrap();
    symlink("docs", top.path().join("alias")).unwrap();

    for root in ["docs", "docs/", "./docs/.", "alias"].map(|name| top.path().join(name)) {
        let found = Documents::find(&root, false, &[]).unwrap();
        let files = found.files.iter().map(|it| (&it.file.name[..], it.file.size));
        assert!(files.eq([("a", 11), ("deep/er/c", 11)]));
        assert_eq!(Documents::find(&root, false, &["/deep/er".into()]).unwrap().files.len(), 1);
        assert_eq!(found.hidden, 3);
        let excluded: Vec<_> = found.excluded.into_iter().map(|entry| entry.path).collect();
        assert_eq!(excluded, [root.join("gateway"), root.join("link")]);
        assert_eq!(Documents::find(&root, true, &[]).unwrap().files.len(), 5);
    }
    let absent = Documents::find(&top.path().join("absent"), false, &[]).err().unwrap();
    assert!(absent.kind() == ErrorKind::NotFound && absent.to_string().starts_with("cannot list"));
}
