//! A program's handle on its engine: inputs, reveals, and secret conditions.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;
use veilram_error::{Error, Result};

use crate::{Audience, Bit, Cost, Engine, Uint, Wire};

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
    state: Mutex<State>,
}

struct State {
    engine: Box<dyn Engine>,
    failure: Option<Error>,
    condition: Option<Wire>,
}

impl Party {
    /// Starts computing on `engine`.
    pub fn new(mut engine: impl Engine) -> Self {
        let (me, parties) = engine.channels().map_or((0, 1), |c| (c.me(), c.parties()));
        let (one, is_interactive) = (engine.one(), engine.is_interactive());
        let state = Mutex::new(State { engine: Box::new(engine), failure: None, condition: None });
        Self(Arc::new(Inner { me, parties, one, is_interactive, state }))
    }

    /// This party's number.
    pub fn me(&self) -> usize {
        self.0.me
    }

    /// The number of parties, which is one in the clear.
    pub fn parties(&self) -> usize {
        self.0.parties
    }

    /// Whether this party supplies the inputs of `owner`. In the clear it supplies everyone's.
    pub fn is(&self, owner: usize) -> bool {
        self.0.me == owner || self.0.parties == 1
    }

    /// The wire of the constant one.
    pub fn one(&self) -> Wire {
        self.0.one
    }

    pub(crate) fn is_interactive(&self) -> bool {
        self.0.is_interactive
    }

    /// The cost so far.
    pub fn cost(&self) -> Cost {
        self.0.state.lock().engine.cost()
    }

    /// Lends the engine. `work` must not use this party or its values meanwhile.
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

    /// `with_engine`, for protocols that need more of an `E` than gates.
    pub fn with<E: Engine, T>(&self, work: impl FnOnce(&mut E) -> Result<T>) -> Result<T> {
        self.with_engine(|engine| match (engine as &mut dyn Any).downcast_mut() {
            Some(engine) => work(engine),
            None => Err(Error::invalid("this scheme needs another number of parties")),
        })
    }

    /// The failure so far, if there was one.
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

    /// A public number as a secret one. It has to fit the width, or is cut.
    pub fn constant(&self, value: u128, width: usize) -> Uint {
        let wire = |bit| if bit < 128 && value >> bit & 1 == 1 { self.one() } else { 0 };
        Uint::from_wires(self, (0..width).map(wire).collect())
    }

    /// A public bit as a secret one.
    pub fn bit(&self, value: bool) -> Bit {
        Bit::from_wire(self, if value { self.one() } else { 0 })
    }

    /// Bits of `owner` as one number, lowest first. Of the others' bits only the count matters.
    pub fn input_bits(&self, owner: usize, bits: &[bool]) -> Result<Uint> {
        self.check_number(owner)?;
        Ok(Uint::from_wires(self, self.with_engine(|engine| engine.input(owner, bits))?))
    }

    /// Bytes of `owner` as one little-endian number. The others' bytes are ignored.
    pub fn input_bytes(&self, owner: usize, bytes: &[u8], length: usize) -> Result<Uint> {
        let bit = |at: usize| bytes.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1);
        self.input_bits(owner, &(0..8 * length).map(bit).collect::<Vec<_>>())
    }

    /// A uniform number that nobody knows.
    pub fn random(&self, width: usize) -> Result<Uint> {
        Ok(Uint::from_wires(self, self.with_engine(|engine| engine.random(width))?))
    }

    /// Tells everyone bytes of `owner`, in the clear. The others' bytes are ignored.
    pub fn publish(&self, owner: usize, bytes: &[u8], limit: usize) -> Result<Vec<u8>> {
        self.check_number(owner)?;
        self.with_engine(|engine| {
            let Some(channels) = engine.channels() else { return Ok(bytes.to_vec()) };
            if channels.me() == owner {
                for to in channels.others() {
                    channels.send(to, &[bytes.len() as u64]);
                    channels.send(to, bytes);
                }
                return channels.flush().map(|()| bytes.to_vec());
            }
            match channels.receive_vec::<u64>(owner, 1)?[0] {
                length if length <= limit as u64 => channels.receive_vec(owner, length as usize),
                _ => Err(channels.rubbish(&[owner], "its public input is beyond the limit")),
            }
        })
    }

    /// Numbers of `owner`. Of the others' numbers only the count matters.
    pub fn input(&self, owner: usize, values: &[u128], width: usize) -> Result<Vec<Uint>> {
        if self.is(owner) && values.iter().any(|value| value.unbounded_shr(width as u32) > 0) {
            return Err(Error::invalid(format!("an input does not fit in {width} bits")));
        }
        let bits_of =
            |&value: &u128| (0..width).map(move |bit| value.unbounded_shr(bit as u32) & 1 == 1);
        let all = self.input_bits(owner, &values.iter().flat_map(bits_of).collect::<Vec<_>>())?;
        Ok((0..values.len()).map(|at| all.slice(at * width..(at + 1) * width)).collect())
    }

    /// The bits of a number of any width, lowest first, if this party is in the audience.
    pub fn reveal_bits(&self, value: &Uint, to: Audience) -> Result<Option<Vec<bool>>> {
        if let Audience::Only(party) = to {
            self.check_number(party)?;
        }
        self.with_engine(|engine| engine.reveal(value.wires(), to))
    }

    /// Numbers of at most 128 bits, if this party is in the audience.
    pub fn reveal_to(&self, values: &[Uint], to: Audience) -> Result<Option<Vec<u128>>> {
        if values.iter().any(|value| value.width() > 128) {
            return Err(Error::invalid("a number of more than 128 bits is revealed as bits"));
        }
        Ok(self.reveal_bits(&Uint::join(self, values), to)?.map(|bits| {
            let mut bits = bits.into_iter();
            let number = |value: &Uint| {
                (0..value.width()).zip(&mut bits).map(|(at, bit)| u128::from(bit) << at).sum()
            };
            values.iter().map(number).collect()
        }))
    }

    /// Shows numbers of at most 128 bits to every party.
    pub fn reveal(&self, values: &[Uint]) -> Result<Vec<u128>> {
        self.reveal_to(values, Audience::All).map(Option::unwrap_or_default)
    }

    /// A secret `if`. `body` always runs, but its `assign`s and its writes to memories take effect
    /// only if the condition holds, and those of every `when` around it.
    pub fn when<T>(&self, condition: &Bit, body: impl FnOnce() -> T) -> T {
        let outer = self.condition();
        let both = outer.as_ref().map_or(condition.wire(), |outer| (outer & condition).wire());
        self.0.state.lock().condition = Some(both);
        let value = body();
        self.0.state.lock().condition = outer.map(|outer| outer.wire());
        value
    }

    /// The conditions of the enclosing `when`s together, if there are any.
    pub fn condition(&self) -> Option<Bit> {
        self.0.state.lock().condition.map(|wire| Bit::from_wire(self, wire))
    }
}
