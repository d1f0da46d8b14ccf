//! A program that users wrote, and the running hash of its steps.
//!
//! Shares carry no sign of what they stand for, so parties that take different steps would get a
//! result that means nothing. Here every step goes into a hash, with its public numbers and the
//! serial numbers of its operands. The parties compare their hashes in secret before anything is
//! revealed, since a number that was taken for public may have been meant to be private.
//!
//! Where each layer of gates costs a round, the steps are only recorded until a value is needed.

use std::sync::Arc;

use parking_lot::Mutex;
use veilram_error::{Error, Result};
use veilram_system::machine::check_memory;

use crate::deferred::{Deferred, Number};
use crate::{Audience, Bit, Party, Uint, Wire};

/// Work on fewer wires is not checked against the free memory, since asking costs more than it.
const FEW_WIRES: usize = 1 << 20;

/// One party's run of a program. Every value carries a clone.
#[derive(Clone)]
pub struct UserProgram(Arc<Inner>);

struct Inner {
    party: Party,
    process: u32,
    steps: Mutex<Steps>,
    deferred: Option<Mutex<Deferred>>,
    /// The errors that may have happened, each with the secret bit that says whether it has.
    alarms: Mutex<Vec<(Error, Uint)>>,
}

#[derive(Default)]
struct Steps {
    hash: blake3::Hasher,
    serials_given: u64,
}

/// A secret number of a [`UserProgram`].
#[derive(Clone)]
pub struct Value {
    program: UserProgram,
    serial: u64,
    number: Number,
}

impl UserProgram {
    /// Begins a program on a party that has done nothing yet.
    pub fn new(party: Party) -> Result<Self> {
        party.with_engine(|engine| {
            engine.channels().into_iter().for_each(|net| net.runs_users_program = true);
            Ok(())
        })?;
        Ok(Self::built_in(party))
    }

    /// Begins a program of Veilram's own, whose steps differ only if a party breaks the protocol.
    pub fn built_in(party: Party) -> Self {
        let deferred = party.is_interactive().then(|| Mutex::new(Deferred::new()));
        let (steps, alarms) = Default::default();
        Self(Arc::new(Inner { party, process: std::process::id(), steps, deferred, alarms }))
    }

    /// Returns the party. Whoever computes on it directly has to [`note`](Self::note) that.
    pub fn party(&self) -> &Party {
        &self.0.party
    }

    /// Refuses a forked process, which would use its parent's masks and connections again.
    pub fn check_process(&self) -> Result<()> {
        match self.0.process == std::process::id() {
            true => Ok(()),
            false => Err(Error::invalid("a run cannot go on in a forked process")),
        }
    }

    /// Refuses to make so many wires if they do not fit in memory twice.
    pub fn check_room(wires: usize) -> Result<()> {
        match wires < FEW_WIRES {
            true => Ok(()),
            false => check_memory(2.0 * wires as f64 * size_of::<Wire>() as f64),
        }
    }

