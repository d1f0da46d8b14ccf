//! Chooses the one source of credentials that the user has asked for. If it fails, no other is tried.
//!
//! Left to itself, `object_store` asks the cloud's metadata address whenever it finds nothing else.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredentialProvider};
use reqwest::Method;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use url::Url;
use veilram_error::{Error, Result};
use zeroize::Zeroizing;

use super::keys::Keys;
use super::process;
use crate::failure::Failure;
use crate::message::Request;
use crate::profile::{self, Profile, ProfileFiles};
use crate::settings::{Settings, web_address};
use crate::transport::Transport;

/// Set to 1, it allows the credentials of an EC2 instance or a container.
const METADATA_SWITCH: &str = "VEILRAM_AWS_METADATA";
/// What `AWS_CONTAINER_CREDENTIALS_RELATIVE_URI` is relative to.
const CONTAINER_HOST: &str = "http://169.254.170.2";
/// `object_store` hides when its credentials expire, but renews them five minutes before.
const ROLE_CHECK_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) enum Source {
    /// Keys from the variables.
    Fixed(Keys),
    /// Keys in a profile. Login tools rewrite them, so the files are read for each fetch.
    ProfileKeys(ProfileFiles),
    Process {
        profile: String,
        line: Zeroizing<String>,
        timeout: Duration,
    },
    Container(Box<Container>),
    /// A web identity or an instance's role, which `object_store` fetches.
    Role {
        name: &'static str,
        provider: AwsCredentialProvider,
    },
}

pub(crate) struct Container {
    transport: Transport,
    url: Url,
    token: Option<Zeroizing<String>>,
    token_file: Option<PathBuf>,
}

impl Source {
    pub fn choose(settings: &Settings) -> Result<Self> {
        let Settings { variables, files, .. } = settings;
        let fixed = |id, secret, token| {
            Keys::new(id, secret, token).map(Self::Fixed).map_err(|cause| {
                Error::invalid(format!("AWS_ACCESS_KEY_ID or AWS_SESSION_TOKEN is bad: {cause}"))
            })
        };
        if variables.is_on("AWS_SKIP_SIGNATURE") {
            return fixed("unused", "unused", None);
        }
        let pair = |one: &str, other: &str| match (variables.get(one), variables.get(other)) {
            (Some(_), None) => Err(Error::invalid(format!("{one} is set, but {other} is not"))),
            (one, other) => Ok(one.zip(other)),
        };
        pair("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID")?;
        if let Some((id, secret)) = pair("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")? {
            return fixed(id, secret, variables.get("AWS_SESSION_TOKEN"));
        }
        if let Some((token_file, role)) = pair("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN")? {
            let session = variables.get("AWS_ROLE_SESSION_NAME");
            return Self::web_identity(settings, token_file, role, session);
        }
        let wants_metadata = variables.is_on(METADATA_SWITCH);
        if (files.is_chosen || !wants_metadata)
            && let Some(source) = Self::of_profile(settings)?
        {
            return Ok(source);
        }
        if wants_metadata {
            return Self::of_machine(settings);
        }
        Err(Error::invalid(format!(
            "a bucket needs credentials, and the AWS profile {:?} has none; set AWS_PROFILE, or \
             AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; {METADATA_SWITCH}=1 asks the cloud's \
             metadata address for this machine's role",
            files.name
        )))
    }

    /// Prefers what the `aws` command prefers, so that both act as the same user.
    fn of_profile(settings: &Settings) -> Result<Option<Self>> {
        let Settings { files, profile, timeout, .. } = settings;
        if let Some(role) = profile.get("role_arn") {
            let token_file = profile.get("web_identity_token_file");
            let token_file = token_file.ok_or_else(|| unsupported(files, "role_arn"))?;
            let session = profile.get("role_session_name");
            return Self::web_identity(settings, token_file, role, session).map(Some);
        }
        let line = profile.get("credential_process");
        let mut logins = ["sso_session", "sso_start_url", "login_session"].into_iter();
        let login = logins.find(|key| profile.get(key).is_some());
        let has_shared_keys = profile::value(&profile.credentials, "aws_access_key_id").is_some();
        match (line, login) {
            (None, Some(key)) => Err(unsupported(files, key)),
            (Some(line), _) if login.is_some() || !has_shared_keys => Ok(Some(Self::Process {
                profile: files.name.clone(),
                line: line.to_owned().into(),
                timeout: *timeout,
            })),
            _ if profile.get("aws_access_key_id").is_none() => Ok(None),
            _ => {
                let source = Self::ProfileKeys(files.clone());
                let bad = |cause| Error::invalid(format!("{}: {cause}", source.name()));
                profile_keys(profile).map_err(bad)?;
                Ok(Some(source))
            }
        }
    }

    fn web_identity(
        settings: &Settings,
        token_file: &str,
        role: &str,
        session: Option<&str>,
    ) -> Result<Self> {
        let token_file = settings.variables.path(token_file)?;
        let mut builder = (settings.builder(settings.transport.clone()))
            .with_config(Key::WebIdentityTokenFile, token_file.to_string_lossy())
            .with_config(Key::RoleArn, role)
            .with_config(Key::RoleSessionName, session.unwrap_or("veilram"));
        if let Some(endpoint) = settings.variables.get("AWS_ENDPOINT_URL_STS") {
            web_address("AWS_ENDPOINT_URL_STS", endpoint)?;
            builder = builder.with_config(Key::StsEndpoint, endpoint);
        }
        Self::role("the web identity", builder)
    }

