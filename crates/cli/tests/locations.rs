//! Locations that are mistyped, and buckets that are not there.

mod common;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use common::Machine;

#[test]
fn what_is_nearly_a_url_makes_no_folder() {
    let machine = Machine::new();
    machine.write("docs/a", "text");
    for location in ["s3:/bucket", "s3:bucket", "sftp:host"] {
        for line in [
            format!("vault init {location}"),
            format!("vault put {location} docs --create"),
            format!("vault serve {location} --listen 127.0.0.1:0 --address-file address"),
            format!("library publish gateway docs --store {location}"),
        ] {
            machine.refuse(2, &line, "put ./ in front");
        }
    }
    let names =
        std::fs::read_dir(machine.path(".")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name != "state").collect::<Vec<_>>(), ["docs"]);

    machine.run("vault init ./s3:x --capacity 8MiB");
    assert!(machine.path("s3:x/root").exists());
    // The store of this gateway lies in its folder, whose name is no location.
    machine.run("library publish gate:way docs");
}

/// Answers every request as Amazon does when the bucket is missing.
fn server_without_buckets() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let lines = BufReader::new(&socket).lines().map_while(Result::ok);
            lines.take_while(|line| !line.is_empty()).for_each(drop);
            let body = "<Error><Code>NoSuchBucket</Code></Error>";
            let head = format!("content-length: {}\r\nconnection: close", body.len());
            let _ = write!(socket, "HTTP/1.1 404 Not Found\r\n{head}\r\n\r\n{body}");
        }
    });
    url
}

#[test]
fn a_missing_bucket_is_named() {
    let mut machine = Machine::new();
    let keys = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name.into(), "x".into()));
    machine.1.extend(keys);
    machine.1.push(("AWS_ENDPOINT_URL".into(), server_without_buckets()));
    let cause = "the bucket of s3://absent/v does not exist";
    machine.refuse(3, "vault ls s3://absent/v", cause);
    machine.refuse(3, "vault init s3://absent/v --capacity 8MiB", cause);
    let _server = machine.serve("s3://absent/v");
    machine.refuse(1, "vault init @address --capacity 8MiB", cause);
}
