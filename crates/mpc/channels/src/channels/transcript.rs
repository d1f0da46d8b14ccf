//! Keeping all that a party sees, for the audits and for tests.

use bytemuck::Pod;

use super::Channels;

/// How a party came to see some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// It received them from this party.
    From(usize),
    /// It sent them to this party.
    To(usize),
    /// Its engine put them together from shares.
    Opened,
}

/// One entry of a transcript.
#[derive(Clone, Debug)]
pub struct Seen {
    /// Where it came from.
    pub flow: Flow,
    /// The content.
    pub bytes: Vec<u8>,
}

/// A message that a party has received.
#[derive(Clone, Debug)]
pub struct Received {
    /// The sender.
    pub from: usize,
    /// The content.
    pub bytes: Vec<u8>,
}

impl Seen {
    /// The message, if this is one that was received.
    pub fn into_received(self) -> Option<Received> {
        match self.flow {
            Flow::From(from) => Some(Received { from, bytes: self.bytes }),
            Flow::To(_) | Flow::Opened => None,
        }
    }
}

impl Channels {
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
