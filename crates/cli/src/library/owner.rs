//! The commands of whoever holds the gateway's folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use indicatif::HumanBytes;
use parking_lot::Mutex;
use serde_json::json;
use veilram_base::files::lies_in;
use veilram_base::{Error, ErrorKind, Result};
use veilram_library::{Address, Documents, Folder, Gateway, Layout, Padding};
use veilram_net::{Listener, PublicKey};
use veilram_remote::{Location, Reach};
use veilram_store::Store;

use crate::output::{Output, announce, count, note, printable, with_progress};
use crate::signals::on_termination;
use crate::{address_file, units};

fn open_store(written: &Path, timeout: Duration, create: bool) -> Result<Arc<dyn Store>> {
    Location::parse(written)?.store(&Reach::new(timeout), create)
}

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
    /// How many blocks are fetched for a file [default: as before, or pow2]
    #[arg(long)]
    pad: Option<Pad>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Pad {
    /// The next power of two
    Pow2,
    /// As many as for the largest file
    Max,
    /// Its own, which shows its size
    None,
}

impl Publish {
    pub fn run(&self, timeout: Duration, output: Output) -> Result<()> {
        let known = Folder::is_at(&self.dir).then(|| Folder::open(&self.dir)).transpose()?;
        let before = known.as_ref().map_or(Ok(None), Folder::layout)?.unwrap_or_default();
        let padding = self.pad.map_or(before.padding, |pad| match pad {
            Pad::Pow2 => Padding::Pow2,
            Pad::Max => Padding::Max,
            Pad::None => Padding::None,
        });
        let layout = Layout { block_size: self.block_size.unwrap_or(before.block_size), padding };
        layout.check()?;
        let store = self.store(known.as_ref())?;
        let documents = Documents::find(&self.folder)?;
        if documents.names.is_empty() {
            return Err(Error::invalid(format!("{} holds no files", self.folder.display())));
        }
        for path in &documents.skipped {
            note(format_args!("{} is a link or a special file, and is left out", path.display()));
        }
        let folder = known.map_or_else(|| self.create(store, timeout), Ok)?;
        let store = open_store(&folder.store()?, timeout, true)?;
        let done = with_progress("publishing", |show| {
            folder
                .publish(&store, layout, documents.open(), &mut |done| show(done, documents.bytes))
        })?;
        let json = json!({"files": done.files, "bytes": done.bytes, "blocks": done.blocks, "block_size": layout.block_size, "rarest_files": done.rarest_files, "rarest_blocks": done.rarest_reads});
        let message = format!(
            "Published {}, {}. The rarest padded size is {}, which {} {}{}",
            count(done.files, "file"),
            HumanBytes(done.bytes),
            count(done.rarest_reads, "block"),
            count(done.rarest_files, "file"),
            if done.rarest_files == 1 { "has" } else { "share" },
            if done.rarest_files < done.files { "; --pad max makes all alike." } else { "." }
        );
        output.done(&json, message)
    }

