//! Members with their own keys, and what a new master key ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::common::*;
use veilram_crypto::Key;
use veilram_error::{Error, ErrorKind, Remedy, Result};
use veilram_store::Fault;
use veilram_vault::server::Hub;
use veilram_vault::{Op, RecoveryKey, Rekeying, Secret, Vault, VaultId};

const RANGE: u32 = 60;

fn key_of(name: &str) -> Key {
    Key::from_bytes(veilram_crypto::checksum(name.as_bytes()))
}

fn open_with(rig: &mut Rig, secret: Secret<'_>) -> Result<Vault> {
    Vault::open(rig.server(), secret, rig.settings())
}

fn open_as(rig: &mut Rig, name: &str) -> Result<Vault> {
    open_with(rig, Secret::Member(&key_of(name)))
}

/// Joins from a machine of its own.
fn join_as(rig: &mut Rig, hub: &Arc<Hub>, name: &str) -> Vault {
    let (server, settings) = rig.connect(hub, Duration::from_secs(2), Arc::default());
    Vault::open(server, Secret::Member(&key_of(name)), settings).unwrap()
}

fn revoke(vault: &Vault, name: &str) -> Result<()> {
    vault.rekey(Rekeying { revoked: Some(name), ..Rekeying::default() })
}

fn names(vault: &Vault) -> Vec<String> {
    vault.members().unwrap().members.into_iter().map(|member| member.name).collect()
}

fn refusal<T>(outcome: Result<T>) -> Option<ErrorKind> {
    outcome.err().map(|error| error.kind())
}

fn content(vault: Result<Vault>) -> Result<Model> {
    read_all(&vault?, RANGE)
}

/// Makes a vault that has been used, with the members ann and bob.
fn shared_vault(seed: u64) -> (Rig, Model) {
    let (mut rig, mut model) = (Rig::new(seed, AMPLE_RAM), Model::new());
    let vault = rig.create(200);
    rig.churn(&vault, &mut model, 300, RANGE);
    for name in ["ann", "bob"] {
        vault.allow(name, key_of(name).public()).unwrap();
    }
    vault.rest().unwrap();
    (rig, model)
}

fn id_of(store: &BTreeMap<String, Vec<u8>>) -> VaultId {
    VaultId::of_root(&store["root"]).unwrap()
}

#[test]
fn a_member_reads_writes_and_allows_others() {
    let (mut rig, mut model) = shared_vault(1);
    assert_eq!(refusal(open_as(&mut rig, "cat")), Some(ErrorKind::Unauthorized));
    let ann = open_as(&mut rig, "ann").unwrap();
    rig.churn(&ann, &mut model, 100, RANGE);
    ann.allow("cat", key_of("cat").public()).unwrap();
    let members = ann.members().unwrap().members;
    let allowed_by: Vec<_> = members.iter().map(|member| &member.allowed_by[..]).collect();
    assert_eq!(allowed_by, ["the password", "the password", "ann"]);
    drop(ann);
    assert_eq!(content(open_as(&mut rig, "cat")).unwrap(), model);
    assert_eq!(content(rig.open()).unwrap(), model);
}

#[test]
fn a_change_that_is_refused_changes_nothing() {
    let (mut rig, model) = shared_vault(2);
    let ann = open_as(&mut rig, "ann").unwrap();
    let cat = key_of("cat").public();
    for (outcome, kind) in [
        (ann.allow("BOB", cat), ErrorKind::AlreadyExists),
        (ann.allow("the password", cat), ErrorKind::AlreadyExists),
        (ann.allow("twin", key_of("bob").public()), ErrorKind::AlreadyExists),
        (ann.allow("", cat), ErrorKind::InvalidInput),
        (ann.allow("line\nbreak", cat), ErrorKind::InvalidInput),
        // This point has a small order, so that anybody could unwrap what is wrapped for it.
        (ann.allow("zero", [0; 32]), ErrorKind::InvalidInput),
        (revoke(&ann, "cat"), ErrorKind::NotFound),
        (revoke(&ann, "ann"), ErrorKind::InvalidInput),
    ] {
        assert_eq!(refusal(outcome), Some(kind));
    }
    assert_eq!(names(&ann), ["ann", "bob"]);
    assert_eq!(read_all(&ann, RANGE).unwrap(), model);
}

