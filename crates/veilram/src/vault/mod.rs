//! The public face of a vault.

mod backups;
mod members;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use veilram_destination::{Guard, PathDestination};
use veilram_error::Skipped;
use veilram_fs::{
    Existing, Kind, Listed, NamePattern, PutOptions, Source, Status, Totals, VaultFiles, VaultPath,
};
use veilram_remote::{ConnectOptions, Location};
use veilram_vault::{DEFAULT_BLOCK_SIZE, DEFAULT_RAM, Secret, Settings, ShapeRequest, state_dir};

pub use self::backups::BackupOptions;
pub use self::members::{Member, RekeyOptions};
use crate::{Batch, BlockId, Error, ErrorKind, Layout, Op, Result};

/// How to create or open a vault. Start from the default and set what you need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VaultOptions {
    /// The memory budget in bytes.
    pub ram: u64,
    /// For a new vault: the bytes that it can hold. With 0, the default, it grows by itself, and the
    /// storage learns roughly how much it has held. The levels cannot, and get 4 GiB.
    pub capacity: u64,
    /// For a new vault: the most bytes in one block. Files need 1 KiB or more.
    pub block_size: u64,
    /// For a new vault: by default the partitions, if their index fits the memory budget.
    pub layout: Option<Layout>,
    /// For new partitions: the bytes of recent blocks that each machine keeps, by default 256 MiB.
    pub cache: Option<u64>,
    /// Where this machine keeps its cache, and remembers the vault's last head. By default `$VEILRAM_STATE_DIR`, or
    /// the user's state folder.
    pub state_dir: Option<PathBuf>,
    /// How long a server, a bucket, or another process that holds the folder may be silent.
    pub timeout: Duration,
    /// Whether operations on files add accesses, so that the storage learns only a class of size.
    /// Without that it can know a file again by its size. It is on by default.
    pub pad: bool,
    /// Hears what the user should know although nothing failed, such as that this machine has never
    /// seen the vault. By default that goes to standard error, as one line.
    pub on_notice: Option<fn(&str)>,
}

impl Default for VaultOptions {
    fn default() -> Self {
        Self {
            ram: DEFAULT_RAM,
            capacity: 0,
            layout: None,
            cache: None,
            block_size: DEFAULT_BLOCK_SIZE,
            state_dir: None,
            timeout: Duration::from_secs(30),
            pad: true,
            on_notice: None,
        }
    }
}

impl VaultOptions {
    fn settings(&self, location: &Location) -> Result<Settings> {
        let mut settings = location.settings(self.state_dir.clone())?;
        settings.ram = self.ram;
        settings.timeout = self.timeout;
        settings.notify = self.on_notice.unwrap_or(settings.notify);
        Ok(settings)
    }
}

/// What is known of a file or a folder.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metadata {
    /// Whether it is a folder.
    pub is_dir: bool,
    /// In bytes, and zero for a folder.
    pub size: u64,
    /// When it was last modified.
    pub modified: SystemTime,
    /// Whether it is a symbolic link.
    pub is_symlink: bool,
    /// Differs whenever the file was replaced or changed.
    pub version: [u8; 32],
}

fn metadata(Status { attributes, version }: Status) -> Metadata {
    Metadata {
        is_dir: attributes.kind == Kind::Folder,
        size: attributes.size,
        modified: attributes.modified(),
        is_symlink: attributes.kind == Kind::Symlink,
        version: version.0,
    }
}

fn described(Listed { path, attributes, version, .. }: Listed) -> (PathBuf, Metadata) {
    (path, metadata(Status { attributes, version }))
}

/// Files and blocks on storage that is not trusted. It sees how many accesses are made
/// and when, but not which data they touch or whether they read or write.
///
/// Its location is a folder, `s3://bucket/prefix` (with the usual `AWS_*` variables),
/// `sftp://USER@HOST/PATH`, the address of a `veilram vault serve`, or `@FILE` for a file that holds the address.
///
/// Any number of threads and processes may use a vault at once, and through a bucket or a server,
/// any number of machines. Every change is atomic, and durable when its call returns. One that
/// fails as [`ErrorKind::Unreachable`] may have been made or not.
pub struct Vault {
    files: VaultFiles,
    /// The vault's own folder, if it was named by that.
    folder: Option<PathBuf>,
    state_dir: PathBuf,
}

impl Vault {
    fn new(
        vault: veilram_vault::Vault,
        location: &Location,
        options: &VaultOptions,
    ) -> Result<Self> {
        let state = options.state_dir.clone().map_or_else(state_dir, Ok)?;
        Ok(Self {
            files: VaultFiles::new(vault).with_pad(options.pad),
            folder: location.folder().map(Path::to_owned),
            state_dir: std::path::absolute(&state).unwrap_or(state),
        })
    }

    fn with_files(&self, files: VaultFiles) -> Self {
        Self { files, folder: self.folder.clone(), state_dir: self.state_dir.clone() }
    }

