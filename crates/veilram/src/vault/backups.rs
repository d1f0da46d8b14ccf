//! Backups and their snapshots.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use veilram_destination::{Guard, PathDestination};
use veilram_fs::{
    BackupReport, Differences, ForgetReport, KeepPolicy, OwnPlaces, Selection, Snapshot, VaultPath,
};

use super::Vault;
use crate::{Error, ErrorKind, Result};

/// How to back up. Start from the default and set what you need.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BackupOptions {
    /// What to leave out, in gitignore's syntax. The vault's own folder, its mounts and the state folder
    /// are always left out.
    pub exclude: Vec<String>,
    /// Whether folders on other file systems are taken without their content.
    pub one_file_system: bool,
    /// Whether to report what would change, and change nothing.
    pub dry_run: bool,
    /// Whether a source that has become empty is taken as it is.
    pub allow_empty: bool,
    /// The machine's name in the snapshot. By default it is the host's name.
    pub host: Option<String>,
    /// The snapshot's time. By default it is now.
    pub time: Option<SystemTime>,
    /// Once another thread sets this, the backup fails before its next file. A later one carries on.
    pub stop: Arc<AtomicBool>,
}

impl Vault {
    /// Makes `path` equal to the local `source` in one step, and keeps that state as a snapshot.
    ///
    /// Files that vanish, change or cannot be read are no error. Look for them in [`BackupReport::skipped`].
    ///
    /// ```
    /// # fn main() -> veilram::Result<()> {
    /// # let scratch = tempfile::tempdir().unwrap();
    /// # let [photos, restored] = ["photos", "restored"].map(|name| scratch.path().join(name));
    /// # std::fs::create_dir(&photos).and_then(|()| std::fs::write(photos.join("one.jpg"), "one")).unwrap();
    /// # let mut options = veilram::VaultOptions::default();
    /// # options.state_dir = Some(scratch.path().join("state"));
    /// # let vault = veilram::Vault::create(scratch.path().join("vault"), "correct horse", &options)?;
    /// let report = vault.backup(&photos, "photos", &Default::default())?;
    /// assert!(report.skipped.is_empty());
    /// vault.remove("photos/one.jpg")?;
    /// vault.at_snapshot("latest", "photos")?.restore("photos", &restored, false)?;
    /// assert_eq!(std::fs::read(restored.join("one.jpg")).unwrap(), b"one");
    /// # Ok(())
    /// # }
    /// ```
    pub fn backup(
        &self,
        source: impl AsRef<Path>,
        path: impl AsRef<Path>,
        options: &BackupOptions,
    ) -> Result<BackupReport> {
        let inner = veilram_fs::BackupOptions {
            host: options.host.clone(),
            time: options.time,
            is_dry_run: options.dry_run,
            allows_empty: options.allow_empty,
            bulk: false,
        };
        let path = VaultPath::parse(path)?;
        self.with_source(source.as_ref(), options, |source| {
            self.files.backup(source, &path, &inner, &mut |_, _| {})
        })
    }

    /// Says how `source` differs from `path` in kinds, modes, sizes and files' times, and with `content`
    /// also in bytes. Whatever cannot be read gives an error of the kind [`ErrorKind::Incomplete`].
    pub fn diff(
        &self,
        source: impl AsRef<Path>,
        path: impl AsRef<Path>,
        exclude: &[String],
        content: bool,
    ) -> Result<Differences> {
        let options = BackupOptions { exclude: exclude.to_vec(), ..BackupOptions::default() };
        let path = VaultPath::parse(path)?;
        let compare =
            |source: &Selection<'_>| self.files.compare(source, &path, content, &mut |_, _| {});
        let (differences, unreadable) = self.with_source(source.as_ref(), &options, compare)?;
        unreadable.first().map_or(Ok(differences), |first| {
            let message = format!("cannot compare {}: {}", first.path.display(), first.cause);
            Err(Error::new(ErrorKind::Incomplete, message))
        })
    }

    fn with_source<T>(
        &self,
        top: &Path,
        options: &BackupOptions,
        act: impl FnOnce(&Selection<'_>) -> Result<T>,
    ) -> Result<T> {
        let own = OwnPlaces::new(self.folder.clone(), self.state_dir.clone(), || {
            Ok(Some(self.files.vault().id()))
        });
        let exclusion = own.exclusion();
        let exclude = |path: &Path, found: Option<&_>| match options.stop.load(Relaxed) {
            true => Err(Error::other("the backup was stopped")),
            false => exclusion(path, found),
        };
        let mut source = Selection::new(top, &options.exclude)?;
        source.exclude = Some(&exclude);
        source.stays_on_file_system = options.one_file_system;
        act(&source)
    }

    /// The snapshots that cover `path`, oldest first.
    pub fn snapshots(&self, path: impl AsRef<Path>) -> Result<Vec<Snapshot>> {
        self.files.snapshots(&VaultPath::parse(path)?)
    }

    /// A handle whose files are those of a snapshot, and cannot be changed. `name` is an id, or else
    /// `latest`, a date or a time for the last snapshot until then that covers `path`.
    pub fn at_snapshot(&self, name: &str, path: impl AsRef<Path>) -> Result<Self> {
        Ok(self.with_files(self.files.at_snapshot(name, &VaultPath::parse(path)?)?))
    }

    /// Makes `local` a faithful copy of `path`, and writes only the files that differ. It deletes nothing.
    /// A file that is newer there stays, unless `force` is set, and is named in an error of the kind
    /// [`ErrorKind::Incomplete`] once the rest is done.
    pub fn restore(
        &self,
        path: impl AsRef<Path>,
        local: impl AsRef<Path>,
        force: bool,
    ) -> Result<()> {
        let guard = Guard::default().protect(&self.state_dir, "the state folder");
        self.get(path.as_ref(), &PathDestination::updating(local.as_ref(), force, guard)?)
    }

    /// Removes the snapshots with these ids, and if `keep` has any rule, all that it does not keep. Then
    /// it frees what nothing needs.
    pub fn forget(&self, ids: &[String], keep: KeepPolicy, dry_run: bool) -> Result<ForgetReport> {
        self.files.forget(ids, keep, dry_run)
    }
}
