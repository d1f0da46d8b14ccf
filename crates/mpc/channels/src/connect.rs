//! Joining the other parties for one run.

use std::net::TcpListener;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use veilram_error::{Error, Result};
use veilram_tls::Identity;

use crate::meeting::Meeting;
use crate::{Channels, LinkProfile, Peers};

/// How a party connects.
#[derive(Clone, Debug)]
pub struct Options {
    /// How long a peer may be missing or silent.
    pub timeout: Duration,
    /// The threads that this party offers for large steps. The least offer holds for all.
    pub threads: usize,
    /// The link to plan for, and between parties in one process to simulate. Between processes
    /// the round-trip time is measured if it is left at zero.
    pub link: LinkProfile,
    /// Where to listen, if not at this party's address in the list.
    pub listen: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            timeout: Duration::from_secs(30),
            threads,
            link: LinkProfile::default(),
            listen: None,
        }
    }
}

/// Joins the other parties in the list, as the one whose key `identity` holds.
pub fn connect(peers: &Peers, identity: &Identity, options: &Options) -> Result<Channels> {
    connect_unless(peers, identity, options, None)
}

/// Does what `connect` does, but gives up once `stop` is set.
pub fn connect_unless(
    peers: &Peers,
    identity: &Identity,
    options: &Options,
    stop: Option<&AtomicBool>,
) -> Result<Channels> {
    let me = peers.own_number(identity)?;
    let listener = listen(peers, me, options)?;
    let listener = listener.as_ref();
    let timeout = options.timeout;
    let meeting = Meeting { peers, identity, me, listener, timeout, stop, is_repeated: false };
    let mut channels = meeting.run(options.threads)?;
    channels.link = agree_on_link(&mut channels, options.link)?;
    Ok(channels)
}

/// Binds this party's port. The last party only dials, so it gets `None`.
pub(crate) fn listen(peers: &Peers, me: usize, options: &Options) -> Result<Option<TcpListener>> {
    let address = options.listen.as_ref().unwrap_or(&peers.all()[me].address);
    let listener = (me + 1 < peers.all().len()).then(|| TcpListener::bind(address)).transpose();
    listener.map_err(|cause| Error::io(format!("cannot listen at {address}"), cause))
}

/// Returns the slowest link that any party states or measures. All parties need the same figures,
/// since they choose their schemes and message sizes by them.
pub(crate) fn agree_on_link(channels: &mut Channels, stated: LinkProfile) -> Result<LinkProfile> {
    let mut measured = Duration::MAX;
    for _ in 0..3 {
        let start = Instant::now();
        // Each exchange takes one one-way trip, so two of them make a round trip.
        channels.gather(&[0u8]).and_then(|_| channels.gather(&[0u8]))?;
        measured = measured.min(start.elapsed());
    }
    let rtt = if stated.rtt.is_zero() { measured } else { stated.rtt };
    let all = channels.gather(&[rtt.as_micros() as u64, stated.bandwidth.unwrap_or(0)])?;
    Ok(LinkProfile {
        rtt: Duration::from_micros(all.iter().map(|theirs| theirs[0]).fold(0, u64::max)),
        bandwidth: all.iter().map(|theirs| theirs[1]).filter(|&rate| rate > 0).min(),
    })
}
