//! The store's folder as one try at some work sees it, with the steps that such work is made of.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use veilram_crypto::Entropy;

use crate::failure::{Attempt, Failure, if_present, was_done};
use crate::handles::Handles;
use crate::protocol::{Access, Connection, File, Pending};
use crate::token::Token;

/// Files are written here before they get their names, so that no listing shows half of one.
pub(crate) const PARTS: &str = "lock/sftp-parts";
/// One piece of work has at most so many files open.
pub(crate) const FILES_AT_ONCE: usize = 128;
const MAX_DEPTH: usize = 32;

/// A connection with the files that are open on it.
pub(crate) struct Link {
    pub connection: Arc<Connection>,
    pub handles: Mutex<Handles>,
}

pub(crate) struct Folder<'a> {
    pub entropy: &'a Entropy,
    pub link: Arc<Link>,
    /// The way to the folder. Under the lock it leads through the token.
    pub base: String,
    pub token: Option<Arc<Token>>,
}

pub(crate) fn random_name(entropy: &Entropy) -> String {
    hex::encode(entropy.bytes::<10>())
}

/// Returns the folders that hold `name`, from the top one, which is `""`, downwards.
pub(crate) fn folders_above(name: &str) -> impl Iterator<Item = &str> {
    std::iter::once("").chain(name.match_indices('/').map(|(at, _)| &name[..at]))
}

impl Folder<'_> {
    pub fn connection(&self) -> &Arc<Connection> {
        &self.link.connection
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.base)
    }

    pub fn open(&self, name: &str, access: Access) -> Pending<File> {
        self.connection().open(&self.path(name), access)
    }

    /// Fails if the lock was held and is no longer.
    pub fn check_token(&self) -> Attempt<()> {
        self.token.as_ref().map_or(Ok(()), |token| token.check(self.connection(), &self.base))
    }

    pub fn get(&self, name: &str, offset: u64, most: u64) -> Attempt<Vec<u8>> {
        self.open(name, Access::Read).wait()?.read_from(offset, most)
    }

    /// Lists a folder. A missing one is empty.
    pub fn list(&self, name: &str) -> Attempt<Vec<String>> {
        match if_present(self.connection().list(&self.path(name)))? {
            Some(names) => Ok(names),
            None => self.check_token().map(|()| Vec::new()),
        }
    }

    /// Does something that makes `name`, and makes the folders above that if they are missing.
    pub fn with_folders<T>(&self, name: &str, make: impl Fn() -> Pending<T>) -> Attempt<T> {
        if let Some(made) = if_present(make().wait())? {
            return Ok(made);
        }
        for folder in folders_above(name).skip(1) {
            self.ensure_folder(&self.path(folder))?;
        }
        make().wait()
    }

    /// Makes the folder at a path of the server, unless it is there.
    pub fn ensure_folder(&self, path: &str) -> Attempt<()> {
        match self.connection().make_folder(path).wait() {
            Err(Failure::Refused(_)) if was_done(self.connection().stat(path).wait())? => Ok(()),
            made => made,
        }
    }

    /// Makes the files or folders at these paths of the server durable.
    pub fn sync_paths(&self, paths: &[String]) -> Attempt<()> {
        for paths in paths.chunks(FILES_AT_ONCE) {
            let open = |path: &String| self.connection().open(path, Access::Read);
            let opening: Vec<_> = paths.iter().map(open).collect();
            let files: Vec<_> = opening.into_iter().map(Pending::wait).collect();
            let files = files.into_iter().collect::<Attempt<Vec<_>>>()?;
            let syncing: Vec<_> = files.iter().map(File::sync).collect();
            syncing.into_iter().try_for_each(Pending::wait)?;
        }
        Ok(())
    }

    /// Makes the names durable, by syncing all folders above them.
    pub fn sync_names(&self, names: &[&str]) -> Attempt<()> {
        let folders: BTreeSet<_> = names.iter().flat_map(|name| folders_above(name)).collect();
        self.sync_paths(&folders.into_iter().rev().map(|name| self.path(name)).collect::<Vec<_>>())
    }

    /// Atomically and durably puts a new file at `name`. `fill` writes and syncs it.
    ///
    /// Each try has a file of its own, which late writes of earlier tries cannot reach. `part` names
    /// that of the last try, so that the next can remove it.
    pub fn replace(
        &self,
        name: &str,
        part: &mut Option<String>,
        fill: impl FnOnce(&File) -> Attempt<()>,
    ) -> Attempt<()> {
        if let Some(earlier) = part {
            was_done(self.connection().remove(&self.path(earlier)).wait())?;
        }
        let part = part.insert(format!("{PARTS}/{}", random_name(self.entropy)));
        let (from, to) = (self.path(part), self.path(name));
        let placed = (self.with_folders(part, || self.open(part, Access::CreateNew)))
            .and_then(|file| fill(&file))
            .and_then(|()| self.with_folders(name, || self.connection().rename(&from, &to)));
        self.link.handles.lock().forget(name);
        if placed.is_err() {
            // The failure to report is the first one.
            let _ = self.connection().remove(&from).wait();
        }
        placed.and_then(|()| self.sync_names(&[name]))
    }

    /// Removes a file, a link, or a folder with all in it. It does not have to exist.
    pub fn remove_tree(&self, name: &str) -> Attempt<()> {
        let (connection, path) = (self.connection(), self.path(name));
        let Some(found) = if_present(connection.lstat(&path).wait())? else { return Ok(()) };
        if !found.is_folder() {
            return if_present(connection.remove(&path).wait()).map(drop);
        }
        if folders_above(name).count() > MAX_DEPTH {
            return Err(Failure::garbled());
        }
        for entries in self.list(name)?.chunks(FILES_AT_ONCE) {
            let remove = |entry| connection.remove(&format!("{path}/{entry}"));
            let removing: Vec<_> = entries.iter().map(remove).collect();
            for (entry, removal) in entries.iter().zip(removing) {
                if !was_done(removal.wait())? {
                    self.remove_tree(&format!("{name}/{entry}"))?;
                }
            }
        }
        if_present(connection.remove_folder(&path).wait()).map(drop)
    }
}
