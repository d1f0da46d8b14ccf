//! Giving clients access and ending it, in a way that outlasts the loss of a server.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;
use veilram_crypto::Entropy;
use veilram_error::{ErrorKind, Result};
use veilram_system::files::{cannot, read_if_there, replace};
use veilram_system::owner::create_folders;
use veilram_table::{Rights, ServerFolder, is_healthy};
use veilram_vault::state_dir;

use super::servers;
use crate::output::{Output, note};

/// How long the other two get to take a copy of the list, if the table pauses.
const DEPOSIT_TIME: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Allow {
    /// The server's folder
    dir: PathBuf,
    /// A name for the client, for `revoke` and `status`
    name: String,
    /// Let it get, but not put, delete or load
    #[arg(long)]
    read_only: bool,
    /// Let it write too, which a new name may by default; a known name keeps its rights
    #[arg(long, conflicts_with = "read_only")]
    read_write: bool,
    /// Let it export the whole table, and learn the exact count, if all three operators do
    #[arg(long)]
    export: bool,
    /// Take that right from a known name
    #[arg(long, conflicts_with = "export")]
    no_export: bool,
}

impl Allow {
    pub fn run(self, output: Output) -> Result<()> {
        let servers = servers(&self.dir)?;
        let rights = (self.read_only || self.read_write).then_some(self.read_only);
        let change = |old: Rights| Rights {
            read_only: rights.unwrap_or(old.read_only),
            may_export: self.export || old.may_export && !self.no_export,
        };
        let tokens = servers.iter().map(|server| server.allow(&self.name, change));
        let tokens = tokens.collect::<Result<Vec<_>>>()?;
        let read_only = tokens.iter().any(|token| token.rights.read_only);
        let may_export = tokens.iter().all(|token| token.rights.may_export);
        if read_only && rights.is_none() {
            note("this client stays read-only; --read-write lets it write");
        }
        if tokens.iter().any(|token| token.replaces) {
            make_revocation_durable(&servers)?;
        }
        let toml: String = tokens.into_iter().map(|token| token.entry).collect();
        let json = json!({"name": self.name, "read_only": read_only, "export": may_export, "client_toml": toml});
        output.result(&json, toml.strip_suffix('\n').unwrap_or(&toml))
    }
}

#[derive(clap::Args)]
pub struct Revoke {
    /// The server's folder
    dir: PathBuf,
    /// The name that `allow` was given
    name: String,
}

impl Revoke {
    pub fn run(self, output: Output) -> Result<()> {
        let servers = servers(&self.dir)?;
        let revoked = servers.iter().map(|server| server.revoke(&self.name));
        // Some of a local table's servers may have revoked the name already. So a real failure
        // counts most, then a success, and an unknown name only if all say so.
        let rank = |outcome: &Result<()>| match outcome {
            Err(error) if error.kind() == ErrorKind::NotFound => 0,
            Ok(()) => 1,
            Err(_) => 2,
        };
        revoked.max_by_key(rank).transpose()?;
        make_revocation_durable(&servers)?;
        output.done(&json!({"revoked": self.name}), format!("Revoked {}.", self.name))
    }
}

/// Returns the path in the operator's state folder of a sealed copy of the server's list of
/// clients.
fn state_copy(server: &ServerFolder) -> Result<PathBuf> {
    Ok(state_dir()?.join("tables").join(server.peer().public_key.to_string()))
}

fn save_state_copy(server: &ServerFolder) -> Result<()> {
    let path = state_copy(server)?;
    create_folders(&path.with_file_name(""), 0o700).map_err(cannot("create", &path))?;
    replace(path, server.seal_tokens(&server.tokens()?, &Entropy::from_os()?))
}

/// Waits until the other two keep the list as it is, and says whether they do.
fn wait_for_deposit(server: &ServerFolder) -> Result<bool> {
    let start = Instant::now();
    while !server.is_deposited(&server.tokens()?)? {
        let is_late = start.elapsed() > Duration::from_secs(1);
        if !server.is_served()?
            || start.elapsed() > DEPOSIT_TIME
            || (is_late && !is_healthy(server.peer())?)
        {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(if is_late { 250 } else { 10 }));
    }
    Ok(true)
}

/// Saves the end of a token where a restore will find it: in the operator's state folder, and with
/// the other two servers.
fn make_revocation_durable(servers: &[ServerFolder]) -> Result<()> {
    let mut is_deposited = true;
    for server in servers {
        // This copy may fail: a service's user often has no home folder, and the other two servers'
        // copies matter more.
        let _ = save_state_copy(server);
        is_deposited &= wait_for_deposit(server)?;
    }
    if !is_deposited {
        note(
            "the old token has ended here, but the other servers learn of it only when the table \
             serves; if this machine is lost before then, repeat this command after the restore",
        );
    }
    Ok(())
}

/// Repeats the revocations that this machine remembers, and names the clients that remain.
pub(super) fn after_restore(servers: &[ServerFolder]) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for server in servers {
        if let Ok(Some(sealed)) = state_copy(server).and_then(|path| read_if_there(&path)) {
            server.merge_revocations(sealed)?;
        }
        names.extend(server.tokens()?.clients().map(|(name, _)| name.to_owned()));
    }
    if !names.is_empty() {
        note(format!(
            "these clients have access again, as in the backup: {}. Revoke any that you have \
             revoked since, before you serve",
            Vec::from_iter(names.iter().map(String::as_str)).join(", ")
        ));
    }
    Ok(names)
}
