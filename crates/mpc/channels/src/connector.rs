//! Connecting a server to its peers, and connecting it again after any of them was lost.

use std::net::TcpListener;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use veilram_error::Result;
use veilram_tls::Identity;

use crate::connect::{agree_on_link, listen};
use crate::meeting::Meeting;
use crate::{Channels, Options, Peers};

/// Connects one party to its peers any number of times. It keeps its port bound in between.
pub struct PeerConnector {
    peers: Peers,
    identity: Identity,
    me: usize,
    listener: Option<TcpListener>,
    options: Options,
}

impl PeerConnector {
    /// Starts to listen.
    pub fn open(peers: Peers, identity: Identity, options: Options) -> Result<Self> {
        let me = peers.own_number(&identity)?;
        Ok(Self { listener: listen(&peers, me, &options)?, peers, identity, me, options })
    }

    /// Tries once to join the others. It fails when `stop` is set, when a party is lost, or when
    /// one is missing or silent for `timeout`. The caller then tries again.
    pub fn meet(&self, timeout: Duration, stop: &AtomicBool) -> Result<Channels> {
        let Self { peers, identity, me, listener, options } = self;
        let listener = listener.as_ref();
        let stop = Some(stop);
        let meeting =
            Meeting { peers, identity, me: *me, listener, timeout, stop, is_repeated: true };
        let mut channels = meeting.run(options.threads)?;
        channels.link = agree_on_link(&mut channels, options.link)?;
        channels.watches_all = false;
        channels.set_timeout(options.timeout);
        Ok(channels)
    }
}
