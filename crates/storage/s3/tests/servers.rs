//! Servers that stall, throttle, fail, or are odd in the ways that real ones are.

mod common;

use std::io::{BufReader, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use common::*;
use veilram_error::ErrorKind;
use veilram_store::{BlobStore, LogStore};
use veilram_testkit::store::read;

fn swaps_work(store: &dyn BlobStore) {
    assert!(store.swap("root", None, b"1").unwrap());
    assert!(store.swap("root", Some(b"1"), b"2").unwrap());
    assert!(!store.swap("root", Some(b"1"), b"3").unwrap());
    assert_eq!(store.get("root", 9).unwrap().unwrap(), b"2");
}

#[test]
fn failures_that_pass_are_retried() {
    let statuses = [0, 408, 409, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524];
    let mock = Mock::start(move |number, request, objects| match number % 2 {
        0 => Reply::new(statuses[number / 2], "<html>Try later</html>"),
        _ => objects.answer(request),
    });
    let store = mock.store(PATIENT);
    statuses.iter().for_each(|_| store.put("a", b"1").unwrap());
    assert_eq!(mock.count(), 2 * statuses.len());
}

#[test]
fn a_throttled_root_is_waited_out() {
    let is_throttled = AtomicBool::new(false);
    let mock = Mock::start(move |_, request, objects| {
        let is_root_write = request.method == "PUT" && request.target.ends_with("/root");
        match is_root_write && !is_throttled.fetch_xor(true, SeqCst) {
            true => Reply::error(429, "TooManyRequests", "").with("retry-after", 1),
            false => objects.answer(request),
        }
    });
    swaps_work(&mock.store(PATIENT));
}

#[test]
fn errors_go_by_status_and_code_and_not_by_wording() {
    let misleading = "SlowDown NoSuchBucket QuotaExceeded status code: 503";
    for (status, code, kind, cause) in [
        (400, "InvalidArgument", ErrorKind::Other, "InvalidArgument"),
        (403, "AccessDenied", ErrorKind::Unauthorized, "refuses these credentials"),
        (400, "ExpiredToken", ErrorKind::Unauthorized, "have expired"),
        (403, "QuotaExceeded", ErrorKind::Full, "is full"),
        (403, "RequestTimeTooSkewed", ErrorKind::Other, "clock"),
        (403, "InvalidObjectState", ErrorKind::Other, "archive class"),
        (404, "NoSuchBucket", ErrorKind::NotFound, "bucket of s3://bucket/v does not exist"),
        (404, "", ErrorKind::Other, "check AWS_ENDPOINT_URL"),
    ] {
        let mock = Mock::start(move |_, _, _| Reply::error(status, code, misleading));
        let store = mock.store(PATIENT);
        assert_fails(store.get("SlowDown", 9), kind, cause);
        assert_fails(store.size("a"), kind, cause);
        assert_fails(store.put("a", b""), kind, cause);
        assert!(mock.count() <= 8, "{code} was retried");
    }
}

#[test]
fn a_bare_404_is_not_taken_for_a_missing_object() {
    let store = Mock::start(|_, _, _| Reply::new(404, "")).store(PATIENT);
    assert_fails(read(&store, "a", 0, 1), ErrorKind::Other, "check AWS_ENDPOINT_URL");
}

#[test]
fn a_bucket_that_goes_away_is_not_taken_for_a_missing_object() {
    let store = Mock::start(|number, request, objects| match number {
        1 => objects.answer(request),
        _ => Reply::error(404, "NoSuchBucket", ""),
    })
    .store(PATIENT);
    assert_fails(read(&store, "a", 0, 1), ErrorKind::Other, "does not exist");
    store.put("a", b"1").unwrap();
    assert_fails(store.get("a", 1), ErrorKind::Other, "does not exist any more");
    assert_fails(store.tail("log/0", 0, 1), ErrorKind::Other, "does not exist any more");
    assert_fails(store.list("runs"), ErrorKind::Other, "does not exist any more");
}

#[test]
fn the_right_region_is_named_and_no_redirect_is_followed() {
    let elsewhere = Mock::plain();
    let target = elsewhere.url.clone();
    let moved = Mock::start(move |_, _, _| {
        let reply = Reply::error(301, "PermanentRedirect", "");
        reply.with("x-amz-bucket-region", "eu-west-1").with("location", &target)
    });
    let malformed = Mock::start(|_, _, _| {
        let fields = "<Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region>";
        Reply::new(400, format!("<Error>{fields}</Error>"))
    });
    for mock in [moved, malformed] {
        let outcome = mock.store(PATIENT).get("root", 9);
        assert_fails(outcome, ErrorKind::InvalidInput, "AWS_REGION=eu-west-1");
    }
    assert_eq!(elsewhere.count(), 0);
}

#[test]
fn a_stalled_request_is_sent_again() {
    // The first write and the first read are never answered.
    let mock = Mock::start(|number, request, objects| {
        if [0, 2].contains(&number) {
            std::thread::sleep(10 * PATIENT);
        }
        objects.answer(request)
    });
    let store = mock.store(Duration::from_secs(6));
    store.put("a", b"12").unwrap();
    assert_eq!(read(&store, "a", 1, 1).unwrap(), b"2");
}

#[test]
fn silence_and_broken_connections_are_named() {
    let silent = Mock::start(|_, _, _| {
        std::thread::sleep(10 * PATIENT);
        Reply::new(0, "")
    });
    let short = Duration::from_millis(300);
    let cause = format!("{} was silent", silent.url);
    assert_fails(silent.store(short).get("a", 1), ErrorKind::Unreachable, &cause);
    let rude = Mock::start(|_, _, _| Reply::new(0, "")).store(Duration::from_secs(3));
    assert_fails(rude.get("a", 1), ErrorKind::Unreachable, "connection closed");
}

#[test]
fn an_upload_that_moves_may_take_longer_than_the_timeout() {
    const STEP: usize = 256 << 10;
    const STEPS: usize = 160;
    let url = listen(|socket| {
        let mut stream = BufReader::new(socket);
        Request::read_head(&mut stream)?;
        for _ in 0..STEPS {
            stream.read_exact(&mut vec![0; STEP])?;
            std::thread::sleep(Duration::from_millis(40));
        }
        stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
    });
    store_at(&url, Duration::from_secs(4)).put("a", &vec![7; STEP * STEPS]).unwrap();
}

/// Changes the ETags that go out, and the `If-Match` that comes in.
fn with_tags(outgoing: fn(&str) -> Option<String>, incoming: fn(&str) -> Option<String>) -> Mock {
    Mock::start(move |_, request, objects| {
        let mut request = request.clone();
        let condition = request.headers.remove("if-match").and_then(|tag| incoming(&tag));
        request.headers.extend(condition.map(|tag| ("if-match".into(), tag)));
        let mut reply = objects.answer(&request);
        let tag = reply.headers.remove("etag").and_then(|tag| outgoing(&tag));
        reply.headers.extend(tag.map(|tag| ("etag", tag)));
        reply
    })
}

#[test]
fn odd_etags_work_or_are_refused_by_name() {
    let same = |tag: &str| Some(tag.to_owned());
    for mock in [
        with_tags(|tag| Some(format!("W/{tag}")), same),
        with_tags(|tag| Some(tag.replace('"', "")), same),
        with_tags(same, |tag| Some(format!("\"{tag}\""))),
    ] {
        swaps_work(&mock.store(PATIENT));
    }
    for (mock, cause) in [
        (with_tags(|_| None, same), "sends no ETag"),
        (with_tags(same, |_| Some("never".into())), "does not accept its own ETag"),
        // It fails a quoted tag, and passes over one that it cannot parse.
        (with_tags(same, |tag| tag.contains('"').then(|| "never".into())), "ignores conditional"),
    ] {
        let store = mock.store(PATIENT);
        assert_fails(store.swap("root", None, b"1"), ErrorKind::Other, cause);
        assert_eq!(store.get("root", 9).unwrap(), None);
    }
}

#[test]
fn a_swap_that_fails_without_a_rival_is_an_error() {
    let mock = Mock::start(|_, request, objects| {
        match request.target.ends_with("/root") && request.headers.contains_key("if-match") {
            true => Reply::error(412, "PreconditionFailed", ""),
            false => objects.answer(request),
        }
    });
    let store = mock.store(PATIENT);
    assert!(store.swap("root", None, b"1").unwrap());
    assert_fails(store.swap("root", Some(b"1"), b"2"), ErrorKind::Other, "its own ETag");
}

#[test]
fn a_server_that_loses_the_answer_to_every_write_passes_the_test() {
    let mock = Mock::start(|_, request, objects| match objects.answer(request) {
        reply if request.method == "PUT" && reply.status == 200 => Reply::new(0, ""),
        reply => reply,
    });
    let store = mock.store(PATIENT);
    store.swap("root", None, b"1").unwrap();
    store.swap("root", Some(b"1"), b"2").unwrap();
    assert_eq!(store.get("root", 9).unwrap().unwrap(), b"2");
}

#[test]
fn odd_answers_work_or_are_errors_but_no_tampering() {
    let chunked = Mock::start(|_, _, _| {
        Reply::new(200, "2\r\nab\r\n1\r\nc\r\n0\r\n\r\n").with("transfer-encoding", "chunked")
    });
    assert_eq!(chunked.store(PATIENT).get("a", 9).unwrap().unwrap(), b"abc");

    let deleting = Mock::start(|number, request, objects| {
        let entry = |code| format!("<Error><Key>other</Key><Code>{code}</Code></Error>");
        let result =
            |code| Reply::new(200, format!("<DeleteResult>{}</DeleteResult>", entry(code)));
        match number {
            2 => result("SlowDown"),
            3 => result("NoSuchKey"),
            6 => result("AccessDenied"),
            _ => objects.answer(request),
        }
    });
    let store = deleting.store(PATIENT);
    store.delete("a").unwrap();
    assert_fails(store.delete("a"), ErrorKind::Other, "AccessDenied");
}

#[test]
fn listings_have_a_limit() {
    let endless = Mock::start(|number, _, _| {
        let token = format!("<NextContinuationToken>{number}</NextContinuationToken>");
        Reply::new(200, format!("<ListBucketResult>{token}</ListBucketResult>"))
    });
    assert_fails(endless.store(PATIENT).list("runs"), ErrorKind::Other, "256 pages");
    let huge = Mock::start(|_, _, _| Reply::new(200, vec![b' '; 17 << 20]));
    assert_fails(huge.store(PATIENT).list("runs"), ErrorKind::Other, "16 MiB");
}

#[test]
fn a_listing_cannot_make_it_delete_outside_the_prefix() {
    let mock = Mock::start(|_, request, objects| match request.target.contains("list-type") {
        true => {
            let time = "<LastModified>2020-01-01T00:00:00Z</LastModified>";
            let entry = format!("<Contents><Key>photos/cat</Key><Size>1</Size>{time}</Contents>");
            Reply::new(200, format!("<ListBucketResult>{entry}</ListBucketResult>"))
        }
        false => objects.answer(request),
    });
    mock.store(PATIENT).delete("runs/1").unwrap();
    let deletion = String::from_utf8(mock.last().body).unwrap();
    assert!(deletion.contains("v/runs/1") && !deletion.contains("photos"), "{deletion}");
}

#[test]
fn the_ca_bundle_is_trusted_and_a_bad_certificate_is_named() {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = made.signing_key.serialize_der().try_into().unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider);
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key).unwrap());
    let url = listen(move |socket| {
        let connection = rustls::ServerConnection::new(config.clone()).unwrap();
        converse(rustls::StreamOwned::new(connection, socket), |_| Reply::new(200, "content"))
    });
    let url = url.replace("http:", "https:");
    let message =
        assert_fails(store_at(&url, PATIENT).get("a", 9), ErrorKind::Other, "certificate");
    assert!(message.contains("AWS_CA_BUNDLE"), "{message}");

    let bundle = tempfile::NamedTempFile::new().unwrap();
    let path = bundle.path().to_str().unwrap();
    let variables = [KEYS[0], KEYS[1], ("AWS_ENDPOINT_URL", &url), ("AWS_CA_BUNDLE", path)];
    assert_fails(open(&variables, PATIENT), ErrorKind::InvalidInput, "no certificates");
    std::fs::write(path, made.cert.pem()).unwrap();
    assert_eq!(open(&variables, PATIENT).unwrap().get("a", 9).unwrap().unwrap(), b"content");
}
