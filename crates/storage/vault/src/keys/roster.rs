//! The signed list of all changes to who has the master key.
//!
//! Anybody can encrypt a master key of their own to the members. So a new master key counts only if it is
//! signed by somebody who was a member before and still is. Each machine remembers how far it has seen the
//! list, and refuses one that does not continue that. A revoked member cannot continue it.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::str::FromStr;

use veilram_crypto::{Key, PublicBytes, checksum, verify};
use veilram_error::{Error, Result};

use crate::format::{RosterChange, SignedChange, StoredRoster, encode};
use crate::names::VaultId;

/// How the password is named where a member would be.
const PASSWORD: &str = "the password";

/// Somebody with a key of their own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// The name that it was allowed under.
    pub name: String,
    /// Its Ed25519 key.
    pub public_key: PublicBytes,
    /// The name of the member who allowed it, or "the password".
    pub allowed_by: String,
}

/// A point in a roster: so many changes, with their hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RosterMark {
    pub(crate) changes: usize,
    hash: [u8; 32],
}

impl fmt::Display for RosterMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.changes, hex::encode(self.hash))
    }
}

impl FromStr for RosterMark {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let parse = |(changes, hash): (&str, &str)| {
            Some(Self {
                changes: changes.parse().ok()?,
                hash: hex::decode(hash).ok()?.try_into().ok()?,
            })
        };
        text.trim().split_once('-').and_then(parse).ok_or(())
    }
}

/// What follows from a list of changes that is verified.
#[derive(Clone)]
pub(crate) struct Roster {
    pub password: PublicBytes,
    /// The name of whoever set it last.
    pub password_set_by: String,
    pub members: Vec<Member>,
    pub access_key: PublicBytes,
    /// For each key, who has let it in.
    sponsors: HashMap<PublicBytes, Sponsors>,
    /// Every key that was ever allowed, with its name in lower case.
    allowed: Vec<(String, PublicBytes)>,
    /// The hash before each change, and the one after the last.
    hashes: Vec<[u8; 32]>,
}

#[derive(Clone, Default)]
struct Sponsors {
    signer: PublicBytes,
    /// The signer and its own sponsors, as far back as each has signed with a key of its own.
    proven: HashSet<PublicBytes>,
    /// Those, and all who may be behind a signature of the access key, which any member can make.
    possible: HashSet<PublicBytes>,
}

fn message(
    before: &[u8; 32],
    change: &RosterChange,
    access_key: &PublicBytes,
    signer: &PublicBytes,
) -> Vec<u8> {
    encode(&("veilram roster", before, change, access_key, signer))
}

impl Roster {
    pub fn empty(id: VaultId) -> Self {
        let (password, password_set_by, members, access_key, sponsors, allowed) =
            Default::default();
        let hashes = vec![checksum(&id.0)];
        Self { password, password_set_by, members, access_key, sponsors, allowed, hashes }
    }

    pub fn verify(stored: &StoredRoster, id: VaultId) -> Result<Self> {
        let mut roster = Self::empty(id);
        let is_genuine = VaultId(Key::from_bytes(stored.id_key).hash(&[])) == id
            && stored.changes.iter().all(|change| roster.follow(change));
        is_genuine.then_some(roster).ok_or_else(|| {
            Error::tampered("the vault's keys were changed by somebody who is no member of it")
        })
    }

    /// Returns the name of a key that has the master key.
    pub fn name_of(&self, key: &PublicBytes) -> Option<&str> {
        let member = self.members.iter().find(|member| member.public_key == *key);
        member.map(|member| &member.name[..]).or((*key == self.password).then_some(PASSWORD))
    }

    /// Returns every key that this name has had, since a member can swap its own by way of a second one.
    pub fn keys_named(&self, name: &str) -> Vec<PublicBytes> {
        let name = name.to_lowercase();
        self.allowed.iter().filter(|(other, _)| *other == name).map(|(_, key)| *key).collect()
    }

    /// Whether `key` is `sponsor`, or that has itself signed the change that brought it in.
    pub fn was_let_in_by(&self, key: &PublicBytes, sponsor: &PublicBytes) -> bool {
        key == sponsor || self.sponsors.get(key).is_some_and(|sponsors| sponsors.signer == *sponsor)
    }

    /// Whether `key` is `sponsor` or may have come in through it, other than by way of the key that is
    /// `trusted`.
    pub fn owes_its_place(
        &self,
        key: &PublicBytes,
        sponsor: &PublicBytes,
        trusted: &PublicBytes,
    ) -> bool {
        let may_have_come_through =
            |key, other| self.sponsors.get(key).is_some_and(|it| it.possible.contains(other));
        let is_vouched_for = key == trusted
            || (self.sponsors.get(key).is_some_and(|it| it.proven.contains(trusted))
                && may_have_come_through(trusted, sponsor)
                && !may_have_come_through(sponsor, trusted));
        (key == sponsor || may_have_come_through(key, sponsor)) && !is_vouched_for
    }

    fn note_sponsors(&mut self, key: PublicBytes, signer: PublicBytes) {
        let of = |key: &PublicBytes| self.sponsors.get(key).cloned().unwrap_or_default();
        let (proven, suspects) = match self.name_of(&signer) {
            Some(_) => (of(&signer).proven.into_iter().chain([signer]).collect(), vec![signer]),
            None => (HashSet::new(), self.members.iter().map(|it| it.public_key).collect()),
        };
        // A key that is brought in again keeps its past.
        let mut possible = of(&key).possible;
        for suspect in suspects {
            possible.extend(of(&suspect).possible.into_iter().chain([suspect]));
        }
        self.sponsors.insert(key, Sponsors { signer, proven, possible });
    }

