//! Recording the store's requests, and picking out the probes.

use std::thread::ThreadId;

use parking_lot::Mutex;
use veilram_store::{Event, Observer, Operation};

use super::SLOT_SIZE;

#[derive(Default)]
pub struct Recorder(Mutex<Vec<(ThreadId, Event)>>);

impl Observer for Recorder {
    fn observe(&self, operation: Operation, name: &str, offset: u64, length: u64) {
        let event = Event { operation, name: name.to_owned(), offset, length };
        self.0.lock().push((std::thread::current().id(), event));
    }
}

impl Recorder {
    /// Returns the requests since the last call.
    pub fn take(&self) -> Vec<Event> {
        std::mem::take(&mut *self.0.lock()).into_iter().map(|(_, event)| event).collect()
    }

    /// Returns the probes among them, thread by thread. An eviction reads single slots too, but in one
    /// rising sweep over a segment, together with longer ranges.
    pub fn take_probes(&self) -> Vec<Event> {
        let mut threads: Vec<(ThreadId, Vec<Event>)> = Vec::new();
        for (thread, event) in std::mem::take(&mut *self.0.lock()) {
            match threads.iter_mut().find(|(other, _)| *other == thread) {
                Some((_, events)) => events.push(event),
                None => threads.push((thread, vec![event])),
            }
        }
        let is_sweep = |a: &Event, b: &Event| {
            (a.operation, &a.name) == (b.operation, &b.name) && a.offset < b.offset
        };
        let is_slot = |event: &Event| {
            event.operation == Operation::Read
                && event.name.starts_with("runs/")
                && event.length == SLOT_SIZE
        };
        let sweeps = threads.iter().flat_map(|(_, events)| events.chunk_by(is_sweep));
        sweeps.filter(|sweep| sweep.iter().all(is_slot)).flatten().cloned().collect()
    }
}
