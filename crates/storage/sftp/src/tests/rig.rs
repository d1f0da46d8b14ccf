//! Ways to open a store in a test.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use veilram_testkit::Sshd;

use crate::client::Dial;
use crate::ssh::{self, Channel};
use crate::{SftpLocation, SftpStore};

pub const LONG: Duration = Duration::from_secs(60);
pub const SHORT: Duration = Duration::from_millis(10);

pub fn through_ssh(sshd: &Sshd) -> Dial {
    let (config, location) = (sshd.path("config"), sshd.url("any").parse().unwrap());
    Box::new(move || {
        let mut command = Command::new("ssh");
        command.arg("-F").arg(&config).args(ssh::arguments(&location));
        Channel::open(command)
    })
}

pub fn directly(options: &'static [&str]) -> Dial {
    Box::new(move || {
        let mut command = Command::new("/usr/lib/openssh/sftp-server");
        command.args(options);
        Channel::open(command)
    })
}

pub fn store_in(folder: &Path, dial: Dial) -> SftpStore {
    let location: SftpLocation = format!("sftp://127.0.0.1{}", folder.display()).parse().unwrap();
    SftpStore::over(location, LONG, dial).unwrap()
}
