//! A vault's files and blocks.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use veilram::{BlockId, Metadata, Op, VaultOptions};

use crate::calls::{Handle, Interrupt, interruptible, seconds};

/// The operations between two looks for an interrupt.
const BATCH: usize = 1024;

/// Whether it is a folder, its size, and its time.
type About = (bool, u64, f64);

fn about(found: &Metadata) -> About {
    let since = found.modified.duration_since(UNIX_EPOCH);
    (
        found.is_dir,
        found.size,
        since.map_or_else(|before| -before.duration().as_secs_f64(), |time| time.as_secs_f64()),
    )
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

#[pyclass(frozen)]
pub struct Vault(Handle<veilram::Vault>);

#[pymethods]
impl Vault {
    /// `sizes` are the memory, the capacity and the block size.
    #[new]
    fn new(
        py: Python,
        location: PathBuf,
        password: PyBackedBytes,
        create: bool,
        sizes: [Option<u64>; 3],
        state_dir: Option<PathBuf>,
        timeout: f64,
    ) -> PyResult<Self> {
        let mut options = VaultOptions::default();
        for (option, size) in [&mut options.ram, &mut options.capacity, &mut options.block_size]
            .into_iter()
            .zip(sizes)
        {
            *option = size.unwrap_or(*option);
        }
        (options.state_dir, options.timeout) = (state_dir, seconds(timeout)?);
        let open = if create { veilram::Vault::create } else { veilram::Vault::open };
        interruptible(py, move |_| open(location, password, &options))
            .map(|vault| Self(Handle::new(vault)))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        self.0.take().map_or(Ok(()), |vault| interruptible(py, |_| vault.close()))
    }

    fn read_bytes(&self, py: Python, path: PathBuf) -> PyResult<Vec<u8>> {
        self.0.call(py, |vault, interrupt| {
            let mut output = Watched(Vec::new(), interrupt);
            vault.read_to(path, &mut output).map(|()| output.0)
        })
    }

    fn write_bytes(
        &self,
        py: Python,
        path: PathBuf,
        bytes: PyBackedBytes,
        replace: bool,
    ) -> PyResult<()> {
        self.0.call(py, move |vault, interrupt| {
            vault.write_from(path, &mut Watched(&bytes[..], interrupt), replace)
        })
    }

    fn stat(&self, py: Python, path: PathBuf) -> PyResult<About> {
        self.0.call(py, |vault, _| vault.metadata(path).map(|found| about(&found)))
    }

    fn entries(&self, py: Python, path: PathBuf) -> PyResult<Vec<(OsString, About)>> {
        let entries = self.0.call(py, |vault, _| vault.entries(path))?;
        Ok(entries.into_iter().map(|(name, found)| (name, about(&found))).collect())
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
