//! A program's handle on its engine. It works on bare wires, and the modules above it add the
//! methods for gates, secret conditions, inputs and reveals.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use veilram_error::{Error, Result};

use crate::record::Recorder;
use crate::{Cost, Engine, Record, Wire};

/// One party of a computation. Every secret value carries a clone.
///
/// Operators cannot return errors. So after a failure, such as a lost peer, they give meaningless
/// values, and every call that can return an error returns that one.
#[derive(Clone)]
pub struct Party(Arc<Inner>);

struct Inner {
    me: usize,
    parties: usize,
    one: Wire,
    is_interactive: bool,
    /// Where the gates go, if they are only written down.
    record: Option<Arc<Mutex<Record>>>,
    state: Mutex<State>,
}

struct State {
    engine: Box<dyn Engine>,
    failure: Option<Error>,
    /// The AND of the conditions of the enclosing `when`s.
    condition: Option<Wire>,
}

impl Party {
    /// Starts computing on `engine`.
    pub fn new(engine: impl Engine) -> Self {
        Self::start(engine, None)
    }

    /// Makes a party that adds its gates to `record`.
    pub(crate) fn recording(record: Arc<Mutex<Record>>, is_interactive: bool) -> Self {
        Self::start(Recorder { record: record.clone(), is_interactive }, Some(record))
    }

    fn start(mut engine: impl Engine, record: Option<Arc<Mutex<Record>>>) -> Self {
        let (me, parties) = engine.channels().map_or((0, 1), |c| (c.me(), c.parties()));
        let one = engine.one();
        let is_interactive = engine.is_interactive();
        let state = Mutex::new(State { engine: Box::new(engine), failure: None, condition: None });
        Self(Arc::new(Inner { me, parties, one, is_interactive, record, state }))
    }

    /// Returns this party's number.
    pub fn me(&self) -> usize {
        self.0.me
    }

    /// Returns the number of parties, which is one for the clear engine.
    pub fn parties(&self) -> usize {
        self.0.parties
    }

    /// Whether this party supplies the inputs of `owner`. In the clear it supplies everyone's.
    pub fn is(&self, owner: usize) -> bool {
        self.0.me == owner || self.0.parties == 1
    }

    /// Returns the wire of the constant one.
    pub fn one(&self) -> Wire {
        self.0.one
    }

    pub(crate) fn is_interactive(&self) -> bool {
        self.0.is_interactive
    }

    /// Returns the wire of the XOR of two wires.
    #[inline(always)]
    pub fn xor(&self, a: Wire, b: Wire) -> Wire {
        match &self.0.record {
            None => a ^ b,
            Some(record) => record.lock().xor(a, b),
        }
    }

    /// Returns the XOR of each pair.
    pub(crate) fn xor_rows(&self, left: &[Wire], right: &[Wire]) -> Vec<Wire> {
        let pairs = left.iter().zip(right);
        match self.0.record.as_ref().map(|record| record.lock()) {
            None => pairs.map(|(a, b)| a ^ b).collect(),
            Some(mut record) => pairs.map(|(&a, &b)| record.xor(a, b)).collect(),
        }
    }

    /// Returns the cost so far, unless the engine stays busy for all of `patience`.
    pub fn cost_within(&self, patience: Duration) -> Option<Cost> {
        self.0.state.try_lock_for(patience).map(|state| state.engine.cost())
    }

    /// Keeps an error for the next call that can return it. That ends the computation.
    pub fn fail(&self, error: Error) {
        self.0.state.lock().failure.get_or_insert(error);
    }

    /// Returns the cost so far.
    pub fn cost(&self) -> Cost {
        self.0.state.lock().engine.cost()
    }

    /// Lends the engine to `work`, which must not use this party or its values meanwhile. An error
    /// that it returns is kept, and ends the computation.
    pub fn with_engine<T>(&self, work: impl FnOnce(&mut dyn Engine) -> Result<T>) -> Result<T> {
        let mut state = self.0.state.lock();
        match &state.failure {
            Some(error) => Err(error.clone()),
            None => {
                work(&mut *state.engine).inspect_err(|error| state.failure = Some(error.clone()))
            }
        }
    }

    /// Whether the engine is an `E`.
    pub fn runs_on<E: Engine>(&self) -> bool {
        (&*self.0.state.lock().engine as &dyn Any).is::<E>()
    }

    /// Lends the engine as an `E`, for protocols that need more of it than gates.
    pub fn with<E: Engine, T>(&self, work: impl FnOnce(&mut E) -> Result<T>) -> Result<T> {
        self.with_engine(|engine| match (engine as &mut dyn Any).downcast_mut() {
            Some(engine) => work(engine),
            None => Err(Error::invalid("this scheme needs another number of parties")),
        })
    }

    /// Returns the failure so far, if there was one.
    pub fn check(&self) -> Result<()> {
        self.with_engine(|_| Ok(()))
    }

    /// Stops unless all parties give the same description of what they are about to do.
    pub fn agree(&self, job: &str) -> Result<()> {
        self.with_engine(|engine| engine.channels().map_or(Ok(()), |channels| channels.agree(job)))
    }

    /// Delivers this party's last messages. Call it when the program is done.
    pub fn close(&self) -> Result<()> {
        self.with_engine(|engine| engine.channels().map_or(Ok(()), |channels| channels.close()))
    }

    /// Tells the others that the run is off, and not why.
    pub fn call_off(&self) {
        let _ =
            self.with_engine(|engine| engine.channels().map_or(Ok(()), |net| Err(net.call_off())));
    }

    /// Closes the connections, which values that outlive the program would keep open.
    pub fn leave(&self) {
        let mut state = self.0.state.lock();
        state.engine.channels().into_iter().for_each(|channels| channels.hang_up());
        state.failure = Some(Error::invalid("the run that this belongs to is over"));
    }

    pub(crate) fn check_number(&self, party: usize) -> Result<()> {
        match party < self.parties() || self.parties() == 1 {
            true => Ok(()),
            false => Err(Error::invalid(format!("there is no party {party}"))),
        }
    }

    /// Returns the wire of the conditions of the enclosing `when`s together, if there are any.
    pub(crate) fn condition_wire(&self) -> Option<Wire> {
        self.0.state.lock().condition
    }

    pub(crate) fn set_condition_wire(&self, condition: Option<Wire>) {
        self.0.state.lock().condition = condition;
    }
}
