//! Eight processes on one served vault, with them and the server killed at random. Porcupine, an
//! outside checker, judges whether what they saw is linearizable.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use porcupine_rs::{Model, Operation, check_operations};
use veilram::{ErrorKind, Vault, VaultOptions};
use veilram_crypto::{Entropy, Stream};
use veilram_remote::{Address, ConnectOptions, Location, Server};
use veilram_tls::Identity;

const INSTANCES: usize = 8;
const REGISTERS: u32 = 8;
const COUNTER: u8 = 100;
const LOCK: u8 = 101;
/// Kills come by the count of finished operations, so that a slow machine has as many.
const OPERATIONS_A_KILL: u64 = 120;

#[derive(Clone, Copy, Debug)]
enum Action {
    Read,
    Swap(u64),
    Add,
}

/// An operation on a block, and what it found there, unless its process died first.
#[derive(Clone, Debug)]
struct Call(u8, Action, Option<u64>);

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = u64;
    type Op = Call;
    type Metadata = ();

    fn partition_operations(history: &[Operation<Self>]) -> Vec<Vec<Operation<Self>>> {
        let of = |block| history.iter().filter(|call| call.op.0 == block).cloned().collect();
        (0..=u8::MAX).map(of).collect()
    }

    fn init() -> u64 {
        0
    }

    fn step(&value: &u64, &Call(_, action, found): &Call) -> (bool, u64) {
        let next = match action {
            Action::Read => value,
            Action::Swap(new) => new,
            Action::Add => value + 1,
        };
        (found.is_none_or(|found| found == value), next)
    }
}

fn options(folder: &Path, machine: &str) -> VaultOptions {
    let mut options = VaultOptions::default();
    options.capacity = 8 << 11;
    options.block_size = 8;
    options.state_dir = Some(folder.join(machine));
    options
}

fn serve(folder: &Path) {
    let identity = Identity::generate(&Entropy::seeded(1)).unwrap();
    let connect = ConnectOptions::new(Duration::from_secs(60));
    let store = Location::Folder(folder.join("vault")).store(&connect, false).unwrap();
    let server = Server::bind(store, identity.clone(), "127.0.0.1:0", connect.timeout).unwrap();
    let address = Address::of(&identity, server.socket_address().unwrap().to_string());
    std::fs::write(folder.join("draft"), address.to_text()).unwrap();
    std::fs::rename(folder.join("draft"), folder.join("address")).unwrap();
    println!("0");
    std::thread::spawn(|| server.run());
    std::io::stdin().lines().for_each(drop);
}

/// Performs each line of its input, and prints what it found.
fn work(folder: &Path, machine: &str) {
    let open =
        || Vault::open(format!("@{}/address", folder.display()), "p", &options(folder, machine));
    let vault = loop {
        match open() {
            Err(error) if error.kind() == ErrorKind::Unreachable => {}
            opened => break opened.unwrap(),
        }
    };
    println!("0");
    let number = |bytes: Option<&[u8]>| {
        bytes.map_or(0, |bytes| u64::from_le_bytes(bytes.try_into().unwrap()))
    };
    for line in std::io::stdin().lines().map(Result::unwrap) {
        let (block, action) = line.split_once(' ').unwrap();
        let id = [block.parse().unwrap(); 32];
        let found = match action {
            "read" => vault.read(id).map(|found| number(found.as_deref())),
            "add" => vault.update(&[id], |blocks| {
                let found = number(blocks.get(0));
                blocks.set(0, (found + 1).to_le_bytes().to_vec());
                Ok(found)
            }),
            new => {
                let new: u64 = new.parse().unwrap();
                vault.test_and_set(id, &new.to_le_bytes()).map(|found| number(found.as_deref()))
            }
        };
        match found {
            Err(error) if error.to_string().contains("nothing was changed") => println!("again"),
            found => println!("{}", found.unwrap()),
        }
    }
}

/// A process, and the pipes to it.
struct Worker<'a>(&'a Mutex<Option<Child>>, ChildStdin, BufReader<ChildStdout>);

impl<'a> Worker<'a> {
    fn start(process: &'a Mutex<Option<Child>>, folder: &Path, role: &str) -> Self {
        loop {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command
                .env("VEILRAM_TEST_ROLE", role)
                .env("VEILRAM_TEST_FOLDER", folder)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped());
            let mut child = command.spawn().unwrap();
            let input = child.stdin.take().unwrap();
            let output = child.stdout.take().unwrap();
            *process.lock().unwrap() = Some(child);
            let mut worker = Self(process, input, BufReader::new(output));
            if worker.answer().is_some() {
                return worker;
            }
        }
    }

    /// `None` if it was killed. Any other end fails the test.
    fn answer(&mut self) -> Option<String> {
        let line = (&mut self.2).lines().next().map(Result::unwrap);
        if line.is_none() {
            let status = self.0.lock().unwrap().take().unwrap().wait().unwrap();
            assert_eq!(status.code(), None, "a process failed by itself");
        }
        line
    }

    fn call(&mut self, block: u8, action: Action) -> Option<u64> {
        let line = match action {
            Action::Read => format!("{block} read\n"),
            Action::Add => format!("{block} add\n"),
            Action::Swap(new) => format!("{block} {new}\n"),
        };
        loop {
            let _ = self.1.write_all(line.as_bytes());
            if let Ok(found) = self.answer()?.parse() {
                return Some(found);
            }
        }
    }
}

