//! The root: the one object that changes. It holds the wrapped master key and the manifest.

use veilram_crypto::{Key, checksum};
use veilram_error::{Error, ErrorKind, Result};

use super::manifest::Manifest;
use crate::context::Context;
use crate::format::{MAGIC, Root, VERSION_4, damaged, encode, parse_copy, parse_either};
use crate::keys::Keys;
use crate::names::VaultId;

/// A root as the server holds it, and what is in it.
pub(crate) struct StoredRoot {
    pub bytes: Vec<u8>,
    pub manifest: Manifest,
}

impl StoredRoot {
    pub fn read(context: &Context) -> Result<Self> {
        let bytes = context.server.root().map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::tampered("the vault's storage was altered: it is empty"),
            _ => error,
        })?;
        Self::open(context, bytes)
    }

    /// Demands that both copies are whole.
    pub fn open(context: &Context, bytes: Vec<u8>) -> Result<Self> {
        let (first, second) = bytes.split_at(bytes.len() / 2);
        let root = parse_copy(first)?;
        if first != second {
            return Err(damaged(""));
        }
        Ok(Self { manifest: open_manifest(context, &root)?, bytes })
    }

    /// Returns the bytes of a root.
    pub fn seal(context: &Context, manifest: &Manifest) -> Vec<u8> {
        let (version, text) = manifest.encode();
        let Keys { master, slot, roster, .. } = manifest.keys.clone();
        let lock = roster.map(|(_, lock)| lock);
        let mut root = Root {
            version,
            key_slot: slot,
            vault_id: context.id,
            sealed_manifest: Vec::new(),
            lock,
        };
        root.sealed_manifest = manifest_key(&master, version).seal_box(
            &context.settings.entropy,
            &bound(&root),
            &text,
        );
        let mut copy =
            [&MAGIC[..], &version.to_le_bytes(), &encode(&root), &encode_lock(&root)].concat();
        copy.extend(checksum(&copy));
        copy.repeat(2)
    }
}

fn encode_lock(root: &Root) -> Vec<u8> {
    if root.version >= VERSION_4 { encode(&root.lock) } else { Vec::new() }
}

/// The manifest is bound to the rest of the root, so no part can be replaced alone.
fn bound(root: &Root) -> Vec<u8> {
    [encode(&(&root.key_slot, root.vault_id)), encode_lock(root)].concat()
}

impl VaultId {
    /// Reads the id from the bytes of a root, unless they are no root or are damaged.
    pub fn of_root(bytes: &[u8]) -> Option<Self> {
        parse_either(bytes).ok().map(|root| root.vault_id)
    }
}

pub(crate) fn open_manifest(context: &Context, root: &Root) -> Result<Manifest> {
    let master = context.keychain.master_of(root)?;
    let mut sealed = root.sealed_manifest.clone();
    let text = manifest_key(&master, root.version)
        .open_box(&bound(root), &mut sealed)
        .map_err(|_| damaged(""))?;
    let manifest = Manifest::decode(root, master, text)?;
    // The first root is taken before it can be verified, so a revoked member may have made it.
    let has_changed = |block_size| {
        block_size != manifest.geometry.block_size
            || manifest.effective_block_key().expose() != context.block_key.expose()
    };
    if root.vault_id != context.id || context.block_size.is_some_and(has_changed) {
        return Err(Error::tampered("the vault was replaced by another while it was in use"));
    }
    Ok(manifest)
}

fn manifest_key(master: &Key, version: u16) -> Key {
    master.derive("manifest", &version.to_le_bytes())
}
