//! The owner's side of an attested gateway: checking its quote, and only then handing it the key.

use std::io::Write;
use std::time::Duration;

use veilram_attestation::{Policy, Verified};
use veilram_error::{Error, Result};
use veilram_system::clock::unix_seconds;
use zeroize::Zeroizing;

use crate::address::Address;
use crate::connection::{Endpoint, Shown, lost};
use crate::folder::PrivateFolder;
use crate::format::{Endorsement, Provision, Request};
use crate::wire::encode;

/// A gateway that now serves the library.
pub struct Provisioned {
    /// The address for the readers.
    pub address: Address,
    /// What its quote said.
    pub quote: Verified,
    /// The number of readers that it lets in.
    pub readers: u64,
    /// When the readers stop trusting it, in seconds since 1970.
    pub valid_until: i64,
}

impl PrivateFolder {
    /// Gives the current edition and readers to the gateway at `address`, and returns once it serves them.
    pub fn provision(
        &self,
        address: &str,
        policy: &Policy,
        valid_for: Duration,
        timeout: Duration,
    ) -> Result<Provisioned> {
        let host = Address::host_of(address)?;
        let endpoint = Endpoint { host: &host, timeout };
        let _unchanged = self.lock_to_change(&mut || Ok(()))?;
        let edition = self.edition()?;
        let owner = self.identity()?;
        let Shown { key, verified, .. } = endpoint.inspect(Some(policy))?;
        let quote = verified.ok_or_else(|| Error::tampered("the gateway has shown no quote"))?;

        let valid_until = unix_seconds().saturating_add_unsigned(valid_for.as_secs());
        let provision = Provision {
            edition_version: edition.version,
            edition: edition.stored,
            readers: self.readers()?.into_iter().map(|(key, rights)| (key.0, rights)).collect(),
            endorsement: Endorsement::new(&owner, key, valid_until),
            collateral: std::array::from_fn(|at| {
                policy.collateral.get(at).cloned().unwrap_or_default()
            }),
        };
        // This connection is pinned to the key that the quote binds.
        let (mut stream, _) = endpoint.ask(&owner, Some(key), &Request::Provision)?;
        self.note_provisioned()?;
        (stream.write_all(&Zeroizing::new(encode(&provision))).and_then(|()| stream.flush()))
            .map_err(|cause| lost(&host, cause))?;
        endpoint.await_done(&mut stream, &mut || Ok(()))?;
        let address = Address { host, key: owner.public_key(), is_attested: true };
        Ok(Provisioned { address, quote, readers: provision.readers.len() as u64, valid_until })
    }
}
