//! What an operator does to a server's folder.

use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use serde_json::{Value, json};
use veilram_channels::Peers;
use veilram_destination::check_outside_storage;
use veilram_error::{Error, ErrorKind, Result, Skipped};
use veilram_table::{
    LocalTable, Rights, ServerFolder, TableSize, back_up, is_healthy, restore_backup,
};
use veilram_tls::Identity;

use super::load::{Entries, NO_ROWS};
use super::{access, servers};
use crate::dialect::DialectArgs;
use crate::output::{Output, count, printable};
use crate::{machine, units};

#[derive(clap::Args)]
struct IdentityArgs {
    /// The list of the three servers, the same for all
    #[arg(long, value_name = "FILE", requires = "identity")]
    peers: Option<PathBuf>,
    /// This server's private key, from keygen
    #[arg(long, value_name = "FILE", requires = "peers")]
    identity: Option<PathBuf>,
}

impl IdentityArgs {
    /// Makes the server's folder, or returns `None` if the flags were not given.
    fn create(&self, dir: &Path, size: Option<TableSize>) -> Option<Result<ServerFolder>> {
        let (peers, identity) = self.peers.as_ref().zip(self.identity.as_ref())?;
        let create =
            || ServerFolder::create(dir, Peers::load(peers)?, Identity::load(identity)?, size);
        Some(create())
    }
}

fn next_step(dir: &Path) -> String {
    format!("Start it with `veilram table serve {}`.", dir.display())
}

#[derive(clap::Args)]
pub struct Init {
    /// A new or empty folder
    dir: PathBuf,
    /// The most entries
    #[arg(long, value_name = "N", required_unless_present = "sizes_from")]
    capacity: Option<u64>,
    /// The most bytes in a value
    #[arg(long, value_name = "SIZE", value_parser = units::size, required_unless_present = "sizes_from")]
    value_size: Option<u64>,
    /// The most bytes in a key, whose text is kept for `export`; 0 keeps only hashes, of any key [default: 64]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    key_size: Option<u64>,
    /// Take the sizes that are not given from a file that is to be loaded, with room to grow
    #[arg(long, value_name = "FILE")]
    sizes_from: Option<PathBuf>,
    /// That file's column of keys
    #[arg(long, value_name = "NAME", requires = "sizes_from")]
    key_column: Option<String>,
    /// That file is an export
    #[arg(long, requires = "sizes_from", conflicts_with = "key_column")]
    exported: bool,
    #[command(flatten)]
    server: IdentityArgs,
    /// Make all three servers and a client.toml here, for trying it out; this hides nothing
    #[arg(long, conflicts_with_all = ["peers", "identity"], required_unless_present = "peers")]
    local: bool,
    /// The first of the six ports of a local table
    #[arg(long, value_name = "P", default_value = "7400", conflicts_with = "peers")]
    base_port: u16,
    #[command(flatten)]
    dialect: DialectArgs,
}

impl Init {
    /// A file gets twice its rows, and a quarter more than its longest value. The sizes are public, so they are rounded.
    fn size(&self) -> Result<TableSize> {
        let needed = match &self.sizes_from {
            Some(path) => Entries::open(
                path,
                &self.dialect.get()?,
                self.key_column.as_deref(),
                self.exported,
            )?
            .measure(NO_ROWS)?,
            None => NO_ROWS,
        };
        let roomy = (needed.value_size + needed.value_size / 4)
            .max(1)
            .next_multiple_of(32)
            .min(TableSize::MAX_VALUE_SIZE);
        let size = TableSize {
            capacity: self.capacity.unwrap_or((2 * needed.capacity).max(1).next_multiple_of(1000)),
            value_size: self.value_size.unwrap_or(roomy.max(needed.value_size)),
            key_size: self.key_size.unwrap_or(needed.key_size.max(1).next_multiple_of(64)),
        };
        size.check()
    }

