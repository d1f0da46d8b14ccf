//! Knowing Veilram's own folders and key files by their content, wherever they are.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use zeroize::Zeroizing;

/// No command reads a longer file as a key.
const MAX_KEY_FILE: u64 = 64 << 10;
const KEY_DIGITS: usize = 64;
/// A folder of ours shows what it is in any of its entries, so a few are enough to look at.
const ENTRIES_TRIED: usize = 16;

/// Reads the first `most` bytes of a regular file. They may be a key, so they are wiped after use.
fn read_start(path: &Path, most: u64) -> io::Result<Zeroizing<Vec<u8>>> {
    let found = fs::metadata(path)?;
    if !found.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // The file may have become a pipe since it was looked at, and opening that must not block.
    let file =
        File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?;
    let mut bytes = Zeroizing::new(Vec::with_capacity(found.len().min(most) as usize + 1));
    file.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Whether two files are equal in as many bytes as a key file can have.
pub(crate) fn have_same_start(one: &Path, other: &Path) -> bool {
    let read = |path| read_start(path, MAX_KEY_FILE + 1).ok();
    read(one).zip(read(other)).is_some_and(|(one, other)| one == other)
}

fn starts_with(path: &Path, magic: &[u8]) -> bool {
    read_start(path, magic.len() as u64).is_ok_and(|start| *start == magic)
}

fn some_entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().take(ENTRIES_TRIED).map(|e| e.path())
}

/// Whether this is TOML that starts with a format's version, as our settings do.
fn is_settings(path: &Path) -> bool {
    let is_version = |line: &str| {
        line.strip_prefix("version = ").is_some_and(|number| number.trim().parse::<u32>().is_ok())
    };
    read_start(path, 4096).is_ok_and(|text| {
        text.split(|&byte| byte == b'\n').any(|line| str::from_utf8(line).is_ok_and(is_version))
    })
}

/// Says what a folder is, if it is storage that is not trusted with plain text or keys.
pub(crate) fn storage(folder: &Path) -> Option<&'static str> {
    let has = |name| folder.join(name).exists();
    if some_entries(&folder.join("master")).any(|edition| edition.join("catalogue").is_file()) {
        return Some("a library's store");
    }
    // A vault whose root is damaged or gone can still be known by its locks.
    let is_vault = starts_with(&folder.join("root"), b"veilram vault\n")
        || (has("lock/queue") && has("lock/presence"));
    is_vault.then_some("a vault")
}

/// Says what a folder is, if it is one of Veilram's own.
pub fn own_folder(folder: &Path) -> Option<&'static str> {
    let has = |name| folder.join(name).exists();
    let has_key = |path: PathBuf| is_key_file(&path).unwrap_or(false);
    if some_entries(&folder.join("heads")).any(|head| starts_with(&head, b"veilram head ")) {
        return Some("a state folder");
    }
    if is_settings(&folder.join("library.toml")) && (has("publish.lock") || has("identity")) {
        return Some("a library's private folder");
    }
    let is_table_server = is_settings(&folder.join("server.toml")) && has("identity.key");
    if is_table_server || (has("server-0") && has_key(folder.join("server-0.key"))) {
        return Some("a table's private folder");
    }
    storage(folder)
}

/// Whether a file holds a private key from `keygen`, or a recovery key.
pub fn is_key_file(path: &Path) -> io::Result<bool> {
    if !(KEY_DIGITS as u64..=MAX_KEY_FILE).contains(&fs::metadata(path)?.len()) {
        return Ok(false);
    }
    // A key still works when it was typed in again with other spacing or case, or saved as UTF-16.
    let mut letters = read_start(path, MAX_KEY_FILE)?;
    letters.retain(u8::is_ascii_graphic);
    letters.make_ascii_lowercase();
    let text = str::from_utf8(&letters).unwrap_or_default();
    let starts_with_digits = |rest: &str| {
        let digits = rest.bytes().filter(|&letter| letter != b'-');
        digits.take_while(u8::is_ascii_hexdigit).count() >= KEY_DIGITS
    };
    let holds = |prefix| text.split(prefix).skip(1).any(starts_with_digits);
    Ok(holds("veilram-identity-") || holds("veilram-recovery-"))
}
