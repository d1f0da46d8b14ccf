//! Vaults over SFTP, through `ssh` and OpenSSH's server on loopback.

mod common;

use common::Machine;
use veilram_testkit::Sshd;

#[test]
fn a_backup_goes_through_ssh_and_leaves_a_vault_in_a_folder() {
    let (mut machine, mut sshd) = (Machine::new(), Sshd::start());
    let path = format!("{}:{}", sshd.path("bin").display(), std::env::var("PATH").unwrap());
    machine.1.push(("PATH".into(), path));
    let vault = sshd.url("new/vault");
    machine.awkward_tree("home", 40);
    machine.refuse(3, &format!("vault ls {vault}"), "there is no vault in sftp://");
    machine.run(&format!("vault backup {vault} home --create"));
    machine.write_random("home/more", 300_000);
    machine.run(&format!("vault backup {vault} home"));
    machine.run(&format!("vault check {vault}"));
    machine.run(&format!("vault get {vault} home copy"));
    assert!(machine.snapshot("copy") == machine.snapshot("home"));

    let server = machine.serve(&vault);
    machine.run("vault diff @address home --content");
    drop(server);
    machine.run(&format!("vault diff {vault} home"));
    machine.run(&format!("vault diff {} home --content", sshd.path("home/new/vault").display()));

    std::fs::write(sshd.path("known_hosts"), "").unwrap();
    machine.refuse(4, &format!("vault ls {vault}"), "Host key verification failed");
    sshd.stop();
    machine.refuse(6, &format!("vault ls {vault}"), "Connection refused");
}
