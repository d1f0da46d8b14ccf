//! The requests that name a path.

use std::sync::Arc;

use super::connection::{Connection, POSIX_RENAME, Pending};
use super::file::{Access, File};
use super::packet::{Attributes, Kind, Reply, Request};
use crate::failure::{Attempt, Failure, if_present};

const STATVFS: &str = "statvfs@openssh.com";
/// This bounds the memory and the time that a server can make a listing take.
const MAX_LISTING_SIZE: usize = 256 << 20;
const COST_OF_ENTRY: usize = 32;
const NO_ATTRIBUTES: u32 = 0;

impl Connection {
    pub fn open(self: &Arc<Self>, path: &str, access: Access) -> Pending<File> {
        self.opening(Request::new(Kind::Open).string(path).u32(access as u32).u32(NO_ATTRIBUTES))
    }

    fn opening(self: &Arc<Self>, request: Request) -> Pending<File> {
        let connection = self.clone();
        self.send(request, move |reply| Ok(File::new(connection, reply.handle()?)))
    }

    /// Describes what a path leads to.
    pub fn stat(self: &Arc<Self>, path: &str) -> Pending<Attributes> {
        self.send(Request::new(Kind::Stat).string(path), Reply::attributes)
    }

    /// Describes a link itself, and not what it leads to.
    pub fn lstat(self: &Arc<Self>, path: &str) -> Pending<Attributes> {
        self.send(Request::new(Kind::Lstat).string(path), Reply::attributes)
    }

    pub fn remove(self: &Arc<Self>, path: &str) -> Pending<()> {
        self.send(Request::new(Kind::Remove).string(path), Reply::done)
    }

    pub fn make_folder(self: &Arc<Self>, path: &str) -> Pending<()> {
        self.send(Request::new(Kind::MkDir).string(path).u32(NO_ATTRIBUTES), Reply::done)
    }

    pub fn remove_folder(self: &Arc<Self>, path: &str) -> Pending<()> {
        self.send(Request::new(Kind::RmDir).string(path), Reply::done)
    }

    /// Atomically replaces a file or an empty folder.
    pub fn rename(self: &Arc<Self>, from: &str, to: &str) -> Pending<()> {
        self.send(Request::extended(POSIX_RENAME).string(from).string(to), Reply::done)
    }

    /// The paths go in OpenSSH's order, which is the reverse of the draft's.
    pub fn make_link(self: &Arc<Self>, path: &str, target: &str) -> Pending<()> {
        self.send(Request::new(Kind::Symlink).string(target).string(path), Reply::done)
    }

    pub fn free_bytes(self: &Arc<Self>, path: &str) -> Attempt<Option<u64>> {
        let ask = || self.send(Request::extended(STATVFS).string(path), Reply::free_bytes).wait();
        self.offers(STATVFS).then(ask).transpose()
    }

    /// Returns the names in a folder, in order.
    pub fn list(self: &Arc<Self>, path: &str) -> Attempt<Vec<String>> {
        let folder = self.opening(Request::new(Kind::OpenDir).string(path)).wait()?;
        let (mut names, mut size) = (Vec::new(), 0);
        while let Some(more) = if_present(folder.next_names().wait())? {
            size += more.iter().map(|name| name.len() + COST_OF_ENTRY).sum::<usize>();
            if more.is_empty() || size > MAX_LISTING_SIZE {
                return Err(Failure::garbled());
            }
            let is_entry =
                |name: &String| !["", ".", ".."].contains(&&**name) && !name.contains('/');
            names.extend(more.into_iter().filter(is_entry));
        }
        names.sort();
        Ok(names)
    }
}
