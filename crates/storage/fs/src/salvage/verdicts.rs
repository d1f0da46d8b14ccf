//! What a salvage can prove about each entry, when later versions of its blocks may be lost.
//!
//! What a `put` wrote never changes under its ids, so such a file is whole for as long as no mount
//! has touched it. A mount changes blocks in place, and a program may have been half way through
//! when the loss began, so a mount's file of several blocks is whole only if it is the latest
//! version.

use std::collections::HashMap;
use std::path::Path;

use veilram_error::Result;
use veilram_vault::{BlockId, Salvaged, Validity};

use crate::attempt::Attempt;
use crate::format::Kind;
use crate::model::BlockLimits;
use crate::nodes::{FoundNode, Piece, Walker};
use crate::padding::BlockSource;

/// How far an entry can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// It is the latest version.
    Latest,
    /// It is a version that the vault once held, and a later one may be lost.
    MaybeOlder,
    /// Its blocks may be of different versions.
    MaybeMixed,
    /// A block is missing.
    Lost,
}

/// Reads salvaged blocks, and works out when all of them were valid.
struct ValidityReader<'a> {
    salvaged: &'a Salvaged,
    validity: Validity,
    blocks: usize,
}

impl BlockSource for ValidityReader<'_> {
    fn fetch(&mut self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>> {
        let validities = ids.iter().map(|id| self.salvaged.validity(id));
        self.validity = validities.fold(self.validity, Validity::and);
        self.blocks += ids.len();
        self.salvaged.blocks().fetch(ids)
    }
}

/// Gives a verdict for each entry of `tree`, whose folders come before what they hold. A file that
/// is in doubt gets the attributes of its inode, which belong with its content.
pub(crate) fn judge(
    salvaged: &Salvaged,
    limits: BlockLimits,
    tree: &mut [FoundNode],
) -> Attempt<Vec<Verdict>> {
    let judge = Assessor { salvaged, limits };
    // This says for each folder until when its entries are valid, and whether the path to them is
    // the latest.
    let mut folders: HashMap<&Path, (u64, bool)> = HashMap::new();
    let mut verdicts = Vec::with_capacity(tree.len());
    for found in tree {
        let (entry_until, is_path_latest) = match found.path.parent() {
            Some(parent) => folders.get(parent).copied().unwrap_or((0, false)),
            None => (u64::MAX, true),
        };
        let verdict = match found.attributes.kind {
            Kind::Folder => {
                let listing = judge.listing(found)?;
                folders.insert(&found.path, (listing.until, is_path_latest && listing.is_latest()));
                if listing.is_latest() { Verdict::Latest } else { Verdict::MaybeOlder }
            }
            Kind::File | Kind::Symlink => judge.file(found, entry_until)?,
            _ => Verdict::Latest,
        };
        let may_be_replaced = verdict == Verdict::Latest && !is_path_latest;
        verdicts.push(if may_be_replaced { Verdict::MaybeOlder } else { verdict });
    }
    Ok(verdicts)
}

struct Assessor<'a> {
    salvaged: &'a Salvaged,
    limits: BlockLimits,
}

impl Assessor<'_> {
    /// Runs `read`, and returns the reader, which then knows when all the blocks that were read
    /// were valid.
    fn observe(
        &self,
        read: impl FnOnce(&mut Walker<'_>) -> Attempt<()>,
    ) -> Attempt<ValidityReader<'_>> {
        let mut witness =
            ValidityReader { salvaged: self.salvaged, validity: Validity::ALWAYS, blocks: 0 };
        let mut walker = Walker::new(&mut witness, self.limits);
        walker.losses = Some(Vec::new());
        read(&mut walker)?;
        Ok(witness)
    }

    fn listing(&self, folder: &FoundNode) -> Attempt<Validity> {
        if folder.attributes.extra.has_no_inode {
            return Ok(Validity::ALWAYS);
        }
        Ok(self.observe(|walker| walker.tree(folder.clone(), 1).map(drop))?.validity)
    }

    /// Also returns whether a part of the content is lost.
    fn read_content(&self, file: &FoundNode) -> Attempt<(bool, ValidityReader<'_>)> {
        let mut is_lost = false;
        let witness = self.observe(|walker| {
            walker.contents(&[file], |_, piece| {
                is_lost |= matches!(piece, Piece::Gone);
                Ok(())
            })
        })?;
        Ok((is_lost, witness))
    }

    /// Judges a file whose entry was valid until `entry_until`.
    fn file(&self, file: &mut FoundNode, entry_until: u64) -> Attempt<Verdict> {
        if file.attributes.extra.has_no_inode {
            // Its blob has never changed, so all depends on its entry.
            return Ok(match self.read_content(file)?.0 {
                true => Verdict::Lost,
                false if entry_until == u64::MAX => Verdict::Latest,
                false => Verdict::MaybeOlder,
            });
        }
        // A mount that changes a file marks both its entry and its inode.
        let mut unchanged_until = if file.attributes.posix.is_none() { entry_until } else { 0 };
        let mut inode = None;
        let inode_witness = self.observe(|walker| {
            inode = walker.inodes(&[file.node])?.pop().flatten();
            Ok(())
        })?;
        let is_entry_right = entry_until == u64::MAX
            && (file.attributes.posix.is_none() || inode_witness.validity.is_latest());
        if let Some(inode) = inode.filter(|_| !is_entry_right) {
            file.attributes = inode.attributes;
            if inode.attributes.posix.is_none() {
                unchanged_until = unchanged_until.max(inode_witness.validity.until);
            }
        }
        let (is_lost, ValidityReader { validity, blocks, .. }) = self.read_content(file)?;
        let (is_latest, is_whole) = match file.attributes.posix {
            _ if file.attributes.extra.content.is_some() => {
                (inode_witness.validity.is_latest(), true)
            }
            None => (unchanged_until == u64::MAX, validity.from < unchanged_until),
            Some(_) => (validity.is_latest(), blocks == 1),
        };
        Ok(match () {
            () if is_lost => Verdict::Lost,
            () if is_latest => Verdict::Latest,
            () if is_whole => Verdict::MaybeOlder,
            () => Verdict::MaybeMixed,
        })
    }
}
