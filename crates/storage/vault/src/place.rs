//! Noticing that another vault has taken the place of the one that this machine knew there.
//!
//! Heads are remembered by the vault's id, so they say nothing of a second vault with the same
//! password. This machine therefore also remembers which vaults belong in each place. There can be
//! several, since people rotate backup disks under one mount point.

use std::sync::atomic::Ordering::Relaxed;

use veilram_error::{Error, Result};

use crate::context::Context;
use crate::history::Head;
use crate::server::Name;

/// What this machine knew of a vault and its place before it looked at them.
pub(crate) struct Acquaintance {
    has_head: bool,
    vaults_here: Vec<Name>,
}

fn vaults_here(context: &Context) -> Result<Vec<Name>> {
    let settings = &context.settings;
    settings.place.map_or(Ok(Vec::new()), |place| settings.memo.vaults_at(&place))
}

impl Acquaintance {
    pub fn recall(context: &Context, has_head: bool) -> Result<Self> {
        Ok(Self { has_head, vaults_here: vaults_here(context)? })
    }

    /// For a vault whose history ends at `now`, and has passed the check of the known heads.
    pub fn check(&self, context: &Context, now: Head) -> Result<()> {
        let is_known_here = self.vaults_here.contains(&context.id);
        // Every history passes through the head of a new vault, so that one names none.
        let is_named =
            context.settings.expect_head.is_some_and(|head| head.sequence > 0 || now.sequence == 0);
        if !is_known_here && !self.vaults_here.is_empty() && !is_named {
            return Err(Error::tampered(format!(
                "the vault was replaced: this machine last saw another one in this place; if you \
                 put this one there on purpose, run `vault info` on it once with --expect-head {now}"
            )));
        }
        let is_new_place = context.settings.place.is_some() && !is_known_here && !is_named;
        if (is_new_place || !self.has_head) && !context.is_introduced.swap(true, Relaxed) {
            // A known vault in a new place may have been put there for another that is known too.
            let what = if self.has_head { "in this place " } else { "" };
            (context.settings.notify)(&format!(
                "this machine sees this vault {what}for the first time, and trusts its head {now}; \
                 compare that with `vault info` on a machine that knows it"
            ));
        }
        if !is_known_here {
            // Looking must work without a state folder too, and an access fails at its head.
            let _ = accept(context);
        }
        Ok(())
    }
}

/// Adds this vault to those that belong in its place.
pub(crate) fn accept(context: &Context) -> Result<()> {
    let mut vaults = vaults_here(context)?;
    if vaults.contains(&context.id) {
        return Ok(());
    }
    vaults.push(context.id);
    let settings = &context.settings;
    settings.place.map_or(Ok(()), |place| settings.memo.set_vaults_at(&place, &vaults))
}

/// A new vault is the only one that belongs in its place.
pub(crate) fn note_created(context: &Context) -> Result<()> {
    let settings = &context.settings;
    if vaults_here(context).is_ok_and(|vaults| !vaults.is_empty()) {
        (settings.notify)(
            "the vault that this machine knew in this place is gone, and a new one \
             takes its place; should the old one return, the command will say how to accept it too",
        );
    }
    context.remember(Head::default(), true)?;
    settings.place.map_or(Ok(()), |place| settings.memo.set_vaults_at(&place, &[context.id]))
}
