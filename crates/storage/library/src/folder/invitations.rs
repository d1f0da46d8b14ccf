//! Invitations to the readers' page. The folder keeps only the hash of each one's secret.

use std::path::PathBuf;
use std::time::Duration;

use veilram_crypto::{Entropy, Key, checksum};
use veilram_error::{Error, ErrorKind, Result};
use veilram_system::clock::unix_seconds;
use veilram_system::files::{names_in, read_if_there, remove_if_there, replace};
use veilram_tls::PublicKey;

use super::PrivateFolder;
use super::readers::{read_json, write_json};
use crate::format::{Invitation, Rights};

const INVITATIONS: &str = "invitations";
const PAGE_URL: &str = "page-url";

impl PrivateFolder {
    fn invitation_path(&self, secret: &[u8]) -> PathBuf {
        self.0.join(INVITATIONS).join(format!("{}.json", hex::encode(checksum(secret))))
    }

    /// Makes an invitation, and returns the end of its link.
    pub fn invite(&self, rights: Rights, valid_for: Duration) -> Result<String> {
        let secret = hex::encode(Entropy::from_os()?.bytes::<16>());
        let valid_until = unix_seconds().saturating_add_unsigned(valid_for.as_secs());
        write_json(self.invitation_path(secret.as_bytes()), &Invitation { rights, valid_until })?;
        Ok(format!("/#invitation={secret}"))
    }

    /// Uses an invitation up, and returns the private key of the reader that it becomes.
    pub(crate) fn redeem(&self, secret: &[u8]) -> Result<Key> {
        let _lock = self.lock_readers()?;
        let path = self.invitation_path(secret);
        let found: Option<Invitation> = read_json(&path)?;
        remove_if_there(&path)?;
        let Some(Invitation { rights, .. }) = found.filter(|it| unix_seconds() <= it.valid_until)
        else {
            let why = "this invitation was used already, or has run out; ask for a new one";
            return Err(Error::new(ErrorKind::Unauthorized, why));
        };
        let key = Key::from_bytes(Entropy::from_os()?.bytes());
        self.allow(PublicKey(key.public()), &rights).map(|()| key)
    }

    /// Withdraws the invitations that were made out to a name, and returns how many. One that is being
    /// redeemed is a reader by the time this returns.
    pub fn withdraw_invitations(&self, name: &str) -> Result<u64> {
        let _lock = self.lock_readers()?;
        let folder = self.0.join(INVITATIONS);
        let mut withdrawn = 0;
        for file in names_in(&folder)?.iter().filter(|file| file.ends_with(".json")) {
            let path = folder.join(file);
            if read_json::<Invitation>(&path)?.is_some_and(|it| it.rights.name == name) {
                withdrawn += u64::from(remove_if_there(&path)?);
            }
        }
        Ok(withdrawn)
    }

    fn lock_readers(&self) -> Result<std::fs::File> {
        let path = self.0.join("readers.lock");
        let file = veilram_system::files::open_lock(&path)?;
        file.lock().map(|()| file).map_err(veilram_system::files::cannot("lock", &path))
    }

    /// Notes where readers find the page, for the links of later invitations.
    pub fn set_page_url(&self, url: &str) -> Result<()> {
        replace(self.0.join(PAGE_URL), url)
    }

    /// Returns where the page was last served.
    pub fn page_url(&self) -> Result<Option<String>> {
        Ok(read_if_there(&self.0.join(PAGE_URL))?.map(|url| String::from_utf8_lossy(&url).into()))
    }
}
