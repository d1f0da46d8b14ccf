//! OpenSSH's server, run on loopback as the current user.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

const SSHD: &str = "/usr/sbin/sshd";
/// As root, the server needs this empty folder, which its service makes when that is started.
const PRIVILEGE_SEPARATION_FOLDER: &str = "/run/sshd";

/// A running server, and an `ssh` that knows it and reads none of the user's own files.
pub struct Sshd {
    folder: TempDir,
    server: Child,
    port: u16,
}

fn make_key(path: &Path) {
    let mut command = Command::new("ssh-keygen");
    command.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(path);
    assert!(command.status().expect("the tests need openssh-client").success());
}

/// Returns the server once it listens, or `None` if it could not have the port.
fn listen(folder: &Path, port: u16) -> Option<Child> {
    let at = folder.display();
    let config = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {at}/host\nPidFile none\nStrictModes no\n\
         AuthorizedKeysFile {at}/authorized_keys\nAuthenticationMethods publickey\nUsePAM no\n\
         Subsystem sftp internal-sftp -d {at}/home\n"
    );
    fs::write(folder.join("sshd_config"), config).unwrap();
    let log = folder.join("log");
    let mut command = Command::new(SSHD);
    command.args(["-D", "-e", "-f"]).arg(folder.join("sshd_config")).stdin(Stdio::null());
    command.stdout(Stdio::null()).stderr(fs::File::create(&log).unwrap());
    let mut server = command.spawn().expect("the tests need openssh-server");
    while server.try_wait().unwrap().is_none() {
        if fs::read_to_string(&log).unwrap().contains("Server listening") {
            return Some(server);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let log = fs::read_to_string(&log).unwrap();
    assert!(log.contains("Address already in use"), "sshd does not start: {log}");
    None
}

impl Sshd {
    /// Starts a server. This panics if OpenSSH is not installed.
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        // Other users neither can make this nor need it.
        let _ = fs::create_dir(PRIVILEGE_SEPARATION_FOLDER);
        ["bin", "home"].into_iter().for_each(|name| fs::create_dir(path(name)).unwrap());
        ["host", "user"].into_iter().for_each(|name| make_key(&path(name)));
        fs::copy(path("user.pub"), path("authorized_keys")).unwrap();
        let (server, port) = loop {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            if let Some(server) = listen(folder.path(), port) {
                break (server, port);
            }
        };
        let host_key = fs::read_to_string(path("host.pub")).unwrap();
        fs::write(path("known_hosts"), format!("[127.0.0.1]:{port} {host_key}")).unwrap();
        let at = folder.path().display();
        let config = format!(
            "IdentityFile {at}/user\nIdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n\
             UserKnownHostsFile {at}/known_hosts\nGlobalKnownHostsFile /dev/null\n\
             StrictHostKeyChecking yes\nKexAlgorithms curve25519-sha256\n"
        );
        fs::write(path("config"), config).unwrap();
        let script = format!("#!/bin/sh\nexec /usr/bin/ssh -F {at}/config \"$@\"\n");
        fs::write(path("bin/ssh"), script).unwrap();
        fs::set_permissions(path("bin/ssh"), Permissions::from_mode(0o755)).unwrap();
        Self { folder, server, port }
    }

    /// Returns the path of `home`, `bin` (which holds `ssh`), `config`, `known_hosts` or
    /// `authorized_keys`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Returns the location of a folder in `home`.
    pub fn url(&self, name: &str) -> String {
        format!("sftp://127.0.0.1:{}/~/{name}", self.port)
    }

    /// Stops taking connections.
    pub fn stop(&mut self) {
        // These fail only if the server has ended already.
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        self.stop();
    }
}
