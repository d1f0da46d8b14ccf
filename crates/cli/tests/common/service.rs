//! Commands that keep running: a server, a mount.

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::{Machine, text};

pub struct Service {
    child: Child,
    messages: BufReader<ChildStderr>,
    mounted_on: Option<PathBuf>,
}

/// Whether this machine can mount. If not, the test counts as skipped.
pub fn can_mount() -> bool {
    let has_fuse = std::fs::File::options().write(true).open("/dev/fuse").is_ok();
    if !has_fuse {
        veilram_testkit::skip("/dev/fuse");
    }
    has_fuse && veilram_testkit::outside_program("fusermount3").is_some()
}

impl Machine {
    /// Waits for its `ready`.
    pub fn start(&self, line: &str, mounted_on: Option<PathBuf>) -> Service {
        let mut child = self.command(line).stderr(Stdio::piped()).spawn().unwrap();
        let messages = BufReader::new(child.stderr.take().unwrap());
        let (mut service, mut said) = (Service { child, messages, mounted_on }, String::new());
        while !said.lines().any(|line| line.starts_with("ready")) {
            assert!(service.messages.read_line(&mut said).unwrap() > 0, "{line}: {said}");
        }
        service
    }

    /// On a free port, with its address in the file `address`.
    pub fn serve(&self, store: &str) -> Service {
        self.start(
            &format!("vault serve {store} --listen 127.0.0.1:0 --address-file address"),
            None,
        )
    }

    /// On the folder `mount`.
    pub fn mount(&self, vault: &str, options: &str) -> Service {
        std::fs::create_dir_all(self.path("mount")).unwrap();
        self.start(
            format!("vault mount {vault} mount {options}").trim_end(),
            Some(self.path("mount")),
        )
    }

    /// Runs a script that has to succeed, and returns its output.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let output =
            Command::new("sh").args(["-ec", script]).current_dir(self.path(".")).output().unwrap();
        assert!(
            output.status.success(),
            "{script}: {}{}",
            text(&output.stdout),
            text(&output.stderr)
        );
        text(&output.stdout)
    }
}

impl Service {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }

    /// Ends it with SIGTERM, and returns its exit code and its messages.
    pub fn stop(mut self) -> (Option<i32>, String) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        let mut messages = String::new();
        self.messages.read_to_string(&mut messages).unwrap();
        (self.child.wait().unwrap().code(), messages)
    }

    #[track_caller]
    pub fn stop_cleanly(self) {
        assert_eq!(self.stop(), (Some(0), String::new()));
    }
}

/// With SIGKILL.
impl Drop for Service {
    fn drop(&mut self) {
        self.kill();
        if let Some(folder) = &self.mounted_on {
            let _ = Command::new("fusermount3").arg("-uzq").arg(folder).status();
        }
    }
}
