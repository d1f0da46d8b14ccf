//! Mounts without a kernel, beside each other and beside commands, against a plain model.

mod appends;
#[path = "../common/both.rs"]
mod both;
mod copy;
mod locks;
mod memory;
mod padding;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use both::{Blocks, on_both_stores};
use veilram_crypto::Stream;
use veilram_error::ErrorKind;
use veilram_fs::mounted::Position::At;
use veilram_fs::mounted::{self, *};
use veilram_fs::store::MemoryBlocks;
use veilram_fs::{Existing, FileSystem, Kind, PutOptions, Source, VaultFiles, VaultPath};
use veilram_store::{MemoryStore, Observed, Recorder};
use veilram_vault::server::{Hub, LocalServer, SessionId, VaultServer};
use veilram_vault::{MemoryHeadStore, Secret, Settings, Shape, Vault};

const OWNER: Owner = Owner { user: 7, group: 7 };
const FILE: NewNode<'static> =
    NewNode { kind: Kind::File, mode: 0o644, umask: 0, owner: OWNER, device: 0, content: &[] };
const SETTINGS: mounted::Settings = mounted::Settings {
    mounter: OWNER,
    ram: 0,
    is_read_only: false,
    is_padded: true,
    lock_timeout: Duration::from_secs(3600),
};
/// The superblock and the root.
const EMPTY: u64 = 2;

struct Rig {
    store: Arc<MemoryStore>,
    recorder: Arc<Recorder>,
    hub: Arc<Hub>,
    random: Stream,
    /// If this is set, it holds the blocks, and there is no vault.
    plain: Option<Arc<MemoryBlocks>>,
}

impl Rig {
    fn new(blocks: Blocks, seed: u64, capacity: u64) -> Self {
        let mut rig = Self::on(Arc::default(), seed);
        if let Blocks::Memory = blocks {
            return Self { plain: Some(MemoryBlocks::new(1024, capacity)), ..rig };
        }
        let server = Arc::new(rig.hub.connect(SessionId(0)));
        Vault::create(server, b"p", Shape::of_levels(capacity, 1024), rig.settings()).unwrap();
        rig
    }

    fn on(store: Arc<MemoryStore>, seed: u64) -> Self {
        let recorder = Arc::new(Recorder::default());
        let observed = Observed::wrap(store.clone(), recorder.clone());
        let hub = Hub::new(observed, Duration::from_secs(60)).unwrap();
        Self { store, recorder, hub, random: Stream::seeded(seed), plain: None }
    }

    fn settings(&mut self) -> Settings {
        let mut settings =
            Settings::seeded(Arc::new(MemoryHeadStore::default()), self.random.word().into());
        settings.takeover_timeout = Duration::from_millis(2);
        settings
    }

    fn over(&mut self, server: Arc<dyn VaultServer>) -> VaultFiles {
        VaultFiles::new(Vault::open(server, Secret::Password(b"p"), self.settings()).unwrap())
    }

    fn vault(&mut self) -> VaultFiles {
        let session = self.hub.connect(SessionId(self.random.word().into()));
        self.over(Arc::new(session))
    }

    fn command(&mut self) -> FileSystem {
        match &self.plain {
            Some(blocks) => FileSystem::new(Arc::new(blocks.open(self.random.word().into()))),
            None => FileSystem::clone(&self.vault()),
        }
    }

    fn mount(&mut self) -> MountedFiles {
        self.mount_with(SETTINGS)
    }

    fn mount_with(&mut self, settings: mounted::Settings) -> MountedFiles {
        match self.plain {
            Some(_) => MountedFiles::new(&self.command(), settings).unwrap(),
            None => self.vault().mount(settings).unwrap(),
        }
    }

    /// Removes everything, with nobody else around, and counts the blocks that stay.
    fn empty_out(&mut self) -> u64 {
        let fs = match self.plain {
            Some(_) => self.command(),
            None => FileSystem::clone(&self.over(LocalServer::over(self.store.clone()).unwrap())),
        };
        write(&fs, "last", b"");
        for entry in fs.list(&path("/"), false, false).unwrap() {
            fs.remove(&VaultPath::parse(entry.path).unwrap(), true).unwrap();
        }
        fs.store().usage().unwrap().used
    }

