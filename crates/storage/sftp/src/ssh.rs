//! Running the user's `ssh`, and finding out why it ended.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use veilram_error::ErrorKind;

use crate::failure::{Attempt, Failure, plain_text};
use crate::location::SftpLocation;

/// A store needs none of these, whatever the user's configuration allows for a login.
const OPTIONS: [&str; 7] = [
    "-T",
    // A master would take the sessions that have joined it along when it is ended.
    "-oControlMaster=no",
    "-oForwardAgent=no",
    "-oForwardX11=no",
    "-oClearAllForwardings=yes",
    "-oPermitLocalCommand=no",
    "-oRemoteCommand=none",
];
const KEPT_BYTES: usize = 1200;
/// A master connection that `ssh` leaves behind may keep its standard error open.
const LAST_WORDS: Duration = Duration::from_secs(2);
const REFUSALS: [&str; 5] = [
    "Permission denied (",
    "Permission denied, please",
    "Host key verification failed",
    "Too many authentication failures",
    "No more authentication methods",
];

pub(crate) fn command(location: &SftpLocation) -> Command {
    let mut command = Command::new("ssh");
    // `SendEnv` could hand the password to the server.
    command.args(arguments(location)).env_remove("VEILRAM_PASSWORD");
    command
}

pub(crate) fn arguments(location: &SftpLocation) -> Vec<String> {
    let mut arguments = Vec::from(OPTIONS.map(String::from));
    arguments.extend(location.port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
    arguments.extend(location.user.iter().flat_map(|user| ["-l".into(), user.clone()]));
    arguments.extend(["-s", "--", &location.host, "sftp"].map(String::from));
    arguments
}

/// The way to an SFTP server and back.
pub(crate) struct Channel {
    pub requests: Box<dyn Write + Send>,
    pub replies: Box<dyn Read + Send>,
    pub process: Process,
}

/// The program that carries a channel. Dropping this ends it.
pub(crate) struct Process {
    child: Child,
    /// This gets the end of the program's standard error, once that is closed.
    last_words: Receiver<Vec<u8>>,
}

pub(crate) fn cannot_start(cause: std::io::Error) -> Failure {
    Failure::Fatal(ErrorKind::Other, format!("cannot run ssh, which OpenSSH provides: {cause}"))
}

impl Channel {
    pub fn open(mut command: Command) -> Attempt<Self> {
        let (input, requests) = std::io::pipe().map_err(cannot_start)?;
        let (replies, output) = std::io::pipe().map_err(cannot_start)?;
        let (remarks, errors) = std::io::pipe().map_err(cannot_start)?;
        command.stdin(Stdio::from(input)).stdout(output).stderr(errors);
        let (sender, last_words) = mpsc::channel();
        let process = Process { child: command.spawn().map_err(cannot_start)?, last_words };
        let listen = move || drop(sender.send(last_bytes(remarks)));
        std::thread::Builder::new().spawn(listen).map_err(cannot_start)?;
        Ok(Self { requests: Box::new(requests), replies: Box::new(replies), process })
    }
}

fn last_bytes(mut source: impl Read) -> Vec<u8> {
    let (mut kept, mut buffer) = (Vec::new(), [0; 1024]);
    while let Ok(count @ 1..) = source.read(&mut buffer) {
        kept.extend(&buffer[..count]);
        kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
    }
    kept
}

impl Process {
    /// Says why the program closed its output.
    pub fn cause_of_end(&self) -> Failure {
        let words = plain_text(&self.last_words.recv_timeout(LAST_WORDS).unwrap_or_default());
        let why = format!("ssh says: {}", words.trim_start_matches("ssh: "));
        if REFUSALS.iter().any(|refusal| words.contains(refusal)) {
            Failure::Fatal(ErrorKind::Unauthorized, why)
        } else if words.contains("subsystem request failed") {
            Failure::Fatal(ErrorKind::Other, format!("the server offers no SFTP; {why}"))
        } else if words.is_empty() {
            Failure::Cut("the connection was closed".into())
        } else {
            Failure::Cut(why)
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if the program has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
