//! The objects that were written and are not durable yet.

use std::collections::VecDeque;

use super::manifest::Needs;
use crate::format::{Group, Object};

/// Merges wait while this much of long-lived runs is not on disk, so that no checkpoint is huge.
const BACKLOG_BYTES: u64 = 32 << 20;

#[derive(Default)]
pub(super) struct Unsynced {
    /// These are synced only if a checkpoint names them. Most are deleted before that.
    short_lived: Vec<Object>,
    /// These are synced in the background, oldest first. Each comes with its size.
    backlog: VecDeque<(Object, u64)>,
}

impl Unsynced {
    pub fn add(&mut self, object: Object, size: u64, is_long_lived: bool) {
        match is_long_lived {
            true => self.backlog.push_back((object, size)),
            false => self.short_lived.push(object),
        }
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub fn is_backlog_full(&self) -> bool {
        self.backlog.iter().map(|(_, size)| size).sum::<u64>() > BACKLOG_BYTES
    }

    pub fn take_from_backlog(&mut self, most: usize) -> Vec<Object> {
        self.backlog.drain(..self.backlog.len().min(most)).map(|(object, _)| object).collect()
    }

    /// Takes out all that has to be durable before a manifest with these needs is committed.
    pub fn take_for(&mut self, needs: &Needs) -> Vec<Object> {
        let is_needed = |object: &mut Object| object.group().is_some_and(|g| needs.includes(g));
        let mut objects: Vec<_> = self.short_lived.extract_if(.., is_needed).collect();
        objects.extend(self.take_from_backlog(usize::MAX));
        objects
    }

    pub fn has_short_lived(&self, group: Group) -> bool {
        self.short_lived.iter().any(|object| object.group() == Some(group))
    }

    pub fn forget(&mut self, group: Group) {
        self.short_lived.retain(|object| object.group() != Some(group));
        self.backlog.retain(|(object, _)| object.group() != Some(group));
    }
}
