//! Meeting the other parties, and what goes into and out of a computation.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use pyo3::prelude::*;
use veilram::Error;
use veilram_circuit::Audience;
use veilram_crypto::{Entropy, checksum};
use veilram_memory::start_party;
use veilram_net::{Channels, Identity, Link, Options, Peers, Transport, connect_unless, run_local};

use crate::bits::Bits;
use crate::calls::{Interrupt, exception, interruptible, seconds, unlocked};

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

/// A party that is connected, and has not started.
#[pyclass(frozen)]
pub struct Seat(Mutex<Option<Channels>>);

pub fn link(rtt: f64, bandwidth: Option<u64>) -> PyResult<Link> {
    Ok(Link { rtt: seconds(rtt)?, bandwidth: bandwidth.filter(|&rate| rate > 0) })
}

#[pyfunction]
pub fn local_seats(
    py: Python,
    parties: usize,
    timeout: f64,
    rtt: f64,
    bandwidth: Option<u64>,
) -> PyResult<Vec<Seat>> {
    let lanes = if parties == 2 { 1 } else { Options::default().lanes.div_ceil(3) };
    let options =
        Options { timeout: seconds(timeout)?, lanes, link: link(rtt, bandwidth)?, listen: None };
    unlocked(py, || {
        run_local(parties, Transport::Tls, &options, |channels| {
            Ok(Seat(Mutex::new(Some(channels))))
        })
    })
}

#[pyfunction]
pub fn remote_seat(
    py: Python,
    peers: PathBuf,
    identity: PathBuf,
    timeout: f64,
    listen: Option<String>,
) -> PyResult<Seat> {
    let options = Options { timeout: seconds(timeout)?, listen, ..Options::default() };
    let channels = interruptible(py, move |interrupt| {
        connect_unless(
            &Peers::load(&peers)?,
            &Identity::load(&identity)?,
            &options,
            Some(&interrupt.0),
        )
    })?;
    Ok(Seat(Mutex::new(Some(channels))))
}

#[pymethods]
impl Seat {
    fn start(&self, py: Python, stop: &Stop) -> PyResult<Party> {
        let mut channels =
            self.0.lock().take().ok_or_else(|| exception(Error::invalid("the seat is taken")))?;
        channels.stop_on(stop.0.0.clone());
        unlocked(py, move || {
            channels.agree("a Python program, 1")?;
            Ok(Party {
                inner: start_party(channels, &Entropy::from_os()?)?,
                stop: stop.0.clone(),
                constants: Mutex::default(),
            })
        })
    }
}

#[pyclass(frozen)]
pub struct Party {
    pub inner: veilram_circuit::Party,
    stop: Interrupt,
    /// A hash of all so far.
    constants: Mutex<[u8; 32]>,
}

#[pymethods]
impl Party {
    #[getter]
    fn me(&self) -> usize {
        self.inner.me()
    }

    #[getter]
    fn parties(&self) -> usize {
        self.inner.parties()
    }

    /// Bytes, rounds and gates.
    fn cost(&self, py: Python) -> (u64, u64, u64) {
        let cost = py.detach(|| self.inner.cost());
        (cost.bytes, cost.rounds, cost.and_gates)
    }

    fn constant(&self, bytes: &[u8], width: usize) -> PyResult<Bits> {
        self.stop.check().map_err(exception)?;
        let mut constants = self.constants.lock();
        *constants = checksum(&[&constants[..], bytes].concat());
        let wire = |at| if bit(bytes, at) { self.inner.one() } else { 0 };
        Ok(Bits(veilram_circuit::Uint::from_wires(&self.inner, (0..width).map(wire).collect())))
    }

    fn constants(&self) -> [u8; 32] {
        *self.constants.lock()
    }

    /// `count` numbers, each in whole bytes. The others' bytes are ignored.
    fn input(
        &self,
        py: Python,
        owner: usize,
        bytes: &[u8],
        count: usize,
        width: usize,
    ) -> PyResult<Vec<Bits>> {
        unlocked(py, || {
            let stride = width.next_multiple_of(8);
            let bits: Vec<_> =
                (0..count * width).map(|at| bit(bytes, at / width * stride + at % width)).collect();
            Ok(crate::bits::wrapped(self.inner.input_bits(owner, &bits)?.words(width)))
        })
    }

    /// Each in whole bytes, if this party is to see them.
    fn reveal(
        &self,
        py: Python,
        values: Vec<Bits>,
        to: Option<usize>,
    ) -> PyResult<Option<Vec<u8>>> {
        unlocked(py, || {
            let all = veilram_circuit::Uint::join(&self.inner, values.iter().map(|value| &value.0));
            Ok(self.inner.reveal_bits(&all, to.map_or(Audience::All, Audience::Only))?.map(
                |bits| {
                    let (mut rest, mut bytes) = (&bits[..], Vec::new());
                    for value in &values {
                        let own = rest.split_off(..value.0.width()).unwrap_or_default();
                        bytes.extend(own.chunks(8).map(|bits| {
                            bits.iter().rfold(0, |byte, &bit| byte << 1 | u8::from(bit))
                        }));
                    }
                    bytes
                },
            ))
        })
    }

    fn random(&self, py: Python, width: usize) -> PyResult<Bits> {
        unlocked(py, || self.inner.random(width).map(Bits))
    }

    fn publish(&self, py: Python, owner: usize, bytes: &[u8]) -> PyResult<Vec<u8>> {
        unlocked(py, || self.inner.publish(owner, bytes, MAX_PUBLIC))
    }

    fn agree(&self, py: Python, job: &str) -> PyResult<()> {
        unlocked(py, || self.inner.agree(job))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        unlocked(py, || self.inner.close())
    }

    fn call_off(&self, py: Python) {
        py.detach(|| self.inner.call_off());
    }

    /// Hangs up. Values that outlive the run can do nothing more.
    fn leave(&self, py: Python) {
        py.detach(|| self.inner.leave());
    }
}

fn bit(bytes: &[u8], at: usize) -> bool {
    bytes.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1)
}
