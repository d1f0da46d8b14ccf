//! A vault's keys as of one point in its log, and the changes to them.

use veilram_crypto::{Entropy, Key, PublicBytes, wrap_for};
use veilram_error::{Error, ErrorKind, Remedy, Result};

use super::keychain::Keychain;
use super::roster::Roster;
use super::slot::{PasswordKey, access_seed, id_key};
use crate::format::{KeySlot, Lock, Notice, RosterChange, RosterNotice, StoredRoster};
use crate::names::VaultId;

const MAX_MEMBERS: usize = 100;
/// The whole roster lies in the root. A revocation is never refused for its length.
const MAX_CHANGES: usize = 1000;
const MAX_CHANGES_TO_ALLOW: usize = 800;
const MAX_NAME_SIZE: usize = 64;

#[derive(Clone)]
pub(crate) struct Keys {
    pub master: Key,
    pub slot: KeySlot,
    pub has_recovery_file: bool,
    pub roster: Option<(StoredRoster, Lock)>,
}

/// Changes that are being put together.
pub(crate) struct Amendment<'a> {
    keys: Keys,
    keychain: &'a Keychain,
    roster: Roster,
    stored: StoredRoster,
    /// How many of the changes were there before.
    follows: usize,
    is_revoking: bool,
}

/// Who is not to get a new master key.
#[derive(Clone, Copy)]
pub(crate) struct Revocation<'a> {
    pub name: &'a str,
    /// Whether those whom that member has let in get it all the same.
    pub keeps_allowed: bool,
}

impl Keys {
    pub fn new(master: Key, slot: KeySlot) -> Self {
        Self { master, slot, has_recovery_file: false, roster: None }
    }

    pub fn verified_roster(&self, id: VaultId) -> Result<Option<Roster>> {
        let Some((stored, _)) = &self.roster else { return Ok(None) };
        let roster = Roster::verify(stored, id)?;
        if roster.access_key != access_seed(&self.master).public() {
            return Err(Error::tampered("the vault has a master key that no member has signed"));
        }
        Ok(Some(roster))
    }

    /// Returns the length of the roster.
    pub fn change_count(&self) -> usize {
        self.roster.as_ref().map_or(0, |(stored, _)| stored.changes.len())
    }

    /// Takes in a notice. One that is older than these keys, or has lost a race, changes nothing.
    pub fn apply(&mut self, notice: Notice) {
        match notice {
            Notice::Password(slot) if self.roster.is_none() => self.slot = slot,
            Notice::RecoveryFile => self.has_recovery_file = true,
            Notice::Roster(notice) => {
                let RosterNotice { follows, mut roster, lock, slot } = *notice;
                let earlier = self.roster.as_ref().map_or(&[][..], |(stored, _)| &stored.changes);
                // A first roster must not bring back a password that was changed meanwhile.
                if earlier.len() == follows as usize && (follows > 0 || slot.salt == self.slot.salt)
                {
                    roster.changes.splice(..0, earlier.iter().cloned());
                    (self.roster, self.slot) = (Some((roster, lock)), slot);
                }
            }
            _ => {}
        }
    }

    pub fn amend<'a>(&self, id: VaultId, keychain: &'a Keychain) -> Result<Amendment<'a>> {
        let roster = self.verified_roster(id)?.unwrap_or_else(|| Roster::empty(id));
        let first = || StoredRoster { id_key: *id_key(&self.master).expose(), changes: Vec::new() };
        let stored = self.roster.as_ref().map_or_else(first, |(stored, _)| stored.clone());
        Ok(Amendment {
            keys: self.clone(),
            keychain,
            roster,
            follows: stored.changes.len(),
            stored,
            is_revoking: false,
        })
    }
}

