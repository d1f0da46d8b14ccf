//! The table's client, and the library's reader.

use std::path::PathBuf;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use veilram_library::{Policy, Reader};
use veilram_tls::Identity;

use crate::calls::{Handle, between_forks, seconds};

/// The keys between two looks for an interrupt.
const BATCH: usize = 4096;

#[derive(IntoPyObject)]
enum ExportedKey {
    Text(String),
    Hash(Vec<u8>),
}

#[pyclass(frozen)]
pub struct Table(Handle<veilram::Table>);

#[pymethods]
impl Table {
    #[new]
    fn new(py: Python, config: PathBuf, timeout: f64) -> PyResult<Self> {
        let timeout = seconds(timeout)?;
        between_forks(py, move |_| veilram::Table::connect(config, timeout))
            .map(|table| Self(Handle::new(table)))
    }

    fn close(&self) {
        self.0.take();
    }

    fn get_many(&self, py: Python, keys: Vec<String>) -> PyResult<Vec<Option<Vec<u8>>>> {
        self.0.call(py, move |table, interrupt| {
            let mut found = Vec::new();
            for keys in keys.chunks(BATCH) {
                found.extend(interrupt.check().and_then(|()| table.get_many(keys))?);
            }
            Ok(found)
        })
    }

    fn put_many(&self, py: Python, entries: Vec<(String, PyBackedBytes)>) -> PyResult<()> {
        self.0.call(py, move |table, interrupt| {
            entries
                .chunks(BATCH)
                .try_for_each(|some| interrupt.check().and_then(|()| table.put_many(some)))
        })
    }

    fn compare_and_swap(
        &self,
        py: Python,
        key: String,
        expected: Option<PyBackedBytes>,
        value: Option<PyBackedBytes>,
    ) -> PyResult<bool> {
        self.0.call(py, move |table, _| {
            table.compare_and_swap(&key, expected.as_deref(), value.as_deref())
        })
    }

    fn add(&self, py: Python, key: String, amount: i64) -> PyResult<i64> {
        self.0.call(py, move |table, _| table.add(&key, amount))
    }

    fn count(&self, py: Python) -> PyResult<u64> {
        self.0.call(py, |table, _| table.len())
    }

    fn export(&self, py: Python) -> PyResult<Vec<(ExportedKey, Vec<u8>)>> {
        let convert = |(key, value)| match key {
            veilram::TableKey::Text(text) => (ExportedKey::Text(text), value),
            veilram::TableKey::Hash(hash) => (ExportedKey::Hash(hash.into()), value),
        };
        self.0.call(py, move |table, interrupt| {
            table.export()?.map(|entry| interrupt.check().and(entry).map(convert)).collect()
        })
    }

    fn delete_many(&self, py: Python, keys: Vec<String>) -> PyResult<Vec<bool>> {
        self.0.call(py, move |table, interrupt| {
            let mut found = Vec::new();
            for keys in keys.chunks(BATCH) {
                found.extend(interrupt.check().and_then(|()| table.delete_many(keys))?);
            }
            Ok(found)
        })
    }
}

#[pyclass(frozen)]
pub struct Library(Handle<Mutex<Reader>>);

#[pymethods]
impl Library {
    #[new]
    fn new(
        py: Python,
        address: String,
        identity: PathBuf,
        policy: Option<PathBuf>,
        timeout: f64,
    ) -> PyResult<Self> {
        let timeout = seconds(timeout)?;
        let reader = between_forks(py, move |_| {
            let policy = policy.map(|path| Policy::load(&path, &[])).transpose()?;
            Reader::connect_with(&address, Identity::load(&identity)?, policy, timeout)
        })?;
        Ok(Self(Handle::new(Mutex::new(reader))))
    }

    fn close(&self) {
        self.0.take();
    }

    fn files(&self, py: Python) -> PyResult<Vec<(String, u64)>> {
        let files = self.0.call(py, |reader, _| reader.lock().list())?;
        Ok(files.into_iter().map(|file| (file.name, file.size)).collect())
    }

    fn read_bytes(&self, py: Python, name: String) -> PyResult<Vec<u8>> {
        self.0.call(py, move |reader, interrupt| {
            reader.lock().read(&name, &mut |_, _| interrupt.check())
        })
    }

    fn write_bytes(&self, py: Python, name: String, content: Vec<u8>) -> PyResult<()> {
        self.0.call(py, move |reader, interrupt| {
            reader.lock().write(&name, &content, &mut |_, _| interrupt.check())
        })
    }

    fn remove(&self, py: Python, name: String) -> PyResult<()> {
        self.0.call(py, move |reader, interrupt| {
            reader.lock().remove(&name, false, &mut |_, _| interrupt.check()).map(drop)
        })
    }
}