    /// Often near the inline limits or a block's end.
    fn size(&mut self) -> usize {
        let around = [0, 896, 960, 1024, 3000, 20_000, 90_000][self.random.below(7) as usize];
        (around + self.random.below(5) as usize).saturating_sub(2)
    }

    fn bytes(&mut self) -> Vec<u8> {
        let mut bytes = vec![0; self.size()];
        self.random.fill(&mut bytes);
        bytes
    }
}

fn path(text: &str) -> VaultPath {
    VaultPath::parse(text).unwrap()
}

fn write(fs: &FileSystem, name: &str, bytes: &[u8]) {
    let options = PutOptions { existing: Existing::ReplaceFile, bulk: false };
    fs.put(&Source::bytes(bytes), &path(name), options, &mut |_, _| {}).unwrap();
}

fn read(fs: &FileSystem, name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    fs.with_pad(false).get_stream(&path(name), &mut bytes, &mut |_, _| {}).unwrap();
    bytes
}

fn find(mounted: &MountedFiles, path: &str) -> InodeNumber {
    mounted.list(ROOT).unwrap();
    path.split('/').fold(ROOT, |folder, name| mounted.lookup(folder, name.as_bytes()).unwrap().id)
}

fn place<'a>(mounted: &MountedFiles, path: &'a str) -> (InodeNumber, &'a [u8]) {
    let (folder, name) = path.rsplit_once('/').unwrap();
    (find(mounted, folder), name.as_bytes())
}

fn open(mounted: &MountedFiles, path: &str) -> InodeNumber {
    let id = find(mounted, path);
    mounted.open(id).unwrap();
    id
}

fn create(mounted: &MountedFiles, name: &str) -> InodeNumber {
    let id = mounted.make(ROOT, name.as_bytes(), FILE).unwrap().id;
    mounted.open_new(id).unwrap();
    id
}

fn refusal<T>(outcome: Outcome<T>) -> Option<Refusal> {
    if let Err(Fault::Refused(refusal)) = outcome { Some(refusal) } else { None }
}

fn two_mounts_and_commands_agree_with_a_model_and_leak_no_block(blocks: Blocks) {
    for seed in 0..4 {
        let mut rig = Rig::new(blocks, seed, 4096);
        let fs = rig.command();
        let mounts = [rig.mount(), rig.mount()];
        let mut model: BTreeMap<String, Rc<RefCell<Vec<u8>>>> = BTreeMap::new();
        ["a", "b"].iter().for_each(|folder| fs.make_folder(&path(folder), false).unwrap());
        for _ in 0..250 {
            let mounted = &mounts[rig.random.below(2) as usize];
            let [name, other] = [(); 2].map(|()| rig.random.below(14) as usize).map(|number| {
                format!("{}/{}", ["a", "b"][number % 2], number.to_string().repeat(1 + number * 9))
            });
            let (folder, last) = place(mounted, &name);
            let action = rig.random.below(12);
            let Some(file) = model.get(&name).cloned() else {
                let bytes = if action < 6 { rig.bytes() } else { Vec::new() };
                match action < 6 {
                    true => write(&fs, &name, &bytes),
                    false => _ = mounted.make(folder, last, FILE).unwrap(),
                }
                model.insert(name, Rc::new(bytes.into()));
                continue;
            };
            let is_same = model.get(&other).is_some_and(|other| Rc::ptr_eq(other, &file));
            match action {
                0..=4 => {
                    let id = open(mounted, &name);
                    let mut content = file.borrow_mut();
                    for _ in 0..3 {
                        let at = rig.size();
                        let bytes = rig.bytes();
                        if rig.random.below(3) == 0 || bytes.is_empty() {
                            mounted
                                .set(
                                    id,
                                    AttributeChange {
                                        size: Some(at as u64),
                                        ..AttributeChange::default()
                                    },
                                )
                                .unwrap();
                            content.resize(at, 0);
                        } else {
                            mounted.write(id, At(at as u64), &bytes).unwrap();
                            let length = content.len().max(at + bytes.len());
                            content.resize(length, 0);
                            content[at..][..bytes.len()].copy_from_slice(&bytes);
                        }
                        assert!(mounted.read(id, 0, 1 << 20).unwrap() == *content, "seed {seed}");
                    }
                    mounted.release(id).unwrap();
                }
                5 | 6 if !model.contains_key(&other) => {
                    let (folder, last) = place(mounted, &other);
                    mounted.link(find(mounted, &name), folder, last).unwrap();
                    model.insert(other, file);
                }
                7 | 8 if !is_same => {
                    match action {
                        7 => mounted
                            .rename((folder, last), place(mounted, &other), Renaming::Replace)
                            .unwrap(),
                        _ => fs.rename(&path(&name), &path(&other), Existing::ReplaceFile).unwrap(),
                    }
                    model.remove(&name);
                    model.insert(other, file);
                }
                9 => {
                    let id = open(mounted, &name);
                    mounted.remove(folder, last, false).unwrap();
                    fs.make_folder(&path("a"), true).unwrap();
                    assert!(mounted.read(id, 0, 1 << 20).unwrap() == *file.borrow());
                    mounted.release(id).unwrap();
                    model.remove(&name);
                }
                10 => model.remove(&name).map(|_| fs.remove(&path(&name), false).unwrap()).unwrap(),
                _ => {
                    let stat = mounted.stat(find(mounted, &name)).unwrap();
                    assert_eq!(
                        (stat.links as usize, stat.size as usize),
                        (Rc::strong_count(&file) - 1, file.borrow().len())
                    );
                }
            }
        }
        let listed = fs.list(&path("/"), true, false).unwrap().into_iter();
        let files = listed.filter(|entry| entry.attributes.kind == Kind::File);
        assert!(
            files.map(|entry| entry.path.to_str().unwrap().to_owned()).eq(model.keys().cloned())
        );
        model
            .iter()
            .for_each(|(name, file)| assert!(read(&fs, name) == *file.borrow(), "seed {seed}"));
        drop((fs, mounts));
        assert_eq!(rig.empty_out(), EMPTY, "seed {seed}");
    }
}

