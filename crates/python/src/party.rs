//! Meeting the other parties, and what goes into and out of a computation.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
use veilram::Error;
use veilram_channels::{Channels, LinkProfile};
use veilram_circuit::{Audience, UserProgram};
use veilram_columns::{Bulk, Vector};
use veilram_runtime::{Language, RunOptions, Runtime, start_program};

use crate::bits::{Bits, values_of};
use crate::calls::{Interrupt, exception, in_run, interruptible, seconds, unlocked};

/// The most bytes that a party may publish at once.
const MAX_PUBLIC: usize = 1 << 26;

/// Ends the parties that were started with it, wherever they are waiting.
#[pyclass(frozen)]
pub struct Stop(Interrupt);

#[pymethods]
impl Stop {
    #[new]
    fn new() -> Self {
        Self(Interrupt::default())
    }

    fn set(&self) {
        self.0.0.store(true, Relaxed);
    }
}

/// A party that is connected to the others, and has not started its program yet.
#[pyclass(frozen)]
pub struct ConnectedParty(Mutex<Option<Channels>>);

fn connected(channels: Vec<Channels>) -> Vec<ConnectedParty> {
    channels.into_iter().map(|channels| ConnectedParty(Mutex::new(Some(channels)))).collect()
}

pub fn link(rtt: f64, bandwidth: Option<u64>) -> PyResult<LinkProfile> {
    Ok(LinkProfile { rtt: seconds(rtt)?, bandwidth: bandwidth.filter(|&rate| rate > 0) })
}

/// Connects all parties within this process.
#[pyfunction]
pub fn connect_local(
    py: Python,
    parties: usize,
    timeout: f64,
    rtt: f64,
    bandwidth: Option<u64>,
) -> PyResult<Vec<ConnectedParty>> {
    let options =
        RunOptions { timeout: seconds(timeout)?, link: link(rtt, bandwidth)?, listen: None };
    unlocked(py, || Runtime::local(parties, options)?.connect(None)).map(connected)
}

/// Connects one party to those in other processes, and returns a list of that one.
#[pyfunction]
pub fn connect_remote(
    py: Python,
    peers: PathBuf,
    identity: PathBuf,
    timeout: f64,
    listen: Option<String>,
) -> PyResult<Vec<ConnectedParty>> {
    let options = RunOptions { timeout: seconds(timeout)?, listen, ..RunOptions::default() };
    let channels = interruptible(py, move |interrupt| {
        Runtime::remote(&peers, &identity, options)?.connect(Some(&interrupt.0))
    })?;
    Ok(connected(channels))
}

#[pymethods]
impl ConnectedParty {
    fn start(&self, py: Python, stop: &Stop) -> PyResult<Party> {
        let has_started = || exception(Error::invalid("this party has started already"));
        let mut channels = self.0.lock().take().ok_or_else(has_started)?;
        channels.stop_on(stop.0.0.clone());
        let bulk = unlocked(py, move || Bulk::new(&start_program(channels, Language::Python)?))?;
        Ok(Party { bulk, stop: stop.0.clone() })
    }

    /// Makes the party choose as it would on this link, which is not simulated.
    fn plan_for(&self, rtt: f64, bandwidth: Option<u64>) -> PyResult<()> {
        let link = link(rtt, bandwidth)?;
        self.0.lock().iter_mut().for_each(|channels| channels.plan_for(link));
        Ok(())
    }
}

#[pyclass(frozen)]
pub struct Party {
    pub bulk: Bulk,
    stop: Interrupt,
}

impl Party {
    pub fn program(&self) -> &UserProgram {
        self.bulk.program()
    }
}

#[pymethods]
impl Party {
    #[getter]
    fn me(&self) -> usize {
        self.program().party().me()
    }

    #[getter]
    fn parties(&self) -> usize {
        self.program().party().parties()
    }

    /// Returns the bytes, rounds and gates so far.
    fn cost(&self, py: Python) -> (u64, u64, u64) {
        let cost = py.detach(|| self.program().party().cost());
        (cost.bytes, cost.rounds, cost.and_gates)
    }

    /// Returns the bytes sent so far, unless the party is in the middle of a long step.
    fn sent(&self, py: Python) -> Option<u64> {
        py.detach(|| self.program().party().cost_within(Duration::from_millis(50)))
            .map(|cost| cost.bytes)
    }

