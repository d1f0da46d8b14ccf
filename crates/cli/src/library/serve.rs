//! `library serve`.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use veilram_attestation::QuoteSource;
use veilram_error::{Error, ErrorKind, Result};
use veilram_http::CertificateFiles;
use veilram_library::{Address, AttestedGateway, Gateway, PrivateFolder, Resources, serve_page};
use veilram_tls::Listener;

use super::store::open_store;
use crate::monitor::MonitorArgs;
use crate::output::{announce, note, with_progress};
use crate::signals::{on_termination, on_termination_or_reload};
use crate::{address_file, units};

const METRICS_PREFIX: &str = "veilram_library";
const RELOAD_POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Serve {
    /// The gateway's private folder; with --attest, a folder for its notes, which holds no key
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
    /// The memory budget; with more, a read costs less
    #[arg(long, default_value = "256MiB", value_name = "SIZE", value_parser = units::size)]
    ram: u64,
    /// The room in DIR for the cache of the partitions; a new size counts from their next build
    #[arg(long, default_value = "1GiB", value_name = "SIZE", value_parser = units::size, conflicts_with = "attest")]
    cache: u64,
    /// Build the partitions anew, as is needed once DIR has been set back to an earlier state
    #[arg(long, conflicts_with = "attest")]
    rebuild: bool,
    /// Also serve the readers' page here
    #[arg(long, value_name = "HOST:PORT")]
    web: Option<String>,
    /// The page's certificate chain in PEM; SIGHUP reads it again
    #[arg(long, value_name = "FILE", requires = "web")]
    tls_cert: Option<PathBuf>,
    /// The private key of that certificate in PEM
    #[arg(long, value_name = "FILE", requires = "web")]
    tls_key: Option<PathBuf>,
    /// Where readers find the page, if that is not --web
    #[arg(long, value_name = "https://HOST:PORT", requires = "web", value_parser = page_url)]
    web_url: Option<String>,
    /// Run in a confidential VM, and wait for the owner's `library provision`
    #[arg(long)]
    attest: bool,
    /// With --attest, the library's store [default: DIR/store]
    #[arg(long, requires = "attest")]
    store: Option<PathBuf>,
    #[command(flatten)]
    monitor: MonitorArgs,
}

/// Parses the page's URL, and drops a slash at its end.
pub fn page_url(text: &str) -> Result<String, &'static str> {
    let url = text.trim().trim_end_matches('/');
    let is_host = |host: &str| !host.is_empty() && !host.contains(['/', '#', '?', ' ']);
    match url.strip_prefix("https://").is_some_and(is_host) {
        true => Ok(url.into()),
        false => Err("write https://HOST or https://HOST:PORT"),
    }
}

impl Serve {
    pub fn run(&self, timeout: Duration) -> Result<()> {
        veilram_kernel::use_one_heap();
        if self.attest { self.run_attested(timeout) } else { self.run_plain(timeout) }
    }

    /// Returns the listener, and the host that readers are to dial.
    fn bind(&self) -> Result<(Listener, String)> {
        let listener = Listener::bind(&self.listen)?;
        let bound = listener.socket_address()?;
        Ok((listener, address_file::advertised(self.advertise.as_deref(), &self.listen, bound)?))
    }

    fn resources(&self) -> Resources {
        Resources { ram: self.ram, cache: self.cache }
    }

    fn certificate(&self) -> Result<Option<Arc<CertificateFiles>>> {
        let load = |_| match self.tls_cert.clone().zip(self.tls_key.clone()) {
            Some(files) => CertificateFiles::load(files.into()).map(Arc::new),
            None => Err(Error::invalid(
                "--web needs --tls-cert and --tls-key, for the page's host name",
            )),
        };
        self.web.as_ref().map(load).transpose()
    }

