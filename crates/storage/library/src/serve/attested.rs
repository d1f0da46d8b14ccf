//! A gateway in a confidential VM. It starts without the library's key, and keeps every key in memory alone.
//!
//! The host controls the VM's disk and can roll it back. So nothing is resumed from there: each start has a new
//! TLS key, and builds its arrays or partitions from the master under new keys.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use veilram_attestation::{QuoteSource, report_data};
use veilram_crypto::Entropy;
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::Store;
use veilram_tls::{Identity, PublicKey, TlsStream};

use crate::edition::Edition;
use crate::folder::{OwnedFolders, POLL_INTERVAL, PrivateFolder};
use crate::format::{
    Collateral, Credentials, Endorsement, FolderId, Provision, Reply, Rights, WORK,
};
use crate::gateway::{Gateway, Home, Resources};
use crate::wire::{KeepAlive, receive_provision};

/// What the owner has last said.
struct Orders {
    edition: Edition,
    readers: HashMap<PublicKey, Rights>,
    endorsement: Endorsement,
    collateral: Collateral,
}

struct MemoryHome {
    orders: Mutex<Orders>,
    /// The edition that is served.
    served: Mutex<Option<FolderId>>,
    /// An edition that could not be served, and why.
    failed: Mutex<Option<(FolderId, Error)>>,
    /// It holds only the names of folders in the store, which the host knows anyway.
    records: PathBuf,
}

impl Home for MemoryHome {
    fn edition(&self) -> Result<Edition> {
        Ok(self.orders.lock().edition.clone())
    }

    fn rights(&self, key: PublicKey) -> Result<Option<Rights>> {
        Ok(self.orders.lock().readers.get(&key).cloned())
    }

    fn acknowledge(&self, edition: &Edition, failure: Option<&Error>) -> Result<()> {
        match failure {
            Some(error) => *self.failed.lock() = Some((edition.id(), error.clone())),
            None => *self.served.lock() = Some(edition.id()),
        }
        Ok(())
    }

    fn work(&self) -> OwnedFolders {
        OwnedFolders::new(&self.records, WORK)
    }

    fn folder(&self) -> Option<&PrivateFolder> {
        None
    }
}

struct Running {
    owner: PublicKey,
    home: Arc<MemoryHome>,
    gateway: Arc<Gateway>,
    maintenance: Mutex<Option<JoinHandle<()>>>,
}

/// A gateway that proves what it runs, and then takes the library from its owner.
pub struct AttestedGateway {
    pub(super) identity: Identity,
    quotes: QuoteSource,
    records: PathBuf,
    store: Arc<dyn Store>,
    resources: Resources,
    report: fn(&Error),
    on_provision: Box<dyn Fn(PublicKey) + Send + Sync>,
    /// It is held while a provision is taken in.
    provisioning: Mutex<()>,
    running: OnceLock<Running>,
}

impl AttestedGateway {
    /// `records` is a folder for the names of what it writes to the store. `report` is told what goes wrong, and
    /// `on_provision` the owner's key.
    pub fn new(
        quotes: QuoteSource,
        (records, store): (PathBuf, Arc<dyn Store>),
        resources: Resources,
        report: fn(&Error),
        on_provision: Box<dyn Fn(PublicKey) + Send + Sync>,
    ) -> Result<Self> {
        let identity = Identity::generate(&Entropy::from_os()?)?;
        let (provisioning, running) = Default::default();
        Ok(Self {
            identity,
            quotes,
            records,
            store,
            resources,
            report,
            on_provision,
            provisioning,
            running,
        })
    }

    /// Returns the gateway, once it has been provisioned.
    pub fn gateway(&self) -> Result<Arc<Gateway>> {
        let why = "the gateway waits for its owner's `library provision`";
        let running = self.running.get().ok_or_else(|| Error::new(ErrorKind::Unreachable, why))?;
        Ok(running.gateway.clone())
    }

    pub(super) fn credentials(&self, nonce: Option<[u8; 32]>) -> Result<Credentials> {
        let quote = nonce
            .map(|nonce| self.quotes.quote(&report_data(&self.identity.public_key().0, &nonce)));
        let quote = quote.transpose()?.unwrap_or_default();
        let orders = self.running.get().map(|running| running.home.orders.lock());
        let collateral =
            orders.as_ref().filter(|_| nonce.is_some()).map(|it| it.collateral.clone());
        let endorsement = orders.map(|orders| orders.endorsement.clone());
        Ok(Credentials { endorsement, quote, collateral: collateral.unwrap_or_default() })
    }

