//! The attested gateway, from its start to a reader's fetch, against a stand-in for the hardware.

mod authority;
#[path = "../common/mod.rs"]
mod common;
mod vectors;

use authority::{Authority, LAUNCH_SNP_LEVEL, MEASURED, POLICY_FLAGS, REPORT_DATA, VMPL};
use common::service::Service;
use common::{Machine, text};

const SERVE: &str =
    "library serve vm --attest --store store --listen 127.0.0.1:0 --address-file host";
const PROVISION: &str = "library provision owner @host --policy policy.toml --address-file address";
const GET: &str = "library get @address letter - --identity ada";

fn library(layout: &str) -> (Machine, Authority, Service) {
    let mut machine = Machine::new();
    let authority = Authority::start(&mut machine);
    machine.write("docs/letter", "Dear reader");
    machine.run(&format!(
        "library publish owner docs --store store --block-size 1KiB --layout {layout}"
    ));
    let key = machine.run("keygen ada");
    machine.run(&format!("library allow owner {} --name ada --write", key.trim()));
    let gateway = machine.start(SERVE, None);
    (machine, authority, gateway)
}

/// The readers' address for whatever gateway was started last, as the host could route them there.
fn redirect(machine: &Machine) {
    let (address, host) = (text(&machine.read("address")), text(&machine.read("host")));
    let place = host.trim().split('/').nth(2).unwrap();
    machine.write(
        "address",
        format!("veilram+attested://{place}/{}", address.rsplit('/').next().unwrap()),
    );
}

#[test]
fn the_owner_provisions_and_readers_check_the_quote() {
    let (machine, _authority, gateway) = library("arrays");
    machine.refuse(2, "library ls @host --identity ada", "names no owner");
    assert_eq!(machine.json(PROVISION)["readers"], 1);
    assert_eq!(machine.run(GET), "Dear reader");
    machine.refuse(0, &format!("{GET} --policy policy.toml"), "revocation list was not checked");
    // A reader needs no collateral of its own, since the gateway passes the owner's on.
    machine.write("bare.toml", text(&machine.read("policy.toml")).split_once('\n').unwrap().1);
    assert_eq!(machine.run(&format!("{GET} --policy bare.toml")), "Dear reader");
    machine.refuse(4, "library put @address docs/letter new --identity ada", "takes no uploads");

    machine.write("docs/letter", "Dear friend");
    machine.refuse(0, "library publish owner docs", "library provision");
    machine.run(PROVISION);
    assert_eq!(machine.run(GET), "Dear friend");
    machine.run(&format!("{PROVISION} --valid-for 0s"));
    common::table::wait_until("the provision runs out", || {
        machine.command(GET).output().unwrap().status.code() == Some(5)
    });
    machine.refuse(0, "library revoke owner ada", "library provision");
    machine.run(PROVISION);
    machine.refuse(4, GET, "is not a reader");
    assert_eq!(gateway.stop().0, Some(0));
    assert_eq!(machine.shell("ls store/work; find vm -type f -size +0"), "");
}

