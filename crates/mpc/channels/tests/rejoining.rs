//! Servers that meet again after one of them has restarted.
//!
//! Every connection runs through a relay, and a restart is the loss of all connections of one
//! party. The parties' timeouts never run out, so any wait for one shows as a standstill.
#![cfg(target_os = "linux")]

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use veilram_channels::{Options, Peer, PeerConnector, Peers};
use veilram_crypto::Entropy;
use veilram_error::{ErrorKind, Result};
use veilram_tls::Identity;

const NEVER: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(60);
/// The packets of one handshake.
const HANDSHAKE_PACKETS: u64 = 4;

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never happened that {what}");
        sleep(Duration::from_millis(2));
    }
}

#[derive(Default)]
struct Relays {
    /// Each socket, with the two parties that it connects.
    sockets: Vec<([usize; 2], Arc<TcpStream>)>,
    packets: u64,
    /// The party to restart, in place of passing on the packet of this number.
    planned: Option<(usize, u64)>,
}

impl Relays {
    fn restart(&mut self, party: usize) {
        for (_, socket) in self.sockets.extract_if(.., |(ends, _)| ends.contains(&party)) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

fn pass_on(mut from: &TcpStream, mut to: &TcpStream, relays: &Mutex<Relays>) {
    let mut packet = [0; 16 << 10];
    while let Ok(length @ 1..) = from.read(&mut packet) {
        let mut relays = relays.lock();
        let number = relays.packets;
        if let Some((party, _)) = relays.planned.take_if(|(_, at)| *at == number) {
            relays.restart(party);
        }
        let _ = to.write_all(&packet[..length]);
        relays.packets += 1;
    }
    let _ = to.shutdown(Shutdown::Write);
}

/// Returns the address at which the first of `ends` reaches the second, which is at `target`.
fn start_relay(ends: [usize; 2], target: String, relays: Arc<Mutex<Relays>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&target) else { continue };
            let near = Arc::new(near);
            let far = Arc::new(far);
            relays.lock().sockets.extend([(ends, near.clone()), (ends, far.clone())]);
            for (from, to) in [(near.clone(), far.clone()), (far, near)] {
                to.set_nodelay(true).unwrap();
                let relays = relays.clone();
                spawn(move || pass_on(&from, &to, &relays));
            }
        }
    });
    address
}

/// Parties that listen from the start, but meet only when they are told to.
struct Cluster {
    connectors: Vec<Arc<PeerConnector>>,
    relays: Arc<Mutex<Relays>>,
    /// How many exchanges party 0 has had with all the others.
    exchanges: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
}

impl Cluster {
    fn new(parties: usize) -> Self {
        // No other test may take a port between its choice and its use.
        static PORTS: Mutex<()> = Mutex::new(());
        let _ports = PORTS.lock();
        let identity = |party| Identity::generate(&Entropy::seeded(party as u64)).unwrap();
        let relays = Arc::<Mutex<Relays>>::default();
        let mut addresses = Vec::<String>::new();
        let mut connectors = Vec::new();
        for me in 0..parties {
            let peer = |party| Peer {
                address: match addresses.get(party) {
                    Some(target) => start_relay([me, party], target.clone(), relays.clone()),
                    None => format!("never-dialled-{party}.invalid:1"),
                },
                public_key: identity(party).public_key(),
                client_address: None,
            };
            let peers = Peers::new((0..parties).map(peer).collect()).unwrap();
            let free = TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr());
            addresses.push(free.unwrap().to_string());
            let listen = addresses.last().cloned();
            let options = Options { timeout: NEVER, threads: 2, listen, ..Options::default() };
            connectors.push(Arc::new(PeerConnector::open(peers, identity(me), options).unwrap()));
        }
        Self { connectors, relays, exchanges: Arc::default(), stop: Arc::default() }
    }

    /// Lets a party meet the others again and again, as a table's server does.
    fn start(&self, party: usize) {
        let connector = self.connectors[party].clone();
        let stop = self.stop.clone();
        let exchanges = self.exchanges.clone();
        spawn(move || {
            while !stop.load(Relaxed) {
                let Ok(mut channels) = connector.meet(NEVER, &stop) else { continue };
                while channels.gather(&[party as u8]).is_ok_and(|all| all == [[0], [1], [2]]) {
                    exchanges.fetch_add((party == 0).into(), Relaxed);
                    sleep(Duration::from_millis(1));
                }
            }
        });
    }

    /// The first two exchanges could have been on their way before a restart.
    #[track_caller]
    fn await_service(&self, what: &str) {
        let before = self.exchanges.load(Relaxed);
        wait_until(what, || self.exchanges.load(Relaxed) > before + 3);
    }

    fn restart_all(&self) {
        let mut relays = self.relays.lock();
        (0..self.connectors.len()).for_each(|party| relays.restart(party));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        self.restart_all();
    }
}

