//! One party's channels to all the others: blocking, framed and metered.
//!
//! Sending only queues, and whoever waits keeps writing its queues. So parties that send each
//! other large messages at once do not deadlock.

mod failure;
mod waiting;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use veilram_error::{Error, Result};

use crate::LinkProfile;
use crate::connection::Connection;
use crate::format::{END, HEADER_BYTES, Header, JobMessage, MAX_MESSAGE};
use crate::transcript::{Flow, Received, Seen};

/// What a party has cost so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// The bytes that it has sent, with the frames' headers and without TLS's overhead.
    pub bytes: u64,
    /// The length of the longest chain of messages that has reached it, in which each was sent
    /// after the one before had arrived.
    pub rounds: u64,
}

/// One party's channels. After an error, every call gives that error again.
pub struct Channels {
    me: usize,
    /// The connection to each party. The entry for this party itself is `None`.
    connections: Vec<Option<Connection>>,
    /// Further channels to the same parties, one set for each worker thread.
    pub(crate) workers: Vec<Channels>,
    pub(crate) link: LinkProfile,
    /// Whether a wait for one party also fails when another hangs up. A meeting needs this, since
    /// the awaited party may have no connection yet on which to notice the loss.
    pub(crate) watches_all: bool,
    /// Whether users wrote the program, so that a message out of place is a mistake in it.
    pub runs_users_program: bool,
    timeout: Duration,
    /// When this party last sent a notice that it is busy, and when one that it is waiting.
    last_notices: [Instant; 2],
    /// Until this time, a wait sleeps at once and does not poll first.
    spin_from: Instant,
    traffic: Traffic,
    /// The transcript, if the audit has asked for one.
    recording: Option<Vec<Seen>>,
    failure: Option<Error>,
    stop: Arc<AtomicBool>,
}

impl Channels {
    pub(crate) fn new(me: usize, connections: Vec<Option<Connection>>, timeout: Duration) -> Self {
        Self {
            me,
            connections,
            workers: Vec::new(),
            link: LinkProfile::default(),
            watches_all: false,
            runs_users_program: false,
            timeout,
            last_notices: [Instant::now(); 2],
            spin_from: Instant::now(),
            traffic: Traffic::default(),
            recording: None,
            failure: None,
            stop: Arc::default(),
        }
    }

    /// Returns this party's number.
    pub fn me(&self) -> usize {
        self.me
    }

    /// Returns the number of parties.
    pub fn parties(&self) -> usize {
        self.connections.len()
    }

