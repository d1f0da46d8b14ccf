//! Backups. One is a server's folder too, but vouches for none of its states as the latest, so that
//! backups from different moments still have a state in common.
//!
//! Each operator backs up when it likes. The servers tell each other which snapshot each one's
//! latest backup has, and keep that file for their own next backups. So of any two operators'
//! latest backups, the later holds a state of the earlier.

use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use veilram_error::{Error, ErrorKind, Result};
use veilram_system::files::{
    cannot, check_version, new_folder, parse_toml, read_if_there, replace,
};

use super::{Folder, IDENTITY, Local, SETTINGS, tokens};
use crate::journal;

const FILE: &str = "backups.toml";
/// How often a copy starts again because a snapshot has overtaken it.
const ATTEMPTS: usize = 10;
/// How long a backup waits for the servers to confirm a new snapshot.
const PATIENCE: Duration = Duration::from_secs(600);

/// What is known of one server's latest backup. Of two reports, the greater is the later.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
struct Latest {
    /// How many backups that server has made.
    count: u64,
    /// The table has since gone back to backups, so no later one can be made to fit this one.
    is_outdated: bool,
    /// The step of its snapshot.
    snapshot: u64,
}

/// The latest backup of each server.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Backups([Latest; 3]);

#[derive(Deserialize, Serialize)]
struct Stored {
    version: u32,
    latest: Backups,
}

impl Backups {
    /// The other servers that have a backup, each with the snapshot that would fit it.
    pub fn of_others(self, me: usize) -> impl Iterator<Item = (usize, Option<u64>)> {
        let all = self.0.into_iter().enumerate();
        all.filter(move |(server, latest)| *server != me && latest.count > 0)
            .map(|(server, latest)| (server, (!latest.is_outdated).then_some(latest.snapshot)))
    }

    /// The later report on each server.
    pub fn merge(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at].max(other.0[at])))
    }

    /// As the servers send it to each other.
    pub fn to_words(self) -> [[u64; 3]; 3] {
        self.0.map(|latest| [latest.count, latest.is_outdated.into(), latest.snapshot])
    }

    pub fn from_words(words: &[[u64; 3]]) -> Self {
        Self(std::array::from_fn(|at| {
            let [count, is_outdated, snapshot] = words[at];
            Latest { count, is_outdated: is_outdated != 0, snapshot }
        }))
    }

    fn save(self, folder: &Path) -> Result<()> {
        let text = toml::to_string(&Stored { version: 1, latest: self });
        replace(folder.join(FILE), text.map_err(|cause| Error::other(cause.to_string()))?)
    }
}

impl Folder {
    pub(crate) fn backups(&self) -> Result<Backups> {
        let path = self.path.join(FILE);
        let Some(bytes) = read_if_there(&path)? else { return Ok(Backups::default()) };
        let stored: Stored = parse_toml(&String::from_utf8_lossy(&bytes), &path)?;
        check_version(stored.version, &path).map(|()| stored.latest)
    }

    /// Takes in what is later, and returns the result.
    pub(crate) fn merge_backups(&self, news: Backups) -> Result<Backups> {
        let _lock = self.lock_settings()?;
        let known = self.backups()?;
        let latest = known.merge(news);
        if latest != known {
            latest.save(&self.path)?;
        }
        Ok(latest)
    }

    /// The one snapshot that the folder has, once any new one is confirmed.
    fn settled_snapshot(&self) -> Result<Option<u64>> {
        let start = Instant::now();
        loop {
            match journal::snapshots(&self.path)?[..] {
                [] => return Ok(None),
                [only] => return Ok(Some(only)),
                _ if self.is_served()? && start.elapsed() < PATIENCE => {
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

    /// Copies the folder, and has the others keep its snapshot. Returns the servers whose latest
    /// backups this one does not fit.
    fn back_up(&self, to: &Path) -> Result<Vec<usize>> {
        for _ in 0..ATTEMPTS {
            journal::remove_all(to)?;
            let Some(snapshot) = self.settled_snapshot()? else {
                return copy_settings(self, to, self.backups()?).map(|()| Vec::new());
            };
            journal::copy_unconfirmed(&self.path, self.me, to)?;
            let copied = journal::snapshots(to)?;
            let mut backups = self.backups()?;
            let mut misfits = Vec::new();
            for (server, theirs) in backups.of_others(self.me) {
                let fits = match theirs {
                    Some(step) => {
                        copied.contains(&step) || journal::copy_kept(&self.path, self.me, step, to)?
                    }
                    None => false,
                };
                misfits.extend((!fits).then_some(server));
            }
            let count = backups.0[self.me].count.saturating_add(1);
            backups.0[self.me] = Latest { count, is_outdated: false, snapshot };
            // The others may let go of the last backup's snapshot only once this one is whole.
            copy_settings(self, to, backups)?;
            // The server reads this note after it has finished its next snapshot, and before any
            // server retires the old one. So it is in time if that snapshot is not there yet.
            let is_current = || journal::snapshots(&self.path).map(|found| found == [snapshot]);
            if is_current()? && self.merge_backups(backups).and_then(|_| is_current())? {
                return Ok(misfits);
            }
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

/// Copies a server's folder, or a local one, to a new place. The server may be running. Returns
/// the other servers whose latest backups this one does not fit, as after it was restored.
pub fn back_up(from: &Path, to: &Path) -> Result<Vec<usize>> {
    if let Some(local) = Local::at(from) {
        return copy_local(&local, to).map(|()| Vec::new());
    }
    let server = Folder::open(from)?;
    new_folder(to)?;
    server.back_up(to)
}

/// Makes a folder from a backup, whose checksums are verified on the way.
pub fn restore_backup(backup: &Path, to: &Path) -> Result<()> {
    match Local::at(backup).ok_or_else(|| Folder::open(backup)) {
        Ok(local) => copy_local(&local, to),
        Err(Ok(server)) => copy(&server, to),
        Err(Err(error)) if error.kind() == ErrorKind::NotFound => {
            Err(Error::not_found(format!("{} is no finished backup of a table", backup.display())))
        }
        Err(Err(error)) => Err(error),
    }
}

fn copy_local(local: &Local, to: &Path) -> Result<()> {
    let servers = local.servers()?;
    let copies = local.copy_frame(to)?;
    let mut snapshots = Vec::new();
    for server in servers {
        let path = copies.make_room_for(server.me)?;
        copy(&server, &path)?;
        snapshots.push(journal::snapshots(&path)?.into_iter().max());
    }
    if snapshots.windows(2).all(|pair| pair[0] == pair[1]) { Ok(()) } else { Err(overtaken(to)) }
}

fn copy(from: &Folder, to: &Path) -> Result<()> {
    new_folder(to)?;
    journal::copy_unconfirmed(&from.path, from.me, to)?;
    let outdate = |latest: Latest| Latest { is_outdated: true, ..latest };
    copy_settings(from, to, Backups(from.backups()?.0.map(outdate)))
}

/// These come last, so that an unfinished copy is no server's folder.
fn copy_settings(from: &Folder, to: &Path, backups: Backups) -> Result<()> {
    backups.save(to)?;
    let copy = Folder { path: to.into(), ..from.clone() };
    let lists = (0..3).map(|server| [from.kept_for(server), copy.kept_for(server)]);
    for [from, to] in lists.chain([[&from.path, to].map(|folder| folder.join(tokens::FILE))]) {
        read_if_there(&from)?.map_or(Ok(()), |bytes| replace(to, bytes))?;
    }
    copy.save_keys().and_then(|()| copy.save_size(from.size()?))
}
