//! Servers that work, that refuse, and that talk nonsense.

use std::fs;
use std::io::{self, Cursor, Read as _, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use veilram_crypto::Stream;
use veilram_error::ErrorKind;
use veilram_store::{BlobStore, FolderStore, Lockable, LogStore, Read};
use veilram_testkit::Sshd;
use veilram_testkit::store::conforms;

use super::rig::{LONG, directly, store_in, through_ssh};
use crate::SftpStore;
use crate::client::Dial;
use crate::ssh::Channel;

fn in_home(sshd: &Sshd) -> SftpStore {
    SftpStore::over(sshd.url("a b/vault").parse().unwrap(), LONG, through_ssh(sshd)).unwrap()
}

#[track_caller]
fn assert_fails(store: &SftpStore, kind: ErrorKind, cause: &str) {
    let error = store.acquire_lock(LONG).err().unwrap();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}

#[test]
fn it_conforms_and_leaves_a_folder_store() {
    let sshd = Sshd::start();
    let store = in_home(&sshd);
    assert_fails(&store, ErrorKind::NotFound, "missing");
    store.make_folder().unwrap();
    store.make_folder().unwrap();
    conforms(&store);
    assert!(store.free_bytes().is_some() && store.append("log/1", 0, b"abc").unwrap());
    let local = FolderStore::new(sshd.path("home/a b/vault"));
    assert_eq!(local.list("").unwrap(), ["a", "log", "root"]);
    assert_eq!(local.get("root", 9).unwrap().unwrap(), b"456");
    assert_eq!(local.tail("log/1", 0, 9).unwrap().unwrap(), b"abc");
}

#[test]
fn it_moves_large_objects_and_reads_more_than_stay_open() {
    let folder = tempfile::tempdir().unwrap();
    let store = store_in(folder.path(), directly(&[]));
    let mut bytes = vec![0; 9 << 20];
    Stream::seeded(2).fill(&mut bytes);
    store.put("large", &bytes).unwrap();
    assert!(store.get("large", u64::MAX).unwrap().unwrap() == bytes);

    let mut parts = [[0; 4]; 1500];
    fs::create_dir(folder.path().join("many")).unwrap();
    let mut reads = Vec::new();
    for (number, buffer) in parts.iter_mut().enumerate() {
        let name = format!("many/{number}");
        fs::write(folder.path().join(&name), &bytes[number * 4..][..4]).unwrap();
        reads.push(Read { name, offset: 0, buffer });
    }
    store.read(&mut reads).unwrap();
    store.delete("many").unwrap();
    assert!(store.read(&mut reads).unwrap_err().to_string().contains("many/0: it is missing"));
    assert!(parts.as_flattened() == &bytes[..6000]);
}

#[test]
fn a_failed_login_names_its_cause() {
    let mut sshd = Sshd::start();
    fs::write(sshd.path("authorized_keys"), "").unwrap();
    assert_fails(&in_home(&sshd), ErrorKind::Unauthorized, "Permission denied");
    fs::write(sshd.path("known_hosts"), "").unwrap();
    assert_fails(&in_home(&sshd), ErrorKind::Unauthorized, "Host key verification failed");
    sshd.stop();
    assert_fails(&in_home(&sshd), ErrorKind::Unreachable, "Connection refused");
}

#[test]
fn a_server_that_cannot_do_enough_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let refuse = |options, cause| {
        assert_fails(&store_in(folder.path(), directly(options)), ErrorKind::Other, cause);
    };
    refuse(&["-P", "fsync"], "fsync@openssh.com");
    refuse(&["-P", "posix-rename"], "posix-rename@openssh.com");
    refuse(&["-P", "symlink"], "the link that the lock needs");
    refuse(&["-P", "mkdir"], "Permission denied");
}