    /// Takes in the next change, and returns whether its signer had the right to it.
    fn follow(
        &mut self,
        SignedChange { change, access_key, signer, signature }: &SignedChange,
    ) -> bool {
        let signed = message(&self.mark().hash, change, access_key, signer);
        let is_first = self.mark().changes == 0;
        let keeps_master = is_first || *access_key == self.access_key;
        let name = self.name_of(signer).map(String::from);
        let has_right = match change.clone() {
            // Whoever has only the recovery file signs with the access key.
            RosterChange::Password(key) => {
                self.note_sponsors(key, *signer);
                self.password = key;
                self.password_set_by = name.clone().unwrap_or("the recovery file".into());
                keeps_master
                    && (name.is_some() || signer == access_key || (is_first && *signer == key))
            }
            RosterChange::Allow { name: new, key } => {
                self.note_sponsors(key, *signer);
                self.allowed.push((new.to_lowercase(), key));
                let allowed_by = name.clone().unwrap_or_default();
                self.members.push(Member { name: new, public_key: key, allowed_by });
                keeps_master && name.is_some()
            }
            RosterChange::Rekey { revoked } => {
                self.members.retain(|member| Some(member.public_key) != revoked);
                name.is_some() && self.name_of(signer).is_some()
            }
        };
        if is_first {
            self.password_set_by = PASSWORD.into();
        }
        self.access_key = *access_key;
        self.hashes.push(checksum(&signed));
        has_right && verify(signer, &signed, signature).is_ok()
    }

    /// Signs a change, and takes it in.
    pub fn sign(
        &mut self,
        change: RosterChange,
        access_key: PublicBytes,
        seed: &Key,
    ) -> SignedChange {
        let signer = seed.public();
        let signature = seed.sign(&message(&self.mark().hash, &change, &access_key, &signer));
        let signed = SignedChange { change, access_key, signer, signature };
        assert!(
            self.follow(&signed),
            "the caller has picked a signer with the right to this change"
        );
        signed
    }

    pub fn mark(&self) -> RosterMark {
        let changes = self.hashes.len() - 1;
        RosterMark { changes, hash: self.hashes[changes] }
    }

    pub fn passes(&self, mark: RosterMark) -> bool {
        self.hashes.get(mark.changes) == Some(&mark.hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Signs a change whether or not the signer has the right to it.
    fn force(
        roster: &Roster,
        change: RosterChange,
        access_key: PublicBytes,
        seed: &Key,
    ) -> SignedChange {
        let signature =
            seed.sign(&message(&roster.mark().hash, &change, &access_key, &seed.public()));
        SignedChange { change, access_key, signer: seed.public(), signature }
    }

    #[test]
    fn a_members_own_key_is_traced_to_it_when_it_stands_as_the_password() {
        let [password, ann, bob, access] = [1, 2, 3, 4].map(|it| Key::from_bytes([it; 32]));
        let mut roster = Roster::empty(VaultId(access.hash(&[])));
        roster.sign(RosterChange::Password(password.public()), access.public(), &password);
        for (name, key) in [("ann", ann.public()), ("bob", bob.public())] {
            roster.sign(RosterChange::Allow { name: name.into(), key }, access.public(), &password);
        }
        assert!(!roster.was_let_in_by(&roster.password, &bob.public()));
        roster.sign(RosterChange::Password(bob.public()), access.public(), &access);
        assert!(roster.was_let_in_by(&roster.password, &bob.public()));
    }

    #[test]
    fn only_a_remaining_member_changes_the_master_key() {
        let [id_key, password, ann, bob, old, new] =
            [1, 2, 3, 4, 5, 6].map(|it| Key::from_bytes([it; 32]));
        let id = VaultId(id_key.hash(&[]));
        let mut roster = Roster::empty(id);
        let allow =
            |name: &str, seed: &Key| RosterChange::Allow { name: name.into(), key: seed.public() };
        let first =
            [RosterChange::Password(password.public()), allow("ann", &ann), allow("bob", &bob)];
        let mut changes =
            Vec::from(first.map(|change| roster.sign(change, old.public(), &password)));
        let accepts = |changes: &[SignedChange], last: SignedChange| {
            let stored =
                StoredRoster { id_key: *id_key.expose(), changes: [changes, &[last]].concat() };
            Roster::verify(&stored, id).is_ok()
        };
        let revoke_bob = RosterChange::Rekey { revoked: Some(bob.public()) };
        for (signer, is_valid) in
            [(&ann, true), (&password, true), (&bob, false), (&old, false), (&new, false)]
        {
            assert_eq!(
                accepts(&changes, force(&roster, revoke_bob.clone(), new.public(), signer)),
                is_valid
            );
        }
        assert!(!accepts(&changes, force(&roster, allow("eve", &new), new.public(), &bob)));
        let forged = SignedChange {
            signer: ann.public(),
            ..force(&roster, revoke_bob.clone(), new.public(), &bob)
        };
        assert!(!accepts(&changes, forged));

        let before = roster.clone();
        changes.push(roster.sign(revoke_bob, new.public(), &ann));
        for change in [
            allow("bob", &bob),
            RosterChange::Password(bob.public()),
            RosterChange::Rekey { revoked: None },
        ] {
            for (access_key, signer) in [(&new, &bob), (&old, &bob), (&old, &old), (&new, &old)] {
                assert!(!accepts(
                    &changes,
                    force(&roster, change.clone(), access_key.public(), signer)
                ));
            }
        }
        assert!(roster.passes(before.mark()) && !before.passes(roster.mark()));
        let stranger = StoredRoster { id_key: [9; 32], changes };
        assert!(Roster::verify(&stranger, id).is_err());
    }
}
