//! A vault on a disk that is too small for what is put.

mod common;

use std::process::{Command, Stdio};

use common::{Machine, text};

/// A small file system on the folder `disk`.
struct Disk<'a>(&'a Machine);

impl<'a> Disk<'a> {
    fn mount(machine: &'a Machine, size: &str) -> Option<Self> {
        std::fs::create_dir(machine.path("disk")).unwrap();
        let mut mount = Command::new("mount");
        mount
            .args(["-t", "tmpfs", "-o", &format!("size={size}"), "tmpfs"])
            .arg(machine.path("disk"));
        let is_mounted = mount.output().is_ok_and(|output| output.status.success());
        if !is_mounted {
            veilram_testkit::skip("the right to mount a tmpfs");
        }
        is_mounted.then(|| Self(machine))
    }

    fn free_mebibytes(&self) -> u64 {
        let disk = rustix::fs::statvfs(self.0.path("disk")).unwrap();
        (disk.f_bavail * disk.f_frsize) >> 20
    }
}

impl Drop for Disk<'_> {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("-l").arg(self.0.path("disk")).status();
    }
}

#[test]
fn a_put_that_would_fill_the_disk_is_refused_and_takes_no_room() {
    let machine = Machine::new();
    let Some(disk) = Disk::mount(&machine, "48m") else { return };
    machine.write_random("large", 30 << 20);
    machine.write_random("fits", 1 << 20);
    machine.run("vault init disk/v --capacity 256MiB");
    machine.run("vault put disk/v fits");
    let free = disk.free_mebibytes();
    for flags in ["", " --bulk"] {
        machine.refuse(7, &format!("vault put disk/v large{flags}"), "disk is too full");
        assert_eq!(disk.free_mebibytes(), free);
    }
    let input = std::fs::File::open(machine.path("large")).unwrap();
    let piped = machine.command("vault put disk/v - large").stdin(input).output().unwrap();
    assert_eq!(piped.status.code(), Some(7), "{}", text(&piped.stderr));
    assert!(machine.json("vault info disk/v")["used"].as_u64().unwrap() < 2 << 20);
    assert!(machine.expect(0, "vault get disk/v fits -").stdout == machine.read("fits"));
}

#[test]
fn a_load_whose_disk_fills_up_meanwhile_gives_its_room_back() {
    let machine = Machine::new();
    let Some(disk) = Disk::mount(&machine, "300m") else { return };
    machine.write_random("large", 32 << 20);
    machine.run("vault init disk/v --capacity 64MiB");
    let mut put = machine.command("vault put disk/v large --bulk --ram 8MiB");
    let mut put = put.stderr(Stdio::null()).spawn().unwrap();
    while disk.free_mebibytes() > 295 {
        assert!(put.try_wait().unwrap().is_none());
        std::thread::yield_now();
    }
    let pid = put.id();
    machine.shell(&format!("kill -STOP {pid}; cat /dev/zero > disk/other || kill -CONT {pid}"));
    assert_eq!(put.wait().unwrap().code(), Some(7));
    machine.shell("rm disk/other");
    assert!(disk.free_mebibytes() >= 299);
    assert_eq!(machine.run("vault ls disk/v"), "");
}