    fn run_plain(&self, timeout: Duration) -> Result<()> {
        let folder = PrivateFolder::open(&self.dir)?;
        let certificate = self.certificate()?;
        if self.rebuild {
            folder.give_up_partitions()?;
        }
        let store = self.monitor.watch(open_store(&folder.store()?, timeout, false)?);
        let (listener, host) = self.bind()?;
        let bound = listener.socket_address()?;
        let ready_gateway = Arc::new(OnceLock::<Arc<Gateway>>::new());
        let watched = ready_gateway.clone();
        let starting = || Err(Error::new(ErrorKind::Unreachable, "the gateway is starting"));
        let check_health =
            move || watched.get().map_or_else(starting, |gateway| gateway.check_health());
        let _monitor = self.monitor.start(METRICS_PREFIX, listener.counts(), check_health)?;
        let is_stopped = Arc::new(AtomicBool::new(false));
        let stopper = listener.stopper()?;
        let flag = is_stopped.clone();
        let stop = move || {
            flag.store(true, Relaxed);
            stopper.stop();
        };
        let must_reload = match certificate {
            Some(_) => on_termination_or_reload(stop)?,
            None => on_termination(stop).map(|()| Arc::default())?,
        };
        let opened = with_progress("shuffling", |show| {
            let show = Mutex::new(show);
            Gateway::open(&folder, store, self.resources(), &|done, total| {
                show.lock()(done, total);
                if is_stopped.load(Relaxed) { Err(Error::other("stopped")) } else { Ok(()) }
            })
        });
        let gateway = match opened {
            Err(_) if is_stopped.load(Relaxed) => return Ok(()),
            opened => Arc::new(opened?),
        };
        ready_gateway.get_or_init(|| gateway.clone());

        let mut ready = match gateway.round_reads() {
            Some(reads) => format!("serving on {bound}, in rounds of {reads} reads"),
            None => format!("serving on {bound}, from partitions"),
        };
        let mut page = None;
        if let Some((listen, certificate)) = self.web.as_ref().zip(certificate.clone()) {
            let server = page.insert(serve_page(listen, certificate, gateway.clone(), timeout)?);
            let own =
                format!("https://{}", address_file::advertised(None, listen, server.address)?);
            let url = self.web_url.clone().unwrap_or(own);
            folder.set_page_url(&url)?;
            ready += &format!("; the page is at {url}");
        }
        let address = Address { host, key: folder.identity()?.public_key(), is_attested: false };
        address_file::write(&self.address_file, &address.to_string())?;
        announce(format_args!("{ready}; the address is in {}", self.address_file.display()));
        let served = std::thread::scope(|scope| {
            scope.spawn(|| gateway.maintain(&|error| note(error)));
            if let Some(certificate) = &certificate {
                scope.spawn(|| reload_when_asked(certificate, &must_reload, &is_stopped));
            }
            let served = veilram_library::serve(listener, gateway.clone(), timeout);
            is_stopped.store(true, Relaxed);
            gateway.stop();
            served
        });
        drop(page);
        served.and(gateway.clean_up())
    }

    fn run_attested(&self, timeout: Duration) -> Result<()> {
        if self.web.is_some() {
            return Err(Error::invalid(
                "--web keeps its key on the host's disk, so it cannot go with --attest",
            ));
        }
        let quotes = QuoteSource::open()?;
        if PrivateFolder::is_at(&self.dir) {
            return Err(Error::invalid(format!(
                "{} holds the library's key, which the VM's host could read; keep it with the owner, and name \
                 an empty folder here",
                self.dir.display()
            )));
        }
        let own_store = || std::path::Path::new(".").join(&self.dir).join("store");
        let store = self.monitor.watch(open_store(
            &self.store.clone().unwrap_or_else(own_store),
            timeout,
            false,
        )?);
        let (listener, host) = self.bind()?;
        address_file::write(&self.address_file, &Address::without_owner(&host))?;
        let file = self.address_file.clone();
        let on_provision = Box::new(move |key| {
            let address = Address { host: host.clone(), key, is_attested: true };
            address_file::write(&file, &address.to_string()).unwrap_or_else(note);
        });
        let places = (self.dir.clone(), store);
        let gateway = AttestedGateway::new(
            quotes,
            places,
            self.resources(),
            |error| note(error),
            on_provision,
        );
        let gateway = Arc::new(gateway?);
        let watched = gateway.clone();
        let _monitor = self
            .monitor
            .start(METRICS_PREFIX, listener.counts(), move || watched.gateway()?.check_health())?;
        let stopper = listener.stopper()?;
        on_termination(move || stopper.stop())?;
        announce(format_args!(
            "waiting on {} for the owner's `library provision`",
            listener.socket_address()?
        ));
        veilram_library::serve_attested(listener, gateway.clone(), timeout);
        gateway.clean_up()
    }
}

fn reload_when_asked(
    certificate: &CertificateFiles,
    is_asked: &AtomicBool,
    is_stopped: &AtomicBool,
) {
    while !is_stopped.load(Relaxed) {
        if is_asked.swap(false, Relaxed) {
            certificate.reload().map_or_else(note, |()| note("the certificate was read again"));
        }
        std::thread::sleep(RELOAD_POLL);
    }
}
