//! Sending the small requests of several threads as one.
//!
//! The servers run one batch at a time. So a request that is made while another is under way loses nothing by
//! waiting here, and three HTTPS requests then serve many operations.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::failure::CallError;

/// A request waits at most this long for the threads of the last one to come back.
const LONGEST_LINGER: Duration = Duration::from_millis(5);
/// A request waits at most this long for the one before, which may be stuck.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

type Outcome = Result<Vec<u8>, CallError>;

pub(super) struct Gatherer {
    /// The most bytes of operations in a request.
    room: usize,
    state: Mutex<State>,
    change: Condvar,
}

#[derive(Default)]
struct State {
    /// The request that still takes operations. The thread that has started it sends it.
    open: Option<Group>,
    /// The requests that are under way.
    sending: usize,
    /// Until this time, the next request waits for so many threads.
    expected: Option<(Instant, usize)>,
}

struct Group {
    operations: Vec<u8>,
    threads: usize,
    outcome: Arc<OnceLock<Outcome>>,
}

impl Gatherer {
    pub fn new(room: usize) -> Self {
        Self { room, state: Mutex::default(), change: Condvar::new() }
    }

    /// Has `send` called with these operations and perhaps others, and returns this thread's part of the answers.
    /// `answer_bytes` gives the length of the answers to so many bytes of operations.
    pub fn request(
        &self,
        operations: &[u8],
        answer_bytes: impl Fn(usize) -> usize,
        send: impl Fn(&[u8]) -> Outcome,
    ) -> Outcome {
        let mut state = self.state.lock();
        let before = state.open.as_ref().map_or(0, |group| group.operations.len());
        if before + operations.len() > self.room || operations.len() > self.room / 8 {
            drop(state);
            return send(operations);
        }
        let expected = state.expected.map_or(0, |(_, threads)| threads);
        let group = state.open.get_or_insert_with(|| Group {
            operations: Vec::new(),
            threads: 0,
            outcome: Arc::default(),
        });
        group.operations.extend(operations);
        group.threads += 1;
        let (outcome, threads) = (group.outcome.clone(), group.threads);
        drop(state);
        if threads == 1 {
            outcome.get_or_init(|| self.lead(send));
        } else if threads == expected {
            self.change.notify_one();
        }
        let answers = outcome.wait().as_ref().map_err(CallError::clone)?;
        Ok(answers[answer_bytes(before)..][..answer_bytes(operations.len())].to_vec())
    }

    /// Sends the open request, once the one before it has ended.
    fn lead(&self, send: impl Fn(&[u8]) -> Outcome) -> Outcome {
        let threads = |state: &State| state.open.as_ref().map_or(0, |group| group.threads);
        let mut state = self.state.lock();
        self.change.wait_while_for(&mut state, |state| state.sending > 0, LONGEST_WAIT);
        if let Some((until, expected)) = state.expected {
            self.change.wait_while_until(&mut state, |state| threads(state) < expected, until);
        }
        let group = state.open.take().expect("only its leader takes a request");
        state.sending += 1;
        drop(state);

        let start = Instant::now();
        let outcome = send(&group.operations);
        let mut state = self.state.lock();
        state.sending -= 1;
        state.expected = Some((
            Instant::now() + (start.elapsed() / 2).min(LONGEST_LINGER),
            group.threads + threads(&state),
        ));
        self.change.notify_one();
        outcome
    }
}