    /// Makes a vault in a place that is new or empty.
    pub fn create(
        location: impl AsRef<Path>,
        password: impl AsRef<[u8]>,
        options: &VaultOptions,
    ) -> Result<Self> {
        let location = Location::parse(location.as_ref())?;
        let settings = options.settings(&location)?;
        let request = ShapeRequest {
            layout: options.layout,
            capacity: (options.capacity > 0).then_some(options.capacity),
            block_size: Some(options.block_size),
            cache: options.cache,
        };
        let shape = request.resolve(0, options.ram)?;
        let server = location.server(&ConnectOptions::new(options.timeout), true)?;
        let vault = veilram_vault::Vault::create(server, password.as_ref(), shape, settings)?;
        Self::new(vault, &location, options)
    }

    /// Opens a vault, and checks that it was not rolled back.
    pub fn open(
        location: impl AsRef<Path>,
        password: impl AsRef<[u8]>,
        options: &VaultOptions,
    ) -> Result<Self> {
        Self::unlock(location.as_ref(), Secret::Password(password.as_ref()), options)
    }

    fn unlock(location: &Path, secret: Secret<'_>, options: &VaultOptions) -> Result<Self> {
        let location = Location::parse(location)?;
        let server = location.server(&ConnectOptions::new(options.timeout), false)?;
        let vault = veilram_vault::Vault::open(server, secret, options.settings(&location)?)?;
        vault.usage()?;
        Self::new(vault, &location, options)
    }

    /// Another handle on this vault, with or without [`VaultOptions::pad`].
    pub fn with_pad(&self, pad: bool) -> Self {
        self.with_files(self.files.with_pad(pad))
    }

    /// Finishes the background work that is due. Dropping does too, but cannot report an error.
    pub fn close(self) -> Result<()> {
        self.files.vault().rest()
    }

    /// Finishes the background work that is due, stops the threads that do it, and gives up the
    /// lock on a folder, as is wise before a fork. The next use starts them again.
    pub fn pause(&self) -> Result<()> {
        self.files.vault().rest()
    }

    /// The content of a file.
    pub fn read_bytes(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_to(path, &mut bytes).map(|()| bytes)
    }

    /// Streams a file out.
    pub fn read_to(&self, path: impl AsRef<Path>, output: &mut dyn Write) -> Result<()> {
        // A scan would hold up all other threads, and give the output nothing until it is over.
        self.files
            .with_scans(false)
            .get_stream(&VaultPath::parse(path)?, output, &mut |_, _| {})
            .map(drop)
    }

    /// The bytes of a file that lie in `range`, with the metadata of the version that they are from.
    /// The storage learns the class of the range's length, or of the file's if that is less.
    pub fn read_range(
        &self,
        path: impl AsRef<Path>,
        range: Range<u64>,
    ) -> Result<(Vec<u8>, Metadata)> {
        let (bytes, status) = self.files.get_range(&VaultPath::parse(path)?, range)?;
        Ok((bytes, metadata(status)))
    }

    /// Adds to the end of a file, or creates it. That is atomic among all threads, processes and
    /// machines. It costs as much as reading the file and writing it anew.
    pub fn append_bytes(&self, path: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
        self.files.append(&VaultPath::parse(path)?, bytes)
    }

    /// Streams a file in, as [`Self::write_bytes`] does. Without `replace`, the name must be new.
    pub fn write_from(
        &self,
        path: impl AsRef<Path>,
        input: &mut dyn Read,
        replace: bool,
    ) -> Result<()> {
        let existing = if replace { Existing::ReplaceFile } else { Existing::Refuse };
        self.files.put_stream(input, &VaultPath::parse(path)?, existing, &mut |_, _| {}).map(drop)
    }

    /// Creates or replaces a file, and any folders above it. It does not replace a folder.
    pub fn write_bytes(&self, path: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
        let options = PutOptions { existing: Existing::ReplaceFile, bulk: false };
        self.files
            .put(&Source::bytes(bytes), &VaultPath::parse(path)?, options, &mut |_, _| {})
            .map(drop)
    }

    /// Copies local files into `folder`, padded as one whole. `files` gives the local path for each
    /// path below `folder`. Files of these names are replaced, and other entries stay. A local
    /// folder is made without its content.
    pub fn put_files(
        &self,
        folder: impl AsRef<Path>,
        files: &BTreeMap<PathBuf, PathBuf>,
    ) -> Result<()> {
        let options = PutOptions { existing: Existing::Merge, bulk: false };
        let source = Source::list(files)?;
        let folder = VaultPath::parse(folder)?;
        self.files.put(&source, &folder, options, &mut |_, _| {}).map(drop)
    }

    /// Copies a folder's content into the folder `local`, padded as one whole. Files of the same
    /// names are replaced, and other entries stay. Entries that the disk cannot hold are named in
    /// an error of the kind [`ErrorKind::Incomplete`], once the rest is there.
    pub fn get_folder(&self, folder: impl AsRef<Path>, local: impl AsRef<Path>) -> Result<()> {
        let place = PathDestination::merging(local.as_ref(), Guard::default())?;
        self.get(folder.as_ref(), &place)
    }

