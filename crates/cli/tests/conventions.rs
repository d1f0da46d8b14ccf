//! What holds for every command: failures in JSON, logs without secrets, and help for shells and `man`.

mod common;

use std::io::Write;

use common::table::{Trio, free_ports, wait_until};
use common::{Machine, text};
use serde_json::Value;

/// Lists the words of every command, by its help.
fn commands(machine: &Machine, words: &str) -> Vec<String> {
    let help = machine.run(format!("{words} --help").trim());
    let Some((_, list)) = help.split_once("\nCommands:\n") else {
        return vec![words.trim().into()];
    };
    let lines =
        list.lines().take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let names =
        lines.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    names.flat_map(|name| commands(machine, format!("{words} {name}").trim())).collect()
}

#[track_caller]
fn failure(machine: &Machine, line: &str) -> Value {
    let output = machine.command(&format!("{line} --json")).output().unwrap();
    let json: Value = serde_json::from_slice(&output.stdout).expect(line);
    let error = &json["error"];
    assert!(error["exit"] == output.status.code().unwrap() && error["exit"] != 0, "{line}: {json}");
    assert!(
        error["kind"].is_string() && error["message"].as_str().unwrap().len() > 5,
        "{line}: {json}"
    );
    json
}

#[test]
fn every_failure_of_every_command_is_one_object() {
    let machine = Machine::new();
    let all = commands(&machine, "");
    assert!(all.len() > 60 && all.contains(&"table export".into()), "{all:?}");
    for command in all {
        assert_eq!(
            failure(&machine, &format!("{command} --no-such-flag"))["error"]["kind"],
            "invalid_input"
        );
        for count in 1..=3 {
            failure(&machine, &(command.clone() + &" /dev/null/x".repeat(count)));
        }
    }
}

#[test]
fn a_failure_shares_its_object_with_the_result() {
    let (trio, line) = (Trio::new(9, 9), "table status s0");
    let machine = &trio.machine;
    assert_eq!(failure(machine, line)["serving"], false);
    assert_eq!(
        failure(machine, "table get client k --timeout 50ms")["error"]["kind"],
        "unreachable"
    );
    machine.write("docs/a", "1");
    machine.run("vault backup --create vault docs");
    machine.write("docs/b", "2");
    assert_eq!(failure(machine, "vault diff vault docs")["added"][0], "b");
    assert_eq!(failure(machine, "vault get vault absent")["error"]["kind"], "not_found");
    assert!(failure(machine, "audit sqrt --leaky").as_object().unwrap().len() > 1);
    machine.write("wrong", "wrong");
    machine.shell("mkdir files");
    assert_eq!(
        failure(machine, "vault mount vault files --daemon --password-file wrong")["error"]["exit"],
        4
    );
}

fn fetch(machine: &Machine, port: u16, path: &str) -> String {
    machine.shell(&format!(
        "curl --silent --noproxy '*' --write-out ' %{{http_code}}' http://127.0.0.1:{port}{path}"
    ))
}