    /// Chooses the container's role if there is any sign of one, and else the instance's.
    fn of_machine(settings: &Settings) -> Result<Self> {
        let variables = &settings.variables;
        let transport = Transport::direct(settings.authorities.clone(), settings.timeout)?;
        let relative = variables.get("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
        let relative =
            relative.map(|path| format!("{CONTAINER_HOST}/{}", path.trim_start_matches('/')));
        let token = variables.get("AWS_CONTAINER_AUTHORIZATION_TOKEN");
        let token_file = variables.get("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
        if let Some(url) =
            relative.as_deref().or(variables.get("AWS_CONTAINER_CREDENTIALS_FULL_URI"))
        {
            return Ok(Self::Container(Box::new(Container {
                transport,
                url: web_address("the address of the container's credentials", url)?,
                token: token.map(|token| token.to_owned().into()),
                token_file: token_file.map(|path| variables.path(path)).transpose()?,
            })));
        }
        if token.or(token_file).is_some() {
            return Err(Error::invalid(
                "a container's token is set, but AWS_CONTAINER_CREDENTIALS_FULL_URI is not",
            ));
        }
        let mut builder = settings.builder(transport);
        if let Some(endpoint) =
            variables.first(&["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_METADATA_ENDPOINT"])
        {
            web_address("AWS_EC2_METADATA_SERVICE_ENDPOINT", endpoint)?;
            builder = builder.with_metadata_endpoint(endpoint.trim_end_matches('/'));
        }
        if variables.is_on("AWS_IMDSV1_FALLBACK") {
            builder = builder.with_imdsv1_fallback();
        }
        Self::role("the instance's metadata address", builder)
    }

    fn role(name: &'static str, builder: AmazonS3Builder) -> Result<Self> {
        let client = builder.build().map_err(|cause| Error::invalid(format!("{name}: {cause}")))?;
        Ok(Self::Role { name, provider: client.credentials().clone() })
    }

    /// Returns what messages call this source.
    pub fn name(&self) -> String {
        match self {
            Self::Fixed(_) => "AWS_ACCESS_KEY_ID".into(),
            Self::ProfileKeys(ProfileFiles { name: profile, .. })
            | Self::Process { profile, .. } => {
                format!("the AWS profile {profile:?}")
            }
            Self::Container(_) => "the container's endpoint".into(),
            Self::Role { name, .. } => (*name).into(),
        }
    }

    pub(super) async fn fetch(&self) -> Result<Keys, Failure> {
        match self {
            Self::Fixed(keys) => Ok(keys.clone()),
            Self::ProfileKeys(files) => {
                profile_keys(&files.read().map_err(|cause| Failure::Lasting(cause.to_string()))?)
            }
            Self::Process { line, timeout, .. } => process::run(line, *timeout).await,
            Self::Container(container) => container.fetch().await,
            Self::Role { provider, .. } => {
                let found = provider.get_credential().await?;
                let mut keys = Keys::new(&found.key_id, &found.secret_key, found.token.as_deref())?;
                keys.expiry = Some(SystemTime::now() + ROLE_CHECK_INTERVAL);
                Ok(keys)
            }
        }
    }
}

/// Takes all keys from one file, so that the token of one is not paired with the key of the other.
fn profile_keys(profile: &Profile) -> Result<Keys, Failure> {
    let lacks = || Failure::Lasting("it needs aws_access_key_id and aws_secret_access_key".into());
    let (section, id) = [&profile.credentials, &profile.config]
        .into_iter()
        .find_map(|section| Some((section, profile::value(section, "aws_access_key_id")?)))
        .ok_or_else(lacks)?;
    let secret = profile::value(section, "aws_secret_access_key").ok_or_else(lacks)?;
    Keys::new(id, secret, profile::value(section, "aws_session_token"))
}

fn unsupported(files: &ProfileFiles, key: &str) -> Error {
    let name = &files.name;
    let quoted = shlex::try_quote(name).unwrap_or(name.into());
    let config = files.config.as_deref().unwrap_or("~/.aws/config".as_ref()).display();
    Error::invalid(format!(
        "the AWS profile {name:?} uses {key}, which needs the `aws` command; add a section \
         [profile veilram] to {config} with your region and the line `credential_process = aws \
         configure export-credentials --profile {quoted}`, and set AWS_PROFILE=veilram"
    ))
}

impl Container {
    async fn fetch(&self) -> Result<Keys, Failure> {
        // The file is read each time, since its token is rotated.
        let from_file = self.token_file.as_ref().map(|path| {
            let cannot =
                |cause| Failure::Lasting(format!("cannot read {}: {cause}", path.display()));
            std::fs::read_to_string(path).map(Zeroizing::new).map_err(cannot)
        });
        let from_file = from_file.transpose()?;
        let mut headers = HeaderMap::new();
        if let Some(token) = from_file.as_ref().or(self.token.as_ref()) {
            let mut value = HeaderValue::from_str(token.trim())
                .map_err(|_| Failure::Lasting("its token holds an odd character".into()))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let url = self.url.clone();
        let body = Default::default();
        let request = Request { method: Method::GET, url, headers, body, wanted: None };
        Keys::from_json(&Zeroizing::new(self.transport.send(&request).await?.body))
    }
}
