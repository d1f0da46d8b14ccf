//! What one run of a vault command needs: reaching the vault, opening it, and reporting the result.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use indicatif::HumanBytes;
use serde_json::{Value, json};
use veilram_error::{Error, ErrorKind, Result, Skipped};
use veilram_fs::{Totals, VaultFiles};
use veilram_remote::ConnectOptions;
use veilram_tls::Identity;
use veilram_vault::server::VaultServer;
use veilram_vault::{Forecast, Secret, Settings, Shape, ShapeRequest, Vault, Work};

use super::flags::{Common, Location};
use crate::output::{Output, count};
use crate::secret::Bytes;

/// What the user opens a vault with.
pub(super) enum Credential {
    Password(Bytes),
    Member(Identity),
}

impl Credential {
    pub fn secret(&self) -> Secret<'_> {
        match self {
            Self::Password(password) => Secret::Password(password),
            Self::Member(identity) => Secret::Member(identity.seed()),
        }
    }
}

pub(super) struct Session {
    pub common: Common,
    pub output: Output,
    pub connect: ConnectOptions,
    server: OnceLock<Arc<dyn VaultServer>>,
    start: Instant,
}

impl Session {
    pub fn new(common: Common, output: Output) -> Self {
        let connect = ConnectOptions::new(common.timeout);
        Self { common, output, connect, server: OnceLock::new(), start: Instant::now() }
    }

    /// Returns a session for a second vault, whose traffic counts with this one's.
    pub fn for_another_vault(&self) -> Self {
        let common = Common { expect_head: None, ..self.common.clone() };
        Self { connect: self.connect.clone(), ..Self::new(common, self.output) }
    }

    fn settings(&self, at: &Location) -> Result<Settings> {
        let mut settings = at.parse()?.settings(None)?;
        let Common { ram, expect_head, timeout, .. } = self.common;
        settings.ram = ram;
        settings.expect_head = expect_head;
        settings.timeout = timeout;
        Ok(settings)
    }

    fn server(&self, at: &Location) -> Result<Arc<dyn VaultServer>> {
        if let Some(server) = self.server.get() {
            return Ok(server.clone());
        }
        let server = at.parse()?.server(&self.connect, false)?;
        Ok(self.server.get_or_init(|| server).clone())
    }

