//! The leak test of the file layer: operations of one class have to give the storage one trace.
//!
//! Each operation starts from the same stored vault. What is compared is every request, with its
//! size, but for the random names of runs and the slots that are probed. The audit of the block
//! layer shows that those are uniform.

mod mount;
mod steady;

use std::collections::HashMap;
use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use veilram_audit::{Check, Findings, Leak, Verdict};
use veilram_destination::{Guard, PathDestination};
use veilram_error::{ErrorKind, Result};
use veilram_store::{Event, MemoryStore, Observed, Operation, Recorder};
use veilram_system::files::cannot;
use veilram_vault::server::LocalServer;
use veilram_vault::{MemoryHeadStore, Secret, Settings, Shape, Vault};

pub use self::steady::check_steady;
use crate::commands::{Existing, PutOptions};
use crate::local::{Selection, Source};
use crate::path::VaultPath;
use crate::snapshots::{BackupOptions, KeepPolicy};
use crate::vault_files::VaultFiles;

const KIB: usize = 1024;
const SHAPE: Shape = Shape::of_levels(4096, KIB as u64);
/// A slot holds a block, its key, version and state, and a tag.
const SLOT_SIZE: u64 = SHAPE.block_size + 48;

/// Each file of the tree as a name, a size and a count. A count above one makes so many numbered
/// files, so that their folder takes several pages.
const FILES: [(&str, usize, usize); 17] = [
    ("few/empty", 0, 1),
    ("few/block", KIB, 1),
    ("few/five", 4 * KIB + 1, 1),
    ("few/large", 65 * KIB, 1),
    ("many/", 10, 60),
    ("many/eight", 8 * KIB, 1),
    ("many/large", 128 * KIB, 1),
    ("many/middle", 80 * KIB, 1),
    ("deep/er/still/larger", 100 * KIB, 1),
    ("deep/er/five", 5 * KIB, 1),
    ("deep/er/still/seven", 7 * KIB, 1),
    ("flat/", 3 * KIB, 30),
    ("single/file", 100 * KIB, 1),
    ("nested/a/b/", 10 * KIB, 3),
    ("nested/a/c/d/file", 30 * KIB, 1),
    ("nested/e/", 0, 20),
    ("nested/file", 12 * KIB, 1),
];

