//! `client.toml`: the three servers, and this client's token for each.

use std::path::Path;

use hyper::header::HeaderValue;
use serde::{Deserialize, Serialize};
use veilram_error::{Error, Result};
use veilram_system::files::{check_version, parse_toml};
use veilram_system::text;
use veilram_tls::PublicKey;

use super::link::Endpoint;

#[derive(Deserialize, Serialize)]
struct Listing {
    version: Option<u32>,
    #[serde(default)]
    server: Vec<Entry>,
}

#[derive(Deserialize, Serialize)]
struct Entry {
    address: String,
    public_key: String,
    token: String,
}

/// One server's part of the file.
pub(crate) fn server_entry(address: &str, key: PublicKey, token: &str) -> String {
    let entry = Entry { address: address.into(), public_key: key.to_string(), token: token.into() };
    toml::to_string(&Listing { version: None, server: vec![entry] })
        .expect("TOML holds any strings")
        + "\n"
}

pub(crate) fn load(path: &Path) -> Result<Vec<Endpoint>> {
    // Each of the joined parts may have come with a byte-order mark.
    let text = text::read(path, 64 << 10)?.replace('\u{feff}', "");
    let Listing { version, server: entries } = parse_toml(&text, path)?;
    check_version(version.unwrap_or(1), path)?;
    let bad = |why: String| Error::invalid(format!("{}: {why}", path.display()));
    if entries.len() != 3 {
        return Err(bad(format!(
            "three [[server]] are needed, not {}; join what `table allow` printed at each",
            entries.len()
        )));
    }
    let mut endpoints: Vec<Endpoint> = Vec::new();
    for Entry { address, public_key, token } in entries {
        let (address, key) =
            (address.trim(), public_key.parse().map_err(|cause| bad(format!("{cause}")))?);
        if endpoints.iter().any(|other| other.key == key) {
            return Err(bad(format!(
                "{address} is listed twice, and would see two parts of each request"
            )));
        }
        let token = HeaderValue::from_str(&format!("Bearer {}", token.trim()));
        let token = token.map_err(|_| bad(format!("the token for {address} is damaged")))?;
        endpoints.push(
            Endpoint::new(address, key, Some(token)).map_err(|cause| bad(cause.to_string()))?,
        );
    }
    Ok(endpoints)
}
