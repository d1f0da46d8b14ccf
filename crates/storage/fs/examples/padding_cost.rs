//! Stores each of the given trees in a vault in memory, and prints what padding costs for its files
//! and how many of them it leaves alone in their class.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use veilram_error::Result;
use veilram_fs::{Existing, Kind, PutOptions, Source, VaultFiles, VaultPath};
use veilram_store::MemoryStore;
use veilram_vault::server::LocalServer;
use veilram_vault::{DEFAULT_BLOCK_SIZE, MemoryHeadStore, Settings, Shape, Vault};

/// The gets of all files, each on its own.
#[derive(Default)]
struct Gets {
    accesses: u64,
    /// How many files give each trace, which its accesses and its batches tell from the others.
    traces: HashMap<(u64, u64), u64>,
}

impl Gets {
    fn alone(&self) -> usize {
        self.traces.values().filter(|&&files| files == 1).count()
    }
}

fn stored(tree: &Path) -> Result<VaultFiles> {
    let source = Source::scan(tree, None)?;
    let capacity = source.blocks(DEFAULT_BLOCK_SIZE)? + 1024;
    let shape = Shape::of_levels(capacity, DEFAULT_BLOCK_SIZE);
    let settings = Settings::new(Arc::new(MemoryHeadStore::default()))?;
    let server = LocalServer::over(Arc::new(MemoryStore::default()))?;
    let fs = VaultFiles::new(Vault::create(server, b"example", shape, settings)?);
    let options = PutOptions { existing: Existing::Refuse, bulk: true };
    fs.put(&source, &VaultPath::parse("tree")?, options, &mut |_, _| {})?;
    Ok(fs)
}

fn main() -> Result<()> {
    println!(
        "| Tree | Files | Alone without padding | Alone with it | Classes | Accesses, times those without |"
    );
    println!("|---|---|---|---|---|---|");
    for tree in std::env::args_os().skip(1).map(PathBuf::from) {
        let fs = stored(&tree)?;
        let mut files = fs.list(&VaultPath::default(), true, false)?;
        files.retain(|entry| entry.attributes.kind == Kind::File);
        let mut plain = Gets::default();
        let mut padded = Gets::default();
        for file in &files {
            for (gets, pad) in [(&mut plain, false), (&mut padded, true)] {
                let work = fs.with_pad(pad).get_work(&VaultPath::parse(&file.path)?)?;
                gets.accesses += work.accesses;
                *gets.traces.entry((work.accesses, work.batches)).or_default() += 1;
            }
        }
        println!(
            "| `{}` | {} | {} | {} | {} | {:.2} |",
            tree.display(),
            files.len(),
            plain.alone(),
            padded.alone(),
            padded.traces.len(),
            padded.accesses as f64 / plain.accesses as f64
        );
    }
    Ok(())
}