    /// Returns the server, or `None` if it has no vault, so that nobody types a password in vain.
    pub fn find(&self, at: &Location) -> Result<Option<Arc<dyn VaultServer>>> {
        let server = self.server(at)?;
        match server.root() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            root => root.map(|_| Some(server)),
        }
    }

    /// Fails unless a new vault could be made there.
    pub fn check_vacant(&self, at: &Location) -> Result<()> {
        self.server(at)?.check_vacant()
    }

    pub fn require(&self, at: &Location) -> Result<Arc<dyn VaultServer>> {
        let folder = at.parse()?;
        self.find(at)?.ok_or_else(|| {
            let advice = folder.missing_bucket(&self.connect).map(|error| error.to_string());
            let advice = advice
                .as_deref()
                .unwrap_or("`vault init` makes one, as does --create with `put` or `backup`");
            Error::not_found(format!("there is no vault in {folder}; {advice}"))
        })
    }

    pub fn unlock(&self, at: &Location, secret: Secret<'_>) -> Result<VaultFiles> {
        self.unlock_blocks(at, secret).map(VaultFiles::new)
    }

    pub fn unlock_blocks(&self, at: &Location, secret: Secret<'_>) -> Result<Vault> {
        let vault = Vault::open(self.server(at)?, secret, self.settings(at)?)?;
        tracing::info!(block_size = vault.block_size(), is_shared = vault.is_shared(), time = ?self.start.elapsed(), "the vault is open");
        Ok(vault)
    }

    pub fn open(&self, at: &Location) -> Result<VaultFiles> {
        self.require(at)?;
        self.unlock(at, self.credential()?.secret())
    }

    pub fn credential(&self) -> Result<Credential> {
        match &self.common.identity {
            Some(path) => Identity::load(path).map(Credential::Member),
            None => self.common.password.read(false).map(Credential::Password),
        }
    }

    /// Returns the password of a vault that is about to be made.
    pub fn first_password(&self) -> Result<Bytes> {
        if self.common.identity.is_some() {
            return Err(Error::invalid(
                "a new vault has no members; make it with a password, and then use `vault allow`",
            ));
        }
        self.common.password.read(true)
    }

    /// With `may_create`, this makes a vault for about so many blocks if there is none.
    pub fn open_or_create(
        &self,
        at: &Location,
        may_create: bool,
        blocks: u64,
    ) -> Result<VaultFiles> {
        if !may_create || self.find(at)?.is_some() {
            return self.open(at);
        }
        let shape = ShapeRequest::default().resolve(blocks, self.common.ram)?;
        let password = self.first_password()?;
        match self.create(at, shape, &password) {
            // Another command was quicker.
            Err(error) if error.kind() == ErrorKind::AlreadyExists && self.find(at)?.is_some() => {
                self.unlock(at, Secret::Password(&password))
            }
            created => created,
        }
    }

    pub fn create(&self, at: &Location, shape: Shape, password: &[u8]) -> Result<VaultFiles> {
        let settings = self.prepare(at)?;
        Vault::create(self.server(at)?, password, shape, settings).map(VaultFiles::new)
    }

    pub fn create_copy(
        &self,
        at: &Location,
        shape: Shape,
        password: &[u8],
        source: &Vault,
    ) -> Result<Vault> {
        let settings = self.prepare(at)?;
        source.create_copy(self.server(at)?, password, shape, settings)
    }

    /// Makes the folder of a new vault, and returns the vault's settings.
    fn prepare(&self, at: &Location) -> Result<Settings> {
        if self.common.expect_head.is_some() {
            return Err(Error::tampered(
                "--expect-head names a vault's history, and there is no vault",
            ));
        }
        let settings = self.settings(at)?;
        at.parse()?.create_folder(&self.connect)?;
        Ok(settings)
    }

    /// Opens the vault, runs `act`, and closes it again.
    pub fn with<T>(&self, at: &Location, act: impl FnOnce(&VaultFiles) -> Result<T>) -> Result<T> {
        let fs = self.open(at)?;
        let value = act(&fs)?;
        fs.vault().rest().map(|()| value)
    }

    pub fn seconds(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    /// Returns what `--json` says of any copy.
    pub fn copy_json(&self, copied: Totals) -> Value {
        let traffic = self.connect.meter.traffic();
        json!({
            "files": copied.files,
            "folders": copied.folders,
            "size": copied.bytes,
            "bytes": traffic.bytes(),
            "read_bytes": traffic.read_bytes,
            "written_bytes": traffic.written_bytes,
            "requests": traffic.requests,
            "seconds": self.seconds(),
        })
    }

    pub fn report_copy(
        &self,
        verb: &str,
        copied: Totals,
        place: impl std::fmt::Display,
        skipped: &[Skipped],
    ) -> Result<()> {
        let files = count(copied.files, "file");
        let size = HumanBytes(copied.bytes);
        let message = format!("{verb} {files} ({size}) {place} in {:.1} s", self.seconds());
        self.output.done_except(self.copy_json(copied), message, skipped)
    }

    pub fn report_estimate(&self, forecast: &Forecast, work: Work) -> Result<()> {
        let traffic = forecast.traffic(work);
        let json = json!({
            "bytes": traffic.bytes(),
            "read_bytes": traffic.read_bytes,
            "written_bytes": traffic.written_bytes,
            "requests": traffic.requests,
            "accesses": work.accesses,
            "bulk_blocks": work.bulk_blocks,
            "scans": work.scans,
        });
        let text = format!(
            "about {} bytes ({} read, {} written) in {} requests",
            traffic.bytes(),
            HumanBytes(traffic.read_bytes),
            HumanBytes(traffic.written_bytes),
            traffic.requests
        );
        self.output.result(&json, text)
    }
}
