//! A vault's backups and snapshots.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use pyo3::prelude::*;
use veilram::{BackupOptions, Differences, KeepPolicy, Snapshot};

use crate::calls::Handle;
use crate::fork;
use crate::vault::{Vault, timestamp};

/// The id, the time, the host, the path, whether it was kept, and its files and bytes.
type SnapshotRow = (String, f64, String, String, bool, Option<u64>, Option<u64>);
/// What was added, changed and removed.
type DifferenceLists = [Vec<OsString>; 3];
/// The snapshot, the one that was kept, the files and bytes that were stored, what was skipped, and what
/// a dry run found.
type BackupRow =
    (Option<String>, Option<String>, u64, u64, Vec<(OsString, String)>, DifferenceLists);

fn rows(snapshots: Vec<Snapshot>) -> Vec<SnapshotRow> {
    let row = |Snapshot { id, time, host, path, is_kept, totals, .. }| {
        let (files, bytes) = totals.map(|totals| (totals.files, totals.bytes)).unzip();
        (id, timestamp(time), host, path.to_string(), is_kept, files, bytes)
    };
    snapshots.into_iter().map(row).collect()
}

fn lists(Differences { added, changed, removed }: Differences) -> DifferenceLists {
    [added, changed, removed].map(|paths| paths.into_iter().map(Into::into).collect())
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    exclude: Vec<String>,
    one_file_system: bool,
    dry_run: bool,
    allow_empty: bool,
    host: Option<String>,
    time: Option<f64>,
    pad: Option<bool>,
}

#[pyfunction]
pub fn backup(
    py: Python,
    vault: &Vault,
    source: PathBuf,
    path: PathBuf,
    given: Options,
) -> PyResult<BackupRow> {
    let report = vault.with_pad(py, given.pad, move |vault, interrupt| {
        let since = given.time.map(std::time::Duration::try_from_secs_f64).transpose();
        let since =
            since.map_err(|_| veilram::Error::invalid("a snapshot cannot be dated before 1970"))?;
        let mut options = BackupOptions::default();
        options.exclude = given.exclude;
        options.one_file_system = given.one_file_system;
        options.dry_run = given.dry_run;
        options.allow_empty = given.allow_empty;
        options.host = given.host;
        options.time = since.and_then(|since| UNIX_EPOCH.checked_add(since));
        options.stop = interrupt.0.clone();
        vault.backup(source, path, &options)
    })?;
    let skipped =
        report.skipped.into_iter().map(|entry| (entry.path.into(), entry.cause)).collect();
    let copied = report.copied;
    Ok((
        report.snapshot,
        report.kept,
        copied.files,
        copied.bytes,
        skipped,
        lists(report.differences),
    ))
}

#[pyfunction]
pub fn diff(
    py: Python,
    vault: &Vault,
    source: PathBuf,
    path: PathBuf,
    exclude: Vec<String>,
    content: bool,
) -> PyResult<DifferenceLists> {
    vault.0.call(py, move |vault, _| vault.diff(source, path, &exclude, content).map(lists))
}

#[pyfunction]
pub fn snapshots(py: Python, vault: &Vault, path: PathBuf) -> PyResult<Vec<SnapshotRow>> {
    vault.0.call(py, |vault, _| vault.snapshots(path).map(rows))
}

#[pyfunction]
pub fn at_snapshot(py: Python, vault: &Vault, name: String, path: PathBuf) -> PyResult<Vault> {
    let snapshot = vault.0.call(py, move |vault, _| {
        vault.at_snapshot(&name, path).map(Arc::new).inspect(fork::register)
    })?;
    Ok(Vault(Handle::new(snapshot)))
}

#[pyfunction]
pub fn restore(
    py: Python,
    vault: &Vault,
    path: PathBuf,
    local: PathBuf,
    force: bool,
) -> PyResult<()> {
    vault.0.call(py, move |vault, _| vault.restore(path, local, force))
}

#[pyfunction]
pub fn forget(
    py: Python,
    vault: &Vault,
    ids: Vec<String>,
    keep: [u32; 6],
    dry_run: bool,
) -> PyResult<Vec<SnapshotRow>> {
    let [last, hourly, daily, weekly, monthly, yearly] = keep;
    let keep = KeepPolicy { last, hourly, daily, weekly, monthly, yearly };
    vault.0.call(py, move |vault, _| Ok(rows(vault.forget(&ids, keep, dry_run)?.forgotten)))
}
