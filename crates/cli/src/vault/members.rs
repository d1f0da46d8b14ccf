//! The commands on who can open a vault: `allow`, `members`, `revoke` and `rekey`.

use std::path::PathBuf;

use serde_json::{Value, json};
use veilram_error::Result;
use veilram_fs::rekey_with_recovery_file;
use veilram_tls::PublicKey;
use veilram_vault::{Members, Rekeying, Vault};

use super::flags::{Location, check_apart_from_storage};
use super::session::Session;
use crate::output::{note, print, printable, with_progress};
use crate::secret;

fn to_json(members: &Members) -> Value {
    let listed = members.members.iter().map(|member| {
        let key = PublicKey(member.public_key).to_string();
        json!({"name": member.name, "public_key": key, "allowed_by": member.allowed_by})
    });
    json!({
        "members": listed.collect::<Vec<_>>(),
        "password_set_by": members.password_set_by,
        "recovery_file": members.has_recovery_file,
    })
}

/// Names who can open the vault, after a change that the user should check against it.
pub(super) fn note_members(members: &Members) {
    let names: Vec<_> = members.members.iter().map(|member| &member.name[..]).collect();
    if !names.is_empty() {
        note(format_args!("besides the password, it opens for: {}", names.join(", ")));
    }
}

pub(super) fn list(session: &Session, at: &Location) -> Result<()> {
    let members = session.open(at)?.vault().members()?;
    if session.output.json {
        return print(to_json(&members).to_string());
    }
    if members.members.is_empty() {
        note("this vault has no members; `vault allow` adds one");
    }
    members.members.iter().try_for_each(|member| {
        let (name, by) = (printable(&member.name), printable(&member.allowed_by));
        print(format!("{}  {name}  (allowed by {by})", PublicKey(member.public_key)))
    })
}

#[derive(clap::Args)]
pub struct Allow {
    #[command(flatten)]
    at: Location,
    /// What `veilram keygen` printed on the member's machine
    public_key: PublicKey,
    /// The name to list and revoke the member by
    #[arg(long)]
    name: String,
}

impl Allow {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let members = session.with(&self.at, |fs| {
            fs.vault().allow(&self.name, self.public_key.0)?;
            fs.vault().members()
        })?;
        let message = format!("{} can now open the vault with --identity", self.name);
        session.output.done(&to_json(&members), message)
    }
}

#[derive(clap::Args)]
#[group(skip)]
struct NewKeys {
    /// Write the new master key's recovery file here; it may replace this vault's old one
    #[arg(long, value_name = "FILE")]
    recovery_file: Option<PathBuf>,
}

impl NewKeys {
    fn install(&self, at: &Location, vault: &Vault, rekeying: Rekeying<'_>) -> Result<Members> {
        let file = self.recovery_file.as_deref();
        file.map(|path| check_apart_from_storage(path, at)).transpose()?;
        with_progress("encrypting anew", |_| rekey_with_recovery_file(vault, rekeying, file))?;
        if file.is_none() {
            note("no recovery file opens this vault now; `vault recovery-file` writes one");
        }
        let members = vault.members()?;
        note_members(&members);
        Ok(members)
    }
}

#[derive(clap::Args)]
pub struct Revoke {
    #[command(flatten)]
    at: Location,
    /// The member's name
    name: String,
    /// Keep the members whom this one has allowed; check their keys first
    #[arg(long)]
    keep_allowed: bool,
    /// Also replace the password, by the one in this file
    #[arg(long, value_name = "FILE")]
    new_password_file: Option<PathBuf>,
    #[command(flatten)]
    keys: NewKeys,
}

impl Revoke {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let password = self.new_password_file.as_deref().map(|file| secret::read_new(Some(file)));
        let password = password.transpose()?;
        let rekeying = Rekeying {
            revoked: Some(&self.name),
            keeps_allowed: self.keep_allowed,
            password: password.as_ref().map(|password| &password[..]),
            keep_recovery_key: None,
        };
        let members =
            session.with(&self.at, |fs| self.keys.install(&self.at, fs.vault(), rekeying))?;
        if password.is_none() {
            note("the password still works; if they knew it too, run `vault rekey`");
        }
        session.output.done(&to_json(&members), format!("revoked {}", self.name))
    }
}

#[derive(clap::Args)]
pub struct Rekey {
    #[command(flatten)]
    at: Location,
    /// Read the new password from a file, in place of a prompt
    #[arg(long, value_name = "FILE")]
    new_password_file: Option<PathBuf>,
    #[command(flatten)]
    keys: NewKeys,
}

impl Rekey {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let members = session.with(&self.at, |fs| {
            let password = secret::read_new(self.new_password_file.as_deref())?;
            let rekeying = Rekeying { password: Some(&password), ..Rekeying::default() };
            self.keys.install(&self.at, fs.vault(), rekeying)
        })?;
        session.output.done(&to_json(&members), "changed the master key and the password")
    }
}
