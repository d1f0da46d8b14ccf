//! Members of a served vault, and what a revoked one can still do.

mod common;

use common::Machine;
use common::service::can_mount;

impl Machine {
    fn allow(&self, name: &str, flags: &str) {
        let key = self.run(&format!("keygen {name}.key"));
        self.run(format!("vault allow @address {} --name {name} {flags}", key.trim()).trim_end());
    }
}

#[test]
fn a_revoked_member_with_all_that_it_had_gets_nothing_from_a_server() {
    if !can_mount() {
        return;
    }
    let (owner, thief) = (Machine::new(), Machine::new());
    let _server = owner.serve("v");
    owner.run("vault init @address --recovery-file recovery");
    owner.write("before", "before");
    owner.run("vault put @address before");
    ["desk", "laptop"].into_iter().for_each(|name| owner.allow(name, ""));
    for name in ["address", "laptop.key", "recovery"] {
        thief.copy(owner.path(name), name);
    }
    let stolen = thief.mount("@address", "--identity laptop.key");
    thief.shell("cat mount/before; echo theirs > mount/theirs; sync mount/theirs");
    let kept = owner.mount("@address", "--identity desk.key");

    owner.refuse(2, "vault revoke @address laptop", "--recovery-file");
    owner.run("vault revoke @address laptop --recovery-file recovery");
    assert_eq!(owner.json("vault members @address")["members"][0]["name"], "desk");
    owner.shell("echo later > mount/later; cat mount/theirs");
    thief.shell("! cat mount/later 2>&1; ! rm mount/before 2>&1; ! touch mount/new 2>&1");
    thief.write("new", "password");
    for line in [
        "ls @address --identity laptop.key",
        "rm @address before --identity laptop.key",
        "revoke @address desk --identity laptop.key",
        "passwd @address --recovery-file recovery --new-password-file new",
    ] {
        thief.expect(4, &format!("vault {line}"));
    }
    drop(stolen);
    kept.stop_cleanly();
    assert_eq!(owner.run("vault ls @address"), "before\nlater\ntheirs\n");
    owner.run("vault check @address --identity desk.key");
    owner.write("new", "password");
    owner.run("vault passwd @address --recovery-file recovery --new-password-file new");
}

#[test]
fn those_whom_a_member_has_let_in_stay_only_on_purpose() {
    let machine = Machine::new();
    let _server = machine.serve("v");
    machine.run("vault init @address");
    machine.allow("laptop", "");
    machine.allow("spare", "--identity laptop.key");
    machine.refuse(2, "vault revoke @address laptop", "has let in spare");
    machine.run("vault revoke @address laptop --keep-allowed");
    machine.write("new", "another");
    machine.run("vault rekey @address --identity spare.key --new-password-file new");
    machine.refuse(4, "vault ls @address", "wrong password");
    machine.run("vault ls @address --password-file new");
}