/// If party 2 joined party 1 with its dead connection in hand, it would leave again at once. Party
/// 0 would then wait for party 2, that for party 1, and that for party 0. A timeout at party 0
/// only leads back to the start.
#[test]
fn a_connection_to_a_failed_meeting_is_not_taken_into_the_next() {
    let cluster = Cluster::new(3);
    cluster.start(0);
    cluster.start(2);
    wait_until("party 2 reached party 0", || cluster.relays.lock().packets >= HANDSHAKE_PACKETS);
    cluster.relays.lock().restart(0);
    cluster.start(1);
    cluster.await_service("the three met");
}

#[test]
fn a_restart_at_any_packet_of_a_meeting_is_overcome_without_a_timeout() {
    // Six connections, and the first exchanges before, between and after the two sets of them.
    const PACKETS: u64 = 6 * HANDSHAKE_PACKETS + 4 * 6;
    let restart_at_each_packet = |party| {
        let cluster = Cluster::new(3);
        (0..3).for_each(|party| cluster.start(party));
        cluster.await_service("the three met");
        for packet in 0..PACKETS {
            let mut relays = cluster.relays.lock();
            (0..3).for_each(|party| relays.restart(party));
            relays.planned = Some((party, relays.packets + packet));
            drop(relays);
            wait_until("the meeting began", || cluster.relays.lock().planned.is_none());
            cluster.await_service(&format!("they met after party {party} left at packet {packet}"));
        }
    };
    std::thread::scope(|scope| {
        for party in 0..3 {
            scope.spawn(move || restart_at_each_packet(party));
        }
    });
}

/// A machine that has restarted says nothing of its old connections until a packet reaches it.
#[test]
fn a_party_that_only_waits_notices_that_the_other_machine_has_restarted() {
    let cluster = Cluster::new(2);
    let meet = |party: usize| -> Result<_> {
        let mut channels = cluster.connectors[party].meet(NEVER, &cluster.stop)?;
        channels.flush().map(|()| channels)
    };
    let (mut waiting, _restarted) = std::thread::scope(|scope| {
        let other = scope.spawn(|| meet(1));
        (meet(0).unwrap(), other.join().unwrap().unwrap())
    });
    let mut relays = cluster.relays.lock();
    relays.planned = Some((1, relays.packets));
    drop(relays);
    let receiving = spawn(move || waiting.receive(1, &mut [0u8]));
    wait_until("the loss was noticed", || receiving.is_finished());
    assert_eq!(receiving.join().unwrap().unwrap_err().kind(), ErrorKind::Unreachable);
}

#[test]
fn both_others_name_the_server_that_is_missing() {
    for absent in 0..3 {
        let cluster = Cluster::new(3);
        let start = Instant::now();
        let named = [(); 2].map(|()| AtomicBool::new(false));
        let try_until_named = |step: usize| {
            let connector = &cluster.connectors[(absent + 1 + step) % 3];
            while !named.iter().all(|named| named.load(Relaxed)) {
                let error =
                    connector.meet(Duration::from_millis(300), &cluster.stop).err().unwrap();
                let is_named = error.to_string().starts_with(&format!("party {absent} "));
                named[step].fetch_or(is_named, Relaxed);
                assert!(start.elapsed() < PATIENCE, "{error}");
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| try_until_named(0));
            try_until_named(1);
        });
    }
}
