//! The list of who wrote which log entries. Its end lies in the manifest, and older parts lie in
//! pages that are linked by their hashes.

use veilram_crypto::Key;
use veilram_error::Result;

use super::head::Head;
use crate::format::{HistoryPage, Object, altered, decode, encode};
use crate::names::{PageName, WriterName};
use crate::numbers::{EntryNumber, Generation};
use crate::server::VaultServer;

/// Once the manifest lists more writers than this, all but the last move to a page.
const MANIFEST_WRITERS: usize = 64;
const MAX_PAGE_WRITERS: usize = 32 << 10;
const MAX_PAGE_SIZE: u64 = 1 << 20;

/// The stored pages. They are not secret, since the storage sees for itself when a writer begins.
#[derive(Clone, Copy)]
pub(crate) struct HistoryPages<'a> {
    pub server: &'a dyn VaultServer,
    pub master: &'a Key,
}

impl HistoryPages<'_> {
    fn name(self, bytes: &[u8]) -> PageName {
        PageName(self.master.derive("history page", bytes).hash(&[]))
    }

    fn read(self, name: PageName) -> Result<History> {
        let object = Object::History(name);
        let mut bytes = vec![0; self.server.size(object)?.min(MAX_PAGE_SIZE) as usize];
        self.server.stream(object, 0, &mut bytes)?;
        if self.name(&bytes) == name { decode(&bytes).map(History) } else { Err(altered(object)) }
    }

    fn write_durably(self, page: &HistoryPage) -> Result<PageName> {
        let bytes = encode(page);
        let name = self.name(&bytes);
        self.server.write(Object::History(name), &bytes)?;
        self.server.persist(&[Object::History(name)])?;
        Ok(name)
    }
}

/// The latest writers, and the name of the page with those before them.
#[derive(Clone, Default)]
pub(crate) struct History(pub HistoryPage);

impl History {
    /// Adds the next entry.
    pub fn note(&mut self, entry: EntryNumber, writer: WriterName) {
        if self.0.writers.last().is_none_or(|&(_, last)| last != writer) {
            self.0.writers.push((entry, writer));
        }
    }

    /// Returns who wrote an entry that is recent enough to be listed in memory.
    pub fn recent_writer(&self, entry: EntryNumber) -> WriterName {
        let writers = &self.0.writers;
        let began = &writers[..writers.partition_point(|&(first, _)| first <= entry)];
        began.last().map(|&(_, writer)| writer).unwrap_or_default()
    }

    pub fn head(&self, entry: EntryNumber, generation: Generation) -> Head {
        Head { entry, generation, writer: self.recent_writer(entry), roster: None }
    }

    /// Frees memory by continuing `stored`, which is this history up to `last_entry` with more of
    /// it moved to pages.
    pub fn rebase(&mut self, stored: &Self, last_entry: EntryNumber) {
        let own = std::mem::replace(self, stored.clone()).0.writers;
        self.0.writers.extend(own.into_iter().filter(|&(first, _)| first > last_entry));
    }

    /// Returns who wrote any entry, and reads as many pages as that takes.
    pub fn writer_of(&self, pages: HistoryPages<'_>, entry: EntryNumber) -> Result<WriterName> {
        let mut page = self.clone();
        while let Some(earlier) = page.page_before(entry) {
            page = pages.read(earlier)?;
        }
        Ok(page.recent_writer(entry))
    }

    /// Returns this history with all writers from `entry` on in memory.
    pub fn since(&self, pages: HistoryPages<'_>, entry: EntryNumber) -> Result<Self> {
        let mut history = self.clone();
        while let Some(earlier) = history.page_before(entry) {
            let later = std::mem::replace(&mut history, pages.read(earlier)?);
            history.0.writers.extend(later.0.writers);
        }
        Ok(history)
    }

    /// Names the page to read next, if the writer of `entry` is not in memory.
    fn page_before(&self, entry: EntryNumber) -> Option<PageName> {
        self.0.earlier.filter(|_| self.0.writers.first().is_none_or(|&(first, _)| first > entry))
    }

    /// Moves all but the last writer to durable pages, once there are enough of them.
    pub fn archive(&mut self, pages: HistoryPages<'_>) -> Result<()> {
        let HistoryPage { earlier, writers } = &mut self.0;
        while writers.len() > MANIFEST_WRITERS {
            let count = MAX_PAGE_WRITERS.min(writers.len() - 1);
            let page = HistoryPage { earlier: *earlier, writers: writers[..count].to_vec() };
            *earlier = Some(pages.write_durably(&page)?);
            writers.drain(..count);
        }
        Ok(())
    }
}
