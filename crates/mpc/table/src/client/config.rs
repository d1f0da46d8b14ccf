//! `client.toml`: the three servers, and this client's token for each.

use std::path::Path;

use hyper::header::HeaderValue;
use veilram_error::{Error, Result};
use veilram_system::files::{check_version, parse_toml};
use veilram_system::text;

use super::transport::Endpoint;
use crate::format::settings::{ClientFile, ServerEntry};

pub(crate) fn load(path: &Path) -> Result<Vec<Endpoint>> {
    // Each of the joined parts may have come with a byte-order mark.
    let text = text::read(path, 64 << 10)?.replace('\u{feff}', "");
    let ClientFile { version, server: entries } = parse_toml(&text, path)?;
    check_version(version.unwrap_or(1), path)?;
    let bad = |why: String| Error::invalid(format!("{}: {why}", path.display()));
    let in_file = |cause: Error| bad(cause.to_string()).with_source(cause);
    if entries.len() != 3 {
        return Err(bad(format!(
            "three [[server]] are needed, not {}; join what `table allow` printed at each",
            entries.len()
        )));
    }
    let mut endpoints: Vec<Endpoint> = Vec::new();
    for ServerEntry { address, public_key, token } in entries {
        let address = address.trim();
        let key = public_key.parse().map_err(in_file)?;
        if endpoints.iter().any(|other| other.key == key) {
            return Err(bad(format!(
                "{address} is listed twice, and would see two parts of each request"
            )));
        }
        let token = HeaderValue::from_str(&format!("Bearer {}", token.trim()));
        let token = token.map_err(|_| bad(format!("the token for {address} is damaged")))?;
        endpoints.push(Endpoint::new(address, key, Some(token)).map_err(in_file)?);
    }
    Ok(endpoints)
}
