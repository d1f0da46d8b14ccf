//! Salvaging the logs, and finding which accesses they have lost.
//!
//! A batch has two entries: a registration with its keys, and a result with its records. If only
//! the result is lost, only those keys are in doubt. If both are, every key is.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use veilram_error::Result;

use crate::checkpoint::{Manifest, StoredRoot};
use crate::context::Epoch;
use crate::format::ChainEnd;
use crate::history::{History, KnownHeads};
use crate::layout::{SalvageSink, Standing};
use crate::log::{Entry, Frame, Frames, Kind, Source, periods_from, read_log};
use crate::numbers::{EntryNumber, Period, QueryNumber};
use crate::record::{self, BlockKey};
use crate::server::unless_damaged;
use crate::walk::Walk;

/// A gap that reaches this far has no known end.
const NEVER: QueryNumber = QueryNumber(u64::MAX);

/// The accesses whose records the logs may have lost, by their numbers.
#[derive(Default)]
pub(super) struct LogGaps {
    by_key: HashMap<BlockKey, Vec<Range<QueryNumber>>>,
    /// These may have been to any key.
    unknown: Vec<Range<QueryNumber>>,
}

impl LogGaps {
    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty() && self.unknown.is_empty()
    }

    /// The first lost access from number `from` on that may have been to `key`.
    pub fn first_from(&self, key: BlockKey, from: QueryNumber) -> Option<QueryNumber> {
        let gaps = self.by_key.get(&key).into_iter().flatten().chain(&self.unknown);
        gaps.filter(|gap| gap.end > from).map(|gap| gap.start.max(from)).min()
    }
}

/// Takes every intact record of the logs.
pub(super) fn read(
    epoch: &Epoch,
    manifest: &Manifest,
    known: &KnownHeads<'_>,
    sink: &mut SalvageSink<'_>,
) -> Result<LogGaps> {
    // If the vault itself accepts the logs, they end where it says, and nothing of them is lost.
    let mut spooled = Ok(());
    let walk = Walk::through(epoch, manifest, Some(known), Source::Storage, |entry| {
        spooled = take_records(epoch, entry, sink);
        spooled.clone()
    });
    spooled?;
    if unless_damaged(walk)?.is_some() {
        return Ok(LogGaps::default());
    }
    let vouched =
        manifest.history.since(epoch.history_pages(), manifest.before_first_period.last_entry + 1);
    let mut chain = Chain::new(epoch, manifest, unless_damaged(vouched)?);
    for period in periods_from(epoch, manifest.first_period)? {
        let mut bytes = unless_damaged(read_log(epoch, period))?.unwrap_or_default();
        chain.take_log(period, &mut bytes, sink)?;
    }
    let is_root_whole = unless_damaged(StoredRoot::read(&epoch.context))?.is_some();
    chain.finish(known, is_root_whole)
}

fn take_records(epoch: &Epoch, entry: &Entry<'_>, sink: &mut SalvageSink<'_>) -> Result<()> {
    if !matches!(entry.kind, Kind::Result { .. }) {
        return Ok(());
    }
    record::in_results(entry.payload, epoch.geometry.result_size())
        .try_for_each(|record| sink(record, Standing::default()))
}

/// Where the next entry may start: its length is followed by that length inverted.
fn find_entry(bytes: &[u8]) -> Option<usize> {
    bytes.windows(8).position(|prefix| (0..4).all(|at| prefix[at] == !prefix[at + 4]))
}

/// An intact registration.
struct Batch {
    entry: EntryNumber,
    accesses: Range<QueryNumber>,
    keys: Vec<BlockKey>,
}

/// Follows the chain of entries across its gaps.
struct Chain<'a> {
    epoch: &'a Epoch,
    manifest: &'a Manifest,
    /// Who wrote the entries that the manifest covers, unless a page of that is damaged.
    vouched: Option<History>,
    end: ChainEnd,
    history: History,
    batches: Vec<Batch>,
    /// The versions of the intact records.
    answered: BTreeSet<QueryNumber>,
    /// The number of the access after the last intact registration.
    next_access: QueryNumber,
    /// The accesses whose registrations may be among the missing entries.
    unregistered: Vec<Range<QueryNumber>>,
    missing_entries: u64,
    /// The number of the last entry that is missing.
    last_missing: EntryNumber,
    /// The entries of a known length that were unreadable since the last intact one.
    bad_frames: u64,
    /// Whether bytes that are no entry have come since the last intact one.
    has_garbage: bool,
    /// An entry belongs to another history, so nothing from there on counts.
    has_diverged: bool,
}

impl<'a> Chain<'a> {
    fn new(epoch: &'a Epoch, manifest: &'a Manifest, vouched: Option<History>) -> Self {
        Self {
            vouched,
            epoch,
            manifest,
            end: manifest.before_first_period,
            history: manifest.history.clone(),
            batches: Vec::new(),
            answered: BTreeSet::new(),
            next_access: epoch.geometry.first_query(manifest.first_period),
            unregistered: Vec::new(),
            missing_entries: 0,
            last_missing: EntryNumber(0),
            bad_frames: 0,
            has_garbage: false,
            has_diverged: false,
        }
    }

