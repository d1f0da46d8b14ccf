//! `vault put`.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use veilram_error::{Error, Result};
use veilram_fs::{Existing, PutOptions, PutReport, Selection, Source, VaultFiles, VaultPath};
use veilram_vault::{DEFAULT_BLOCK_SIZE, Forecast, ShapeRequest};

use super::flags::{Location, Padding, is_dash, path_for};
use super::own;
use super::session::Session;
use crate::excludes::Excludes;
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
    excludes: Excludes,
    /// Leave out the files that cannot be read, name them, and exit with 8
    #[arg(long)]
    keep_going: bool,
    #[command(flatten)]
    padding: Padding,
    /// Print the bytes and requests that it would take, and copy nothing
    #[arg(long)]
    estimate: bool,
}

impl Put {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let path = path_for(&self.source, self.path.as_deref())?;
        let existing = match (self.force, self.update) {
            (true, _) => Existing::Replace,
            (_, true) => Existing::Update,
            _ => Existing::Refuse,
        };
        let options = PutOptions { existing, bulk: self.bulk };
        let (fs, report) = match self.stream(session)? {
            Some(mut stream) => {
                let fs = self.open(session, 0)?;
                let report = with_progress("storing", |bar| {
                    fs.put_stream(&mut stream, &path, existing, bar)
                })?;
                (fs, report)
            }
            None => {
                let mut own = own::places(session, &self.at)?;
                if self.bulk {
                    own.expect_bulk_load(&self.source)?;
                }
                let exclude = own.exclusion();
                let mut selection = self.excludes.select(&self.source)?;
                selection.exclude = Some(&exclude);
                let source = Source::select(&selection, self.keep_going.then_some(&[]))?;
                for (path, why) in &source.skipped {
                    note(format_args!("left out {}: {why}", path.display()));
                }
                if self.estimate {
                    return self.estimate(session, &source, &path, options);
                }
                let fs = self.open(session, source.blocks(DEFAULT_BLOCK_SIZE)?)?;
                let report = self.put(&fs, &selection, source, &path, options)?;
                (fs, report)
            }
        };
        fs.vault().rest()?;
        session.report_copy("stored", report.copied, format!("as {path}"), &report.skipped)
    }

    /// With `--keep-going`, a put that fails at one file starts over without it.
    fn put(
        &self,
        fs: &VaultFiles,
        selection: &Selection<'_>,
        mut source: Source<'_>,
        path: &VaultPath,
        mut options: PutOptions,
    ) -> Result<PutReport> {
        options.bulk |= fs.vault().is_unused()?;
        if !options.bulk && !self.update && source.totals().bytes >= LARGE {
            note(
                "--bulk is faster for this much, but shows the storage that a load of this size was written",
            );
        }
        loop {
            let outcome = with_progress("storing", |bar| fs.put(&source, path, options, bar));
            let Some(failure) = source.take_failure().filter(|_| self.keep_going) else {
                let mut report = outcome?;
                report.skipped.append(&mut source.unreadable);
                return Ok(report);
            };
            source.unreadable.push(failure);
            source = Source::select(selection, Some(&source.unreadable))?;
        }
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

    fn open(&self, session: &Session, blocks: u64) -> Result<VaultFiles> {
        Ok(session.open_or_create(&self.at, self.create, blocks)?.with_pad(self.padding.is_on()))
    }

    fn estimate(
        &self,
        session: &Session,
        source: &Source<'_>,
        path: &VaultPath,
        options: PutOptions,
    ) -> Result<()> {
        if self.create && session.find(&self.at)?.is_none() {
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
