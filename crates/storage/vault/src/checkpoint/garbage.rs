//! Deciding which stored groups may be deleted.

use super::manifest::Needs;
use crate::format::Group;

/// When a group that this instance no longer needs becomes garbage.
pub(super) enum Rule {
    /// Nobody else works on the vault, so a group is garbage once the committed manifest does not
    /// need it either.
    Exclusive { committed: Needs },
    /// Another instance may still commit any run that the stored manifest needs now or later. So a
    /// group becomes garbage only once a commit of this instance has left it out.
    Shared { released: Vec<Group> },
}

pub(super) struct Garbage {
    rule: Rule,
    /// The groups that may be stored, oldest first.
    known: Vec<Group>,
    /// The groups that a rebuild is writing. No state names them until it is done.
    rebuilding: Vec<Group>,
}

impl Garbage {
    pub fn new(rule: Rule) -> Self {
        Self { rule, known: Vec::new(), rebuilding: Vec::new() }
    }

    pub fn note_groups(&mut self, groups: impl IntoIterator<Item = Group>) {
        for group in groups {
            if !self.known.contains(&group) {
                self.known.push(group);
            }
        }
    }

    pub fn set_rebuilding(&mut self, groups: Vec<Group>) {
        self.rebuilding = groups;
    }

    /// Lists the known groups that a state with these needs could do without.
    pub fn unneeded_by(&self, needs: &Needs) -> Vec<Group> {
        let is_kept = |group: &Group| needs.includes(*group) || self.rebuilding.contains(group);
        self.known.iter().copied().filter(|group| !is_kept(group)).collect()
    }

    /// Notes a commit. `unneeded` is what its manifest could do without when it was drawn up.
    pub fn note_commit(&mut self, needs: Needs, unneeded: Vec<Group>) {
        match &mut self.rule {
            Rule::Exclusive { committed } => *committed = needs,
            Rule::Shared { released } => {
                self.known.retain(|group| !unneeded.contains(group));
                released.extend(unneeded);
            }
        }
    }

    /// Forgets what neither of these needs. The instance whose commit let it go deletes it.
    pub fn leave_to_others(&mut self, needs: &[Needs; 2]) {
        self.known.retain(|&group| needs.iter().any(|needs| needs.includes(group)));
    }

    /// Lists the groups that may be deleted now. `is_pinned` names those that a sync still touches.
    pub fn deletable(
        &self,
        present: impl FnOnce() -> Needs,
        is_pinned: impl Fn(Group) -> bool,
    ) -> Vec<Group> {
        match &self.rule {
            Rule::Exclusive { committed } => {
                let mut groups = self.unneeded_by(&present());
                groups.retain(|&group| !committed.includes(group) && !is_pinned(group));
                groups
            }
            Rule::Shared { released } => released.clone(),
        }
    }

    pub fn forget(&mut self, group: Group) {
        self.known.retain(|&other| other != group);
        if let Rule::Shared { released } = &mut self.rule {
            released.retain(|&other| other != group);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::{EpochName, RunName};
    use crate::numbers::Period;

    const RUNS: [Group; 2] = [Group::Run(RunName([1; 16])), Group::Run(RunName([2; 16]))];

    fn needs(runs: &[Group]) -> Needs {
        Needs::new(EpochName::default(), Period(0), runs.to_vec())
    }

    #[test]
    fn a_run_that_a_stored_manifest_may_name_outlives_its_use() {
        for (rule, before_commit) in [
            (Rule::Exclusive { committed: needs(&RUNS[..1]) }, &RUNS[1..]),
            (Rule::Shared { released: Vec::new() }, &[][..]),
        ] {
            let mut garbage = Garbage::new(rule);
            garbage.note_groups(RUNS);
            assert_eq!(garbage.deletable(|| needs(&[]), |_| false), before_commit);
            garbage.note_commit(needs(&[]), garbage.unneeded_by(&needs(&[])));
            assert_eq!(garbage.deletable(|| needs(&[]), |_| false), RUNS);
        }
    }
}