#[test]
fn a_mount_that_dies_at_any_point_leaves_a_whole_tree_and_leaks_no_block() {
    for operations in (0..400).step_by(13) {
        let mut rig = Rig::new(Blocks::Vault, operations.into(), 1024);
        write(&rig.command(), "a/old", &[1; 70_000]);
        let mounted = rig.mount();
        let folder = find(&mounted, "a");
        let old = open(&mounted, "a/old");
        rig.store.fail_after(operations, veilram_store::Fault::Kill);
        let is_replaced = (|| {
            let new = mounted.make(folder, b"new", FILE)?.id;
            mounted.write(new, At(5000), &[2; 99_000])?;
            mounted.set(new, AttributeChange { size: Some(6000), ..AttributeChange::default() })?;
            mounted.rename((folder, b"new"), (folder, b"old"), Renaming::Replace)?;
            mounted.write(old, At(0), &[3; 9000]).and_then(|()| mounted.sync(old))
        })();
        drop(mounted);
        rig.store.repair();
        rig.store.cut_power(&mut rig.random);
        let found = read(&rig.command(), "a/old");
        let is_new = found == [&[0; 5000][..], &[2; 1000]].concat();
        assert!(is_new || (is_replaced.is_err() && found == [1; 70_000]));
        assert_eq!(rig.empty_out(), EMPTY, "after {operations}");
    }
}

fn open_files_follow_another_machine_s_moves_and_go_stale_with_its_removals(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 1, 4096);
    let fs = rig.command();
    let mounted = rig.mount();
    ["a/b/file", "a/b/other", "c/d/e"].iter().for_each(|name| write(&fs, name, b"old"));
    let file = open(&mounted, "a/b/file");
    let folder = find(&mounted, "a/b");
    mounted.write(file, At(3), b" and new").unwrap();
    fs.rename(&path("a"), &path("c/d/moved"), Existing::Refuse).unwrap();
    assert_eq!(refusal(mounted.open(file)), Some(Refusal::Stale));
    mounted.sync(file).unwrap();
    assert_eq!(read(&fs, "c/d/moved/b/file"), b"old and new");

    fs.remove(&path("c"), true).unwrap();
    mounted.write(file, At(5000), b"lost").unwrap();
    assert_eq!(refusal(mounted.sync(file)), Some(Refusal::Stale));
    assert_eq!(
        refusal(mounted.rename((folder, b"other"), (ROOT, b"x"), Renaming::Replace)),
        Some(Refusal::Stale)
    );
    drop((fs, mounted));
    assert_eq!(rig.empty_out(), EMPTY);
}