#[derive(Clone, Copy, Debug)]
enum Action {
    Get(&'static str),
    /// Reads so many bytes from an offset on.
    GetRange(&'static str, u64, u64),
    /// Copies a part of the tree to another name.
    Put(&'static str, &'static str),
    /// Loads a file of so many bytes in bulk.
    PutInBulk(&'static str, usize),
    /// Writes so many bytes from a stream, over any file that is there.
    Write(&'static str, usize),
    /// Writes so many bytes to each of these files, and updates the whole tree.
    Update(&'static [(&'static str, usize)]),
    /// Backs the whole tree up, writes so many bytes to each of these files, and backs it up again.
    Night(&'static [(&'static str, usize)]),
    /// Does the same, and then forgets the first snapshot.
    Forget(&'static [(&'static str, usize)]),
    Remove(&'static str),
    List(&'static str),
}

use Action::*;

const CLASSES: [(&str, &[Action]); 20] = [
    ("get, up to one block", &[Get("few/empty"), Get("few/block"), Get("many/7")]),
    ("get, 5 to 8 blocks", &[Get("few/five"), Get("many/eight")]),
    ("get, 5 to 8 blocks, deeper", &[Get("deep/er/five"), Get("deep/er/still/seven")]),
    ("get, 65 to 128 blocks", &[Get("few/large"), Get("many/large"), Get("deep/er/still/larger")]),
    ("get, a part", &[GetRange("many/large", 0, 3000), GetRange("single/file", 70_999, 4096)]),
    ("get, no such file", &[Get("nothing"), Get("many/7x"), Get("few/x")]),
    ("get, folders", &[Get("flat"), Get("single"), Get("nested")]),
    ("put, up to one block", &[Write("new", 0), Write("many/new", KIB), Write("made/new", 9)]),
    ("put, 5 to 8 blocks", &[Put("few/five", "few/new"), Write("many/new", 8 * KIB)]),
    ("put, with many new folders", &[Write("many/a/b/f", 3 * KIB), Write("many/a/b/f", 4 * KIB)]),
    ("put, 65 to 128 blocks", &[Put("few/large", "new"), Put("many/large", "deep/er/still/new")]),
    ("put, over a file", &[Write("few/large", 5 * KIB), Write("many/large", 7 * KIB)]),
    ("put, folders", &[Put("flat", "new"), Put("single", "many/new"), Put("nested", "few/new")]),
    (
        "put --update",
        &[
            Update(&[("few/five", 12 * KIB)]),
            Update(&[("many/3", KIB), ("deep/er/five", 6 * KIB), ("nested/new", 4 * KIB)]),
        ],
    ),
    (
        "backup",
        &[
            Night(&[("few/large", 101 * KIB)]),
            Night(&[("many/3", 31 * KIB), ("deep/er/five", 40 * KIB), ("nested/new", 33 * KIB)]),
        ],
    ),
    (
        "forget",
        &[
            Forget(&[("single/file", 101 * KIB)]),
            Forget(&[("many/middle", 99 * KIB), ("many/4", 5)]),
        ],
    ),
    ("rm, folders", &[Remove("flat"), Remove("single"), Remove("nested")]),
    ("ls", &[List("few"), List("many"), List("deep/er")]),
    ("put, streams", &[Write("new", 1025 * KIB), Write("many/new", 1900 * KIB)]),
    ("put --bulk", &[PutInBulk("new", 1100 * KIB), PutInBulk("many/new", 2000 * KIB)]),
];

/// The leaks that [`run`] can plant.
pub const LEAKS: &[Leak] = &[
    Leak::RepeatedDummy,
    Leak::RepeatedNonce,
    Leak::WaitingElsewhere,
    Leak::LabelProbedTwice,
    Leak::SkippedStale,
    Leak::UnpaddedFiles,
    Leak::UnpaddedMount,
    Leak::SkippedTurns,
    Leak::UnevenTurns,
];

/// Audits the files, the mount and a steady mount, and then the blocks beneath them.
pub fn run(seed: u64, leak: Option<Leak>) -> Result<Findings> {
    let mut findings = Findings { checks: check_files(seed, leak)?, sights: Vec::new() };
    findings.checks.extend(check_steady(seed, leak)?);
    if !findings.shows_a_leak() {
        let blocks = veilram_vault::audit::run(seed, leak)?;
        findings.checks.extend(blocks.checks);
        findings.sights = blocks.sights;
    }
    Ok(findings)
}

/// Runs only the checks of the file layer and the mount.
pub fn check_files(seed: u64, leak: Option<Leak>) -> Result<Vec<Check>> {
    let scratch = tempfile::tempdir().map_err(cannot("write in", &std::env::temp_dir()))?;
    let store = Arc::new(MemoryStore::default());
    let tree = scratch.path().join("stored");
    write_tree(&tree)?;
    let vault = Vault::create(LocalServer::over(store.clone())?, b"audit", SHAPE, settings(seed))?;
    put(&VaultFiles::new(vault), &tree, "/", Existing::Update, false)?;
    let mut checks = compare(&store, seed, "files", &CLASSES, |fs, action| {
        let fs = fs.with_pad(leak != Some(Leak::UnpaddedFiles));
        match perform(&fs, action, &tree) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => fs.vault().rest(),
        }
    })?;
    let saved = scratch.path().join("saved");
    write_file(&saved.join("shorter"), 70 * KIB, 1)?;
    write_file(&saved.join("longer"), 120 * KIB + 9, 1)?;
    let fs = VaultFiles::new(Vault::open(
        LocalServer::over(store.clone())?,
        Secret::Password(b"audit"),
        settings(!seed),
    )?);
    let (source, path) = (Selection::new(&saved, &[])?, VaultPath::parse("saved")?);
    fs.backup(&source, &path, &BackupOptions::default(), &mut |_, _| {})?;
    drop(fs);
    checks.extend(compare(&store, seed, "a mount", &mount::CLASSES, |fs, action| {
        mount::perform(fs, action, leak != Some(Leak::UnpaddedMount))
    })?);
    Ok(checks)
}