    /// Returns the numbers of the other parties.
    pub fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let me = self.me;
        (0..self.parties()).filter(move |&party| party != me)
    }

    /// Returns the link's round-trip time and bandwidth, on which all parties have agreed.
    pub fn link(&self) -> LinkProfile {
        self.link
    }

    /// Makes the protocols plan for another link than the real one. All parties have to do so alike.
    pub fn plan_for(&mut self, link: LinkProfile) {
        self.link = link;
        self.workers.iter_mut().for_each(|worker| worker.link = link);
    }

    pub(crate) fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
        self.workers.iter_mut().for_each(|worker| worker.timeout = timeout);
    }

    /// Makes every call fail within a second once `stop` is set.
    pub fn stop_on(&mut self, stop: Arc<AtomicBool>) {
        self.workers.iter_mut().for_each(|worker| worker.stop = stop.clone());
        self.stop = stop;
    }

    /// Closes every connection, without telling the others why.
    pub fn hang_up(&mut self) {
        self.connections.iter_mut().for_each(|connection| *connection = None);
        self.workers.clear();
        self.failure.get_or_insert_with(|| Error::other("the run is over"));
    }

    /// Returns what this party has cost so far.
    pub fn traffic(&self) -> Traffic {
        self.traffic
    }

    pub(crate) fn connection(&mut self, party: usize) -> &mut Connection {
        self.connections[party].as_mut().expect("a party has no channel to itself")
    }

    /// Returns the parties that have closed their connection.
    pub(crate) fn hung_up(&self) -> impl Iterator<Item = usize> {
        let has_hung_up = |connection: &Connection| connection.pipe.has_hung_up();
        self.others()
            .filter(move |&party| self.connections[party].as_ref().is_some_and(has_hung_up))
    }

    /// Queues a message. It leaves when this party next receives or flushes.
    pub fn send<T: Pod>(&mut self, to: usize, message: &[T]) {
        let round = (self.traffic.rounds + 1) as u32;
        for part in bytemuck::cast_slice::<T, u8>(message).chunks(MAX_MESSAGE) {
            self.traffic.bytes += (HEADER_BYTES + part.len()) as u64;
            self.transcribe(Flow::To(to), part);
            let connection = self.connection(to);
            connection.sent = connection.sent.wrapping_add(1);
            connection.queue(Header::Message { length: part.len() as u32, round }, part);
            if let Some(delay) = &connection.delay {
                delay.depart(HEADER_BYTES + part.len());
            }
        }
    }

    /// Returns how many bytes for a party have not left yet.
    pub fn queued_bytes(&mut self, to: usize) -> usize {
        self.connection(to).queued_bytes()
    }

    /// Waits for the next message from a party, which has to fill `message` exactly.
    pub fn receive<T: Pod>(&mut self, from: usize, message: &mut [T]) -> Result<()> {
        for part in bytemuck::cast_slice_mut::<T, u8>(message).chunks_mut(MAX_MESSAGE) {
            let length = part.len();
            self.receive_frame(from, part, length)?;
        }
        Ok(())
    }

    /// Waits for a message of at least one element that fits `room`. Returns its length.
    pub fn receive_at_most<T: Pod>(&mut self, from: usize, room: &mut [T]) -> Result<usize> {
        Ok(self.receive_frame(from, bytemuck::cast_slice_mut(room), size_of::<T>())?
            / size_of::<T>())
    }

    /// Receives one frame into `room`, and returns its length, which has to be a multiple of
    /// `unit`.
    fn receive_frame(&mut self, from: usize, room: &mut [u8], unit: usize) -> Result<usize> {
        let (length, round) =
            self.unless_failed(|channels| channels.await_message(from, room, unit))?;
        // A header holds only the low 32 bits of the round, so the two are compared modulo 2^32.
        let ahead = round.wrapping_sub(self.traffic.rounds as u32) as i32;
        self.traffic.rounds += ahead.max(0) as u64;
        self.transcribe(Flow::From(from), &room[..length]);
        Ok(length)
    }

    /// Waits for a message of `count` elements, and returns it.
    pub fn receive_vec<T: Pod>(&mut self, from: usize, count: usize) -> Result<Vec<T>> {
        let mut message = vec![T::zeroed(); count];
        self.receive(from, &mut message).map(|()| message)
    }

    /// Writes as much queued output as the sockets take without waiting. Returns whether that was
    /// any.
    pub fn try_flush(&mut self) -> bool {
        self.connections
            .iter_mut()
            .flatten()
            .fold(false, |moved, connection| connection.try_write() | moved)
    }

    /// Waits until the system has taken all that is queued. Use it where the peers are reading:
    /// to pace a stream, and before a pause.
    pub fn flush(&mut self) -> Result<()> {
        self.others().try_for_each(|to| self.unless_failed(|channels| channels.await_room(to)))
    }

    /// Sends `mine` to all the others, and returns every party's message in party order. All
    /// messages have to be equally long.
    pub fn gather<T: Pod>(&mut self, mine: &[T]) -> Result<Vec<Vec<T>>> {
        self.others().for_each(|to| self.send(to, mine));
        let parties = 0..self.parties();
        let each = |from| match from == self.me {
            true => Ok(mine.to_vec()),
            false => self.receive_vec(from, mine.len()),
        };
        parties.map(each).collect()
    }

    /// Stops unless all parties describe the same job: its name, version and public parameters.
    pub fn agree(&mut self, job: &str) -> Result<()> {
        let mine = JobMessage::new(job);
        let all: Vec<_> = self.gather(&mine.0)?.into_iter().map(JobMessage).collect();
        let Some(party) = all.iter().position(|theirs| theirs.hash() != mine.hash()) else {
            return Ok(());
        };
        let name = self.connection(party).name.clone();
        let theirs = all[party].text();
        let me = self.me;
        Err(self.fail(Error::invalid(format!(
            "{name} runs \"{theirs}\", but party {me} runs \"{job}\"; all must give the same \
             program and parameters"
        ))))
    }

    /// Returns how many threads can talk to the others at once, which is the number of connections
    /// to each party.
    pub fn thread_count(&self) -> usize {
        self.workers.len() + 1
    }

    /// Hands out the workers' channels, each for a thread of its own.
    pub fn lend_workers(&mut self) -> Vec<Channels> {
        for worker in &mut self.workers {
            worker.traffic = Traffic { bytes: 0, rounds: self.traffic.rounds };
            worker.recording = self.recording.is_some().then(Vec::new);
        }
        std::mem::take(&mut self.workers)
    }

    /// Takes one worker's channels away for good, if there is a worker.
    pub fn detach_worker(&mut self) -> Option<Channels> {
        self.workers.pop()
    }

    /// Takes a worker's channels back, and counts what they carried. They have to be returned in
    /// the order in which they were lent.
    pub fn return_worker(&mut self, mut worker: Channels) {
        self.traffic.bytes += worker.traffic.bytes;
        self.traffic.rounds = self.traffic.rounds.max(worker.traffic.rounds);
        if let (Some(all), Some(part)) = (&mut self.recording, worker.recording.take()) {
            all.extend(part);
        }
        self.workers.push(worker);
    }

    /// Lets the last party go, which then has no channels left. The others go on without it.
    pub fn dismiss_last_party(&mut self) -> Result<()> {
        let last = self.parties() - 1;
        if self.me == last {
            // The last party speaks last, so that nothing is unread when the others hang up.
            self.others().try_for_each(|from| self.receive(from, &mut [0u8]))?;
            self.others().for_each(|to| self.send(to, &[0u8]));
            self.flush()?;
            self.linger(self.timeout);
            self.connections.clear();
            self.workers.clear();
        } else {
            self.send(last, &[0u8]);
            self.receive(last, &mut [0u8])?;
            self.connections.pop();
            self.workers.iter_mut().for_each(|worker| drop(worker.connections.pop()));
        }
        Ok(())
    }

    /// Ends a job. It succeeds only if all the others have come to their end too.
    pub fn close(&mut self) -> Result<()> {
        self.gather(END)?;
        self.flush()?;
        self.linger(self.timeout);
        Ok(())
    }

    /// Starts to keep a transcript. Returns what was kept since the last call.
    pub fn transcript(&mut self) -> Vec<Seen> {
        self.recording.replace(Vec::new()).unwrap_or_default()
    }

    /// Like `transcript`, but returns only the messages that arrived.
    pub fn record(&mut self) -> Vec<Received> {
        self.transcript().into_iter().filter_map(Seen::into_received).collect()
    }

    /// Adds `content` to the transcript, if one is kept.
    #[inline]
    pub fn transcribe<T: Pod>(&mut self, flow: Flow, content: &[T]) {
        if let Some(recording) = &mut self.recording {
            recording.push(Seen { flow, bytes: bytemuck::cast_slice(content).to_vec() });
        }
    }
}
