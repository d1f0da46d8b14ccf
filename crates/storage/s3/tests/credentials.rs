//! Where credentials and settings come from, as the requests to a server on loopback show.

mod common;

use std::fs;
use std::time::{Duration, Instant};

use common::*;
use veilram_error::{ErrorKind, Result};
use veilram_s3::BucketStore;
use veilram_store::BlobStore;

/// A home folder, a bucket, and a stand-in for the instance's metadata address.
struct Home {
    folder: tempfile::TempDir,
    bucket: Mock,
    metadata: Mock,
}

fn role(id: &str) -> Reply {
    let rest = r#""SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z""#;
    Reply::new(200, format!(r#"{{"AccessKeyId": "{id}", {rest}}}"#))
}

impl Home {
    fn new(bucket: Mock) -> Self {
        let metadata = Mock::start(|_, request, _| match request.target.ends_with("/name") {
            true => role("instance"),
            false => Reply::new(200, "name"),
        });
        let home = Self { folder: tempfile::tempdir().unwrap(), bucket, metadata };
        fs::create_dir(home.path(".aws")).unwrap();
        home
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    fn write(&self, name: &str, text: &str) {
        let text = text.replace("$URL", &self.bucket.url).replace("$HOME", &self.path(""));
        fs::write(self.path(name), text).unwrap();
    }

    /// Leaves the endpoint to the profile.
    fn open_by_profile(
        &self,
        variables: &[(&str, &str)],
        timeout: Duration,
    ) -> Result<BucketStore> {
        let home = self.path("");
        let own = [("HOME", &home[..]), ("AWS_METADATA_ENDPOINT", &self.metadata.url)];
        open(&[&own, variables].concat(), timeout)
    }

    fn open(&self, variables: &[(&str, &str)]) -> Result<BucketStore> {
        let endpoint = [("AWS_ENDPOINT_URL", &self.bucket.url[..])];
        self.open_by_profile(&[&endpoint, variables].concat(), PATIENT)
    }

    /// The key's ID and the region of one request.
    fn signer(&self, store: &BucketStore) -> String {
        store.put("a", b"").unwrap();
        let request = self.bucket.last();
        let (id, region) = request.signer();
        format!("{id} {region}")
    }

    /// Gives the default profile a program whose keys are numbered by its runs.
    fn count_runs(&self, more_fields: &str) {
        self.write(".aws/config", "[default]\ncredential_process = sh '$HOME/a script'");
        let fields = r#""Version": 1, "AccessKeyId": "run%d", "SecretAccessKey": "s""#;
        let print = format!("printf '{{{fields}{more_fields}}}' $(wc -l < $HOME/runs)");
        self.write("a script", &format!("echo >> $HOME/runs; {print}"));
    }
}

#[test]
fn profiles_give_keys_region_and_endpoint_and_variables_win() {
    let home = Home::new(Mock::plain());
    home.write(
        ".aws/config",
        "\u{feff}# A comment\r\n[default]\r\nregion=eu-west-1\r\nendpoint_url = $URL\r\n\
         [profile \"my work\"] ; another\n\
         s3 =\n  region = nested\nREGION = ap-south-1\nservices = own\n\
         aws_access_key_id = shadowed\naws_secret_access_key = s\naws_session_token = stale\n\
         [services own]\nsts =\n  endpoint_url = wrong\ns3 =\n  endpoint_url = $URL\n\
         [profile broken]\nnot a setting\n",
    );
    let keys =
        |name, id| format!("[{name}]\naws_access_key_id = {id}\naws_secret_access_key = s\n");
    home.write(".aws/credentials", &(keys("default", "plain") + &keys("my work", "work")));
    home.write("other", &keys("default", "other"));
    let signer = |variables: &[(&str, &str)]| {
        home.signer(&home.open_by_profile(variables, PATIENT).unwrap())
    };
    assert_eq!(signer(&[]), "plain eu-west-1");
    assert_eq!(signer(&[("AWS_PROFILE", "my work")]), "work ap-south-1");
    assert_eq!(home.bucket.last().header("x-amz-security-token"), "");
    assert_eq!(signer(&[("AWS_SHARED_CREDENTIALS_FILE", "~/other")]), "other eu-west-1");
    assert_eq!(signer(&[KEYS[0], KEYS[1], ("AWS_REGION", "auto")]), "id auto");
    assert_eq!(home.metadata.count(), 0);
}

#[test]
fn a_profile_that_cannot_be_used_is_named_and_no_other_source_steps_in() {
    let home = Home::new(Mock::plain());
    home.write(".aws/credentials", "[default]\naws_access_key_id = a\naws_secret_access_key = s");
    home.write(
        ".aws/config",
        "[profile sso]\nsso_session = x\n\
         [profile role]\nrole_arn = x\nsource_profile = default\n\
         [profile half]\naws_access_key_id = a\n\
         [profile broken]\nhidden-secret\n",
    );
    for (profile, cause) in [
        ("sso", "credential_process = aws configure export-credentials --profile sso"),
        ("role", "credential_process = aws configure export-credentials --profile role"),
        ("half", "aws_secret_access_key"),
        ("broken", "line 9"),
        ("typo", "\"typo\", which is in none"),
    ] {
        let store = home.open(&[("AWS_PROFILE", profile), ("VEILRAM_AWS_METADATA", "1")]);
        assert!(!assert_fails(store, ErrorKind::InvalidInput, cause).contains("hidden-secret"));
    }
    assert_fails(home.open(&KEYS[..1]), ErrorKind::InvalidInput, "AWS_SECRET_ACCESS_KEY is not");
}

#[test]
fn a_credential_process_is_run_again_only_as_its_keys_expire() {
    let lasting = Home::new(Mock::plain());
    lasting.count_runs(r#", "Expiration": "2999-01-01T00:00:00+00:00""#);
    let store = lasting.open(&[]).unwrap();
    assert_eq!([(); 3].map(|()| lasting.signer(&store)), ["run1 us-east-1"; 3]);

    let expiring = Home::new(Mock::plain());
    let expiry = jiff::Timestamp::now() + Duration::from_secs(2);
    expiring.count_runs(&format!(r#", "SessionToken": "token", "Expiration": "{expiry}""#));
    let store = expiring.open(&[]).unwrap();
    let start = Instant::now();
    while expiring.signer(&store) == "run1 us-east-1" {
        assert!(start.elapsed() < PATIENT, "the keys were never renewed");
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_eq!(expiring.bucket.last().header("x-amz-security-token"), "token");
}

#[test]
fn keys_that_the_bucket_calls_expired_are_fetched_again() {
    let refusing = || {
        Mock::start(|_, request, objects| match request.signer().0 {
            "run1" => Reply::error(400, "ExpiredToken", "hidden-token has expired"),
            _ => objects.answer(request),
        })
    };
    let home = Home::new(refusing());
    home.count_runs("");
    assert_eq!(home.signer(&home.open(&[]).unwrap()), "run2 us-east-1");

    let home = Home::new(refusing());
    let log_in = |id: &str| {
        let rest = "aws_secret_access_key = s\naws_session_token = hidden-token";
        home.write(".aws/credentials", &format!("[default]\naws_access_key_id = {id}\n{rest}"));
    };
    log_in("run1");
    let store = home.open(&[]).unwrap();
    let message = assert_fails(store.get("a", 1), ErrorKind::Unauthorized, "have expired");
    assert!(!message.contains("hidden-token"), "{message}");
    log_in("fresh");
    assert_eq!(home.signer(&store), "fresh us-east-1");
}

#[test]
fn a_credential_process_that_fails_is_named_without_its_output() {
    let home = Home::new(Mock::plain());
    let odd_id = r#"echo '{"AccessKeyId": "a\u0001", "SecretAccessKey": "hidden"}'"#;
    for (line, cause, timeout) in [
        ("sh -c 'echo hidden; exit 3'", "exit status: 3", PATIENT),
        ("$HOME/absent hidden", "cannot be run", PATIENT),
        ("echo '\"hidden\"'", "not the JSON", PATIENT),
        ("echo 'hidden", "open quote", PATIENT),
        (odd_id, "its credential_process", PATIENT),
        ("head -c 70000 /dev/zero", "64 KiB", PATIENT),
        ("sleep 600", "has not ended", Duration::from_millis(100)),
    ] {
        home.write(
            ".aws/config",
            &format!("[default]\nendpoint_url=$URL\ncredential_process={line}"),
        );
        let outcome = home.open_by_profile(&[], timeout).unwrap().get("a", 1);
        assert!(!assert_fails(outcome, ErrorKind::Unauthorized, cause).contains("hidden"));
    }
    assert_eq!(home.bucket.count() + home.metadata.count(), 0);
}

#[test]
fn a_machines_role_needs_the_switch_and_a_container_never_falls_back_to_it() {
    let home = Home::new(Mock::plain());
    let container = Mock::start(|_, request, _| match request.header("authorization") {
        "right" => role("container"),
        _ => Reply::new(404, ""),
    });
    let switch = ("VEILRAM_AWS_METADATA", "1");
    let url = ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &container.url[..]);
    let token = ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "right");
    let token_file = home.path("token");
    home.write("token", "right\n");
    assert_fails(home.open(&[]), ErrorKind::InvalidInput, "VEILRAM_AWS_METADATA=1");
    for token in [token, ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &token_file)] {
        assert_eq!(home.signer(&home.open(&[switch, url, token]).unwrap()), "container us-east-1");
    }
    let outcome = home.open(&[switch, url]).unwrap().get("a", 1);
    assert_fails(outcome, ErrorKind::Unauthorized, "the container's endpoint: status 404");
    assert_fails(home.open(&[switch, token]), ErrorKind::InvalidInput, "FULL_URI");
    assert_eq!(home.metadata.count(), 0);
    assert_eq!(home.signer(&home.open(&[switch]).unwrap()), "instance us-east-1");
}

#[test]
fn a_web_identity_is_exchanged_for_keys() {
    let home = Home::new(Mock::plain());
    let service = Mock::start(|_, request, _| {
        if !request.target.contains("WebIdentityToken=right") {
            return Reply::error(400, "InvalidIdentityToken", "");
        }
        let keys = "<AccessKeyId>web</AccessKeyId><SecretAccessKey>s</SecretAccessKey>\
                    <SessionToken>t</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>";
        let result = "AssumeRoleWithWebIdentityResult";
        Reply::new(200, format!("<R><{result}><Credentials>{keys}</Credentials></{result}></R>"))
    });
    home.write(".aws/config", "[default]\nrole_arn = role\nweb_identity_token_file = ~/token");
    let store = home.open(&[("AWS_ENDPOINT_URL_STS", &service.url)]).unwrap();
    home.write("token", "hidden");
    let message = assert_fails(store.get("a", 1), ErrorKind::Unauthorized, "InvalidIdentityToken");
    assert!(!message.contains("hidden"), "{message}");
    home.write("token", "right");
    assert_eq!(home.signer(&store), "web us-east-1");
}
