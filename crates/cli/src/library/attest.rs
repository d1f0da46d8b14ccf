//! Checking quotes: `library provision` and `library verify-quote`.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use veilram_attestation::{Expected, Policy, Verified, read_binary};
use veilram_error::Result;
use veilram_library::{PrivateFolder, Provisioned};
use veilram_tls::PublicKey;

use crate::output::{Output, count, note};
use crate::{address_file, units};

#[derive(clap::Args)]
#[group(skip)]
pub struct Collateral {
    /// A file of the vendor's: Intel's JSON, or AMD's key of the processor, chain or revocation list
    #[arg(long, value_name = "FILE", requires = "policy")]
    collateral: Vec<PathBuf>,
}

impl Collateral {
    pub fn with_policy(&self, policy: &Path) -> Result<Policy> {
        Policy::load(policy, &self.collateral)
    }
}

/// An attested gateway has no sight of the private folder.
pub fn remind_to_provision(folder: &PrivateFolder) {
    if folder.was_provisioned() {
        note("an attested gateway learns of this only from the next `library provision`");
    }
}

pub fn note_unchecked(quote: &Verified) {
    for what in &quote.unchecked {
        note(format_args!("{what} was not checked, since none was given"));
    }
}

/// Returns a quote that has passed as JSON, and says what was not checked.
fn report(quote: &Verified) -> Value {
    note_unchecked(quote);
    json!({
        "platform": quote.platform,
        "measurement": hex::encode(quote.measurement),
        "report_data": hex::encode(quote.report_data),
        "unchecked": quote.unchecked,
    })
}

#[derive(clap::Args)]
pub struct Provision {
    /// The library's private folder
    dir: PathBuf,
    /// The gateway's HOST:PORT or address, or @FILE for a file that holds it
    address: String,
    /// The images that are trusted, in TOML
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    #[command(flatten)]
    collateral: Collateral,
    /// How long readers trust this gateway without another provision
    #[arg(long, default_value = "30d", value_name = "TIME", value_parser = units::time)]
    valid_for: Duration,
    /// Also write the readers' address here
    #[arg(long, value_name = "FILE")]
    address_file: Option<PathBuf>,
}

impl Provision {
    pub fn run(&self, timeout: Duration, output: Output) -> Result<()> {
        let policy = self.collateral.with_policy(&self.policy)?;
        let Provisioned { address, quote, readers, valid_until } = PrivateFolder::open(&self.dir)?
            .provision(&self.address, &policy, self.valid_for, timeout)?;
        let address = address.to_string();
        self.address_file.iter().try_for_each(|file| address_file::write(file, &address))?;
        let json = json!({"address": address, "readers": readers, "valid_until": valid_until, "quote": report(&quote)});
        let end = units::local_time(valid_until).unwrap_or("ever".into());
        note(format_args!(
            "the gateway serves {}; provision it again before {end}",
            count(readers, "reader")
        ));
        output.result(&json, address)
    }
}

#[derive(clap::Args)]
pub struct VerifyQuote {
    /// The quote or the report, in binary
    file: PathBuf,
    /// The images that are trusted, in TOML
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    #[command(flatten)]
    collateral: Collateral,
    /// Check it as of this date [default: now]
    #[arg(long, value_name = "DATE", value_parser = units::moment)]
    at: Option<SystemTime>,
    /// Require that it was made for a gateway with this TLS key
    #[arg(long, value_name = "PUBLIC_KEY")]
    gateway_key: Option<PublicKey>,
    /// Require that the report data ends with these 32 bytes
    #[arg(long, value_name = "HEX", value_parser = nonce)]
    nonce: Option<[u8; 32]>,
}

fn nonce(digits: &str) -> Result<[u8; 32], &'static str> {
    hex::FromHex::from_hex(digits).map_err(|_| "a nonce is 64 hex digits")
}

impl VerifyQuote {
    pub fn run(&self, output: Output) -> Result<()> {
        let policy = self.collateral.with_policy(&self.policy)?;
        let now =
            self.at.unwrap_or_else(SystemTime::now).duration_since(UNIX_EPOCH).unwrap_or_default();
        let expected = Expected { key: self.gateway_key.map(|key| key.0), nonce: self.nonce };
        let quote =
            policy.verify(&read_binary(&self.file)?, &[], now.as_secs() as i64, expected)?;
        let text = format!(
            "The quote is genuine, and its image is in the policy. Its report data is {}.",
            hex::encode(quote.report_data)
        );
        output.result(&report(&quote), text)
    }
}
