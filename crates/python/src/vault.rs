//! A vault's files and blocks.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use veilram::{BlockId, Metadata, Op, VaultOptions};
use veilram_destination::{Destination, Guard};
use zeroize::Zeroizing;

use crate::calls::{Handle, Interrupt, between_forks, seconds, unlocked};
use crate::fork;

/// The operations between two looks for an interrupt.
const BATCH: usize = 1024;

/// Whether it is a folder, its size, its time, whether it is a link, and its version.
type About = (bool, u64, f64, bool, Vec<u8>);

pub fn timestamp(time: SystemTime) -> f64 {
    let since = time.duration_since(UNIX_EPOCH);
    since.map_or_else(|before| -before.duration().as_secs_f64(), |time| time.as_secs_f64())
}

fn about(found: &Metadata) -> About {
    (found.is_dir, found.size, timestamp(found.modified), found.is_symlink, found.version.to_vec())
}

/// As in the command, so that a password read from a file is the same for both.
pub fn without_line_end(password: &[u8]) -> &[u8] {
    (password.strip_suffix(b"\r\n").or(password.strip_suffix(b"\n"))).unwrap_or(password)
}

/// A stream that fails once the call is interrupted.
struct Watched<'a, T>(T, &'a Interrupt);

impl<T: Read> Read for Watched<'_, T> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.1.check().map_err(io::Error::other).and_then(|()| self.0.read(bytes))
    }
}

impl<T: Write> Write for Watched<'_, T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.check().map_err(io::Error::other).and_then(|()| self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Replaces a local file at once or not at all, unless it is a key or belongs to a vault.
#[pyfunction]
pub fn write_local_file(py: Python, path: PathBuf, bytes: &[u8]) -> PyResult<()> {
    unlocked(py, || Destination::open(&path, true, Guard::default())?.write(bytes))
}

#[pyclass(frozen)]
pub struct Vault(pub Handle<veilram::Vault>);

impl Vault {
    /// Works on a file, with the vault's own choice of padding unless `pad` makes another.
    pub fn with_pad<R: Send + 'static>(
        &self,
        py: Python,
        pad: Option<bool>,
        work: impl FnOnce(&veilram::Vault, &Interrupt) -> veilram::Result<R> + Send + 'static,
    ) -> PyResult<R> {
        self.0.call(py, move |vault, interrupt| match pad {
            Some(pad) => work(&vault.with_pad(pad), interrupt),
            None => work(vault, interrupt),
        })
    }
}

/// The layout, the capacity, the block size and the cache that are asked for.
#[derive(FromPyObject)]
struct NewVault(Option<String>, Option<u64>, Option<u64>, Option<u64>);

impl NewVault {
    fn apply_to(self, options: &mut VaultOptions) -> veilram::Result<()> {
        let Self(layout, capacity, block_size, cache) = self;
        if capacity == Some(0) {
            return Err(veilram::Error::invalid("the capacity is 0; without one, the vault grows"));
        }
        options.layout = layout.map(|name| name.parse()).transpose()?;
        options.capacity = capacity.unwrap_or_default();
        options.block_size = block_size.unwrap_or(options.block_size);
        options.cache = cache;
        Ok(())
    }
}

#[pymethods]
impl Vault {
    /// With `create`, this makes a new vault. `settings` are the state folder, the timeout and whether
    /// to pad.
    #[new]
    fn new(
        py: Python,
        location: PathBuf,
        password: Cow<[u8]>,
        create: Option<NewVault>,
        identity: Option<PathBuf>,
        ram: Option<u64>,
        settings: (Option<PathBuf>, f64, bool),
    ) -> PyResult<Self> {
        let password = Zeroizing::new(password.into_owned());
        let (state_dir, timeout, pad) = settings;
        let mut options = VaultOptions::default();
        options.ram = ram.unwrap_or(options.ram);
        let is_new = create.is_some();
        options.state_dir = state_dir;
        options.timeout = seconds(timeout)?;
        options.pad = pad;
        let vault = between_forks(py, move |_| {
            create.map_or(Ok(()), |new| new.apply_to(&mut options))?;
            let open = if is_new { veilram::Vault::create } else { veilram::Vault::open };
            let vault = Arc::new(match identity {
                Some(file) => veilram::Vault::open_as_member(location, file, &options),
                None => open(location, without_line_end(&password), &options),
            }?);
            fork::register(&vault);
            Ok(vault)
        })?;
        Ok(Self(Handle::new(vault)))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        let Some(vault) = self.0.take() else { return Ok(()) };
        between_forks(py, |_| Arc::into_inner(vault).map_or(Ok(()), veilram::Vault::close))
    }