#[test]
fn no_log_holds_a_name_a_key_a_value_or_a_position() {
    let mut trio = Trio::new(9, 64);
    trio.flags = "-vv".into();
    trio.start_all();
    let (machine, port) = (&trio.machine, free_ports());
    machine.write("docs/secret-name", "secret-value");
    machine.write(
        "rows",
        "name,amount\nsecret-key,918273645\n".to_owned() + &"other,1\n".repeat(4500),
    );
    machine.write("one", "name,amount\nsecret-key,secret-value\n");
    machine.write("picks", "4321\n0\n");
    machine.write("edges", "from,to\nsecret-a,secret-b\n");
    let key = machine.run("keygen reader");
    let mut logs = String::new();
    let mut run = |code, line: &str| {
        let messages = text(&machine.expect(code, &format!("{line} -vv")).stderr);
        assert!(messages.contains("the command has ended"), "{line}");
        // The other lines are the messages that the user gets without a log too.
        logs.extend(messages.lines().filter(|line| line.contains(" veilram_")));
    };
    run(0, "library publish gateway docs");
    run(
        0,
        &format!(
            "library allow gateway {} --name secret-reader --write --folder secret-folder",
            key.trim()
        ),
    );
    let serve = |what, port| {
        machine.start(&format!("{what} --listen 127.0.0.1:0 --metrics 127.0.0.1:{port} -vv"), None)
    };
    let servers = [
        serve("vault serve store --address-file vault", port),
        serve("library serve gateway --address-file library", port + 1),
    ];
    for (code, line) in [
        (0, "vault put --create @vault docs secret-folder"),
        (0, "vault backup @vault docs secret-backup"),
        (0, "vault get @vault secret-folder/secret-name -"),
        (0, "vault mv @vault secret-folder secret-other"),
        (3, "vault rm @vault secret-absent"),
        (0, "library put @library docs/secret-name secret-folder/ --identity reader"),
        (0, "library get @library secret-folder/secret-name - --identity reader"),
        (4, "library put @library docs/secret-name --identity reader"),
        (4, "library ls @library --identity key0"),
        (0, "table load client one"),
        (0, "table put client secret-key secret-value"),
        (2, "table add client secret-key 918273645"),
        (0, "table get client secret-key"),
        (0, "mpc sum --local --table rows --column amount --picks picks --min-picks 1"),
        (0, "mpc bfs --local --edges edges --from secret-a"),
    ] {
        run(code, line);
    }

    for (file, port) in [("vault", port), ("library", port + 1)] {
        let address = text(&machine.read(file));
        let host = address.split(['/', '@']).find(|part| part.starts_with("127.")).unwrap();
        std::net::TcpStream::connect(host)
            .unwrap()
            .write_all(b"GET /secret-path HTTP/1.1\r\n\r\n")
            .unwrap();
        let has_none = |name: &str| {
            fetch(machine, port, "/metrics").contains(&format!("\nveilram_{file}_{name} 0\n"))
        };
        wait_until("the failure was counted", || {
            !has_none("failed_connections_total") && has_none("open_connections")
        });
        assert!(!has_none("store_read_bytes_total") && !has_none("serving"));
        assert_eq!(fetch(machine, port, "/healthz"), r#"{"status":"serving"} 200"#);
        assert!(fetch(machine, port, "/other").ends_with(r#""code":"no_route"} 404"#));
    }
    machine.shell("mv store gone; touch store");
    assert!(fetch(machine, port, "/healthz").ends_with(r#""code":"not_serving"} 503"#));
    for server in servers {
        let (_, log) = server.stop();
        assert!(
            log.lines().any(|line| line.contains("a connection has failed: received corrupt")),
            "{log}"
        );
        logs += &log;
    }
    logs.extend((0..3).map(|me| trio.log(me)));
    assert!(logs.contains("a batch is durable") && logs.contains("a fetch has begun"));
    for secret in ["secret", "918273645", "pässword", &key[8..40], &trio.token("client", 0)] {
        assert!(!logs.contains(secret), "{secret}: {logs}");
    }
    assert!(!logs.split(|c: char| !c.is_ascii_digit() && c != '.').any(|number| number == "4321"));
}

#[test]
fn a_shell_completes_the_commands_and_each_has_a_man_page() {
    let machine = Machine::new();
    machine.write("script", machine.run("completions bash"));
    let complete = "source ./script; COMP_WORDS=(veilram table exp); COMP_CWORD=2; _veilram veilram exp table; echo $COMPREPLY";
    assert_eq!(machine.shell(&format!("bash -c '{complete}'")), "export\n");
    machine.run("man pages");
    for command in commands(&machine, "") {
        assert!(
            text(&machine.read(format!("pages/veilram-{}.1", command.replace(' ', "-"))))
                .contains(".SH SYNOPSIS")
        );
    }
}
