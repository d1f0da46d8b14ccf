//! The mount and the table under load and faults, side by side, for as many minutes as an argument
//! says, or 30. With `mount` or `table`, only that runs. Every answer is checked, and one process of
//! each lives throughout, to be watched.

#[path = "../tests/common/mod.rs"]
mod common;

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use common::Machine;
use common::table::{Trio, free_ports};
use rustix::process::{Pid, Signal, kill_process};
use veilram_crypto::Stream;

/// Memory, open files and stored size, each with the growth that is too small to count.
const GAUGES: [(&str, u64); 3] =
    [("KiB of memory", 8 << 10), ("open files", 16), ("KiB stored", 1 << 10)];

fn stored(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| stored(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |found| found.len()),
    }
}

fn sample(process: u32, folder: &Path) -> [u64; 3] {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let memory = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    // Only root may list the files of a process that is not dumpable. Its size is their number.
    let files = fs::metadata(format!("/proc/{process}/fd")).unwrap().len();
    [memory.trim().trim_end_matches(" kB").parse().unwrap(), files, stored(folder) >> 10]
}

/// The peak of the last third may pass that of the middle one by a fifth.
fn is_level(name: &str, samples: &[[u64; 3]], answers: u64) -> bool {
    println!("{name}: {answers} answers, all right, through {} faults", samples.len());
    let judge = |(at, (gauge, slack)): (usize, (&str, u64))| {
        let thirds = samples.chunks(samples.len().div_ceil(3));
        let peaks: Vec<_> =
            thirds.map(|third| third.iter().map(|all| all[at]).max().unwrap()).collect();
        println!("  most {gauge}, by thirds: {peaks:?}");
        peaks[2] <= peaks[1] + peaks[1] / 5 + slack
    };
    GAUGES.into_iter().enumerate().map(judge).filter(|&holds| !holds).count() == 0
}

fn stall(process: u32) {
    let process = Pid::from_raw(process as i32).unwrap();
    kill_process(process, Signal::STOP).unwrap();
    sleep(Duration::from_secs(2));
    kill_process(process, Signal::CONT).unwrap();
}

/// Files that together are larger than the mount's cache.
fn use_files(top: &Path, seed: u64, end: Instant) -> u64 {
    let (mut random, mut model, mut answers) =
        (Stream::seeded(seed), HashMap::<u32, Vec<u8>>::new(), 0);
    let path = |file: u32| top.join(format!("{seed}-{file}"));
    while Instant::now() < end {
        let (file, other) = (random.below(100), random.below(100));
        assert!(fs::read(path(file)).ok().as_ref() == model.get(&file));
        match (random.below(8), model.remove(&file)) {
            (0, Some(_)) => fs::remove_file(path(file)).unwrap(),
            (1, Some(content)) => {
                fs::rename(path(file), path(other)).unwrap();
                model.insert(other, content);
            }
            (_, content) => {
                let (mut content, at) =
                    (content.unwrap_or_default(), random.below(200_000) as usize);
                let part = at..at + 1 + random.below(60_000) as usize;
                content.resize(content.len().max(part.end), 0);
                random.fill(&mut content[part.clone()]);
                let opened = fs::File::options()
                    .create(true)
                    .truncate(false)
                    .write(true)
                    .open(path(file))
                    .unwrap();
                opened
                    .write_all_at(&content[part], at as u64)
                    .and_then(|()| opened.sync_all())
                    .unwrap();
                model.insert(file, content);
            }
        }
        answers += 1;
        sleep(Duration::from_millis(20));
    }
    answers
}

/// In another process. A fork of this one would hold the files, and in closing them wait for the
/// very server that it is to become.
fn use_files_apart(top: &Path, seed: u64, end: Instant) -> u64 {
    let seconds = end.saturating_duration_since(Instant::now()).as_secs();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["files", &seed.to_string(), &seconds.to_string()]).current_dir(top);
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success());
    common::text(&output.stdout).parse().unwrap()
}

fn mount(end: Instant) -> bool {
    let (machine, mut random, mut samples) = (Machine::new(), Stream::seeded(1), Vec::new());
    let serve =
        format!("vault serve store --listen 127.0.0.1:{} --address-file address", free_ports());
    let mut server = machine.start(&serve, None);
    machine.run("vault init @address --capacity 64MiB");
    let (mount, top) =
        (machine.mount("@address", "--ram 16MiB --timeout 120s"), &machine.path("mount"));
    let answers = scope(|scope| {
        let users = [2, 3].map(|seed| scope.spawn(move || use_files_apart(top, seed, end)));
        while Instant::now() < end {
            sleep(Duration::from_millis(random.below(12_000).into()));
            samples.push(sample(mount.pid(), &machine.path("store")));
            if random.below(3) == 0 {
                stall(server.pid());
            } else {
                server.kill();
                server = machine.start(&serve, None);
            }
        }
        users.map(|user| user.join().unwrap()).iter().sum()
    });
    assert_eq!(mount.stop().0, Some(0));
    machine.run("vault check @address");
    is_level("the mount", &samples, answers)
}

fn use_table(client: &veilram_table::Client, seed: u64, end: Instant) -> u64 {
    let (mut random, mut model, mut answers) = (Stream::seeded(seed), HashMap::new(), 0);
    while Instant::now() < end {
        let keys: Vec<_> = (0..100).map(|_| format!("{seed}-{}", random.below(500))).collect();
        let expected: Vec<_> = keys.iter().map(|key| model.get(key).cloned()).collect();
        assert_eq!(client.get_many(&keys).unwrap(), expected);
        let value = random.word().to_le_bytes().to_vec();
        client.put(&keys[0], &value).unwrap();
        model.insert(keys[0].clone(), value);
        assert_eq!(client.delete(&keys[1]).unwrap(), model.remove(&keys[1]).is_some());
        answers += 102;
        sleep(Duration::from_millis(50));
    }
    answers
}

fn table(end: Instant) -> bool {
    let (mut trio, mut random, mut samples) =
        (Trio::started(2000, 16), Stream::seeded(4), Vec::new());
    let client = &trio.client("client");
    let answers = scope(|scope| {
        let users = [5, 6, 7, 8].map(|seed| scope.spawn(move || use_table(client, seed, end)));
        while Instant::now() < end {
            sleep(Duration::from_millis(random.below(20_000).into()));
            samples.push(sample(trio.pid(0), &trio.machine.path("s0")));
            match random.below(3) as usize {
                0 => stall(trio.pid(random.below(3) as usize)),
                victim => {
                    trio.kill(victim);
                    // Faults that come faster than a recovery would leave nothing to check.
                    trio.start_all();
                }
            }
        }
        users.map(|user| user.join().unwrap()).iter().sum()
    });
    is_level("the table", &samples, answers)
}

fn main() {
    if let [_, role, seed, seconds] = &std::env::args().collect::<Vec<_>>()[..]
        && role == "files"
    {
        let end = Instant::now() + Duration::from_secs(seconds.parse().unwrap());
        return print!("{}", use_files(Path::new("."), seed.parse().unwrap(), end));
    }
    let minutes = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(30);
    let end = Instant::now() + Duration::from_mins(minutes);
    let wanted = |name: &str| std::env::args().any(|argument| argument == name);
    let soaks = [(mount as fn(_) -> _, !wanted("table")), (table, !wanted("mount"))];
    let level = scope(|scope| {
        let threads = soaks.map(|(soak, is_run)| scope.spawn(move || !is_run || soak(end)));
        threads.map(|thread| thread.join().unwrap())
    });
    assert_eq!(level, [true; 2], "something grows");
}
