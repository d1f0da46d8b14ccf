//! Every leak that can be planted makes its audit fail, and the page says which claim broke.

mod common;

use common::*;

fn catches(scheme: &str, leaks: &[(&str, &str)]) {
    let machine = Machine::new();
    let names: Vec<_> = leaks.iter().map(|(name, _)| *name).collect();
    let all = format!("the leaks of {scheme} are {}\n", names.join(", "));
    machine.refuse(2, &format!("audit {scheme} --leaky=other"), &all);
    for (name, claim) in leaks {
        machine.refuse(5, &format!("audit {scheme} --leaky={name} --html page"), "found a leak");
        let page = text(&machine.read("page"));
        let (top, _) = page.split_once("Who is watching").unwrap();
        assert!(top.contains("<h1>The audit found a leak") && top.contains("<svg"), "{name}");
        assert!(top.contains(claim), "{name}: {top}");
    }
}

const ONE_BYTE: &str = "no byte that it sees";
const TWO_BYTES: &str = "no two bytes together";

#[test]
fn vault() {
    let leaks = [
        ("repeated-dummy", "no slot is probed twice"),
        ("repeated-nonce", "no ciphertext is stored twice"),
        ("waiting-elsewhere", "a block that was used lately"),
        ("label-probed-twice", "two accesses to one block are unlinked"),
        ("skipped-stale", "an eviction reads all slots"),
        ("unpadded-files", "Seen in: files"),
        ("unpadded-mount", "Seen in: a mount"),
        ("skipped-turns", "the same requests as an idle one"),
        ("uneven-turns", "at the same times as an idle one"),
    ];
    catches("vault", &leaks);
}

#[test]
fn in_the_library() {
    let leaks = [
        ("same-order", "unrelated to those before the refresh"),
        ("waiting-elsewhere", "does not go where evictions were lately"),
        ("answered-from-cache", "takes as long"),
        ("joined-read", "a probe of its own"),
    ];
    catches("library", &leaks);
}

#[test]
fn library() {
    let leaks = [
        ("same-order", "unrelated"),
        ("waiting-elsewhere", "a block that was used lately"),
        ("answered-from-cache", "its read takes as long"),
        ("joined-read", "it makes a probe of its own"),
    ];
    catches("library", &leaks);
}

#[test]
fn giga() {
    let leaks = [
        ("same-noise", "tags of queries never repeat"),
        ("opened-secret", ONE_BYTE),
        ("known-mask", ONE_BYTE),
        ("known-order", ONE_BYTE),
        ("rare-message", ONE_BYTE),
        ("lane-message", ONE_BYTE),
    ];
    catches("giga", &leaks);
}

#[test]
fn dpf() {
    catches(
        "dpf",
        &[("same-seed", ONE_BYTE), ("known-mask", ONE_BYTE), ("opened-secret", TWO_BYTES)],
    );
}

#[test]
fn sqrt() {
    catches("sqrt", &[("same-order", ONE_BYTE), ("known-order", ONE_BYTE)]);
}

#[test]
fn circuit() {
    let leaks = [
        ("same-leaf", "leaves"),
        ("predictable-leaf", "the steps between leaves"),
        ("opened-secret", TWO_BYTES),
    ];
    catches("circuit", &leaks);
}

#[test]
fn socs() {
    catches("socs", &[("same-order", ONE_BYTE)]);
}

#[test]
fn frames() {
    let leaks = [
        ("unshuffled-reveal", ONE_BYTE),
        ("known-order", ONE_BYTE),
        ("tied-keys", "successive rows"),
        // The seed decides whether one byte or a pair shows this first.
        ("known-mask", "This does not hold: no "),
    ];
    catches("frames", &leaks);
    Machine::new().run("audit frames");
}
