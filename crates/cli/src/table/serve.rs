//! `veilram table serve`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use veilram_channels::Options;
use veilram_error::{Error, Result};
use veilram_table::{Event, ServeOptions, Server};

use crate::output::{announce, note};
use crate::{signals, units};

/// How often the command checks whether a server has failed, or its certificate is to be read
/// again.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// The server's folder, or a local table's
    dir: PathBuf,
    /// Where to listen for clients, if not at this server's client_address in the list of peers
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Where to listen for the other two, if not at this server's address in that list
    #[arg(long, value_name = "HOST:PORT")]
    peer_listen: Option<String>,
    /// A certificate chain in PEM, for browsers, which SIGHUP reads again; commands pin the server's own key
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Let pages from this origin call the server, such as https://app.example.org; repeatable
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// The operations a second that one client may make
    #[arg(long, value_name = "N", default_value_t = ServeOptions::default().rate_limit, value_parser = clap::value_parser!(u32).range(1..))]
    rate_limit: u32,
    /// How long another server may be missing or silent before it is named
    #[arg(long, default_value = "30s", value_name = "TIME", value_parser = units::time)]
    timeout: Duration,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let folders = super::servers(&self.dir)?;
        let here = folders.len();
        if here > 1 && (self.listen.is_some() || self.peer_listen.is_some()) {
            return Err(Error::invalid(
                "three servers cannot listen at one address; serve each server-N by itself",
            ));
        }
        let threads = Options::default().threads.div_ceil(here);
        let options = ServeOptions {
            listen: self.listen,
            peers: Options {
                timeout: self.timeout,
                threads,
                listen: self.peer_listen,
                ..Options::default()
            },
            certificate: self.tls_cert.zip(self.tls_key).map(Into::into),
            origins: self.allow_origin,
            rate_limit: self.rate_limit,
        };
        // A message is a server's number and its event, or `None` for a signal to stop.
        let (tell, events) = mpsc::channel();
        let stop = tell.clone();
        let stop = move || drop(stop.send(None));
        // A service's manager sends SIGHUP to reload, and a terminal sends it as it closes.
        let must_reload = match options.certificate.is_none() && std::io::stderr().is_terminal() {
            true => signals::on_termination(stop).map(|()| Arc::default())?,
            false => signals::on_termination_or_reload(stop)?,
        };
        let start = |folder: veilram_table::ServerFolder| {
            let tell = tell.clone();
            let me = folder.me;
            Server::start(folder, &options, move |event| drop(tell.send(Some((me, event)))))
        };
        let mut servers = folders.into_iter().map(start).collect::<Result<Vec<_>>>()?;

        let mut serving = [false; 3];
        while !servers.iter().any(Server::has_failed) {
            if servers.iter().any(Server::is_replaced) {
                note("the list of peers has changed, so the server starts again");
                servers.iter().for_each(Server::stop);
                servers.clear();
                servers =
                    super::servers(&self.dir)?.into_iter().map(start).collect::<Result<_>>()?;
            }
            if must_reload.swap(false, Relaxed) && options.certificate.is_some() {
                match servers.iter().try_for_each(Server::reload_certificate) {
                    Ok(()) => note("the certificate was read again"),
                    Err(error) => note(format!("the old certificate stays: {error}")),
                }
            }
            match events.recv_timeout(POLL_INTERVAL) {
                Ok(None) => {
                    servers.iter().for_each(Server::stop);
                    return Ok(());
                }
                Ok(Some((me, Event::Note(message)))) => note(format!("server {me}: {message}")),
                Ok(Some((me, Event::Serving))) => {
                    serving[me] = true;
                    if serving.iter().filter(|&&is| is).count() == here {
                        let addresses: Vec<_> =
                            servers.iter().map(|server| server.address().to_string()).collect();
                        announce(format!("serving clients at {}", addresses.join(", ")));
                        serving = [false; 3];
                    }
                }
                Err(_) => {}
            }
        }
        Err(Error::other("the server has failed; start it again"))
    }
}