    pub fn run(self, output: Output) -> Result<()> {
        check_outside_storage(&self.dir)?;
        let size = self.size()?;
        machine::check_memory(size.memory() * if self.local { 3.0 } else { 1.0 })?;
        let mut json = json!(size);
        let made = match self.server.create(&self.dir, Some(size)).transpose()? {
            Some(folder) => {
                json["server"] = folder.me.into();
                format!("server {}", folder.me)
            }
            None => {
                let client = LocalTable::create(&self.dir, size, self.base_port)?.client_path();
                json["client"] = client.to_string_lossy().into();
                format!("a table of three servers, and {}", client.display())
            }
        };
        output.done(
            &json,
            format!(
                "Made {made}, with --capacity {} --value-size {} --key-size {}. {}",
                size.capacity,
                size.value_size,
                size.key_size,
                next_step(&self.dir)
            ),
        )
    }
}

#[derive(clap::Args)]
pub struct Status {
    /// The server's folder
    dir: PathBuf,
}

impl Status {
    pub fn run(self, output: Output) -> Result<()> {
        let reports = servers(&self.dir)?.iter().map(report).collect::<Result<Vec<_>>>()?;
        let (all, texts): (Vec<_>, Vec<_>) = reports.into_iter().unzip();
        let serving = all.iter().all(|server| server["serving"] == true);
        let capacity = &all[0]["capacity"];
        let value_size = &all[0]["value_size"];
        let json = json!({"serving": serving, "capacity": capacity, "value_size": value_size, "key_size": all[0]["key_size"], "servers": all});
        output.result(&json, texts.join("\n\n"))?;
        if serving {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::Unreachable, "the table is not serving"))
        }
    }
}

/// Describes one server, in JSON and as text.
fn report(folder: &ServerFolder) -> Result<(Value, String)> {
    let agreed = folder.size()?;
    let stored = folder.stored()?;
    let tokens = folder.tokens()?;
    let running = folder.is_served()?;
    let serving = running && is_healthy(folder.peer())?;
    let size = stored.as_ref().map(|stored| stored.size).or(agreed);
    let state = match (running, serving) {
        (false, _) => "stopped",
        (true, false) => "running, but not serving; its log says why",
        (true, true) => "serving",
    };
    let mut lines = vec![format!("server {}   {state}, at {}", folder.me, folder.client_address())];
    if let Some(size @ TableSize { capacity, .. }) = size {
        lines.push(format!("capacity   {size}"));
        let pending = agreed.filter(|agreed| agreed.capacity > capacity);
        lines.extend(
            pending.map(|to| format!("growing    to {}, once all three agree", to.capacity)),
        );
    }
    lines.push(stored.as_ref().map_or("stored     nothing yet".into(), |stored| {
        format!("stored     {}, from snapshot {}", HumanBytes(stored.bytes), stored.snapshot)
    }));
    let mut clients = Vec::new();
    for (name, Rights { read_only, may_export }) in tokens.clients() {
        let note = [(read_only, " (read-only)"), (may_export, " (may export)")]
            .map(|(has, what)| if has { what } else { "" })
            .concat();
        lines.push(format!("client     {}{note}", printable(name)));
        clients.push(json!({"name": name, "read_only": read_only, "export": may_export}));
    }
    let json = json!({
        "server": folder.me, "address": folder.client_address(), "running": running, "serving": serving,
        "capacity": size.map(|size| size.capacity), "value_size": size.map(|size| size.value_size),
        "key_size": size.map(|size| size.key_size),
        "agreed_capacity": agreed.map(|size| size.capacity),
        "snapshot": stored.as_ref().map(|stored| stored.snapshot),
        "stored_bytes": stored.map(|stored| stored.bytes), "clients": clients,
    });
    Ok((json, lines.join("\n")))
}

#[derive(clap::Args)]
pub struct Backup {
    /// The server's folder
    dir: PathBuf,
    /// A new or empty folder
    dest: PathBuf,
}

