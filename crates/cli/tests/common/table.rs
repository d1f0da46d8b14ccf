//! A table whose three servers are separate processes, each with only its own key.

use std::fs::File;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use veilram_table::Client;

use super::{Machine, text};

pub const PATIENCE: Duration = Duration::from_secs(120);

/// The first of six free ports. They lie below those that connections take, so they stay free
/// while a server is down.
pub fn free_ports() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let own = (std::process::id() % 2000) as u16;
    let mut firsts = std::iter::repeat_with(|| {
        10_000 + (own + 7 * TAKEN.fetch_add(1, Ordering::Relaxed)) % 3000 * 6
    });
    let is_free = |first: &u16| {
        (*first..first + 6).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok())
    };
    firsts.find(is_free).unwrap()
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The folders are `s0` to `s2`, the logs `log0` to `log2`, and `client` has a token for each.
pub struct Trio {
    pub machine: Machine,
    pub first_port: u16,
    pub flags: String,
    servers: [Option<Child>; 3],
}

impl Trio {
    pub fn new(capacity: u64, value_size: u64) -> Self {
        let (machine, first_port) = (Machine::new(), free_ports());
        let entry = |me: u16| {
            let (key, [peer, client]) =
                (machine.run(&format!("keygen key{me}")), [me, 3 + me].map(|at| first_port + at));
            format!(
                "[[party]]\naddress = '127.0.0.1:{peer}'\nclient_address = '127.0.0.1:{client}'\npublic_key = '{}'\n",
                key.trim()
            )
        };
        machine.write("peers.toml", (0..3).map(entry).collect::<String>());
        for me in 0..3 {
            let size = format!("--capacity {capacity} --value-size {value_size}");
            machine.run(&format!("table init s{me} {size} --peers peers.toml --identity key{me}"));
        }
        let trio = Self { machine, first_port, flags: String::new(), servers: Default::default() };
        trio.allow("client", "");
        trio
    }

    pub fn started(capacity: u64, value_size: u64) -> Self {
        let mut trio = Self::new(capacity, value_size);
        trio.start_all();
        trio
    }

    /// Writes a client's file under its name.
    pub fn allow(&self, name: &str, flags: &str) {
        let part = |me| self.machine.run(format!("table allow s{me} {name} {flags}").trim_end());
        self.machine.write(name, (0..3).map(part).collect::<String>());
    }

    pub fn client(&self, name: &str) -> Client {
        Client::connect(&self.machine.path(name), PATIENCE).unwrap()
    }

    pub fn start(&mut self, me: usize) {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.machine.path(format!("log{me}")))
            .unwrap();
        let mut command =
            self.machine.command(format!("table serve s{me} {}", self.flags).trim_end());
        assert!(self.servers[me].replace(command.stderr(log).spawn().unwrap()).is_none());
    }

    /// Starts those that are down, and waits until all say again that they are ready.
    pub fn start_all(&mut self) {
        let readies =
            |trio: &Self, me| trio.log(me).lines().filter(|line| line.starts_with("ready")).count();
        let before = [0, 1, 2].map(|me| readies(self, me));
        (0..3).for_each(|me| {
            if self.servers[me].is_none() {
                self.start(me)
            }
        });
        wait_until("the servers were ready", || {
            for me in 0..3 {
                let ended = self.servers[me].as_mut().unwrap().try_wait().unwrap();
                assert!(ended.is_none(), "{}", self.log(me));
            }
            (0..3).all(|me| readies(self, me) > before[me])
        });
    }

    pub fn log(&self, me: usize) -> String {
        text(&std::fs::read(self.machine.path(format!("log{me}"))).unwrap_or_default())
    }

    pub fn pid(&self, me: usize) -> u32 {
        self.servers[me].as_ref().unwrap().id()
    }

    pub fn signal(&self, me: usize, signal: Signal) {
        kill_process(Pid::from_child(self.servers[me].as_ref().unwrap()), signal).unwrap();
    }

    pub fn kill(&mut self, me: usize) {
        if let Some(mut server) = self.servers[me].take() {
            server.kill().and_then(|()| server.wait()).unwrap();
        }
    }

    /// With SIGTERM.
    pub fn stop_all(&mut self) {
        (0..3).for_each(|me| self.signal(me, Signal::TERM));
        for server in &mut self.servers {
            assert_eq!(server.take().unwrap().wait().unwrap().code(), Some(0));
        }
    }

    /// A request by curl, which prints the body, a line end and the status.
    pub fn curl(&self, me: usize, token: &str, path: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--insecure", "--noproxy", "*", "--write-out", "\n%{http_code}"]);
        curl.arg(format!("https://127.0.0.1:{}{path}", usize::from(self.first_port) + 3 + me));
        if !token.is_empty() {
            curl.args(["--header", &format!("Authorization: Bearer {token}")]);
        }
        curl.current_dir(self.machine.path(".")).stdout(Stdio::piped());
        curl
    }

    pub fn token(&self, name: &str, me: usize) -> String {
        let file = text(&self.machine.read(name));
        let mut tokens = file.lines().filter_map(|line| line.strip_prefix("token = "));
        tokens.nth(me).unwrap().trim_matches('"').into()
    }

    pub fn metric(&self, me: usize, name: &str) -> f64 {
        let page =
            text(&self.curl(me, &self.token("client", me), "/metrics").output().unwrap().stdout);
        let name = format!("veilram_table_{name} ");
        page.lines().find_map(|line| line.strip_prefix(&name)?.parse().ok()).expect(&page)
    }
}

impl Drop for Trio {
    fn drop(&mut self) {
        for me in 0..3 {
            self.kill(me);
            let log = self.log(me);
            if std::thread::panicking() {
                eprintln!("the log of server {me}:\n{log}");
            } else {
                assert!(!log.contains("panicked"), "{log}");
            }
        }
    }
}
