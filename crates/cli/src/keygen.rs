//! `veilram keygen`.

use std::path::PathBuf;

use serde_json::json;
use veilram_crypto::Entropy;
use veilram_error::Result;
use veilram_tls::Identity;

use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the private key; an existing file is never replaced
    file: PathBuf,
}

pub fn run(args: &Args, output: Output) -> Result<()> {
    veilram_destination::check_outside_storage(&args.file)?;
    let identity = Identity::generate(&Entropy::from_os()?)?;
    identity.save(&args.file)?;
    let key = identity.public_key();
    output.result(&json!({"public_key": key.to_string()}), key)
}