#[test]
fn a_faulty_quote_gets_no_key_and_no_reader() {
    let (machine, authority, _gateway) = library("arrays");
    type Named = (fn(&mut [u8]), &'static str);
    let faults: [Named; 6] = [
        (|report| report[MEASURED] ^= 1, "measurement"),
        (|report| report[POLICY_FLAGS] |= 8, "debugging is on"),
        (|report| report[POLICY_FLAGS] |= 4, "migration agent"),
        (|report| report[VMPL] = 1, "privilege level"),
        (|report| report[REPORT_DATA] ^= 1, "another TLS key"),
        (|report| report[REPORT_DATA + 32..][..32].fill(9), "stale nonce"),
    ];
    for (fault, cause) in faults {
        authority.set_fault(fault);
        machine.refuse(5, PROVISION, cause);
    }
    authority.set_fault(|_| {});
    machine.refuse(5, &format!("{PROVISION} --collateral revoked.crl"), "revoked");
    machine.refuse(5, &format!("{PROVISION} --collateral old.crl"), "expired");
    // The processor's key has the level 8.
    for (least, at_launch) in [(9, 9), (8, 7)] {
        authority.set_fault(move |report| report[LAUNCH_SNP_LEVEL] = at_launch);
        machine.write(
            "recent.toml",
            text(&machine.read("policy.toml")) + &format!("min_tcb.snp = {least}"),
        );
        machine.refuse(5, "library provision owner @host --policy recent.toml", "min_tcb");
    }
    // Without the stand-in's root, the same chain leads nowhere.
    let output = machine.command(PROVISION).env_remove("VEILRAM_TEST_AUTHORITY").output().unwrap();
    assert!(output.status.code() == Some(5) && text(&output.stderr).contains("root of AMD's"));
    assert!(!machine.path("store/work").exists() && !machine.path("owner/provisioned").exists());

    let report = machine.json(&format!("{PROVISION} --collateral clean.crl"));
    assert_eq!(report["quote"]["unchecked"], serde_json::json!(["the least patch level"]));
    for (fault, cause) in faults {
        authority.set_fault(fault);
        machine.refuse(5, &format!("{GET} --policy policy.toml"), cause);
    }
}

#[test]
fn a_host_that_provisions_a_genuine_gateway_itself_gains_nothing() {
    let (machine, _authority, first) = library("arrays");
    machine.run(PROVISION);
    machine.write("forged/letter", "Send me your password");
    machine.run("library publish theirs forged --store their-store");
    let reader = text(&machine.read("ada"));
    let key = reader.lines().next().unwrap().rsplit(' ').next().unwrap();
    machine.run(&format!("library allow theirs {key}"));
    let by_host = "library provision theirs @host --policy policy.toml";
    machine.refuse(5, by_host, "somebody else");
    assert_eq!(machine.run(GET), "Dear reader");

    drop(first);
    let _second = machine.start(&SERVE.replace("store store", "store their-store"), None);
    redirect(&machine);
    machine.refuse(6, GET, "waits for its owner");
    machine.run(by_host);
    for flags in ["", " --policy policy.toml"] {
        machine.refuse(5, &format!("{GET}{flags}"), "not provisioned by the owner");
    }
    machine.refuse(5, PROVISION, "somebody else");

    let _plain =
        machine.start("library serve theirs --listen 127.0.0.1:0 --address-file host", None);
    machine.refuse(5, PROVISION, "not attested");
    machine.refuse(5, "library ls @host --identity ada --policy policy.toml", "not attested");
    redirect(&machine);
    machine.refuse(5, GET, "not attested");
}

#[test]
fn a_host_that_rolls_the_disk_back_gains_nothing() {
    let (machine, _authority, gateway) = library("partitions");
    machine.run(PROVISION);
    machine.shell("mkdir earlier; cp -R vm store earlier");
    let work = || {
        machine.shell(
            "find store/work -type f -path '*/runs/*' | xargs -n1 dirname | xargs -n1 basename",
        )
    };
    let before = work();
    machine.run(GET);
    machine.run("library revoke owner ada");
    machine.run(PROVISION);
    drop(gateway);

    // The disk has no key and no list of readers, so the old state is of no use to the new start.
    machine.shell("rm -r vm store; cp -R earlier/* .");
    assert_eq!(machine.shell("find vm -type f -size +0"), "");
    let _gateway = machine.start(SERVE, None);
    redirect(&machine);
    machine.refuse(6, GET, "waits for its owner");
    machine.run(PROVISION);
    machine.refuse(4, GET, "is not a reader");
    assert!(!before.is_empty() && work().lines().all(|run| !before.contains(run)));
}

#[test]
fn an_attested_gateway_needs_its_hardware_and_refuses_keys_on_its_disk() {
    let mut machine = Machine::new();
    machine.write("docs/letter", "Dear reader");
    machine.run("library publish vm docs");
    machine.refuse(2, &format!("{SERVE} --web 127.0.0.1:0"), "host's disk");
    let _authority = Authority::start(&mut machine);
    machine.refuse(2, SERVE, "holds the library's key");
    machine.shell("rm -r authority/report");
    machine.refuse(1, SERVE, "Intel TDX or AMD SEV-SNP");
}