    fn take_log(
        &mut self,
        period: Period,
        bytes: &mut [u8],
        sink: &mut SalvageSink<'_>,
    ) -> Result<()> {
        let mut start = 0;
        while start < bytes.len() && !self.has_diverged {
            let mut frames = Frames::new(self.epoch, period, start as u64, &mut bytes[start..]);
            let frame = frames.next();
            let end = frames.offset as usize;
            match frame {
                Some(Frame::Entry(entry)) => self.take_entry(&entry, sink)?,
                _ if end > start => self.bad_frames += 1,
                frame => {
                    self.has_garbage |= matches!(frame, Some(Frame::Damaged));
                    let next = find_entry(&bytes[start + 1..]);
                    start = next.map_or(bytes.len(), |distance| start + 1 + distance);
                    continue;
                }
            }
            start = end;
        }
        Ok(())
    }

    fn take_entry(&mut self, entry: &Entry<'_>, sink: &mut SalvageSink<'_>) -> Result<()> {
        let follows_gap = entry.number > self.end.last_entry + 1;
        let vouched = self.vouched.as_ref().filter(|_| entry.number <= self.manifest.last_entry);
        let is_foreign = vouched
            .is_some_and(|history| history.recent_writer(entry.number) != entry.author.writer);
        if is_foreign || !(follows_gap || self.end.is_followed_by(entry)) {
            self.has_diverged = true;
            return Ok(());
        }
        if follows_gap {
            self.note_missing(entry.number - self.end.last_entry - 1);
        }
        self.end.follow(entry.kind, entry.tag);
        self.bad_frames = 0;
        self.has_garbage = false;
        if entry.number > self.manifest.last_entry {
            self.history.note(entry.number, entry.author.writer);
        }
        match entry.kind {
            Kind::Registration { first } => {
                let keys: Vec<_> = entry.keys().collect();
                self.note_unregistered(first);
                self.next_access = first + keys.len() as u64;
                let accesses = first..self.next_access;
                self.batches.push(Batch { entry: entry.number, accesses, keys });
            }
            Kind::Result { .. } => {
                let records = record::in_results(entry.payload, self.epoch.geometry.result_size());
                self.answered.extend(records.map(|record| record.version()));
            }
            Kind::Notice { .. } => {}
        }
        take_records(self.epoch, entry, sink)
    }

    /// Notes that the next `count` entries are missing.
    fn note_missing(&mut self, count: u64) {
        self.missing_entries += count;
        self.end.last_entry += count;
        self.last_missing = self.end.last_entry;
    }

    /// Access numbers also go unused, but only a missing entry can hide a registration.
    fn note_unregistered(&mut self, end: QueryNumber) {
        let last_registration = self.batches.last().map_or(EntryNumber(0), |batch| batch.entry);
        if self.last_missing > last_registration && end > self.next_access {
            self.unregistered.push(self.next_access..end);
        }
    }

    fn finish(mut self, known: &KnownHeads<'_>, is_root_whole: bool) -> Result<LogGaps> {
        if self.bad_frames > 0 {
            self.note_missing(self.bad_frames);
        }
        self.note_unregistered(NEVER);
        let head = self.history.head(self.end.last_entry, self.manifest.generation);
        let heads_agree =
            unless_damaged(known.check(self.epoch.history_pages(), &self.history, head))?;
        // The vault refused these logs. If nothing here explains that, they may not be the latest.
        let is_explained = self.missing_entries > 0 || !is_root_whole;
        let is_end_lost = self.has_diverged
            || self.has_garbage
            || self.end.last_entry < self.manifest.last_entry
            || heads_agree.is_none()
            || !is_explained;

        let mut gaps = LogGaps::default();
        let answers =
            |accesses: &Range<QueryNumber>| self.answered.range(accesses.clone()).count() as u64;
        for batch in &self.batches {
            let may_be_lost = is_end_lost || batch.entry < self.last_missing;
            if may_be_lost && answers(&batch.accesses) == 0 {
                for &key in &batch.keys {
                    gaps.by_key.entry(key).or_default().push(batch.accesses.clone());
                }
            }
        }
        // It takes two missing entries to lose both the keys and the records of a batch.
        if self.missing_entries + u64::from(is_end_lost) >= 2 {
            let is_unanswered =
                |range: &&Range<QueryNumber>| answers(range) < range.end - range.start;
            gaps.unknown.extend(self.unregistered.iter().filter(is_unanswered).cloned());
        }
        if is_end_lost {
            gaps.unknown.push(self.next_access..NEVER);
        }
        Ok(gaps)
    }
}
