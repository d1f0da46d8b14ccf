//! From a location and the `AWS_*` variables to a client.
//!
//! Left to itself, `object_store` asks the cloud's metadata address when it has no keys. Here it is
//! only built with a source of credentials that the user has named.

use std::collections::HashMap;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{ClientOptions, RetryConfig};
use veilram_base::{Error, Result};

/// Set to 1, it allows the credentials of an EC2 instance or a container.
const METADATA_SWITCH: &str = "VEILRAM_AWS_METADATA";

/// Splits `s3://bucket/prefix`.
pub(crate) fn parse(location: &str) -> Result<(&str, Path)> {
    let bad = |why: &str| Error::invalid(format!("{location:?} {why}"));
    let rest = location.strip_prefix("s3://").ok_or_else(|| bad("does not start with s3://"))?;
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || ".-_".contains(letter);
    if !bucket.starts_with(char::is_alphanumeric) || !bucket.chars().all(is_allowed) {
        return Err(bad("names no bucket; write s3://bucket/prefix"));
    }
    let prefix = Path::parse(prefix).map_err(|cause| bad(&format!("has a bad prefix: {cause}")))?;
    Ok((bucket, prefix))
}

pub(crate) fn client(
    bucket: &str,
    mut variables: HashMap<String, String>,
    timeout: Duration,
) -> Result<AmazonS3> {
    variables.retain(|_, value| !value.is_empty());
    let has = |name: &str| variables.contains_key(name);
    let is_on = |name: &str| variables.get(name).is_some_and(|v| matches!(&v[..], "1" | "true"));
    let has_keys = has("AWS_ACCESS_KEY_ID") && has("AWS_SECRET_ACCESS_KEY");
    let has_role = has("AWS_WEB_IDENTITY_TOKEN_FILE") && has("AWS_ROLE_ARN");
    if !(has_keys || has_role || is_on(METADATA_SWITCH) || is_on("AWS_SKIP_SIGNATURE")) {
        return Err(Error::invalid(format!(
            "a bucket needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; for a profile, set them \
             with `aws configure export-credentials --format env`; {METADATA_SWITCH}=1 asks the \
             cloud's metadata address for this machine's role"
        )));
    }
    let endpoint = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]
        .into_iter()
        .find_map(|name| variables.get(name));
    // `object_store` panics on what cannot stand in an address or a header.
    for (name, value) in &variables {
        let is_sent = ["ENDPOINT", "REGION", "KEY_ID", "SESSION_TOKEN"];
        let is_sent = name.starts_with("AWS_") && is_sent.iter().any(|part| name.contains(part));
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !br#""<>\^`{|}"#.contains(&byte);
        if is_sent && !value.bytes().all(is_plain) {
            return Err(Error::invalid(format!("{name} holds a space or an odd character")));
        }
    }
    let is_web = |text: &str| {
        url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
    };
    if let Some(endpoint) = endpoint.filter(|text| !is_web(text)) {
        return Err(Error::invalid(format!(
            "AWS_ENDPOINT_URL has to be an http:// or https:// address, not {endpoint:?}"
        )));
    }
    let options = ClientOptions::new()
        .with_allow_http(endpoint.is_some_and(|url| url.starts_with("http://")))
        .with_connect_timeout(timeout)
        // A slow download may go on, but not for ever.
        .with_timeout(timeout * 20)
        .with_read_timeout(timeout);
    // `Bucket::ask` retries, since it knows that repeating a conditional write is safe here.
    let no_retries = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    let mut builder = AmazonS3Builder::new().with_client_options(options).with_retry(no_retries);
    // In order, so that AWS_REGION comes after AWS_DEFAULT_REGION and wins.
    let mut sorted: Vec<_> =
        variables.iter().filter(|(name, _)| name.starts_with("AWS_")).collect();
    sorted.sort();
    for (name, value) in sorted {
        if let Ok(key) = name.to_ascii_lowercase().parse::<AmazonS3ConfigKey>() {
            builder = builder.with_config(key, value);
        }
    }
    if is_on("AWS_SKIP_SIGNATURE") {
        builder = builder.with_access_key_id("unused").with_secret_access_key("unused");
    }
    (builder.with_bucket_name(bucket).build())
        .map_err(|cause| Error::invalid(format!("the AWS_* variables do not fit: {cause}")))
}
