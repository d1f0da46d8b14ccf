//! Choosing the state from which the three servers continue, after any of them has started again.
//!
//! A write is acknowledged only when all three have synced it. So with one disk lost or rolled
//! back, two still have it, and the latest state that two hold loses nothing.

use std::collections::HashSet;

use veilram_error::{Error, Result};

use crate::format::{StateId, Step, TableId, TableSize};

/// What one server has on its disk.
#[derive(Clone, Default)]
pub(super) struct Offer {
    /// The size that its operator has agreed to.
    pub size: Option<TableSize>,
    pub table: Option<TableId>,
    pub has_history: bool,
    pub confirmed: Step,
    pub states: HashSet<StateId>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Recovery {
    /// All three servers are new, and create a table of this size.
    Create(TableSize),
    /// The servers continue from this state. If one of them lacks it, that one is restored first.
    Resume(StateId, Option<usize>),
}

/// Every server calls this with the same three offers, and so comes to the same choice.
pub(super) fn choose(offers: &[Offer]) -> Result<Recovery> {
    let sizes: Vec<_> = offers.iter().filter_map(|offer| offer.size).collect();
    let is_new = offers.iter().all(|offer| !offer.has_history);
    let holders =
        |state: &StateId| offers.iter().filter(|offer| offer.states.contains(state)).count();
    let shared = offers.iter().flat_map(|offer| &offer.states).filter(|state| holders(state) >= 2);
    let latest = shared.max_by_key(|state| (state.step, state.session)).copied();

    // Capacities differ while a table grows, so they have to match only when it is created.
    let differ =
        |a: &TableSize, b: &TableSize| !a.has_rows_of(*b) || latest.is_none() && is_new && a != b;
    if let Some([a, b]) = sizes.array_windows().find(|[a, b]| differ(a, b)) {
        return Err(Error::invalid(format!(
            "one server was made for {a}, and another for {b}; make them alike"
        )));
    }
    let tables = offers.iter().filter(|offer| offer.has_history).filter_map(|offer| offer.table);
    if tables.collect::<HashSet<_>>().len() > 1 {
        return Err(Error::tampered("the servers' folders belong to different tables"));
    }
    let Some(state) = latest else {
        return match sizes[..] {
            [size, _, _] if is_new => Ok(Recovery::Create(size)),
            _ => Err(Error::tampered(
                "no two servers hold the same content, so more than one was lost or rolled back; \
                 nothing was changed. Restore two from their latest backups",
            )),
        };
    };
    // A server is ahead if continuing from this state would erase writes that it has acknowledged.
    // That is so if it has confirmed a later step, or another state of the same step, or if it has
    // a history and the other two share only a new, empty table.
    let is_ahead = |offer: &Offer| {
        let holds = offer.states.contains(&state);
        offer.confirmed > state.step
            || !holds
                && offer.has_history
                && (offer.confirmed == state.step || state.step == Step::FIRST)
    };
    match offers.iter().position(is_ahead) {
        Some(server) => Err(Error::tampered(format!(
            "server {server} holds acknowledged writes that the other two have lost; nothing was \
             changed. To go back to their content, move its folder away and restore it"
        ))),
        None => Ok(Recovery::Resume(
            state,
            offers.iter().position(|offer| !offer.states.contains(&state)),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::SessionId;

    const SIZE: TableSize = TableSize { capacity: 10, value_size: 8, key_size: 0 };

    fn state(step: u64) -> StateId {
        StateId { step: Step(step), session: SessionId([1, 1]) }
    }

    fn holding(steps: std::ops::RangeInclusive<u64>, confirmed: u64) -> Offer {
        let has_history = *steps.end() > 0;
        let states = steps.map(state).collect();
        Offer {
            size: Some(SIZE),
            table: Some(TableId([7, 7])),
            has_history,
            confirmed: Step(confirmed),
            states,
        }
    }

    fn blank() -> Offer {
        Offer { size: Some(SIZE), ..Offer::default() }
    }

    #[test]
    fn one_lost_or_lagging_server_loses_nothing() {
        let intact = || holding(8..=9, 8);
        let damaged = Offer { has_history: true, ..blank() };
        for third in [blank(), Offer::default(), damaged, holding(8..=8, 8), holding(2..=5, 0)] {
            assert_eq!(
                choose(&[intact(), third, intact()]).unwrap(),
                Recovery::Resume(state(9), Some(1))
            );
        }
        let alone = choose(&[intact(), holding(8..=8, 8), holding(7..=8, 7)]);
        assert_eq!(alone.unwrap(), Recovery::Resume(state(8), None));
    }

    #[test]
    fn two_lost_servers_never_erase_the_third() {
        for lost in [blank(), holding(0..=0, 0), holding(2..=5, 0), holding(5..=5, 5)] {
            assert!(choose(&[lost.clone(), lost, holding(9..=9, 9)]).is_err());
        }
        let other = Offer { table: Some(TableId([8, 8])), ..holding(1..=1, 1) };
        assert!(choose(&[holding(9..=9, 9), holding(9..=9, 9), other]).is_err());
    }

    #[test]
    fn backups_meet_at_the_latest_state_that_two_have() {
        let backups = [holding(2..=4, 0), holding(2..=9, 0), holding(2..=6, 0)];
        assert_eq!(choose(&backups).unwrap(), Recovery::Resume(state(6), Some(0)));
    }

    #[test]
    fn a_table_is_made_only_by_three_new_and_like_servers() {
        assert_eq!(choose(&[blank(), holding(0..=0, 0), blank()]).unwrap(), Recovery::Create(SIZE));
        assert!(choose(&[blank(), blank(), Offer::default()]).is_err());
        let larger = Offer { size: Some(TableSize { capacity: 11, ..SIZE }), ..blank() };
        assert!(choose(&[blank(), blank(), larger]).is_err());
    }
}