fn kill(process: &Mutex<Option<Child>>) {
    process.lock().unwrap().iter_mut().for_each(|child| child.kill().unwrap());
}

/// Runs `client` for each instance, and meanwhile kills the server, and instances too if `all`.
fn with_kills<T: Send>(
    folder: &Path,
    all: bool,
    client: impl Fn(usize, &Mutex<Option<Child>>, &AtomicU64) -> T + Sync,
) -> (Vec<T>, u64) {
    let (processes, done): ([Mutex<Option<Child>>; INSTANCES + 1], AtomicU64) = Default::default();
    let mut server = Worker::start(&processes[INSTANCES], folder, "server");
    let mut random = Stream::seeded(9);
    std::thread::scope(|scope| {
        let processes = &processes;
        let done = &done;
        let client = &client;
        let mut kills = 0;
        let threads: Vec<_> = (0..INSTANCES)
            .map(|at| scope.spawn(move || client(at, &processes[at], done)))
            .collect();
        while !threads.iter().all(|thread| thread.is_finished()) {
            std::thread::sleep(Duration::from_micros(random.below(5000).into()));
            if done.load(SeqCst) / OPERATIONS_A_KILL > kills {
                kills += 1;
                if all && random.below(3) > 0 {
                    kill(&processes[random.below(INSTANCES as u32) as usize]);
                } else {
                    kill(server.0);
                    assert_eq!(server.answer(), None);
                    server = Worker::start(server.0, folder, "server");
                }
            }
        }
        let results: Vec<_> = threads.into_iter().map(|thread| thread.join()).collect();
        processes.iter().for_each(kill);
        (results.into_iter().map(Result::unwrap).collect(), kills)
    })
}

fn histories_are_linearizable(folder: &Path, operations: u64) {
    let start = Instant::now();
    let now = || start.elapsed().as_nanos() as i64;
    let (histories, kills) = with_kills(folder, true, |at, process, done| {
        let mut random = Stream::seeded(at as u64);
        let name = format!("machine-{at}");
        let mut worker = Worker::start(process, folder, &name);
        let mut history = Vec::new();
        while let unique = done.fetch_add(1, SeqCst) + 1
            && unique <= operations
        {
            let register = random.below(REGISTERS) as u8;
            let choices = [
                (COUNTER, Action::Add),
                (register, Action::Read),
                (register, Action::Swap(unique)),
            ];
            let (block, action) = choices[random.below(3) as usize];
            let call_time = now();
            let found = worker.call(block, action);
            let op = Call(block, action, found);
            let return_time = found.map_or(i64::MAX, |_| now());
            history.push(Operation::<Register> {
                client_id: None,
                call_time,
                return_time,
                op,
                metadata: None,
            });
            if found.is_none() {
                worker = Worker::start(process, folder, &name);
            }
        }
        history
    });
    let mut history = histories.concat();
    let in_doubt = history.iter().filter(|call| call.op.2.is_none()).count();
    println!("{} operations, {kills} kills, {in_doubt} in doubt", history.len());
    assert!(in_doubt >= 5 && check_operations(&history));

    // The checker does notice one increment that is lost.
    let counted = history.iter_mut().filter(|call| call.op.0 == COUNTER && call.op.2 == Some(5));
    counted.for_each(|call| call.op.2 = Some(4));
    history.retain(|call| call.op.0 == COUNTER && call.op.2.is_some_and(|found| found < 9));
    assert!(!check_operations(&history));
}

/// Test-and-set makes a lock, under which the counter is read and then written.
fn a_counter_loses_no_increment(folder: &Path) {
    const EACH: u64 = 12;
    let (counts, kills) = with_kills(folder, false, |at, process, done| {
        let mut worker = Worker::start(process, folder, &format!("machine-{at}"));
        let mut call = |block, action| {
            done.fetch_add(1, SeqCst);
            worker.call(block, action).unwrap()
        };
        let increment = |_| {
            while call(LOCK, Action::Swap(1)) == 1 {}
            let count = call(LOCK + 1, Action::Read) + 1;
            call(LOCK + 1, Action::Swap(count));
            call(LOCK, Action::Swap(0));
            count
        };
        (0..EACH).map(increment).collect::<Vec<_>>()
    });
    let mut counts = counts.concat();
    counts.sort();
    assert!(kills > 0 && counts.into_iter().eq(1..=EACH * INSTANCES as u64));
}

fn main() {
    let folder = std::env::var_os("VEILRAM_TEST_FOLDER").map(PathBuf::from);
    match std::env::var("VEILRAM_TEST_ROLE").ok().zip(folder) {
        Some((role, folder)) if role == "server" => serve(&folder),
        Some((machine, folder)) => work(&folder, &machine),
        None => {
            let scratch = tempfile::tempdir().unwrap();
            let folder = scratch.path();
            drop(Vault::create(folder.join("vault"), "p", &options(folder, "first")).unwrap());
            let operations =
                std::env::var("VEILRAM_OPERATIONS").map_or(4000, |n| n.parse().unwrap());
            histories_are_linearizable(folder, operations);
            a_counter_loses_no_increment(folder);
        }
    }
}
