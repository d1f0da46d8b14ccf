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

use crate::Link;
use crate::format::{END, HEADER_BYTES, Header, JobMessage, MAX_MESSAGE};
use crate::transcript::{Flow, Received, Seen};
use crate::wire::Wire;

/// What a party has cost so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// What it has sent, with framing and before TLS.
    pub bytes: u64,
    /// The longest chain of messages, each sent after the one before arrived, that has reached it.
    pub rounds: u64,
}

/// One party's channels. After an error, every call gives that error again.
pub struct Channels {
    me: usize,
    /// By party, with none at `me`.
    wires: Vec<Option<Wire>>,
    /// Further connections to the same parties, one set for each further core.
    pub(crate) lanes: Vec<Channels>,
    pub(crate) link: Link,
    /// Whether a wait for one party also fails when another hangs up. A meeting needs this, since
    /// the awaited party may have no connection yet on which to notice the loss.
    pub(crate) watches_all: bool,
    /// Whether users wrote the program, so that a message out of place is a mistake in it.
    pub runs_users_program: bool,
    timeout: Duration,
    /// When this party last said that it is busy, and that it waits.
    last_notices: [Instant; 2],
    spin_from: Instant,
    traffic: Traffic,
    recording: Option<Vec<Seen>>,
    failure: Option<Error>,
    stop: Arc<AtomicBool>,
}

impl Channels {
    pub(crate) fn new(me: usize, wires: Vec<Option<Wire>>, timeout: Duration) -> Self {
        Self {
            me,
            wires,
            lanes: Vec::new(),
            link: Link::default(),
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

    /// This party's number.
    pub fn me(&self) -> usize {
        self.me
    }

    /// The number of parties.
    pub fn parties(&self) -> usize {
        self.wires.len()
    }

    /// The numbers of the other parties.
    pub fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let me = self.me;
        (0..self.parties()).filter(move |&party| party != me)
    }

    /// The link, on which all parties agree.
    pub fn link(&self) -> Link {
        self.link
    }

    pub(crate) fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
        self.lanes.iter_mut().for_each(|lane| lane.timeout = timeout);
    }

    /// Fails, within a second, once `stop` is set.
    pub fn stop_on(&mut self, stop: Arc<AtomicBool>) {
        self.lanes.iter_mut().for_each(|lane| lane.stop = stop.clone());
        self.stop = stop;
    }

    /// Closes every connection, without a word.
    pub fn hang_up(&mut self) {
        self.wires.iter_mut().for_each(|wire| *wire = None);
        self.lanes.clear();
        self.failure.get_or_insert_with(|| Error::other("the run is over"));
    }

    /// The cost so far.
    pub fn traffic(&self) -> Traffic {
        self.traffic
    }

    pub(crate) fn wire(&mut self, party: usize) -> &mut Wire {
        self.wires[party].as_mut().expect("a party has no channel to itself")
    }

    /// The parties that have closed their connection.
    pub(crate) fn hung_up(&self) -> impl Iterator<Item = usize> {
        let has_hung_up = |wire: &Wire| wire.pipe.has_hung_up();
        self.others().filter(move |&party| self.wires[party].as_ref().is_some_and(has_hung_up))
    }

    /// Queues a message. It leaves when this party next receives or flushes.
    pub fn send<T: Pod>(&mut self, to: usize, message: &[T]) {
        let round = (self.traffic.rounds + 1) as u32;
        for part in bytemuck::cast_slice::<T, u8>(message).chunks(MAX_MESSAGE) {
            self.traffic.bytes += (HEADER_BYTES + part.len()) as u64;
            self.transcribe(Flow::To(to), part);
            let wire = self.wire(to);
            wire.sent = wire.sent.wrapping_add(1);
            wire.queue(Header::Message { length: part.len() as u32, round }, part);
            if let Some(delay) = &wire.delay {
                delay.depart(HEADER_BYTES + part.len());
            }
        }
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

    /// The length has to be a multiple of `unit`.
    fn receive_frame(&mut self, from: usize, room: &mut [u8], unit: usize) -> Result<usize> {
        let (length, round) = self.guarded(|channels| channels.await_message(from, room, unit))?;
        let ahead = round.wrapping_sub(self.traffic.rounds as u32) as i32;
        self.traffic.rounds += ahead.max(0) as u64;
        self.transcribe(Flow::From(from), &room[..length]);
        Ok(length)
    }

    /// `receive`, into a new vector.
    pub fn receive_vec<T: Pod>(&mut self, from: usize, count: usize) -> Result<Vec<T>> {
        let mut message = vec![T::zeroed(); count];
        self.receive(from, &mut message).map(|()| message)
    }

    /// Lets go of what the sockets take now, without waiting.
    pub fn nudge(&mut self) -> bool {
        self.wires.iter_mut().flatten().fold(false, |moved, wire| wire.push() | moved)
    }

    /// Waits until the system has taken all that is queued. Use it where the peers are reading:
    /// to pace a stream, and before a pause.
    pub fn flush(&mut self) -> Result<()> {
        self.others().try_for_each(|to| self.guarded(|channels| channels.await_room(to)))
    }

    /// Every party's message, in party order. All have to be equally long.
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
        let name = self.wire(party).name.clone();
        let theirs = all[party].text();
        let me = self.me;
        Err(self.fail(Error::invalid(format!(
            "{name} runs \"{theirs}\", but party {me} runs \"{job}\"; all must give the same \
             program and parameters"
        ))))
    }

    /// The number of connections to each party.
    pub fn lane_count(&self) -> usize {
        self.lanes.len() + 1
    }

    /// Lends the further connections, each for a thread of its own.
    pub fn lend_lanes(&mut self) -> Vec<Channels> {
        for lane in &mut self.lanes {
            lane.traffic = Traffic { bytes: 0, rounds: self.traffic.rounds };
            lane.recording = self.recording.is_some().then(Vec::new);
        }
        std::mem::take(&mut self.lanes)
    }

    /// Takes a lane back, in the order of lending, and counts what it carried.
    pub fn return_lane(&mut self, mut lane: Channels) {
        self.traffic.bytes += lane.traffic.bytes;
        self.traffic.rounds = self.traffic.rounds.max(lane.traffic.rounds);
        if let (Some(all), Some(part)) = (&mut self.recording, lane.recording.take()) {
            all.extend(part);
        }
        self.lanes.push(lane);
    }

    /// Lets the last party go, which then has no channels left. The others go on without it.
    pub fn part_with_last(&mut self) -> Result<()> {
        let last = self.parties() - 1;
        if self.me == last {
            // It speaks last, so that nothing is unread when the others hang up.
            self.others().try_for_each(|from| self.receive(from, &mut [0u8]))?;
            self.others().for_each(|to| self.send(to, &[0u8]));
            self.flush()?;
            self.linger(self.timeout);
            self.wires.clear();
            self.lanes.clear();
        } else {
            self.send(last, &[0u8]);
            self.receive(last, &mut [0u8])?;
            self.wires.pop();
            self.lanes.iter_mut().for_each(|lane| drop(lane.wires.pop()));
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

    /// Adds to the transcript, if one is kept.
    #[inline]
    pub fn transcribe<T: Pod>(&mut self, flow: Flow, content: &[T]) {
        if let Some(recording) = &mut self.recording {
            recording.push(Seen { flow, bytes: bytemuck::cast_slice(content).to_vec() });
        }
    }
}
