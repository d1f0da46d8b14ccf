//! Changing who can open a vault.

use veilram_crypto::{Key, PublicBytes};
use veilram_error::{Error, ErrorKind, Remedy, Result};

use crate::context::Context;
use crate::engine::Engine;
use crate::format::Notice;
use crate::keys::{Keys, Member, PasswordKey, RecoveryKey, Revocation, Roster, vault_id};
use crate::vault::Vault;

/// How often a change is made again because another machine has changed the keys at the same time.
const ATTEMPTS: usize = 8;

/// Who can open a vault.
#[derive(Clone, Debug, Default)]
pub struct Members {
    /// Those with a key of their own, in the order in which they were allowed.
    pub members: Vec<Member>,
    /// Who has set the password last, if that is on record.
    pub password_set_by: Option<String>,
    /// Whether a recovery file is on record for the present master key.
    pub has_recovery_file: bool,
}

/// A change of the master key.
#[derive(Default)]
pub struct Rekeying<'a> {
    /// The member who does not get the new key.
    pub revoked: Option<&'a str>,
    /// Whether those whom that member has let in stay. Otherwise they have to be revoked first.
    pub keeps_allowed: bool,
    /// The password that gets it in place of the present one.
    pub password: Option<&'a [u8]>,
    /// Keeps the new key in a recovery file, durably. It is called before anything changes.
    pub keep_recovery_key: Option<KeepKey<'a>>,
}

type KeepKey<'a> = &'a mut dyn FnMut(&RecoveryKey) -> Result<()>;

fn kept_changing() -> Error {
    Error::other("others kept changing the vault's keys; try again")
}

impl Vault {
    /// Returns who can open the vault.
    pub fn members(&self) -> Result<Members> {
        let keys = self.running(Engine::latest_keys)?;
        let (members, password_set_by) = keys
            .verified_roster(self.context().id)?
            .map(|it| (it.members, it.password_set_by))
            .unzip();
        Ok(Members {
            members: members.unwrap_or_default(),
            password_set_by,
            has_recovery_file: keys.has_recovery_file,
        })
    }

    /// Gives the master key to the owner of an Ed25519 key.
    pub fn allow(&self, name: &str, public_key: PublicBytes) -> Result<()> {
        let Context { id, keychain, settings, .. } = self.context();
        self.change_keys(|keys| {
            let mut amendment = keys.amend(*id, keychain)?;
            amendment.allow(name, public_key)?;
            amendment.into_notice(&settings.entropy).map(|(notice, roster)| (notice, Some(roster)))
        })
    }

    /// Wraps the master key under a new password.
    pub fn change_password(&self, password: &[u8]) -> Result<()> {
        let Context { id, keychain, settings, .. } = self.context();
        let key = PasswordKey::new(password, settings.password_cost, &settings.entropy)?;
        keychain.add_password(&key);
        self.change_keys(|keys| {
            if keys.roster.is_none() {
                return Ok((
                    Notice::Password(key.slot_with(&keys.master, &settings.entropy)),
                    None,
                ));
            }
            let mut amendment = keys.amend(*id, keychain)?;
            amendment.set_password(&key)?;
            amendment.into_notice(&settings.entropy).map(|(notice, roster)| (notice, Some(roster)))
        })
    }

    /// Puts the notice that `change` makes into the log, until it is one that counts. With the notice comes
    /// the roster that it leads to, if any.
    fn change_keys(
        &self,
        change: impl Fn(&Keys) -> Result<(Notice, Option<Roster>)>,
    ) -> Result<()> {
        let context = self.context();
        // The roster that the last attempt was to give. Its answer may have been lost.
        let mut tried: Option<Roster> = None;
        self.exclusively(|engine| {
            let mut is_announced = false;
            for _ in 0..ATTEMPTS {
                let keys = engine.latest_keys()?;
                match (keys.verified_roster(context.id)?, &tried) {
                    (Some(now), Some(tried)) if now.passes(tried.mark()) => return Ok(()),
                    (None, None) if is_announced => return Ok(()),
                    _ => {}
                }
                let notice;
                (notice, tried) = change(&keys)?;
                engine.announce(notice)?;
                is_announced = true;
            }
            Err(kept_changing())
        })
    }

    /// Returns what opens this vault when its password is lost, and puts on record that there is such a file.
    pub fn recovery_key(&self) -> Result<RecoveryKey> {
        let keys = self.exclusively(|engine| {
            if !engine.latest_keys()?.has_recovery_file {
                engine.announce(Notice::RecoveryFile)?;
            }
            engine.latest_keys()
        })?;
        Ok(RecoveryKey { master: keys.master, vault: Some(self.context().id) })
    }

    /// Returns whether a recovery file is or was this vault's.
    pub fn owns(&self, key: &RecoveryKey) -> bool {
        key.vault.unwrap_or_else(|| vault_id(&key.master)) == self.context().id
    }

    /// Rebuilds the vault under a new master key, in one step. Its id and its blocks stay.
    pub fn rekey(&self, rekeying: Rekeying<'_>) -> Result<()> {
        let context = self.context();
        let Context { id, keychain, settings, .. } = context;
        let Rekeying { revoked, keeps_allowed, password, keep_recovery_key } = rekeying;
        let revocation = revoked.map(|name| Revocation { name, keeps_allowed });
        let master = Key::from_bytes(settings.entropy.bytes());
        let password = password
            .map(|it| PasswordKey::new(it, settings.password_cost, &settings.entropy))
            .transpose()?;
        password.iter().for_each(|key| keychain.add_password(key));
        let has_recovery_file = keep_recovery_key.is_some();
        let rekey = |keys: &Keys| {
            let mut amendment = keys.amend(*id, keychain)?;
            amendment.rekey(master.clone(), password.as_ref(), revocation, has_recovery_file)?;
            if keys.has_recovery_file && !has_recovery_file {
                let message =
                    "this vault has a recovery file, which a new master key would make worthless";
                return Err(Error::invalid(message).with_remedy(Remedy::NameRecoveryFile));
            }
            amendment.into_keys(&settings.entropy)
        };
        // This finds a refusal before a file is written and the other instances are stopped.
        rekey(&self.running(Engine::latest_keys)?)?;
        if !context.server.demands_proof() {
            return Err(Error::other(
                "this server is too old to shut anybody out; upgrade its Veilram first",
            ));
        }
        self.check_room_to_rebuild()?;
        if let Some(keep) = keep_recovery_key {
            keep(&RecoveryKey { master: master.clone(), vault: Some(*id) })?;
        }
        self.exclusively(|engine| engine.rekey(&rekey))
    }

    fn check_room_to_rebuild(&self) -> Result<()> {
        let stored = self.running(|engine| Ok(engine.size().bytes))?;
        match self.free_bytes() {
            Some(free) if free < stored / 2 => Err(Error::new(
                ErrorKind::Full,
                format!(
                    "a new master key takes a second copy of the vault for a while, and its disk has only {free} bytes free"
                ),
            )),
            _ => Ok(()),
        }
    }
}
