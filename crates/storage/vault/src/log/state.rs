//! What follows from the log's entries. It is the same for every instance that has read them.

use std::collections::VecDeque;
use std::sync::Arc;

use veilram_error::{Error, Result};

use super::entry::{Entry, Kind};
use crate::format::{ChainEnd, Notice, decode};
use crate::geometry::Geometry;
use crate::keys::Keys;
use crate::names::{EntryTag, SessionId};
use crate::numbers::{EntryNumber, Period, QueryNumber};
use crate::record::BlockKey;
use crate::shape::{Shape, capacity_step};

/// The public numbers from which a layout works out its schedule.
#[derive(Clone, Copy, Default)]
pub(crate) struct LogPosition {
    /// The first query number of the current tick.
    pub tick_start: QueryNumber,
    /// The number that the next registration starts with.
    pub next_query: QueryNumber,
    /// The most blocks that may be live.
    pub capacity: u64,
    /// Whether the capacity rises whenever there are more.
    pub grows: bool,
}

impl LogPosition {
    /// The most blocks that an access may leave live.
    pub fn limit(self) -> u64 {
        if self.grows { Shape::MAX_CAPACITY } else { self.capacity }
    }

    /// Raises a capacity that grows to the step that holds so many blocks.
    pub fn make_room(&mut self, blocks: u64) {
        if self.grows && blocks > self.capacity {
            self.capacity = capacity_step(blocks);
        }
    }
}

/// A batch that is registered and has no result yet.
#[derive(Clone)]
pub(crate) struct PendingBatch {
    pub registration: EntryNumber,
    pub first: QueryNumber,
    pub keys: Arc<[BlockKey]>,
    /// The session of its owner, if the owner shares the vault.
    pub session: Option<SessionId>,
}

/// What an entry turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Applied {
    Registration,
    Result,
    RebuildNotice,
    OtherNotice,
}

pub(crate) struct LogState {
    geometry: Geometry,
    position: LogPosition,
    end: ChainEnd,
    /// The periods whose logs are still needed, each with the chain's end before it. The last is
    /// the current period, so this is never empty.
    periods: VecDeque<(Period, ChainEnd)>,
    /// The stored size of the current period's log.
    size: u64,
    /// The oldest batch comes first, and is the one that the next result belongs to.
    pending: VecDeque<PendingBatch>,
    keys: Keys,
}

impl LogState {
    /// Starts before the first entry of `period`. A manifest's `position` is further on, and the
    /// entries in between do not move it.
    pub fn new(
        geometry: Geometry,
        position: LogPosition,
        (period, end): (Period, ChainEnd),
        keys: Keys,
    ) -> Self {
        let periods = VecDeque::from([(period, end)]);
        Self { geometry, position, end, periods, size: 0, pending: VecDeque::new(), keys }
    }

    pub fn position(&self) -> LogPosition {
        self.position
    }

    pub fn end(&self) -> ChainEnd {
        self.end
    }

    pub fn pending(&self) -> &VecDeque<PendingBatch> {
        &self.pending
    }

    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    pub fn period(&self) -> Period {
        self.periods[self.periods.len() - 1].0
    }

    /// The oldest period that is still needed, and the chain's end before it.
    pub fn first_period(&self) -> (Period, ChainEnd) {
        self.periods[0]
    }

    pub fn tick_end(&self) -> QueryNumber {
        self.position.tick_start + self.geometry.tick()
    }

    /// No entry can be added to a complete tick, so all instances agree on the tag that ends it.
    /// Returns that tag once the tick is complete.
    pub fn final_tag(&self) -> Option<EntryTag> {
        let is_complete = self.position.next_query == self.tick_end() && self.pending.is_empty();
        is_complete.then_some(self.end.tag)
    }

    /// The period of the next entry, and the entry's offset in that period's log.
    pub fn next_place(&self) -> (Period, u64) {
        match self.geometry.period_of(self.position.next_query) {
            next if next > self.period() && self.final_tag().is_some() => (next, 0),
            _ => (self.period(), self.size),
        }
    }

    pub fn set_size(&mut self, size: u64) {
        self.size = size;
    }