impl Backup {
    pub fn run(self, output: Output) -> Result<()> {
        check_outside_storage(&self.dest)?;
        let unfit_servers = back_up(&self.dir, &self.dest)?;
        let snapshot = servers(&self.dest)?[0].stored()?.map(|stored| stored.snapshot);
        let message = snapshot
            .map_or("Copied. The server has stored nothing yet.".into(), |number| {
                format!("Copied snapshot {number} and the writes since.")
            });
        let as_skipped = |server| Skipped {
            path: format!("the state of server {server}'s latest backup").into(),
            cause:
                "this server has lost it, so the two do not fit; have that operator back up again"
                    .into(),
        };
        let skipped: Vec<_> = unfit_servers.into_iter().map(as_skipped).collect();
        output.done_except(json!({"snapshot": snapshot}), message, &skipped)
    }
}

#[derive(clap::Args)]
pub struct Restore {
    /// The server's folder, which must be gone or empty; or a local table that lacks one
    dir: PathBuf,
    /// A backup to start from
    #[arg(conflicts_with_all = ["peers", "identity"])]
    backup: Option<PathBuf>,
    #[command(flatten)]
    server: IdentityArgs,
}

impl Restore {
    pub fn run(self, output: Output) -> Result<()> {
        let dir = &self.dir;
        check_outside_storage(dir)?;
        let restored = if let Some(backup) = &self.backup {
            restore_backup(backup, dir)?;
            servers(dir)?
        } else if let Some(folder) = self.server.create(dir, None) {
            vec![folder?]
        } else {
            let local = LocalTable::at(dir).or_else(|| LocalTable::at(dir.parent()?));
            let needs = "give a backup to start from, or the server's --peers and --identity";
            local.ok_or_else(|| Error::invalid(needs))?.restore()?
        };
        if restored.is_empty() {
            return Err(Error::invalid(
                "no server's folder is gone or empty; move a damaged one away first",
            ));
        }
        let clients = access::after_restore(&restored)?;
        let numbers: Vec<_> = restored.iter().map(|server| server.me).collect();
        let made = count(restored.len() as u64, "server");
        let json = json!({"servers": numbers, "clients": clients});
        output.done(&json, format!("Made {made} again. {}", next_step(dir)))
    }
}

#[derive(clap::Args)]
pub struct Grow {
    /// The server's folder
    dir: PathBuf,
    /// The most entries
    #[arg(long, value_name = "N")]
    capacity: u64,
}

impl Grow {
    pub fn run(self, output: Output) -> Result<()> {
        let servers = servers(&self.dir)?;
        let mut needed = 0.0;
        for server in &servers {
            // A running server has taken part of what it needs already.
            let taken = server.stored()?.filter(|_| server.is_served().unwrap_or(false));
            needed +=
                server.grown(self.capacity)?.memory() - taken.map_or(0.0, |now| now.size.memory());
        }
        machine::check_memory(needed)?;
        servers.iter().try_for_each(|server| server.grow(self.capacity))?;
        let message = format!(
            "The table grows to {} entries once all three serve and have agreed.",
            self.capacity
        );
        output.done(&json!({"capacity": self.capacity}), message)
    }
}

#[derive(clap::Args)]
pub struct Replace {
    /// The server's folder
    dir: PathBuf,
    /// The new list of the three servers, the same for all
    #[arg(long, value_name = "FILE")]
    peers: PathBuf,
    /// This server's new private key, if it is the one whose key changes
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,
}

impl Replace {
    pub fn run(self, output: Output) -> Result<()> {
        let identity = self.identity.as_deref().map(Identity::load).transpose()?;
        let replaced = ServerFolder::replace(&self.dir, Peers::load(&self.peers)?, identity)?;
        let message = replaced.map_or("Took the new list, in which no key has changed.".into(), |server| {
            format!(
                "Server {server} has a new key. Once all three serve with this list, they draw fresh shares. Then take a \
                 new backup, destroy the older ones, and have the clients put that server's address and key in client.toml."
            )
        });
        output.done(&json!({"replaced": replaced}), message)
    }
}
