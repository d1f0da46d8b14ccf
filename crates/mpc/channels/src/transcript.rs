//! Keeping all that a party sees, for the audits and for tests.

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
    /// Returns the message, if this entry is one that was received.
    pub fn into_received(self) -> Option<Received> {
        match self.flow {
            Flow::From(from) => Some(Received { from, bytes: self.bytes }),
            Flow::To(_) | Flow::Opened => None,
        }
    }
}
