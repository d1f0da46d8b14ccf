//! Runs the manual's shell examples, page by page, with its hosts and paths moved to this machine.

mod common;

use std::path::Path;
use std::process::{Command, Stdio};

use common::table::free_ports;
use common::{Machine, text};
use veilram_testkit::Seaweed;

/// What installs or tests the product, or sets a system up. `scripts/check_install.py` and
/// `.ci/run` do the former.
const NOT_RUN: [&str; 7] =
    ["make ", "npm ", "pip ", "cargo install", "useradd ", "chown ", "systemctl "];
const MOVED: [(&str, &str); 5] = [
    ("cargo run --release --", "veilram"),
    ("/var/lib/", ""),
    ("/srv/", ""),
    ("0.0.0.0:7460", "127.0.0.1:0"),
    ("--address-file address &", "--listen 127.0.0.1:0 --address-file address &"),
];

/// Each command with its prompt, and what it is shown to print.
fn examples(page: &str) -> Vec<(String, String, Option<String>)> {
    let mut all: Vec<(String, String, Option<String>)> = Vec::new();
    for block in page.replace("\\\n", "").split("```").skip(1).step_by(2) {
        let (language, body) = block.split_once('\n').unwrap();
        for line in body.lines().filter(|line| !line.is_empty()) {
            match (language, line.split_once("$ ")) {
                ("sh", _) => all.push((String::new(), line.into(), None)),
                ("console", Some((who, line))) => {
                    all.push((who.into(), line.into(), Some(String::new())))
                }
                ("console", None) => {
                    *all.last_mut().unwrap().2.as_mut().unwrap() += &format!("{line}\n")
                }
                _ => assert!(["", "toml", "python", "js"].contains(&language), "{language}"),
            }
        }
    }
    all
}

fn shell(machine: &Machine, line: &str) -> Command {
    let (model, mut shell) = (machine.command(""), Command::new("sh"));
    let folder = Path::new(model.get_program()).parent().unwrap().display().to_string();
    for (name, value) in model.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    shell.env("PATH", folder + ":" + &std::env::var("PATH").unwrap()).args(["-ec", line]);
    shell
        .current_dir(machine.path("."))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    shell
}

/// The page's `peers.toml`, filled in with these keys.
fn write_peers(machine: &Machine, page: &str, keys: &[&str]) {
    let example = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let (entry, mut port) = (example.split("\n\n").next().unwrap(), free_ports()..);
    let filled = keys.iter().flat_map(|key| entry.lines().map(move |line| (key, line))).map(
        |(key, line)| match line.split_once(" = ") {
            Some(("public_key", _)) => format!("public_key = \"{}\"\n", key.trim()),
            Some((name, _)) => format!("{name} = \"127.0.0.1:{}\"\n", port.next().unwrap()),
            None => format!("{line}\n"),
        },
    );
    machine.write("peers.toml", filled.collect::<String>());
}

/// Returns the number of commands that it ran.
fn follow(name: &str, page: &str, seaweed: &Seaweed) -> usize {
    let (mut machine, mut services, mut apart, mut count) =
        (Machine::new(), Vec::new(), Vec::new(), 0);
    machine.1 = seaweed.environment();
    machine.write("docs/vault.md", "a page");
    machine.write("photos/one.jpg", "a photo");
    let key = |file: &str| machine.run(&format!("keygen {file}"));
    match name {
        "mpc.md" => write_peers(&machine, page, &[&key("alice.key"), &key("bob.key")]),
        "mount.md" => drop(machine.run("vault init my-vault")),
        _ => {}
    }
    for (who, line, shown) in examples(page) {
        let line = line.split(" #").next().unwrap().trim_end().to_owned();
        let mut line = MOVED.iter().fold(line, |line, (from, to)| line.replace(from, to));
        if NOT_RUN.iter().any(|start| line.starts_with(start)) {
            continue;
        }
        count += 1;
        if line.starts_with("veilram table init") && line.ends_with("--local") {
            line += &format!(" --base-port {}", free_ports());
        }
        if line.starts_with("veilram table restore") {
            machine.shell("mv veilram-table remains");
        }
        if !who.is_empty() {
            apart.push(
                shell(&machine, &line.replace("my.key", &format!("{who}.key"))).spawn().unwrap(),
            );
        } else if let Some(server) = line.strip_suffix(" &") {
            services.push(machine.start(server.strip_prefix("veilram ").unwrap(), None));
        } else {
            let output = shell(&machine, &line).output().unwrap();
            assert!(output.status.success(), "{name}: {line}: {}", text(&output.stderr));
            assert!(
                shown.is_none_or(|shown| shown == text(&output.stdout)),
                "{name}: {line}: {output:?}"
            );
            if line == "veilram keygen server.key" {
                write_peers(&machine, page, &[&text(&output.stdout), &key("b.key"), &key("c.key")]);
            }
        }
    }
    for party in apart {
        let output = party.wait_with_output().unwrap();
        assert!(output.status.success(), "{name}: {output:?}");
    }
    count
}

#[test]
fn every_shell_example_runs_and_prints_what_it_shows() {
    let Some(seaweed) = Seaweed::start().filter(|_| common::service::can_mount()) else { return };
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let docs = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.chain(["README.md", "clients/js/README.md"].map(|name| root.join(name)));
    let counts =
        pages.filter(|path| path.extension().is_some_and(|kind| kind == "md")).map(|path| {
            follow(
                path.file_name().unwrap().to_str().unwrap(),
                &std::fs::read_to_string(&path).unwrap(),
                &seaweed,
            )
        });
    assert!(counts.sum::<usize>() > 30);
}
