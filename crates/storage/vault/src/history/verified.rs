//! The history as a running engine has verified it, and the checks on each new root.

use veilram_error::{Error, Result};

use super::head::Head;
use super::writers::History;
use crate::names::WriterName;
use crate::numbers::{EntryNumber, Generation};

/// The log and the root arrive separately, so a root may be ahead of the log. It then stays
/// *unchecked* until the log has been read that far.
pub(crate) struct VerifiedHistory {
    writers: History,
    /// The name under which this engine writes its entries.
    own_writer: WriterName,
    /// The head that the latest root claims.
    root: Head,
    is_root_checked: bool,
}

impl VerifiedHistory {
    /// Starts from the history in a root with this head.
    pub fn new(writers: History, root: Head, own_writer: WriterName) -> Self {
        Self { writers, own_writer, root, is_root_checked: true }
    }

    pub fn writers(&self) -> &History {
        &self.writers
    }

    pub fn own_writer(&self) -> WriterName {
        self.own_writer
    }

    /// The generation of the latest root.
    pub fn generation(&self) -> Generation {
        self.root.generation
    }

    pub fn is_root_checked(&self) -> bool {
        self.is_root_checked
    }

    pub fn head(&self, entry: EntryNumber) -> Head {
        self.writers.head(entry, self.generation())
    }

    /// Takes over the writers that a walk through the stored logs has verified.
    pub fn continue_from(&mut self, writers: History) {
        self.writers = writers;
    }

    pub fn note_entry(&mut self, entry: EntryNumber, writer: WriterName) {
        self.writers.note(entry, writer);
    }

    /// Entries that were displaced may live on in a fork under the same numbers, so later entries
    /// need another writer.
    pub fn change_writer(&mut self, writer: WriterName) {
        self.own_writer = writer;
    }

    /// Takes in a root that the server returned when `asked_with` was the latest generation.
    /// Returns false if a later reply has overtaken this one.
    pub fn accept_root(&mut self, root: Head, asked_with: Generation) -> Result<bool> {
        if root.generation > asked_with && root.generation <= self.root.generation {
            return Ok(false);
        }
        if root.generation <= asked_with || root.entry < self.root.entry {
            return Err(Error::tampered(format!(
                "the vault was rolled back or forked: its root went from {} to {root}",
                self.root
            )));
        }
        self.root = root;
        self.is_root_checked = false;
        Ok(true)
    }

    /// Gives up on checking the latest root, because its epoch is being replaced.
    pub fn ignore_root(&mut self) {
        self.is_root_checked = true;
    }

    /// Checks that the log has passed through the latest root, whose history is `stored`. Returns
    /// false if that was done before, or if the log has not been read that far.
    pub fn check_root(&mut self, stored: &History, last_entry: EntryNumber) -> Result<bool> {
        if self.is_root_checked || self.root.entry > last_entry {
            return Ok(false);
        }
        if self.head(self.root.entry) != self.root {
            return Err(Error::tampered(format!(
                "the vault was forked: its root is at {}, which the log did not pass",
                self.root
            )));
        }
        self.writers.rebase(stored, self.root.entry);
        self.is_root_checked = true;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn head(entry: u64, generation: u64, writer: u8) -> Head {
        let writer = WriterName([writer; 16]);
        Head { entry: EntryNumber(entry), generation: Generation(generation), writer, roster: None }
    }

    fn with_three_entries() -> VerifiedHistory {
        let mut history =
            VerifiedHistory::new(History::default(), Head::default(), WriterName([1; 16]));
        for (entry, writer) in [(1, 1), (2, 1), (3, 2)] {
            history.note_entry(EntryNumber(entry), WriterName([writer; 16]));
        }
        history
    }

    #[test]
    fn a_root_is_checked_once_the_log_has_reached_it() {
        for (writer, is_ours) in [(2, true), (1, false)] {
            let mut history = with_three_entries();
            let stored = history.writers().clone();
            assert!(history.accept_root(head(3, 1, writer), Generation(0)).unwrap());
            assert!(!history.check_root(&stored, EntryNumber(2)).unwrap());
            assert_eq!(history.check_root(&stored, EntryNumber(3)).is_ok(), is_ours);
        }
    }

    #[test]
    fn a_late_reply_is_passed_over_and_an_old_root_is_refused() {
        let mut history = with_three_entries();
        assert!(history.accept_root(head(3, 2, 2), Generation(0)).unwrap());
        assert!(!history.accept_root(head(2, 1, 1), Generation(0)).unwrap());
        assert!(history.accept_root(head(2, 1, 1), Generation(2)).is_err());
        assert!(history.accept_root(head(2, 3, 1), Generation(2)).is_err());
    }
}
