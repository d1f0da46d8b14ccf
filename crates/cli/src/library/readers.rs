//! The owner's commands that say who may read.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use veilram_error::{Error, Result};
use veilram_library::{PrivateFolder, Rights};
use veilram_tls::PublicKey;

use super::attest::remind_to_provision;
use super::serve::page_url;
use crate::output::{Output, count, printable};
use crate::units;

fn as_json(key: PublicKey, Rights { name, folders, write }: &Rights) -> Value {
    json!({"public_key": key.to_string(), "name": name, "folders": folders, "write": write})
}

fn describe(rights: &Rights) -> String {
    let place = if rights.folders.is_empty() { "all".into() } else { rights.folders.join(", ") };
    format!("{} {place}", if rights.write { "reads and writes" } else { "reads" })
}

#[derive(clap::Args)]
pub struct Allow {
    /// The gateway's private folder
    dir: PathBuf,
    /// What the reader's `veilram keygen` printed
    public_key: String,
    /// A name to know the reader by [default: as before]
    #[arg(long)]
    name: Option<String>,
    /// Limit the reader to this folder; it may be given several times, and . is all [default: as before, or all]
    #[arg(long, value_name = "PATH")]
    folder: Vec<String>,
    /// Let the reader add, replace and remove files there
    #[arg(long)]
    write: bool,
}

impl Allow {
    pub fn run(&self, output: Output) -> Result<()> {
        let key: PublicKey = self.public_key.parse()?;
        let library = PrivateFolder::open(&self.dir)?;
        let before = library.rights(key)?.unwrap_or_default();
        let folders = if self.folder.is_empty() { &before.folders } else { &self.folder };
        let rights = Rights::new(self.name.as_ref().unwrap_or(&before.name), folders, self.write)?;
        library.allow(key, &rights)?;
        remind_to_provision(&library);
        output.done(&as_json(key, &rights), format!("Allowed {key}, who {}.", describe(&rights)))
    }
}

#[derive(clap::Args)]
pub struct Invite {
    /// The gateway's private folder
    dir: PathBuf,
    /// The name by which `revoke` will know the reader
    name: String,
    /// Limit the reader to this folder; it may be given several times
    #[arg(long, value_name = "PATH")]
    folder: Vec<String>,
    /// How long the link can be followed
    #[arg(long, default_value = "7d", value_name = "TIME", value_parser = units::time)]
    valid_for: Duration,
    /// Where readers find the page [default: where `serve --web` last served it]
    #[arg(long, value_name = "https://HOST:PORT", value_parser = page_url)]
    url: Option<String>,
}

impl Invite {
    pub fn run(&self, output: Output) -> Result<()> {
        if self.name.trim().is_empty() {
            return Err(Error::invalid("an invitation needs a name, by which it can be revoked"));
        }
        let rights = Rights::new(&self.name, &self.folder, false)?;
        let library = PrivateFolder::open(&self.dir)?;
        let url = self.url.clone().or(library.page_url()?).ok_or_else(|| {
            Error::invalid(
                "the page was never served; start `library serve --web` first, or give --url",
            )
        })?;
        let link = url + &library.invite(rights, self.valid_for)?;
        output.result(&json!({"name": self.name, "link": link}), &link)
    }
}

#[derive(clap::Args)]
pub struct Revoke {
    /// The gateway's private folder
    dir: PathBuf,
    /// A public key, or a name for all keys, browsers and invitations that have it
    reader: String,
}

impl Revoke {
    pub fn run(&self, output: Output) -> Result<()> {
        let library = PrivateFolder::open(&self.dir)?;
        let withdrawn = library.withdraw_invitations(&self.reader)?;
        let wanted = self.reader.parse().ok();
        let mut revoked = Vec::new();
        for (key, Rights { name, .. }) in library.readers()? {
            if wanted == Some(key) || (name == self.reader && !name.is_empty()) {
                library.revoke(key)?;
                revoked.push(key.to_string());
            }
        }
        let invitations = (withdrawn > 0).then(|| count(withdrawn, "invitation"));
        let all: Vec<_> = revoked.iter().cloned().chain(invitations).collect();
        if all.is_empty() {
            return Err(Error::not_found(
                "no reader has that key or name; `library readers` lists them",
            ));
        }
        remind_to_provision(&library);
        let json = json!({"revoked": revoked, "withdrawn_invitations": withdrawn});
        output.done(&json, format!("Revoked {}.", all.join(", ")))
    }
}

#[derive(clap::Args)]
pub struct Readers {
    /// The gateway's private folder
    dir: PathBuf,
}

impl Readers {
    pub fn run(&self, output: Output) -> Result<()> {
        let readers = PrivateFolder::open(&self.dir)?.readers()?;
        let rows: Vec<_> = readers.iter().map(|(key, rights)| as_json(*key, rights)).collect();
        let line = |(key, rights): &(PublicKey, Rights)| {
            let is_plain = rights.folders.is_empty() && !rights.write;
            let more = if is_plain { String::new() } else { format!("  ({})", describe(rights)) };
            printable(format!("{key}  {}{more}", rights.name).trim_end())
        };
        let lines: Vec<_> = readers.iter().map(line).collect();
        output.result(&json!({"readers": rows}), lines.join("\n"))
    }
}
