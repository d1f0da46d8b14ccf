//! Holding a vault's history against the heads that this machine has seen before.

use veilram_error::{Error, Result};

use super::head::Head;
use super::place::{PlaceCheck, PlaceTracker};
use super::tracker::HeadTracker;
use super::writers::{History, HistoryPages};
use crate::keys::{Roster, RosterMark};

/// The heads that this machine has seen or was told to expect, each with its source. Recall them
/// before reading the vault, or what another process adds meanwhile would look withheld.
pub(crate) struct KnownHeads<'a> {
    heads: Vec<(Head, &'static str)>,
    place: PlaceCheck<'a>,
    roster: Option<RosterMark>,
}

impl<'a> KnownHeads<'a> {
    pub fn recall(
        seen: &HeadTracker,
        place: &'a PlaceTracker,
        expected: Option<Head>,
    ) -> Result<Self> {
        let known = [
            (seen.of_machine()?, "this machine last saw"),
            (seen.of_instance(), "this process last saw"),
            (expected, "you said to expect"),
        ];
        let heads: Vec<_> =
            known.into_iter().filter_map(|(head, source)| Some((head?, source))).collect();
        Ok(Self {
            place: place.begin_check(!heads.is_empty(), expected)?,
            heads,
            roster: seen.roster()?,
        })
    }

    /// Fails unless the vault's roster continues the last that this machine has seen.
    pub fn check_roster(&self, roster: Option<&Roster>) -> Result<()> {
        let expected = self.heads.iter().map(|(head, _)| head.roster);
        expected.chain([self.roster]).try_for_each(|seen| check_roster(seen, roster))
    }

    /// Fails unless `history`, which ends at `now`, passes through all of these heads.
    pub fn check(&self, pages: HistoryPages<'_>, history: &History, now: Head) -> Result<()> {
        for &(head, source) in &self.heads {
            let what = if head.entry > now.entry || head.generation > now.generation {
                "rolled back"
            } else if history.writer_of(pages, head.entry)? != head.writer {
                "forked"
            } else {
                continue;
            };
            return Err(Error::tampered(format!(
                "the vault was {what}: it is at {now}, and its history lacks {head}, which \
                 {source}; if you restored an old copy on purpose, run `vault accept-rollback`"
            )));
        }
        self.place.finish(now)
    }
}

/// Fails unless `roster` continues the one that was `seen`.
pub(crate) fn check_roster(seen: Option<RosterMark>, roster: Option<&Roster>) -> Result<()> {
    if seen.is_some_and(|seen| roster.is_none_or(|roster| !roster.passes(seen))) {
        return Err(Error::tampered(
            "the vault was rolled back or forked to before a change of its members or keys, so \
             somebody who was shut out may be able to read it; only if you restored an old copy on \
             purpose, run `vault accept-rollback --old-keys`, and then repeat that change",
        ));
    }
    Ok(())
}
