//! How a server tells its clients where it is.

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;

use veilram_destination::{Guard, check_outside_storage};
use veilram_error::{Error, Result};
use veilram_system::files::{cannot, close, sync_parent};
use veilram_system::text;
use zeroize::Zeroizing;

/// Returns the `HOST:PORT` that clients are to dial. A server that listens on all interfaces
/// advertises this machine's name.
pub fn advertised(advertise: Option<&str>, listen: &str, bound: SocketAddr) -> Result<String> {
    let host = match (advertise, listen.rsplit_once(':')) {
        (Some(host), _) => host.to_owned(),
        _ if bound.ip().is_unspecified() => {
            format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), bound.port())
        }
        (None, Some((name, _))) => format!("{name}:{}", bound.port()),
        (None, None) => bound.to_string(),
    };
    match veilram_tls::is_host_and_port(&host) {
        true => Ok(host),
        false => Err(Error::invalid("--advertise has to be HOST:PORT")),
    }
}

/// Writes the address to a file, but refuses to replace a file that holds anything else. A client
/// that reads the file meanwhile gets the old line or the new.
pub fn write(path: &Path, address: &str) -> Result<()> {
    check_outside_storage(path)?;
    // An empty file in one of our folders is a lock, or a reader who has no name.
    if path.metadata().is_ok_and(|found| found.len() == 0) {
        Guard::default().check_outside(path)?;
    }
    let is_address = |text: String| {
        let text = Zeroizing::new(text);
        text.trim_start().starts_with("veilram") && text.contains("://")
    };
    if path.metadata().is_ok_and(|found| {
        !found.is_file() || (found.len() > 0 && !text::read(path, 4096).is_ok_and(is_address))
    }) {
        return Err(Error::invalid(format!("{} exists, and holds no address", path.display())));
    }
    let write = || {
        let folder = std::path::absolute(path)?.with_file_name(".");
        let (mut file, temporary_path) = tempfile::NamedTempFile::new_in(folder)?.into_parts();
        writeln!(file, "{address}")?;
        file.sync_all()?;
        close(file)?;
        temporary_path.persist(path)?;
        sync_parent(path)
    };
    write().map_err(cannot("write", path))
}
