//! One set of AWS keys.

use std::sync::Arc;
use std::time::SystemTime;

use object_store::aws::AwsCredential;
use serde::Deserialize;
use zeroize::Zeroize;

use crate::failure::Failure;

/// A key's ID, its secret and any session token. The last clone to be dropped wipes the secrets.
#[derive(Clone)]
pub(crate) struct Keys {
    credential: Arc<AwsCredential>,
    pub expiry: Option<SystemTime>,
}

/// What a `credential_process` prints, or a container's endpoint sends.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Document {
    version: Option<u32>,
    #[serde(default)]
    access_key_id: String,
    #[serde(default)]
    secret_access_key: String,
    #[serde(alias = "Token")]
    session_token: Option<String>,
    expiration: Option<String>,
}

impl Drop for Document {
    fn drop(&mut self) {
        self.secret_access_key.zeroize();
        self.session_token.zeroize();
    }
}

impl Keys {
    pub fn new(id: &str, secret: &str, token: Option<&str>) -> Result<Self, Failure> {
        let token = token.filter(|token| !token.is_empty());
        // These two go into headers, and `object_store` panics on what cannot stand there.
        let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic());
        if !is_plain(id) || !token.is_none_or(is_plain) {
            let why = "the key's ID or the session token holds a space or an odd character";
            return Err(Failure::Lasting(why.into()));
        }
        let credential = AwsCredential {
            key_id: id.into(),
            secret_key: secret.into(),
            token: token.map(Into::into),
        };
        Ok(Self { credential: credential.into(), expiry: None })
    }

    /// Reads a [`Document`]. No error quotes the text, which holds secrets.
    pub fn from_json(json: &[u8]) -> Result<Self, Failure> {
        let bad = |why: &str| Failure::Lasting(format!("its output {why}"));
        let document: Document =
            serde_json::from_slice(json).map_err(|_| bad("is not the JSON that AWS specifies"))?;
        if document.version.is_some_and(|version| version != 1) {
            return Err(bad("has a Version other than 1"));
        }
        let Document { access_key_id, secret_access_key, session_token, expiration, .. } =
            &document;
        if access_key_id.is_empty() || secret_access_key.is_empty() {
            return Err(bad("lacks AccessKeyId or SecretAccessKey"));
        }
        let expiry = (expiration.as_deref().map(str::parse::<jiff::Timestamp>).transpose())
            .map_err(|_| bad("has an Expiration that is not like 2030-01-31T12:00:00Z"))?;
        let mut keys = Self::new(access_key_id, secret_access_key, session_token.as_deref())?;
        keys.expiry = expiry.map(Into::into);
        Ok(keys)
    }

    pub fn share(&self) -> Arc<AwsCredential> {
        self.credential.clone()
    }

    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.credential) > 1
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.credential, &other.credential)
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        if let Some(credential) = Arc::get_mut(&mut self.credential) {
            credential.secret_key.zeroize();
            credential.token.zeroize();
        }
    }
}