    fn get(&self, path: &Path, place: &PathDestination) -> Result<()> {
        let report = self.files.get(&VaultPath::parse(path)?, place, &mut |_, _| {})?;
        let describe =
            |entry: &Skipped| format!("left out {}: {}", entry.path.display(), entry.cause);
        match report.skipped.iter().map(describe).collect::<Vec<_>>() {
            lines if lines.is_empty() => Ok(()),
            lines => Err(Error::new(ErrorKind::Incomplete, lines.join("; "))),
        }
    }

    /// The names in a folder, sorted.
    pub fn list(&self, path: impl AsRef<Path>) -> Result<Vec<OsString>> {
        Ok(self.entries(path)?.into_iter().map(|(name, _)| name).collect())
    }

    /// [`Self::list`], with what is known of each.
    pub fn entries(&self, path: impl AsRef<Path>) -> Result<Vec<(OsString, Metadata)>> {
        let listed = self.files.list(&VaultPath::parse(path)?, false, false)?;
        Ok(listed.into_iter().map(described).map(|(name, found)| (name.into(), found)).collect())
    }

    /// All below `path` whose own name matches a pattern such as `*.pdf`, by its path from there. The
    /// storage learns nothing of the pattern.
    pub fn find(&self, path: impl AsRef<Path>, name: &str) -> Result<Vec<(PathBuf, Metadata)>> {
        let pattern = NamePattern::new(name, false)?;
        let mut listed = self.files.list(&VaultPath::parse(path)?, true, false)?;
        listed.retain(|entry| entry.path.file_name().is_some_and(|name| pattern.matches(name)));
        Ok(listed.into_iter().map(described).collect())
    }

    /// Counts the files, the folders and the bytes below `path`.
    pub fn disk_usage(&self, path: impl AsRef<Path>) -> Result<Totals> {
        let listed = self.files.list(&VaultPath::parse(path)?, true, false)?;
        Ok(Totals::of(listed.iter().map(|entry| &entry.attributes)))
    }

    /// What is known of a file or a folder. A link is not followed.
    pub fn metadata(&self, path: impl AsRef<Path>) -> Result<Metadata> {
        self.files.stat(&VaultPath::parse(path)?).map(metadata)
    }

    /// Makes a folder and those above it, as far as they are missing.
    pub fn create_dir_all(&self, path: impl AsRef<Path>) -> Result<()> {
        self.files.make_folder(&VaultPath::parse(path)?, true)
    }

    /// Gives a file or a folder another name. It replaces a file there, but not a folder.
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        self.files.rename(&VaultPath::parse(from)?, &VaultPath::parse(to)?, Existing::ReplaceFile)
    }

    /// Removes a file, or a folder with all that is in it.
    pub fn remove_all(&self, path: impl AsRef<Path>) -> Result<()> {
        self.files.remove(&VaultPath::parse(path)?, true)
    }

    /// Removes a file, a link or an empty folder.
    pub fn remove(&self, path: impl AsRef<Path>) -> Result<()> {
        self.files.remove(&VaultPath::parse(path)?, false)
    }

    /// A block, or `None` if it is absent.
    pub fn read(&self, id: BlockId) -> Result<Option<Vec<u8>>> {
        self.files.vault().apply(Op::Read(id))
    }

    /// Writes a block of up to the block size.
    pub fn write(&self, id: BlockId, value: &[u8]) -> Result<()> {
        self.test_and_set(id, value).map(drop)
    }

    /// Deletes a block, if it is there.
    pub fn delete(&self, id: BlockId) -> Result<()> {
        self.files.vault().apply(Op::Delete(id)).map(drop)
    }

    /// Writes a block, and returns what it held, in one atomic step.
    pub fn test_and_set(&self, id: BlockId, value: &[u8]) -> Result<Option<Vec<u8>>> {
        self.files.vault().apply(Op::Write(id, value))
    }

    /// Performs the operations in order, and returns what each block held before. This is much
    /// faster than one at a time. It is not atomic: a failure may leave a first part done.
    pub fn batch(&self, ops: &[Op<'_>]) -> Result<Vec<Option<Vec<u8>>>> {
        self.files.vault().batch(ops)
    }

    /// Reads and changes several blocks atomically: up to 64 in any vault, and 1,024 with the
    /// default options. If `act` fails, nothing changes. It must not use the vault itself.
    ///
    /// If this machine stalls for seconds, another may finish the access for it. Then nothing
    /// changes either, and the error is [`ErrorKind::Unreachable`].
    pub fn update<'v, T>(
        &self,
        ids: &[BlockId],
        act: impl FnOnce(&mut Batch<'_, 'v>) -> Result<T>,
    ) -> Result<T> {
        let mut act = Some(act);
        self.files.vault().update(ids, |batch| {
            let stalled =
                "another instance took this one for dead, and nothing was changed; try again";
            act.take().ok_or_else(|| Error::new(ErrorKind::Unreachable, stalled))?(batch)
        })
    }
}