/// Performs each action on what is stored now, and compares its trace with that of the first action
/// of its class.
fn compare<A: Copy + Debug>(
    store: &Arc<MemoryStore>,
    seed: u64,
    layer: &str,
    classes: &[(&str, &[A])],
    perform: impl Fn(VaultFiles, A) -> Result<()>,
) -> Result<Vec<Check>> {
    let stored = store.snapshot();
    let mut checks = Vec::new();
    let record = |(number, &action): (u64, &A)| {
        let recorder = Arc::new(Recorder::default());
        let server = LocalServer::over(Observed::wrap(store.clone(), recorder.clone()))?;
        let settings = settings(seed.wrapping_add(number));
        perform(
            VaultFiles::new(Vault::open(server, Secret::Password(b"audit"), settings)?),
            action,
        )?;
        store.restore(stored.clone());
        Ok(without_random_parts(recorder.take()))
    };
    for (class, actions) in classes {
        let traces = (1..).zip(*actions).map(record).collect::<Result<Vec<_>>>()?;
        for (action, trace) in actions.iter().zip(&traces).skip(1) {
            let claim = format!("{action:?} makes the same requests as {:?}", actions[0]);
            let verdict = Verdict::same(&traces[0], trace);
            checks.push(Check::new(&format!("{layer}: {class}"), claim, verdict));
        }
    }
    Ok(checks)
}

fn settings(seed: u64) -> Settings {
    Settings::seeded(Arc::new(MemoryHeadStore::default()), seed)
}

/// A file gets a fixed time, so that a tree comes out the same whenever it is written.
fn write_file(path: &Path, size: usize, seconds: u64) -> Result<()> {
    let write = || {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        std::fs::write(path, vec![1; size])?;
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
        std::fs::File::open(path)?.set_modified(time)
    };
    write().map_err(cannot("write", path))
}

fn write_tree(top: &Path) -> Result<()> {
    for (name, size, count) in FILES {
        for number in 0..count {
            let name = if count > 1 { format!("{name}{number}") } else { name.to_owned() };
            write_file(&top.join(name), size, 1)?;
        }
    }
    Ok(())
}

fn put(fs: &VaultFiles, local: &Path, name: &str, existing: Existing, bulk: bool) -> Result<()> {
    let source = Source::scan(local, None)?;
    let options = PutOptions { existing, bulk };
    fs.put(&source, &VaultPath::parse(name)?, options, &mut |_, _| {}).map(drop)
}

fn perform(fs: &VaultFiles, action: Action, tree: &Path) -> Result<()> {
    let path = |name: &str| VaultPath::parse(name);
    let progress = &mut |_, _| {};
    let scratch = tempfile::tempdir().map_err(cannot("write in", &std::env::temp_dir()))?;
    let local = scratch.path().join("copy");
    match action {
        Get(name) => fs
            .get(&path(name)?, &PathDestination::new(&local, false, Guard::default())?, progress)
            .map(drop),
        GetRange(name, start, length) => {
            fs.get_range(&path(name)?, start..start + length).map(drop)
        }
        Put(from, to) => put(fs, &tree.join(from), to, Existing::Refuse, false),
        PutInBulk(name, size) => {
            write_file(&local, size, 1)?;
            put(fs, &local, name, Existing::Refuse, true)
        }
        Write(name, size) => {
            let input = &mut &vec![2; size][..];
            fs.put_stream(input, &path(name)?, Existing::ReplaceFile, progress).map(drop)
        }
        Update(changes) => {
            write_tree(&local)?;
            changes.iter().try_for_each(|&(name, size)| write_file(&local.join(name), size, 2))?;
            put(fs, &local, "/", Existing::Update, false)
        }
        Night(changes) | Forget(changes) => {
            write_tree(&local)?;
            let (source, top) = (Selection::new(&local, &[])?, path("nightly")?);
            let first = fs.backup(&source, &top, &BackupOptions::default(), progress)?.snapshot;
            changes.iter().try_for_each(|&(name, size)| write_file(&local.join(name), size, 2))?;
            fs.backup(&source, &top, &BackupOptions::default(), progress)?;
            if matches!(action, Forget(_)) {
                fs.forget(first.as_slice(), KeepPolicy::default(), false)?;
            }
            Ok(())
        }
        Remove(name) => fs.remove(&path(name)?, true),
        List(name) => fs.list(&path(name)?, false, true).map(drop),
    }
}

/// Numbers the random names in their order of appearance, and leaves out which slots are probed.
pub fn without_random_parts(mut events: Vec<Event>) -> Vec<Event> {
    let mut numbers = HashMap::new();
    for event in &mut events {
        let Some((folder, rest)) = event.name.split_once('/') else { continue };
        let Some((name, mut rest)) = rest.split_at_checked(32) else { continue };
        let fresh = numbers.len();
        let number = *numbers.entry(name.to_owned()).or_insert(fresh);
        if event.operation == Operation::Read && event.length == SLOT_SIZE {
            rest = "";
            event.offset = 0;
        }
        event.name = format!("{folder}/{number}{rest}");
    }
    events
}
