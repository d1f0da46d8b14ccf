//! The threads of this instance that are making an access, and the answers that they wait for.

use std::collections::{HashMap, HashSet};

use super::query::Query;
use crate::history::DurableHead;
use crate::log::{PendingBatch, Ticket};
use crate::numbers::EntryNumber;

/// What became of a request or a result in the outbox.
pub(super) enum Answer {
    Registered(Query, DurableHead),
    Logged,
    /// Another instance finished the batch first, or one that it built on.
    Overtaken,
}

/// The answers of one exchange. They are handed out only once the new head is remembered.
#[derive(Default)]
pub(super) struct Outcomes {
    pub registered: Vec<(Ticket, Query)>,
    pub logged: Vec<Ticket>,
    pub overtaken: Vec<Ticket>,
}

#[derive(Default)]
pub(super) struct Callers {
    /// How many threads are making an access.
    pub count: usize,
    answers: HashMap<Ticket, Answer>,
    /// The tickets of lingering results, whose answers nobody takes.
    unclaimed: HashSet<Ticket>,
    /// The registrations of the pending batches that one of these threads is finishing.
    attended: HashSet<EntryNumber>,
}

impl Callers {
    /// `head` has to be given if any batch was registered.
    pub fn deliver(&mut self, outcomes: Outcomes, head: Option<DurableHead>) {
        for (ticket, query) in outcomes.registered {
            let head = head.expect("the head is made durable after a registration");
            self.answers.insert(ticket, Answer::Registered(query, head));
        }
        self.answers.extend(outcomes.logged.into_iter().map(|ticket| (ticket, Answer::Logged)));
        self.answers
            .extend(outcomes.overtaken.into_iter().map(|ticket| (ticket, Answer::Overtaken)));
        self.unclaimed.retain(|ticket| self.answers.remove(ticket).is_none());
    }

    pub fn give_up_answer(&mut self, ticket: Ticket) {
        self.unclaimed.insert(ticket);
    }

    pub fn take_answer(&mut self, ticket: Ticket) -> Option<Answer> {
        self.answers.remove(&ticket)
    }

    pub fn attend(&mut self, batch: &PendingBatch) {
        self.attended.insert(batch.registration);
    }

    pub fn leave(&mut self, batch: &PendingBatch) {
        self.attended.remove(&batch.registration);
    }

    pub fn is_attended(&self, batch: &PendingBatch) -> bool {
        self.attended.contains(&batch.registration)
    }
}
