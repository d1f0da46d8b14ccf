//! Keys and passwords in the memory of a command that keeps running.

mod common;

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};

use common::service::can_mount;
use common::{Machine, text};

#[test]
fn the_command_is_not_dumpable() {
    let machine = Machine::new();
    if !rustix::process::geteuid().is_root() {
        // The kernel gives the files of such a process to root.
        let server = machine.serve("v");
        return assert_eq!(fs::metadata(format!("/proc/{}/mem", server.pid())).unwrap().uid(), 0);
    }
    let Some(strace) = veilram_testkit::outside_program("strace") else { return };
    let command = env!("CARGO_BIN_EXE_veilram");
    let trace = format!("{} --trace=prctl,openat {command} keygen key 2>&1", strace.display());
    let calls = machine.shell(&trace);
    let (before, after) = calls.split_once("prctl(PR_SET_DUMPABLE, SUID_DUMP_DISABLE)").unwrap();
    assert!(!before.contains("\"key\"") && after.contains("\"key\""), "{calls}");
}

/// All the memory that a process can write to.
fn writable_memory(process: u32) -> std::io::Result<Vec<u8>> {
    let (memory, mut all) = (File::open(format!("/proc/{process}/mem"))?, Vec::new());
    for line in fs::read_to_string(format!("/proc/{process}/maps"))?.lines() {
        let Some((range, _)) = line.split_once(" rw") else { continue };
        let (start, end) = range.split_once('-').unwrap();
        let [start, end] = [start, end].map(|at| u64::from_str_radix(at, 16).unwrap());
        let mut region = vec![0; (end - start) as usize];
        // A thread may have given it back meanwhile.
        if memory.read_exact_at(&mut region, start).is_ok() {
            all.extend(region.into_iter().filter(u8::is_ascii_graphic));
        }
    }
    Ok(all)
}

#[test]
fn a_mount_keeps_no_copy_of_its_password() {
    if !can_mount() {
        return;
    }
    let machine = Machine::new();
    let password = "a-long-password-".repeat(40);
    let utf16: Vec<_> =
        format!("\u{feff}{password}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    machine.write("password", utf16);
    machine.run("vault init v --capacity 4MiB --password-file password");
    let mount = machine.mount("v", "--password-file password");
    let Ok(memory) = writable_memory(mount.pid()) else {
        return veilram_testkit::skip("leave to read the memory of a process that is not dumpable");
    };
    let memory = text(&memory);
    assert!(memory.contains("VEILRAM_STATE_DIR") && !memory.contains(&password[..32]));
}

#[test]
fn passwd_says_that_the_master_key_stays() {
    let machine = Machine::new();
    machine.write("new", "another");
    machine.run("vault init v --capacity 4MiB");
    machine.refuse(0, "vault passwd v --new-password-file new", "old password or has a recovery");
}
