//! Running the command in a folder of its own.
#![allow(dead_code, reason = "each test file uses its own part")]

pub mod service;
pub mod table;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use veilram_crypto::Stream;

/// A folder, and the variables that its commands get.
pub struct Machine(tempfile::TempDir, pub Vec<(String, String)>);

impl Machine {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap(), Vec::new())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_veilram"));
        command.args(line.split(' ')).current_dir(self.0.path()).stdin(Stdio::null());
        command.env("VEILRAM_PASSWORD", "pässword").env("VEILRAM_STATE_DIR", self.path("state"));
        // So that no test reaches the cloud of whoever runs it.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().contains("AWS_"))
        {
            command.env_remove(name);
        }
        command.envs(veilram_testkit::NO_AWS_FILES);
        command.envs(self.1.iter().cloned());
        command
    }

    /// Runs a command line that has to give this exit code.
    #[track_caller]
    pub fn expect(&self, code: i32, line: &str) -> Output {
        let output = self.command(line).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{line}: {}", text(&output.stderr));
        output
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        text(&self.expect(0, line).stdout)
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub fn refuse(&self, code: i32, line: &str, cause: &str) {
        let message = text(&self.expect(code, line).stderr);
        assert!(message.contains(cause), "{line}: {message}");
    }

    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(&name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write_random(&self, name: &str, length: usize) {
        let mut bytes = vec![0; length];
        Stream::seeded(length as u64).fill(&mut bytes);
        self.write(name, bytes);
    }

    /// Makes `to` a copy of `from`, whatever it was.
    pub fn copy(&self, from: impl AsRef<Path>, to: &str) {
        let _ = fs::remove_dir_all(self.path(to));
        assert!(
            Command::new("cp")
                .arg("-Rp")
                .args([self.path(from), self.path(to)])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn forget_heads(&self) {
        fs::remove_dir_all(self.path("state")).unwrap();
    }

    /// Everything at and below `name`: its mode and time, and its content or target.
    pub fn snapshot(&self, name: &str) -> BTreeMap<PathBuf, (u32, i64, i64, Vec<u8>)> {
        let (top, mut all) = (self.path(name), BTreeMap::new());
        let mut stack = vec![top.clone()];
        while let Some(path) = stack.pop() {
            let found = path.symlink_metadata().unwrap();
            stack.extend(
                fs::read_dir(&path)
                    .into_iter()
                    .flatten()
                    .filter(|_| found.is_dir())
                    .map(|e| e.unwrap().path()),
            );
            let target = fs::read_link(&path).map(|target| target.into_os_string().into_vec());
            let content = if found.is_file() { fs::read(&path) } else { target };
            let content = content.unwrap_or_default();
            let key = path.strip_prefix(&top).unwrap().to_owned();
            all.insert(key, (found.mode(), found.mtime(), found.mtime_nsec(), content));
        }
        all
    }

    /// A folder with everything that is awkward to keep, and `files` plain files.
    pub fn awkward_tree(&self, name: &str, files: usize) {
        let top = self.path(name);
        for number in 0..files {
            let text = format!("the secret content {number} ").repeat(number % 13 * 30);
            self.write(
                top.join(format!("secret-folder-{}/secret-name-{number}", number % 7)),
                text,
            );
        }
        for name in [
            "naïve 日本語 🦀",
            "nai\u{308}ve",
            "-dash",
            "line\nbreak",
            &"é".repeat(127),
            &"n".repeat(255),
        ] {
            self.write(top.join(name), name);
        }
        self.write(top.join(OsStr::from_bytes(b"latin-\xe4")), "not UTF-8");
        self.write(top.join("empty file"), "");
        self.write(top.join("read-only/script"), "#!/bin/sh");
        fs::create_dir_all(top.join("empty/nested")).unwrap();
        symlink("read-only/script", top.join("link")).unwrap();
        symlink("/nowhere".repeat(508), top.join("dangling")).unwrap();
        symlink("..", top.join("empty/up")).unwrap();
        let before_1970 = std::time::UNIX_EPOCH - std::time::Duration::from_millis(1500);
        fs::File::open(top.join("-dash")).unwrap().set_modified(before_1970).unwrap();
        fs::set_permissions(top.join("read-only/script"), Permissions::from_mode(0o4711)).unwrap();
        fs::set_permissions(top.join("read-only"), Permissions::from_mode(0o500)).unwrap();
    }
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