    fn constant(&self, bytes: &[u8], width: usize) -> PyResult<Bits> {
        self.stop.check().map_err(exception)?;
        Ok(self.program().constant(bytes, width).into())
    }

    /// Adds bytes that all parties must have alike to the hash of the steps.
    fn note(&self, bytes: &[u8]) {
        self.program().note_public(bytes);
    }

    /// Takes in `count` numbers of `owner`, each in whole bytes. The others' bytes are ignored.
    fn input(
        &self,
        py: Python,
        owner: usize,
        bytes: &[u8],
        count: usize,
        width: usize,
    ) -> PyResult<Vec<Bits>> {
        let values =
            in_run(py, self.program(), || self.program().input(owner, bytes, count, width))?;
        Ok(values.into_iter().map(Bits::from).collect())
    }

    /// Takes in the numbers of `owner`, each in whole words of 8 bytes. The others' bytes are ignored.
    fn input_vector(&self, py: Python, owner: usize, bytes: &[u8], width: usize) -> PyResult<Bits> {
        in_run(py, self.program(), || {
            let words: Vec<_> =
                bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
            Vector::input(&self.bulk, owner, &words, width).map(Bits::from)
        })
    }

    fn vector(&self, py: Python, numbers: Vec<Bits>, width: usize) -> PyResult<Bits> {
        in_run(py, self.program(), || {
            Vector::of(&self.bulk, &values_of(&numbers)?, width).map(Bits::from)
        })
    }

    /// Opens a vector, and returns each number in whole words if this party is to see them.
    fn reveal_vector(
        &self,
        py: Python,
        vector: &Bits,
        to: Option<usize>,
    ) -> PyResult<Option<Vec<u8>>> {
        in_run(py, self.program(), || {
            let words = vector.many()?.reveal(to.map_or(Audience::All, Audience::Only))?;
            Ok(words.map(|words| words.into_iter().flat_map(u64::to_le_bytes).collect()))
        })
    }

    /// Opens the values, and returns each in whole bytes if this party is to see them.
    fn reveal(
        &self,
        py: Python,
        values: Vec<Bits>,
        to: Option<usize>,
    ) -> PyResult<Option<Vec<u8>>> {
        let audience = to.map_or(Audience::All, Audience::Only);
        let bits =
            in_run(py, self.program(), || self.program().reveal(&values_of(&values)?, audience))?;
        Ok(bits.map(|bits| {
            let mut rest = &bits[..];
            let mut bytes = Vec::new();
            for value in &values {
                let own = rest.split_off(..value.width()).unwrap_or_default();
                bytes.extend(own.chunks(8).map(byte_of));
            }
            bytes
        }))
    }

    fn random(&self, py: Python, width: usize) -> PyResult<Bits> {
        self.program().note("random", [], &[width as u64]);
        let random = in_run(py, self.program(), || self.program().party().random(width))?;
        Ok(self.program().value(random).into())
    }

    fn publish(&self, py: Python, owner: usize, bytes: &[u8]) -> PyResult<Vec<u8>> {
        self.program().note("publish", [], &[owner as u64]);
        in_run(py, self.program(), || self.program().party().publish(owner, bytes, MAX_PUBLIC))
    }

    /// Compares a description in the clear, so that the error can quote both.
    fn agree(&self, py: Python, job: &str) -> PyResult<()> {
        in_run(py, self.program(), || self.program().party().agree(job))
    }

    /// Raises unless all parties have taken the same steps.
    fn confirm(&self, py: Python) -> PyResult<()> {
        in_run(py, self.program(), || self.program().confirm())
    }

    fn finish(&self, py: Python) -> PyResult<()> {
        in_run(py, self.program(), || self.program().finish())
    }

    fn call_off(&self, py: Python) {
        if self.program().check_process().is_ok() {
            py.detach(|| self.program().party().call_off());
        }
    }

    /// Hangs up. Values that outlive the run can do nothing more.
    fn leave(&self, py: Python) {
        if self.program().check_process().is_ok() {
            py.detach(|| self.program().party().leave());
        }
    }
}

fn byte_of(bits: &[bool]) -> u8 {
    bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit))
}
