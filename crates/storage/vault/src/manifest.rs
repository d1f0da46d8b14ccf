//! The manifest: all that a new instance needs, beside the logs, to carry on.
//!
//! It names durable objects only. Its size depends on public numbers alone.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use veilram_error::{Error, Result};

use crate::context::{Context, Epoch};
use crate::history::{Head, History};
use crate::log::Link;
use crate::run::{Run, RunSpec};
use crate::schedule::Timeline;
use crate::server::{Group, Name};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// Counts the commits.
    pub generation: u64,
    pub epoch: Name,
    pub timeline: Timeline,
    /// Those that are live, and those being built.
    pub runs: Vec<StoredRun>,
    /// The first period that no live run covers, and the chain as it stood before it.
    pub first_log: (u64, Link),
    /// The logs reach at least this entry.
    pub sequence: u64,
    pub history: History,
    /// Who does the merges of a shared vault. It follows the other fields, from version 2 on.
    #[serde(skip)]
    pub builder: Option<Builder>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Builder {
    pub name: Name,
    /// Of its own last commit, which shows that it lives.
    pub generation: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredRun {
    pub name: Name,
    pub spec: RunSpec,
    pub steps_done: u64,
}

impl Manifest {
    pub fn empty(epoch: Name, timeline: Timeline) -> Self {
        Self {
            generation: 0,
            epoch,
            timeline,
            runs: Vec::new(),
            first_log: (0, Link::default()),
            sequence: 0,
            history: History::default(),
            builder: None,
        }
    }

    pub fn head(&self) -> Head {
        self.history.head(self.sequence, self.generation)
    }

    pub fn open_runs(&self, context: &Arc<Context>) -> (Arc<Epoch>, Vec<Arc<Run>>) {
        let epoch = Epoch::new(context, self.epoch, self.timeline.geometry);
        let open = |run: &StoredRun| {
            Arc::new(Run::new(epoch.clone(), run.name, run.spec.clone(), run.steps_done))
        };
        let runs = self.runs.iter().map(open).collect();
        (epoch, runs)
    }
}

/// What a state of the vault needs of the storage.
#[derive(Clone)]
pub(crate) struct Needs {
    groups: BTreeSet<Group>,
    epoch: Name,
    first_log: u64,
}

impl Needs {
    pub fn new(epoch: Name, runs: &[Arc<Run>], first_log: u64) -> Self {
        let cells = runs.iter().filter(|run| run.needs_cells()).map(|run| Group::Cells(run.name));
        let groups = runs.iter().map(|run| Group::Run(run.name)).chain(cells).collect();
        Self { groups, epoch, first_log }
    }

    /// At least what `manifest` needs.
    pub fn of(manifest: &Manifest) -> Self {
        let mut needs = Self::new(manifest.epoch, &[], manifest.first_log.0);
        manifest.runs.iter().for_each(|run| needs.add(run.name));
        needs
    }

    /// With all of one more run.
    pub fn add(&mut self, run: Name) {
        self.groups.extend([Group::Run(run), Group::Cells(run)]);
    }

    pub fn includes(&self, group: Group) -> bool {
        match group {
            Group::Log(epoch, period) => epoch == self.epoch && period >= self.first_log,
            _ => self.groups.contains(&group),
        }
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data always serialises")
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|cause| Error::tampered(format!("the vault's metadata is malformed: {cause}")))
}
