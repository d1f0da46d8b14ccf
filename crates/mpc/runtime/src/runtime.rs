//! Which parties this process plays, and how they connect to the others.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use veilram_channels::{
    Channels, LinkProfile, Options, Peers, Transport, connect_unless, run_local,
};
use veilram_error::{Error, Result};
use veilram_tls::Identity;

/// What a user can set for a run.
#[derive(Clone, Debug)]
pub struct RunOptions {
    /// How long another party may be missing or silent.
    pub timeout: Duration,
    /// The link to plan for. Between parties in one process it is also simulated.
    pub link: LinkProfile,
    /// Where to listen, if not at this party's address in the list of peers.
    pub listen: Option<String>,
}

impl Default for RunOptions {
    fn default() -> Self {
        let Options { timeout, link, listen, .. } = Options::default();
        Self { timeout, link, listen }
    }
}

/// The parties of one run, of which this process plays one or all.
pub struct Runtime {
    parties: usize,
    /// This is `None` if the process plays all parties.
    member: Option<Member>,
    options: Options,
}

/// One party of a list of peers.
struct Member {
    peers: Peers,
    identity: Identity,
    number: usize,
}

impl Runtime {
    /// Plays all parties in this process, over TLS on loopback. That hides nothing.
    pub fn local(parties: usize, options: RunOptions) -> Result<Self> {
        if !(2..=3).contains(&parties) {
            return Err(Error::invalid(format!("there are two or three parties, not {parties}")));
        }
        Ok(Self::new(parties, None, options))
    }

    /// Plays the party in the file `peers` whose key is in the file `identity`.
    pub fn remote(peers: &Path, identity: &Path, options: RunOptions) -> Result<Self> {
        let peers = Peers::load(peers)?;
        let identity = Identity::load(identity)?;
        let number = peers.own_number(&identity)?;
        Ok(Self::new(peers.all().len(), Some(Member { peers, identity, number }), options))
    }

    fn new(parties: usize, member: Option<Member>, options: RunOptions) -> Self {
        let RunOptions { timeout, link, listen } = options;
        let parties_here = if member.is_some() { 1 } else { parties };
        // Only the three-party engine spreads a step over several threads.
        let threads =
            if parties == 2 { 1 } else { Options::default().threads.div_ceil(parties_here) };
        Self { parties, member, options: Options { timeout, threads, link, listen } }
    }

    /// Returns the number of parties in the run.
    pub fn parties(&self) -> usize {
        self.parties
    }

    /// Returns the number of the party that this process plays, or `None` if it plays all.
    pub fn me(&self) -> Option<usize> {
        self.member.as_ref().map(|member| member.number)
    }

    /// Refuses a run in which each party needs `bytes_each` of memory, unless that much is free
    /// for all the parties that this process plays.
    pub fn check_memory(&self, bytes_each: f64) -> Result<()> {
        let parties_here = if self.member.is_some() { 1 } else { self.parties };
        veilram_system::machine::check_memory(bytes_each * parties_here as f64)
    }

    /// Returns the channels of each party that this process plays, for a caller that brings its
    /// own threads. Waiting for other processes ends early once `stop` is set.
    pub fn connect(&self, stop: Option<&AtomicBool>) -> Result<Vec<Channels>> {
        match &self.member {
            Some(Member { peers, identity, .. }) => {
                Ok(vec![connect_unless(peers, identity, &self.options, stop)?])
            }
            None => run_local(self.parties, Transport::Tls, &self.options, Ok),
        }
    }

    /// Connects, and calls `play` for each party that this process plays, all at the same time.
    /// Returns their results in the order of the parties.
    pub fn run<T: Send>(&self, play: impl Fn(Channels) -> Result<T> + Sync) -> Result<Vec<T>> {
        match self.member {
            Some(_) => self.connect(None)?.into_iter().map(play).collect(),
            None => run_local(self.parties, Transport::Tls, &self.options, play),
        }
    }

    /// Connects only to tell the others that the run is off. A party whose own input is at fault
    /// calls this, so that they do not wait for it until their timeout.
    pub fn call_off(&self) -> Result<()> {
        for mut channels in self.connect(None)? {
            channels.call_off();
        }
        Ok(())
    }
}
