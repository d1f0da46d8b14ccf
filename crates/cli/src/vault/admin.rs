//! The commands on a vault as a whole.

use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use serde_json::{Value, json};
use veilram_error::{Error, ErrorKind, Result};
use veilram_fs::{MIN_BLOCK_SIZE, SalvageFolder, VaultFiles};
use veilram_vault::{Info, RecoveryKey, Secret, Vault};

use super::flags::{Location, ShapeFlags, check_apart_from_storage};
use super::get::note_lost_attributes;
use super::own;
use super::session::Session;
use crate::output::{count, note, with_progress};
use crate::secret::{self, SecretFile};
use crate::units;

/// The smallest vault holds the superblock, the root and one file.
const MIN_BLOCKS: u64 = 3;

fn to_json(info: &Info) -> Value {
    json!({
        "capacity": info.capacity_blocks * info.block_size,
        "used": info.used_blocks * info.block_size,
        "stored": info.stored_bytes,
        "block_size": info.block_size,
        "layout": info.layout.name().as_str(),
        "grows": info.layout.grows(),
        "first_download_bytes": info.first_download_bytes,
        "head": info.head.to_string(),
    })
}

fn capacity(info: &Info) -> HumanBytes {
    HumanBytes(info.capacity_blocks * info.block_size)
}

fn new_recovery_file(path: &Path, at: &Location) -> Result<SecretFile> {
    check_apart_from_storage(path, at)?;
    SecretFile::create(path)
}

#[derive(clap::Args)]
pub struct Init {
    #[command(flatten)]
    at: Location,
    #[command(flatten)]
    shape: ShapeFlags,
    /// Write a file that opens the vault if the password is lost
    #[arg(long, value_name = "FILE")]
    recovery_file: Option<PathBuf>,
}

impl Init {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let shape = self.shape.request().resolve(0, session.common.ram)?;
        let folder = self.at.parse()?;
        if shape.block_size < MIN_BLOCK_SIZE || shape.capacity < MIN_BLOCKS {
            return Err(Error::invalid(
                "files need a block size of 1KiB or more, and a capacity of 3 blocks",
            ));
        }
        if session.find(&self.at)?.is_some() {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("{folder} is a vault already"),
            ));
        }
        let password = session.first_password()?;
        let recovery = self
            .recovery_file
            .as_ref()
            .map(|path| new_recovery_file(path, &self.at))
            .transpose()?;
        let fs = session.create(&self.at, shape, &password)?;
        recovery.map_or(Ok(()), |file| file.fill(&fs.vault().recovery_key()?.to_text()))?;
        let info = fs.vault().info()?;
        fs.vault().rest()?;
        let room = match info.layout.grows() {
            true => "grows as it is filled".into(),
            false => format!("holds {}", capacity(&info)),
        };
        session.output.done(&to_json(&info), format!("created {folder}, which {room}"))
    }
}

pub(super) fn info(session: &Session, at: &Location) -> Result<()> {
    let info = session.open(at)?.vault().info()?;
    let text = format!(
        "capacity    {}{}\nused        {}\nstored      {}\nblock size  {}\nlayout      {}\n\
         first use   {} to download on a new machine\nhead        {}",
        capacity(&info),
        if info.layout.grows() { ", and grows by itself" } else { "" },
        HumanBytes(info.used_blocks * info.block_size),
        HumanBytes(info.stored_bytes),
        HumanBytes(info.block_size),
        info.layout.name().as_str(),
        HumanBytes(info.first_download_bytes),
        info.head
    );
    session.output.result(&to_json(&info), text)
}

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    at: Location,
    /// Also copy every intact file to this new folder, without writing to the vault
    #[arg(long, value_name = "DEST")]
    salvage: Option<PathBuf>,
    /// Salvage this snapshot in place of the present files
    #[arg(long, value_name = "ID|DATE", requires = "salvage")]
    snapshot: Option<String>,
}

impl Check {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        if let Some(dest) = &self.salvage {
            own::guard(session, &self.at)?.check_outside(dest)?;
            own::places(session, &self.at)?.check_outside_mounts(dest, "a salvage")?;
            veilram_destination::signals::remove_partial_copies_on_signal()?;
        }
        let fs = session.open(&self.at)?;
        let folder = self.salvage.as_deref().map(SalvageFolder::prepare).transpose()?;
        let verdict = with_progress("checking", |bar| fs.vault().check(bar));
        if let Some(folder) = folder {
            return salvage(session, &fs, &folder, self.snapshot.as_deref(), verdict.err());
        }
        let info = verdict.map_err(|error| match error.kind() {
            ErrorKind::Tampered => {
                Error::tampered(format!("{error}; --salvage DEST copies out what is intact"))
            }
            _ => error,
        })?;
        let json = json!({"intact": true, "stored": info.stored_bytes});
        session.output.result(&json, format!("intact: {} verified", HumanBytes(info.stored_bytes)))
    }
}

