//! Replacing a recovery file while the master key changes.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use veilram_error::{Error, ErrorKind, Result};
use veilram_system::files::{cannot, sync_parent};
use veilram_vault::{RecoveryKey, Rekeying, Vault};
use zeroize::Zeroizing;

const MAX_SIZE: u64 = 64 << 10;

/// Changes the master key, and writes its recovery file to `path` if there is one.
pub fn rekey_with_recovery_file(
    vault: &Vault,
    rekeying: Rekeying<'_>,
    path: Option<&Path>,
) -> Result<()> {
    let Some(path) = path else { return vault.rekey(rekeying) };
    let file = PendingRecoveryFile::prepare(vault, path)?;
    let Rekeying { revoked, keeps_allowed, password, .. } = rekeying;
    let keep = &mut |key: &RecoveryKey| file.write(key);
    vault.rekey(Rekeying { revoked, keeps_allowed, password, keep_recovery_key: Some(keep) })?;
    file.commit()
}

/// A recovery file for a master key that is not in force yet. It waits as `FILE.new`, so that one of
/// the two files opens the vault wherever the change is cut short.
struct PendingRecoveryFile {
    path: PathBuf,
    waiting: PathBuf,
    /// The folder is locked, where it can be, so that another change does not take this file for a leftover.
    _folder: Option<File>,
}

impl PendingRecoveryFile {
    /// Fails if anything but one of this vault's recovery files is in the way.
    fn prepare(vault: &Vault, path: &Path) -> Result<Self> {
        veilram_destination::check_outside_storage(path)?;
        let folder =
            File::open(path.with_file_name(".")).ok().filter(|folder| folder.lock().is_ok());
        let file =
            Self { path: path.into(), waiting: path.with_added_extension("new"), _folder: folder };
        read_own(vault, path)?;
        if let Some(left) = read_own(vault, &file.waiting)? {
            match left.to_text() == vault.recovery_key()?.to_text() {
                true => file.commit()?,
                false => fs::remove_file(&file.waiting).map_err(cannot("remove", &file.waiting))?,
            }
        }
        Ok(file)
    }

    /// Keeps the new key durably.
    fn write(&self, key: &RecoveryKey) -> Result<()> {
        let created = File::options().write(true).create_new(true).mode(0o600).open(&self.waiting);
        let mut file = created.map_err(cannot("create", &self.waiting))?;
        let written = file.write_all(key.to_text().as_bytes()).and_then(|()| file.sync_all());
        written.and_then(|()| sync_parent(&self.waiting)).map_err(|cause| {
            let _ = fs::remove_file(&self.waiting);
            cannot("write", &self.waiting)(cause)
        })
    }

    /// Gives the file its name, once its key is in force.
    fn commit(&self) -> Result<()> {
        (fs::rename(&self.waiting, &self.path).and_then(|()| sync_parent(&self.path)))
            .map_err(cannot("rename", &self.waiting))
    }
}

/// Reads a recovery file of this vault. An empty file is what a killed write leaves.
fn read_own(vault: &Vault, path: &Path) -> Result<Option<RecoveryKey>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_SIZE as usize + 1));
    match File::open(path).and_then(|file| file.take(MAX_SIZE).read_to_end(&mut bytes)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        Ok(0) if path.is_file() => {
            return fs::remove_file(path).map(|()| None).map_err(cannot("remove", path));
        }
        read => read.map_err(cannot("read", path))?,
    };
    let text = veilram_system::text::decode_secret(bytes);
    match RecoveryKey::from_text(str::from_utf8(&text).unwrap_or_default()) {
        Ok(key) if vault.owns(&key) => Ok(Some(key)),
        _ => Err(Error::new(
            ErrorKind::AlreadyExists,
            format!("{} exists, and is not a recovery file of this vault", path.display()),
        )),
    }
}
