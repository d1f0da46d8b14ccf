//! The settings for reaching a bucket, from its location, the `AWS_*` variables and the profile.
//! Variables win over the profile.

use std::time::Duration;

use object_store::RetryConfig;
use object_store::aws::{
    AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredentialProvider,
};
use object_store::path::Path;
use reqwest::Certificate;
use url::Url;
use veilram_error::{Error, Result};
use veilram_system::text;

use crate::profile::{Profile, ProfileFiles};
use crate::transport::Transport;
use crate::variables::{Variables, is_plain};

const MAX_BUNDLE_SIZE: u64 = 16 << 20;

pub(crate) struct Settings {
    pub variables: Variables,
    pub files: ProfileFiles,
    pub profile: Profile,
    /// The certificate authorities that replace the system's.
    pub authorities: Option<Vec<Certificate>>,
    pub transport: Transport,
    pub timeout: Duration,
    bucket: String,
    region: String,
}

/// Returns the server's address, unless it is Amazon's.
pub(crate) fn endpoint(variables: &Variables, profile: &Profile) -> Result<Option<String>> {
    let names = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
    let from_variable = names.iter().find_map(|&name| Some((name, variables.get(name)?)));
    let from_profile = profile.endpoint().map(|url| ("the AWS profile's endpoint_url", url));
    let Some((setting, text)) = from_variable.or(from_profile) else { return Ok(None) };
    let url = web_address(setting, text)?;
    if url.query().or(url.fragment()).or(url.password()).is_some() {
        return Err(Error::invalid(format!("{setting} cannot have a password, a ? or a #")));
    }
    Ok(Some(url.into()))
}

/// Whether a setting of `object_store` is passed on as it is.
fn shapes_requests(key: &Key) -> bool {
    matches!(
        key,
        Key::VirtualHostedStyleRequest
            | Key::UnsignedPayload
            | Key::Checksum
            | Key::SkipSignature
            | Key::DisableBulkDelete
            | Key::RequestPayer
            | Key::Encryption(_)
    )
}

/// Splits `s3://bucket/prefix`.
pub(crate) fn parse(location: &str) -> Result<(&str, Path)> {
    // Other tools take keys in front of the bucket, so this message quotes nothing.
    let no_bucket = || Error::invalid("the location names no bucket; write s3://bucket/prefix");
    let rest = location.strip_prefix("s3://").ok_or_else(no_bucket)?;
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    if !bucket.starts_with(char::is_alphanumeric) || !is_host_label(bucket) {
        return Err(no_bucket());
    }
    let prefix = Path::parse(prefix)
        .map_err(|cause| Error::invalid(format!("{location:?} has a bad prefix: {cause}")))?;
    Ok((bucket, prefix))
}

fn is_host_label(text: &str) -> bool {
    text.chars().all(|letter| letter.is_ascii_alphanumeric() || ".-_".contains(letter))
}

/// Parses an HTTP or HTTPS address. The error does not quote it, since it may hold a password.
pub(crate) fn web_address(setting: &str, text: &str) -> Result<Url> {
    let is_web = |url: &Url| {
        let start = text.get(..url.scheme().len() + 3).unwrap_or_default();
        ["http://", "https://"].iter().any(|scheme| start.eq_ignore_ascii_case(scheme))
    };
    Url::parse(text).ok().filter(|url| is_web(url) && is_plain(text)).ok_or_else(|| {
        Error::invalid(format!(
            "{setting} has to be an http:// or https:// address, without spaces or quotes"
        ))
    })
}

impl Settings {
    pub fn read(bucket: &str, variables: Variables, timeout: Duration) -> Result<Self> {
        let files = ProfileFiles::new(&variables)?;
        let profile = files.read()?;
        let region = variables.first(&["AWS_REGION", "AWS_DEFAULT_REGION"]);
        let region = region.or(profile.get("region")).unwrap_or("us-east-1").to_owned();
        if !is_host_label(&region) {
            return Err(Error::invalid(format!(
                "{region:?} is no region; check AWS_REGION and the AWS profile's region"
            )));
        }
        let bundle = variables.get("AWS_CA_BUNDLE").or(profile.get("ca_bundle"));
        let authorities = bundle.map(|path| read_bundle(&variables.path(path)?)).transpose()?;
        let transport = Transport::new(authorities.clone(), timeout)?;
        let bucket = bucket.to_owned();
        Ok(Self { variables, files, profile, authorities, transport, timeout, bucket, region })
    }

    /// Returns the client that sends the bucket's requests.
    pub fn client(&self, credentials: AwsCredentialProvider) -> Result<AmazonS3> {
        let mut builder = self.builder(self.transport.clone()).with_credentials(credentials);
        if let Some(endpoint) = endpoint(&self.variables, &self.profile)? {
            builder = builder.with_endpoint(endpoint);
        }
        for (name, value) in self.variables.iter().filter(|(name, _)| name.starts_with("AWS_")) {
            if let Some(key) = name.to_ascii_lowercase().parse().ok().filter(shapes_requests) {
                builder = builder.with_config(key, value);
            }
        }
        builder.build().map_err(|cause| {
            Error::invalid(format!("the AWS_* variables do not fit: {cause}")).with_source(cause)
        })
    }

    /// Starts a client that has no credentials yet.
    pub fn builder(&self, transport: Transport) -> AmazonS3Builder {
        // `Bucket::ask` retries, since it knows that repeating a conditional write is safe here.
        let no_retries = RetryConfig { max_retries: 0, ..RetryConfig::default() };
        AmazonS3Builder::new()
            .with_bucket_name(&self.bucket)
            .with_region(&self.region)
            .with_http_connector(transport)
            .with_retry(no_retries)
    }
}

fn read_bundle(path: &std::path::Path) -> Result<Vec<Certificate>> {
    let bad = |why: String| Error::invalid(format!("AWS_CA_BUNDLE or ca_bundle: {why}"));
    let pem = text::read(path, MAX_BUNDLE_SIZE).map_err(|cause| bad(cause.to_string()))?;
    let authorities = Certificate::from_pem_bundle(pem.as_bytes()).ok();
    (authorities.filter(|found| !found.is_empty()))
        .ok_or_else(|| bad(format!("{} holds no certificates in PEM", path.display())))
}
