//! Members with their own keys.

use std::path::{Path, PathBuf};

use veilram_fs::rekey_with_recovery_file;
use veilram_tls::{Identity, PublicKey};
use veilram_vault::{Rekeying, Secret};

use super::{Vault, VaultOptions};
use crate::Result;

/// Somebody who opens a vault with a key of their own.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// The name that it was allowed under.
    pub name: String,
    /// What `veilram keygen` printed.
    pub public_key: String,
    /// The name of the member who allowed it, or "the password".
    pub allowed_by: String,
}

/// What goes with a new master key. Start from the default and set what you need.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct RekeyOptions<'a> {
    /// The member who does not get the new key.
    pub revoke: Option<&'a str>,
    /// Whether those whom that member has allowed stay. Otherwise they have to be revoked first.
    pub keep_allowed: bool,
    /// The password that takes the place of the present one.
    pub new_password: Option<&'a [u8]>,
    /// Where the new recovery file goes. A vault that has one needs this, and it may name the old file.
    pub recovery_file: Option<PathBuf>,
}

impl Vault {
    /// Opens a vault with a member's key file, from `veilram keygen`.
    pub fn open_as_member(
        location: impl AsRef<Path>,
        identity: impl AsRef<Path>,
        options: &VaultOptions,
    ) -> Result<Self> {
        let identity = Identity::load(identity.as_ref())?;
        Self::unlock(location.as_ref(), Secret::Member(identity.seed()), options)
    }

    /// Lets the owner of a key do all that the password can.
    pub fn allow(&self, public_key: &str, name: &str) -> Result<()> {
        self.files.vault().allow(name, public_key.trim().parse::<PublicKey>()?.0)
    }

    /// The members, in the order in which they were allowed.
    pub fn members(&self) -> Result<Vec<Member>> {
        let members = self.files.vault().members()?.members.into_iter();
        let convert = |veilram_vault::Member { name, public_key, allowed_by }| Member {
            name,
            public_key: PublicKey(public_key).to_string(),
            allowed_by,
        };
        Ok(members.map(convert).collect())
    }

    /// Shuts a member out. This is [`Self::rekey`] with only [`RekeyOptions::revoke`].
    pub fn revoke(&self, name: &str) -> Result<()> {
        self.rekey(&RekeyOptions { revoke: Some(name), ..RekeyOptions::default() })
    }

    /// Rewrites the whole vault under a new master key, wholly or not at all.
    pub fn rekey(&self, options: &RekeyOptions<'_>) -> Result<()> {
        let rekeying = Rekeying {
            revoked: options.revoke,
            keeps_allowed: options.keep_allowed,
            password: options.new_password,
            keep_recovery_key: None,
        };
        rekey_with_recovery_file(self.files.vault(), rekeying, options.recovery_file.as_deref())
    }
}
