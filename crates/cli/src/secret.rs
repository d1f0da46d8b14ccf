//! Where a password comes from, and files that hold secrets.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use veilram_error::{Error, Result};
use zeroize::Zeroizing;

use crate::output::note;

const MAX_SIZE: u64 = 64 << 10;

pub type Bytes = Zeroizing<Vec<u8>>;

#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct PasswordArgs {
    /// Read the password from a file (otherwise: the command, $VEILRAM_PASSWORD, or a prompt)
    #[arg(long, global = true, value_name = "FILE")]
    pub password_file: Option<PathBuf>,
    /// Read the password from a shell command's output
    #[arg(long, global = true, value_name = "COMMAND")]
    password_command: Option<String>,
}

impl PasswordArgs {
    /// Gets the password from the first source that is given. If that is a prompt and the password
    /// `is_new`, it is asked for twice.
    pub fn read(&self, is_new: bool) -> Result<Bytes> {
        match (&self.password_file, &self.password_command, std::env::var_os("VEILRAM_PASSWORD")) {
            (Some(path), _, _) => read_file(path),
            (_, Some(command), _) => run(command),
            (_, _, Some(value)) => clean(Zeroizing::new(value.into_vec())),
            _ => prompt(is_new, "--password-file, --password-command or VEILRAM_PASSWORD"),
        }
    }
}

/// Returns a password that replaces another, from `--new-password-file` or else from a prompt.
pub fn read_new(file: Option<&Path>) -> Result<Bytes> {
    file.map_or_else(|| prompt(true, "--new-password-file"), read_file)
}

fn prompt(is_new: bool, alternatives: &str) -> Result<Bytes> {
    let ask = |question| {
        let answer = rpassword::prompt_password(question).map_err(|cause| {
            Error::invalid(format!(
                "cannot ask for a password on a terminal ({cause}); use {alternatives}"
            ))
            .with_source(cause)
        })?;
        Ok(Zeroizing::new(answer.into_bytes()))
    };
    let password = ask(if is_new { "New password: " } else { "Password: " })?;
    if is_new && ask("The same again: ")? != password {
        return Err(Error::invalid("the two passwords differ"));
    }
    Ok(password)
}

pub fn read_file(path: &Path) -> Result<Bytes> {
    let read = match path.as_os_str() == "-" {
        // This bypasses the buffer of standard input, which nobody would wipe.
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from).and_then(read_bounded),
        false => File::open(path).and_then(read_bounded),
    };
    let secret = clean(read.map_err(|cause| {
        Error::invalid(format!("cannot read {}: {cause}", path.display())).with_source(cause)
    })?)?;
    if str::from_utf8(&secret).is_ok_and(|text| text.ends_with(char::is_whitespace)) {
        note(format_args!(
            "{} ends in spaces or blank lines, which count as part of it",
            path.display()
        ));
    }
    Ok(secret)
}

fn read_bounded(input: impl Read) -> io::Result<Bytes> {
    // The buffer never has to grow, which would leave a copy of the secret behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_SIZE as usize + 1));
    match input.take(MAX_SIZE + 1).read_to_end(&mut bytes)? as u64 {
        0..=MAX_SIZE => Ok(bytes),
        _ => Err(io::Error::other("a secret has at most 64 KiB")),
    }
}

fn run(command: &str) -> Result<Bytes> {
    let failed = |cause: &dyn std::fmt::Display| {
        Error::other(format!("the password command failed: {cause}"))
    };
    // The command must not read our standard input, which may be data to store.
    let spawned = Command::new("sh")
        .args(["-c", command])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn();
    let mut child = spawned.map_err(|cause| failed(&cause))?;
    let printed = read_bounded(child.stdout.take().expect("it is piped"));
    let status = child.wait().map_err(|cause| failed(&cause))?;
    let printed = printed.map_err(|cause| failed(&cause))?;
    if status.success() { clean(printed) } else { Err(failed(&status)) }
}

/// Undoes what editors add: a byte-order mark, UTF-16, and one final line end.
fn clean(bytes: Bytes) -> Result<Bytes> {
    let mut text = veilram_system::text::decode_secret(bytes);
    if text.pop_if(|last| *last == b'\n').is_some() || text.ends_with(b"\r") {
        text.pop_if(|last| *last == b'\r');
    }
    if text.is_empty() { Err(Error::invalid("the password is empty")) } else { Ok(text) }
}

/// A new file that only its owner can read. It is deleted again unless it gets its content.
pub struct SecretFile {
    path: PathBuf,
    /// This is `None` once the file has its content.
    file: Option<File>,
}

impl SecretFile {
    pub fn create(path: &Path) -> Result<Self> {
        veilram_destination::check_outside_storage(path)?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(path);
        let file =
            file.map_err(|cause| Error::io(format!("cannot create {}", path.display()), cause))?;
        Ok(Self { path: path.to_owned(), file: Some(file) })
    }

    pub fn fill(mut self, text: &str) -> Result<()> {
        let write = |mut file: &File| {
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            veilram_system::files::sync_parent(&self.path)
        };
        let written = self.file.iter().try_for_each(write);
        written
            .map_err(|cause| Error::io(format!("cannot write {}", self.path.display()), cause))?;
        self.file = None;
        Ok(())
    }
}

impl Drop for SecretFile {
    fn drop(&mut self) {
        if self.file.is_some() {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_the_same_however_it_was_saved() {
        let saved: [&[u8]; 6] = [
            b" p\xc3\xa4 ",
            b" p\xc3\xa4 \n",
            b" p\xc3\xa4 \r\n",
            b"\xef\xbb\xbf p\xc3\xa4 \r",
            b"\xff\xfe \0p\0\xe4\0 \0\r\0\n\0",
            b"\xfe\xff\0 \0p\0\xe4\0 ",
        ];
        for bytes in saved {
            assert_eq!(*clean(bytes.to_vec().into()).unwrap(), " pä ".as_bytes());
        }
        assert_eq!(*clean(b"two\n\n".to_vec().into()).unwrap(), b"two\n");
        assert!(clean(b"\n".to_vec().into()).is_err());
    }
}