#[test]
fn revoking_keeps_the_id_and_the_blocks_and_no_stored_object() {
    for seed in [3, 4] {
        let (mut rig, mut model) = shared_vault(seed);
        let before = rig.store.snapshot();
        let ann = open_as(&mut rig, "ann").unwrap();
        revoke(&ann, "bob").unwrap();
        assert_eq!(names(&ann), ["ann"]);
        ann.rest().unwrap();
        let after = rig.store.snapshot();
        assert_eq!(id_of(&after), id_of(&before));
        let kept: Vec<_> = before.keys().filter(|name| after.contains_key(*name)).collect();
        assert_eq!(kept, ["root"]);
        rig.churn(&ann, &mut model, 300, RANGE);
        ann.check(&mut |_, _| {}).unwrap();
        drop(ann);
        assert_eq!(refusal(open_as(&mut rig, "bob")), Some(ErrorKind::Unauthorized));
        assert_eq!(content(open_as(&mut rig, "ann")).unwrap(), model);
        rig.change_machine();
        assert_eq!(content(rig.open()).unwrap(), model);
    }
}

#[test]
fn the_old_keys_and_an_old_copy_give_nothing_that_is_written_later() {
    let (mut rig, model) = shared_vault(5);
    let old_master = open_as(&mut rig, "bob").unwrap().recovery_key().unwrap();
    let old_copy = rig.store.snapshot();
    let vault = rig.open().unwrap();
    let keep = &mut |_: &RecoveryKey| Ok(());
    let rekeying =
        Rekeying { revoked: Some("bob"), keep_recovery_key: Some(keep), ..Rekeying::default() };
    vault.rekey(rekeying).unwrap();
    assert_ne!(vault.recovery_key().unwrap().to_text(), old_master.to_text());
    vault.batch(&(0..RANGE).map(|it| Op::Write(id(it), b"later")).collect::<Vec<_>>()).unwrap();
    drop(vault);
    rig.change_machine();
    let refused = refusal(open_with(&mut rig, Secret::Recovery(&old_master)));
    assert_eq!(refused, Some(ErrorKind::Unauthorized));

    // The old root and its objects lie among all the new ones.
    rig.store.restore(rig.store.snapshot().into_iter().chain(old_copy).collect());
    assert_eq!(content(open_as(&mut rig, "bob")).unwrap(), model);
}

#[test]
fn open_handles_go_on_but_for_the_revoked_one() {
    for seed in [6, 7] {
        let (mut rig, mut model) = shared_vault(seed);
        let hub = rig.hub();
        let owner = rig.join(&hub, Duration::from_secs(2)).unwrap().vault;
        owner.allow("cat", key_of("cat").public()).unwrap();
        let [ann, bob, cat] = ["ann", "bob", "cat"].map(|name| join_as(&mut rig, &hub, name));
        for vault in [&owner, &ann, &bob, &cat] {
            rig.churn(vault, &mut model, 50, RANGE);
        }
        let access_key = hub.access_key().unwrap();
        revoke(&ann, "bob").unwrap();
        assert!(access_key.is_some() && hub.access_key().unwrap() != access_key);
        for vault in [&cat, &owner, &ann] {
            rig.churn(vault, &mut model, 50, RANGE);
            assert_eq!(names(vault), ["ann", "cat"]);
        }
        for _ in 0..2 {
            assert_eq!(refusal(bob.apply(Op::Read(id(1)))), Some(ErrorKind::Unauthorized));
            assert_eq!(refusal(bob.apply(Op::Delete(id(1)))), Some(ErrorKind::Unauthorized));
            assert_eq!(refusal(revoke(&bob, "ann")), Some(ErrorKind::Unauthorized));
        }
        drop(bob);
        assert_eq!(read_all(&cat, RANGE).unwrap(), model);
    }
}

#[test]
fn handles_on_a_folder_go_on_but_for_the_revoked_one() {
    let (mut rig, mut model) = shared_vault(8);
    rig.threads = true;
    let [ann, bob] = ["ann", "bob"].map(|name| {
        let vault = open_as(&mut rig, name).unwrap();
        rig.churn(&vault, &mut model, 50, RANGE);
        vault.rest().unwrap();
        vault
    });
    revoke(&rig.open().unwrap(), "bob").unwrap();
    assert_eq!(refusal(bob.apply(Op::Delete(id(1)))), Some(ErrorKind::Unauthorized));
    assert_eq!(read_all(&ann, RANGE).unwrap(), model);
}