fn writers_of_one_block_keep_each_other_s_bytes_and_appends_go_to_the_true_end(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 2, 1024);
    write(&rig.command(), "file", &[b'.'; 2000]);
    let mounts = [rig.mount(), rig.mount()];
    let ids = mounts.each_ref().map(|mounted| open(mounted, "file"));
    mounts[0].write(ids[0], At(1), b"aa").unwrap();
    mounts[1].write(ids[1], At(2), b"bb").unwrap();
    (0..2).for_each(|at| mounts[at].release(ids[at]).unwrap());
    for (mounted, id) in mounts.iter().zip(ids) {
        mounted
            .open(id)
            .and_then(|_| mounted.write(id, Position::End, b"+"))
            .and_then(|()| mounted.release(id))
            .unwrap();
    }
    let found = read(&rig.command(), "file");
    assert!(found.starts_with(b".abb.") && found.ends_with(b".++"));
}

fn a_huge_sparse_file_costs_its_blocks_and_a_full_vault_still_frees_them(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 3, 300);
    let mounted = rig.mount();
    let id = mounted.make(ROOT, b"file", FILE).unwrap().id;
    mounted.open_new(id).unwrap();
    mounted.write(id, At(1 << 40), b"far").unwrap();
    assert_eq!(mounted.seek(id, 0, true).unwrap(), Some(1 << 40));
    assert_eq!(mounted.read(id, (1 << 40) - 2, 99).unwrap(), b"\0\0far");
    assert_eq!(refusal(mounted.write(id, At(1 << 50), b"x")), Some(Refusal::TooLarge));

    mounted.write(id, At(0), &[1; 400 << 10]).unwrap();
    assert!(
        matches!(mounted.sync(id), Err(Fault::Failed(error)) if error.kind() == ErrorKind::Full)
    );
    mounted.remove(ROOT, b"file", false).unwrap();
    mounted.release(id).and_then(|()| mounted.close()).unwrap();
    assert_eq!(mounted.usage().unwrap().used, EMPTY);
}

fn a_file_with_more_extents_than_its_inode_can_list_reads_back(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 4, 4096);
    let mounted = rig.mount();
    let mut content = vec![0; 1200 << 10];
    let id = mounted.make(ROOT, b"file", FILE).unwrap().id;
    for at in (2047..content.len()).step_by(2048) {
        content[at] = 9;
        mounted.write(id, At(at as u64), &[9]).unwrap();
    }
    mounted.sync(id).unwrap();
    assert!(mounted.stat(id).unwrap().stored_bytes > 600 << 10);
    let parts = (0..10).map(|part| mounted.read(id, part << 17, 1 << 17).unwrap());
    assert!(
        parts.collect::<Vec<_>>().concat() == content && read(&rig.command(), "file") == content
    );
    drop(mounted);
    assert_eq!(rig.empty_out(), EMPTY);
}

fn a_mode_that_was_set_outlasts_bytes_that_do_not_fit(blocks: Blocks) {
    let mounted = Rig::new(blocks, 5, 20).mount();
    let id = mounted.make(ROOT, b"file", FILE).unwrap().id;
    mounted.open_new(id).and_then(|()| mounted.write(id, At(0), &[1; 40_000])).unwrap();
    assert_eq!(
        mounted
            .set(id, AttributeChange { mode: Some(0o600), ..AttributeChange::default() })
            .unwrap()
            .mode,
        0o600
    );
    assert!(mounted.release(id).is_err());
    assert_eq!(mounted.stat(id).map(|stat| (stat.mode, stat.size)).unwrap(), (0o600, 0));
}

on_both_stores! {
    two_mounts_and_commands_agree_with_a_model_and_leak_no_block,
    open_files_follow_another_machine_s_moves_and_go_stale_with_its_removals,
    writers_of_one_block_keep_each_other_s_bytes_and_appends_go_to_the_true_end,
    a_huge_sparse_file_costs_its_blocks_and_a_full_vault_still_frees_them,
    a_file_with_more_extents_than_its_inode_can_list_reads_back,
    a_mode_that_was_set_outlasts_bytes_that_do_not_fit,
}
