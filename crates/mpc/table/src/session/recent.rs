//! The latest requests and their secret outcomes, so that a retry takes effect once and is told
//! what the first attempt did.

use std::collections::{HashMap, VecDeque};

use veilram_error::Result;
use veilram_rep3::{Rep3, Replicated};

use crate::format::{OutcomesEntry, Position, Record, RecordKind, ScopedRequestId};

/// A request is kept until this many operations have followed it.
const WINDOW: usize = 1 << 20;
/// One record holds at most this many requests.
const CHUNK: usize = 1 << 11;

/// This server's two shares of an operation's flags, and after them of its sum.
pub(super) type Outcome = [[u8; 9]; 2];

/// Returns one share of an outcome.
pub(super) fn outcome_share(flags: u8, sum: u64) -> [u8; 9] {
    let mut share = [flags; 9];
    share[1..].copy_from_slice(&sum.to_le_bytes());
    share
}

#[derive(Default)]
pub(crate) struct RecentRequests {
    order: VecDeque<OutcomesEntry>,
    spans: HashMap<ScopedRequestId, Span>,
    /// The outcomes of the requests in `order`, one after another.
    outcomes: VecDeque<Outcome>,
    /// How many operations came before the first in `outcomes`.
    forgotten: usize,
}

/// The operations of one request.
struct Span {
    /// How many operations the table had made before them.
    first: usize,
    count: usize,
}

impl RecentRequests {
    pub fn requests(&self) -> usize {
        self.order.len()
    }

    pub fn position(&self) -> Position {
        Position((self.forgotten + self.outcomes.len()) as u64)
    }

    /// Whether an earlier attempt may have been made and forgotten. `since` is a position from
    /// before the request's first attempt.
    pub fn may_have_forgotten(&self, id: &ScopedRequestId, since: Position) -> bool {
        since < Position(self.forgotten as u64) && !self.knows(id)
    }

    /// Returns the record that a snapshot has before [`Self::records`], which keeps the position
    /// across restarts.
    pub fn origin(&self) -> Record {
        Record::public(RecordKind::Outcomes, OutcomesEntry::origin(self.forgotten as u64))
    }

    pub fn knows(&self, id: &ScopedRequestId) -> bool {
        self.spans.contains_key(id)
    }

    /// Returns the outcomes of a request's operations, or none if the request is unknown.
    pub fn outcomes(&self, id: &ScopedRequestId) -> impl Iterator<Item = Outcome> {
        let range = self.spans.get(id).map_or(0..0, |span| {
            let first = span.first - self.forgotten;
            first..first + span.count
        });
        self.outcomes.range(range).copied()
    }

    /// Notes a request's outcomes, unless those of an earlier attempt are known.
    pub fn note(&mut self, id: ScopedRequestId, outcomes: impl ExactSizeIterator<Item = Outcome>) {
        if !self.knows(&id) {
            let first = self.forgotten + self.outcomes.len();
            self.spans.insert(id, Span { first, count: outcomes.len() });
            self.order.push_back(OutcomesEntry { request: id, operations: outcomes.len() as u64 });
            self.outcomes.extend(outcomes);
        }
    }

    /// Forgets the requests that have left the window. What remains depends only on the requests,
    /// and not on when this was called, so a server that has restarted agrees with the others.
    pub fn trim(&mut self) {
        while let Some(OutcomesEntry { request: id, operations }) = self.order.front().copied() {
            let count = operations as usize;
            if self.outcomes.len() - count < WINDOW {
                break;
            }
            self.order.pop_front();
            self.spans.remove(&id);
            self.outcomes.drain(..count);
            self.forgotten += count;
        }
    }

    /// Encodes the requests from number `first` on, counted from the oldest that is kept. It takes a quick copy,
    /// so that the encoding can happen on another thread.
    pub fn records(&self, first: usize) -> impl Iterator<Item = Record> + Send + use<> {
        let entries: Vec<_> = self.order.range(first..).copied().collect();
        let operations = |entries: &[OutcomesEntry]| {
            entries.iter().map(|entry| entry.operations as usize).sum::<usize>()
        };
        let outcomes: Vec<_> =
            self.outcomes.range(self.outcomes.len() - operations(&entries)..).copied().collect();
        let mut done = 0;
        (0..entries.len()).step_by(CHUNK).map(move |first| {
            let entries = &entries[first..entries.len().min(first + CHUNK)];
            let outcomes = &outcomes[done..][..operations(entries)];
            done += outcomes.len();
            let [own, next] = [0, 1].map(|share| packed(outcomes.iter(), share));
            Record {
                kind: RecordKind::Outcomes,
                public: bytemuck::cast_slice(entries).into(),
                shares: Replicated { own, next },
            }
        })
    }

