//! Files as released versions stored them. Never regenerate these: add a new one instead.

mod common;

use std::path::Path;

use common::Machine;

/// It was used so often that it has runs and a page of history. The head in its state folder is
/// from a few commands before its end, so that only that page can prove it.
#[test]
fn version_2_opens_with_its_password_its_head_and_its_recovery_file() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/history-2");
    let machine = Machine::new();
    ["vault", "state", "recovery"]
        .into_iter()
        .for_each(|name| machine.copy(sample.join(name), name));
    machine.run("vault check vault");
    machine.run("vault get vault tree");
    let tree = machine.snapshot("tree");
    let found = |name: &str| tree[Path::new(name)].clone();
    assert_eq!(tree.len(), 11);
    assert_eq!(found("small"), (0o100_640, 1_700_000_000, 500_000_000, b"hello".to_vec()));
    assert_eq!(found("large").3, b"0123456789".repeat(250));
    assert_eq!(found("link").3, b"small");
    assert!(found(&format!("long/{}", "e".repeat(255))).3.is_empty());

    machine.write("new", "new password");
    machine.run("vault passwd vault --recovery-file recovery --new-password-file new");
    assert_eq!(machine.run("vault ls vault --password-file new"), "tree\n");
}

/// A mount made it through a server, and was killed with a file open that had no name.
#[test]
fn version_2_opens_with_all_that_a_mount_adds() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/version-2");
    let machine = Machine::new();
    machine.copy(sample, "vault");
    assert_eq!(machine.json("vault info vault")["capacity"], 5 << 20);
    machine.run("vault get vault / tree");
    machine.shell("test -p tree/pipe");
    let tree = machine.snapshot("tree");
    let found = |name: &str| tree[Path::new(name)].clone();
    assert_eq!(found("folder/small"), (0o100_640, 1_700_000_000, 500_000_000, b"hello".to_vec()));
    assert_eq!(found("linked"), found("folder/small"));
    assert_eq!(found("sparse").3, [&[0; 9000][..], b"far"].concat());
    for name in ["folder -r", "linked", "sparse", "pipe"] {
        machine.run(&format!("vault rm vault {name}"));
    }
    assert_eq!(machine.json("vault info vault")["used"], 2 * 1024);
}

/// A put has packed `small`. Then `home` was backed up twice, with a put into it in between.
#[test]
fn snapshots_and_packs_of_version_1_open() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/snapshots-1");
    let machine = Machine::new();
    machine.copy(sample, "vault");
    let listed = machine.json("vault snapshots vault");
    let ids = listed["snapshots"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap());
    let ids: Vec<_> = ids.collect();
    let read = |name, id| machine.run(&format!("vault get vault home/{name} - --snapshot {id}"));
    assert_eq!(
        [read("note", ids[0]), read("other", ids[1]), read("note", ids[2])],
        ["first", "other", "second"]
    );
    machine.run(&format!("vault forget vault {} {}", ids[0], ids[1]));
    machine.run("vault get vault / tree");
    assert_eq!(machine.read("tree/small/7"), b"7\n");
    assert_eq!(machine.read("tree/home/sparse"), [&[0; 9000][..], b"far"].concat());
    let kept = "cd tree/home; test note -ef linked; getfattr --only-values -n user.colour sparse";
    assert_eq!(machine.shell(kept), "blue");
}

