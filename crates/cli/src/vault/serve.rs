//! `veilram vault serve`.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use veilram_crypto::{Entropy, checksum};
use veilram_error::{Error, ErrorKind, Result};
use veilram_remote::{Address, Location, Server};
use veilram_system::files::{cannot, lies_in, sync_parent};
use veilram_tls::Identity;
use veilram_vault::state_dir;

use super::session::Session;
use crate::address_file;
use crate::monitor::MonitorArgs;
use crate::output::{announce, note};
use crate::signals::on_termination;

#[derive(clap::Args)]
pub struct Serve {
    /// A folder or s3://bucket/prefix; the vault can be created later, through the server
    store: PathBuf,
    /// Where to listen; port 0 takes any that is free
    #[arg(long, default_value = "127.0.0.1:7460", value_name = "HOST:PORT")]
    listen: String,
    /// Write the address here; it holds the token, so hand it to clients in private
    #[arg(long, value_name = "FILE")]
    address_file: PathBuf,
    /// What clients connect to, if that is not --listen
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    #[command(flatten)]
    monitor: MonitorArgs,
}

impl Serve {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let location = Location::parse(&self.store)?;
        if location.folder().is_some_and(|folder| lies_in(&self.address_file, folder)) {
            return Err(Error::invalid("the address file has to lie outside the store"));
        }
        let store = location.store(&session.connect, true)?;
        // This lets wrong credentials show now, and not at the first client.
        store.list("")?;
        // A missing bucket is no error, since some servers make a bucket at its first write.
        if let Some(error) = location.missing_bucket(&session.connect) {
            note(format_args!("{error}"));
        }
        let identity = match &session.common.identity {
            Some(path) => Identity::load(path)?,
            None => own_identity(&location)?,
        };
        let server = Server::bind(
            self.monitor.watch(store.clone()),
            identity.clone(),
            &self.listen,
            session.connect.timeout,
        )?;
        let folder = location.folder().map(PathBuf::from);
        // A store lists a folder that is gone as an empty one.
        let check_health = move || match &folder {
            Some(folder) => std::fs::read_dir(folder)
                .map(drop)
                .map_err(|cause| Error::io("cannot list the store", cause)),
            None => store.list("").map(drop),
        };
        let _monitor = self.monitor.start("veilram_vault", server.counts(), check_health)?;
        let bound = server.socket_address()?;
        let host = address_file::advertised(self.advertise.as_deref(), &self.listen, bound)?;
        address_file::write(&self.address_file, &Address::of(&identity, host).to_text())?;
        let stopper = server.stopper()?;
        on_termination(move || stopper.stop())?;
        announce(format_args!(
            "serving {location} on {bound}; its address is in {}",
            self.address_file.display()
        ));
        server.run();
        Ok(())
    }
}

/// Returns the server's key. Each store has its own, so that a token opens no other.
fn own_identity(location: &Location) -> Result<Identity> {
    let place = match location.folder().map(Path::canonicalize) {
        Some(Ok(folder)) => checksum(folder.as_os_str().as_bytes()),
        _ => checksum(location.to_string().as_bytes()),
    };
    let folder = state_dir()?.join("servers");
    let path = folder.join(hex::encode(&place[..16]));
    veilram_system::owner::create_folders(&folder, 0o700)
        .and_then(|()| sync_parent(&folder))
        .map_err(cannot("create", &folder))?;
    match Identity::generate(&Entropy::from_os()?)?.save_for_folders_owner(&path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Identity::load(&path),
    }
}
