//! The files that stay open on one connection, since opening one costs a round trip.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;

use crate::protocol::File;

/// A server's process may usually have 1,024 files open, and some are needed for other work.
const MAX_OPEN_OBJECTS: NonZeroUsize = NonZeroUsize::new(384).unwrap();

pub(crate) struct Handles {
    objects: LruCache<String, Arc<File>>,
    /// The log that was last appended to under the lock. It is durable, and so is its name.
    log: Option<(String, Arc<File>)>,
    era: Era,
}

/// This changes whenever a name may have come to mean another file. What was opened in an earlier
/// era is not kept.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Era(u64);

impl Handles {
    pub fn new() -> Self {
        Self { objects: LruCache::new(MAX_OPEN_OBJECTS), log: None, era: Era(0) }
    }

    pub fn era(&self) -> Era {
        self.era
    }

    pub fn object(&mut self, name: &str) -> Option<Arc<File>> {
        self.objects.get(name).cloned()
    }

    pub fn keep_object(&mut self, name: &str, file: Arc<File>, opened_in: Era) {
        if opened_in == self.era {
            self.objects.push(name.to_owned(), file);
        }
    }

    pub fn has_log(&self, name: &str) -> bool {
        self.log.as_ref().is_some_and(|(open, _)| open == name)
    }

    pub fn take_log(&mut self, name: &str) -> Option<Arc<File>> {
        self.log.take().filter(|(open, _)| open == name).map(|(_, file)| file)
    }

    pub fn keep_log(&mut self, name: &str, file: Arc<File>) {
        self.log = Some((name.to_owned(), file));
    }

    /// Closes the object or log `top`, or all in the folder `top`.
    pub fn forget(&mut self, top: &str) {
        let is_inside = |name: &str| {
            let rest = name.strip_prefix(top);
            top.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        self.objects.retain(|name, _| !is_inside(name));
        self.log.take_if(|(name, _)| is_inside(name));
        self.era.0 += 1;
    }
}