    /// Takes a provision, and returns the number of files once it serves them. The first that succeeds makes its
    /// sender the owner for as long as this process runs.
    pub(super) fn take_provision(&self, sender: PublicKey, stream: &mut TlsStream) -> Result<u64> {
        let check_owner = || match self.running.get().is_none_or(|running| running.owner == sender)
        {
            true => Ok(()),
            false => Err(Error::tampered("somebody else has provisioned this gateway; restart it")),
        };
        // A stranger is turned away before it can keep the owner waiting.
        check_owner()?;
        let _alone = self.provisioning.try_lock().ok_or_else(|| {
            Error::new(ErrorKind::Unreachable, "the gateway is busy with another provision")
        })?;
        check_owner()?;
        let Provision { edition_version, edition, readers, endorsement, collateral } =
            Reply::Welcome
                .send(stream)
                .and_then(|()| receive_provision(stream))
                .map_err(|cause| Error::io("cannot read the provision", cause))?;
        stream.deadline = None;
        let edition = Edition { version: edition_version, stored: edition };
        edition.check()?;
        if !endorsement.is_by(sender, self.identity.public_key()) {
            return Err(Error::tampered("the provision is not signed for this gateway"));
        }
        let readers = readers.into_iter().map(|(key, rights)| (PublicKey(key), rights)).collect();
        let orders = Orders { edition, readers, endorsement, collateral };
        match self.running.get() {
            Some(running) => running.update(orders, stream)?,
            None => self.start(sender, orders, stream)?,
        }
        Ok(self.gateway()?.view(&Rights::default()).catalogue.entries.len() as u64)
    }

    fn start(&self, owner: PublicKey, orders: Orders, stream: &mut TlsStream) -> Result<()> {
        let (served, failed) = Default::default();
        let records = self.records.clone();
        let home = Arc::new(MemoryHome { orders: Mutex::new(orders), served, failed, records });
        let is_abandoned = AtomicBool::new(false);
        let keep_going = |_, _| match is_abandoned.load(Relaxed) {
            true => Err(Error::other("the owner has hung up")),
            false => Ok(()),
        };
        // A load may work for minutes without a word, so another thread keeps the owner's connection alive.
        let gateway = std::thread::scope(|scope| {
            let start =
                || Gateway::start(home.clone(), self.store.clone(), self.resources, &keep_going);
            let starting = scope.spawn(start);
            let mut keep_alive = KeepAlive::new();
            while !starting.is_finished() {
                is_abandoned.fetch_or(keep_alive.tick(stream).is_err(), Relaxed);
                std::thread::sleep(POLL_INTERVAL);
            }
            starting.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(Arc::new)
        })?;
        let (maintained, report) = (gateway.clone(), self.report);
        let maintenance = (std::thread::Builder::new().spawn(move || maintained.maintain(&report)))
            .map_err(|cause| Error::io("cannot start a thread", cause))?;
        let maintenance = Mutex::new(Some(maintenance));
        self.running.get_or_init(|| Running { owner, home, gateway, maintenance });
        (self.on_provision)(owner);
        Ok(())
    }

    /// Stops, and frees the storage that it took, of which no later start could use any.
    pub fn clean_up(&self) -> Result<()> {
        let _no_provision = self.provisioning.lock();
        let Some(running) = self.running.get() else { return Ok(()) };
        running.gateway.stop();
        running.maintenance.lock().take().map(JoinHandle::join);
        running.gateway.clean_up()
    }
}

impl Running {
    /// The new readers count at once, even if the new edition then cannot be served.
    fn update(&self, orders: Orders, stream: &mut TlsStream) -> Result<()> {
        let wanted = orders.edition.id();
        self.home.failed.lock().take();
        *self.home.orders.lock() = orders;
        let mut keep_alive = KeepAlive::new();
        while *self.home.served.lock() != Some(wanted) {
            if let Some((_, error)) = self.home.failed.lock().take_if(|(id, _)| *id == wanted) {
                return Err(Error::new(
                    error.kind(),
                    format!(
                        "the gateway has the new readers, but cannot serve the new edition: {error}"
                    ),
                ));
            }
            keep_alive.tick(stream)?;
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }
}