    /// Takes in the next entry, whose tick has been reached.
    pub fn apply(&mut self, entry: &Entry<'_>) -> Result<Applied> {
        debug_assert!(self.end.is_followed_by(entry));
        let applied = match entry.kind {
            Kind::Registration { first } => {
                let keys: Arc<[BlockKey]> = entry.keys().collect();
                self.skip_to(first + keys.len() as u64);
                let session = entry.author.session();
                self.pending.push_back(PendingBatch {
                    registration: entry.number,
                    first,
                    keys,
                    session,
                });
                Applied::Registration
            }
            Kind::Result { live_blocks } => {
                self.position.make_room(live_blocks);
                let stray = || Error::tampered("the vault's log holds a result without a query");
                self.pending.pop_front().ok_or_else(stray)?;
                Applied::Result
            }
            Kind::Notice { at } => self.apply_notice(at, decode(entry.payload)?),
        };
        self.end.follow(entry.kind, entry.tag);
        Ok(applied)
    }

    fn apply_notice(&mut self, at: QueryNumber, notice: Notice) -> Applied {
        match notice {
            Notice::Skip => self.skip_to(self.geometry.tick_end(at)),
            Notice::Grow(blocks) => self.position.capacity = self.position.capacity.max(blocks),
            Notice::Password(_) | Notice::RecoveryFile | Notice::Roster(_) => {
                self.keys.apply(notice)
            }
            Notice::Rebuild => return Applied::RebuildNotice,
        }
        Applied::OtherNotice
    }

    /// Leaves the query numbers before `query` unused, unless they are used already.
    pub fn skip_to(&mut self, query: QueryNumber) {
        self.position.next_query = self.position.next_query.max(query);
    }

    pub fn start_next_tick(&mut self) {
        debug_assert_eq!(self.position.next_query, self.tick_end());
        self.position.tick_start = self.tick_end();
    }

    pub fn start_next_period(&mut self) {
        self.periods.push_back((self.period() + 1, self.end));
        self.size = 0;
    }

    /// Forgets the periods before `first`, whose results the layout has taken over.
    pub fn retire_before(&mut self, first: Period) {
        assert!(first <= self.period(), "the current period is always needed");
        self.periods.retain(|&(period, _)| period >= first);
    }

    /// Forgets the batches without a result. That is safe only if every block gets a new label
    /// before the next probe.
    pub fn abandon_pending(&mut self) {
        self.pending.clear();
    }

    /// Returns the log of the epoch that a rebuild starts at `period`, with `added` more blocks.
    ///
    /// The rebuild takes an entry number, so that no head from now on can pass for one before it.
    pub fn after_rebuild(
        &self,
        geometry: Geometry,
        period: Period,
        added: u64,
        capacity: u64,
        keys: Keys,
    ) -> Self {
        assert!(self.pending.is_empty(), "no query runs beside a rebuild");
        let start = geometry.first_query(period);
        let position =
            LogPosition { tick_start: start, next_query: start, capacity, ..self.position };
        let end = ChainEnd {
            last_entry: self.end.last_entry + 1,
            live_blocks: self.end.live_blocks + added,
            ..self.end
        };
        Self::new(geometry, position, (period, end), keys)
    }
}

#[cfg(test)]
mod tests {
    use super::super::entry::Author;
    use super::*;
    use crate::format::encode;

    fn append(log: &mut LogState, kind: Kind, payload: &[u8]) -> Result<Applied> {
        let ChainEnd { last_entry, tag: previous_tag, .. } = log.end();
        let tag = EntryTag([last_entry.0 as u8 + 1; 16]);
        log.apply(&Entry {
            kind,
            number: last_entry + 1,
            author: Author::default(),
            previous_tag,
            tag,
            payload,
        })
    }

    #[test]
    fn a_period_ends_only_when_its_last_batch_has_a_result() {
        let geometry = Geometry::of_levels(8, 64);
        let mut log = LogState::new(
            geometry,
            LogPosition::default(),
            Default::default(),
            Keys::new(veilram_crypto::Key::from_bytes([0; 32]), Default::default()),
        );
        let result = Kind::Result { live_blocks: 0 };
        assert!(append(&mut log, result, &[]).is_err());
        append(&mut log, Kind::Registration { first: QueryNumber(0) }, &[0; 32]).unwrap();
        append(&mut log, Kind::Notice { at: QueryNumber(2) }, &encode(&Notice::Skip)).unwrap();
        log.set_size(500);
        assert_eq!((log.final_tag(), log.next_place()), (None, (Period(0), 500)));
        append(&mut log, result, &[]).unwrap();
        assert_eq!((log.final_tag(), log.next_place()), (Some(EntryTag([3; 16])), (Period(1), 0)));
    }
}
