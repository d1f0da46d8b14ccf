//! The commands of whoever holds the gateway's folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use veilram_error::{Error, Result};
use veilram_library::{Address, Gateway, PrivateFolder};
use veilram_remote::{ConnectOptions, Location};
use veilram_store::Store;
use veilram_tls::{Listener, PublicKey};

use crate::output::{Output, announce, note, printable, with_progress};
use crate::signals::on_termination;
use crate::{address_file, units};

pub fn open_store(written: &Path, timeout: Duration, create: bool) -> Result<Arc<dyn Store>> {
    Location::parse(written)?.store(&ConnectOptions::new(timeout), create)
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
        PrivateFolder::open(&self.dir)?.allow(key, &self.name)?;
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
        let folder = PrivateFolder::open(&self.dir)?;
        let wanted = self.reader.parse().ok();
        let mut revoked = Vec::new();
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
        let readers = PrivateFolder::open(&self.dir)?.readers()?;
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
        let folder = PrivateFolder::open(&self.dir)?;
        let store = open_store(&folder.store()?, timeout, false)?;
        let listener = Listener::bind(&self.listen)?;
        let bound = listener.socket_address()?;
        let host = address_file::advertised(self.advertise.as_deref(), &self.listen, bound)?;
        let is_stopped = Arc::new(AtomicBool::new(false));
        let stopper = listener.stopper()?;
        let flag = is_stopped.clone();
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
