//! What counts as a folder, and finding a vault again after the process or the server has moved.

use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use veilram_crypto::Entropy;
use veilram_error::ErrorKind;
use veilram_remote::{Address, ConnectOptions, Location, Server};
use veilram_store::{BlobStore, MemoryStore};
use veilram_tls::Identity;

const PATIENT: Duration = Duration::from_secs(60);

#[test]
fn what_is_nearly_a_url_is_refused_without_showing_its_secrets() {
    for text in [
        "",
        " ",
        "@",
        "s3:/bucket",
        "s3:bucket",
        "s3:",
        "S3://bucket",
        "s3//bucket",
        "s3;//bucket",
        "s3:\\\\bucket",
        "s3：//bucket",
        "s3:///bucket",
        "s3://id:hidden@bucket",
        " s3://bucket",
        "\u{feff}s3:/bucket",
        "\"s3:/bucket\"",
        "'s3://bucket'",
        "“s3:bucket”",
        "gs://bucket",
        "https://user:hidden@host/bucket",
        "https:/host",
        "sftp:host",
        "user@host:vault",
        "arn:aws:s3:::bucket",
        "veilram:/host:1/key/hidden",
        "VEILRAM://host:1/key/hidden",
        "\"veilram://host:1/key/hidden\"",
        "@veilram://host:1/key/hidden",
        "veilram+library://host:1/key",
        "10.0.0.12:7460/key/hidden",
        "[::1]:7460/key/hidden",
        " @address",
        "'@address'",
    ] {
        let error = Location::parse(text.as_ref()).err().unwrap_or_else(|| panic!("{text:?}"));
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{text:?}");
        assert!(!error.to_string().contains("hidden"), "{error}");
    }
}

#[test]
fn folders_may_have_odd_names() {
    for text in [
        "s3",
        "s3/x",
        "./s3:x",
        "/s3:/x",
        "a/b:c",
        "a//b",
        "./@x",
        "2030-01-31T10:30",
        "Vault 2: new",
    ] {
        let location = Location::parse(text.as_ref()).unwrap();
        assert!(location.folder().is_some_and(Path::is_absolute), "{text}");
    }
}

/// One test, since the working folder belongs to the whole process.
#[test]
fn a_location_outlasts_a_change_of_folder_and_a_restart_of_its_server() {
    let top = tempfile::tempdir().unwrap();
    let options = ConnectOptions::new(PATIENT);
    let identity = Identity::generate(&Entropy::seeded(1)).unwrap();
    let announce = |host: String| {
        std::fs::write(top.path().join("address"), Address::of(&identity, host).to_text()).unwrap();
    };
    let stopping = TcpListener::bind("127.0.0.1:0").unwrap();
    announce(stopping.local_addr().unwrap().to_string());
    std::fs::create_dir(top.path().join("elsewhere")).unwrap();
    std::env::set_current_dir(&top).unwrap();
    let [folder, served] =
        ["vault", "@address"].map(|text| Location::parse(text.as_ref()).unwrap());
    std::env::set_current_dir("elsewhere").unwrap();

    folder.store(&options, true).unwrap().put("a", b"1").unwrap();
    assert!(top.path().join("vault/a").exists() && !Path::new("vault").exists());

    // The client's very first connection is hung up on, and the server returns on another port.
    let client = std::thread::spawn(move || served.server(&options, false).unwrap().root());
    let first_connection = stopping.accept().unwrap();
    let store = Arc::new(MemoryStore::default());
    store.put("root", b"the header").unwrap();
    let server = Server::bind(store, identity.clone(), "127.0.0.1:0", PATIENT).unwrap();
    announce(server.socket_address().unwrap().to_string());
    let stopper = server.stopper().unwrap();
    std::thread::spawn(|| server.run());
    drop((first_connection, stopping));
    assert_eq!(client.join().unwrap().unwrap(), b"the header");
    stopper.stop();
    // Other tests need a working folder that exists.
    std::env::set_current_dir("/").unwrap();
}