/// Its files are a bucket's objects, so its log lies in pieces.
#[test]
fn a_bucket_of_version_2_opens_and_takes_more() {
    let Some(seaweed) = veilram_testkit::Seaweed::start() else { return };
    let mut machine = Machine::new();
    machine.1 = seaweed.environment();
    machine.copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/bucket-2"), "objects");
    let (variables, patience) = (machine.1.iter().cloned().collect(), common::table::PATIENCE);
    let bucket = veilram_s3::BucketStore::new("s3://tests/vault", variables, patience).unwrap();
    for (name, (.., content)) in machine.snapshot("objects") {
        if machine.path("objects").join(&name).is_file() {
            veilram_store::BlobStore::put(&bucket, name.to_str().unwrap(), &content).unwrap();
        }
    }
    machine.run("vault check s3://tests/vault");
    machine.run("vault mkdir s3://tests/vault new");
    machine.run("vault get s3://tests/vault / tree");
    assert_eq!(machine.snapshot("tree").len(), 4);
    assert_eq!(machine.read("tree/small"), b"hello");
    assert_eq!(machine.read("tree/large"), b"0123456789".repeat(250));
}

/// Copies a table's sample to the folder `table`, and moves it to free ports. Returns the sample.
fn copy_table(machine: &Machine, name: &str) -> std::path::PathBuf {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples").join(name);
    let first_port = common::table::free_ports();
    machine.copy(&sample, "table");
    for (name, (.., content)) in machine.snapshot("table") {
        if name.ends_with("peers.toml") || name.ends_with("client.toml") {
            let moved = |text: String, at| {
                text.replace(&format!(":740{at}\""), &format!(":{}\"", first_port + at))
            };
            machine
                .write(Path::new("table").join(name), (0..6).fold(common::text(&content), moved));
        }
    }
    sample
}

/// A load made its snapshot. A conditional put, two adds and a delete are in the batches behind it.
#[test]
fn table_version_2_keeps_its_keys_and_its_sums() {
    let machine = Machine::new();
    copy_table(&machine, "table-2");
    let mut servers = machine.command("table serve table").spawn().unwrap();
    let output = machine.command("table export table/client.toml -").output();
    servers.kill().and_then(|()| servers.wait()).unwrap();
    let exported = common::text(&output.unwrap().stdout);
    let mut lines: Vec<_> = exported.lines().collect();
    lines.sort_unstable();
    let row = r#"{"key":"a","value":"{\"key\":\"a\",\"n\":\"1\"}"}"#;
    assert_eq!(lines, [row, r#"{"key":"c","value":"ünï"}"#, r#"{"key":"hits","value":"42"}"#]);
}

/// A load made its snapshot, and a put and a delete are in the batches behind it.
#[test]
fn table_version_1_is_served_to_its_clients() {
    let machine = Machine::new();
    let sample = copy_table(&machine, "table-1");
    for is_wiped in [false, true] {
        // The third server then has its clients' tokens from the others' sealed copies alone.
        if is_wiped {
            std::fs::remove_dir_all(machine.path("table/server-2")).unwrap();
            machine.run("table restore table/server-2 --peers table/peers.toml --identity table/server-2.key");
            for me in 0..2 {
                let copy = format!("server-{me}/tokens-of-2");
                machine.write(
                    Path::new("table").join(&copy),
                    std::fs::read(sample.join(&copy)).unwrap(),
                );
            }
        }
        let mut servers = machine.command("table serve table").spawn().unwrap();
        let output = machine.command("table get table/client.toml a b c --json").output();
        servers.kill().and_then(|()| servers.wait()).unwrap();
        let values = serde_json::from_slice::<serde_json::Value>(&output.unwrap().stdout).unwrap();
        assert_eq!(values["values"], serde_json::json!([r#"{"key":"a","n":"1"}"#, null, "ünï"]));
    }
}

#[test]
fn addresses_of_version_1_are_read() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/addresses-1");
    let text = |name| std::fs::read_to_string(sample.join(name)).unwrap();
    let vault = veilram_remote::Address::read(&sample.join("vault")).unwrap();
    assert_eq!(
        (&vault.host[..], &vault.to_text()[..]),
        ("vault.example:7450", text("vault").trim())
    );
    let library: veilram_library::Address = text("library").parse().unwrap();
    assert_eq!(
        (&library.host[..], &library.to_string()[..]),
        ("library.example:7470", text("library").trim())
    );
}
