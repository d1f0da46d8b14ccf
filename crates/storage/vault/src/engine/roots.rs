//! Taking in a new root, whether this instance committed it or another.
//!
//! The log alone decides what the vault holds. From a root an instance learns only how far the
//! merges are, who does them, and which logs are retired.

use std::sync::Arc;
use std::time::Instant;

use veilram_error::{Error, ErrorKind, Result};

use super::state::State;
use super::team::Rebuild;
use crate::manifest::Needs;
use crate::root::Root;

impl State {
    pub fn generation(&self) -> u64 {
        self.stored.manifest.generation
    }

    /// `known` is the generation that we had when we asked. A reply may be overtaken by another.
    pub fn take_root(&mut self, bytes: Vec<u8>, known: u64) -> Result<()> {
        let stored = Root::open(&self.epoch.context, bytes)?;
        let (old, new) = (&self.stored.manifest, &stored.manifest);
        if new.generation > known && new.generation <= old.generation {
            return Ok(());
        }
        if new.generation <= known || new.sequence < old.sequence {
            return Err(Error::tampered(format!(
                "the vault was rolled back or forked: its root went from {} to {}",
                old.head(),
                new.head()
            )));
        }
        if new.builder != old.builder {
            self.team.builder_seen_at = Instant::now();
        }
        let is_new_epoch = new.epoch == self.epoch.name && self.team.rebuild == Rebuild::Committing;
        (self.stored, self.is_root_checked) = (Arc::new(stored), false);
        match self.team.rebuild {
            Rebuild::Claiming if self.is_builder() => self.team.rebuild = Rebuild::Building,
            Rebuild::Building | Rebuild::Committing
                if self.is_shared() && !self.is_builder() && !is_new_epoch =>
            {
                return Err(Error::new(
                    ErrorKind::Unreachable,
                    "another instance broke off the rebuilding of the vault, and nothing was \
                     changed; try again",
                ));
            }
            // The epoch that is being replaced has nothing more to tell.
            Rebuild::Committing if !is_new_epoch => self.is_root_checked = true,
            _ => {}
        }
        self.adopt_steps();
        self.check_root()
    }

    /// A run's name follows from its content, so this is right even if the root is of a fork.
    pub fn adopt_steps(&self) {
        for stored in &self.stored.manifest.runs {
            let same = self.runs.iter().filter(|run| run.name == stored.name);
            same.for_each(|run| run.finish_steps(stored.steps_done));
        }
    }

    /// Once the log is read as far as the root knows it, the two have to agree.
    pub fn check_root(&mut self) -> Result<()> {
        let stored = self.stored.clone();
        let manifest = &stored.manifest;
        if self.is_root_checked
            || manifest.sequence > self.link.sequence
            || manifest.epoch != self.epoch.name
        {
            return Ok(());
        }
        if self.history.head(manifest.sequence, manifest.generation) != manifest.head() {
            return Err(Error::tampered(format!(
                "the vault was forked: its root is at {}, which the log did not pass",
                manifest.head()
            )));
        }
        self.history.rebase(&manifest.history, manifest.sequence);
        self.reach_on_trust(manifest.timeline.clock);
        self.is_root_checked = true;
        if self.is_shared() && !self.is_builder() {
            let needs = [self.needs(), Needs::of(manifest)];
            self.ledger.leave_to_others(|group| !needs.iter().any(|needs| needs.includes(group)));
        }
        Ok(())
    }

    /// Whether the log of `period` may be gone.
    pub fn is_left_behind(&self, period: u64) -> bool {
        let manifest = &self.stored.manifest;
        manifest.epoch != self.epoch.name || manifest.first_log.0 > period
    }
}