#[test]
fn silence_and_chatter_are_reported() {
    let idle_program = || {
        let mut command = std::process::Command::new("sleep");
        command.arg("600");
        Channel::open(command)
    };
    let location = "sftp://127.0.0.1/any".parse().unwrap();
    let store =
        SftpStore::over(location, Duration::from_millis(50), Box::new(idle_program)).unwrap();
    assert_fails(&store, ErrorKind::Unreachable, "silent");
    let chatty: Dial = Box::new(move || {
        Ok(Channel { replies: Box::new(Cursor::new("Welcome!\n")), ..idle_program()? })
    });
    assert_fails(&store_in("/any".as_ref(), chatty), ErrorKind::Other, "login script");
}

/// Flips a bit of one byte in about every 300.
struct Noisy(Box<dyn io::Read + Send>, Stream);

impl io::Read for Noisy {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        for byte in &mut buffer[..count] {
            *byte ^= 1_u8.checked_shl(self.1.below(2400)).unwrap_or(0);
        }
        Ok(count)
    }
}

#[test]
fn damaged_replies_cause_no_panic() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("root"), "0123456789").unwrap();
    for seed in 0..200 {
        let noisy: Dial = Box::new(move || {
            let channel = directly(&[])()?;
            Ok(Channel {
                replies: Box::new(Noisy(channel.replies, Stream::seeded(seed))),
                ..channel
            })
        });
        let location = format!("sftp://127.0.0.1{}", folder.path().display()).parse().unwrap();
        let store = SftpStore::over(location, Duration::from_millis(20), noisy).unwrap();
        let _ =
            (store.list(""), store.get("root", u64::MAX), store.size("root"), store.free_bytes());
    }
}

#[test]
fn ssh_does_not_get_the_password() {
    let command = crate::ssh::command(&"sftp://nas/v".parse().unwrap());
    assert!(command.get_envs().eq([("VEILRAM_PASSWORD".as_ref(), None)]));
}

#[test]
fn a_refused_login_is_not_repeated_at_once() {
    static DIALS: AtomicUsize = AtomicUsize::new(0);
    let refusing: Dial = Box::new(|| {
        DIALS.fetch_add(1, SeqCst);
        Err(crate::failure::Failure::Fatal(ErrorKind::Unauthorized, "refused".into()))
    });
    let store = store_in("/any".as_ref(), refusing);
    (0..3).for_each(|_| assert_fails(&store, ErrorKind::Unauthorized, "refused"));
    assert_eq!(DIALS.load(SeqCst), 1);
}

#[test]
fn a_request_that_is_never_answered_times_out_while_others_are() {
    static DIALS: AtomicUsize = AtomicUsize::new(0);
    let forgetful: Dial = Box::new(|| {
        let lost = if DIALS.fetch_add(1, SeqCst) == 0 { 1 } else { usize::MAX };
        let mut channel = directly(&[])()?;
        let (replies, mut passed_on) = std::io::pipe().unwrap();
        let mut real = std::mem::replace(&mut channel.replies, Box::new(replies));
        std::thread::spawn(move || {
            (0..usize::MAX).try_for_each(|number| {
                let mut length = [0; 4];
                real.read_exact(&mut length)?;
                let mut body = vec![0; u32::from_be_bytes(length) as usize];
                real.read_exact(&mut body)?;
                passed_on.write_all(&if number == lost {
                    vec![]
                } else {
                    [&length, &*body].concat()
                })
            })
        });
        Ok(channel)
    });
    let folder = tempfile::tempdir().unwrap();
    let location = format!("sftp://127.0.0.1{}", folder.path().display()).parse().unwrap();
    let store = SftpStore::over(location, Duration::from_secs(1), forgetful).unwrap();
    let keep_asking = || {
        (0..3000).any(|_| {
            assert_eq!(store.get("absent", 9).unwrap(), None);
            std::thread::sleep(Duration::from_millis(10));
            DIALS.load(SeqCst) > 1
        })
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(keep_asking);
        assert!(keep_asking() && other.join().unwrap());
    });
}
