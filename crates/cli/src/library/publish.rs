//! `library publish`.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use indicatif::HumanBytes;
use serde_json::{Value, json};
use veilram_error::{Error, ErrorKind, Result, Skipped};
use veilram_library::{
    Arrangement, BlockLayout, Changes, Classes, Documents, Padding, PrivateFolder, Publication,
    Summary,
};
use veilram_remote::Location;
use veilram_store::{BlobStore, Meter, Observed};
use veilram_system::files::lies_in;

use super::attest::remind_to_provision;
use super::store::open_store;
use crate::excludes::Excludes;
use crate::output::{Output, count, note, with_progress};
use crate::signals::on_termination;
use crate::units;

/// How many names of each kind of change are shown without --json.
const NAMES_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Publish {
    /// The gateway's private folder; it is made the first time, and holds the keys
    dir: PathBuf,
    /// The documents
    folder: PathBuf,
    /// The untrusted folder or s3://bucket/prefix [default: DIR/store]
    #[arg(long)]
    store: Option<PathBuf>,
    /// The size of a block [default: as before, or 64KiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    block_size: Option<u64>,
    /// How many blocks are fetched for a file [default: as before, or auto]
    #[arg(long)]
    pad: Option<Pad>,
    /// Also publish the files and folders whose names start with a dot
    #[arg(long)]
    hidden: bool,
    /// How the gateway keeps the blocks [default: as before, or auto]
    #[arg(long)]
    layout: Option<Layout>,
    #[command(flatten)]
    excludes: Excludes,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Write the whole collection anew, which hides how much has changed and erases what was removed
    #[arg(long)]
    rewrite: bool,
    /// Go on even if this removes over half of the library's files
    #[arg(long)]
    force: bool,
    /// Give up those of the readers' uploads that are damaged, or in the way of the folder's files
    #[arg(long)]
    drop_uploads: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Layout {
    /// Whichever moves fewer blocks with the gateway's --ram
    Auto,
    /// Two shuffled arrays, which are best while the collection is a few times the memory
    Arrays,
    /// Partitions, whose cost hardly grows with the collection
    Partitions,
}

impl From<Layout> for Arrangement {
    fn from(layout: Layout) -> Self {
        match layout {
            Layout::Auto => Self::Auto,
            Layout::Arrays => Self::Arrays,
            Layout::Partitions => Self::Partitions,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Pad {
    /// As few as leave at least 8 files with each number
    Auto,
    /// The next power of two
    Pow2,
    /// As many as for the largest file
    Max,
    /// Its own, which shows its size
    None,
}

impl Publish {
    pub fn run(&self, timeout: Duration, output: Output) -> Result<()> {
        let known =
            PrivateFolder::is_at(&self.dir).then(|| PrivateFolder::open(&self.dir)).transpose()?;
        let published = known.as_ref().map_or(Ok(None), PrivateFolder::layout)?;
        let before = published.unwrap_or_default();
        let padding = self.pad.map_or(before.padding, |pad| match pad {
            Pad::Auto => Padding::Auto,
            Pad::Pow2 => Padding::Pow2,
            Pad::Max => Padding::Max,
            Pad::None => Padding::None,
        });
        let layout = BlockLayout {
            block_size: self.block_size.unwrap_or(before.block_size),
            padding,
            arrangement: self.layout.map_or(before.arrangement, Into::into),
        };
        layout.check()?;
        let store = self.store(known.as_ref())?;
        let documents = Documents::find(&self.folder, self.hidden, &self.excludes.patterns()?)?;
        note_left_out(&documents);
        if documents.files.is_empty() {
            return Err(Error::invalid(format!("{} holds no files", self.folder.display())));
        }
        let open = |name: &str| Ok(Box::new(documents.open(name)?) as Box<dyn Read>);
        let publication = Publication {
            layout,
            force: self.force,
            drops_uploads: self.drop_uploads,
            rewrite: self.rewrite,
            files: &documents.files,
            open: &open,
        };
        publication.check()?;

        let meter = Arc::new(Meter::default());
        let metered = |folder: &PrivateFolder, may_create| -> Result<Arc<dyn BlobStore>> {
            Ok(Observed::wrap(open_store(&folder.store()?, timeout, may_create)?, meter.clone()))
        };
        let done = if self.dry_run {
            let library =
                known.as_ref().map(|folder| Ok::<_, Error>((folder, metered(folder, false)?)));
            publication.preview(library.transpose()?)?
        } else {
            let folder = known.map_or_else(|| self.create(store, timeout), Ok)?;
            let store = metered(&folder, self.force || published.is_none())?;
            publish(&folder, store, publication).inspect(|_| remind_to_provision(&folder))?
        };
        if done.changes.is_previous_lost {
            note("the edition before was damaged or gone, so every file counts as added");
        } else if (published.is_some() || self.dry_run) && !output.json {
            note_changes(&done.changes);
        }
        let mut json = as_json(&done, layout, &documents);
        json["dry_run"] = self.dry_run.into();
        json["read_bytes"] = meter.traffic().read_bytes.into();
        json["written_bytes"] = meter.traffic().written_bytes.into();
        output.done(
            &json,
            as_text(&done, layout, if self.dry_run { "Would publish" } else { "Published" }),
        )
    }

    /// Checks that `--store` fits the other arguments, and returns it as it is to be recorded.
    fn store(&self, known: Option<&PrivateFolder>) -> Result<Option<String>> {
        let named = self.store.as_deref().map(Location::parse).transpose()?;
        let full = |folder: &Path| {
            folder.canonicalize().or_else(|_| std::path::absolute(folder)).unwrap_or(folder.into())
        };
        let text =
            |location: &Location| location.folder().map_or(location.to_string().into(), full);
        let recorded = known.map(|known| Location::parse(&known.store()?)).transpose()?;
        if let Some((_, recorded)) =
            named.as_ref().zip(recorded.as_ref()).filter(|(a, b)| text(a) != text(b))
        {
            return Err(Error::invalid(format!(
                "this library's store is {recorded}; leave --store out, or name a new DIR"
            )));
        }
        let store = named.as_ref().or(recorded.as_ref()).and_then(Location::folder);
        if [Some(&*self.dir), store].into_iter().flatten().any(|path| lies_in(path, &self.folder)) {
            return Err(Error::invalid(
                "DIR and the store have to lie outside the published folder",
            ));
        }
        if store.is_some_and(|store| lies_in(&self.dir, store)) {
            return Err(Error::invalid("DIR holds the keys, so it has to lie outside the store"));
        }
        let as_text = |path: PathBuf| path.into_os_string().into_string();
        named
            .as_ref()
            .map(text)
            .map(as_text)
            .transpose()
            .map_err(|_| Error::invalid("the store's name is not UTF-8"))
    }

    fn create(&self, store: Option<String>, timeout: Duration) -> Result<PrivateFolder> {
        veilram_destination::check_outside_storage(&self.dir)?;
        if let Some(store) = &store
            && open_store(Path::new(store), timeout, false)?
                .list("")?
                .iter()
                .any(|name| name != "lost+found")
        {
            let why = format!("{store} is not empty; a library needs a store of its own");
            return Err(Error::new(ErrorKind::AlreadyExists, why));
        }
        PrivateFolder::create(&self.dir, store)
    }
}

/// A signal ends this with an error, so that what was written is deleted.
fn publish(
    folder: &PrivateFolder,
    store: Arc<dyn BlobStore>,
    publication: Publication,
) -> Result<Summary> {
    let is_stopped = Arc::new(AtomicBool::new(false));
    let flag = is_stopped.clone();
    on_termination(move || flag.store(true, Relaxed))?;
    with_progress("publishing", |show| {
        folder.publish(store, publication, &mut |done, total| {
            show(done, total);
            if is_stopped.load(Relaxed) { Err(Error::other("interrupted")) } else { Ok(()) }
        })
    })
}

fn as_json(done: &Summary, layout: BlockLayout, documents: &Documents) -> Value {
    let Summary { bytes, files, folders, changes, uploads, is_rewritten } = done;
    let excluded: Vec<_> = (documents.excluded.iter())
        .map(|entry| json!({"path": entry.path.to_string_lossy(), "cause": entry.cause}))
        .collect();
    json!({
        "files": files.members,
        "bytes": bytes,
        "blocks": files.blocks,
        "block_size": layout.block_size,
        "pad": layout.padding,
        "layout": layout.arrangement,
        "rewritten": is_rewritten,
        "uploads": uploads,
        "classes": files.count,
        "padded_blocks": files.padded_blocks,
        "most_padding_blocks": files.most_padding,
        "rarest_files": files.rarest_members,
        "rarest_blocks": files.rarest_blocks,
        "folders": {
            "count": folders.members,
            "blocks": folders.blocks,
            "classes": folders.count,
            "padded_blocks": folders.padded_blocks,
            "most_padding_blocks": folders.most_padding,
        },
        "added": changes.added,
        "changed": changes.changed,
        "removed": changes.removed,
        "hidden": documents.hidden,
        "excluded": excluded,
    })
}

fn as_text(done: &Summary, layout: BlockLayout, verb: &str) -> String {
    let Changes { added, changed, removed, .. } = &done.changes;
    let mut text = format!(
        "{verb} {}, {}: {} added, {} changed, {} removed.",
        count(done.files.members, "file"),
        HumanBytes(done.bytes),
        added.len(),
        changed.len(),
        removed.len()
    );
    if done.uploads > 0 {
        text += &format!(" Among the files: {} by readers.", count(done.uploads, "upload"));
    }
    for (classes, noun) in [(done.files, "file"), (done.folders, "folder")] {
        if classes.members > 0 {
            text += &describe_padding(classes, noun, layout);
        }
    }
    text
}

fn describe_padding(classes: Classes, noun: &str, layout: BlockLayout) -> String {
    format!(
        " Each {noun} is in a size class of at least {}, for {}% more reads and at most {} more \
         in one fetch.",
        classes.rarest_members,
        (100 * (classes.padded_blocks - classes.blocks)).div_ceil(classes.blocks),
        HumanBytes(classes.most_padding * layout.block_size)
    )
}

pub fn note_left_out(documents: &Documents) {
    for Skipped { path, cause } in &documents.excluded {
        note(format_args!("{} is left out: {cause}", path.display()));
    }
    match documents.hidden {
        0 => {}
        1 => note("1 hidden file or folder is left out; --hidden publishes it"),
        many => note(format_args!(
            "{many} hidden files and folders are left out; --hidden publishes them"
        )),
    }
}

fn note_changes(changes: &Changes) {
    let Changes { added, changed, removed, .. } = changes;
    for (verb, names) in [("added", added), ("changed", changed), ("removed", removed)] {
        for name in names.iter().take(NAMES_SHOWN) {
            note(format_args!("{verb} {name}"));
        }
        if names.len() > NAMES_SHOWN {
            note(format_args!("{verb} {} more; --json lists all", names.len() - NAMES_SHOWN));
        }
    }
}
