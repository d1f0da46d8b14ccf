//! Entries that are sealed for one place in the log, and not yet known to be there.

use std::collections::VecDeque;

use super::entry::{Author, ENTRY_OVERHEAD, Entry, seal};
use super::outbox::{Outgoing, Ticket};
use crate::context::Epoch;
use crate::format::ChainEnd;
use crate::names::EntryTag;
use crate::numbers::{EntryNumber, Period};

/// What one append offers. Its entries can later be recognised in the log by their tags.
pub(crate) struct Offer {
    author: Author,
    entries: VecDeque<SealedEntry>,
    bytes: Vec<u8>,
}

pub(crate) struct SealedEntry {
    outgoing: Outgoing,
    author: Author,
    follows: ChainEnd,
    tag: EntryTag,
}

impl SealedEntry {
    /// The entry as a reader of the log sees it.
    pub fn entry(&self) -> Entry<'_> {
        Entry {
            kind: self.outgoing.kind,
            number: self.follows.last_entry + 1,
            author: self.author,
            previous_tag: self.follows.tag,
            tag: self.tag,
            payload: &self.outgoing.payload,
        }
    }

    pub fn ticket(&self) -> Option<Ticket> {
        self.outgoing.ticket
    }
}

impl Offer {
    pub fn seal(
        epoch: &Epoch,
        period: Period,
        mut end: ChainEnd,
        author: Author,
        outgoing: Vec<Outgoing>,
    ) -> Self {
        let mut bytes = Vec::new();
        let seal_next = |outgoing: Outgoing| {
            let follows = end;
            let tag = seal(
                epoch,
                period,
                follows,
                author,
                (outgoing.kind, &outgoing.payload),
                &mut bytes,
            );
            end.follow(outgoing.kind, tag);
            SealedEntry { outgoing, author, follows, tag }
        };
        let entries = outgoing.into_iter().map(seal_next).collect();
        Self { author, entries, bytes }
    }

    pub fn author(&self) -> Author {
        self.author
    }

    pub fn entry_count(&self) -> usize {
        self.entries.len()
    }

    /// All that was sealed, less what [`Offer::remainder`] has dropped.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Takes out the first entry, which is in the log.
    pub fn pop(&mut self) -> Option<SealedEntry> {
        self.entries.pop_front()
    }

    /// Takes out the first entry if the log has shown it, by this tag.
    pub fn pop_if_tagged(&mut self, tag: EntryTag) -> Option<SealedEntry> {
        self.entries.pop_front_if(|first| first.tag == tag)
    }

    /// Drops all entries, because another instance's has taken their place.
    pub fn displace(&mut self) {
        self.entries.clear();
    }

    /// The results that callers wait for, each with the entry number that it was sealed for.
    pub fn results(&self) -> impl Iterator<Item = (EntryNumber, Ticket)> {
        let results = self.entries.iter().filter(|sealed| sealed.outgoing.kind.query().is_none());
        results.filter_map(|sealed| Some((sealed.follows.last_entry + 1, sealed.ticket()?)))
    }

    /// Returns the entries that are neither in the log nor displaced, as the very same bytes.
    pub fn remainder(mut self) -> Option<Self> {
        let sizes =
            self.entries.iter().map(|sealed| ENTRY_OVERHEAD + sealed.outgoing.payload.len());
        let size = sizes.reduce(|sum, size| sum + size)?;
        self.bytes.drain(..self.bytes.len() - size);
        Some(self)
    }
}
