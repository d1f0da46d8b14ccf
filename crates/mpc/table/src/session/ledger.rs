//! The latest requests and their secret outcomes, so that a retry takes effect once and is told
//! what the first attempt did.

use std::collections::{HashMap, VecDeque};

use veilram_rep3::Replicated;

use crate::format::Id;
use crate::journal::{Kind, Record};

/// A request is kept until this many operations have followed it.
const WINDOW: usize = 1 << 20;
/// The requests in one record of a snapshot.
const CHUNK: usize = 1 << 14;

/// This server's two shares of an operation's flags.
pub(super) type Outcome = [u8; 2];

#[derive(Default)]
pub(crate) struct Ledger {
    order: VecDeque<Id>,
    /// The number of a request's first operation, and how many it has.
    places: HashMap<Id, (usize, usize)>,
    outcomes: VecDeque<Outcome>,
    forgotten: usize,
}

impl Ledger {
    pub fn requests(&self) -> usize {
        self.order.len()
    }

    /// How many operations the table has ever made.
    pub fn position(&self) -> u64 {
        (self.forgotten + self.outcomes.len()) as u64
    }

    /// Whether an earlier attempt may have been made and forgotten. `since` is a position from
    /// before the request's first attempt.
    pub fn may_have_forgotten(&self, id: &Id, since: u64) -> bool {
        since < self.forgotten as u64 && !self.knows(id)
    }

    /// What a snapshot has before [`Self::records`]: a request without operations, whose id counts
    /// those that are forgotten.
    pub fn origin(&self) -> Record {
        Record::public(Kind::Outcomes, [self.forgotten as u64, 0, 0])
    }

    pub fn knows(&self, id: &Id) -> bool {
        self.places.contains_key(id)
    }

    /// Nothing if the request is unknown.
    pub fn outcomes(&self, id: &Id) -> impl Iterator<Item = Outcome> {
        let (first, count) =
            self.places.get(id).map_or((0, 0), |&(first, count)| (first - self.forgotten, count));
        self.outcomes.range(first..first + count).copied()
    }

    /// Keeps the first outcomes of a request.
    pub fn note(&mut self, id: Id, outcomes: impl ExactSizeIterator<Item = Outcome>) {
        if !self.knows(&id) {
            self.places.insert(id, (self.forgotten + self.outcomes.len(), outcomes.len()));
            self.order.push_back(id);
            self.outcomes.extend(outcomes);
        }
    }

    /// What is left depends on the requests alone, and not on when this was called before.
    pub fn trim(&mut self) {
        while let Some(id) = self.order.front().copied() {
            let count = self.places[&id].1;
            if self.outcomes.len() - count < WINDOW {
                break;
            }
            self.order.pop_front();
            self.places.remove(&id);
            self.outcomes.drain(..count);
            self.forgotten += count;
        }
    }

    /// The requests from this one on.
    pub fn records(&self, first: usize) -> impl Iterator<Item = Record> {
        (first..self.order.len()).step_by(CHUNK).map(|first| {
            let (mut public, mut shares) = (Vec::new(), [Vec::new(), Vec::new()]);
            for id in self.order.range(first..).take(CHUNK) {
                public.extend(bytemuck::cast::<Id, [u64; 2]>(*id));
                public.push(self.places[id].1 as u64);
                for outcome in self.outcomes(id) {
                    shares.iter_mut().zip(outcome).for_each(|(share, byte)| share.push(byte));
                }
            }
            let [own, next] = shares.map(|bytes| bytemuck::pod_collect_to_vec(&bytes));
            Record { kind: Kind::Outcomes, public, shares: Replicated { own, next } }
        })
    }

    /// Takes in one of `records`. Gives nothing if it is malformed.
    pub fn absorb(&mut self, record: &Record) -> Option<()> {
        let [mut own, mut next]: [&[u8]; 2] =
            [&record.shares.own, &record.shares.next].map(|words| bytemuck::cast_slice(words));
        for &[low, high, count] in record.public.as_chunks().0 {
            if count == 0 {
                self.forgotten =
                    Some(low as usize).filter(|_| self.order.is_empty() && low < 1 << 62)?;
                continue;
            }
            let [own, next] = [own.split_off(..count as usize)?, next.split_off(..count as usize)?];
            self.note(
                bytemuck::cast([low, high]),
                own.iter().zip(next).map(|(&own, &next)| [own, next]),
            );
        }
        self.trim();
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_kept_for_exactly_the_window_and_through_its_records() {
        let (id, mut ledger) = (|number: u128| number.to_le_bytes(), Ledger::default());
        ledger.note(id(0), [[1, 2], [3, 4], [5, 6]].into_iter());
        ledger.note(id(0), [[9, 9]].into_iter());
        (1..=20_000).for_each(|number| ledger.note(id(number), [[7, 8]].into_iter()));
        ledger.note(id(1 << 40), std::iter::repeat_n([0, 0], WINDOW - 20_001));

        let mut read = Ledger::default();
        ledger.records(0).for_each(|record| read.absorb(&record).unwrap());
        assert_eq!(read.outcomes(&id(0)).collect::<Vec<_>>(), [[1, 2], [3, 4], [5, 6]]);
        read.note(id(1 << 41), [[0, 0]].into_iter());
        read.trim();
        assert!(!read.knows(&id(0)));
        assert_eq!(read.outcomes(&id(1)).collect::<Vec<_>>(), [[7, 8]]);

        let mut again = Ledger::default();
        [read.origin()].into_iter().chain(read.records(0)).for_each(|r| again.absorb(&r).unwrap());
        assert_eq!(again.position(), read.position());
        assert!(again.may_have_forgotten(&id(0), 0) && !again.may_have_forgotten(&id(1), 0));
        assert!(!again.may_have_forgotten(&id(1 << 42), 3));
    }
}
