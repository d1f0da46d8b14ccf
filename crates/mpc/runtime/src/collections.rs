//! The dictionary and the heap of a user's program. Their steps go into the hash that the parties compare,
//! and one that overflows ends the run before anything more is revealed.

use veilram_circuit::{Bit, Uint, UserProgram, Value};
use veilram_error::{Error, ErrorKind, Result};
use veilram_memory::giga::{MapAccess, MapShape};
use veilram_memory::{Dictionary, Heap, Setting};
use veilram_system::machine::check_memory;

/// What both have in common.
struct Collection {
    program: UserProgram,
    serial: u64,
    shape: MapShape,
    noun: &'static str,
}

impl Collection {
    fn new(
        program: &UserProgram,
        noun: &'static str,
        shape: MapShape,
        memory: fn(MapShape, Setting) -> f64,
    ) -> Result<Self> {
        shape.check()?;
        check_memory(memory(shape, Setting::of(program.party())?))?;
        program.party().agree(&format!("a {noun} of {shape:?}"))?;
        Ok(Self { program: program.clone(), serial: program.next_serial(), shape, noun })
    }

    fn note<'a, const N: usize>(&self, step: &str, operands: [&'a Value; N]) -> [&'a Uint; N] {
        self.program.note(step, operands, &[self.serial]);
        operands.map(Value::uint)
    }

    fn check_key(&self, key: &Value) -> Result<()> {
        match (key.width(), self.shape.key_bits) {
            (given, most) if given <= most => Ok(()),
            (given, most) => Err(Error::invalid(format!(
                "the {} has keys of {most} bits, and this one has {given}; resize it",
                self.noun
            ))),
        }
    }

    fn fail_if(&self, has_overflowed: &Bit) {
        let message =
            format!("a {} has outgrown its capacity of {}", self.noun, self.shape.capacity);
        self.program.fail_if(Error::new(ErrorKind::Full, message), has_overflowed);
    }

    fn values<const N: usize>(&self, results: [Uint; N]) -> [Value; N] {
        results.map(|result| self.program.value(result))
    }
}

/// Values at secret keys.
pub struct UserDictionary(Collection, Dictionary);

impl UserDictionary {
    /// Makes an empty one.
    pub fn new(program: &UserProgram, shape: MapShape) -> Result<Self> {
        let collection = Collection::new(program, "dictionary", shape, Dictionary::memory)?;
        Ok(Self(collection, Dictionary::new(program.party(), shape)?))
    }

    /// Returns whether the key has an entry, and its value or zero.
    pub fn get(&mut self, key: &Value) -> Result<[Value; 2]> {
        self.0.check_key(key)?;
        let (is_found, value) = self.1.get(self.0.note("get", [key])[0])?;
        Ok(self.0.values([is_found.to_uint(), value]))
    }

    /// If `when` is set, stores the value or with none removes the entry. Returns what [`Self::get`] would
    /// have before.
    pub fn set(&mut self, key: &Value, value: Option<&Value>, when: &Value) -> Result<[Value; 2]> {
        self.0.check_key(key)?;
        let present = self.0.program.party().bit(value.is_some());
        let step = if value.is_some() { "set" } else { "remove" };
        let [key, value, when] = self.0.note(step, [key, value.unwrap_or(when), when]);
        let access =
            MapAccess { key: key.clone(), write: when.bit(0), present, value: value.clone() };
        let ((is_found, old), is_lost) = self.1.change(&access)?;
        self.0.fail_if(&is_lost);
        Ok(self.0.values([is_found.to_uint(), old]))
    }
}

/// Items with a key and a value, of which the one with the least key comes first.
pub struct UserHeap(Collection, Heap);

impl UserHeap {
    /// Makes an empty one.
    pub fn new(program: &UserProgram, shape: MapShape) -> Result<Self> {
        let collection = Collection::new(program, "heap", shape, |shape, setting| {
            Heap::estimate(shape, setting).memory
        })?;
        Ok(Self(collection, Heap::new(program.party(), shape)?))
    }

    /// Adds an item if `when` is set.
    pub fn push(&mut self, key: &Value, value: &Value, when: &Value) -> Result<()> {
        self.0.check_key(key)?;
        let [key, value, when] = self.0.note("push", [key, value, when]);
        self.1.push(key, value, &when.bit(0)).map(|is_overfull| self.0.fail_if(&is_overfull))
    }

    /// Removes the first item if `when` is set. Returns its key and its value, or else zeros.
    pub fn pop(&mut self, when: &Value) -> Result<[Value; 2]> {
        self.1.pop(&self.0.note("pop", [when])[0].bit(0)).map(|item| self.0.values(item))
    }

    /// Returns the number of items.
    pub fn count(&mut self) -> Result<Value> {
        self.0.note("count", []);
        self.1.count().map(|count| self.0.program.value(count))
    }
}
