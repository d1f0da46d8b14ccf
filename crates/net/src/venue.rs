//! Where servers meet, and meet again after any of them was lost.

use std::net::TcpListener;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use veilram_base::Result;

use crate::connect::{Meeting, agree_on_link, listen};
use crate::{Channels, Identity, Options, Peers};

/// How long one try waits, at the least.
const PATIENCE: Duration = Duration::from_secs(3);

/// One party's standing place among the peers.
pub struct Venue {
    peers: Peers,
    identity: Identity,
    me: usize,
    listener: Option<TcpListener>,
    options: Options,
}

impl Venue {
    /// Starts to listen.
    pub fn open(peers: Peers, identity: Identity, options: Options) -> Result<Self> {
        let me = peers.seat_of(&identity)?;
        Ok(Self { listener: listen(&peers, me, &options)?, peers, identity, me, options })
    }

    /// Tries for a few seconds to join the others, or until `stop` is set.
    pub fn meet(&self, stop: &AtomicBool) -> Result<Channels> {
        let Self { peers, identity, me, listener, options } = self;
        // Unequal waits keep the parties from giving up on each other in step.
        let timeout = PATIENCE + PATIENCE / 7 * *me as u32;
        let (listener, stop) = (listener.as_ref(), Some(stop));
        let meeting = Meeting { peers, identity, me: *me, listener, timeout, stop };
        let mut channels = meeting.hold(options.lanes)?;
        channels.link = agree_on_link(&mut channels, options.link)?;
        channels.set_timeout(options.timeout);
        Ok(channels)
    }
}
