//! `veilram vault mount`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use veilram_error::{Error, Result};
use veilram_fs::store::SteadyRate;
use veilram_fs::{MOUNT_PREFIX, VaultPath};
use veilram_mount::{Options, Tuning};
use veilram_system::files::lies_in;
use veilram_system::owner::{self, OFlags};
use veilram_vault::server::VaultServer;
use veilram_vault::{VaultId, state_dir};

use super::flags::{Location, Padding, SnapshotFlag};
use super::session::{Credential, Session};
use crate::hints::with_hint;
use crate::output::{READY, announce, note};
use crate::secret::Bytes;
use crate::signals::on_termination;

/// Set for the process that `--daemon` starts, which gets the password on its standard input.
const DETACHED: &str = "VEILRAM_DETACHED";

#[derive(clap::Args)]
pub struct Mount {
    #[command(flatten)]
    at: Location,
    /// The folder to show it in; `fusermount3 -u DIR`, `umount DIR` or Ctrl-C ends the mount
    dir: PathBuf,
    /// Return once it is mounted; later messages go to mount.log in the state folder
    #[arg(long)]
    daemon: bool,
    /// The usual options, such as ro and allow_other
    #[arg(short, value_name = "OPTIONS", value_delimiter = ',')]
    options: Vec<String>,
    /// Make so many accesses a second, busy or idle, which hides sizes and timing (4 to 10000)
    #[arg(long, value_name = "RATE", conflicts_with = "no_pad")]
    steady: Option<SteadyRate>,
    #[command(flatten)]
    padding: Padding,
    #[command(flatten)]
    snapshot: SnapshotFlag,
}

impl Mount {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        self.check_folder()?;
        let server = session.require(&self.at)?;
        let name = mount_name_option(&*server)?;
        let read_only = self.snapshot.snapshot.as_ref().map(|_| "ro");
        let given = [&name].into_iter().chain(&self.options).map(String::as_str);
        let options = Options::parse(given.chain(read_only))?;
        let is_detached = self.daemon && std::env::var_os(DETACHED).is_some();
        let credential = match is_detached.then(detach).transpose()? {
            Some(password) if session.common.identity.is_none() => Credential::Password(password),
            _ => session.credential()?,
        };
        if self.daemon && !is_detached {
            // A member's daemon reads the key file itself.
            return start_daemon(if let Credential::Password(it) = &credential { it } else { b"" });
        }
        let fs = session.unlock(&self.at, credential.secret())?;
        drop(credential);
        let fs = self.snapshot.apply(&fs, &VaultPath::default())?;
        let log = is_detached.then(open_log).transpose()?;
        let tuning = Tuning {
            ram: session.common.ram,
            is_padded: self.padding.is_on(),
            lock_timeout: session.common.timeout,
            steady_rate: self.steady,
        };
        let mut mount = veilram_mount::Mount::new(fs, &self.dir, &options, tuning, |error| {
            note(with_hint(error))
        })?;
        let unmounter = mount.unmounter();
        on_termination(move || unmounter.unmount())?;
        announce(format_args!("{} is mounted on {}", self.at.parse()?, self.dir.display()));
        if let Some(log) = log {
            rustix::stdio::dup2_stderr(log)
                .map_err(|cause| Error::io("cannot detach", cause.into()))?;
        }
        mount.run()
    }

    /// Checks the mount point. A mount over its own storage would wait for itself for ever.
    fn check_folder(&self) -> Result<()> {
        let shown = self.dir.display();
        match self.dir.metadata() {
            Ok(found) if found.is_dir() => {}
            Err(cause) if cause.kind() == io::ErrorKind::NotConnected => {
                let advice = format!("`fusermount3 -u {shown}` clears it");
                return Err(Error::invalid(format!(
                    "{shown} is a mount whose process died; {advice}"
                )));
            }
            _ => return Err(Error::invalid(format!("{shown} is not a folder; make it first"))),
        }
        let own = match self.at.parse()? {
            veilram_remote::Location::Folder(folder) if lies_in(&self.dir.join("x"), &folder) => {
                return Err(Error::invalid(format!("{shown} lies in the vault's own folder")));
            }
            veilram_remote::Location::Folder(folder) => Some((folder.join("x"), "the vault")),
            veilram_remote::Location::Server(_, file) => {
                file.map(|file| (file, "the address file"))
            }
            veilram_remote::Location::Bucket(_) | veilram_remote::Location::Sftp(_) => None,
        };
        let mut hidden = own.into_iter().chain([(state_dir()?.join("x"), "the state folder")]);
        match hidden.find(|(path, _)| lies_in(path, &self.dir)) {
            Some((_, what)) => Err(Error::invalid(format!("a mount on {shown} would hide {what}"))),
            None => Ok(()),
        }
    }
}

fn this_command() -> io::Result<Command> {
    let line = crate::COMMAND_LINE.get().and_then(|line| line.split_first());
    let (program, arguments) = line.ok_or(io::ErrorKind::NotFound)?;
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

/// Runs this command again in the background, and passes on what it says until it is ready.
fn start_daemon(password: &[u8]) -> Result<()> {
    let start = || {
        let mut child = this_command()?
            .env(DETACHED, "1")
            .env_remove("VEILRAM_PASSWORD")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        // If the child has ended already, its message says why.
        let _ = child.stdin.take().expect("it is piped").write_all(password);
        for line in BufReader::new(child.stderr.take().expect("it is piped")).lines() {
            let line = line?;
            io::stderr().write_all(format!("{line}\n").as_bytes())?;
            if line.starts_with(READY) {
                return Ok(());
            }
        }
        let ended = child.wait_with_output()?;
        io::stdout().write_all(&ended.stdout)?;
        std::process::exit(ended.status.code().filter(|&code| code != 0).unwrap_or(1))
    };
    start().map_err(|cause| Error::io("cannot start the mount's process", cause))
}

/// Leaves the terminal, and returns the password.
fn detach() -> Result<Bytes> {
    let mut password = Bytes::new(Vec::with_capacity(256 << 10));
    (rustix::process::setsid().map_err(io::Error::from))
        .and_then(|_| io::stdin().read_to_end(&mut password))
        .map_err(|cause| Error::io("cannot detach", cause))?;
    Ok(password)
}

fn open_log() -> Result<File> {
    let folder = state_dir()?;
    let path = folder.join("mount.log");
    owner::create_folders(&folder, 0o700)
        .and_then(|()| owner::create_file(&path, OFlags::WRONLY | OFlags::APPEND, 0o600))
        .map_err(|cause| Error::io(format!("cannot write {}", path.display()), cause))
}

/// Returns the option that lets other commands see which vault a mount shows.
fn mount_name_option(server: &dyn VaultServer) -> Result<String> {
    let id = VaultId::of_root(&server.root()?).map(|id| id.to_string());
    Ok(format!("fsname={MOUNT_PREFIX}{}", id.unwrap_or_default()))
}
