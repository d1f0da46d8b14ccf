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
    if channels.link.bandwidth.is_none() && channels.link.rtt >= ONE_MACHINE {
        channels.link.bandwidth = measure_rate(&mut channels)?;
    }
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

/// A shorter round trip is taken for one within a machine, whose rate limits nothing.
const ONE_MACHINE: Duration = Duration::from_micros(200);
/// The sizes of the messages that measure a link. Each opens the senders' windows for the next.
const PROBE_BYTES: [usize; 4] = [32 << 10, 128 << 10, 512 << 10, 2 << 20];
/// A link with so many bits a second is as fast as the parties can compute.
const UNLIMITED: f64 = 2e9;

/// Returns the rate of the slowest link around the ring of parties, if it limits them. It sends ever longer
/// messages, until one takes clearly longer than the delay does.
fn measure_rate(channels: &mut Channels) -> Result<Option<u64>> {
    let (delay, mut rate) = (time_probe(channels, 1)?, f64::INFINITY);
    for bytes in PROBE_BYTES {
        let taken = time_probe(channels, bytes)?.saturating_sub(delay);
        // Only the longest message counts, since jitter and bursts mislead about the short ones.
        rate = 8.0 * bytes as f64 / taken.as_secs_f64();
        if taken > 4 * delay + Duration::from_millis(20) {
            break;
        }
    }
    Ok((rate < UNLIMITED).then_some((rate as u64).max(1)))
}

/// Returns the time until all parties know that each has a message of this length from the one before it.
fn time_probe(channels: &mut Channels, bytes: usize) -> Result<Duration> {
    let (me, parties, start) = (channels.me(), channels.parties(), Instant::now());
    channels.send((me + 1) % parties, &vec![0u8; bytes]);
    channels.receive_vec::<u8>((me + parties - 1) % parties, bytes)?;
    channels.gather(&[0u8])?;
    let all = channels.gather(&[start.elapsed().as_micros() as u64])?;
    Ok(Duration::from_micros(all.concat().into_iter().max().unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Transport, run_local};

    #[test]
    fn all_parties_find_one_limit_whatever_round_trip_was_stated() {
        let link = LinkProfile { rtt: Duration::from_millis(4), bandwidth: Some(20_000_000) };
        let options = Options { link, ..Options::default() };
        let rates = run_local(3, Transport::InProcess, &options, |mut channels| {
            channels.link.rtt *= 20;
            measure_rate(&mut channels)
        })
        .unwrap();
        assert!(
            rates.iter().all(|rate| *rate == rates[0])
                && rates[0].is_some_and(|rate| rate < 100_000_000),
            "{rates:?}"
        );
    }
}
