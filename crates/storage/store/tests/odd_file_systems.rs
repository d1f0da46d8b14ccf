//! A folder store on file systems that fail or refuse, and in a process that changes around it.
//!
//! Each test runs again in a process of its own, which gets its folder in `FOLDER`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use veilram_store::{BlobStore, FolderStore, Lockable, LogStore};
use veilram_testkit::store::{conforms, read};

const FOLDER: &str = "VEILRAM_TEST_FOLDER";
const LONG: Duration = Duration::from_secs(60);
const NOBODY: u32 = 65534;

fn given_folder() -> Option<PathBuf> {
    std::env::var_os(FOLDER).map(PathBuf::from)
}

/// `command` ends with this program.
fn run_again(command: &mut Command, folder: &Path) {
    let test = std::thread::current().name().unwrap().to_owned();
    let output = command.args(["--exact", &test]).env(FOLDER, folder).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("1 passed"), "{output:?}");
}

/// Runs the test again, with a system call that fails on these paths of the folder.
fn run_with_failing(call: &str, error: &str, paths: &[&str]) {
    let Some(strace) = veilram_testkit::outside_program("strace") else { return };
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    let notes = tempfile::NamedTempFile::new().unwrap();
    let mut command = Command::new(strace);
    command.arg("--follow-forks").arg("--output").arg(notes.path());
    command.args([format!("--trace={call}"), format!("--inject={call}:error={error}")]);
    for path in paths {
        command.arg("--trace-path").arg(top.join(path).components().as_path());
    }
    run_again(command.arg(std::env::current_exe().unwrap()), &top);
    assert!(fs::read_to_string(notes).unwrap().contains("INJECTED"));
}

#[test]
fn a_failed_close_is_a_failed_write() {
    let Some(folder) = given_folder() else {
        return run_with_failing("close", "EIO", &["run", "root.new", "log/0"]);
    };
    let store = FolderStore::new(&folder);
    assert!(store.put("run", b"data").is_err());
    assert!(store.swap("root", None, b"data").is_err() && !folder.join("root").exists());
    assert!(store.append("log/0", 0, b"data").unwrap());
    assert!(store.append("log/1", 0, b"data").is_err());
    assert!(store.cut("log/0", 1).is_err());
}

#[test]
fn it_works_where_a_folder_cannot_be_synced() {
    let Some(folder) = given_folder() else {
        return run_with_failing("fsync", "EINVAL", &["", "store", "store/a", "store/a/b"]);
    };
    conforms(&FolderStore::create(folder.join("store")).unwrap());
}

#[test]
fn it_works_where_the_server_has_no_locks() {
    let Some(folder) = given_folder() else {
        let files = ["lock/turn.lock", "lock/queue.lock", "lock/presence.lock"];
        return run_with_failing("flock", "ENOLCK", &files);
    };
    conforms(&FolderStore::new(folder));
}

#[test]
fn a_read_only_folder_can_be_read_even_with_a_conflict_copy() {
    let Some(folder) = given_folder() else {
        let folder = tempfile::tempdir().unwrap();
        for name in ["root", "root (conflicted copy)"] {
            fs::write(folder.path().join(name), name).unwrap();
            fs::set_permissions(folder.path().join(name), Permissions::from_mode(0o444)).unwrap();
        }
        fs::set_permissions(&folder, Permissions::from_mode(0o555)).unwrap();
        let mut command = Command::new("/proc/self/exe");
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY);
        }
        run_again(&mut command, folder.path());
        return fs::set_permissions(&folder, Permissions::from_mode(0o700)).unwrap();
    };
    let store = FolderStore::new(folder);
    let _lock = store.acquire_lock(LONG).unwrap();
    assert!(store.put("run", b"").is_err() && read(&store, "run", 0, 1).is_err());
    assert_eq!(store.get("root", 9).unwrap().unwrap(), b"root");
    assert!(store.acquire_lock(Duration::from_millis(10)).is_err());
}

#[test]
fn a_relative_path_outlasts_a_change_of_the_working_folder() {
    let Some(folder) = given_folder() else {
        let folder = tempfile::tempdir().unwrap();
        return run_again(&mut Command::new(std::env::current_exe().unwrap()), folder.path());
    };
    std::env::set_current_dir(&folder).unwrap();
    let store = FolderStore::create("store").unwrap();
    std::env::set_current_dir("store").unwrap();
    store.put("run", b"data").unwrap();
    assert_eq!(fs::read(folder.join("store/run")).unwrap(), b"data");
}