fn salvage(
    session: &Session,
    fs: &VaultFiles,
    dest: &SalvageFolder,
    snapshot: Option<&str>,
    damage: Option<Error>,
) -> Result<()> {
    let report =
        with_progress("salvaging", |bar| fs.salvage(dest, damage.is_some(), snapshot, bar))?;
    note_lost_attributes(report.without_attributes);
    let lost: Vec<_> = report.lost.iter().map(|path| path.to_string_lossy()).collect();
    let files = report.copied.files;
    let size = report.copied.bytes;
    let json = json!({"intact": damage.is_none(), "files": files, "size": size, "lost": lost});
    let text = format!("copied out {} ({})", count(files, "file"), HumanBytes(size));
    let outcome =
        session.output.done_with_exceptions(json, text, &report.skipped, "not fully saved");
    let Some(damage) = damage else { return outcome };
    let message = format!("{damage}; the latest changes may be missing from the copy");
    if outcome.is_err() && damage.kind() != ErrorKind::Tampered {
        note(message);
        return outcome;
    }
    Err(Error::new(damage.kind(), message))
}

#[derive(clap::Args)]
pub struct Passwd {
    #[command(flatten)]
    at: Location,
    /// Read the new password from a file, in place of a prompt
    #[arg(long, value_name = "FILE")]
    new_password_file: Option<PathBuf>,
    /// Open the vault with its recovery file, in place of the old password
    #[arg(long, value_name = "FILE")]
    recovery_file: Option<PathBuf>,
}

impl Passwd {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let fs = match &self.recovery_file {
            Some(path) => {
                let mut text = secret::read_file(path)?;
                // The text is checked in place, so that the key gets no copy that is not wiped.
                if str::from_utf8(&text).is_err() {
                    text.retain(u8::is_ascii);
                }
                let key = RecoveryKey::from_text(str::from_utf8(&text).unwrap_or_default())?;
                session.require(&self.at)?;
                session.unlock(&self.at, Secret::Recovery(&key))?
            }
            None => session.open(&self.at)?,
        };
        let password = secret::read_new(self.new_password_file.as_deref())?;
        fs.vault().change_password(&password)?;
        fs.vault().rest()?;
        note(
            "the vault's master key stays the same, so whoever knew the old password or has a \
             recovery file may keep access; `vault rekey` shuts them out",
        );
        session.output.done(&json!({"changed": true}), "changed the password")
    }
}

#[derive(clap::Args)]
pub struct RecoveryFile {
    #[command(flatten)]
    at: Location,
    /// The new file
    file: PathBuf,
}

impl RecoveryFile {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let fs = session.open(&self.at)?;
        // This verifies the vault, since the key of one that was swapped in would be of no use to
        // its owner.
        fs.vault().info()?;
        let file = new_recovery_file(&self.file, &self.at)?;
        file.fill(&fs.vault().recovery_key()?.to_text())?;
        fs.vault().rest()?;
        let shown = self.file.display().to_string();
        session.output.done(
            &json!({"recovery_file": shown}),
            format!("wrote {shown}; keep it apart from the vault"),
        )
    }
}

#[derive(clap::Args)]
pub struct Grow {
    #[command(flatten)]
    at: Location,
    /// The new capacity
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    capacity: u64,
}

impl Grow {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let info = session.with(&self.at, |fs| {
            let vault = fs.vault();
            with_progress("growing", |_| {
                vault.grow(self.capacity.div_ceil(vault.block_size() as u64))
            })?;
            vault.info()
        })?;
        session.output.done(&to_json(&info), format!("the vault now holds {}", capacity(&info)))
    }
}

#[derive(clap::Args)]
pub struct AcceptRollback {
    #[command(flatten)]
    at: Location,
    /// Accept even a copy from before a change of members or keys, which lets revoked ones back in
    #[arg(long)]
    old_keys: bool,
}

impl AcceptRollback {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let accept =
            if self.old_keys { Vault::accept_rollback_of_keys } else { Vault::accept_rollback };
        let info = session.with(&self.at, |fs| {
            with_progress("reshuffling", |_| accept(fs.vault()))?;
            super::members::note_members(&fs.vault().members()?);
            fs.vault().info()
        })?;
        let message = format!("accepted and reshuffled; the head is now {}", info.head);
        session.output.done(&to_json(&info), message)
    }
}
