//! Backups of a server's folder. A backup is a server's folder too, but none of its states is
//! marked as confirmed, so that backups from different moments can resume from a state that they
//! share.
//!
//! Each operator backs up when it likes. The servers tell each other which snapshot each one's
//! latest backup has, and keep that file for their own next backups. So of any two operators'
//! latest backups, the later holds a state of the earlier.

use std::path::Path;
use std::time::{Duration, Instant};

use veilram_error::{Error, ErrorKind, Result};
use veilram_system::files::{
    cannot, check_version, new_folder, parse_toml, read_if_there, replace,
};

use super::{IDENTITY, LocalTable, SETTINGS, ServerFolder, tokens};
use crate::format::Step;
use crate::format::peer::BackupReport;
use crate::format::settings::{BackupsFile, LatestBackup};
use crate::shares;

const FILE: &str = "backups.toml";
/// How often a copy starts again because a snapshot has overtaken it.
const ATTEMPTS: usize = 10;
/// How long a backup waits for the servers to confirm a new snapshot.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(600);

/// What this server knows of the latest backup of each server.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Backups([LatestBackup; 3]);

impl Backups {
    /// Lists the other servers that have a backup, each with the snapshot that a backup needs in
    /// order to fit it. No snapshot fits an outdated backup.
    pub fn of_others(self, me: usize) -> impl Iterator<Item = (usize, Option<Step>)> {
        let all = self.0.into_iter().enumerate();
        all.filter(move |(server, latest)| *server != me && latest.count > 0)
            .map(|(server, latest)| (server, (!latest.is_outdated).then_some(latest.snapshot)))
    }

    /// Takes the later of the two reports on each server.
    pub fn merge(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at].max(other.0[at])))
    }

    pub fn to_reports(self) -> [BackupReport; 3] {
        self.0.map(|LatestBackup { count, is_outdated, snapshot }| BackupReport {
            count,
            is_outdated: is_outdated.into(),
            snapshot,
        })
    }

    /// `reports` has one report for each server.
    pub fn from_reports(reports: &[BackupReport]) -> Self {
        Self(std::array::from_fn(|server| {
            let BackupReport { count, is_outdated, snapshot } = reports[server];
            LatestBackup { count, is_outdated: is_outdated != 0, snapshot }
        }))
    }

    fn save(self, folder: &Path) -> Result<()> {
        let file = BackupsFile { version: 1, latest: self.0 };
        let text = toml::to_string(&file)
            .map_err(|cause| Error::other(cause.to_string()).with_source(cause))?;
        replace(folder.join(FILE), text)
    }
}

impl ServerFolder {
    pub(crate) fn backups(&self) -> Result<Backups> {
        let path = self.path.join(FILE);
        let Some(bytes) = read_if_there(&path)? else { return Ok(Backups::default()) };
        let stored: BackupsFile = parse_toml(&String::from_utf8_lossy(&bytes), &path)?;
        check_version(stored.version, &path).map(|()| Backups(stored.latest))
    }

    /// Saves those reports in `news` that are later than the known ones, and returns the merged
    /// list.
    pub(crate) fn merge_backups(&self, news: Backups) -> Result<Backups> {
        let _lock = self.lock_settings()?;
        let known = self.backups()?;
        let latest = known.merge(news);
        if latest != known {
            latest.save(&self.path)?;
        }
        Ok(latest)
    }

    /// Notes that the table resumes at `step`. A backup of a later snapshot is then of a history that
    /// was given up, although a new snapshot may get the same step.
    pub(crate) fn outdate_backups_after(&self, step: Step) -> Result<()> {
        let mut backups = self.backups()?;
        backups.0.iter_mut().for_each(|latest| latest.is_outdated |= latest.snapshot > step);
        self.merge_backups(backups).map(drop)
    }

    /// Waits until the folder has only one snapshot, which means that the servers have confirmed
    /// it, and returns its step.
    fn settled_snapshot(&self) -> Result<Option<Step>> {
        let start = Instant::now();
        loop {
            match shares::snapshots(&self.path)?[..] {
                [] => return Ok(None),
                [only] => return Ok(Some(only)),
                _ if self.is_served()? && start.elapsed() < CONFIRMATION_TIMEOUT => {
                    std::thread::sleep(Duration::from_millis(20));
                }
                _ => {
                    return Err(Error::new(
                        ErrorKind::Unreachable,
                        "the servers have yet to agree on a snapshot, so a backup might not fit \
                         theirs; take it once all three serve",
                    ));
                }
            }
        }
    }