impl Amendment<'_> {
    fn add(&mut self, change: RosterChange, signer: &Key) -> Result<()> {
        let is_allowing = matches!(change, RosterChange::Allow { .. });
        let most = if is_allowing { MAX_CHANGES_TO_ALLOW } else { MAX_CHANGES };
        if self.stored.changes.len() >= most && !self.is_revoking {
            return Err(Error::invalid(
                "this vault's keys have changed too often; a copy of it starts afresh",
            ));
        }
        let access_key = access_seed(&self.keys.master).public();
        self.stored.changes.push(self.roster.sign(change, access_key, signer));
        Ok(())
    }

    /// Returns this instance's own seed, other than that of `except`. It starts the roster if there is none.
    fn signer(&mut self, except: Option<PublicBytes>) -> Result<Key> {
        let refused = || {
            Error::new(ErrorKind::Unauthorized, "this takes the present password or a member's key")
        };
        if self.stored.changes.is_empty() {
            let seed = self.keychain.seed_of_password(self.keys.slot.salt).ok_or_else(refused)?;
            self.add(RosterChange::Password(seed.public()), &seed)?;
        }
        let is_member = |key: &PublicBytes| self.roster.name_of(key).is_some();
        match self.keychain.seed_where(|key| is_member(key) && Some(*key) != except) {
            Some(seed) => Ok(seed),
            None if self.keychain.seed_where(is_member).is_some() => Err(Error::invalid(
                "a member cannot revoke itself, since it would know the new key; use the password or another member's key",
            )),
            None => Err(refused()),
        }
    }

    pub fn set_password(&mut self, key: &PasswordKey) -> Result<()> {
        let own = self.keychain.seed_where(|key| self.roster.name_of(key).is_some());
        let signer = own.unwrap_or_else(|| access_seed(&self.keys.master));
        self.keys.slot = key.empty_slot();
        self.add(RosterChange::Password(key.seed().public()), &signer)
    }

    pub fn allow(&mut self, name: &str, key: PublicBytes) -> Result<()> {
        if !(1..=MAX_NAME_SIZE).contains(&name.len())
            || name.trim() != name
            || name.contains(char::is_control)
        {
            return Err(Error::invalid(format!(
                "a member's name has 1 to {MAX_NAME_SIZE} bytes, without control characters or spaces at its ends"
            )));
        }
        let signer = self.signer(None)?;
        let taken = |message: String| Err(Error::new(ErrorKind::AlreadyExists, message));
        if let Some(other) = self.roster.name_of(&key) {
            return taken(format!("that key is a member already, as {other}"));
        }
        let names = self.roster.members.iter().map(|member| &member.name[..]);
        if names.chain(["the password"]).any(|other| other.to_lowercase() == name.to_lowercase()) {
            return taken(format!("there is a member named {name} already"));
        }
        if self.roster.members.len() >= MAX_MEMBERS {
            return Err(Error::invalid(format!("a vault has at most {MAX_MEMBERS} members")));
        }
        self.add(RosterChange::Allow { name: name.into(), key }, &signer)
    }

    /// Changes the master key, and the password if there is a new one.
    pub fn rekey(
        &mut self,
        master: Key,
        password: Option<&PasswordKey>,
        revocation: Option<Revocation<'_>>,
        has_recovery_file: bool,
    ) -> Result<()> {
        let find = |Revocation { name, .. }| {
            let mut members = self.roster.members.iter();
            let found = members.find(|member| member.name.to_lowercase() == name.to_lowercase());
            let missing = || Error::not_found(format!("there is no member named {name}"));
            found.map(|member| member.public_key).ok_or_else(missing)
        };
        let revoked = revocation.map(find).transpose()?;
        self.is_revoking = revoked.is_some();
        revoked.map(|_| self.signer(revoked)).transpose()?;
        password.map(|key| self.set_password(key)).transpose()?;
        let signer = self.signer(revoked)?;
        if let Some((revocation, revoked)) = revocation.zip(revoked) {
            self.check_no_way_back(revocation, &revoked, &signer.public())?;
        }
        self.keys.master = master;
        self.keys.has_recovery_file = has_recovery_file;
        self.add(RosterChange::Rekey { revoked }, &signer)
    }

    /// Fails if the revoked member may have another key that would get the new master key.
    fn check_no_way_back(
        &self,
        Revocation { name, keeps_allowed }: Revocation<'_>,
        revoked: &PublicBytes,
        signer: &PublicBytes,
    ) -> Result<()> {
        let (roster, own_keys) = (&self.roster, self.roster.keys_named(name));
        let is_doubtful = |key| own_keys.iter().any(|own| roster.owes_its_place(key, own, signer));
        let has_set_password =
            own_keys.iter().any(|own| roster.was_let_in_by(&roster.password, own));
        if has_set_password || is_doubtful(&roster.password) {
            let message = format!(
                "{name} may have set the present password, and would get the new key by it"
            );
            return Err(Error::invalid(message).with_remedy(Remedy::NameNewPassword));
        }
        let others = roster.members.iter().filter(|member| member.public_key != *revoked);
        let doubtful = others.filter(|member| is_doubtful(&member.public_key));
        let doubtful: Vec<_> = doubtful.map(|member| &member.name[..]).collect();
        if !doubtful.is_empty() && !keeps_allowed {
            let message = format!(
                "{name} has let in {}, and may have their keys too; revoke them first",
                doubtful.join(", ")
            );
            return Err(Error::invalid(message).with_remedy(Remedy::KeepAllowed));
        }
        Ok(())
    }

    pub fn into_keys(self, entropy: &Entropy) -> Result<Keys> {
        let Self { keys, roster, stored, .. } = self;
        let recipients =
            roster.members.iter().map(|member| &member.public_key).chain([&roster.password]);
        let wrapped: Result<_, _> =
            recipients.map(|key| wrap_for(key, &keys.master, entropy)).collect();
        let wrapped = wrapped
            .map_err(|_| Error::invalid("that is no usable public key; was it copied whole?"))?;
        let lock = Lock { access_key: roster.access_key, wrapped };
        Ok(Keys {
            slot: KeySlot { wrapped: Vec::new(), ..keys.slot },
            roster: Some((stored, lock)),
            ..keys
        })
    }

    /// Returns the changes for the log, and the roster that they lead to. They must keep the master key.
    pub fn into_notice(self, entropy: &Entropy) -> Result<(Notice, Roster)> {
        let (follows, after) = (self.follows, self.roster.clone());
        let Keys { slot, roster, .. } = self.into_keys(entropy)?;
        let (mut roster, lock) = roster.expect("amended keys have a roster");
        roster.changes.drain(..follows);
        Ok((
            Notice::Roster(Box::new(RosterNotice { follows: follows as u32, roster, lock, slot })),
            after,
        ))
    }
}
