//! `vault put`.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use veilram_error::{Error, ErrorKind, Result};
use veilram_fs::{Existing, PutOptions, Source, VaultFiles, VaultPath};
use veilram_vault::{DEFAULT_BLOCK_SIZE, Forecast, Secret, ShapeRequest};

use super::flags::{Location, Padding, is_dash};
use super::session::Session;
use crate::output::{note, with_progress};

/// From this size on, a put points to `--bulk`.
const LARGE: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Put {
    #[command(flatten)]
    at: Location,
    /// A file, a folder, or - for standard input
    source: PathBuf,
    /// The copy's own name in the vault [default: the source's name]
    path: Option<PathBuf>,
    /// Make the vault if there is none
    #[arg(long)]
    create: bool,
    /// Load in bulk where that is faster; the storage then sees that this much was written. The
    /// first put into a vault does so anyway
    #[arg(long)]
    bulk: bool,
    /// Replace what has that name
    #[arg(long, conflicts_with = "update")]
    force: bool,
    /// Copy only files that are new, or differ in size, mode or time; delete nothing, and keep
    /// a file that is newer in the vault
    #[arg(long)]
    update: bool,
    #[command(flatten)]
    padding: Padding,
    /// Print the bytes and requests that it would take, and copy nothing
    #[arg(long)]
    estimate: bool,
}

impl Put {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let path = self.path()?;
        let existing = match (self.force, self.update) {
            (true, _) => Existing::Replace,
            (_, true) => Existing::Update,
            _ => Existing::Refuse,
        };
        let options = PutOptions { existing, bulk: self.bulk };
        let (fs, report);
        if let Some(mut stream) = self.stream(session)? {
            fs = self.open(session, 0)?.with_pad(self.padding.is_on());
            report =
                with_progress("storing", |bar| fs.put_stream(&mut stream, &path, existing, bar))?;
        } else {
            let source = super::own::scan(session, &self.at, &self.source, self.bulk)?;
            source
                .skipped
                .iter()
                .for_each(|(path, why)| note(format!("left out {}: {why}", path.display())));
            if self.estimate {
                return self.estimate(session, &source, &path, options);
            }
            fs = self
                .open(session, source.blocks(DEFAULT_BLOCK_SIZE)?)?
                .with_pad(self.padding.is_on());
            if !self.bulk
                && !self.update
                && source.totals().bytes >= LARGE
                && !fs.vault().is_unused()?
            {
                note(
                    "--bulk is faster for this much, but shows the storage that a load of this size was written",
                );
            }
            report = with_progress("storing", |bar| fs.put(&source, &path, options, bar))?;
        }
        fs.vault().rest()?;
        session.report_copy("stored", report.copied, format!("as {path}"), &report.skipped)
    }

    fn path(&self) -> Result<VaultPath> {
        // The name of "." is that of the folder that it stands for.
        let real = || Some(self.source.canonicalize().ok()?.file_name()?.into());
        let name = || {
            self.source
                .file_name()
                .map(PathBuf::from)
                .or_else(real)
                .filter(|_| !is_dash(&self.source))
        };
        let path = self.path.clone().or_else(name);
        VaultPath::parse(
            path.ok_or_else(|| Error::invalid("this source has no name, so give a PATH"))?,
        )
    }

    /// Opens the source as a stream, if its size cannot be known beforehand.
    fn stream(&self, session: &Session) -> Result<Option<Box<dyn Read>>> {
        let is_stdin = is_dash(&self.source);
        if !is_stdin
            && !self.source.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
        {
            return Ok(None);
        }
        if self.bulk || self.estimate {
            return Err(Error::invalid(
                "--bulk and --estimate need a file or a folder, whose size is known",
            ));
        }
        if is_stdin && session.common.password.password_file.as_deref().is_some_and(is_dash) {
            return Err(Error::invalid(
                "standard input cannot give both the password and the file",
            ));
        }
        if is_stdin {
            return Ok(Some(Box::new(std::io::stdin())));
        }
        let failed = |cause| Error::io(format!("cannot read {}", self.source.display()), cause);
        Ok(Some(Box::new(File::open(&self.source).map_err(failed)?)))
    }

    fn must_create(&self, session: &Session) -> Result<bool> {
        Ok(self.create && session.find(&self.at)?.is_none())
    }

    fn open(&self, session: &Session, blocks: u64) -> Result<VaultFiles> {
        if !self.must_create(session)? {
            return session.open(&self.at);
        }
        let shape = ShapeRequest::default().resolve(blocks, session.common.ram)?;
        let password = session.common.password.read(true)?;
        match session.create(&self.at, shape, &password) {
            // Another command was quicker.
            Err(error)
                if error.kind() == ErrorKind::AlreadyExists
                    && session.find(&self.at)?.is_some() =>
            {
                session.unlock(&self.at, Secret::Password(&password))
            }
            created => created,
        }
    }

    fn estimate(
        &self,
        session: &Session,
        source: &Source<'_>,
        path: &VaultPath,
        options: PutOptions,
    ) -> Result<()> {
        if self.must_create(session)? {
            let blocks = source.blocks(DEFAULT_BLOCK_SIZE)?;
            let shape = ShapeRequest::default().resolve(blocks, session.common.ram)?;
            let forecast = Forecast::of_new_vault(shape, session.common.ram)?;
            let work =
                source.work(path, shape.block_size, self.padding.is_on(), Some(&forecast))?;
            return session.report_estimate(&forecast, work);
        }
        let fs = session.open(&self.at)?.with_pad(self.padding.is_on());
        let work = fs.put_work(source, path, options)?;
        let info = fs.vault().info()?;
        if !self.update
            && !info.layout.grows()
            && source.blocks(info.block_size)? > info.capacity_blocks - info.used_blocks
        {
            note("this does not fit; the estimate is for the vault's present capacity");
        }
        session.report_estimate(&fs.vault().forecast()?, work)
    }
}