    fn read_bytes(&self, py: Python, path: PathBuf, pad: Option<bool>) -> PyResult<Vec<u8>> {
        self.with_pad(py, pad, |vault, interrupt| {
            let mut output = Watched(Vec::new(), interrupt);
            vault.read_to(path, &mut output).map(|()| output.0)
        })
    }

    fn read_range(
        &self,
        py: Python,
        path: PathBuf,
        start: u64,
        end: u64,
        pad: Option<bool>,
    ) -> PyResult<(Vec<u8>, About)> {
        let read = self.with_pad(py, pad, move |vault, _| vault.read_range(path, start..end));
        read.map(|(bytes, found)| (bytes, about(&found)))
    }

    fn write_bytes(
        &self,
        py: Python,
        path: PathBuf,
        bytes: PyBackedBytes,
        replace: bool,
        pad: Option<bool>,
    ) -> PyResult<()> {
        self.with_pad(py, pad, move |vault, interrupt| {
            vault.write_from(path, &mut Watched(&bytes[..], interrupt), replace)
        })
    }

    fn append_bytes(
        &self,
        py: Python,
        path: PathBuf,
        bytes: PyBackedBytes,
        pad: Option<bool>,
    ) -> PyResult<()> {
        self.with_pad(py, pad, move |vault, _| vault.append_bytes(path, &bytes))
    }

    fn put_files(
        &self,
        py: Python,
        folder: PathBuf,
        files: BTreeMap<PathBuf, PathBuf>,
        pad: Option<bool>,
    ) -> PyResult<()> {
        self.with_pad(py, pad, move |vault, _| vault.put_files(folder, &files))
    }

    fn get_folder(
        &self,
        py: Python,
        folder: PathBuf,
        local: PathBuf,
        pad: Option<bool>,
    ) -> PyResult<()> {
        self.with_pad(py, pad, move |vault, _| vault.get_folder(folder, local))
    }

    fn stat(&self, py: Python, path: PathBuf) -> PyResult<About> {
        self.0.call(py, |vault, _| vault.metadata(path).map(|found| about(&found)))
    }

    fn entries(&self, py: Python, path: PathBuf) -> PyResult<Vec<(OsString, About)>> {
        let entries = self.0.call(py, |vault, _| vault.entries(path))?;
        Ok(entries.into_iter().map(|(name, found)| (name, about(&found))).collect())
    }

    fn find(&self, py: Python, path: PathBuf, name: String) -> PyResult<Vec<(OsString, About)>> {
        let found = self.0.call(py, move |vault, _| vault.find(path, &name))?;
        Ok(found.into_iter().map(|(path, found)| (path.into(), about(&found))).collect())
    }

    fn disk_usage(&self, py: Python, path: PathBuf) -> PyResult<(u64, u64, u64)> {
        self.0
            .call(py, |vault, _| vault.disk_usage(path).map(|it| (it.files, it.folders, it.bytes)))
    }

    fn mkdir(&self, py: Python, path: PathBuf) -> PyResult<()> {
        self.0.call(py, |vault, _| vault.create_dir_all(path))
    }

    fn remove(&self, py: Python, path: PathBuf, recursive: bool) -> PyResult<()> {
        self.0.call(
            py,
            move |vault, _| if recursive { vault.remove_all(path) } else { vault.remove(path) },
        )
    }

    fn rename(&self, py: Python, from: PathBuf, to: PathBuf) -> PyResult<()> {
        self.0.call(py, |vault, _| vault.rename(from, to))
    }

    /// Each step has an id, whether it changes the block, and the new value, if any.
    fn batch(
        &self,
        py: Python,
        steps: Vec<(BlockId, bool, Option<PyBackedBytes>)>,
    ) -> PyResult<Vec<Option<Vec<u8>>>> {
        self.0.call(py, move |vault, interrupt| {
            let ops = steps.iter().map(|(id, changes, value)| match value {
                Some(value) => Op::Write(*id, value),
                None if *changes => Op::Delete(*id),
                None => Op::Read(*id),
            });
            let mut found = Vec::new();
            for ops in ops.collect::<Vec<_>>().chunks(BATCH) {
                found.extend(interrupt.check().and_then(|()| vault.batch(ops))?);
            }
            Ok(found)
        })
    }
}
