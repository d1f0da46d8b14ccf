//! All parties in one process, a thread each. That hides nothing from its owner.

use std::net::TcpListener;

use veilram_crypto::Entropy;
use veilram_error::{Error, ErrorKind, Result};
use veilram_tls::{Identity, Pipe};

use crate::connection::Connection;
use crate::link::SimulatedLink;
use crate::meeting::Meeting;
use crate::{Channels, LinkProfile, Options, Peer, Peers};

/// What carries the messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    /// Socket pairs, without encryption.
    InProcess,
    /// TLS over loopback TCP, exactly as between machines.
    Tls,
}

/// Runs `program` as each of the parties, and returns their results in order.
pub fn run_local<T: Send>(
    parties: usize,
    transport: Transport,
    options: &Options,
    program: impl Fn(Channels) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let mut all = match transport {
        Transport::InProcess => over_socket_pairs(parties, options)?,
        Transport::Tls => over_tls(parties, options)?,
    };
    if options.link != LinkProfile::default() {
        simulate(&mut all, options.link);
    }
    at_once(all, program)
}

/// Runs `work` for each input on a thread of its own. If several fail, it prefers the cause to an
/// error that merely reports the loss of the party that failed first.
fn at_once<I: Send, T: Send>(
    inputs: Vec<I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = inputs.into_iter().map(|input| scope.spawn(|| work(input))).collect();
        let joined = threads.into_iter().map(|thread| thread.join());
        joined
            .map(|joined| joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    let errors = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    match errors.min_by_key(|error| {
        (error.kind() != ErrorKind::InvalidInput, error.kind() == ErrorKind::Unreachable)
    }) {
        Some(error) => Err(error.clone()),
        None => outcomes.into_iter().collect(),
    }
}

fn pairs(parties: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..parties).flat_map(|second| (0..second).map(move |first| (first, second)))
}

fn over_socket_pairs(parties: usize, options: &Options) -> Result<Vec<Channels>> {
    let open_channels = || -> Result<Vec<Channels>> {
        let mut connections: Vec<Vec<_>> =
            (0..parties).map(|_| (0..parties).map(|_| None).collect()).collect();
        for (a, b) in pairs(parties) {
            let ends = Pipe::pair().map_err(|cause| Error::io("cannot make a socket", cause))?;
            for ((from, to), pipe) in [(a, b), (b, a)].into_iter().zip(ends) {
                connections[from][to] = Some(Connection::new(format!("party {to}"), pipe));
            }
        }
        Ok((0..)
            .zip(connections)
            .map(|(me, connections)| Channels::new(me, connections, options.timeout))
            .collect())
    };
    let mut all = open_channels()?;
    for _ in 1..options.threads {
        all.iter_mut()
            .zip(open_channels()?)
            .for_each(|(channels, worker)| channels.workers.push(worker));
    }
    Ok(all)
}

fn over_tls(parties: usize, options: &Options) -> Result<Vec<Channels>> {
    let entropy = Entropy::from_os()?;
    let mut peers = Vec::new();
    let mut members = Vec::new();
    for me in 0..parties {
        let failed = |cause| Error::io("cannot listen on loopback", cause);
        let listener = TcpListener::bind("127.0.0.1:0").map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?.to_string();
        let identity = Identity::generate(&entropy)?;
        peers.push(Peer { address, public_key: identity.public_key(), client_address: None });
        members.push((me, identity, listener));
    }
    let peers = &Peers::new(peers)?;
    let timeout = options.timeout;
    at_once(members, |(me, identity, listener)| {
        let identity = &identity;
        let listener = Some(&listener);
        Meeting { peers, identity, me, listener, timeout, stop: None, is_repeated: false }
            .run(options.threads)
    })
}

/// Makes all connections, the workers' too, as slow as `link`.
fn simulate(all: &mut [Channels], link: LinkProfile) {
    all.iter_mut().for_each(|channels| channels.link = link);
    for (a, b) in pairs(all.len()) {
        for (worker, ends) in
            SimulatedLink::connections(link, all[0].thread_count()).into_iter().enumerate()
        {
            for ((from, to), end) in [(a, b), (b, a)].into_iter().zip(ends) {
                let channels =
                    if worker == 0 { &mut all[from] } else { &mut all[from].workers[worker - 1] };
                channels.connection(to).delay = Some(end);
            }
        }
    }
}