    /// Draws fresh shares of all outcomes.
    pub fn refresh(&mut self, engine: &mut Rep3) -> Result<()> {
        let Replicated { own, next } = engine.reshare(packed(self.outcomes.iter(), 0))?;
        for (share, words) in [own, next].iter().enumerate() {
            let fresh = bytemuck::cast_slice::<_, u8>(words).as_chunks().0;
            self.outcomes
                .iter_mut()
                .zip(fresh)
                .for_each(|(outcome, fresh)| outcome[share] = *fresh);
        }
        Ok(())
    }

    /// Takes in a record from [`Self::origin`] or [`Self::records`]. Returns `None` if it is
    /// malformed.
    pub fn absorb(&mut self, record: &Record) -> Option<()> {
        let [mut own, mut next]: [&[u8]; 2] =
            [&record.shares.own, &record.shares.next].map(|words| bytemuck::cast_slice(words));
        for &words in record.public.as_chunks::<3>().0 {
            let entry: OutcomesEntry = bytemuck::cast(words);
            if let Some(forgotten) = entry.as_origin() {
                // An origin has to come first, and to leave room for counting on.
                if !self.order.is_empty() || forgotten >= 1 << 62 {
                    return None;
                }
                self.forgotten = forgotten as usize;
                continue;
            }
            let each = if record.kind == RecordKind::Flags { 1 } else { 9 };
            let bytes = (entry.operations as usize).checked_mul(each)?;
            let both =
                own.split_off(..bytes)?.chunks(each).zip(next.split_off(..bytes)?.chunks(each));
            let widened = |bytes: &[u8]| bytes.try_into().unwrap_or(outcome_share(bytes[0], 0));
            self.note(entry.request, both.map(|(own, next)| [own, next].map(widened)));
        }
        self.trim();
        Some(())
    }
}

fn packed<'a>(outcomes: impl Iterator<Item = &'a Outcome>, share: usize) -> Vec<u64> {
    bytemuck::pod_collect_to_vec(&outcomes.map(|outcome| outcome[share]).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_kept_for_exactly_the_window_and_through_its_records() {
        let id = |number: u128| ScopedRequestId(number.to_le_bytes());
        let mut recent = RecentRequests::default();
        recent.note(id(0), [[[1; 9], [2; 9]], [[3; 9], [4; 9]], [[5; 9], [6; 9]]].into_iter());
        recent.note(id(0), [[[9; 9], [9; 9]]].into_iter());
        (1..=20_000).for_each(|number| recent.note(id(number), [[[7; 9], [8; 9]]].into_iter()));
        recent.note(id(1 << 40), std::iter::repeat_n([[0; 9], [0; 9]], WINDOW - 20_001));

        let mut read = RecentRequests::default();
        recent.records(0).for_each(|record| read.absorb(&record).unwrap());
        assert_eq!(
            read.outcomes(&id(0)).collect::<Vec<_>>(),
            [[[1; 9], [2; 9]], [[3; 9], [4; 9]], [[5; 9], [6; 9]]]
        );
        read.note(id(1 << 41), [[[0; 9], [0; 9]]].into_iter());
        read.trim();
        assert!(!read.knows(&id(0)));
        assert_eq!(read.outcomes(&id(1)).collect::<Vec<_>>(), [[[7; 9], [8; 9]]]);

        let mut again = RecentRequests::default();
        [read.origin()].into_iter().chain(read.records(0)).for_each(|r| again.absorb(&r).unwrap());
        assert_eq!(again.position(), read.position());
        assert!(
            again.may_have_forgotten(&id(0), Position(0))
                && !again.may_have_forgotten(&id(1), Position(0))
        );
        assert!(!again.may_have_forgotten(&id(1 << 42), Position(3)));
    }
}