#[test]
fn a_revocation_that_is_cut_anywhere_leaves_one_state_or_the_other() {
    let (mut rig, model) = shared_vault(10);
    let before = rig.store.snapshot();
    let mut outcomes = [0, 0];
    for operations in 0.. {
        let mut is_done = true;
        for loses_power in [false, true] {
            rig.store.restore(before.clone());
            rig.change_machine();
            let ann = open_as(&mut rig, "ann").unwrap();
            rig.store.fail_after(operations, Fault::Kill);
            let is_acknowledged = revoke(&ann, "bob").is_ok();
            is_done &= is_acknowledged && ann.rest().is_ok();
            drop(ann);
            rig.store.repair();
            if loses_power {
                rig.store.cut_power(&mut rig.random);
            }
            let vault = rig.open().unwrap();
            let is_revoked = names(&vault) == ["ann"];
            assert!(is_revoked || !is_acknowledged, "cut after {operations}");
            assert_eq!(read_all(&vault, RANGE).unwrap(), model, "cut after {operations}");
            drop(vault);
            assert_eq!(open_as(&mut rig, "bob").is_err(), is_revoked, "cut after {operations}");
            let ann = open_as(&mut rig, "ann").unwrap();
            if !is_revoked {
                revoke(&ann, "bob").unwrap();
            }
            assert_eq!(read_all(&ann, RANGE).unwrap(), model, "cut after {operations}");
            outcomes[usize::from(is_revoked)] += 1;
        }
        if is_done {
            break;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 2), "{outcomes:?}");
}

#[test]
fn a_new_master_key_ends_the_old_password_and_the_old_recovery_key() {
    for has_members in [false, true] {
        let (mut rig, mut model) = (Rig::new(11, AMPLE_RAM), Model::new());
        let vault = rig.create(200);
        rig.churn(&vault, &mut model, 300, RANGE);
        if has_members {
            vault.allow("ann", key_of("ann").public()).unwrap();
        }
        let old = vault.recovery_key().unwrap();
        let password = Some(&b"another"[..]);
        let error = vault.rekey(Rekeying { password, ..Rekeying::default() }).unwrap_err();
        assert_eq!(error.remedy(), Some(Remedy::NameRecoveryFile));
        let fail = &mut |_: &RecoveryKey| Err(Error::other("the disk is full"));
        vault
            .rekey(Rekeying { password, keep_recovery_key: Some(fail), ..Rekeying::default() })
            .unwrap_err();
        assert_eq!(vault.recovery_key().unwrap().to_text(), old.to_text());

        let mut new = None;
        let keep = &mut |key: &RecoveryKey| {
            RecoveryKey::from_text(&key.to_text()).map(|key| new = Some(key))
        };
        vault
            .rekey(Rekeying { password, keep_recovery_key: Some(keep), ..Rekeying::default() })
            .unwrap();
        assert!(vault.owns(&old) && vault.members().unwrap().has_recovery_file);
        drop(vault);
        for secret in [Secret::Password(b"password"), Secret::Recovery(&old)] {
            assert_eq!(refusal(open_with(&mut rig, secret)), Some(ErrorKind::Unauthorized));
        }
        let new = new.unwrap();
        for secret in [Secret::Password(b"another"), Secret::Recovery(&new)] {
            assert_eq!(content(open_with(&mut rig, secret)).unwrap(), model);
        }
        assert_eq!(open_as(&mut rig, "ann").is_ok(), has_members);
        open_with(&mut rig, Secret::Recovery(&new)).unwrap().change_password(b"password").unwrap();
        assert_eq!(content(rig.open()).unwrap(), model);
    }
}

#[test]
fn a_member_who_has_set_the_password_is_not_revoked_while_that_stays() {
    let (mut rig, _) = shared_vault(12);
    open_as(&mut rig, "bob").unwrap().change_password(b"bob's own").unwrap();
    let ann = open_as(&mut rig, "ann").unwrap();
    assert!(revoke(&ann, "Bob").unwrap_err().to_string().contains("set the present password"));
    ann.change_password(b"password").unwrap();
    revoke(&ann, "bob").unwrap();
    drop(ann);
    let refused = refusal(open_with(&mut rig, Secret::Password(b"bob's own")));
    assert_eq!(refused, Some(ErrorKind::Unauthorized));
    assert_eq!(names(&rig.open().unwrap()), ["ann"]);
}

#[test]
fn a_password_that_came_by_the_recovery_key_is_vouched_for_by_no_member() {
    let (mut rig, _) = shared_vault(14);
    let bob = open_as(&mut rig, "bob").unwrap();
    bob.allow("cat", key_of("cat").public()).unwrap();
    let recovery = bob.recovery_key().unwrap();
    drop(bob);
    open_with(&mut rig, Secret::Recovery(&recovery)).unwrap().change_password(b"bob's").unwrap();
    let keep = &mut |_: &RecoveryKey| Ok(());
    let rekeying =
        Rekeying { revoked: Some("bob"), keep_recovery_key: Some(keep), ..Rekeying::default() };
    let error = open_as(&mut rig, "cat").unwrap().rekey(rekeying).unwrap_err();
    assert_eq!(error.remedy(), Some(Remedy::NameNewPassword));
}