    /// Copies the folder, and notes the snapshot so that the other servers keep it. Returns the
    /// servers whose latest backups this one does not fit.
    fn back_up(&self, to: &Path) -> Result<Vec<usize>> {
        for _ in 0..ATTEMPTS {
            shares::remove_all(to)?;
            let Some(snapshot) = self.settled_snapshot()? else {
                return copy_settings(self, to, self.backups()?).map(|()| Vec::new());
            };
            shares::copy_unconfirmed(&self.path, self.me, to)?;
            let copied = shares::snapshots(to)?;
            let mut backups = self.backups()?;
            let mut unfit_servers = Vec::new();
            for (server, theirs) in backups.of_others(self.me) {
                let fits = match theirs {
                    Some(step) => {
                        copied.contains(&step) || shares::copy_kept(&self.path, self.me, step, to)?
                    }
                    None => false,
                };
                unfit_servers.extend((!fits).then_some(server));
            }
            let count = backups.0[self.me].count.saturating_add(1);
            backups.0[self.me] = LatestBackup { count, is_outdated: false, snapshot };
            // The others may let go of the last backup's snapshot only once this one is whole.
            copy_settings(self, to, backups)?;
            // The server reads this note after it has finished its next snapshot, and before any
            // server retires the old one. So it is in time if that snapshot is not there yet.
            let is_current = || shares::snapshots(&self.path).map(|found| found == [snapshot]);
            if is_current()? && self.merge_backups(backups).and_then(|_| is_current())? {
                return Ok(unfit_servers);
            }
            // A newer snapshot has overtaken the copy, which must not pass for a finished backup.
            for path in [SETTINGS, IDENTITY].map(|name| to.join(name)) {
                std::fs::remove_file(&path).map_err(cannot("remove", &path))?;
            }
        }
        Err(overtaken(to))
    }
}

fn overtaken(to: &Path) -> Error {
    let shown = to.display();
    Error::other(format!(
        "the table took snapshots while it was copied; remove {shown} and try again"
    ))
}

/// Copies a server's folder, or a local table, to a new place. The server may be running. Returns
/// the other servers whose latest backups this one does not fit, which happens after this server
/// was restored.
pub fn back_up(from: &Path, to: &Path) -> Result<Vec<usize>> {
    if let Some(local) = LocalTable::at(from) {
        return copy_local(&local, to).map(|()| Vec::new());
    }
    let server = ServerFolder::open(from)?;
    new_folder(to)?;
    server.back_up(to)
}

/// Makes a folder from a backup, whose checksums are verified on the way.
pub fn restore_backup(backup: &Path, to: &Path) -> Result<()> {
    match LocalTable::at(backup).ok_or_else(|| ServerFolder::open(backup)) {
        Ok(local) => copy_local(&local, to),
        Err(Ok(server)) => copy(&server, to),
        Err(Err(error)) if error.kind() == ErrorKind::NotFound => {
            Err(Error::not_found(format!("{} is no finished backup of a table", backup.display())))
        }
        Err(Err(error)) => Err(error),
    }
}

fn copy_local(local: &LocalTable, to: &Path) -> Result<()> {
    let servers = local.servers()?;
    let copies = local.copy_top_files(to)?;
    let mut snapshots = Vec::new();
    for server in servers {
        let path = copies.make_empty_folder(server.me)?;
        copy(&server, &path)?;
        snapshots.push(shares::snapshots(&path)?.into_iter().max());
    }
    if snapshots.windows(2).all(|pair| pair[0] == pair[1]) { Ok(()) } else { Err(overtaken(to)) }
}

fn copy(from: &ServerFolder, to: &Path) -> Result<()> {
    new_folder(to)?;
    shares::copy_unconfirmed(&from.path, from.me, to)?;
    copy_settings(from, to, from.backups()?)
}

/// Copies the settings and the keys. Call it last, so that an unfinished copy cannot be opened as a
/// server's folder.
fn copy_settings(from: &ServerFolder, to: &Path, backups: Backups) -> Result<()> {
    backups.save(to)?;
    let copy = ServerFolder { path: to.into(), ..from.clone() };
    let lists =
        (0..3).flat_map(|server| from.kept_for(server).into_iter().zip(copy.kept_for(server)));
    let lists = lists.map(<[_; 2]>::from);
    for [from, to] in lists.chain([[&from.path, to].map(|folder| folder.join(tokens::FILE))]) {
        read_if_there(&from)?.map_or(Ok(()), |bytes| replace(to, bytes))?;
    }
    copy.save_keys().and_then(|()| copy.save_size(from.size()?))
}