    /// Adds a step to the hash, with its secret operands and its public numbers.
    pub fn note<'a>(
        &self,
        step: &str,
        operands: impl IntoIterator<Item = &'a Value>,
        numbers: &[u64],
    ) {
        let mut steps = self.0.steps.lock();
        steps.hash.update(&[step.len() as u8, numbers.len() as u8]).update(step.as_bytes());
        for number in numbers {
            steps.hash.update(&number.to_le_bytes());
        }
        let mut are_own = true;
        for operand in operands {
            are_own &= Arc::ptr_eq(&operand.program.0, &self.0);
            steps.hash.update(&operand.serial.to_le_bytes());
        }
        // No serial number is zero, so this ends the list.
        steps.hash.update(&[0; 8]);
        drop(steps);
        if !are_own {
            self.party().fail(Error::invalid("a secret belongs to another party or another run"));
        }
    }

    /// Adds bytes that all parties must have alike.
    pub fn note_public(&self, bytes: &[u8]) {
        self.note("public", [], &[bytes.len() as u64]);
        self.0.steps.lock().hash.update(bytes);
    }

    /// Returns the next serial number, which is the same at all parties that took the same steps.
    pub fn next_serial(&self) -> u64 {
        let mut steps = self.0.steps.lock();
        steps.serials_given += 1;
        steps.serials_given
    }

    /// Gives a serial number to a result of the step that was noted last.
    pub fn value(&self, uint: Uint) -> Value {
        self.numbered(Number::Ready(uint))
    }

    fn numbered(&self, number: Number) -> Value {
        Value { program: self.clone(), serial: self.next_serial(), number }
    }

    /// Runs a circuit now, or defers it. One that `is_free` of ANDs waits only if an operand does.
    fn compute(
        &self,
        operands: &[&Number],
        is_free: bool,
        circuit: impl FnOnce(&[&Uint]) -> Uint,
    ) -> Number {
        let ready: Vec<_> = operands.iter().map_while(|operand| operand.ready()).collect();
        match &self.0.deferred {
            Some(deferred) if !is_free || ready.len() < operands.len() => {
                deferred.lock().add(self.party(), operands, circuit)
            }
            _ => Number::Ready(circuit(&ready)),
        }
    }

    fn evaluated<'a>(&self, number: &'a Number) -> &'a Uint {
        if let (None, Some(deferred)) = (number.ready(), &self.0.deferred) {
            deferred.lock().evaluate(self.party());
        }
        number.ready().expect("evaluating keeps every promise")
    }

    /// Ends the run with `error` before anything more is revealed, if `has_happened` is set. All
    /// parties learn that, and not which of the calls with this error it was.
    pub fn fail_if(&self, error: Error, has_happened: &Bit) {
        let new = has_happened.to_uint();
        let mut alarms = self.0.alarms.lock();
        match alarms.iter_mut().find(|(known, _)| known.to_string() == error.to_string()) {
            Some((_, bit)) => *bit = &*bit | new,
            None => alarms.push((error, new)),
        }
    }

    /// Takes in a public number, little-endian, and cuts or extends it to `width` bits.
    pub fn constant(&self, bytes: &[u8], width: usize) -> Value {
        self.note_public(bytes);
        self.note("constant", [], &[width as u64]);
        let wire = |at| if bit(bytes, at) { self.party().one() } else { 0 };
        self.value(Uint::from_wires(self.party(), (0..width).map(wire).collect()))
    }

    /// Takes in `count` numbers of `owner`, each little-endian in whole bytes. The others' bytes
    /// are ignored.
    pub fn input(
        &self,
        owner: usize,
        bytes: &[u8],
        count: usize,
        width: usize,
    ) -> Result<Vec<Value>> {
        self.note("input", [], &[owner as u64, count as u64, width as u64]);
        // A value takes as much room as four wires, beside its own.
        Self::check_room(count.saturating_mul(width.saturating_add(4)))?;
        let stride = width.next_multiple_of(8);
        let bits: Vec<_> =
            (0..count * width).map(|at| bit(bytes, at / width * stride + at % width)).collect();
        let all = self.party().input_bits(owner, &bits)?;
        Ok((0..count).map(|at| self.value(all.slice(at * width..(at + 1) * width))).collect())
    }

    /// Opens the values, and returns their bits one after another if this party is in the audience.
    /// It fails unless all parties have taken the same steps.
    pub fn reveal(&self, values: &[&Value], to: Audience) -> Result<Option<Vec<bool>>> {
        let audience = match to {
            Audience::All => u64::MAX,
            Audience::Only(party) => self.party().check_number(party).map(|()| party as u64)?,
        };
        self.note("reveal", values.iter().copied(), &[audience]);
        self.party().check()?;
        let (errors, bits): (Vec<_>, Vec<_>) = self.0.alarms.lock().drain(..).unzip();
        if !errors.is_empty() {
            let bits = Uint::join(self.party(), &bits);
            let raised = self.open(&bits, Audience::All)?.unwrap_or_default();
            if let Some((error, _)) = errors.into_iter().zip(raised).find(|&(_, is_set)| is_set) {
                self.party().fail(error);
            }
        }
        self.open(&Uint::join(self.party(), values.iter().map(|value| value.uint())), to)
    }

    fn open(&self, all: &Uint, to: Audience) -> Result<Option<Vec<bool>>> {
        let steps = self.0.steps.lock().hash.finalize();
        self.party()
            .with_engine(|engine| engine.reveal_if_agreed(steps.as_bytes(), all.wires(), to))
    }

    /// Fails unless all parties have taken the same steps.
    pub fn confirm(&self) -> Result<()> {
        self.reveal(&[], Audience::All).map(drop)
    }

    /// Ends the program, which succeeds only if all parties have taken the same steps.
    pub fn finish(&self) -> Result<()> {
        self.note("end", [], &[]);
        self.confirm()?;
        self.party().close()
    }
}

impl Value {
    /// Returns the program that it belongs to.
    pub fn program(&self) -> &UserProgram {
        &self.program
    }

    /// Returns its wires, and evaluates the gates that wait if it needs them. Whoever computes on them
    /// has to [`note`](UserProgram::note) that.
    pub fn uint(&self) -> &Uint {
        self.program.evaluated(&self.number)
    }

    /// Returns the number of bits.
    pub fn width(&self) -> usize {
        match &self.number {
            Number::Ready(uint) => uint.width(),
            Number::Promised(promise) => promise.width(),
        }
    }

    /// Whether [`Self::uint`] would return at once.
    pub fn is_ready(&self) -> bool {
        self.number.ready().is_some()
    }

    /// Notes a step on this value and `others`, and computes its result from the wires of all of them.
    pub fn step(
        &self,
        step: Step<'_>,
        others: &[&Value],
        circuit: impl FnOnce(&[&Uint]) -> Uint,
    ) -> Value {
        let program = &self.program;
        let operands = || std::iter::once(self).chain(others.iter().copied());
        program.note(step.name, operands(), step.numbers);
        // That has ended the run if an operand is another program's, whose wires mean nothing here.
        let stand_in = |value: &Value| Number::Ready(program.party().constant(0, value.width()));
        let is_own = |value: &Value| Arc::ptr_eq(&value.program.0, &program.0);
        let foreign: Option<Vec<_>> =
            (!operands().all(is_own)).then(|| operands().map(stand_in).collect());
        let numbers: Vec<_> = match &foreign {
            Some(stand_ins) => stand_ins.iter().collect(),
            None => operands().map(|value| &value.number).collect(),
        };
        program.numbered(program.compute(&numbers, step.is_free, circuit))
    }
}

/// What a step is called in the hash, with its public numbers.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    /// No other step has this name.
    pub name: &'a str,
    /// The numbers that its circuit depends on.
    pub numbers: &'a [u64],
    /// It has no AND gates.
    pub is_free: bool,
}

impl<'a> Step<'a> {
    /// Describes a step with AND gates.
    pub fn gates(name: &'a str) -> Self {
        Self { name, numbers: &[], is_free: false }
    }

    /// Describes a step that only moves, flips and XORs bits.
    pub fn free(name: &'a str) -> Self {
        Self { name, numbers: &[], is_free: true }
    }

    /// Adds the public numbers.
    pub fn with(self, numbers: &'a [u64]) -> Self {
        Self { numbers, ..self }
    }
}

fn bit(bytes: &[u8], at: usize) -> bool {
    bytes.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1)
}