    /// `--store` as it is recorded, once it is seen to fit the other arguments.
    fn store(&self, known: Option<&Folder>) -> Result<Option<String>> {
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

    fn create(&self, store: Option<String>, timeout: Duration) -> Result<Folder> {
        if let Some(store) = &store
            && open_store(Path::new(store), timeout, false)?
                .list("")?
                .iter()
                .any(|name| name != "lost+found")
        {
            let why = format!("{store} is not empty; a library needs a store of its own");
            return Err(Error::new(ErrorKind::AlreadyExists, why));
        }
        Folder::create(&self.dir, store)
    }
}

#[derive(clap::Args)]
pub struct Allow {
    /// The gateway's private folder
    dir: PathBuf,
    /// What the reader's `veilram keygen` printed
    public_key: String,
    /// A name to know the reader by
    #[arg(long, default_value = "", hide_default_value = true)]
    name: String,
}

impl Allow {
    pub fn run(&self, output: Output) -> Result<()> {
        let key: PublicKey = self.public_key.parse()?;
        Folder::open(&self.dir)?.allow(key, &self.name)?;
        output.done(
            &json!({"public_key": key.to_string(), "name": self.name}),
            format!("Allowed {key}."),
        )
    }
}

#[derive(clap::Args)]
pub struct Revoke {
    /// The gateway's private folder
    dir: PathBuf,
    /// A public key, or a name for all keys that have it
    reader: String,
}

impl Revoke {
    pub fn run(&self, output: Output) -> Result<()> {
        let (folder, wanted, mut revoked) =
            (Folder::open(&self.dir)?, self.reader.parse().ok(), Vec::new());
        for (key, name) in folder.readers()? {
            if wanted == Some(key) || (name == self.reader && !name.is_empty()) {
                folder.revoke(key)?;
                revoked.push(key.to_string());
            }
        }
        if revoked.is_empty() {
            return Err(Error::not_found(
                "no reader has that key or name; `library readers` lists them",
            ));
        }
        output.done(&json!({"revoked": revoked}), format!("Revoked {}.", revoked.join(", ")))
    }
}

#[derive(clap::Args)]
pub struct Readers {
    /// The gateway's private folder
    dir: PathBuf,
}

impl Readers {
    pub fn run(&self, output: Output) -> Result<()> {
        let readers = Folder::open(&self.dir)?.readers()?;
        let rows: Vec<_> = readers
            .iter()
            .map(|(key, name)| json!({"public_key": key.to_string(), "name": name}))
            .collect();
        let lines: Vec<_> = readers
            .iter()
            .map(|(key, name)| printable(format!("{key}  {name}").trim_end()))
            .collect();
        output.result(&json!({"readers": rows}), lines.join("\n"))
    }
}

#[derive(clap::Args)]
pub struct Serve {
    /// The gateway's private folder
    dir: PathBuf,
    /// Where to listen; port 0 takes any that is free
    #[arg(long, default_value = "127.0.0.1:7470", value_name = "HOST:PORT")]
    listen: String,
    /// Write the address here, for the readers; it is no secret
    #[arg(long, value_name = "FILE")]
    address_file: PathBuf,
    /// What readers connect to, if that is not --listen
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// The memory budget; twice as much halves the cost of a read
    #[arg(long, default_value = "256MiB", value_name = "SIZE", value_parser = units::size)]
    ram: u64,
}

impl Serve {
    pub fn run(&self, timeout: Duration) -> Result<()> {
        let folder = Folder::open(&self.dir)?;
        let (store, listener) =
            (open_store(&folder.store()?, timeout, false)?, Listener::bind(&self.listen)?);
        let bound = listener.socket_address()?;
        let host = address_file::advertised(self.advertise.as_deref(), &self.listen, bound)?;
        let is_stopped = Arc::new(AtomicBool::new(false));
        let (stopper, flag) = (listener.stopper()?, is_stopped.clone());
        on_termination(move || {
            flag.store(true, Relaxed);
            stopper.stop();
        })?;
        let opened = with_progress("shuffling", |show| {
            let show = Mutex::new(show);
            Gateway::open(&folder, store, self.ram, &|done, total| {
                show.lock()(done, total);
                if is_stopped.load(Relaxed) { Err(Error::other("stopped")) } else { Ok(()) }
            })
        });
        let gateway = match opened {
            Err(_) if is_stopped.load(Relaxed) => return Ok(()),
            opened => Arc::new(opened?),
        };
        let address = Address { host, key: folder.identity()?.public_key() };
        address_file::write(&self.address_file, &address.to_string())?;
        announce(format_args!(
            "serving on {bound}, in rounds of {} reads; the address is in {}",
            gateway.round_reads(),
            self.address_file.display()
        ));
        let served = std::thread::scope(|scope| {
            scope.spawn(|| gateway.maintain(&|error| note(error)));
            let served = veilram_library::serve(listener, gateway.clone(), folder, timeout);
            gateway.stop();
            served
        });
        served.and(gateway.clean_up())
    }
}
