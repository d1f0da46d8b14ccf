//! Servers under a burst of clients, among idle strangers, and short of file descriptors.
#![cfg(target_os = "linux")]

mod common;

use std::fs::File;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use common::table::{PATIENCE, Trio, free_ports, wait_until};
use common::{Machine, text};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};
use veilram_tls::{Listener, Stopper};

/// The connections that the manual promises for `vault serve` and `library serve`.
const STATED_LIMIT: usize = 1024;

/// The listener of both servers. A connection proves itself by one byte, at any time, and is told
/// whether it was admitted.
struct Admitter {
    address: SocketAddr,
    accepted: Arc<AtomicUsize>,
    stopper: Stopper,
}

impl Admitter {
    fn start() -> Option<Self> {
        let maximum = getrlimit(Resource::Nofile).maximum;
        if setrlimit(Resource::Nofile, Rlimit { current: Some(8192), maximum }).is_err() {
            veilram_testkit::skip("8,192 open files");
            return None;
        }
        let listener = Listener::bind("127.0.0.1:0").unwrap();
        let (address, stopper) = (listener.socket_address().unwrap(), listener.stopper().unwrap());
        let accepted = Arc::new(AtomicUsize::new(0));
        let count = accepted.clone();
        std::thread::spawn(move || {
            listener.run(move |mut socket, visit| {
                count.fetch_add(1, Relaxed);
                socket.read_exact(&mut [0])?;
                socket.write_all(&[visit.admit().is_ok().into()])?;
                socket.read_exact(&mut [0])
            })
        });
        Some(Self { address, accepted, stopper })
    }

    /// Returns once the server has accepted them all.
    fn connect(&self, count: usize) -> Vec<TcpStream> {
        let total = self.accepted.load(Relaxed) + count;
        let sockets = (0..count).map(|_| TcpStream::connect(self.address).unwrap()).collect();
        wait_until("all were accepted", || self.accepted.load(Relaxed) == total);
        sockets
    }
}

fn is_admitted(mut socket: &TcpStream) -> bool {
    let mut answer = [0];
    socket.write_all(&[0]).and_then(|()| socket.read_exact(&mut answer)).unwrap();
    answer == [1]
}

#[test]
fn a_burst_up_to_the_stated_limit_gets_in_past_idle_strangers() {
    let Some(server) = Admitter::start() else { return };
    let strangers = server.connect(STATED_LIMIT + 50);
    let clients = server.connect(STATED_LIMIT);
    assert!(clients.iter().all(is_admitted));
    for mut stranger in strangers {
        stranger.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(stranger.read(&mut [0]).unwrap(), 0);
    }
    assert!(!is_admitted(&server.connect(1)[0]));
    drop(clients);
    wait_until("there was room again", || is_admitted(&server.connect(1)[0]));
    server.stopper.stop();
}

#[test]
fn a_burst_can_wait_for_a_server_that_is_not_accepting_yet() {
    let most = std::fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap();
    if most.trim().parse::<usize>().unwrap() < 300 {
        return veilram_testkit::skip("a net.core.somaxconn of 300");
    }
    let listener = Listener::bind("127.0.0.1:0").unwrap();
    let address = listener.socket_address().unwrap();
    for _ in 0..300 {
        TcpStream::connect_timeout(&address, PATIENCE).unwrap();
    }
}

/// Takes all descriptors from a server while a client connects, and then gives them back.
fn starve(pid: u32, port: u16, log: impl Fn() -> String) {
    let warnings = || {
        let is_warning = |line: &&str| {
            line.contains("cannot accept connections for now: Too many open files")
                && line.contains("ulimit -n")
        };
        log().lines().filter(is_warning).count()
    };
    let (pid, maximum) = (Pid::from_raw(pid as i32), getrlimit(Resource::Nofile).maximum);
    let before = prlimit(pid, Resource::Nofile, Rlimit { current: Some(3), maximum }).unwrap();
    let _client = TcpStream::connect(("127.0.0.1", port)).unwrap();
    wait_until("the server said why", || warnings() > 0);
    // The server fails several more times meanwhile.
    std::thread::sleep(Duration::from_millis(300));
    prlimit(pid, Resource::Nofile, before).unwrap();
    assert_eq!(warnings(), 1, "{}", log());
}

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Starves the server that the command line starts. It writes the file `address`.
fn serve_and_starve(machine: &Machine, line: &str) -> Killed {
    let port = free_ports();
    let line = format!("{line} --listen 127.0.0.1:{port} --address-file address");
    let messages = File::create(machine.path("log")).unwrap();
    let server = Killed(machine.command(&line).stderr(messages).spawn().unwrap());
    let log = || text(&machine.read("log"));
    wait_until("the server was ready", || log().lines().any(|line| line.starts_with("ready")));
    starve(server.0.id(), port, log);
    server
}

#[test]
fn a_vault_server_short_of_descriptors_says_so_once_and_carries_on() {
    let machine = Machine::new();
    let _server = serve_and_starve(&machine, "vault serve vault");
    machine.refuse(3, "vault ls @address", "no vault in");
}

#[test]
fn a_gateway_short_of_descriptors_says_so_once_and_carries_on() {
    let machine = Machine::new();
    machine.write_random("docs/file", 100);
    machine.run("library publish gateway docs");
    machine.run(&format!("library allow gateway {}", machine.run("keygen key").trim()));
    let _server = serve_and_starve(&machine, "library serve gateway --ram 16MiB");
    let fetched = machine.expect(0, "library get @address file - --identity key").stdout;
    assert_eq!(fetched, machine.read("docs/file"));
}

#[test]
fn a_table_server_short_of_descriptors_says_so_once_and_carries_on() {
    let trio = Trio::started(10, 8);
    starve(trio.pid(0), trio.first_port + 3, || trio.log(0));
    let client = trio.client("client");
    client.put("key", b"value").unwrap();
    assert_eq!(client.get("key").unwrap().unwrap(), b"value");
}
