//! Backups. One is a server's folder too, but vouches for none of its states as the latest, so that
//! backups from different moments still have a state in common.
//!
//! Each operator backs up when it likes. The servers tell each other which snapshot each one's
//! latest backup has, and keep that file for their own next backups. So of any two operators'
//! latest backups, the later holds a state of the earlier.

use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use veilram_base::files::{check_version, new_folder, parse_toml, read_if_there, replace};
use veilram_base::{Error, ErrorKind, Result};

use super::{Folder, Local, tokens};
use crate::journal;

const FILE: &str = "backups.toml";
/// How often a copy starts again because a snapshot has overtaken it.
const ATTEMPTS: usize = 10;
/// How long a backup waits for the servers to confirm a new snapshot.
const PATIENCE: Duration = Duration::from_secs(600);

/// For each server, one more than the snapshot of its latest backup, or zero.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Backups(pub [u64; 3]);

#[derive(Deserialize, Serialize)]
struct Stored {
    version: u32,
    latest: Backups,
}

impl Backups {
    /// The other servers that have a backup, each with its snapshot.
    pub fn of_others(self, me: usize) -> impl Iterator<Item = (usize, u64)> {
        let others = (0..3).filter(move |&server| server != me);
        others.filter_map(move |server| Some((server, self.0[server].checked_sub(1)?)))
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
        let latest = Backups(std::array::from_fn(|at| known.0[at].max(news.0[at])));
        if latest != known {
            let text = toml::to_string(&Stored { version: 1, latest });
            replace(self.path.join(FILE), text.map_err(|cause| Error::other(cause.to_string()))?)?;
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

    /// Copies the shares, and has the others keep that snapshot. Returns the servers whose latest
    /// backups this one does not fit.
    fn back_up_shares(&self, to: &Path) -> Result<Vec<usize>> {
        for _ in 0..ATTEMPTS {
            journal::remove_all(to)?;
            let Some(snapshot) = self.settled_snapshot()? else { return Ok(Vec::new()) };
            journal::copy_unconfirmed(&self.path, self.me, to)?;
            let (copied, mut misfits) = (journal::snapshots(to)?, Vec::new());
            for (server, theirs) in self.backups()?.of_others(self.me) {
                if !copied.contains(&theirs)
                    && !journal::copy_kept(&self.path, self.me, theirs, to)?
                {
                    misfits.push(server);
                }
            }
            // The server reads this note after it has finished its next snapshot, and before any
            // server retires the old one. So it is in time if that snapshot is not there yet.
            let is_current = || journal::snapshots(&self.path).map(|found| found == [snapshot]);
            let mut own = Backups::default();
            own.0[self.me] = snapshot + 1;
            if is_current()? && self.merge_backups(own).and_then(|_| is_current())? {
                return Ok(misfits);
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
    let misfits = server.back_up_shares(to)?;
    copy_settings(&server, to).map(|()| misfits)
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
    journal::copy_unconfirmed(&from.path, from.me, to).and_then(|()| copy_settings(from, to))
}

/// These come last, so that an unfinished copy is no server's folder.
fn copy_settings(from: &Folder, to: &Path) -> Result<()> {
    let copy = Folder { path: to.into(), ..from.clone() };
    let lists = (0..3).map(|server| [from.kept_for(server), copy.kept_for(server)]);
    for [from, to] in lists.chain([[&from.path, to].map(|folder| folder.join(tokens::FILE))]) {
        read_if_there(&from)?.map_or(Ok(()), |bytes| replace(to, bytes))?;
    }
    copy.save_keys().and_then(|()| copy.save_size(from.size()?))
}