#[test]
fn a_member_that_swaps_its_key_keeps_no_way_in() {
    let (mut rig, _) = shared_vault(15);
    open_as(&mut rig, "bob").unwrap().allow("spare", key_of("spare").public()).unwrap();
    let spare = open_as(&mut rig, "spare").unwrap();
    revoke(&spare, "bob").unwrap();
    spare.allow("Bob", key_of("decoy").public()).unwrap();
    drop(spare);
    let error = revoke(&open_as(&mut rig, "ann").unwrap(), "bob").unwrap_err();
    assert!(error.to_string().contains("has let in spare"), "{error}");
}

#[test]
fn a_member_keeps_no_way_in_through_those_whom_it_has_let_in() {
    let (mut rig, _) = shared_vault(13);
    open_as(&mut rig, "bob").unwrap().allow("cat", key_of("cat").public()).unwrap();
    let cat = open_as(&mut rig, "cat").unwrap();
    cat.allow("dan", key_of("dan").public()).unwrap();
    cat.change_password(b"cat's own").unwrap();
    drop(cat);
    let ann = open_as(&mut rig, "ann").unwrap();
    assert_eq!(revoke(&ann, "bob").unwrap_err().remedy(), Some(Remedy::NameNewPassword));
    let with_password = |keeps_allowed| {
        let (revoked, password) = (Some("bob"), Some(&b"password"[..]));
        ann.rekey(Rekeying { revoked, password, keeps_allowed, keep_recovery_key: None })
    };
    assert!(with_password(false).unwrap_err().to_string().contains("has let in cat, dan"));
    with_password(true).unwrap();
    drop(ann);
    // Whoever signs vouches for itself, and for those whom it has let in.
    let dan = open_as(&mut rig, "dan").unwrap();
    dan.allow("eve", key_of("eve").public()).unwrap();
    revoke(&dan, "cat").unwrap();
    assert_eq!(names(&dan), ["ann", "dan", "eve"]);
}

#[test]
fn a_revocation_is_undone_only_on_purpose_and_a_head_names_it() {
    let (mut rig, mut model) = shared_vault(15);
    let old_copy = rig.store.snapshot();
    let vault = rig.open().unwrap();
    revoke(&vault, "bob").unwrap();
    let head = vault.info().unwrap().head.to_string();
    drop(vault);
    rig.store.restore(old_copy);
    assert_eq!(refusal(rig.open().unwrap().accept_rollback()), Some(ErrorKind::Tampered));
    rig.open().unwrap().accept_rollback_of_keys().unwrap();
    let bob = open_as(&mut rig, "bob").unwrap();
    rig.churn(&bob, &mut model, 50, RANGE);

    // Bob can make up a history that has all of the head but its roster.
    let own = bob.info().unwrap().head.to_string();
    drop(bob);
    let parts = own.split('-').take(3).chain(head.split('-').skip(3));
    for (expected, is_met) in [(parts.collect::<Vec<_>>().join("-"), false), (own, true)] {
        rig.change_machine();
        let mut settings = rig.settings();
        settings.expect_head = Some(expected.parse().unwrap());
        let opened = Vault::open(rig.server(), Secret::Password(b"password"), settings);
        assert_eq!(content(opened).is_ok(), is_met);
    }
}

/// The revoked member goes on with its old copy until that is far ahead, and the storage then shows it.
#[test]
fn a_state_that_does_not_continue_the_revocation_is_refused() {
    let forgeries: [fn(&Vault); 3] = [
        |_| {},
        |bob| bob.allow("eve", key_of("eve").public()).unwrap(),
        |bob| (0..3).for_each(|_| bob.rekey(Rekeying::default()).unwrap()),
    ];
    for forge in forgeries {
        let (mut rig, mut model) = shared_vault(14);
        let old_copy = rig.store.snapshot();
        revoke(&rig.open().unwrap(), "bob").unwrap();
        let revoker = std::mem::take(&mut rig.heads);
        content(open_as(&mut rig, "ann")).unwrap();
        let witness = std::mem::take(&mut rig.heads);

        rig.store.restore(old_copy);
        let bob = open_as(&mut rig, "bob").unwrap();
        forge(&bob);
        rig.churn(&bob, &mut model, 2000, RANGE);
        drop(bob);
        let forged = rig.store.snapshot();
        for heads in [revoker, witness] {
            rig.heads = heads;
            for vault in [rig.open(), open_as(&mut rig, "ann")] {
                let written = vault.and_then(|vault| vault.apply(Op::Write(id(0), b"secret")));
                assert_eq!(refusal(written), Some(ErrorKind::Tampered));
            }
            assert!(rig.store.snapshot() == forged);
        }
    }
}
